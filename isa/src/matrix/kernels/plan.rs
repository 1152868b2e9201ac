//! A product as 8×8 blocks, which is how the vector code takes it.
//!
//! In nearly every atom a register of A or B is a *slab*: eight rows of four words, a row in each quad of lanes. An
//! 8×8 block of C is likewise one or two registers. A plan says which registers those are. It is read off the atom
//! table, and a form whose fragments have another layout has no plan.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_layout::atom::{Fragment, MmaAtom};

use super::vector::CommonForm;
use crate::lanes::{LANES, Row};
use crate::matrix::forms::{Form, Kind, Sum, Types};
use crate::matrix::mma::MmaInputs;
use crate::matrix::operands::scales::Scaling;
use crate::matrix::operands::sparse::Metadata;
use crate::types::Type;

/// A half of a word: 0 for the low half, and 1 for the high half.
pub(in crate::matrix) type WordHalf = usize;

#[derive(Debug)]
pub(in crate::matrix) struct Plan {
    /// A number above zero that no other plan has.
    pub(in crate::matrix) id: u64,
    pub(in crate::matrix) types: Types,
    pub(in crate::matrix) scaling: Option<Scaling>,
    pub(in crate::matrix) sum: Sum,
    pub(in crate::matrix) saturate: bool,
    /// Whether C's blocks are transposed, so that A and B change roles.
    pub(in crate::matrix) transposed: bool,
    /// For each eight rows of C, the registers of their slabs, with k ascending.
    pub(in crate::matrix) rows: Vec<Vec<usize>>,
    /// For each eight columns of C, the registers of their slabs, with k ascending.
    pub(in crate::matrix) columns: Vec<Vec<usize>>,
    /// Each block of C, in the order of its registers: its place in `rows` and in `columns`.
    pub(in crate::matrix) blocks: Vec<(usize, usize)>,
    /// The slabs of floats in the order of the steps, by their place along k. A register of bytes makes two slabs: one
    /// of the low halves of its words, and one of the high.
    pub(in crate::matrix) slabs: Vec<(usize, WordHalf)>,
    pub(in crate::matrix) slabs_per_step: usize,
    /// The slabs whose products are sure to fit a sum of 32 bits.
    pub(in crate::matrix) slabs_per_sum: usize,
    /// The form as the shortest of the vector kernels takes it, if that does.
    pub(in crate::matrix) common: Option<CommonForm>,
    metadata: Option<Metadata>,
}

/// The coordinates of the 8 × 4·`run` block that each `run` values of a fragment cover. The result is `None` unless
/// every run is such a block.
fn blocks(fragment: &Fragment, run: usize, transposed: bool) -> Option<Vec<(usize, usize)>> {
    let element = |lane, value| {
        let (row, column) = fragment.element(lane, value);
        if transposed { (column, row) } else { (row, column) }
    };
    let block = |first: usize| {
        let (row, column) = element(0, first);
        let fits = |lane, i| element(lane, first + i) == (row + lane / 4, column + lane % 4 * run + i);
        (0..LANES).all(|lane| (0..run).all(|i| fits(lane, i))).then_some((row / 8, column / (4 * run)))
    };
    (0..fragment.values()).step_by(run).map(block).collect()
}

fn slabs(fragment: &Fragment, ty: Type) -> Option<Vec<Vec<usize>>> {
    let blocks = blocks(fragment, 32 / ty.bits() as usize, false)?;
    let register = |row, k| blocks.iter().position(|&block| block == (row, k));
    let along_k = |row| (0..).map_while(|k| register(row, k)).collect::<Vec<_>>();
    Some((0..).map(along_k).take_while(|slabs| !slabs.is_empty()).collect())
}

