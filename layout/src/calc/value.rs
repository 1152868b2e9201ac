//! What an expression can be.

use std::fmt;
use std::sync::Arc;

use super::Engine;
use super::definition::Definition;
use super::element::Element;
use super::functions::MappedCopy;
use super::mlir::TritonType;
use super::names::Scope;
use crate::atom::{
    CopyAtom, CopyOp, DescribedOperand, DescriptorFormat, Major, MatrixDescriptor, OperandMajor, Scales, TensorMap,
    TmemFragment, Umma,
};
use crate::banks::SharedCopy;
use crate::error::{Result, refuse};
use crate::leaf::Axis;
use crate::limits::{check_count, check_depth};
use crate::tiled::MmaTables;
use crate::triton::{Distributed, Encoding, Shared};
use crate::{Coord, IntTuple, Layout, Operand, Swizzle, SwizzledLayout, Tensor, TiledCopy, TiledMma, Tiler};

/// The value of an expression. It prints as in CuTe, without underscores. The text of a layout reads back as the same
/// function.
#[derive(Clone, Debug)]
pub struct Value(pub(crate) Kind);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Int(i64),
    /// A stride such as `8@1`.
    Scaled(i64, Axis),
    /// An offset such as `M_0|(64&448)=64`, with the mask of its run-time bits.
    Offset {
        value: i64,
        dynamic_bits: i64,
    },
    Keep,
    Tuple(Vec<Kind>),
    /// A layout or a tensor.
    View(Arc<Tensor<Engine>>),
    Swizzle(Swizzle),
    /// Where a tensor starts, without a layout.
    Pointer(Engine, IntTuple),
    Type(Element),
    /// A member of an enumeration, such as `Major::K`.
    Symbol(&'static str),
    /// A string, or a report.
    Text(Arc<str>),
    /// Yes or no, with the reason.
    Verdict(bool, Arc<str>),
    /// `LayoutLeft` or `LayoutRight`.
    Major(Major),
    CopyOp(CopyOp),
    CopyAtom(Arc<CopyAtom>),
    Copy(Arc<TiledCopy>),
    MmaAtom(Arc<MmaTables>, Traits),
    Mma(Arc<TiledMma>, Traits),
    /// A tiled MMA or copy with one of its threads, as `get_slice` gives it.
    Thread(Arc<Kind>, i64),
    /// A descriptor, with the operand that it was made for.
    Descriptor(DescriptorFormat, MatrixDescriptor, Option<Arc<DescribedOperand>>),
    TmemFragment(TmemFragment),
    Scales(Scales),
    TensorMap(Arc<TensorMap>),
    MappedCopy(Arc<MappedCopy>),
    /// A tensor whose extents or strides are only types, as in `Stride<int64_t, _1>`. Numbers stand in for them, so
    /// only what cannot depend on those may look inside.
    RunTimeTensor(Arc<Tensor<Engine>>),
    /// What a function returns together, and no tuple of CuTe can hold.
    Several(Arc<[Kind]>),
    Encoding(Arc<Encoding>),
    Distributed(Arc<TritonType<Distributed>>),
    Shared(Arc<TritonType<Shared>>),
    Struct(Arc<Scope>),
    Definition(Arc<Definition>),
}

/// What an MMA atom has besides its tables.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traits {
    pub(super) fault: Option<FaultyTable>,
    /// The widths of A, B and C. A printed atom does not show them.
    pub(super) bits: Option<[u32; 3]>,
    /// Whether A and B come through descriptors.
    pub(super) in_shared: [bool; 2],
    /// How A and B lie, where that is known.
    pub(super) majors: [Option<OperandMajor>; 2],
    pub(super) umma: Option<Umma>,
    pub(super) scales: Option<Scales>,
}

impl Traits {
    /// The type of an operand's fragments, if they lie in tensor memory.
    pub(super) fn in_tensor_memory(self, operand: Operand) -> Option<TmemFragment> {
        self.umma?.fragment(operand, self.bits?[operand as usize])
    }
}

/// An operand whose table in CuTe does not describe the hardware, with the warning for those who use it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FaultyTable {
    pub(super) operand: Operand,
    pub(super) warning: &'static str,
}

impl Kind {
    pub(super) fn tuple(items: Vec<Self>) -> Result<Self> {
        if let Some(item) = items.iter().find(|item| item.leaves_and_depth().is_none()) {
            refuse!(Invalid, "a tuple holds integers, layouts, tuples and `_`, and not {}", item.noun());
        }
        let tuple = Self::Tuple(items);
        let (leaves, depth) = tuple.leaves_and_depth().unwrap_or_default();
        check_count(leaves).and(check_depth(depth)).map(|()| tuple)
    }

