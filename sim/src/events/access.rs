//! A warp's access to memory, as observers see it.

use std::cell::Cell;
use std::ops::Range;

use lanescope_isa::op::Packing;
use lanescope_isa::{LANES, Lanes, PeerAddress, Row, Space, vectorized};
use lanescope_layout::atom::SwizzleMode;

use super::{AsyncOperation, Queues};

/// Gives the bytes that a lane writes, lowest first.
pub(crate) type Data<'a> = &'a dyn Fn(usize) -> u128;

/// What each lane of a copy reads. It fills the rest of its destination.
#[derive(Clone)]
pub(crate) struct CopySource {
    pub(crate) space: Space,
    /// Shared addresses are those of the cluster's shared memory.
    pub(crate) addresses: [u64; LANES],
    pub(crate) bytes: Row,
    /// For a tensor copy from shared memory: where its box starts, and its swizzle.
    pub(crate) tensor_box: Option<(u32, SwizzleMode)>,
}

/// Lanes that are about to access one buffer or one variable, within its bounds. In a bulk copy, each *lane* stands for a
/// piece of the data, and the operation has the lane that has issued it.
pub(crate) struct MemoryAccess<'a> {
    /// It is never the generic space.
    pub(crate) space: Space,
    pub(crate) lanes: Lanes,
    /// Each lane's address as the instruction has it, which may be generic. See [`Self::address`].
    pub(crate) addresses: &'a [u64; LANES],
    /// The number of bytes for each lane. They lie within one aligned run of 16.
    pub(crate) bytes: usize,
    pub(crate) writes: bool,
    /// What it writes, unless it is an atomic.
    pub(crate) data: Option<Data<'a>>,
    /// The first byte of a [fragment](Packing::Fragment) that this access moves. It is 0 for other instructions.
    pub(crate) position: usize,
    /// The asynchronous operation that makes the access, if the threads do not make it themselves.
    pub(crate) operation: Option<&'a AsyncOperation>,
    /// What is read, if this is the destination of a copy.
    pub(crate) source: Option<&'a CopySource>,
    /// What turns the addresses into those of the cluster's shared memory. It is 0 in other spaces.
    pub(crate) shared_offset: u32,
    /// The cluster's shared memory, from its first block's [`base`](lanescope_isa::SharedLayout::base) on.
    pub(crate) shared: &'a [Cell<u32>],
    /// The async-groups of each warp of the cluster.
    pub(crate) groups: &'a [Queues],
}

/// Bytes that lie together both in a register and in a lane's bytes of memory.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// The register's position among the instruction's outputs, or among its data.
    pub(crate) register: usize,
    pub(crate) in_register: usize,
    pub(crate) in_memory: usize,
    pub(crate) bytes: usize,
}

/// See [`MemoryAccess::short_addresses`].
#[inline(always)]
pub(crate) fn short_addresses(addresses: &[u64; LANES], shared_offset: u32, lanes: Lanes) -> Row {
    #[inline(never)]
    fn fill(row: &mut Row, lanes: Lanes) {
        vectorized(
            #[inline(always)]
            || row.fill_from(lanes),
        );
    }
    let mut row = Row::from_fn(|lane| (addresses[lane] as u32).wrapping_add(shared_offset));
    if lanes != Lanes::ALL {
        fill(&mut row, lanes);
    }
    row
}

impl MemoryAccess<'_> {
    /// A lane's address in its space. The shared memories of a cluster's blocks lie one after the other.
    #[inline(always)]
    pub(crate) fn address(&self, lane: usize) -> u64 {
        if self.space == Space::Global { self.addresses[lane] } else { self.short_address(lane).into() }
    }

    /// A lane's [`Self::address`] in 32 bits, for any space but the global one.
    #[inline(always)]
    pub(crate) fn short_address(&self, lane: usize) -> u32 {
        (self.addresses[lane] as u32).wrapping_add(self.shared_offset)
    }

    /// The [`Self::short_address`] of each lane. One that does not take part has that of one which does.
    #[inline]
    pub(crate) fn short_addresses(&self) -> Row {
        short_addresses(self.addresses, self.shared_offset, self.lanes)
    }

    /// The short addresses from the lowest byte to past the highest.
    #[inline]
    pub(crate) fn short_span(&self) -> Range<u32> {
        let (lowest, highest) = self.short_addresses().bounds();
        lowest..highest + self.bytes as u32
    }

    /// Whether the access combines data with what is there.
    #[inline(always)]
    pub(crate) fn is_atomic(&self) -> bool {
        self.writes && self.data.is_none()
    }

    /// Whether it goes to the shared memory of another block.
    #[inline(always)]
    pub(crate) fn is_remote(&self) -> bool {
        let first = self.addresses[self.lanes.first().unwrap_or(0)];
        self.space == Space::Shared && PeerAddress::of(first as u32).is_some()
    }

    /// How each lane's bytes lie in its own registers.
    pub(crate) fn parts(&self, packing: Packing) -> impl Iterator<Item = Part> + use<> {
        Part::all(packing, self.bytes, self.position)
    }
}

impl Part {
    /// The parts of an access with those `bytes` and that `position`. Matrices have none, since their bytes go to other
    /// lanes.
    pub(crate) fn all(packing: Packing, bytes: usize, position: usize) -> impl Iterator<Item = Self> + use<> {
        let (bytes, end, fragment_start) = match packing {
            Packing::Elements(access) => (access.row_bytes(), bytes, None),
            Packing::Fragment => (bytes.min(4), bytes, Some(position)),
            Packing::Matrices(_) => (4, 0, None),
        };
        (0..end).step_by(bytes).map(move |in_memory| {
            let at = fragment_start.map_or(in_memory / bytes * 4, |start| start + in_memory);
            Self { register: at / 4, in_register: at % 4, in_memory, bytes }
        })
    }
}
