//! The domain of *marks*: a shadow bit for each bit, and the instruction that first read the marked ones.
//!
//! [`MarkRules`] say where marks come from, what a computation makes of them, and where they matter.

mod branches;
mod storage;
mod taint;

use lanescope_isa::op::Op;
use lanescope_isa::{
    Atomic, Compute, Instruction, LANES, Lanes, Mma, Pc, Program, Registers, Row, SharedLayout, Slot, Space,
};

use self::branches::Branches;
use self::storage::MarkedMemory;
pub(crate) use self::storage::{FirstRead, Mark, MarkedRegisters, Source, Words};
pub(crate) use self::taint::{Escape, Sink, Taint, TaintSource};
use super::{AccessBytes, Domain, Read, RegisterBytes, Shadow, Stack};
use crate::events::{MemoryAccess, Site, WarpExchange};
use crate::machine::Grid;

/// For each lane, the marks of the bytes that it reads or writes.
pub(crate) type LaneWords = [Words; LANES];

/// What marks mean. Each cluster has a fork of its own.
pub(crate) trait MarkRules: Send + Sync {
    /// Whether what the PTX manual leaves undefined is marked: fresh registers and memory, and shuffles from absent lanes.
    const MARKS_UNDEFINED: bool;

    /// Whether a branch that only chooses between computations passes the marks of its condition on to their results.
    const FOLLOWS_BRANCHES: bool = false;

    fn fork(&self) -> Self;

    fn absorb(&mut self, cluster: Self);

    /// Says whether the cluster is to be followed at all.
    fn start(&mut self, cluster: u64) -> bool;

    /// The marks that a read gets besides those that have been stored in shared, tensor or local memory.
    fn read(&mut self, read: &Read) -> Option<Box<LaneWords>>;

    /// Sees a write to any memory. `marks` is `None` if it stores none.
    fn write(&mut self, site: Site, access: &MemoryAccess, marks: Option<&LaneWords>);

    /// Marks the outputs of a computation that has marks in its inputs or its guard. `lanes` have come to it, and it
    /// runs in the `active` ones.
    fn compute(
        &self,
        registers: &mut MarkedRegisters,
        site: Site,
        compute: &Compute,
        lanes_and_active: [Lanes; 2],
        values: &Registers,
    );

    /// Marks the outputs of an `mma` that has marks in its inputs.
    fn multiply(&self, registers: &mut MarkedRegisters, site: Site, mma: &Mma, values: &Registers);

    /// Marks the outputs of a vote, a match or a `redux` that has marks in its inputs.
    fn reduce(&self, registers: &mut MarkedRegisters, program: &Program, exchange: &WarpExchange);

    /// Sees any instruction but a computation that has marks in its inputs or its guard.
    fn issue(&mut self, _registers: &MarkedRegisters, _site: Site, _lanes_and_active: [Lanes; 2], _values: &Registers) {
    }

    /// A lane calls `printf` while its stack, which has the arguments, holds this mark.
    fn print(&mut self, _site: Site, _lane: usize, _mark: Mark) {}
}

pub(crate) struct Marks<'a, R> {
    pub(crate) rules: R,
    grid: &'a Grid<'a>,
    /// The registers of each warp.
    registers: Vec<MarkedRegisters>,
    shared: MarkedMemory,
    tensor: MarkedMemory,
    /// The local memory of each thread, once any has used its own.
    local: Vec<MarkedMemory>,
    branches: Branches,
}

/// Whether marks are stored in that space.
#[inline(always)]
fn is_on_chip(space: Space) -> bool {
    matches!(space, Space::Shared | Space::Local | Space::Tensor)
}

