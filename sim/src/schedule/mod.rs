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
//! Most kernels have no strong access, and their clusters end in the first phase.
//!
//! An epoch is *idle* if no cluster ends in it and global memory does not change.

mod limit;
mod outcome;
mod polling;
mod replay;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use rayon::prelude::*;

use self::limit::{LastProgress, Limit};
use self::outcome::Collector;
pub(crate) use self::outcome::Outcome;
use self::polling::Waker;
pub(crate) use self::replay::{replay, synchronizes_clusters};
use crate::events::Observer;
use crate::machine::{CANCELLING_GROUP, Cluster, EndedCluster, Grid};
use crate::workers::Workers;
use crate::{Error, Options, Progress, Waiting, lock};

/// So many warp instructions take about as long as it takes to start host threads.
pub(crate) const BRIEF_INSTRUCTIONS: u64 = 2048;
/// The host memory that resident clusters may take until one of them has had to wait.
const INITIAL_RESIDENT_BYTES: u64 = 128 << 20;
/// The most host memory that resident clusters may ever take.
const MAX_RESIDENT_BYTES: u64 = 4 << 30;
/// The instructions that an idle epoch counts as, against the instruction limit. The default limit leaves a full GPU
/// some 500 epochs. Most deadlocks are proved in 16.
const IDLE_EPOCH_COST: u64 = 1024;
/// The instructions that each active warp adds to [`IDLE_EPOCH_COST`].
const IDLE_WARP_COST: u64 = 24;
/// After this many idle epochs, clusters that all poll are taken to wait for something outside the launch.
const WAITING_EPOCHS: u64 = 16;
/// After this many epochs, idle or not, a kernel that makes strong accesses to host memory may be waiting for the host.
const HOST_EPOCHS: u64 = 256;

enum Resident<O> {
    /// The index of a cluster that has not started yet.
    Admitted(u64),
    Running(Box<Cluster<O>>, LastProgress),
    Ended(Box<EndedCluster<O>>),
}

struct Run<'a, O> {
    grid: &'a Grid<'a>,
    options: &'a Options<'a>,
    /// The number of clusters to run.
    clusters: u64,
    threads: usize,
    /// The observer from which each cluster's observer is forked.
    prototype: O,
    limit: Limit,
    finished: AtomicU64,
    abandoned: AtomicBool,
}

pub(crate) fn run<O: Observer>(grid: &Grid, options: &Options, observer: &mut O) -> Result<Outcome, Error> {
    let clusters = grid.running_clusters();
    let threads = Workers::of(options).0.min(clusters.min(1024) as usize);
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
        return run.run_epochs(observer);
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| Error::Memory(format!("cannot start {threads} threads: {error}")))?;
    pool.install(|| run.run_epochs(observer))
}

