//! Lowering from decoded PTX to a program. It imitates `ptxas` wherever that affects results or bank conflicts.
//!
//! This is a model. Its rules were read off the machine code of `ptxas` 13.0 for sm_90, and `docs/reference/ptxas.md`
//! lists them. Every instruction keeps its PTX line.

mod addresses;
mod allocate;
mod constants;
mod control_flow;
mod effects;
mod fold;
mod fuse;
mod identities;
pub mod listing;
mod merge;
mod provenance;
mod register_index;
mod roles;
mod values;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::control_flow::ControlFlowGraph;
use self::listing::Selector;
pub(crate) use self::provenance::trace_pointers;
use self::values::ValueNumbering;
use crate::error::{Problem, Result};
use crate::ir::{Action, Body, Input, IrInstruction, Reg};
use crate::lanes::{Registers, Row, Slot};
use crate::limits::RAISE_REGISTERS;
use crate::op::{Op, Routine};
use crate::program::{Instruction, Origin, Pc};
use crate::scalar::Scalar;
use crate::scalar::approximate::SpecialFunction;
use crate::scalar::float::Arithmetic;
use crate::scalar::integer::Integer;
use crate::types::Type;

/// How many PTX instructions the model of `ptxas` changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewrites {
    /// Additions, and multiplications by a power of two, that absorbed the multiplication before them.
    pub fused: u32,
    /// Approximate instructions that were folded to constants, and float instructions that were removed.
    pub folded: u32,
    /// Shared-memory accesses that were merged, narrowed, combined or dropped.
    pub merged: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Optimization {
    Off,
    On { fuse: bool },
}

/// A program under construction, to which functions are added one by one.
#[derive(Default)]
pub(crate) struct ProgramBuilder {
    pub(crate) code: Vec<Instruction>,
    pub(crate) registers: Registers,
    pub(crate) rewrites: Rewrites,
    /// See [`Program::output_pointer_offsets`](crate::Program::output_pointer_offsets); one entry for each function.
    pub(crate) output_pointer_offsets: Vec<Option<Vec<u64>>>,
    /// The instruction selector, if a listing is wanted.
    pub(crate) selector: Option<Selector>,
    immediates: FxHashMap<u32, Slot>,
    /// The first of the rows that all [`Routine`]s share, once one needs them.
    routine_rows: Option<u32>,
}

/// The place of a lowered function in the code and in the register file.
pub(crate) struct PlacedFunction {
    pub(crate) entry: Pc,
    pub(crate) slots: Range<usize>,
    pub(crate) unwritten: Vec<Slot>,
}

impl ProgramBuilder {
    /// Optimises a function, allocates its registers and adds it to the program.
    pub(crate) fn lower(&mut self, mut body: Body, optimization: Optimization) -> Result<PlacedFunction> {
        control_flow::simplify(&mut body);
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
        self.output_pointer_offsets.push(effects::output_pointer_offsets(&body));
        self.emit(body)
    }

    fn emit(&mut self, body: Body) -> Result<PlacedFunction> {
        let cfg = ControlFlowGraph::of(&body);
        let max_rows = body.limits.rows();
        let live_in = cfg.live_in(&body)?;
        if let Some(selector) = &mut self.selector {
            selector.add_function(&body, &cfg, &live_in);
        }
        let (slots, count) = allocate::allocate(&body, &cfg, &live_in);
        let own_slots = self.registers.0.len()..self.registers.0.len() + count;
        self.registers.0.resize(own_slots.end.min(max_rows + 1), Row::ZERO);
        let slot = |reg: Reg| Slot(own_slots.start as u32 + slots[reg.index()]);

        let entry = Pc(self.code.len() as u32);
        let mut next = entry;
        let pcs: Vec<Pc> = body
            .instructions
            .iter()
            .map(|instruction| {
                let pc = next;
                next.0 += match instruction.op().map_or(0, |op| op.routine().len() as u32) {
                    0 => u32::from(!matches!(instruction.action, Action::Label(_))),
                    steps => 2 + steps,
                };
                pc
            })
            .collect();
        let start_of = |block: usize| pcs[cfg.blocks[block].instructions.start];
        let reconvergence_points = cfg.reconvergence_points(&body);

        for (index, instruction) in body.instructions.into_iter().enumerate() {
            let op = match instruction.action {
                Action::Label(_) => continue,
                Action::Scalar(scalar) => Op::Compute(scalar.compute(instruction.outputs.len())),
                Action::Op(op) => op,
                Action::Branch(labels) => Op::Branch {
                    targets: labels.iter().map(|&label| start_of(cfg.block_at(label))).collect(),
                    join: reconvergence_points[cfg.block_of[index]].map(start_of),
                },
            };
            let inputs = instruction.inputs.iter().map(|&input| match input {
                Input::Reg(reg) => slot(reg),
                Input::Immediate(value) => self.immediate(value),
            });
            let inputs = inputs.collect();
            let outputs = instruction.outputs.into_iter().map(slot).collect();
            let guard = instruction.guard.map(|(reg, negated)| (slot(reg), negated));
            let routine = op.routine().to_vec();
            self.code.push(Instruction { op, guard, outputs, inputs, origin: instruction.origin });
            if !routine.is_empty() {
                self.emit_routine(routine, instruction.origin);
            }
            if self.registers.0.len() > max_rows {
                return Err(Problem::new(
                    body.line,
                    format!("the kernel needs more than {max_rows} registers and constants at once"),
                )
                .with_help(RAISE_REGISTERS));
            }
        }
        Ok(PlacedFunction { entry, unwritten: live_in[0].iter().map(|&reg| slot(reg)).collect(), slots: own_slots })
    }

