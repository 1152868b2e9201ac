//! Which bytes of global and constant memory a launch has touched, and how. With it a front end finds races between launches.

use lanescope_isa::op::{DataFlow, Op, Scope};
use lanescope_isa::{Instruction, Pc, Space};
use rustc_hash::FxHashMap;

use crate::checks::{Check, Draft, Subject};
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;
use crate::report::{Statements, locations};
use crate::{Accesses, Error, memory};

/// The bytes that one chunk has bits for.
const CHUNK_BYTES: u64 = 512;

/// A bit for each of the bytes from a multiple of [`CHUNK_BYTES`] on.
type Chunk = [u64; CHUNK_BYTES as usize / 64];

/// An observer that notes the bytes.
pub(crate) struct FootprintRecorder<'a> {
    grid: &'a Grid<'a>,
    statements: &'a Statements,
    /// The bytes that were touched, by the line's first instruction, the access's reach, and the chunk's address.
    chunks: FxHashMap<(Pc, Reach, u64), Chunk>,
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
    pub(crate) fn new(grid: &'a Grid<'a>, statements: &'a Statements) -> Self {
        Self { grid, statements, chunks: FxHashMap::default() }
    }

    pub(crate) fn footprint(self) -> Vec<Accesses> {
        let mut all: Vec<_> = self.chunks.into_iter().collect();
        all.sort_unstable_by_key(|&(key, _)| key);
        let group = |own: &[((Pc, Reach, u64), Chunk)]| {
            let ((pc, reach, _), _) = own[0];
            let is_strong = reach != Reach::None;
            let Instruction { op, outputs, .. } = &self.grid.program[pc];
            let mut runs = Vec::new();
            for (first, bits) in own.iter().flat_map(|&((.., address), chunk)| (address..).step_by(64).zip(chunk)) {
                memory::runs(bits)
                    .for_each(|run| memory::append(&mut runs, first + run.start as u64..first + run.end as u64));
            }
            Accesses {
                instruction: op.name(),
                locations: locations(self.grid.program, pc, None),
                writes: op.data_flow().destination().is_some_and(|to| to.space != Space::Shared),
                is_strong,
                reaches_host: reach == Reach::System,
                is_atomic: matches!(op, Op::Atomic(..)) || is_bulk_reduction(op),
                observes: is_strong && !outputs.is_empty(),
                runs,
            }
        };
        all.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)).map(group).collect()
    }
}

impl Observer for FootprintRecorder<'_> {
    fn fork(&self) -> Self {
        Self::new(self.grid, self.statements)
    }

    fn absorb(&mut self, cluster: Self) {
        for (key, chunk) in cluster.chunks {
            self.chunks.entry(key).or_default().iter_mut().zip(chunk).for_each(|(all, own)| *all |= own);
        }
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let first = access.addresses[access.lanes.first().unwrap_or(0)];
        if !matches!(access.space, Space::Global | Space::Const)
            || self.grid.workspace != 0 && first & !7 == self.grid.workspace
        {
            return;
        }
        let (line, reach) = (self.statements.first(site.pc), reach(&site.instruction.op));
        let mut addresses = access.lanes.iter().map(|lane| access.addresses[lane]).peekable();
        while let Some(start) = addresses.peek().map(|address| address - address % CHUNK_BYTES) {
            let chunk = self.chunks.entry((line, reach, start)).or_default();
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
