//! The steps in which an accumulator has gone through k, and whether its two operands have gone alike.
//!
//! A step has the two tiles of one `mma`, and how far along k each lies from the first. Nearly all accumulators of a
//! block take the same steps. So the steps form a tree, and each is judged only once.
//!
//! Where an operand's k are evenly spaced without a gap, it is *dense*, and its k can be counted without any shape.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rulings::Violation;
use super::tile::{Nesting, Spacing, Tile};
use crate::shadow::origins::Marks;

/// An accumulator is followed through so many steps.
const MAX_STEPS: u32 = 1 << 14;
/// A step is compared with so many before it.
const MAX_COMPARED: usize = 1 << 10;
/// So many steps are remembered for other accumulators.
const MAX_KNOWN: usize = 1 << 15;
/// More runs of k than this are not worth keeping apart.
const MAX_RUNS: usize = 256;
/// An accumulator's index slips by at most so many rows.
const MAX_SLIP_ROWS: i64 = 256;

/// The side that stands for both operands, beside 0 for A and 1 for B.
const BOTH: usize = 2;

/// What one `mma` adds. Each pair has A and then B.
#[derive(Clone, Debug)]
pub(super) struct Addend {
    pub(super) tiles: [Option<Arc<Tile>>; 2],
    /// How far along k each tile lies from that of the first step.
    pub(super) offsets: [i64; 2],
    pub(super) marks: [Marks; 2],
    /// If A is sparse: how many of its slots stand for twice as many.
    pub(super) sparse_group: Option<usize>,
    /// Whether its rows are not those of the first step, so that it sums over more than k.
    pub(super) is_loose: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    parent: Option<Arc<Step>>,
    pub(super) addend: Addend,
    pub(super) length: u32,
    /// The offsets of the first step's first k, and the least distance between its k.
    pub(super) first: [i64; 2],
    pub(super) units: [i64; 2],
    /// For each operand, the lowest and the highest offset so far.
    pub(super) bounds: [[i64; 2]; 2],
    /// Whether an operand's k have all been whole units from its first.
    is_aligned: [bool; 2],
    /// The number of k so far.
    count: i64,
    /// Whether B's k have all been A's, and whether they have all run the other way.
    is_in_order: bool,
    is_reversed: bool,
    /// Whether there is no telling any more what the next step should be.
    pub(super) is_loose: bool,
    /// The marks of all operands so far.
    pub(super) marks: [Marks; 2],
    pub(super) violation: Option<Violation>,
    /// If a k comes again: its slots, as bits, and the offsets that the first of those had before.
    pub(super) repeated: (u128, [i64; 2]),
    runs: OnceLock<Option<Arc<Runs>>>,
}

/// All k of an accumulator, as runs in which both operands go on by their units.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Runs {
    pub(super) units: [i64; 2],
    /// The offsets of each run's first k, and its length.
    pub(super) runs: Vec<([i64; 2], i64)>,
    pub(super) is_loose: bool,
    pub(super) marks: [Marks; 2],
}

/// The tiles, offsets, marks and looseness of an [`Addend`].
type AddendFields<'a> = ([Option<&'a Arc<Tile>>; 2], [i64; 2], [Marks; 2], bool);

/// The parent and the tiles by their addresses, the offsets, and the rest of an [`Addend`].
type StepKey = ([usize; 3], [i64; 2], [Marks; 2], bool);

/// The steps that a cluster has taken.
#[derive(Default)]
pub(super) struct Steps {
    known: FxHashMap<StepKey, Arc<Step>>,
    /// The step that was asked for last. The next accumulator mostly takes it too.
    last: Option<(StepKey, Arc<Step>)>,
    /// The first step that came after each parent with each pair of tiles.
    first_children: FxHashMap<[usize; 3], Arc<Step>>,
}

fn address<T>(shared: Option<&Arc<T>>) -> usize {
    shared.map_or(0, |shared| Arc::as_ptr(shared).addr())
}