    /// Adds a jump, and the instructions that it goes past.
    fn emit_routine(&mut self, routine: Vec<IrInstruction>, origin: Origin) {
        let rows = &mut self.registers.0;
        let first = *self.routine_rows.get_or_insert_with(|| {
            rows.extend([Row::ZERO; Routine::ROWS as usize]);
            rows.len() as u32 - Routine::ROWS
        });
        let op = Op::Branch { targets: [Pc((self.code.len() + 1 + routine.len()) as u32)][..].into(), join: None };
        self.code.push(Instruction {
            op,
            guard: None,
            outputs: Default::default(),
            inputs: Default::default(),
            origin,
        });
        for IrInstruction { action, outputs, inputs, .. } in routine {
            let op = match action {
                Action::Scalar(scalar) => Op::Compute(scalar.compute(outputs.len())),
                Action::Op(op) => op,
                Action::Label(_) | Action::Branch(_) => {
                    unreachable!("the machine takes a routine's steps in its own order")
                }
            };
            let inputs = inputs.iter().map(|&input| match input {
                Input::Reg(reg) => Slot(first + reg.0),
                Input::Immediate(value) => self.immediate(value),
            });
            let inputs = inputs.collect();
            let outputs = outputs.iter().map(|reg| Slot(first + reg.0)).collect();
            self.code.push(Instruction { op, guard: None, outputs, inputs, origin });
        }
    }

    fn immediate(&mut self, value: u32) -> Slot {
        *self.immediates.entry(value).or_insert_with(|| {
            self.registers.0.push(Row::splat(value));
            Slot(self.registers.0.len() as u32 - 1)
        })
    }
}

/// Whether `ptxas` makes the instruction a call to a routine of its own.
fn is_subroutine(instruction: &IrInstruction) -> bool {
    match instruction.scalar() {
        Some(Scalar::Float(float)) => matches!(float.op, Arithmetic::Div | Arithmetic::Rcp | Arithmetic::Sqrt),
        Some(Scalar::Integer(Integer::Div | Integer::Rem, ty)) => ty.bits() != 32,
        Some(Scalar::Approximate(op)) => (op.function, op.ty, op.ftz) == (SpecialFunction::Rsqrt, Type::F64, false),
        _ => matches!(instruction.op(), Some(Op::Call(_))),
    }
}

/// Whether `ptxas` ends a basic block at the instruction, although the PTX goes straight on.
fn splits_block(instruction: &IrInstruction) -> bool {
    is_subroutine(instruction)
        || instruction.op().is_some_and(|op| instruction.guard.is_some() || matches!(op, Op::Fence(_)))
}

/// For each instruction, a number that identifies the basic block in which `ptxas` has it.
fn ptxas_blocks(body: &Body, cfg: &ControlFlowGraph) -> Vec<usize> {
    let blocks = &cfg.blocks;
    let mut ptxas_blocks = vec![0; body.instructions.len()];
    for block in cfg.reverse_postorder.iter().map(|&block| &blocks[block]) {
        let mut ptxas_block = match block.predecessors[..] {
            [only] if blocks[only].successors.len() == 1 && block.instructions.start > 0 => {
                ptxas_blocks[blocks[only].instructions.end - 1]
            }
            _ => block.instructions.start,
        };
        for index in block.instructions.clone() {
            if splits_block(&body.instructions[index]) {
                ptxas_block = index;
            }
            ptxas_blocks[index] = ptxas_block;
        }
    }
    ptxas_blocks
}

/// Instructions that a pass wants to insert. They wait here until the pass ends, so that indices stay valid.
#[derive(Default)]
struct Insertions {
    /// For an instruction, a copy that saves its inputs for a later use, when their registers may have been
    /// overwritten.
    copies: FxHashMap<usize, IrInstruction>,
    /// For an instruction, any other instructions that go before it.
    others: FxHashMap<usize, Vec<IrInstruction>>,
}

impl Insertions {
    /// Operands that keep the values which the inputs of instruction `index` have when it runs.
    fn inputs(&mut self, body: &mut Body, values: &ValueNumbering, index: usize) -> Vec<Input> {
        let instruction = body.instructions[index].clone();
        if instruction.inputs.iter().filter_map(|input| input.reg()).all(|reg| values.is_written_once(reg)) {
            return instruction.inputs.to_vec();
        }
        let copy = self.copies.entry(index).or_insert_with(|| {
            let copies: Vec<Reg> = instruction.inputs.iter().map(|_| body.new_register()).collect();
            instruction.with_computation(Scalar::COPY, &copies, &instruction.inputs)
        });
        copy.outputs.iter().map(|&reg| reg.into()).collect()
    }

    /// Queues `instruction` to run just before instruction `index`.
    fn before(&mut self, index: usize, instruction: IrInstruction) {
        self.others.entry(index).or_default().push(instruction);
    }

    fn insert(mut self, body: &mut Body) {
        let instructions = std::mem::take(&mut body.instructions).into_iter().enumerate();
        let mut added =
            |index| self.copies.remove(&index).into_iter().chain(self.others.remove(&index).unwrap_or_default());
        body.instructions = instructions.flat_map(|(index, instruction)| added(index).chain([instruction])).collect();
    }
}
