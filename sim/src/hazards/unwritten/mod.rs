//! Reads of shared memory, local memory and registers that nothing wrote.
//!
//! Such a read is no fault by itself: kernels load whole tiles, and use only the rows that exist. So the *garbage* is
//! followed through registers and memory, and counts where it reaches global memory, an address or a branch.

mod findings;
mod flow;
mod store;

use lanescope_isa::op::{BarrierKind, Mbarrier, Op};
use lanescope_isa::{Instruction, LANES, Lanes, Pc, Program, SharedLayout, Slot, Space};
use rustc_hash::FxHashMap;

use self::store::{Garbage, Memory, Read, Registers};
use crate::machine::Grid;
use crate::observer::{Meeting, Observer, Site, StackChange, Touch, data_rows};

/// Where garbage does harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sink {
    /// With the global address.
    Output(u64),
    Address,
    Branch,
}

#[derive(Clone, Copy, Debug)]
struct Escape {
    read: Read,
    sink: Sink,
    pc: Pc,
    block: u64,
    warp: u32,
    lane: usize,
    /// Warp instructions.
    count: u64,
}

pub(crate) struct Unwritten<'a> {
    program: &'a Program,
    warps: usize,
    /// For each warp. They are made at the block's first instruction.
    registers: Vec<Registers>,
    shared: Memory,
    /// For each thread, as far as threads have used theirs.
    local: Vec<Memory>,
    /// The first example, by the read and the instruction that it reaches.
    escapes: FxHashMap<(Pc, Pc), Escape>,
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

impl<'a> Unwritten<'a> {
    pub(crate) fn new(grid: &Grid<'a>) -> Self {
        Self::with(grid.program, grid.warps() as usize)
    }

    fn with(program: &'a Program, warps: usize) -> Self {
        let (registers, shared, local, escapes) = Default::default();
        Self { program, warps, registers, shared, local, escapes }
    }

    #[cold]
    fn start(&mut self) {
        let mut registers = Registers::new(self.program.registers.0.len());
        for &slot in &self.program.functions[0].unwritten {
            (0..LANES).for_each(|lane| registers.set(slot, lane, Garbage::FRESH));
        }
        self.registers = vec![registers; self.warps];
        // Cooperative groups rely on what the system leaves in the reserved part.
        (self.program.shared.base..SharedLayout::RESERVED).step_by(4).for_each(|address| self.shared.clean(address, 4));
    }

    fn memory(&mut self, space: Space, warp: u32, lane: usize) -> &mut Memory {
        if space == Space::Shared {
            return &mut self.shared;
        }
        self.local.resize(self.warps * LANES, Memory::default());
        &mut self.local[warp as usize * LANES + lane]
    }

    /// Counts the instruction once for each read whose garbage `find` finds in a lane.
    #[cold]
    fn escape(&mut self, site: Site, lanes: Lanes, find: impl Fn(&Registers, usize) -> Option<(Garbage, Sink)>) {
        let mut counted = Vec::new();
        for lane in lanes.iter() {
            let Some((Garbage { read: Some(read), .. }, sink)) = find(&self.registers[site.warp as usize], lane) else {
                continue;
            };
            if !counted.contains(&read.pc) {
                counted.push(read.pc);
                self.add(Escape { read, sink, pc: site.pc, block: site.block, warp: site.warp, lane, count: 1 });
            }
        }
    }

    fn add(&mut self, escape: Escape) {
        let known = self.escapes.entry((escape.read.pc, escape.pc)).or_insert(Escape { count: 0, ..escape });
        *known =
            Escape { count: known.count + escape.count, ..if escape.block < known.block { escape } else { *known } };
    }

    /// Reports garbage among the bits `mask` of `slots`.
    fn require(&mut self, site: Site, lanes: Lanes, slots: &[Slot], mask: u32, sink: Sink) {
        let dirty = self.registers[site.warp as usize].dirty(slots) & lanes;
        if !dirty.is_empty() {
            self.escape(site, dirty, |registers, lane| {
                Some((registers.first(slots, lane, site.pc).masked(mask)?, sink))
            });
        }
    }

