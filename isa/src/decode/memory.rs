//! Loads, stores, atomics, `cp.async`, address conversion and cache hints.

use super::{Decoder, Needs};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::Input;
use crate::op::{Access, Address, AsyncCopy, Mbarrier, Op, Order, Piece, Purpose, Queue, Role, Scope};
use crate::program::Span;
use crate::scalar::Scalar;
use crate::scalar::compare::Compare;
use crate::scalar::integer::Integer;
use crate::scalar::moves::{Move, WORDS};
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::{self, *};

pub(super) const SCOPES: &[(&str, Scope)] =
    &[("cta", Scope::Block), ("cluster", Scope::Cluster), ("gpu", Scope::Device), ("sys", Scope::System)];

impl<'a> Decoder<'_, 'a> {
    pub(super) fn space(&mut self) -> Space {
        let space = self.take(|modifier| {
            Some(match modifier {
                "global" => Space::Global,
                "shared" | "shared::cta" => Space::Shared,
                "local" => Space::Local,
                "const" => Space::Const,
                "param" | "param::entry" | "param::func" => Space::Param,
                _ => return None,
            })
        });
        space.unwrap_or(Space::Generic)
    }

    /// Takes the state space of an access that may reach other blocks of the cluster, and says whether this one may.
    pub(super) fn cluster_space(&mut self) -> (Space, bool) {
        if self.flag("shared::cluster") {
            return (Space::Shared, true);
        }
        let space = self.space();
        (space, space == Space::Generic)
    }

    /// Takes the operands of an instruction that only steers the caches.
    pub(super) fn skip_hint(&mut self) -> Result<()> {
        while self.has_operand() {
            self.operand()?;
        }
        self.cache_hints()
    }

    /// Takes the count of a `wait_group`, and emits it.
    pub(super) fn wait_group(&mut self, queue: Queue) -> Result<()> {
        let in_flight = self.immediate(0..=u32::MAX.into())?;
        self.op(Op::WaitGroup(queue, in_flight as u32))
    }

    /// Takes the memory order and the scope. A weak access has none.
    pub(super) fn order(&mut self) -> Option<Order> {
        self.ignore_flags(&["mmio"]);
        let order = self.choice::<fn(Scope) -> Order>(&[
            ("volatile", |_| Order::Volatile),
            ("relaxed", Order::Relaxed),
            ("acquire", Order::Acquire),
            ("release", Order::Release),
            ("acq_rel", Order::AcquireRelease),
        ]);
        let scope = self.choice(SCOPES);
        order.or(scope.map(|_| Order::Relaxed as _)).map(|order| order(scope.unwrap_or(Scope::Device)))
    }

    /// Takes the modifiers that only steer the caches, and the policy operand that comes last.
    pub(super) fn cache_hints(&mut self) -> Result<()> {
        if self.flag("L2::cache_hint") && self.has_operand() {
            self.input(B64)?;
        }
        let is_hint = |modifier: &str| {
            let policy = modifier.strip_prefix("L1::").or(modifier.strip_prefix("L2::"));
            policy.is_some_and(|p| p.starts_with("evict_") || matches!(p, "no_allocate" | "64B" | "128B" | "256B"))
        };
        self.modifiers.retain(|modifier| !is_hint(modifier));
        Ok(())
    }

    pub(super) fn access(&self, address: Address, ty: Type, count: usize, order: Order) -> Result<Access> {
        let bytes = ty.bytes() as usize * count;
        if bytes > 16 {
            return self.problem(format!("`{}` moves more than 16 bytes a lane", self.name()));
        }
        let pieces = [Piece { offset: 0, bytes: bytes as u8, combined: false }][..].into();
        let used =
            self.statement.used_bytes.filter(|_| self.opcode == "ld").map(|used| used.next_multiple_of(ty.bytes()));
        let element_bytes = ty.bytes() as u8;
        let bytes = bytes as u8;
        Ok(Access {
            address,
            element_bytes,
            bytes,
            used_bytes: used.map(|used| bytes.min(used as u8)),
            order,
            pieces,
            role: Role::Data,
            purpose: Purpose::Plain,
        })
    }

    /// Emits a load or a store. One of 32 bytes becomes two halves, of which the first has its alignment.
    fn load_or_store(
        &mut self,
        address: Address,
        (ty, count): (Type, usize),
        order: Order,
        purpose: Purpose,
    ) -> Result<()> {
        let op = if self.opcode == "st" { Op::Store } else { Op::Load };
        let is_global = matches!(address.space, Space::Global | Space::Generic);
        if !(is_global && matches!((ty.bytes(), count), (4, 8) | (8, 4))) {
            return self.op(op(Access { purpose, ..self.access(address, ty, count, order)? }));
        }
        self.require(Needs::From(100))?;
        let half = Access { purpose, used_bytes: Some(16), ..self.access(address, ty, count / 2, order)? };
        let outputs = std::mem::take(&mut self.outputs);
        let inputs = std::mem::take(&mut self.inputs);
        let (base, data) = inputs.split_at(2);
        let base = self.temporary::<2>(Scalar::COPY, base).map(Input::from);
        let second = Address { offset: address.offset.wrapping_add(16), ..address };
        for (index, access) in
            [Access { bytes: 32, ..half.clone() }, Access { address: second, ..half }].into_iter().enumerate()
        {
            let rows = 4 * index..4 * index + 4;
            let inputs = [&base, data.get(rows.clone()).unwrap_or_default()].concat();
            self.emit(op(access), outputs.get(rows).unwrap_or_default(), &inputs);
        }
        Ok(())
    }

    /// Loads a register from the frame, or stores a value there.
    pub(super) fn transfer(&mut self, operand: &Operand<'a>, ty: Type, span: Span, load: bool) -> Result<()> {
        let access = self.access(Address::new(Space::Local, span.offset.into()), ty, 1, Order::Weak)?;
        let access = Access { purpose: Purpose::Argument, ..access };
        self.inputs.extend([self.function.frame_pointer, Input::ZERO]);
        self.frame_offset = Some(span.offset);
        if load {
            self.outputs = self.write(operand, ty)?;
            return self.op(Op::Load(access));
        }
        let rows = self.read(operand, ty)?;
        self.inputs.extend(rows);
        self.op(Op::Store(access))
    }
}

