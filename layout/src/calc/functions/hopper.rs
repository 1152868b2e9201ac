//! The layouts and atoms of `wgmma`.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::{CopyOp, OperandMajor, SwizzleMode, Warpgroup};
use crate::calc::constants;
use crate::error::{Result, refuse};
use crate::explain::warn_if;
use crate::*;

/// Without this macro, CUTLASS picks among a few widths of `wgmma` only.
pub(in crate::calc) const EXTENDED_SHAPES: &str = "CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED";
const USUAL_WIDTHS: [usize; 8] = [256, 192, 128, 96, 64, 32, 16, 8];

#[rustfmt::skip]
pub(super) const ATOMS: &[Function] = &[
    function("Layout_K_{INTER,SW32,SW64,SW128}_Atom Layout_MN_{INTER,SW32,SW64,SW128}_Atom", "type",
        "eight rows of shared memory, as a descriptor reads them", |args| named_atom(args.name, None, args.bits(0)?)),
    function("Layout_{INTER,SW32,SW64,SW128}_Atom", "type, major", "the same",
        |args| named_atom(args.name, Some(args.major(1)?), args.bits(0)?)),
    function("ss_smem_selector rs_smem_selector", "major, type, rows, k, [transposes]",
        "the widest of those that divides a tile", select_layout),
    function("ss_op_selector rs_op_selector", "A, B, C, tile, [major…]",
        "the widest wgmma for these types that divides a tile",
        select_atom),
    function("sm90_cluster_shape_to_tma_atom", "blocks", "the tensor load, with multicast for several blocks", |args| {
        let name = if args.domain()?.size() == 1 { "SM90_TMA_LOAD" } else { "SM90_TMA_LOAD_MULTICAST" };
        Ok(Kind::CopyOp(CopyOp::Tensor { name, bits: 0 }))
    }),
    function("sm90_get_smem_store_op_for_accumulator", "stride, type, [tile]",
        "the widest stmatrix for a result, if any",
        select_store),
    function("alignment_for_swizzle", "A", "the period of a swizzle, or of that of a layout", |args| wrap(Ok(
        match args.values[0] {
            Kind::Swizzle(swizzle) => swizzle,
            _ => super::modes::swizzle_of(&args.view(0)?)?,
        }.period()))),
];

pub(super) fn layout_atom(mode: SwizzleMode, major: OperandMajor, bits: u32) -> Result<Kind> {
    let engine = Engine::swizzling(mode.swizzle(), bits, None)?;
    let width = 8 * i64::from(mode.row_bytes());
    let lines = i64::from(mode.group_lines());
    let in_bits = if major == OperandMajor::K {
        Layout::new((lines, width), (width, 1))
    } else {
        Layout::new((width, lines), (1, width))
    };
    wrap(Ok(Tensor::new(engine, 0, upcast(&in_bits?, bits.into())?)))
}

/// The atom whose name has `INTER` or the width of its swizzle, and maybe `MN`.
pub(super) fn named_atom(name: &str, major: Option<OperandMajor>, bits: u32) -> Result<Kind> {
    let mode = SwizzleMode::ALL.into_iter().find(|mode| name.contains(&format!("SW{}", mode.row_bytes())));
    let major = major.unwrap_or(if name.contains("MN_") { OperandMajor::Mn } else { OperandMajor::K });
    layout_atom(mode.unwrap_or_default(), major, bits)
}

