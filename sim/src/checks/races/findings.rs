//! From conflicts to findings: one for each cause, with the way out.

use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::{Language, Pc, Space};
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Races;
use super::confirm::{Outcome, confirm};
use super::conflict::{Conflict, Copy, Missing, Party, Proof};
use super::pipeline::{MissingWait, Wait};
use super::record::Use;
use crate::machine::Grid;
use crate::report::name_of;
use crate::report::{Line, counted, locate, locations};
use crate::shadow::{Escape, Sink};
use crate::{Error, Finding, Kind, Location, Options, Report};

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
        Some(MissingWait::Count(wait) | MissingWait::Commit(wait)) => Clue::ShortWait(line(wait.pc)),
        Some(MissingWait::Wait) => Clue::NoWait(line(party.pc)),
        Some(MissingWait::Barrier(_) | MissingWait::Overwrite) => Clue::NoBarrier(line(party.pc)),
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
    let gap = conflict.copy.map(|copy| (copy.gap == MissingWait::Overwrite, conflict.both_write()));
    (gap, conflict.needed_count(), a.warp == b.warp && a.block == b.block, a.block.max(b.block))
}

/// A number for each conflict, which those of one cause share.
fn causes(grid: &Grid, all: &[Conflict]) -> Vec<usize> {
    let (mut causes, mut first_with) = (UnionFind::new(all.len()), FxHashMap::default());
    for (index, conflict) in all.iter().enumerate() {
        for clue in clues(grid, conflict) {
            causes.union(index, *first_with.entry(clue).or_insert(index));
        }
    }
    causes.into_labeling()
}

impl Races<'_> {
    /// Gives the instructions that are in a conflict, if any conflict is a finding.
    pub(super) fn report(
        mut self,
        grid: &Grid,
        replay: Option<&Options>,
        report: &mut Report,
    ) -> Result<FxHashSet<Pc>, Error> {
        let all = &mut self.conflicts.all;
        let causes = causes(grid, all);
        // In a run that has stopped, a value may not have got to where it matters.
        let outcomes = confirm(grid, replay.filter(|_| report.complete), all, &causes)?;
        let mut groups = FxHashMap::<usize, Vec<(&Conflict, Outcome)>>::default();
        for ((conflict, outcome), cause) in all.iter().zip(outcomes).zip(causes) {
            if matches!(outcome, Outcome::Confirmed(_)) || !matches!(conflict.proof, Proof::EqualWrites(_)) {
                groups.entry(cause).or_default().push((conflict, outcome));
            } else if matches!(outcome, Outcome::Open) && report.complete {
                report.leave_unchecked(crate::Gap::UnconfirmedRaces);
            }
        }
        let is_confirmed = |outcome: &Outcome| matches!(outcome, Outcome::Confirmed(_));
        let (mut groups, others): (Vec<_>, Vec<_>) =
            groups.into_values().partition(|group| group.iter().any(|(_, outcome)| is_confirmed(outcome)));
        if others.iter().flatten().any(|(_, outcome)| matches!(outcome, Outcome::Open)) {
            report.leave_unchecked(crate::Gap::UnconfirmedRaces);
        }
        for group in &mut groups {
            group.sort_by_key(|(conflict, outcome)| (!is_confirmed(outcome), rank(conflict)));
        }
        groups.sort_by_key(|group| (group[0].0.parties.map(|party| party.pc), group[0].0.address));
        if let Some(exhibits) = &mut report.exhibits {
            let examples: Vec<_> = groups.iter().map(|group| group[0].0).collect();
            self.histories.add(grid, &examples, report.findings.len(), exhibits);
        }
        report.findings.extend(groups.iter().map(|group| finding(grid, group)));
        if self.common.wrote_read_only.load(Relaxed) {
            report.leave_unchecked(crate::Gap::HiddenWriter);
        }
        if self.conflicts.has_missed {
            report.leave_unchecked(crate::Gap::ForgottenAccesses);
        }
        let racing = groups.iter().chain(others.iter().filter(|_| !groups.is_empty())).flatten();
        Ok(racing.flat_map(|(conflict, _)| conflict.parties.map(|party| party.pc)).collect())
    }
}