pub(super) fn data_type(decoder: &mut Decoder) -> Result<(Type, usize)> {
    Ok((decoder.ty(&[WORDS, &[B8, U8, S8, B128]].concat())?, decoder.vector_length()))
}

fn purpose(named_space: Space, address: Address) -> Purpose {
    if (named_space, address.space) == (Space::Param, Space::Local) { Purpose::Argument } else { Purpose::Plain }
}

pub(super) fn load(decoder: &mut Decoder) -> Result<()> {
    let uncached = decoder.choice(&[("cg", true), ("cv", true), ("ca", false), ("cs", false), ("lu", false)]);
    let order = decoder.order().unwrap_or(if uncached == Some(true) { Order::Uncached } else { Order::Weak });
    decoder.ignore_flags(&["weak"]);
    let is_read_only = decoder.flag("nc");
    let (space, spans_cluster) = decoder.cluster_space();
    let (ty, count) = data_type(decoder)?;
    decoder.push_outputs(count, ty)?;
    let address = Address { spans_cluster, ..decoder.address(space)? };
    decoder.cache_hints()?;
    let purpose = if is_read_only { Purpose::ReadOnly } else { purpose(space, address) };
    decoder.load_or_store(address, (ty, count), order, purpose)
}

pub(super) fn store(decoder: &mut Decoder) -> Result<()> {
    decoder.ignore_flags(&["weak", "wb", "cg", "cs", "wt"]);
    let order = decoder.order().unwrap_or(Order::Weak);
    let (space, spans_cluster) = decoder.cluster_space();
    let (ty, count) = data_type(decoder)?;
    let address = Address { spans_cluster, ..decoder.address(space)? };
    if matches!(address.space, Space::Const | Space::Param) {
        return decoder.problem(format!("a kernel cannot write to the {} space", address.space.name()));
    }
    decoder.push_inputs(count, ty)?;
    decoder.cache_hints()?;
    decoder.load_or_store(address, (ty, count), order, purpose(space, address))
}

