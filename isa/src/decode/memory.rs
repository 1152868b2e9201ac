//! Loads, stores, atomics, `cp.async`, address conversion and cache hints.

use super::Decoder;
use super::dispatch::COMPILE_FOR_SM_80;
use crate::atomic::{Atomic, Update};
use crate::error::{Problem, Result};
use crate::ir::Input;
use crate::op::{Access, Address, AsyncCopy, Mbarrier, Op, Order, Piece, Purpose, Role, Scope};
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

    /// `None` for a weak access.
    pub(super) fn order(&mut self) -> Option<Order> {
        self.allow(&["mmio"]);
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
    fn cache_hints(&mut self) -> Result<()> {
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

    fn access(&self, address: Address, ty: Type, count: usize, order: Order) -> Result<Access> {
        let bytes = ty.bytes() as usize * count;
        if bytes > 16 {
            let message = format!("`{}` moves more than 16 bytes a lane", self.name());
            return Err(Problem::new(self.statement.line, message).with_help(COMPILE_FOR_SM_80));
        }
        let pieces = [Piece { offset: 0, bytes: bytes as u8, combined: false }][..].into();
        let used =
            self.statement.used_bytes.filter(|_| self.opcode == "ld").map(|used| used.next_multiple_of(ty.bytes()));
        let (element_bytes, bytes) = (ty.bytes() as u8, bytes as u8);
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

fn data_type(d: &mut Decoder) -> Result<(Type, usize)> {
    Ok((d.ty(&[WORDS, &[B8, U8, S8, B128]].concat())?, d.vector_length()))
}

fn purpose(written: Space, address: Address) -> Purpose {
    if (written, address.space) == (Space::Param, Space::Local) { Purpose::Argument } else { Purpose::Plain }
}

pub(super) fn load(d: &mut Decoder) -> Result<()> {
    let uncached = d.choice(&[("cg", true), ("cv", true), ("ca", false), ("cs", false), ("lu", false)]);
    let order = d.order().unwrap_or(if uncached == Some(true) { Order::Uncached } else { Order::Weak });
    d.allow(&["weak"]);
    let is_read_only = d.flag("nc");
    let (space, (ty, count)) = (d.space(), data_type(d)?);
    d.push_outputs(count, ty)?;
    let address = d.address(space)?;
    d.cache_hints()?;
    let purpose = if is_read_only { Purpose::ReadOnly } else { purpose(space, address) };
    d.op(Op::Load(Access { purpose, ..d.access(address, ty, count, order)? }))
}

pub(super) fn store(d: &mut Decoder) -> Result<()> {
    d.allow(&["weak", "wb", "cg", "cs", "wt"]);
    let (order, space, (ty, count)) = (d.order().unwrap_or(Order::Weak), d.space(), data_type(d)?);
    let address = d.address(space)?;
    if matches!(address.space, Space::Const | Space::Param) {
        return d.problem(format!("a kernel cannot write to the {} space", address.space.name()));
    }
    d.push_inputs(count, ty)?;
    d.cache_hints()?;
    d.op(Op::Store(Access { purpose: purpose(space, address), ..d.access(address, ty, count, order)? }))
}

pub(super) fn update(d: &mut Decoder) -> Result<Update> {
    use Update::*;
    d.required(&[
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

pub(super) fn atomic(d: &mut Decoder) -> Result<()> {
    let (order, space, count) = (d.order().unwrap_or(Order::Relaxed(Scope::Device)), d.space(), d.vector_length());
    let op = update(d)?;
    let ty = d.ty(match op {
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
        d.demand("noftz")?;
    }
    if d.opcode == "atom" {
        d.push_outputs(count, ty)?;
    }
    let address = d.address(space)?;
    for _ in 0..if op == Update::CompareAndSwap { 2 } else { 1 } {
        d.push_inputs(count, ty)?;
    }
    d.cache_hints()?;
    d.op(Op::Atomic(d.access(address, ty, count, order)?, Atomic { op, ty }))
}

pub(super) fn copy_async(d: &mut Decoder) -> Result<()> {
    d.demand("async")?;
    if d.flag("commit_group") {
        return d.op(Op::CommitGroup);
    } else if d.flag("wait_group") {
        let in_flight = d.immediate(0..=u32::MAX.into())?;
        return d.op(Op::WaitGroup(in_flight as u32));
    } else if d.flag("wait_all") {
        d.op(Op::CommitGroup)?;
        return d.op(Op::WaitGroup(0));
    } else if d.flag("mbarrier") {
        d.demand("arrive")?;
        d.ty(&[B64])?;
        let (counted, space) = (d.flag("noinc"), d.space());
        let address = d.address(space)?;
        return d.op(Op::Mbarrier(address, Mbarrier::ArriveAfterCopies { counted }));
    }
    let bypasses_l1 = d.required(&[("ca", false), ("cg", true)])?;
    if (d.space(), d.space()) != (Space::Shared, Space::Global) {
        return d.missing("`.shared.global`");
    }
    let (to, from, bytes) = (d.address(Space::Shared)?, d.address(Space::Global)?, d.immediate(4..=16)? as u8);
    if !bytes.is_power_of_two() || bypasses_l1 && bytes != 16 {
        return d.problem("`cp.async.ca` copies 4, 8 or 16 bytes, and `cp.async.cg` 16");
    }
    let all = Input::Immediate(bytes.into());
    let bits_of = |operand: &Operand| match operand {
        Operand::Not(_) => Some(1),
        _ => d.register(operand).map(|register| register.ty.bits()),
    };
    let read = match d.peek().map(bits_of) {
        None | Some(Some(64)) => all,
        Some(None) if d.has("L2::cache_hint") && d.operands_left() == 1 => all,
        Some(Some(1)) => {
            let ignored = d.input(Pred)?[0];
            d.temporary::<1>(Scalar::Move(Move::Select), &[Input::ZERO, all, ignored])[0].into()
        }
        Some(_) => d.input(U32)?[0],
    };
    d.inputs.push(read);
    d.cache_hints()?;
    d.op(Op::CopyAsync(AsyncCopy { to, from, bytes, bypasses_l1 }))
}

pub(super) fn cvta(d: &mut Decoder) -> Result<()> {
    let (narrows, space, ty) = (d.flag("to"), d.space(), d.ty(&[U64])?);
    if space == Space::Generic {
        return d.missing("a state space");
    }
    d.signature(ty, &[ty])?;
    let window = if space == Space::Param && !d.function.is_kernel { Space::Local } else { space }.window();
    if window == 0 {
        return d.scalar(Scalar::COPY);
    }
    d.inputs.extend(Input::rows_of(window, 2));
    d.scalar(Scalar::Integer(if narrows { Integer::Sub } else { Integer::Add }, ty))
}

pub(super) fn isspacep(d: &mut Decoder) -> Result<()> {
    let (space, result) = (d.space(), d.output(Pred)?);
    let high = d.input(U64)?[1];
    // The parameters' window counts as global memory, which is all that is nothing else.
    let windows: &[Space] = match space {
        Space::Generic => return d.missing("a state space"),
        Space::Global => &[Space::Shared, Space::Local, Space::Const],
        _ => &[space],
    };
    let mut outside = Input::Immediate(1);
    for window in windows {
        let [differs] =
            d.temporary(Scalar::Compare(Compare::NOT_EQUAL, U32), &[high, Input::rows_of(window.window(), 2)[1]]);
        outside = d.temporary::<1>(Scalar::Move(Move::Select), &[outside, Input::ZERO, differs.into()])[0].into();
    }
    let holds = if space == Space::Global { outside } else { d.negated(outside).into() };
    d.emit_scalar(Scalar::COPY, &result, &[holds]);
    Ok(())
}

/// Instructions that only steer the caches or the profiler, and change no value. A policy is opaque, and is zero here.
pub(super) fn hint(d: &mut Decoder) -> Result<()> {
    d.space();
    d.allow(&["L1", "L2", "fractional", "range", "mask"]);
    if d.opcode == "createpolicy" {
        d.allow(&["cvt"]);
        d.ty(&[B64])?;
        let policy = d.output(B64)?;
        d.emit_scalar(Scalar::COPY, &policy, &[Input::ZERO; 2]);
    }
    while d.has_operand() {
        d.operand()?;
    }
    d.cache_hints()
}
