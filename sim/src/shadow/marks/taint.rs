//! The rules for bits whose values cannot be relied on.
//!
//! Reading such bits is no fault by itself: kernels load whole tiles, and use only the rows that exist. They are followed
//! through computations, and count where they *escape*: into global memory, an address or a branch.

use lanescope_isa::op::{Op, Operands};
use lanescope_isa::{Compute, Exchange, Instruction, LANES, Lanes, Mma, Pc, Program, Registers, Slot, Space};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{FirstRead, LaneWords, Mark, MarkRules, MarkedRegisters, Source};
use crate::detail::Effect;
use crate::events::{MemoryAccess, Site, WarpExchange};
use crate::machine::Grid;
use crate::shadow::Read;

/// Which reads give tainted bits.
pub(crate) trait TaintSource: Clone + Send + Sync {
    /// See [`MarkRules::MARKS_UNDEFINED`].
    const MARKS_UNDEFINED: bool;

    /// See [`MarkRules::start`].
    fn start(&mut self, cluster: u64) -> bool;

    /// See [`MarkRules::read`].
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
    pub(crate) first_read: FirstRead,
    pub(crate) sink: Sink,
    pub(crate) pc: Pc,
    pub(crate) cluster: u64,
    pub(crate) warp: u32,
    pub(crate) lane: usize,
    /// How many warp instructions there were like this one.
    pub(crate) count: u64,
}

/// The first example for each read, its number if it has one, and the instruction that it reaches.
#[derive(Default)]
pub(crate) struct Escapes(FxHashMap<(Pc, Option<u32>, Pc), Escape>);

fn key_of(first_read: FirstRead, pc: Pc) -> (Pc, Option<u32>, Pc) {
    (first_read.pc, if let Source::Numbered(number) = first_read.source { Some(number) } else { None }, pc)
}

impl Escape {
    /// Its sink, as a finding has it.
    pub(crate) fn effect(&self, grid: &Grid) -> Effect {
        match self.sink {
            Sink::Output(address) => Effect::Output { address: grid.global_address(address) },
            Sink::Print => Effect::Print,
            Sink::Address => Effect::Address { instruction: grid.program[self.pc].op.name() },
            Sink::Branch => Effect::Branch,
        }
    }
}

impl Escapes {
    /// All escapes, in the order of the code.
    pub(crate) fn into_sorted(self) -> Vec<Escape> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_by_key(|&(key, _)| key);
        all.into_iter().map(|(_, escape)| escape).collect()
    }

    fn add(&mut self, escape: Escape) {
        let known = self.0.entry(key_of(escape.first_read, escape.pc)).or_insert(Escape { count: 0, ..escape });
        let example = if escape.cluster < known.cluster { escape } else { *known };
        *known = Escape { count: known.count + escape.count, ..example };
    }

    /// Counts the instruction once for each cause of the marks that `find` finds in the lanes.
    #[cold]
    fn note(&mut self, site: Site, lanes: Lanes, find: impl Fn(usize) -> Option<(Mark, Sink)>) {
        let mut counted = Vec::new();
        for lane in lanes.iter() {
            if let Some((Mark { first_read: Some(first_read), .. }, sink)) = find(lane)
                && !counted.contains(&key_of(first_read, site.pc))
            {
                counted.push(key_of(first_read, site.pc));
                self.add(Escape {
                    first_read,
                    sink,
                    pc: site.pc,
                    cluster: site.cluster,
                    warp: site.warp,
                    lane,
                    count: 1,
                });
            }
        }
    }
}

impl<S> Taint<S> {
    pub(crate) fn new(source: S) -> Self {
        Self { source, escapes: Escapes::default() }
    }
}

impl<S: TaintSource> MarkRules for Taint<S> {
    const MARKS_UNDEFINED: bool = S::MARKS_UNDEFINED;
    const FOLLOWS_BRANCHES: bool = true;

    fn fork(&self) -> Self {
        Self::new(self.source.clone())
    }

    fn absorb(&mut self, cluster: Self) {
        cluster.escapes.0.into_values().for_each(|escape| self.escapes.add(escape));
    }

    fn start(&mut self, cluster: u64) -> bool {
        self.source.start(cluster)
    }

    #[inline(always)]
    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>> {
        self.source.read(read)
    }

    #[inline(always)]
    fn write(&mut self, site: Site, access: &MemoryAccess, marks: Option<&LaneWords>) {
        if let Some(marks) = marks.filter(|_| access.space == Space::Global) {
            self.escapes.note(site, access.lanes, |lane| {
                let (word, mark) = (0..).zip(marks[lane]).find(|(_, mark)| mark.bits != 0)?;
                Some((
                    mark,
                    Sink::Output(access.addresses[lane] + 4 * word + u64::from(mark.bits.trailing_zeros() / 8)),
                ))
            });
        }
    }

