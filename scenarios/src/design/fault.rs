//! Classic mistakes that can be planted in a kernel.

use std::cell::Cell;

use lanescope_layout::atom::CopyOp;
use lanescope_layout::{Layout, composition};
use lanescope_sim::Kind;

use super::Problem;
use super::common::Form;
use super::refusal::{Change, Checked, refuse_with};
use crate::Result;
use crate::builder::{Kernel, Tensor};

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
    needs: "an operand A that ldmatrix loads",
};
pub(super) static SWIZZLE_MISMATCH: Fault = Fault {
    name: "swizzle-mismatch",
    kind: Kind::WrongFragment,
    about: "operand A is written to shared memory with a swizzle, and read without",
    needs: "a swizzled layout for an operand A that ldmatrix loads",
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
    needs: "ldmatrix for an operand B that is not packed, and a multiple of 16 columns for each warp",
};
pub(super) static WRONG_SCORE_REPACK: Fault = Fault {
    name: "wrong-score-repack",
    kind: Kind::WrongFragment,
    about: "two tiles of scores become operand A with their registers interleaved",
    needs: "scores, which only attention has",
};
pub(super) static DESCRIPTOR_SWIZZLE: Fault = Fault {
    name: "descriptor-swizzle",
    kind: Kind::WrongFragment,
    about: "the descriptor of A names a narrower swizzle than its tensor map",
    needs: "Hopper's form, and a swizzled layout for operand A",
};
pub(super) static DESCRIPTOR_STRIDE: Fault = Fault {
    name: "descriptor-stride",
    kind: Kind::WrongFragment,
    about: "the descriptor of A has half the stride offset that its tile has",
    needs: "Hopper's form",
};
pub(super) static DESCRIPTOR_ADVANCE: Fault = Fault {
    name: "descriptor-advance",
    kind: Kind::WrongFragment,
    about: "the descriptor of A moves along k by half the bytes that a wgmma takes",
    needs: "Hopper's form, and a tile of more than one wgmma along K",
};
pub(super) static EARLY_RELEASE: Fault = Fault {
    name: "early-release",
    kind: Kind::AsyncHazard,
    about: "a stage is given back to the producer before the wait for the wgmma that reads it",
    needs: "Hopper's form, and more steps than stages",
};
pub(super) static MISSING_WGMMA_WAIT: Fault = Fault {
    name: "missing-wgmma-wait",
    kind: Kind::AsyncHazard,
    about: "accumulators are read before the wgmma.wait_group that covers them",
    needs: "Hopper's form, with several stages or block scales in a GEMM, and several tiles of keys in attention",
};
pub(super) static PRODUCER_PARITY: Fault = Fault {
    name: "producer-parity",
    kind: Kind::Deadlock,
    about: "the producer starts with the consumers' parity, and waits for a stage that was never filled",
    needs: "Hopper's form",
};
pub(super) static EXPECT_TOO_MANY: Fault = Fault {
    name: "expect-too-many",
    kind: Kind::Deadlock,
    about: "a stage's barrier expects twice the bytes that its copies bring",
    needs: "Hopper's form",
};
pub(super) static MISSING_CLUSTER_BARRIER: Fault = Fault {
    name: "missing-cluster-barrier",
    kind: Kind::Race,
    about: "a block multicasts to peers that may not have set up their barriers",
    needs: "a GEMM with a cluster",
};
pub(super) static MISSING_DRAIN: Fault = Fault {
    name: "missing-drain",
    kind: Kind::Race,
    about: "a block may exit while its peers still release stages to it",
    needs: "a GEMM with a cluster",
};
pub(super) static MISSING_PROXY_FENCE: Fault = Fault {
    name: "missing-proxy-fence",
    kind: Kind::AsyncHazard,
    about: "a tensor copy stores the result without a fence.proxy.async after the stmatrix",
    needs: "attention in Hopper's form, on one sequence",
};
pub(super) static SCALED_TWICE: Fault = Fault {
    name: "scaled-twice",
    kind: Kind::WrongScale,
    about: "the sums so far are multiplied by each later block's scales too",
    needs: "block scales, and more than one block along k",
};
pub(super) static SHARED_SCALE: Fault = Fault {
    name: "shared-scale",
    kind: Kind::WrongScale,
    about: "a thread uses the scale of its first row for all its rows",
    needs: "scales, and with int4 weights at least 16 columns for each warp",
};
pub(super) static SCALE_OF_C_COLUMN: Fault = Fault {
    name: "scale-of-c-column",
    kind: Kind::WrongScale,
    about: "a lane scales its weights as the column that it has of C, and not of B",
    needs: "int4 weights",
};
pub(super) static MISSING_RESCALE: Fault = Fault {
    name: "missing-rescale",
    kind: Kind::WrongSoftmax,
    about: "the sums so far are not rescaled when a row's maximum rises",
    needs: "attention, and more than one tile of keys",
};
pub(super) static INFINITE_MAXIMUM: Fault = Fault {
    name: "infinite-maximum",
    kind: Kind::NonFinite,
    about: "a row's maximum starts at -inf, and stays there through a tile that the window hides from it",
    needs: "a window that hides the first tile of keys of a block from one of its queries",
};
pub(super) static STORE_PAST_SEQUENCE: Fault = Fault {
    name: "store-past-sequence",
    kind: Kind::Race,
    about: "the last tile of a sequence is stored whole, over the first rows of the next",
    needs: "a sequence before the last that ends within a tile",
};

