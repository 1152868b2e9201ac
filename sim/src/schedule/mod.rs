//! Runs a grid's clusters on all cores, with results that do not depend on how many there are.
//!
//! Without clusters in the launch, each block is a cluster of its own.
//!
//! A fixed number of clusters is resident, and time passes in *epochs* of two phases:
//!
//! 1. In parallel, each cluster runs until it ends, spins, or comes to a *strong* access: an atomic, or a volatile,
//!    acquire or release access, in global memory.
//! 2. In cluster order, on one thread, each warp that stands at such an access takes its turn.
//!
//! Clusters of a kernel without a race affect each other only through strong accesses, so nothing depends on timing.
//! Most kernels have none, and their clusters end in the first phase.

mod limit;
mod outcome;
mod polling;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex};

use rayon::prelude::*;

use self::limit::{Allowance, Limit};
use self::outcome::Collector;
pub(crate) use self::outcome::Outcome;
use self::polling::Waker;
use crate::events::Observer;
use crate::machine::{Cluster, EndedCluster, Grid};
use crate::{Error, Options, Progress, Waiting, lock};

/// The memory that resident clusters may take before any of them has had to wait.
const RESIDENT_BYTES: u64 = 128 << 20;
/// The memory that they may take at all.
const MAX_RESIDENT_BYTES: u64 = 4 << 30;
/// What an idle epoch counts against the limit of instructions, and what each active warp adds. The default
/// limit leaves a full GPU some 500 epochs. Most deadlocks are proved in 16.
const EPOCH_COST: u64 = 1024;
const WAITING_COST: u64 = 24;
/// An epoch is *idle* if it changes nothing in global memory. After so many of those, clusters that all poll are taken to wait for something outside the launch.
const WAITING_EPOCHS: u64 = 16;
/// A kernel that makes strong accesses to the host's memory may be waiting for the host after so many of any kind.
const HOST_EPOCHS: u64 = 256;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

enum Resident<O> {
    Admitted(u64),
    Running(Box<Cluster<O>>, Allowance),
    Ended(Box<EndedCluster<O>>),
}

struct Run<'a, O> {
    grid: &'a Grid<'a>,
    options: &'a Options<'a>,
    /// How many clusters are to run.
    clusters: u64,
    threads: usize,
    prototype: O,
    limit: Limit,
    finished: AtomicU64,
    abandoned: AtomicBool,
}

pub(crate) fn run<O: Observer>(grid: &Grid, options: &Options, observer: &mut O) -> Result<Outcome, Error> {
    let clusters = grid.selected.map_or(grid.clusters(), |selected| selected.len() as u64);
    let threads = options.threads.map_or(*CORES, usize::from).min(clusters.min(1024) as usize);
    let run = Run {
        grid,
        options,
        clusters,
        threads,
        prototype: observer.fork(),
        limit: Limit::new(options),
        finished: AtomicU64::new(0),
        abandoned: AtomicBool::new(false),
    };
    if threads <= 1 {
        return run.epochs(observer);
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| Error::Memory(format!("cannot start {threads} threads: {error}")))?;
    pool.install(|| run.epochs(observer))
}

