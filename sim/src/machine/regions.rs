//! Resolves the lanes' addresses to the memory that they lie in, and checks their bounds and alignment.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::{Access, Address, Role, Scope};
use lanescope_isa::{LANES, Lanes, PeerAddress, Slot, Space, Variable};

use super::Grid;
use super::calls::Stack;
use super::fault::Execution;
use super::warp::Warp;
use crate::events::{AsyncOperation, CopySource, Data, MemoryAccess, Observer, Queues, Site};
use crate::memory::{self, Allocation, Word};

pub(super) type Addresses = [u64; LANES];

impl Warp {
    /// Each lane's address from the two rows at the start of `inputs`. A host's address becomes the device's own, and a shared
    /// one in another block a [`PeerAddress`].
    #[inline(always)]
    pub(super) fn addresses(&self, grid: &Grid, inputs: &[Slot], address: Address) -> Addresses {
        let low = &self.registers[inputs[0]];
        let high = &self.registers[inputs[1]];
        let is_wide = matches!(address.space, Space::Global | Space::Generic);
        let mask = if is_wide { u64::MAX } else { u32::MAX.into() };
        let mut addresses = [0; LANES];
        for (lane, sum) in addresses.iter_mut().enumerate() {
            *sum = (u64::from(low[lane]) | u64::from(high[lane]) << 32).wrapping_add_signed(address.offset) & mask;
        }
        if is_wide && grid.global.has_host_addresses() {
            grid.global.translate_all(&mut addresses);
        }
        if Self::has_ranks(grid, address) {
            self.convert_ranks(&mut addresses, address);
        }
        addresses
    }

    /// Whether such an address may have the rank of a block in its high bits, as on Blackwell.
    #[inline(always)]
    pub(super) fn has_ranks(grid: &Grid, via: Address) -> bool {
        grid.gpu.has_tensor_memory() && matches!(via.space, Space::Shared | Space::Generic)
    }

    /// The rank of the block that a shared address lies in.
    pub(super) fn rank_of(&self, address: u64) -> u32 {
        PeerAddress::of(address as u32).map_or(self.rank, |peer| peer.rank)
    }

