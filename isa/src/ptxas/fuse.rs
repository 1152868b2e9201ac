//! `--fmad on`: which multiplications `ptxas` fuses with additions.
//!
//! A `mul` fuses only if that makes it dead, so each of its uses must be an `add` or `sub` that can absorb it. None of
//! these instructions may name a rounding, and all must lie in one basic block, unless a factor is a constant or a
//! parameter. Where both operands of an addition are such products, a first round fuses the products with a single use,
//! and a second round prefers the product with fewer uses:
//!
//! ```text
//! m = a × b;  n = c × d        m = a × b
//! x = m + n              ──▶   x = fma(c, d, m)      n has one use, so it wins x
//! y = m + e                    y = m + e             m has to stay now, so y is not fused
//! ```
//!
//! Packed halves have no first round: their additions choose in program order.

use rustc_hash::FxHashMap;

use super::values::{Definition, Value, ValueNumbering};
use super::{Insertions, ptxas_blocks};
use crate::error::Result;
use crate::float::{Format, Rounding};
use crate::ir::{Action, Body, Input, IrInstruction};
use crate::op::Op;
use crate::scalar::Scalar;
use crate::scalar::float::{Arithmetic, Clamp, Float};
use crate::types::{Space, Type};
use crate::warp::Exchange;

/// An addition that can absorb a product.
#[derive(Clone, Copy)]
struct Use {
    instruction: usize,
    /// The position of the product among the addition's operands.
    side: usize,
    negated: bool,
}

fn float_of(instruction: &IrInstruction) -> Option<Float> {
    if let Some(Scalar::Float(float)) = instruction.scalar() { Some(float) } else { None }
}

/// The instruction as a multiplication that `ptxas` may rewrite.
fn multiplication(instruction: &IrInstruction) -> Option<Float> {
    float_of(instruction)
        .filter(|float| (float.op, float.rounding, float.clamp) == (Arithmetic::Mul, None, Clamp::None))
}

/// If instruction `index` is a rewritable multiplication by a constant: the multiplication, the position of its other
/// operand, and the constant.
pub(super) fn scaling(body: &Body, values: &ValueNumbering, index: usize) -> Option<(Float, usize, f64)> {
    by_constant(multiplication(&body.instructions[index]).filter(|float| !float.ty.is_packed())?, values, index)
}

fn by_constant(multiply: Float, values: &ValueNumbering, index: usize) -> Option<(Float, usize, f64)> {
    (0..2).find_map(|side| Some((multiply, side, constant(multiply.ty, values, index, 1 - side)?)))
}

/// The value of operand `side` of instruction `index`, if it is a constant. The operands have the float type `ty`.
pub(super) fn constant(ty: Type, values: &ValueNumbering, index: usize, side: usize) -> Option<f64> {
    let row = |row| values.as_constant(values.input(index, side * ty.rows() + row));
    let bits = (0..ty.rows()).try_rfold(0, |bits, i| Some(bits << 32 | u64::from(row(i)?)))?;
    Some(f64::from_bits(Format::F64.encode(ty.format()?.decode(ty.integer(bits) as u64), Rounding::Nearest)))
}

struct FusionAnalysis<'a> {
    body: &'a Body,
    values: &'a ValueNumbering,
    /// The instructions that read each value, other than copies. `None` stands for a use in a phi function.
    readers: FxHashMap<Value, Vec<Option<usize>>>,
    /// For each instruction, the basic block in which `ptxas` has it.
    ptxas_blocks: Vec<usize>,
}

