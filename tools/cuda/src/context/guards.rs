//! Races between a command and the host. The pages of pinned and managed memory that a command has touched are protected
//! in the program until it has waited for that command, so that an access before that faults, and comes here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lanescope_sim::{Finding, Kind as FindingKind};

use super::clock::Stamp;
use super::history::{Use, overlap};
use super::memory::Allocation;
use super::queue::Command;
use super::{Caller, Context, Kind};
use crate::Event;
use crate::codes::Result;
use crate::protocol::Verb;

/// Each run of pages is a mapping of its own in the program, and it can have only so many.
const MAX_RUNS: usize = 2048;

/// What the host may do to a page, as `mprotect` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Protection {
    None = 0,
    Read = 1,
    All = 3,
}

struct Guard {
    allocation: u64,
    cause: Use,
    /// Numbers of the program's pages.
    pages: Vec<Range<u64>>,
}

struct Page {
    /// How many guards of reads it has, and how many of writes.
    guards: [u32; 2],
    /// What the host was allowed in spite of them, since it wanted other bytes.
    granted: Protection,
    /// What it has in the program.
    present: Protection,
}

#[derive(Default)]
pub(super) struct Guards {
    guards: Vec<Guard>,
    pages: BTreeMap<u64, Page>,
    /// The pages whose protection may have to change.
    changed: BTreeSet<u64>,
}

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

impl Page {
    fn wanted(&self) -> Protection {
        let needed = match self.guards {
            [0, 0] => Protection::All,
            [_, 0] => Protection::Read,
            _ => Protection::None,
        };
        needed.max(self.granted)
    }
}

impl Guards {
    fn add(&mut self, guard: Guard) {
        let is_same = |old: &Guard| {
            old.cause.stamp.stream == guard.cause.stamp.stream && old.cause.accesses == guard.cause.accesses
        };
        if let Some(old) = self.guards.iter_mut().rev().take(32).find(|old| is_same(old)) {
            return old.cause = guard.cause;
        }
        for number in guard.pages.iter().cloned().flatten() {
            let fresh = Page { guards: [0; 2], granted: Protection::None, present: Protection::All };
            let page = self.pages.entry(number).or_insert(fresh);
            page.guards[usize::from(guard.cause.accesses.writes)] += 1;
            page.granted = Protection::None;
            self.changed.insert(number);
        }
        self.guards.push(guard);
    }

    /// Drops the guards that are picked by their command and their allocation, and says whether there were any.
    pub(super) fn release(&mut self, is_picked: impl Fn(Stamp, u64) -> bool) -> bool {
        let count = self.guards.len();
        for guard in self.guards.extract_if(.., |guard| is_picked(guard.cause.stamp, guard.allocation)) {
            for number in guard.pages.into_iter().flatten() {
                self.pages.entry(number).and_modify(|page| page.guards[usize::from(guard.cause.accesses.writes)] -= 1);
                self.changed.insert(number);
            }
        }
        self.guards.len() < count
    }

    /// The runs of pages that need another protection. They count as having it from now on.
    fn take_changes(&mut self) -> Vec<(Range<u64>, Protection)> {
        let mut runs = Vec::<(Range<u64>, Protection)>::new();
        for number in std::mem::take(&mut self.changed) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let wanted = page.wanted();
            match runs.last_mut() {
                _ if std::mem::replace(&mut page.present, wanted) == wanted => {}
                Some((run, protection)) if run.end == number && *protection == wanted => run.end += 1,
                _ => runs.push((number..number + 1, wanted)),
            }
            if page.guards == [0, 0] {
                self.pages.remove(&number);
            }
        }
        runs
    }
}

/// The pages to protect for these bytes. Pages that they only partly cover hold a neighbour's bytes too, as in a double
/// buffer, so those are taken only if there are no others.
fn pages(allocation: &Allocation, runs: &[Range<u64>]) -> Vec<Range<u64>> {
    let (size, Range { start, end }) = (page_bytes(), allocation.addresses.clone());
    let own = match allocation.kind {
        Kind::Registered { is_writable: false } => 0..0,
        Kind::Registered { .. } => start.div_ceil(size)..end / size,
        _ => start / size..end.div_ceil(size),
    };
    let on_host = |address: u64| address - allocation.on_device + start;
    let collect = |of: &dyn Fn(u64, u64) -> Range<u64>| {
        let mut pages = Vec::<Range<u64>>::new();
        for run in runs.iter().map(|run| of(on_host(run.start), on_host(run.end))) {
            match (run.start.max(own.start)..run.end.min(own.end), pages.last_mut()) {
                (run, _) if run.is_empty() => {}
                (run, Some(last)) if last.end >= run.start => last.end = run.end,
                (run, _) => pages.push(run),
            }
        }
        pages
    };
    let whole =
        collect(&|first, last| first.div_ceil(size)..if last == end { last.div_ceil(size) } else { last / size });
    if whole.is_empty() { collect(&|first, last| first / size..last.div_ceil(size)) } else { whole }
}

