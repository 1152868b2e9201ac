//! The machine instructions of all that is no computation: memory, products, synchronisation and control.

use super::super::recipes::{Class, Shape};
use super::super::{Effect, Kind, MachineOp, Pipe};
use super::{Operand, Operands, Selector, values_of};
use crate::gpu::Cost;
use crate::ir::Step;
use crate::lanes::LANES;
use crate::matrix::{Kind as FormKind, Mma, Sum};
use crate::op::{self, Access, Mbarrier, Op, Order, Special};
use crate::types::{Space, Type};
use crate::warp::Exchange;

/// The bytes in a line of the constant cache.
const PARAMETER_LINE: u32 = 64;

/// Whether a run has to say what the step costs.
pub(super) fn is_request(step: &Step) -> bool {
    match step.op() {
        Some(Op::Load(access) | Op::Store(access) | Op::Atomic(access, _)) => {
            access.address.space != Space::Param && access.purpose != op::Purpose::Argument
        }
        Some(Op::WaitGroup(_) | Op::Barrier(_) | Op::Mbarrier(..)) => true,
        op => op.is_some_and(|op| op.data_flow().address().is_some()),
    }
}

fn memories(space: Space) -> u8 {
    match space {
        Space::Shared => Effect::SHARED,
        Space::Global => Effect::GLOBAL,
        Space::Local => Effect::LOCAL,
        Space::Generic => Effect::ALL.reads,
        Space::Const | Space::Param => 0,
    }
}

impl Selector {
    pub(super) fn operate(&mut self, op: &Op, inputs: &[Operand], outputs: usize) -> Operands {
        let speeds = self.speeds;
        let taking = |latency| Cost { latency, interval: speeds.request_interval, slots: 1.0 };
        let mut pure = |kind, cost| self.emit((kind, cost), Effect::default(), inputs, outputs);
        let synchronize = |arrives, waits, after_copies| Kind::Barrier { arrives, waits, after_copies };
        let kind = match op {
            Op::Special(Special::Frame | Special::Stack) => return Operands::new(),
            Op::Special(Special::BlockSize(_) | Special::GridSize(_)) => {
                return pure(Kind::Parameter(0), speeds.logic);
            }
            Op::Special(Special::Clock(_) | Special::Timer(_)) => Kind::Either,
            Op::Special(special) => {
                let results = pure(Kind::Register, speeds.register);
                return if matches!(special, Special::Block(_)) { self.weightless(results) } else { results };
            }
            Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => {
                return self.access(op, access, inputs, outputs);
            }
            Op::LoadMatrix(address, _) => return self.memory(Kind::Load, address.space, 1, inputs, outputs),
            Op::StoreMatrix(address, _) => return self.memory(Kind::Store, address.space, 1, inputs, outputs),
            Op::LoadTile(address, tile) | Op::StoreTile(address, tile) => {
                let parts = if address.space == Space::Shared { &tile.shared_requests } else { &tile.moves };
                let kind = if outputs > 0 { Kind::Load } else { Kind::Store };
                return self.memory(kind, address.space, parts.len(), inputs, outputs);
            }
            Op::CopyAsync(_) => {
                let op::Operands { address, source, source_bytes, .. } = op.operands(inputs);
                let reads = [self.address(address), self.address(source), source_bytes.into()].concat();
                let effect = Effect { reads: Effect::GLOBAL, writes: Effect::SHARED };
                // Three idle loads keep a run of copies behind the shared loads before it.
                let mut before =
                    self.code.iter().rev().filter(|op| op.effect != Effect::default() && op.kind != Kind::Commit);
                let slots = if before.next().is_some_and(|op| op.kind == Kind::Copy) { 1.0 } else { 4.0 };
                let cost = Cost { latency: 1.0, interval: speeds.request_interval + slots - 1.0, slots };
                return self.emit((Kind::Copy, cost), effect, &reads, 0);
            }
            Op::Mma(mma) => return self.product(mma, inputs, outputs),
            Op::MoveMatrix(_) | Op::Exchange(Exchange::Shuffle(_)) => {
                return pure(Kind::Shuffle, taking(speeds.shuffle_latency));
            }
            Op::Exchange(Exchange::Vote(_)) => return pure(Kind::Compute(Pipe::Logic), speeds.vote),
            Op::Exchange(Exchange::Sync) | Op::Sleep | Op::Allocate(_) | Op::RestoreStack | Op::Compute(_) => {
                Kind::Either
            }
            Op::Exchange(_) => return pure(Kind::Compute(Pipe::Special), speeds.reduce),
            Op::CommitGroup => return self.emit((Kind::Commit, taking(1.0)), Effect::ALL, &[], 0),
            Op::WaitGroup(_) => Kind::Wait,
            Op::Barrier(barrier) => synchronize(barrier.kind.arrives(), barrier.kind.waits(), false),
            Op::Mbarrier(_, Mbarrier::Test { .. }) => synchronize(false, true, false),
            Op::Mbarrier(_, operation) => {
                synchronize(true, false, matches!(operation, Mbarrier::ArriveAfterCopies { .. }))
            }
            Op::Fence(fence) => Kind::Fence(fence.scope),
            Op::Call(_) | Op::Return => Kind::Call,
            Op::Branch { .. } | Op::Exit | Op::Trap => Kind::Branch,
        };
        self.emit((kind, speeds.logic), Effect::ALL, inputs, outputs)
    }

