//! A block: its warps take turns, meet at barriers, and can be left and resumed between rounds.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use lanescope_isa::op::{BarrierKind, Op};
use lanescope_isa::{Lanes, Pc, Row};
use rustc_hash::FxHasher;

use super::Grid;
use super::barrier::Barriers;
use super::fault::{Execution, Fault};
use super::paths::State;
use super::printf::Output;
use super::warp::{BlockState, Pause, Warp};
use crate::Kind;
use crate::events::Observer;
use crate::report::place_name;

/// A block's state is hashed once in this many rounds, once it has gone four times as many without writing.
const SAMPLING: u64 = 64;
/// A block that waits for others is also hashed at each power of two from this round on.
const FIRST_WAITING_SAMPLE: u64 = 8;

pub(crate) struct Block<O> {
    warps: Vec<Warp>,
    barriers: Barriers,
    block_state: BlockState<O>,
    /// As bits: the warps that have not exited, and those of them that wait at a barrier.
    live: u32,
    blocked: u32,
    faulted: bool,
    wrote_global: bool,
    cycles: CycleDetector,
}

/// What is left of a block.
pub(crate) struct EndedBlock<O> {
    pub(crate) index: u64,
    pub(crate) complete: bool,
    pub(crate) faults: Vec<Fault>,
    pub(crate) output: Output,
    pub(crate) instructions: u64,
    pub(crate) observer: O,
}

/// Brent's cycle detection. A block whose state recurs while global memory stays the same will loop for ever.
#[derive(Default)]
struct CycleDetector {
    rounds: u64,
    fingerprint: Option<u64>,
    recurred: bool,
}

fn members(bits: u32) -> impl Iterator<Item = usize> {
    Lanes(bits).iter()
}

/// `warp 3`, or `warps 0-1`.
fn warp_names(bits: u32) -> String {
    Lanes(bits).to_string().replace("lane", "warp")
}

impl<O: Observer> Block<O> {
    pub(crate) fn new(grid: &Grid, index: u64, observer: O) -> Self {
        let shared = vec![Cell::new(0); grid.shared_extent().div_ceil(4) as usize];
        let output = Output::new(grid.launch.blocks());
        Self {
            warps: (0..grid.warps()).map(|index| Warp::new(grid, index)).collect(),
            barriers: Barriers::default(),
            block_state: BlockState {
                block: index,
                shared,
                output,
                faults: Vec::new(),
                wrote_global: false,
                has_progressed: Cell::new(false),
                observer,
            },
            live: Lanes::below(grid.warps() as usize).0,
            blocked: 0,
            faulted: false,
            wrote_global: false,
            cycles: CycleDetector::default(),
        }
    }

    /// Lets each warp run once; with `turn`, each that stands at an ordered access. True if there is more to do
    /// without the help of other blocks.
    pub(crate) fn round(&mut self, grid: &Grid, turn: bool) -> bool {
        let goes_on = self.run_warps(grid, turn).unwrap_or_else(|fault| {
            self.stop(*fault);
            false
        });
        if std::mem::take(&mut self.block_state.wrote_global) {
            self.wrote_global = true;
            self.warps.iter_mut().for_each(|warp| warp.watched.clear());
            self.forget_states();
        } else if !turn {
            self.remember(!goes_on && !self.has_ended());
        }
        goes_on && !turn && !self.cycles.recurred
    }

