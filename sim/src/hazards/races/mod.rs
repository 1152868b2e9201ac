//! Races and missing waits. The verdict comes from the kernel's synchronisation, and not from the order of this run.
//!
//! Two accesses are ordered if a chain of program order, barriers, waits and fenced flags leads from one to the other.
//! `order` follows those chains, `access` enters a `record` of each access in the `cell`s of a `shadow`, and `within`
//! and `between` judge it against those that are there.

mod access;
mod between;
mod cell;
mod clock;
mod conflict;
mod exhibits;
mod findings;
mod order;
mod pipeline;
mod record;
mod replicas;
mod screen;
mod shadow;
mod story;
mod within;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lanescope_isa::op::{Mbarrier, Op};
use lanescope_isa::{Exchange, Instruction, LANES, Lanes, Pc, Program, Registers, Space};
use rustc_hash::FxHashMap;

use self::access::address_of;
use self::between::Between;
use self::clock::Blocks;
use self::conflict::Conflicts;
use self::exhibits::Stories;
use self::order::{Order, Warp};
use self::record::Use;
use self::replicas::Replicas;
use self::screen::Screen;
use self::shadow::Shadow;
use self::story::Story;
use crate::machine::Grid;
use crate::memory::region_of;
use crate::observer::{Meeting, Observer, Site, Touch};

/// What the blocks of a launch have in common.
struct Common<'a> {
    program: &'a Program,
    warps: u32,
    /// The address after the last byte of shared memory.
    shared_end: u32,
    /// Stands for a warp whose access gets its record late, when the warp knows more than it did.
    stranger: Warp,
    /// The regions of the buffers that no instruction can write. Reads of them need no records.
    read_only: Vec<u64>,
    wrote_read_only: AtomicBool,
    /// Whether any instruction looks at a flag. If none does, flags need not pass anything on.
    has_observers: bool,
    /// What the strong writes to each global address pass on to other blocks. Only a warp that has its turn is here.
    flags: Mutex<FxHashMap<u64, Blocks>>,
    /// If blocks are to keep their stories: for each instruction, the first of its kind on its source line.
    lines: Option<&'a [Pc]>,
}

pub(crate) struct Races<'a> {
    common: Arc<Common<'a>>,
    conflicts: Conflicts,
    replicas: Replicas,
    /// Made at the block's first event.
    order: Option<Box<Order>>,
    screen: Screen,
    shared: Shadow,
    global: Shadow,
    /// What the block's threads knew of other blocks, when they made the records that those have yet to hear of.
    views: Vec<Blocks>,
    /// For each word of shared memory, where its last `cp.async` read it.
    sources: Vec<u64>,
    /// The source addresses of the `cp.async` that is being executed.
    copying: [u64; LANES],
    /// Of the observer that the blocks' are absorbed into.
    between: Between,
    story: Option<Box<Story<'a>>>,
    stories: Stories<'a>,
}

/// How an instruction uses the memory that it touches.
fn use_of(instruction: &Instruction, writes: bool) -> Use {
    match &instruction.op {
        Op::CopyAsync(_) => [Use::CopyFrom, Use::CopyTo][usize::from(writes)],
        Op::LoadMatrix(..) | Op::LoadTile(..) => Use::WarpRead,
        Op::Atomic(..) if !instruction.outputs.is_empty() => Use::Update,
        Op::Load(access) if access.order.is_strong() => Use::Poll,
        Op::Store(access) | Op::Atomic(access, _) if access.order.is_strong() => Use::Signal,
        Op::Mbarrier(_, Mbarrier::Test { .. }) => Use::Poll,
        Op::Mbarrier(_, Mbarrier::Arrive { .. } | Mbarrier::ArriveAfterCopies { .. } | Mbarrier::Invalidate) => {
            Use::Signal
        }
        _ => [Use::Read, Use::Write][usize::from(writes)],
    }
}

/// The buffers that only parameters point to from which no address of a write is computed.
fn read_only_regions(grid: &Grid) -> Vec<u64> {
    let Some(written) = &grid.program.written_through else { return Vec::new() };
    let mut bytes = vec![0; grid.parameters.bytes as usize];
    grid.parameters.read(0, &mut bytes);
    let regions =
        (0..).step_by(8).zip(bytes.as_chunks().0).map(|(offset, &word)| (offset, region_of(u64::from_le_bytes(word))));
    let (written, others): (Vec<_>, Vec<_>) = regions.partition(|(offset, _)| written.contains(offset));
    let mut regions: Vec<_> = others.into_iter().map(|(_, region)| region).collect();
    regions.retain(|region| written.iter().all(|(_, other)| other != region));
    regions.sort_unstable();
    regions
}

impl<'a> Races<'a> {
    pub(crate) fn new(grid: &Grid<'a>, lines: Option<&'a [Pc]>) -> Self {
        Self::with(Arc::new(Common {
            program: grid.program,
            warps: grid.warps(),
            shared_end: grid.program.shared.dynamic + grid.launch.shared,
            stranger: Warp::new(),
            read_only: read_only_regions(grid),
            wrote_read_only: AtomicBool::new(false),
            has_observers: grid.program.code.iter().any(|instruction| {
                !matches!(instruction.op, Op::Mbarrier(..)) && use_of(instruction, false).observes()
            }),
            flags: Mutex::default(),
            lines,
        }))
    }

    fn with(common: Arc<Common<'a>>) -> Self {
        let (conflicts, replicas, order, shared, global, views, sources, copying, between) = Default::default();
        let (screen, story, stories) = Default::default();
        Self {
            common,
            conflicts,
            replicas,
            order,
            screen,
            shared,
            global,
            views,
            sources,
            copying,
            between,
            story,
            stories,
        }
    }

