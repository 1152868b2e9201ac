//! Copy instructions as CuTe sees them: a source and a destination layout, in elements of any width.

use std::fmt;
use std::sync::LazyLock;

use super::matrix_copy::{byte_load, byte_store};
use super::{Fragment, MatrixCopy, TmemAccess, TmemCopyShape};
use crate::algebra::widen;
use crate::banks::LANES;
use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::{Layout, Side, coalesce};

/// An instruction that copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CopyOp {
    /// `ldmatrix`: CuTe's `SM75_…_LDSM_N` and `_T`.
    LoadMatrix {
        /// The number of 8×8 matrices: 1, 2 or 4.
        matrices: usize,
        /// Whether the instruction has `.trans`.
        transposed: bool,
    },
    /// `stmatrix`: CuTe's `SM90_…_STSM_N` and `_T`.
    StoreMatrix {
        /// The number of 8×8 matrices: 1, 2 or 4.
        matrices: usize,
        /// Whether the instruction has `.trans`.
        transposed: bool,
    },
    /// `cp.async`: CuTe's `SM80_CP_ASYNC_CACHEALWAYS` and `…CACHEGLOBAL`.
    Async {
        /// The number of bits that one thread moves.
        bits: u32,
        /// Whether the cache operator is `.cg` rather than `.ca`.
        bypasses_l1: bool,
    },
    /// `cp.async.bulk.tensor`: CuTe's `SM90_TMA_LOAD` and its relatives.
    Tensor {
        /// CuTe's name for the operation.
        name: &'static str,
        /// The number of bits of a box.
        bits: u32,
    },
    /// A load and a store: CuTe's `UniversalCopy`.
    Universal {
        /// The number of bits that one thread moves.
        bits: u32,
    },
    /// One element at a time, which may be widened: CuTe's `AutoVectorizingCopyWithAssumedAlignment`.
    AutoVectorizing {
        /// The width of the widest access.
        bits: u32,
    },
    /// `ldmatrix.m16n16.trans.b8`: CuTe's `SM100_U8x…_LDSM_T`.
    LoadByteMatrix {
        /// The number of 16×16 matrices: 1 or 2.
        matrices: usize,
    },
    /// `stmatrix.m16n8.trans.b8`: CuTe's `SM100_U8x…_STSM_T`.
    StoreByteMatrix {
        /// The number of 16×8 matrices: 1, 2 or 4.
        matrices: usize,
    },
    /// `ldmatrix.m8n16`, which gives each packed element a byte: CuTe's `SM100_SU4_DU8x16_…_LDSM_N` and `SU6`.
    LoadPackedMatrix {
        /// The number of 8×16 matrices: 1, 2 or 4.
        matrices: usize,
        /// The width of an element in shared memory: 4 or 6.
        bits: u32,
    },
    /// 32 bytes of global memory: CuTe's `SM100_LOAD_256bit_CACHE_NOALLOCATION` and `SM100_STORE_…`.
    Global256 {
        /// Whether it writes global memory.
        is_store: bool,
    },
    /// `tcgen05.ld`: CuTe's `SM100_TMEM_LOAD_…`.
    LoadTensorMemory(TmemAccess),
    /// `tcgen05.st`: CuTe's `SM100_TMEM_STORE_…`.
    StoreTensorMemory(TmemAccess),
    /// `tcgen05.cp`: CuTe's `SM100_UTCCP_…`.
    SharedToTensorMemory {
        /// The rows, and the lanes that get them.
        shape: TmemCopyShape,
        /// Whether both blocks of a pair copy.
        is_pair: bool,
    },
}

impl CopyOp {
    /// The twelve forms of `ldmatrix` and `stmatrix`.
    pub(crate) fn matrix_ops() -> impl Iterator<Item = Self> {
        let forms = [false, true].into_iter().flat_map(|transposed| [1, 2, 4].map(|matrices| (matrices, transposed)));
        forms.flat_map(|(matrices, transposed)| {
            [Self::LoadMatrix { matrices, transposed }, Self::StoreMatrix { matrices, transposed }]
        })
    }

