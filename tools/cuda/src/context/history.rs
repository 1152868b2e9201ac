//! Races between commands. Two commands race if they access the same bytes, one of them writes, and no stream, event or
//! host synchronisation makes one happen before the other.
//!
//! Commands can also synchronise through a flag in memory or a host function. That is not tracked, so a conflict with a
//! command that may have done so is reported as unchecked, and not as a race.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use lanescope_sim::detail::{Detail, Role, StreamAccess, StreamRemedy, Verb};
use lanescope_sim::{Accesses, Finding, Footprint, Location, short_name};

use super::clock::{CommandId, VectorClock};
use super::memory::AllocationId;
use super::modules::LoadedModule;
use super::queue::Command;
use super::{Context, streams};
use crate::{KernelName, Notification};

/// The most runs of bytes that are remembered, of 16 bytes each.
const MAX_RUNS: usize = 1 << 23;
/// A new record replaces an equal one among this many of its stream's latest records.
const RECENT_RECORDS: usize = 32;
/// The most kernels that a dependent launch is taken to overlap.
const MAX_OVERLAPPED: usize = 8;
/// Lower addresses are offsets in a module's constant memory.
const FIRST_GLOBAL: u64 = 1 << 32;

/// The kernel or the runtime call that a command executes.
pub(super) enum Operation {
    Kernel {
        name: KernelName,
        has_stalled: bool,
        /// The allocations that its arguments point into, and that have been freed since a graph took them.
        freed: Vec<AllocationId>,
    },
    Call {
        name: Arc<str>,
        /// What the call does, if that is neither a read nor a write.
        verb: Option<Verb>,
    },
}

/// The accesses to one allocation by one line of a kernel, or by one endpoint of a copy.
#[derive(Clone)]
pub(super) struct AccessRecord {
    pub(super) id: CommandId,
    pub(super) operation: Arc<Operation>,
    pub(super) accesses: Arc<Accesses>,
}

#[derive(Default)]
pub(super) struct AccessHistory {
    /// The records of each allocation and stream, oldest first. An allocation's key is its device address, or for
    /// constant memory the module's handle.
    records: HashMap<u64, BTreeMap<u64, Vec<AccessRecord>>>,
    /// The number of byte ranges in all records together.
    runs: usize,
    /// The commands that may have synchronised with others through a flag or a host function.
    maybe_synchronized: VectorClock,
    /// By a dependent launch's number, the kernels that may still have been running when it let the next one start.
    still_running: HashMap<u64, Vec<CommandId>>,
}

/// The first bytes that two ordered lists of runs share.
pub(super) fn overlap(a: &[Range<u64>], b: &[Range<u64>]) -> Option<Range<u64>> {
    let (few, many) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    few.iter().find_map(|run| {
        let other = many.get(many.partition_point(|other| other.end <= run.start))?;
        (other.start < run.end).then(|| run.start.max(other.start)..run.end.min(other.end))
    })
}

impl AccessRecord {
    pub(super) fn kernel(&self) -> Option<&KernelName> {
        if let Operation::Kernel { name, .. } = &*self.operation { Some(name) } else { None }
    }

    /// The command, its stream and what it does, for a finding.
    pub(super) fn access(&self) -> StreamAccess {
        let command = match &*self.operation {
            Operation::Kernel { name, .. } => short_name(&name.name),
            Operation::Call { name, .. } => name.to_string(),
        };
        let verb = match *self.operation {
            Operation::Call { verb: Some(verb), .. } => verb,
            _ if self.accesses.writes => Verb::Writes,
            _ => Verb::Reads,
        };
        StreamAccess { command, stream: streams::name(self.id.stream), verb }
    }

    pub(super) fn locations(&self) -> Vec<Location> {
        let mut locations = self.accesses.locations.clone();
        if let Some(location) = locations.last_mut() {
            location.role = Some(Role::Command { access: self.access() });
        }
        locations
    }

    /// Whether this access looks like one to a flag, which the host sets or reads with a concurrent copy on purpose.
    fn is_flag(&self) -> bool {
        let has_stalled = matches!(*self.operation, Operation::Kernel { has_stalled: true, .. });
        self.accesses.is_strong && (!self.accesses.is_atomic || has_stalled)
    }

    /// Whether the two accesses count as morally strong, the PTX memory model's term for a conflict that is no race.
    fn is_morally_strong_with(&self, other: &Self) -> bool {
        match (self.kernel(), other.kernel()) {
            (Some(_), Some(_)) => self.accesses.is_strong && other.accesses.is_strong,
            _ => self.is_flag() || other.is_flag(),
        }
    }

    /// Whether this access may be a write that the other access observes, which could order their commands.
    fn may_signal(&self, other: &Self) -> bool {
        self.accesses.writes && (other.accesses.observes || other.kernel().is_none() && !other.accesses.writes)
    }
}

impl AccessHistory {
    pub(super) fn clear(&mut self) {
        self.records = HashMap::new();
        self.still_running = HashMap::new();
        self.runs = 0;
    }

