//! The origins of one register, in all lanes.

use std::sync::Arc;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc, Program};

use super::origin::{Marks, Origin};
use super::sum::{Sum, Sums};
use crate::shadow::RegisterBytes;

/// For each lane, each byte.
pub(crate) type Bytes = RegisterBytes<Origin>;
pub(super) const NO_BYTES: Bytes = [[Origin::NONE; 4]; LANES];

/// Registers are not changed but replaced, so that a copy, or arithmetic with a constant, costs only a pointer.
#[derive(Clone, Debug, Default)]
pub(crate) struct RegisterOrigins {
    pub(crate) content: Content,
    /// The marks for all its origins.
    pub(crate) marks: Marks,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Content {
    #[default]
    Nothing,
    /// The same loss in every byte.
    Lost(Origin),
    /// Which register of D.
    Result(Arc<Sum>, usize),
    /// Registers of an f32 D, converted to 16 bits: one in the low half, and perhaps one in the high. If one
    /// instruction has converted both, that.
    Narrow(Arc<Sum>, (u8, Option<u8>), Option<Pc>),
    /// Which output of an `ldmatrix`.
    Runs(Arc<Runs>, usize),
    Cells(Arc<Cells>),
}

/// What an `ldmatrix` has read, if each of its rows is a [run](super::shared).
#[derive(Debug)]
pub(crate) struct Runs {
    /// For each lane that gave an address. They differ only in their coordinates.
    pub(super) firsts: [Origin; LANES],
    /// log₂ of the size of an element.
    pub(super) shift: u32,
    pub(super) is_transposed: bool,
    pub(super) via: LastLoad,
}

#[derive(Clone, Debug)]
pub(crate) struct Cells {
    pub(crate) bytes: Bytes,
    /// The bytes of each computed number, or 0 if it may hold anything else.
    pub(super) width: usize,
    /// Whether a shuffle has just moved values with places.
    pub(super) is_shuffled: bool,
    pub(crate) via: Option<LastLoad>,
}

/// The load that a register's data last came through, or else the conversion that packed it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastLoad {
    pub(crate) pc: Pc,
    /// Which of its outputs this is, unless the data has been worked on since.
    pub(crate) register: Option<usize>,
    /// If it read shared memory: each lane's address, and what wrote the first lane's bytes.
    pub(crate) shared: Option<([u32; LANES], Option<Pc>)>,
}

impl LastLoad {
    pub(super) fn packed(pc: Pc) -> Self {
        Self { pc, register: None, shared: None }
    }

    pub(crate) fn output(mut self, register: usize) -> Self {
        self.register = Some(register);
        self
    }

    pub(super) fn worked_on(mut self) -> Self {
        self.register = None;
        self
    }

    /// The shared address of a lane's byte of the register, and the lane that gave the address.
    pub(crate) fn source(&self, program: &Program, lane: usize, byte: usize) -> Option<(u32, usize)> {
        let (register, (addresses, _)) = self.register.zip(self.shared.as_ref())?;
        let (giver, offset) = match &program[self.pc].op {
            Op::LoadMatrix(_, route) => {
                let half = route.source(2 * (register * LANES + lane) + byte / 2);
                (half / 8, half % 8 * 2 + byte % 2)
            }
            Op::Load(access) => (lane, register * access.row_bytes() + byte),
            _ => return None,
        };
        Some((addresses[giver].wrapping_add(offset as u32), giver))
    }
}

/// The origin of a lane's value in these registers. Its highest byte tells, since a widened value has no low ones.
#[inline(always)]
pub(crate) fn top_byte(rows: &[Bytes], bits: usize, (lane, value): (usize, usize)) -> Origin {
    let top = value * bits + bits - 1;
    rows[top / 32][lane][top / 8 % 4]
}

/// The D of the `mma` that made a sum.
pub(crate) fn results<'a>(program: &'a Program, sum: &Sum) -> &'a Matrix {
    match &program[sum.pc].op {
        Op::Mma(mma) => mma.matrices()[3],
        op => unreachable!("{op:?} makes no sum"),
    }
}

impl RegisterOrigins {
    pub(crate) fn new(content: Content) -> Self {
        Self { content, marks: Marks::NONE }
    }

    /// Makes it in its simplest form.
    pub(crate) fn of(cells: Cells) -> Self {
        let first = cells.bytes[0][0];
        Self::new(match !first.is_placed() && cells.bytes.as_flattened().iter().all(|&origin| origin == first) {
            true if first.is_none() => Content::Nothing,
            true => Content::Lost(first),
            false => Content::Cells(Arc::new(cells)),
        })
    }

