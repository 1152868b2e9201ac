//! `--fmad on`: which multiplications `ptxas` fuses with additions.
//!
//! A `mul` fuses only if it then goes away, so every use of it must be an `add` or `sub` that can take it in. None
//! of them may name a rounding, and all must lie in one basic block, unless a factor is a constant or a parameter.
//! Where both operands of an addition are such products, those with one use go first, and then those with fewer:
//!
//! ```text
//! m = a × b;  n = c × d        m = a × b
//! x = m + n              ──▶   x = fma(c, d, m)      n has one use, so it wins x
//! y = m + e                    y = m + e             m has to stay now, so y is not fused
//! ```
//!
//! Packed halves have no such first round: their additions choose in the order of the code.

use rustc_hash::FxHashMap;

use super::values::{Source, Value, Values};
use super::{Pins, regions};
use crate::error::Result;
use crate::float::{Format, Rounding};
use crate::ir::{Action, Body, Input, Step};
use crate::op::Op;
use crate::scalar::Scalar;
use crate::scalar::float::{Arithmetic, Clamp, Float};
use crate::types::{Space, Type};
use crate::warp::Exchange;

/// An addition that can take a product in.
#[derive(Clone, Copy)]
struct Use {
    step: usize,
    /// Which operand the product is.
    side: usize,
    negated: bool,
}

fn float_of(step: &Step) -> Option<Float> {
    if let Some(Scalar::Float(float)) = step.scalar() { Some(float) } else { None }
}

/// The step as a multiplication that `ptxas` may rewrite.
fn multiplication(step: &Step) -> Option<Float> {
    float_of(step).filter(|float| (float.op, float.rounding, float.clamp) == (Arithmetic::Mul, None, Clamp::None))
}

/// For such a multiplication by a constant: it, the side of the other operand, and the constant.
pub(super) fn scaling(body: &Body, values: &Values, index: usize) -> Option<(Float, usize, f64)> {
    by_constant(multiplication(&body.steps[index]).filter(|float| !float.ty.is_packed())?, values, index)
}

fn by_constant(multiply: Float, values: &Values, index: usize) -> Option<(Float, usize, f64)> {
    (0..2).find_map(|side| Some((multiply, side, constant(multiply.ty, values, index, 1 - side)?)))
}

/// An operand of a step on floats of this type, if it is a constant.
pub(super) fn constant(ty: Type, values: &Values, index: usize, side: usize) -> Option<f64> {
    let row = |row| values.as_constant(values.input(index, side * ty.rows() + row));
    let bits = (0..ty.rows()).try_rfold(0, |bits, i| Some(bits << 32 | u64::from(row(i)?)))?;
    Some(f64::from_bits(Format::F64.encode(ty.format()?.decode(ty.integer(bits) as u64), Rounding::Nearest)))
}

struct Analysis<'a> {
    body: &'a Body,
    values: &'a Values,
    /// The steps that read each value, other than copies. `None` stands for a merge with other values.
    readers: FxHashMap<Value, Vec<Option<usize>>>,
    /// For each step, its basic block as `ptxas` has them.
    regions: Vec<usize>,
}

impl<'a> Analysis<'a> {
    fn new(body: &'a Body, values: &'a Values) -> Self {
        let (mut readers, needed) = (FxHashMap::<_, Vec<_>>::default(), values.needed(body));
        // A shuffle whose result is not used stays only as a synchronisation.
        let is_idle = |index: usize, step: &Step| {
            matches!(step.op(), Some(Op::Exchange(Exchange::Shuffle(_))))
                && (0..step.outputs.len()).all(|row| !needed[values.output(index, row).0])
        };
        let reads = |&(index, step): &(usize, &Step)| step.scalar() != Some(Scalar::COPY) && !is_idle(index, step);
        for (index, step) in body.steps.iter().enumerate().filter(reads) {
            (0..step.inputs.len())
                .for_each(|row| readers.entry(values.input(index, row)).or_default().push(Some(index)));
        }
        for (value, source) in values.sources.iter().enumerate() {
            if let Source::Merge(inputs) = source
                && needed[value]
                && values.root(Value(value)) == Value(value)
            {
                inputs.iter().for_each(|&input| readers.entry(values.root(input)).or_default().push(None));
            }
        }

        Self { body, values, readers, regions: regions(body, &values.flow) }
    }

    /// Each step that reads the result of step `index`, with the operand that it is. `None` if it is read otherwise.
    fn operands_from(&self, index: usize) -> Option<Vec<(usize, usize)>> {
        let rows = self.body.steps[index].outputs.len();
        let readers = |row| self.readers.get(&self.values.output(index, row)).map_or(&[][..], Vec::as_slice);
        let as_operand = |&reader: &Option<usize>| {
            let (reader, sides) = (reader?, self.body.steps[reader?].inputs.len() / rows);
            let is_result = |side: &usize| {
                (0..rows).all(|row| self.values.input(reader, side * rows + row) == self.values.output(index, row))
            };
            Some((reader, (0..sides).find(is_result)?))
        };
        readers(0).iter().map(as_operand).collect::<Option<_>>().filter(|_| readers(0) == readers(rows - 1))
    }

