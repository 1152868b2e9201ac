//! A warp, and the loop that executes its instructions.

use std::hash::{Hash, Hasher};

use lanescope_isa::op::{Op, Queue};
use lanescope_isa::{Instruction, LANES, Lanes, Mma, Pc, Registers};
use smallvec::SmallVec;

use super::Grid;
use super::barrier::WarpAtBarrier;
use super::calls::Stack;
use super::cluster::ClusterState;
use super::fault::{Execution, Fault};
use super::paths::{Path, PathState, Paths};
use super::stall::AwaitedPhase;
use crate::Detail;
use crate::events::{AsyncOperation, LAST_TIME, Observer, Site, WarpAt};

/// The backward branches and calls that a warp may take before others get to run.
const MAX_ITERATIONS: u32 = 256;
/// A loop counts as spinning after this many repeated polls without a write in between.
const MAX_REPEATED_POLLS: u32 = 4;
/// A turn ends at a backward branch once this many instructions have gone by without a strong access.
const MAX_TURN_INSTRUCTIONS: u64 = 64;
/// The most polls of one loop that are remembered.
const MAX_POLLED_WORDS: usize = 4;

pub(super) struct Warp {
    /// The warp's index in its cluster.
    pub(super) index: u32,
    pub(super) index_in_block: u32,
    /// The rank of the warp's block in the cluster.
    pub(super) rank: u32,
    /// The offset of the block's shared memory in the cluster's.
    pub(super) shared_offset: u32,
    pub(super) registers: Registers,
    pub(super) paths: Paths,
    /// The stack of each lane. The list is empty if the kernel uses no local memory.
    pub(super) stacks: Vec<Stack>,
    pub(super) instructions: u64,
    /// The nanoseconds that the warp has spent in `nanosleep`.
    pub(super) slept: u64,
    /// The value that the warp last read from a clock. It is part of the warp's state, so that a loop which waits for
    /// the clock does not look endless.
    pub(super) time_read: u64,
    /// The strong access to global memory at which the warp has stopped, with its first address.
    pub(super) next_strong: Option<(Pc, u64)>,
    /// The words of global memory that the warp has polled since its cluster last wrote to global memory.
    pub(super) polled_words: SmallVec<[PolledWord; 2]>,
    /// Whether the warp has written memory that other threads can see, since it last began to run.
    pub(super) has_written: bool,
    /// An aligned instruction at which lanes wait, and the lanes that went past it to their join.
    pub(super) bypassed: Option<(Pc, Lanes)>,
    /// The `wgmma` that the warp has last issued.
    pub(super) product: Option<AsyncOperation>,
    pub(super) awaited_phase: Option<AwaitedPhase>,
    /// How many of its tests of an `mbarrier` have succeeded.
    pub(super) passed_phases: u64,
    /// Whether it has executed a `tcgen05.commit` since its last wait at an `mbarrier`.
    pub(super) has_committed: bool,
    /// The aligned instruction at which the warp is suspended.
    pub(super) stalled_at: Option<Pc>,
    /// Whether the warp has stalled or has found a phase incomplete, since it last began to run.
    pub(super) is_waiting: bool,
    /// The instruction and the address of recent polls, indexed by the low bits of the instruction's `Pc`.
    polls: [(Pc, u64); 4],
    repeated_polls: u32,
    /// How long lanes have been parked while others loop, counted in preemptions.
    parked_for: u32,
}

/// A word of global memory that a warp may be waiting on.
#[derive(Clone, Copy)]
pub(super) struct PolledWord {
    pub(super) pc: Pc,
    pub(super) address: u64,
    /// The word's value when the warp last read it.
    pub(super) value: u64,
}

/// Why a warp stopped running.
pub(super) enum Pause {
    Exited,
    Barrier(WarpAtBarrier),
    /// The warp is at a strong access to global memory, which it may make only in its turn.
    NeedsTurn,
    /// The warp stays at an instruction: see [`stall`](super::stall).
    Suspended,
    Spinning,
    Preempted,
}