impl Context {
    /// Guards what a command has touched of the host's memory.
    pub(super) fn guard(&mut self, command: &Command, uses: &[(u64, Use)]) {
        let on_host = uses.iter().filter_map(|(address, own)| Some((self.memory.of_host(*address)?.clone(), own)));
        let on_host: Vec<_> = on_host.collect();
        if on_host.iter().any(|(_, own)| own.accesses.writes && own.kernel().is_some()) {
            self.host.hear(Event::ResultsRead);
        }
        for (allocation, own) in on_host.iter().filter(|_| !command.is_awaited) {
            let pages = pages(allocation, &own.accesses.runs);
            if (1..=MAX_RUNS).contains(&pages.len()) {
                self.guards.add(Guard { allocation: allocation.on_device, cause: (*own).clone(), pages });
            } else {
                self.leave_page_unchecked(allocation.on_device);
            }
        }
        if on_host.iter().any(|(_, own)| own.accesses.reaches_host) {
            self.publish(&command.clock, "a kernel's flag");
        }
    }

    fn leave_page_unchecked(&self, allocation: u64) {
        let name = self.device.find(allocation).map_or("", |(own, _)| own.name);
        self.leave_unchecked(
            "host-accesses",
            format!("some of the host's accesses to `{name}` before it has synchronised"),
        );
    }

    fn report_early_access(&self, cause: &Use, address: u64) {
        let what = if cause.accesses.writes { "uses" } else { "writes" };
        let message =
            format!("the host {what} bytes that {} {}, before it has waited for that", cause.who(), cause.verb());
        let mut finding = Finding::new(FindingKind::Race, message);
        finding.locations = cause.locations();
        if let Some((own, offset)) = self.device.find(address) {
            finding.notes.push(format!("its first access is to byte {offset} of `{}`", own.name));
        }
        finding.help = Some("call `cudaStreamSynchronize` or `cudaDeviceSynchronize` before that access".into());
        self.host.hear(Event::Found(finding, cause.kernel().cloned()));
    }
}

impl Caller<'_> {
    fn protect(&self, pages: Range<u64>, protection: Protection) -> Result<bool> {
        let (address, bytes) = (pages.start * page_bytes(), (pages.end - pages.start) * page_bytes());
        Ok(self.program.ask(Verb::Protect, &[address, bytes, protection as u64])? == 1)
    }

    /// Gives the program's pages the protection that their guards need.
    pub(super) fn protect_pages(&mut self) -> Result {
        for (pages, protection) in self.guards.take_changes() {
            if !self.protect(pages, protection)? {
                self.leave_unchecked(
                    "host-accesses",
                    "the host's accesses to pages that could not be protected".into(),
                );
            }
        }
        Ok(())
    }

    /// Judges an access that has faulted, and says whether it can be tried again.
    pub(crate) fn faulted(&mut self, address: u64) -> Result<bool> {
        let (number, size) = (address / page_bytes(), page_bytes());
        let Some(allocation) = self.memory.at(address).or_else(|| self.memory.at(number * size)).cloned() else {
            return Ok(false);
        };
        let Some(present) = self.guards.pages.get(&number).map(|page| page.present) else {
            // Another thread's call has released the page since.
            let is_ours = !matches!(allocation.kind, Kind::Device | Kind::Registered { is_writable: false });
            return Ok(is_ours && self.protect(number..number + 1, Protection::All)?);
        };
        let on_device = address - allocation.addresses.start + allocation.on_device;
        let covers = |guard: &&Guard| {
            overlap(&guard.cause.accesses.runs, std::slice::from_ref(&(on_device..on_device + 1))).is_some()
        };
        // Only a write faults on a page that may be read.
        let conflicts = |guard: &&Guard| guard.cause.accesses.writes || present == Protection::Read;
        if let Some(guard) = self.guards.guards.iter().filter(covers).rfind(conflicts) {
            self.report_early_access(&guard.cause, on_device);
            self.guards.release(|_, own| own == allocation.on_device);
        } else {
            let granted = if present == Protection::None { Protection::Read } else { Protection::All };
            self.guards.pages.entry(number).and_modify(|page| page.granted = granted);
            self.guards.changed.insert(number);
            self.leave_page_unchecked(allocation.on_device);
        }
        Ok(true)
    }
}