    /// Removes an allocation's records, and returns them.
    pub(super) fn forget(&mut self, allocation: u64) -> Vec<AccessRecord> {
        let records: Vec<_> =
            self.records.remove(&allocation).into_iter().flat_map(BTreeMap::into_values).flatten().collect();
        self.runs -= records.iter().map(|record| record.accesses.runs.len()).sum::<usize>();
        records
    }

    /// The kernels that a command may overlap until it executes `griddepcontrol.wait`.
    fn overlapped(&mut self, command: &Command, waits_first: bool) -> Vec<CommandId> {
        let earlier = command.overlapped.iter().filter_map(|kernel| self.still_running.get(&kernel.number)).flatten();
        let all: Vec<_> = command.overlapped.iter().chain(earlier).copied().take(MAX_OVERLAPPED).collect();
        if !waits_first && !all.is_empty() {
            self.still_running.insert(command.id.number, all.clone());
        }
        all
    }

    /// The accesses of overlapped kernels that conflict with a new one. A kernel's reads from before it let the next
    /// one start are over, but its writes need not be visible.
    fn early_conflicts<'a>(
        &'a self,
        allocation: u64,
        overlapped: &'a [CommandId],
        new: &'a AccessRecord,
    ) -> impl Iterator<Item = (&'a AccessRecord, Range<u64>)> {
        let of_kernel = move |&id: &CommandId| {
            let records = self
                .records
                .get(&allocation)
                .and_then(|streams| streams.get(&id.stream))
                .map_or(&[][..], Vec::as_slice);
            records[records.partition_point(|old| old.id.number < id.number)..]
                .iter()
                .take_while(move |old| old.id == id)
        };
        let pending = overlapped.iter().filter(|_| new.accesses.is_before_wait).flat_map(of_kernel);
        let conflicting =
            pending.filter(|old| old.accesses.writes || new.accesses.writes && old.accesses.is_after_trigger);
        conflicting.filter_map(|old| Some((old, overlap(&old.accesses.runs, &new.accesses.runs)?)))
    }

    /// The earlier accesses to an allocation that conflict with a new one and do not happen before it.
    fn conflicts<'a>(
        &'a self,
        allocation: u64,
        clock: &'a VectorClock,
        new: &'a AccessRecord,
    ) -> impl Iterator<Item = (&'a AccessRecord, Range<u64>)> {
        let unordered = self.records.get(&allocation).into_iter().flatten().flat_map(|(&stream, records)| {
            &records[records.partition_point(|old| old.id.number <= clock.latest_in_stream(stream))..]
        });
        let conflicting = unordered.filter(|old| old.accesses.writes || new.accesses.writes);
        conflicting.filter_map(|old| Some((old, overlap(&old.accesses.runs, &new.accesses.runs)?)))
    }

    fn add(&mut self, allocation: u64, new: AccessRecord) {
        let records = self.records.entry(allocation).or_default().entry(new.id.stream).or_default();
        match records.iter().rev().take(RECENT_RECORDS).position(|old| old.accesses == new.accesses) {
            Some(back) => drop(records.remove(records.len() - 1 - back)),
            None => self.runs += new.accesses.runs.len(),
        }
        records.push(new);
    }

    /// Drops the records of the commands in `clock`.
    fn prune(&mut self, clock: &VectorClock) {
        let all = self.records.values_mut().flat_map(BTreeMap::values_mut);
        let left = all.flat_map(|records| {
            records.retain(|record| !clock.contains(record.id));
            records.iter()
        });
        self.runs = left.map(|record| record.accesses.runs.len()).sum();
    }
}

impl Context {
    /// A range of bytes, as in "bytes 0..128 of `alloc1`".
    pub(super) fn bytes_name(&self, bytes: &Range<u64>) -> String {
        let (place, offset) = match self.device.find(bytes.start) {
            Some((extent, offset)) => (format!("`{}`", extent.name), offset),
            None => ("constant memory".into(), bytes.start),
        };
        format!("bytes {offset}..{} of {place}", offset + bytes.end - bytes.start)
    }

    /// Records that the host or another stream may have synchronised with these commands by a `mechanism` that is not
    /// tracked.
    pub(super) fn mark_maybe_synchronized(&mut self, clock: &VectorClock, mechanism: &str) {
        self.history.maybe_synchronized.join(clock);
        if self.guards.release(|id, _| clock.contains(id)) {
            self.leave_unchecked(
                "host-accesses",
                format!("whether the host uses pinned or managed memory before {mechanism} says so"),
            );
        }
    }

