//! Blackwell's MMA atoms, and the layouts of their operands and scale factors.

use std::sync::Arc;

use super::algebra::order;
use super::hopper::layout_atom;
use super::{Arguments, Function, Kind, function, wrap};
use crate::atom::{MmaAtom, OperandMajor, Scales, Shape, SwizzleMode, Umma, UmmaKind};
use crate::calc::value::Traits;
use crate::error::{Result, checked_product, refuse};
use crate::explain::{step, warn_if};
use crate::tiled::MmaTables;
use crate::*;

#[rustfmt::skip]
pub(super) const ATOMS: &[Function] = &[
    function("SM100_MMA_{TF32,F16BF16,S8,F8F6F4}_SS SM100_MMA_{TF32,F16BF16,S8,F8F6F4}_TS \
        SM100_MMA_{TF32,F16BF16,S8,F8F6F4}_2x1SM_SS SM100_MMA_{TF32,F16BF16,S8,F8F6F4}_2x1SM_TS",
        "A, B, C, M, N, a_major, b_major, [option…]", "the atom of tcgen05.mma", |args| umma(args, args.name, 0)),
    function("SM100_MMA_MXF8F6F4_SS SM100_MMA_MXF8F6F4_2x1SM_SS", "A, B, C, scale, M, N, a_major, b_major, [option…]",
        "the same with scale factors", |args| umma(args, args.name, 0)),
    function("SM100_MMA_MXF4_SS SM100_MMA_MXF4_2x1SM_SS", "A, B, C, scale, M, N, vector, a_major, b_major, [option…]",
        "the same on packed elements of 4 bits", |args| umma(args, args.name, 0)),
    function("SM120_16x8x32_TN", "A, B, C", "the atom of mma on floats of up to 8 bits", |args| warp_atom(args, 8)),
    function("SM120_16x8x32_TN_VS", "A, B, C, scale, vector", "the same with scale factors", |args| warp_atom(args, 8)),
    function("SM120_16x8x64_TN_VS", "A, B, C, scale, vector", "the same on packed elements of 4 bits",
        |args| warp_atom(args, 4)),
    function("SF{A,B}Layout", "atom", "the (lane, k) → element whose scale factor a lane of SM120 has", |args| {
        match args.mma_atom(0)? {
            (atom, Traits { scales: Some(_), umma: None, .. }) =>
                wrap(Scales::in_registers(args.operand(), atom.shape[2])),
            _ => refuse!(Invalid, "the atom has no scale factors in registers"),
        }
    }),
    function("Layout_MN_SW128_32B_Atom", "type", "four rows of shared memory, swizzled in chunks of 32 bytes",
        |args| layout_atom(SwizzleMode::Bytes128Atom32, OperandMajor::Mn, args.bits(0)?)),
    function("tile_to_mma_shape", "A, shape, [order]", "A repeated to fill a shape ((rows, k), rows, k, stages…)",
        tile_to_mma_shape),
];

#[rustfmt::skip]
pub(super) const SCALES: &[Function] = &[
    function("Sm1xxBlockScaledConfig", "vector", "the layouts of scale factors that so many elements share",
        |args| Scales::new(args.int(0)?).map(Kind::Scales)),
    function("SFVecSize", "scales", "the elements that share a factor, also of an atom",
        |args| wrap(Ok(scales(args)?.vector))),
    function("SfAtom", "scales", "(row, k) → factor, for one chunk", |args| wrap(scales(args)?.chunk())),
    function("Blk_MN", "scales", "the rows of a chunk", |args| wrap(scales(args).map(|_| Scales::CHUNK_ROWS))),
    function("Blk_SF", "scales", "its factors for each row", |args| wrap(scales(args).map(|_| Scales::CHUNK_FACTORS))),
    function("tile_atom_to_shape_SF{A,B}", "scales, shape", "(row, k, batch) → factor, for a problem (M, N, K, [L])",
        |args| {
        let [m, n, k, batches] = mnkl(args, 1)?;
        wrap(scales(args)?.in_global(if args.letter == 'A' { m } else { n }, k, batches))
    }),
    function("deduce_smem_layoutSF{A,B}", "scales, mma, tile", "the factors of a tile (M, N, K) in shared memory",
        |args| {
        let [m, n, k, _] = mnkl(args, 2)?;
        let atom = &args.mma(1)?.atom;
        // Both blocks of a pair need the factors of all of B.
        let rows = match args.operand() {
            Operand::A => m / atom.threads.size(),
            _ => checked_product(error::ceil_div(n, Scales::CHUNK_ROWS), Scales::CHUNK_ROWS)?,
        };
        wrap(scales(args)?.in_shared(rows, k, atom.shape[2]))
    }),
];

fn scales(args: &Arguments) -> Result<Scales> {
    args.get(0, "an Sm1xxBlockScaledConfig or a block-scaled atom", |value| match value.whole() {
        Kind::Scales(scales) => Some(*scales),
        Kind::MmaAtom(_, traits) | Kind::Mma(_, traits) => traits.scales,
        _ => None,
    })
}

