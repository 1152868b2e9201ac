//! The [`Routine`]s of the operations of Blackwell's tensor cores.

use std::sync::Arc;

use super::Decoder;
use crate::error::Result;
use crate::ir::{Action, Input, IrInstruction, Reg};
use crate::matrix::ProductKind;
use crate::op::{Fetch, Op, Routine, Step, StepAccess, TensorOperation, TensorProduct};
use crate::program::Origin;
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::float::{Arithmetic, Float};
use crate::types::Space;
use crate::types::Type::{self, *};

// The first row of each operand among the rows of a routine.
const A: u32 = 0;
const B: u32 = 4;
const D: u32 = 8;
const PACKED: u32 = 12;
const METADATA: u32 = 16;
const SCALES: u32 = 17;
const TEMPORARY: Reg = Reg(Routine::ROWS - 1);

/// `a & b | c`
const AND_OR: Scalar = Scalar::Bits(Bits::Lop3(0xea), B32);

fn rows(first: u32, count: usize) -> Vec<Reg> {
    (first..).take(count).map(Reg).collect()
}

fn inputs(rows: &[Reg]) -> Vec<Input> {
    rows.iter().map(|&reg| reg.into()).collect()
}

/// The computations that give each of the four elements at the low end of `packed` a byte of `result`, `padding` bits
/// up.
pub(super) fn widening(
    packed: Reg,
    bits: u32,
    padding: u32,
    [result, temporary]: [Reg; 2],
) -> Vec<(Scalar, Reg, Vec<Input>)> {
    let element = |index: u32| {
        let shift = Input::Immediate((8 - bits) * index + padding);
        let mask = Input::Immediate(((1 << bits) - 1) << (8 * index + padding));
        let others = if index == 0 { Input::ZERO } else { result.into() };
        [
            (Scalar::Bits(Bits::ShiftLeft, B32), temporary, vec![packed.into(), shift]),
            (AND_OR, result, vec![temporary.into(), mask, others]),
        ]
    };
    (0..4).flat_map(element).collect()
}

struct Builder<'b, 'decoder, 'a> {
    decoder: &'b mut Decoder<'decoder, 'a>,
    name: &'static str,
    routine: Routine,
}

impl Decoder<'_, '_> {
    pub(super) fn routine(&mut self, operation: TensorOperation) -> Result<Arc<Routine>> {
        if let Some(known) = self.context.matrices.routines.get(&operation) {
            return Ok(known.clone());
        }
        let mut builder = Builder { decoder: self, name: operation.name(), routine: Routine::default() };
        match operation {
            TensorOperation::Multiply(product) => builder.product(product)?,
            TensorOperation::Copy { packed_bits, .. } => {
                builder.copy(packed_bits.map_or(Fetch::Elements, Fetch::Packed))
            }
            TensorOperation::Shift => builder.copy(Fetch::TensorMemory),
        }
        let routine = Arc::new(builder.routine);
        self.context.matrices.routines.insert(operation, routine.clone());
        Ok(routine)
    }
}

