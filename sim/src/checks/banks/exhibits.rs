//! Requests for the HTML page: the worst of some instructions of each source line.

use std::cmp::Reverse;

use lanescope_isa::Pc;

use super::Worst;
use super::advice::{ROW_BYTES, RegionPlan};
use crate::machine::Grid;
use crate::render::counted;
use crate::report::exhibits::{Exhibits, Layout, Occasion, Request, Tile};
use crate::swizzle::Relayout;

const MAX_LINES: usize = 64;
const MAX_OF_A_LINE: usize = 8;

/// The instructions of one source line.
pub(super) struct Line<'a> {
    /// Its position in the report's table.
    pub(super) position: usize,
    pub(super) finding: Option<usize>,
    /// The requests, with the plan for each one's region.
    pub(super) requests: Vec<(Pc, &'a Worst, Option<&'a RegionPlan>)>,
}

pub(super) fn add(grid: &Grid, lines: Vec<Line>, exhibits: &mut Exhibits) {
    if let more @ 1.. = lines.len().saturating_sub(MAX_LINES) {
        exhibits.omissions.push(format!("Banks has no request of the {} that fare best", counted(more as u64, "line")));
    }
    for Line { position, finding, mut requests } in lines.into_iter().take(MAX_LINES) {
        requests.sort_by_key(|(_, worst, _)| Reverse(worst.excess));
        for (pc, Worst { cluster, warp, request, .. }, plan) in requests.into_iter().take(MAX_OF_A_LINE) {
            let first = request.addresses[request.lanes.first().unwrap_or(0)];
            let variable = || grid.variable_start(first);
            let (start, pitch) = plan.map_or_else(|| (variable(), pitch(request)), |plan| (plan.start, plan.pitch));
            let layout = |change: Option<Relayout>| {
                let mut moved = request.clone();
                moved.addresses = request.addresses.map(|at| change.map_or(at, |change| change.apply(start, at)));
                let wavefronts = moved.wavefronts().into_iter().map(|lanes| lanes.0).collect();
                Layout { change, addresses: moved.addresses, wavefronts }
            };
            let changes = plan.into_iter().flat_map(|plan| &plan.moves).copied().map(Some);
            exhibits.requests.push(Request {
                occasion: Occasion {
                    ptx_line: grid.program[pc].origin.line.0,
                    who: grid.warp_id(*cluster, *warp).to_string(),
                    finding,
                },
                line: position,
                bytes: request.bytes,
                ideal: request.cost().1,
                tile: Tile { name: grid.shared_address(start).to_string(), start, pitch },
                advice: plan.map(|plan| plan.advice),
                layouts: [None].into_iter().chain(changes).map(layout).collect(),
            });
        }
    }
}

/// The distance between most neighbouring lanes, if they walk down a column. Otherwise a row of banks.
fn pitch(request: &lanescope_layout::banks::Request) -> u32 {
    let starts: Vec<_> = request.lanes.iter().map(|lane| request.addresses[lane]).collect();
    let distances: Vec<_> = starts.windows(2).map(|pair| pair[0].abs_diff(pair[1])).collect();
    let is_usual = |distance: u32| 2 * distances.iter().filter(|&&other| other == distance).count() > distances.len();
    let is_row = |distance: u32| distance >= ROW_BYTES / 2 && distance.is_multiple_of(request.bytes.max(4));
    distances.iter().copied().find(|&distance| is_row(distance) && is_usual(distance)).unwrap_or(ROW_BYTES)
}
