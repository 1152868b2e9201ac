//! An `mma`'s operand as a matrix of points, and its reading as rows times k.
//!
//! In a right operand each coordinate depends only on the row, or only on the k slot. Any order of either will do:
//!
//! ```text
//!           slot 0    slot 1    slot 2
//! row 0     A[5, 8]   A[5, 9]   A[5, 0]        lines   A[5, :]  A[2, :]
//! row 1     A[2, 8]   A[2, 9]   A[2, 0]        k       8  9  0
//! ```

use std::sync::{Arc, OnceLock};

use lanescope_isa::{LANES, Matrix, Pc};
use smallvec::SmallVec;

use super::shared::RUN_BYTES;
use super::{
    Bytes, Content, Factor, Loss, Marks, Origin, Origins, Place, Point, Ranges, RegisterOrigins, Source, Sum,
    TensorTable, halves, results,
};

/// The k of a slot that holds no point.
pub(crate) const ABSENT: i64 = i64::MIN;
/// Products of products are followed this deep.
const MAX_DEPTH: usize = 3;

/// The first point of each row and of each column, and the axes that vary from row to row and along a row.
pub(crate) type Outline = ([Vec<Point>; 2], [Point; 2]);

/// Points, row by row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Points {
    pub(crate) columns: usize,
    pub(crate) points: Vec<Point>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Operand {
    /// If it was read from runs, it is only made when it is asked for, from the reading.
    grid: OnceLock<Points>,
    /// The family of its points.
    pub(crate) family: Option<usize>,
    pub(crate) marks: Marks,
    /// If they are results: the sum of the first.
    pub(crate) sum: Option<Arc<Sum>>,
    /// Why some of its elements have no point.
    pub(crate) loss: Option<Loss>,
    /// For each row, if any has one.
    pub(crate) suspicions: Vec<u8>,
    pub(crate) load: Option<Pc>,
    /// `None` if a coordinate depends on both the row and the slot, or none on the slot.
    pub(crate) reading: Option<Reading>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(crate) factor: Factor,
    /// The origins of its lines, as in a [`Frame`](super::Frame).
    pub(crate) lines: Option<Arc<[Origin]>>,
    pub(crate) spread: u64,
    pub(crate) key: Origin,
    /// For each slot.
    pub(crate) ks: SmallVec<[i64; 16]>,
    /// All of them, and whether one comes twice.
    pub(crate) k: (Ranges, bool),
    /// Whether k runs along one axis.
    pub(crate) is_plain: bool,
}

impl Points {
    pub(crate) fn rows(&self) -> impl Iterator<Item = &[Point]> + Clone {
        self.points.chunks(self.columns.max(1))
    }

    pub(crate) fn known(&self) -> impl Iterator<Item = Point> + Clone {
        self.points.iter().copied().filter(|&point| point != 0)
    }

    /// Any of its points, or 0.
    pub(crate) fn example(&self) -> Point {
        self.known().next().unwrap_or(0)
    }

    pub(crate) fn outline(&self, tensor_table: &TensorTable) -> Outline {
        let (mut heads, mut tops, mut down, mut along) = (Vec::with_capacity(32), vec![0; self.columns], 0, 0);
        for row in self.rows() {
            let head = row.iter().copied().find(|&point| point != 0).unwrap_or(0);
            for (&point, top) in row.iter().zip(&mut tops).filter(|(point, _)| **point != 0) {
                *top = if *top == 0 { point } else { *top };
                (down, along) = (down | point ^ *top, along | point ^ head);
            }
            heads.push(head);
        }
        ([heads, tops], [down, along].map(|bits| tensor_table.widen(self.example(), bits)))
    }

    /// The grid without the points at the (row, column) for which `drops` says so.
    pub(crate) fn without(&self, drops: impl Fn(usize, usize) -> bool) -> Self {
        let kept = |(i, &point): (usize, &Point)| if drops(i / self.columns, i % self.columns) { 0 } else { point };
        Self { columns: self.columns, points: self.points.iter().enumerate().map(kept).collect() }
    }
}

