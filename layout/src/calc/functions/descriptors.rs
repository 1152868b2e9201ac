//! Descriptors and tensor maps: the layout of each, the one for a layout, and whether two agree.

use std::sync::Arc;

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::DescriptorFormat::{self, Tcgen05, Wgmma};
use crate::atom::{DescribedOperand, MapBox, MapElement, MatrixDescriptor, OperandMajor, SwizzleMode, TensorMap};
use crate::calc::element::Element;
use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::view::ViewParts;
use crate::*;

#[rustfmt::skip]
pub(super) const DESCRIPTORS: &[Function] = &[
    function("descriptor", "L, [type], [major], [rows]",
        "the descriptor that a layout of (row, k, stage) needs, and its steps; of a number, its fields", descriptor),
    function("tcgen05_descriptor", "L, [type], [major], [rows]", "the same for tcgen05.mma", descriptor),
    function("make_{g,u}mma_desc", "L, major", "the same two, as CuTe spells them",
        |args| describe(args, None, Some(args.major(1)?), None)),
    function("tensor_map", "type, [dims], [strides], [box], [swizzle], [element_strides]",
        "a map from the arguments of cuTensorMapEncodeTiled, from its bytes in hexadecimal, or from a tensor copy",
        tensor_map),
    function("smem_layout", "descriptor, [type], [major], [rows]",
        "what a descriptor reads, or where a map puts its box",
        smem_layout),
    function("gmem_layout", "map", "the tensor of a map, innermost axis first", |args| {
        let map = map(args, 0)?;
        let layout = strides_in_elements(&map.tensor_layout()?, map.element.bytes())?;
        let pointer = Engine::Pointer { name: "gmem_ptr".into(), bits: 8 * map.element.bytes(), address: map.address };
        wrap(Ok(Tensor::new(pointer, 0, layout)))
    }),
    function("agree", "map, descriptor, [major], [rows], [box_address]",
        "whether the descriptor reads what the map's copy wrote",
        agree),
];

fn strides_in_elements(in_bytes: &Layout, element_bytes: u32) -> Result<Layout> {
    in_bytes.map_leaves(|leaf| Ok(Leaf::new(leaf.extent, leaf.stride / i64::from(element_bytes))))
}

