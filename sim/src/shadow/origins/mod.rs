//! The domain of *origins*: which bit of which allocation each value came from, or which computation made it.
//!
//! Origins follow loads, stores, copies, shuffles, shifts and masks down to single bits. So after
//!
//! ```text
//! cp.async   smem+0x10 ← A+0x40           the byte at 0x10 is bit 512 of A
//! ldmatrix   %r2 ← smem+0x10 (lane 16)    lane 1's %r2 starts with bit 544 of A
//! and.b32    %r3 ← %r2, 0xf0              lane 1's %r3 holds bit 548 of A
//! ```
//!
//! No shapes are needed for that. What arithmetic and an `mma` make of origins is up to the [`OriginRules`].

mod compute;
mod memory;
mod origin;
mod register;
mod shared;
mod slab;
mod storage;
mod tensor;

use lanescope_isa::op::{DataFlow, Op, Packing};
use lanescope_isa::{
    ArithmeticKind, Atomic, BitMove, Exchange, Lanes, Mma, Pc, Registers, Slot, Space, Type, ValueFlow,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::compute::BitMovesKey;
use self::memory::Load;
pub(crate) use self::origin::{Marks, Origin, Place, Position, SUSPICIONS, address_of, allocation_of, position_at};
pub(crate) use self::register::{Field, Register, Source, SourceKind, Table};
pub(crate) use self::slab::Slab;
pub(crate) use self::storage::Origins;
use super::{AccessBytes, Domain, Read, RegisterBytes, Shadow, Stack};
use crate::events::{CopySource, DescribedOperand, MemoryAccess, Site, WarpExchange};
use crate::machine::Grid;

/// One number that each active lane of a warp computes.
pub(crate) struct Arithmetic<'a> {
    pub(crate) site: Site<'a>,
    pub(crate) active: Lanes,
    pub(crate) values: &'a Registers,
    pub(crate) kind: ArithmeticKind,
    /// The type of the operands, and that of the result.
    pub(crate) types: [Type; 2],
    pub(crate) inputs: [Source; 3],
    /// How many bits of each operand have origins.
    pub(crate) bits: [u8; 3],
    /// The position of each operand's first row among the instruction's inputs. Integers have none.
    pub(crate) rows: [Option<usize>; 3],
    /// The lowest bit of the operands in their rows.
    pub(crate) input_start: u8,
    /// The position of the result's row among the outputs, and its lowest bit there.
    pub(crate) output: (usize, u8),
}

impl<'a> Arithmetic<'a> {
    #[inline(always)]
    fn new(site: Site<'a>, active: Lanes, values: &'a Registers, kind: ArithmeticKind, types: [Type; 2]) -> Self {
        let inputs = [Source::NONE; 3];
        Self {
            site,
            active,
            values,
            kind,
            types,
            inputs,
            bits: [0; 3],
            rows: [None; 3],
            input_start: 0,
            output: (0, 0),
        }
    }
}

/// What computations make of origins, and where origins matter. Each cluster has a fork of its own.
pub(crate) trait OriginRules: Send + Sync {
    /// Whether the rules also see arithmetic on constants, and each use of a value that origins do not follow.
    const FOLLOWS_ALL: bool = false;

    fn fork(&self) -> Self;

    fn absorb(&mut self, cluster: Self);

    /// Says whether the cluster is to be followed at all.
    fn start(&mut self, cluster: u64) -> bool;

    fn finish(&mut self, origins: &Origins);

    /// Called between instructions, where the rules may free what is no longer referred to. Says whether to go on.
    fn tidy(&mut self, origins: &mut Origins) -> bool;

    /// The origins of the number that arithmetic gives.
    fn combine(&mut self, origins: &mut Origins, step: &Arithmetic) -> Source;

    /// The origin of what an atomic in shared memory makes of the old value and its operand.
    fn combine_atomically(&mut self, old: Origin, operand: Origin) -> Origin;

    /// Sets the outputs of an `mma`.
    fn multiply(&mut self, origins: &mut Origins, site: Site, mma: &Mma, values: &Registers);

    /// Sees the operands in shared memory of the `mma`s that follow, which are tiles of one instruction.
    fn describe(&mut self, _origins: &Origins, _site: Site, _operands: &[Option<DescribedOperand>; 2]) {}

    /// Sees the results of a computation or an `mma`.
    fn computed(&mut self, _site: Site, _values: &Registers) {}

    /// Sees a write to global memory. `None` stands for bytes that come from nowhere.
    /// The `marks` come from the address.
    fn store(
        &mut self,
        origins: &Origins,
        site: Site,
        access: &MemoryAccess,
        bytes: Option<&AccessBytes<Origin>>,
        marks: Marks,
    );

    /// A lane calls `printf` while its stack, which has the arguments, holds this origin.
    fn print(&mut self, origin: Origin);

    /// So many bits from a source go into an address, a predicate or another use that origins do not follow.
    fn consume(&mut self, _source: Source, _bits: u8) {}

