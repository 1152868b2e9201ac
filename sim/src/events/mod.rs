//! How checks see a run. The machine is generic over its observer, so a run without checks pays nothing for them.
//!
//! An observer follows one *cluster*, whose blocks all run on one host thread. In a launch without clusters, each block
//! is a cluster of its own.

mod access;
mod asynchronous;
mod synchronization;
mod tensor_cores;

use lanescope_isa::op::{Mbarrier, Queue};
use lanescope_isa::{Instruction, LANES, Lanes, Pc, Registers, Space, Tile};
use lanescope_layout::atom::TensorMap;

pub(crate) use self::access::{CopySource, Data, MemoryAccess, Part, short_addresses};
pub(crate) use self::asynchronous::{AsyncGroups, AsyncOperation, Proxy, Queues, Signal, Surplus, Wait};
pub(crate) use self::synchronization::{Arrival, BarrierId, Completion, Phase, Release, WarpExchange, Warps};
pub(crate) use self::tensor_cores::{DescribedOperand, TENSOR_MEMORY_BYTES, TensorArea, tensor_byte, tensor_place};

/// The number of instructions that the warps of a cluster have issued. It stops at [`LAST_TIME`].
pub(crate) type Time = u32;

pub(crate) const LAST_TIME: Time = Time::MAX - 2;

/// Where an event happens. It is a reference, since to copy its fields would be much of the cost of an event.
pub(crate) type Site<'a> = &'a WarpAt<'a>;

/// A warp at an instruction.
#[derive(Clone, Copy)]
pub(crate) struct WarpAt<'a> {
    /// The cluster's linear index in the grid.
    pub(crate) cluster: u64,
    /// The warp's index in the cluster, which counts on from block to block.
    pub(crate) warp: u32,
    /// The cluster's time, with this instruction counted.
    pub(crate) time: Time,
    pub(crate) pc: Pc,
    pub(crate) instruction: &'a Instruction,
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
        /// Each cluster gets a fork of the launch's observer, which absorbs it when the cluster has ended.
        pub(crate) trait Observer: Send + Sync + Sized {
            /// If it is false, the machine leaves out the bookkeeping that only observers need.
            const IS_OBSERVING: bool = true;

            /// Makes an observer that has seen nothing.
            fn fork(&self) -> Self;

            /// Takes in what a cluster has done to global memory since the last epoch. Clusters come in an order that is
            /// the same in every run, and each comes after those whose strong accesses it has seen.
            fn merge_epoch(&mut self, _index: u64, _cluster: &mut Self) {}

            fn absorb(&mut self, cluster: Self);

            $($(#[$doc])* #[inline(always)] fn $event(&mut self, $(_: $type),*) {})+
        }

        impl<A: Observer, B: Observer> Observer for (A, B) {
            fn fork(&self) -> Self {
                (self.0.fork(), self.1.fork())
            }

            fn merge_epoch(&mut self, index: u64, cluster: &mut Self) {
                self.0.merge_epoch(index, &mut cluster.0);
                self.1.merge_epoch(index, &mut cluster.1);
            }

            fn absorb(&mut self, cluster: Self) {
                self.0.absorb(cluster.0);
                self.1.absorb(cluster.1);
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

            fn merge_epoch(&mut self, index: u64, cluster: &mut Self) {
                if let (Some(observer), Some(cluster)) = (self, cluster) {
                    observer.merge_epoch(index, cluster);
                }
            }

            fn absorb(&mut self, cluster: Self) {
                if let (Some(observer), Some(cluster)) = (self, cluster) {
                    observer.absorb(cluster);
                }
            }

            $(#[inline(always)] fn $event(&mut self, $($name: $type),*) {
                if let Some(observer) = self {
                    observer.$event($($name),*);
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

    /// Lanes have executed a computation or an `mma`, whose results are now in the registers.
    fn computed(site: Site, active: Lanes, registers: &Registers);

    /// Lanes are about to access memory. An instruction may make several accesses, and a copy makes one for each side.
    fn access(site: Site, access: &MemoryAccess);

    /// A warp has made all accesses of a `wmma.load` or a `wmma.store`. Each lane has the tile's start and stride.
    fn tile(site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]);

    /// Lanes issue an asynchronous operation. Its accesses follow.
    fn async_issue(site: Site, operation: &AsyncOperation);

    /// Lanes have put their asynchronous operations that were in no group into a new one.
    fn async_commit(site: Site, lanes: Lanes, queue: Queue);

    /// Lanes have waited for groups. Each lane's operations from before its time in `completed` are now complete.
    fn async_complete(site: Site, lanes: Lanes, queue: Queue, completed: &[Time; LANES]);

    /// A lane reads a tensor map for the copy that it issues next. The access has the map's eight pieces.
    fn tensor_map(site: Site, lane: usize, access: &MemoryAccess);

    /// A lane is about to copy the box at `start`, with the map that it has just read.
    fn tensor_copy(site: Site, map: &TensorMap, start: &[i32]);

    /// The tiles that follow belong to a product with this A and this B, as far as those lie in shared memory.
    fn describe(site: Site, operands: &[Option<DescribedOperand>; 2]);

    /// Lanes are about to use or to free a part of tensor memory. The accesses, if there are any, follow.
    fn tensor_area(site: Site, lanes: Lanes, area: &TensorArea);

    /// Lanes access one `mbarrier` object. If it passes a phase, that event comes before, and an arrival after.
    fn mbarrier(site: Site, access: &MemoryAccess, operation: Mbarrier);

    /// Lanes arrive at a barrier of any kind.
    fn arrive(site: Site, arrival: &Arrival);

    /// A phase of a barrier has got all its arrivals.
    fn complete_phase(time: Time, completion: &Completion);

    /// Lanes have waited at a barrier that is not named, and have found that phase complete.
    fn pass_phase(site: Site, lanes: Lanes, phase: Phase, acquires: bool);

    /// Lanes exchange values. The site is that of the first of them.
    fn exchange(site: Site, exchange: &WarpExchange);

    fn stack(site: Site, lane: usize, change: StackChange);

    /// The last warp of the block with that rank has exited.
    fn block_exit(rank: u32);

    /// The cluster has ended, so the observer may free all but what it has found.
    fn finish();
}

impl Observer for () {
    const IS_OBSERVING: bool = false;

    fn fork(&self) {}

    fn absorb(&mut self, (): ()) {}
}
