//! Instruction selection for everything but per-lane computations: memory accesses, matrix products, synchronisation
//! and control flow.

use super::super::expansions::{CostClass, Pattern};
use super::super::pressure::RegisterFile;
use super::super::{Kind, MachineOp, MemoryEffect, Pipe};
use super::{Operand, Operands, Operation, Selector, values_of};
use crate::gpu::Cost;
use crate::ir::IrInstruction;
use crate::lanes::LANES;
use crate::matrix::{Kind as FormKind, Mma, Sum};
use crate::op::{self, Access, Mbarrier, Op, Order, Queue, Special, Warpgroup, Wgmma};
use crate::types::{Space, Type};
use crate::warp::Exchange;

/// Whether the cost of the instruction is known only at run time.
pub(super) fn is_request(instruction: &IrInstruction) -> bool {
    match instruction.op() {
        Some(Op::Load(access) | Op::Store(access) | Op::Atomic(access, _)) => {
            access.address.space != Space::Param && access.purpose != op::Purpose::Argument
        }
        Some(Op::Barrier(_) | Op::Mbarrier(..)) => true,
        Some(Op::LoadOperand(..)) => false,
        op => op.is_some_and(|op| op.data_flow().address().is_some()),
    }
}

fn space_mask(space: Space) -> u8 {
    match space {
        Space::Shared => MemoryEffect::SHARED,
        Space::Global => MemoryEffect::GLOBAL,
        Space::Local => MemoryEffect::LOCAL,
        Space::Generic => MemoryEffect::ALL.reads,
        Space::Const | Space::Param | Space::Tensor => 0,
    }
}

