//! Shadow execution: each byte of registers and memory has a *shadow*, which moves with it.
//!
//! Loads, stores, copies, matrix routes, shuffles and calls only move bytes, so [`Shadow`] handles them once, for every
//! [`Domain`]. A domain says what a shadow is and how it is stored, what a computation makes of shadows, and where they
//! matter. There are two: [`marks`] for single bits, and [`origins`] for where values came from.

pub(crate) mod marks;
mod moves;
pub(crate) mod origins;

use lanescope_isa::op::{Callee, DataFlow, Mbarrier, Op, Packing};
use lanescope_isa::{Atomic, Exchange, LANES, Lanes, Mma, Pc, Program, Registers, Row, Slot, Space};

use crate::events::{
    CopySource, DescribedOperand, MemoryAccess, Observer, Site, StackChange, WarpExchange, short_addresses,
};

/// The shadows of one register's four bytes, in each lane.
pub(crate) type RegisterBytes<Byte> = [[Byte; 4]; LANES];
/// The shadows of the bytes that each lane reads or writes in one access.
pub(crate) type AccessBytes<Byte> = [[Byte; 16]; LANES];

/// A read of memory: by a load, by an atomic, or by a copy at its source.
pub(crate) struct Read<'a> {
    pub(crate) site: Site<'a>,
    pub(crate) space: Space,
    pub(crate) lanes: Lanes,
    pub(crate) bytes: usize,
    addresses: &'a [u64; LANES],
    shared_offset: u32,
}

impl<'a> Read<'a> {
    pub(crate) fn of(
        site: Site<'a>,
        &MemoryAccess { space, lanes, bytes, addresses, shared_offset, .. }: &MemoryAccess<'a>,
    ) -> Self {
        Self { site, space, lanes, bytes, addresses, shared_offset }
    }

    /// The read at the source of a copy, by the lanes that read any bytes.
    pub(crate) fn of_source(site: Site<'a>, access: &MemoryAccess, source: &'a CopySource) -> Self {
        let lanes = access.lanes & Lanes::such_that(|lane| source.bytes[lane] > 0);
        Self { site, space: source.space, lanes, bytes: access.bytes, addresses: &source.addresses, shared_offset: 0 }
    }

    /// The first lane's address, if it is in global memory.
    #[inline(always)]
    pub(crate) fn global(&self) -> Option<u64> {
        self.lanes.first().filter(|_| self.space == Space::Global).map(|lane| self.addresses[lane])
    }

    /// See [`MemoryAccess::address`].
    #[inline(always)]
    pub(crate) fn address(&self, lane: usize) -> u64 {
        if self.space == Space::Global { self.addresses[lane] } else { self.short_address(lane).into() }
    }

    /// See [`MemoryAccess::short_address`].
    #[inline(always)]
    pub(crate) fn short_address(&self, lane: usize) -> u32 {
        (self.addresses[lane] as u32).wrapping_add(self.shared_offset)
    }

    /// See [`MemoryAccess::short_addresses`].
    #[inline(always)]
    pub(crate) fn short_addresses(&self) -> Row {
        short_addresses(self.addresses, self.shared_offset, self.lanes)
    }
}

/// The shadows of one thread's local memory.
pub(crate) trait Stack<Byte> {
    fn byte(&self, address: u32) -> Byte;

    fn set_byte(&mut self, address: u32, byte: Byte);

    /// Makes the memory from `top` on as it is before any write.
    fn forget_from(&mut self, top: u32);
}

/// A kind of shadow, with its storage for one cluster.
pub(crate) trait Domain: Send + Sync {
    /// The shadow of one byte. The default one is *blank*: that of a constant.
    type Byte: Copy + Default + Send + Sync;
    /// What a read passes on to the registers that it fills, besides their bytes.
    type Load;

    /// Whether a shuffle from a lane that does not take part gives more than a blank.
    const MARKS_ABSENT_LANES: bool = false;

    fn fork(&self) -> Self;

    fn absorb(&mut self, cluster: Self);

    /// Sets up the storage, and says whether the cluster is to be followed at all.
    fn start(&mut self, cluster: u64) -> bool;

    /// Whether the domain has given up on the cluster, so that it needs no further events.
    fn has_stopped(&self) -> bool {
        false
    }

    /// Frees the storage.
    fn finish(&mut self);

    /// The lanes in which any of these registers may have a shadow that is not blank.
    fn shadowed_lanes(&self, warp: u32, slots: &[Slot]) -> Lanes;

    /// A register as the instruction at `pc` reads it.
    fn register(&mut self, warp: u32, slot: Slot, pc: Pc) -> RegisterBytes<Self::Byte>;