    fn convert_ranks(&self, addresses: &mut Addresses, via: Address) {
        for address in addresses.iter_mut().filter(|it| via.space == Space::Shared || Space::of(**it) == Space::Shared)
        {
            *address =
                *address >> 32 << 32 | u64::from(PeerAddress::of_ranked(*address as u32, self.rank, via.spans_cluster));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Words<'a> {
    /// Words that other host threads may access at the same time.
    Global(&'a [AtomicU32]),
    /// Words that only this cluster accesses: shared or local memory.
    Private(&'a [Cell<u32>]),
}

/// Runs the same code on either kind of words.
macro_rules! with_words {
    ($words:ident = $of:expr => $body:expr) => {
        match $of {
            $crate::machine::regions::Words::Global($words) => $body,
            $crate::machine::regions::Words::Private($words) => $body,
        }
    };
}
pub(super) use with_words;

/// One buffer or one variable, or else all of a block's shared memory or of a thread's stack.
#[derive(Clone, Copy)]
pub(super) struct Region<'a> {
    pub(super) space: Space,
    pub(super) words: Words<'a>,
    /// The address of the first word, as the instruction sees it.
    pub(super) origin: u64,
    /// See [`MemoryAccess::shared_offset`].
    pub(super) shared_offset: u32,
    /// The address of the first byte that is in bounds.
    pub(super) address: u64,
    pub(super) bytes: u64,
    /// The allocation, if it lies in global memory.
    pub(super) allocation: Option<&'a Allocation>,
    pub(super) variable: Option<&'a Variable>,
}

impl Region<'_> {
    #[inline(always)]
    pub(super) fn offset(&self, address: u64) -> usize {
        (address - self.origin) as usize
    }

    /// Reads up to 16 naturally aligned bytes.
    pub(super) fn get(&self, address: u64, bytes: usize) -> u128 {
        let start = self.offset(address);
        let word = |i: usize| with_words!(words = self.words => memory::get(words, start + 4 * i, bytes.min(4)));
        (0..bytes.div_ceil(4)).fold(0, |value, i| value | u128::from(word(i)) << (32 * i))
    }

    pub(super) fn set(&self, address: u64, bytes: usize, value: u128) {
        for i in 0..bytes.div_ceil(4) {
            let offset = self.offset(address) + 4 * i;
            let word = (value >> (32 * i)) as u32;
            with_words!(words = self.words => memory::set(words, offset, bytes.min(4), word));
        }
    }

    /// Sets bytes to `new`, unless a host thread has changed them from `old` meanwhile. Returns whether it set them.
    pub(super) fn replace(&self, address: u64, bytes: usize, old: u128, new: u128) -> bool {
        let offset = self.offset(address);
        let host = self.allocation.and_then(Allocation::host_memory);
        let replaced = host.and_then(|host| match bytes {
            ..=4 => {
                let word = &host.words()[offset / 4];
                let shift = 8 * (offset % 4);
                let mask = u32::MAX >> (32 - 8 * bytes) << shift;
                let others = word.get() & !mask;
                let [old, new] = [others | (old as u32) << shift, others | (new as u32) << shift & mask];
                Some(word.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
            }
            8 => host.replace_pair(offset / 4, old as u64, new as u64),
            _ => None,
        });
        replaced.unwrap_or_else(|| {
            self.set(address, bytes, new);
            true
        })
    }
}

/// What each lane of an instruction asks for at its address.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) address: Address,
    pub(super) bytes: usize,
    pub(super) align: usize,
    pub(super) writes: bool,
    /// Whether the access has system scope, and so is strong towards the host's threads too.
    pub(super) reaches_host: bool,
    /// Whether a generic address has to be a shared one.
    pub(super) only_shared: bool,
    /// Whether the access is allowed as long as one of its bytes is in bounds. Compilers implement an atomic on one or
    /// two bytes as a compare-and-swap on the word around them.
    pub(super) may_overhang: bool,
    // The remaining fields are passed on to observers, in a `MemoryAccess`.
    pub(super) data: Option<Data<'a>>,
    pub(super) position: usize,
    pub(super) operation: Option<&'a AsyncOperation>,
    pub(super) source: Option<&'a CopySource>,
}

impl<'a> Request<'a> {
    pub(super) fn reading(address: Address, bytes: usize) -> Self {
        Self {
            address,
            bytes,
            align: bytes,
            writes: false,
            reaches_host: false,
            only_shared: false,
            may_overhang: false,
            data: None,
            position: 0,
            operation: None,
            source: None,
        }
    }

    #[inline(always)]
    pub(super) fn of(access: &Access) -> Self {
        Self {
            bytes: access.used_bytes.unwrap_or(access.bytes).into(),
            reaches_host: access.order.scope() == Some(Scope::System),
            may_overhang: access.role == Role::Expected && access.bytes == 4,
            ..Self::reading(access.address, access.bytes.into())
        }
    }

    pub(super) fn writing(self) -> Self {
        Self { writes: true, ..self }
    }

    pub(super) fn storing(self, data: Data<'a>) -> Self {
        Self { data: Some(data), ..self.writing() }
    }

    pub(super) fn by(self, operation: Option<&'a AsyncOperation>) -> Self {
        Self { operation, ..self }
    }

    pub(super) fn in_shared(self) -> Self {
        Self { only_shared: true, ..self }
    }
}

/// All the memory that a warp can address.
#[derive(Clone, Copy)]
pub(super) struct AddressSpaces<'a> {
    pub(super) grid: &'a Grid<'a>,
    /// The cluster's shared memory, in which this block's part starts at `shared_offset`.
    pub(super) shared: &'a [Cell<u32>],
    pub(super) shared_offset: u32,
    pub(super) groups: &'a [Queues],
    pub(super) stacks: &'a [Stack],
    /// A flag that is set when the warp touches global memory that is new to the launch.
    pub(super) has_progressed: &'a Cell<bool>,
}

impl<'a> AddressSpaces<'a> {
    /// The region that an address lies in or near.
    #[inline(always)]
    pub(super) fn region(&self, site: Site, via: Address, address: u64, lane: usize) -> Option<Region<'a>> {
        let space = if via.space == Space::Generic { Space::of(address) } else { via.space };
        let window = if via.space == Space::Generic { space.window() } else { 0 };
        let peer = (space == Space::Shared && via.spans_cluster).then(|| self.peer(address)).flatten();
        let tag = peer.map_or(0, |peer| address as u32 - peer.offset);
        let window = window + u64::from(tag);
        // The region is put together only once, since the host is slow to copy a struct that it has just written.
        let mut allocation = None;
        let mut shared_offset = 0;
        let whole = |allocation: &'a Allocation| (Words::Global(allocation.words()), window, allocation.bytes);
        let (words, origin, mut bytes) = match space {
            Space::Shared => {
                let block = peer.map_or(self.shared_offset, |peer| peer.rank * self.grid.shared_stride());
                shared_offset = block.wrapping_sub(tag);
                let origin = window + u64::from(self.grid.program.shared.base);
                (Words::Private(&self.shared[block as usize / 4..]), origin, self.grid.shared_extent().into())
            }
            Space::Local => {
                let stack = self.stacks.get(lane)?;
                (Words::Private(&stack.words), window, stack.top().into())
            }
            Space::Tensor => return None,
            Space::Const => whole(self.grid.constants),
            Space::Param => whole(self.grid.parameters),
            Space::Global | Space::Generic => {
                let near = *allocation.insert(self.grid.global.near(address)?);
                (Words::Global(near.words()), near.origin(), near.bytes)
            }
        };
        let mut start = allocation.map_or(origin, |allocation| allocation.address);
        let mut variable = None;
        if matches!(space, Space::Shared | Space::Local | Space::Const) {
            if let Some((nearest, extent)) = self.variable(space, via, address - window, lane) {
                // `stackrestore` can free the top of a frame.
                let end = (window + extent.end).min(origin + bytes);
                start = window + extent.start;
                bytes = end.saturating_sub(start);
                variable = Some(nearest);
            } else {
                self.grid.bounds.record_untraced(space, address - window, site);
            }
        }
        Some(Region { space, words, origin, shared_offset, address: start, bytes, allocation, variable })
    }