    /// The operations that Blackwell adds, apart from its tensor copies.
    pub(crate) fn blackwell_ops() -> impl Iterator<Item = Self> {
        static ALL: LazyLock<Vec<CopyOp>> = LazyLock::new(|| {
            let mut all = Vec::from([false, true].map(|is_store| CopyOp::Global256 { is_store }));
            all.extend([1, 2].map(|matrices| CopyOp::LoadByteMatrix { matrices }));
            for matrices in [1, 2, 4] {
                all.push(CopyOp::StoreByteMatrix { matrices });
                all.extend([4, 6].map(|bits| CopyOp::LoadPackedMatrix { matrices, bits }));
            }
            all.extend(TmemAccess::all().map(CopyOp::LoadTensorMemory));
            all.extend(TmemAccess::all().map(CopyOp::StoreTensorMemory));
            for (_, shape) in TmemCopyShape::IN_CUTE {
                all.extend([false, true].map(|is_pair| CopyOp::SharedToTensorMemory { shape, is_pair }));
            }
            all
        });
        ALL.iter().copied()
    }

    /// Whether it is a tensor copy that both blocks of a pair make, each of its own box.
    pub(crate) fn is_tensor_copy_of_pair(self) -> bool {
        matches!(self, Self::Tensor { name, .. } if name.contains("_2SM_"))
    }

    /// The sides at which the instruction can access shared memory.
    pub fn shared_sides(self) -> &'static [Side] {
        match self {
            Self::LoadMatrix { .. }
            | Self::LoadByteMatrix { .. }
            | Self::LoadPackedMatrix { .. }
            | Self::SharedToTensorMemory { .. } => &[Side::Source],
            Self::StoreMatrix { .. } | Self::StoreByteMatrix { .. } | Self::Async { .. } => &[Side::Destination],
            Self::Global256 { .. } | Self::LoadTensorMemory(_) | Self::StoreTensorMemory(_) => &[],
            Self::Universal { .. } | Self::AutoVectorizing { .. } | Self::Tensor { .. } => {
                &[Side::Source, Side::Destination]
            }
        }
    }

    /// The side that a tiled copy's thread-value layout refers to. It is that in tensor memory, or for `ldmatrix` and
    /// `stmatrix` that in registers.
    pub fn reference_side(self) -> Side {
        match self {
            Self::LoadMatrix { .. }
            | Self::LoadByteMatrix { .. }
            | Self::LoadPackedMatrix { .. }
            | Self::StoreTensorMemory(_)
            | Self::SharedToTensorMemory { .. } => Side::Destination,
            _ => Side::Source,
        }
    }

    /// (thread, bit) → the number of a bit of the instruction: CuTe's `SrcLayout` and `DstLayout`.
    pub fn bit_layout(self, side: Side) -> Result<Layout> {
        self.bit_layouts().map(|layouts| layouts[side as usize].clone())
    }

    /// The number of a bit → its address in tensor memory, in bits: CuTe's `ValID`.
    pub fn bit_addresses(self) -> Result<Layout> {
        match self {
            Self::LoadTensorMemory(access) | Self::StoreTensorMemory(access) => access.bit_addresses(),
            Self::SharedToTensorMemory { shape, .. } => shape.bit_addresses(),
            _ => refuse!(Invalid, "{self} does not access tensor memory"),
        }
    }

    /// (thread, bit) → bit, for the source and the destination.
    fn bit_layouts(self) -> Result<[Layout; 2]> {
        let on_both_sides = |layout: Result<Layout>| layout.map(|layout| [layout.clone(), layout]);
        let halves = |copy: Option<MatrixCopy>| (copy.map(|copy| [copy.source, copy.destination]), 16);
        let (fragments, element_bits) = match self {
            Self::LoadMatrix { matrices, transposed } => halves(MatrixCopy::ldmatrix(matrices, transposed)),
            Self::StoreMatrix { matrices, transposed } => halves(MatrixCopy::stmatrix(matrices, transposed)),
            Self::LoadByteMatrix { matrices } => (byte_load(matrices), 8),
            Self::StoreByteMatrix { matrices } => (byte_store(matrices), 8),
            // CuTe counts a byte for each element in shared memory too, where sixteen are padded to 16 bytes.
            Self::LoadPackedMatrix { matrices, bits: 4 | 6 } => halves(MatrixCopy::ldmatrix(matrices, false)),
            Self::LoadPackedMatrix { .. } => refuse!(Invalid, "{self} does not exist: it unpacks 4 or 6 bits"),
            Self::LoadTensorMemory(access) => return access.bit_layouts(),
            Self::StoreTensorMemory(access) => {
                return access.bit_layouts().map(|[memory, registers]| [registers, memory]);
            }
            Self::SharedToTensorMemory { shape, is_pair } => return shape.bit_layouts(1 + i64::from(is_pair)),
            Self::Global256 { .. } => return on_both_sides(Layout::column_major((1, 256))),
            Self::Tensor { bits, .. } if self.is_tensor_copy_of_pair() => {
                return on_both_sides(Layout::row_major((2, i64::from(bits))));
            }
            Self::Async { bits, bypasses_l1 } if bits != 128 && (bypasses_l1 || bits != 32 && bits != 64) => {
                refuse!(Invalid, "{self} does not exist: cp.async.ca moves 4, 8 or 16 bytes, and cp.async.cg 16")
            }
            Self::Async { bits, .. } | Self::Universal { bits } | Self::Tensor { bits, .. } => {
                return on_both_sides(Layout::column_major((1, i64::from(bits))));
            }
            Self::AutoVectorizing { .. } => return on_both_sides(Layout::column_major((1, 1))),
        };
        let counts = if matches!(self, Self::LoadByteMatrix { .. }) { "1 or 2" } else { "1, 2 or 4" };
        let Some([source, destination]) = fragments else {
            refuse!(Invalid, "{self} does not exist: it moves {counts} matrices")
        };
        Ok([in_bits(&source, element_bits)?, in_bits(&destination, element_bits)?])
    }
}