    /// These lanes compare two floats with each other.
    fn compare(&mut self, _origins: &Origins, _operands: [Source; 2], _lanes: Lanes) {}

    /// Whether an address with loaded data from that source picks among the elements of the allocation at `address`.
    /// Otherwise the data only says where a tensor starts.
    fn is_gathering(&mut self, _origins: &Origins, _index: Source, _address: Option<u64>) -> bool {
        true
    }

    /// Whether a read of global memory may find values whose origins the rules have kept.
    fn may_have_stored(&self, _read: &Read) -> bool {
        false
    }

    /// Gives the bytes of such a read those origins.
    fn read_stored(&mut self, _read: &Read, _bytes: &mut AccessBytes<Origin>) {}
}

pub(crate) struct OriginDomain<'a, R> {
    pub(crate) rules: R,
    pub(crate) origins: Origins<'a>,
    grid: &'a Grid<'a>,
    bit_moves: FxHashMap<BitMovesKey, SmallVec<[BitMove; 4]>>,
    /// Whether the rules have stopped following the cluster.
    has_stopped: bool,
}

impl<'a, R: OriginRules> OriginDomain<'a, R> {
    /// The observer that follows origins under these rules.
    pub(crate) fn observer(grid: &'a Grid<'a>, rules: R) -> Shadow<'a, Self> {
        Shadow::new(grid.program, Self::new(grid, rules))
    }

    fn new(grid: &'a Grid<'a>, rules: R) -> Self {
        Self {
            rules,
            origins: Origins::new(grid.program, 0),
            grid,
            bit_moves: FxHashMap::default(),
            has_stopped: false,
        }
    }

    /// Gives the first output of each instruction of an exchange these origins.
    fn set_exchanged(&mut self, warp: u32, exchange: &WarpExchange, result: Register) {
        for &(pc, lanes) in exchange.places {
            if let Some((&first, others)) = self.grid.program[pc].outputs.split_first() {
                self.origins.set(warp, first, lanes, result);
                self.origins.clear(warp, others, lanes);
            }
        }
    }
}

