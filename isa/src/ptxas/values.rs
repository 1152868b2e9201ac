//! Which value each operand has: static single assignment as a table beside the code, with copies seen through and
//! constants worked out.

use rustc_hash::FxHashMap;

use super::flow::Flow;
use super::{constants, is_subroutine};
use crate::error::Result;
use crate::ir::{Body, Input, Reg, Rows, Step};
use crate::op::Op;
use crate::scalar::Scalar;
use crate::scalar::approximate::Function;
use crate::scalar::convert::Convert;
use crate::scalar::moves::Move;
use crate::warp::Exchange;

/// Values are numbered so that only a merge refers to later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Value(pub(super) usize);

pub(super) enum Source {
    Undefined,
    Constant(u32),
    Output {
        step: usize,
        row: usize,
    },
    /// One of these, by the way that a lane came.
    Merge(Vec<Value>),
}

pub(super) struct Values {
    pub(super) flow: Flow,
    pub(super) sources: Vec<Source>,
    /// For each step: what its input registers hold, then its guard.
    pub(super) reads: Vec<Rows<Value>>,
    first_output: Vec<Value>,
    /// For each value, an earlier one or a constant that equals it, or else itself.
    same: Vec<Value>,
    constants: FxHashMap<u32, Value>,
    written_once: Vec<bool>,
}

/// Sweeps that see through merges in loops. More would find nothing in real code.
const MAX_SWEEPS: usize = 6;

impl Values {
    pub(super) fn of(body: &Body) -> Result<Self> {
        let flow = Flow::of(body);
        let live = flow.live_in(body)?;
        let mut writes = vec![0usize; body.registers as usize];
        body.steps.iter().flat_map(|step| &step.outputs).for_each(|reg| writes[reg.index()] += 1);
        live[0].iter().for_each(|reg| writes[reg.index()] += 2);
        let mut values = Self {
            sources: vec![Source::Undefined],
            reads: vec![Rows::new(); body.steps.len()],
            first_output: vec![Value(0); body.steps.len()],
            same: vec![Value(0)],
            constants: FxHashMap::default(),
            written_once: writes.into_iter().map(|writes| writes == 1).collect(),
            flow,
        };
        values.number(body, live);
        for _ in 0..MAX_SWEEPS {
            if !values.simplify(body) {
                break;
            }
        }
        Ok(values)
    }

    fn add(&mut self, source: Source) -> Value {
        self.sources.push(source);
        self.same.push(Value(self.same.len()));
        Value(self.same.len() - 1)
    }

    fn constant(&mut self, bits: u32) -> Value {
        self.constants.get(&bits).copied().unwrap_or_else(|| {
            let value = self.add(Source::Constant(bits));
            self.constants.insert(bits, value);
            value
        })
    }

    fn number(&mut self, body: &Body, mut live: Vec<Vec<Reg>>) {
        live.iter_mut().for_each(|regs| regs.retain(|&reg| !self.is_written_once(reg)));
        let mut current = vec![Value(0); body.registers as usize];
        let (mut first_merge, mut arrivals) = (vec![0; live.len()], Vec::new());
        for block in self.flow.order.clone() {
            first_merge[block] = self.sources.len();
            for reg in &live[block] {
                current[reg.index()] = self.add(Source::Merge(if block == 0 { vec![Value(0)] } else { Vec::new() }));
            }
            for index in self.flow.blocks[block].steps.clone() {
                let step = &body.steps[index];
                let reads =
                    step.inputs.iter().copied().chain(step.guard.map(|guard| guard.0.into())).map(
                        |input| match input {
                            Input::Reg(reg) => current[reg.index()],
                            Input::Immediate(bits) => self.constant(bits),
                        },
                    );
                (self.reads[index], self.first_output[index]) = (reads.collect(), Value(self.sources.len()));
                let results: Rows<_> =
                    (0..step.outputs.len()).map(|row| self.add(Source::Output { step: index, row })).collect();
                for (reg, result) in step.outputs.iter().zip(results) {
                    let before = current[reg.index()];
                    current[reg.index()] =
                        if step.guard.is_some() { self.add(Source::Merge(vec![result, before])) } else { result };
                }
            }
            for &to in &self.flow.blocks[block].successors {
                arrivals
                    .extend(live[to].iter().enumerate().map(|(position, reg)| (to, position, current[reg.index()])));
            }
        }
        for (block, position, value) in arrivals {
            if let Source::Merge(inputs) = &mut self.sources[first_merge[block] + position] {
                inputs.push(value);
            }
        }
    }

