//! The domain of bits whose values cannot be relied on.
//!
//! Reading such bits is no fault by itself: kernels load whole tiles, and use only the rows that exist. They are followed
//! through computations, and count where they *escape*: into global memory, an address or a branch.

use lanescope_isa::op::{BarrierKind, Op};
use lanescope_isa::{Compute, Exchange, Instruction, LANES, Lanes, Mma, Pc, Program, Slot, Space};
use rustc_hash::FxHashMap;

use super::{Cause, Domain, LaneWords, Mark, Read, Registers, Source, Values};
use crate::events::{Meeting, Site, Touch};

/// Which reads give tainted bits.
pub(crate) trait TaintSource: Clone + Send + Sync {
    /// See [`Domain::MARKS_UNDEFINED`].
    const MARKS_UNDEFINED: bool;

    /// See [`Domain::start`].
    fn start(&mut self, block: u64) -> bool;

    /// See [`Domain::read`].
    fn read(&self, read: &Read) -> Option<Box<LaneWords>>;
}

pub(crate) struct Taint<S> {
    source: S,
    pub(crate) escapes: Escapes,
}

/// Where tainted bits do harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sink {
    /// An output, with the global address.
    Output(u64),
    Print,
    Address,
    Branch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Escape {
    pub(crate) cause: Cause,
    pub(crate) sink: Sink,
    pub(crate) pc: Pc,
    pub(crate) block: u64,
    pub(crate) warp: u32,
    pub(crate) lane: usize,
    /// Warp instructions.
    pub(crate) count: u64,
}

/// The first example for each read, its number if it has one, and the instruction that it reaches.
#[derive(Default)]
pub(crate) struct Escapes(FxHashMap<(Pc, Option<u32>, Pc), Escape>);

fn key_of(cause: Cause, pc: Pc) -> (Pc, Option<u32>, Pc) {
    (cause.pc, if let Source::Numbered(number) = cause.source { Some(number) } else { None }, pc)
}

impl Escapes {
    /// All escapes, in the order of the code.
    pub(crate) fn into_sorted(self) -> Vec<Escape> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_by_key(|&(key, _)| key);
        all.into_iter().map(|(_, escape)| escape).collect()
    }

    fn add(&mut self, escape: Escape) {
        let known = self.0.entry(key_of(escape.cause, escape.pc)).or_insert(Escape { count: 0, ..escape });
        let example = if escape.block < known.block { escape } else { *known };
        *known = Escape { count: known.count + escape.count, ..example };
    }

    /// Counts the instruction once for each cause of the marks that `find` finds in the lanes.
    #[cold]
    fn note(&mut self, site: Site, lanes: Lanes, find: impl Fn(usize) -> Option<(Mark, Sink)>) {
        let mut counted = Vec::new();
        for lane in lanes.iter() {
            if let Some((Mark { cause: Some(cause), .. }, sink)) = find(lane)
                && !counted.contains(&key_of(cause, site.pc))
            {
                counted.push(key_of(cause, site.pc));
                self.add(Escape { cause, sink, pc: site.pc, block: site.block, warp: site.warp, lane, count: 1 });
            }
        }
    }
}

/// The inputs that decide where an instruction accesses memory or where it goes, and which of the two it is.
fn steering(instruction: &Instruction) -> (&[Slot], Sink) {
    let (count, sink) = match &instruction.op {
        Op::Load(_) | Op::Store(_) | Op::Atomic(..) | Op::LoadMatrix(..) | Op::StoreMatrix(..) => (2, Sink::Address),
        Op::LoadTile(..) | Op::StoreTile(..) => (3, Sink::Address),
        // A copy that reads nothing may have any source.
        Op::CopyAsync(_) | Op::Mbarrier(..) => (2, Sink::Address),
        Op::Branch { .. } | Op::Call(_) | Op::Barrier(_) => (2, Sink::Branch),
        Op::Exchange(_) => (1, Sink::Branch),
        _ => (0, Sink::Branch),
    };
    (&instruction.inputs[..count.min(instruction.inputs.len())], sink)
}

impl<S> Taint<S> {
    pub(crate) fn new(source: S) -> Self {
        Self { source, escapes: Escapes::default() }
    }
}

impl<S: TaintSource> Domain for Taint<S> {
    const MARKS_UNDEFINED: bool = S::MARKS_UNDEFINED;
    const FOLLOWS_BRANCHES: bool = true;

