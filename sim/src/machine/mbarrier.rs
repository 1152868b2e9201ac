//! `mbarrier` objects. Their 64 bits in shared memory are opaque in PTX, and the layout here is our own.

use lanescope_isa::op::{Address, Mbarrier, Op, Queue};
use lanescope_isa::{LANES, Lanes, Pc, PeerAddress, Row, Space};
use smallvec::SmallVec;

use super::Grid;
use super::access::spaces;
use super::cluster::ClusterState;
use super::fault::{Execution, Fault};
use super::regions::Request;
use super::stall::AwaitedPhase;
use super::warp::RunningWarp;
use crate::detail::{DivergentSync, IllegalOperand, MbarrierMisuse};
use crate::events::{
    Arrival, AsyncOperation, BarrierId, Completion, MemoryAccess, Observer, Phase, Proxy, Release, Signal, Site,
    Surplus, Warps,
};

/// The contents of an `mbarrier` object. From bit 0 on it has the pending count, the expected count and the outstanding
/// bytes, in 20, 20 and 22 bits. Bit 62 says that the object is valid, and bit 63 is the phase's parity.
///
/// The opaque state that an arrival returns is the object as it was before the arrival.
#[derive(Clone, Copy)]
pub(crate) struct MbarrierState {
    pub(crate) pending: u32,
    pub(crate) expected: u32,
    /// The bytes that are expected and have not come. Those that come before they are expected make it negative.
    pub(crate) outstanding: i32,
    pub(crate) valid: bool,
    pub(crate) phase: bool,
}

/// What has happened to the `mbarrier` objects at one address, beyond what their bits say.
#[derive(Default)]
pub(super) struct MbarrierLog {
    /// The number of the current phase. It counts on from one object to the next.
    pub(super) phase: u32,
    /// The number of the object's first phase.
    pub(super) first_phase: u32,
    pub(super) initialized_at: Option<Pc>,
    pub(super) current: PhaseLog,
    /// The first phase that has got more bytes than it expected, which have counted towards the next.
    pub(super) surplus: Option<(u32, Surplus)>,
    /// If a copy has completed the last phase: its warp, the phases that this had passed by then, and the bytes.
    completed_by: Option<(u32, u64, Surplus)>,
}

/// What has gone into one phase.
#[derive(Default)]
pub(super) struct PhaseLog {
    pub(super) arrivals: SmallVec<[Pc; 4]>,
    pub(super) expected_at: Option<Pc>,
    pub(super) expected_bytes: u32,
    pub(super) copies: SmallVec<[Pc; 4]>,
    pub(super) bytes: u32,
}

/// Bytes that an asynchronous operation of some lanes counts at an `mbarrier`.
#[derive(Clone, Copy)]
pub(super) struct Transaction {
    pub(super) via: Address,
    pub(super) address: u64,
    pub(super) lanes: Lanes,
    pub(super) bytes: u32,
}