/// CUTLASS's choice. An MN-major operand that goes through registers is restricted to what avoids bank conflicts there.
fn select_layout(args: &Arguments) -> Result<Kind> {
    use SwizzleMode::*;
    let major = args.major(0)?;
    let bits = args.bits(1)?;
    let extent = Layout::column_major(args.ints(if major == OperandMajor::K { 3 } else { 2 })?)?.mode(0)?.size();
    let modes: &[_] = match (args.name, major, bits, args.flag(4)?) {
        ("rs_smem_selector", OperandMajor::Mn, 32.., true) => &[Bytes32],
        ("rs_smem_selector", OperandMajor::Mn, 32.., false) => &[Bytes32, None],
        ("rs_smem_selector", OperandMajor::Mn, ..=8, true) => &[Bytes128],
        _ => &[Bytes128, Bytes64, Bytes32, None],
    };
    match modes.iter().find(|mode| extent % i64::from((8 * mode.row_bytes() / bits).max(1)) == 0) {
        Some(&mode) => layout_atom(mode, major, bits),
        _ => refuse!(Indivisible, "no atom's row divides {extent} elements of {bits} bits"),
    }
}

/// The `wgmma` of one width for the types of D, A and B, with how A and B lie.
pub(super) fn warpgroup_atom(
    n: usize,
    types: &str,
    a_in_registers: bool,
    majors: [OperandMajor; 2],
) -> Option<Result<Kind>> {
    let atom = Warpgroup::all(n).find(|atom| atom.types == types && atom.a_in_registers == a_in_registers)?;
    let symbols = majors.map(|major| Kind::Symbol(if major == OperandMajor::K { "Major::K" } else { "Major::MN" }));
    let given = if atom.can_transpose() || majors.contains(&OperandMajor::Mn) { &symbols[..] } else { &[] };
    constants::mma_atom(&atom.to_string()).map(|atom| constants::with_templates(atom?, given))
}

fn select_atom(args: &Arguments) -> Result<Kind> {
    let types = [args.element(2)?, args.element(0)?, args.element(1)?].map(|element| element.letters()).concat();
    let tile = Layout::column_major(args.ints(3)?)?.extents();
    let k_step = 256 / i64::from(args.bits(0)?.min(256));
    if tile.len() != 3 || tile[0] % 64 != 0 || tile[2] % k_step != 0 {
        refuse!(Indivisible, "the tile must be (M, N, K), where M is a multiple of 64 and K one of {k_step}");
    }
    let major = |i| args.optional(i, Arguments::major).map(|major| major.unwrap_or(OperandMajor::K));
    let majors = [major(4)?, major(5)?];
    let atom = |n: usize| warpgroup_atom(n, &types, args.name.starts_with('r'), majors).map(|atom| (n, atom));
    let divides = |n: &usize| tile[1] % *n as i64 == 0;
    let usual = USUAL_WIDTHS.into_iter().filter(divides).find_map(atom);
    let extended = (8..=256).rev().filter(divides).find_map(atom);
    let (Some((usual_n, usual)), Some((extended_n, extended))) = (usual, extended) else {
        refuse!(Invalid, "there is no wgmma for the types {types} whose N divides {}", tile[1])
    };
    if args.settings.has_extended_shapes {
        return extended;
    }
    let text = || format!("the atom has N = {usual_n}; after `#define {EXTENDED_SHAPES}` it has N = {extended_n}");
    warn_if(|| (usual_n != extended_n).then(text));
    usual
}

fn select_store(args: &Arguments) -> Result<Kind> {
    let unit_mode = |value: &Kind| match value {
        Kind::Tuple(strides) => Some(strides.iter().take(2).position(|stride| stride.int() == Some(1))),
        _ => None,
    };
    let columns = if args.has(2) { Layout::column_major(args.ints(2)?)?.mode(1)?.size() } else { 16 };
    Ok(Kind::CopyOp(match (args.get(0, "a tuple of strides", unit_mode)?, args.bits(1)?) {
        (Some(_), 16) if columns % 8 != 0 => refuse!(Indivisible, "stmatrix needs a multiple of 8 columns"),
        (Some(mode), 16) => {
            CopyOp::StoreMatrix { matrices: if columns % 16 == 0 { 4 } else { 2 }, transposed: mode == 0 }
        }
        _ => CopyOp::AutoVectorizing { bits: 128 },
    }))
}
