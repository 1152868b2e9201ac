//! A function between decoding and register allocation.
//!
//! Every operand is a 32-bit row: a 64-bit register is two, and a vector is its elements' rows in order.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::error::PtxLine;
use crate::limits::Limits;
use crate::op::{Op, Roots};
use crate::program::Origin;
use crate::scalar::Scalar;

/// One row of a PTX register, or a temporary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reg(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Reg(Reg),
    Immediate(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(pub(crate) u32);

pub(crate) type Rows<T> = SmallVec<[T; 4]>;

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Scalar(Scalar),
    /// Anything else that lowering passes on as it is.
    Op(Op),
    Label(Label),
    /// A jump to the label that the input picks; without an input, to the only one.
    Branch(Vec<Label>),
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) action: Action,
    /// The predicate, and whether it is negated.
    pub(crate) guard: Option<(Reg, bool)>,
    pub(crate) outputs: Rows<Reg>,
    pub(crate) inputs: Rows<Input>,
    pub(crate) origin: Origin,
}

/// A decoded function. Its last step is its only `Return`, or for a kernel an `Exit`.
#[derive(Debug, Default)]
pub(crate) struct Body {
    pub(crate) line: PtxLine,
    pub(crate) steps: Vec<Step>,
    pub(crate) registers: u32,
    pub(crate) labels: u32,
    pub(crate) limits: Limits,
    /// The steps that take the address of a variable. Like the next, it holds until lowering moves steps.
    pub(crate) named_variables: FxHashMap<usize, Roots>,
    /// The steps that pass an argument or a result, each with its offset in the frame.
    pub(crate) frame_offsets: FxHashMap<usize, u32>,
}

impl Reg {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Input {
    pub(crate) const ZERO: Self = Self::Immediate(0);

    /// The rows of a constant, lowest first.
    pub(crate) fn rows_of(bits: u64, rows: usize) -> Rows<Self> {
        (0..rows as u32).map(|row| Self::Immediate(bits.unbounded_shr(32 * row) as u32)).collect()
    }

    pub(crate) fn reg(self) -> Option<Reg> {
        match self {
            Self::Reg(reg) => Some(reg),
            Self::Immediate(_) => None,
        }
    }
}

impl From<Reg> for Input {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl Step {
    pub(crate) fn scalar(&self) -> Option<Scalar> {
        match self.action {
            Action::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    pub(crate) fn op(&self) -> Option<&Op> {
        match &self.action {
            Action::Op(op) => Some(op),
            _ => None,
        }
    }

    /// The registers whose values matter to this step. A guarded step keeps its outputs in the lanes that skip it.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Reg> {
        let guarded = self.guard.iter().flat_map(|guard| self.outputs.iter().copied().chain([guard.0]));
        self.inputs.iter().filter_map(|input| input.reg()).chain(guarded)
    }

    /// Another computation under the same guard, for the same PTX line.
    pub(crate) fn computing(&self, scalar: Scalar, outputs: &[Reg], inputs: &[Input]) -> Self {
        Self { action: Action::Scalar(scalar), outputs: outputs.into(), inputs: inputs.into(), ..*self }
    }
}

impl Body {
    /// Keeps the steps whose entry is true.
    pub(crate) fn retain(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.steps.retain(|_| is_kept.next() == Some(&true));
    }

    pub(crate) fn register(&mut self) -> Reg {
        self.registers += 1;
        Reg(self.registers - 1)
    }

    pub(crate) fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }
}
