//! How checks see a run. The machine is generic over its observer, so a run without checks pays nothing for them.

use std::cell::Cell;

use lanescope_isa::op::Op;
use lanescope_isa::{Exchange, Instruction, LANES, Lanes, Pc, Registers, Row, Slot, Space, Tile};

/// A warp at an instruction.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) block: u64,
    pub(crate) warp: u32,
    pub(crate) pc: Pc,
    pub(crate) instruction: &'a Instruction,
}

/// The bytes that a lane writes, lowest first.
pub(crate) type Data<'a> = &'a dyn Fn(usize) -> u128;

/// What each lane of a copy reads in global memory. It fills the rest of its destination with zeros.
#[derive(Clone)]
pub(crate) struct CopySource {
    pub(crate) addresses: [u64; LANES],
    pub(crate) bytes: Row,
}

/// Lanes that are about to touch one piece of memory, within its bounds.
pub(crate) struct Touch<'a> {
    /// Never the generic space.
    pub(crate) space: Space,
    pub(crate) lanes: Lanes,
    /// Each lane's address, in that space, or generic; the low 32 bits are the same either way.
    pub(crate) addresses: &'a [u64; LANES],
    /// For each lane. They lie within one aligned run of 16.
    pub(crate) bytes: usize,
    pub(crate) writes: bool,
    /// What it writes, if it writes and is no atomic.
    pub(crate) data: Option<Data<'a>>,
    /// For `wmma`, which takes several accesses: the first byte of the fragment that this one moves.
    pub(crate) position: usize,
    /// What is read, if this is the destination of a copy.
    pub(crate) source: Option<&'a CopySource>,
    /// All of the block's shared memory, from its [`base`](lanescope_isa::SharedLayout::base) on.
    pub(crate) shared: &'a [Cell<u32>],
}

/// Bytes that lie together both in a register and in a lane's bytes of memory.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// Its position among the outputs, or the [`data_rows`].
    pub(crate) row: usize,
    pub(crate) in_row: usize,
    pub(crate) in_memory: usize,
    pub(crate) bytes: usize,
}

impl Touch<'_> {
    /// The parts of a load, a store, an atomic or a piece of a `wmma` tile.
    pub(crate) fn parts(&self, op: &Op) -> impl Iterator<Item = Part> + use<> {
        // A `wmma` fragment is packed, and else each element starts a row.
        let (bytes, packed) = match op {
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => (access.row_bytes(), None),
            _ => (self.bytes.min(4), Some(self.position)),
        };
        (0..self.bytes).step_by(bytes).map(move |in_memory| {
            let at = packed.map_or(in_memory / bytes * 4, |first| first + in_memory);
            Part { row: at / 4, in_row: at % 4, in_memory, bytes }
        })
    }
}

/// The inputs that are written to memory.
pub(crate) fn data_rows(instruction: &Instruction) -> &[Slot] {
    match instruction.op {
        Op::Store(_) | Op::Atomic(..) | Op::StoreMatrix(..) => &instruction.inputs[2..],
        Op::StoreTile(..) => &instruction.inputs[3..],
        _ => &[],
    }
}

/// Lanes that exchange values.
pub(crate) struct Meeting<'a> {
    pub(crate) exchange: Exchange,
    /// It may name lanes that have exited.
    pub(crate) mask: Lanes,
    /// The instructions at which the others are.
    pub(crate) places: &'a [(Pc, Lanes)],
    /// Each lane's own. Those of a shuffle are the value, the lane operand and the clamp.
    pub(crate) operands: [&'a Row; 3],
}

impl Meeting<'_> {
    /// The lanes that take part.
    #[inline]
    pub(crate) fn members(&self) -> Lanes {
        self.places.iter().fold(Lanes::NONE, |members, &(_, lanes)| members | lanes)
    }

    /// Each of them, with its instruction.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = (Pc, usize)> {
        self.places.iter().flat_map(|&(pc, lanes)| lanes.iter().map(move |lane| (pc, lane)))
    }
}

