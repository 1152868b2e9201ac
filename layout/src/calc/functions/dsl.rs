//! The atoms and the few other functions that the CuTe DSL spells in its own way.

use std::sync::Arc;

use super::hopper::{named_atom, warpgroup_atom};
use super::tiled::universal_fma;
use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::Tensor;
use crate::atom::{CopyAtom, CopyOp};
use crate::calc::constants;
use crate::calc::printed::extents;
use crate::error::{Result, checked_product, refuse};

#[rustfmt::skip]
pub(super) const DSL: &[Function] = &[
    function("MmaF16BF16Op", "ab_dtype, acc_dtype, shape_mnk, [a_src], [a_major_mode], [b_major_mode]",
        "the atom of mma, or with a source of A that of wgmma", |args| mma(args, [0, 0])),
    function("MmaF8Op MmaI8Op", "a_dtype, b_dtype, acc_dtype, shape_mnk, a_src, a_major_mode, b_major_mode",
        "that of wgmma on 8 bits", |args| mma(args, [0, 1])),
    function("MmaUniversalOp", "abacc_dtype", "UniversalFMA", |args| universal_fma([args.bits(0)?; 3])),
    function("CopyUniversalOp", "", "UniversalCopy, whose width make_copy_atom gives",
        |_| Ok(Kind::CopyOp(CopyOp::Universal { bits: 0 }))),
    function("CopyG2SOp", "[cache_mode]", "cp.async, likewise", |args| {
        let mode = |value: &Kind| match value {
            Kind::Symbol("LoadCacheMode::GLOBAL") => Some(true),
            Kind::Symbol("LoadCacheMode::ALWAYS") | Kind::Keep => Some(false),
            _ => None,
        };
        Ok(Kind::CopyOp(CopyOp::Async { bits: 0, bypasses_l1: args.get(0, "a LoadCacheMode", mode)? }))
    }),
    function("{Ld,St}Matrix8x8x16bOp", "[transpose], [num_matrices]", "ldmatrix and stmatrix", |args| {
        let transposed = args.flag(0)?;
        let matrices = args.optional(1, Arguments::natural)?.unwrap_or(1);
        Ok(Kind::CopyOp(match args.letter {
            'L' => CopyOp::LoadMatrix { matrices, transposed },
            _ => CopyOp::StoreMatrix { matrices, transposed },
        }))
    }),
    function("make_copy_atom", "operation, type, [num_bits_per_copy]", "a copy atom", |args| {
        let bits = args.optional(2, Arguments::natural)?.filter(|&bits| bits != 0).unwrap_or(args.bits(1)?);
        let op = match args.copy_op(0)? {
            CopyOp::Universal { bits: 0 } => CopyOp::Universal { bits },
            CopyOp::Async { bits: 0, bypasses_l1 } => CopyOp::Async { bits, bypasses_l1 },
            op => op,
        };
        CopyAtom::new(op, args.bits(1)?).map(|atom| Kind::CopyAtom(Arc::new(atom)))
    }),
    function("make_smem_layout_atom", "kind, type", "the GMMA::Layout_…_Atom of a SmemLayoutAtomKind", |args| {
        let kind = |value: &Kind| match value {
            Kind::Symbol(name) => name.strip_prefix("SmemLayoutAtomKind::"),
            _ => None,
        };
        named_atom(args.get(0, "a SmemLayoutAtomKind", kind)?, None, args.bits(1)?)
    }),
    function("make_fragment make_rmem_tensor", "L, type", "registers of that layout or shape",
        |args| wrap(Ok(Tensor::new(Engine::Typed(args.bits(1)?), 0, args.view_or_shape(0)?.layout)))),
    function("size_in_bytes", "type, L", "the bytes that a layout spans",
        |args| wrap(Ok(checked_product(args.swizzled(1)?.inner().cosize()?, args.bits(0)?.into())? / 8))),
];

/// `inputs` are the positions of the types of A and B. The other arguments follow them.
fn mma(args: &Arguments, inputs: [usize; 2]) -> Result<Kind> {
    let first = inputs[1] + 1;
    let [a, b, c] =
        [args.element(inputs[0])?, args.element(inputs[1])?, args.element(first)?].map(|element| element.letters());
    let [m, n, k] = args.get(first + 1, "(M, N, K)", |value| <[i64; 3]>::try_from(extents(value)?).ok())?;
    let atom = if args.has(first + 2) {
        let in_registers = |value: &Kind| {
            if let Kind::Symbol(name) = value {
                name.strip_prefix("OperandSource::").map(|name| name == "RMEM")
            } else {
                None
            }
        };
        let in_registers = args.get(first + 2, "an OperandSource", in_registers)?;
        let majors = [args.major(first + 3)?, args.major(first + 4)?];
        let has_shape = m == 64 && k.checked_mul(args.bits(0)?.into()) == Some(256);
        warpgroup_atom(n as usize, &[&*c, &a, &b].concat(), in_registers, majors).filter(|_| has_shape)
    } else {
        constants::mma_atom(&format!("SM80_{m}x{n}x{k}_{c}{a}{b}{c}_TN"))
    };
    atom.unwrap_or_else(|| refuse!(Invalid, "there is no instruction of {m}×{n}×{k} that adds {a} times {b} to {c}"))
}