impl<O: Observer> Run<'_, O> {
    fn epochs(&self, observer: &mut O) -> Result<Outcome, Error> {
        let (clusters, bytes) = (self.clusters, self.grid.cluster_bytes());
        let held = self.options.resident_blocks.map_or(self.grid.resident_blocks(), u64::from)
            / u64::from(self.grid.cluster_blocks());
        let most = held.min(MAX_RESIDENT_BYTES / bytes).max(1);
        let mut window = (RESIDENT_BYTES / bytes).clamp(1, most);
        let (mut residents, mut admitted) = (Vec::new(), 0);
        let (mut epoch, mut idle_epochs, mut waited) = (0, 0, 0);
        let (mut collector, mut waker) = (Collector::new(observer), Waker::default());
        while collector.outcome.complete && (admitted < clusters || !residents.is_empty()) {
            let more = (window - residents.len() as u64).min(clusters - admitted);
            let index = |position: u64| self.grid.selected.map_or(position, |selected| selected[position as usize]);
            residents.extend((admitted..admitted + more).map(index).map(Resident::Admitted));
            (admitted, epoch) = (admitted + more, epoch + 1);

            let mut has_changed = self.in_parallel(&mut residents, &mut collector)?;
            let polling: Vec<u64> = residents.iter().filter_map(Resident::polling).map(Cluster::index).collect();
            let all_poll = polling.len() == residents.len();
            waker.start_epoch(epoch, idle_epochs, &polling, all_poll);
            for resident in &mut residents {
                if resident
                    .polling()
                    .is_none_or(|cluster| waker.wakes(cluster.index(), || cluster.has_polled_word_changed(self.grid)))
                {
                    self.advance(resident, true)?;
                }
                if let Some((index, own)) = resident.observer() {
                    collector.observer.merge_epoch(index, own);
                }
            }
            for ended in residents.extract_if(.., |resident| matches!(resident, Resident::Ended(_))) {
                if let Resident::Ended(ended) = ended {
                    has_changed = true;
                    collector.add(*ended);
                }
            }
            let mut running: Vec<_> = residents.iter_mut().filter_map(Resident::running).collect();
            has_changed = running.iter_mut().fold(has_changed, |any, cluster| cluster.take_wrote_global() | any);
            idle_epochs = if has_changed { 0 } else { idle_epochs + 1 };

            let can_admit = admitted < clusters && window < most;
            let is_stuck = !has_changed && !can_admit && running.iter().all(|cluster| cluster.repeats_itself());
            let on_host = self.grid.journal.is_talking_to_host.load(Relaxed);
            let may_wait = (is_stuck || all_poll && idle_epochs >= WAITING_EPOCHS)
                && running.iter().any(|cluster| cluster.watches_global())
                || on_host && epoch >= HOST_EPOCHS && !running.is_empty();
            let waits =
                may_wait && self.options.waiting.is_some_and(|wait| wait(Waiting { is_stuck, on_host, idle_epochs }));
            collector.outcome.has_waited |= self.options.waiting.is_some() && (waits || on_host);
            if waits {
                self.limit.note_progress();
                waited = 0;
            }
            if has_changed || waits && is_stuck {
                running.iter_mut().for_each(|cluster| cluster.forget_states());
                waited = 0;
            } else if can_admit {
                // They may be waiting for a cluster that has not started.
                window = most.min(2 * window);
            } else if is_stuck {
                running.iter_mut().for_each(|cluster| cluster.give_up(self.grid, self.blocks_in(clusters - admitted)));
                collector.outcome.complete = false;
            } else {
                waited += EPOCH_COST + WAITING_COST * running.iter().map(|cluster| cluster.active_warps()).sum::<u64>();
            }
            if let Some(excess) = self.limit.of_residents(waited, || running.iter().map(|it| it.instructions()).sum())
                && let Some(cluster) = running.iter().find(|cluster| !cluster.repeats_itself())
            {
                return Err(self.limit.error(excess, self.grid, cluster.position(self.grid)));
            }
        }
        residents.iter_mut().filter_map(Resident::running).for_each(|cluster| collector.add(cluster.ended()));
        Ok(collector.close())
    }

    /// The first phase. Clusters that end with all before them need no second, so a thread with time to spare takes them
    /// in at once, while their memory is still in the caches. Says if there were any.
    fn in_parallel(&self, residents: &mut Vec<Resident<O>>, collector: &mut Collector<O>) -> Result<bool, Error> {
        let awake: Vec<usize> = (0..residents.len()).filter(|&index| residents[index].polling().is_none()).collect();
        if awake.len() < residents.len() && awake.len() <= 1 {
            return awake.into_iter().try_for_each(|index| self.advance(&mut residents[index], false)).map(|()| false);
        }
        let places: Vec<_> = residents.drain(..).map(|resident| Mutex::new(Some(resident))).collect();
        let (next, front) = (AtomicUsize::new(0), Mutex::new((0, collector)));
        let absorb_ended = || {
            let Ok(mut front) = front.try_lock() else { return };
            while let Some(Ok(mut place)) = places.get(front.0).map(Mutex::try_lock)
                && let Some(Resident::Ended(mut ended)) = place.take_if(|it| matches!(it, Resident::Ended(_)))
            {
                front.1.observer.merge_epoch(ended.index, &mut ended.observer);
                front.1.add(*ended);
                front.0 += 1;
            }
        };
        let work = |_| loop {
            let index = *awake.get(next.fetch_add(1, Relaxed))?;
            let result = lock(&places[index]).as_mut().map(|resident| self.advance(resident, false));
            if let Some(Err(error)) = result {
                return Some((index, error));
            }
            absorb_ended();
        };
        let failures: Vec<_> = match self.threads.min(awake.len()) {
            ..=1 => work(0).into_iter().collect(),
            threads => (0..threads).into_par_iter().filter_map(work).collect(),
        };
        if let Some((_, error)) = failures.into_iter().min_by_key(|(index, error)| (*error == Error::Cancelled, *index))
        {
            return Err(error);
        }
        residents.extend(places.iter().filter_map(|place| lock(place).take()));
        Ok(residents.len() < places.len())
    }

    /// Runs a cluster's part of the parallel phase, or gives it its turn.
    fn advance(&self, resident: &mut Resident<O>, turn: bool) -> Result<(), Error> {
        if let Resident::Admitted(index) = *resident {
            self.report_progress()?;
            let cluster = Cluster::new(self.grid, index, self.prototype.fork());
            *resident = Resident::Running(Box::new(cluster), Allowance::default());
        }
        let Resident::Running(cluster, allowance) = resident else { return Ok(()) };
        let mut goes_on = true;
        while goes_on {
            goes_on = cluster.round(self.grid, turn);
            if cluster.take_progress() || cluster.has_ended() {
                self.limit.note_progress();
            }
            if let Some(excess) = self.limit.of_cluster(allowance, cluster.instructions()) {
                self.abandoned.store(true, Relaxed);
                return Err(self.limit.error(excess, self.grid, cluster.position(self.grid)));
            }
            if cluster.has_ended() {
                self.finished.fetch_add(1, Relaxed);
            }
            self.report_progress()?;
        }
        if cluster.has_ended() {
            *resident = Resident::Ended(Box::new(cluster.ended()));
        }
        Ok(())
    }

    fn blocks_in(&self, clusters: u64) -> u64 {
        clusters * u64::from(self.grid.cluster_blocks())
    }

    fn report_progress(&self) -> Result<(), Error> {
        let progress =
            Progress { finished: self.blocks_in(self.finished.load(Relaxed)), blocks: self.blocks_in(self.clusters) };
        if self.options.progress.is_some_and(|callback| callback(progress).is_break()) {
            self.abandoned.store(true, Relaxed);
        }
        if self.abandoned.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

impl<O: Observer> Resident<O> {
    fn observer(&mut self) -> Option<(u64, &mut O)> {
        match self {
            Self::Admitted(_) => None,
            Self::Running(cluster, _) => Some(cluster.observer()),
            Self::Ended(ended) => Some((ended.index, &mut ended.observer)),
        }
    }

    fn running(&mut self) -> Option<&mut Cluster<O>> {
        if let Self::Running(cluster, _) = self { Some(cluster) } else { None }
    }

    /// The cluster, if all that it can do is to repeat a poll.
    fn polling(&self) -> Option<&Cluster<O>> {
        if let Self::Running(cluster, _) = self {
            Some(&**cluster).filter(|cluster| cluster.is_polling())
        } else {
            None
        }
    }
}
