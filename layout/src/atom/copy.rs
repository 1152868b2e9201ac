//! Copy instructions as CuTe sees them: a source and a destination layout, in elements of any width.

use std::fmt;

use super::{Fragment, MatrixCopy};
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
}

impl CopyOp {
    /// The twelve forms of `ldmatrix` and `stmatrix`.
    pub(crate) fn matrix_ops() -> impl Iterator<Item = Self> {
        let forms = [false, true].into_iter().flat_map(|transposed| [1, 2, 4].map(|matrices| (matrices, transposed)));
        forms.flat_map(|(matrices, transposed)| {
            [Self::LoadMatrix { matrices, transposed }, Self::StoreMatrix { matrices, transposed }]
        })
    }

    /// The sides at which the instruction can access shared memory.
    pub fn shared_sides(self) -> &'static [Side] {
        match self {
            Self::LoadMatrix { .. } => &[Side::Source],
            Self::StoreMatrix { .. } | Self::Async { .. } => &[Side::Destination],
            Self::Universal { .. } | Self::AutoVectorizing { .. } | Self::Tensor { .. } => {
                &[Side::Source, Side::Destination]
            }
        }
    }

    /// (thread, bit) → bit, for the source and the destination.
    fn bit_layouts(self) -> Result<[Layout; 2]> {
        let copy = match self {
            Self::LoadMatrix { matrices, transposed } => MatrixCopy::ldmatrix(matrices, transposed),
            Self::StoreMatrix { matrices, transposed } => MatrixCopy::stmatrix(matrices, transposed),
            Self::Async { bits, bypasses_l1 } if bits != 128 && (bypasses_l1 || bits != 32 && bits != 64) => {
                refuse!(Invalid, "{self} does not exist: cp.async.ca moves 4, 8 or 16 bytes, and cp.async.cg 16")
            }
            Self::Async { bits, .. } | Self::Universal { bits } | Self::Tensor { bits, .. } => {
                return Layout::column_major((1, i64::from(bits))).map(|layout| [layout.clone(), layout]);
            }
            Self::AutoVectorizing { .. } => return Layout::column_major((1, 1)).map(|layout| [layout.clone(), layout]),
        };
        let Some(copy) = copy else { refuse!(Invalid, "{self} does not exist: it moves 1, 2 or 4 matrices") };
        Ok([in_bits(&copy.source)?, in_bits(&copy.destination)?])
    }
}

/// Converts a fragment of 16-bit elements to (lane, bit) → bit for all 32 lanes. Lanes whose addresses are not used
/// repeat the lanes whose addresses are.
fn in_bits(fragment: &Fragment) -> Result<Layout> {
    let layout = fragment.layout().map_leaves(|leaf| Ok(Leaf { stride: 16 * leaf.stride, ..leaf }))?;
    let lanes = Layout::from_modes([layout.mode(0)?, Layout::leaf((LANES / fragment.lanes()) as i64, 0)?])?;
    let values = Layout::from_modes([Layout::leaf(16, 1)?, layout.mode(1)?])?;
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

    /// CuTe's `ValLayoutRef`, which a tiled copy's thread-value layout refers to. For `ldmatrix` and `stmatrix` it is
    /// the side in registers.
    pub fn reference(&self) -> &Layout {
        self.layout(if matches!(self.op, CopyOp::LoadMatrix { .. }) { Side::Destination } else { Side::Source })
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