impl MbarrierState {
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            pending: bits as u32 & Mbarrier::MAX_COUNT,
            expected: (bits >> 20) as u32 & Mbarrier::MAX_COUNT,
            outstanding: ((bits << 2) as i64 >> 42) as i32,
            valid: bits >> 62 & 1 == 1,
            phase: bits >> 63 == 1,
        }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.phase) << 63
            | u64::from(self.valid) << 62
            | (self.outstanding as u64) << 42 >> 2
            | u64::from(self.expected) << 20
            | u64::from(self.pending)
    }

    /// The object at an address of the cluster's shared memory, which has been accessed before.
    pub(super) fn at<O>(grid: &Grid, cluster: &ClusterState<O>, address: u32) -> Self {
        let word = |i: usize| u64::from(cluster.shared[(address - grid.program.shared.base) as usize / 4 + i].get());
        Self::from_bits(word(1) << 32 | word(0))
    }

    fn expect(self, bytes: i64) -> Result<Self, MbarrierMisuse> {
        let outstanding = i64::from(self.outstanding) + bytes;
        if outstanding.unsigned_abs() > Mbarrier::MAX_COUNT.into() {
            return Err(MbarrierMisuse::TooManyBytes { outstanding });
        }
        Ok(Self { outstanding: outstanding as i32, ..self })
    }

    fn arrive(self, count: u32, drop: bool) -> Result<Self, MbarrierMisuse> {
        let too_many = MbarrierMisuse::TooManyArrivals { arrivals: count, pending: self.pending };
        let pending = self.pending.checked_sub(count).ok_or(too_many)?;
        Ok(Self { pending, expected: self.expected.saturating_sub(if drop { count } else { 0 }), ..self }.advance())
    }

    /// Starts the next phase, if all arrivals and all bytes have come.
    fn advance(self) -> Self {
        let is_complete = self.pending == 0 && self.outstanding == 0;
        if is_complete { Self { pending: self.expected, phase: !self.phase, ..self } } else { self }
    }

    /// The parity of the phase that a test asks for.
    fn awaited_parity(is_parity: bool, operand: u64) -> bool {
        if is_parity { operand & 1 == 1 } else { Self::from_bits(operand).phase }
    }

    /// Returns the object after the operation, and the instruction's result.
    fn apply(self, operation: Mbarrier, operand: u64) -> Result<(Self, u64), MbarrierMisuse> {
        let count = operand as u32;
        Ok(match operation {
            Mbarrier::Init if count > Mbarrier::MAX_COUNT => return Err(MbarrierMisuse::CountTooLarge { count }),
            Mbarrier::Init => (Self { pending: count, expected: count, outstanding: 0, valid: true, phase: false }, 0),
            _ if !self.valid => return Err(MbarrierMisuse::Uninitialized),
            Mbarrier::Invalidate => (Self::from_bits(0), 0),
            Mbarrier::Arrive { drop, expects_bytes: true, .. } => {
                (self.expect(count.into())?.arrive(1, drop)?, self.to_bits())
            }
            Mbarrier::Arrive { drop, .. } => (self.arrive(count, drop)?, self.to_bits()),
            Mbarrier::ExpectBytes => (self.expect(count.into())?.advance(), 0),
            Mbarrier::CompleteBytes => (self.expect(-i64::from(count))?.advance(), 0),
            // The simulator performs a `cp.async` when it is issued, so the thread's copies are already complete.
            Mbarrier::ArriveAfterCopies { counted } => (if counted { self.arrive(1, false)? } else { self }, 0),
            Mbarrier::Commit { .. } => (self.arrive(1, false)?, 0),
            Mbarrier::Test { parity, .. } => (self, (self.phase != Self::awaited_parity(parity, operand)).into()),
        })
    }
}

impl PhaseLog {
    fn add(&mut self, pc: Pc, operation: Mbarrier, operand: u32) {
        let list = match operation {
            Mbarrier::CompleteBytes => {
                self.bytes = self.bytes.wrapping_add(operand);
                Some(&mut self.copies)
            }
            Mbarrier::Arrive { .. } | Mbarrier::Commit { .. } | Mbarrier::ArriveAfterCopies { counted: true } => {
                Some(&mut self.arrivals)
            }
            _ => None,
        };
        if let Some(list) = list.filter(|list| !list.contains(&pc)) {
            list.push(pc);
        }
        if matches!(operation, Mbarrier::ExpectBytes | Mbarrier::Arrive { expects_bytes: true, .. }) {
            self.expected_bytes = self.expected_bytes.wrapping_add(operand);
            self.expected_at = Some(pc);
        }
    }
}

