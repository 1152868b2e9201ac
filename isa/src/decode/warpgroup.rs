//! `wgmma` and `setmaxnreg`. [`Warpgroup`] shows the operations that a `wgmma.mma_async` becomes.

use std::sync::Arc;

use lanescope_layout::atom::{MmaAtom, OperandMajor, Shape};

use super::Decoder;
use crate::error::{Problem, Result};
use crate::ir::{Action, Input, Reg, Rows};
use crate::lanes::{LANES, Row};
use crate::matrix::{Form, Kind, Matrix, Mma, Types};
use crate::op::{Address, Op, OperandLoad, Queue, Warpgroup, Wgmma};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::*;

/// The operands of a `wgmma.mma_async`.
struct Product {
    wgmma: Wgmma,
    accumulators: Rows<Reg>,
    /// The registers of A, or else its descriptor.
    a: Rows<Input>,
    b: Rows<Input>,
    metadata: Option<Input>,
    /// The predicate `scale-d`.
    accumulates: Input,
    /// Whether exactly one of A and B has the scale −1.
    negates: bool,
}

pub(super) fn wgmma(decoder: &mut Decoder) -> Result<()> {
    decoder.sync_aligned()?;
    if decoder.flag("fence") {
        return decoder.op(Op::Warpgroup(Warpgroup::Fence));
    } else if decoder.flag("commit_group") {
        return decoder.op(Op::CommitGroup(Queue::Products));
    } else if decoder.flag("wait_group") {
        return decoder.wait_group(Queue::Products);
    }
    decoder.require_flag("mma_async")?;
    let product = product(decoder)?;
    let tile = decoder.mma(product.wgmma.tile)?;
    product.emit(decoder, &tile);
    Ok(())
}

fn product(decoder: &mut Decoder) -> Result<Product> {
    let is_sparse = decoder.flag("sp");
    let shape = decoder.shape()?;
    let d = decoder.ty(Form::ACCUMULATORS)?;
    let types = Types { d, a: decoder.ty(Form::INPUTS)?, b: decoder.ty(Form::INPUTS)?, c: d };
    let saturate = d == S32 && types.a != B1 && decoder.flag("satfinite");
    if types.a == B1 {
        decoder.require_flag("and")?;
        decoder.require_flag("popc")?;
    }
    let has_columns = d != S32 || shape.n <= 32 || shape.n.is_multiple_of(16);
    if !has_columns || MmaAtom::warpgroup_tile(shape, types.a.bits() as usize, is_sparse).is_none() {
        let help = "M is 64, a row of A has 32 bytes, and N is a multiple of 8 up to 256; of 16 for integers above 32";
        return Err(
            Problem::new(decoder.statement.line, format!("`{}` has no such shape", decoder.name())).with_help(help)
        );
    }
    decoder.push_outputs(shape.n / 2 * d.bits() as usize / 32, B32)?;
    let accumulators = std::mem::take(&mut decoder.outputs);
    let has_registers = matches!(decoder.peek(), Some(Operand::Vector(_)));
    if has_registers {
        decoder.push_inputs(4, B32)?
    } else {
        decoder.push_input(B64)?
    }
    let a = std::mem::take(&mut decoder.inputs);
    let b = decoder.input(B64)?;
    let metadata = if is_sparse { Some(decoder.input(B32)?[0]) } else { None };
    let selector = if is_sparse { Some(decoder.immediate(0..=3)? as usize) } else { None };
    let accumulates = decoder.input(Pred)?[0];
    let negates = d != S32 && is_negative(decoder)? != is_negative(decoder)?;
    let mut major = || match types.a.bits() == 16 && decoder.immediate(0..=1)? == 1 {
        true => Ok(Some(OperandMajor::Mn)),
        false => Ok(Some(OperandMajor::K)),
    };
    let majors = [if has_registers { None } else { major()? }, major()?];
    let tile = Form { saturate, ..Form::plain(Kind::Warpgroup { selector }, Shape::new(16, 8, shape.k), types) };
    let wgmma = Wgmma { tile, columns: shape.n as u32, majors };
    Ok(Product { wgmma, accumulators, a, b, metadata, accumulates, negates })
}

/// Takes the scale of A or of B.
fn is_negative(decoder: &mut Decoder) -> Result<bool> {
    match decoder.immediate(-1..=1)? {
        0 => decoder.problem(format!("the scales of A and B in `{}` must be 1 or -1", decoder.name())),
        scale => Ok(scale < 0),
    }
}