impl Addend {
    /// Each slot that both operands fill, with its offsets. An operand without a tile takes the other's.
    pub(super) fn pairs(&self) -> SmallVec<[(usize, [i64; 2]); 16]> {
        let k = |side: usize, slot: usize| Some(self.offsets[side] + self.tiles[side].as_ref()?.k(slot)?);
        let slots = |side: usize| 0..self.tiles[side].as_ref().map_or(0, |tile| tile.slots.len());
        let alone = |side| slots(side).filter_map(|slot| Some((slot, [k(side, slot)?; 2]))).collect();
        match (&self.tiles, self.sparse_group) {
            ([_, None], _) => alone(0),
            ([None, _], _) => alone(1),
            // The metadata chooses within a group, so only the groups can be compared.
            (_, Some(group)) => {
                slots(0).step_by(group).filter_map(|slot| Some((slot, [k(0, slot)?, k(1, 2 * slot)?]))).collect()
            }
            (_, None) => slots(0).filter_map(|slot| Some((slot, [k(0, slot)?, k(1, slot)?]))).collect(),
        }
    }

    /// Whether both operands have their slots in one order.
    pub(super) fn is_in_order(&self) -> bool {
        let mut pairs = self.pairs();
        pairs.sort_unstable_by_key(|pair| pair.1);
        pairs.is_sorted_by_key(|pair| pair.1[1])
    }

    /// Whether an operand may be one of several parts or functions of its elements, so that a k rightly comes again in
    /// the operand that is `repeated`.
    fn has_parts(&self, repeated: usize) -> bool {
        (0..2).any(|side| {
            let (Some(tile), marks) = (&self.tiles[side], self.marks[side]) else { return false };
            let is_function = if tile.has_results { repeated == BOTH } else { !marks.has(Marks::NARROW) };
            marks.has(Marks::PART) || marks.has(Marks::ALTERED) && is_function || tile.has_holes && repeated != 1 - side
        })
    }
}

impl Drop for Step {
    /// A long chain would overflow the stack if each step dropped its parent.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut step) = parent.and_then(Arc::into_inner) {
            parent = step.parent.take();
        }
    }
}

impl Step {
    fn new(parent: Option<&Arc<Self>>, addend: Addend) -> Self {
        let pairs = addend.pairs();
        let offsets = |side: usize| pairs.iter().map(move |(_, offsets)| offsets[side]);
        let spacings = [0, 1].map(|side| Spacing::of(offsets(side)));
        let is_judged = addend.tiles.iter().all(Option::is_some) && !spacings.iter().any(|it| it.is_broadcast());
        let started = parent.filter(|parent| parent.count > 0);
        let mut step = Self {
            parent: parent.cloned(),
            // Once a k has come again, there is nothing more to learn.
            length: parent.map_or(1, |parent| if parent.repeated.0 == 0 { parent.length + 1 } else { MAX_STEPS }),
            is_aligned: parent.map_or([true; 2], |parent| parent.is_aligned),
            first: started.map_or(pairs.first().map_or([0; 2], |pair| pair.1), |parent| parent.first),
            units: started.map(|it| it.units).filter(|units| !units.contains(&0)).unwrap_or(spacings.map(|it| it.gap)),
            bounds: parent.map_or([[i64::MAX, i64::MIN]; 2], |parent| parent.bounds),
            count: parent.map_or(0, |parent| parent.count) + pairs.len() as i64,
            is_in_order: parent.is_none_or(|parent| parent.is_in_order),
            is_reversed: parent.is_none_or(|parent| parent.is_reversed),
            is_loose: addend.is_loose || parent.is_some_and(|parent| parent.is_loose),
            marks: [0, 1].map(|side| addend.marks[side] | parent.map_or(Marks::NONE, |parent| parent.marks[side])),
            violation: None,
            repeated: (0, [0; 2]),
            runs: OnceLock::new(),
            addend,
        };
        for &(_, offsets) in &pairs {
            step.bounds =
                [0, 1].map(|side| [step.bounds[side][0].min(offsets[side]), step.bounds[side][1].max(offsets[side])]);
            let [a, b] =
                [0, 1].map(|side| i128::from(offsets[side] - step.first[side]) * i128::from(step.units[1 - side]));
            step.is_aligned = [0, 1]
                .map(|side| step.is_aligned[side] && (offsets[side] - step.first[side]) % step.units[side].max(1) == 0);
            step.is_in_order &= a == b;
            step.is_reversed &= a == -b;
        }
        if is_judged && !step.is_loose && !step.is_free() {
            step.violation = step.repetition(&pairs).or_else(|| step.transposition()).or_else(|| step.disorder());
        }
        step
    }

