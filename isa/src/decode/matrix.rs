//! `ldmatrix`, `stmatrix`, `movmatrix`, `mma` and `wmma`.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use lanescope_layout::atom::{Major, MatrixCopy, MmaAtom, Shape};
use rustc_hash::FxHashMap;

use super::{Decoder, byte_matrices};
use crate::error::{Problem, Result};
use crate::ir::Input;
use crate::matrix::{ByteRoute, Form, FragmentRole, Kind, Mma, Route, Scaling, Tile, Types};
use crate::op::{Op, Routine, TensorOperation};
use crate::scalar::float::ROUNDINGS;
use crate::syntax::Operand;
use crate::types::Type::{self, *};

/// The tables of the matrix instructions. A kernel has few forms and many instructions of each, so each table is built
/// once.
#[derive(Default)]
pub(crate) struct MatrixCache {
    routes: FxHashMap<(bool, bool, usize, bool), Arc<Route>>,
    pub(super) byte_routes: FxHashMap<(ByteRoute, usize), Arc<Route>>,
    pub(super) routines: FxHashMap<TensorOperation, Arc<Routine>>,
    tiles: FxHashMap<(Shape, FragmentRole, Major, Type), Arc<Tile>>,
    products: FxHashMap<Form, Arc<Mma>>,
}

const MAJORS: &[(&str, Major)] = &[("row", Major::Row), ("col", Major::Col)];
pub(super) const MATRIX_COUNTS: &[(&str, usize)] = &[("x1", 1), ("x2", 2), ("x4", 4)];

impl Decoder<'_, '_> {
    pub(super) fn sync_aligned(&mut self) -> Result<()> {
        self.require_flag("sync")?;
        // Before PTX 6.3, `wmma` could leave out `.aligned`.
        if self.flag("aligned") || self.opcode == "wmma" { Ok(()) } else { self.missing("`.aligned`") }
    }

    pub(super) fn shape(&mut self) -> Result<Shape> {
        let shape = self.take(|modifier| {
            let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            Some(Shape::new(m.parse().ok()?, n.parse().ok()?, k.parse().ok()?))
        });
        shape.map_or_else(|| self.missing("a shape"), Ok)
    }

    /// The route of an `ldmatrix` or an `stmatrix` with `count` matrices, or else that of `movmatrix`.
    pub(super) fn route(&mut self, loads: bool, stores: bool, count: usize, transposed: bool) -> Arc<Route> {
        let route = self.context.matrices.routes.entry((loads, stores, count, transposed)).or_insert_with(|| {
            let atom = match (loads, stores) {
                (true, _) => MatrixCopy::ldmatrix(count, transposed),
                (_, true) => MatrixCopy::stmatrix(count, transposed),
                _ => None,
            };
            Arc::new(Route::new(&atom.unwrap_or_else(MatrixCopy::movmatrix), loads, stores))
        });
        Arc::clone(route)
    }

    pub(super) fn mma(&mut self, form: Form) -> Result<Arc<Mma>> {
        match self.context.matrices.products.entry(form) {
            Entry::Occupied(known) => Ok(Arc::clone(known.get())),
            Entry::Vacant(new) => {
                match Mma::new(form, self.context.gpu) {
                    Ok(mma) => Ok(Arc::clone(new.insert(Arc::new(mma)))),
                    Err(help) => Err(Problem::new(self.statement.line, format!("`{}` is not supported", self.name()))
                        .with_help(help)),
                }
            }
        }
    }
}

/// The number and the type of the registers that hold `rows` rows of `ty`.
fn registers(rows: usize, ty: Type) -> (usize, Type) {
    if ty == F64 { (rows / 2, F64) } else { (rows, B32) }
}