    fn run_warps(&mut self, grid: &Grid, turn: bool) -> Execution<bool> {
        let (mut progressed, mut needs_turn) = (false, false);
        for index in 0..self.warps.len() {
            let (warp, bit) = (&mut self.warps[index], 1 << index);
            if self.live & !self.blocked & bit == 0 || turn && warp.next_ordered.is_none() {
                continue;
            }
            let pause = warp.run(grid, &mut self.block_state, turn)?;
            progressed |= warp.has_written || !matches!(pause, Pause::Spinning);
            match pause {
                Pause::Exited => self.live &= !bit,
                Pause::Barrier(arrival) => {
                    let arrived = self.barriers.arrive(warp.index, arrival, grid.warps());
                    arrived
                        .map_err(|fault| fault.at(grid, self.block_state.block, format!("warp {index}"), arrival.pc))?;
                    self.block_state.observer.arrive(warp.index, arrival.number as usize);
                    match arrival.kind {
                        BarrierKind::Arrive => warp.paths.pass(Lanes::ALL),
                        _ => self.blocked |= bit,
                    }
                }
                Pause::NeedsTurn => needs_turn = true,
                Pause::Spinning | Pause::Preempted => {}
            }
            self.open_barriers(grid);
        }
        if self.live != 0 && self.live == self.blocked {
            return Err(self.deadlock(grid));
        }
        Ok(self.live != 0 && progressed && !needs_turn)
    }

    fn open_barriers(&mut self, grid: &Grid) {
        while let Some((number, barrier)) = self.barriers.take_complete(self.live.count_ones()) {
            let exited = if barrier.threads == 0 { Lanes::below(self.warps.len()).0 & !self.live } else { 0 };
            self.block_state.observer.open(number, barrier.waiting, exited);
            self.blocked &= !barrier.waiting;
            for index in members(barrier.waiting) {
                let warp = &mut self.warps[index];
                for path in &warp.paths.waiting {
                    if let (Op::Barrier(op), [slot]) = (&grid.program[path.pc].op, &grid.program[path.pc].outputs[..]) {
                        warp.registers[*slot].assign(&Row::splat(barrier.result(op.kind)), path.lanes);
                    }
                }
                warp.paths.pass(Lanes::ALL);
            }
        }
    }

    fn stop(&mut self, fault: Fault) {
        self.faulted = true;
        fault.add_to(&mut self.block_state.faults);
    }

    fn remember(&mut self, waits: bool) {
        self.cycles.rounds += 1;
        let rounds = self.cycles.rounds;
        if rounds.is_multiple_of(SAMPLING) && rounds >= 4 * SAMPLING
            || waits && rounds.is_power_of_two() && rounds >= FIRST_WAITING_SAMPLE
        {
            let mut hasher = FxHasher::default();
            self.warps.iter().for_each(|warp| warp.fingerprint(&mut hasher));
            self.block_state.shared.iter().for_each(|word| hasher.write_u32(word.get()));
            self.barriers.hash(&mut hasher);
            self.cycles.recurred |= self.cycles.fingerprint == Some(hasher.finish());
            if rounds.is_power_of_two() {
                self.cycles.fingerprint = Some(hasher.finish());
            }
        }
    }

    /// Global memory has changed, so what the block did before says nothing about what it will do.
    pub(crate) fn forget_states(&mut self) {
        self.cycles = CycleDetector::default();
    }

    pub(crate) fn repeats_itself(&self) -> bool {
        self.cycles.recurred
    }

    /// Whether all its warps that want a turn want it to repeat a poll.
    pub(crate) fn is_polling(&self) -> bool {
        let mut ready = members(self.live & !self.blocked).map(|index| &self.warps[index]).peekable();
        ready.peek().is_some() && ready.all(Warp::polls_again)
    }

    /// Whether a word that it polls has another value than when it last looked.
    pub(crate) fn has_news(&self, grid: &Grid) -> bool {
        let mut watched = members(self.live & !self.blocked).flat_map(|index| &self.warps[index].watched);
        watched.any(|watched| grid.word_at(watched.address) != Some(watched.value))
    }

    /// Whether it has polled global memory, which something outside the launch may change.
    pub(crate) fn watches_global(&self) -> bool {
        self.warps.iter().any(|warp| !warp.watched.is_empty())
    }

    pub(crate) fn take_progress(&mut self) -> bool {
        self.block_state.has_progressed.take()
    }

    pub(crate) fn take_wrote_global(&mut self) -> bool {
        std::mem::take(&mut self.wrote_global)
    }