impl Operand {
    /// The same with other points. Its k runs at least along the axes `k`.
    pub(crate) fn with(&self, grid: Points, tensor_table: &TensorTable, k: Point) -> Self {
        let reading = self.read(tensor_table, &grid.outline(tensor_table), k);
        let (sum, suspicions) = (self.sum.clone(), self.suspicions.clone());
        Self { grid: grid.into(), reading, sum, suspicions, ..*self }
    }

    pub(crate) fn without_reading(&self) -> Self {
        Self { grid: self.grid().clone().into(), reading: None, ..self.clone() }
    }

    pub(crate) fn grid(&self) -> &Points {
        self.grid.get_or_init(|| {
            let Some(Reading { lines: Some(lines), ks, factor, .. }) = &self.reading else { return Points::default() };
            let shift = factor.k.trailing_zeros();
            let points = lines.iter().flat_map(|line| ks.iter().map(move |&k| (line.0 | (k as u64) << shift).into()));
            Points { columns: ks.len(), points: points.collect() }
        })
    }

    /// The axes that are blank in its points.
    pub(crate) fn blank(&self) -> Point {
        self.sum.as_ref().map_or(0, |sum| sum.frame().form.blank())
    }

    /// Whether its coordinates may differ from those of the matrix that the kernel means.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.marks.has(Marks::GATHERED | Marks::BLENDED)
    }

    /// Whether it may be one of several parts or functions of its elements.
    pub(crate) fn is_part(&self) -> bool {
        let marks = if self.sum.is_some() { Marks::REMAINDER } else { Marks::ALTERED };
        self.marks.has(marks) || self.is_doubtful() || self.reading.is_none()
    }

    fn read(
        &self,
        tensor_table: &TensorTable,
        &([ref heads, ref tops], [down, along]): &Outline,
        least: Point,
    ) -> Option<Reading> {
        let example = heads.iter().copied().find(|&head| head != 0)?;
        let k = along | least;
        if k == 0 || k & down != 0 || halves(k).iter().all(|half| !half.is_none()) {
            return None;
        }
        let axes: SmallVec<[_; 2]> = tensor_table.axes_in(example, k).collect();
        let index = |point| axes.iter().fold(0, |index, axis| index * axis.extent as i64 + axis.of(point));
        let ks: SmallVec<_> = tops.iter().map(|&top| if top == 0 { ABSENT } else { index(top) }).collect();
        let source = match &self.sum {
            Some(sum) => {
                Source::Product(Arc::new((sum.frame().form.clone(), sum.frame().offset, sum.terms[0].k.clone())))
            }
            None => Source::Tensor(self.family?),
        };
        let is_altered = self.marks.has(Marks::ALTERED) || self.sum.as_ref().is_some_and(|sum| sum.terms.len() > 1);
        let extent = axes.iter().map(|axis| axis.extent as i64).product();
        let factor = Factor { source, k, extent, summed: 0, is_altered };
        // A result's line is the half that k does not run along.
        let half = if self.sum.is_some() { 1 - factor.half() } else { 0 };
        let lines: Arc<[Origin]> = heads.iter().map(|head| halves(head & !k)[half]).collect();
        Some(Reading {
            lines: lines.iter().any(|line| !line.is_none()).then_some(lines),
            spread: halves(down)[half].0,
            key: halves(example & !k)[1 - half],
            k: Ranges::of(ks.iter().copied().filter(|&k| k != ABSENT)),
            is_plain: axes.len() == 1,
            factor,
            ks,
        })
    }
}