impl Product {
    fn emit(&self, decoder: &mut Decoder, tile: &Arc<Mma>) {
        let [a_matrix, b_matrix, c_matrix, _] = tile.matrices();
        let (a_descriptor, a_registers) = self.a.split_at(if self.wgmma.majors[0].is_some() { 2 } else { 0 });
        let issued = [a_descriptor, &self.b, a_registers, self.metadata.as_slice()].concat();
        decoder.emit(Op::Warpgroup(Warpgroup::Issue(self.wgmma)), &[], &issued);
        self.emit_clear(decoder);
        let mut a = self.load(decoder, 0, a_matrix, 0..1).unwrap_or_else(|| self.a.clone());
        if self.negates {
            let bits = a_matrix.ty.bits();
            let signs = Input::Immediate((bits - 1..32).step_by(bits as usize).map(|bit| 1 << bit).sum());
            for row in &mut a {
                *row = decoder.word(Scalar::Bits(Bits::Xor, B32), &[*row, signs]);
            }
        }
        let tiles_per_load = 4 / b_matrix.registers();
        for (index, accumulators) in self.accumulators.chunks(tiles_per_load * c_matrix.registers()).enumerate() {
            let accumulators = accumulators.chunks(c_matrix.registers());
            let first = index * tiles_per_load;
            let b = self.load(decoder, 1, b_matrix, first..first + accumulators.len()).unwrap_or_default();
            for (d, b) in accumulators.zip(b.chunks(b_matrix.registers())) {
                let c: Rows<Input> = d.iter().map(|&reg| reg.into()).collect();
                decoder.emit(Op::Mma(tile.clone()), d, &[&a, b, &c, self.metadata.as_slice()].concat());
            }
        }
    }

    fn emit_clear(&self, decoder: &mut Decoder) {
        let mut clear = decoder.instruction(Action::Op(Op::Warpgroup(Warpgroup::Clear)), &self.accumulators, &[]);
        let mut clears = decoder.negated(self.accumulates);
        if decoder.guard.is_some() {
            let runs = decoder.guard_value();
            [clears] = decoder.temporary(Scalar::Bits(Bits::And, Pred), &[clears.into(), runs]);
        }
        clear.guard = Some((clears, false));
        decoder.function.body.instructions.push(clear);
    }

    /// Loads the fragments of some tiles of an operand, if it lies in shared memory.
    fn load(
        &self,
        decoder: &mut Decoder,
        side: usize,
        matrix: &Matrix,
        tiles: std::ops::Range<usize>,
    ) -> Option<Rows<Input>> {
        let major = self.wgmma.majors[side]?;
        let corners = matrix.corners.as_ref()?;
        let corner = |tile: usize, &(row, k): &(usize, usize)| {
            [(tile * matrix.rows + row) as u32, k as u32 * matrix.ty.bits() / 8]
        };
        let corners: Vec<_> = tiles.flat_map(|tile| corners.iter().map(move |it| corner(tile, it))).collect();
        // The eight lines of a matrix in memory are rows of the operand, or else k.
        let step = if major == OperandMajor::K { [1, 0] } else { [0, 2] };
        let place =
            |axis: usize, lane: usize| corners[lane % LANES / 8 % corners.len()][axis] + lane as u32 % 8 * step[axis];
        let places = [0, 1].map(|axis| Row::from_fn(|lane| place(axis, lane)));
        let route = decoder.route(true, false, corners.len(), major == OperandMajor::Mn);
        let outputs: Rows<Reg> = corners.iter().map(|_| decoder.function.body.new_register()).collect();
        let load = Box::new(OperandLoad { side, major, route, places });
        decoder.emit(Op::LoadOperand(Address::new(Space::Shared, 0), load), &outputs, [&self.a, &self.b][side]);
        Some(outputs.into_iter().map(Input::from).collect())
    }
}

pub(super) fn setmaxnreg(decoder: &mut Decoder) -> Result<()> {
    decoder.sync_aligned()?;
    decoder.ty(&[U32])?;
    let increases = decoder.require_choice(&[("inc", true), ("dec", false)])?;
    let count = decoder.immediate(24..=256)? as u32;
    if !count.is_multiple_of(8) {
        return decoder.problem(format!("`setmaxnreg` needs a multiple of 8, and not {count}"));
    }
    decoder.op(Op::Warpgroup(Warpgroup::SetRegisters { count, increases }))
}