    /// The other block of the cluster that a shared address lies in, if it does.
    #[inline(always)]
    fn peer(&self, address: u64) -> Option<PeerAddress> {
        PeerAddress::of(address as u32)
            .filter(|peer| self.grid.program.reaches_peers && peer.rank < self.grid.cluster_blocks())
    }

    /// Of the variables that a pointer may be derived from, the nearest to an address, with its extent.
    #[inline(always)]
    fn variable(&self, space: Space, via: Address, address: u64, lane: usize) -> Option<(&'a Variable, Range<u64>)> {
        let bounds = self.grid.bounds;
        let mut nearest = None;
        let mut least_distance = u64::MAX;
        let mut compare = |variable, extent: Range<u64>| {
            let distance = extent.start.saturating_sub(address) + (address + 1).saturating_sub(extent.end);
            if distance < least_distance {
                nearest = Some((variable, extent));
                least_distance = distance;
            }
        };
        if space == Space::Local {
            bounds.for_each_candidate(space, via.variables, |variable| {
                for frame in self.stacks[lane].frames_of(variable.function) {
                    compare(variable, bounds.extent(variable, frame));
                }
            });
        } else {
            bounds.for_each_candidate(space, via.variables, |variable| compare(variable, bounds.extent(variable, 0)));
        }
        nearest
    }

    /// The subset of `lanes` whose bytes are in bounds and aligned.
    #[inline(always)]
    pub(super) fn valid_lanes(&self, region: &Region, request: Request, addresses: &Addresses, lanes: Lanes) -> Lanes {
        let inside = self.wholly_valid_lanes(region, request, addresses, lanes);
        if request.may_overhang && inside != lanes {
            return inside | self.overhanging_lanes(region, request, addresses, lanes & !inside);
        }
        inside
    }

    #[inline(always)]
    fn wholly_valid_lanes(&self, region: &Region, request: Request, addresses: &Addresses, lanes: Lanes) -> Lanes {
        let inside = lanes & aligned_and_within(region, request, addresses);
        if region.space == Space::Global && self.grid.bounds.has_views() {
            return self.grid.bounds.within_views(request.address.parameters, addresses, inside, request.bytes);
        }
        inside
    }

    #[cold]
    fn overhanging_lanes(&self, region: &Region, request: Request, addresses: &Addresses, lanes: Lanes) -> Lanes {
        let overhangs = |lane: usize| self.bytes_in_bounds(region, request, addresses[lane]) != 0;
        lanes & Lanes::such_that(|lane| lanes.has(lane) && addresses[lane].is_multiple_of(4) && overhangs(lane))
    }

    /// A mask with 0xff for each byte of the word at `address` that is in bounds.
    pub(super) fn bytes_in_bounds(&self, region: &Region, request: Request, address: u64) -> u32 {
        let each_byte = std::array::from_fn(|byte| address.wrapping_add(byte as u64));
        let inside =
            self.wholly_valid_lanes(region, Request { bytes: 1, align: 1, ..request }, &each_byte, Lanes::below(4));
        inside.iter().fold(0, |bits, byte| bits | 0xff << (8 * byte))
    }