impl<'a> FusionAnalysis<'a> {
    fn new(body: &'a Body, values: &'a ValueNumbering) -> Self {
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        let needed = values.needed(body);
        // A shuffle whose result is not used stays only as a synchronisation.
        let is_unused_shuffle = |index: usize, instruction: &IrInstruction| {
            matches!(instruction.op(), Some(Op::Exchange(Exchange::Shuffle(_))))
                && (0..instruction.outputs.len()).all(|row| !needed[values.output(index, row).0])
        };
        let reads = |&(index, instruction): &(usize, &IrInstruction)| {
            instruction.scalar() != Some(Scalar::COPY) && !is_unused_shuffle(index, instruction)
        };
        for (index, instruction) in body.instructions.iter().enumerate().filter(reads) {
            for row in 0..instruction.inputs.len() {
                readers.entry(values.input(index, row)).or_default().push(Some(index));
            }
        }
        for (value, definition) in values.definitions.iter().enumerate() {
            if let Definition::Phi(inputs) = definition
                && needed[value]
                && values.leader(Value(value)) == Value(value)
            {
                for &input in inputs {
                    readers.entry(values.leader(input)).or_default().push(None);
                }
            }
        }

        Self { body, values, readers, ptxas_blocks: ptxas_blocks(body, &values.cfg) }
    }

    /// Each instruction that reads the result of instruction `index`, with the position of that operand. The result is
    /// `None` if any use is not a whole operand.
    fn uses_as_operand(&self, index: usize) -> Option<Vec<(usize, usize)>> {
        let rows = self.body.instructions[index].outputs.len();
        let readers = |row| self.readers.get(&self.values.output(index, row)).map_or(&[][..], Vec::as_slice);
        let as_operand = |&reader: &Option<usize>| {
            let reader = reader?;
            let sides = self.body.instructions[reader].inputs.len() / rows;
            let is_result = |side: &usize| {
                (0..rows).all(|row| self.values.input(reader, side * rows + row) == self.values.output(index, row))
            };
            Some((reader, (0..sides).find(is_result)?))
        };
        readers(0).iter().map(as_operand).collect::<Option<_>>().filter(|_| readers(0) == readers(rows - 1))
    }

    /// The uses of a product, seen through negations, if it can be fused into all of them.
    fn uses(&self, index: usize) -> Option<Vec<Use>> {
        let multiply = multiplication(&self.body.instructions[index]).filter(|_| self.sign_change(index).is_none())?;
        let factors = 0..self.body.instructions[index].inputs.len();
        let may_cross_blocks =
            factors.step_by(multiply.ty.rows()).any(|row| self.needs_no_register(self.values.input(index, row)));
        let is_square = self.values.input(index, 0) == self.values.input(index, multiply.ty.rows());
        let mut uses = Vec::new();
        let mut pending = vec![(index, false)];
        let mut flushed = false;
        while let Some((from, negated)) = pending.pop() {
            for (instruction, side) in self.uses_as_operand(from)? {
                let float = float_of(&self.body.instructions[instruction]).filter(|float| float.ty == multiply.ty)?;
                // The `abs` of a square changes nothing.
                let is_redundant_abs = float.op == Arithmetic::Abs && is_square && !negated;
                let sign_change = self.sign_change(instruction).or(is_redundant_abs.then_some(false));
                match float.op {
                    _ if sign_change.is_some() && (multiply.ftz || !float.ftz) => {
                        flushed |= float.ftz;
                        pending.push((instruction, negated != (sign_change == Some(true))));
                    }
                    Arithmetic::Add | Arithmetic::Sub
                        if float.rounding.is_none()
                            && float.ftz == multiply.ftz
                            && (may_cross_blocks || self.ptxas_blocks[instruction] == self.ptxas_blocks[index]) =>
                    {
                        uses.push(Use { instruction, side, negated });
                    }
                    _ => return None,
                }
            }
        }
        uses.sort_by_key(|usage| usage.instruction);
        // A negation that flushes starts as an instruction of its own, so it is absorbed only by a single use in the
        // same basic block.
        let is_single_local_use =
            matches!(uses[..], [only] if self.ptxas_blocks[only.instruction] == self.ptxas_blocks[index]);
        let has_distinct_users = uses.is_sorted_by(|a, b| a.instruction < b.instruction);
        (!uses.is_empty() && has_distinct_users && (is_single_local_use || !flushed)).then_some(uses)
    }