impl Origins<'_> {
    /// What these registers are as that matrix.
    pub(crate) fn operand(&mut self, matrix: &Matrix, registers: &[RegisterOrigins]) -> Operand {
        let load = registers.iter().find_map(|held| match &held.content {
            Content::Runs(runs, _) => Some(runs.via.pc),
            _ => held.via().map(|via| via.pc),
        });
        let quick = self.operand_of_runs(matrix, registers).or_else(|| self.operand_of_results(matrix, registers));
        let mut slow = || {
            let rows: Vec<Bytes> = registers.iter().map(|held| held.bytes(self.program, &mut self.sums)).collect();
            self.operand_of(matrix, &rows)
        };
        debug_assert!(quick.as_ref().is_none_or(|quick| {
            let slow = slow();
            (quick.grid(), &quick.reading, quick.marks) == (slow.grid(), &slow.reading, slow.marks)
        }));
        Operand { load, ..quick.unwrap_or_else(slow) }
    }

    /// The same from just the first element of each run, if the registers are runs that form a matrix.
    fn operand_of_runs(&self, matrix: &Matrix, registers: &[RegisterOrigins]) -> Option<Operand> {
        let Content::Runs(first, _) = &registers[0].content else { return None };
        let (example, length) = (first.firsts[0].marked(registers[0].marks), RUN_BYTES >> first.shift);
        if 8 << first.shift != matrix.ty.bits() || first.is_transposed && length != 8 {
            return None;
        }
        // A run lies along a row of the operand, or if it was transposed down a column. So there is one for each
        // place `across` the runs and each `piece` of their way.
        let (across, pieces) = match first.is_transposed {
            true => (matrix.columns, matrix.rows / length),
            false => (matrix.rows, matrix.columns / length),
        };
        let mut starts = [0; 2 * LANES];
        let starts = starts.get_mut(..across * pieces)?;
        for (held, &(row, column)) in registers.iter().zip(matrix.corners.as_ref()?) {
            let Content::Runs(runs, register) = &held.content else { return None };
            if runs.is_transposed != first.is_transposed || runs.firsts[0].marked(held.marks).class() != example.class()
            {
                return None;
            }
            let (place, offset) = if first.is_transposed { (column, row) } else { (row, column) };
            let own = &mut starts[(offset >> length.ilog2()) * across + place..][..8];
            own.iter_mut().zip(&runs.firsts[8 * register..][..8]).for_each(|(start, first)| *start = first.bare().0);
        }
        let (mut between, mut within) = (0, 1);
        for piece in starts.chunks_exact(across) {
            for (start, first) in piece.iter().zip(&*starts) {
                (between, within) = (between | start ^ piece[0], within | start ^ first);
            }
        }
        let axes = &self.tensor_table.info(example)?.axes;
        let widen = |bits: u64| axes.iter().map(|axis| axis.mask as u64).filter(|mask| mask & bits != 0).sum::<u64>();
        let [spread, k] = if first.is_transposed { [within, between] } else { [between, within] }.map(widen);
        let axis = axes.iter().find(|axis| axis.mask == k.into()).filter(|_| k != 0 && k & spread == 0)?;

        let along = (0..pieces * length).map(|i| starts[(i >> length.ilog2()) * across] + (i & (length - 1)) as u64);
        let (line, index) = (|point: u64| Origin(point & !k), |point: u64| ((point & k) >> k.trailing_zeros()) as i64);
        let (lines, ks): (Arc<[_]>, SmallVec<_>) = match first.is_transposed {
            true => (along.map(line).collect(), starts[..across].iter().copied().map(index).collect()),
            false => (starts[..across].iter().copied().map(line).collect(), along.map(index).collect()),
        };
        let (family, marks) = (example.family(), example.marks());
        let (source, is_altered) = (Source::Tensor(family), marks.has(Marks::ALTERED));
        let factor = Factor { source, k: k.into(), extent: axis.extent as i64, summed: 0, is_altered };
        let k = Ranges::of(ks.iter().copied());
        let reading = Reading { factor, lines: Some(lines), spread, key: Origin::NONE, ks, k, is_plain: true };
        Some(Operand { family: Some(family), marks, reading: Some(reading), ..Operand::default() })
    }

    /// The same without an origin for each byte, if the registers are pairs of results that nothing is amiss with.
    fn operand_of_results(&self, matrix: &Matrix, registers: &[RegisterOrigins]) -> Option<Operand> {
        let Content::Narrow(first, ..) = &registers[0].content else { return None };
        let (family, marks) = (first.family(), registers[0].marks | first.marks);
        if matrix.ty.bits() != 16 || matrix.holders.len() != 2 * LANES * registers.len() || marks.suspicion() > 0 {
            return None;
        }
        let mut points = vec![0; matrix.holders.len()];
        for (register, held) in registers.iter().enumerate() {
            let Content::Narrow(sum, (low, Some(high)), _) = &held.content else { return None };
            let (frame, results) = (sum.frame(), results(self.program, sum));
            let [Some(rows), Some(columns)] = &frame.lines else { return None };
            let is_alike = sum.family() == family && held.marks | sum.marks == marks && sum.suspicions.is_none();
            if !is_alike || frame.form.depth() >= MAX_DEPTH || rows.iter().chain(&**columns).any(|line| line.is_none())
            {
                return None;
            }
            let shift = results.columns.ilog2();
            for (part, value) in [*low, *high].into_iter().enumerate() {
                for lane in 0..LANES {
                    let element = results.element(lane, value.into());
                    let (row, column) = (rows.get(element >> shift)?, columns.get(element & (results.columns - 1))?);
                    points[matrix.element(lane, 2 * register + part)] =
                        Point::from(row.0) | Point::from(column.0) << 64;
                }
            }
        }
        let (grid, marks) = (Points { columns: matrix.columns, points }, marks | Marks::COMPUTED);
        let operand = Operand { family: Some(family), marks, sum: Some(first.clone()), ..Operand::default() };
        Some(Operand {
            reading: operand.read(self.tensor_table, &grid.outline(self.tensor_table), 0),
            grid: grid.into(),
            ..operand
        })
    }

    pub(crate) fn operand_of(&self, matrix: &Matrix, rows: &[Bytes]) -> Operand {
        let (bits, mut operand) = (matrix.ty.bits() as usize, Operand::default());
        let mut points = vec![0; matrix.holders.len()];
        // What has been found out about the last element's marks and family, which are mostly those of the next.
        let (mut usual, mut is_whole) = (None, false);
        for (element, (&(lane, value), point)) in matrix.holders.iter().zip(&mut points).enumerate() {
            let byte = |bit: usize| rows[bit / 32][lane % 32][bit / 8 % 4];
            let origin = byte(value * bits + bits - 1);
            if usual != Some(origin.class()) {
                let is_widened = byte(value * bits).is_none();
                is_whole = self.admit(&mut operand, origin, bits, is_widened);
                usual = Some(origin.class()).filter(|_| origin.marks().suspicion() == 0);
                if let suspicion @ 1.. = origin.marks().suspicion() {
                    operand.suspicions.resize(matrix.rows, 0);
                    operand.suspicions[element / matrix.columns] = suspicion;
                }
            }
            *point = if is_whole { self.sums.point(origin) } else { 0 };
        }
        if operand.loss == Some(Loss::Packed) || points.iter().all(|&point| point == 0) {
            points.fill(0);
            (operand.family, operand.loss) = (None, operand.loss.or(operand.family.map(|_| Loss::Unnamed)));
        }
        let grid = Points { columns: matrix.columns, points };
        Operand {
            reading: operand.read(self.tensor_table, &grid.outline(self.tensor_table), 0),
            grid: grid.into(),
            ..operand
        }
    }

    /// Whether an element of that width with this origin counts as a point of the operand.
    fn admit(&self, operand: &mut Operand, origin: Origin, bits: usize, is_widened: bool) -> bool {
        let loss = match origin.place() {
            Place::Nowhere => return false,
            Place::Lost(loss) => loss,
            _ if operand.family.is_some_and(|family| family != origin.family()) => Loss::Mixed,
            Place::Element { tensor } => match 8 * self.tensor_table.infos[tensor].element_bytes() {
                own if own == bits || own < bits && is_widened => return self.take(operand, origin),
                _ if bits >= 8 && origin.marks().has(Marks::COMPUTED) => return self.take(operand, origin),
                _ => Loss::Packed,
            },
            Place::Result { sum, .. } if bits >= 8 && self.sums.get(sum).frame().form.depth() < MAX_DEPTH => {
                operand.sum.get_or_insert_with(|| self.sums.get(sum).clone());
                return self.take(operand, origin);
            }
            Place::Result { .. } => Loss::Mixed,
        };
        operand.loss = if operand.loss == Some(Loss::Packed) { operand.loss } else { Some(loss) };
        false
    }

    fn take(&self, operand: &mut Operand, origin: Origin) -> bool {
        (operand.family, operand.marks) = (Some(origin.family()), operand.marks | origin.marks());
        true
    }
}
