//! Races between commands: two that no stream, event or wait of the host's orders touch the same bytes, and one writes.
//!
//! Commands can also order themselves through a flag in memory or a host function. We do not follow that, so a command
//! that may have done so is *published*, and a conflict with it is left unchecked.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use lanescope_sim::Accesses;
use lanescope_sim::{Finding, Kind, Location, short_name};

use super::clock::{Clock, Stamp};
use super::modules::Loaded;
use super::queue::Command;
use super::{Context, streams};
use crate::{Event, KernelName};

/// The most runs of bytes that are remembered, of 16 bytes each.
const MAX_RUNS: usize = 1 << 23;
/// A use replaces an equal one among so many of its stream's latest.
const RECENT_USES: usize = 32;
/// Lower addresses are offsets in a module's constant memory.
const FIRST_GLOBAL: u64 = 1 << 32;

/// What made a command.
pub(super) enum Author {
    Kernel { name: KernelName, has_stalled: bool },
    Call(&'static str),
}

/// What one line of a kernel, or one end of a copy, has done to one allocation.
#[derive(Clone)]
pub(super) struct Use {
    pub(super) stamp: Stamp,
    pub(super) author: Arc<Author>,
    pub(super) accesses: Arc<Accesses>,
}

#[derive(Default)]
pub(super) struct History {
    /// The uses, by the allocation's address on the device, or a module's handle for its constants, and by stream, in
    /// order.
    uses: HashMap<u64, BTreeMap<u64, Vec<Use>>>,
    runs: usize,
    published: Clock,
}

/// The first bytes that two ordered lists of runs share.
pub(super) fn overlap(a: &[Range<u64>], b: &[Range<u64>]) -> Option<Range<u64>> {
    let (few, many) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    few.iter().find_map(|run| {
        let other = many.get(many.partition_point(|other| other.end <= run.start))?;
        (other.start < run.end).then(|| run.start.max(other.start)..run.end.min(other.end))
    })
}

impl Use {
    pub(super) fn kernel(&self) -> Option<&KernelName> {
        if let Author::Kernel { name, .. } = &*self.author { Some(name) } else { None }
    }

    /// The command and its stream, as in "`fill` in stream 1".
    pub(super) fn who(&self) -> String {
        let name = match &*self.author {
            Author::Kernel { name, .. } => short_name(&name.name),
            Author::Call(call) => (*call).into(),
        };
        format!("`{name}` in {}", streams::name(self.stamp.stream))
    }

    pub(super) fn verb(&self) -> &'static str {
        match *self.author {
            Author::Call("cudaFreeAsync") => "frees",
            _ if self.accesses.writes => "writes",
            _ => "reads",
        }
    }

    pub(super) fn locations(&self) -> Vec<Location> {
        let mut locations = self.accesses.locations.clone();
        if let Some(own) = locations.last_mut() {
            own.label = Some(format!("{} {} them here", self.who(), self.verb()));
        }
        locations
    }

    /// Whether it is meant to meet a copy: that is how a host sets and reads a flag in the device's memory.
    fn is_flag(&self) -> bool {
        let has_stalled = matches!(*self.author, Author::Kernel { has_stalled: true, .. });
        self.accesses.is_strong && (!self.accesses.is_atomic || has_stalled)
    }

    fn is_strong_towards(&self, other: &Self) -> bool {
        match (self.kernel(), other.kernel()) {
            (Some(_), Some(_)) => self.accesses.is_strong && other.accesses.is_strong,
            _ => self.is_flag() || other.is_flag(),
        }
    }

    fn may_signal(&self, other: &Self) -> bool {
        self.accesses.writes && (other.accesses.observes || other.kernel().is_none() && !other.accesses.writes)
    }
}

impl History {
    pub(super) fn clear(&mut self) {
        (self.uses, self.runs) = (HashMap::new(), 0);
    }

    pub(super) fn forget(&mut self, allocation: u64) {
        let uses = self.uses.remove(&allocation).into_iter().flat_map(BTreeMap::into_values).flatten();
        self.runs -= uses.map(|own| own.accesses.runs.len()).sum::<usize>();
    }

    /// The uses of an allocation that are not among a clock's commands, and that conflict with a new one.
    fn conflicts<'a>(
        &'a self,
        allocation: u64,
        clock: &'a Clock,
        new: &'a Use,
    ) -> impl Iterator<Item = (&'a Use, Range<u64>)> {
        let unordered = self.uses.get(&allocation).into_iter().flatten().flat_map(|(&stream, uses)| {
            &uses[uses.partition_point(|old| old.stamp.number <= clock.of_stream(stream))..]
        });
        let conflicting = unordered.filter(|old| old.accesses.writes || new.accesses.writes);
        conflicting.filter_map(|old| Some((old, overlap(&old.accesses.runs, &new.accesses.runs)?)))
    }

    fn add(&mut self, allocation: u64, new: Use) {
        let uses = self.uses.entry(allocation).or_default().entry(new.stamp.stream).or_default();
        match uses.iter().rev().take(RECENT_USES).position(|old| old.accesses == new.accesses) {
            Some(back) => drop(uses.remove(uses.len() - 1 - back)),
            None => self.runs += new.accesses.runs.len(),
        }
        uses.push(new);
    }

    /// Drops the uses of a clock's commands.
    fn prune(&mut self, clock: &Clock) {
        let all = self.uses.values_mut().flat_map(BTreeMap::values_mut);
        let left = all.flat_map(|uses| {
            uses.retain(|own| !clock.has(own.stamp));
            uses.iter()
        });
        self.runs = left.map(|own| own.accesses.runs.len()).sum();
    }
}

