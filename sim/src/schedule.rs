//! Runs a grid's blocks on all cores, with results that do not depend on how many there are.
//!
//! A fixed number of blocks is resident, and time passes in *epochs* of two phases:
//!
//! 1. In parallel, each block runs until it ends, spins, or comes to an *ordered* access: an atomic, or a volatile,
//!    acquire or release access, in global memory.
//! 2. In block order, on one thread, each warp that stands at such an access takes its turn.
//!
//! Blocks of a kernel without a race affect each other only through ordered accesses, so nothing depends on timing.
//! Most kernels have none, and their blocks end in the first phase.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use rayon::prelude::*;

use crate::machine::{Block, Fault, Grid, MAX_OUTPUT_BYTES, Remains};
use crate::observer::Observer;
use crate::{Error, Options, Progress, lock};

/// The memory that resident blocks may take before any of them has had to wait.
const RESIDENT_BYTES: u64 = 128 << 20;
/// The memory that they may take at all.
const MAX_RESIDENT_BYTES: u64 = 4 << 30;
/// What a fruitless epoch counts against the limit of instructions, and what each active warp adds. The default
/// limit leaves a full GPU some 500 epochs. Most deadlocks are proved in 16.
const EPOCH_COST: u64 = 1024;
const WAITING_COST: u64 = 24;

/// What a run leaves, in block order.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) faults: Vec<Fault>,
    pub(crate) output: String,
    pub(crate) output_is_cut: bool,
    pub(crate) instructions: u64,
    /// Whether every thread ran to its end.
    pub(crate) complete: bool,
}

enum Resident<O> {
    Admitted(u64),
    Running(Box<Block<O>>),
    Ended(Remains<O>),
}

struct Run<'a, O> {
    grid: &'a Grid<'a>,
    options: &'a Options<'a>,
    prototype: O,
    finished: AtomicU64,
    abandoned: AtomicBool,
}

pub(crate) fn run<O: Observer>(grid: &Grid, options: &Options, observer: &mut O) -> Result<Outcome, Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = options.threads.map_or(cores, usize::from).min(grid.launch.blocks().min(1024) as usize);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| Error::Memory(format!("cannot start {threads} threads: {error}")))?;
    let run = Run {
        grid,
        options,
        prototype: observer.fork(),
        finished: AtomicU64::new(0),
        abandoned: AtomicBool::new(false),
    };
    pool.install(|| run.epochs(observer))
}

