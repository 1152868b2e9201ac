//! When to give up on a kernel that does not seem to end.
//!
//! A launch makes *progress* when a cluster ends, reads a page of global memory for the first time, or writes a byte of
//! global memory for the first time. A launch can do each only finitely often, so an endless loop stops making
//! progress.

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
    /// The number of times that the launch has made progress.
    progress_count: AtomicU64,
    /// The milliseconds from `start` to the latest progress.
    last_progress_millis: AtomicU64,
}

/// A cluster's count of instructions and the launch's count of progress, when the cluster last saw progress.
#[derive(Clone, Copy, Default)]
pub(super) struct LastProgress {
    instructions: u64,
    progress_count: u64,
}

/// The limit that a kernel has exceeded.
#[derive(Clone, Copy)]
pub(super) enum ExceededLimit {
    Instructions,
    Time(Duration),
}

impl Limit {
    pub(super) fn new(&Options { max_instructions, patience, .. }: &Options) -> Self {
        Self {
            max_instructions,
            patience,
            start: Instant::now(),
            progress_count: AtomicU64::new(0),
            last_progress_millis: AtomicU64::new(0),
        }
    }

    pub(super) fn note_progress(&self) {
        if self.patience.is_some() {
            self.progress_count.fetch_add(1, Relaxed);
            self.last_progress_millis.fetch_max(self.start.elapsed().as_millis() as u64, Relaxed);
        }
    }

    /// The limit that a cluster has exceeded, if any, now that it has executed `instructions` in total.
    pub(super) fn exceeded_by_cluster(
        &self,
        last_progress: &mut LastProgress,
        instructions: u64,
    ) -> Option<ExceededLimit> {
        let progress_count = self.progress_count.load(Relaxed);
        if progress_count != last_progress.progress_count {
            *last_progress = LastProgress { instructions, progress_count };
            return None;
        }
        if instructions - last_progress.instructions > self.max_instructions {
            return Some(ExceededLimit::Instructions);
        }
        let idle = self.start.elapsed().saturating_sub(Duration::from_millis(self.last_progress_millis.load(Relaxed)));
        self.patience.filter(|&patience| idle > patience).map(ExceededLimit::Time)
    }

    /// The limit that the resident clusters have exceeded together, if any. Clusters that wait for each other advance
    /// at the same pace, so they share a limit. `idle_cost` is the number of instructions that their idle epochs count as.
    pub(super) fn exceeded_by_residents(
        &self,
        idle_cost: u64,
        instructions: impl FnOnce() -> u64,
    ) -> Option<ExceededLimit> {
        let is_over =
            idle_cost > self.max_instructions || self.patience.is_none() && instructions() / 4 > self.max_instructions;
        is_over.then_some(ExceededLimit::Instructions)
    }

    pub(super) fn error(&self, exceeded: ExceededLimit, grid: &Grid, (block, pc): ([u32; 3], Option<Pc>)) -> Error {
        let place = pc.and_then(|pc| locations(grid.program, pc, None).pop()).map_or("its end".into(), |at| match at {
            Location { file: Some(file), line: Some(line), ptx_line, .. } => {
                format!("{file}:{line} (PTX line {ptx_line})")
            }
            _ => at.short_name(),
        });
        let why = match exceeded {
            ExceededLimit::Instructions => {
                format!("has used up the limit of {} warp instructions", self.max_instructions)
            }
            ExceededLimit::Time(limit) => format!("no block has ended or touched new memory for {} s", limit.as_secs()),
        };
        Error::Limit(format!("the kernel does not seem to end: {} is at {place}, and {why}", block_name(block)))
    }
}
