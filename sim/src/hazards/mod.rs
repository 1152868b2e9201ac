//! The `hazards` check: races and missing waits, and reads of what nothing wrote.

mod races;
mod unwritten;

use lanescope_isa::{Pc, Program};

pub(crate) use self::races::Races;
pub(crate) use self::unwritten::Unwritten;
use crate::Report;
use crate::machine::{Grid, name_of};
use crate::report::locations;

/// The most further lines that a finding shows.
const MAX_FURTHER_LINES: usize = 4;

pub(crate) fn report(races: Races, unwritten: Unwritten, grid: &Grid, report: &mut Report) {
    // A read that comes too early in our order sees unwritten memory, and in another order would not.
    let racing = races.instructions();
    races.report(grid, report);
    unwritten.report(grid, |pc| racing.contains(&pc), report);
}

/// What users take for one place: the line of their own source. Without line information, all instructions of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Line<'a> {
    Source(&'a str, u32),
    Unknown(&'static str),
}

impl<'a> Line<'a> {
    fn of(program: &'a Program, pc: Pc) -> Self {
        let own = program.source_lines(program[pc].origin).last();
        own.map_or(Self::Unknown(name_of(&program[pc].op)), |at| Self::Source(at.file, at.line))
    }
}

/// Gives a finding its places, and then those of the `further` instructions that lie on other lines.
fn locate(
    program: &Program,
    finding: &mut crate::Finding,
    places: Vec<(Pc, String)>,
    further: impl IntoIterator<Item = (Pc, String)>,
) {
    let (most, mut shown) = (places.len() + MAX_FURTHER_LINES, places);
    for (pc, label) in further {
        if shown.len() < most && shown.iter().all(|(other, _)| Line::of(program, *other) != Line::of(program, pc)) {
            shown.push((pc, label));
        }
    }
    finding.locations = shown.into_iter().flat_map(|(pc, label)| locations(program, pc, Some(label))).collect();
}
