//! The atom table: which lane of a warp holds which element, for every matrix instruction.
//!
//! An operand is a *thread-value layout*, from (lane, value) to the element's column-major index in its matrix. As in
//! CuTe, A is M×K, B is N×K and C is M×N. The 16×8 accumulator of `mma.m16n8k16` is `((4,8),(2,2)):((32,1),(16,8))`:
//!
//! ```text
//!  column   0     1     2     3    …    7
//!  row 0   0:c0  0:c1  1:c0  1:c1  …  3:c1        lane:value
//!      1   4:c0  4:c1  5:c0  5:c1  …  7:c1
//!      …
//!      8   0:c2  0:c3  1:c2  1:c3  …  3:c3
//! ```
//!
//! ```
//! use lanescope_layout::atom::{MmaAtom, Shape};
//!
//! let atom = MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?;
//! assert_eq!(Some(&atom), MmaAtom::dense(Shape::new(16, 8, 16), 16).as_ref());
//! assert_eq!(atom.c.layout().to_string(), "((4,8),(2,2)):((32,1),(16,8))");
//! assert_eq!(atom.c.element(5, 1), (1, 3)); // lane 5 holds C[1, 3] in c1
//! # Ok::<(), lanescope_layout::Error>(())
//! ```

mod agreement;
mod copy;
mod describe;
mod descriptor;
mod descriptor_format;
mod matrix_copy;
mod mma;
mod names;
mod other_groups;
mod scales;
mod tensor_map;
mod tensor_memory;
mod tensor_memory_copy;
mod tensor_memory_fragment;
mod umma;

pub(crate) use copy::thread_value_counts;
pub use copy::{CopyAtom, CopyOp};
pub use describe::DescribedOperand;
pub use descriptor::{MatrixDescriptor, OperandMajor, SwizzleMode};
pub use descriptor_format::DescriptorFormat;
pub use matrix_copy::MatrixCopy;
pub use mma::{Major, MmaAtom, Shape};
pub(crate) use other_groups::{Warpgroup, quad_pair_named, quad_pair_names};
pub(crate) use scales::Scales;
pub use tensor_map::{BoxPiece, Interleave, MapBox, MapElement, TensorMap};
pub use tensor_memory::{DataPath, Quarter, TmemAddress, TmemCopyShape, TmemShape};
pub use tensor_memory_copy::TmemAccess;
pub(crate) use tensor_memory_copy::lane_stride;
pub(crate) use tensor_memory_fragment::{Allocation, TmemFragment};
pub(crate) use umma::{Umma, UmmaKind};

use crate::Layout;
use crate::leaf::Leaf;

/// How a matrix is spread over the lanes of a warp.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    rows: usize,
    lanes: usize,
    layout: Layout,
    /// The layout's value at each `lane + lanes * value`.
    offsets: Vec<i64>,
}

/// A mode of a thread-value layout: its extent, and the (rows, columns) that one step in it moves.
type FragmentMode = (usize, (usize, usize));

impl Fragment {
    fn new(rows: usize, lanes: &[FragmentMode], values: &[FragmentMode]) -> Self {
        let mode = |modes: &[FragmentMode]| {
            let leaf = |&(extent, (down, right)): &FragmentMode| Leaf::new(extent as i64, (down + rows * right) as i64);
            Layout::flat(modes.iter().filter(|&&(extent, _)| extent > 1).map(leaf).collect())
        };
        let build = || {
            let layout = Layout::from_modes([mode(lanes)?, mode(values)?])?;
            let lanes = lanes.iter().map(|&(extent, _)| extent).product();
            Ok::<_, crate::Error>(Self { rows, lanes, offsets: layout.offsets()?, layout })
        };
        build().expect("the table's layouts are small and well formed")
    }

    /// (lane, value) → the element's column-major index.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of lanes that hold elements.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// The number of elements in each lane, repeats included.
    pub fn values(&self) -> usize {
        self.offsets.len() / self.lanes
    }

    /// The (row, column) of a lane's value.
    ///
    /// # Panics
    /// If there is no such lane or value.
    pub fn element(&self, lane: usize, value: usize) -> (usize, usize) {
        assert!(lane < self.lanes, "the fragment has no lane {lane}");
        let index = self.offsets[lane + self.lanes * value] as usize;
        (index % self.rows, index / self.rows)
    }
}
