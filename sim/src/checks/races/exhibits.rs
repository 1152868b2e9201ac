//! Charts for the HTML page: each conflict among the steps of its clusters.

use super::conflict::{Conflict, Side};
use super::findings::{address, verb};
use super::history::History;
use crate::detail::{Role, WarpId};
use crate::machine::Grid;
use crate::render::{block_name, counted};
use crate::report::exhibits::{Access, Chart, Hazard, Span, Track};
use crate::{Location, Report};

const MAX_CHARTS: usize = 12;
/// The number of steps that a chart shows before and after a conflict.
const CONTEXT: u64 = 24;
/// The number of steps in the chart without a conflict.
const PLAIN_STEPS: u64 = 200;
/// The example of a race between clusters is mostly from the first clusters, so their histories are always kept.
const FIRST_CLUSTERS: u64 = 16;
const MAX_HISTORIES: usize = 64;

/// The histories of the clusters that have ended.
#[derive(Default)]
pub(super) struct Histories<'a>(Vec<History<'a>>);

impl<'a> Histories<'a> {
    pub(super) fn offer(&mut self, grid: &Grid, history: History<'a>) {
        let is_notable = history.has_conflict || history.exited_blocks < grid.cluster_blocks();
        if history.cluster < FIRST_CLUSTERS || is_notable && self.0.len() < MAX_HISTORIES {
            self.0.push(history);
        }
    }

    fn of(&self, cluster: u64) -> Option<&History<'a>> {
        self.0.iter().find(|history| history.cluster == cluster)
    }

    /// Adds a chart for each conflict, and one of a whole cluster. The conflicts' findings are the next ones of the report.
    pub(super) fn add(&self, grid: &Grid, conflicts: &[&Conflict], report: &mut Report) {
        let first = report.findings.len();
        let stop = self.stop(grid, report);
        let Some(exhibits) = &mut report.exhibits else { return };
        let charts = conflicts.iter().zip(first..).map(|(conflict, finding)| self.chart(grid, conflict, finding));
        exhibits.charts.extend(charts.take(MAX_CHARTS));
        if let more @ 1.. = conflicts.len().saturating_sub(MAX_CHARTS) {
            exhibits.omissions.push(format!("Pipeline leaves out {}", counted(more as u64, "hazard")));
        }
        let Some(history) = stop.map(|(_, history)| history).or(self.0.iter().min_by_key(|history| history.cluster))
        else {
            return;
        };
        let [start, end] = history.steps();
        let is_one_block = grid.cluster_blocks() == 1;
        let block = block_name(grid.block_coordinates(history.cluster, 0));
        let cluster = if is_one_block { block } else { format!("the cluster of {block}") };
        let name =
            |warp| if is_one_block { format!("warp {warp}") } else { grid.warp_id(history.cluster, warp).to_string() };
        // The chart shows the last steps, because in a run that stops early those matter most.
        let steps = [start.max(end.saturating_sub(PLAIN_STEPS)), end + 1];
        if steps[0] > 0 {
            exhibits
                .omissions
                .push(format!("Pipeline has the last {} of the {end} steps of {cluster}", end - steps[0]));
        }
        exhibits.charts.push(Chart {
            title: format!("Program order of {cluster}{}", if stop.is_some() { ", where the run stopped" } else { "" }),
            tracks: history.tracks(grid, steps, name),
            stop: stop.map(|(finding, _)| finding),
            ..Chart::default()
        });
    }

    /// The first finding that names a cluster which has not run to its end, and that cluster's history.
    fn stop(&self, grid: &Grid, report: &Report) -> Option<(usize, &History<'a>)> {
        let unfinished = |place: &Location| {
            let (Role::Warps { block, .. } | Role::Lanes { warp: WarpId { block, .. }, .. }) = place.role.as_ref()?
            else {
                return None;
            };
            self.of(grid.cluster_of(*block).0).filter(|history| history.exited_blocks < grid.cluster_blocks())
        };
        let mut findings = report.findings.iter().enumerate();
        findings.find_map(|(index, finding)| Some((index, finding.locations.iter().find_map(unfinished)?)))
    }

    fn chart(&self, grid: &Grid, conflict: &Conflict, finding: usize) -> Chart {
        let step = |side: Side| self.of(side.cluster)?.step(side.warp, side.time, side.pc);
        let sides = conflict.sides;
        let known = sides.map(step);
        let [low, high] =
            [known.iter().flatten().min(), known.iter().flatten().max()].map(|step| step.copied().unwrap_or(0));
        let mut tracks: Vec<Track> = Vec::new();
        let mut access = |index: usize| {
            let side = sides[index];
            let name = grid.warp_id(side.cluster, side.warp).to_string();
            let ptx_line = grid.program[side.pc].origin.line.0;
            if let Some(history) = self.of(side.cluster).filter(|_| known[index].is_some())
                && tracks.iter().all(|track| track.name != name)
            {
                let steps = [low.saturating_sub(CONTEXT), (high + CONTEXT).min(history.steps()[1]) + 1];
                tracks.extend(history.tracks(grid, steps, |warp| grid.warp_id(side.cluster, warp).to_string()));
            }
            let step = known[index].unwrap_or(low + 2 * index as u64);
            let track = known[index].and(tracks.iter().position(|track| track.name == name)).unwrap_or_else(|| {
                let alone = Span(step, step + 1, grid.program[side.pc].op.name().into(), Some(ptx_line), 0);
                tracks.push(Track {
                    name: format!("{name}: this access only"),
                    spans: vec![alone],
                    ..Track::default()
                });
                tracks.len() - 1
            });
            Access { track, step, ptx_line, label: format!("lane {} {}", side.lane, verb(side)) }
        };
        let hazard = Hazard { finding, place: address(grid, conflict).to_string(), accesses: [access(0), access(1)] };
        Chart {
            title: format!("Program order around {}", hazard.place),
            tracks,
            hazard: Some(hazard),
            ..Chart::default()
        }
    }
}