pub(super) fn copy(decoder: &mut Decoder) -> Result<()> {
    decoder.sync_aligned()?;
    match decoder.opcode {
        "ldmatrix" if decoder.has("m16n16") || decoder.has("m8n16") => return byte_matrices::load(decoder),
        "stmatrix" if decoder.has("m16n8") => return byte_matrices::store(decoder),
        _ => decoder.require_flag("m8n8")?,
    }
    decoder.ty(&[B16])?;
    let loads = decoder.opcode == "ldmatrix";
    let stores = decoder.opcode == "stmatrix";
    let (count, transposed) = if loads || stores {
        (decoder.require_choice(MATRIX_COUNTS)?, decoder.flag("trans"))
    } else {
        (1, decoder.require_choice(&[("trans", true)])?)
    };
    let route = decoder.route(loads, stores, count, transposed);
    if !loads && !stores {
        return decoder.signature(B32, &[B32])?.op(Op::MoveMatrix(route));
    }
    let space = decoder.space();
    if loads {
        decoder.push_outputs(count, B32)?;
    }
    let address = decoder.address(space)?;
    if stores {
        decoder.push_inputs(count, B32)?;
    }
    decoder.op(if loads { Op::LoadMatrix(address, route) } else { Op::StoreMatrix(address, route) })
}

pub(super) fn mma(decoder: &mut Decoder) -> Result<()> {
    if !decoder.flag("sp") && !decoder.flag("sp::ordered_metadata") {
        return product(decoder, Kind::Dense);
    }
    // The selector follows the four matrices and the metadata.
    match decoder.statement.operands.as_ref().map_err(Clone::clone)?.get(5) {
        Some(Operand::Constant(constant)) => {
            product(decoder, Kind::Sparse { selector: constant.integer().map_or(4, |n| (n as u64).min(4) as usize) })
        }
        _ => decoder.missing("a constant sparsity selector"),
    }
}

/// The `.kind` of an `mma`.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bytes,
    ScaledBytes,
    Mxf4,
    Nvf4,
}

impl Family {
    /// Takes the type of A or B.
    fn input(self, decoder: &mut Decoder) -> Result<Type> {
        if matches!(self, Self::Mxf4 | Self::Nvf4) {
            return decoder.ty(&[E2m1]);
        }
        decoder.ty(&[E4m3, E5m2, E3m2, E2m3, E2m1]).map(|ty| if ty == E2m1 { PaddedE2m1 } else { ty })
    }

    fn scaling(self, decoder: &mut Decoder) -> Result<Option<Scaling>> {
        let sizes = [("scale_vec::1X", 1), ("scale_vec::2X", 2), ("scale_vec::4X", 4)];
        let blocks = match self {
            Self::Bytes => return Ok(None),
            Self::ScaledBytes => decoder.choice(&sizes[..1]).unwrap_or(1),
            Self::Mxf4 => decoder.choice(&sizes[1..2]).unwrap_or(2),
            Self::Nvf4 => decoder.require_choice(&sizes[1..])?,
        };
        decoder.require_flag("block_scale")?;
        Ok(Some(Scaling { ty: decoder.ty(&[Ue8m0, Ue4m3])?, blocks }))
    }
}

