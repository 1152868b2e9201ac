//! The layouts and atoms of `wgmma`, and the questions about descriptors and tensor maps.

use std::sync::Arc;

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::{
    CopyOp, DescribedOperand, MapBox, MapElement, MatrixDescriptor, OperandMajor, SwizzleMode, TensorMap, Warpgroup,
};
use crate::calc::constants;
use crate::calc::element::Element;
use crate::error::{Result, refuse};
use crate::explain::warn_if;
use crate::view::ViewParts;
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

#[rustfmt::skip]
pub(super) const DESCRIPTORS: &[Function] = &[
    function("descriptor", "L, [type], [major], [rows]",
        "the descriptor that a layout of (row, k, stage) needs, and its steps; of a number, its fields", descriptor),
    function("make_gmma_desc", "L, major", "the same, as CuTe spells it",
        |args| describe(args, None, Some(args.major(1)?), None)),
    function("tensor_map", "type, [dims], [strides], [box], [swizzle], [element_strides]",
        "a map from the arguments of cuTensorMapEncodeTiled, from its bytes in hexadecimal, or from a tensor copy",
        tensor_map),
    function("smem_layout", "descriptor, [type], [major], [rows]",
        "what a descriptor reads, or where a map puts its box",
        smem_layout),
    function("gmem_layout", "map", "the tensor of a map, innermost axis first", |args| {
        let map = map(args, 0)?;
        let bytes = i64::from(map.element.bytes());
        let layout = map.tensor_layout()?.map_leaves(|leaf| Ok(leaf::Leaf::new(leaf.extent, leaf.stride / bytes)))?;
        let pointer = Engine::Pointer { name: "gmem_ptr".into(), bits: 8 * map.element.bytes(), address: map.address };
        wrap(Ok(Tensor::new(pointer, 0, layout)))
    }),
    function("agree", "map, descriptor, [major], [rows], [box_address]",
        "whether the descriptor reads what the map's copy wrote",
        agree),
];

