//! Races between a command and the host. The pages of pinned and managed memory that a command has touched are
//! protected in the program until it has waited for that command, so that an access before that faults, and comes here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lanescope_sim::Extent;
use lanescope_sim::detail::{Detail, NamedAddress};

use super::clock::CommandId;
use super::history::{AccessRecord, overlap};
use super::memory::Allocation;
use super::queue::Command;
use super::{Caller, Context, MemoryKind};
use crate::Notification;
use crate::codes::Result;
use crate::protocol::ShimOp;

/// Each run of protected pages is a separate mapping in the program, and Linux limits their number.
const MAX_RUNS: usize = 2048;

/// The accesses that the host may make to a page, with the values of `mprotect`'s flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Protection {
    None = 0,
    Read = 1,
    All = 3,
}

/// Protects the pages of one access by a command, until the host has synchronised with that command.
struct Guard {
    allocation: u64,
    cause: AccessRecord,
    /// Ranges of page numbers in the program's address space.
    pages: Vec<Range<u64>>,
}

struct Page {
    /// The number of guards on this page for reads, and for writes.
    guards: [u32; 2],
    /// What the host is allowed despite the guards, because it accessed bytes of the page that no guard covers.
    granted: Protection,
    /// The protection that the page has in the program now.
    current: Protection,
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
        let is_same =
            |old: &Guard| old.cause.id.stream == guard.cause.id.stream && old.cause.accesses == guard.cause.accesses;
        if let Some(old) = self.guards.iter_mut().rev().take(32).find(|old| is_same(old)) {
            old.cause = guard.cause;
            return;
        }
        for number in guard.pages.iter().cloned().flatten() {
            let fresh = Page { guards: [0; 2], granted: Protection::None, current: Protection::All };
            let page = self.pages.entry(number).or_insert(fresh);
            page.guards[usize::from(guard.cause.accesses.writes)] += 1;
            page.granted = Protection::None;
            self.changed.insert(number);
        }
        self.guards.push(guard);
    }

    /// Drops the guards whose command and allocation match, and returns whether there were any.
    pub(super) fn release(&mut self, matches: impl Fn(CommandId, u64) -> bool) -> bool {
        let count = self.guards.len();
        for guard in self.guards.extract_if(.., |guard| matches(guard.cause.id, guard.allocation)) {
            for number in guard.pages.into_iter().flatten() {
                self.pages.entry(number).and_modify(|page| page.guards[usize::from(guard.cause.accesses.writes)] -= 1);
                self.changed.insert(number);
            }
        }
        self.guards.len() < count
    }

    /// Returns the runs of pages whose protection has to change, and records the new protection as their current one.
    fn take_changes(&mut self) -> Vec<(Range<u64>, Protection)> {
        let mut runs = Vec::<(Range<u64>, Protection)>::new();
        for number in std::mem::take(&mut self.changed) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let wanted = page.wanted();
            match runs.last_mut() {
                _ if std::mem::replace(&mut page.current, wanted) == wanted => {}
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
    let size = page_bytes();
    let Range { start, end } = allocation.addresses.clone();
    let protectable = match allocation.kind {
        MemoryKind::Registered { is_writable: false } => 0..0,
        MemoryKind::Registered { .. } => start.div_ceil(size)..end / size,
        _ => start / size..end.div_ceil(size),
    };
    let on_host = |address: u64| address - allocation.device_address + start;
    let collect = |pages_of: &dyn Fn(u64, u64) -> Range<u64>| {
        let mut pages = Vec::<Range<u64>>::new();
        for run in runs.iter().map(|run| pages_of(on_host(run.start), on_host(run.end))) {
            match (run.start.max(protectable.start)..run.end.min(protectable.end), pages.last_mut()) {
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
    /// Adds guards for a command's accesses to host memory.
    pub(super) fn add_guards(&mut self, command: &Command, records: &[(u64, AccessRecord)]) {
        let on_host = records
            .iter()
            .filter_map(|(address, record)| Some((self.memory.host_accessible(*address)?.clone(), record)));
        let on_host: Vec<_> = on_host.collect();
        if on_host.iter().any(|(_, record)| record.accesses.writes && record.kernel().is_some()) {
            self.frontend.notify(Notification::ResultsRead);
        }
        for (allocation, record) in on_host.iter().filter(|_| !command.is_synchronous) {
            let pages = pages(allocation, &record.accesses.runs);
            if (1..=MAX_RUNS).contains(&pages.len()) {
                self.guards.add(Guard { allocation: allocation.device_address, cause: (*record).clone(), pages });
            } else {
                self.leave_page_unchecked(allocation.device_address);
            }
        }
        if on_host.iter().any(|(_, record)| record.accesses.reaches_host) {
            self.mark_maybe_synchronized(&command.clock, "a kernel's flag");
        }
    }

    fn leave_page_unchecked(&self, allocation: u64) {
        let name = self.device.find(allocation).map_or("", |(extent, _)| extent.name);
        self.leave_unchecked(
            "host-accesses",
            format!("some of the host's accesses to `{name}` before it has synchronised"),
        );
    }

    fn report_early_access(&self, cause: &AccessRecord, address: u64) {
        let name = |(extent, offset): (Extent, u64)| NamedAddress::Offset { variable: extent.name.into(), offset };
        let detail = Detail::HostRace { command: cause.access(), address: self.device.find(address).map(name) };
        self.report_access(cause, detail);
    }
}

impl Caller<'_> {
    fn protect(&self, pages: Range<u64>, protection: Protection) -> Result<bool> {
        let address = pages.start * page_bytes();
        let bytes = (pages.end - pages.start) * page_bytes();
        Ok(self.program.request(ShimOp::Protect, &[address, bytes, protection as u64])? == 1)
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

    /// Checks a host access that has faulted, and returns whether the access can be retried.
    pub(crate) fn handle_page_fault(&mut self, address: u64) -> Result<bool> {
        let size = page_bytes();
        let number = address / size;
        let Some(allocation) = self.memory.at(address).or_else(|| self.memory.at(number * size)).cloned() else {
            return Ok(false);
        };
        let Some(current) = self.guards.pages.get(&number).map(|page| page.current) else {
            // Another thread's call has released the page since.
            let is_ours =
                !matches!(allocation.kind, MemoryKind::Device | MemoryKind::Registered { is_writable: false });
            return Ok(is_ours && self.protect(number..number + 1, Protection::All)?);
        };
        let device_address = address - allocation.addresses.start + allocation.device_address;
        let covers = |guard: &&Guard| {
            overlap(&guard.cause.accesses.runs, std::slice::from_ref(&(device_address..device_address + 1))).is_some()
        };
        // Only a write faults on a page that may be read.
        let conflicts = |guard: &&Guard| guard.cause.accesses.writes || current == Protection::Read;
        if let Some(guard) = self.guards.guards.iter().filter(covers).rfind(conflicts) {
            self.report_early_access(&guard.cause, device_address);
            self.guards.release(|_, guarded| guarded == allocation.device_address);
        } else {
            let granted = if current == Protection::None { Protection::Read } else { Protection::All };
            self.guards.pages.entry(number).and_modify(|page| page.granted = granted);
            self.guards.changed.insert(number);
            self.leave_page_unchecked(allocation.device_address);
        }
        Ok(true)
    }
}