    /// An instruction that has garbage among its inputs or in its guard.
    fn issue_dirty(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &lanescope_isa::Registers) {
        let Instruction { op, inputs, guard, .. } = site.instruction;
        if let Op::Compute(compute) = op {
            return self.registers[site.warp as usize].compute(site, compute, lanes, active, values);
        }
        self.require(site, lanes, guard.map(|(slot, _)| slot).as_slice(), 1, Sink::Branch);
        let (slots, sink) = steering(site.instruction);
        self.require(site, active, slots, !0, sink);
        match op {
            Op::CopyAsync(_) => {
                let reading = active & Lanes::such_that(|lane| values[inputs[4]][lane] != 0);
                self.require(site, reading, &inputs[2..4], !0, Sink::Address);
                self.require(site, active, &inputs[4..], !0, Sink::Address);
            }
            Op::Barrier(barrier) if !matches!(barrier.kind, BarrierKind::Arrive | BarrierKind::Sync) => {
                self.require(site, active, &inputs[2..], 1, Sink::Branch);
            }
            _ => {}
        }
    }

    fn write_global(&mut self, site: Site, touch: &Touch) {
        let stored = self.registers[site.warp as usize].stored(site, touch);
        self.escape(site, touch.lanes, |_, lane| {
            let (word, garbage) = stored[lane].into_iter().enumerate().find(|(_, garbage)| garbage.bits != 0)?;
            Some((
                garbage,
                Sink::Output(touch.addresses[lane] + 4 * word as u64 + u64::from(garbage.bits.trailing_zeros() / 8)),
            ))
        });
    }

    /// An access to shared or local memory that involves garbage.
    fn access_dirty(&mut self, site: Site, touch: &Touch) {
        let (warp, address) = (site.warp as usize, |lane: usize| touch.addresses[lane] as u32);
        let stored = touch.writes.then(|| self.registers[warp].stored(site, touch));
        let keeps = matches!(site.instruction.op, Op::Atomic(_, atomic) if !atomic.replaces());
        let mut read = [flow::Words::default(); LANES];
        for lane in touch.lanes.iter() {
            let memory = self.memory(touch.space, site.warp, lane);
            read[lane] = memory.words(site, touch.space, address(lane), touch.bytes);
            if let Some(stored) = &stored {
                let combined = |i: usize| if keeps { read[lane][i].or(stored[lane][i]) } else { stored[lane][i] };
                memory.set_words(address(lane), touch.bytes, std::array::from_fn(combined));
            }
        }
        self.clean_outputs(site, touch);
        self.registers[warp].load(site, touch, |lane| read[lane]);
    }

    /// Before the first part of a load. An `ldmatrix` fills all lanes, whichever give addresses.
    fn clean_outputs(&mut self, site: Site, touch: &Touch) {
        if touch.position == 0 {
            let lanes = if matches!(site.instruction.op, Op::LoadMatrix(..)) { Lanes::ALL } else { touch.lanes };
            self.registers[site.warp as usize].clean(&site.instruction.outputs, lanes);
        }
    }
}