    /// A tuple of Python, which can also hold swizzles, tensors, atoms and tiled operations.
    pub(super) fn python_tuple(items: Vec<Self>) -> Result<Self> {
        let is_flat = |item: &Self| !matches!(item, Self::Several(_) | Self::Struct(_) | Self::Definition(_));
        if items.iter().any(|item| item.leaves_and_depth().is_none()) && items.iter().all(is_flat) {
            return check_count(items.len()).map(|()| Self::Several(items.into()));
        }
        Self::tuple(items)
    }

    /// The number of leaves and the depth, or `None` for a value that a tuple cannot hold. An empty tuple counts as a
    /// leaf.
    fn leaves_and_depth(&self) -> Option<(usize, usize)> {
        match self {
            Self::Int(_) | Self::Scaled(..) | Self::Keep | Self::Type(_) => Some((1, 0)),
            Self::Tuple(items) if items.is_empty() => Some((1, 1)),
            Self::Tuple(items) => items.iter().try_fold((0, 0), |(leaves, depth), item| {
                item.leaves_and_depth().map(|(more, inner)| (leaves + more, depth.max(inner + 1)))
            }),
            _ => self.plain().map(|layout| (layout.leaves().len().max(1), 0)),
        }
    }

    /// About how many bytes a copy of the value takes.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Tuple(items) => items.iter().map(|item| 16 + item.weight()).sum(),
            Self::Pointer(Engine::Pointer { name, .. }, _) => name.len(),
            _ => 0,
        }
    }

    /// A pointer that does not say to which memory, at address 0.
    pub(super) fn raw_pointer(bits: u32) -> Self {
        Self::Pointer(Engine::Pointer { name: "ptr".into(), bits, address: 0 }, 0.into())
    }

    /// The descriptor with these bits.
    pub(super) fn descriptor(bits: u64) -> Result<Self> {
        DescriptorFormat::decode(bits).map(|(format, descriptor)| Self::Descriptor(format, descriptor, None))
    }

    /// A tensor with the same layout at another pointer, or at another address in tensor memory.
    pub(super) fn moved_to(&self, start: &Self) -> Result<Self> {
        let Some(view) = self.view().map(Tensor::for_algebra) else { refuse!(Invalid, "{} has no data", self.noun()) };
        let (storage, origin) = match (&view.storage, start) {
            (_, Self::Pointer(engine, origin)) => (engine.clone(), origin.clone()),
            (&Engine::TensorMemory { bits, .. }, &Self::Int(address)) => {
                (Engine::TensorMemory { bits, address: address as u32 }, 0.into())
            }
            (engine, Self::Int(0)) => (engine.clone(), 0.into()),
            _ => refuse!(Invalid, "{} cannot start at {}", self.noun(), start.noun()),
        };
        Ok(Tensor { storage, origin, ..view }.into())
    }

    /// Whether C++ would take the two for the same type.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.noun() == other.noun() && self.to_string() == other.to_string()
    }

    /// The tiled MMA or copy that a thread's slice belongs to, or that a tensor copy is. Any other value is its own
    /// whole.
    pub(super) fn whole(&self) -> &Self {
        match self {
            Self::Thread(whole, _) => whole,
            Self::MappedCopy(mapped) => &mapped.copy,
            _ => self,
        }
    }

    pub(crate) fn noun(&self) -> &'static str {
        match self {
            Self::Int(_) => "an integer",
            Self::Scaled(..) => "a coordinate stride",
            Self::Offset { .. } => "a swizzle's offset",
            Self::Keep => "`_`",
            Self::Tuple(_) => "a tuple",
            Self::View(view) if view.storage.has_origin() => "a tensor",
            Self::View(view) if view.layout.as_plain().is_none() => "a swizzled layout",
            Self::View(_) => "a layout",
            Self::Swizzle(_) => "a swizzle",
            Self::Type(_) => "a type",
            Self::Major(_) => "an order",
            Self::CopyOp(_) => "a copy operation",
            Self::CopyAtom(_) => "a copy atom",
            Self::Copy(_) => "a tiled copy",
            Self::MmaAtom(..) => "an MMA atom",
            Self::Mma(..) => "a tiled MMA",
            Self::Pointer(..) => "a pointer",
            Self::Symbol(_) => "a member of an enumeration",
            Self::Text(_) => "text",
            Self::Verdict(..) => "a verdict",
            Self::Thread(..) => "a thread's slice",
            Self::Descriptor(..) => "a descriptor",
            Self::TmemFragment(_) => "a type of fragments in tensor memory",
            Self::Scales(_) => "a configuration of scale factors",
            Self::TensorMap(_) => "a tensor map",
            Self::MappedCopy(_) => "a tensor copy",
            Self::RunTimeTensor(_) => "a tensor whose extents or strides have no values",
            Self::Several(_) => "several values",
            Self::Encoding(_) => "an encoding without a shape",
            Self::Distributed(_) => "a tensor of Triton",
            Self::Shared(_) => "shared memory of Triton",
            Self::Struct(_) => "a struct",
            Self::Definition(_) => "a template or function without its arguments",
        }
    }

    pub(super) fn int(&self) -> Option<i64> {
        match *self {
            Self::Int(n) | Self::Offset { value: n, .. } => Some(n),
            _ => None,
        }
    }

    pub(super) fn ints(&self) -> Option<IntTuple> {
        match self {
            Self::Tuple(items) => items.iter().map(Self::ints).collect(),
            _ => self.int().map(IntTuple::Int),
        }
    }

    pub(super) fn coord(&self) -> Option<Coord> {
        match self {
            Self::Keep => Some(Coord::Keep),
            Self::Tuple(items) => items.iter().map(Self::coord).collect(),
            _ => self.int().map(Coord::Int),
        }
    }

    pub(super) fn tiler(&self) -> Option<Tiler> {
        match self {
            Self::Keep => Some(Tiler::Keep),
            Self::Tuple(items) => items.iter().map(Self::tiler).collect(),
            _ => self.int().map(Tiler::Int).or_else(|| self.plain().map(Tiler::from)),
        }
    }

    pub(crate) fn view(&self) -> Option<&Tensor<Engine>> {
        match self {
            Self::View(view) => Some(view),
            Self::Distributed(tensor) => tensor.in_cute.as_ref(),
            Self::Shared(memory) => memory.in_cute.as_ref(),
            _ => None,
        }
    }

    pub(super) fn plain(&self) -> Option<&Layout> {
        self.view()?.layout.as_plain()
    }

    fn write_items(f: &mut fmt::Formatter<'_>, items: &[Self]) -> fmt::Result {
        write!(f, "({})", items.iter().map(Self::to_string).collect::<Vec<_>>().join(","))
    }
}