fn product(decoder: &mut Decoder, kind: Kind) -> Result<()> {
    decoder.sync_aligned()?;
    let shape = decoder.shape()?;
    let majors = (decoder.require_choice(MAJORS)?, decoder.require_choice(MAJORS)?);
    // `wmma` on f16 names only the types of D and C.
    let names_inputs = decoder.modifiers.iter().filter_map(|modifier| Type::named(modifier)).count() > 2;
    let families = [
        ("kind::f8f6f4", Family::Bytes),
        ("kind::mxf8f6f4", Family::ScaledBytes),
        ("kind::mxf4", Family::Mxf4),
        ("kind::mxf4nvf4", Family::Nvf4),
    ];
    let family = if kind == Kind::Wmma { None } else { decoder.choice(&families) };
    let result = decoder.ty(Form::ACCUMULATORS)?;
    let (a, b) = if kind == Kind::Wmma && !names_inputs {
        (F16, F16)
    } else if let Some(family) = family {
        (family.input(decoder)?, family.input(decoder)?)
    } else {
        (decoder.ty(Form::INPUTS)?, decoder.ty(Form::INPUTS)?)
    };
    let types = Types { d: result, a, b, c: decoder.ty(Form::ACCUMULATORS)? };
    let rounding = if a == F64 { decoder.choice(ROUNDINGS).unwrap_or_default() } else { Default::default() };
    let saturate = result == S32 && a != B1 && decoder.flag("satfinite");
    let xor = a == B1
        && decoder.require_flag("popc").and_then(|()| decoder.require_choice(&[("xor", true), ("and", false)]))?;

    let scaling = family.map_or(Ok(None), |family| family.scaling(decoder))?;

    let form = Form { kind, shape, majors, types, rounding, saturate, xor, scaling };
    if family.is_none() && form.has_kind() {
        return decoder.missing("`.kind::f8f6f4`");
    }
    let mma = decoder.mma(form)?;
    let [(result_count, result_type), inputs @ ..] = mma.rows.map(|rows| registers(rows, a));
    decoder.push_outputs(result_count, result_type)?;
    for (count, ty) in inputs {
        decoder.push_inputs(count, ty)?;
    }
    if let Kind::Sparse { .. } = kind {
        decoder.push_inputs(1, B32)?;
        decoder.operand()?;
    }
    if scaling.is_some() {
        // A and B each have a register of scales and two selectors.
        for _ in 0..2 {
            decoder.push_inputs(1, B32)?;
            decoder.push_inputs(2, U16)?;
        }
    }
    decoder.op(Op::Mma(mma))
}

pub(super) fn wmma(decoder: &mut Decoder) -> Result<()> {
    let Some(loads) = decoder.require_choice(&[("mma", None), ("load", Some(true)), ("store", Some(false))])? else {
        return product(decoder, Kind::Wmma);
    };
    let roles = [
        ("a", FragmentRole::A),
        ("b", FragmentRole::B),
        ("c", FragmentRole::Accumulator),
        ("d", FragmentRole::Accumulator),
    ];
    let role = decoder.require_choice(if loads { &roles[..3] } else { &roles[3..] })?;
    decoder.sync_aligned()?;
    let shape = decoder.shape()?;
    let major = decoder.require_choice(MAJORS)?;
    let space = decoder.space();
    let ty = decoder.ty(if role == FragmentRole::Accumulator { Form::ACCUMULATORS } else { Form::INPUTS })?;
    let bits = ty.bits() as usize;
    let atom = || match role {
        FragmentRole::Accumulator => [16, 32, 64, 4, 1].into_iter().find_map(|bits| MmaAtom::wmma(shape, bits, false)),
        _ if bits < 8 && (role == FragmentRole::A) != (major == Major::Row) => None,
        _ => MmaAtom::wmma(shape, bits, ty == F16),
    };
    let tile = match decoder.context.matrices.tiles.entry((shape, role, major, ty)) {
        Entry::Occupied(known) => Arc::clone(known.get()),
        Entry::Vacant(new) => match atom().filter(|_| (ty == F64) == (shape.k == 4)) {
            Some(atom) => Arc::clone(new.insert(Arc::new(Tile::new(&atom, role, major, bits)))),
            None => return decoder.problem(format!("`{}` names no fragment that exists", decoder.name())),
        },
    };

    let (count, ty) = registers(tile.rows(), ty);
    if loads {
        decoder.push_outputs(count, ty)?;
    }
    let address = decoder.address(space)?;
    if !loads {
        decoder.push_inputs(count, ty)?;
    }
    let stride = if decoder.has_operand() { decoder.input(B32)?[0] } else { Input::Immediate(tile.dense_stride) };
    decoder.inputs.insert(2, stride);
    decoder.op(if loads { Op::LoadTile(address, tile) } else { Op::StoreTile(address, tile) })
}