impl Observer for Unwritten<'_> {
    fn fork(&self) -> Self {
        Self::with(self.program, self.warps)
    }

    fn absorb(&mut self, block: Self) {
        block.escapes.into_values().for_each(|escape| self.add(escape));
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &lanescope_isa::Registers) {
        if self.registers.is_empty() {
            self.start();
        }
        let (Instruction { op, inputs, outputs, guard, .. }, registers) =
            (site.instruction, &self.registers[site.warp as usize]);
        let undecided = guard.map_or(Lanes::NONE, |(slot, _)| registers.dirty(&[slot]));
        let is_dirty = !(registers.dirty(inputs) & active | undecided & lanes).is_empty();
        if is_dirty {
            self.issue_dirty(site, lanes, active, values);
        }
        if matches!(op, Op::Compute(_)) && !is_dirty || matches!(op, Op::Barrier(_)) {
            self.registers[site.warp as usize].clean(outputs, active);
        }
    }

    #[inline]
    fn execute(&mut self, site: Site, active: Lanes, _: &lanescope_isa::Registers) {
        let (Instruction { op, inputs, outputs, .. }, registers) =
            (site.instruction, &mut self.registers[site.warp as usize]);
        match op {
            Op::Mma(mma) if !registers.dirty(inputs).is_empty() => registers.mma(site, mma),
            Op::MoveMatrix(route) if !registers.dirty(inputs).is_empty() => registers.move_matrix(site, route),
            // These may read their outputs' rows first.
            Op::Load(_) | Op::Atomic(..) | Op::LoadMatrix(..) | Op::LoadTile(..) => {}
            _ => registers.clean(outputs, active),
        }
    }

    fn access(&mut self, site: Site, touch: &Touch) {
        let (op, registers) = (&site.instruction.op, &self.registers[site.warp as usize]);
        let givers = if matches!(op, Op::StoreMatrix(..)) { Lanes::ALL } else { touch.lanes };
        let stores_garbage = !(registers.dirty(data_rows(site.instruction)) & givers).is_empty();
        if !matches!(touch.space, Space::Shared | Space::Local) {
            if stores_garbage {
                self.write_global(site, touch);
            }
            return self.clean_outputs(site, touch);
        }
        let reads = !touch.writes || matches!(op, Op::Atomic(..));
        let (memory, address) =
            (self.memory(touch.space, site.warp, touch.lanes.first().unwrap_or(0)), |lane: usize| {
                touch.addresses[lane] as u32
            });
        if stores_garbage || reads && !touch.lanes.iter().all(|lane| memory.is_clean(address(lane), touch.bytes)) {
            return self.access_dirty(site, touch);
        }
        if !reads {
            touch.lanes.iter().for_each(|lane| memory.clean(address(lane), touch.bytes));
        }
        self.clean_outputs(site, touch);
    }

    fn mbarrier(&mut self, site: Site, touch: &Touch, _: bool) {
        if matches!(site.instruction.op, Op::Mbarrier(_, Mbarrier::Init)) {
            touch.lanes.iter().for_each(|lane| self.shared.clean(touch.addresses[lane] as u32, touch.bytes));
        }
    }

    #[inline]
    fn exchange(&mut self, warp: u32, meeting: &Meeting) {
        let (registers, program) = (&mut self.registers[warp as usize], self.program);
        if meeting.places.iter().any(|&(pc, lanes)| !(registers.dirty(&program[pc].inputs) & lanes).is_empty()) {
            return registers.exchange(program, meeting);
        }
        meeting.places.iter().for_each(|&(pc, lanes)| registers.clean(&program[pc].outputs, lanes));
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        let (functions, memory) = (&self.program.functions, self.memory(Space::Local, site.warp, lane));
        match change {
            StackChange::Grown { top } => memory.forget(top),
            StackChange::Written { to } => memory.clean(to, 4),
            StackChange::Copied { from, to, bytes } => {
                (0..bytes).for_each(|i| memory.set(to + i, 1, memory.peek(from + i, 1)))
            }
            StackChange::Entered { top, function } => {
                memory.forget(top);
                let registers = &mut self.registers[site.warp as usize];
                functions[function].unwritten.iter().for_each(|&slot| registers.set(slot, lane, Garbage::FRESH));
            }
            // What they held before the call is not kept, and silence is the lesser evil.
            StackChange::Restored { function } => {
                let registers = &mut self.registers[site.warp as usize];
                functions[function]
                    .slots
                    .clone()
                    .for_each(|slot| registers.clean(&[Slot(slot as u32)], Lanes::only(lane)));
            }
        }
    }

    fn finish(&mut self) {
        (self.registers, self.shared, self.local) = Default::default();
    }
}
