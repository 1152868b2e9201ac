//! Hazards in tensor memory. All its uses are asynchronous, so a barrier alone orders none of them:
//!
//! ```text
//! tcgen05.mma ─ commit ─────────────────▶ mbarrier ─ fence::after ─ tcgen05.ld
//! tcgen05.ld ─ wait::ld ─ fence::before ─▶ mbarrier ─ fence::after ─ tcgen05.mma
//! ```
//!
//! A use is a whole instruction's columns, in groups of sixteen lanes. The operations of the tensor cores that one warp issues
//! are taken to run in order. Triton and CUTLASS have no fences at all, so in a kernel that has none only the waits count.

mod timeline;

use lanescope_isa::op::{Op, Tcgen05};
use lanescope_isa::{Lanes, Pc, Program};
use lanescope_layout::atom::TmemAddress;
use smallvec::SmallVec;

use self::timeline::Timeline;
use super::Races;
use super::clock::{Agent, Clock};
use super::pair_faults::PairFault;
use crate::detail::{Detail, MissingTensorOrder, Role, TensorMemoryHazard, TensorMemoryUse, Verb};
use crate::events::{Site, TensorArea, Time};

const GROUPS: u32 = TmemAddress::LANES / TensorArea::GROUP_LANES;

#[derive(Clone, Copy, PartialEq)]
enum UseKind {
    Load,
    Store,
    /// An operation of the tensor cores.
    Operation,
    Free,
}

#[derive(Clone, Copy, PartialEq)]
struct Use {
    kind: UseKind,
    writes: bool,
    pc: Pc,
    time: Time,
    warp: u16,
    lanes: Lanes,
}

/// One column of a group of lanes: its last write, and each warp's last read of each kind since then.
type Cell = SmallVec<[Use; 2]>;

#[derive(Default)]
pub(super) struct TensorUses {
    cells: Vec<Cell>,
    timelines: Vec<Timeline>,
}

/// The kinds of `tcgen05.fence` that a program has.
#[derive(Clone, Copy)]
pub(super) struct Fences {
    before: bool,
    after: bool,
}

impl Fences {
    pub(super) fn of(program: &Program) -> Self {
        let ops = || program.code.iter().map(|instruction| &instruction.op);
        Self {
            before: ops().any(|op| matches!(op, Op::Tcgen05(Tcgen05::FenceBefore))),
            after: ops().any(|op| matches!(op, Op::Tcgen05(Tcgen05::FenceAfter))),
        }
    }

    pub(super) fn any(self) -> bool {
        self.before || self.after
    }
}

impl Use {
    /// The time before which the instructions of its threads happen before a clock.
    fn known_to(&self, clock: &Clock) -> Time {
        self.lanes.iter().map(|lane| clock.acquired.cluster.of(Agent::Threads(self.warp), lane)).max().unwrap_or(0)
    }

    fn lane(&self) -> usize {
        self.lanes.first().unwrap_or(0)
    }
}