impl Builder<'_, '_, '_> {
    /// Adds a step, whose instructions `build` pushes.
    fn step(&mut self, step: Step, build: impl FnOnce(&mut Self)) {
        let start = self.routine.code.len() as u32;
        build(self);
        self.routine.steps.insert(step, start..self.routine.code.len() as u32);
    }

    fn push(&mut self, action: Action, outputs: &[Reg], inputs: &[Input]) {
        self.routine.code.push(IrInstruction {
            action,
            guard: None,
            outputs: outputs.into(),
            inputs: inputs.into(),
            origin: Origin::default(),
        });
    }

    fn access(&self, space: Space, writes: bool) -> StepAccess {
        StepAccess { name: self.name, space, writes, route: None, is_repeat: false }
    }

    fn load_from_tensor_memory(&mut self, to: &[Reg]) {
        self.push(Action::Op(Op::Step(Box::new(self.access(Space::Tensor, false)))), to, &[]);
    }

    fn store(&mut self, from: &[Reg]) {
        self.push(Action::Op(Op::Step(Box::new(self.access(Space::Tensor, true)))), &[], &inputs(from));
    }

    fn load(&mut self, fetch: Fetch, is_repeat: bool, to: &[Reg]) {
        let mut access = StepAccess { is_repeat, ..self.access(Space::Shared, false) };
        let mut loaded = to.to_vec();
        match fetch {
            Fetch::TensorMemory => return self.load_from_tensor_memory(to),
            Fetch::Rows | Fetch::TransposedRows => {
                access.route = Some(self.decoder.route(true, false, to.len(), fetch == Fetch::TransposedRows));
            }
            Fetch::Packed(_) => loaded = rows(PACKED, to.len()),
            Fetch::Elements => {}
        }
        self.push(Action::Op(Op::Step(Box::new(access))), &loaded, &[]);
        let Fetch::Packed(bits) = fetch else { return };
        let padding = if bits == 4 { PaddedE2m1.padding() } else { 0 };
        for (&packed, &result) in loaded.iter().zip(to) {
            for (scalar, output, inputs) in widening(packed, bits, padding, [result, TEMPORARY]) {
                self.push(Action::Scalar(scalar), &[output], &inputs);
            }
        }
    }

    fn copy(&mut self, fetch: Fetch) {
        let data = rows(A, 4);
        self.step(Step::LoadA(fetch), |this| this.load(fetch, false, &data));
        self.step(Step::StoreA, |this| this.store(&data));
    }

    fn product(&mut self, product: TensorProduct) -> Result<()> {
        let a = rows(A, 4);
        let b = rows(B, if product.is_sparse { 4 } else { 2 });
        let fetches: &[Fetch] = match product.kind {
            ProductKind::F16 => &[Fetch::Rows, Fetch::TransposedRows],
            ProductKind::Tf32 | ProductKind::I8 => &[Fetch::Rows, Fetch::Elements],
            ProductKind::F8f6f4 | ProductKind::Mxf8f6f4 => {
                &[Fetch::Rows, Fetch::Elements, Fetch::Packed(4), Fetch::Packed(6)]
            }
            ProductKind::Mxf4 | ProductKind::Mxf4nvf4 => &[Fetch::Rows],
        };
        for &fetch in if product.has_a_in_tensor_memory { &[Fetch::TensorMemory] } else { fetches } {
            self.step(Step::LoadA(fetch), |this| this.load(fetch, false, &a));
        }
        for (&fetch, is_repeat) in fetches.iter().flat_map(|fetch| [(fetch, false), (fetch, true)]) {
            self.step(Step::LoadB { fetch, is_repeat }, |this| this.load(fetch, is_repeat, &b));
        }
        if product.shifts_a {
            self.step(Step::StoreA, |this| this.store(&a));
        }
        let mut rest = Vec::new();
        if product.is_sparse {
            self.step(Step::LoadMetadata, |this| this.load_from_tensor_memory(&[Reg(METADATA)]));
            rest.push(Reg(METADATA).into());
        }
        if product.blocks > 0 {
            for side in 0..2 {
                let scales = Reg(SCALES + side as u32);
                self.step(Step::LoadScales(side), |this| this.load_from_tensor_memory(&[scales]));
                rest.extend([scales.into(), Input::ZERO, Input::ZERO]);
            }
        }
        for &(_, ty) in product.kind.inputs().iter().filter(|(_, ty)| ty.is_float()) {
            self.step(Step::Negate(ty), |this| this.negate(ty, &a));
        }
        self.step(Step::Clear, |this| this.push(Action::Scalar(Scalar::COPY), &rows(D, 4), &[Input::ZERO; 4]));
        for &(_, ty) in product.kind.accumulators() {
            let d = rows(D, ty.bits() as usize / 8);
            self.step(Step::LoadAccumulator(ty), |this| this.load_accumulator(ty, &d, product.halvings));
            self.step(Step::StoreAccumulator(ty), |this| this.store(&d));
            let operands = [inputs(&a), inputs(&b), inputs(&d), rest.clone()].concat();
            for form in product.forms(ty) {
                let mma = self.decoder.mma(form)?;
                let step = Step::Multiply { types: form.types, scaling: form.scaling, saturates: form.saturate };
                self.step(step, |this| this.push(Action::Op(Op::Mma(mma)), &d, &operands));
            }
        }
        Ok(())
    }

    fn negate(&mut self, ty: Type, a: &[Reg]) {
        let sign = if matches!(ty, E2m3 | E3m2 | PaddedE2m1) { 5 } else { ty.bits() - 1 };
        let signs = Input::Immediate((sign..32).step_by(ty.bits() as usize).map(|bit| 1 << bit).sum());
        for &row in a {
            self.push(Action::Scalar(Scalar::Bits(Bits::Xor, B32)), &[row], &[row.into(), signs]);
        }
    }

    fn load_accumulator(&mut self, ty: Type, d: &[Reg], halvings: u32) {
        self.load_from_tensor_memory(d);
        if halvings == 0 {
            return;
        }
        let factor = ty.nearest(0.5f64.powi(halvings as i32)).unwrap_or_default() as u32;
        let (ty, factor) = if ty == F16 { (F16x2, factor * 0x1_0001) } else { (ty, factor) };
        for &row in d {
            let multiply = Scalar::Float(Float::nearest(Arithmetic::Mul, ty));
            self.push(Action::Scalar(multiply), &[row], &[row.into(), Input::Immediate(factor)]);
        }
    }
}
