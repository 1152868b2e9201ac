//! A timeline in the Trace Event Format, and as a chart of the HTML page.

use std::collections::{BTreeMap, BTreeSet};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::thousands;
use crate::report::exhibits::{self, Chart, Exhibits, Track};
use crate::report::timeline::{Load, Span, Timeline};

/// The most spans of the HTML page's chart.
const MAX_CHART_SPANS: usize = 40_000;

/// The format's processes, which Perfetto shows as groups of tracks.
const GROUPS: [&str; 3] = ["pipes (1 ns is 1 cycle)", "warps", "copies in flight"];
const PIPES: u32 = 1;
const WARPS: u32 = 2;
const COPIES: u32 = 3;
/// The number of the first warp's thread. Thread numbers must not be those of processes.
const FIRST_THREAD: u32 = 100;

#[derive(Serialize)]
struct Event {
    /// The phase: `M` names a track, `C` is a counter, `X` a span, and `b` and `e` are the ends of one that may overlap.
    ph: char,
    name: String,
    pid: u32,
    tid: u32,
    /// The time, in microseconds.
    ts: f64,
    #[serde(flatten)]
    extent: Option<Extent>,
    args: Arguments,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Extent {
    Whole { dur: f64 },
    End { cat: &'static str, id2: Id },
}

/// A track's number within its process.
#[derive(Serialize)]
struct Id {
    local: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Arguments {
    Name { name: String },
    Counter { percent: f32 },
    Place { block: u32, line: Option<String>, ptx_line: Option<u32> },
}

fn microseconds(cycles: u64) -> f64 {
    cycles as f64 / 1e3
}

fn percent(share: f32) -> f32 {
    (share * 100.0).round().min(100.0)
}

impl Span {
    fn event(&self, ph: char, name: String, pid: u32, at: u64, extent: Extent) -> Event {
        let (line, ptx_line) = self.place.as_ref().map(|place| (place.short_name(), place.ptx_line)).unzip();
        let args = Arguments::Place { block: self.block, line, ptx_line };
        Event { ph, name, pid, tid: FIRST_THREAD + self.warp_slot, ts: microseconds(at), extent: Some(extent), args }
    }
}

impl Timeline {
    fn slot_name(&self, warp_slot: u32) -> String {
        format!("slot {} warp {}", warp_slot / self.block_warps, warp_slot % self.block_warps)
    }

    /// Adds the timeline to the page's charts, after those of hazards.
    pub(crate) fn add_to(&self, exhibits: &mut Exhibits) {
        let mut starts: Vec<_> = self.warps.iter().chain(&self.copies).map(|span| span.cycles.start).collect();
        let cut = (starts.len() > MAX_CHART_SPANS).then(|| *starts.select_nth_unstable(MAX_CHART_SPANS).1).or(self.cut);
        exhibits.omissions.extend(cut.map(|cut| format!("Pipeline's cycles end at {}", thousands(cut))));
        let end = cut.unwrap_or(u64::MAX);

        let mut tracks = BTreeMap::new();
        let spans = self.warps.iter().map(|span| (span, false)).chain(self.copies.iter().map(|span| (span, true)));
        for (Span { warp_slot, name, place, cycles, brief_stalls, .. }, is_copy) in
            spans.filter(|(span, _)| span.cycles.start < end)
        {
            let track = tracks
                .entry(warp_slot)
                .or_insert_with(|| Track { name: self.slot_name(*warp_slot), ..Track::default() });
            let to = cycles.end.min(end);
            let ptx_line = place.as_ref().map(|at| at.ptx_line);
            let span =
                exhibits::Span(cycles.start, to, (*name).into(), ptx_line, (*brief_stalls).min(to - cycles.start));
            if is_copy { &mut track.copies } else { &mut track.spans }.push(span);
        }
        let percents = |load: &Load| {
            let shares = load.shares.iter().take(end.div_ceil(self.bin) as usize);
            (load.name, shares.map(|&share| percent(share) as u8).collect())
        };
        let chart = Chart {
            title: "Cycles of the busiest multiprocessor".into(),
            is_timed: true,
            tracks: tracks.into_values().collect(),
            loads: self.loads.iter().map(percents).collect(),
            bin: self.bin,
            ..Chart::default()
        };
        exhibits.charts.insert(exhibits.charts.partition_point(|chart| chart.hazard.is_some()), chart);
    }

    fn events(&self) -> impl Iterator<Item = Event> {
        let title = |kind: &str, pid, tid, name| Event {
            ph: 'M',
            name: kind.into(),
            pid,
            tid,
            ts: 0.0,
            extent: None,
            args: Arguments::Name { name },
        };
        let groups = (PIPES..).zip(GROUPS).map(move |(pid, name)| title("process_name", pid, pid, name.into()));
        let slots: BTreeSet<_> = self.warps.iter().map(|span| span.warp_slot).collect();
        let slots = slots
            .into_iter()
            .map(move |warp_slot| title("thread_name", WARPS, FIRST_THREAD + warp_slot, self.slot_name(warp_slot)));
        let counters = self.loads.iter().flat_map(|load| {
            (0..).zip(load.shares.iter().chain(&[0.0])).map(|(bin, share)| {
                let ts = microseconds(bin * self.bin);
                let args = Arguments::Counter { percent: percent(*share) };
                Event { ph: 'C', name: load.name.into(), pid: PIPES, tid: PIPES, ts, extent: None, args }
            })
        });
        let warps = self.warps.iter().map(|span| {
            let dur = microseconds(span.cycles.end - span.cycles.start);
            span.event('X', span.name.into(), WARPS, span.cycles.start, Extent::Whole { dur })
        });
        let copies = self.copies.iter().enumerate().flat_map(|(id, span)| {
            let end = |(ph, at)| Event {
                tid: COPIES,
                ..span.event(
                    ph,
                    self.slot_name(span.warp_slot),
                    COPIES,
                    at,
                    Extent::End { cat: span.name, id2: Id { local: id } },
                )
            };
            [('b', span.cycles.start), ('e', span.cycles.end)].map(end)
        });
        groups.chain(slots).chain(counters).chain(warps).chain(copies)
    }
}

impl Serialize for Timeline {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("displayTimeUnit", "ns")?;
        map.serialize_entry("traceEvents", &self.events().collect::<Vec<_>>())?;
        map.end()
    }
}
