//! Shadow execution: an observer that moves marks along with the bits of registers and memory.
//!
//! Loads, stores, copies, matrix routes, shuffles and calls only move bits, so they are handled here, once. A [`Domain`]
//! says where marks come from, what a computation makes of them, and where they matter.

mod branches;
mod marks;
mod moves;
mod taint;

use lanescope_isa::op::{Callee, Mbarrier, Op};
use lanescope_isa::{Compute, Exchange, Instruction, LANES, Lanes, Mma, Program, SharedLayout, Slot, Space};

use self::branches::Branches;
use self::marks::Memory;
pub(crate) use self::marks::{Cause, Mark, Registers, Source, Words};
pub(crate) use self::taint::{Escape, Sink, Taint, TaintSource};
use crate::events::{Meeting, Observer, Site, StackChange, Touch, data_rows};
use crate::machine::Grid;

/// The values in a warp's registers.
pub(crate) type Values = lanescope_isa::Registers;

/// A read of memory by some lanes.
pub(crate) struct Read<'a> {
    pub(crate) site: Site<'a>,
    /// How many instructions the block has issued, with this one.
    pub(crate) time: u64,
    pub(crate) space: Space,
    pub(crate) lanes: Lanes,
    pub(crate) addresses: &'a [u64; LANES],
    pub(crate) bytes: usize,
}

/// For each lane, the marks of the bytes that it reads or writes.
pub(crate) type LaneWords = [Words; LANES];

/// What marks mean. Each block has a domain of its own.
pub(crate) trait Domain: Send + Sync {
    /// Whether what the PTX manual leaves undefined is marked: fresh registers and memory, and shuffles from absent lanes.
    const MARKS_UNDEFINED: bool;

    /// Whether a branch that only chooses between computations passes the marks of its condition on to their results.
    const FOLLOWS_BRANCHES: bool = false;

    fn fork(&self) -> Self;

    fn absorb(&mut self, block: Self);

    /// Says whether the block is to be followed at all.
    fn start(&mut self, block: u64) -> bool;

    /// The marks that a read gets besides those that have been stored in shared or local memory.
    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>>;

    /// A write to any memory. `marks` is `None` if it stores none.
    fn write(&mut self, site: Site, time: u64, touch: &Touch, marks: Option<&LaneWords>);

    /// A computation with marks in its inputs or its guard. `lanes` have come to it, and it runs in the `active` ones.
    fn compute(&self, registers: &mut Registers, site: Site, compute: &Compute, lanes: [Lanes; 2], values: &Values);

    fn mma(&self, registers: &mut Registers, site: Site, mma: &Mma, values: &Values);

    /// A vote, a match or a `redux` with marks in its inputs.
    fn combine(&self, registers: &mut Registers, program: &Program, meeting: &Meeting);

    /// Any other instruction with marks in its inputs or its guard.
    fn issue(&mut self, _registers: &Registers, _site: Site, _lanes: [Lanes; 2], _values: &Values) {}

    /// A lane calls `printf` while its stack, which has the arguments, holds this mark.
    fn print(&mut self, _site: Site, _lane: usize, _mark: Mark) {}
}

pub(crate) struct Shadow<'a, D> {
    pub(crate) domain: D,
    program: &'a Program,
    warps: usize,
    /// How many instructions the block has issued.
    time: u64,
    /// For each warp. It is empty if the block is not followed.
    registers: Vec<Registers>,
    shared: Memory,
    /// For each thread, once any has used its own.
    local: Vec<Memory>,
    branches: Branches,
}

impl<'a, D: Domain> Shadow<'a, D> {
    pub(crate) fn new(grid: &Grid<'a>, domain: D) -> Self {
        Self::with(grid.program, grid.warps() as usize, domain)
    }

    fn with(program: &'a Program, warps: usize, domain: D) -> Self {
        let shared = Memory::new(D::MARKS_UNDEFINED);
        Self {
            domain,
            program,
            warps,
            time: 0,
            registers: Vec::new(),
            shared,
            local: Vec::new(),
            branches: Branches::default(),
        }
    }

    #[cold]
    fn start(&mut self, block: u64) {
        if !self.domain.start(block) {
            return;
        }
        let mut registers = Registers::new(self.program.registers.0.len());
        for &slot in self.program.functions[0].unwritten.iter().filter(|_| D::MARKS_UNDEFINED) {
            (0..LANES).for_each(|lane| registers.set(slot, lane, Mark::FRESH));
        }
        self.registers = vec![registers; self.warps];
        // Cooperative groups rely on what the system leaves in the reserved part.
        (self.program.shared.base..SharedLayout::RESERVED).step_by(4).for_each(|address| self.shared.clean(address, 4));
    }