pub(super) static ALL: [&Fault; 24] = [
    &MISSING_TRANS,
    &SWAPPED_REGISTERS,
    &SWIZZLE_MISMATCH,
    &MISSING_WAIT,
    &MISSING_BARRIER,
    &SOURCE_TV_AS_REFERENCE,
    &DIRECT_GROUPING,
    &WRONG_SCORE_REPACK,
    &DESCRIPTOR_SWIZZLE,
    &DESCRIPTOR_STRIDE,
    &DESCRIPTOR_ADVANCE,
    &EARLY_RELEASE,
    &MISSING_WGMMA_WAIT,
    &PRODUCER_PARITY,
    &EXPECT_TOO_MANY,
    &MISSING_CLUSTER_BARRIER,
    &MISSING_DRAIN,
    &MISSING_PROXY_FENCE,
    &SCALED_TWICE,
    &SHARED_SCALE,
    &SCALE_OF_C_COLUMN,
    &MISSING_RESCALE,
    &INFINITE_MAXIMUM,
    &STORE_PAST_SEQUENCE,
];

/// The faults that a kernel of that kind and form, with its features, can have.
pub(super) fn of(problem: &Problem, form: Form) -> Vec<&'static Fault> {
    let mut faults = match (problem, form) {
        (Problem::Int4Gemm(_), _) => vec![&SWAPPED_REGISTERS, &SWIZZLE_MISMATCH, &MISSING_WAIT, &MISSING_BARRIER],
        (_, Form::Ampere) => vec![
            &MISSING_TRANS,
            &SWAPPED_REGISTERS,
            &SWIZZLE_MISMATCH,
            &MISSING_WAIT,
            &MISSING_BARRIER,
            &SOURCE_TV_AS_REFERENCE,
            &DIRECT_GROUPING,
        ],
        (_, Form::Hopper) => vec![
            &DESCRIPTOR_SWIZZLE,
            &DESCRIPTOR_STRIDE,
            &DESCRIPTOR_ADVANCE,
            &EARLY_RELEASE,
            &MISSING_WGMMA_WAIT,
            &PRODUCER_PARITY,
            &EXPECT_TOO_MANY,
        ],
    };
    let mut add = |applies: bool, more: &[&'static Fault]| faults.extend(more.iter().filter(|_| applies));
    match problem {
        Problem::Gemm(gemm) => {
            add(gemm.cluster != [1, 1], &[&MISSING_CLUSTER_BARRIER, &MISSING_DRAIN]);
            add(gemm.scale_block.is_some(), &[&SHARED_SCALE]);
            add(gemm.scale_block.is_some_and(|block| block < gemm.extents[2]), &[&SCALED_TWICE]);
        }
        Problem::Int4Gemm(_) => add(true, &[&SHARED_SCALE, &SCALE_OF_C_COLUMN]),
        Problem::Attention(attention) => {
            let has_steps = attention.longest() > attention.tile[1];
            add(true, &[&WRONG_SCORE_REPACK]);
            add(form == Form::Hopper && attention.lengths.len() < 2, &[&MISSING_PROXY_FENCE]);
            add(has_steps, &[&MISSING_RESCALE]);
            add(attention.hides_a_first_tile(), &[&INFINITE_MAXIMUM]);
            add(attention.lengths.len() > 1, &[&STORE_PAST_SEQUENCE]);
        }
    }
    faults
}

/// The fault to plant in one kernel, and whether that has happened.
pub(super) struct FaultInjector {
    wanted: Option<&'static Fault>,
    /// The fault that is wanted, if the kernel can have it.
    pub(super) fault: Option<&'static Fault>,
    is_planted: Cell<bool>,
    has_async_copy: Cell<bool>,
}

impl FaultInjector {
    pub(super) fn new(wanted: Option<&'static Fault>, possible: &[&'static Fault]) -> Self {
        let fault = wanted.filter(|fault| possible.contains(fault));
        Self { wanted, fault, is_planted: false.into(), has_async_copy: false.into() }
    }

    /// Whether to plant `fault`. Call it only where the fault can be planted, since `true` also records that it was.
    pub(super) fn injects(&self, fault: &Fault) -> bool {
        let needs_async_copy = [&MISSING_WAIT, &MISSING_BARRIER].contains(&fault);
        let is_wanted = self.fault == Some(fault) && (!needs_async_copy || self.has_async_copy.get());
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

    pub(super) fn require_planted(&self, form: Form) -> Checked<()> {
        let Some(Fault { name, needs, .. }) = self.wanted.filter(|_| !self.is_planted.get()) else { return Ok(()) };
        let other_form = Change::set("form", if form == Form::Hopper { "ampere" } else { "hopper" });
        match self.fault {
            Some(_) => refuse_with!([], "the fault `{name}` needs {needs}"),
            None => refuse_with!([other_form], "this kernel has no place for the fault `{name}`, which needs {needs}"),
        }
    }
}

/// Builds `first` and then `second`, unless a fault has put them `in_reverse`.
pub(super) fn in_order(
    k: &mut Kernel,
    in_reverse: bool,
    first: impl FnOnce(&mut Kernel) -> Result<()>,
    second: impl FnOnce(&mut Kernel) -> Result<()>,
) -> Result<()> {
    if in_reverse { second(k).and_then(|()| first(k)) } else { first(k).and_then(|()| second(k)) }
}

pub(super) fn swap_a1_and_a2(fragment: &Tensor) -> Result<Tensor> {
    let per_register = fragment.extents()[0] / 4;
    let order = Layout::new((per_register, 2, 2), (1, 2 * per_register, per_register))?;
    fragment.view(|view| composition(view, (order, .., ..)))
}