    pub(crate) fn observer(&mut self) -> (u64, &mut O) {
        (self.block_state.block, &mut self.block_state.observer)
    }

    pub(crate) fn index(&self) -> u64 {
        self.block_state.block
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.live == 0 || self.faulted
    }

    /// How many warps have not exited and are not at a barrier.
    pub(crate) fn active_warps(&self) -> u64 {
        (self.live & !self.blocked).count_ones().into()
    }

    pub(crate) fn instructions(&self) -> u64 {
        self.warps.iter().map(|warp| warp.instructions).sum()
    }

    pub(crate) fn ended(&mut self) -> EndedBlock<O> {
        let unused = self.block_state.observer.fork();
        self.block_state.observer.finish();
        EndedBlock {
            index: self.block_state.block,
            complete: self.live == 0,
            faults: std::mem::take(&mut self.block_state.faults),
            output: std::mem::take(&mut self.block_state.output),
            instructions: self.instructions(),
            observer: std::mem::replace(&mut self.block_state.observer, unused),
        }
    }

    /// The instructions at which the live warps stand, each with its warps. Those that can run come first.
    fn places(&self) -> Vec<(Pc, u32)> {
        let mut places = Vec::<(Pc, u32)>::new();
        for index in members(self.live & !self.blocked).chain(members(self.blocked)) {
            let paths = &self.warps[index].paths;
            let Some(path) = paths.in_state(State::Ready).last().or(paths.waiting.first().copied()) else { continue };
            match places.iter_mut().find(|place| place.0 == path.pc) {
                Some(place) => place.1 |= 1 << index,
                None => places.push((path.pc, 1 << index)),
            }
        }
        places
    }

    pub(crate) fn whereabouts(&self, grid: &Grid) -> String {
        let place = self.places().first().map_or("its end".into(), |&(pc, _)| place_name(grid.program, pc));
        format!("{} is at {place}", grid.block_name(self.block_state.block))
    }

    /// A deadlock, with all the places at which warps stand.
    fn standstill(&self, grid: &Grid, message: &str) -> Box<Fault> {
        let (places, mut fault) = (self.places(), Fault::new(Kind::Deadlock, message));
        for &(pc, warps) in &places[1..] {
            let doing = if warps & self.blocked != 0 { "waiting" } else { "looping" };
            fault = fault.also(pc, format!("{} {doing} here", warp_names(warps)));
        }
        for (number, barrier) in self.barriers.0.iter().enumerate().filter(|(_, barrier)| barrier.waiting != 0) {
            let needed = barrier.needed(self.live.count_ones());
            let (come, who) = (barrier.arrived, warp_names(barrier.waiting));
            let absent = match Lanes::below(self.warps.len()).0 & !barrier.present {
                0 => "the block has no more".into(),
                absent => format!("never coming: {}", warp_names(absent)),
            };
            fault = fault.note(format!(
                "barrier {number} needs {needed} threads and has {come}; waiting there: {who}; {absent}"
            ));
        }
        if let exited @ 1.. = Lanes::below(self.warps.len()).0 & !self.live {
            fault = fault.note(format!("exited: {}", warp_names(exited)));
        }
        fault.at(grid, self.block_state.block, warp_names(places[0].1), places[0].0)
    }

    fn deadlock(&self, grid: &Grid) -> Box<Fault> {
        let fault = self.standstill(grid, "this barrier waits for threads that never come");
        fault.help("a barrier's thread count must be the number of threads that arrive at it")
    }

    /// Ends a block that loops for ever, as all others do.
    pub(crate) fn give_up(&mut self, grid: &Grid, not_started: u64) {
        let fault = self.standstill(grid, "this loop never ends: its state recurs, and no thread is left to change it");
        self.stop(match not_started {
            0 => *fault,
            _ => *fault
                .note(format!("{not_started} blocks have not started, since the GPU cannot hold more at once"))
                .help("blocks may wait for each other only if they are resident together: launch fewer"),
        });
    }
}