impl From<i64> for Kind {
    fn from(n: i64) -> Self {
        Self::Int(n)
    }
}

impl From<bool> for Kind {
    fn from(holds: bool) -> Self {
        Self::Int(holds.into())
    }
}

impl From<IntTuple> for Kind {
    fn from(tuple: IntTuple) -> Self {
        match tuple {
            IntTuple::Int(n) => Self::Int(n),
            IntTuple::Tuple(modes) => Self::Tuple(modes.into_iter().map(Self::from).collect()),
        }
    }
}

impl From<&Tiler> for Kind {
    fn from(tiler: &Tiler) -> Self {
        match tiler {
            Tiler::Keep => Self::Keep,
            Tiler::Int(n) => Self::Int(*n),
            Tiler::Layout(layout) => layout.clone().into(),
            Tiler::Tuple(modes) => Self::Tuple(modes.iter().map(Self::from).collect()),
        }
    }
}

impl From<Tensor<Engine>> for Kind {
    fn from(view: Tensor<Engine>) -> Self {
        Self::View(Arc::new(view.with_swizzle_in_layout()))
    }
}

impl From<SwizzledLayout> for Kind {
    fn from(layout: SwizzledLayout) -> Self {
        Tensor::new(Engine::None, 0, layout).into()
    }
}

impl From<Layout> for Kind {
    fn from(layout: Layout) -> Self {
        SwizzledLayout::from(layout).into()
    }
}