    /// The uses of a product, seen through negations, if it can be fused into all of them.
    fn uses(&self, index: usize) -> Option<Vec<Use>> {
        let multiply = multiplication(&self.body.steps[index]).filter(|_| self.sign_change(index).is_none())?;
        let factors = 0..self.body.steps[index].inputs.len();
        let travels =
            factors.step_by(multiply.ty.rows()).any(|row| self.needs_no_register(self.values.input(index, row)));
        let is_square = self.values.input(index, 0) == self.values.input(index, multiply.ty.rows());
        let (mut uses, mut pending, mut flushed) = (Vec::new(), vec![(index, false)], false);
        while let Some((from, negated)) = pending.pop() {
            for (step, side) in self.operands_from(from)? {
                let float = float_of(&self.body.steps[step]).filter(|float| float.ty == multiply.ty)?;
                // A square needs no `abs`.
                let is_idle = float.op == Arithmetic::Abs && is_square && !negated;
                let sign_change = self.sign_change(step).or(is_idle.then_some(false));
                match float.op {
                    _ if sign_change.is_some() && (multiply.ftz || !float.ftz) => {
                        flushed |= float.ftz;
                        pending.push((step, negated != (sign_change == Some(true))));
                    }
                    Arithmetic::Add | Arithmetic::Sub
                        if float.rounding.is_none()
                            && float.ftz == multiply.ftz
                            && (travels || self.regions[step] == self.regions[index]) =>
                    {
                        uses.push(Use { step, side, negated });
                    }
                    _ => return None,
                }
            }
        }
        uses.sort_by_key(|one| one.step);
        // A negation that flushes is an instruction of its own at first, and goes only with a lone use nearby.
        let is_lone = matches!(uses[..], [only] if self.regions[only.step] == self.regions[index]);
        Some(uses).filter(|uses| !uses.is_empty() && uses.is_sorted_by(|a, b| a.step < b.step) && (is_lone || !flushed))
    }

    /// For a `neg` or a multiplication by ±1, which becomes a modifier of the next instruction: whether it negates.
    fn sign_change(&self, index: usize) -> Option<bool> {
        match float_of(&self.body.steps[index])? {
            Float { op: Arithmetic::Neg, ty, .. } => (ty != Type::Bf16x2).then_some(true),
            _ => scaling(self.body, self.values, index)
                .filter(|(.., factor)| factor.abs() == 1.0)
                .map(|(.., factor)| factor < 0.0),
        }
    }

    /// Whether machine code has the value as an immediate, or straight from a constant bank.
    fn needs_no_register(&self, value: Value) -> bool {
        self.values.as_constant(value).is_some()
            || self.values.producer(value).is_some_and(|(step, _)| {
                let Some(Op::Load(access)) = self.body.steps[step].op() else { return false };
                matches!(access.address.space, Space::Param | Space::Const)
                    && self.values.as_constant(self.values.input(step, 0)).is_some()
            })
    }

    /// For each addition that is fused, its multiplication and how it is used.
    fn choose(&self) -> Vec<(usize, Use)> {
        let products: Vec<_> =
            (0..self.body.steps.len()).filter_map(|index| Some((index, self.uses(index)?))).collect();
        let mut offers: Vec<_> =
            products.iter().enumerate().flat_map(|(p, (_, uses))| uses.iter().map(move |&one| (p, one))).collect();
        offers.sort_by_key(|&(product, one)| {
            let (count, is_packed) = (
                products[product].1.len(),
                float_of(&self.body.steps[one.step]).is_some_and(|float| float.ty.is_packed()),
            );
            (count > 1 && !is_packed, one.step, count, one.side)
        });
        let mut rivals = FxHashMap::<usize, Vec<usize>>::default();
        offers.iter().for_each(|&(product, one)| rivals.entry(one.step).or_default().push(product));

        let (mut stays, mut chosen) = (vec![false; products.len()], Vec::new());
        for (product, one) in offers {
            if !stays[product]
                && let Some(rivals) = rivals.remove(&one.step)
            {
                rivals.into_iter().for_each(|rival| stays[rival] |= rival != product);
                chosen.push((products[product].0, one));
            }
        }
        chosen
    }

    /// If the product is ±2 times the addition's other operand: that factor. `2x − x` becomes `x`, even for −0 and ∞.
    fn doubling(&self, product: usize, one: Use) -> Option<f64> {
        let (multiply, side, factor) = scaling(self.body, self.values, product)?;
        let rows = multiply.ty.rows();
        let is_same = |row| {
            self.values.input(product, side * rows + row) == self.values.input(one.step, (1 - one.side) * rows + row)
        };
        (factor.abs() == 2.0 && (0..rows).all(is_same)).then_some(factor)
    }