impl Plan {
    pub(in crate::matrix) fn new(form: &Form, sum: Sum, atom: &MmaAtom, metadata: Option<Metadata>) -> Option<Self> {
        let types = form.types;
        // `mma.sp` splits fp8 into steps by stored position, which no order of dense slabs can follow.
        let is_sparse_fp8 = matches!(form.kind, Kind::Sparse { .. }) && types.a.bits() == 8 && types.a.is_float();
        let is_split = is_sparse_fp8 && !matches!(sum, Sum::Steps(it) if 2 * it.products >= form.shape.k);
        if is_split || atom.products > 1 || !matches!(types.a.bits(), 4 | 8 | 16 | 32) {
            return None;
        }
        let (blocks, transposed) =
            [false, true].into_iter().find_map(|transposed| Some((blocks(&atom.c, 2, transposed)?, transposed)))?;
        let a = slabs(&atom.a, types.a)?;
        let b = slabs(&atom.b, types.b)?;
        let (rows, columns, types) =
            if transposed { (b, a, Types { a: types.b, b: types.a, ..types }) } else { (a, b, types) };
        let along_k = 0..columns[0].len();
        let halves = 0..if types.a.bits() == 8 { 2 } else { 1 };
        let products = if types.a == Type::Tf32 { 4 } else { 8 } / if metadata.is_some() { 2 } else { 1 };
        let (slabs, slabs_per_step): (Vec<_>, _) = match sum {
            Sum::Steps(it) => {
                (along_k.flat_map(|k| halves.clone().map(move |half| (k, half))).collect(), it.products / products)
            }
            _ => (halves.flat_map(|half| along_k.clone().map(move |k| (k, half))).collect(), along_k.len()),
        };
        let slabs_per_step = slabs_per_step.min(slabs.len());
        let is_m16n8 = !transposed && rows == [[0, 2], [1, 3]] && columns == [[0, 1]] && blocks == [(0, 0), (1, 0)];
        let is_common =
            is_m16n8 && metadata.is_none() && types.a.bits() >= 16 && (types.c, types.d) == (Type::F32, Type::F32);
        let common = match sum {
            Sum::Steps(it) if is_common && it.result_bits == 23 && it.kept_bits <= 25 => {
                Some(CommonForm { ty: types.a, has_two_steps: slabs_per_step == 1, kept_bits: it.kept_bits })
            }
            _ => None,
        };
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Some(Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            types,
            scaling: form.scaling,
            sum,
            saturate: form.saturate,
            transposed,
            rows,
            columns,
            blocks,
            slabs,
            slabs_per_step,
            slabs_per_sum: slabs_per_step.min(16 / products),
            common,
            metadata,
        })
    }

    pub(in crate::matrix) fn is_sparse(&self) -> bool {
        self.metadata.is_some()
    }

    /// Makes `dense` the slabs of a sparse A with its zeros filled in, which take no part in a step. Gives false if two
    /// units have the same position, or the halves of a tf32 are not adjacent.
    pub(in crate::matrix) fn expand(
        &self,
        MmaInputs { registers, a, metadata: indices, .. }: MmaInputs,
        dense: &mut [Row],
    ) -> bool {
        let Some(metadata) = &self.metadata else { return false };
        let indices = &registers[indices[0]];
        let slabs = self.columns[0].len();
        dense.fill(Row::ZERO);
        let bits = metadata.unit_bits;
        for row in 0..16 {
            // A slab has 128 bits of each row, in a quad of lanes.
            let place = |unit: usize| (unit * bits / 128, row % 8 * 4 + unit * bits / 32 % 4, unit * bits % 32);
            for unit in (0..metadata.units).step_by(2) {
                let first = metadata.position(indices, row, unit);
                let second = metadata.position(indices, row, unit + 1);
                if first == second || self.types.a == Type::Tf32 && (first % 2 == 1 || second != first + 1) {
                    return false;
                }
                let (slab, lane, shift) = place(unit);
                let pair = registers[a[self.rows[row / 8][slab]]][lane] >> shift;
                for (position, value) in [(first, pair), (second, pair >> bits)] {
                    let (slab, lane, shift) = place(position);
                    dense[row / 8 * slabs + slab][lane] |= (value & ((1 << bits) - 1)) << shift;
                }
            }
        }
        true
    }
}