impl Races<'_> {
    fn timeline(&mut self, warp: u32) -> &mut Timeline {
        let timelines = &mut self.tensor_uses.timelines;
        timelines.resize_with(self.launch.grid.cluster_warps() as usize, Timeline::default);
        &mut timelines[warp as usize]
    }

    pub(super) fn use_tensor_memory(&mut self, site: Site, lanes: Lanes, area: &TensorArea) {
        let kind = match &site.instruction.op {
            Op::MoveTensor(..) if area.writes => UseKind::Store,
            Op::MoveTensor(..) => UseKind::Load,
            Op::Tcgen05(Tcgen05::Free) => UseKind::Free,
            _ => UseKind::Operation,
        };
        let new = Use { kind, writes: area.writes, pc: site.pc, time: site.time, warp: site.warp as u16, lanes };
        let cells = &mut self.tensor_uses.cells;
        cells.resize_with((self.launch.grid.cluster_blocks() * GROUPS * TmemAddress::COLUMNS) as usize, Cell::new);
        let mut earlier = SmallVec::<[(Use, u32, u32); 8]>::new();
        for group in Lanes(area.groups.into()).iter().map(|group| group as u32) {
            for column in area.columns.clone() {
                let cell = &mut cells[((area.rank * GROUPS + group) * TmemAddress::COLUMNS + column) as usize];
                for old in cell.iter().filter(|old| old.writes || new.writes) {
                    if earlier.iter().rev().all(|known| known.0 != *old) {
                        earlier.push((*old, group, column));
                    }
                }
                cell.retain(|old| !new.writes && (old.writes || (old.warp, old.kind) != (new.warp, kind)));
                cell.extend((kind != UseKind::Free).then_some(new));
            }
        }
        self.order();
        self.timeline(site.warp);
        for (old, group, column) in earlier {
            if let Some((missing, cause)) = self.missing_between(&old, &new) {
                self.add_tensor_hazard(site, [old, new], (group, column), missing, cause);
            }
        }
    }

    /// What is missing between two uses, with the instruction that hands the columns on, if that is known.
    fn missing_between(&self, old: &Use, new: &Use) -> Option<(MissingTensorOrder, Option<(Pc, Role)>)> {
        let [of_old, of_new] = [old, new].map(|usage| &self.tensor_uses.timelines[usize::from(usage.warp)]);
        let clocks = &self.order.as_ref()?.warps[usize::from(new.warp)].clocks;
        // The lanes of an aligned instruction are together, so what any of them has acquired counts.
        let clock = new
            .lanes
            .iter()
            .map(|lane| &clocks[lane])
            .max_by_key(|clock| clock.acquired.cluster.of(Agent::Threads(old.warp), old.lane()))?;
        let is_own = old.warp == new.warp;
        let known = if is_own { Time::MAX } else { old.known_to(clock) };
        let is_complete =
            |clock: &Clock| of_old.has_completed(old, clock, if is_own { known } else { old.known_to(clock) });
        let are_operations = (old.kind, new.kind) == (UseKind::Operation, UseKind::Operation);
        let release = || self.signals.arrival_before(old.warp, known).map(|pc| (pc, Role::Release));
        let is_done = is_complete(clock) || is_own && new.lanes.iter().any(|lane| is_complete(&clocks[lane]));
        match old.kind {
            _ if is_own && (is_done || are_operations) => return None,
            _ if is_done && (new.kind == UseKind::Free || !self.launch.tensor_fences.any()) => return None,
            // Operations of the tensor cores stay in order across a synchronisation that has both fences.
            _ if is_done || are_operations && known > old.time => {}
            UseKind::Operation => {
                let commit = of_old.commit_of(old);
                let mbarrier = commit.map(|(_, address)| self.launch.grid.shared_address(address));
                return Some((MissingTensorOrder::Commit { mbarrier }, commit.map(|(pc, _)| (pc, Role::Commit))));
            }
            _ if known <= old.time => return Some((MissingTensorOrder::Synchronization, None)),
            _ => {
                let are_values_used = of_old.is_used_before(old, known, false);
                return (!(is_own && are_values_used))
                    .then(|| (MissingTensorOrder::Wait { are_values_used }, release()));
            }
        }
        let Fences { before, after } = self.launch.tensor_fences;
        // A commit is a fence too.
        let is_committed = is_done && old.kind == UseKind::Operation;
        let lacks_before = !is_committed && !of_old.has_fence_between(old.time, known);
        let is_covered = |fenced: &Clock| if is_done { is_complete(fenced) } else { old.known_to(fenced) > old.time };
        let lacks_after = !of_new.at_last_fence().is_some_and(is_covered);
        let lacking = [(true, lacks_before, before), (false, lacks_after, after)].into_iter().filter(|it| it.1);
        let (is_before, _, is_elsewhere) = lacking.max_by_key(|it| it.2)?;
        let missing = MissingTensorOrder::Fence { is_before, is_consistent: is_done && !is_elsewhere };
        Some((missing, release().filter(|_| is_before)))
    }

    #[cold]
    fn add_tensor_hazard(
        &mut self,
        site: Site,
        uses @ [old, new]: [Use; 2],
        (group, column): (u32, u32),
        missing: MissingTensorOrder,
        cause: Option<(Pc, Role)>,
    ) {
        // What mends an earlier hazard mostly mends that of the deallocation too.
        if new.kind == UseKind::Free && self.tensor_races.instructions().any(|pc| pc != new.pc) {
            return;
        }
        let grid = self.launch.grid;
        let thread = |usage: Use| grid.thread_id(site.cluster, usage.warp.into(), usage.lane());
        let place = |usage: Use| {
            (
                usage.pc,
                Role::Access {
                    verb: if usage.writes { Verb::Writes } else { Verb::Reads },
                    thread: Some(thread(usage)),
                },
            )
        };
        // The edit belongs at the instruction that comes first here.
        let [first, second] = match missing {
            MissingTensorOrder::Wait { .. } | MissingTensorOrder::Fence { is_before: true, .. } => [old, new],
            MissingTensorOrder::Synchronization
                if old.kind == UseKind::Load && !self.timeline(old.warp.into()).has_waited() =>
            {
                [old, new]
            }
            _ => [new, old],
        };
        let is_race = !missing.is_tolerated() && !matches!(missing, MissingTensorOrder::Fence { .. });
        let key = if is_race && first.kind == UseKind::Operation { second.pc } else { first.pc };
        let faults = if is_race { &mut self.tensor_races } else { &mut self.pair_faults };
        faults.add(key, || PairFault {
            detail: Detail::TensorMemoryHazard(TensorMemoryHazard {
                uses: uses.map(|it| TensorMemoryUse {
                    instruction: grid.program[it.pc].op.name(),
                    thread: thread(it),
                    writes: it.writes,
                }),
                column,
                lanes: [0, TensorArea::GROUP_LANES - 1].map(|lane| group * TensorArea::GROUP_LANES + lane),
                missing,
            }),
            cluster: site.cluster,
            places: [place(first), place(second)].into_iter().chain(cause).collect(),
        });
    }
}
