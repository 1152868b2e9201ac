//! Values that nothing wrote: those of fresh registers, of shared, local, tensor and global memory, and of a shuffle from a lane
//! that does not take part.

mod findings;

use lanescope_isa::Space;

use crate::Error;
use crate::checks::{Check, Draft, Subject};
use crate::machine::Grid;
use crate::shadow::marks::{LaneWords, Mark, Marks, Source, Taint, TaintSource};
use crate::shadow::{Read, Shadow};

pub(crate) type UnwrittenReads<'a> = Shadow<'a, Marks<'a, Taint<Unwritten<'a>>>>;

/// The source of taint in global memory. The shadow itself marks the rest.
#[derive(Clone)]
pub(crate) struct Unwritten<'a>(&'a Grid<'a>);

impl Unwritten<'_> {
    #[inline(never)]
    fn read_global(&self, read: &Read) -> Option<Box<LaneWords>> {
        let mut marks = None::<Box<LaneWords>>;
        for (lane, address) in read.lanes.iter().map(|lane| (lane, read.address(lane))) {
            let Some(allocation) = self.0.global.near(address).filter(|it| !it.is_all_written()) else { continue };
            if let bytes @ 1.. = self.0.journal.unwritten_bytes(allocation, address, read.bytes) {
                let source = Source::Memory(Space::Global, address + u64::from(bytes.trailing_zeros()));
                marks.get_or_insert_default()[lane] = Mark::of_bytes(bytes, read.site.pc, source);
            }
        }
        marks
    }
}

impl TaintSource for Unwritten<'_> {
    const MARKS_UNDEFINED: bool = true;

    fn start(&mut self, _: u64) -> bool {
        true
    }

    #[inline(always)]
    fn read(&self, read: &Read) -> Option<Box<LaneWords>> {
        if read.space == Space::Global && self.0.global.has_unwritten() { self.read_global(read) } else { None }
    }
}

impl<'a> Check<'a> for UnwrittenReads<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        subject.options.checks.hazards.then(|| Marks::observer(subject.grid, Taint::new(Unwritten(subject.grid))))
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        // A read that comes too early in our order sees unwritten memory, and in another order would not.
        let races = |pc| draft.racing.as_ref().is_some_and(|racing| racing.contains(&pc));
        findings::report(self.domain.rules.escapes.into_sorted(), subject.grid, races, &mut draft.report);
        Ok(())
    }
}