    /// For a `neg` or a multiplication by ±1, which becomes a modifier of the next instruction: whether it negates.
    fn sign_change(&self, index: usize) -> Option<bool> {
        match float_of(&self.body.instructions[index])? {
            Float { op: Arithmetic::Neg, ty, .. } => (ty != Type::Bf16x2).then_some(true),
            _ => scaling(self.body, self.values, index)
                .filter(|(.., factor)| factor.abs() == 1.0)
                .map(|(.., factor)| factor < 0.0),
        }
    }

    /// Whether the machine code has the value as an immediate, or reads it straight from a constant bank.
    fn needs_no_register(&self, value: Value) -> bool {
        self.values.as_constant(value).is_some()
            || self.values.defining_output(value).is_some_and(|(instruction, _)| {
                let Some(Op::Load(access)) = self.body.instructions[instruction].op() else { return false };
                matches!(access.address.space, Space::Param | Space::Const)
                    && self.values.as_constant(self.values.input(instruction, 0)).is_some()
            })
    }

    /// The fusions that `ptxas` makes, each as the index of the multiplication and its use.
    fn choose(&self) -> Vec<(usize, Use)> {
        let products: Vec<_> =
            (0..self.body.instructions.len()).filter_map(|index| Some((index, self.uses(index)?))).collect();
        let mut candidates = Vec::new();
        for (product, (_, uses)) in products.iter().enumerate() {
            candidates.extend(uses.iter().map(|&usage| (product, usage)));
        }
        candidates.sort_by_key(|&(product, usage)| {
            let count = products[product].1.len();
            let is_packed =
                float_of(&self.body.instructions[usage.instruction]).is_some_and(|float| float.ty.is_packed());
            (count > 1 && !is_packed, usage.instruction, count, usage.side)
        });
        let mut competitors = FxHashMap::<usize, Vec<usize>>::default();
        for &(product, usage) in &candidates {
            competitors.entry(usage.instruction).or_default().push(product);
        }

        let mut is_kept = vec![false; products.len()];
        let mut chosen = Vec::new();
        for (product, usage) in candidates {
            if !is_kept[product]
                && let Some(competitors) = competitors.remove(&usage.instruction)
            {
                for competitor in competitors {
                    is_kept[competitor] |= competitor != product;
                }
                chosen.push((products[product].0, usage));
            }
        }
        chosen
    }

    /// The factor of a product that is ±2 times the addition's other operand. `ptxas` turns `2x − x` into `x`, even for
    /// −0 and ∞.
    fn doubling(&self, product: usize, usage: Use) -> Option<f64> {
        let (multiply, side, factor) = scaling(self.body, self.values, product)?;
        let rows = multiply.ty.rows();
        let is_same = |row| {
            self.values.input(product, side * rows + row)
                == self.values.input(usage.instruction, (1 - usage.side) * rows + row)
        };
        (factor.abs() == 2.0 && (0..rows).all(is_same)).then_some(factor)
    }

    /// The inner multiplication and k, if instruction `index` computes `(a × b) × 2^k` for k from −3 to 3. The machine
    /// code has one instruction for both, with the `.ftz` and `.sat` of the outer multiplication.
    fn scaled(&self, index: usize) -> Option<(usize, i32)> {
        let can_absorb = |outer: &Float| {
            (outer.op, outer.ty, outer.rounding.unwrap_or_default()) == (Arithmetic::Mul, Type::F32, Rounding::Nearest)
        };
        let (_, side, factor) =
            by_constant(float_of(&self.body.instructions[index]).filter(can_absorb)?, self.values, index)?;
        let scale = [-3, -2, -1, 1, 2, 3].into_iter().find(|&scale| 2f64.powi(scale) == factor)?;
        let (inner, _) = self.values.defining_output(self.values.input(index, side))?;
        let fits = multiplication(&self.body.instructions[inner]).is_some_and(|float| float.ty == Type::F32);
        (fits && self.uses_as_operand(inner)?.len() == 1).then_some((inner, scale))
    }
}