/// `st.bulk`
pub(super) fn fill(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("bulk")?;
    decoder.ignore_flags(&["weak"]);
    let space = decoder.space();
    let address = decoder.address(space)?;
    let size = decoder.operand()?;
    let size = decoder.read_low(size, B32)?[0];
    decoder.immediate(0..=0)?;
    decoder.inputs.extend([size, Input::ZERO, Input::ZERO]);
    decoder.op(Op::Fill(Access { pieces: Default::default(), ..decoder.access(address, B64, 1, Order::Weak)? }))
}

pub(super) fn update(decoder: &mut Decoder) -> Result<Update> {
    use Update::*;
    decoder.require_choice(&[
        ("add", Add),
        ("min", Min),
        ("max", Max),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("inc", Increment),
        ("dec", Decrement),
        ("exch", Exchange),
        ("cas", CompareAndSwap),
    ])
}

pub(super) fn atomic(decoder: &mut Decoder) -> Result<()> {
    let order = decoder.order().unwrap_or(Order::Relaxed(Scope::Device));
    let (space, spans_cluster) = decoder.cluster_space();
    let count = decoder.vector_length();
    let op = update(decoder)?;
    let ty = decoder.ty(match op {
        Update::Add if count > 1 => &[F32, F16, F16x2, Bf16, Bf16x2],
        Update::Min | Update::Max if count > 1 => &[F16, F16x2, Bf16, Bf16x2],
        _ if count > 1 => &[],
        Update::Add => &[U32, S32, U64, S64, F32, F64, F16, F16x2, Bf16, Bf16x2],
        Update::Min | Update::Max => &[U32, S32, U64, S64],
        Update::Increment | Update::Decrement => &[U32],
        Update::And | Update::Or | Update::Xor => &[B32, B64],
        Update::Exchange => &[B32, B64, B128],
        Update::CompareAndSwap => &[B16, B32, B64, B128],
    })?;
    if ty.is_float() && ty.element().bits() == 16 {
        decoder.require_flag("noftz")?;
    }
    if decoder.opcode == "atom" {
        decoder.push_outputs(count, ty)?;
    }
    let address = Address { spans_cluster, ..decoder.address(space)? };
    let operands = if op == Update::CompareAndSwap { 2 } else { 1 };
    for _ in 0..operands {
        decoder.push_inputs(count, ty)?;
    }
    decoder.cache_hints()?;
    decoder.op(Op::Atomic(decoder.access(address, ty, count, order)?, Atomic { op, ty }))
}