/// An operation can count its bytes only at a barrier in the block that it writes to.
pub(super) fn require_same_block(site: Site, destination: u64, barrier: u64) -> Execution<()> {
    let rank = |address: u64| PeerAddress::of(address as u32).map(|peer| peer.rank);
    if rank(destination) == rank(barrier) {
        return Ok(());
    }
    Err(Fault::illegal(site, IllegalOperand::BarrierInOtherBlock))
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn mbarrier(&mut self, site: Site, via: Address, operation: Mbarrier, active: Lanes) -> Execution<()> {
        let operands = site.instruction.operands();
        let addresses = self.warp.addresses(self.grid, operands.address, via);
        if let Mbarrier::Commit { .. } = operation {
            return active.iter().try_for_each(|lane| self.commit_to(site, (via, addresses[lane]), operation, lane));
        }
        let mut rest = active;
        while let Some(first) = rest.first() {
            let registers = &self.warp.registers;
            let mut alike = Lanes::such_that(|lane| addresses[lane] == addresses[first]);
            for row in operands.data.iter().map(|&slot| &registers[slot]) {
                alike &= row.lanes_with(row[first]);
            }
            let lanes = rest & Lanes::below((rest & !alike).first().unwrap_or(LANES));
            let operand = registers.element(operands.data, first) as u64;
            rest &= !self.operate(site, (via, addresses[first]), operation, operand, lanes)?;
        }
        if let Mbarrier::Test { .. } = operation {
            self.warp.record_poll(site.pc, addresses[active.first().unwrap_or(0)]);
        }
        Ok(())
    }

    /// One lane's `tcgen05.commit`. The tensor cores have done their work when it was issued, so it arrives at once.
    fn commit_to(
        &mut self,
        site: Site,
        (via, address): (Address, u64),
        operation: Mbarrier,
        lane: usize,
    ) -> Execution<()> {
        let lanes = Lanes::only(lane);
        self.commit_group(site, lanes, Queue::TensorCore);
        self.warp.has_committed = true;
        let &[mask] = site.instruction.operands().data else {
            return self.operate(site, (via, address), operation, 0, lanes).map(drop);
        };
        for rank in Lanes(self.warp.registers[mask][lane] & 0xffff).iter() {
            let address = PeerAddress::map(address as u32, rank as u32, self.warp.rank);
            self.operate(site, (via, address.into()), operation, 0, lanes)?;
        }
        Ok(())
    }

    /// Whether the first lane's test would fail, in which case the warp is noted as waiting for that phase.
    pub(super) fn would_wait(&mut self, site: Site, via: Address, is_parity: bool, active: Lanes) -> bool {
        let lane = active.first().unwrap_or(0);
        let operands = site.instruction.operands();
        let address = self.warp.addresses(self.grid, operands.address, via)[lane];
        let parity = MbarrierState::awaited_parity(is_parity, self.warp.registers.element(operands.data, lane) as u64);
        let Ok(address) = self.locate_mbarrier(site, via, address, lane) else { return false };
        let state = MbarrierState::at(self.grid, self.cluster, address);
        let waits = state.valid && state.phase == parity;
        if waits {
            self.warp.wait_for(AwaitedPhase { pc: site.pc, address, parity });
        }
        waits
    }

    /// The address of an object in the cluster's shared memory.
    fn locate_mbarrier(&self, site: Site, via: Address, address: u64, lane: usize) -> Execution<u32> {
        let region = spaces!(self).region_of_lane(site, Request::reading(via, 8).in_shared(), address, lane)?;
        Ok((address as u32).wrapping_add(region.shared_offset))
    }

    /// Begins an operation that an `mbarrier` signals, lets `write` make its accesses, and counts its bytes.
    pub(super) fn transact(
        &mut self,
        site: Site,
        proxy: Proxy,
        Transaction { via, address, lanes, bytes }: Transaction,
        write: impl FnOnce(&mut Self, &AsyncOperation) -> Execution<()>,
    ) -> Execution<()> {
        let in_cluster = self.locate_mbarrier(site, via, address, lanes.first().unwrap_or(0))?;
        let log = self.cluster.mbarriers.entry(in_cluster).or_default();
        let phase = Phase { barrier: BarrierId::Mbarrier(in_cluster), number: log.phase };
        let surplus = log.completed_by.as_mut().filter(|it| (it.0, it.1) == (site.warp, self.warp.passed_phases));
        let surplus = surplus.filter(|_| log.current.expected_at.is_none()).map(|(.., surplus)| {
            surplus.brought = surplus.brought.wrapping_add(bytes);
            *surplus
        });
        if let Some(surplus) = surplus.filter(|_| log.surplus.is_none_or(|(first, _)| first == log.phase)) {
            log.surplus = Some((log.phase, surplus));
        }
        let signal = Signal::Phase { phase, ordinal: log.phase.wrapping_sub(log.first_phase), surplus };
        let operation = AsyncOperation { issued: site.time, lanes, proxy, signal };
        self.cluster.observer.async_issue(site, &operation);
        write(self, &operation)?;
        self.operate(site, (via, address), Mbarrier::CompleteBytes, bytes.into(), lanes).map(drop)
    }

    /// Applies an operation for lanes with the same operands, up to one that completes a phase. Returns those lanes.
    fn operate(
        &mut self,
        site: Site,
        (via, address): (Address, u64),
        operation: Mbarrier,
        operand: u64,
        lanes: Lanes,
    ) -> Execution<Lanes> {
        let first = lanes.first().unwrap_or(0);
        let request = Request::reading(via, 8).writing().in_shared();
        let spaces = spaces!(self);
        let region = spaces.region_of_lane(site, request, address, first)?;
        let in_cluster = (address as u32).wrapping_add(region.shared_offset);
        let log = self.cluster.mbarriers.entry(in_cluster).or_default();
        let is_transaction = !matches!(site.instruction.op, Op::Mbarrier(..));
        let before = MbarrierState::from_bits(region.get(address, 8) as u64);
        let mut state = before;
        let mut result = 0;
        let mut done = if is_transaction { lanes } else { Lanes::NONE };
        let is_test = matches!(operation, Mbarrier::Test { .. });
        for lane in lanes.iter().take(if is_transaction || is_test { 1 } else { LANES }) {
            (state, result) = state.apply(operation, operand).map_err(|misuse| {
                let address = self.grid.shared_address(in_cluster);
                Fault::divergent(DivergentSync::Mbarrier { address, misuse }).in_lanes(Lanes::only(lane))
            })?;
            log.current.add(site.pc, operation, operand as u32);
            // A test changes nothing, so all lanes get the first one's result.
            let served = if is_test { lanes } else { Lanes::only(lane) };
            for (row, &slot) in site.instruction.outputs.iter().enumerate() {
                self.warp.registers[slot].assign(&Row::splat((result >> (32 * row)) as u32), served);
            }
            done |= served;
            // Lanes that set up one object do so one by one, since that may be a race.
            if state.phase != before.phase || operation == Mbarrier::Init {
                break;
            }
        }
        let is_complete = if is_test { result != 0 } else { state.phase != before.phase };
        if O::IS_OBSERVING {
            let bits = |_| state.to_bits().into();
            let addresses = [address; LANES];
            let access =
                spaces.event(Request { writes: !is_test, data: Some(&bits), ..request }, &region, done, &addresses);
            notify(&mut self.cluster.observer, site, &access, (operation, is_transaction), log.phase, is_complete);
        }
        region.set(address, 8, state.to_bits().into());
        match operation {
            Mbarrier::Test { .. } if is_complete => self.warp.pass_phase(),
            Mbarrier::Test { parity, .. } => {
                let parity = MbarrierState::awaited_parity(parity, operand);
                self.warp.wait_for(AwaitedPhase { pc: site.pc, address: in_cluster, parity });
            }
            // A new object has no complete phase, so a number is skipped: a test must not find a phase of the old one.
            Mbarrier::Init | Mbarrier::Invalidate => {
                let phase = log.phase.wrapping_add(2);
                *log =
                    MbarrierLog { phase, first_phase: phase, initialized_at: Some(site.pc), ..MbarrierLog::default() };
            }
            _ if is_complete => {
                let PhaseLog { expected_at, expected_bytes: expected, bytes: brought, .. } =
                    std::mem::take(&mut log.current);
                let surplus = expected_at.filter(|_| is_transaction).map(|expected_at| Surplus {
                    expected_at,
                    expected,
                    brought,
                });
                log.completed_by = surplus.map(|surplus| (site.warp, self.warp.passed_phases, surplus));
                log.phase = log.phase.wrapping_add(1);
            }
            _ => {}
        }
        if !is_test {
            self.wrote_to(Space::Shared);
        }
        Ok(done)
    }
}