    fn fork(&self) -> Self {
        Self::new(self.source.clone())
    }

    fn absorb(&mut self, block: Self) {
        block.escapes.0.into_values().for_each(|escape| self.escapes.add(escape));
    }

    fn start(&mut self, block: u64) -> bool {
        self.source.start(block)
    }

    #[inline(always)]
    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>> {
        self.source.read(read)
    }

    #[inline(always)]
    fn write(&mut self, site: Site, _: u64, touch: &Touch, marks: Option<&LaneWords>) {
        if let Some(marks) = marks.filter(|_| touch.space == Space::Global) {
            self.escapes.note(site, touch.lanes, |lane| {
                let (word, mark) = (0..).zip(marks[lane]).find(|(_, mark)| mark.bits != 0)?;
                Some((mark, Sink::Output(touch.addresses[lane] + 4 * word + u64::from(mark.bits.trailing_zeros() / 8))))
            });
        }
    }

    fn compute(&self, registers: &mut Registers, site: Site, compute: &Compute, lanes: [Lanes; 2], values: &Values) {
        let (Instruction { inputs, outputs, guard, .. }, [lanes, active]) = (site.instruction, lanes);
        let unknown: Vec<_> = inputs.iter().map(|&slot| registers.bits(slot)).collect();
        let results = compute.unknown_bits(values, inputs, &unknown);
        for lane in lanes.iter() {
            let undecided = guard.and_then(|(slot, _)| registers.get(slot, lane, site.pc).masked(1));
            let first = registers.first(inputs, lane, site.pc);
            for (&slot, bits) in outputs.iter().zip(&results).filter(|_| active.has(lane) || undecided.is_some()) {
                registers.set(slot, lane, undecided.map_or(first.with_bits(bits[lane]), |guard| guard.with_bits(!0)));
            }
        }
    }

    fn mma(&self, registers: &mut Registers, site: Site, mma: &Mma, _: &Values) {
        let (Instruction { inputs, outputs, .. }, mut results) = (site.instruction, [[Mark::NONE; LANES]; 8]);
        mma.dependents(
            |field| registers.get(inputs[field.row], field.lane, site.pc).masked(field.mask),
            |field, mark| {
                results[field.row][field.lane] = results[field.row][field.lane].or(mark.with_bits(field.mask))
            },
        );
        registers.set_rows(outputs, results.as_flattened());
    }

    fn combine(&self, registers: &mut Registers, program: &Program, meeting: &Meeting) {
        let relevant = if matches!(meeting.exchange, Exchange::Vote(_)) { 1 } else { !0 };
        let given = |(pc, lane): (Pc, usize)| registers.first(&program[pc].inputs[1..], lane, pc).masked(relevant);
        let result = meeting.lanes().find_map(given).map_or(Mark::NONE, |mark| mark.with_bits(!0));
        for (pc, lane) in meeting.lanes() {
            program[pc].outputs.iter().for_each(|&slot| registers.set(slot, lane, result));
        }
    }

    fn issue(&mut self, registers: &Registers, site: Site, [lanes, active]: [Lanes; 2], values: &Values) {
        let Instruction { op, inputs, guard, .. } = site.instruction;
        let mut require = |lanes: Lanes, slots: &[Slot], bits: u32, sink: Sink| {
            let find = |lane| Some((registers.first(slots, lane, site.pc).masked(bits)?, sink));
            self.escapes.note(site, registers.dirty(slots) & lanes, find);
        };
        require(lanes, guard.map(|(slot, _)| slot).as_slice(), 1, Sink::Branch);
        let (slots, sink) = steering(site.instruction);
        require(active, slots, !0, sink);
        match op {
            Op::CopyAsync(_) => {
                let reading = active & Lanes::such_that(|lane| values[inputs[4]][lane] != 0);
                require(reading, &inputs[2..4], !0, Sink::Address);
                require(active, &inputs[4..], !0, Sink::Address);
            }
            Op::Barrier(barrier) if !matches!(barrier.kind, BarrierKind::Arrive | BarrierKind::Sync) => {
                require(active, &inputs[2..], 1, Sink::Branch);
            }
            _ => {}
        }
    }

    fn print(&mut self, site: Site, lane: usize, mark: Mark) {
        // A stack may well hold undefined bytes that are no arguments.
        if !S::MARKS_UNDEFINED {
            self.escapes.note(site, Lanes::only(lane), |_| Some((mark, Sink::Print)));
        }
    }
}
