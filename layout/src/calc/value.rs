//! What an expression can be.

use std::fmt;
use std::sync::Arc;

use crate::atom::{CopyAtom, CopyOp, Major};
use crate::error::{Result, refuse};
use crate::leaf::Axis;
use crate::limits::{check_count, check_depth};
use crate::tiled::MmaTables;
use crate::{Coord, IntTuple, Layout, Operand, Swizzle, SwizzledLayout, Tensor, TiledCopy, TiledMma, Tiler};

/// The value of an expression. It prints as in CuTe, without underscores, and that text reads back as the same value.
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
    /// An element type, by its width.
    Type(u32),
    /// `LayoutLeft` or `LayoutRight`.
    Major(Major),
    CopyOp(CopyOp),
    CopyAtom(Arc<CopyAtom>),
    Copy(Arc<TiledCopy>),
    MmaAtom(Arc<MmaTables>, Option<FaultyTable>),
    Mma(Arc<TiledMma>, Option<FaultyTable>),
}

/// An operand whose table in CuTe does not describe the hardware, with the warning for those who use it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FaultyTable {
    pub(super) operand: Operand,
    pub(super) warning: &'static str,
}

/// CuTe's engine of a tensor, which it prints before the layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    /// The value is a layout, so it has no engine, and its origin is dropped.
    None,
    /// The value is a layout that is known to map (thread, value) into a tile of this shape.
    ThreadValue(Vec<i64>),
    /// `counting_iter(…)`, or for coordinates `ArithTuple(…)`.
    Counting,
    /// `name[16b](address)`. The address is that of origin 0.
    Pointer { name: String, bits: u32, address: u64 },
}

impl Tensor<Engine> {
    /// The same view as a tensor of offsets or coordinates. Only a counting engine keeps its origin: a pointer's
    /// offsets count from the pointer, and a layout has no origin.
    pub(crate) fn without_engine(&self) -> Tensor {
        let origin = if self.storage == Engine::Counting { self.origin.clone() } else { 0.into() };
        Tensor { storage: (), origin, layout: self.layout.clone() }
    }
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

    /// The number of leaves and the depth, or `None` for a value that a tuple cannot hold. An empty tuple counts as a
    /// leaf.
    fn leaves_and_depth(&self) -> Option<(usize, usize)> {
        match self {
            Self::Int(_) | Self::Scaled(..) | Self::Keep => Some((1, 0)),
            Self::Tuple(items) if items.is_empty() => Some((1, 1)),
            Self::Tuple(items) => items.iter().try_fold((0, 0), |(leaves, depth), item| {
                item.leaves_and_depth().map(|(more, inner)| (leaves + more, depth.max(inner + 1)))
            }),
            _ => self.plain().map(|layout| (layout.leaves().len().max(1), 0)),
        }
    }

    pub(crate) fn noun(&self) -> &'static str {
        match self {
            Self::Int(_) => "an integer",
            Self::Scaled(..) => "a coordinate stride",
            Self::Offset { .. } => "a swizzle's offset",
            Self::Keep => "`_`",
            Self::Tuple(_) => "a tuple",
            Self::View(view) if !matches!(view.storage, Engine::None | Engine::ThreadValue(_)) => "a tensor",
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
        if let Self::View(view) = self { Some(view) } else { None }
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

impl From<IntTuple> for Kind {
    fn from(tuple: IntTuple) -> Self {
        match tuple {
            IntTuple::Int(n) => Self::Int(n),
            IntTuple::Tuple(modes) => Self::Tuple(modes.into_iter().map(Self::from).collect()),
        }
    }
}

impl From<Tensor<Engine>> for Kind {
    fn from(view: Tensor<Engine>) -> Self {
        Self::View(Arc::new(view))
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
            Self::View(view) => {
                match (&view.storage, &view.origin) {
                    (Engine::None | Engine::ThreadValue(_), _) => Ok(()),
                    (Engine::Pointer { name, bits, address }, &IntTuple::Int(origin)) => {
                        let bytes = (i128::from(origin) * i128::from(*bits)) >> 3;
                        write!(f, "{name}[{bits}b]({:#x}) o ", address.wrapping_add(bytes as u64))
                    }
                    (_, IntTuple::Int(origin)) => write!(f, "counting_iter({origin}) o "),
                    (_, origin) => write!(f, "ArithTuple{origin} o "),
                }?;
                view.layout.fmt(f)
            }
            Self::Swizzle(swizzle) => swizzle.fmt(f),
            Self::Type(bits) => write!(f, "u{bits}"),
            Self::Major(Major::Col) => f.write_str("LayoutLeft"),
            Self::Major(Major::Row) => f.write_str("LayoutRight"),
            Self::CopyOp(op) => op.fmt(f),
            Self::CopyAtom(atom) => atom.fmt(f),
            Self::Copy(copy) => copy.fmt(f),
            Self::MmaAtom(atom, _) => atom.fmt(f),
            Self::Mma(mma, _) => mma.fmt(f),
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
        if let Kind::Type(bits) = self.0 { Some(bits) } else { None }
    }

    /// The value, if it is a tiled MMA.
    pub fn as_tiled_mma(&self) -> Option<&TiledMma> {
        if let Kind::Mma(mma, _) = &self.0 { Some(mma) } else { None }
    }

    /// The value, if it is a tiled copy.
    pub fn as_tiled_copy(&self) -> Option<&TiledCopy> {
        if let Kind::Copy(copy) = &self.0 { Some(copy) } else { None }
    }
}
