//! What a warp has done about its uses of tensor memory: its waits, commits and fences.

use std::collections::VecDeque;

use lanescope_isa::op::{Op, Queue, Tcgen05};
use lanescope_isa::{Instruction, Lanes, Pc, Space, ValueFlow};

use super::{Use, UseKind};
use crate::checks::races::Races;
use crate::checks::races::clock::{Agent, Clock};
use crate::events::{Site, Time};

/// How many events of each kind are remembered. A later one stands in for one that is forgotten.
const REMEMBERED: usize = 1 << 12;

#[derive(Default)]
pub(super) struct Timeline {
    load_waits: VecDeque<Time>,
    store_waits: VecDeque<Time>,
    fences_before: VecDeque<Time>,
    /// The time of the warp's last operation of the tensor cores.
    last_operation: Time,
    /// For each commit: the time of the last operation before it, its lanes, its instruction and its `mbarrier`.
    commits: VecDeque<(Time, Lanes, Pc, u32)>,
    /// The clock at the last `tcgen05.fence::after_thread_sync`.
    at_last_fence: Option<Clock>,
    /// For each register, the time of the load that its value comes from.
    sources: Vec<Time>,
    /// The loads that are not known to be complete, each with whether its values have been used.
    open_loads: Vec<(Time, bool)>,
    /// The loads whose values were used before any wait, each with the time of that, and whether it was a store.
    used_loads: VecDeque<(Time, Time, bool)>,
    has_waited: bool,
}

fn remember<T>(list: &mut VecDeque<T>, event: T) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(event);
}

fn has_any_between(times: &VecDeque<Time>, start: Time, end: Time) -> bool {
    times.get(times.partition_point(|&time| time <= start)).is_some_and(|&time| time < end)
}

impl Timeline {
    /// Whether a use by this warp is complete for a thread with that clock, which has seen this warp up to `known`.
    pub(super) fn has_completed(&self, usage: &Use, clock: &Clock, known: Time) -> bool {
        match usage.kind {
            UseKind::Load => {
                has_any_between(&self.load_waits, usage.time, known) || self.is_used_before(usage, known, true)
            }
            UseKind::Store => has_any_between(&self.store_waits, usage.time, known),
            UseKind::Operation | UseKind::Free => {
                clock.acquired.cluster.of(Agent::Queue(Queue::TensorCore, usage.warp), usage.lane()) > usage.time
            }
        }
    }

    /// Whether values of a load have been used before a time: at all, or with `as_store` in a store.
    pub(super) fn is_used_before(&self, load: &Use, known: Time, as_store: bool) -> bool {
        self.used_loads
            .iter()
            .rev()
            .any(|&(issued, used, is_store)| issued == load.time && used < known && is_store >= as_store)
    }

    /// The commit that tracks an operation, with its `mbarrier`. Of several in a row, the first mostly release stages.
    pub(super) fn commit_of(&self, operation: &Use) -> Option<(Pc, u32)> {
        let mut tracking =
            self.commits.iter().filter(|commit| commit.0 >= operation.time && commit.1.has(operation.lane()));
        let first = tracking.clone().next()?;
        let commit = tracking.rfind(|commit| commit.0 == first.0);
        commit.map(|&(.., pc, address)| (pc, address))
    }

    pub(super) fn has_fence_between(&self, start: Time, end: Time) -> bool {
        has_any_between(&self.fences_before, start, end)
    }

    pub(super) fn at_last_fence(&self) -> Option<&Clock> {
        self.at_last_fence.as_ref()
    }

    /// Whether the warp has ever waited for a phase of an `mbarrier`.
    pub(super) fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// The hardware holds an instruction back until the loads of its inputs are complete. But a copy may be no instruction
    /// there, and only a store is sure to stay before a later synchronisation.
    fn follow_loads(&mut self, site: Site) {
        let Instruction { op, inputs, outputs, .. } = site.instruction;
        let is_copy = matches!(op, Op::Compute(compute) if compute.value_flow == ValueFlow::Copy);
        let is_store = op.data_flow().destination().is_some_and(|to| to.space != Space::Local);
        let mut passed_on = 0;
        for input in inputs {
            let issued = self.sources[input.0 as usize];
            let Ok(position) = self.open_loads.binary_search_by_key(&issued, |load| load.0) else { continue };
            passed_on = passed_on.max(issued);
            if is_store || !is_copy && !std::mem::replace(&mut self.open_loads[position].1, true) {
                remember(&mut self.used_loads, (issued, site.time, is_store));
            }
            if is_store {
                self.open_loads.remove(position);
            }
        }
        outputs.iter().for_each(|output| self.sources[output.0 as usize] = passed_on);
    }

    fn start_load(&mut self, site: Site, rows: usize) {
        self.sources.resize(rows, 0);
        site.instruction.outputs.iter().for_each(|output| self.sources[output.0 as usize] = site.time);
        if self.open_loads.len() == REMEMBERED {
            self.open_loads.remove(0);
        }
        self.open_loads.push((site.time, false));
    }
}

impl Races<'_> {
    /// Follows any instruction of a kernel with tensor memory, at its issue.
    #[inline]
    pub(in crate::checks::races) fn follow_tensor_loads(&mut self, site: Site) {
        if let Some(timeline) =
            self.tensor_uses.timelines.get_mut(site.warp as usize).filter(|it| !it.open_loads.is_empty())
        {
            timeline.follow_loads(site);
        }
    }

    pub(in crate::checks::races) fn execute_tcgen05(&mut self, site: Site, active: Lanes) {
        match site.instruction.op {
            Op::MoveTensor(_, ref moved) if !moved.writes => {
                let rows = self.launch.grid.program.registers.0.len();
                self.timeline(site.warp).start_load(site, rows);
            }
            Op::Tcgen05(Tcgen05::Issue { .. }) => self.timeline(site.warp).last_operation = site.time,
            Op::Tcgen05(Tcgen05::WaitForLoads) => {
                let timeline = self.timeline(site.warp);
                timeline.open_loads.clear();
                remember(&mut timeline.load_waits, site.time);
            }
            Op::Tcgen05(Tcgen05::WaitForStores) => remember(&mut self.timeline(site.warp).store_waits, site.time),
            Op::Tcgen05(Tcgen05::FenceBefore) => remember(&mut self.timeline(site.warp).fences_before, site.time),
            Op::Tcgen05(Tcgen05::FenceAfter) => {
                let warp = self.warp(site);
                let mut seen = Clock::default();
                let mut rest = active;
                while let Some((clock, sharing)) = warp.clocks.first(rest) {
                    seen.acquired.cluster.join(&clock.acquired.cluster);
                    rest &= !sharing;
                }
                self.timeline(site.warp).at_last_fence = Some(seen);
            }
            _ => {}
        }
    }

    pub(in crate::checks::races) fn note_commit(&mut self, site: Site, lanes: Lanes, mbarrier: u32) {
        let timeline = self.timeline(site.warp);
        remember(&mut timeline.commits, (timeline.last_operation, lanes, site.pc, mbarrier));
    }

    pub(in crate::checks::races) fn note_mbarrier_wait(&mut self, site: Site) {
        self.timeline(site.warp).has_waited = true;
    }
}