    /// One sweep. True if a merge was seen through, which can lead to more.
    fn simplify(&mut self, body: &Body) -> bool {
        let mut changed = false;
        for value in (0..self.sources.len()).map(Value) {
            let equal = match &self.sources[value.0] {
                _ if self.same[value.0] != value => Some(self.root(value)),
                Source::Merge(inputs) => {
                    let mut others = inputs.iter().map(|&input| self.root(input)).filter(|&input| input != value);
                    let only = others.next().filter(|&first| others.all(|other| other == first));
                    changed |= only.is_some();
                    only
                }
                &Source::Output { step, row } => self.equal(body, step, row),
                _ => None,
            };
            self.same[value.0] = equal.unwrap_or(value);
        }
        changed
    }

    /// A simpler value that an output equals.
    fn equal(&mut self, body: &Body, index: usize, row: usize) -> Option<Value> {
        let step = &body.steps[index];
        let input = |i| self.input(index, i);
        let known = |i| self.as_constant(input(i));
        if let (Some(Op::Exchange(Exchange::Shuffle(_))), 0) = (step.op(), row) {
            // The first input is the member mask.
            return known(1).map(|_| input(1));
        }
        let scalar = step.scalar()?;
        let bits = match scalar {
            Scalar::Move(Move::Copy) => return Some(input(row)),
            Scalar::Convert(Convert::Extend(ty)) if row < ty.bits() as usize / 32 => return Some(input(row)),
            Scalar::Move(Move::Select | Move::SelectF32) => {
                let (a, b, by) = (input(row), input(step.outputs.len() + row), known(step.inputs.len() - 1));
                return by.map(|by| if by != 0 { a } else { b }).or((a == b).then_some(a));
            }
            Scalar::Move(Move::Pack { parts: 2 })
                if self.producer(input(0)).is_some_and(|(from, _)| {
                    body.steps[from].scalar() == Some(Scalar::Move(Move::Unpack { parts: 2 }))
                        && [input(0), input(1)] == [0, 1].map(|row| self.output(from, row))
                }) =>
            {
                return self.producer(input(0)).map(|(from, _)| self.input(from, 0));
            }
            Scalar::Approximate(op) => match (op.function, row) {
                (Function::Divisor { .. }, 0) => match op.scale(f32::from_bits(known(1)?)) {
                    1.0 => return Some(input(0)),
                    scale => (f32::from_bits(known(0)?) * scale).to_bits(),
                },
                _ => op.of_constant(f32::from_bits(known(step.inputs.len() - 1)?))?.to_bits(),
            },
            _ => {
                let inputs = (0..step.inputs.len()).map(known).collect::<Option<Rows<u32>>>()?;
                constants::evaluate(scalar, &inputs, step.outputs.len())?[row]
            }
        };
        Some(self.constant(bits))
    }

    /// The simplest value that equals this one.
    pub(super) fn root(&self, mut value: Value) -> Value {
        while self.same[value.0] != value {
            value = self.same[value.0];
        }
        value
    }

    pub(super) fn input(&self, step: usize, row: usize) -> Value {
        self.root(self.reads[step][row])
    }

    pub(super) fn output(&self, step: usize, row: usize) -> Value {
        Value(self.first_output[step].0 + row)
    }

    pub(super) fn as_constant(&self, value: Value) -> Option<u32> {
        if let Source::Constant(bits) = self.sources[self.root(value).0] { Some(bits) } else { None }
    }

    /// The step and the row that give a value.
    pub(super) fn producer(&self, value: Value) -> Option<(usize, usize)> {
        if let Source::Output { step, row } = self.sources[value.0] { Some((step, row)) } else { None }
    }

    /// Whether the register holds one value wherever it is read.
    pub(super) fn is_written_once(&self, reg: Reg) -> bool {
        self.written_once.get(reg.index()).is_none_or(|&once| once)
    }

    /// Whether each value can reach anything that has an effect.
    pub(super) fn needed(&self, body: &Body) -> Vec<bool> {
        let mut needed = vec![false; self.sources.len()];
        let effects = body.steps.iter().zip(&self.reads).filter(|(step, _)| !is_pure(step));
        let mut pending: Vec<Value> = effects.flat_map(|(_, reads)| reads.iter().copied()).collect();
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut needed[value.0], true) {
                match &self.sources[value.0] {
                    Source::Merge(inputs) => pending.extend(inputs),
                    Source::Output { step, .. } => pending.extend(self.reads[*step].iter().copied()),
                    _ => {}
                }
            }
        }
        needed
    }

    /// For each step, whether it has an effect or computes something that is needed.
    pub(super) fn needed_steps(&self, body: &Body) -> Vec<bool> {
        let needed = self.needed(body);
        let is_kept = |(index, step): (usize, &Step)| {
            !is_pure(step) || (0..step.outputs.len()).any(|row| needed[self.output(index, row).0])
        };
        body.steps.iter().enumerate().map(is_kept).collect()
    }
}

/// `ptxas` calls its own routines even if nothing needs the result, and so they still end a basic block.
fn is_pure(step: &Step) -> bool {
    step.scalar().is_some() && !is_subroutine(step) || matches!(step.op(), Some(Op::Special(_)))
}
