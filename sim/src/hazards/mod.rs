//! The `hazards` check: races and missing waits, and reads of what nothing wrote.

mod races;
mod unwritten;

use lanescope_isa::Pc;
use rustc_hash::FxHashSet;

pub(crate) use self::races::Races;
pub(crate) use self::unwritten::Unwritten;
use crate::machine::Grid;
use crate::shadow::Taint;
use crate::{Error, Options, Report};

/// Gives the instructions that race. `replay` has the options for running blocks again, if that can be done.
pub(crate) fn report(
    races: Races,
    unwritten: Taint<Unwritten>,
    grid: &Grid,
    replay: Option<&Options>,
    report: &mut Report,
) -> Result<FxHashSet<Pc>, Error> {
    let racing = races.report(grid, replay, report)?;
    // A read that comes too early in our order sees unwritten memory, and in another order would not.
    unwritten::report(unwritten.escapes.into_sorted(), grid, |pc| racing.contains(&pc), report);
    Ok(racing)
}
