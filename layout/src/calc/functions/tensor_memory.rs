//! Fragments in tensor memory, and the copies for them.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::{Allocation, CopyAtom, CopyOp, DataPath, TmemFragment, lane_stride};
use crate::calc::value::Traits;
use crate::error::{Result, refuse};
use crate::*;

#[rustfmt::skip]
pub(super) const TENSOR_MEMORY: &[Function] = &[
    function("tmem_frg", "type, storage, blocks, [allocation]", "a type of fragments, for make_tensor",
        |args| fragment_type(args, is_pair(args, 2)?, allocation(args, 3)?)),
    function("tmem_frg_{1,2}sm", "type, [storage], [allocation]", "the same for one block or a pair",
        |args| fragment_type(args, args.letter == '2', allocation(args, 2)?)),
    function("tmem_frg_ws tmem_frg_ws_1sm", "type, [storage], [blocks]", "the same for a weight-stationary product",
        |args| fragment_type(args, args.has(2) && is_pair(args, 2)?, Allocation::WeightStationary)),
    function("tmem_sf_frg", "type, vector, blocks, is_a, [allocation]", "the same for scale factors", scale_type),
    function("FrgType{A,B,C}", "atom", "that of an operand in tensor memory", |args| {
        let Some(fragment) = args.mma_atom(0)?.1.in_tensor_memory(args.operand()) else {
            refuse!(Invalid, "the operand is not in tensor memory; make_fragment_{} gives its fragment", args.letter)
        };
        Ok(Kind::TmemFragment(fragment))
    }),
    function("FrgTypeSF{A,B}", "atom", "that of its scale factors", |args| match args.mma_atom(0)? {
        (atom, Traits { umma: Some(umma), scales: Some(_), .. }) =>
            umma.scale_fragment(args.operand(), atom.shape[0]).map(Kind::TmemFragment),
        _ => refuse!(Invalid, "the atom has no scale factors in tensor memory"),
    }),
    function("make", "fragment, shape", "the tensor of such a type, for a partitioned shape", |args| {
        let fragment = |value: &Kind| if let Kind::TmemFragment(fragment) = value { Some(*fragment) } else { None };
        allocate(args.get(0, "a type of fragments in tensor memory", fragment)?, &args.view_or_shape(1)?.shape())
    }),
    function("DP", "[type]", "what the next lane adds to an address",
        |args| wrap(Ok(lane_stride(args.optional(0, Arguments::bits)?.unwrap_or(32))))),
    function("ValID", "operation", "bit of the instruction → its address in tensor memory, in bits",
        |args| wrap(args.operation(0)?.bit_addresses())),
    function("make_tmem_copy", "operation, tensor", "the tiled load or store of four warps for a tensor",
        |args| make_copy(args, false)),
    function("make_utccp_copy", "operation, tensor", "the tiled copy from shared memory to a tensor",
        |args| make_copy(args, true)),
];

fn is_pair(args: &Arguments, i: usize) -> Result<bool> {
    args.get(i, "1 or 2", |value| value.int().filter(|blocks| matches!(blocks, 1 | 2)).map(|blocks| blocks == 2))
}

fn allocation(args: &Arguments, i: usize) -> Result<Allocation> {
    args.get(i, "`TmemAllocMode::Interleaved`, `NonInterleaved` or `Duplicated`", |value| match value {
        Kind::Keep | Kind::Symbol("TmemAllocMode::Interleaved") => Some(Allocation::Interleaved),
        Kind::Symbol("TmemAllocMode::NonInterleaved") => Some(Allocation::NonInterleaved),
        Kind::Symbol("TmemAllocMode::Duplicated") => Some(Allocation::Duplicated),
        _ => None,
    })
}

fn fragment_type(args: &Arguments, is_pair: bool, allocation: Allocation) -> Result<Kind> {
    let storage_bits = args.optional(1, Arguments::bits)?.unwrap_or(32);
    Ok(Kind::TmemFragment(TmemFragment { bits: args.bits(0)?, storage_bits, is_pair, allocation }))
}

fn scale_type(args: &Arguments) -> Result<Kind> {
    let bits = args.bits(0)?;
    let is_pair = is_pair(args, 2)?;
    let path =
        args.get(4, "`TmemAllocMode::ScaleFactorDuplicated4by1`, or for a pair `2by2`", |value| match value {
            Kind::Keep | Kind::Symbol("TmemAllocMode::ScaleFactorDuplicated4by1") => Some(DataPath::FourByOne),
            Kind::Symbol("TmemAllocMode::ScaleFactorDuplicated2by2") if is_pair => Some(DataPath::TwoByTwo),
            _ => None,
        })?;
    let allocation = Allocation::Scales(if args.flag(3)? { DataPath::FourByOne } else { path });
    Ok(Kind::TmemFragment(TmemFragment { bits, storage_bits: bits, is_pair, allocation }))
}

/// A tensor of that type, from address 0 on.
pub(super) fn allocate(fragment: TmemFragment, shape: &IntTuple) -> Result<Kind> {
    wrap(Ok(Tensor::new(Engine::TensorMemory { bits: fragment.bits, address: 0 }, 0, fragment.layout(shape)?)))
}

fn make_copy(args: &Arguments, is_from_shared: bool) -> Result<Kind> {
    let Engine::TensorMemory { bits, .. } = args.view(1)?.storage else {
        refuse!(Invalid, "argument 2 (tensor) must lie in tensor memory, as after make_fragment_C or make_tmem_ptr")
    };
    let op = args.operation(0)?;
    if matches!(op, CopyOp::SharedToTensorMemory { .. }) != is_from_shared {
        let wanted = if is_from_shared { "SM100_UTCCP_…" } else { "SM100_TMEM_LOAD_… or SM100_TMEM_STORE_…" };
        refuse!(Invalid, "it takes {wanted}, and not {op}");
    }
    if args.copy_atom(0).is_ok_and(|atom| atom.element_bits() != bits) {
        refuse!(Invalid, "the elements of the tensor and of the atom differ in width");
    }
    wrap(TiledCopy::for_tensor_memory(CopyAtom::new(op, bits)?, args.plain(1)?))
}