fn finding(grid: &Grid, group: &[(&Conflict, Outcome)]) -> Finding {
    let (example, outcome) = group[0];
    let (mut finding, places) = match example.copy {
        Some(copy) => hazard(grid, example, copy),
        None => race(grid, example),
    };
    if let Outcome::Confirmed(Some(Escape { sink, pc, .. })) = outcome {
        let what = match sink {
            Sink::Output(address) => grid.global_name(address),
            Sink::Print => "what is printed".into(),
            Sink::Address => "an address".into(),
            Sink::Branch => "a branch".into(),
        };
        let place = locations(grid.program, pc, None).last().map(Location::short_name).unwrap_or_default();
        finding.notes.push(format!("the value that is read reaches {what}, at {place}"));
    } else if matches!(example.proof, Proof::EqualWrites(_)) {
        finding.notes.push("their values are equal on these inputs, but come from different elements".into());
    }
    finding.count = group.iter().map(|(conflict, _)| conflict.count).sum();
    let parties = group.iter().flat_map(|(conflict, _)| conflict.parties);
    locate(grid.program, &mut finding, places, parties.map(|party| (party.pc, format!("also {}", verb(party)))));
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

/// The way out of a race. `this` is the later of the two in the code.
fn race_help(grid: &Grid, conflict: &Conflict, [this, other]: [Party; 2]) -> &'static str {
    let is_triton = grid.program.language == Language::Triton;
    let is_volatile = this.how.is_volatile_data() || other.how.is_volatile_data();
    let overwrites = conflict.both_write() || this.pc > other.pc && this.how.writes();
    match conflict.missing {
        Missing::Coherence => {
            "read it with a plain load: `__ldg` and `const __restrict__` promise that the kernel never writes the data"
        }
        Missing::Scope if is_triton => "use `scope=\"gpu\"`, since `\"cta\"` covers only one program",
        Missing::Scope => "give both the scope of the device, since that of a block does not include other blocks",
        Missing::Acquire if is_triton => "give the atomic that is waited for `sem=\"acquire\"`",
        Missing::Acquire => {
            "the flag is seen but not acquired: put a `__threadfence()` after the wait, or make that read an acquire"
        }
        Missing::Release if conflict.parties[0].how.is_copy() => {
            "the copy is still in flight: wait for it with `cp.async.wait_group` before the `__threadfence()`"
        }
        Missing::Release if is_triton => {
            "put the access, and a `tl.debug_barrier()`, before the atomic that releases it"
        }
        Missing::Release => {
            "the access comes after its block's last fence: move it, and a barrier, before the `__threadfence()`"
        }
        Missing::Anything if conflict.is_between_blocks() => match (is_triton, overwrites) {
            (true, _) => "give each program its own elements, or combine them with `tl.atomic_add` or under a lock",
            (_, true) => {
                "give each block its own elements, combine them with atomics, or take a lock with `__threadfence()` \
                 after its acquisition and before its release"
            }
            (_, false) => {
                "the writer needs `__threadfence()` and then an atomic, and the reader has to wait for that and then \
                 fence too; or use a second launch"
            }
        },
        Missing::Anything if this.pc == other.pc && is_triton => "give each element of the tile an address of its own",
        Missing::Anything if this.pc == other.pc => {
            "give each thread its own address, let only one write, or use an atomic"
        }
        Missing::Anything if is_triton => "put a `tl.debug_barrier()` between the two",
        Missing::Anything => match (this.warp != other.warp, is_volatile) {
            (true, false) => "put a `__syncthreads()` between the two",
            (true, true) => "put a `__syncthreads()` between the two; `volatile` orders nothing",
            (false, false) => "put a `__syncwarp()` between the two; the lanes of a warp need not run in step",
            (false, true) => {
                "put a `__syncwarp()` between the two; `volatile` does not keep the lanes of a warp in step"
            }
        },
    }
}

fn race(grid: &Grid, conflict: &Conflict) -> (Finding, Vec<(Pc, String)>) {
    // The later line comes first, since the synchronisation belongs before it.
    let mut parties = conflict.parties;
    parties.sort_by_key(|party| (party.how != Use::ReadOnly, std::cmp::Reverse(party.pc)));
    let [this, other] = parties;
    let [name, other_name] = parties.map(|party| name_of(&grid.program[party.pc].op));
    let (memory, place) = (memory_name(grid, conflict), place_name(grid, conflict));
    let whose = match (this.block != other.block, this.warp != other.warp) {
        (true, _) => "block",
        (_, true) => "warp",
        _ => "lane",
    };
    let [a, b] = parties.map(|party| match conflict.is_between_blocks() {
        true => grid.block_name(party.block),
        false => grid.thread_name(party.warp, party.lane),
    });
    let what = if conflict.both_write() { "both write" } else { "both touch" };
    let (message, note) = match conflict.missing {
        Missing::Coherence => (
            format!("this {name} reads `{memory}` through the read-only cache, and the kernel writes it"),
            format!("{b} writes {place}, and no barrier makes the `ld.global.nc` of {a} see that"),
        ),
        missing => {
            let why =
                if missing == Missing::Scope { "the scope of one leaves out the other" } else { "nothing orders them" };
            let message = format!("this {name} races with another {whose}'s {other_name} on `{memory}`");
            (message, format!("{a} and {b} {what} {place}, and {why}"))
        }
    };
    let is_async = (this.how.is_copy() || other.how.is_copy()) && conflict.missing != Missing::Coherence;
    let mut finding = Finding::new(if is_async { Kind::AsyncHazard } else { Kind::Race }, message);
    finding.notes.push(note);
    finding.help = Some(race_help(grid, conflict, parties).into());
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
        MissingWait::Count(wait) => {
            let needed = wait.committed - 1 - group;
            let more = counted((wait.allowed - needed).into(), "more group");
            (
                early,
                Some(wait),
                format!("wait with `cp.async.wait_group {needed}`, or commit {more} before the wait, even if empty"),
            )
        }
        MissingWait::Commit(wait) => (
            early,
            Some(wait),
            "a wait covers only committed copies: add `cp.async.commit_group` after the copy".into(),
        ),
        MissingWait::Wait => {
            let barrier = if is_alone { "" } else { " and a `__syncthreads()`" };
            let commit = "end the copy's group with `cp.async.commit_group`";
            (early, None, format!("{commit}, and put a `cp.async.wait_group`{barrier} before the {name}"))
        }
        MissingWait::Barrier(wait) => (
            format!("this {name} does not wait for another thread's cp.async"),
            Some(wait),
            format!(
                "a wait covers only its own thread's copies: put a `__syncthreads()` after the wait, before the {name}"
            ),
        ),
        MissingWait::Overwrite => (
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
        MissingWait::Commit(_) => format!("{thread} copies {what}, and has committed no group since"),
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
    if gap == MissingWait::Overwrite {
        places.reverse();
    }
    places.extend(wait.map(|wait| (wait.pc, "the wait".into())));
    (finding, places)
}
