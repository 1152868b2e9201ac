//! What the cycle model says.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::text::row_name;
use super::{Location, Timeline, aligned, counted, thousands};

const MAX_ROWS: usize = 8;
/// The least share of the time, or of a line's stalls, that the text names.
const NOTABLE: f64 = 0.1;

/// An estimate of a launch's time, with warm caches.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// Of the busiest multiprocessor, like Nsight Compute's `sm__cycles_active.max`.
    pub cycles: u64,
    /// At the boost clock.
    pub microseconds: f64,
    /// The name of a pipe that is busy for most of the time, or else `latency`.
    pub bound: &'static str,
    /// Those that are used, the busiest first.
    pub pipes: Vec<Busy>,
    /// Of the machine code, in all blocks, counted once for a warp.
    pub instructions: u64,
    /// Of a thread.
    pub registers: u32,
    /// The blocks that one multiprocessor can hold.
    pub resident_blocks: u32,
    /// What keeps it from holding more: `warps`, `blocks`, `shared memory` or `registers`.
    pub occupancy_limit: &'static str,
    /// Those that get a block.
    pub multiprocessors: u32,
    /// The grid, in units of what the GPU holds at once.
    pub waves: f64,
    /// The linear indices of the blocks whose traces were replayed. Each stands for those with about as much work.
    pub sampled_blocks: Vec<u64>,
    /// For each source line, worst first.
    pub stalls: Vec<Stalls>,
    /// If no request had a bank conflict.
    pub cycles_without_conflicts: u64,
    /// For each `bank-conflict` finding, in their order. A long kernel has only the first ones, and a note says so.
    pub conflicts: Vec<Price>,
    /// Source lines that touch more of global memory than they use, worst first.
    pub uncoalesced: Vec<Uncoalesced>,
    /// If it was asked for. It is no part of the JSON report.
    #[serde(skip)]
    pub timeline: Option<Timeline>,
}

/// The use of a pipe.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Busy {
    /// As in `docs/timing.md`.
    pub name: &'static str,
    /// Of the cycles, from 0 to 1.
    pub share: f64,
}

/// How long warps wait at one source line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stalls {
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// Its instructions that wait.
    pub ptx_lines: Vec<u32>,
    /// Summed over the warps of the busiest multiprocessor.
    pub cycles: u64,
    /// The same by what they wait for.
    pub reasons: BTreeMap<&'static str, u64>,
}

/// What a bank conflict costs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Price {
    /// As in [`SharedAccess::op`](super::SharedAccess::op).
    pub op: &'static str,
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// The instructions that it was compiled to.
    pub ptx_lines: Vec<u32>,
    /// Of the launch, if only this line had no conflicts.
    pub cycles_without: u64,
}

/// The accesses of one source line to global memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Uncoalesced {
    /// As in [`SharedAccess::op`](super::SharedAccess::op).
    pub op: &'static str,
    /// The line, then those of the calls that it was inlined through.
    pub locations: Vec<Location>,
    /// The instructions that it was compiled to.
    pub ptx_lines: Vec<u32>,
    /// Warp-wide accesses, in all blocks.
    pub requests: u64,
    /// The 32-byte sectors that they touch.
    pub sectors: u64,
    /// The sectors that would hold their bytes.
    pub ideal: u64,
}

/// `barrier 61%, cp.async 20%`
fn shares<'a>(parts: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    let notable = parts.into_iter().enumerate().filter(|(index, (_, share))| *index == 0 || *share >= NOTABLE);
    notable.map(|(_, (name, share))| format!("{name} {:.0}%", 100.0 * share)).collect::<Vec<_>>().join(", ")
}

fn reasons(reasons: &BTreeMap<&str, u64>) -> String {
    let (total, mut sorted): (u64, Vec<_>) = (reasons.values().sum(), reasons.iter().collect());
    sorted.sort_by_key(|(_, cycles)| Reverse(**cycles));
    shares(sorted.into_iter().map(|(&name, &cycles)| (name, cycles as f64 / total as f64)))
}

fn stalls(timing: &Timing) -> String {
    let mut all = BTreeMap::new();
    timing
        .stalls
        .iter()
        .flat_map(|line| &line.reasons)
        .for_each(|(&name, cycles)| *all.entry(name).or_default() += cycles);
    let total: u64 = all.values().sum();
    let row = |place: String, cycles: u64, own: &BTreeMap<&str, u64>| {
        vec![place, thousands(cycles), format!("{:.0}%", 100.0 * cycles as f64 / total.max(1) as f64), reasons(own)]
    };
    let mut rows = vec![["stalls", "warp cycles", "", "waiting for"].map(String::from).into()];
    let lines = timing.stalls.iter().take(MAX_ROWS);
    rows.extend(lines.map(|line| row(row_name(&line.locations, &line.ptx_lines), line.cycles, &line.reasons)));
    rows.push(row("all lines".into(), total, &all));
    aligned(rows, |column| matches!(column, 1 | 2)) + "\n"
}

fn uncoalesced(lines: &[Uncoalesced]) -> String {
    let row = |line: &Uncoalesced| {
        let (place, ratio) = (row_name(&line.locations, &line.ptx_lines), line.sectors as f64 / line.ideal as f64);
        vec![
            place,
            line.op.into(),
            thousands(line.requests),
            thousands(line.sectors),
            thousands(line.ideal),
            format!("{ratio:.1}×"),
        ]
    };
    let mut rows = vec![["uncoalesced", "access", "requests", "sectors", "ideal", ""].map(String::from).into()];
    rows.extend(lines.iter().take(MAX_ROWS).map(row));
    rows.extend((lines.len() > MAX_ROWS).then(|| vec![counted((lines.len() - MAX_ROWS) as u64, "more line")]));
    if lines.is_empty() { String::new() } else { aligned(rows, |column| column > 1) + "\n" }
}

pub(super) fn text(timing: &Timing) -> String {
    let Timing { cycles, microseconds, bound, registers, occupancy_limit, waves, .. } = timing;
    let mut time = format!("{} cycles, {microseconds:.1} µs", thousands(*cycles));
    if timing.cycles_without_conflicts < *cycles {
        time += &format!("; {} without bank conflicts", thousands(timing.cycles_without_conflicts));
    }
    let resident = counted(timing.resident_blocks.into(), "block");
    let waves = if *waves > 1.0 { format!("{waves} waves") } else { "one wave".into() };
    let rows = [
        ("time", time),
        ("bound by", bound.to_string()),
        ("busy", shares(timing.pipes.iter().map(|pipe| (pipe.name, pipe.share)))),
        (
            "occupancy",
            format!(
                "room for {resident} a multiprocessor, limited by {occupancy_limit}; {registers} registers a thread"
            ),
        ),
        ("grid", format!("{waves} on {}", counted(timing.multiprocessors.into(), "multiprocessor"))),
    ];
    let rows = rows.map(|(name, value)| vec![name.into(), value]).into();
    uncoalesced(&timing.uncoalesced) + &stalls(timing) + &aligned(rows, |_| false) + "\n"
}