/// Converts a fragment to (lane, bit) → bit for all 32 lanes. Lanes whose addresses are not used
/// repeat the lanes whose addresses are.
fn in_bits(fragment: &Fragment, element_bits: i64) -> Result<Layout> {
    let layout = fragment.layout().map_leaves(|leaf| Ok(Leaf { stride: element_bits * leaf.stride, ..leaf }))?;
    let lanes = Layout::from_modes([layout.mode(0)?, Layout::leaf((LANES / fragment.lanes()) as i64, 0)?])?;
    let values = Layout::from_modes([Layout::leaf(element_bits, 1)?, layout.mode(1)?])?;
    Layout::from_modes([coalesce(&lanes)?, coalesce(&values)?])
}

/// Writes CuTe's name for the operation.
impl fmt::Display for CopyOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut matrix = |arch, verb, matrices: usize, transposed| {
            if transposed {
                write!(f, "{arch}_U16x{}_{verb}_T", matrices.saturating_mul(2))
            } else {
                write!(f, "{arch}_U32x{matrices}_{verb}_N")
            }
        };
        match *self {
            Self::LoadMatrix { matrices, transposed } => matrix("SM75", "LDSM", matrices, transposed),
            Self::StoreMatrix { matrices, transposed } => matrix("SM90", "STSM", matrices, transposed),
            Self::Async { bits, bypasses_l1: false } => write!(f, "SM80_CP_ASYNC_CACHEALWAYS<u{bits}>"),
            Self::Async { bits, bypasses_l1: true } => write!(f, "SM80_CP_ASYNC_CACHEGLOBAL<u{bits}>"),
            Self::Tensor { name, .. } => f.write_str(name),
            Self::Universal { bits } => write!(f, "UniversalCopy<u{bits}>"),
            Self::AutoVectorizing { bits } => write!(f, "AutoVectorizingCopyWithAssumedAlignment<{bits}>"),
            Self::LoadByteMatrix { matrices } => write!(f, "SM100_U8x{}_LDSM_T", matrices.saturating_mul(8)),
            Self::StoreByteMatrix { matrices } => write!(f, "SM100_U8x{}_STSM_T", matrices.saturating_mul(4)),
            Self::LoadPackedMatrix { matrices, bits } => write!(f, "SM100_SU{bits}_DU8x16_x{matrices}_LDSM_N"),
            Self::Global256 { is_store } => {
                write!(f, "SM100_{}_256bit_CACHE_NOALLOCATION", if is_store { "STORE" } else { "LOAD" })
            }
            Self::LoadTensorMemory(access) => write!(f, "SM100_TMEM_LOAD_{access}"),
            Self::StoreTensorMemory(access) => write!(f, "SM100_TMEM_STORE_{access}"),
            Self::SharedToTensorMemory { shape, is_pair } => {
                let name =
                    TmemCopyShape::IN_CUTE.iter().find(|(_, known)| *known == shape).map_or("", |(name, _)| name);
                write!(f, "SM100_UTCCP_{name}_{}cta", 1 + u8::from(is_pair))
            }
        }
    }
}