    /// Makes registers blank.
    fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes);

    /// Fills in the shadows of what is read. If they are all blank, it may give `None` instead.
    fn read(&mut self, read: &Read, bytes: &mut AccessBytes<Self::Byte>) -> Option<Self::Load>;

    /// Stores the shadows of what is written, in any space. `None` stands for blanks.
    fn write(&mut self, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Self::Byte>>);

    fn stack(&mut self, warp: u32, lane: usize) -> &mut impl Stack<Self::Byte>;

    /// Sets one output of a load or an atomic.
    fn set_loaded(
        &mut self,
        site: Site,
        output: usize,
        lanes: Lanes,
        bytes: &RegisterBytes<Self::Byte>,
        load: &Self::Load,
    );

    /// Sets the output of a `movmatrix`.
    fn set_permuted(&mut self, site: Site, bytes: &RegisterBytes<Self::Byte>);

    /// Sets all outputs of a shuffle, whose value has these shadows.
    fn set_shuffled(&mut self, site: Site, exchange: &WarpExchange, bytes: &RegisterBytes<Self::Byte>);

    /// The shadow of what the shuffle at `pc` gets from a lane that does not take part.
    fn absent_lane(_pc: Pc, _lane: usize) -> Self::Byte {
        Self::Byte::default()
    }

    /// Sees each instruction before it runs, and sets the outputs of those that are computations.
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Registers);

    /// Sets the outputs of an `mma`.
    fn multiply(&mut self, site: Site, mma: &Mma, values: &Registers);

    /// Sets the outputs of a vote, a match or a `redux` whose inputs are not all blank.
    fn reduce(&mut self, site: Site, exchange: &WarpExchange);

    /// Turns the shadows of an atomic's operand into those of what it writes.
    fn modify(
        &mut self,
        site: Site,
        access: &MemoryAccess,
        atomic: Atomic,
        old: Option<&AccessBytes<Self::Byte>>,
        operand: &mut AccessBytes<Self::Byte>,
    );

    /// Turns the shadow of a byte that a bulk reduction brings into that of what it leaves in that space.
    fn accumulate(&mut self, space: Space, old: Self::Byte, operand: Self::Byte) -> Self::Byte;

    /// A lane calls `printf`, whose arguments lie on its stack.
    fn print(&mut self, site: Site, lane: usize);

    /// A lane enters the program's function with that index.
    fn enter_function(&mut self, _warp: u32, _lane: usize, _function: usize) {}

    /// See [`Observer::describe`].
    fn describe(&mut self, _site: Site, _operands: &[Option<DescribedOperand>; 2]) {}

    /// Sees the results of a computation or an `mma`.
    fn computed(&mut self, _site: Site, _values: &Registers) {}

    /// May follow a whole load on a fast path of its own, and says whether it has.
    fn load_at_once(&mut self, _site: Site, _access: &MemoryAccess, _packing: Packing) -> bool {
        false
    }

    /// May follow a whole store on a fast path of its own, and says whether it has.
    fn store_at_once(&mut self, _site: Site, _access: &MemoryAccess, _packing: Packing) -> bool {
        false
    }

    /// May follow a shuffle of all lanes on a fast path of its own, and says whether it has. Each lane reads from the
    /// one that `source` gives.
    fn shuffle_at_once(&mut self, _site: Site, _source: impl Fn(usize) -> usize) -> bool {
        false
    }

    /// May follow some lanes of a copy on a fast path of its own, and gives those.
    fn copy_at_once(&mut self, _site: Site, _access: &MemoryAccess, _source: &CopySource) -> Lanes {
        Lanes::NONE
    }
}

/// The observer that moves a domain's shadows.
pub(crate) struct Shadow<'a, D: Domain> {
    pub(crate) domain: D,
    program: &'a Program,
    /// Room for the shadows of what is read and of what is written. It is there while a cluster is followed.
    buffers: Option<Box<[AccessBytes<D::Byte>; 2]>>,
}

impl<'a, D: Domain> Shadow<'a, D> {
    pub(crate) fn new(program: &'a Program, domain: D) -> Self {
        Self { domain, program, buffers: None }
    }

    /// Starts to follow a cluster at its first instruction, if the domain wants that.
    #[inline(always)]
    pub(crate) fn start_at(&mut self, site: Site) {
        if site.time == 1 && self.buffers.is_none() {
            self.start(site.cluster);
        }
    }

    #[cold]
    fn start(&mut self, cluster: u64) {
        self.buffers = self.domain.start(cluster).then(|| Box::new([[[D::Byte::default(); 16]; LANES]; 2]));
    }

    #[inline(always)]
    fn is_following(&self) -> bool {
        self.buffers.is_some() && !self.domain.has_stopped()
    }

