//! What the cycle model says, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::row_name;
use crate::render::{aligned, counted, thousands};
use crate::{Timing, Uncoalesced};

const MAX_ROWS: usize = 8;
/// The least share of the time, or of a line's stalls, that the text names.
const NOTABLE: f64 = 0.1;

/// `barrier 61%, cp.async 20%`
fn shares<'a>(parts: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    let notable = parts.into_iter().enumerate().filter(|(index, (_, share))| *index == 0 || *share >= NOTABLE);
    notable.map(|(_, (name, share))| format!("{name} {:.0}%", 100.0 * share)).collect::<Vec<_>>().join(", ")
}

fn reasons(reasons: &BTreeMap<&str, u64>) -> String {
    let total: u64 = reasons.values().sum();
    let mut sorted: Vec<_> = reasons.iter().collect();
    sorted.sort_by_key(|(_, cycles)| Reverse(**cycles));
    shares(sorted.into_iter().map(|(&name, &cycles)| (name, cycles as f64 / total as f64)))
}

fn stalls(timing: &Timing) -> String {
    let mut all = BTreeMap::<&str, u64>::new();
    for (&name, &cycles) in timing.stalls.iter().flat_map(|line| &line.reasons) {
        *all.entry(name).or_default() += cycles;
    }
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
        let ratio = line.sectors as f64 / line.ideal as f64;
        vec![
            row_name(&line.locations, &line.ptx_lines),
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