    fn memory(&mut self, space: Space, warp: u32, lane: usize) -> &mut Memory {
        if space == Space::Shared {
            return &mut self.shared;
        }
        self.local.resize(self.warps * LANES, Memory::new(D::MARKS_UNDEFINED));
        &mut self.local[warp as usize * LANES + lane]
    }

    /// The marks of what a load or an atomic reads, if there are any.
    #[inline(always)]
    fn loaded(&mut self, site: Site, touch: &Touch) -> Option<Box<LaneWords>> {
        let &Touch { space, lanes, addresses, bytes, .. } = touch;
        let added = self.domain.read(&Read { site, time: self.time, space, lanes, addresses, bytes });
        if !matches!(space, Space::Shared | Space::Local) {
            return added;
        }
        let memory = self.memory(space, site.warp, lanes.first().unwrap_or(0));
        if lanes.iter().all(|lane| memory.is_clean(addresses[lane] as u32, bytes)) {
            return added;
        }
        let mut marks = added.unwrap_or_default();
        for lane in lanes.iter() {
            let stored = memory.words(site, space, addresses[lane] as u32, bytes);
            marks[lane] = std::array::from_fn(|word| marks[lane][word].or(stored[word]));
        }
        Some(marks)
    }

    /// The marks of what a store, an atomic or a copy brings, if there are any.
    #[inline(always)]
    fn stored(&mut self, site: Site, touch: &Touch) -> Option<Box<LaneWords>> {
        if let Some(source) = touch.source {
            let lanes = touch.lanes & Lanes::such_that(|lane| source.bytes[lane] > 0);
            let (time, space, addresses) = (self.time, Space::Global, &source.addresses);
            let mut marks = self.domain.read(&Read { site, time, space, lanes, addresses, bytes: touch.bytes })?;
            for (words, bytes) in marks.iter_mut().zip(source.bytes.0) {
                for (first, mark) in (0..).step_by(4).zip(words) {
                    mark.bits &= !u32::MAX.unbounded_shl(8 * bytes.saturating_sub(first));
                }
            }
            return Some(marks);
        }
        let registers = &self.registers[site.warp as usize];
        let givers = if matches!(site.instruction.op, Op::StoreMatrix(..)) { Lanes::ALL } else { touch.lanes };
        let is_marked = !(registers.dirty(data_rows(site.instruction)) & givers).is_empty();
        is_marked.then(|| Box::new(registers.stored(site, touch)))
    }

    fn store(&mut self, site: Site, touch: &Touch, marks: Option<&LaneWords>) {
        self.domain.write(site, self.time, touch, marks);
        if matches!(touch.space, Space::Shared | Space::Local) {
            let memory = self.memory(touch.space, site.warp, touch.lanes.first().unwrap_or(0));
            let addresses = touch.lanes.iter().map(|lane| (lane, touch.addresses[lane] as u32));
            match marks {
                Some(marks) => {
                    addresses.for_each(|(lane, address)| memory.set_words(address, touch.bytes, marks[lane]))
                }
                None => addresses.for_each(|(_, address)| memory.clean(address, touch.bytes)),
            }
        }
    }
}

