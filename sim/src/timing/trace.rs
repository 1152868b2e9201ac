//! The trace of one block: the regions that its warps visited, their memory requests and their barriers.

use lanescope_isa::listing::{Listing, Unrolled};
use lanescope_isa::{LANES, Lanes};
use smallvec::SmallVec;

pub(super) const SECTOR_BYTES: u32 = 32;
pub(super) const LINE_BYTES: u32 = 128;

#[derive(Clone, Default)]
pub(super) struct BlockTrace {
    pub(super) warps: Vec<WarpTrace>,
    /// For each use of a barrier and each phase of an `mbarrier`, the number of arrivals in the warps' traces.
    pub(super) barriers: Vec<u32>,
    /// The number of its [signals](super::signals).
    pub(super) signals: u16,
}

#[derive(Clone, Default)]
pub(super) struct WarpTrace {
    pub(super) visits: Vec<Visit>,
    /// The requests of all visits, in order. A visit has one for each request of its region.
    pub(super) requests: Vec<Request>,
    /// The cache lines of all requests to global memory, in order.
    pub(super) lines: Vec<Line>,
    /// The number of machine instructions of the visits, plus one for each visit.
    pub(super) instructions: u64,
    /// The weight of the visits and of their requests: a rough measure of time, by which blocks are compared.
    pub(super) weight: u64,
}

/// One run through a region of the listing.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub(super) region: u32,
    /// Whether the visit has lanes that the previous visit did not, so that the warp has switched to another divergent
    /// path.
    pub(super) switches_path: bool,
    pub(super) detour: Detour,
}

/// What the [slow paths](lanescope_isa::listing::SlowPath) of a visit add to it, in cycles.
#[derive(Clone, Copy, Default)]
pub(super) struct Detour {
    pub(super) latency: u16,
    /// The part of that in which the scheduler issues nothing else.
    pub(super) slots: u16,
}

impl Detour {
    pub(super) fn add(&mut self, other: Self) {
        self.latency = self.latency.saturating_add(other.latency);
        self.slots = self.slots.saturating_add(other.slots);
    }
}

/// One execution of an operation whose cost depends on addresses or on other warps.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    pub(super) target: Target,
    /// The passes through the L1 pipe, which also serves shared memory. For constant memory this is the number of
    /// distinct addresses, and for a `cp.async.cg` it is the result of [`bypass_copy_passes`].
    pub(super) wavefronts: u16,
    /// The wavefronts that are due to bank conflicts.
    pub(super) excess: u16,
    /// The number of the request's cache lines.
    pub(super) lines: u16,
    /// For a global access, the index of its first line in [`WarpTrace::lines`]. For a barrier, the index of its phase
    /// in [`BlockTrace::barriers`].
    pub(super) index: u32,
    /// Its number among the block's [signals](super::signals), from 1, or 0 if it is none.
    pub(super) signal: u16,
    /// Whether it is an arrival at the `mbarrier` of another block.
    pub(super) is_remote: bool,
}

/// What a request goes to. A request with several targets is timed as the latest of them in this list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// No lane took part.
    #[default]
    Nothing,
    Barrier,
    Constant,
    Shared,
    /// The shared memory of another block.
    Peer,
    Local,
    Global,
    /// The copy engine. Such a request counts sectors in place of wavefronts, and has no list of its lines. Its index is
    /// one more than that of its phase, or 0.
    Bulk,
}

/// The part of one 128-byte cache line of global memory that a request touches.
#[derive(Clone, Copy)]
pub(super) struct Line {
    /// The low bits of the line's number.
    pub(super) tag: u32,
    /// The mask of the sectors that are touched.
    pub(super) sectors: u8,
    /// The mask of the sectors of which only some bytes are touched.
    pub(super) partial: u8,
}

impl WarpTrace {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.visits[..]) + size_of_val(&self.requests[..]) + size_of_val(&self.lines[..])
    }

    /// Replaces the iterations of loops that `ptxas` unrolls, as far as they fill the unrolled body. Their requests
    /// stay as they are.
    pub(super) fn unroll(&mut self, listing: &Listing) {
        if listing.unrolled.is_empty() {
            return;
        }
        let mut visits = Vec::new();
        for run in self.visits.chunk_by(|one, next| one.region == next.region) {
            let Some(&Unrolled { region, iterations }) = listing.unrolled.get(&run[0].region) else {
                visits.extend(run);
                continue;
            };
            let whole = run.chunks_exact(iterations as usize);
            let rest = whole.remainder();
            visits.extend(whole.map(|iterations| Visit { region, ..iterations[0] }).chain(rest.iter().copied()));
        }
        self.visits = visits;
    }

    pub(super) fn lines_of(&self, request: Request) -> &[Line] {
        self.lines.get(request.index as usize..).map_or(&[], |lines| &lines[..request.lines.into()])
    }
}

