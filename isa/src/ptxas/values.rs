//! Value numbering: static single assignment form as a table beside the code, with copies propagated and constants
//! folded. Equal values form a class, whose simplest member is its *leader*.
//!
//! ```text
//!       mov.u32 %r1, 4           v1, whose leader is the constant 4
//!       add.s32 %r2, %r1, %r1    v2, whose leader is the constant 8
//!   @%p mov.u32 %r2, %r9         v3, whose leader is the value of %r9; then %r2 holds v4 = phi(v3, v2)
//! ```

use rustc_hash::FxHashMap;

use super::control_flow::ControlFlowGraph;
use super::{constants, is_subroutine};
use crate::error::Result;
use crate::ir::{Body, Input, IrInstruction, Reg, Rows};
use crate::op::Op;
use crate::scalar::Scalar;
use crate::scalar::approximate::SpecialFunction;
use crate::scalar::convert::Convert;
use crate::scalar::moves::Move;
use crate::warp::Exchange;

/// A value number. Only a phi function can refer to a value with a higher number than its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Value(pub(super) usize);

pub(super) enum Definition {
    Undefined,
    Constant(u32),
    Output {
        instruction: usize,
        row: usize,
    },
    /// A phi function: one of these values, depending on the path that a lane took.
    Phi(Vec<Value>),
}

pub(super) struct ValueNumbering {
    pub(super) cfg: ControlFlowGraph,
    pub(super) definitions: Vec<Definition>,
    /// For each instruction, the values of its inputs and then that of its guard.
    pub(super) reads: Vec<Rows<Value>>,
    first_output: Vec<Value>,
    /// For each value, an earlier one or a constant that equals it, or else itself.
    equivalents: Vec<Value>,
    constants: FxHashMap<u32, Value>,
    written_once: Vec<bool>,
}

/// The most sweeps that remove redundant phi functions in loops. More would find nothing in real code.
const MAX_SWEEPS: usize = 6;

impl ValueNumbering {
    pub(super) fn of(body: &Body) -> Result<Self> {
        let cfg = ControlFlowGraph::of(body);
        let live = cfg.live_in(body)?;
        let mut writes = vec![0usize; body.registers as usize];
        for reg in body.instructions.iter().flat_map(|instruction| &instruction.outputs) {
            writes[reg.index()] += 1;
        }
        // A register that is live on entry may be read before its definition, so it never counts as written once.
        for reg in &live[0] {
            writes[reg.index()] += 2;
        }
        let mut values = Self {
            definitions: vec![Definition::Undefined],
            reads: vec![Rows::new(); body.instructions.len()],
            first_output: vec![Value(0); body.instructions.len()],
            equivalents: vec![Value(0)],
            constants: FxHashMap::default(),
            written_once: writes.into_iter().map(|writes| writes == 1).collect(),
            cfg,
        };
        values.number(body, live);
        for _ in 0..MAX_SWEEPS {
            if !values.simplify(body) {
                break;
            }
        }
        Ok(values)
    }

    fn add(&mut self, definition: Definition) -> Value {
        self.definitions.push(definition);
        self.equivalents.push(Value(self.equivalents.len()));
        Value(self.equivalents.len() - 1)
    }

    fn constant(&mut self, bits: u32) -> Value {
        if let Some(&value) = self.constants.get(&bits) {
            return value;
        }
        let value = self.add(Definition::Constant(bits));
        self.constants.insert(bits, value);
        value
    }

    fn number(&mut self, body: &Body, mut live: Vec<Vec<Reg>>) {
        for regs in &mut live {
            regs.retain(|&reg| !self.is_written_once(reg));
        }
        let mut current = vec![Value(0); body.registers as usize];
        let mut first_phi = vec![0; live.len()];
        let mut phi_inputs = Vec::new();
        for block in self.cfg.reverse_postorder.clone() {
            first_phi[block] = self.definitions.len();
            for reg in &live[block] {
                current[reg.index()] = self.add(Definition::Phi(if block == 0 { vec![Value(0)] } else { Vec::new() }));
            }
            for index in self.cfg.blocks[block].instructions.clone() {
                let instruction = &body.instructions[index];
                let guard = instruction.guard.map(|(reg, _)| Input::Reg(reg));
                let reads = instruction.inputs.iter().copied().chain(guard).map(|input| match input {
                    Input::Reg(reg) => current[reg.index()],
                    Input::Immediate(bits) => self.constant(bits),
                });
                self.reads[index] = reads.collect();
                self.first_output[index] = Value(self.definitions.len());
                let results: Rows<_> = (0..instruction.outputs.len())
                    .map(|row| self.add(Definition::Output { instruction: index, row }))
                    .collect();
                for (reg, result) in instruction.outputs.iter().zip(results) {
                    let before = current[reg.index()];
                    current[reg.index()] = if instruction.guard.is_some() {
                        self.add(Definition::Phi(vec![result, before]))
                    } else {
                        result
                    };
                }
            }
            for &to in &self.cfg.blocks[block].successors {
                phi_inputs
                    .extend(live[to].iter().enumerate().map(|(position, reg)| (to, position, current[reg.index()])));
            }
        }
        for (block, position, value) in phi_inputs {
            if let Definition::Phi(inputs) = &mut self.definitions[first_phi[block] + position] {
                inputs.push(value);
            }
        }
    }

