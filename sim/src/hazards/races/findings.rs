//! From conflicts to findings: one for each cause, with the way out.

use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::{Pc, Space};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Races;
use super::conflict::{Conflict, Copy, Party};
use super::pipeline::{Gap, Wait};
use super::record::Use;
use crate::machine::{Grid, name_of};
use crate::report::{Line, counted, locate};
use crate::{Finding, Kind, Report};

/// Conflicts that have one of these in common have one cause.
#[derive(PartialEq, Eq, Hash)]
enum Clue<'a> {
    /// A line that races on a variable or a buffer, within a block or between blocks.
    Race(Line<'a>, String, bool),
    /// A wait that does not cover what it should.
    ShortWait(Line<'a>),
    /// A line that no wait comes before, or after.
    NoWait(Line<'a>),
    /// A line that only a barrier would order.
    NoBarrier(Line<'a>),
}

fn clues<'a>(grid: &Grid<'a>, conflict: &Conflict) -> [Clue<'a>; 2] {
    let line = |pc| Line::of(grid.program, pc);
    conflict.parties.map(|party| match conflict.copy.map(|copy| copy.gap) {
        None => Clue::Race(line(party.pc), memory_name(grid, conflict), conflict.is_between_blocks()),
        Some(Gap::Count(wait) | Gap::Commit(wait)) => Clue::ShortWait(line(wait.pc)),
        Some(Gap::Wait) => Clue::NoWait(line(party.pc)),
        Some(Gap::Barrier(_) | Gap::Overwrite) => Clue::NoBarrier(line(party.pc)),
    })
}

pub(super) fn place_name(grid: &Grid, conflict: &Conflict) -> String {
    match conflict.space {
        Space::Shared => grid.shared_name(conflict.address as u32),
        _ => grid.global_name(conflict.address),
    }
}

/// The variable or the buffer.
fn memory_name(grid: &Grid, conflict: &Conflict) -> String {
    place_name(grid, conflict).split(['+', '[']).next().unwrap_or_default().into()
}

/// The lower, the better a conflict stands for its cause.
fn rank(conflict: &Conflict) -> impl Ord {
    let [a, b] = conflict.parties;
    let gap = conflict.copy.map(|copy| (copy.gap == Gap::Overwrite, a.how.writes() && b.how.writes()));
    (gap, conflict.needed_count(), a.warp == b.warp && a.block == b.block, a.block.max(b.block))
}

impl Races<'_> {
    /// Those that are in a conflict.
    pub(in crate::hazards) fn instructions(&self) -> FxHashSet<Pc> {
        self.conflicts.all.iter().flat_map(|conflict| conflict.parties.map(|party| party.pc)).collect()
    }

    pub(in crate::hazards) fn report(self, grid: &Grid, report: &mut Report) {
        let all = &self.conflicts.all;
        let (mut causes, mut first_with) = (UnionFind::new(all.len()), FxHashMap::default());
        for (index, conflict) in all.iter().enumerate() {
            for clue in clues(grid, conflict) {
                causes.union(index, *first_with.entry(clue).or_insert(index));
            }
        }
        let mut groups = FxHashMap::<usize, Vec<&Conflict>>::default();
        causes
            .into_labeling()
            .into_iter()
            .zip(all)
            .for_each(|(cause, conflict)| groups.entry(cause).or_default().push(conflict));
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.iter_mut().for_each(|group| group.sort_by_key(|conflict| rank(conflict)));
        groups.sort_by_key(|group| (group[0].parties.map(|party| party.pc), group[0].address));
        if let Some(exhibits) = &mut report.exhibits {
            let examples: Vec<_> = groups.iter().map(|group| group[0]).collect();
            self.stories.add(grid, &examples, report.findings.len(), exhibits);
        }
        report.findings.extend(groups.iter().map(|group| finding(grid, group)));
        if self.common.wrote_read_only.load(Relaxed) {
            let note = "the kernel writes a buffer through a pointer that its code does not show, so races of reads of \
                        that buffer were not looked for";
            report.notes.push(note.into());
        }
    }
}

fn finding(grid: &Grid, group: &[&Conflict]) -> Finding {
    let (mut finding, places) = match group[0].copy {
        Some(copy) => hazard(grid, group[0], copy),
        None => race(grid, group[0]),
    };
    finding.count = group.iter().map(|conflict| conflict.count).sum();
    let further =
        group.iter().flat_map(|conflict| conflict.parties).map(|party| (party.pc, format!("also {}", verb(party))));
    locate(grid.program, &mut finding, places, further);
    finding
}

pub(super) fn verb(party: Party) -> &'static str {
    match party.how {
        Use::CopyTo => "copies",
        Use::Update => "updates",
        how if how.writes() => "writes",
        _ => "reads",
    }
}

/// `block (0,0,0), warp 1, lane 3 writes`
fn doing(grid: &Grid, party: Party) -> (Pc, String) {
    (party.pc, format!("{}, lane {} {}", grid.warp_name(party.block, party.warp), party.lane, verb(party)))
}