impl Selector {
    pub(super) fn select_operation(&mut self, op: &Op, inputs: &[Operand], outputs: usize) -> Operands {
        let speeds = self.speeds;
        if let Op::Warpgroup(Warpgroup::SetRegisters { count, .. }) = *op {
            self.unscheduled.most_registers_set = self.unscheduled.most_registers_set.max(count);
        }
        let queued_cost = |latency| Cost { latency, interval: speeds.request_interval, slots: 1.0 };
        let mut emit_pure = |kind, cost| self.emit((kind, cost), MemoryEffect::default(), inputs, outputs);
        let synchronize = |arrives, waits, after_copies| Kind::Barrier { arrives, waits, after_copies };
        let kind = match op {
            Op::Special(Special::Frame | Special::Stack) => return Operands::new(),
            Op::Special(Special::BlockSize(_) | Special::GridSize(_)) => {
                return emit_pure(Kind::Parameter, speeds.logic);
            }
            Op::Special(Special::Clock(_) | Special::Timer(_)) => Kind::Either,
            Op::Special(Special::Block(_)) => {
                let results = emit_pure(Kind::BlockIndex, speeds.register);
                return self.kept_in(RegisterFile::Unlimited, results);
            }
            Op::Special(_) => return emit_pure(Kind::Register, speeds.register),
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => {
                return self.access(op, access, inputs, outputs);
            }
            Op::LoadMatrix(address, _) => return self.memory(Kind::Load, address.space, 1, inputs, outputs),
            Op::StoreMatrix(address, _) => return self.memory(Kind::Store, address.space, 1, inputs, outputs),
            Op::LoadTile(address, tile) | Op::StoreTile(address, tile) => {
                let parts = if address.space == Space::Shared { &tile.shared_requests } else { &tile.moves };
                let kind = if outputs > 0 { Kind::Load } else { Kind::Store };
                let own_address = self.expanded_late(|this| this.address_in_tile(&this.address(inputs)));
                let inputs = [&[own_address; 2], &inputs[2..]].concat();
                return self.memory(kind, address.space, parts.len(), &inputs, outputs);
            }
            Op::CopyAsync(_) => {
                let op::Operands { address, source, source_bytes, .. } = op.operands(inputs);
                let reads = [self.address(address), self.address(source), source_bytes.into()].concat();
                let effect = MemoryEffect { reads: MemoryEffect::GLOBAL, writes: MemoryEffect::SHARED };
                // `ptxas` puts three dummy loads before a run of copies, to keep it behind earlier shared loads.
                let mut before = self
                    .code
                    .iter()
                    .rev()
                    .filter(|op| op.effect != MemoryEffect::default() && !matches!(op.kind, Kind::Commit(_)));
                let slots = if before.next().is_some_and(|op| op.kind == Kind::Copy) { 1.0 } else { 4.0 };
                let cost = Cost { latency: 1.0, interval: speeds.request_interval + slots - 1.0, slots };
                return self.emit((Kind::Copy, cost), effect, &reads, 0);
            }
            Op::CopyBulk(_) => return self.emit((Kind::BulkCopy, speeds.bulk_copy), MemoryEffect::ALL, inputs, 0),
            // Only the registers count here, since the cycle model does not take kernels with tensor memory.
            Op::Tcgen05(_) | Op::MoveTensor(..) | Op::Step(_) | Op::CancelCluster => Kind::Either,
            Op::StoreAsync(_) | Op::Fill(_) => return self.memory(Kind::Store, Space::Shared, 1, inputs, 0),
            Op::Warpgroup(Warpgroup::Issue(wgmma)) => {
                return self.emit((Kind::Product, self.wgmma_cost(wgmma)), MemoryEffect::ALL, inputs, 0);
            }
            Op::Warpgroup(Warpgroup::Clear) | Op::LoadOperand(..) => return Operands::new(),
            Op::Mma(mma) if op.is_wgmma() => return self.wgmma_tile(mma, inputs),
            Op::Mma(mma) => return self.product(mma, inputs, outputs),
            Op::Warpgroup(Warpgroup::Fence | Warpgroup::SetRegisters { .. }) | Op::GridDependency(_) => Kind::Either,
            Op::ProxyFence(_) | Op::Fence(op::Fence { is_restricted: true, .. }) => Kind::LightFence,
            Op::MoveMatrix(_) | Op::Exchange(Exchange::Shuffle(_)) => {
                return emit_pure(Kind::Shuffle, queued_cost(speeds.shuffle_latency));
            }
            Op::Exchange(Exchange::Vote(_) | Exchange::Elect) => {
                return emit_pure(Kind::Compute(Pipe::Logic), speeds.vote);
            }
            Op::Exchange(Exchange::Sync) | Op::Sleep | Op::Allocate(_) | Op::RestoreStack | Op::Compute(_) => {
                Kind::Either
            }
            Op::Exchange(_) => return emit_pure(Kind::Compute(Pipe::Special), speeds.reduce),
            Op::CommitGroup(Queue::Copies) => {
                return self.emit((Kind::Commit(Queue::Copies), queued_cost(1.0)), MemoryEffect::ALL, &[], 0);
            }
            Op::CommitGroup(queue) => Kind::Commit(*queue),
            Op::WaitGroup(queue, pending) => Kind::Wait(*queue, *pending),
            Op::Barrier(barrier) => synchronize(barrier.kind.arrives(), barrier.kind.waits(), false),
            Op::Mbarrier(_, Mbarrier::Test { .. }) => synchronize(false, true, false),
            Op::Mbarrier(_, operation) => {
                synchronize(true, false, matches!(operation, Mbarrier::ArriveAfterCopies { .. }))
            }
            Op::Fence(fence) => Kind::Fence(fence.scope),
            Op::Call(_) | Op::Return => Kind::Call,
            Op::Branch { .. } | Op::Exit | Op::Trap => Kind::Branch,
        };
        self.emit((kind, speeds.logic), MemoryEffect::ALL, inputs, outputs)
    }

    pub(super) fn control(&mut self, kind: Kind, inputs: &[Operand]) -> Operands {
        self.emit((kind, self.speeds.logic), MemoryEffect::ALL, inputs, 0)
    }

    /// The registers of the address that the inputs start with. A constant offset is part of the instruction.
    fn address(&self, inputs: &[Operand]) -> Operands {
        match self.pattern_of(inputs[0]) {
            Some((Pattern::Offset | Pattern::Mask, base)) => base.clone(),
            _ => inputs[..2].into(),
        }
    }

    /// The address of a lane's part of a `wmma` tile. Its offset follows from the lane's number.
    fn address_in_tile(&mut self, tile: &[Operand]) -> Operand {
        let lane = self.reuse_or_emit(Operation::Part(5), &[], |this| {
            this.emit((Kind::Register, this.speeds.register), MemoryEffect::default(), &[], 1)
        });
        let offset = self.part(6, &[CostClass::Logic, CostClass::Add, CostClass::Logic, CostClass::Multiply], &lane);
        self.part(7, &[CostClass::Add; 2], &[tile, &[offset]].concat())
    }

