//! A warp, and the loop that executes its instructions.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use lanescope_isa::op::Op;
use lanescope_isa::{Instruction, LANES, Lanes, Pc, Registers, Slot, vectorized};
use smallvec::SmallVec;

use super::Grid;
use super::barrier::Arrival;
use super::calls::Stack;
use super::fault::{Execution, Fault};
use super::paths::{Path, Paths, State};
use super::printf::Output;
use crate::Kind;
use crate::events::{Observer, Site};

/// Backward branches and calls that a warp may take before others get to run.
const LAPS: u32 = 256;
/// Polls that find nothing new, after which a loop counts as spinning.
const PATIENCE: u32 = 4;
/// A turn ends with a lap that has gone this many instructions without an ordered access.
const TURN_REACH: u64 = 64;
/// The most polls of one loop that are remembered.
const MAX_WATCHED: usize = 4;

pub(super) struct Warp {
    pub(super) index: u32,
    pub(super) registers: Registers,
    pub(super) paths: Paths,
    /// For each lane. Empty if the kernel uses no local memory.
    pub(super) stacks: Vec<Stack>,
    pub(super) instructions: u64,
    /// Nanoseconds of `nanosleep`.
    pub(super) slept: u64,
    /// The time that it last read. A loop that waits for the clock is not endless.
    pub(super) time_read: u64,
    /// The strong access to global memory at which it stands, with its first address.
    pub(super) next_ordered: Option<(Pc, u64)>,
    /// The words of global memory that it has polled since its block last wrote any.
    pub(super) watched: SmallVec<[Watched; 2]>,
    /// Since it last began to run.
    pub(super) has_written: bool,
    /// An aligned instruction at which lanes wait, and the lanes that went past it to their join.
    pub(super) bypassed: Option<(Pc, Lanes)>,
    /// Recent polls, by the low bits of their instruction.
    polls: [(Pc, u64); 4],
    repeated_polls: u32,
    /// How many laps of patience running paths have used up while others were parked.
    overdue: u32,
}

/// A word of global memory that a warp may be waiting on.
#[derive(Clone, Copy)]
pub(super) struct Watched {
    pub(super) pc: Pc,
    pub(super) address: u64,
    /// What it held when the warp last looked.
    pub(super) value: u64,
}

/// What the warps of a block share.
pub(super) struct BlockState<O> {
    pub(super) block: u64,
    pub(super) shared: Vec<Cell<u32>>,
    pub(super) output: Output,
    /// Faults that did not stop the block.
    pub(super) faults: Vec<Fault>,
    pub(super) wrote_global: bool,
    /// Whether the block has touched global memory that is new to the launch, since the scheduler last asked.
    pub(super) has_progressed: Cell<bool>,
    pub(super) observer: O,
}

/// Why a warp stopped running.
pub(super) enum Pause {
    Exited,
    Barrier(Arrival),
    /// It stands at an ordered access.
    NeedsTurn,
    Spinning,
    Preempted,
}

/// A warp while it runs.
pub(super) struct Running<'a, O> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) warp: &'a mut Warp,
    pub(super) block_state: &'a mut BlockState<O>,
    /// While it has its turn: its instruction count at its last ordered access.
    turn: Option<u64>,
    laps: u32,
}

impl Warp {
    pub(super) fn new(grid: &Grid, index: u32) -> Self {
        let (program, threads) = (grid.program, grid.launch.threads() as usize - index as usize * LANES);
        let kernel = &program.functions[0];
        let needs_stacks = kernel.frame.bytes > 0 || program.functions.len() > 1;
        Self {
            index,
            registers: program.registers.clone(),
            paths: Paths::new(kernel.entry, Lanes::below(threads.min(LANES))),
            stacks: if needs_stacks { vec![Stack::new(kernel.frame.bytes); LANES] } else { Vec::new() },
            instructions: 0,
            slept: 0,
            time_read: 0,
            next_ordered: None,
            watched: SmallVec::new(),
            has_written: false,
            bypassed: None,
            polls: [(Pc(u32::MAX), 0); 4],
            repeated_polls: 0,
            overdue: 0,
        }
    }

    /// Notes a look at memory that another thread may change.
    pub(super) fn polled(&mut self, pc: Pc, address: u64) {
        let last = std::mem::replace(&mut self.polls[pc.0 as usize % 4], (pc, address));
        self.repeated_polls += u32::from(last == (pc, address));
    }

    pub(super) fn watch(&mut self, pc: Pc, address: u64, value: u64) {
        self.watched.retain(|watched| watched.pc != pc);
        if self.watched.len() == MAX_WATCHED {
            self.watched.remove(0);
        }
        self.watched.push(Watched { pc, address, value });
    }

    /// Whether it stands at a poll that it has made before.
    pub(super) fn polls_again(&self) -> bool {
        self.watched.iter().any(|watched| Some((watched.pc, watched.address)) == self.next_ordered)
    }

