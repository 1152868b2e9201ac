//! The requests that the HTML page draws: for each source line, the worst request of each of its worst instructions.

use std::cmp::Reverse;

use lanescope_isa::Pc;

use super::WorstSample;
use super::advice::{BANK_ROW_BYTES, RegionPlan};
use crate::machine::Grid;
use crate::render::counted;
use crate::report::exhibits::{Exhibits, Layout, Occurrence, Request, Tile};
use crate::swizzle::Relayout;

const MAX_LINES: usize = 64;
const MAX_REQUESTS_PER_LINE: usize = 8;
/// The lanes of an `ldmatrix` go on to another matrix after so many rows.
const ROWS_OF_A_MATRIX: usize = 8;

/// The instructions of one source line.
pub(super) struct Line<'a> {
    /// The line's index in the report's `shared_lines`.
    pub(super) position: usize,
    pub(super) finding: Option<usize>,
    /// Each instruction with its worst request, and the plan for its region.
    pub(super) requests: Vec<(Pc, &'a WorstSample, Option<&'a RegionPlan>)>,
}

pub(super) fn add(grid: &Grid, lines: Vec<Line>, exhibits: &mut Exhibits) {
    if let more @ 1.. = lines.len().saturating_sub(MAX_LINES) {
        exhibits.omissions.push(format!("Banks has no request of the {} that fare best", counted(more as u64, "line")));
    }
    for Line { position, finding, mut requests } in lines.into_iter().take(MAX_LINES) {
        requests.sort_by_key(|(_, worst, _)| Reverse(worst.excess));
        // Under a swizzle, the rows of one column may be evenly spaced by chance.
        let guesses = requests.iter().map(|(_, worst, _)| guess_pitch(&worst.request));
        let pitch =
            guesses.reduce(|one, other| if one == other { one } else { BANK_ROW_BYTES }).unwrap_or(BANK_ROW_BYTES);
        for (pc, WorstSample { cluster, warp, request, .. }, plan) in requests.into_iter().take(MAX_REQUESTS_PER_LINE) {
            let first = request.addresses[request.lanes.first().unwrap_or(0)];
            let (start, pitch) = match plan {
                Some(plan) => (plan.start, plan.pitch),
                None => (grid.variable_start(first), pitch),
            };
            let layout = |change: Option<Relayout>| {
                let mut moved = request.clone();
                moved.addresses = request.addresses.map(|at| change.map_or(at, |change| change.apply(start, at)));
                let wavefronts = moved.wavefronts().into_iter().map(|lanes| lanes.0).collect();
                Layout { change, addresses: moved.addresses, wavefronts }
            };
            let changes = plan.into_iter().flat_map(|plan| &plan.relayouts).copied().map(Some);
            exhibits.requests.push(Request {
                occurrence: Occurrence {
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

/// Guesses the pitch of the array that a request accesses. Lanes with adjoining addresses are in one row. If the rows
/// are evenly spaced, that is the pitch. Otherwise, as under a swizzle, it is taken to be one row of banks.
fn guess_pitch(request: &lanescope_layout::banks::Request) -> u32 {
    let addresses: Vec<_> = request.lanes.iter().map(|lane| request.addresses[lane]).collect();
    let rows = addresses.chunk_by(|&one, &next| next.wrapping_sub(one) <= request.bytes);
    let starts: Vec<_> = rows.map(|row| row[0]).collect();
    let neighbours = starts.chunks(ROWS_OF_A_MATRIX).flat_map(|matrix| matrix.windows(2));
    let mut distances = neighbours.map(|pair| pair[0].abs_diff(pair[1]));
    let is_row = |distance: &u32| *distance >= BANK_ROW_BYTES / 2 && distance.is_multiple_of(request.bytes.max(4));
    distances.next().filter(is_row).filter(|&first| distances.all(|other| other == first)).unwrap_or(BANK_ROW_BYTES)
}