/// Describes a view, whose elements have `bits`.
fn described(
    format: DescriptorFormat,
    view: &Tensor<Engine>,
    bits: u32,
    major: Option<OperandMajor>,
    rows: Option<u32>,
) -> Result<DescribedOperand> {
    if matches!(view.storage, Engine::TensorMemory { .. }) {
        refuse!(Invalid, "a descriptor cannot point to tensor memory");
    }
    let mut address = view.storage.address(&view.origin).unwrap_or(0);
    if let Engine::Swizzling { swizzle, .. } = view.storage {
        // The rest of the address is in the offset of the swizzled layout.
        address -= address % swizzle.period() as u64;
    }
    // A pointer that CuTe prints is a generic one, whose low 24 bits are the address in shared memory.
    DescribedOperand::in_format(
        format,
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
    let has_large_chunks = SwizzleMode::Bytes128Atom32.on_elements(bits) == Ok(args.swizzled(0)?.swizzle());
    let format = match args.name {
        "make_gmma_desc" => Wgmma,
        "descriptor" if !has_large_chunks => Wgmma,
        _ => Tcgen05,
    };
    let operand = described(format, &view, bits, major, rows)?;
    Ok(Kind::Descriptor(format, operand.descriptor, Some(Arc::new(operand))))
}

fn descriptor(args: &Arguments) -> Result<Kind> {
    if args.values[0].view().is_none() && args.values.len() == 1 {
        let (format, descriptor, _) = given_descriptor(args, 0)?;
        if args.name != "descriptor" && format != Tcgen05 {
            refuse!(Invalid, "its bit 46 is not set, so it is a descriptor of {format}");
        }
        return Ok(Kind::Descriptor(format, descriptor, None));
    }
    let bits = args.optional(1, Arguments::bits)?;
    describe(args, bits, args.optional(2, Arguments::major)?, args.optional(3, Arguments::natural)?)
}

/// CuTe's fragment of an operand in shared memory: the first descriptor, and a layout of what is added to it.
pub(super) fn fragment(
    format: DescriptorFormat,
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
    let operand = described(format, &first, bits, major, atom[0].try_into().ok())?;
    let steps = upcast(part.inner(), (128 / bits).into())?;
    let layout = Layout::from_modes([Layout::leaf(1, 0)?].into_iter().chain(steps.modes().skip(1)))?;
    wrap(Ok(Tensor::new(Engine::Descriptors(format, operand.descriptor), 0, layout)))
}

fn given_descriptor<'a>(
    args: &Arguments<'a>,
    i: usize,
) -> Result<(DescriptorFormat, MatrixDescriptor, Option<&'a DescribedOperand>)> {
    args.get(i, "a descriptor or its 64 bits", |value| match value {
        Kind::Int(bits) => Some(DescriptorFormat::decode(*bits as u64).map(|(format, fields)| (format, fields, None))),
        Kind::Descriptor(format, descriptor, operand) => Some(Ok((*format, *descriptor, operand.as_deref()))),
        _ => None,
    })?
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
    if given.bits < 8 {
        refuse!(Invalid, "tensor maps of packed elements, such as {given}, are not implemented");
    }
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
            Kind::Symbol(name) => mode.to_string() == *name,
            _ => value.int() == Some(if *mode == SwizzleMode::None { 0 } else { mode.row_bytes().into() }),
        };
        map.swizzle = args.get(4, "0, 32, 64, 128 or a name such as \"128B_atom_32B\"", |value| {
            SwizzleMode::of_maps().find(|mode| spells(mode, value))
        })?;
    }
    if args.has(5) {
        map.element_strides = list(args, 5)?;
    }
    map.check().map(|()| Kind::TensorMap(Arc::new(map)))
}

fn smem_layout(args: &Arguments) -> Result<Kind> {
    if let [Kind::TensorMap(_) | Kind::MappedCopy(_) | Kind::Text(_)] = args.values {
        let map = map(args, 0)?;
        if map.element.bits() < 8 {
            refuse!(Invalid, "the layout of a box of {} is not implemented", map.element.name());
        }
        let bytes = map.element.bytes();
        let layout = strides_in_elements(map.box_layout()?.inner(), bytes)?;
        return wrap(Ok(Tensor::new(Engine::swizzling(map.swizzle.swizzle(), 8 * bytes, None)?, 0, layout)));
    }
    let (format, descriptor, operand) = given_descriptor(args, 0)?;
    let bits = operand.filter(|_| !args.has(1)).map_or_else(|| args.bits(1), |operand| Ok(operand.element_bits))?;
    let major = args.optional(2, Arguments::major)?.or(operand.map(|operand| operand.major)).unwrap_or(OperandMajor::K);
    let rows = args.optional(3, Arguments::natural)?.or(operand.map(|operand| operand.rows)).unwrap_or(64);
    let layout = descriptor.element_layout_in(format, major, rows, bits)?;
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
    let (format, descriptor, operand) = given_descriptor(args, 1)?;
    let major = args.optional(2, Arguments::major)?.or(operand.map(|operand| operand.major)).unwrap_or(OperandMajor::K);
    let rows = args.optional(3, Arguments::natural)?.or(operand.map(|operand| operand.rows));
    // A box usually starts where the pattern of its swizzle does.
    let period = map.swizzle.group_lines() * map.swizzle.row_bytes();
    let box_address = args.optional(4, Arguments::natural)?.unwrap_or(descriptor.start / period * period);
    let verdict = map.agrees_in(format, descriptor, major, rows, box_address)?;
    if operand.is_some_and(|operand| operand.element_bits != map.element.bits()) {
        return Ok(Kind::Verdict(false, "the elements of the map and of the operand differ in width".into()));
    }
    Ok(Kind::Verdict(verdict.is_ok(), verdict.unwrap_or_else(|why| why).into()))
}