    #[inline(always)]
    pub(super) fn event<'b>(
        &'b self,
        request: Request<'b>,
        &Region { space, shared_offset, .. }: &Region,
        lanes: Lanes,
        at: &'b Addresses,
    ) -> MemoryAccess<'b> {
        let Request { bytes, writes, data, position, operation, source, .. } = request;
        let Self { shared, groups, .. } = *self;
        MemoryAccess {
            space,
            lanes,
            addresses: at,
            bytes,
            writes,
            data,
            position,
            operation,
            source,
            shared_offset,
            shared,
            groups,
        }
    }

    /// For each region that the lanes access, notifies the observer, and calls `visit` with the region and its lanes.
    /// Loads, stores and copies take the faster [`Self::for_each_window`].
    pub(super) fn for_each_region(
        &self,
        site: Site,
        request: Request,
        addresses: &Addresses,
        lanes: Lanes,
        observer: &mut impl Observer,
        mut visit: impl FnMut(Region<'a>, Lanes),
    ) -> Execution<()> {
        let mut rest = lanes;
        while let Some(lane) = rest.first() {
            let region = self.region(site, request.address, addresses[lane], lane);
            let Some(region) = region.filter(|region| permits(region, request)) else {
                return Err(self.fault(site, request, addresses, lane, rest));
            };
            let sharing = if region.space == Space::Local { Lanes::only(lane) } else { rest };
            let inside = self.valid_lanes(&region, request, addresses, sharing);
            if !inside.has(lane) {
                return Err(self.fault(site, request, addresses, lane, rest));
            }
            self.announce(site, request, &region, inside, observer, addresses);
            visit(region, inside);
            rest &= !inside;
        }
        Ok(())
    }

    /// Tells all that need to know of an access within bounds: the host's memory, the observer and the journal.
    #[inline(always)]
    pub(super) fn announce(
        &self,
        site: Site,
        request: Request,
        region: &Region,
        lanes: Lanes,
        observer: &mut impl Observer,
        addresses: &Addresses,
    ) {
        let host = region.allocation.and_then(Allocation::host_memory);
        if let Some(host) = host.filter(|host| host.is_copy()) {
            for offset in lanes.iter().map(|lane| region.offset(addresses[lane])) {
                host.prepare(offset..offset + request.bytes, request.writes);
            }
        }
        if host.is_some() && request.reaches_host {
            self.grid.journal.has_system_scope_access.store(true, Relaxed);
        }
        observer.access(site, &self.event(request, region, lanes, addresses));
        match region.allocation {
            Some(allocation) if request.writes => {
                let is_new = self.grid.journal.write(allocation, addresses, lanes, request.bytes);
                self.has_progressed.set(self.has_progressed.get() | is_new);
            }
            Some(allocation) => self.note_read(allocation, addresses[lanes.first().unwrap_or(0)]),
            None => {}
        }
    }

    #[inline(always)]
    pub(super) fn note_read(&self, allocation: &Allocation, address: u64) {
        self.has_progressed.set(self.has_progressed.get() | self.grid.journal.read(allocation, address));
    }

    /// The region of one lane's access. No observer is notified.
    pub(super) fn region_of_lane(
        &self,
        site: Site,
        request: Request,
        address: u64,
        lane: usize,
    ) -> Execution<Region<'a>> {
        let is_plain = |region: &Region| {
            let room = (region.bytes + 1).saturating_sub(request.bytes as u64);
            let is_inside = address.wrapping_sub(region.address) < room && address & (request.align as u64 - 1) == 0;
            is_inside && region.allocation.is_none() && permits(region, request)
        };
        if let Some(region) = self.region(site, request.address, address, lane).filter(is_plain) {
            return Ok(region);
        }
        let mut found = None;
        self.for_each_region(site, request, &[address; LANES], Lanes::only(lane), &mut (), |region, _| {
            found = Some(region)
        })?;
        Ok(found.expect("an access without a fault has a region"))
    }
}

#[inline(always)]
pub(super) fn permits(region: &Region, request: Request) -> bool {
    let is_read_only = matches!(region.space, Space::Const | Space::Param)
        || region.allocation.is_some_and(|allocation| !allocation.is_writable);
    !(request.writes && is_read_only || request.only_shared && region.space != Space::Shared)
}

/// The lanes whose bytes are aligned and lie between the region's ends.
#[inline(always)]
fn aligned_and_within(region: &Region, request: Request, addresses: &Addresses) -> Lanes {
    // For an address in bounds, both its offset and the room left after it are far below 2^63. So one OR over all lanes
    // shows whether any address is out of bounds.
    let last_offset = region.bytes.wrapping_sub(request.bytes as u64);
    let alignment_mask = request.align as u64 - 1;
    let mut outside = last_offset;
    let mut bits = 0;
    for &address in addresses {
        let offset = address.wrapping_sub(region.address);
        outside |= offset | last_offset.wrapping_sub(offset);
        bits |= address;
    }
    if outside >> 63 == 0 && bits & alignment_mask == 0 {
        return Lanes::ALL;
    }
    let room = (region.bytes + 1).saturating_sub(request.bytes as u64);
    Lanes::such_that(|lane| {
        (addresses[lane].wrapping_sub(region.address) < room) & (addresses[lane] & alignment_mask == 0)
    })
}