impl<R: OriginRules> Domain for OriginDomain<'_, R> {
    type Byte = Origin;
    type Load = Load;

    fn fork(&self) -> Self {
        Self::new(self.grid, self.rules.fork())
    }

    fn absorb(&mut self, cluster: Self) {
        self.rules.absorb(cluster.rules);
    }

    fn start(&mut self, cluster: u64) -> bool {
        let is_followed = self.rules.start(cluster);
        if is_followed {
            self.origins = Origins::new(self.grid.program, self.grid.cluster_warps());
        }
        is_followed
    }

    #[inline(always)]
    fn has_stopped(&self) -> bool {
        R::FOLLOWS_ALL && self.has_stopped
    }

    fn finish(&mut self) {
        self.rules.finish(&self.origins);
        self.origins = Origins::new(self.grid.program, 0);
        self.bit_moves = FxHashMap::default();
    }

    #[inline(always)]
    fn shadowed_lanes(&self, warp: u32, slots: &[Slot]) -> Lanes {
        if self.origins.are_empty(warp, slots) { Lanes::NONE } else { Lanes::ALL }
    }

    fn register(&mut self, warp: u32, slot: Slot, _: Pc) -> RegisterBytes<Origin> {
        self.origins.bytes(self.origins.register(warp, slot))
    }

    #[inline(always)]
    fn clear(&mut self, warp: u32, slots: &[Slot], lanes: Lanes) {
        self.origins.clear(warp, slots, lanes);
    }

    fn read(&mut self, read: &Read, bytes: &mut AccessBytes<Origin>) -> Option<Load> {
        self.read_bytes(read, bytes)
    }

    fn write(&mut self, site: Site, access: &MemoryAccess, bytes: Option<&AccessBytes<Origin>>) {
        if access.space == Space::Global {
            let marks =
                self.address_marks(site.warp, site.instruction.operands().address, Read::of(site, access).global());
            self.rules.store(&self.origins, site, access, bytes, marks);
        } else {
            self.write_bytes(site, access, bytes);
        }
    }

    fn stack(&mut self, warp: u32, lane: usize) -> &mut impl Stack<Origin> {
        self.stack_mut(warp, lane)
    }

    fn set_loaded(&mut self, site: Site, output: usize, lanes: Lanes, bytes: &RegisterBytes<Origin>, load: &Load) {
        self.set_loaded_bytes(site, output, lanes, bytes, load);
    }

    fn set_permuted(&mut self, site: Site, bytes: &RegisterBytes<Origin>) {
        let register = self.origins.register_of(bytes, |_, origins| Table::new(origins, Some(site.pc)));
        self.origins.set(site.warp, site.instruction.outputs[0], Lanes::ALL, register);
    }

    fn set_shuffled(&mut self, site: Site, exchange: &WarpExchange, bytes: &RegisterBytes<Origin>) {
        let table = |_, origins| Table { is_shuffled: true, ..Table::new(origins, None) };
        let register = self.origins.register_of(bytes, table);
        self.set_exchanged(site.warp, exchange, register);
    }

    #[inline(always)]
    fn issue(&mut self, site: Site, _: Lanes, active: Lanes, values: &Registers) {
        match &site.instruction.op {
            _ if active.is_empty() => {}
            Op::Compute(compute) => {
                let is_float = matches!(compute.value_flow, ValueFlow::Numbers(_, to, _) if to.is_float());
                if self.origins.are_empty(site.warp, &site.instruction.inputs) && !(R::FOLLOWS_ALL && is_float) {
                    return self.origins.clear(site.warp, &site.instruction.outputs, active);
                }
                self.compute(site, compute, active, values);
            }
            // Every loop comes by a branch.
            op @ (Op::Branch { .. } | Op::Mma(_)) => {
                self.has_stopped = !self.rules.tidy(&mut self.origins);
                if !matches!(op, Op::Mma(_)) {
                    self.consume(site.warp, &site.instruction.inputs);
                }
            }
            op if R::FOLLOWS_ALL => {
                let operands = site.instruction.operands();
                for slots in [
                    operands.address,
                    operands.stride,
                    operands.source,
                    operands.barrier,
                    operands.source_bytes,
                    operands.control,
                ] {
                    self.consume(site.warp, slots);
                }
                match op.data_flow() {
                    DataFlow::Exchange(Exchange::Shuffle(_)) => self.consume(site.warp, &operands.data[1..]),
                    DataFlow::None if op.is_wgmma() => {}
                    DataFlow::Exchange(_) | DataFlow::None | DataFlow::ReadModifyWrite(..) => {
                        self.consume(site.warp, operands.data);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn describe(&mut self, site: Site, operands: &[Option<DescribedOperand>; 2]) {
        self.rules.describe(&self.origins, site, operands);
    }

    #[inline(always)]
    fn computed(&mut self, site: Site, values: &Registers) {
        self.rules.computed(site, values);
    }

    #[inline]
    fn multiply(&mut self, site: Site, mma: &Mma, values: &Registers) {
        self.rules.multiply(&mut self.origins, site, mma, values);
    }

    /// Of a vote, a match and a `redux`, only the last gives data.
    fn reduce(&mut self, site: Site, exchange: &WarpExchange) {
        let source = if matches!(exchange.kind, Exchange::Reduce(_)) { Source::lost(0) } else { Source::NONE };
        self.set_exchanged(site.warp, exchange, Register::of(source, 32));
    }

    /// In global memory only the operand matters, since it is what goes to the output.
    fn modify(
        &mut self,
        _: Site,
        access: &MemoryAccess,
        atomic: Atomic,
        old: Option<&AccessBytes<Origin>>,
        operand: &mut AccessBytes<Origin>,
    ) {
        let Some(old) = old.filter(|_| access.space == Space::Shared && !atomic.replaces()) else { return };
        for lane in access.lanes.iter() {
            let sum = self.rules.combine_atomically(old[lane][0], operand[lane][0]).marked(Marks::NUMBER);
            operand[lane][..access.bytes].fill(sum);
        }
    }

    fn accumulate(&mut self, space: Space, old: Origin, operand: Origin) -> Origin {
        if space == Space::Shared { self.rules.combine_atomically(old, operand).marked(Marks::NUMBER) } else { operand }
    }

    fn print(&mut self, site: Site, lane: usize) {
        for &origin in self.origins.stack(site.warp, lane) {
            self.rules.print(origin);
        }
    }

    #[inline]
    fn load_at_once(&mut self, site: Site, access: &MemoryAccess, packing: Packing) -> bool {
        match packing {
            Packing::Fragment => access.space == Space::Tensor && self.origins.load_piece(site, access),
            Packing::Matrices(route) if route.moves_bytes() => false,
            _ => self.load_runs(site, access, packing),
        }
    }

    #[inline]
    fn store_at_once(&mut self, site: Site, access: &MemoryAccess, packing: Packing) -> bool {
        match packing {
            Packing::Fragment => access.space == Space::Tensor && self.origins.store_piece(site, access),
            Packing::Matrices(_) => false,
            Packing::Elements(_) => self.store_runs(site, access),
        }
    }

    fn shuffle_at_once(&mut self, site: Site, source_lane: impl Fn(usize) -> usize) -> bool {
        let given = *self.origins.register(site.warp, site.instruction.operands().data[0]);
        let shuffled = given.map(|source| {
            if source.kind == SourceKind::Lost {
                return source;
            }
            let origins = std::array::from_fn(|lane| self.origins.get(source, source_lane(lane)));
            self.origins.source(Table { is_shuffled: true, ..Table::new(origins, self.origins.load(source)) })
        });
        let Some((&first, others)) = site.instruction.outputs.split_first() else { return true };
        self.origins.set(site.warp, first, Lanes::ALL, shuffled);
        self.origins.clear(site.warp, others, Lanes::ALL);
        true
    }

    #[inline]
    fn copy_at_once(&mut self, site: Site, access: &MemoryAccess, source: &CopySource) -> Lanes {
        self.copy_runs(site, access, source)
    }
}
