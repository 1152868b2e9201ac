//! Runs the clusters of a conflict again, to see whether it matters.
//!
//! A racing load is an error when its value reaches an output, an address or a branch. Which loads race is known only
//! after the run, so a second run taints just those. Two unordered writes of the same value are an error when the values
//! are equal only on these inputs, so the second run also computes what they would write on other data.

mod loads;
mod other_data;

use lanescope_isa::{Language, Space};

use self::loads::RacingSource;
use self::other_data::OtherData;
use super::conflict::{Confirmation, Conflict};
use crate::events::Observer;
use crate::machine::Grid;
use crate::shadow::marks::{Escape, Marks, Source, Taint};
use crate::{Error, Options, schedule};

/// A value that several racing loads reach names only one of them. Each further run finds more, without those before.
const MAX_RUNS: usize = 3;

/// What has become of a conflict.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Harmless,
    /// It could not be decided.
    Open,
    /// It matters. It has where a loaded value escapes, if that is what shows it.
    Confirmed(Option<Escape>),
}

/// Gives the observer, if all clusters have run to their end.
fn replay<O: Observer>(
    grid: &Grid,
    options: &Options,
    mut clusters: Vec<u64>,
    mut observer: O,
) -> Result<Option<O>, Error> {
    // Clusters that synchronise with others cannot run without them.
    let mut accesses = grid.program.code.iter().filter_map(|instruction| instruction.op.access());
    let depends_on_others = accesses
        .any(|access| access.order.is_strong() && matches!(access.address.space, Space::Global | Space::Generic));
    clusters.sort_unstable();
    clusters.dedup();
    let grid = Grid { selected: (!depends_on_others).then_some(&clusters), ..*grid };
    let options = Options { waiting: None, ..*options };
    let run = || grid.try_out(|grid| schedule::run(grid, &options, &mut observer));
    match grid.journal.rewound(grid.global, run) {
        Ok(outcome) => Ok(outcome.complete.then_some(observer)),
        Err(Error::Limit(_)) => Ok(None),
        Err(other) => Err(other),
    }
}

/// Whether one instruction of Triton's compiler stores the copies of a tile that several threads have to shared memory.
/// It takes them to be equal, though a fused reduction may round them differently.
fn stores_copies(grid: &Grid, Conflict { sides: [first, second], space, .. }: &Conflict) -> bool {
    grid.program.language == Language::Triton
        && *space == Space::Shared
        && first.pc == second.pc
        && !first.kind.is_copy()
}

/// `causes` has a number for each conflict, which those of one finding share. Without `options` nothing can be run, and
/// every racing load counts.
pub(super) fn confirm(
    grid: &Grid,
    options: Option<&Options>,
    conflicts: &mut [Conflict],
    causes: &[usize],
) -> Result<Vec<Outcome>, Error> {
    for conflict in conflicts.iter_mut().filter(|conflict| stores_copies(grid, conflict)) {
        conflict.confirmation = Confirmation::Given;
    }
    let first = |conflict: &Conflict| match conflict.confirmation {
        _ if stores_copies(grid, conflict) => Outcome::Harmless,
        Confirmation::Given => Outcome::Confirmed(None),
        Confirmation::Loads { .. } if options.is_none() => Outcome::Confirmed(None),
        _ => Outcome::Open,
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
    let (wanted, clusters) = (other_data::wanted(&writers), writers.iter().map(|side| side.cluster).collect());
    let Some(shadow) = replay(grid, options, clusters, Marks::observer(grid, OtherData::new(grid, &wanted)))? else {
        return Ok(());
    };
    for (conflict, outcome) in
        conflicts.iter_mut().zip(outcomes).filter(|it| matches!(it.0.confirmation, Confirmation::EqualWrites(_)))
    {
        *outcome = Outcome::Harmless;
        if let Some(pair) = pairs(conflict).into_iter().find(|pair| shadow.domain.rules.would_differ(pair)) {
            (conflict.sides, conflict.address) = (pair.sides, pair.cell + u64::from(pair.bytes.trailing_zeros()));
            *outcome = Outcome::Confirmed(None);
        }
    }
    Ok(())
}

/// Says whether it has confirmed any.
fn confirm_loads(
    grid: &Grid,
    options: &Options,
    conflicts: &mut [Conflict],
    causes: &[usize],
    outcomes: &mut [Outcome],
) -> Result<bool, Error> {
    // A write that meets a copy in flight does not settle its cause: a read that comes too early explains it better.
    let overwrites_copy = |it: &Conflict| it.copy.is_some() && it.both_write();
    let settles =
        |&index: &usize| matches!(outcomes[index], Outcome::Confirmed(_)) && !overwrites_copy(&conflicts[index]);
    let settled: Vec<_> = (0..conflicts.len()).filter(settles).map(|index| causes[index]).collect();
    let is_open = |&index: &usize| {
        matches!(conflicts[index].confirmation, Confirmation::Loads { .. }) && !settled.contains(&causes[index])
    };
    let open: Vec<_> = (0..conflicts.len()).filter(is_open).collect();
    if open.is_empty() {
        return Ok(false);
    }
    let index = loads::index(open.iter().map(|&index| (index, &conflicts[index].confirmation)));
    let observer = Marks::observer(grid, Taint::new(RacingSource::new(&index)));
    let Some(shadow) = replay(grid, options, index.keys().copied().collect(), observer)? else {
        open.into_iter().for_each(|index| outcomes[index] = Outcome::Confirmed(None));
        return Ok(false);
    };
    let escapes = shadow.domain.rules.escapes.into_sorted();
    for index in open {
        let conflict = &mut conflicts[index];
        let is_own = |escape: &&Escape| escape.first_read.source == Source::Numbered(index as u32);
        let reader = &mut conflict.sides[usize::from(!conflict.sides[0].kind.reads_data())];
        let named = escapes.iter().filter(is_own).find(|escape| escape.first_read.pc == reader.pc);
        outcomes[index] = match (named.or(escapes.iter().find(is_own)), &conflict.confirmation) {
            (Some(escape), _) => {
                // The load that was recorded may stand for an earlier one.
                reader.pc = escape.first_read.pc;
                Outcome::Confirmed(Some(*escape))
            }
            (None, Confirmation::Loads { is_partial: true, .. }) => Outcome::Open,
            (None, _) => Outcome::Harmless,
        };
    }
    Ok(!escapes.is_empty())
}
