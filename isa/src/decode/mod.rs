//! The decoder, which turns statements into typed operations.
//!
//! A family's decoder takes the modifiers and operands that it understands from a [`Decoder`]. Whatever it leaves
//! over is refused by name, so nothing is ever ignored by accident.

mod availability;
mod bulk;
mod byte_matrices;
mod cluster;
mod control;
mod dispatch;
mod function;
mod inlining;
mod matrix;
mod memory;
mod operands;
mod routine;
mod scope;
mod special;
mod sync;
mod tcgen05;
#[cfg(test)]
mod tests;
mod variables;
mod warpgroup;

use smallvec::SmallVec;

pub(crate) use availability::{Needs, Unavailable};
pub(crate) use function::{Context, Decoded, decode_function};
pub(crate) use matrix::MatrixCache;
pub(crate) use scope::VariableLocation;

use self::function::FunctionState;
use crate::error::{Problem, Result};
use crate::ir::{Action, Input, IrInstruction, Reg, Rows};
use crate::op::{Op, Roots, Special};
use crate::program::Origin;
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::syntax::{Operand, Statement};
use crate::types::Type;

/// One statement, while it is being decoded.
pub(crate) struct Decoder<'decoder, 'a> {
    pub(crate) opcode: &'a str,
    /// The rows of the instruction that [`Decoder::scalar`] or [`Decoder::op`] will emit.
    pub(crate) outputs: Rows<Reg>,
    pub(crate) inputs: Rows<Input>,
    statement: &'decoder Statement<'a>,
    modifiers: SmallVec<[&'a str; 8]>,
    operands_taken: usize,
    guard: Option<(Reg, bool)>,
    origin: Origin,
    /// The instructions that go after the statement's own, such as the extension of a narrow result.
    epilogue: Vec<IrInstruction>,
    /// The variables whose addresses the statement takes as values.
    named: Roots,
    /// The offset in the frame at which the statement passes an argument or a result.
    frame_offset: Option<u32>,
    function: &'decoder mut FunctionState<'a>,
    context: &'decoder mut Context<'a>,
}

impl<'decoder, 'a> Decoder<'decoder, 'a> {
    fn run(mut self) -> Result<()> {
        if let Some((name, negated)) = self.statement.guard {
            self.guard = Some((self.write(&Operand::Name(name, None), Type::Pred)?[0], negated));
        }
        if let Some(needs) = self.context.unavailable.find(self.opcode, &self.modifiers) {
            return self.lacks(needs);
        }
        dispatch::decode(&mut self)?;
        if let Some(modifier) = self.modifiers.first() {
            return self.refuse(modifier);
        }
        if self.has_operand() {
            return self.problem(format!("`{}` has too many operands", self.name()));
        }
        self.function.body.instructions.append(&mut self.epilogue);
        Ok(())
    }

    /// The opcode with all its modifiers.
    fn name(&self) -> String {
        self.statement.modifiers.iter().fold(self.opcode.to_owned(), |name, modifier| name + "." + modifier)
    }