/// What calls and `alloca` do to a thread's local memory and registers.
#[derive(Clone, Copy)]
pub(crate) enum StackChange {
    /// A function of the program has got a frame above `top`.
    Entered { top: u32, function: usize },
    /// There is fresh memory above `top`.
    Grown { top: u32 },
    /// An argument or a result.
    Copied { from: u32, to: u32, bytes: u32 },
    /// The word that `printf` returns.
    Written { to: u32 },
    /// A function that had called itself has got its registers back.
    Restored { function: usize },
}

/// Defines the trait with events that do nothing, and passes each on for pairs and options of observers.
macro_rules! events {
    ($($(#[$doc:meta])* fn $event:ident($($name:ident: $type:ty),*);)+) => {
        /// Each block gets an observer of its own, which is absorbed when the block has ended.
        pub(crate) trait Observer: Send + Sync + Sized {
            /// An observer that has seen nothing.
            fn fork(&self) -> Self;

            /// Takes in what a block has done to others so far. Blocks come in an order that is the same in every run,
            /// and a block comes after those whose strong accesses it has seen.
            fn meet(&mut self, _index: u64, _block: &mut Self) {}

            fn absorb(&mut self, block: Self);

            $($(#[$doc])* #[inline(always)] fn $event(&mut self, $(_: $type),*) {})+
        }

        impl<A: Observer, B: Observer> Observer for (A, B) {
            fn fork(&self) -> Self {
                (self.0.fork(), self.1.fork())
            }

            fn meet(&mut self, index: u64, block: &mut Self) {
                self.0.meet(index, &mut block.0);
                self.1.meet(index, &mut block.1);
            }

            fn absorb(&mut self, block: Self) {
                self.0.absorb(block.0);
                self.1.absorb(block.1);
            }

            $(#[inline(always)] fn $event(&mut self, $($name: $type),*) {
                self.0.$event($($name),*);
                self.1.$event($($name),*);
            })+
        }

        impl<A: Observer> Observer for Option<A> {
            fn fork(&self) -> Self {
                self.as_ref().map(A::fork)
            }

            fn meet(&mut self, index: u64, block: &mut Self) {
                self.iter_mut().zip(block).for_each(|(own, block)| own.meet(index, block));
            }

            fn absorb(&mut self, block: Self) {
                self.iter_mut().zip(block).for_each(|(own, block)| own.absorb(block));
            }

            $(#[inline(always)] fn $event(&mut self, $($name: $type),*) {
                if let Some(own) = self {
                    own.$event($($name),*);
                }
            })+
        }
    };
}

events! {
    /// Lanes have come to any instruction, and its guard holds in the `active` ones. A computation follows at once.
    /// Other instructions may have to wait, and may then be issued again.
    fn issue(site: Site, lanes: Lanes, active: Lanes, registers: &Registers);

    /// Lanes are about to execute an instruction that is no computation, jump, call, exchange or barrier.
    fn execute(site: Site, active: Lanes, registers: &Registers);

    /// A load, a store or an atomic; either side of a `cp.async`; the rows of an `ldmatrix` or `stmatrix`; a part of a
    /// `wmma.load` or `wmma.store`.
    fn access(site: Site, touch: &Touch);

    /// A whole `wmma.load` or `wmma.store`, with the addresses at which the tile starts.
    fn tile(site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]);

    /// One lane's operation on an `mbarrier`, and whether it ends a phase or finds one ended.
    fn mbarrier(site: Site, touch: &Touch, completes: bool);

    fn exchange(warp: u32, meeting: &Meeting);

    /// A warp has arrived at a barrier.
    fn arrive(warp: u32, number: usize);

    /// A barrier lets the `waiting` warps go on. It has counted the `exited` ones as arrived.
    fn open(number: usize, waiting: u32, exited: u32);

    fn stack(site: Site, lane: usize, change: StackChange);

    /// The block has ended, so only what it has found still needs room.
    fn finish();
}

impl Observer for () {
    fn fork(&self) {}

    fn absorb(&mut self, (): ()) {}
}