    /// Whether B's k have all been A's, without a gap.
    pub(super) fn goes_on_alike(&self) -> bool {
        self.is_in_order && self.is_dense(0) && self.is_dense(1)
    }

    /// Whether indices or arithmetic may have put an operand's elements anywhere.
    pub(super) fn is_free(&self) -> bool {
        (self.marks[0] | self.marks[1]).has(Marks::GATHERED | Marks::MIXED)
    }

    /// This step and those before it, the latest first.
    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |step| step.parent.as_deref())
    }

    /// The distance from an operand's lowest k to just past its highest.
    pub(super) fn span(&self, side: usize) -> i64 {
        self.bounds[side][1].saturating_sub(self.bounds[side][0]).saturating_add(self.units[side])
    }

    pub(super) fn is_dense(&self, side: usize) -> bool {
        self.is_aligned[side]
            && self.units[side] > 0
            && Some(self.span(side)) == self.count.checked_mul(self.units[side])
    }

    /// Whether an operand's k has left its row for the next, as that of a convolution does.
    pub(super) fn is_window(&self, side: usize) -> bool {
        let leaves_row =
            |tile: &Tile| tile.nesting == Nesting::RowMajor && tile.pitch().is_some_and(|it| self.span(side) > it);
        self.addend.tiles[side].as_deref().is_some_and(leaves_row)
    }

    /// A k that comes again: in both operands, or in one while the other goes on.
    fn repetition(&mut self, pairs: &[(usize, [i64; 2])]) -> Option<Violation> {
        let mut repeated = [(0u128, [0; 2]); 3];
        let mut has_parts = [false; 3];
        let is_near = |earlier: &Self| {
            let is_within =
                |side: usize, offset: i64| (earlier.bounds[side][0]..=earlier.bounds[side][1]).contains(&offset);
            pairs.iter().any(|(_, offsets)| is_within(0, offsets[0]) || is_within(1, offsets[1]))
        };
        for earlier in self.chain().take(MAX_COMPARED).take_while(|earlier| is_near(earlier)) {
            for (old_slot, old) in earlier.addend.pairs() {
                for &(slot, new) in pairs.iter().filter(|(slot, _)| earlier.length < self.length || old_slot < *slot) {
                    let which = match [old[0] == new[0], old[1] == new[1]] {
                        [false, false] => continue,
                        [true, false] => 0,
                        [false, true] => 1,
                        [true, true] => BOTH,
                    };
                    if self.addend.has_parts(which) || earlier.addend.has_parts(which) {
                        has_parts[which] = true;
                    } else {
                        let (slots, first) = repeated[which];
                        repeated[which] = (slots | 1 << (slot % 128), if slots == 0 { old } else { first });
                    }
                }
            }
        }
        let Some(which) = (0..3).rev().find(|&which| repeated[which].0 != 0) else {
            // The same k in other parts adds nothing to the range.
            self.count -= if has_parts[BOTH] { pairs.len() as i64 } else { 0 };
            self.is_loose |= has_parts[0] || has_parts[1];
            return None;
        };
        self.repeated = repeated[which];
        self.is_loose = true;
        match which {
            BOTH => Some(Violation::Twice),
            side => (self.is_dense(1 - side) && !self.is_window(1 - side)).then_some(Violation::Stuck(side)),
        }
    }

    /// One operand goes on along k, and the other by as many rows.
    fn transposition(&self) -> Option<Violation> {
        let parent = self.parent.as_ref().filter(|parent| parent.goes_on_alike())?;
        let is_transposed = |&side: &usize| {
            let Some(tile) = &self.addend.tiles[side] else { return false };
            let k = self.addend.offsets[1 - side] / self.units[1 - side];
            // Tiles that are stored one after the other follow each other like rows.
            let has_more_k =
                tile.nesting == Nesting::ColumnMajor || tile.pitch().is_some_and(|it| parent.span(side) < it);
            has_more_k && k != 0 && self.is_dense(1 - side) && tile.rows_in(self.addend.offsets[side]) == Some(k)
        };
        (0..2).find(is_transposed).map(Violation::Transposed)
    }

    /// A permutation of k that only one operand has. Narrow weights are permuted so that they are quick to convert.
    fn disorder(&self) -> Option<Violation> {
        let is_plain =
            |side: usize| self.is_dense(side) && !self.is_window(side) && !self.marks[side].has(Marks::NARROW);
        (!self.is_loose && !self.is_in_order && !self.is_reversed && (0..2).all(is_plain)).then_some(Violation::Order)
    }

    /// Two accumulators with the same past take the same step in one operand, and other rows in the other.
    fn slip_from(&self, sibling: &Self) -> Option<Violation> {
        let has_slipped = |&side: &usize| {
            let distance = |side: usize| self.addend.offsets[side] - sibling.addend.offsets[side];
            let rows = self.addend.tiles[side].as_ref().and_then(|tile| tile.rows_in(distance(side)));
            let is_whole_tiles = rows.is_some_and(|rows| rows != 0 && rows % 8 == 0 && rows.abs() <= MAX_SLIP_ROWS);
            is_whole_tiles && distance(1 - side) == 0 && self.is_dense(1 - side)
        };
        (0..2).find(has_slipped).filter(|_| !self.is_loose && !self.is_free()).map(Violation::Moved)
    }

    /// The addends from the first on, unless there are too many to follow.
    pub(super) fn addends(&self) -> Option<Vec<&Addend>> {
        let mut addends: Vec<_> =
            self.chain().take_while(|_| self.length < MAX_STEPS).map(|step| &step.addend).collect();
        addends.reverse();
        (!addends.is_empty()).then_some(addends)
    }

    /// `None` if its k are too many or too scattered.
    pub(super) fn runs(&self) -> Option<&Arc<Runs>> {
        let find = || {
            let is_sparse = self.addend.sparse_group.is_some();
            let mut runs = Vec::<([i64; 2], i64)>::new();
            if self.goes_on_alike() && !self.is_loose {
                runs.push((self.bounds.map(|bounds| bounds[0]), self.count));
            } else {
                let mut all: Vec<_> = self.addends()?.iter().flat_map(|it| it.pairs()).map(|pair| pair.1).collect();
                all.sort_unstable();
                all.dedup();
                for offsets in all {
                    match runs.last_mut() {
                        Some((start, length))
                            if [0, 1].map(|side| start[side] + *length * self.units[side]) == offsets =>
                        {
                            *length += 1
                        }
                        _ => runs.push((offsets, 1)),
                    }
                }
            }
            let is_loose = self.chain().any(|step| step.addend.is_loose);
            let is_known = runs.len() <= MAX_RUNS && self.length < MAX_STEPS && (!is_sparse || self.is_in_order);
            is_known.then(|| Arc::new(Runs { units: self.units, runs, is_loose, marks: self.marks }))
        };
        self.runs.get_or_init(find).as_ref()
    }
}