    /// Splits a command's accesses by allocation.
    fn split_by_allocation(
        &self,
        id: CommandId,
        operation: Operation,
        footprint: Vec<Accesses>,
        module: Option<&Arc<LoadedModule>>,
    ) -> Vec<(u64, AccessRecord)> {
        let operation = Arc::new(operation);
        let mut records = Vec::new();
        for mut accesses in footprint {
            let runs = std::mem::take(&mut accesses.runs);
            let mut rest = &runs[..];
            while let Some(first) = rest.first() {
                let (allocation, end) = match (self.device.find(first.start), module) {
                    (Some((extent, _)), _) => (extent.address, extent.address + extent.bytes),
                    (None, Some(loaded)) if first.start < FIRST_GLOBAL => (loaded.handle, FIRST_GLOBAL),
                    (None, _) => (0, first.end),
                };
                let inside;
                (inside, rest) = rest.split_at(rest.partition_point(|run| run.start < end).max(1));
                if allocation != 0 {
                    let accesses = Arc::new(Accesses { runs: inside.into(), ..accesses.clone() });
                    records.push((allocation, AccessRecord { id, operation: operation.clone(), accesses }));
                }
            }
        }
        records
    }

    /// Checks a command that has run for races with earlier commands, and adds its accesses to the history.
    pub(super) fn check_and_record(
        &mut self,
        command: &Command,
        operation: Operation,
        footprint: Footprint,
        module: Option<&Arc<LoadedModule>>,
    ) {
        let records = self.split_by_allocation(command.id, operation, footprint.accesses, module);
        self.check_lifetimes(&records);
        let overlapped = self.history.overlapped(command, footprint.waits_first);
        let mut races = Vec::<(&AccessRecord, &AccessRecord, Range<u64>)>::new();
        let mut signals = VectorClock::default();
        for (allocation, new) in &records {
            let early = self.history.early_conflicts(*allocation, &overlapped, new);
            for (old, bytes) in self.history.conflicts(*allocation, &command.clock, new).chain(early) {
                if !new.is_morally_strong_with(old) {
                    races.push((new, old, bytes));
                } else if old.may_signal(new) || new.may_signal(old) {
                    signals.add(old.id);
                    signals.join(&command.clock);
                }
            }
        }
        let mut reported = Vec::new();
        for (new, old, bytes) in races {
            let cause = (&new.accesses.locations, &old.accesses.locations);
            if signals.contains(old.id) || self.history.maybe_synchronized.contains(old.id) {
                let message = "whether flags or host functions order the work of different streams".into();
                self.leave_unchecked("stream-order", message);
            } else if !reported.contains(&cause) {
                reported.push(cause);
                let graph = streams::graph_of(new.id.stream);
                let remedy = if overlapped.contains(&old.id) {
                    StreamRemedy::GridDependencyWait
                } else if self.tensors.is_pytorch() {
                    StreamRemedy::WaitStream
                } else if graph.is_some() && graph == streams::graph_of(old.id.stream) {
                    StreamRemedy::GraphEdge
                } else {
                    StreamRemedy::Event
                };
                self.report_race(new, old, self.bytes_name(&bytes), remedy);
            }
        }
        self.history.maybe_synchronized.join(&signals);
        self.add_guards(command, &records);
        for (allocation, new) in records {
            self.history.add(allocation, new);
        }
        if self.history.runs > MAX_RUNS {
            self.history.prune(&self.streams.host_clock);
            if self.history.runs > MAX_RUNS / 2 {
                self.history.clear();
                self.leave_unchecked(
                    "forgotten-commands",
                    "races with commands that lie very far back in other streams".into(),
                );
            }
        }
    }

    /// Reports the first access to memory that a graph has freed or has not yet allocated, or that was freed under it.
    fn check_lifetimes(&self, records: &[(u64, AccessRecord)]) {
        let dead_name = |address: u64, record: &AccessRecord| match &*record.operation {
            _ if self.memory.at(address).is_some_and(|allocation| allocation.is_dormant) => self.allocation_id(address),
            Operation::Kernel { freed, .. } => freed.iter().find(|freed| freed.device_address == address).cloned(),
            Operation::Call { .. } => None,
        };
        if let Some((record, dead)) =
            records.iter().find_map(|(address, record)| Some((record, dead_name(*address, record)?)))
        {
            let detail = Detail::UseAfterFree { command: record.access(), allocation: dead.name.to_string() };
            self.report_access(record, detail);
        }
    }

    /// Reports a finding at the place of an access.
    pub(super) fn report_access(&self, record: &AccessRecord, detail: Detail) {
        let finding = Finding::new(detail, record.locations());
        self.frontend.notify(Notification::Finding(Box::new(finding), record.kernel().cloned()));
    }

    pub(super) fn report_race(&self, new: &AccessRecord, old: &AccessRecord, bytes: String, remedy: StreamRemedy) {
        let mut locations = Vec::new();
        let kernel = new.kernel().or(old.kernel());
        for side in [new, old] {
            // A PTX line can only be shown in the module of the finding's kernel.
            let is_shown = |at: &Location| {
                at.file.is_some() || side.kernel().map(|name| &name.ptx) == kernel.map(|name| &name.ptx)
            };
            locations.extend(side.locations().into_iter().filter(is_shown));
        }
        let detail = Detail::StreamRace { earlier: old.access(), later: new.access(), bytes, remedy };
        let finding = Finding::new(detail, locations);
        self.frontend.notify(Notification::Finding(Box::new(finding), kernel.cloned()));
    }
}