    /// `(a × b) × 2^k` for k from −3 to 3 is one instruction, with the `.ftz` and `.sat` of the outer multiplication.
    /// Gives the inner one and k.
    fn scaled(&self, index: usize) -> Option<(usize, i32)> {
        let takes_in = |outer: &Float| {
            (outer.op, outer.ty, outer.rounding.unwrap_or_default()) == (Arithmetic::Mul, Type::F32, Rounding::Nearest)
        };
        let (_, side, factor) = by_constant(float_of(&self.body.steps[index]).filter(takes_in)?, self.values, index)?;
        let scale = [-3, -2, -1, 1, 2, 3].into_iter().find(|&scale| 2f64.powi(scale) == factor)?;
        let (inner, _) = self.values.producer(self.values.input(index, side))?;
        let fits = multiplication(&self.body.steps[inner]).is_some_and(|float| float.ty == Type::F32);
        (fits && self.operands_from(inner)?.len() == 1).then_some((inner, scale))
    }
}

/// ±`operand`, with the `.ftz` and `.sat` of the addition `step`.
fn signed(step: &Step, operand: &[Input], negative: bool) -> Step {
    let Some((float, format)) = float_of(step).and_then(|float| Some((float, float.ty.format()?))) else {
        return step.clone();
    };
    let one = format.one() | if negative { format.sign() } else { 0 };
    let factor = [one as u32, (one >> 32) as u32].map(Input::Immediate);
    let multiply = Float { op: Arithmetic::Mul, rounding: Some(Rounding::Nearest), ..float };
    step.computing(Scalar::Float(multiply), &step.outputs, &[operand, &factor[..operand.len()]].concat())
}

/// `--fmad off`: every addition and multiplication counts as one that names its rounding.
pub(super) fn forbid(body: &mut Body) {
    for step in &mut body.steps {
        if let Action::Scalar(Scalar::Float(float)) = &mut step.action
            && matches!(float.op, Arithmetic::Add | Arithmetic::Sub | Arithmetic::Mul)
        {
            float.rounding.get_or_insert(Rounding::Nearest);
        }
    }
}

/// Gives the number of instructions that took in a multiplication.
pub(super) fn fuse(body: &mut Body) -> Result<u32> {
    if !body.steps.iter().any(|step| multiplication(step).is_some()) {
        return Ok(0);
    }
    let values = Values::of(body)?;
    let analysis = Analysis::new(body, &values);
    let chosen = analysis.choose();
    let mut taken = vec![false; body.steps.len()];
    chosen.iter().for_each(|&(product, _)| taken[product] = true);
    let mut scaled = Vec::new();
    for index in 0..body.steps.len() {
        if let Some((inner, scale)) = analysis.scaled(index).filter(|&(inner, _)| !taken[index] && !taken[inner]) {
            taken[index] = true;
            scaled.push((inner, index, scale));
        }
    }

    let doubling = |&(product, one): &(usize, Use)| Some(((product, one.step), analysis.doubling(product, one)?));
    let doublings: FxHashMap<_, _> = chosen.iter().filter_map(doubling).collect();

    let mut pins = Pins::default();
    let mut replace = |body: &mut Body, product: usize, index: usize, op: Arithmetic, addend: &[_]| {
        let (factors, step) = (pins.inputs(body, &values, product), &body.steps[index]);
        let float = float_of(step).map(|float| Scalar::Float(Float { op, rounding: Some(Rounding::Nearest), ..float }));
        body.steps[index] =
            step.computing(float.unwrap_or(Scalar::COPY), &step.outputs, &[&factors[..], addend].concat());
    };
    for &(product, Use { step: index, side, negated }) in &chosen {
        let step = body.steps[index].clone();
        let (subtracts, rows) = (float_of(&step).is_some_and(|float| float.op == Arithmetic::Sub), step.outputs.len());
        let (negate_product, negate_addend) = (negated != (subtracts && side == 1), subtracts && side == 0);
        let addend = &step.inputs[(1 - side) * rows..][..rows];
        if let Some(&factor) = doublings.get(&(product, index))
            && ((factor < 0.0) != negate_product) != negate_addend
        {
            body.steps[index] = signed(&step, addend, !negate_addend);
        } else {
            replace(body, product, index, Arithmetic::Fma { negate_product, negate_addend }, addend);
        }
    }
    scaled.iter().for_each(|&(inner, index, scale)| replace(body, inner, index, Arithmetic::ScaledMul { scale }, &[]));
    pins.insert(body);

    body.retain(&Values::of(body)?.needed_steps(body));
    Ok((chosen.len() + scaled.len()) as u32)
}
