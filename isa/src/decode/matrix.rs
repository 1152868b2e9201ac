//! `ldmatrix`, `stmatrix`, `movmatrix`, `mma` and `wmma`.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use lanescope_layout::atom::{Major, MatrixCopy, MmaAtom, Shape};
use rustc_hash::FxHashMap;

use super::Decoder;
use crate::error::{Problem, Result};
use crate::ir::Input;
use crate::matrix::{Form, Kind, Mma, Role, Route, Tile, Types};
use crate::op::Op;
use crate::scalar::float::ROUNDINGS;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

/// A kernel has few forms and many instructions of each, so their tables are built once.
#[derive(Default)]
pub(crate) struct MatrixCache {
    routes: FxHashMap<(bool, bool, usize, bool), Arc<Route>>,
    tiles: FxHashMap<(Shape, Role, Major, Type), Arc<Tile>>,
    products: FxHashMap<Form, Arc<Mma>>,
}

const MAJORS: &[(&str, Major)] = &[("row", Major::Row), ("col", Major::Col)];

impl Decoder<'_, '_> {
    fn sync_aligned(&mut self) -> Result<()> {
        self.demand("sync")?;
        // `wmma` could leave it out before PTX 6.3.
        if self.flag("aligned") || self.opcode == "wmma" { Ok(()) } else { self.missing("`.aligned`") }
    }

    fn shape(&mut self) -> Result<Shape> {
        let shape = self.take(|modifier| {
            let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            Some(Shape::new(m.parse().ok()?, n.parse().ok()?, k.parse().ok()?))
        });
        shape.map_or_else(|| self.missing("a shape"), Ok)
    }
}

/// The number and the type of the registers that hold `rows` rows of `ty`.
fn registers(rows: usize, ty: Type) -> (usize, Type) {
    if ty == F64 { (rows / 2, F64) } else { (rows, B32) }
}

pub(super) fn copy(d: &mut Decoder) -> Result<()> {
    d.sync_aligned()?;
    d.demand("m8n8")?;
    d.ty(&[B16])?;
    let (loads, stores) = (d.opcode == "ldmatrix", d.opcode == "stmatrix");
    let (count, transposed) = match loads || stores {
        true => (d.required(&[("x1", 1), ("x2", 2), ("x4", 4)])?, d.flag("trans")),
        false => (1, d.required(&[("trans", true)])?),
    };
    let route = d.context.matrices.routes.entry((loads, stores, count, transposed)).or_insert_with(|| {
        let atom = match (loads, stores) {
            (true, _) => MatrixCopy::ldmatrix(count, transposed),
            (_, true) => MatrixCopy::stmatrix(count, transposed),
            _ => None,
        };
        Arc::new(Route::new(&atom.unwrap_or_else(MatrixCopy::movmatrix), loads, stores))
    });
    let route = Arc::clone(route);
    if !loads && !stores {
        return d.signature(B32, &[B32])?.op(Op::MoveMatrix(route));
    }
    let space = d.space();
    if loads {
        d.push_outputs(count, B32)?;
    }
    let address = d.address(space)?;
    if stores {
        d.push_inputs(count, B32)?;
    }
    d.op(if loads { Op::LoadMatrix(address, route) } else { Op::StoreMatrix(address, route) })
}

pub(super) fn mma(d: &mut Decoder) -> Result<()> {
    if !d.flag("sp") && !d.flag("sp::ordered_metadata") {
        return product(d, Kind::Dense);
    }
    match d.statement.operands.as_ref().map_err(Clone::clone)?.last() {
        Some(Operand::Constant(constant)) => {
            product(d, Kind::Sparse { selector: constant.integer().map_or(4, |n| (n as u64).min(4) as usize) })
        }
        _ => d.missing("a constant sparsity selector"),
    }
}

