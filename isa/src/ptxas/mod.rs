//! From decoded PTX to a program, doing what `ptxas` does where that shows in the bits or in the banks.
//!
//! This is a model. Its rules were read off the machine code of `ptxas` 13.0 for sm_90, and `docs/ptxas.md` lists
//! them. Every step keeps its PTX line.

mod addresses;
mod allocate;
mod constants;
mod effects;
mod flow;
mod fold;
mod fuse;
mod identities;
pub mod listing;
mod merge;
mod provenance;
mod roles;
mod values;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::flow::Flow;
use self::listing::Selector;
pub(crate) use self::provenance::find_roots;
use self::values::Values;
use crate::error::{Problem, Result};
use crate::ir::{Action, Body, Input, Reg, Step};
use crate::lanes::{Registers, Row, Slot};
use crate::limits::RAISE_REGISTERS;
use crate::op::Op;
use crate::program::{Instruction, Pc};
use crate::scalar::Scalar;
use crate::scalar::approximate::Function;
use crate::scalar::float::Arithmetic;
use crate::scalar::integer::Integer;
use crate::types::Type;

/// How many PTX instructions the model of `ptxas` changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewrites {
    /// Additions, and multiplications by a power of two, that took in the multiplication before them.
    pub fused: u32,
    /// Approximate instructions that were worked out beforehand, and float instructions that were dropped.
    pub folded: u32,
    /// Shared-memory accesses that were merged, narrowed, combined or dropped.
    pub merged: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Optimization {
    Off,
    On { fuse: bool },
}

/// Collects the functions of a program.
#[derive(Default)]
pub(crate) struct Assembler {
    pub(crate) code: Vec<Instruction>,
    pub(crate) registers: Registers,
    pub(crate) rewrites: Rewrites,
    /// See [`Program::written_through`](crate::Program::written_through); one entry for each function.
    pub(crate) written_through: Vec<Option<Vec<u64>>>,
    /// It selects the likely machine code, if a listing is wanted.
    pub(crate) selector: Option<Selector>,
    immediates: FxHashMap<u32, Slot>,
}

/// Where a function has been put.
pub(crate) struct Placed {
    pub(crate) entry: Pc,
    pub(crate) slots: Range<usize>,
    pub(crate) unwritten: Vec<Slot>,
}

impl Assembler {
    /// Adds a function.
    pub(crate) fn lower(&mut self, mut body: Body, optimization: Optimization) -> Result<Placed> {
        flow::tidy(&mut body);
        if let Optimization::On { fuse } = optimization {
            if !fuse {
                fuse::forbid(&mut body);
            }
            self.rewrites.folded += fold::fold(&mut body)?;
            self.rewrites.fused += fuse::fuse(&mut body)?;
            self.rewrites.merged += merge::merge(&mut body)?;
        }
        effects::drop_unused_results(&mut body);
        roles::assign_roles(&mut body);
        self.written_through.push(effects::written_through(&body));
        self.emit(body)
    }

    fn emit(&mut self, body: Body) -> Result<Placed> {
        let (flow, max_rows) = (Flow::of(&body), body.limits.rows());
        let live_in = flow.live_in(&body)?;
        self.selector.iter_mut().for_each(|selector| selector.add_function(&body, &flow, &live_in));
        let (slots, count) = allocate::allocate(&body, &flow, &live_in);
        let own = self.registers.0.len()..self.registers.0.len() + count;
        self.registers.0.resize(own.end.min(max_rows + 1), Row::ZERO);
        let slot = |reg: Reg| Slot(own.start as u32 + slots[reg.index()]);

        let entry = Pc(self.code.len() as u32);
        let mut next = entry;
        let pcs: Vec<Pc> = body
            .steps
            .iter()
            .map(|step| {
                let pc = next;
                next.0 += u32::from(!matches!(step.action, Action::Label(_)));
                pc
            })
            .collect();
        let start_of = |block: usize| pcs[flow.blocks[block].steps.start];
        let joins = flow.joins(&body);

        for (index, step) in body.steps.into_iter().enumerate() {
            let op = match step.action {
                Action::Label(_) => continue,
                Action::Scalar(scalar) => Op::Compute(scalar.compute(step.outputs.len())),
                Action::Op(op) => op,
                Action::Branch(labels) => Op::Branch {
                    targets: labels.iter().map(|&label| start_of(flow.block_at(label))).collect(),
                    join: joins[flow.block_of[index]].map(start_of),
                },
            };
            let inputs = step.inputs.iter().map(|&input| match input {
                Input::Reg(reg) => slot(reg),
                Input::Immediate(value) => self.immediate(value),
            });
            let (inputs, outputs) = (inputs.collect(), step.outputs.into_iter().map(slot).collect());
            let guard = step.guard.map(|(reg, negated)| (slot(reg), negated));
            self.code.push(Instruction { op, guard, outputs, inputs, origin: step.origin });
            if self.registers.0.len() > max_rows {
                return Err(Problem::new(
                    body.line,
                    format!("the kernel needs more than {max_rows} registers and constants at once"),
                )
                .with_help(RAISE_REGISTERS));
            }
        }
        Ok(Placed { entry, unwritten: live_in[0].iter().map(|&reg| slot(reg)).collect(), slots: own })
    }

