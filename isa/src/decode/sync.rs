//! Barriers, fences, and the instructions in which lanes exchange values.

use super::Decoder;
use super::memory::{SCOPES, update};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::Input;
use crate::op::{
    Address, Barrier, BarrierKind, Fence, GridDependency, Mbarrier, Op, Order, ProxyFence, Scope, Special,
};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::compare::Compare;
use crate::scalar::integer::Integer;
use crate::scalar::moves::Move;
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::{self, *};
use crate::warp::{Exchange, Shuffle, Vote};

const RESTRICTIONS: [&str; 3] = ["mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster"];

impl Decoder<'_, '_> {
    /// Emits a `bar.warp.sync` for the whole warp.
    pub(super) fn sync_warp(&mut self) {
        self.emit(Op::Exchange(Exchange::Sync), &[], &[Input::Immediate(u32::MAX)]);
    }
}

pub(super) fn barrier(decoder: &mut Decoder) -> Result<()> {
    if decoder.opcode == "bar" && decoder.flag("warp") {
        decoder.require_flag("sync")?;
        decoder.push_input(B32)?;
        return decoder.op(Op::Exchange(Exchange::Sync));
    }
    decoder.ignore_flags(&["cta"]);
    let aligned = decoder.opcode == "bar" || decoder.flag("aligned");
    let kind = if decoder.flag("red") {
        decoder.require_choice(&[("popc", BarrierKind::Count), ("and", BarrierKind::All), ("or", BarrierKind::Any)])?
    } else {
        decoder.require_choice(&[("sync", BarrierKind::Sync), ("arrive", BarrierKind::Arrive)])?
    };
    let reduces = !matches!(kind, BarrierKind::Sync | BarrierKind::Arrive);
    if reduces {
        let ty = decoder.ty(if kind == BarrierKind::Count { &[U32] } else { &[Pred] })?;
        decoder.outputs = decoder.output(ty)?;
    }
    decoder.push_input(U32)?;
    if kind == BarrierKind::Arrive || decoder.operands_left() > usize::from(reduces) {
        decoder.push_input(U32)?
    } else {
        decoder.inputs.push(Input::ZERO)
    }
    if reduces {
        decoder.push_input(Pred)?;
    }
    decoder.op(Op::Barrier(Barrier { aligned, kind }))
}

pub(super) fn cluster_barrier(decoder: &mut Decoder) -> Result<()> {
    if decoder.opcode != "barrier" {
        return decoder.refuse("cluster");
    }
    decoder.require_flag("cluster")?;
    let kind = if decoder.require_choice(&[("arrive", true), ("wait", false)])? {
        BarrierKind::ClusterArrive { relaxed: decoder.choice(&[("relaxed", true), ("release", false)]) == Some(true) }
    } else {
        decoder.ignore_flags(&["acquire"]);
        BarrierKind::ClusterWait
    };
    // The cluster's barrier has neither a number nor a thread count.
    decoder.inputs.extend([Input::ZERO; 2]);
    let aligned = decoder.flag("aligned");
    decoder.op(Op::Barrier(Barrier { aligned, kind }))
}

/// `shfl`, `vote`, `match` and `redux`.
pub(super) fn exchange(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("sync")?;
    let (exchange, result, inputs): (Exchange, Type, &[Type]) = match decoder.opcode {
        "shfl" => {
            let modes =
                [("up", Shuffle::Up), ("down", Shuffle::Down), ("bfly", Shuffle::Butterfly), ("idx", Shuffle::Index)];
            (Exchange::Shuffle(decoder.require_choice(&modes)?), decoder.ty(&[B32])?, &[B32; 3])
        }
        "vote" => {
            let vote = decoder.require_choice(&[
                ("all", Vote::All),
                ("any", Vote::Any),
                ("uni", Vote::Uniform),
                ("ballot", Vote::Ballot),
            ])?;
            (Exchange::Vote(vote), decoder.ty(if vote == Vote::Ballot { &[B32] } else { &[Pred] })?, &[Pred])
        }
        "match" => (
            decoder.require_choice(&[("any", Exchange::MatchAny), ("all", Exchange::MatchAll)])?,
            B32,
            &[decoder.ty(&[B32, B64])?],
        ),
        _ => {
            let op = update(decoder)?;
            let ty = decoder.ty(match op {
                Update::Add => &[U32, S32],
                Update::Min | Update::Max => &[U32, S32, F32],
                Update::And | Update::Or | Update::Xor => &[B32],
                _ => &[],
            })?;
            (Exchange::Reduce(Atomic { op, ty }), ty, &[B32])
        }
    };
    decoder.outputs = match (decoder.operand()?, exchange) {
        (Operand::Pair(pair), Exchange::Shuffle(_) | Exchange::MatchAll) => {
            [decoder.write(&pair[0], result)?, decoder.write(&pair[1], Pred)?].concat().into()
        }
        (operand, _) => decoder.write(operand, result)?,
    };
    for &ty in inputs {
        decoder.push_input(ty)?;
    }
    let members = decoder.input(B32)?[0];
    if let Exchange::Reduce(Atomic { ty: F32, .. }) = exchange {
        return reduce_floats(decoder, exchange, members);
    }
    decoder.inputs.insert(0, members);
    decoder.op(Op::Exchange(exchange))
}

