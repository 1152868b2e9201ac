//! The fragments of `mma.sync`, `mma.sp` and `wmma`.

use std::fmt;

use super::{Fragment, FragmentMode};

const DOWN_8: FragmentMode = (2, (8, 0));
const DOWN_16: FragmentMode = (2, (16, 0));
const RIGHT_8: FragmentMode = (2, (0, 8));

/// The extents of a product: an M×K matrix times a K×N one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Rows of A and C.
    pub m: usize,
    /// Columns of C.
    pub n: usize,
    /// The extent that is summed over.
    pub k: usize,
}

impl Shape {
    /// The shape that PTX writes `m{m}n{n}k{k}`.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "m{}n{}k{}", self.m, self.n, self.k)
    }
}

/// PTX's `.row` and `.col`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// Neighbours in a row lie together.
    Row,
    /// Neighbours in a column lie together.
    Col,
}

/// The operands of one warp-wide matrix product.
///
/// Only the widths of the element types shape the fragments, so the constructors take bits. They give `None` for
/// what the hardware does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MmaAtom {
    /// The extents of one product.
    pub shape: Shape,
    /// How many independent products the warp computes. Their matrices stand side by side in each fragment.
    pub products: usize,
    /// The M×K operand. A sparse atom holds only the M×K/2 stored elements.
    pub a: Fragment,
    /// The N×K operand.
    pub b: Fragment,
    /// The M×N accumulator, whose layout is the same for C and D.
    pub c: Fragment,
    /// The sparsity metadata of `mma.sp`: (lane, 2-bit field) → (row, stored position) of the index that the field
    /// holds.
    pub metadata: Option<Fragment>,
}

/// Nearly every fragment is made of tiles of eight rows, where four neighbouring lanes share a row and each holds
/// `run` neighbouring elements of it. `tiles` says where the further tiles lie.
fn tiled(rows: usize, run: usize, tiles: &[FragmentMode]) -> Fragment {
    Fragment::new(rows, &[(4, (0, run)), (8, (1, 0))], &[&[(run, (0, 1))], tiles].concat())
}

/// The fragment of A or B. Each tile takes one register, and the tiles go down first and then along k.
fn operand(rows: usize, k: usize, bits: usize) -> Fragment {
    let run = (32 / bits).max(1);
    tiled(rows, run, &[(rows / 8, (8, 0)), (k / (4 * run), (0, 4 * run))])
}

fn accumulator(Shape { m, n, .. }: Shape) -> Fragment {
    tiled(m, 2, &[(m / 8, (8, 0)), (n / 8, (0, 8))])
}

impl MmaAtom {
    fn from_fragments(shape: Shape, a: Fragment, b: Fragment, c: Fragment) -> Self {
        Self { shape, products: 1, a, b, c, metadata: None }
    }

    fn standard(shape: Shape, bits: usize) -> Self {
        Self::from_fragments(
            shape,
            operand(shape.m, shape.k, bits),
            operand(shape.n, shape.k, bits),
            accumulator(shape),
        )
    }

    /// `mma.sync` on inputs of `bits` bits. For `m8n8k4` on f16, see [`MmaAtom::quad_pairs`].
    pub fn dense(shape: Shape, bits: usize) -> Option<Self> {
        let exists = matches!(
            (shape.m, shape.n, shape.k.checked_mul(bits)?, bits),
            (8, 8, 128, 1 | 4 | 8)
                | (16, 8, 128 | 256, 1 | 4 | 8 | 16 | 32)
                | (8, 8, 256, 64)
                | (16, 8, 256 | 512 | 1024, 64)
        );
        exists.then(|| Self::standard(shape, bits))
    }

    /// `mma.sp` on inputs of `bits` bits.
    ///
    /// A metadata index picks one of four positions, of 16 bits for f16, bf16 and tf32 and of 8 bits otherwise. The
    /// fragment describes sparsity selector 0, where the first one, two or four lanes of each quad supply the metadata.
    /// Each higher selector moves on by that many lanes.
    pub fn sparse(shape: Shape, bits: usize) -> Option<Self> {
        let row_bits = shape.k.checked_mul(bits)?;
        if !matches!((shape.m, shape.n, row_bits, bits), (16, 8, 256 | 512, 4 | 8 | 16 | 32)) {
            return None;
        }
        let lanes_along_k = row_bits / 256;
        let metadata = match bits {
            16.. => Fragment::new(16, &[(lanes_along_k, (0, 8)), (8, (1, 0))], &[(8, (0, 1)), DOWN_8]),
            _ => Fragment::new(16, &[DOWN_8, (lanes_along_k, (0, 16)), (8, (1, 0))], &[(16, (0, 1))]),
        };
        Some(Self { a: operand(16, shape.k / 2, bits), metadata: Some(metadata), ..Self::standard(shape, bits) })
    }