impl<O: Observer> Run<'_, O> {
    fn epochs(&self, observer: &mut O) -> Result<Outcome, Error> {
        let (blocks, bytes) = (self.grid.launch.blocks(), self.grid.block_bytes());
        let held = self.options.resident_blocks.map_or(self.grid.resident_blocks(), u64::from);
        let most = held.min(MAX_RESIDENT_BYTES / bytes).max(1);
        let mut window = (RESIDENT_BYTES / bytes).clamp(1, most);
        let (mut residents, mut admitted, mut waited) = (Vec::new(), 0, 0);
        let mut ledger = Ledger::new(observer);
        while ledger.outcome.complete && (admitted < blocks || !residents.is_empty()) {
            let more = (window - residents.len() as u64).min(blocks - admitted);
            residents.extend((admitted..admitted + more).map(Resident::Admitted));
            admitted += more;

            let mut progressed = self.in_parallel(&mut residents, &mut ledger)?;
            for resident in &mut residents {
                self.advance(resident, true)?;
                resident.observer().into_iter().for_each(|(index, own)| ledger.observer.meet(index, own));
            }
            for ended in residents.extract_if(.., |resident| matches!(resident, Resident::Ended(_))) {
                if let Resident::Ended(remains) = ended {
                    progressed = true;
                    ledger.add(remains);
                }
            }
            let mut running: Vec<_> = residents.iter_mut().filter_map(Resident::running).collect();
            if running.iter_mut().fold(progressed, |any, block| block.take_wrote_global() | any) {
                running.iter_mut().for_each(|block| block.forget_past());
                waited = 0;
            } else if admitted < blocks && window < most {
                // They may be waiting for a block that has not started.
                window = most.min(2 * window);
            } else if running.iter().all(|block| block.repeats_itself()) {
                running.iter_mut().for_each(|block| block.give_up(self.grid, blocks - admitted));
                ledger.outcome.complete = false;
            } else {
                waited += EPOCH_COST + WAITING_COST * running.iter().map(|block| block.active_warps()).sum::<u64>();
            }
            // Blocks that wait for each other's turns grow old together, so they have a limit together.
            let (spent, limit) =
                (running.iter().map(|block| block.instructions()).sum::<u64>(), self.options.max_instructions);
            if let Some(block) =
                running.iter().find(|block| !block.repeats_itself() && (waited > limit || spent / 4 > limit))
            {
                return Err(self.endless(block));
            }
        }
        residents.iter_mut().filter_map(Resident::running).for_each(|block| ledger.add(block.remains()));
        Ok(ledger.close())
    }

    /// The first phase. Blocks that end with all before them need no second, so a thread with time to spare takes them
    /// in at once, while their memory is still in the caches. Says if there were any.
    fn in_parallel(&self, residents: &mut Vec<Resident<O>>, ledger: &mut Ledger<O>) -> Result<bool, Error> {
        let places: Vec<_> = residents.drain(..).map(|resident| Mutex::new(Some(resident))).collect();
        let (next, front) = (AtomicUsize::new(0), Mutex::new((0, ledger)));
        let take_in = || {
            let Ok(mut front) = front.try_lock() else { return };
            while let Some(Ok(mut place)) = places.get(front.0).map(Mutex::try_lock)
                && let Some(Resident::Ended(mut remains)) = place.take_if(|it| matches!(it, Resident::Ended(_)))
            {
                front.1.observer.meet(remains.index, &mut remains.observer);
                front.1.add(remains);
                front.0 += 1;
            }
        };
        let work = |_| loop {
            let index = next.fetch_add(1, Relaxed);
            let result = lock(places.get(index)?).as_mut().map(|resident| self.advance(resident, false));
            if let Some(Err(error)) = result {
                return Some((index, error));
            }
            take_in();
        };
        let failures: Vec<_> = (0..rayon::current_num_threads()).into_par_iter().filter_map(work).collect();
        if let Some((_, error)) = failures.into_iter().min_by_key(|(index, error)| (*error == Error::Cancelled, *index))
        {
            return Err(error);
        }
        residents.extend(places.iter().filter_map(|place| lock(place).take()));
        Ok(residents.len() < places.len())
    }

    /// Runs a block's part of the parallel phase, or gives it its turn.
    fn advance(&self, resident: &mut Resident<O>, turn: bool) -> Result<(), Error> {
        if let Resident::Admitted(index) = *resident {
            self.check_in()?;
            *resident = Resident::Running(Box::new(Block::new(self.grid, index, self.prototype.fork())));
        }
        let Resident::Running(block) = resident else { return Ok(()) };
        let mut goes_on = true;
        while goes_on {
            goes_on = block.round(self.grid, turn);
            if block.instructions() > self.options.max_instructions {
                self.abandoned.store(true, Relaxed);
                return Err(self.endless(block));
            }
            if block.has_ended() {
                self.finished.fetch_add(1, Relaxed);
            }
            self.check_in()?;
        }
        if block.has_ended() {
            *resident = Resident::Ended(block.remains());
        }
        Ok(())
    }

    fn check_in(&self) -> Result<(), Error> {
        let progress = Progress { finished: self.finished.load(Relaxed), blocks: self.grid.launch.blocks() };
        if self.options.progress.is_some_and(|callback| callback(progress).is_break()) {
            self.abandoned.store(true, Relaxed);
        }
        if self.abandoned.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn endless(&self, block: &Block<O>) -> Error {
        let (place, limit) = (block.whereabouts(self.grid), self.options.max_instructions);
        Error::Limit(format!(
            "the kernel does not seem to end: {place}, and has used up the limit of {limit} warp instructions"
        ))
    }
}

impl<O: Observer> Resident<O> {
    fn observer(&mut self) -> Option<(u64, &mut O)> {
        match self {
            Self::Admitted(_) => None,
            Self::Running(block) => Some(block.observer()),
            Self::Ended(remains) => Some((remains.index, &mut remains.observer)),
        }
    }

    fn running(&mut self) -> Option<&mut Block<O>> {
        if let Self::Running(block) = self { Some(block) } else { None }
    }
}

/// Collects what blocks leave. They end in an order of their own, which is the same in every run.
struct Ledger<'a, O> {
    observer: &'a mut O,
    outcome: Outcome,
    outputs: BTreeMap<u64, Vec<u8>>,
    output_bytes: usize,
}

impl<'a, O: Observer> Ledger<'a, O> {
    fn new(observer: &'a mut O) -> Self {
        let outcome = Outcome { complete: true, ..Outcome::default() };
        Self { observer, outcome, outputs: BTreeMap::new(), output_bytes: 0 }
    }

    fn add(&mut self, remains: Remains<O>) {
        self.observer.absorb(remains.observer);
        self.outcome.complete &= remains.complete;
        self.outcome.instructions += remains.instructions;
        for fault in remains.faults {
            fault.add_to(&mut self.outcome.faults);
        }
        self.output_bytes = self.output_bytes.saturating_add(remains.output.text.len());
        self.outcome.output_is_cut |= remains.output.is_cut || self.output_bytes > MAX_OUTPUT_BYTES;
        if !remains.output.text.is_empty() && self.output_bytes <= MAX_OUTPUT_BYTES {
            self.outputs.insert(remains.index, remains.output.text);
        }
    }

    fn close(mut self) -> Outcome {
        self.outcome.faults.sort_by_key(|fault| fault.block);
        let output = self.outputs.values().map(|text| String::from_utf8_lossy(text)).collect();
        Outcome { output, ..self.outcome }
    }
}