impl From<TiledCopy> for Kind {
    fn from(copy: TiledCopy) -> Self {
        Self::Copy(Arc::new(copy))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(n) | Self::Offset { value: n, .. } => write!(f, "{n}"),
            Self::Scaled(n, axis) => write!(f, "{n}{axis}"),
            Self::Keep => f.write_str("_"),
            Self::Tuple(items) => Self::write_items(f, items),
            Self::View(view) => view.write(f),
            Self::Pointer(engine, origin) => engine.write(f, origin),
            Self::Swizzle(swizzle) => swizzle.fmt(f),
            Self::Type(element) => element.fmt(f),
            Self::Symbol(name) => f.write_str(name),
            Self::Text(text) => f.write_str(text),
            Self::Verdict(holds, why) => write!(f, "{}: {why}", if *holds { "yes" } else { "no" }),
            Self::Major(Major::Col) => f.write_str("LayoutLeft"),
            Self::Major(Major::Row) => f.write_str("LayoutRight"),
            Self::CopyOp(op) => op.fmt(f),
            Self::CopyAtom(atom) => atom.fmt(f),
            Self::Copy(copy) => copy.fmt(f),
            Self::MmaAtom(atom, _) => atom.fmt(f),
            Self::Mma(mma, _) => mma.fmt(f),
            Self::Thread(whole, thread) => match &**whole {
                Self::Mma(mma, _) => {
                    let place = mma.thread_layout().coordinate_of(*thread).unwrap_or_default();
                    write!(f, "ThrMMA\n  Thr VMNK: {}\n{mma}", IntTuple::from_iter(place))
                }
                copy => write!(f, "ThrCopy\n  ThrIdx: {thread}\n{copy}"),
            },
            Self::Descriptor(.., Some(operand)) => operand.fmt(f),
            Self::Descriptor(format, descriptor, None) => {
                write!(f, "{:#018x}: {descriptor}", format.encode(*descriptor))
            }
            Self::TmemFragment(fragment) => fragment.fmt(f),
            Self::Scales(scales) => write!(f, "Sm1xxBlockScaledConfig<{}>", scales.vector),
            Self::TensorMap(map) => map.fmt(f),
            Self::MappedCopy(mapped) => mapped.copy.fmt(f),
            Self::RunTimeTensor(_) => f.write_str(self.noun()),
            Self::Several(values) => f.write_str(&values.iter().map(Self::to_string).collect::<Vec<_>>().join("\n")),
            Self::Encoding(encoding) => encoding.fmt(f),
            Self::Distributed(tensor) => tensor.write(f, "tensor", tensor.layout.shape()),
            Self::Shared(memory) => memory.write(f, "!ttg.memdesc", memory.layout.shape()),
            Self::Struct(scope) => {
                let mut members: Vec<_> = scope.members.keys().map(String::as_str).collect();
                members.sort_unstable();
                write!(f, "struct {} {{ {} }}", scope.name, members.join(", "))
            }
            Self::Definition(definition) => f.write_str(&definition.captured.name),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Value {
    /// The kind of value, for a message: "a layout", "a tiled copy" and so on.
    pub fn noun(&self) -> &'static str {
        self.0.noun()
    }

    /// The value, if it is an integer.
    pub fn as_int(&self) -> Option<i64> {
        self.0.int()
    }

    /// The value, if it is an integer or a tuple of integers.
    pub fn as_int_tuple(&self) -> Option<IntTuple> {
        self.0.ints()
    }

    /// The value if it is a layout, or its layout if it is a tensor.
    pub fn as_layout(&self) -> Option<&SwizzledLayout> {
        self.0.view().map(Tensor::layout)
    }

    /// The value as a tensor of offsets or of coordinates, if it is a layout or a tensor.
    pub fn as_tensor(&self) -> Option<Tensor> {
        self.0.view().map(Tensor::without_engine)
    }

    /// The value, if it is a swizzle.
    pub fn as_swizzle(&self) -> Option<Swizzle> {
        if let Kind::Swizzle(swizzle) = self.0 { Some(swizzle) } else { None }
    }

    /// The width in bits, if the value is an element type.
    pub fn as_type(&self) -> Option<u32> {
        if let Kind::Type(element) = self.0 { Some(element.bits) } else { None }
    }

    /// The value, if it is a tiled MMA.
    pub fn as_tiled_mma(&self) -> Option<&TiledMma> {
        if let Kind::Mma(mma, _) = self.0.whole() { Some(mma) } else { None }
    }

    /// The value, if it is a tiled copy.
    pub fn as_tiled_copy(&self) -> Option<&TiledCopy> {
        if let Kind::Copy(copy) = self.0.whole() { Some(copy) } else { None }
    }

    /// Yes or no, if the value answers such a question.
    pub fn as_verdict(&self) -> Option<bool> {
        if let Kind::Verdict(holds, _) = self.0 { Some(holds) } else { None }
    }

    /// The value, if it is a descriptor.
    pub fn as_descriptor(&self) -> Option<MatrixDescriptor> {
        if let Kind::Descriptor(_, descriptor, _) = self.0 { Some(descriptor) } else { None }
    }

    /// Whether the value maps coordinates to offsets, as a layout or a tensor of CuTe or as shared memory of Triton.
    pub fn is_layout(&self) -> bool {
        matches!(self.0, Kind::View(_) | Kind::Shared(_))
    }

    /// Whether [`on_shared`](Self::on_shared) applies: the value is a tiled copy, or a tensor of Triton.
    pub fn accesses_shared(&self) -> bool {
        matches!(self.0.whole(), Kind::Copy(_) | Kind::Distributed(_))
    }

    /// What each instruction costs with which a tiled copy, or a tensor of Triton, can access this layout in shared
    /// memory.
    pub fn on_shared(&self, layout: &Self) -> Result<Vec<SharedCopy>> {
        self.0.on_shared(&layout.0)
    }
}