/// The rest of a `redux` on f32. With `.NaN`, the largest magnitude shows whether any lane has a NaN.
fn reduce_floats(decoder: &mut Decoder, exchange: Exchange, members: Input) -> Result<()> {
    let value = std::mem::take(&mut decoder.inputs)[0];
    let magnitude = decoder.word(Scalar::Bits(Bits::And, B32), &[value, Input::Immediate(i32::MAX as u32)]);
    let value = if decoder.flag("abs") { magnitude } else { value };
    if !decoder.flag("NaN") {
        decoder.inputs.extend([members, value]);
        return decoder.op(Op::Exchange(exchange));
    }
    let [result, largest] = [(); 2].map(|()| decoder.function.body.new_register());
    decoder.emit(Op::Exchange(exchange), &[result], &[members, value]);
    decoder.emit(
        Op::Exchange(Exchange::Reduce(Atomic { op: Update::Max, ty: U32 })),
        &[largest],
        &[members, magnitude],
    );
    let infinity = Input::Immediate(f32::INFINITY.to_bits());
    let clamped = decoder.word(Scalar::Integer(Integer::Min { relu: false }, U32), &[largest.into(), infinity]);
    let is_nan = decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[clamped, largest.into()]);
    decoder.inputs.extend([Input::Immediate(i32::MAX as u32), result.into(), is_nan]);
    decoder.scalar(Scalar::Move(Move::Select))
}

pub(super) fn elect(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("sync")?;
    let Operand::Pair(pair) = decoder.operand()? else { return decoder.missing("two results, as in `d|p`") };
    decoder.outputs = [decoder.write(&pair[0], B32)?, decoder.write(&pair[1], Pred)?].concat().into();
    decoder.push_input(B32)?;
    decoder.op(Op::Exchange(Exchange::Elect))
}

pub(super) fn griddepcontrol(decoder: &mut Decoder) -> Result<()> {
    let choices = [("wait", GridDependency::Wait), ("launch_dependents", GridDependency::LaunchDependents)];
    let half = decoder.require_choice(&choices)?;
    decoder.op(Op::GridDependency(half))
}

pub(super) fn activemask(decoder: &mut Decoder) -> Result<()> {
    decoder.ty(&[B32])?;
    decoder.signature(B32, &[])?.op(Op::Special(Special::ActiveMask))
}

