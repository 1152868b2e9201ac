//! A multiprocessor's instruction cache. It starts a launch empty.

use lanescope_isa::Speeds;

use super::profile::Cycles;

const INSTRUCTIONS_PER_LINE: u32 = 8;

pub(super) struct InstructionCache<'a> {
    speeds: &'a Speeds,
    /// The cycles for each instruction of straight-line code that misses.
    interval: f32,
    /// The cycles for a jump to an instruction that misses.
    latency: Cycles,
    /// The latest fetch of each line of code.
    lines: Vec<Option<Fetch>>,
    fetch_count: u64,
}

#[derive(Clone, Copy)]
struct Fetch {
    /// The number of fetches up to and including this one. The cache evicts lines in the order of their fetches.
    number: u64,
    arrival: Cycles,
}

impl<'a> InstructionCache<'a> {
    pub(super) fn new(speeds: &'a Speeds, active_fraction: f64) -> Self {
        let interval = speeds.fetch + speeds.fetch_contention * active_fraction as f32;
        let latency = f64::from(speeds.fetch_latency) + f64::from(speeds.jump_contention) * active_fraction;
        Self { speeds, interval, latency, lines: Vec::new(), fetch_count: 0 }
    }

    /// The arrival time of a line of code, if the line is still in the cache.
    fn cached_arrival(&self, line: usize) -> Option<Cycles> {
        let fetch = (*self.lines.get(line)?)?;
        let instructions_since = (self.fetch_count - fetch.number) * u64::from(INSTRUCTIONS_PER_LINE);
        (instructions_since as f32 <= self.speeds.cached_instructions).then_some(fetch.arrival)
    }

    /// The arrival time of the instruction at `address`, which a warp needs `now`, after the one at `previous_address`.
    pub(super) fn fetch(&mut self, address: u32, previous_address: u32, now: Cycles) -> Cycles {
        let line = (address / INSTRUCTIONS_PER_LINE) as usize;
        if let Some(arrival) = self.cached_arrival(line) {
            return arrival;
        }
        // Straight-line code is prefetched, so a line shortly after a cached one arrives sooner than a jump's target.
        let latency = self.latency;
        let previous_line = (previous_address / INSTRUCTIONS_PER_LINE) as usize;
        let instructions_ahead = line.saturating_sub(previous_line) as u32 * INSTRUCTIONS_PER_LINE;
        let prefetched = match self.cached_arrival(previous_line) {
            Some(previous) if instructions_ahead > 0 => {
                previous.max(now - latency) + f64::from(instructions_ahead as f32 * self.interval)
            }
            _ => Cycles::MAX,
        };
        let arrival = if address == 0 { now } else { prefetched.min(now + latency) };
        self.fetch_count += 1;
        self.lines.resize(self.lines.len().max(line + 1), None);
        self.lines[line] = Some(Fetch { number: self.fetch_count, arrival });
        arrival
    }
}
