//! One `mma`: whether its operands are matrices, and whether they agree on k.

use std::borrow::Cow;
use std::sync::Arc;

use lanescope_isa::{Matrix, Mma, OperandLocation, Registers, Row, Slot};
use smallvec::SmallVec;

use super::Fragments;
use super::accumulator::Start;
use super::excuses::Reason;
use super::rulings::{Key, Ruling, UNFOLLOWED, Violation};
use crate::checks::fragments::origins::{
    ABSENT, Loss, Marks, Operand, Point, Ranges, Reading, RegisterOrigins, Source,
};
use crate::events::Site;

/// Smaller offsets between two k are arithmetic on neighbours, as in complex numbers, and no slip of a tile.
pub(super) const LEAST_SLIP: i64 = 4;

/// An `mma` while it is judged.
pub(super) struct Product<'a> {
    pub(super) site: Site<'a>,
    pub(super) mma: &'a Mma,
    /// The registers of A, B and C.
    pub(super) slots: [&'a [Slot]; 3],
    pub(super) values: &'a Registers,
    /// Less what turns out not to count.
    pub(super) operands: [Arc<Operand>; 2],
    pub(super) start: Start,
    /// For each row of A and of B. Empty if there are none.
    pub(super) suspicions: [Vec<u8>; 2],
}

/// The k on which two operands agree.
pub(super) struct Agreement<'a> {
    /// B's k less A's.
    pub(super) offset: i64,
    /// As each counts it, and whether one comes twice.
    pub(super) k: [Cow<'a, (Ranges, bool)>; 2],
}

/// Operands A and B that have been read, by their first register. Most are used by several `mma`s.
#[derive(Default)]
pub(super) struct Recent(Vec<[Option<Remembered>; 2]>);

struct Remembered {
    /// The address of the matrix.
    form: usize,
    registers: SmallVec<[RegisterOrigins; 4]>,
    operand: Arc<Operand>,
}

impl Recent {
    /// A prime, since first registers tend to be evenly spaced.
    const PLACES: usize = 31;

    /// Those of an `mma` that has just been [read](Fragments::read).
    pub(super) fn operands(&self, slots: [&[Slot]; 3]) -> [&Arc<Operand>; 2] {
        let known = |side: usize| &self.0[slots[side][0].0 as usize % Self::PLACES][side];
        [0, 1].map(|side| &known(side).as_ref().expect("the operand has been read").operand)
    }
}

/// A's k for each slot of B.
pub(super) fn dense_ks<'a>(mma: &Mma, a: &'a Reading, b: &Reading) -> Cow<'a, [i64]> {
    let Some(group) = mma.sparse_group() else { return a.ks.as_slice().into() };
    // The metadata chooses within a group, so only the groups can be compared.
    let dense = |(slot, own): (usize, &i64)| match (a.ks[slot / 2], group as i64) {
        (ABSENT, _) => ABSENT,
        (stored, group) => stored / group * 2 * group + own.rem_euclid(2 * group),
    };
    b.ks.iter().enumerate().map(dense).collect()
}

/// Whether both k are coordinates of one axis of one length, so that they must be equal.
pub(super) fn are_alike(mma: &Mma, a: &Reading, b: &Reading) -> bool {
    a.is_plain && b.is_plain && a.factor.extent << usize::from(mma.sparse_group().is_some()) == b.factor.extent
}

