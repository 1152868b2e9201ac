//! Charts for the HTML page: each conflict among the steps of its blocks.

use super::conflict::{Conflict, Party};
use super::findings::{place_name, verb};
use super::history::History;
use crate::machine::Grid;
use crate::report::counted;
use crate::report::exhibits::{Access, Chart, Exhibits, Hazard, Span, Track};
use crate::report::name_of;

const MAX_CHARTS: usize = 12;
/// The steps before and after a conflict, and those of a chart without one.
const CONTEXT: u64 = 24;
const PLAIN_STEPS: u64 = 200;
/// A race between blocks is mostly shown on the first ones, and their histories are kept in case.
const FIRST_BLOCKS: u64 = 16;
const MAX_STORIES: usize = 64;

/// The histories of the blocks that have ended.
#[derive(Default)]
pub(super) struct Histories<'a>(Vec<History<'a>>);

impl<'a> Histories<'a> {
    pub(super) fn offer(&mut self, history: History<'a>) {
        if history.block < FIRST_BLOCKS || history.has_conflict && self.0.len() < MAX_STORIES {
            self.0.push(history);
        }
    }

    fn of(&self, block: u64) -> Option<&History<'a>> {
        self.0.iter().find(|history| history.block == block)
    }

    /// `conflicts` are those of the findings from the position `first` on.
    pub(super) fn add(&self, grid: &Grid, conflicts: &[&Conflict], first: usize, exhibits: &mut Exhibits) {
        let charts = conflicts.iter().zip(first..).map(|(conflict, finding)| self.chart(grid, conflict, finding));
        exhibits.charts.extend(charts.take(MAX_CHARTS));
        if let more @ 1.. = conflicts.len().saturating_sub(MAX_CHARTS) {
            exhibits.omissions.push(format!("Pipeline leaves out {}", counted(more as u64, "hazard")));
        }
        if let Some(history) = self.of(0) {
            let ([start, end], block) = (history.steps(), grid.block_name(0));
            // A run that stops early is of interest where it does.
            let steps = [start.max(end.saturating_sub(PLAIN_STEPS)), end + 1];
            if steps[0] > 0 {
                exhibits
                    .omissions
                    .push(format!("Pipeline has the last {} of the {end} steps of {block}", end - steps[0]));
            }
            let tracks = history.tracks(grid.program, steps).collect();
            exhibits.charts.push(Chart { title: format!("Program order of {block}"), tracks, ..Chart::default() });
        }
    }

    fn chart(&self, grid: &Grid, conflict: &Conflict, finding: usize) -> Chart {
        let step = |party: Party| self.of(party.block)?.step(party.warp, party.time, party.pc);
        let (parties, known) = (conflict.parties, conflict.parties.map(step));
        let [low, high] = [known.iter().flatten().min(), known.iter().flatten().max()].map(|it| it.map_or(0, |&it| it));
        let mut tracks: Vec<Track> = Vec::new();
        let mut access = |index: usize| {
            let (party, block) = (parties[index], grid.block_name(parties[index].block));
            let (name, ptx_line) = (grid.warp_name(party.block, party.warp), grid.program[party.pc].origin.line.0);
            if let Some(history) = self.of(party.block).filter(|_| known[index].is_some())
                && tracks.iter().all(|track| track.name != name)
            {
                let steps = [low.saturating_sub(CONTEXT), (high + CONTEXT).min(history.steps()[1]) + 1];
                let named = |track: Track| Track { name: format!("{block}, {}", track.name), ..track };
                tracks.extend(history.tracks(grid.program, steps).map(named));
            }
            let step = known[index].unwrap_or(low + 2 * index as u64);
            let track = known[index].and(tracks.iter().position(|track| track.name == name)).unwrap_or_else(|| {
                let alone = Span(step, step + 1, name_of(&grid.program[party.pc].op).into(), Some(ptx_line));
                tracks.push(Track {
                    name: format!("{name}: this access only"),
                    spans: vec![alone],
                    copies: Vec::new(),
                });
                tracks.len() - 1
            });
            Access { track, step, ptx_line, label: format!("lane {} {}", party.lane, verb(party)) }
        };
        let hazard = Hazard { finding, place: place_name(grid, conflict), accesses: [access(0), access(1)] };
        Chart {
            title: format!("Program order around {}", hazard.place),
            tracks,
            hazard: Some(hazard),
            ..Chart::default()
        }
    }
}