    fn memory(&mut self, kind: Kind, space: Space, parts: usize, inputs: &[Operand], outputs: usize) -> Operands {
        let latency = if space_mask(space) & MemoryEffect::GLOBAL == 0 {
            self.speeds.shared_latency
        } else {
            self.speeds.l2_latency
        };
        let slots = parts.max(1) as f32;
        let cost =
            Cost { latency: latency + 2.0 * outputs as f32, interval: slots * self.speeds.request_interval, slots };
        let effect =
            MemoryEffect { reads: space_mask(space), writes: if kind == Kind::Load { 0 } else { space_mask(space) } };
        let reads = [&self.address(inputs)[..], &inputs[2..]].concat();
        let results = self.emit((kind, cost), effect, &reads, outputs);
        if parts == 1 {
            self.form_tuple(&results);
        }
        results
    }

    fn access(&mut self, op: &Op, access: &Access, inputs: &[Operand], outputs: usize) -> Operands {
        let space = access.address.space;
        let is_load = matches!(op, Op::Load(_));
        match (access.purpose, space) {
            (op::Purpose::Argument, _) if is_load => return self.chain(&[CostClass::Add], &[], outputs),
            (op::Purpose::Argument, _) => {
                return self.emit(CostClass::Add.on(self.speeds), MemoryEffect::LIVE_OUT, op.operands(inputs).data, 0);
            }
            (_, Space::Param) => {
                return self.emit(
                    (Kind::Parameter, Cost { latency: self.speeds.constant_latency, ..self.speeds.logic }),
                    MemoryEffect::default(),
                    inputs,
                    outputs,
                );
            }
            _ => {}
        }
        let direction = usize::from(!is_load);
        if let ([], Some(wide)) = (&access.pieces[..], self.merged[direction]) {
            return if is_load {
                self.merge_load(wide, outputs)
            } else {
                self.merge_store(wide, op.operands(inputs).data)
            };
        } else if access.pieces.is_empty() {
            return Operands::new();
        }
        if let Order::Release(scope) | Order::AcquireRelease(scope) = access.order {
            self.control(Kind::Fence(scope), &[]);
        }
        let kind = match op {
            Op::Load(_) => Kind::Load,
            Op::Store(_) => Kind::Store,
            _ => Kind::Atomic,
        };
        let results = self.memory(kind, space, access.pieces.len(), inputs, outputs);
        if access.pieces.iter().any(|piece| piece.bytes > access.bytes) {
            self.merged[direction] = Some(self.code.len() - 1);
        }
        if let Some(MachineOp { effect, .. }) = self.code.last_mut() {
            *effect = match (access.order, access.purpose) {
                (Order::Weak | Order::Uncached, op::Purpose::ReadOnly) => MemoryEffect::default(),
                (Order::Weak | Order::Uncached, _) => *effect,
                (Order::Volatile | Order::Relaxed(_), _) => MemoryEffect { writes: effect.reads, ..*effect },
                _ => MemoryEffect::ALL,
            };
        }
        results
    }

    /// Adds results to the earlier load at index `wide`, with which this load is merged.
    fn merge_load(&mut self, wide: usize, outputs: usize) -> Operands {
        let values: Vec<_> = (0..outputs).map(|_| self.new_value(RegisterFile::General)).collect();
        self.code[wide].writes.extend(values.iter().copied());
        values.into_iter().map(Operand::Value).collect()
    }

    /// Adds data to the earlier store at index `wide`, and moves that store to the current position.
    fn merge_store(&mut self, wide: usize, data: &[Operand]) -> Operands {
        let mut store = self.code[wide].clone();
        store.reads.extend(values_of(data).into_iter().filter(|value| !self.code[wide].reads.contains(value)));
        self.code[wide].effect = MemoryEffect::default();
        self.merged[1] = Some(self.code.len());
        self.code.push(store);
        Operands::new()
    }

    /// A `wgmma` takes as long as its products, or as its reads of shared memory at 128 bytes a cycle.
    fn wgmma_cost(&self, wgmma: &Wgmma) -> Cost {
        let cost = self.speeds.wgmma;
        let a_bytes = if wgmma.majors[0].is_some() { 64 * wgmma.k_bytes(0) } else { 0 };
        let reads = (a_bytes + wgmma.columns * wgmma.k_bytes(1)) as f32 / 128.0;
        Cost { interval: reads.max(cost.interval * (wgmma.columns / 8) as f32), ..cost }
    }

    /// A tile of a `wgmma` is no instruction. Its accumulators stay in their registers, or get some from the `wgmma`.
    fn wgmma_tile(&mut self, mma: &Mma, inputs: &[Operand]) -> Operands {
        let [a, b, c, _] = mma.matrices().map(|matrix| matrix.registers());
        let wgmma = self.code.iter().rposition(|op| op.kind == Kind::Product);
        let in_register = |&operand: &Operand| match (operand, wgmma) {
            (Operand::Known(_), Some(wgmma)) => self.merge_load(wgmma, 1)[0],
            _ => operand,
        };
        inputs[a + b..][..c].iter().map(in_register).collect()
    }