pub(super) fn copy_async(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("async")?;
    if decoder.flag("commit_group") {
        return decoder.op(Op::CommitGroup(Queue::Copies));
    } else if decoder.flag("wait_group") {
        return decoder.wait_group(Queue::Copies);
    } else if decoder.flag("wait_all") {
        decoder.op(Op::CommitGroup(Queue::Copies))?;
        return decoder.op(Op::WaitGroup(Queue::Copies, 0));
    } else if decoder.flag("mbarrier") {
        decoder.require_flag("arrive")?;
        decoder.ty(&[B64])?;
        let counted = decoder.flag("noinc");
        let space = decoder.space();
        let address = decoder.address(space)?;
        return decoder.op(Op::Mbarrier(address, Mbarrier::ArriveAfterCopies { counted }));
    }
    let bypasses_l1 = decoder.require_choice(&[("ca", false), ("cg", true)])?;
    if (decoder.space(), decoder.space()) != (Space::Shared, Space::Global) {
        return decoder.missing("`.shared.global`");
    }
    let to = decoder.address(Space::Shared)?;
    let from = decoder.address(Space::Global)?;
    let bytes = decoder.immediate(4..=16)? as u8;
    if !bytes.is_power_of_two() || bypasses_l1 && bytes != 16 {
        return decoder.problem("`cp.async.ca` copies 4, 8 or 16 bytes, and `cp.async.cg` 16");
    }
    let full_size = Input::Immediate(bytes.into());
    let bits_of = |operand: &Operand| match operand {
        Operand::Not(_) => Some(1),
        _ => decoder.register(operand).map(|register| register.ty.bits()),
    };
    // The next operand may be a source size, an `ignore-src` predicate or a cache policy, which its width tells apart.
    let source_bytes = match decoder.peek().map(bits_of) {
        None | Some(Some(64)) => full_size,
        Some(None) if decoder.has("L2::cache_hint") && decoder.operands_left() == 1 => full_size,
        Some(Some(1)) => {
            let ignored = decoder.input(Pred)?[0];
            decoder.word(Scalar::Move(Move::Select), &[Input::ZERO, full_size, ignored])
        }
        Some(_) => decoder.input(U32)?[0],
    };
    decoder.inputs.push(source_bytes);
    decoder.cache_hints()?;
    decoder.op(Op::CopyAsync(AsyncCopy { to, from, bytes, bypasses_l1 }))
}

pub(super) fn cvta(decoder: &mut Decoder) -> Result<()> {
    let from_generic = decoder.flag("to");
    let (space, _) = decoder.cluster_space();
    let ty = decoder.ty(&[U64])?;
    if space == Space::Generic {
        return decoder.missing("a state space");
    }
    decoder.signature(ty, &[ty])?;
    let space = if space == Space::Param && !decoder.function.is_kernel { Space::Local } else { space };
    let window = space.window();
    if window == 0 {
        return decoder.scalar(Scalar::COPY);
    }
    decoder.inputs.extend(Input::rows_of(window, 2));
    decoder.scalar(Scalar::Integer(if from_generic { Integer::Sub } else { Integer::Add }, ty))
}

pub(super) fn isspacep(decoder: &mut Decoder) -> Result<()> {
    let (space, spans_cluster) = decoder.cluster_space();
    let result = decoder.output(Pred)?;
    let address = decoder.input(U64)?;
    let high = address[1];
    // Every address outside the other windows counts as global, and so does the parameters' window.
    let windows: &[Space] = match space {
        Space::Generic => return decoder.missing("a state space"),
        Space::Global => &[Space::Shared, Space::Local, Space::Const],
        _ => &[space],
    };
    let mut outside = Input::Immediate(1);
    for window in windows {
        let differs =
            decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[high, Input::rows_of(window.window(), 2)[1]]);
        outside = decoder.word(Scalar::Move(Move::Select), &[outside, Input::ZERO, differs]);
    }
    if space == Space::Shared && !spans_cluster {
        let is_peer = decoder.is_in_peer(address[0]);
        outside = decoder.word(Scalar::Move(Move::Select), &[is_peer, outside, is_peer]);
    }
    let holds = if space == Space::Global { outside } else { decoder.negated(outside).into() };
    decoder.emit_scalar(Scalar::COPY, &result, &[holds]);
    Ok(())
}

/// Instructions that only steer the caches or the profiler, and change no value. A policy is opaque, and is zero here.
pub(super) fn hint(decoder: &mut Decoder) -> Result<()> {
    decoder.space();
    decoder.ignore_flags(&["L1", "L2", "fractional", "range", "mask", "tensormap"]);
    if decoder.opcode == "createpolicy" {
        decoder.ignore_flags(&["cvt"]);
        decoder.ty(&[B64])?;
        let policy = decoder.output(B64)?;
        decoder.emit_scalar(Scalar::COPY, &policy, &[Input::ZERO; 2]);
    }
    decoder.skip_hint()
}