    /// One warp's share of eight columns of a `wgmma` of that shape, on inputs of `bits` bits.
    ///
    /// Warp w of the warpgroup has rows 16w to 16w + 15, and its accumulators are one such tile after another. The
    /// fragment of B, and that of an A in shared memory, is how the tile would hold what the descriptor points to.
    pub fn warpgroup_tile(shape: Shape, bits: usize, is_sparse: bool) -> Option<Self> {
        let row_bits = if is_sparse { 512 } else { 256 };
        let exists =
            shape.m == 64 && (8..=256).contains(&shape.n) && shape.n.is_multiple_of(8) && bits != 4 && bits != 64;
        let tile = Shape::new(16, 8, shape.k);
        let atom = if is_sparse { Self::sparse(tile, bits) } else { Self::dense(tile, bits) };
        atom.filter(|_| exists && shape.k * bits == row_bits)
    }

    /// `mma.m8n8k4` on f16: four products, each by a quad of lanes and the quad 16 lanes above it.
    pub fn quad_pairs(a: Major, b: Major, accumulator_bits: usize) -> Option<Self> {
        let one_row_a_lane = |width| Fragment::new(8, &[(4, (1, 0)), (4, (0, width)), (2, (4, 0))], &[(width, (0, 1))]);
        let input = |along_k: bool| {
            if along_k {
                one_row_a_lane(4)
            } else {
                Fragment::new(8, &[(4, (0, 1)), (4, (0, 4)), (2, (4, 0))], &[(4, (1, 0))])
            }
        };
        let c = match accumulator_bits {
            16 => one_row_a_lane(8),
            32 => Fragment::new(
                8,
                &[(2, (1, 0)), (2, (0, 2)), (4, (0, 8)), (2, (4, 0))],
                &[(2, (0, 1)), (2, (2, 0)), (2, (0, 4))],
            ),
            _ => return None,
        };
        Some(Self {
            products: 4,
            ..Self::from_fragments(Shape::new(8, 8, 4), input(a == Major::Row), input(b == Major::Col), c)
        })
    }

    /// `wmma` on inputs of `bits` bits. PTX leaves these fragments unspecified; this is what an H100 does.
    ///
    /// f16 fragments are `repeated` until A and B have 16 values a lane, the size that they had on Volta.
    pub fn wmma(shape: Shape, bits: usize, repeated: bool) -> Option<Self> {
        let Shape { m, n, k } = shape;
        let f16_operand = |rows: usize, tiles: &[FragmentMode]| {
            let copies = if repeated { 32 / rows } else { 1 };
            tiled(rows, 2, &[tiles, &[(copies, (0, 0))]].concat())
        };
        let (a, b) = match (m, n, k, bits) {
            (16, 16, 16, 16) => (f16_operand(m, &[DOWN_8, RIGHT_8]), f16_operand(n, &[RIGHT_8, DOWN_8])),
            (32, 8, 16, 16) => (f16_operand(m, &[DOWN_8, RIGHT_8, DOWN_16]), f16_operand(n, &[RIGHT_8])),
            (8, 32, 16, 16) => (f16_operand(m, &[RIGHT_8]), f16_operand(n, &[DOWN_8, RIGHT_8, DOWN_16])),
            _ if repeated => return None,
            (16, 16, 8, 32) => (operand(m, k, bits), tiled(n, 1, &[(2, (0, 4)), DOWN_8])),
            (16, 16, 16, 8) | (32, 8, 16, 8) | (8, 32, 16, 8) | (8, 8, 32, 4) | (8, 8, 128, 1) | (8, 8, 4, 64) => {
                (operand(m, k, bits), operand(n, k, bits))
            }
            _ => return None,
        };
        // The hardware computes m8n32k16 as the transpose of m32n8k16.
        let c = match n {
            32 => Fragment::new(m, &[(4, (2, 0)), (8, (0, 1))], &[(2, (1, 0)), (4, (0, 8))]),
            _ => accumulator(shape),
        };
        Some(Self::from_fragments(shape, a, b, c))
    }
}