    /// The shadows of what each lane of a store or an atomic takes from its registers, or a copy from its source.
    pub(crate) fn stored(&mut self, site: Site, access: &MemoryAccess) -> AccessBytes<D::Byte> {
        let mut bytes = [[D::Byte::default(); 16]; LANES];
        if let Some(packing) = site.instruction.op.data_flow().packing() {
            moves::gather(&mut self.domain, site, access, packing, &mut bytes);
        } else if let Some(source) = access.source {
            self.domain.read(&Read::of_source(site, access, source), &mut bytes);
        }
        bytes
    }
}

impl<D: Domain> Observer for Shadow<'_, D> {
    fn fork(&self) -> Self {
        Self::new(self.program, self.domain.fork())
    }

    fn absorb(&mut self, cluster: Self) {
        self.domain.absorb(cluster.domain);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Registers) {
        self.start_at(site);
        if !self.is_following() {
            return;
        }
        self.domain.issue(site, lanes, active, values);
        match &site.instruction.op {
            Op::Barrier(_) => self.domain.clear(site.warp, &site.instruction.outputs, active),
            Op::Call(call) if call.callee == Callee::Print => {
                active.iter().for_each(|lane| self.domain.print(site, lane))
            }
            _ => {}
        }
    }

    #[inline]
    fn execute(&mut self, site: Site, active: Lanes, values: &Registers) {
        if !self.is_following() {
            return;
        }
        match site.instruction.op.data_flow() {
            DataFlow::Multiply(mma) => self.domain.multiply(site, mma, values),
            DataFlow::Permute(route) => moves::permute(&mut self.domain, site, route),
            DataFlow::None => self.domain.clear(site.warp, &site.instruction.outputs, active),
            // These are followed at their accesses.
            DataFlow::Load(..)
            | DataFlow::Store(..)
            | DataFlow::ReadModifyWrite(..)
            | DataFlow::Copy(_)
            | DataFlow::BulkCopy(_) => {}
            // These have events of their own.
            DataFlow::Compute(_) | DataFlow::Exchange(_) => {}
        }
    }

    #[inline(always)]
    fn computed(&mut self, site: Site, _: Lanes, values: &Registers) {
        if self.is_following() {
            self.domain.computed(site, values);
        }
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        let Some([read, written]) = self.buffers.as_deref_mut().filter(|_| !self.domain.has_stopped()) else { return };
        let domain = &mut self.domain;
        match site.instruction.op.data_flow() {
            DataFlow::Load(_, packing) => moves::load(domain, site, access, packing, read),
            DataFlow::Store(_, packing) => moves::store(domain, site, access, packing, written),
            DataFlow::ReadModifyWrite(elements, atomic) => {
                moves::read_modify_write(domain, site, access, elements, atomic, [read, written]);
            }
            // A copy is followed at its destination, which has its source too.
            DataFlow::Copy(_) | DataFlow::BulkCopy(_) => {
                if let Some(source) = access.source {
                    moves::copy(domain, site, access, source, [read, written]);
                }
            }
            DataFlow::None
            | DataFlow::Compute(_)
            | DataFlow::Multiply(_)
            | DataFlow::Exchange(_)
            | DataFlow::Permute(_) => {
                unreachable!("{:?} accesses no data", site.instruction.op)
            }
        }
    }

    fn describe(&mut self, site: Site, operands: &[Option<DescribedOperand>; 2]) {
        if self.is_following() {
            self.domain.describe(site, operands);
        }
    }

    fn mbarrier(&mut self, site: Site, access: &MemoryAccess, operation: Mbarrier) {
        if self.is_following() && operation == Mbarrier::Init {
            self.domain.write(site, access, None);
        }
    }

    #[inline]
    fn exchange(&mut self, site: Site, exchange: &WarpExchange) {
        if !self.is_following() {
            return;
        }
        let program = self.program;
        let is_shadowed = |&(pc, lanes): &(Pc, Lanes)| {
            !(self.domain.shadowed_lanes(site.warp, &program[pc].inputs) & lanes).is_empty()
        };
        let has_shadows = exchange.places.iter().any(is_shadowed);
        match exchange.kind {
            Exchange::Shuffle(mode) if has_shadows || D::MARKS_ABSENT_LANES && exchange.members() != Lanes::ALL => {
                moves::shuffle(&mut self.domain, program, site, mode, exchange);
            }
            _ if has_shadows => self.domain.reduce(site, exchange),
            _ => {
                for &(pc, lanes) in exchange.places {
                    self.domain.clear(site.warp, &program[pc].outputs, lanes);
                }
            }
        }
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        if self.is_following() {
            moves::change_stack(&mut self.domain, self.program, site.warp, lane, change);
        }
    }

    fn finish(&mut self) {
        self.buffers = None;
        self.domain.finish();
    }
}