pub(super) fn mbarrier(decoder: &mut Decoder) -> Result<()> {
    decoder.ty(&[B64])?;
    if decoder.flag("pending_count") {
        // A state's low word is the count of arrivals that were still pending.
        decoder.signature(B32, &[B64])?.inputs[1] = Input::Immediate(Mbarrier::MAX_COUNT);
        return decoder.scalar(Scalar::Bits(Bits::And, B32));
    }
    let parity = decoder.flag("parity");
    let relaxed =
        matches!(decoder.order(), Some(Order::Relaxed(_))) && decoder.statement.modifiers.contains(&"relaxed");
    let expects_bytes = decoder.has("expect_tx");
    let op = decoder.require_choice(&[
        ("init", Mbarrier::Init),
        ("inval", Mbarrier::Invalidate),
        ("arrive", Mbarrier::Arrive { drop: false, expects_bytes, relaxed }),
        ("arrive_drop", Mbarrier::Arrive { drop: true, expects_bytes, relaxed }),
        ("expect_tx", Mbarrier::ExpectBytes),
        ("complete_tx", Mbarrier::CompleteBytes),
        ("test_wait", Mbarrier::Test { parity, suspends: false, relaxed }),
        ("try_wait", Mbarrier::Test { parity, suspends: true, relaxed }),
    ])?;
    if let Mbarrier::Arrive { .. } = op {
        decoder.ignore_flags(&["expect_tx"]);
    }
    decoder.ignore_flags(&["noComplete"]);
    match op {
        Mbarrier::Arrive { .. } => decoder.outputs = decoder.output(B64)?,
        Mbarrier::Test { .. } => decoder.outputs = decoder.output(Pred)?,
        _ => {}
    }
    let (space, spans_cluster) = match op {
        Mbarrier::Arrive { .. } | Mbarrier::ExpectBytes | Mbarrier::CompleteBytes => decoder.cluster_space(),
        _ => (decoder.space(), false),
    };
    let address = Address { spans_cluster, ..decoder.address(space)? };
    match op {
        Mbarrier::Invalidate => {}
        Mbarrier::Arrive { expects_bytes: false, .. } if !decoder.has_operand() => {
            decoder.inputs.push(Input::Immediate(1))
        }
        Mbarrier::Test { parity, .. } => {
            decoder.push_input(if parity { B32 } else { B64 })?;
            if decoder.has_operand() {
                // The time for which `try_wait` may suspend the thread is only a hint.
                decoder.input(U32)?;
            }
        }
        _ => decoder.push_input(U32)?,
    }
    decoder.op(Op::Mbarrier(address, op))
}

pub(super) fn fence(decoder: &mut Decoder) -> Result<()> {
    if decoder.flag("proxy") {
        return proxy_fence(decoder);
    }
    decoder.ignore_flags(&["sc", "acq_rel"]);
    // A fence that is restricted to some operations or to one space is taken for a whole one.
    let is_restricted = decoder.take(|modifier| RESTRICTIONS.contains(&modifier).then_some(())).is_some();
    let acquires = !decoder.flag("release");
    let releases = !decoder.flag("acquire");
    let scope = if decoder.flag("gl") { Scope::Device } else { decoder.require_choice(SCOPES)? };
    decoder.op(Op::Fence(Fence { scope, acquires, releases, is_restricted }))
}

fn proxy_fence(decoder: &mut Decoder) -> Result<()> {
    if decoder.flag("alias") {
        return decoder.op(Op::Fence(Fence {
            scope: Scope::Device,
            acquires: false,
            releases: false,
            is_restricted: false,
        }));
    }
    if decoder.flag("tensormap::generic") {
        let scope = decoder.require_choice(SCOPES)?;
        if decoder.require_choice(&[("release", true), ("acquire", false)])? {
            return decoder.op(Op::Fence(Fence { scope, acquires: false, releases: true, is_restricted: false }));
        }
        let Address { offset, space, .. } = decoder.address(Space::Generic)?;
        decoder.immediate(128..=128)?;
        decoder.inputs.extend(Input::rows_of(space.window().wrapping_add_signed(offset), 2));
        let inputs = std::mem::take(&mut decoder.inputs);
        let address = decoder.temporary::<2>(Scalar::Integer(Integer::Add, U64), &inputs);
        decoder.inputs.extend(address.map(Input::from));
        return decoder.op(Op::ProxyFence(ProxyFence::TensorMap));
    }
    if decoder.require_choice(&[("async", false), ("async::generic", true)])? {
        decoder.require_choice(&[("acquire", ()), ("release", ())])?;
        decoder.require_flag("cluster")?;
        decoder.ignore_flags(&RESTRICTIONS[1..]);
    }
    let (space, _) = decoder.cluster_space();
    decoder.op(Op::ProxyFence(ProxyFence::Async { covers_shared: space != Space::Global }))
}

pub(super) fn nanosleep(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(&[U32])?;
    decoder.push_input(ty)?;
    decoder.op(Op::Sleep)
}