/// Calls `each` for every cache line that an access touches, and returns the number of distinct bytes accessed.
pub(super) fn coalesce(lanes: Lanes, addresses: &[u64; LANES], bytes: usize, mut each: impl FnMut(Line)) -> u32 {
    // Each entry has a line's tag, and for each of its sectors a mask of the bytes that are touched.
    let mut lines = SmallVec::<[(u32, [u32; 4]); LANES]>::new();
    let mut highest = 0;
    let bits = (1 << bytes) - 1;
    for address in lanes.iter().map(|lane| addresses[lane]) {
        let tag = (address / u64::from(LINE_BYTES)) as u32;
        let within = address as u32 % LINE_BYTES;
        let known = if tag > highest { None } else { lines.iter().rposition(|line| line.0 == tag) };
        let index = known.unwrap_or_else(|| {
            lines.push((tag, [0; 4]));
            lines.len() - 1
        });
        lines[index].1[(within / SECTOR_BYTES) as usize] |= bits << (within % SECTOR_BYTES);
        highest = highest.max(tag);
    }
    for (tag, sectors) in &lines {
        let sectors_where =
            |holds: fn(u32) -> bool| sectors.iter().rfold(0, |mask, &bytes| mask << 1 | u8::from(holds(bytes)));
        each(Line {
            tag: *tag,
            sectors: sectors_where(|bytes| bytes != 0),
            partial: sectors_where(|bytes| bytes != 0 && !bytes != 0),
        });
    }
    lines.iter().flat_map(|line| line.1).map(u32::count_ones).sum()
}

/// The wavefronts of a load from global memory. The L1 cache looks up several lines at once, and serves them together as
/// far as their words lie in different banks.
pub(super) fn load_wavefronts(lanes: Lanes, addresses: &[u64; LANES], bytes: usize, lines_at_once: usize) -> u32 {
    // Each entry has a line's number, and a mask of the words that are read.
    let mut lines = SmallVec::<[(u64, u32); LANES]>::new();
    for address in lanes.iter().map(|lane| addresses[lane]) {
        let number = address / u64::from(LINE_BYTES);
        let words = ((1 << bytes.div_ceil(4)) - 1) << (address as u32 % LINE_BYTES / 4);
        match lines.iter_mut().rfind(|line| line.0 == number) {
            Some(line) => line.1 |= words,
            None => lines.push((number, words)),
        }
    }
    let wavefronts = |together: &[(u64, u32)]| {
        // Entry `i` has the banks with more than `i` words.
        let mut levels = SmallVec::<[u32; 4]>::new();
        for &(_, mut words) in together {
            for level in &mut levels {
                (*level, words) = (*level | words, *level & words);
            }
            levels.extend((words != 0).then_some(words));
        }
        levels.len() as u32
    };
    lines.chunks(lines_at_once).map(wavefronts).sum()
}

/// A `cp.async.cg` takes one pass for each pair of a global and a shared line. It takes one more for each global line
/// with a sector that is split between two sectors of shared memory, as happens with 16 bytes of padding.
pub(super) fn bypass_copy_passes(lanes: Lanes, sources: &[u64; LANES], destinations: &[u64; LANES]) -> u32 {
    let line_of = |address: u64| address / u64::from(LINE_BYTES);
    let sector_of = |address: u64| address / u64::from(SECTOR_BYTES);
    let mut passes = SmallVec::<[_; LANES]>::new();
    let mut add_pass = |pass| {
        if !passes.iter().rev().any(|&known| known == pass) {
            passes.push(pass);
        }
    };
    let mut previous_sectors = None;
    for lane in lanes.iter() {
        let source = sources[lane];
        let destination = destinations[lane];
        add_pass((line_of(source), Some(line_of(destination))));
        if previous_sectors.is_some_and(|(from, to)| from == sector_of(source) && to != sector_of(destination)) {
            add_pass((line_of(source), None));
        }
        previous_sectors = Some((sector_of(source), sector_of(destination)));
    }
    passes.len() as u32
}
