//! From conflicts to findings, with one finding for each cause.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::Queue;
use lanescope_isa::{Pc, Space};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Races;
use super::confirm::{Outcome, confirm};
use super::conflict::{Awaited, Confirmation, Conflict, Side};
use super::record::AccessKind;
use crate::detail::{
    AsyncHazard, AwaitedBy, Evidence, GroupWait, InstructionAt, MissingWait, NamedAddress, Race, RacingAccess, Role,
    SurplusBytes, Verb,
};
use crate::machine::Grid;
use crate::report::{SourceLine, finding_locations};
use crate::{Detail, Error, Finding, Gap, Options, Report};

/// Conflicts that have a key in common have the same cause.
#[derive(PartialEq, Eq, Hash)]
enum CauseKey<'a> {
    /// A line that races on a variable or a buffer.
    Race { line: SourceLine<'a>, variable: Option<String>, is_between_clusters: bool },
    /// A wait that does not cover what it should.
    ShortWait(SourceLine<'a>),
    /// Accesses that no wait comes before. One wait mends them all.
    NoWait,
    /// A line that only a barrier would order.
    NoBarrier(SourceLine<'a>),
    /// A wait that covers only its own thread's copies. One barrier after it mends all accesses that rely on it.
    NoBarrierAfter(SourceLine<'a>),
    /// An arrival that should be a `tcgen05.commit`, which would cover all that the tensor cores read.
    NoCommit(SourceLine<'a>),
}

fn cause_keys<'a>(grid: &Grid<'a>, conflict: &Conflict) -> impl Iterator<Item = CauseKey<'a>> {
    let line = |pc| SourceLine::of(grid.program, pc);
    let bare_wait = conflict.copy.filter(|copy| copy.is_per_lane() && copy.missing == MissingWait::BarrierAfterWait);
    let bare_wait = bare_wait.and_then(|copy| copy.wait).map(|wait| CauseKey::NoBarrierAfter(line(wait.pc)));
    let sides = conflict.sides.map(|side| match conflict.copy.map(|copy| (copy.missing, copy.wait)) {
        None => CauseKey::Race {
            line: line(side.pc),
            variable: address(grid, conflict).variable().map(String::from),
            is_between_clusters: conflict.is_between_clusters(),
        },
        _ if conflict.copy.is_some_and(|copy| !copy.is_per_lane()) => CauseKey::NoBarrier(line(side.pc)),
        Some((MissingWait::BarrierAfterWait | MissingWait::BarrierBeforeCopy, _)) => CauseKey::NoBarrier(line(side.pc)),
        Some((_, Some(wait))) => CauseKey::ShortWait(line(wait.pc)),
        Some((_, None)) => CauseKey::NoWait,
    });
    let of_tensor_cores = conflict.copy.filter(|copy| matches!(copy.awaited, Awaited::Group(Queue::TensorCore)));
    let arrival = of_tensor_cores.and_then(|copy| copy.release).map(|pc| CauseKey::NoCommit(line(pc)));
    sides.into_iter().chain(bare_wait).chain(arrival)
}

pub(super) fn address(grid: &Grid, conflict: &Conflict) -> NamedAddress {
    match conflict.space {
        Space::Shared => grid.shared_address(conflict.address as u32),
        _ => grid.global_address(conflict.address),
    }
}

/// A sort key by which the best example of a cause comes first.
fn rank(conflict: &Conflict) -> impl Ord {
    let [a, b] = conflict.sides;
    let copy = conflict
        .copy
        .map(|copy| (!copy.has_culprit(), copy.missing == MissingWait::BarrierBeforeCopy, conflict.both_write()));
    (copy, conflict.needed_count(), a.warp == b.warp && a.cluster == b.cluster, a.cluster.max(b.cluster))
}

/// A label for each conflict, which the conflicts of one cause share.
fn causes(grid: &Grid, all: &[Conflict]) -> Vec<usize> {
    let mut causes = UnionFind::new(all.len());
    let mut first_with = FxHashMap::default();
    for (index, conflict) in all.iter().enumerate() {
        for key in cause_keys(grid, conflict) {
            causes.union(index, *first_with.entry(key).or_insert(index));
        }
    }
    causes.into_labeling()
}

impl Races<'_> {
    /// Adds the findings to the report. If there are any, returns all instructions that are in a conflict.
    pub(super) fn report(
        mut self,
        grid: &Grid,
        replay: Option<&Options>,
        report: &mut Report,
    ) -> Result<FxHashSet<Pc>, Error> {
        let all = &mut self.conflicts.all;
        let causes = causes(grid, all);
        // In a run that has stopped early, a racing value may not have reached the place where it matters.
        let outcomes = confirm(grid, replay.filter(|_| report.complete), all, &causes)?;
        let is_confirmed = |outcome: &Outcome| matches!(outcome, Outcome::Confirmed(_));
        let mut groups = FxHashMap::<usize, Vec<(&Conflict, Outcome)>>::default();
        for ((conflict, outcome), cause) in all.iter().zip(outcomes).zip(causes) {
            if is_confirmed(&outcome) || !matches!(conflict.confirmation, Confirmation::EqualWrites(_)) {
                groups.entry(cause).or_default().push((conflict, outcome));
            } else if matches!(outcome, Outcome::Undecided) && report.complete {
                report.leave_unchecked(Gap::UnconfirmedRaces);
            }
        }
        let (mut groups, others): (Vec<_>, Vec<_>) =
            groups.into_values().partition(|group| group.iter().any(|(_, outcome)| is_confirmed(outcome)));
        if others.iter().flatten().any(|(_, outcome)| matches!(outcome, Outcome::Undecided)) {
            report.leave_unchecked(Gap::UnconfirmedRaces);
        }
        for group in &mut groups {
            group.sort_by_key(|(conflict, outcome)| (!is_confirmed(outcome), rank(conflict)));
        }
        groups.sort_by_key(|group| (group[0].0.sides.map(|side| side.pc), group[0].0.address));
        let examples: Vec<_> = groups.iter().map(|group| group[0].0).collect();
        self.histories.add(grid, &examples, report);
        report.findings.extend(groups.iter().map(|group| finding(grid, group)));
        if self.launch.wrote_read_only.load(Relaxed) {
            report.leave_unchecked(Gap::HiddenWriter);
        }
        if self.conflicts.has_missed {
            report.leave_unchecked(Gap::ForgottenAccesses);
        }
        let racing = groups.iter().chain(others.iter().filter(|_| !groups.is_empty())).flatten();
        let mut racing: FxHashSet<_> = racing.flat_map(|(conflict, _)| conflict.sides.map(|side| side.pc)).collect();
        racing.extend(self.tensor_races.instructions().flat_map(|pc| grid.program.with_routine(pc)));
        report.findings.extend(self.tensor_races.into_findings(grid.program, |_| false));
        if grid.program.uses_tensor_memory && !self.launch.tensor_fences.any() {
            report
                .notes
                .push("the kernel has no `tcgen05.fence`, so only its waits for tensor memory were checked".into());
        }
        // An access that races is not fenced either, and its peer need not be running. The race says more.
        report.findings.extend(self.pair_faults.into_findings(grid.program, |pc| racing.contains(&pc)));
        Ok(racing)
    }
}

pub(super) fn verb(side: Side) -> Verb {
    match side.kind {
        AccessKind::CopyTo => Verb::Copies,
        AccessKind::ReadModifyWrite => Verb::Updates,
        kind if kind.writes() => Verb::Writes,
        _ => Verb::Reads,
    }
}

fn awaited_by(grid: &Grid, awaited: Awaited) -> AwaitedBy {
    match awaited {
        Awaited::Group(Queue::Copies) => AwaitedBy::CopyGroup,
        Awaited::Group(Queue::BulkReads) => AwaitedBy::BulkGroupRead,
        Awaited::Group(Queue::Bulk) => AwaitedBy::BulkGroup,
        Awaited::Group(Queue::Products) => AwaitedBy::ProductGroup,
        Awaited::Group(Queue::TensorCore) => AwaitedBy::TensorCoreCommit,
        Awaited::Phase(address, surplus) => AwaitedBy::Mbarrier {
            address: grid.shared_address(address),
            surplus: surplus.map(|surplus| SurplusBytes { expected: surplus.expected, brought: surplus.brought }),
        },
    }
}

/// The finding of conflicts that have one cause. The first of them is its example.
fn finding(grid: &Grid, group: &[(&Conflict, Outcome)]) -> Finding {
    let (example, outcome) = group[0];
    let evidence = match (outcome, &example.confirmation) {
        (Outcome::Confirmed(Some(escape)), _) => {
            Some(Evidence::ValueIsUsed { effect: escape.effect(grid), at: InstructionAt::new(grid.program, escape.pc) })
        }
        (_, Confirmation::EqualWrites(_)) => Some(Evidence::EqualByChance),
        _ => None,
    };
    let access = |index: usize| {
        let side = example.sides[index];
        RacingAccess {
            instruction: grid.program[side.pc].op.name(),
            ptx_line: grid.program[side.pc].origin.line.0,
            thread: grid.thread_id(side.cluster, side.warp, side.lane),
            verb: verb(side),
            is_volatile: side.kind.is_volatile_data(),
            is_asynchronous: side.is_asynchronous,
            ran_first: index == 0,
        }
    };
    let address = address(grid, example);
    let mut order = [0, 1];
    let detail = if let Some(copy) = example.copy {
        order.sort_by_key(|&index| (index == copy.side) != (copy.missing == MissingWait::BarrierBeforeCopy));
        Detail::AsyncHazard(AsyncHazard {
            address,
            access: access(1 - copy.side),
            copy: access(copy.side),
            source: copy.source.map(|source| grid.global_address(source)),
            awaited_by: awaited_by(grid, copy.awaited),
            group: copy.group,
            has_commit: copy.has_commit,
            missing: copy.missing,
            wait: copy.wait.map(|wait| GroupWait { committed: wait.committed, pending: wait.pending }),
            evidence,
        })
    } else {
        // The later line comes first, since the synchronisation belongs before it.
        order.sort_by_key(|&index| {
            (example.sides[index].kind != AccessKind::ReadOnly, Reverse(example.sides[index].pc))
        });
        let is_between_clusters = example.is_between_clusters();
        Detail::Race(Race {
            address,
            accesses: order.map(access),
            is_between_clusters,
            is_in_shared_memory: example.space == Space::Shared,
            missing: example.missing,
            evidence,
        })
    };

    let place = |index: usize| {
        let RacingAccess { verb, thread, .. } = access(index);
        (example.sides[index].pc, Role::Access { verb, thread: Some(thread) })
    };
    let wait = example.copy.and_then(|copy| copy.wait).map(|wait| (wait.pc, Role::Wait));
    let release = example.copy.and_then(|copy| copy.release).map(|pc| (pc, Role::Release));
    let expectation = match example.copy.map(|copy| copy.awaited) {
        Some(Awaited::Phase(_, Some(surplus))) => Some((surplus.expected_at, Role::Expectation)),
        _ => None,
    };
    let places = expectation.into_iter().chain(release).chain(order.into_iter().map(place)).chain(wait).collect();
    let sides = group.iter().flat_map(|(conflict, _)| conflict.sides);
    let further = sides.map(|side| (side.pc, Role::Access { verb: verb(side), thread: None }));
    let locations = finding_locations(grid.program, places, further);
    let count = group.iter().map(|(conflict, _)| conflict.count).sum();
    Finding { count, ..Finding::in_language(grid.program.language, detail, locations) }
}
