//! Barriers in shared memory that count arrivals and bytes, in phases.

use std::fmt::Write;
use std::sync::Arc;

use super::code::RegisterClass;
use super::roles::Threads;
use super::{Int, Kernel, MAX_SHARED_BYTES, SHARED_ALIGNMENT, require_name, round_up, shared_base};
use crate::{Result, refuse};

const BARRIER_BYTES: i64 = 8;
const MAX_BARRIERS: i64 = 1024;
/// The most arrivals, and the most bytes, that a phase can count.
const MAX_COUNT: i64 = (1 << 20) - 1;
/// A wait that takes this long traps, so that a mistake cannot hang a GPU.
const TIMEOUT_NANOSECONDS: i64 = 2_000_000_000;

/// An array of `mbarrier`s.
#[derive(Clone, Debug)]
pub struct Mbarriers {
    name: String,
    first: Mbarrier,
    count: i64,
}

/// One `mbarrier`.
#[derive(Clone, Debug)]
pub struct Mbarrier {
    address: Int,
    owner: Arc<Threads>,
}

impl Mbarriers {
    /// The barrier at an index that is provably in range.
    pub fn at(&self, index: impl Into<Int>) -> Result<Mbarrier> {
        let Self { name, first, count } = self;
        let index = index.into();
        index.require_within(name, *count)?;
        Ok(Mbarrier { address: &first.address + index * BARRIER_BYTES, owner: first.owner.clone() })
    }
}

impl Kernel {
    /// Barriers whose phases each end after so many arrivals. One thread sets them up, so a [`barrier`](Self::barrier)
    /// or a [`cluster_barrier`](Self::cluster_barrier) has to come before their use.
    #[track_caller]
    pub fn mbarriers(&mut self, name: &str, count: i64, arrivals: i64) -> Result<Mbarriers> {
        require_name(name).and(self.begin([])).and(self.require_hopper("an mbarrier"))?;
        if !(1..=MAX_BARRIERS).contains(&count) || !(1..=MAX_COUNT).contains(&arrivals) {
            refuse!("`{name}` can have from 1 to {MAX_BARRIERS} barriers, of from 1 to {MAX_COUNT} arrivals");
        }
        let start = self.shared_bytes;
        let end = start + count * BARRIER_BYTES;
        if end > MAX_SHARED_BYTES {
            refuse!("`{name}` takes more shared memory than any GPU has");
        }
        self.shared_bytes = round_up(end, SHARED_ALIGNMENT);
        _ = writeln!(self.declarations, "    // {name}: {count} mbarriers at smem+{start}");
        let first = Mbarrier { address: shared_base() + start, owner: self.threads.clone() };
        let barriers = Mbarriers { name: name.into(), first, count };
        self.code.comment(format!("set up {name}"));
        self.first_of(self.block_threads, |k| {
            for index in 0..count {
                let address = k.barrier_address(&barriers.at(index)?)?;
                k.code.emit(format!("mbarrier.init.shared::cta.b64 {address}, {arrivals}"));
            }
            k.code.emit("fence.mbarrier_init.release.cluster");
            Ok(())
        })?;
        Ok(barriers)
    }

    pub(super) fn barrier_address(&mut self, barrier: &Mbarrier) -> Result<String> {
        if !Arc::ptr_eq(&barrier.owner, &self.threads) {
            refuse!("an mbarrier belongs to another kernel");
        }
        Ok(format!("[{}]", self.code.int(&barrier.address)?))
    }

    /// Counts one arrival for each thread that gets here.
    #[track_caller]
    pub fn arrive(&mut self, barrier: &Mbarrier) -> Result<()> {
        self.begin([])?;
        self.arrive_here(barrier, None)
    }

    /// Arrives, and makes the phase wait for so many bytes of tensor copies too.
    #[track_caller]
    pub fn arrive_expecting(&mut self, barrier: &Mbarrier, bytes: i64) -> Result<()> {
        self.begin([])?;
        if !(0..=MAX_COUNT).contains(&bytes) {
            refuse!("a phase can expect from 0 to {MAX_COUNT} bytes, and not {bytes}");
        }
        let address = self.barrier_address(barrier)?;
        self.code.emit(format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {address}, {bytes}"));
        Ok(())
    }

    /// Arrives at the same barrier in the cluster's block of that rank.
    #[track_caller]
    pub fn arrive_in(&mut self, barrier: &Mbarrier, rank: impl Into<Int>) -> Result<()> {
        self.begin([])?;
        self.arrive_here(barrier, Some(rank.into()))
    }

    /// Arrives in the block of that rank, or in the thread's own, at the line of the operation that has begun.
    pub(super) fn arrive_here(&mut self, barrier: &Mbarrier, rank: Option<Int>) -> Result<()> {
        let own = self.barrier_address(barrier)?;
        let Some(rank) = rank else {
            self.code.emit(format!("mbarrier.arrive.shared::cta.b64 _, {own}"));
            return Ok(());
        };
        self.require_ranks(&rank, 0)?;
        let operands = [self.code.int(&barrier.address)?, self.code.int(&rank)?];
        let address = self.code.pure(RegisterClass::Word, "mapa.shared::cluster.u32", operands);
        self.code.emit(format!("mbarrier.arrive.shared::cluster.b64 _, [{address}]"));
        Ok(())
    }

    /// Refuses unless the blocks from `first` to `first + span` are provably in the cluster.
    pub(super) fn require_ranks(&self, first: &Int, span: i64) -> Result<()> {
        let blocks = self.require_hopper("a block's rank")?;
        first.require_valid()?;
        let (low, high) = first.range();
        let high = high.saturating_add(span);
        if low < 0 || high >= blocks {
            refuse!("a block's rank runs from {low} to {high}, but must stay within 0..{blocks}");
        }
        Ok(())
    }

    /// Waits for the end of the phase with that number, of which only the parity counts. Phases count from 0, and a new
    /// barrier has ended phase -1. After two seconds the kernel traps.
    #[track_caller]
    pub fn wait_for(&mut self, barrier: &Mbarrier, phase: impl Into<Int>) -> Result<()> {
        self.begin([])?;
        let address = self.barrier_address(barrier)?;
        let parity = self.code.int(&(phase.into() % 2))?;
        let code = &mut self.code;
        let [has_ended, is_early] = [(); 2].map(|()| code.temporary(RegisterClass::Predicate));
        let [since, now, waited] = [(); 3].map(|()| code.temporary(RegisterClass::Word));
        let scope = code.open(false);
        let try_wait = format!("mbarrier.try_wait.parity.shared::cta.b64 {has_ended}, {address}, {parity}");
        code.emit(&try_wait);
        code.emit(format!("@{has_ended} bra $END{scope}"));
        code.emit(format!("mov.u32 {since}, %globaltimer_lo"));
        code.label(&format!("$WAIT{scope}"));
        code.emit(try_wait);
        code.emit(format!("@{has_ended} bra $END{scope}"));
        code.emit(format!("mov.u32 {now}, %globaltimer_lo"));
        code.emit(format!("sub.s32 {waited}, {now}, {since}"));
        code.emit(format!("setp.lt.u32 {is_early}, {waited}, {TIMEOUT_NANOSECONDS}"));
        code.emit(format!("@{is_early} bra $WAIT{scope}"));
        code.emit("trap");
        self.leave(Some(format!("$END{scope}")));
        Ok(())
    }
}