    fn compute(
        &self,
        registers: &mut MarkedRegisters,
        site: Site,
        compute: &Compute,
        [lanes, active]: [Lanes; 2],
        values: &Registers,
    ) {
        let Instruction { inputs, outputs, guard, .. } = site.instruction;
        let unknown: SmallVec<[_; 4]> = inputs.iter().map(|&slot| registers.bits(slot)).collect();
        let results = compute.unknown_bits(values, inputs, &unknown);
        let in_guard = guard.map_or(Lanes::NONE, |(slot, _)| registers.dirty(&[slot]));
        let marked = registers.dirty(inputs) & active | in_guard;
        if let Some(first_read) = registers.common_read(inputs, marked, site.pc).filter(|_| in_guard.is_empty()) {
            for (&slot, bits) in outputs.iter().zip(&results) {
                registers.set_lanes(slot, active, bits, Some(first_read));
            }
            return;
        }
        registers.clean(outputs, active & !marked);
        for lane in (lanes & marked).iter() {
            let undecided = guard.and_then(|(slot, _)| registers.get(slot, lane, site.pc).masked(1));
            let first = registers.first(inputs, lane, site.pc);
            for (&slot, bits) in outputs.iter().zip(&results).filter(|_| active.has(lane) || undecided.is_some()) {
                registers.set(slot, lane, undecided.map_or(first.with_bits(bits[lane]), |guard| guard.with_bits(!0)));
            }
        }
    }

    fn multiply(&self, registers: &mut MarkedRegisters, site: Site, mma: &Mma, values: &Registers) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let mut results = vec![[Mark::NONE; LANES]; outputs.len()];
        mma.dependents(
            |row| values[inputs[row]][0],
            |field| registers.get(inputs[field.row], field.lane, site.pc).masked(field.mask),
            |field, mark| {
                results[field.row][field.lane] = results[field.row][field.lane].or(mark.with_bits(field.mask))
            },
        );
        for (&slot, marks) in outputs.iter().zip(results) {
            (0..LANES).for_each(|lane| registers.set(slot, lane, marks[lane]));
        }
    }

    fn reduce(&self, registers: &mut MarkedRegisters, program: &Program, exchange: &WarpExchange) {
        let relevant = if matches!(exchange.kind, Exchange::Vote(_)) { 1 } else { !0 };
        let given = |(pc, lane): (Pc, usize)| registers.first(program[pc].operands().data, lane, pc).masked(relevant);
        let result = exchange.lanes().find_map(given).map_or(Mark::NONE, |mark| mark.with_bits(!0));
        for (pc, lane) in exchange.lanes() {
            program[pc].outputs.iter().for_each(|&slot| registers.set(slot, lane, result));
        }
    }

    fn issue(&mut self, registers: &MarkedRegisters, site: Site, [lanes, active]: [Lanes; 2], values: &Registers) {
        let Instruction { op, guard, .. } = site.instruction;
        let Operands { address, stride, source, barrier, source_bytes, control, data } = site.instruction.operands();
        let mut require = |lanes: Lanes, slots: &[Slot], bits: u32, sink: Sink| {
            let find = |lane| Some((registers.first(slots, lane, site.pc).masked(bits)?, sink));
            self.escapes.note(site, registers.dirty(slots) & lanes, find);
        };
        require(lanes, guard.map(|(slot, _)| slot).as_slice(), 1, Sink::Branch);
        for slots in [address, stride, barrier, source_bytes] {
            require(active, slots, !0, Sink::Address);
        }
        // A copy that reads nothing may have any source.
        let reading =
            source_bytes.first().map_or(Lanes::ALL, |&bytes| Lanes::such_that(|lane| values[bytes][lane] != 0));
        require(active & reading, source, !0, Sink::Address);
        // A `wgmma`'s descriptors count where it reads through them, and a mask of blocks has 16 bits.
        match op {
            Op::Warpgroup(_) => {}
            Op::CopyBulk(_) => require(active, control, 0xffff, Sink::Address),
            Op::Tcgen05(_) => require(active, control, !0, Sink::Address),
            _ => require(active, control, !0, Sink::Branch),
        }
        if matches!(op, Op::Barrier(_)) {
            // What a barrier makes of its predicates is not followed.
            require(active, data, 1, Sink::Branch);
        }
    }

    fn print(&mut self, site: Site, lane: usize, mark: Mark) {
        // A stack may well hold undefined bytes that are no arguments.
        if !S::MARKS_UNDEFINED {
            self.escapes.note(site, Lanes::only(lane), |_| Some((mark, Sink::Print)));
        }
    }
}