    /// Notes a change to memory that other threads can see.
    pub(super) fn wrote(&mut self) {
        (self.repeated_polls, self.has_written) = (0, true);
    }

    /// Hashes all that decides what the warp does next.
    pub(super) fn fingerprint(&self, hasher: &mut impl Hasher) {
        hasher.write(bytemuck::cast_slice(&self.registers.0));
        (&self.paths, &self.stacks, self.time_read, self.polls, self.overdue).hash(hasher);
    }

    pub(super) fn run<O: Observer>(
        &mut self,
        grid: &Grid,
        block_state: &mut BlockState<O>,
        turn: bool,
    ) -> Execution<Pause> {
        (self.next_ordered, self.has_written, self.repeated_polls) = (None, false, 0);
        let mut running = Running { grid, turn: turn.then_some(self.instructions), warp: self, block_state, laps: 0 };
        loop {
            if let Some(mut path) = running.warp.paths.take_ready() {
                let result = running.follow(&mut path);
                if let Some(pause) = result.map_err(|fault| running.locate(fault, path))? {
                    return Ok(pause);
                }
            } else if running.warp.paths.live.is_empty() {
                return Ok(Pause::Exited);
            } else {
                running.unblock()?;
            }
            running.warp.paths.reconverge();
            if let Some(arrival) = running.rendezvous()? {
                return Ok(Pause::Barrier(arrival));
            }
        }
    }
}