fn product(d: &mut Decoder, kind: Kind) -> Result<()> {
    d.sync_aligned()?;
    let (shape, majors) = (d.shape()?, (d.required(MAJORS)?, d.required(MAJORS)?));
    // `wmma` on f16 names only the types of D and C.
    let names_inputs = d.modifiers.iter().filter_map(|modifier| Type::named(modifier)).count() > 2;
    let result = d.ty(Form::ACCUMULATORS)?;
    let (a, b) =
        if kind == Kind::Wmma && !names_inputs { (F16, F16) } else { (d.ty(Form::INPUTS)?, d.ty(Form::INPUTS)?) };
    let types = Types { d: result, a, b, c: d.ty(Form::ACCUMULATORS)? };
    let rounding = if a == F64 { d.choice(ROUNDINGS).unwrap_or_default() } else { Default::default() };
    let saturate = result == S32 && a != B1 && d.flag("satfinite");
    let xor = a == B1 && d.demand("popc").and_then(|()| d.required(&[("xor", true), ("and", false)]))?;

    let form = Form { kind, shape, majors, types, rounding, saturate, xor };
    let mma = match d.context.matrices.products.entry(form) {
        Entry::Occupied(known) => Arc::clone(known.get()),
        Entry::Vacant(new) => match Mma::new(form, d.context.gpu) {
            Ok(mma) => Arc::clone(new.insert(Arc::new(mma))),
            Err(help) => {
                return Err(Problem::new(d.statement.line, format!("`{}` is not supported", d.name())).with_help(help));
            }
        },
    };
    let [result, inputs @ ..] = mma.rows.map(|rows| registers(rows, a));
    d.push_outputs(result.0, result.1)?;
    inputs.into_iter().try_for_each(|(count, ty)| d.push_inputs(count, ty))?;
    if let Kind::Sparse { .. } = kind {
        d.push_input(B32)?;
        d.operand()?;
    }
    d.op(Op::Mma(mma))
}

pub(super) fn wmma(d: &mut Decoder) -> Result<()> {
    let Some(loads) = d.required(&[("mma", None), ("load", Some(true)), ("store", Some(false))])? else {
        return product(d, Kind::Wmma);
    };
    let roles = [("a", Role::A), ("b", Role::B), ("c", Role::Accumulator), ("d", Role::Accumulator)];
    let role = d.required(if loads { &roles[..3] } else { &roles[3..] })?;
    d.sync_aligned()?;
    let (shape, major, space) = (d.shape()?, d.required(MAJORS)?, d.space());
    let ty = d.ty(if role == Role::Accumulator { Form::ACCUMULATORS } else { Form::INPUTS })?;
    let bits = ty.bits() as usize;
    let atom = || match role {
        Role::Accumulator => [16, 32, 64, 4, 1].into_iter().find_map(|bits| MmaAtom::wmma(shape, bits, false)),
        _ if bits < 8 && (role == Role::A) != (major == Major::Row) => None,
        _ => MmaAtom::wmma(shape, bits, ty == F16),
    };
    let tile = match d.context.matrices.tiles.entry((shape, role, major, ty)) {
        Entry::Occupied(known) => Arc::clone(known.get()),
        Entry::Vacant(new) => match atom().filter(|_| (ty == F64) == (shape.k == 4)) {
            Some(atom) => Arc::clone(new.insert(Arc::new(Tile::new(&atom, role, major, bits)))),
            None => return d.problem(format!("`{}` names no fragment that exists", d.name())),
        },
    };

    let (count, ty) = registers(tile.rows(), ty);
    if loads {
        d.push_outputs(count, ty)?;
    }
    let address = d.address(space)?;
    if !loads {
        d.push_inputs(count, ty)?;
    }
    let stride = if d.has_operand() { d.input(B32)?[0] } else { Input::Immediate(tile.dense_stride) };
    d.inputs.insert(2, stride);
    d.op(if loads { Op::LoadTile(address, tile) } else { Op::StoreTile(address, tile) })
}
