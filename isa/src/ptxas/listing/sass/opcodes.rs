//! What each opcode of the machine code is, as far as timing goes.

use super::super::{Kind, Pipe};
use super::text::SassInstruction;
use crate::gpu::{Cost, Speeds};
use crate::op::{Barrier, BarrierKind, Mbarrier, Op, Queue, Scope};

/// The instructions whose cost depends on addresses or on other warps, in groups that can stand for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Family {
    Load,
    Store,
    Atomic,
    Copy,
    BulkCopy,
    Barrier,
    ClusterArrive,
    ClusterWait,
    /// A test of an `mbarrier`.
    Test,
    /// Any other operation on an `mbarrier`.
    Arrive,
}

pub(super) enum Class {
    /// Its opcode says all.
    Plain(Kind, Cost),
    /// It is timed by a request of the trace.
    Request(Family),
    /// It is timed like the instruction that was selected for its PTX line and that passes the test, if there is one.
    Selected(fn(Kind) -> bool),
    /// A `wgmma`. `ptxas` gives it the line of some neighbour.
    Product,
}

impl Family {
    /// The family of an instruction that was selected for an operation.
    pub(super) fn of(kind: Kind, op: &Op) -> Option<Self> {
        Some(match (kind, op) {
            (Kind::Load, _) => Self::Load,
            (Kind::Store, _) => Self::Store,
            (Kind::Atomic, _) => Self::Atomic,
            (Kind::Copy, _) => Self::Copy,
            (Kind::BulkCopy, _) => Self::BulkCopy,
            (_, Op::Barrier(Barrier { kind: BarrierKind::ClusterArrive { .. }, .. })) => Self::ClusterArrive,
            (_, Op::Barrier(Barrier { kind: BarrierKind::ClusterWait, .. })) => Self::ClusterWait,
            (_, Op::Barrier(_)) => Self::Barrier,
            (_, Op::Mbarrier(_, Mbarrier::Test { .. })) => Self::Test,
            (_, Op::Mbarrier(..)) => Self::Arrive,
            _ => return None,
        })
    }
}

/// An instruction that takes an issue slot and no pipe.
pub(super) fn filler(speeds: &Speeds) -> (Kind, Cost) {
    (Kind::Register, Cost { interval: 1.0, ..speeds.logic })
}

/// How an instruction is timed. A fence that `is_at_cluster_barrier` is left out, since the arrival's cost includes it.
pub(super) fn classify(instruction: &SassInstruction, is_at_cluster_barrier: bool, speeds: &Speeds) -> Class {
    let compute = |pipe, cost| (Kind::Compute(pipe), cost);
    let (kind, cost) = match instruction.opcode() {
        _ if instruction.guard == Some("!PT") => filler(speeds),
        "LDC" if !instruction.operands.contains("c[0x0]") => return Class::Request(Family::Load),
        "LDC" if instruction.control.result_scoreboard.is_none() => (Kind::BlockIndex, speeds.register),
        "LDC" | "ULDC" | "LDCU" => (Kind::Parameter, Cost { latency: speeds.constant_latency, ..speeds.register }),
        "LD" | "LDG" | "LDS" | "LDL" | "LDSM" => return Class::Request(Family::Load),
        "ST" | "STG" | "STS" | "STL" | "STSM" | "STAS" | "REDAS" => return Class::Request(Family::Store),
        "ATOM" | "ATOMG" | "ATOMS" | "RED" | "REDG" => return Class::Request(Family::Atomic),
        "LDGSTS" => return Class::Request(Family::Copy),
        "UTMALDG" | "UTMASTG" | "UTMAREDG" | "UBLKCP" | "UBLKRED" => return Class::Request(Family::BulkCopy),
        "BAR" => return Class::Request(Family::Barrier),
        "UCGABAR_ARV" => return Class::Request(Family::ClusterArrive),
        "UCGABAR_WAIT" => return Class::Request(Family::ClusterWait),
        "SYNCS" if instruction.has("PHASECHK") => return Class::Request(Family::Test),
        "SYNCS" | "ARRIVES" => return Class::Request(Family::Arrive),
        "HGMMA" | "QGMMA" | "IGMMA" | "BGMMA" => return Class::Product,
        "HMMA" | "IMMA" | "DMMA" | "BMMA" | "QMMA" | "OMMA" => {
            return Class::Selected(|kind| kind == Kind::Compute(Pipe::Tensor));
        }
        "MEMBAR" if !instruction.has("CTA") && !is_at_cluster_barrier => (Kind::Fence(Scope::Device), speeds.logic),
        "MEMBAR" => return Class::Selected(|kind| matches!(kind, Kind::Fence(_))),
        "FENCE" => return Class::Selected(|kind| kind == Kind::LightFence),
        "DEPBAR" if !instruction.has("LE") => filler(speeds),
        "DEPBAR" => return Class::Selected(|kind| matches!(kind, Kind::Wait(..) | Kind::LightFence)),
        "WARPGROUP" if instruction.has("DEPBAR") => {
            (Kind::Wait(Queue::Products, instruction.count().unwrap_or(0)), speeds.logic)
        }
        "LDGDEPBAR" => (Kind::Commit(Queue::Copies), speeds.logic),
        "UTMACMDFLUSH" => (Kind::Commit(Queue::Bulk), speeds.logic),
        "SHFL" | "MOVM" => (Kind::Shuffle, speeds.logic),
        "CALL" if instruction.routine().is_some() => return Class::Selected(|kind| matches!(kind, Kind::Routine(_))),
        "CALL" | "RET" => (Kind::Call, speeds.logic),
        "BRA" | "BRX" | "JMP" | "EXIT" | "BSYNC" => (Kind::Branch, speeds.logic),
        "S2R" | "S2UR" if instruction.operands.contains("SR_CTAID") => (Kind::BlockIndex, speeds.register),
        "S2R" | "S2UR" | "B2R" => (Kind::Register, speeds.register),
        "FFMA" | "FMUL" | "FADD" => compute(Pipe::Float, speeds.float),
        "HFMA2" | "HMUL2" | "HADD2" => compute(Pipe::Float, speeds.half),
        "DFMA" | "DMUL" | "DADD" | "DSETP" => compute(Pipe::Double, speeds.double),
        "IMAD" if instruction.has("WIDE") || instruction.has("HI") => compute(Pipe::Multiply, speeds.wide),
        "IMAD" | "IDP" | "VIADD" => compute(Pipe::Multiply, speeds.multiply),
        "MUFU" | "I2F" | "F2I" | "F2F" | "FRND" | "POPC" | "FLO" | "BREV" | "FCHK" => {
            compute(Pipe::Special, speeds.special)
        }
        "REDUX" | "MATCH" => compute(Pipe::Special, speeds.reduce),
        "NOP" | "BSSY" | "WARPSYNC" | "WARPGROUP" | "YIELD" => filler(speeds),
        // The uniform data path has a pipe of its own.
        uniform if uniform.starts_with('U') => filler(speeds),
        _ => compute(Pipe::Logic, speeds.logic),
    };
    Class::Plain(kind, cost)
}
