//! What the warps of one block did, as far as it matters to time.

use lanescope_isa::{LANES, Lanes};
use smallvec::SmallVec;

pub(super) const SECTOR_BYTES: u32 = 32;
pub(super) const LINE_BYTES: u32 = 128;

#[derive(Default)]
pub(super) struct BlockTrace {
    pub(super) warps: Vec<WarpTrace>,
    /// For each use of a barrier, and each phase of an `mbarrier`: the arrivals that the warps' traces hold.
    pub(super) barriers: Vec<u32>,
}

#[derive(Clone, Default)]
pub(super) struct WarpTrace {
    pub(super) visits: Vec<Visit>,
    /// Each visit has as many as its region.
    pub(super) requests: Vec<Request>,
    pub(super) lines: Vec<Line>,
    /// The machine instructions of the visits.
    pub(super) instructions: u64,
    /// Those, and the wavefronts and sectors of the requests: a rough measure of time, by which blocks are compared.
    pub(super) weight: u64,
}

/// One run through a region of the listing.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) region: u32,
    /// Whether it has lanes that the visit before did not have.
    pub(super) switches: bool,
}

/// One execution of an operation whose cost depends on addresses or on other warps.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    pub(super) target: Target,
    /// The passes through the L1 cache's pipe, which shared memory is part of. For constants, the addresses, and for a
    /// `cp.async.cg`, its [`passes`].
    pub(super) wavefronts: u16,
    /// Those that are due to bank conflicts.
    pub(super) excess: u16,
    /// How many [`Line`]s it has.
    pub(super) lines: u16,
    /// The position of its first line. A barrier has that of its phase here, and a wait has the number of the warp's
    /// asynchronous operations that it waits for.
    pub(super) index: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// No lane took part.
    #[default]
    Nothing,
    Barrier,
    Constant,
    Shared,
    Local,
    Global,
}

/// What a request touches of one line of global memory.
#[derive(Clone, Copy)]
pub(super) struct Line {
    /// The low bits of the line's number.
    pub(super) tag: u32,
    /// The sectors that it touches, as bits.
    pub(super) sectors: u8,
    /// Those of which it leaves some bytes out.
    pub(super) partial: u8,
}

impl WarpTrace {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.visits[..]) + size_of_val(&self.requests[..]) + size_of_val(&self.lines[..])
    }

    pub(super) fn lines_of(&self, request: Request) -> &[Line] {
        self.lines.get(request.index as usize..).map_or(&[], |lines| &lines[..request.lines.into()])
    }
}

/// Calls `each` for the lines of an access, and gives the number of distinct bytes.
pub(super) fn coalesce(lanes: Lanes, addresses: &[u64; LANES], bytes: usize, mut each: impl FnMut(Line)) -> u32 {
    // For each line, a bit for each byte of each sector.
    let mut lines = SmallVec::<[(u32, [u32; 4]); LANES]>::new();
    let (mut highest, bits) = (0, (1 << bytes) - 1);
    for address in lanes.iter().map(|lane| addresses[lane]) {
        let (tag, within) = ((address / u64::from(LINE_BYTES)) as u32, address as u32 % LINE_BYTES);
        let known = if tag > highest { None } else { lines.iter().rposition(|line| line.0 == tag) };
        let index = known.unwrap_or_else(|| {
            lines.push((tag, [0; 4]));
            lines.len() - 1
        });
        lines[index].1[(within / SECTOR_BYTES) as usize] |= bits << (within % SECTOR_BYTES);
        highest = highest.max(tag);
    }
    for (tag, sectors) in &lines {
        let such = |holds: fn(u32) -> bool| sectors.iter().rfold(0, |mask, &bytes| mask << 1 | u8::from(holds(bytes)));
        each(Line { tag: *tag, sectors: such(|bytes| bytes != 0), partial: such(|bytes| bytes != 0 && !bytes != 0) });
    }
    lines.iter().flat_map(|line| line.1).map(u32::count_ones).sum()
}

/// A `cp.async.cg` takes a pass for each pair of a global and a shared line, and one more for each global line whose
/// sectors are torn apart, as they are by 16 bytes of padding.
pub(super) fn passes(lanes: Lanes, from: &[u64; LANES], to: &[u64; LANES]) -> u32 {
    let (line, sector) = (u64::from(LINE_BYTES), u64::from(SECTOR_BYTES));
    let (mut passes, mut before) = (SmallVec::<[_; LANES]>::new(), None);
    for (from, to) in lanes.iter().map(|lane| (from[lane], to[lane])) {
        let is_torn = before.is_some_and(|(source, target)| source == from / sector && target != to / sector);
        for pass in [(from / line, Some(to / line)), (from / line, None)].into_iter().take(1 + usize::from(is_torn)) {
            passes.extend((!passes.iter().rev().any(|&known| known == pass)).then_some(pass));
        }
        before = Some((from / sector, to / sector));
    }
    passes.len() as u32
}