/// A warp while it runs.
pub(super) struct RunningWarp<'a, O> {
    pub(super) grid: &'a Grid<'a>,
    pub(super) warp: &'a mut Warp,
    pub(super) cluster: &'a mut ClusterState<O>,
    /// During the warp's turn, its instruction count at its last strong access. `None` in the parallel phase.
    turn: Option<u64>,
    iterations: u32,
}

impl Warp {
    pub(super) fn new(grid: &Grid, rank: u32, index_in_block: u32) -> Self {
        let program = grid.program;
        let remaining_threads = grid.launch.threads() as usize - index_in_block as usize * LANES;
        let kernel = &program.functions[0];
        let needs_stacks = kernel.frame.bytes > 0 || program.functions.len() > 1;
        Self {
            index: rank * grid.block_warps() + index_in_block,
            index_in_block,
            rank,
            shared_offset: rank * grid.shared_stride(),
            registers: program.registers.clone(),
            paths: Paths::new(kernel.entry, Lanes::below(remaining_threads.min(LANES))),
            stacks: if needs_stacks { vec![Stack::new(kernel.frame.bytes); LANES] } else { Vec::new() },
            instructions: 0,
            slept: 0,
            time_read: 0,
            next_strong: None,
            polled_words: SmallVec::new(),
            has_written: false,
            bypassed: None,
            product: None,
            awaited_phase: None,
            passed_phases: 0,
            has_committed: false,
            stalled_at: None,
            is_waiting: false,
            polls: [(Pc(u32::MAX), 0); 4],
            repeated_polls: 0,
            parked_for: 0,
        }
    }

    /// Records a read of memory that another thread may change.
    pub(super) fn record_poll(&mut self, pc: Pc, address: u64) {
        let last = std::mem::replace(&mut self.polls[pc.0 as usize % 4], (pc, address));
        self.repeated_polls += u32::from(last == (pc, address));
    }

    pub(super) fn watch(&mut self, pc: Pc, address: u64, value: u64) {
        self.polled_words.retain(|word| word.pc != pc);
        if self.polled_words.len() == MAX_POLLED_WORDS {
            self.polled_words.remove(0);
        }
        self.polled_words.push(PolledWord { pc, address, value });
    }

    /// Whether the warp has stopped at a poll that it has made before.
    pub(super) fn polls_again(&self) -> bool {
        self.polled_words.iter().any(|word| Some((word.pc, word.address)) == self.next_strong)
    }

    /// Records a change to memory that other threads can see.
    pub(super) fn wrote(&mut self) {
        self.repeated_polls = 0;
        self.has_written = true;
    }

    /// Hashes all the state that decides what the warp does next.
    pub(super) fn fingerprint(&self, hasher: &mut impl Hasher) {
        hasher.write(bytemuck::cast_slice(&self.registers.0));
        (&self.paths, &self.stacks, self.time_read, self.polls, self.parked_for).hash(hasher);
    }

    pub(super) fn run<O: Observer>(
        &mut self,
        grid: &Grid,
        cluster: &mut ClusterState<O>,
        is_turn: bool,
    ) -> Execution<Pause> {
        self.next_strong = None;
        self.has_written = false;
        self.is_waiting = false;
        self.repeated_polls = 0;
        let mut running =
            RunningWarp { grid, turn: is_turn.then_some(self.instructions), warp: self, cluster, iterations: 0 };
        loop {
            if let Some(mut path) = running.warp.paths.take_ready() {
                let result = running.run_path(&mut path);
                if let Some(pause) = result.map_err(|fault| running.locate(fault, path))? {
                    return Ok(pause);
                }
            } else if running.warp.paths.live.is_empty() {
                return Ok(Pause::Exited);
            } else if running.warp.stalled_at.is_none() {
                running.unblock()?;
            }
            running.warp.paths.reconverge();
            if let Some(pause) = running.rendezvous()? {
                return Ok(pause);
            }
        }
    }
}

