//! A multiprocessor's caches of instructions and of parameters. Both are empty at a launch.

use lanescope_isa::Speeds;
use rustc_hash::FxHashMap;

use super::ledger::Time;

/// Instructions in a line.
const LINE: u32 = 8;

pub(super) struct Fetcher<'a> {
    speeds: &'a Speeds,
    /// For each line that was fetched: how many had been by then, and when it came.
    lines: Vec<Option<(u64, Time)>>,
    fetched: u64,
    parameters: FxHashMap<u32, Time>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(speeds: &'a Speeds) -> Self {
        Self { speeds, lines: Vec::new(), fetched: 0, parameters: FxHashMap::default() }
    }

    fn held(&self, line: usize) -> Option<Time> {
        let (number, came) = (*self.lines.get(line)?)?;
        (((self.fetched - number) * u64::from(LINE)) as f32 <= self.speeds.cached_instructions).then_some(came)
    }

    /// When an instruction is there, which a warp wants now after another. Straight code is fetched ahead.
    pub(super) fn instruction(&mut self, address: u32, before: u32, now: Time) -> Time {
        let (line, before) = ((address / LINE) as usize, (before / LINE) as usize);
        self.held(line).unwrap_or_else(|| {
            let (latency, lines) = (f64::from(self.speeds.fetch_latency), line.saturating_sub(before) as u32);
            let streamed = self.held(before).filter(|_| lines > 0);
            let streamed =
                streamed.map(|came| came.max(now - latency) + f64::from((lines * LINE) as f32 * self.speeds.fetch));
            let came = if address == 0 { now } else { streamed.unwrap_or(Time::MAX).min(now + latency) };
            self.fetched += 1;
            self.lines.resize(self.lines.len().max(line + 1), None);
            self.lines[line] = Some((self.fetched, came));
            came
        })
    }

    /// When a line of the parameters is there.
    pub(super) fn parameter(&mut self, line: u32, now: Time) -> Time {
        *self.parameters.entry(line).or_insert(now + f64::from(self.speeds.constant_miss))
    }
}