    #[inline(always)]
    pub(crate) fn is_nothing(&self) -> bool {
        matches!(self.content, Content::Nothing)
    }

    pub(crate) fn cells(&self) -> Option<&Cells> {
        if let Content::Cells(cells) = &self.content { Some(cells) } else { None }
    }

    #[inline]
    pub(crate) fn via(&self) -> Option<LastLoad> {
        match &self.content {
            Content::Runs(runs, register) => Some(runs.via.output(*register)),
            Content::Narrow(_, _, packer) => packer.map(LastLoad::packed),
            _ => self.cells()?.via,
        }
    }

    /// Whether the two are copies of each other.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.marks == other.marks
            && match (&self.content, &other.content) {
                (Content::Nothing, Content::Nothing) => true,
                (Content::Lost(a), Content::Lost(b)) => a == b,
                (Content::Result(a, i), Content::Result(b, j)) => Arc::ptr_eq(a, b) && i == j,
                (Content::Narrow(a, i, p), Content::Narrow(b, j, q)) => Arc::ptr_eq(a, b) && (i, p) == (j, q),
                (Content::Runs(a, i), Content::Runs(b, j)) => Arc::ptr_eq(a, b) && i == j,
                (Content::Cells(a), Content::Cells(b)) => Arc::ptr_eq(a, b),
                _ => false,
            }
    }

    /// Of a result or a loss: the origin of the first lane's first byte, and which register of D it is.
    pub(super) fn first(&self, program: &Program, sums: &mut Sums) -> (Origin, usize) {
        match &self.content {
            Content::Result(sum, register) => {
                let matrix = results(program, sum);
                let element = matrix.element(0, register * 32 / matrix.ty.bits() as usize);
                let origin =
                    Origin::result(sum.family(), sums.number(sum), element / matrix.columns, element % matrix.columns);
                (origin.marked(self.marks | sum.marks), *register)
            }
            _ => (self.loss(), 0),
        }
    }

    fn loss(&self) -> Origin {
        if let Content::Lost(origin) = self.content { origin.marked(self.marks) } else { Origin::NONE }
    }

    pub(crate) fn bytes(&self, program: &Program, sums: &mut Sums) -> Bytes {
        match &self.content {
            Content::Nothing | Content::Lost(_) => [[self.loss(); 4]; LANES],
            Content::Cells(cells) if self.marks == Marks::NONE => cells.bytes,
            Content::Cells(cells) => cells.bytes.map(|word| word.map(|origin| origin.marked(self.marks))),
            Content::Runs(runs, register) => {
                let Op::LoadMatrix(_, route) = &program[runs.via.pc].op else {
                    unreachable!("only `ldmatrix` makes runs")
                };
                let half = |i: usize| {
                    let source = route.source(2 * LANES * register + i);
                    let first = runs.firsts[source / 8 % LANES].marked(self.marks);
                    [0, 1].map(|byte| Origin(first.0 + ((source as u64 % 8 * 2 + byte) >> runs.shift)))
                };
                bytemuck::cast(std::array::from_fn::<_, { 2 * LANES }, _>(half))
            }
            Content::Result(sum, register) => {
                let bits = results(program, sum).ty.bits() as usize;
                self.results(program, sums, sum, [0, 16].map(|half| Some((32 * register + half) / bits)))
            }
            Content::Narrow(sum, (low, high), _) => {
                self.results(program, sums, sum, [Some(*low), *high].map(|register| register.map(usize::from)))
            }
        }
    }

    /// A register whose halves have the origins of these values of D.
    fn results(&self, program: &Program, sums: &mut Sums, sum: &Arc<Sum>, values: [Option<usize>; 2]) -> Bytes {
        let (matrix, mut bytes) = (results(program, sum), NO_BYTES);
        let corner = Origin::result(sum.family(), sums.number(sum), 0, 0).marked(self.marks | sum.marks);
        let shift = matrix.columns.ilog2();
        for (lane, word) in bytes.iter_mut().enumerate() {
            let origin = |value: usize| {
                let element = matrix.element(lane, value);
                let origin = corner.at(element >> shift, element & (matrix.columns - 1));
                sum.suspicions.as_ref().map_or(origin, |all| origin.marked(Marks::suspected(all[element])))
            };
            let (low, high) = (values[0].map_or(Origin::NONE, origin), values[1].map_or(Origin::NONE, origin));
            *word = [low, low, high, high];
        }
        bytes
    }
}

impl Cells {
    pub(crate) fn new(bytes: Bytes, via: Option<LastLoad>) -> Self {
        Self { bytes, width: 0, is_shuffled: false, via }
    }
}
