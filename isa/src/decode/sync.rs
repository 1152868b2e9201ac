//! Barriers, fences, and the instructions in which lanes exchange values.

use super::Decoder;
use super::memory::{SCOPES, update};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::Input;
use crate::op::{Barrier, BarrierKind, Fence, Mbarrier, Op, Order, Scope, Special};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::syntax::Operand;
use crate::types::Type::{self, *};
use crate::warp::{Exchange, Shuffle, Vote};

pub(super) fn barrier(d: &mut Decoder) -> Result<()> {
    if d.opcode == "bar" && d.flag("warp") {
        d.demand("sync")?;
        d.push_input(B32)?;
        return d.op(Op::Exchange(Exchange::Sync));
    }
    d.allow(&["cta"]);
    let aligned = d.opcode == "bar" || d.flag("aligned");
    let kind = match d.flag("red") {
        true => d.required(&[("popc", BarrierKind::Count), ("and", BarrierKind::All), ("or", BarrierKind::Any)])?,
        false => d.required(&[("sync", BarrierKind::Sync), ("arrive", BarrierKind::Arrive)])?,
    };
    let reduces = !matches!(kind, BarrierKind::Sync | BarrierKind::Arrive);
    if reduces {
        let ty = d.ty(if kind == BarrierKind::Count { &[U32] } else { &[Pred] })?;
        d.outputs = d.output(ty)?;
    }
    d.push_input(U32)?;
    match kind == BarrierKind::Arrive || d.operands_left() > usize::from(reduces) {
        true => d.push_input(U32)?,
        false => d.inputs.push(Input::ZERO),
    }
    if reduces {
        d.push_input(Pred)?;
    }
    d.op(Op::Barrier(Barrier { aligned, kind }))
}

pub(super) fn cluster_barrier(d: &mut Decoder) -> Result<()> {
    if d.opcode != "barrier" || d.context.gpu.max_cluster_blocks == 1 {
        return d.problem(format!("`{}` does not exist on {}", d.name(), d.context.gpu.arch));
    }
    d.demand("cluster")?;
    let kind = if d.required(&[("arrive", true), ("wait", false)])? {
        BarrierKind::ClusterArrive { relaxed: d.choice(&[("relaxed", true), ("release", false)]) == Some(true) }
    } else {
        d.allow(&["acquire"]);
        BarrierKind::ClusterWait
    };
    // It has neither a number nor a thread count.
    d.inputs.extend([Input::ZERO; 2]);
    let aligned = d.flag("aligned");
    d.op(Op::Barrier(Barrier { aligned, kind }))
}

/// `shfl`, `vote`, `match` and `redux`.
pub(super) fn exchange(d: &mut Decoder) -> Result<()> {
    d.demand("sync")?;
    let (exchange, result, inputs): (Exchange, Type, &[Type]) = match d.opcode {
        "shfl" => {
            let modes =
                [("up", Shuffle::Up), ("down", Shuffle::Down), ("bfly", Shuffle::Butterfly), ("idx", Shuffle::Index)];
            (Exchange::Shuffle(d.required(&modes)?), d.ty(&[B32])?, &[B32; 3])
        }
        "vote" => {
            let vote = d.required(&[
                ("all", Vote::All),
                ("any", Vote::Any),
                ("uni", Vote::Uniform),
                ("ballot", Vote::Ballot),
            ])?;
            (Exchange::Vote(vote), d.ty(if vote == Vote::Ballot { &[B32] } else { &[Pred] })?, &[Pred])
        }
        "match" => {
            (d.required(&[("any", Exchange::MatchAny), ("all", Exchange::MatchAll)])?, B32, &[d.ty(&[B32, B64])?])
        }
        _ => {
            let op = update(d)?;
            let ty = d.ty(match op {
                Update::Add | Update::Min | Update::Max => &[U32, S32],
                Update::And | Update::Or | Update::Xor => &[B32],
                _ => &[],
            })?;
            (Exchange::Reduce(Atomic { op, ty }), ty, &[B32])
        }
    };
    d.outputs = match (d.operand()?, exchange) {
        (Operand::Pair(pair), Exchange::Shuffle(_) | Exchange::MatchAll) => {
            [d.write(&pair[0], result)?, d.write(&pair[1], Pred)?].concat().into()
        }
        (operand, _) => d.write(operand, result)?,
    };
    inputs.iter().try_for_each(|&ty| d.push_input(ty))?;
    let members = d.input(B32)?[0];
    d.inputs.insert(0, members);
    d.op(Op::Exchange(exchange))
}

pub(super) fn activemask(d: &mut Decoder) -> Result<()> {
    d.ty(&[B32])?;
    d.signature(B32, &[])?.op(Op::Special(Special::ActiveMask))
}

pub(super) fn mbarrier(d: &mut Decoder) -> Result<()> {
    d.ty(&[B64])?;
    if d.flag("pending_count") {
        // A state's low word is the count of arrivals that were still pending.
        d.signature(B32, &[B64])?.inputs[1] = Input::Immediate(Mbarrier::MAX_COUNT);
        return d.scalar(Scalar::Bits(Bits::And, B32));
    }
    let parity = d.flag("parity");
    let relaxed = matches!(d.order(), Some(Order::Relaxed(_))) && d.statement.modifiers.contains(&"relaxed");
    let op = d.required(&[
        ("init", Mbarrier::Init),
        ("inval", Mbarrier::Invalidate),
        ("arrive", Mbarrier::Arrive { drop: false, relaxed }),
        ("arrive_drop", Mbarrier::Arrive { drop: true, relaxed }),
        ("test_wait", Mbarrier::Test { parity, relaxed }),
        ("try_wait", Mbarrier::Test { parity, relaxed }),
    ])?;
    d.allow(&["noComplete"]);
    match op {
        Mbarrier::Arrive { .. } => d.outputs = d.output(B64)?,
        Mbarrier::Test { .. } => d.outputs = d.output(Pred)?,
        _ => {}
    }
    let space = d.space();
    let address = d.address(space)?;
    match op {
        Mbarrier::Invalidate => {}
        Mbarrier::Arrive { .. } if !d.has_operand() => d.inputs.push(Input::Immediate(1)),
        Mbarrier::Test { parity, .. } => {
            d.push_input(if parity { B32 } else { B64 })?;
            if d.has_operand() {
                d.input(U32)?; // how long `try_wait` may suspend the thread
            }
        }
        _ => d.push_input(U32)?,
    }
    d.op(Op::Mbarrier(address, op))
}

pub(super) fn fence(d: &mut Decoder) -> Result<()> {
    if d.flag("alias") && d.flag("proxy") {
        return d.op(Op::Fence(Fence { scope: Scope::Device, acquires: false, releases: false }));
    }
    d.allow(&["sc", "acq_rel"]);
    let (acquires, releases) = (!d.flag("release"), !d.flag("acquire"));
    let scope = if d.flag("gl") { Scope::Device } else { d.required(SCOPES)? };
    d.op(Op::Fence(Fence { scope, acquires, releases }))
}

pub(super) fn nanosleep(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[U32])?;
    d.push_input(ty)?;
    d.op(Op::Sleep)
}