fn race(grid: &Grid, conflict: &Conflict) -> (Finding, Vec<(Pc, String)>) {
    // The later line comes first, since the synchronisation belongs before it.
    let mut parties = conflict.parties;
    parties.sort_by_key(|party| std::cmp::Reverse(party.pc));
    let [this, other] = parties;
    let [name, other_name] = parties.map(|party| name_of(&grid.program[party.pc].op));
    let (whose, help) = if this.block != other.block {
        let help = match (
            this.how.writes() && other.how.writes() || this.pc > other.pc && this.how.writes(),
            conflict.is_signalled,
        ) {
            (_, true) => {
                "the access comes after its block's last fence: move it, and a barrier, before the `__threadfence()`"
            }
            (true, _) => {
                "give each block its own elements, combine them with atomics, or take a lock with `__threadfence()` \
                 before its release"
            }
            (false, _) => {
                "the writer needs `__threadfence()` and then an atomic that the reader waits for; or use a \
                 second launch"
            }
        };
        ("block", help)
    } else if this.pc == other.pc {
        (
            if this.warp == other.warp { "lane" } else { "warp" },
            "give each thread its own address, let only one write, or use an atomic",
        )
    } else if this.warp != other.warp {
        ("warp", "put a `__syncthreads()` between the two")
    } else {
        ("lane", "put a `__syncwarp()` between the two; the lanes of a warp need not run in step")
    };
    let kind = if this.how.is_copy() || other.how.is_copy() { Kind::AsyncHazard } else { Kind::Race };
    let message = format!("this {name} races with another {whose}'s {other_name} on `{}`", memory_name(grid, conflict));
    let mut finding = Finding::new(kind, message);
    let [a, b] = parties.map(|party| match conflict.is_between_blocks() {
        true => grid.block_name(party.block),
        false => grid.thread_name(party.warp, party.lane),
    });
    let what = if this.how.writes() && other.how.writes() { "both write" } else { "both touch" };
    finding.notes.push(format!("{a} and {b} {what} {}, and nothing orders them", place_name(grid, conflict)));
    finding.help = Some(help.into());
    (finding, parties.map(|party| doing(grid, party)).into())
}

/// `groups 2-3`, of those that a thread had committed at a wait and that the wait leaves in flight.
fn in_flight(Wait { committed, allowed, .. }: Wait) -> String {
    match committed.saturating_sub(allowed)..committed {
        groups if groups.is_empty() => "no group".into(),
        groups if groups.len() == 1 => format!("group {}", groups.start),
        groups => format!("groups {}-{}", groups.start, groups.end - 1),
    }
}

fn hazard(grid: &Grid, conflict: &Conflict, Copy { party, group, gap, source }: Copy) -> (Finding, Vec<(Pc, String)>) {
    let (copy, other) = (conflict.parties[party], conflict.parties[1 - party]);
    let name = name_of(&grid.program[other.pc].op);
    let is_alone = (copy.warp, copy.lane) == (other.warp, other.lane);
    let early = format!(
        "this {name} {} bytes whose cp.async may still be in flight",
        if other.how.writes() { "writes" } else { "reads" }
    );
    let (message, wait, help) = match gap {
        Gap::Count(wait) => {
            let needed = wait.committed - 1 - group;
            let more = counted((wait.allowed - needed).into(), "more group");
            (
                early,
                Some(wait),
                format!("wait with `cp.async.wait_group {needed}`, or commit {more} before the wait, even if empty"),
            )
        }
        Gap::Commit(wait) => (
            early,
            Some(wait),
            "a wait covers only committed copies: add `cp.async.commit_group` after the copy".into(),
        ),
        Gap::Wait => {
            let barrier = if is_alone { "" } else { " and a `__syncthreads()`" };
            let commit = "end the copy's group with `cp.async.commit_group`";
            (early, None, format!("{commit}, and put a `cp.async.wait_group`{barrier} before the {name}"))
        }
        Gap::Barrier(wait) => (
            format!("this {name} does not wait for another thread's cp.async"),
            Some(wait),
            format!(
                "a wait covers only its own thread's copies: put a `__syncthreads()` after the wait, before the {name}"
            ),
        ),
        Gap::Overwrite => (
            format!("this cp.async may overwrite bytes before another thread's {name} is done with them"),
            None,
            format!("put a `__syncthreads()` between the {name} and the copy, or copy into another stage"),
        ),
    };
    let mut finding = Finding::new(Kind::AsyncHazard, message);
    let (place, thread) = (place_name(grid, conflict), grid.thread_name(copy.warp, copy.lane));
    let what = source.map(|source| format!("{} to ", grid.global_name(source))).unwrap_or_default();
    let what = if copy.how == Use::CopyFrom {
        format!("from {place}")
    } else if what.is_empty() {
        format!("to {place}")
    } else {
        what + &place
    };
    finding.notes.push(match gap {
        Gap::Commit(_) => format!("{thread} copies {what}, and has committed no group since"),
        _ => format!("{thread} copies {what} in its group {group}, counting from 0"),
    });
    finding.notes.extend(wait.map(|wait| {
        format!(
            "at the wait it has committed {}, and `wait_group {}` leaves {} in flight",
            counted(wait.committed.into(), "group"),
            wait.allowed,
            in_flight(wait)
        )
    }));
    finding.help = Some(help);
    let mut places = vec![doing(grid, other), doing(grid, copy)];
    if gap == Gap::Overwrite {
        places.reverse();
    }
    places.extend(wait.map(|wait| (wait.pc, "the wait".into())));
    (finding, places)
}
