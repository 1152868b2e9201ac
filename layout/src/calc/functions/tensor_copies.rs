//! CuTe's tensor copies.

use std::sync::Arc;

use super::descriptors::map_element;
use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::{CopyOp, SwizzleMode, TensorMap};
use crate::calc::element::Element;
use crate::error::{Error, Result, checked_product, refuse};
use crate::tiled::TensorCopy;
use crate::view::ViewParts;
use crate::*;

/// A tensor copy, which is also a copy atom or a tiled copy.
#[derive(Debug)]
pub(crate) struct MappedCopy {
    pub(in crate::calc) copy: Kind,
    derived: TensorCopy,
    /// Its map, or why the driver would refuse that.
    pub(super) map: Result<TensorMap>,
}

#[rustfmt::skip]
pub(super) const TENSOR_COPIES: &[Function] = &[
    function("make_tma_atom", "operation, tensor, L, T, [blocks]",
        "the atom that copies a tile T of a tensor to the layout L",
        |args| make(args, args.tiler(3)?, blocks(args, 4)?)),
    function("make_tma_copy", "operation, tensor, L, [T], [blocks]", "the same as a tiled copy",
        |args| match args.has(4) {
        true => make(args, args.tiler(3)?, blocks(args, 4)?),
        false => make(args, args.swizzled(2)?.inner().extents().into_iter().collect(), blocks(args, 3)?),
    }),
    function("make_tma_copy_{A,B,C}_sm90", "operation, tensor, L, tile, [cluster]",
        "that for an operand of a tile (M, N, K)",
        |args| {
        let tile = operand_tile(args)?;
        // The blocks along N share an A, and those along M a B.
        let blocks = match args.operand() {
            Operand::C => 1,
            operand => Layout::column_major(args.ints(4)?)?.mode(1 - operand as usize)?.size(),
        };
        make(args, tile, blocks)
    }),
    function("make_tma_atom_{A,B}_sm100", "operation, tensor, L, tile, mma, cluster",
        "the atom for a block's part of an operand, in a cluster of (V, M, N, K)", make_for_block),
    function("get_tma_tensor", "copy, shape", "the tensor of the coordinates that the instruction takes", |args| {
        let copy = |value: &Kind| if let Kind::MappedCopy(copy) = value { Some(Arc::clone(copy)) } else { None };
        let layout = args.get(0, "a tensor copy", copy)?.derived.coordinates(&args.ints(1)?)?;
        let origin = layout.eval_from(0.into(), &0.into())?;
        wrap(Ok(Tensor { storage: Engine::Counting, origin, layout: layout.into() }))
    }),
    function("tma_partition", "atom, [block], [blocks], shared, global",
        "both tensors as ((one instruction, instructions), rests…), global first", partition),
];

fn blocks(args: &Arguments, i: usize) -> Result<i64> {
    Ok(Layout::column_major(args.optional(i, Arguments::ints)?.unwrap_or(1.into()))?.size())
}

fn operand_tile(args: &Arguments) -> Result<Tiler> {
    let tile = args.tiler(3)?;
    let [Some(rows), Some(columns)] = args.operand().mnk_indices().map(|i| tile.modes().get(i)) else {
        refuse!(Invalid, "the tile {tile} must have the modes M, N and K")
    };
    Ok((rows, columns).into())
}

fn make(args: &Arguments, tiler: Tiler, blocks: i64) -> Result<Kind> {
    make_selected(args, |whole| composition(whole, tiler), blocks)
}

fn make_for_block(args: &Arguments) -> Result<Kind> {
    let operand = args.operand();
    let is_multicast = args.copy_op(0)?.to_string().ends_with("MULTICAST");
    let blocks = if is_multicast { args.view_or_shape(5)?.inner().mode(2 - operand as usize)?.size() } else { 1 };
    make_selected(args, |whole| args.mma(4)?.partition(operand, &composition(whole, operand_tile(args)?)?, 0), blocks)
}

fn make_selected(args: &Arguments, select: impl FnOnce(&Layout) -> Result<Layout>, blocks: i64) -> Result<Kind> {
    let CopyOp::Tensor { name, .. } = args.copy_op(0)? else {
        refuse!(Invalid, "argument 1 (operation) must be SM90_TMA_LOAD or the like")
    };
    let tensor = match &args.values[1] {
        Kind::RunTimeTensor(stand_in) => Tensor::clone(stand_in),
        _ => args.view(1)?,
    };
    let (Some(bits), Some(layout)) = (tensor.storage.bits(), tensor.layout.as_plain()) else {
        refuse!(Invalid, "argument 2 (tensor) must have a pointer, and no swizzle")
    };
    let shared = args.swizzled(2)?;
    let derived = TensorCopy::new(layout, shared.inner(), select, blocks)?;
    let atom = derived.atom(name, bits)?;
    let copy = match args.name.starts_with("make_tma_atom") {
        true => Kind::CopyAtom(Arc::new(atom)),
        false if atom.op().is_tensor_copy_of_pair() => refuse!(Invalid, "{name} is implemented only as an atom"),
        false => derived.tiled(atom)?.into(),
    };
    let map = || {
        let element = map_element(Element::unsigned(bits))?;
        let swizzle = SwizzleMode::find(SwizzleMode::of_maps(), shared.swizzle(), bits)?;
        derived.map(tensor.storage.address(&tensor.origin).unwrap_or(0), element, swizzle)
    };
    let map = match args.values[1] {
        Kind::RunTimeTensor(_) => {
            Err(Error::Invalid("its map needs a tensor whose extents and strides are numbers".into()))
        }
        _ => map(),
    };
    Ok(Kind::MappedCopy(Arc::new(MappedCopy { copy, derived, map })))
}

fn partition(args: &Arguments) -> Result<Kind> {
    let count = args.values.len();
    let shared = args.view(count - 2)?;
    let values = args.copy_atom(0)?.layout(Side::Source).mode(1)?.size();
    let offset = match count {
        3 => 0,
        _ => checked_product(args.plain(2)?.eval(args.ints(1)?)?, values / args.plain(2)?.cosize()?)?,
    };
    let tile = shared.inner().mode(0)?;
    let in_order = tile_to_shape(&Layout::from_modes([right_inverse(&tile)?])?, tile.size())?;
    let by_instruction = logical_divide(&in_order, Layout::column_major(values)?)?;
    let regroup = |tensor: Tensor<Engine>| {
        let rests = tensor.inner().rank().saturating_sub(1);
        let tiler: Tiler = [Tiler::from(&by_instruction)].into_iter().chain(vec![Tiler::Keep; rests]).collect();
        let tensor = coalesce_by(&composition(&tensor, tiler)?, ((1, 1),))?;
        let start: IntTuple = [IntTuple::from((offset, 0))].into_iter().chain(vec![IntTuple::Int(0); rests]).collect();
        Ok(Kind::from(Tensor { origin: tensor.inner().eval_from(tensor.origin.clone(), &start)?, ..tensor }))
    };
    Ok(Kind::Several(Arc::new([regroup(args.view(count - 1)?)?, regroup(shared)?])))
}