/// Sends an observer the events of an operation in the phase with that number. `is_complete` says whether the operation
/// completes the phase, or finds the one before it complete.
fn notify(
    observer: &mut impl Observer,
    site: Site,
    access: &MemoryAccess,
    (operation, is_transaction): (Mbarrier, bool),
    number: u32,
    is_complete: bool,
) {
    let lanes = access.lanes;
    let barrier = BarrierId::Mbarrier(access.short_address(lanes.first().unwrap_or(0)));
    let phase = Phase { barrier, number };
    let release = match operation {
        Mbarrier::Init | Mbarrier::Invalidate => None,
        Mbarrier::Test { relaxed, .. } => {
            if is_complete {
                observer.pass_phase(site, lanes, Phase { barrier, number: number.wrapping_sub(1) }, !relaxed);
            }
            None
        }
        _ if is_transaction => Some(Release::Transaction),
        Mbarrier::Arrive { relaxed: false, .. } => Some(Release::All),
        Mbarrier::Arrive { .. } | Mbarrier::ExpectBytes | Mbarrier::CompleteBytes => Some(Release::Fenced),
        Mbarrier::ArriveAfterCopies { .. } => Some(Release::AsyncOperations),
        Mbarrier::Commit { .. } => Some(Release::TensorCore),
    };
    observer.mbarrier(site, access, operation);
    let Some(release) = release else { return };
    observer.arrive(site, &Arrival { phase, lanes, release, waits: false });
    if is_complete {
        observer.complete_phase(site.time, &Completion { phase, waiting: Warps::default(), exited: &[] });
    }
}