impl<O: Observer> Run<'_, O> {
    fn run_epochs(&self, observer: &mut O) -> Result<Outcome, Error> {
        let clusters = self.clusters;
        let cluster_bytes = self.grid.cluster_bytes();
        let gpu_capacity = self.options.resident_blocks.map_or(self.grid.resident_blocks(), u64::from)
            / u64::from(self.grid.cluster_blocks());
        let max_resident = gpu_capacity.min(MAX_RESIDENT_BYTES / cluster_bytes).max(1);
        let mut resident_limit = (INITIAL_RESIDENT_BYTES / cluster_bytes).clamp(1, max_resident);
        let mut residents = Vec::new();
        let mut admitted = 0;
        let mut epoch = 0;
        let mut idle_epochs = 0;
        let mut idle_cost = 0;
        let mut collector = Collector::new(observer);
        let mut waker = Waker::default();
        let spacing = if self.grid.cancels_clusters() { CANCELLING_GROUP } else { 1 };
        while collector.outcome.complete && (admitted < clusters || residents.len() + collector.successors.len() > 0) {
            residents.extend(collector.successors.drain(..).map(Resident::Admitted));
            let end = clusters.min(admitted + spacing * (resident_limit - residents.len() as u64));
            let index = |position| self.grid.running_cluster(position);
            residents.extend((admitted..end).step_by(spacing as usize).map(index).map(Resident::Admitted));
            admitted = end;
            epoch += 1;

            let mut has_changed = self.run_parallel_phase(&mut residents, &mut collector)?;
            let polling: Vec<u64> = residents.iter().filter_map(Resident::polling).map(Cluster::index).collect();
            let all_poll = polling.len() == residents.len();
            waker.start_epoch(epoch, idle_epochs, &polling, all_poll);
            for resident in &mut residents {
                let gets_turn = resident
                    .polling()
                    .is_none_or(|cluster| waker.wakes(cluster.index(), || cluster.has_polled_word_changed(self.grid)));
                if gets_turn {
                    self.advance(resident, true)?;
                }
                if let Some((index, cluster_observer)) = resident.observer() {
                    collector.observer.merge_epoch(index, cluster_observer);
                }
            }
            for ended in residents.extract_if(.., |resident| matches!(resident, Resident::Ended(_))) {
                if let Resident::Ended(ended) = ended {
                    has_changed = true;
                    collector.add(*ended);
                }
            }
            let mut running: Vec<_> = residents.iter_mut().filter_map(Resident::running).collect();
            for cluster in &mut running {
                has_changed |= cluster.take_wrote_global();
            }
            idle_epochs = if has_changed { 0 } else { idle_epochs + 1 };

            let can_admit = admitted < clusters && resident_limit < max_resident;
            let is_stuck = !has_changed && !can_admit && running.iter().all(|cluster| cluster.repeats_itself());
            let on_host = self.grid.journal.has_system_scope_access.load(Relaxed);
            let may_wait_for_memory = (is_stuck || all_poll && idle_epochs >= WAITING_EPOCHS)
                && running.iter().any(|cluster| cluster.watches_global());
            let may_wait_for_host = on_host && epoch >= HOST_EPOCHS && !running.is_empty();
            let waits = (may_wait_for_memory || may_wait_for_host)
                && self.options.waiting.is_some_and(|wait| wait(Waiting { is_stuck, on_host, idle_epochs }));
            collector.outcome.has_waited |= self.options.waiting.is_some() && (waits || on_host);
            if waits {
                self.limit.note_progress();
                idle_cost = 0;
            }
            if has_changed || waits && is_stuck {
                for cluster in &mut running {
                    cluster.forget_states();
                }
                idle_cost = 0;
            } else if can_admit {
                // The resident clusters may be waiting for one that has not started.
                resident_limit = max_resident.min(2 * resident_limit);
            } else if is_stuck {
                for cluster in &mut running {
                    cluster.give_up(self.grid, self.blocks_in(clusters - admitted));
                }
                collector.outcome.complete = false;
            } else {
                idle_cost += IDLE_EPOCH_COST
                    + IDLE_WARP_COST * running.iter().map(|cluster| cluster.active_warps()).sum::<u64>();
            }
            if let Some(exceeded) = self
                .limit
                .exceeded_by_residents(idle_cost, || running.iter().map(|cluster| cluster.instructions()).sum())
                && let Some(cluster) = running.iter().find(|cluster| !cluster.repeats_itself())
            {
                return Err(self.limit.error(exceeded, self.grid, cluster.position(self.grid)));
            }
        }
        for cluster in residents.iter_mut().filter_map(Resident::running) {
            collector.add(cluster.ended(self.grid));
        }
        Ok(collector.finish())
    }

    /// Runs the first phase of an epoch, and returns whether any cluster was collected in it.
    ///
    /// A cluster that ends after all earlier clusters have ended needs no second phase. A thread with time to spare
    /// collects it at once, while its memory is still in the host's caches.
    fn run_parallel_phase(
        &self,
        residents: &mut Vec<Resident<O>>,
        collector: &mut Collector<O>,
    ) -> Result<bool, Error> {
        let awake: Vec<usize> = (0..residents.len()).filter(|&index| residents[index].polling().is_none()).collect();
        if awake.len() < residents.len() && awake.len() <= 1 {
            if let Some(&index) = awake.first() {
                self.advance(&mut residents[index], false)?;
            }
            return Ok(false);
        }
        let cells: Vec<_> = residents.drain(..).map(|resident| Mutex::new(Some(resident))).collect();
        let next = AtomicUsize::new(0);
        let front = Mutex::new((0, collector));
        let collect_ended = || {
            let Ok(mut front) = front.try_lock() else { return };
            let (collected, collector) = &mut *front;
            while let Some(Ok(mut cell)) = cells.get(*collected).map(Mutex::try_lock)
                && let Some(Resident::Ended(mut ended)) =
                    cell.take_if(|resident| matches!(resident, Resident::Ended(_)))
            {
                collector.observer.merge_epoch(ended.index, &mut ended.observer);
                collector.add(*ended);
                *collected += 1;
            }
        };
        let work = |_| loop {
            let index = *awake.get(next.fetch_add(1, Relaxed))?;
            let result = lock(&cells[index]).as_mut().map(|resident| self.advance(resident, false));
            if let Some(Err(error)) = result {
                return Some((index, error));
            }
            collect_ended();
        };
        let failures: Vec<_> = match self.threads.min(awake.len()) {
            ..=1 => work(0).into_iter().collect(),
            threads => (0..threads).into_par_iter().filter_map(work).collect(),
        };
        if let Some((_, error)) = failures.into_iter().min_by_key(|(index, error)| (*error == Error::Cancelled, *index))
        {
            return Err(error);
        }
        residents.extend(cells.iter().filter_map(|cell| lock(cell).take()));
        Ok(residents.len() < cells.len())
    }

    /// Runs a cluster's part of the parallel phase, or its turn in the second phase if `is_turn` is set.
    fn advance(&self, resident: &mut Resident<O>, is_turn: bool) -> Result<(), Error> {
        if let Resident::Admitted(index) = *resident {
            self.report_progress()?;
            let cluster = Cluster::new(self.grid, index, self.prototype.fork());
            *resident = Resident::Running(Box::new(cluster), LastProgress::default());
        }
        let Resident::Running(cluster, last_progress) = resident else { return Ok(()) };
        let mut can_continue = true;
        while can_continue {
            can_continue = cluster.round(self.grid, is_turn);
            if cluster.take_progress() || cluster.has_ended() {
                self.limit.note_progress();
            }
            if let Some(exceeded) = self.limit.exceeded_by_cluster(last_progress, cluster.instructions()) {
                self.abandoned.store(true, Relaxed);
                return Err(self.limit.error(exceeded, self.grid, cluster.position(self.grid)));
            }
            if cluster.has_ended() {
                self.finished.fetch_add(cluster.share(), Relaxed);
            }
            self.report_progress()?;
        }
        if cluster.has_ended() {
            *resident = Resident::Ended(Box::new(cluster.ended(self.grid)));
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

    /// The cluster, if it can do nothing but repeat a poll.
    fn polling(&self) -> Option<&Cluster<O>> {
        if let Self::Running(cluster, _) = self {
            Some(&**cluster).filter(|cluster| cluster.is_polling())
        } else {
            None
        }
    }
}