impl Context {
    /// A range of bytes, as in "bytes 0..128 of `alloc1`".
    pub(super) fn bytes_name(&self, bytes: &Range<u64>) -> String {
        let (place, offset) = match self.device.find(bytes.start) {
            Some((own, offset)) => (format!("`{}`", own.name), offset),
            None => ("constant memory".into(), bytes.start),
        };
        format!("bytes {offset}..{} of {place}", offset + bytes.end - bytes.start)
    }

    /// Notes that the host or another stream may have learnt that these commands are over, in a way that we do not see.
    pub(super) fn publish(&mut self, clock: &Clock, way: &str) {
        self.history.published.join(clock);
        if self.guards.release(|stamp, _| clock.has(stamp)) {
            self.leave_unchecked(
                "host-accesses",
                format!("whether the host uses pinned or managed memory before {way} says so"),
            );
        }
    }

    /// Splits a command's accesses by allocation.
    fn uses(
        &self,
        stamp: Stamp,
        author: Author,
        footprint: Vec<Accesses>,
        module: Option<&Arc<Loaded>>,
    ) -> Vec<(u64, Use)> {
        let (author, mut uses) = (Arc::new(author), Vec::new());
        for mut accesses in footprint {
            let runs = std::mem::take(&mut accesses.runs);
            let mut rest = &runs[..];
            while let Some(first) = rest.first() {
                let (allocation, end) = match (self.device.find(first.start), module) {
                    (Some((own, _)), _) => (own.address, own.address + own.bytes),
                    (None, Some(loaded)) if first.start < FIRST_GLOBAL => (loaded.handle, FIRST_GLOBAL),
                    (None, _) => (0, first.end),
                };
                let own;
                (own, rest) = rest.split_at(rest.partition_point(|run| run.start < end).max(1));
                let accesses = Arc::new(Accesses { runs: own.into(), ..accesses.clone() });
                uses.extend((allocation != 0).then(|| (allocation, Use { stamp, author: author.clone(), accesses })));
            }
        }
        uses
    }

    /// Checks a command that has run against those before it, and remembers it for those to come.
    pub(super) fn record(
        &mut self,
        command: &Command,
        author: Author,
        footprint: Vec<Accesses>,
        module: Option<&Arc<Loaded>>,
    ) {
        let uses = self.uses(command.stamp, author, footprint, module);
        let (mut races, mut signals) = (Vec::<(&Use, &Use, Range<u64>)>::new(), Clock::default());
        for (allocation, new) in &uses {
            for (old, bytes) in self.history.conflicts(*allocation, &command.clock, new) {
                if !new.is_strong_towards(old) {
                    races.push((new, old, bytes));
                } else if old.may_signal(new) || new.may_signal(old) {
                    signals.add(old.stamp);
                    signals.join(&command.clock);
                }
            }
        }
        let mut reported = Vec::new();
        for (new, old, bytes) in races {
            let cause = (&new.accesses.locations, &old.accesses.locations);
            if signals.has(old.stamp) || self.history.published.has(old.stamp) {
                let message = "whether flags or host functions order the work of different streams".into();
                self.leave_unchecked("stream-order", message);
            } else if !reported.contains(&cause) {
                reported.push(cause);
                self.report_race(new, old, &bytes);
            }
        }
        self.history.published.join(&signals);
        self.guard(command, &uses);
        uses.into_iter().for_each(|(allocation, new)| self.history.add(allocation, new));
        if self.history.runs > MAX_RUNS {
            self.history.prune(&self.streams.host);
            if self.history.runs > MAX_RUNS / 2 {
                self.history.clear();
                self.leave_unchecked(
                    "forgotten-commands",
                    "races with commands that lie very far back in other streams".into(),
                );
            }
        }
    }

    fn report_race(&self, new: &Use, old: &Use, bytes: &Range<u64>) {
        let message = format!("{} {} bytes that {} {}, in no order", new.who(), new.verb(), old.who(), old.verb());
        let mut finding = Finding::new(Kind::Race, message);
        let kernel = new.kernel().or(old.kernel());
        for own in [new, old] {
            // A PTX line can only be shown in the module of the finding's kernel.
            let is_shown =
                |at: &Location| at.file.is_some() || own.kernel().map(|it| &it.ptx) == kernel.map(|it| &it.ptx);
            finding.locations.extend(own.locations().into_iter().filter(is_shown));
        }
        finding.notes.push(format!("both touch {}", self.bytes_name(bytes)));
        let (first, second) = (streams::name(old.stamp.stream), streams::name(new.stamp.stream));
        finding.help = Some(format!(
            "record an event in {first} and let {second} wait for it with `cudaStreamWaitEvent`, or use one stream for both"
        ));
        self.host.hear(Event::Found(finding, kernel.cloned()));
    }
}
