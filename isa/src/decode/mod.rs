//! Syntax to typed operations.
//!
//! A family's decoder takes the modifiers and operands that it understands from a [`Decoder`]. Whatever it leaves
//! over is refused by name, so nothing is ever ignored by accident.

mod control;
mod dispatch;
mod function;
mod inlining;
mod matrix;
mod memory;
mod operands;
mod scope;
mod special;
mod sync;
#[cfg(test)]
mod tests;
mod variables;

use smallvec::SmallVec;

pub(crate) use function::{Context, Decoded, decode_function};
pub(crate) use matrix::MatrixCache;
pub(crate) use scope::Place;

use self::function::FunctionState;
use crate::error::{Problem, Result};
use crate::ir::{Action, Input, Reg, Rows, Step};
use crate::op::{Op, Roots};
use crate::program::Origin;
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::syntax::{Operand, Statement};
use crate::types::Type;

/// One statement, while it is being decoded.
pub(crate) struct Decoder<'d, 'a> {
    pub(crate) opcode: &'a str,
    /// The rows of the step that [`Decoder::scalar`] or [`Decoder::op`] will emit.
    pub(crate) outputs: Rows<Reg>,
    pub(crate) inputs: Rows<Input>,
    statement: &'d Statement<'a>,
    modifiers: SmallVec<[&'a str; 8]>,
    operands_taken: usize,
    guard: Option<(Reg, bool)>,
    origin: Origin,
    /// Steps that follow the statement's own.
    afterwards: Vec<Step>,
    /// The variables whose addresses it takes as values.
    named: Roots,
    /// Where in the frame it passes an argument or a result.
    frame_offset: Option<u32>,
    function: &'d mut FunctionState<'a>,
    context: &'d mut Context<'a>,
}

impl<'d, 'a> Decoder<'d, 'a> {
    fn run(mut self) -> Result<()> {
        if let Some((name, negated)) = self.statement.guard {
            self.guard = Some((self.write(&Operand::Name(name, None), Type::Pred)?[0], negated));
        }
        dispatch::decode(&mut self)?;
        if let Some(modifier) = self.modifiers.first() {
            return self.refuse(modifier);
        }
        if self.has_operand() {
            return self.problem(format!("`{}` has too many operands", self.name()));
        }
        self.function.body.steps.append(&mut self.afterwards);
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
        Err(Problem { help: dispatch::way_out(modifier), ..problem })
    }

    /// A modifier from a later GPU, which is the likely cause of anything else that seems wrong.
    fn later_modifier(&self) -> Option<&'a str> {
        self.modifiers.iter().copied().find(|modifier| dispatch::way_out(modifier).is_some())
    }

    fn missing<T>(&self, what: &str) -> Result<T> {
        self.later_modifier()
            .map_or_else(|| self.problem(format!("`{}` needs {what}", self.name())), |m| self.refuse(m))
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

    /// Takes those of these modifiers that are there. They make no difference to a simulation.
    pub(crate) fn allow(&mut self, names: &[&str]) {
        self.modifiers.retain(|modifier| !names.contains(modifier));
    }

    /// Takes a modifier that has to be there.
    pub(crate) fn demand(&mut self, name: &str) -> Result<()> {
        self.required(&[(name, ())])
    }

    pub(crate) fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|modifier| choices.iter().find(|choice| choice.0 == modifier).map(|choice| choice.1))
    }

    pub(crate) fn required<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let names = || choices.iter().map(|choice| format!("`.{}`", choice.0)).collect::<Vec<_>>().join(" or ");
        self.choice(choices).map_or_else(|| self.missing(&names()), Ok)
    }

    fn next_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|modifier| Type::named(modifier))
    }

    /// Takes the next type, which must be one of `allowed`.
    pub(crate) fn ty(&mut self, allowed: &[Type]) -> Result<Type> {
        match self.next_type() {
            Some(ty) if allowed.contains(&ty) => Ok(self.take(Type::named).unwrap_or(ty)),
            Some(ty) => self.refuse(self.later_modifier().unwrap_or(ty.name())),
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
        let (outputs, inputs) = (std::mem::take(&mut self.outputs), std::mem::take(&mut self.inputs));
        let index = self.function.body.steps.len();
        let named = self.depot_object().unwrap_or(self.named);
        let body = &mut self.function.body;
        if !named.is_unknown() && matches!(action, Action::Scalar(_)) {
            body.named_variables.insert(index, named);
        }
        body.frame_offsets.extend(self.frame_offset.take().map(|offset| (index, offset)));
        body.steps.push(Step { action, guard: self.guard, outputs, inputs, origin: self.origin });
        Ok(())
    }

    fn step(&self, action: Action, outputs: &[Reg], inputs: &[Input]) -> Step {
        Step { action, guard: self.guard, outputs: outputs.into(), inputs: inputs.into(), origin: self.origin }
    }

    /// Emits one of several computations of the statement.
    pub(crate) fn emit_scalar(&mut self, scalar: Scalar, outputs: &[Reg], inputs: &[Input]) {
        let (step, body) = (self.step(Action::Scalar(scalar), outputs, inputs), &mut self.function.body);
        if !self.named.is_unknown() {
            body.named_variables.insert(body.steps.len(), self.named);
        }
        body.steps.push(step);
    }

    /// Computes into new registers. Nothing else sees them, so this needs no guard.
    pub(crate) fn temporary<const N: usize>(&mut self, scalar: Scalar, inputs: &[Input]) -> [Reg; N] {
        self.unguarded(Action::Scalar(scalar), inputs)
    }

    fn unguarded<const N: usize>(&mut self, action: Action, inputs: &[Input]) -> [Reg; N] {
        let outputs = [(); N].map(|()| self.function.body.register());
        let step = Step { guard: None, ..self.step(action, &outputs, inputs) };
        self.function.body.steps.push(step);
        outputs
    }

    pub(crate) fn negated(&mut self, predicate: Input) -> Reg {
        self.temporary::<1>(Scalar::Bits(Bits::Xor, Type::Pred), &[predicate, Input::Immediate(1)])[0]
    }

    pub(crate) fn carry_flag(&self) -> Reg {
        self.function.carry
    }
}
