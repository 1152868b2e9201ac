//! The `hazards` check: races and missing waits, and reads of what nothing wrote.

mod races;
mod unwritten;

use lanescope_isa::Pc;
use rustc_hash::FxHashSet;

pub(crate) use self::races::Races;
pub(crate) use self::unwritten::Unwritten;
use crate::Report;
use crate::machine::Grid;

/// Gives the instructions that race.
pub(crate) fn report(races: Races, unwritten: Unwritten, grid: &Grid, report: &mut Report) -> FxHashSet<Pc> {
    // A read that comes too early in our order sees unwritten memory, and in another order would not.
    let racing = races.instructions();
    races.report(grid, report);
    unwritten.report(grid, |pc| racing.contains(&pc), report);
    racing
}
