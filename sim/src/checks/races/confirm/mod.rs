//! Runs the clusters of a conflict again, to see whether it matters.
//!
//! A racing load is an error when its value reaches an output, an address or a branch. Which loads race is known only
//! after the run, so a second run taints just those. Two unordered writes of the same value are an error when the values
//! are equal only on these inputs, so the second run also computes what they would write on other data.

mod loads;
mod other_data;

use lanescope_isa::{Language, Space};

use self::loads::RacingLoadSource;
use self::other_data::OtherData;
use super::conflict::{Confirmation, Conflict};
use crate::machine::Grid;
use crate::schedule::replay;
use crate::shadow::marks::{Escape, Marks, Source, Taint};
use crate::{Error, Options};

/// A value that depends on several racing loads is tainted by only one of them. Each further run leaves out the loads
/// that are confirmed, and so can confirm more.
const MAX_RUNS: usize = 3;

/// What has become of a conflict.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Harmless,
    /// The replay could not decide whether the conflict matters.
    Undecided,
    /// The conflict matters. If the evidence is a loaded value, this has the place where the value escapes.
    Confirmed(Option<Escape>),
}

/// Whether the conflict is Triton storing a replicated tile: several threads hold the same element, and one instruction
/// stores all of them to shared memory. Triton takes the values to be equal, though a fused reduction may round them
/// differently.
fn stores_replicated_tile(grid: &Grid, Conflict { sides: [first, second], space, .. }: &Conflict) -> bool {
    grid.program.language == Language::Triton
        && *space == Space::Shared
        && first.pc == second.pc
        && !first.kind.is_copy()
}

/// Decides for each conflict whether it matters. `causes` has a label for each conflict, which the conflicts of one
/// finding share. Without `options` nothing can be replayed, and every racing load counts as confirmed.
pub(super) fn confirm(
    grid: &Grid,
    options: Option<&Options>,
    conflicts: &mut [Conflict],
    causes: &[usize],
) -> Result<Vec<Outcome>, Error> {
    for conflict in conflicts.iter_mut().filter(|conflict| stores_replicated_tile(grid, conflict)) {
        conflict.confirmation = Confirmation::NotNeeded;
    }
    let first = |conflict: &Conflict| match conflict.confirmation {
        _ if stores_replicated_tile(grid, conflict) => Outcome::Harmless,
        Confirmation::NotNeeded => Outcome::Confirmed(None),
        Confirmation::Loads { .. } if options.is_none() => Outcome::Confirmed(None),
        _ => Outcome::Undecided,
    };
    let mut outcomes: Vec<_> = conflicts.iter().map(first).collect();
    let Some(options) = options else { return Ok(outcomes) };
    confirm_equal_writes(grid, options, conflicts, &mut outcomes)?;
    for _ in 0..MAX_RUNS {
        if !confirm_loads(grid, options, conflicts, causes, &mut outcomes)? {
            break;
        }
    }
    Ok(outcomes)
}

fn confirm_equal_writes(
    grid: &Grid,
    options: &Options,
    conflicts: &mut [Conflict],
    outcomes: &mut [Outcome],
) -> Result<(), Error> {
    let pairs = |conflict: &Conflict| {
        if let Confirmation::EqualWrites(pairs) = &conflict.confirmation { pairs.concat() } else { Vec::new() }
    };
    let writers: Vec<_> = conflicts.iter().flat_map(pairs).flat_map(|pair| pair.sides).collect();
    if writers.is_empty() {
        return Ok(());
    }
    let watched_writes = other_data::watched_writes(&writers);
    let clusters = writers.iter().map(|side| side.cluster).collect();
    let Some(shadow) = replay(grid, options, clusters, Marks::observer(grid, OtherData::new(grid, &watched_writes)))?
    else {
        return Ok(());
    };
    for (conflict, outcome) in conflicts
        .iter_mut()
        .zip(outcomes)
        .filter(|(conflict, _)| matches!(conflict.confirmation, Confirmation::EqualWrites(_)))
    {
        *outcome = Outcome::Harmless;
        if let Some(pair) = pairs(conflict).into_iter().find(|pair| shadow.domain.rules.would_differ(pair)) {
            conflict.sides = pair.sides;
            conflict.address = pair.cell + u64::from(pair.bytes.trailing_zeros());
            *outcome = Outcome::Confirmed(None);
        }
    }
    Ok(())
}

/// Replays once with the undecided racing loads tainted, and returns whether that confirmed any.
fn confirm_loads(
    grid: &Grid,
    options: &Options,
    conflicts: &mut [Conflict],
    causes: &[usize],
    outcomes: &mut [Outcome],
) -> Result<bool, Error> {
    // A write that races with a copy in flight does not decide its cause, because a read that comes too early explains
    // the cause better.
    let overwrites_copy = |conflict: &Conflict| conflict.copy.is_some() && conflict.both_write();
    let decides_cause =
        |&index: &usize| matches!(outcomes[index], Outcome::Confirmed(_)) && !overwrites_copy(&conflicts[index]);
    let decided_causes: Vec<_> = (0..conflicts.len()).filter(decides_cause).map(|index| causes[index]).collect();
    let is_undecided = |&index: &usize| {
        matches!(conflicts[index].confirmation, Confirmation::Loads { .. }) && !decided_causes.contains(&causes[index])
    };
    let undecided: Vec<_> = (0..conflicts.len()).filter(is_undecided).collect();
    if undecided.is_empty() {
        return Ok(false);
    }
    let index = loads::index(undecided.iter().map(|&index| (index, &conflicts[index].confirmation)));
    let observer = Marks::observer(grid, Taint::new(RacingLoadSource::new(&index)));
    let Some(shadow) = replay(grid, options, index.keys().copied().collect(), observer)? else {
        for index in undecided {
            outcomes[index] = Outcome::Confirmed(None);
        }
        return Ok(false);
    };
    let escapes = shadow.domain.rules.escapes.into_sorted();
    for index in undecided {
        let conflict = &mut conflicts[index];
        let is_own = |escape: &&Escape| escape.first_read.source == Source::Numbered(index as u32);
        let reader = &mut conflict.sides[usize::from(!conflict.sides[0].kind.reads_data())];
        let named = escapes.iter().filter(is_own).find(|escape| escape.first_read.pc == reader.pc);
        outcomes[index] = match (named.or(escapes.iter().find(is_own)), &conflict.confirmation) {
            (Some(escape), _) => {
                // The load that was recorded may have replaced the record of an earlier one.
                reader.pc = escape.first_read.pc;
                Outcome::Confirmed(Some(*escape))
            }
            (None, Confirmation::Loads { is_partial: true, .. }) => Outcome::Undecided,
            (None, _) => Outcome::Harmless,
        };
    }
    Ok(!escapes.is_empty())
}
