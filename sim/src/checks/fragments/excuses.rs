//! The ways in which right kernels break the rules. A false alarm costs more trust than a miss.

use lanescope_isa::{LANES, Language, Matrix};
use rustc_hash::FxHashSet;

use super::Fragments;
use super::causes::{Cause, Diagnosis};
use super::product::{Product, are_alike};
use super::rulings::Violation;
use crate::checks::fragments::origins::{ABSENT, Loss, Marks, Operand, Point, Points, TensorTable, halves};

/// Why an operand was not checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reason {
    Packed,
    Prepacked,
    Flat,
    Window,
    Gathered,
    Unrelated,
    Derived,
    Broadcast,
    Constant,
    Zeros,
    QuadPairs,
    Partner,
}

impl Reason {
    pub(super) fn of(loss: Option<Loss>) -> Self {
        match loss {
            None => Self::Constant,
            Some(Loss::Packed) => Self::Packed,
            Some(_) => Self::Derived,
        }
    }

    /// Its name in reports, and what it means.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Packed => ("packed", "its values are not whole elements of their buffer"),
            Self::Prepacked => ("prepacked", "its buffer is stored in the order of fragments or tiles"),
            Self::Flat => ("flat", "its buffer is declared flat; give it its shape"),
            Self::Window => {
                ("window", "a coordinate follows both row and k, as in a convolution or under another shape")
            }
            Self::Gathered => {
                ("gathered", "its addresses come from loaded indices, or its values from several tensors")
            }
            Self::Unrelated => ("unrelated", "the two operands count k along axes of different lengths"),
            Self::Derived => ("derived", "its values are no single elements or results of named tensors"),
            Self::Broadcast => ("broadcast", "it is the same for all k"),
            Self::Constant => ("constant", "its values come from no memory"),
            Self::Zeros => ("zeros", "one operand is all zeros that came from no element"),
            Self::QuadPairs => ("quad-pairs", "`m8n8k4` on f16 is four products, which are not followed"),
            Self::Partner => ("partner", "its rows are consistent, but the other operand has no k to compare with"),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.words().0
    }

    /// Whether it says something of the whole tensor.
    pub(super) fn is_layout(self) -> bool {
        matches!(self, Self::Prepacked | Self::Window)
    }
}

fn distinct(values: impl Iterator<Item = Point>) -> usize {
    values.collect::<FxHashSet<_>>().len()
}

/// Whether each lane's elements lie at one distance from those of the lane before.
pub(super) fn is_in_lane_order(tensor_table: &TensorTable, grid: &Points, matrix: &Matrix) -> bool {
    let index = |lane, value| {
        Some(grid.points[matrix.element(lane, value)]).filter(|&p| p != 0).map(|p| tensor_table.index(p, !0))
    };
    let pairs = (0..matrix.values()).flat_map(|value| (1..LANES).map(move |lane| (lane, value)));
    let steps = pairs.filter_map(|(lane, value)| Some(index(lane, value)?.wrapping_sub(index(lane - 1, value)?)));
    steps.clone().count() >= LANES / 2 && distinct(steps.map(|step| step as Point)) == 1
}

/// Whether the points lie in a few long runs, where a tile of the tensor would have many short ones.
pub(super) fn is_dense(tensor_table: &TensorTable, grid: &Points) -> bool {
    let inner = tensor_table.axes(grid.example()).filter(|axis| axis.extent > 1).last().map_or(0, |axis| axis.mask);
    let extents = grid.outline(tensor_table).0.map(|lines| lines.iter().filter(|&&point| point != 0).count());
    let [runs, length] = [!inner, inner].map(|mask| distinct(grid.known().map(|point| point & mask)));
    runs < extents[0].min(extents[1]).min(8) && length > extents[0].max(extents[1])
}

/// Whether each index is the sum of a term for its row and one for its column, as in any strided view.
fn is_strided(tensor_table: &TensorTable, grid: &Points) -> bool {
    let (mut rows, mut columns) = (vec![None; grid.rows().count()], vec![None; grid.columns]);
    let known = grid.points.iter().enumerate().filter(|(_, point)| **point != 0);
    let mut open: Vec<_> =
        known.map(|(i, &point)| (i / grid.columns, i % grid.columns, tensor_table.index(point, !0))).collect();
    while let Some(&(first, ..)) = open.first() {
        let (before, mut agrees) = (open.len(), true);
        open.retain(|&(row, column, index)| {
            match (rows[row], columns[column]) {
                (None, None) => return true,
                (Some(a), Some(b)) => agrees &= i64::wrapping_add(a, b) == index,
                (Some(term), None) => columns[column] = Some(index.wrapping_sub(term)),
                (None, Some(term)) => rows[row] = Some(index.wrapping_sub(term)),
            }
            false
        });
        if !agrees {
            return false;
        }
        if open.len() == before {
            rows[first] = Some(0);
        }
    }
    true
}

/// Whether it holds a whole tile with the other operand's very k, only in other places.
fn is_shuffled_tile(tensor_table: &TensorTable, grid: &Points, other: &Operand) -> bool {
    let Some(other) = &other.reading else { return false };
    let ks: FxHashSet<_> = other.ks.iter().copied().filter(|&k| k != ABSENT).collect();
    tensor_table.axes(grid.example()).filter(|axis| axis.extent as i64 == other.factor.extent).any(|axis| {
        grid.known().map(|point| axis.of(point)).collect::<FxHashSet<_>>() == ks
            && distinct(grid.known()) == ks.len() * distinct(grid.known().map(|point| point & !axis.mask))
    })
}