/// A copy instruction on elements of one width: CuTe's `Copy_Atom`.
///
/// Its layouts map (thread, value) to the number of an element. Each element is copied from the source position with
/// its number to the destination position with the same number.
///
/// ```
/// use lanescope_layout::Side;
/// use lanescope_layout::atom::{CopyAtom, CopyOp};
///
/// let atom = CopyAtom::new(CopyOp::LoadMatrix { matrices: 4, transposed: false }, 16)?;
/// assert_eq!(atom.layout(Side::Source).to_string(), "(32,8):(8,1)");
/// // Value 5 of lane 0 comes from element 1 of lane 16's row.
/// assert_eq!(atom.layout(Side::Destination).eval((0, 5))?, atom.layout(Side::Source).eval((16, 1))?);
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyAtom {
    op: CopyOp,
    element_bits: u32,
    layouts: [Layout; 2],
}

impl CopyAtom {
    /// The atom of `op` for elements of that width. It fails if the instruction would split an element between threads.
    pub fn new(op: CopyOp, element_bits: u32) -> Result<Self> {
        if element_bits == 0 {
            refuse!(Invalid, "an element cannot have 0 bits");
        }
        let in_elements = |bits: Layout| {
            let elements = widen(&bits, element_bits.into())?;
            if elements.extents()[0] != bits.extents()[0] {
                refuse!(Indivisible, "{op} would split elements of {element_bits} bits between lanes");
            }
            Ok(elements)
        };
        let [source, destination] = op.bit_layouts()?.map(in_elements);
        Ok(Self { op, element_bits, layouts: [source?, destination?] })
    }

    /// The instruction.
    pub fn op(&self) -> CopyOp {
        self.op
    }

    /// The width of an element.
    pub fn element_bits(&self) -> u32 {
        self.element_bits
    }

    /// (thread, value) → element, on one side.
    pub fn layout(&self, side: Side) -> &Layout {
        &self.layouts[side as usize]
    }

    /// CuTe's `ValLayoutRef`, which is the layout of the [reference side](CopyOp::reference_side).
    pub fn reference(&self) -> &Layout {
        self.layout(self.op.reference_side())
    }
}

/// The number of threads of a thread-value layout, and the number of values of each.
pub(crate) fn thread_value_counts(layout: &Layout) -> [i64; 2] {
    let extents = layout.extents();
    [extents[0], extents[1]]
}

/// Writes the same text as `cute::print`.
impl fmt::Display for CopyAtom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [threads, _] = thread_value_counts(self.reference());
        writeln!(f, "Copy_Atom\n  ThrID:        {threads}:{}", i64::from(threads > 1))?;
        writeln!(f, "  ValLayoutSrc: {}\n  ValLayoutDst: {}", self.layouts[0], self.layouts[1])?;
        write!(f, "  ValLayoutRef: {}\n  ValueType:    {}b", self.reference(), self.element_bits)
    }
}