fn mnkl(args: &Arguments, i: usize) -> Result<[i64; 4]> {
    match Layout::column_major(args.ints(i)?)?.extents()[..] {
        [m, n, k] => Ok([m, n, k, 1]),
        [m, n, k, batches] => Ok([m, n, k, batches]),
        _ => refuse!(Invalid, "argument {} must have the modes M, N and K, and may have L", i + 1),
    }
}

/// The scale factors of an atom whose K is that many elements, for the type in argument `i`. In some atoms
/// CuTe `is_lenient`, and does not check that the type goes with the vector.
fn checked_scales(args: &Arguments, i: usize, vector: i64, k: i64, is_lenient: bool) -> Result<Scales> {
    let element = args.element(i)?;
    if !matches!((element.name, vector, k), ("ue8m0", 32, _) | ("ue8m0" | "ue4m3", 16, 64)) {
        let text = format!("no instruction with K = {k} has a scale factor of {element} for each {vector} elements");
        if !is_lenient || (element.name, vector, k) != ("ue4m3", 32, 64) {
            return Err(Error::Invalid(text));
        }
        warn_if(|| Some(format!("CuTe has this atom, but {text}")));
    }
    Scales::new(vector)
}

/// The atom of that name, whose template arguments start at `first`.
pub(super) fn umma(args: &Arguments, name: &str, first: usize) -> Result<Kind> {
    let Some(umma) = Umma::named(name) else { refuse!(Invalid, "`{name}` is no MMA atom") };
    let kind = umma.kind;
    let bits = [args.bits(first)?, args.bits(first + 1)?, args.bits(first + 2)?];
    if let Some(i) = (0..2).find(|&i| !kind.takes(bits[i])) {
        refuse!(Invalid, "the atom cannot multiply elements of {}", args.element(first + i)?);
    }
    let sum = args.element(first + 2)?;
    if !matches!((kind, sum.name), (UmmaKind::I8, "i32") | (UmmaKind::F16 | UmmaKind::F8F6F4, "f16"))
        && (kind == UmmaKind::I8 || sum.name != "f32")
    {
        refuse!(Invalid, "the atom cannot accumulate in {sum}");
    }
    let extents = first + 3 + usize::from(kind.is_scaled());
    let a_major = extents + 2 + usize::from(kind == UmmaKind::MxF4);
    let majors = [args.major(a_major)?, args.major(a_major + 1)?];
    for i in a_major + 2..args.values.len() {
        args.get(i, "a ScaleIn or a Saturate", |value| {
            matches!(value, Kind::Symbol(name) if name.starts_with("ScaleIn::") || name.starts_with("Saturate::"))
                .then_some(())
        })?;
    }
    let tables = umma.tables(args.int(extents)?, args.int(extents + 1)?, majors)?;
    let vector = if kind == UmmaKind::MxF4 { args.int(extents + 2)? } else { 32 };
    let scales =
        kind.is_scaled().then(|| checked_scales(args, first + 3, vector, tables.shape[2], umma.is_pair)).transpose()?;
    let traits = Traits {
        bits: Some(bits),
        in_shared: [!umma.a_in_tensor_memory, true],
        majors: majors.map(Some),
        umma: Some(umma),
        scales,
        ..Traits::default()
    };
    Ok(Kind::MmaAtom(Arc::new(tables), traits))
}

/// An atom of SM120, whose elements take `bits` each in registers.
fn warp_atom(args: &Arguments, bits: u32) -> Result<Kind> {
    let [a, b, c] = [args.element(0)?, args.element(1)?, args.element(2)?];
    let is_scaled = args.has(3);
    let takes_inputs = [a, b].iter().all(|input| input.name.starts_with('e') && input.bits <= bits);
    let exists = takes_inputs && (c.name == "f32" || c.name == "f16" && !is_scaled);
    let shape = Shape::new(16, 8, 256 / bits as usize);
    let Some(atom) = MmaAtom::dense(shape, bits as usize).filter(|_| exists) else {
        refuse!(Invalid, "there is no {shape} that adds {a} times {b} to {c}")
    };
    let scales = is_scaled.then(|| checked_scales(args, 3, args.int(4)?, shape.k as i64, true)).transpose()?;
    let traits = Traits { bits: Some([bits, bits, c.bits]), scales, ..Traits::default() };
    Ok(Kind::MmaAtom(Arc::new(MmaTables::new(&atom)?), traits))
}

fn tile_to_mma_shape(args: &Arguments) -> Result<Kind> {
    let parted = Layout::column_major(args.ints(1)?)?;
    let (&[rows, k], &[_, row_steps, k_steps, ref further @ ..]) =
        (&parted.mode(0)?.extents()[..], &parted.extents()[..])
    else {
        refuse!(Invalid, "{} is no partitioned shape, which is ((rows, k), rows, k, stages…)", parted.shape())
    };
    let shape: IntTuple = [rows * row_steps, k * k_steps].iter().chain(further).copied().collect();
    let order = order(args, &shape)?;
    args.keeping_swizzle(|atom| {
        let formula = format_args!("tile_to_shape({atom}, {shape})");
        tiled_divide(&step("tiled", formula, || tile_to_shape_ordered(atom, &shape, order))?, (rows, k))
    })
}