impl<'a, O: Observer> RunningWarp<'a, O> {
    pub(super) fn site(&self, pc: Pc) -> WarpAt<'a> {
        self.site_of(pc, &self.grid.program[pc])
    }

    #[inline(always)]
    fn site_of(&self, pc: Pc, instruction: &'a Instruction) -> WarpAt<'a> {
        WarpAt { cluster: self.cluster.index, warp: self.warp.index, time: self.cluster.time, pc, instruction }
    }

    /// Runs a path until it diverges, waits or ends, and hands its lanes back to the warp's paths.
    fn run_path(&mut self, path: &mut Path) -> Execution<Option<Pause>> {
        let program = self.grid.program;
        let join = self.warp.paths.join_of(*path);
        loop {
            if Some(path.pc) == join {
                self.warp.parked_for = 0;
                return self.wait(*path, PathState::Parked);
            }
            let instruction = &program[path.pc];
            if let Op::Compute(_) = instruction.op {
                path.pc = self.run_computations(path.pc, path.lanes, join);
                continue;
            }
            let active = self.active_lanes(instruction, path.lanes);
            self.warp.instructions += 1;
            let site = &self.next_site(path.pc, instruction);
            self.cluster.observer.issue(site, path.lanes, active, &self.warp.registers);
            let mut next = path.pc.next();
            match &instruction.op {
                _ if active.is_empty() => {}
                Op::Mma(mma) if active == Lanes::ALL => self.mma(site, mma),
                Op::LoadMatrix(..) | Op::LoadOperand(..) if active == Lanes::ALL => self.execute(site, active)?,
                Op::Branch { targets, .. } if active == path.lanes && instruction.inputs.is_empty() => {
                    next = targets[0]
                }
                Op::Branch { targets, join } => {
                    self.branch(*path, active, instruction, targets, *join)?;
                    return Ok(self.count_iteration().inspect(|pause| self.yield_path(pause)));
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
                    return Ok(self.count_iteration().inspect(|pause| self.yield_path(pause)));
                }
                Op::Barrier(_) => return self.wait(*path, PathState::Gathering),
                Op::Exchange(exchange) => {
                    if !self.exchange_at_once(path.pc, path.lanes, *exchange) {
                        return self.wait(*path, PathState::Gathering);
                    }
                }
                op if active != Lanes::ALL && op.is_aligned() => return self.wait(*path, PathState::Gathering),
                Op::Load(_) | Op::Store(_) | Op::Atomic(..) | Op::CopyBulk(_) => {
                    if let Some(address) = self.strong_address(instruction, active)
                        && !self.claim_turn()
                    {
                        self.warp.instructions -= 1;
                        self.warp.next_strong = Some((path.pc, address));
                        self.warp.paths.add(*path);
                        return Ok(Some(Pause::NeedsTurn));
                    }
                    self.execute(site, active)?;
                }
                Op::Mbarrier(..) | Op::WaitGroup(..) | Op::Warpgroup(_) | Op::Tcgen05(_)
                    if self.must_stall(site, active) =>
                {
                    self.warp.instructions -= 1;
                    self.warp.paths.postpone(*path);
                    return Ok(Some(Pause::Suspended));
                }
                _ => self.execute(site, active)?,
            }
            if std::mem::replace(&mut path.pc, next) >= next
                && let Some(pause) = self.count_iteration()
            {
                self.warp.paths.add(*path);
                self.yield_path(&pause);
                return Ok(Some(pause));
            }
        }
    }

    /// Runs computations up to the next other instruction or the path's `join`, and gives the place of that. They are most
    /// instructions, so they have a short loop of their own.
    #[inline(never)]
    fn run_computations(&mut self, first: Pc, lanes: Lanes, join: Option<Pc>) -> Pc {
        let code = &self.grid.program.code;
        let end = join.filter(|&join| join > first).map_or(code.len(), |join| join.0 as usize);
        let mut pc = first;
        for instruction in &code[first.0 as usize..end] {
            let Op::Compute(compute) = &instruction.op else { break };
            let active = self.active_lanes(instruction, lanes);
            let site = &self.next_site(pc, instruction);
            self.cluster.observer.issue(site, lanes, active, &self.warp.registers);
            if !active.is_empty() {
                compute.run(&mut self.warp.registers, &instruction.outputs, &instruction.inputs, active);
                self.cluster.observer.computed(site, active, &self.warp.registers);
            }
            pc = pc.next();
        }
        self.warp.instructions += u64::from(pc.0 - first.0);
        pc
    }

    /// Moves the cluster's time on for an instruction, and gives its site.
    #[inline(always)]
    fn next_site(&mut self, pc: Pc, instruction: &'a Instruction) -> WarpAt<'a> {
        if O::IS_OBSERVING {
            self.cluster.time = (self.cluster.time + 1).min(LAST_TIME);
        }
        self.site_of(pc, instruction)
    }

    /// Executes an operation that leaves the lanes on their path.
    pub(super) fn execute(&mut self, site: Site, active: Lanes) -> Execution<()> {
        let Instruction { op, outputs, inputs, .. } = site.instruction;
        if let Op::Mma(mma) = op {
            self.mma(site, mma);
            return Ok(());
        }
        self.cluster.observer.execute(site, active, &self.warp.registers);
        match op {
            Op::Special(special) => self.special(*special, outputs, active),
            Op::Load(access) => self.load(site, access, active)?,
            Op::Store(access) => self.store(site, access, active, None)?,
            Op::Atomic(access, atomic) => self.atomic(site, access, *atomic, active, None)?,
            Op::CopyAsync(copy) => self.copy_async(site, copy, active)?,
            Op::CopyBulk(copy) => self.copy_bulk(site, copy, active)?,
            Op::StoreAsync(store) => self.store_async(site, store, active)?,
            Op::Warpgroup(operation) => self.warpgroup(site, operation)?,
            Op::LoadOperand(address, load) => self.load_operand(site, *address, load)?,
            Op::Tcgen05(operation) => self.tcgen05(site, operation, active)?,
            Op::MoveTensor(address, moved) => self.load_or_store_tensor(site, *address, moved)?,
            Op::CancelCluster => self.cancel_clusters(outputs, active),
            Op::Fill(access) => self.fill(site, access, active)?,
            Op::LoadMatrix(address, route) => self.load_matrix(site, *address, route)?,
            Op::StoreMatrix(address, route) => self.store_matrix(site, *address, route)?,
            Op::MoveMatrix(route) => self.move_matrix(site, route),
            Op::LoadTile(address, tile) | Op::StoreTile(address, tile) => {
                self.wmma_load_or_store(site, *address, tile)?
            }
            Op::Mbarrier(address, operation) => self.mbarrier(site, *address, *operation, active)?,
            Op::Allocate(_) | Op::RestoreStack => self.resize_stacks(site, active)?,
            Op::Sleep => {
                self.warp.slept += u64::from(self.warp.registers[inputs[0]][active.first().unwrap_or(0)]);
                self.warp.record_poll(site.pc, 0);
            }
            Op::Trap => return Err(Fault::new(Detail::Trap).in_lanes(active)),
            Op::CommitGroup(queue) => {
                self.commit_group(site, active, *queue);
                if *queue == Queue::Products {
                    self.commit_products(site);
                }
            }
            Op::WaitGroup(queue, pending) => {
                self.wait_group(site, active, *queue, *pending);
                if *queue == Queue::Products {
                    self.wait_for_products(site, *pending);
                }
            }
            // A warp's accesses take effect in order here, so a fence matters only to the checks.
            Op::Fence(_) | Op::ProxyFence(_) => {}
            // A launch starts here only when the one before it has ended.
            Op::GridDependency(_) => {}
            Op::Step(_) => unreachable!("the instruction of a routine makes its accesses"),
            Op::Compute(_)
            | Op::Mma(_)
            | Op::Branch { .. }
            | Op::Call(_)
            | Op::Return
            | Op::Exit
            | Op::Exchange(_)
            | Op::Barrier(_) => {
                unreachable!("`run_path` executes {op:?}")
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn mma(&mut self, site: Site, mma: &Mma) {
        let Instruction { outputs, inputs, .. } = site.instruction;
        self.cluster.observer.execute(site, Lanes::ALL, &self.warp.registers);
        mma.run_with(&mut self.cluster.mma_cache, &mut self.warp.registers, outputs, inputs);
        self.cluster.observer.computed(site, Lanes::ALL, &self.warp.registers);
    }

    /// Those of these lanes in which the instruction's guard holds.
    #[inline(always)]
    fn active_lanes(&self, instruction: &Instruction, lanes: Lanes) -> Lanes {
        let Some((slot, negated)) = instruction.guard else { return lanes };
        let true_lanes = self.warp.registers[slot].true_lanes();
        lanes & if negated { !true_lanes } else { true_lanes }
    }

    fn wait(&mut self, path: Path, state: PathState) -> Execution<Option<Pause>> {
        self.warp.paths.add(Path { state, ..path });
        Ok(None)
    }

    /// Returns whether the warp has its turn. If so, the turn is extended for another strong access.
    fn claim_turn(&mut self) -> bool {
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
                let detail = Detail::BranchIndex { index: index(lane) as u32, targets: targets.len() };
                return Err(Fault::new(detail).in_lanes(Lanes::only(lane)));
            };
            destinations[lane] = target;
        }
        self.diverge(path, &destinations, path.depth, join);
        Ok(())
    }

    /// Sends each lane of a path to its destination. The lowest lane's path runs first.
    pub(super) fn diverge(&mut self, path: Path, destinations: &[Pc; LANES], depth: u32, join: Option<Pc>) {
        let mut rest = path.lanes;
        let first = self.warp.paths.waiting.len();
        while let Some(lane) = rest.first() {
            let lanes = rest & Lanes::such_that(|other| destinations[other] == destinations[lane]);
            self.warp.paths.waiting.insert(first, Path { depth, ..path.moved(destinations[lane], lanes) });
            rest &= !lanes;
        }
        if self.warp.paths.waiting.len() > first + 1 {
            self.warp.paths.open_join(path, join);
        }
    }

    /// Counts a jump that may be part of a loop, and returns a reason to pause if there is one.
    fn count_iteration(&mut self) -> Option<Pause> {
        self.iterations += 1;
        let turn_is_over = self.turn.is_some_and(|last| self.warp.instructions - last > MAX_TURN_INSTRUCTIONS);
        if self.warp.repeated_polls >= MAX_REPEATED_POLLS {
            return Some(Pause::Spinning);
        }
        (self.iterations >= MAX_ITERATIONS || turn_is_over).then_some(Pause::Preempted)
    }

    /// Moves the path that would run next to the back. If paths keep looping, the lanes that are parked for them are
    /// released.
    fn yield_path(&mut self, pause: &Pause) {
        let warp = &mut *self.warp;
        if let Some(path) = warp.paths.take_ready() {
            warp.paths.postpone(path);
        }
        if warp.paths.in_state(PathState::Parked).next().is_some() {
            warp.parked_for += if matches!(pause, Pause::Spinning) { MAX_ITERATIONS } else { 1 };
            if warp.parked_for >= MAX_ITERATIONS * warp.paths.in_state(PathState::Ready).count() as u32 {
                warp.parked_for = 0;
                warp.paths.release();
            }
        }
    }
}