    pub(super) fn control(&mut self, kind: Kind, inputs: &[Operand]) -> Operands {
        self.emit((kind, self.speeds.logic), Effect::ALL, inputs, 0)
    }

    /// The registers of the address that the inputs start with. A constant offset is part of the instruction.
    fn address(&self, inputs: &[Operand]) -> Operands {
        match self.shape_of(inputs[0]) {
            Some((Shape::Offset | Shape::Mask, base)) => base.clone(),
            _ => inputs[..2].into(),
        }
    }

    fn memory(&mut self, kind: Kind, space: Space, parts: usize, inputs: &[Operand], outputs: usize) -> Operands {
        let latency =
            if memories(space) & Effect::GLOBAL == 0 { self.speeds.shared_latency } else { self.speeds.l2_latency };
        let slots = parts.max(1) as f32;
        let cost =
            Cost { latency: latency + 2.0 * outputs as f32, interval: slots * self.speeds.request_interval, slots };
        let effect = Effect { reads: memories(space), writes: if kind == Kind::Load { 0 } else { memories(space) } };
        let reads = [&self.address(inputs)[..], &inputs[2..]].concat();
        self.emit((kind, cost), effect, &reads, outputs)
    }

    fn access(&mut self, op: &Op, access: &Access, inputs: &[Operand], outputs: usize) -> Operands {
        let (space, is_load) = (access.address.space, matches!(op, Op::Load(_)));
        match (access.purpose, space, inputs[0]) {
            (op::Purpose::Argument, ..) if is_load => return self.chain(&[Class::Add], &[], outputs),
            (op::Purpose::Argument, ..) => {
                return self.emit(Class::Add.on(self.speeds), Effect::CARRIES, op.operands(inputs).data, 0);
            }
            (_, Space::Param, base) => {
                let base = if let Operand::Known(base) = base { base } else { 0 };
                let kind = Kind::Parameter(base.wrapping_add(access.address.offset as u32) / PARAMETER_LINE);
                return self.emit((kind, self.speeds.logic), Effect::default(), inputs, outputs);
            }
            _ => {}
        }
        let role = usize::from(!is_load);
        if let ([], Some(wide)) = (&access.pieces[..], self.merged[role]) {
            return if is_load {
                self.share_load(wide, outputs)
            } else {
                self.share_store(wide, op.operands(inputs).data)
            };
        } else if access.pieces.is_empty() {
            return Operands::new();
        }
        if let Order::Release(scope) | Order::AcquireRelease(scope) = access.order {
            self.control(Kind::Fence(scope), &[]);
        }
        let kind = [Kind::Load, if matches!(op, Op::Store(_)) { Kind::Store } else { Kind::Atomic }][role];
        let results = self.memory(kind, space, access.pieces.len(), inputs, outputs);
        if access.pieces.iter().any(|piece| piece.bytes > access.bytes) {
            self.merged[role] = Some(self.code.len() - 1);
        }
        if let Some(MachineOp { effect, .. }) = self.code.last_mut() {
            *effect = match (access.order, access.purpose) {
                (Order::Weak | Order::Uncached, op::Purpose::ReadOnly) => Effect::default(),
                (Order::Weak | Order::Uncached, _) => *effect,
                (Order::Volatile | Order::Relaxed(_), _) => Effect { writes: effect.reads, ..*effect },
                _ => Effect::ALL,
            };
        }
        results
    }