/// `None` if an operand has no reading, or if they have no slot in common.
pub(super) fn compare<'a>(mma: &Mma, operands: [&'a Operand; 2]) -> Option<Result<Agreement<'a>, Violation>> {
    let (a, b) = (operands[0].reading.as_ref()?, operands[1].reading.as_ref()?);
    let (ks, whole) = (dense_ks(mma, a, b), || [Cow::Borrowed(&a.k), Cow::Borrowed(&b.k)]);
    if matches!(ks, Cow::Borrowed(_)) && *ks == *b.ks {
        return Some(Ok(Agreement { offset: 0, k: whole() }));
    }
    let pairs = ks.iter().zip(&b.ks).filter(|&(&a, &b)| a != ABSENT && b != ABSENT);
    let offset = pairs.clone().next().map(|(a, b)| b - a)?;
    if pairs.clone().any(|(a, b)| b - a != offset) {
        return Some(Err(Violation::Order));
    }
    // Queries and keys may lie side by side in one tensor.
    let is_one_tensor = matches!(a.factor.source, Source::Tensor(_)) && a.factor.source == b.factor.source;
    let is_free = is_one_tensor || operands.iter().any(|operand| operand.is_doubtful());
    if offset.abs() >= LEAST_SLIP && are_alike(mma, a, b) && !is_free {
        return Some(Err(Violation::Offset));
    }
    let k = [Ranges::of(pairs.clone().map(|pair| *pair.0)), Ranges::of(pairs.map(|pair| *pair.1))];
    Some(Ok(Agreement { offset, k: k.map(Cow::Owned) }))
}

impl Product<'_> {
    pub(super) fn compare(&self) -> Option<Result<Agreement<'_>, Violation>> {
        compare(self.mma, [&self.operands[0], &self.operands[1]])
    }

    pub(super) fn suspect(&mut self, side: usize, rows: impl IntoIterator<Item = usize>, number: u8) {
        self.suspicions[side].resize(self.mma.matrices()[side].rows, 0);
        rows.into_iter().for_each(|row| self.suspicions[side][row] = self.suspicions[side][row].max(number));
    }
}