    /// Makes one sweep over all values. Returns whether a phi function proved redundant, which can enable more
    /// simplification.
    fn simplify(&mut self, body: &Body) -> bool {
        let mut changed = false;
        for value in (0..self.definitions.len()).map(Value) {
            let equal = match &self.definitions[value.0] {
                _ if self.equivalents[value.0] != value => Some(self.leader(value)),
                Definition::Phi(inputs) => {
                    let mut others = inputs.iter().map(|&input| self.leader(input)).filter(|&input| input != value);
                    let only = others.next().filter(|&first| others.all(|other| other == first));
                    changed |= only.is_some();
                    only
                }
                &Definition::Output { instruction, row } => self.equal(body, instruction, row),
                _ => None,
            };
            self.equivalents[value.0] = equal.unwrap_or(value);
        }
        changed
    }

    /// A simpler value that an output equals.
    fn equal(&mut self, body: &Body, index: usize, row: usize) -> Option<Value> {
        let instruction = &body.instructions[index];
        let input = |i| self.input(index, i);
        let constant_input = |i| self.as_constant(input(i));
        if let (Some(Op::Exchange(Exchange::Shuffle(_))), 0) = (instruction.op(), row) {
            // The first input is the member mask.
            return constant_input(1).map(|_| input(1));
        }
        let scalar = instruction.scalar()?;
        let bits = match scalar {
            Scalar::Move(Move::Copy) => return Some(input(row)),
            Scalar::Convert(Convert::Extend(ty)) if row < ty.bits() as usize / 32 => return Some(input(row)),
            Scalar::Move(Move::Select | Move::SelectF32) => {
                let a = input(row);
                let b = input(instruction.outputs.len() + row);
                let condition = constant_input(instruction.inputs.len() - 1);
                return condition.map(|condition| if condition != 0 { a } else { b }).or((a == b).then_some(a));
            }
            Scalar::Move(Move::Pack { parts: 2 })
                if self.defining_output(input(0)).is_some_and(|(from, _)| {
                    body.instructions[from].scalar() == Some(Scalar::Move(Move::Unpack { parts: 2 }))
                        && [input(0), input(1)] == [0, 1].map(|row| self.output(from, row))
                }) =>
            {
                return self.defining_output(input(0)).map(|(from, _)| self.input(from, 0));
            }
            Scalar::Approximate(op) => match (op.function, row) {
                (SpecialFunction::Divisor { .. }, 0) => match op.scale(f32::from_bits(constant_input(1)?)) {
                    1.0 => return Some(input(0)),
                    scale => (f32::from_bits(constant_input(0)?) * scale).to_bits(),
                },
                _ => op.of_constant(f32::from_bits(constant_input(instruction.inputs.len() - 1)?))?.to_bits(),
            },
            _ => {
                let inputs = (0..instruction.inputs.len()).map(constant_input).collect::<Option<Rows<u32>>>()?;
                constants::evaluate(scalar, &inputs, instruction.outputs.len())?[row]
            }
        };
        Some(self.constant(bits))
    }

    /// The leader of a value: the simplest value that equals it.
    pub(super) fn leader(&self, mut value: Value) -> Value {
        while self.equivalents[value.0] != value {
            value = self.equivalents[value.0];
        }
        value
    }

    pub(super) fn input(&self, instruction: usize, row: usize) -> Value {
        self.leader(self.reads[instruction][row])
    }

    pub(super) fn output(&self, instruction: usize, row: usize) -> Value {
        Value(self.first_output[instruction].0 + row)
    }

    pub(super) fn as_constant(&self, value: Value) -> Option<u32> {
        if let Definition::Constant(bits) = self.definitions[self.leader(value).0] { Some(bits) } else { None }
    }

    /// The instruction and the output row that define a value.
    pub(super) fn defining_output(&self, value: Value) -> Option<(usize, usize)> {
        if let Definition::Output { instruction, row } = self.definitions[value.0] {
            Some((instruction, row))
        } else {
            None
        }
    }

    /// Whether the register holds one value wherever it is read.
    pub(super) fn is_written_once(&self, reg: Reg) -> bool {
        self.written_once.get(reg.index()).is_none_or(|&once| once)
    }

    /// For each value, whether an instruction with a side effect depends on it.
    pub(super) fn needed(&self, body: &Body) -> Vec<bool> {
        let mut needed = vec![false; self.definitions.len()];
        let effects = body.instructions.iter().zip(&self.reads).filter(|(instruction, _)| !is_pure(instruction));
        let mut pending: Vec<Value> = effects.flat_map(|(_, reads)| reads.iter().copied()).collect();
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut needed[value.0], true) {
                match &self.definitions[value.0] {
                    Definition::Phi(inputs) => pending.extend(inputs),
                    Definition::Output { instruction, .. } => pending.extend(self.reads[*instruction].iter().copied()),
                    _ => {}
                }
            }
        }
        needed
    }

    /// For each instruction, whether it has an effect or computes something that is needed.
    pub(super) fn needed_instructions(&self, body: &Body) -> Vec<bool> {
        let needed = self.needed(body);
        let is_kept = |(index, instruction): (usize, &IrInstruction)| {
            !is_pure(instruction) || (0..instruction.outputs.len()).any(|row| needed[self.output(index, row).0])
        };
        body.instructions.iter().enumerate().map(is_kept).collect()
    }
}

/// Whether the instruction can be removed if its results are unused. `ptxas` calls its own subroutines even then, so
/// those still end a basic block.
fn is_pure(instruction: &IrInstruction) -> bool {
    instruction.scalar().is_some() && !is_subroutine(instruction) || matches!(instruction.op(), Some(Op::Special(_)))
}