/// Whether it has a run from each of several rows of a tensor with the other's `extent` of k, and those start at
/// columns that follow no line. That is what a swizzle leaves, and no view.
fn is_jagged_tile(tensor_table: &TensorTable, grid: &Points, extent: Option<i64>) -> bool {
    let (example, (edges, [down, along])) = (grid.example(), grid.outline(tensor_table));
    let Some(inner) = tensor_table.axes(example).last().filter(|inner| inner.mask == down & along) else {
        return false;
    };
    let is_across = along != inner.mask;
    let starts: Vec<_> = edges[usize::from(is_across)].iter().copied().filter(|&start| start != 0).collect();
    let k = if is_across { along & !inner.mask } else { inner.mask };
    let steps = starts.windows(2).map(|pair| (inner.of(pair[1]) - inner.of(pair[0])) as Point);
    tensor_table.axes(example).any(|axis| axis.mask == k && Some(axis.extent as i64) == extent)
        && distinct(starts.iter().map(|start| start & !inner.mask)) == starts.len()
        && distinct(steps) > 1
}

impl Fragments<'_> {
    /// The reason, and the operand that it concerns if not both.
    pub(super) fn excuse(
        &self,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
    ) -> Option<(Reason, Option<usize>)> {
        let (tensor_table, operands) = (&self.context.tensor_table, &product.operands);
        // A tensor of which the launch says what it means is laid out as it says.
        let is_declared =
            |side: usize| self.context.intents.iter().any(|intent| intent.multiplies(operands[side].family));
        let is_prepacked = |side: usize| {
            let (operand, matrix) = (&operands[side], product.mma.matrices()[side]);
            operand.sum.is_none() && !is_declared(side) && is_in_lane_order(tensor_table, operand.grid(), matrix)
        };
        let is_explained = diagnosis.cause.as_ref().is_some_and(|cause| !matches!(cause, Cause::Stage(_)));
        let is_doubtful = operands.iter().any(|operand| operand.is_doubtful());
        // Triton's compiler makes the fragments, so what looks like such a slip is its author's `join` or `reshape`.
        let is_slip_of_lanes =
            matches!(diagnosis.cause, Some(Cause::Exchanged { .. } | Cause::Paired(_) | Cause::RowAddresses(..)));
        if is_slip_of_lanes && self.context.grid.program.language == Language::Triton {
            return Some((Reason::Window, Some(diagnosis.side)));
        }
        match violation {
            Violation::Mixed(side) if is_prepacked(side) => {
                let overlaps = distinct(operands[side].grid().known()) < operands[side].grid().known().count();
                Some((if overlaps { Reason::Window } else { Reason::Prepacked }, Some(side)))
            }
            Violation::Mixed(_) if matches!(diagnosis.cause, Some(Cause::Stride(..))) => None,
            Violation::Mixed(side) if is_declared(side) => None,
            Violation::Mixed(side) => self.excuse_mixed(product, side, is_explained).map(|reason| (reason, Some(side))),
            Violation::Order => {
                // Integer weights are interleaved so that they are quick to convert.
                let is_widened = |side: usize| {
                    let bytes =
                        tensor_table.info(halves(operands[side].grid().example())[0]).map(|info| info.element_bytes());
                    operands[side].sum.is_none() && bytes == Some(1) && operands[side].marks.has(Marks::COMPUTED)
                };
                let readings = operands[0].reading.as_ref().zip(operands[1].reading.as_ref());
                let are_alike = readings.is_some_and(|(a, b)| are_alike(product.mma, a, b));
                match (0..2).find(|&side| is_prepacked(side) || is_widened(side) && !is_explained && !is_declared(side))
                {
                    Some(side) => Some((Reason::Prepacked, Some(side))),
                    None if is_explained || (0..2).all(is_declared) => None,
                    None if is_doubtful => Some((Reason::Gathered, None)),
                    None => (!are_alike).then_some((Reason::Unrelated, None)),
                }
            }
            _ => None,
        }
    }

    fn excuse_mixed(&self, product: &Product, side: usize, is_explained: bool) -> Option<Reason> {
        let (tensor_table, operand, other) =
            (&self.context.tensor_table, &product.operands[side], &product.operands[1 - side]);
        let (grid, example) = (operand.grid(), operand.grid().example());
        if operand.sum.is_none() && tensor_table.info(halves(example)[0]).is_some_and(|info| info.is_flat()) {
            return Some(Reason::Flat);
        }
        if operand.sum.is_none() && is_dense(tensor_table, grid) {
            return Some(Reason::Prepacked);
        }
        if is_explained {
            return None;
        }
        if operand.is_doubtful() || side == 0 && product.mma.sparse_group().is_some() {
            return Some(Reason::Gathered);
        }
        // In a convolution the channel follows only the slot, and is just a part of k.
        let (_, [down, along]) = grid.outline(tensor_table);
        let extent = other.reading.as_ref().filter(|reading| reading.is_plain).map(|reading| reading.factor.extent);
        let has_channels = tensor_table.axes_in(example, along & !down).any(|axis| Some(axis.extent as i64) != extent);
        let is_tile = is_shuffled_tile(tensor_table, grid, other) || is_jagged_tile(tensor_table, grid, extent);
        let is_view = operand.sum.is_none() && !is_tile && is_strided(tensor_table, grid);
        (is_view || has_channels && operand.sum.is_none()).then_some(Reason::Window)
    }
}