    pub(crate) fn problem<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Problem::new(self.statement.line, message))
    }

    fn refuse<T>(&self, modifier: &str) -> Result<T> {
        let problem = Problem::new(self.statement.line, format!("`.{modifier}` is not supported in `{}`", self.name()));
        Err(Problem { help: dispatch::help_for(modifier), ..problem })
    }

    /// A modifier that is known but not supported, which is the likely cause of anything else that seems wrong.
    fn unsupported_modifier(&self) -> Option<&'a str> {
        self.modifiers.iter().copied().find(|modifier| dispatch::help_for(modifier).is_some())
    }

    fn missing<T>(&self, what: &str) -> Result<T> {
        match self.unsupported_modifier() {
            Some(modifier) => self.refuse(modifier),
            None => self.problem(format!("`{}` needs {what}", self.name())),
        }
    }

    /// Refuses the statement as `ptxas` does, for the GPU or for the `.target`.
    fn lacks(&self, needs: Needs) -> Result<()> {
        let gpu = self.context.gpu;
        let (why, help) = if needs.is_met(gpu, true) {
            (format!("needs `.target {}`", gpu.target()), "compile with that target as `-arch`")
        } else {
            let why = format!("does not exist on {}: it needs sm_{}", gpu.arch, needs.first());
            (why, "give that architecture as `--arch`, or compile for this one")
        };
        Err(Problem::new(self.statement.line, format!("`{}` {why}", self.name())).with_help(help))
    }

    /// Refuses the statement on an older GPU, for a reason that its name does not show.
    pub(crate) fn require(&self, needs: Needs) -> Result<()> {
        if needs.is_met(self.context.gpu, false) { Ok(()) } else { self.lacks(needs) }
    }

    /// Takes the first modifier that `meaning` knows.
    fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.modifiers.iter().enumerate().find_map(|(i, modifier)| Some((i, meaning(modifier)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    fn has(&self, name: &str) -> bool {
        self.modifiers.contains(&name)
    }

    pub(crate) fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    /// Takes any of these modifiers, which make no difference to a simulation.
    pub(crate) fn ignore_flags(&mut self, names: &[&str]) {
        self.modifiers.retain(|modifier| !names.contains(modifier));
    }

    /// Takes a modifier that has to be there.
    pub(crate) fn require_flag(&mut self, name: &str) -> Result<()> {
        self.require_choice(&[(name, ())])
    }

    pub(crate) fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|modifier| choices.iter().find(|choice| choice.0 == modifier).map(|choice| choice.1))
    }

    pub(crate) fn require_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|choice| format!("`.{}`", choice.0)).collect::<Vec<_>>().join(" or ");
        self.choice(choices).map_or_else(|| self.missing(&names()), Ok)
    }

    pub(crate) fn next_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|modifier| Type::named(modifier))
    }

    /// Takes the next type, which must be one of `allowed`.
    pub(crate) fn ty(&mut self, allowed: &[Type]) -> Result<Type> {
        match self.next_type() {
            Some(ty) if allowed.contains(&ty) => Ok(self.take(Type::named).unwrap_or(ty)),
            Some(ty) => self.refuse(self.unsupported_modifier().unwrap_or(ty.name())),
            None => self.missing("a type"),
        }
    }

    pub(crate) fn vector_length(&mut self) -> usize {
        self.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Emits the statement's computation.
    pub(crate) fn scalar(&mut self, scalar: Scalar) -> Result<()> {
        self.finish(Action::Scalar(scalar))
    }

    /// Emits the statement's operation.
    fn op(&mut self, op: Op) -> Result<()> {
        self.finish(Action::Op(op))
    }

    fn finish(&mut self, action: Action) -> Result<()> {
        let outputs = std::mem::take(&mut self.outputs);
        let inputs = std::mem::take(&mut self.inputs);
        let index = self.function.body.instructions.len();
        let named = self.depot_object().unwrap_or(self.named);
        let body = &mut self.function.body;
        if !named.is_unknown() && matches!(action, Action::Scalar(_)) {
            body.named_variables.insert(index, named);
        }
        if let Some(offset) = self.frame_offset.take() {
            body.frame_offsets.insert(index, offset);
        }
        body.instructions.push(IrInstruction { action, guard: self.guard, outputs, inputs, origin: self.origin });
        Ok(())
    }

    fn instruction(&self, action: Action, outputs: &[Reg], inputs: &[Input]) -> IrInstruction {
        IrInstruction { action, guard: self.guard, outputs: outputs.into(), inputs: inputs.into(), origin: self.origin }
    }

    /// Emits one of several operations of the statement.
    fn emit(&mut self, op: Op, outputs: &[Reg], inputs: &[Input]) {
        let instruction = self.instruction(Action::Op(op), outputs, inputs);
        self.function.body.instructions.push(instruction);
    }

    fn read_special<const N: usize>(&mut self, special: Special) -> [Reg; N] {
        self.unguarded(Action::Op(Op::Special(special)), &[])
    }

    /// Emits one of several computations of the statement.
    pub(crate) fn emit_scalar(&mut self, scalar: Scalar, outputs: &[Reg], inputs: &[Input]) {
        let instruction = self.instruction(Action::Scalar(scalar), outputs, inputs);
        let body = &mut self.function.body;
        if !self.named.is_unknown() {
            body.named_variables.insert(body.instructions.len(), self.named);
        }
        body.instructions.push(instruction);
    }

    /// Emits a computation into new registers. No other statement sees them, so the computation needs no guard.
    pub(crate) fn temporary<const N: usize>(&mut self, scalar: Scalar, inputs: &[Input]) -> [Reg; N] {
        self.unguarded(Action::Scalar(scalar), inputs)
    }

    fn unguarded<const N: usize>(&mut self, action: Action, inputs: &[Input]) -> [Reg; N] {
        let outputs = [(); N].map(|()| self.function.body.new_register());
        let instruction = IrInstruction { guard: None, ..self.instruction(action, &outputs, inputs) };
        self.function.body.instructions.push(instruction);
        outputs
    }

    /// Emits a computation with one result into a new register, as [`temporary`](Self::temporary) does.
    pub(crate) fn word(&mut self, scalar: Scalar, inputs: &[Input]) -> Input {
        self.temporary::<1>(scalar, inputs)[0].into()
    }

    /// The predicate that holds where the statement is executed.
    fn guard_value(&mut self) -> Input {
        match self.guard {
            None => Input::Immediate(1),
            Some((guard, true)) => self.negated(guard.into()).into(),
            Some((guard, false)) => guard.into(),
        }
    }

    pub(crate) fn negated(&mut self, predicate: Input) -> Reg {
        self.temporary::<1>(Scalar::Bits(Bits::Xor, Type::Pred), &[predicate, Input::Immediate(1)])[0]
    }

    pub(crate) fn carry_flag(&self) -> Reg {
        self.function.carry
    }
}
