//! Classic mistakes that can be planted in a kernel.

use std::cell::Cell;

use lanescope_layout::atom::CopyOp;
use lanescope_layout::{Layout, composition};
use lanescope_sim::Kind;

use crate::builder::Tensor;
use crate::{Result, refuse};

/// A mistake that the setting `fault` plants.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The value of the setting `fault` that selects it.
    pub name: &'static str,
    /// The finding that it gives.
    pub kind: Kind,
    /// What is done wrong.
    pub about: &'static str,
    /// What a configuration must have for the fault to be planted, for the error message.
    needs: &'static str,
}

pub(super) static MISSING_TRANS: Fault = Fault {
    name: "missing-trans",
    kind: Kind::WrongFragment,
    about: "a tile whose rows run along M or N is loaded by ldmatrix without .trans",
    needs: "an operand of f16 or bf16 that is not K-major",
};
pub(super) static SWAPPED_REGISTERS: Fault = Fault {
    name: "swapped-registers",
    kind: Kind::WrongFragment,
    about: "the mma gets the registers a1 and a2 in each other's place",
    needs: "an operand A",
};
pub(super) static SWIZZLE_MISMATCH: Fault = Fault {
    name: "swizzle-mismatch",
    kind: Kind::WrongFragment,
    about: "operand A is written to shared memory with a swizzle, and read without",
    needs: "a swizzled layout for operand A",
};
pub(super) static MISSING_WAIT: Fault = Fault {
    name: "missing-wait",
    kind: Kind::AsyncHazard,
    about: "a stage is read without cp.async.wait_group",
    needs: "cp.async, and so an operand whose rows are multiples of 4 bytes",
};
pub(super) static MISSING_BARRIER: Fault = Fault {
    name: "missing-barrier",
    about: "each thread waits for its own copies, and then reads the others' without a barrier",
    ..MISSING_WAIT
};
pub(super) static SOURCE_TV_AS_REFERENCE: Fault = Fault {
    name: "source-tv-as-reference",
    kind: Kind::Misaligned,
    about: "the tiled ldmatrix is built from its source layout, so its route is applied twice",
    needs: "ldmatrix for operand A, and so f16, bf16 or a K-major A",
};
pub(super) static DIRECT_GROUPING: Fault = Fault {
    name: "direct-grouping",
    kind: Kind::WrongFragment,
    about: "an ldmatrix gathers B along K, but the fragment is grouped by zipped_divide and not by retile",
    needs: "ldmatrix for operand B, and a multiple of 16 columns for each warp",
};
pub(super) static WRONG_SCORE_REPACK: Fault = Fault {
    name: "wrong-score-repack",
    kind: Kind::WrongFragment,
    about: "two tiles of scores become operand A with their registers interleaved",
    needs: "scores, which only attention has",
};

pub(super) static ALL: [&Fault; 8] = [
    &MISSING_TRANS,
    &SWAPPED_REGISTERS,
    &SWIZZLE_MISMATCH,
    &MISSING_WAIT,
    &MISSING_BARRIER,
    &SOURCE_TV_AS_REFERENCE,
    &DIRECT_GROUPING,
    &WRONG_SCORE_REPACK,
];

/// The fault to plant in one kernel, and whether that has happened.
pub(super) struct FaultInjector {
    pub(super) fault: Option<&'static Fault>,
    is_planted: Cell<bool>,
    has_async_copy: Cell<bool>,
}

impl FaultInjector {
    pub(super) fn new(fault: Option<&'static Fault>) -> Self {
        Self { fault, is_planted: false.into(), has_async_copy: false.into() }
    }

    /// Whether to plant `fault`. Call it only where the fault can be planted, since `true` also records that it was.
    pub(super) fn injects(&self, fault: &Fault) -> bool {
        let is_wanted = self.fault == Some(fault) && (fault.kind != Kind::AsyncHazard || self.has_async_copy.get());
        if is_wanted {
            self.is_planted.set(true);
        }
        is_wanted
    }

    pub(super) fn note_copy(&self, op: CopyOp) {
        if matches!(op, CopyOp::Async { .. }) {
            self.has_async_copy.set(true);
        }
    }

    pub(super) fn require_planted(&self) -> Result<()> {
        match self.fault {
            Some(Fault { name, needs, .. }) if !self.is_planted.get() => refuse!("the fault `{name}` needs {needs}"),
            _ => Ok(()),
        }
    }
}

pub(super) fn swap_a1_and_a2(fragment: &Tensor) -> Result<Tensor> {
    let per_register = fragment.extents()[0] / 4;
    let order = Layout::new((per_register, 2, 2), (1, 2 * per_register, per_register))?;
    fragment.view(|view| composition(view, (order, .., ..)))
}