    #[inline]
    fn order(&mut self) -> &mut Order {
        self.order.get_or_insert_with(|| {
            self.screen = Screen::new(self.common.shared_end);
            Box::new(Order::new(self.common.warps))
        })
    }

    /// Gives the warp's present instruction a step in the story, if there is one.
    #[inline]
    fn beat(&mut self, warp: u32) -> Option<&mut Story<'a>> {
        let story = self.story.as_deref_mut()?;
        story.has_conflict = !self.conflicts.all.is_empty();
        story.beat(warp, self.order.as_ref().map_or(0, |order| order.warps[warp as usize].time));
        Some(story)
    }
}

impl Observer for Races<'_> {
    fn fork(&self) -> Self {
        Self::with(self.common.clone())
    }

    fn meet(&mut self, index: u64, block: &mut Self) {
        if block.order.is_none() {
            self.between.inherit(index, &mut block.global);
        }
        self.between.meet(index, &mut block.global, &std::mem::take(&mut block.views), &mut block.conflicts);
        if block.order.is_none() {
            block.global = Shadow::default();
        }
    }

    fn absorb(&mut self, block: Self) {
        if let Some(mut story) = block.story {
            story.has_conflict = !block.conflicts.all.is_empty();
            self.stories.offer(*story);
        }
        block.conflicts.all.into_iter().for_each(|conflict| self.conflicts.add(conflict));
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, _: Lanes, _: Lanes, _: &Registers) {
        if let Some(lines) = self.common.lines {
            let story = self.story.get_or_insert_with(|| Box::new(Story::new(site.block, self.common.warps, lines)));
            story.issue(site.warp, site.pc);
        }
    }

    fn execute(&mut self, site: Site, active: Lanes, _: &Registers) {
        match site.instruction.op {
            Op::CommitGroup => {
                self.beat(site.warp).into_iter().for_each(|story| story.commit(site.warp));
                self.order().commit(site.warp, active, site.pc);
            }
            Op::WaitGroup(allowed) => {
                self.beat(site.warp).into_iter().for_each(|story| story.wait(site.warp, allowed));
                self.order().wait(site.warp, active, site.pc, allowed);
            }
            Op::Fence(scope) => {
                self.beat(site.warp);
                self.order().fence(site.warp, active, scope);
            }
            Op::Mma(_) => _ = self.beat(site.warp),
            _ => {}
        }
    }

    fn access(&mut self, site: Site, touch: &Touch) {
        let how = use_of(site.instruction, touch.writes);
        if matches!(touch.space, Space::Global | Space::Shared) {
            self.beat(site.warp).filter(|_| how.is_copy()).into_iter().for_each(|story| story.copy(site.warp));
        }
        match how {
            Use::CopyFrom if touch.lanes == Lanes::ALL => self.copying = *touch.addresses,
            Use::CopyFrom => touch.lanes.iter().for_each(|lane| self.copying[lane] = touch.addresses[lane]),
            _ => {}
        }
        if touch.space == Space::Global {
            let region = region_of(touch.addresses[touch.lanes.first().unwrap_or(0)]);
            match (self.common.read_only.binary_search(&region).is_ok(), touch.writes) {
                (true, false) => return,
                (true, true) => self.common.wrote_read_only.store(true, Relaxed),
                _ => {}
            }
            if touch.writes && site.instruction.guard.is_some() {
                self.replicas.store(site.pc, site.warp, touch.lanes);
            }
        }
        match touch.space {
            Space::Global | Space::Shared if how.is_strong() => self.strong_access(site, touch, how),
            Space::Global | Space::Shared => self.record(site, touch, how),
            _ => {}
        }
    }

    fn mbarrier(&mut self, site: Site, touch: &Touch, completes: bool) {
        let (Op::Mbarrier(_, operation), Some(lane)) = (&site.instruction.op, touch.lanes.first()) else { return };
        let address = address_of(touch, lane);
        let after_copies = matches!(operation, Mbarrier::ArriveAfterCopies { .. });
        match (self.beat(site.warp), operation) {
            (Some(story), Mbarrier::Test { .. }) if completes => story.pass_mbarrier(site.warp, address),
            (_, Mbarrier::Test { .. }) | (None, _) => {}
            (Some(story), _) => story.arrive_at_mbarrier(site.warp, address, after_copies),
        }
        if matches!(operation, Mbarrier::Test { .. }) && completes {
            self.order().pass_mbarrier(site.warp, touch.lanes, address);
        }
        self.record(site, touch, use_of(site.instruction, touch.writes));
        match operation {
            Mbarrier::Init | Mbarrier::Invalidate => self.order().reset_mbarrier(address),
            Mbarrier::Test { .. } => {}
            _ => self.order().arrive_at_mbarrier(site.warp, touch.lanes, address, after_copies, completes),
        }
    }

    #[inline(always)]
    fn exchange(&mut self, warp: u32, meeting: &Meeting) {
        if meeting.exchange == Exchange::Sync {
            self.beat(warp);
            self.order().sync_warp(warp, meeting.mask);
        }
    }

    fn arrive(&mut self, warp: u32, number: usize) {
        let program = self.common.program;
        self.beat(warp).into_iter().for_each(|story| story.arrive(program, warp, number));
        self.order().arrive(warp, number);
    }

    fn open(&mut self, number: usize, waiting: u32, exited: u32) {
        self.story.iter_mut().for_each(|story| story.open(number, waiting));
        if self.order().open(number, waiting, exited)
            && let Some(order) = &self.order
        {
            self.screen.settle(|record| order.has_settled(record));
        }
    }

    fn finish(&mut self) {
        std::mem::take(&mut self.replicas).settle(&mut self.conflicts);
        (self.order, self.screen, self.shared, self.sources) = Default::default();
    }
}