impl Steps {
    /// The step that adds something after `parent`.
    #[inline(always)]
    pub(super) fn after(
        &mut self,
        parent: Option<&Arc<Step>>,
        fields: AddendFields,
        sparse_group: Option<usize>,
    ) -> Arc<Step> {
        let (tiles, offsets, marks, is_loose) = fields;
        let key = ([address(parent), address(tiles[0]), address(tiles[1])], offsets, marks, is_loose);
        match &self.last {
            Some((last, step)) if *last == key => step.clone(),
            _ => self.look_up(key, parent, fields, sparse_group),
        }
    }

    fn look_up(
        &mut self,
        key: StepKey,
        parent: Option<&Arc<Step>>,
        (tiles, offsets, marks, is_loose): AddendFields,
        sparse_group: Option<usize>,
    ) -> Arc<Step> {
        if let Some(known) = self.known.get(&key) {
            return self.last.insert((key, known.clone())).1.clone();
        }
        if let Some(last) = parent.filter(|parent| parent.length >= MAX_STEPS) {
            return last.clone();
        }
        if self.known.len() >= MAX_KNOWN {
            *self = Self::default();
        }
        let addend = Addend { tiles: tiles.map(|tile| tile.cloned()), offsets, marks, sparse_group, is_loose };
        let mut step = Step::new(parent, addend);
        if let Some(sibling) = self.first_children.get(&key.0).filter(|_| step.violation.is_none()) {
            step.violation = step.slip_from(sibling);
        }
        let step = Arc::new(step);
        self.first_children.entry(key.0).or_insert_with(|| step.clone());
        self.known.insert(key, step.clone());
        step
    }
}
