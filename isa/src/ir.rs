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
    /// Any other operation, which lowering passes on unchanged.
    Op(Op),
    Label(Label),
    /// A jump to the label that the input selects. Without an input there is only one label.
    Branch(Vec<Label>),
}

/// One instruction of the IR. A PTX statement decodes to any number of these.
#[derive(Clone, Debug)]
pub(crate) struct IrInstruction {
    pub(crate) action: Action,
    /// The predicate, and whether it is negated.
    pub(crate) guard: Option<(Reg, bool)>,
    pub(crate) outputs: Rows<Reg>,
    pub(crate) inputs: Rows<Input>,
    pub(crate) origin: Origin,
}

/// A decoded function. Its last instruction is its only `Return`, or for a kernel an `Exit`.
#[derive(Debug, Default)]
pub(crate) struct Body {
    pub(crate) line: PtxLine,
    pub(crate) instructions: Vec<IrInstruction>,
    pub(crate) registers: u32,
    pub(crate) labels: u32,
    pub(crate) limits: Limits,
    /// The labels of the loops that must not be unrolled.
    pub(crate) rolled_loops: Vec<Label>,
    /// The instructions that take the address of a variable, by index. The indices are valid until lowering moves
    /// instructions.
    pub(crate) named_variables: FxHashMap<usize, Roots>,
    /// The instructions that pass an argument or a result, by index, each with its offset in the frame. The indices are
    /// valid until lowering moves instructions.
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

impl IrInstruction {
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

    /// The registers whose values matter to this instruction. A guarded instruction keeps its outputs in the lanes that
    /// skip it.
    pub(crate) fn reads(&self) -> impl Iterator<Item = Reg> {
        let guarded = self.guard.iter().flat_map(|guard| self.outputs.iter().copied().chain([guard.0]));
        self.inputs.iter().filter_map(|input| input.reg()).chain(guarded)
    }

    /// An instruction for another computation, with the guard and the PTX line of this one.
    pub(crate) fn with_computation(&self, scalar: Scalar, outputs: &[Reg], inputs: &[Input]) -> Self {
        Self { action: Action::Scalar(scalar), outputs: outputs.into(), inputs: inputs.into(), ..*self }
    }
}

impl Body {
    /// Keeps the instructions whose entry is true.
    pub(crate) fn retain(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.instructions.retain(|_| is_kept.next() == Some(&true));
    }

    pub(crate) fn new_register(&mut self) -> Reg {
        self.registers += 1;
        Reg(self.registers - 1)
    }

    pub(crate) fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }
}