impl Fragments<'_> {
    pub(super) fn check_product(&mut self, site: Site, mma: &Mma, values: &Registers) {
        self.mmas += 1;
        if self.origins.sums.are_many() {
            let is_live = self.origins.collect();
            self.settle(|sum| !is_live[sum]);
        }
        let slots = mma.locations(&site.instruction.inputs).map(|OperandLocation::Registers(slots)| slots);
        let outputs = &site.instruction.outputs;
        if mma.products() > 1 {
            (0..2).for_each(|_| self.skip(site.pc, Reason::QuadPairs));
            return self.origins.clear(site.warp, outputs, lanescope_isa::Lanes::ALL);
        }
        (0..2).for_each(|side| self.read(site.warp, side, mma.matrices()[side], slots[side]));
        if self.continue_sum(site, mma, slots) {
            return;
        }
        let operands = self.recent.operands(slots).map(Arc::clone);
        let is_zero = |side: usize| {
            let (operand, mut rows) = (&operands[side], slots[side].iter().map(|&slot| &values[slot]));
            operand.family.is_none() && operand.loss != Some(Loss::Packed) && rows.all(|row| *row == Row::ZERO)
        };
        if (0..2).any(is_zero) {
            return self.keep_accumulator(site, slots[2]);
        }
        let (start, suspicions) = (self.start(site, mma, slots[2]), operands.each_ref().map(|o| o.suspicions.clone()));
        let mut product = Product { site, mma, slots, values, operands: operands.clone(), start, suspicions };
        for (side, operand) in operands.iter().enumerate() {
            // The last tile of a k that runs along two axes may show only one.
            let axes = operand
                .reading
                .as_ref()
                .map(|reading| reading.factor.k)
                .zip(product.start.k_axes(side, operand.family));
            if let Some((_, all)) = axes.filter(|&(own, all)| own != all && own & !all == 0) {
                product.operands[side] =
                    Arc::new(operand.with(operand.grid().clone(), &self.context.tensor_table, all));
            }
        }
        if !matches!(product.compare(), Some(Ok(_))) && !self.reconcile(&mut product) {
            return self.keep_accumulator(site, slots[2]);
        }
        self.sample(&product);
        self.accumulate(product, operands);
    }

    /// Sees to it that an operand is among the recent ones.
    #[inline]
    fn read(&mut self, warp: u32, side: usize, matrix: &Matrix, slots: &[Slot]) {
        self.recent.0.resize_with(Recent::PLACES, Default::default);
        let (form, known) =
            (std::ptr::from_ref(matrix).addr(), &mut self.recent.0[slots[0].0 as usize % Recent::PLACES][side]);
        let registers = slots.iter().map(|&slot| self.origins.held(warp, slot));
        let is_it =
            |known: &Remembered| known.registers.iter().zip(registers.clone()).all(|(known, held)| known.is(held));
        if !known.as_ref().is_some_and(|known| known.form == form && is_it(known)) {
            let registers: SmallVec<_> = registers.cloned().collect();
            let operand = Arc::new(self.origins.operand(matrix, &registers));
            *known = Some(Remembered { form, registers, operand });
        }
    }

    pub(super) fn key(&self, product: &Product, violation: Violation) -> Key {
        let is_blamed = |side: usize| !matches!(violation, Violation::Mixed(other) if other != side);
        let operands = [0, 1].map(|side| Some(&product.operands[side]).filter(|_| is_blamed(side)));
        let lines = operands.map(|operand| Some(self.context.line(operand?.load.unwrap_or(product.site.pc))));
        Key { violation, lines, families: operands.map(|operand| operand?.family) }
    }

    /// Deals with operands that do not agree as they are. Afterwards they do, or one has no reading. False if they
    /// add nothing.
    #[cold]
    fn reconcile(&mut self, product: &mut Product) -> bool {
        let is_excused =
            |side| matches!(self.rulings.get(self.key(product, Violation::Mixed(side))), Some(Ruling::Excused(..)));
        let is_open = |side: usize| product.operands[side].reading.is_none() && is_excused(side);
        let is_known = product.operands.each_ref().map(|operand| operand.family.is_some());
        let is_settled = (0..2).any(|side| !is_known[side] && product.operands[1 - side].reading.is_some());
        if !is_settled && !(0..2).any(is_open) {
            self.narrow(product);
        }
        if is_known == [true; 2] && product.operands.iter().any(|operand| operand.grid().example() == 0) {
            return false;
        }
        let mut reasons = [0, 1].map(|side| self.judge_alone(product, side));
        if let Some(Err(violation)) = product.compare() {
            let dropped = match self.ruling(product, violation) {
                Ruling::Excused(reason, side) => {
                    (0..2)
                        .filter(|&own| side.is_none_or(|side| side == own))
                        .for_each(|own| reasons[own] = Some(reason));
                    side
                }
                Ruling::Suspected(number) => {
                    product.suspect(0, 0..product.mma.matrices()[0].rows, number);
                    None
                }
            };
            for side in (0..2).filter(|&own| dropped.is_none_or(|side| side == own)) {
                product.operands[side] = Arc::new(product.operands[side].without_reading());
            }
        }
        for side in 0..2 {
            let reason = reasons[side].or(reasons[1 - side].map(|_| Reason::Partner));
            reason.into_iter().for_each(|reason| self.skip(product.site.pc, reason));
        }
        true
    }

    /// Drops what is multiplied by nothing, and zeros that were computed: a masked score has no place that matters.
    fn narrow(&self, product: &mut Product) {
        let grids = [0, 1].map(|side| {
            let (operand, matrix) = (&product.operands[side], product.mma.matrices()[side]);
            let is_zero = |element: usize| {
                let (lane, value) = matrix.holders[element];
                matrix.ty.number(matrix.bits(product.values, product.slots[side], lane, value)) == Some(0.0)
            };
            let may_drop = operand.marks.has(Marks::ALTERED) && !(0..matrix.holders.len()).all(is_zero);
            operand.grid().without(|row, slot| may_drop && is_zero(row * matrix.columns + slot))
        });
        for side in 0..2 {
            let (other, operand) = (&grids[1 - side], &product.operands[side]);
            let applies = other.columns == grids[side].columns && other.example() != 0;
            let is_idle: Vec<_> = (0..other.columns).map(|slot| other.rows().all(|row| row[slot] == 0)).collect();
            let grid = grids[side].without(|_, slot| applies && is_idle[slot]);
            // A last slot on its own does not show which way k runs.
            let is_single = grid.rows().all(|row| row.iter().filter(|&&point| point != 0).count() < 2);
            let known = operand.reading.as_ref().map(|reading| reading.factor.k);
            let k = known.or(product.start.k_axes(side, operand.family).filter(|_| is_single)).unwrap_or(0);
            product.operands[side] = Arc::new(operand.with(grid, &self.context.tensor_table, k));
        }
    }

    /// The first rule. Gives the reason why the operand cannot be checked, if there is one.
    fn judge_alone(&mut self, product: &mut Product, side: usize) -> Option<Reason> {
        let (operand, tensor_table) = (product.operands[side].clone(), &self.context.tensor_table);
        if operand.reading.is_some() || operand.family.is_none() {
            return operand.reading.is_none().then(|| Reason::of(operand.loss));
        }
        let (_, [down, along]) = operand.grid().outline(tensor_table);
        if down & along == 0 {
            return Some(Reason::Broadcast);
        }
        let (reason, number) = match self.ruling(product, Violation::Mixed(side)) {
            Ruling::Excused(Reason::Window, _) if self.may_be_stale(product, side) => {
                (Some(Reason::Window), UNFOLLOWED)
            }
            Ruling::Excused(reason, _) => return Some(reason),
            Ruling::Suspected(number) => (None, number),
        };
        // The rows that are like the first may be all that is stored.
        let first = operand.grid().rows().find(|row| row.iter().any(|&point| point != 0)).unwrap_or_default();
        let spread = |row: &[Point]| {
            let head = row.iter().copied().find(|&point| point != 0).unwrap_or(0);
            row.iter().filter(|&&point| point != 0).fold(0, |bits, point| bits | point ^ head)
        };
        let k = tensor_table.widen(operand.grid().example(), spread(first));
        let is_like_first = |row: &[Point]| {
            spread(row) & !k == 0
                && row.iter().zip(first).all(|(&own, &first)| own == 0 || first != 0 && (own ^ first) & k == 0)
        };
        let mut is_good: Vec<_> = operand.grid().rows().map(is_like_first).collect();
        product.operands[side] =
            Arc::new(operand.with(operand.grid().without(|row, _| !is_good[row]), tensor_table, 0));
        if !matches!(product.compare(), Some(Ok(_))) {
            is_good.fill(reason.is_some());
            product.operands[side] = operand;
        }
        product.suspect(side, (0..is_good.len()).filter(|&row| !is_good[row]), number);
        reason
    }

    /// Whether some rows of an operand could be a matrix with the other's k.
    fn may_be_stale(&self, product: &Product, side: usize) -> bool {
        let extent = product.operands[1 - side].reading.as_ref().map(|reading| reading.factor.extent);
        self.context
            .tensor_table
            .axes(product.operands[side].grid().example())
            .any(|axis| Some(axis.extent as i64) == extent)
    }

    /// Looks into a violation, unless one like it has been.
    pub(super) fn ruling(&mut self, product: &Product, violation: Violation) -> Ruling {
        let key = self.key(product, violation);
        let known = self.rulings.get(key);
        if let Some(ruling) = known.filter(|&ruling| self.rulings.repeat(ruling)) {
            return ruling;
        }
        let diagnosis = self.diagnose(product, violation);
        match self.excuse(product, violation, &diagnosis).filter(|_| known.is_none()) {
            Some((reason, side)) => self.rulings.excuse(key, reason, side),
            None => {
                let pending_finding = self.pending_finding(product, violation, &diagnosis);
                self.rulings.suspect(key, pending_finding)
            }
        }
    }
}