impl<D: Domain> Observer for Shadow<'_, D> {
    fn fork(&self) -> Self {
        Self::with(self.program, self.warps, self.domain.fork())
    }

    fn absorb(&mut self, block: Self) {
        self.domain.absorb(block.domain);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Values) {
        self.time += 1;
        if self.time == 1 {
            self.start(site.block);
        }
        let Some(registers) = self.registers.get_mut(site.warp as usize) else { return };
        self.branches.advance(registers, site, lanes);
        let Instruction { op, inputs, outputs, guard, .. } = site.instruction;
        let undecided = guard.map_or(Lanes::NONE, |(slot, _)| registers.dirty(&[slot]));
        let is_marked = !(registers.dirty(inputs) & active | undecided & lanes).is_empty();
        match op {
            Op::Compute(compute) if is_marked => self.domain.compute(registers, site, compute, [lanes, active], values),
            Op::Compute(_) => registers.clean(outputs, active),
            Op::Branch { .. }
                if is_marked && D::FOLLOWS_BRANCHES && self.branches.enter(self.program, registers, site, lanes) => {}
            Op::Load(_) | Op::Store(_)
                if is_marked && D::FOLLOWS_BRANCHES && self.branches.look_up(self.program, registers, site, active) => {
            }
            _ => {
                if is_marked {
                    self.domain.issue(registers, site, [lanes, active], values);
                }
                match op {
                    Op::Barrier(_) => registers.clean(outputs, active),
                    Op::Call(call) if call.callee == Callee::Print => {
                        for lane in active.iter() {
                            if let Some(mark) = self.memory(Space::Local, site.warp, lane).any_stored() {
                                self.domain.print(site, lane, mark);
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    #[inline]
    fn execute(&mut self, site: Site, active: Lanes, values: &Values) {
        let Some(registers) = self.registers.get_mut(site.warp as usize) else { return };
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        match op {
            Op::Mma(mma) if !registers.dirty(inputs).is_empty() => self.domain.mma(registers, site, mma, values),
            Op::MoveMatrix(route) if !registers.dirty(inputs).is_empty() => registers.move_matrix(site, route),
            // These may read their outputs' rows first.
            Op::Load(_) | Op::Atomic(..) | Op::LoadMatrix(..) | Op::LoadTile(..) => {}
            _ => registers.clean(outputs, active),
        }
    }

    fn access(&mut self, site: Site, touch: &Touch) {
        let Instruction { op, outputs, .. } = site.instruction;
        // A copy is followed at its destination.
        if self.registers.is_empty() || matches!(op, Op::CopyAsync(_)) && !touch.writes {
            return;
        }
        let loaded = if !touch.writes || matches!(op, Op::Atomic(..)) { self.loaded(site, touch) } else { None };
        if touch.writes {
            let mut stored = self.stored(site, touch);
            if let Some(old) = loaded.as_ref().filter(|_| matches!(op, Op::Atomic(_, atomic) if !atomic.replaces())) {
                let new = stored.get_or_insert_default().as_flattened_mut();
                new.iter_mut().zip(old.as_flattened()).for_each(|(new, old)| *new = old.or(*new));
            }
            self.store(site, touch, stored.as_deref());
        }
        let registers = &mut self.registers[site.warp as usize];
        if touch.position == 0 {
            // An `ldmatrix` fills all lanes, whichever give addresses.
            registers.clean(outputs, if matches!(op, Op::LoadMatrix(..)) { Lanes::ALL } else { touch.lanes });
        }
        if let Some(loaded) = loaded {
            registers.load(site, touch, |lane| loaded[lane]);
        }
    }

    fn mbarrier(&mut self, site: Site, touch: &Touch, _: bool) {
        if matches!(site.instruction.op, Op::Mbarrier(_, Mbarrier::Init)) {
            touch.lanes.iter().for_each(|lane| self.shared.clean(touch.addresses[lane] as u32, touch.bytes));
        }
    }

    #[inline]
    fn exchange(&mut self, warp: u32, meeting: &Meeting) {
        let (Some(registers), program) = (self.registers.get_mut(warp as usize), self.program) else { return };
        let is_marked =
            meeting.places.iter().any(|&(pc, lanes)| !(registers.dirty(&program[pc].inputs) & lanes).is_empty());
        match meeting.exchange {
            Exchange::Shuffle(mode) if is_marked || D::MARKS_UNDEFINED && meeting.members() != Lanes::ALL => {
                registers.shuffle(program, mode, meeting, D::MARKS_UNDEFINED);
            }
            _ if is_marked => self.domain.combine(registers, program, meeting),
            _ => meeting.places.iter().for_each(|&(pc, lanes)| registers.clean(&program[pc].outputs, lanes)),
        }
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        if self.registers.is_empty() {
            return;
        }
        let (functions, memory) = (&self.program.functions, self.memory(Space::Local, site.warp, lane));
        match change {
            StackChange::Grown { top } => memory.forget(top),
            StackChange::Written { to } => memory.clean(to, 4),
            StackChange::Copied { from, to, bytes } => {
                (0..bytes).for_each(|i| memory.set(to + i, 1, memory.peek(from + i, 1)))
            }
            StackChange::Entered { top, function } => {
                memory.forget(top);
                for &slot in functions[function].unwritten.iter().filter(|_| D::MARKS_UNDEFINED) {
                    self.registers[site.warp as usize].set(slot, lane, Mark::FRESH);
                }
            }
            // What they held before the call is not kept, and silence is the lesser evil.
            StackChange::Restored { function } => {
                for slot in functions[function].slots.clone() {
                    self.registers[site.warp as usize].clean(&[Slot(slot as u32)], Lanes::only(lane));
                }
            }
        }
    }

    fn finish(&mut self) {
        (self.registers, self.shared, self.local, self.branches) = Default::default();
    }
}