fn layout_atom(mode: SwizzleMode, major: OperandMajor, bits: u32) -> Result<Kind> {
    let engine = Engine::swizzling(mode.swizzle(), bits, None)?;
    let width = 8 * i64::from(mode.row_bytes());
    let in_bits = if major == OperandMajor::K {
        Layout::new((8, width), (width, 1))
    } else {
        Layout::new((width, 8), (1, width))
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

/// Describes a view, whose elements have `bits`.
fn described(
    view: &Tensor<Engine>,
    bits: u32,
    major: Option<OperandMajor>,
    rows: Option<u32>,
) -> Result<DescribedOperand> {
    let mut address = view.storage.address(&view.origin).unwrap_or(0);
    if let Engine::Swizzling { swizzle, .. } = view.storage {
        // The rest of the address is in the offset of the swizzled layout.
        address -= address % swizzle.period() as u64;
    }
    // A pointer that CuTe prints is a generic one, whose low 24 bits are the address in shared memory.
    DescribedOperand::new(
        &view.clone().with_swizzle_in_layout().layout,
        bits,
        (address & 0xff_ffff) as u32,
        major,
        rows,
    )
}

fn describe(args: &Arguments, bits: Option<u32>, major: Option<OperandMajor>, rows: Option<u32>) -> Result<Kind> {
    let view = args.view(0)?;
    let own = view.storage.bits();
    let Some(bits) = bits.or(own).filter(|&bits| own.is_none_or(|own| own == bits)) else {
        refuse!(Invalid, "it needs the one type of the layout's elements, as in `descriptor(L, f16)`")
    };
    let operand = described(&view, bits, major, rows)?;
    Ok(Kind::Descriptor(operand.descriptor, Some(Arc::new(operand))))
}

fn descriptor(args: &Arguments) -> Result<Kind> {
    if args.values[0].view().is_none() && args.values.len() == 1 {
        return Ok(Kind::Descriptor(given_descriptor(args, 0)?.0, None));
    }
    let bits = args.optional(1, Arguments::bits)?;
    describe(args, bits, args.optional(2, Arguments::major)?, args.optional(3, Arguments::natural)?)
}

/// CuTe's fragment of an operand in shared memory: the first descriptor, and a layout of what is added to it.
pub(super) fn descriptors(
    part: &Tensor<Engine>,
    atom: [i64; 2],
    bits: u32,
    major: Option<OperandMajor>,
) -> Result<Kind> {
    if !part.outer().is_none() {
        refuse!(
            Invalid,
            "CuTe makes descriptors only where the swizzle is the pointer's, as with GMMA::Layout_K_SW128_Atom"
        );
    }
    let first = part.map(|part| composition(&part.mode(0)?, Layout::column_major(atom)?))?;
    let operand = described(&first, bits, major, atom[0].try_into().ok())?;
    let steps = upcast(part.inner(), (128 / bits).into())?;
    let layout = Layout::from_modes([Layout::leaf(1, 0)?].into_iter().chain(steps.modes().skip(1)))?;
    wrap(Ok(Tensor::new(Engine::Descriptors(operand.descriptor), 0, layout)))
}

fn given_descriptor<'a>(args: &Arguments<'a>, i: usize) -> Result<(MatrixDescriptor, Option<&'a DescribedOperand>)> {
    args.get(i, "a descriptor or its 64 bits", |value| match value {
        Kind::Int(bits) => Some((MatrixDescriptor::from_bits(*bits as u64), None)),
        Kind::Descriptor(descriptor, operand) => Some((*descriptor, operand.as_deref())),
        _ => None,
    })
}

/// A tensor map, a tensor copy, or a map's bytes in hexadecimal, in the order of memory.
fn map(args: &Arguments, i: usize) -> Result<Arc<TensorMap>> {
    if let Kind::MappedCopy(copy) = &args.values[i] {
        return copy.map.clone().map(Arc::new);
    }
    let Kind::Text(text) = &args.values[i] else {
        return args.get(
            i,
            "a tensor map",
            |value| if let Kind::TensorMap(map) = value { Some(map.clone()) } else { None },
        );
    };
    let digits: Option<Vec<_>> = text.replace("0x", "").replace(' ', "").chars().map(|c| c.to_digit(16)).collect();
    let Some(digits) = digits.filter(|digits| digits.len() == 256) else {
        refuse!(Invalid, "a tensor map has 128 bytes, which are 256 hexadecimal digits")
    };
    let Some(decode) = args.settings.map_decoder else {
        refuse!(Invalid, "this calculator has no decoder of tensor maps")
    };
    match decode(&std::array::from_fn(|i| (16 * digits[2 * i] + digits[2 * i + 1]) as u8)) {
        Ok(map) => Ok(Arc::new(map)),
        Err(why) => refuse!(Invalid, "these bytes are no tensor map: {why}"),
    }
}

/// The type of that name, or else an integer of the same width.
pub(super) fn map_element(given: Element) -> Result<MapElement> {
    let same_name = MapElement::ALL.into_iter().find(|element| element.name() == given.name);
    let same_width = || MapElement::ALL.into_iter().find(|element| 8 * element.bytes() == given.bits);
    let Some(element) = same_name.or_else(same_width) else {
        refuse!(Invalid, "a tensor map has no elements of {} bits", given.bits)
    };
    Ok(element)
}

fn tensor_map(args: &Arguments) -> Result<Kind> {
    fn list<T: TryFrom<i64>>(args: &Arguments, i: usize) -> Result<Vec<T>> {
        args.get(i, "a list of numbers in range", |value| {
            value.ints()?.leaves().into_iter().map(|n| n.try_into().ok()).collect()
        })
    }
    if args.values.len() == 1 {
        return map(args, 0).map(Kind::TensorMap);
    }
    let element = map_element(args.element(0)?)?;
    let dims: Vec<u64> = list(args, 1)?;
    let dense = dims.iter().take(dims.len().saturating_sub(1)).scan(u64::from(element.bytes()), |bytes, &dim| {
        *bytes = bytes.saturating_mul(dim);
        Some(*bytes)
    });
    let strides = args.optional(2, list)?.unwrap_or_else(|| dense.collect());
    let mut map = TensorMap::new(0, element, dims, strides, MapBox::Tiled(list(args, 3)?));
    if args.has(4) {
        let spells = |mode: &SwizzleMode, value: &Kind| match value {
            Kind::Text(text) => mode.to_string() == **text,
            _ => value.int() == Some(if *mode == SwizzleMode::None { 0 } else { mode.row_bytes().into() }),
        };
        map.swizzle =
            args.get(4, "0, 32, 64 or 128", |value| SwizzleMode::ALL.into_iter().find(|mode| spells(mode, value)))?;
    }
    if args.has(5) {
        map.element_strides = list(args, 5)?;
    }
    map.check().map(|()| Kind::TensorMap(Arc::new(map)))
}

fn smem_layout(args: &Arguments) -> Result<Kind> {
    if let [Kind::TensorMap(_) | Kind::MappedCopy(_) | Kind::Text(_)] = args.values {
        let map = map(args, 0)?;
        let bytes = map.element.bytes();
        let layout = map
            .box_layout()?
            .layout
            .map_leaves(|leaf| Ok(leaf::Leaf::new(leaf.extent, leaf.stride / i64::from(bytes))))?;
        return wrap(Ok(Tensor::new(Engine::swizzling(map.swizzle.swizzle(), 8 * bytes, None)?, 0, layout)));
    }
    let (descriptor, operand) = given_descriptor(args, 0)?;
    let bits = operand.filter(|_| !args.has(1)).map_or_else(|| args.bits(1), |operand| Ok(operand.element_bits))?;
    let major = args.optional(2, Arguments::major)?.or(operand.map(|operand| operand.major)).unwrap_or(OperandMajor::K);
    let rows = args.optional(3, Arguments::natural)?.or(operand.map(|operand| operand.rows)).unwrap_or(64);
    let layout = descriptor.element_layout(major, rows, bits)?;
    wrap(Ok(match u64::from(descriptor.base_offset) {
        0 => Tensor::new(
            Engine::swizzling(descriptor.swizzle.swizzle(), bits, Some(descriptor.start.into()))?,
            0,
            layout.layout,
        ),
        base => Tensor::new(Engine::Pointer { name: "smem_ptr".into(), bits, address: 128 * base }, 0, layout),
    }))
}

fn agree(args: &Arguments) -> Result<Kind> {
    let map = map(args, 0)?;
    let (descriptor, operand) = given_descriptor(args, 1)?;
    let major = args.optional(2, Arguments::major)?.or(operand.map(|operand| operand.major)).unwrap_or(OperandMajor::K);
    let rows = args.optional(3, Arguments::natural)?.or(operand.map(|operand| operand.rows));
    // A box usually starts where the pattern of its swizzle does.
    let period = 8 * map.swizzle.row_bytes();
    let box_address = args.optional(4, Arguments::natural)?.unwrap_or(descriptor.start / period * period);
    if operand.is_some_and(|operand| operand.element_bits != 8 * map.element.bytes()) {
        return Ok(Kind::Verdict(false, "the elements of the map and of the operand differ in width".into()));
    }
    let verdict = map.agrees_with(descriptor, major, rows, box_address)?;
    Ok(Kind::Verdict(verdict.is_ok(), verdict.unwrap_or_else(|why| why).into()))
}