/// An instruction that computes ±`operand`, with the `.ftz` and `.sat` of the addition `instruction`.
fn signed_copy(instruction: &IrInstruction, operand: &[Input], negative: bool) -> IrInstruction {
    let Some((float, format)) = float_of(instruction).and_then(|float| Some((float, float.ty.format()?))) else {
        return instruction.clone();
    };
    let unit = format.one() | if negative { format.sign() } else { 0 };
    let factor = [unit as u32, (unit >> 32) as u32].map(Input::Immediate);
    let multiply = Float { op: Arithmetic::Mul, rounding: Some(Rounding::Nearest), ..float };
    instruction.with_computation(
        Scalar::Float(multiply),
        &instruction.outputs,
        &[operand, &factor[..operand.len()]].concat(),
    )
}

/// Implements `--fmad off` by giving every addition and multiplication an explicit rounding.
pub(super) fn forbid(body: &mut Body) {
    for instruction in &mut body.instructions {
        if let Action::Scalar(Scalar::Float(float)) = &mut instruction.action
            && matches!(float.op, Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul)
        {
            float.rounding.get_or_insert(Rounding::Nearest);
        }
    }
}

/// Returns the number of instructions that absorbed a multiplication.
pub(super) fn fuse(body: &mut Body) -> Result<u32> {
    if !body.instructions.iter().any(|instruction| multiplication(instruction).is_some()) {
        return Ok(0);
    }
    let values = ValueNumbering::of(body)?;
    let analysis = FusionAnalysis::new(body, &values);
    let chosen = analysis.choose();
    let mut is_rewritten = vec![false; body.instructions.len()];
    for &(product, _) in &chosen {
        is_rewritten[product] = true;
    }
    let mut scaled = Vec::new();
    for index in 0..body.instructions.len() {
        if let Some((inner, scale)) =
            analysis.scaled(index).filter(|&(inner, _)| !is_rewritten[index] && !is_rewritten[inner])
        {
            is_rewritten[index] = true;
            scaled.push((inner, index, scale));
        }
    }

    let doubling =
        |&(product, usage): &(usize, Use)| Some(((product, usage.instruction), analysis.doubling(product, usage)?));
    let doublings: FxHashMap<_, _> = chosen.iter().filter_map(doubling).collect();

    let mut insertions = Insertions::default();
    let mut replace = |body: &mut Body, product: usize, index: usize, op: Arithmetic, addend: &[_]| {
        let factors = insertions.inputs(body, &values, product);
        let instruction = &body.instructions[index];
        let float =
            float_of(instruction).map(|float| Scalar::Float(Float { op, rounding: Some(Rounding::Nearest), ..float }));
        body.instructions[index] = instruction.with_computation(
            float.unwrap_or(Scalar::COPY),
            &instruction.outputs,
            &[&factors[..], addend].concat(),
        );
    };
    for &(product, Use { instruction: index, side, negated }) in &chosen {
        let instruction = body.instructions[index].clone();
        let subtracts = float_of(&instruction).is_some_and(|float| float.op == Arithmetic::Sub);
        let rows = instruction.outputs.len();
        let negate_product = negated != (subtracts && side == 1);
        let negate_addend = subtracts && side == 0;
        let addend = &instruction.inputs[(1 - side) * rows..][..rows];
        if let Some(&factor) = doublings.get(&(product, index))
            && ((factor < 0.0) != negate_product) != negate_addend
        {
            body.instructions[index] = signed_copy(&instruction, addend, !negate_addend);
        } else {
            replace(body, product, index, Arithmetic::Fma { negate_product, negate_addend }, addend);
        }
    }
    for &(inner, index, scale) in &scaled {
        replace(body, inner, index, Arithmetic::ScaledMul { scale }, &[]);
    }
    insertions.insert(body);

    body.retain(&ValueNumbering::of(body)?.needed_instructions(body));
    Ok((chosen.len() + scaled.len()) as u32)
}
