//! Values that nothing wrote: those of fresh registers, of shared, local and global memory, and of a shuffle from a lane
//! that does not take part.

mod findings;

use lanescope_isa::Space;

pub(super) use self::findings::report;
use crate::machine::Grid;
use crate::shadow::{LaneWords, Mark, Read, Source, Taint, TaintSource};

/// The source of taint in global memory. The shadow itself marks the rest.
#[derive(Clone)]
pub(crate) struct Unwritten<'a>(&'a Grid<'a>);

impl<'a> Unwritten<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>) -> Taint<Self> {
        Taint::new(Self(grid))
    }

    #[inline(never)]
    fn read_global(&self, read: &Read) -> Option<Box<LaneWords>> {
        let mut marks = None::<Box<LaneWords>>;
        for (lane, address) in read.lanes.iter().map(|lane| (lane, read.addresses[lane])) {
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