impl<'a, O: Observer> Running<'a, O> {
    pub(super) fn site(&self, pc: Pc) -> Site<'a> {
        Site { block: self.block_state.block, warp: self.warp.index, pc, instruction: &self.grid.program[pc] }
    }

    /// Runs a path until it parts, waits or ends, and hands its lanes back to the warp's paths.
    fn follow(&mut self, path: &mut Path) -> Execution<Option<Pause>> {
        let (program, join) = (self.grid.program, self.warp.paths.join_of(*path));
        loop {
            if Some(path.pc) == join {
                self.warp.overdue = 0;
                return self.wait(*path, State::Parked);
            }
            let instruction = &program[path.pc];
            let active = instruction.guard.map_or(path.lanes, |guard| path.lanes & self.holds(guard));
            self.warp.instructions += 1;
            let site = self.site(path.pc);
            self.block_state.observer.issue(site, path.lanes, active, &self.warp.registers);
            let mut next = path.pc.next();
            match &instruction.op {
                _ if active.is_empty() => {}
                Op::Compute(compute) => {
                    compute.run(&mut self.warp.registers, &instruction.outputs, &instruction.inputs, active)
                }
                Op::Branch { targets, .. } if active == path.lanes && instruction.inputs.is_empty() => {
                    next = targets[0]
                }
                Op::Branch { targets, join } => {
                    self.branch(*path, active, instruction, targets, *join)?;
                    return Ok(self.lap().inspect(|pause| self.yield_path(pause)));
                }
                Op::Exit => {
                    self.warp.paths.exit(active);
                    self.warp.paths.add(path.moved(next, path.lanes & !active));
                    return Ok(None);
                }
                op if active != path.lanes
                    && (op.is_aligned() || matches!(op, Op::Exchange(_) | Op::Barrier(_) | Op::Call(_))) =>
                {
                    // Such an instruction may make its lanes wait, so its guard is a branch around it.
                    self.warp.paths.open_join(*path, Some(next));
                    self.warp.paths.add(path.moved(next, path.lanes & !active));
                    self.warp.paths.add(path.moved(path.pc, active));
                    return Ok(None);
                }
                Op::Call(_) | Op::Return => {
                    self.call_or_return(*path)?;
                    return Ok(self.lap().inspect(|pause| self.yield_path(pause)));
                }
                Op::Barrier(_) => return self.wait(*path, State::Gathering),
                Op::Exchange(exchange) => {
                    if !self.exchange_at_once(*path, *exchange) {
                        return self.wait(*path, State::Gathering);
                    }
                }
                op if active != Lanes::ALL && op.is_aligned() => return self.wait(*path, State::Gathering),
                Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => {
                    if let Some(address) = self.ordered_address(access, instruction, active)
                        && !self.use_turn()
                    {
                        self.warp.instructions -= 1;
                        self.warp.next_ordered = Some((path.pc, address));
                        self.warp.paths.add(*path);
                        return Ok(Some(Pause::NeedsTurn));
                    }
                    self.execute(path.pc, active)?;
                }
                _ => self.execute(path.pc, active)?,
            }
            if std::mem::replace(&mut path.pc, next) >= next
                && let Some(pause) = self.lap()
            {
                self.warp.paths.add(*path);
                self.yield_path(&pause);
                return Ok(Some(pause));
            }
        }
    }

    /// An operation that leaves the lanes on their path.
    pub(super) fn execute(&mut self, pc: Pc, active: Lanes) -> Execution<()> {
        let site = self.site(pc);
        let Instruction { op, outputs, inputs, .. } = site.instruction;
        self.block_state.observer.execute(site, active, &self.warp.registers);
        match op {
            Op::Mma(mma) => mma.run(&mut self.warp.registers, outputs, inputs),
            Op::Special(special) => self.special(*special, outputs, active),
            Op::Load(access) => self.load(site, access, active)?,
            Op::Store(access) => self.store(site, access, active)?,
            Op::Atomic(access, atomic) => self.atomic(site, access, *atomic, active)?,
            Op::CopyAsync(copy) => self.copy_async(site, copy, active)?,
            Op::LoadMatrix(address, route) => self.load_matrix(site, *address, route)?,
            Op::StoreMatrix(address, route) => self.store_matrix(site, *address, route)?,
            Op::MoveMatrix(route) => self.move_matrix(site, route),
            Op::LoadTile(address, tile) | Op::StoreTile(address, tile) => self.move_tile(site, *address, tile)?,
            Op::Mbarrier(address, operation) => self.mbarrier(site, *address, *operation, active)?,
            Op::Allocate(_) | Op::RestoreStack => self.resize_stacks(site, active)?,
            Op::Sleep => {
                self.warp.slept += u64::from(self.warp.registers[inputs[0]][active.first().unwrap_or(0)]);
                self.warp.polled(pc, 0);
            }
            Op::Trap => return Err(Fault::new(Kind::Trap, "the kernel traps").by(active)),
            // A copy lands when it is issued, and a warp's accesses take effect in order. Only checks care for these.
            Op::CommitGroup | Op::WaitGroup(_) | Op::Fence(_) => {}
            Op::Compute(_)
            | Op::Branch { .. }
            | Op::Call(_)
            | Op::Return
            | Op::Exit
            | Op::Exchange(_)
            | Op::Barrier(_) => {
                unreachable!("`follow` executes {op:?}")
            }
        }
        Ok(())
    }

    fn holds(&self, (slot, negated): (Slot, bool)) -> Lanes {
        let truth = vectorized(
            #[inline(always)]
            || self.warp.registers[slot].truth(),
        );
        if negated { !truth } else { truth }
    }

    fn wait(&mut self, path: Path, state: State) -> Execution<Option<Pause>> {
        self.warp.paths.add(Path { state, ..path });
        Ok(None)
    }

    fn use_turn(&mut self) -> bool {
        self.turn = self.turn.map(|_| self.warp.instructions);
        self.turn.is_some()
    }

    fn branch(
        &mut self,
        path: Path,
        active: Lanes,
        instruction: &Instruction,
        targets: &[Pc],
        join: Option<Pc>,
    ) -> Execution<()> {
        let index =
            |lane: usize| instruction.inputs.first().map_or(0, |&slot| self.warp.registers[slot][lane] as usize);
        let mut destinations = [path.pc.next(); LANES];
        for lane in active.iter() {
            let Some(&target) = targets.get(index(lane)) else {
                let message =
                    format!("this branch has {} targets, and is given the index {}", targets.len(), index(lane));
                return Err(Fault::new(Kind::OutOfBounds, message).by(Lanes::only(lane)));
            };
            destinations[lane] = target;
        }
        self.part(path, &destinations, path.depth, join);
        Ok(())
    }

    /// Sends each lane of a path to its destination. The lowest lane's way runs first.
    pub(super) fn part(&mut self, path: Path, destinations: &[Pc; LANES], depth: u32, join: Option<Pc>) {
        let (mut rest, first) = (path.lanes, self.warp.paths.waiting.len());
        while let Some(lane) = rest.first() {
            let lanes = rest & Lanes::such_that(|other| destinations[other] == destinations[lane]);
            self.warp.paths.waiting.insert(first, Path { depth, ..path.moved(destinations[lane], lanes) });
            rest &= !lanes;
        }
        if self.warp.paths.waiting.len() > first + 1 {
            self.warp.paths.open_join(path, join);
        }
    }

    /// Counts a jump that may be part of a loop, and says if the warp should pause.
    fn lap(&mut self) -> Option<Pause> {
        self.laps += 1;
        let turn_is_over = self.turn.is_some_and(|last| self.warp.instructions - last > TURN_REACH);
        if self.warp.repeated_polls >= PATIENCE {
            return Some(Pause::Spinning);
        }
        (self.laps >= LAPS || turn_is_over).then_some(Pause::Preempted)
    }

    /// Makes the path that would run next the last. If paths keep on looping, lanes parked for them go on alone.
    fn yield_path(&mut self, pause: &Pause) {
        let warp = &mut *self.warp;
        if let Some(path) = warp.paths.take_ready() {
            warp.paths.postpone(path);
        }
        if warp.paths.in_state(State::Parked).next().is_some() {
            warp.overdue += if matches!(pause, Pause::Spinning) { LAPS } else { 1 };
            if warp.overdue >= LAPS * warp.paths.in_state(State::Ready).count() as u32 {
                warp.overdue = 0;
                warp.paths.release();
            }
        }
    }
}