    fn immediate(&mut self, value: u32) -> Slot {
        *self.immediates.entry(value).or_insert_with(|| {
            self.registers.0.push(Row::splat(value));
            Slot(self.registers.0.len() as u32 - 1)
        })
    }
}

/// Whether `ptxas` makes the step a call to a routine of its own.
fn is_subroutine(step: &Step) -> bool {
    match step.scalar() {
        Some(Scalar::Float(float)) => matches!(float.op, Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt),
        Some(Scalar::Integer(Integer::Div | Integer::Rem, ty)) => ty.bits() != 32,
        Some(Scalar::Approximate(op)) => (op.function, op.ty, op.ftz) == (Function::Rsqrt, Type::F64, false),
        _ => matches!(step.op(), Some(Op::Call(_))),
    }
}

/// Whether `ptxas` ends a basic block at the step, although the PTX goes straight on.
fn splits_block(step: &Step) -> bool {
    is_subroutine(step) || step.op().is_some_and(|op| step.guard.is_some() || matches!(op, Op::Fence(_)))
}

/// For each step, a number that it shares with the steps of its basic block, as `ptxas` has them.
fn regions(body: &Body, flow: &Flow) -> Vec<usize> {
    let (blocks, mut regions) = (&flow.blocks, vec![0; body.steps.len()]);
    for block in flow.order.iter().map(|&block| &blocks[block]) {
        let mut region = match block.predecessors[..] {
            [only] if blocks[only].successors.len() == 1 && block.steps.start > 0 => {
                regions[blocks[only].steps.end - 1]
            }
            _ => block.steps.start,
        };
        for index in block.steps.clone() {
            region = if splits_block(&body.steps[index]) { index } else { region };
            regions[index] = region;
        }
    }
    regions
}

/// Copies of operands that are to be used later than their own step, when their registers may have changed.
#[derive(Default)]
struct Pins {
    copies: FxHashMap<usize, Step>,
    others: FxHashMap<usize, Vec<Step>>,
}

impl Pins {
    /// The inputs of step `index`, as they are when it runs.
    fn inputs(&mut self, body: &mut Body, values: &Values, index: usize) -> Vec<Input> {
        let step = body.steps[index].clone();
        if step.inputs.iter().filter_map(|input| input.reg()).all(|reg| values.is_written_once(reg)) {
            return step.inputs.to_vec();
        }
        let copy = self.copies.entry(index).or_insert_with(|| {
            let copies: Vec<Reg> = step.inputs.iter().map(|_| body.register()).collect();
            step.computing(Scalar::COPY, &copies, &step.inputs)
        });
        copy.outputs.iter().map(|&reg| reg.into()).collect()
    }

    /// Another step that reads the inputs of step `index` as they are when it runs.
    fn before(&mut self, index: usize, step: Step) {
        self.others.entry(index).or_default().push(step);
    }

    fn insert(mut self, body: &mut Body) {
        let steps = std::mem::take(&mut body.steps).into_iter().enumerate();
        let mut added =
            |index| self.copies.remove(&index).into_iter().chain(self.others.remove(&index).unwrap_or_default());
        body.steps = steps.flat_map(|(index, step)| added(index).chain([step])).collect();
    }
}
