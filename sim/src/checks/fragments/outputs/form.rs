//! A product in terms of tensors and their axes, which is the same for all its tiles.

use std::sync::Arc;

use super::ranges::Ranges;
use crate::checks::fragments::points::halves;
use crate::checks::fragments::shapes::{Axes, Shape, Shapes};
use crate::checks::fragments::steps::Runs;
use crate::checks::fragments::sums::{self, Frame};
use crate::checks::fragments::tile::present;
use crate::shadow::origins::{Marks, Position};

/// One operand of a product.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Factor {
    pub(super) source: Source,
    /// The axes that k runs along, and how many values they have.
    pub(super) k: Axes,
    pub(super) extent: i64,
    /// Further axes of the same tensor that are summed over.
    pub(super) summed: Axes,
    pub(super) is_altered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Source {
    #[default]
    Unknown,
    /// The shape with this index.
    Tensor(usize),
    /// The shape with this index, whose axes the rows and k do not follow.
    Packed(usize),
    /// A product, its k, and which of its two factors has this product's k.
    Product(Arc<(Form, Option<Ranges>)>, usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub(super) factors: [Factor; 2],
    /// Whether it sums over more than one matrix product's k, as a convolution does.
    pub(super) is_loose: bool,
    /// B's k less A's, if that is the same throughout.
    pub(super) shift: Option<i64>,
    /// Whether A has only half of its k.
    pub(super) is_sparse: bool,
}

impl Factor {
    pub(super) fn has_k(&self) -> bool {
        matches!(self.source, Source::Tensor(_) | Source::Product(..))
    }

    fn new(
        shapes: &Shapes,
        (own, counted_rows): (&sums::Factor, u64),
        marks: Marks,
        all_k: impl Iterator<Item = i64> + Clone,
    ) -> Self {
        let tile = &own.tile;
        let start = own.k_start();
        let Some(index) = shapes.index_of(start).filter(|_| !marks.has(Marks::BLENDED) && tile.slot_spacing.gap > 0)
        else {
            return Self::default();
        };
        let shape = &shapes.0[index];
        let k = shape.differing(start, present(&tile.slots, tile.k_half).map(|offset| start + offset));
        let summed = shape.differing(start, all_k.clone().map(|offset| start + offset)) & !k;
        let counted = (0..own.rows.len()).filter(|row| counted_rows >> row & 1 == 1).filter_map(|row| own.row(row));
        let rows = shape.differing(start, counted.map(|point| halves(point)[tile.k_half]));
        let is_whole = tile.has_results || shape.element_bits == tile.element_bits || !tile.row_spacing.is_even() || {
            let gaps = [tile.row_spacing.gap, tile.slot_spacing.gap];
            gaps.iter().all(|gap| gap % shape.element_bits == 0) && shape.element_bits > 8
        };
        let is_inside = all_k.clone().all(|offset| shape.contains(start + offset));
        let has_axes = (tile.is_nested() || counted_rows.count_ones() < tile.row_spacing.count as u32)
            && is_whole
            && is_inside
            && k != 0
            && rows & (k | summed) == 0
            && !marks.has(Marks::MIXED);
        let source = match &own.inner {
            Some((frame, runs)) if has_axes => {
                Source::Product(Arc::new(Form::new(shapes, frame, runs.as_deref(), [!0; 2])), tile.k_half)
            }
            _ if tile.has_results => return Self::default(),
            _ if has_axes && tile.element_bits >= shape.element_bits => Source::Tensor(index),
            _ => {
                return Self {
                    source: Source::Packed(index),
                    is_altered: marks.has(Marks::ALTERED),
                    ..Self::default()
                };
            }
        };
        let extent = shape.axes_in(k).map(|axis| axis.extent).product();
        Self { source, k, extent, summed, is_altered: marks.has(Marks::ALTERED) }
    }

    /// The index of k at a position, and for how many steps of `unit` from there it goes up by one each.
    fn run_at(&self, shape: &Shape, position: Position, unit: i64) -> (i64, i64) {
        let innermost = shape.axes_in(self.k).next_back().filter(|axis| axis.stride == unit);
        (shape.index(position, self.k), innermost.map_or(1, |axis| axis.extent - axis.of(position)))
    }
}

impl Form {
    /// The form of a product, and its k as the [leader](Self::leader) counts them. Only some of its rows and
    /// columns are `counted`, which are given as bits.
    pub(super) fn new(
        shapes: &Shapes,
        frame: &Frame,
        runs: Option<&Runs>,
        counted: [u64; 2],
    ) -> (Self, Option<Ranges>) {
        let Some(runs) = runs else {
            return (Self { factors: Default::default(), is_loose: true, shift: None, is_sparse: false }, None);
        };
        let factors = [0, 1].map(|side| {
            let ends = runs
                .runs
                .iter()
                .flat_map(|(start, length)| [start[side], start[side] + (length - 1) * runs.units[side]]);
            frame.factors[side]
                .as_ref()
                .map(|own| Factor::new(shapes, (own, counted[side]), runs.marks[side], ends))
                .unwrap_or_default()
        });
        let widths = frame.factors.each_ref().map(|factor| factor.as_ref().map(|factor| factor.tile.slots.len()));
        let is_sparse = widths[0].zip(widths[1]).is_some_and(|(a, b)| a < b);
        let is_loose = runs.is_loose || factors.iter().any(|factor| factor.summed != 0);
        let mut form = Self { factors, is_loose, shift: None, is_sparse };
        form.factors[0].extent <<= usize::from(is_sparse);
        let leader = form.leader();
        let mut k = Some(Ranges::default()).filter(|_| form.factors[leader].has_k());
        let mut shifts = None;
        for &(start, length) in &runs.runs {
            let mut done = 0;
            while done < length {
                let at = [0, 1].map(|side| {
                    let own = frame.factors[side].as_ref().filter(|_| form.factors[side].has_k())?;
                    let position = own.k_start() + start[side] + done * runs.units[side];
                    let shape = shapes.find(position)?;
                    // A step of a sparse product is a group of k.
                    let group =
                        if is_sparse { (runs.units[side] / own.tile.slot_spacing.gap) << (1 - side) } else { 1 };
                    let (index, room) = form.factors[side].run_at(shape, position, runs.units[side]);
                    Some((index << usize::from(is_sparse && side == 0), room, group))
                });
                let count = at.iter().flatten().map(|it| it.1).fold(length - done, i64::min);
                if let [Some(a), Some(b)] = at {
                    let [least, most] = shifts.unwrap_or([b.0 - a.0; 2]);
                    shifts = Some([least.min(b.0 - a.0), most.max(b.0 - a.0)]);
                }
                k = k.zip(at[leader]).and_then(|(k, (index, _, group))| k.with(index..index + count * group));
                done += count;
            }
        }
        form.shift = shifts.map_or(Some(0), |[least, most]| (least == most).then_some(least));
        (form, k)
    }

    /// The factor whose k the other's is counted from: the shorter, of which the other may have a slice.
    pub(super) fn leader(&self) -> usize {
        let [a, b] = &self.factors;
        usize::from(!a.has_k() || b.has_k() && b.extent < a.extent)
    }

    /// How many k a whole sum has, as the [leader](Self::leader) counts them.
    pub(super) fn extent(&self) -> i64 {
        self.factors[self.leader()].extent
    }

    /// The axes that are summed over in the tensor that a factor's lines lie in.
    pub(super) fn summed_axes(&self, side: usize) -> Axes {
        let factor = &self.factors[side];
        match &factor.source {
            Source::Product(inner, half) => inner.0.summed_axes(1 - half),
            _ => factor.k | factor.summed,
        }
    }
}
