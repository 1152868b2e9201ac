//! Which bytes of global and constant memory a launch has touched, and how. With it a front end finds races between
//! launches.

use lanescope_isa::op::{DataFlow, GridDependency, Op, Scope};
use lanescope_isa::{Instruction, Lanes, Pc, Registers, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checks::{Check, Draft, Subject};
use crate::events::{Completion, MemoryAccess, Observer, Phase, Site, Time};
use crate::machine::Grid;
use crate::report::{Statements, locations};
use crate::{Accesses, Error, Footprint, memory};

/// The bytes that one chunk has bits for.
const CHUNK_BYTES: u64 = 512;

/// A bit for each of the bytes from a multiple of [`CHUNK_BYTES`] on.
type Chunk = [u64; CHUNK_BYTES as usize / 64];

/// The observer that collects a launch's [`Footprint`].
pub(crate) struct FootprintRecorder<'a> {
    grid: &'a Grid<'a>,
    statements: &'a Statements,
    /// The bytes that were touched, by their group and the chunk's address.
    chunks: FxHashMap<(Group, u64), Chunk>,
    /// The warps that have executed `griddepcontrol.wait`, or have synchronised after another warp had.
    waited: FxHashSet<u32>,
    has_triggered: bool,
    waits_first: bool,
}

/// What the accesses of one [`Accesses`] have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Group {
    /// The first instruction of their source line.
    line: Pc,
    reach: Reach,
    is_before_wait: bool,
    is_after_trigger: bool,
}

/// The threads outside its launch towards which an access is strong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Reach {
    None,
    Device,
    System,
}

fn is_bulk_reduction(op: &Op) -> bool {
    matches!(op.data_flow(), DataFlow::BulkCopy(copy) if copy.reduction.is_some())
}

fn reach(op: &Op) -> Reach {
    match op.order().scope() {
        _ if is_bulk_reduction(op) => Reach::Device,
        None | Some(Scope::Block | Scope::Cluster) => Reach::None,
        Some(Scope::Device) => Reach::Device,
        Some(Scope::System) => Reach::System,
    }
}

impl<'a> FootprintRecorder<'a> {
    fn new(grid: &'a Grid<'a>, statements: &'a Statements) -> Self {
        Self {
            grid,
            statements,
            chunks: FxHashMap::default(),
            waited: FxHashSet::default(),
            has_triggered: false,
            waits_first: false,
        }
    }

    /// One warp may wait for the kernel before on behalf of those that synchronise with it afterwards.
    fn synchronize(&mut self, warps: impl IntoIterator<Item = u32>) {
        if !self.waited.is_empty() {
            self.waited.extend(warps);
        }
    }

    fn footprint(self) -> Footprint {
        let mut all: Vec<_> = self.chunks.into_iter().collect();
        all.sort_unstable_by_key(|&(key, _)| key);
        let group = |own: &[((Group, u64), Chunk)]| {
            let Group { line: pc, reach, is_before_wait, is_after_trigger } = own[0].0.0;
            let is_strong = reach != Reach::None;
            let Instruction { op, outputs, .. } = &self.grid.program[pc];
            let mut runs = Vec::new();
            for (first, bits) in own.iter().flat_map(|&((.., address), chunk)| (address..).step_by(64).zip(chunk)) {
                for run in memory::runs(bits) {
                    memory::append(&mut runs, first + run.start as u64..first + run.end as u64);
                }
            }
            Accesses {
                instruction: op.name(),
                locations: locations(self.grid.program, pc, None),
                writes: op.data_flow().destination().is_some_and(|to| to.space != Space::Shared),
                is_strong,
                reaches_host: reach == Reach::System,
                is_atomic: matches!(op, Op::Atomic(..)) || is_bulk_reduction(op),
                observes: is_strong && !outputs.is_empty(),
                is_before_wait,
                is_after_trigger,
                runs,
            }
        };
        let accesses = all.chunk_by(|(a, _), (b, _)| a.0 == b.0).map(group).collect();
        Footprint { accesses, waits_first: self.waits_first }
    }
}

impl Observer for FootprintRecorder<'_> {
    fn fork(&self) -> Self {
        Self::new(self.grid, self.statements)
    }

    fn absorb(&mut self, cluster: Self) {
        self.waits_first |= cluster.waits_first;
        for (key, chunk) in cluster.chunks {
            self.chunks.entry(key).or_default().iter_mut().zip(chunk).for_each(|(all, own)| *all |= own);
        }
    }

    fn execute(&mut self, site: Site, _: Lanes, _: &Registers) {
        match site.instruction.op {
            Op::GridDependency(GridDependency::LaunchDependents) => self.has_triggered = true,
            Op::GridDependency(GridDependency::Wait) => {
                self.waits_first |= !self.has_triggered;
                self.waited.insert(site.warp);
            }
            _ => {}
        }
    }

    fn complete_phase(&mut self, _: Time, completion: &Completion) {
        self.synchronize(completion.waiting.iter());
    }

    fn pass_phase(&mut self, site: Site, _: Lanes, _: Phase, _: bool) {
        self.synchronize([site.warp]);
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        // A strong load of shared memory may be the wait for another warp's flag.
        if access.space == Space::Shared && site.instruction.op.order().scope().is_some() {
            self.synchronize([site.warp]);
        }
        let first = access.addresses[access.lanes.first().unwrap_or(0)];
        if !matches!(access.space, Space::Global | Space::Const)
            || self.grid.workspace != 0 && first & !7 == self.grid.workspace
        {
            return;
        }
        let group = Group {
            line: self.statements.first(site.pc),
            reach: reach(&site.instruction.op),
            is_before_wait: !self.waited.contains(&site.warp),
            is_after_trigger: self.has_triggered,
        };
        let mut addresses = access.lanes.iter().map(|lane| access.addresses[lane]).peekable();
        while let Some(start) = addresses.peek().map(|address| address - address % CHUNK_BYTES) {
            let chunk = self.chunks.entry((group, start)).or_default();
            while let Some(address) = addresses.next_if(|address| address.wrapping_sub(start) < CHUNK_BYTES) {
                chunk[(address - start) as usize / 64] |= ((1 << access.bytes) - 1) << (address % 64);
            }
        }
    }
}

impl<'a> Check<'a> for FootprintRecorder<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        subject.options.footprint.then(|| Self::new(subject.grid, subject.statements))
    }

    fn conclude(self, _: &Subject, draft: &mut Draft) -> Result<(), Error> {
        draft.report.footprint = Some(self.footprint());
        Ok(())
    }
}