    /// More results of an earlier load.
    fn share_load(&mut self, wide: usize, outputs: usize) -> Operands {
        let values: Vec<_> = (0..outputs).map(|_| self.value(1)).collect();
        self.code[wide].writes.extend(values.iter().copied());
        values.into_iter().map(Operand::Value).collect()
    }

    /// More data for an earlier store, which moves here.
    fn share_store(&mut self, wide: usize, data: &[Operand]) -> Operands {
        let mut store = self.code[wide].clone();
        store.reads.extend(values_of(data).into_iter().filter(|value| !self.code[wide].reads.contains(value)));
        (self.code[wide].effect, self.merged[1]) = (Effect::default(), Some(self.code.len()));
        self.code.push(store);
        Operands::new()
    }

    fn product(&mut self, mma: &Mma, inputs: &[Operand], outputs: usize) -> Operands {
        let (speeds, form, [a, b, c, _]) = (self.speeds, mma.form(), mma.matrices().map(|matrix| matrix.registers()));
        let (factors, start) = (&inputs[..a + b], &inputs[a + b..][..c]);
        let multiplications = form.shape.m * form.shape.n * form.shape.k;
        let mut tensor = |cost, factors: &[Operand], start: &[Operand], outputs| {
            self.emit((Kind::Compute(Pipe::Tensor), cost), Effect::default(), &[factors, start].concat(), outputs)
        };
        // In units of the m16n8k16 of f16.
        let work = (multiplications * form.types.a.bits() as usize) as f32 / (16.0 * 8.0 * 16.0 * 16.0);
        let (cost, count) = match (mma.sum(), form.kind) {
            (Sum::WidenedFp8(_), _) => return self.widened_product(factors, start, outputs),
            (Sum::Emulated, _) => {
                let steps = vec![Class::Float; multiplications * mma.products() / LANES / outputs.max(1)];
                return (0..outputs).map(|_| self.chain(&steps, inputs, 1)[0]).collect();
            }
            _ if form.types.a == Type::F64 => (speeds.double_mma, multiplications as f32 / (8.0 * 8.0 * 4.0)),
            // Where the tensor cores have no int4, `ptxas` calls a routine.
            _ if form.types.a.bits() == 4 && speeds.int4_mma != speeds.mma => {
                let Cost { latency, interval, slots } = speeds.int4_mma;
                let cost = Cost { latency: latency * work, interval: interval * work, slots: slots * work };
                return self.emit((Kind::Routine(Pipe::Logic), cost), Effect::default(), inputs, outputs);
            }
            (_, FormKind::Sparse { .. }) if work > 1.0 => (speeds.sparse_mma, 1.0),
            (_, FormKind::Sparse { .. }) => (speeds.short_mma, 1.0),
            _ if work < 1.0 => (speeds.short_mma, 1.0),
            _ => (speeds.mma, work),
        };
        let share = if matches!(form.types.d, Type::F32 | Type::F64) { 1.0 } else { speeds.narrow_sums };
        let saved = cost.interval * (1.0 - share);
        let cost = Cost { interval: cost.interval - saved, latency: cost.latency - saved, ..cost };
        // Each instruction has its share of the accumulators, or if there are too few of those, of the sum.
        let shares = (count as usize).clamp(1, outputs.div_ceil(4).max(1));
        let factors = [factors, &inputs[a + b + c..]].concat();
        let share = |start: &[Operand]| {
            (0..count as usize / shares)
                .fold(start.into(), |sum: Operands, _| tensor(cost, &factors, &sum, outputs / shares))
        };
        start.chunks(c / shares).flat_map(share).collect()
    }

    /// Each register of fp8 becomes two of f16. Two products start from zero, and their sum is added to the start.
    fn widened_product(&mut self, factors: &[Operand], start: &[Operand], outputs: usize) -> Operands {
        let mut sum = Operands::new();
        for half in [3, 4] {
            sum.extend(factors.iter().map(|&factor| self.part(half, &[Class::Logic], &[factor])));
            sum = self.emit((Kind::Compute(Pipe::Tensor), self.speeds.mma), Effect::default(), &sum, outputs);
            // `ptxas` overlaps several of these chains whatever that takes, so their sums do not count as registers.
            sum = self.weightless(sum);
        }
        let add = |(&sum, &start): (&Operand, &Operand)| self.chain(&[Class::Float], &[sum, start], 1)[0];
        sum.iter().zip(start.iter().cycle()).map(add).collect()
    }
}