impl<'a, R: MarkRules> Marks<'a, R> {
    /// The observer that follows marks under these rules.
    pub(crate) fn observer(grid: &'a Grid<'a>, rules: R) -> Shadow<'a, Self> {
        Shadow::new(grid.program, Self::new(grid, rules))
    }

    fn new(grid: &'a Grid<'a>, rules: R) -> Self {
        let [shared, tensor] = [(); 2].map(|()| MarkedMemory::new(R::MARKS_UNDEFINED));
        Self { rules, grid, registers: Vec::new(), shared, tensor, local: Vec::new(), branches: Branches::default() }
    }

    /// The shared or the tensor memory, or else a thread's local memory.
    #[inline(always)]
    fn memory(&mut self, space: Space, warp: u32, lane: usize) -> &mut MarkedMemory {
        match space {
            Space::Shared => return &mut self.shared,
            Space::Tensor => return &mut self.tensor,
            _ => {}
        }
        self.local.resize_with(self.registers.len() * LANES, || MarkedMemory::new(R::MARKS_UNDEFINED));
        &mut self.local[warp as usize * LANES + lane]
    }

    fn set_register(&mut self, warp: u32, slot: Slot, lanes: Lanes, bytes: &RegisterBytes<Mark>) {
        for lane in lanes.iter() {
            self.registers[warp as usize].set(slot, lane, Mark::joined(&bytes[lane]));
        }
    }

    #[cold]
    fn read_marked(&mut self, read: &Read, added: Option<Box<LaneWords>>, bytes: &mut AccessBytes<Mark>) {
        for lane in read.lanes.iter() {
            for word in 0..read.bytes.div_ceil(4) {
                let mut mark = added.as_ref().map_or(Mark::NONE, |added| added[lane][word]);
                if is_on_chip(read.space) {
                    let address = read.short_address(lane) + 4 * word as u32;
                    let memory = self.memory(read.space, read.site.warp, lane);
                    mark = mark.or(memory.get(read.space, address, read.bytes, read.site.pc));
                }
                bytes[lane][4 * word..][..4].copy_from_slice(&mark.bytes());
            }
        }
    }

    #[cold]
    fn write_marked(&mut self, site: Site, access: &MemoryAccess, bytes: &AccessBytes<Mark>) {
        let mut marks = Box::<LaneWords>::default();
        for lane in access.lanes.iter() {
            for (word, bytes) in bytes[lane][..access.bytes].chunks(4).enumerate() {
                marks[lane][word] = Mark::joined(bytes);
                if is_on_chip(access.space) {
                    let address = access.short_address(lane) + 4 * word as u32;
                    self.memory(access.space, site.warp, lane).set(address, bytes.len(), marks[lane][word]);
                }
            }
        }
        self.rules.write(site, access, Some(&marks));
    }
}

impl Stack<Mark> for MarkedMemory {
    fn byte(&self, address: u32) -> Mark {
        self.peek(address, 1)
    }

    fn set_byte(&mut self, address: u32, byte: Mark) {
        self.set(address, 1, byte);
    }

    fn forget_from(&mut self, top: u32) {
        self.forget(top);
    }
}