    fn product(&mut self, mma: &Mma, inputs: &[Operand], outputs: usize) -> Operands {
        let speeds = self.speeds;
        let form = mma.form();
        let [a, b, c, _] = mma.matrices().map(|matrix| matrix.registers());
        let factors = &[self.in_tuple(&inputs[..a]), self.in_tuple(&inputs[a..a + b])].concat()[..];
        let accumulators = &inputs[a + b..][..c];
        let multiplications = form.shape.m * form.shape.n * form.shape.k;
        let mut tensor = |cost, factors: &[Operand], accumulators: &[Operand], outputs| {
            self.emit(
                (Kind::Compute(Pipe::Tensor), cost),
                MemoryEffect::default(),
                &[factors, accumulators].concat(),
                outputs,
            )
        };
        // The work is counted in units of an `m16n8k16` on f16.
        let work = (multiplications * form.types.a.bits() as usize) as f32 / (16.0 * 8.0 * 16.0 * 16.0);
        let (cost, count) = match (mma.sum(), form.kind) {
            (Sum::WidenedFp8(_), _) => return self.widened_product(factors, accumulators, outputs),
            (Sum::Emulated, _) => {
                let classes = vec![CostClass::Float; multiplications * mma.products() / LANES / outputs.max(1)];
                return (0..outputs).map(|_| self.chain(&classes, inputs, 1)[0]).collect();
            }
            _ if form.types.a == Type::F64 => (speeds.double_mma, multiplications as f32 / (8.0 * 8.0 * 4.0)),
            // Where the tensor cores have no int4, `ptxas` calls a routine.
            (Sum::Exact, _) if form.types.a.bits() == 4 && speeds.int4_mma != speeds.mma => {
                let Cost { latency, interval, slots } = speeds.int4_mma;
                let cost = Cost { latency: latency * work, interval: interval * work, slots: slots * work };
                return self.emit((Kind::Routine(Pipe::Logic), cost), MemoryEffect::default(), inputs, outputs);
            }
            (_, FormKind::Sparse { .. }) if work > 1.0 => (speeds.sparse_mma, 1.0),
            (_, FormKind::Sparse { .. }) => (speeds.short_mma, 1.0),
            _ if work < 1.0 => (speeds.short_mma, 1.0),
            _ => (speeds.mma, work),
        };
        let interval_fraction =
            if matches!(form.types.d, Type::F32 | Type::F64) { 1.0 } else { speeds.narrow_accumulator_fraction };
        let saved = cost.interval * (1.0 - interval_fraction);
        let cost = Cost { interval: cost.interval - saved, latency: cost.latency - saved, ..cost };
        // The instructions divide the accumulators among them. If there are too few accumulators, they also divide k.
        let chains = (count as usize).clamp(1, outputs.div_ceil(4).max(1));
        let factors = [factors, &inputs[a + b + c..]].concat();
        let emit_chain = |accumulators: &[Operand]| {
            (0..count as usize / chains)
                .fold(accumulators.into(), |sum: Operands, _| tensor(cost, &factors, &sum, outputs / chains))
        };
        let sums: Operands = accumulators.chunks(c / chains).flat_map(emit_chain).collect();
        self.form_tuple(&sums);
        sums
    }

    /// Selects an fp8 product that runs as f16. Each fp8 register becomes two f16 registers, two products accumulate
    /// from zero, and their sum is added to C.
    fn widened_product(&mut self, factors: &[Operand], accumulators: &[Operand], outputs: usize) -> Operands {
        let mut sum = Operands::new();
        for half in [3, 4] {
            sum.extend(factors.iter().map(|&factor| self.part(half, &[CostClass::Logic], &[factor])));
            sum = self.emit((Kind::Compute(Pipe::Tensor), self.speeds.mma), MemoryEffect::default(), &sum, outputs);
            // `ptxas` overlaps several of these chains at any register cost, so their sums do not count against the
            // budget.
            sum = self.kept_in(RegisterFile::Unlimited, sum);
        }
        let add =
            |(&sum, &accumulators): (&Operand, &Operand)| self.chain(&[CostClass::Float], &[sum, accumulators], 1)[0];
        sum.iter().zip(accumulators.iter().cycle()).map(add).collect()
    }
}
