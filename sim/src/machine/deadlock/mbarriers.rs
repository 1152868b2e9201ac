//! The `mbarrier`s that the warps of a deadlock wait for, and which of them is the cause.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_isa::op::{DataFlow, Mbarrier, Op};
use lanescope_isa::{Pc, Program, Space};

use crate::detail::{IncompleteMbarrier, IndexSet, InstructionAt, MbarrierCause, MbarrierWaiter, Role};
use crate::machine::Grid;
use crate::machine::cluster::Cluster;
use crate::machine::mbarrier::{MbarrierLog, MbarrierState};

/// The warps that wait at one object, as a mask for each instruction and parity.
type Waiters = BTreeMap<(Pc, bool), u32>;

/// Whether the code after a wait fills a stage before it reads one.
fn is_producer(program: &Program, wait: Pc) -> bool {
    let role = program.code[wait.0 as usize..].iter().find_map(|instruction| {
        match (&instruction.op, instruction.op.data_flow()) {
            (Op::Mbarrier(_, Mbarrier::Arrive { expects_bytes: true, .. } | Mbarrier::ExpectBytes), _) => Some(true),
            (_, DataFlow::Copy(_)) => Some(true),
            (_, DataFlow::BulkCopy(copy)) => Some(!copy.is_store()),
            (_, DataFlow::Multiply(_)) => Some(false),
            (_, DataFlow::Load(address, _)) if address.space == Space::Shared => Some(false),
            _ => None,
        }
    });
    role == Some(true)
}

/// What would be wrong with a barrier, if it were the cause.
fn cause(program: &Program, state: MbarrierState, log: &MbarrierLog, waiters: &Waiters) -> MbarrierCause {
    let is_first = log.phase == log.first_phase;
    match state.expected - state.pending.min(state.expected) {
        _ if state.pending == 0 && log.current.bytes == 0 => MbarrierCause::NoBytes,
        _ if state.pending == 0 => MbarrierCause::Bytes,
        1.. => MbarrierCause::Arrivals,
        0 if is_first && waiters.keys().any(|&(pc, _)| is_producer(program, pc)) => MbarrierCause::FirstParity,
        0 if log.current.bytes > 0 => MbarrierCause::Unexpected,
        0 => MbarrierCause::NoArrival,
    }
}

impl<O> Cluster<O> {
    /// The awaited objects by their addresses, the likeliest cause first.
    fn awaited_mbarriers(&self, grid: &Grid) -> Vec<(MbarrierCause, u32, Waiters)> {
        let mut all = BTreeMap::<u32, Waiters>::new();
        for warp in self.blocks.iter().flat_map(|block| block.ready_warps()) {
            if let Some(awaited) = warp.awaited_phase.filter(|_| warp.is_waiting || self.is_stalled()) {
                *all.entry(awaited.address).or_default().entry((awaited.pc, awaited.parity)).or_default() |=
                    1 << warp.index_in_block;
            }
        }
        let with_cause = |(address, waiters): (u32, Waiters)| {
            let state = MbarrierState::at(grid, &self.state, address);
            Some((cause(grid.program, state, self.state.mbarriers.get(&address)?, &waiters), address, waiters))
        };
        let mut all: Vec<_> = all.into_iter().filter_map(with_cause).collect();
        all.sort_by_key(|&(cause, ..)| cause);
        all
    }

    /// Whether the bytes of an awaited phase do not add up, which no stalled warpgroup can have caused.
    pub(super) fn has_miscounted_mbarrier(&self, grid: &Grid) -> bool {
        self.awaited_mbarriers(grid).first().is_some_and(|first| first.0 == MbarrierCause::Bytes)
    }

    /// The awaited objects, and the places that concern them. The first of each is that of the cause.
    pub(super) fn incomplete_mbarriers(&self, grid: &Grid) -> (Vec<IncompleteMbarrier>, Vec<(Pc, Role)>) {
        let mut barriers = Vec::new();
        let mut places = Vec::new();
        for (cause, address, waiters) in self.awaited_mbarriers(grid) {
            let state = MbarrierState::at(grid, &self.state, address);
            let log = &self.state.mbarriers[&address];
            let block = grid.block_coordinates(self.state.index, address / grid.shared_stride());
            let waits = waiters.iter().map(|(&(pc, _), &warps)| (pc, Role::Waiters { block, warps: IndexSet(warps) }));
            let is_cause = barriers.is_empty();
            let expectation = log.current.expected_at.map(|pc| (pc, Role::Expectation));
            let setup = log.initialized_at.map(|pc| (pc, Role::BarrierSetup));
            match cause {
                _ if !is_cause => {}
                MbarrierCause::Bytes | MbarrierCause::NoBytes => places.extend(expectation),
                MbarrierCause::Arrivals => {
                    places.extend(setup.into_iter().chain(log.current.arrivals.iter().map(|&pc| (pc, Role::Arrival))));
                }
                _ => {}
            }
            places.extend(waits);
            places.extend(log.current.copies.iter().filter(|_| is_cause).map(|&pc| (pc, Role::CountedCopy)));
            let waiter = |(&(pc, parity), &warps): (&(Pc, bool), &u32)| MbarrierWaiter {
                warps: IndexSet(warps),
                parity: parity.into(),
                at: InstructionAt::new(grid.program, pc),
            };
            barriers.push(IncompleteMbarrier {
                address: grid.shared_address(address),
                block,
                phase: log.phase.wrapping_sub(log.first_phase),
                expected_arrivals: state.expected,
                arrivals: state.expected.saturating_sub(state.pending),
                expected_bytes: log.current.expected_bytes,
                // The surplus of earlier phases is a consequence, and would hide the cause.
                bytes: match log.surplus {
                    Some((_, surplus)) if surplus.expected == log.current.expected_bytes => {
                        surplus.brought.min(log.current.bytes)
                    }
                    _ => log.current.bytes,
                },
                waiters: waiters.iter().map(waiter).collect(),
                cause: is_cause.then_some(cause),
            });
        }
        let mut seen = BTreeSet::new();
        places.retain(|&(pc, _)| seen.insert(pc));
        (barriers, places)
    }
}
