//! When to give up on a kernel that does not seem to end.
//!
//! A launch makes *progress* when a cluster ends, reads a page of global memory for the first time, or writes a byte of it
//! for the first time. There is only so much of that, so an endless loop runs out of it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lanescope_isa::Pc;

use crate::machine::Grid;
use crate::render::block_name;
use crate::report::locations;
use crate::{Error, Location, Options};

pub(super) struct Limit {
    max_instructions: u64,
    patience: Option<Duration>,
    start: Instant,
    /// How often the launch has made progress.
    steps: AtomicU64,
    /// The milliseconds from its start to the last time.
    latest: AtomicU64,
}

/// A cluster's count of instructions when it last learnt of progress, and the launch's steps by then.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    instructions: u64,
    steps: u64,
}

/// Which limit a kernel has passed.
#[derive(Clone, Copy)]
pub(super) enum Excess {
    Instructions,
    Time(Duration),
}

impl Limit {
    pub(super) fn new(&Options { max_instructions, patience, .. }: &Options) -> Self {
        Self { max_instructions, patience, start: Instant::now(), steps: AtomicU64::new(0), latest: AtomicU64::new(0) }
    }

    pub(super) fn note_progress(&self) {
        if self.patience.is_some() {
            self.steps.fetch_add(1, Relaxed);
            self.latest.fetch_max(self.start.elapsed().as_millis() as u64, Relaxed);
        }
    }

    /// The limit that a cluster has passed, if any, after so many instructions in all.
    pub(super) fn of_cluster(&self, allowance: &mut Allowance, instructions: u64) -> Option<Excess> {
        let steps = self.steps.load(Relaxed);
        if steps != allowance.steps {
            *allowance = Allowance { instructions, steps };
            return None;
        }
        if instructions - allowance.instructions > self.max_instructions {
            return Some(Excess::Instructions);
        }
        let idle = self.start.elapsed().saturating_sub(Duration::from_millis(self.latest.load(Relaxed)));
        self.patience.filter(|&patience| idle > patience).map(Excess::Time)
    }

    /// Clusters that wait for each other's turns grow old together, so they have a limit together. `waited` is what their
    /// idle epochs count as.
    pub(super) fn of_residents(&self, waited: u64, instructions: impl FnOnce() -> u64) -> Option<Excess> {
        let is_over =
            waited > self.max_instructions || self.patience.is_none() && instructions() / 4 > self.max_instructions;
        is_over.then_some(Excess::Instructions)
    }

    pub(super) fn error(&self, excess: Excess, grid: &Grid, (block, pc): ([u32; 3], Option<Pc>)) -> Error {
        let place = pc.and_then(|pc| locations(grid.program, pc, None).pop()).map_or("its end".into(), |at| match at {
            Location { file: Some(file), line: Some(line), ptx_line, .. } => {
                format!("{file}:{line} (PTX line {ptx_line})")
            }
            _ => at.short_name(),
        });
        let why = match excess {
            Excess::Instructions => format!("has used up the limit of {} warp instructions", self.max_instructions),
            Excess::Time(limit) => format!("no block has ended or touched new memory for {} s", limit.as_secs()),
        };
        Error::Limit(format!("the kernel does not seem to end: {} is at {place}, and {why}", block_name(block)))
    }
}