impl<R: MarkRules> Domain for Marks<'_, R> {
    /// A byte's mark uses only its low eight bits.
    type Byte = Mark;
    type Load = ();

    const MARKS_ABSENT_LANES: bool = R::MARKS_UNDEFINED;

    fn fork(&self) -> Self {
        Self::new(self.grid, self.rules.fork())
    }

    fn absorb(&mut self, cluster: Self) {
        self.rules.absorb(cluster.rules);
    }

    fn start(&mut self, cluster: u64) -> bool {
        if !self.rules.start(cluster) {
            return false;
        }
        let program = self.grid.program;
        let mut registers = MarkedRegisters::new(program.registers.0.len());
        if R::MARKS_UNDEFINED {
            for &slot in &program.functions[0].unwritten {
                registers.set_lanes(slot, Lanes::ALL, &Row::splat(Mark::FRESH.bits), Mark::FRESH.first_read);
            }
        }
        self.registers = vec![registers; self.grid.cluster_warps() as usize];
        // Cooperative groups rely on what the system leaves in the reserved part.
        for rank in 0..self.grid.cluster_blocks() {
            for address in (program.shared.base..SharedLayout::RESERVED).step_by(4) {
                self.shared.clean(rank * self.grid.shared_stride() + address, 4);
            }
        }
        true
    }

    fn finish(&mut self) {
        (self.registers, self.shared, self.tensor, self.local, self.branches) = Default::default();
    }

    #[inline(always)]
    fn shadowed_lanes(&self, warp: u32, slots: &[Slot]) -> Lanes {
        self.registers[warp as usize].dirty(slots)
    }

    fn register(&mut self, warp: u32, slot: Slot, pc: Pc) -> RegisterBytes<Mark> {
        std::array::from_fn(|lane| self.registers[warp as usize].get(slot, lane, pc).bytes())
    }

    #[inline(always)]
    fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes) {
        self.registers[warp as usize].clean(slots, lanes);
    }

    #[inline(always)]
    fn read(&mut self, read: &Read, bytes: &mut AccessBytes<Mark>) -> Option<()> {
        let added = self.rules.read(read);
        let has_stored_marks = is_on_chip(read.space) && {
            // An access to local memory has one lane.
            let memory = self.memory(read.space, read.site.warp, read.lanes.first().unwrap_or(0));
            !memory.are_clean(&read.short_addresses(), read.bytes)
        };
        (added.is_some() || has_stored_marks).then(|| self.read_marked(read, added, bytes))
    }

    #[inline(always)]
    fn write(&mut self, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Mark>>) {
        if let Some(bytes) = bytes {
            return self.write_marked(site, access, bytes);
        }
        self.rules.write(site, access, None);
        if is_on_chip(access.space) {
            let memory = self.memory(access.space, site.warp, access.lanes.first().unwrap_or(0));
            for lane in access.lanes.iter() {
                memory.clean(access.short_address(lane), access.bytes);
            }
        }
    }

    fn stack(&mut self, warp: u32, lane: usize) -> &mut impl Stack<Mark> {
        self.memory(Space::Local, warp, lane)
    }

    fn set_loaded(&mut self, site: Site, output: usize, lanes: Lanes, bytes: &RegisterBytes<Mark>, (): &()) {
        self.set_register(site.warp, site.instruction.outputs[output], lanes, bytes);
    }

    fn set_permuted(&mut self, site: Site, bytes: &RegisterBytes<Mark>) {
        self.set_register(site.warp, site.instruction.outputs[0], Lanes::ALL, bytes);
    }

    /// A mark in a lane's own choice of its source marks all that it gets.
    fn set_shuffled(&mut self, site: Site, exchange: &WarpExchange, bytes: &RegisterBytes<Mark>) {
        let registers = &mut self.registers[site.warp as usize];
        for (pc, lane) in exchange.lanes() {
            let instruction = &self.grid.program[pc];
            let choice = registers.first(&instruction.operands().data[1..], lane, pc);
            let results = match choice.bits {
                0 => [Mark::joined(&bytes[lane]), Mark::NONE],
                _ => [choice.with_bits(!0), choice.with_bits(1)],
            };
            for (&slot, mark) in instruction.outputs.iter().zip(results) {
                registers.set(slot, lane, mark);
            }
        }
    }

    fn shuffle_at_once(&mut self, site: Site, source_lane: impl Fn(usize) -> usize) -> bool {
        let registers = &mut self.registers[site.warp as usize];
        let data = site.instruction.operands().data;
        let outputs = &site.instruction.outputs;
        if !registers.dirty(&data[1..]).is_empty() || outputs.is_empty() {
            return false;
        }
        let Some(first_read) = registers.common_read(&data[..1], registers.dirty(&data[..1]), site.pc) else {
            return false;
        };
        let given = registers.bits(data[0]);
        registers.clean(outputs, Lanes::ALL);
        registers.set_lanes(outputs[0], Lanes::ALL, &Row::from_fn(|lane| given[source_lane(lane)]), Some(first_read));
        true
    }

    fn absent_lane(pc: Pc, lane: usize) -> Mark {
        if R::MARKS_UNDEFINED { Mark::new(0xff, pc, Source::AbsentLane(lane as u8)) } else { Mark::NONE }
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Registers) {
        let registers = &mut self.registers[site.warp as usize];
        self.branches.advance(registers, site, lanes);
        let Instruction { op, inputs, outputs, guard, .. } = site.instruction;
        let undecided = guard.map_or(Lanes::NONE, |(slot, _)| registers.dirty(&[slot]));
        let is_marked = !(registers.dirty(inputs) & active | undecided & lanes).is_empty();
        let program = self.grid.program;
        match op {
            Op::Compute(compute) if is_marked => self.rules.compute(registers, site, compute, [lanes, active], values),
            Op::Compute(_) => registers.clean(outputs, active),
            _ if !is_marked => {}
            Op::Branch { .. } if R::FOLLOWS_BRANCHES && self.branches.enter(program, registers, site, lanes) => {}
            Op::Load(_) | Op::Store(_)
                if R::FOLLOWS_BRANCHES && self.branches.look_up(program, registers, site, active) => {}
            _ => self.rules.issue(registers, site, [lanes, active], values),
        }
    }

    #[inline]
    fn multiply(&mut self, site: Site, mma: &Mma, values: &Registers) {
        let registers = &mut self.registers[site.warp as usize];
        if registers.dirty(&site.instruction.inputs).is_empty() {
            registers.clean(&site.instruction.outputs, Lanes::ALL);
        } else {
            self.rules.multiply(registers, site, mma, values);
        }
    }

    fn reduce(&mut self, site: Site, exchange: &WarpExchange) {
        self.rules.reduce(&mut self.registers[site.warp as usize], self.grid.program, exchange);
    }

    /// A mark anywhere in an operand marks all of the result.
    fn modify(
        &mut self,
        site: Site,
        access: &MemoryAccess,
        atomic: Atomic,
        old: Option<&AccessBytes<Mark>>,
        operand: &mut AccessBytes<Mark>,
    ) {
        let old = old.filter(|_| !atomic.replaces());
        let used_bits = u32::MAX >> (32 - 8 * access.bytes.min(4));
        for lane in access.lanes.iter() {
            let mark = self.registers[site.warp as usize].first(site.instruction.operands().data, lane, site.pc);
            let mark = mark.masked(used_bits).map_or(Mark::NONE, |mark| mark.with_bits(0xff));
            operand[lane] = std::array::from_fn(|byte| old.map_or(mark, |old| old[lane][byte].or(mark)));
        }
    }

    fn accumulate(&mut self, _: Space, old: Mark, operand: Mark) -> Mark {
        old.or(operand)
    }

    fn print(&mut self, site: Site, lane: usize) {
        if let Some(mark) = self.memory(Space::Local, site.warp, lane).any_stored() {
            self.rules.print(site, lane, mark);
        }
    }

    fn enter_function(&mut self, warp: u32, lane: usize, function: usize) {
        if R::MARKS_UNDEFINED {
            for &slot in &self.grid.program.functions[function].unwritten {
                self.registers[warp as usize].set(slot, lane, Mark::FRESH);
            }
        }
    }
}
