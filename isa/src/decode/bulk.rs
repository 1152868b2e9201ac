//! Bulk and tensor copies, and the instructions that build tensor maps.

use super::Decoder;
use super::memory::{SCOPES, update};
use super::tcgen05::CTA_GROUPS;
use crate::atomic::{Reduction, Update};
use crate::error::Result;
use crate::ir::Input;
use crate::op::{Access, Address, BulkCopy, Fence, Op, Order, Purpose, Queue, Special, TensorMode};
use crate::scalar::Scalar;
use crate::scalar::integer::{Integer, ProductPart};
use crate::syntax::Operand;
use crate::tensor_map::{self as map, TENSOR_MAP_BYTES};
use crate::types::Space;
use crate::types::Type::{self, *};

/// The two ends of a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Global,
    Block,
    Cluster,
}

const ENDS: &[(&str, End)] =
    &[("global", End::Global), ("shared::cta", End::Block), ("shared", End::Block), ("shared::cluster", End::Cluster)];

pub(super) fn copy(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("async")?;
    decoder.require_flag("bulk")?;
    if decoder.flag("commit_group") {
        return decoder.op(Op::CommitGroup(Queue::Bulk));
    } else if decoder.flag("wait_group") {
        let queue = if decoder.flag("read") { Queue::BulkReads } else { Queue::Bulk };
        return decoder.wait_group(queue);
    }
    let tensor = if decoder.flag("tensor") { Some(tensor_mode(decoder)?) } else { None };
    if decoder.flag("prefetch") {
        decoder.require_flag("L2")?;
        decoder.require_flag("global")?;
        return decoder.skip_hint();
    }
    let [to, from] = [decoder.require_choice(ENDS)?, decoder.require_choice(ENDS)?];
    let reduction = if decoder.flag("reduce") { Some(reduction(decoder, tensor.is_some(), to)?) } else { None };
    let exists = match (to, from) {
        (End::Global, End::Block) => true,
        (End::Block | End::Cluster, End::Global) => reduction.is_none(),
        (End::Cluster, End::Block) => tensor.is_none(),
        _ => false,
    };
    if !exists {
        return decoder.problem(format!("`{}` cannot copy between these spaces", decoder.name()));
    }
    decoder.require_flag(if to == End::Global { "bulk_group" } else { "mbarrier::complete_tx::bytes" })?;
    let multicasts = (to, from) == (End::Cluster, End::Global) && decoder.flag("multicast::cluster");
    decoder.context.reaches_peers |= multicasts;
    let is_pair = tensor.is_some() && to != End::Global && decoder.choice(CTA_GROUPS) == Some(true);
    let mut copy = BulkCopy {
        to: end(decoder, to, tensor)?,
        from: end(decoder, from, tensor)?,
        barrier: None,
        tensor,
        reduction,
        multicasts,
        is_pair,
    };
    let bytes = if tensor.is_none() { Some(decoder.input(U32)?[0]) } else { None };
    if to != End::Global {
        let barrier_row = decoder.inputs.len();
        copy.barrier = Some(end(decoder, if is_pair { End::Cluster } else { to }, None)?);
        if let Some(TensorMode { rank, is_im2col: true, .. }) = tensor {
            decoder.push_inputs(rank - 2, B16)?;
            decoder.inputs[barrier_row..].rotate_left(2);
        }
    }
    decoder.inputs.extend(bytes);
    if multicasts {
        decoder.push_input(B16)?;
    }
    decoder.cache_hints()?;
    decoder.op(Op::CopyBulk(Box::new(copy)))
}

fn tensor_mode(decoder: &mut Decoder) -> Result<TensorMode> {
    let rank = decoder.require_choice(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?;
    let is_im2col = decoder.choice(&[("tile", false), ("im2col", true), ("im2col_no_offs", true)]) == Some(true);
    if is_im2col && rank < 3 {
        return decoder.problem("an im2col copy needs three to five axes");
    }
    let is_store = decoder.has("bulk_group");
    let has_four_rows = rank == 2 && decoder.flag(if is_store { "tile::scatter4" } else { "tile::gather4" });
    Ok(TensorMode { rank: if has_four_rows { 5 } else { rank }, is_im2col, has_four_rows })
}

fn reduction(decoder: &mut Decoder, has_map: bool, to: End) -> Result<Reduction> {
    let op = update(decoder)?;
    let types: &[Type] = match (op, to) {
        (Update::Exchange | Update::CompareAndSwap, _) => return decoder.missing("another operation"),
        _ if has_map => return Ok(Reduction { op, ty: None }),
        (Update::Increment | Update::Decrement, _) => &[U32],
        (Update::Add, End::Global) => &[U32, S32, U64, F16, Bf16, F32, F64],
        (Update::Add, _) => &[U32, S32, U64],
        (Update::Min | Update::Max, End::Global) => &[U32, S32, U64, S64, F16, Bf16],
        (Update::Min | Update::Max, _) => &[U32, S32],
        (_, End::Global) => &[B32, B64],
        _ => &[B32],
    };
    let ty = decoder.ty(types)?;
    if op == Update::Add && ty.bits() == 16 {
        decoder.require_flag("noftz")?;
    }
    Ok(Reduction { op, ty: Some(ty) })
}

/// Takes the address of one end of a copy. For a tensor in global memory that is its map's, with the coordinates.
fn end(decoder: &mut Decoder, end: End, tensor: Option<TensorMode>) -> Result<Address> {
    let (End::Global, Some(TensorMode { rank, .. })) = (end, tensor) else {
        let address = decoder.address(if end == End::Global { Space::Global } else { Space::Shared })?;
        return Ok(Address { spans_cluster: end == End::Cluster, ..address });
    };
    let Operand::Indexed(map, coordinates) = decoder.operand()? else {
        return decoder.missing("a tensor map and coordinates, as in `[map, {x, y}]`");
    };
    let address = decoder.address_from(map, Space::Generic)?;
    for coordinate in decoder.elements(&Operand::Vector(coordinates.clone()), rank)? {
        let rows = decoder.read(&coordinate, S32)?;
        decoder.inputs.extend(rows);
    }
    Ok(address)
}

pub(super) fn tensormap(decoder: &mut Decoder) -> Result<()> {
    if decoder.flag("cp_fenceproxy") {
        return publish(decoder);
    }
    for modifier in ["replace", "tile", "b1024"] {
        decoder.require_flag(modifier)?;
    }
    let field = decoder.require_choice(&[
        ("global_address", map::ADDRESS),
        ("rank", map::LAST_AXIS),
        ("box_dim", map::BOX),
        ("global_dim", map::DIMS),
        ("global_stride", map::STRIDES),
        ("element_stride", map::ELEMENT_STRIDES),
        ("elemtype", map::ELEMENT),
        ("interleave_layout", map::INTERLEAVE),
        ("swizzle_mode", map::SWIZZLE),
        ("swizzle_atomicity", map::ATOMICITY),
        ("fill_mode", map::FILL),
    ])?;
    let ty = decoder.ty(if field.bytes == 8 { &[B64] } else { &[B32] })?;
    let space = decoder.space();
    let mut address = decoder.address(space)?;
    let axis = if field.count > 1 { decoder.immediate(0..=field.count as i64 - 1)? } else { 0 };
    address.offset = address.offset.wrapping_add(field.offset as i64 + axis * field.bytes as i64);
    let mut value = decoder.input(ty)?;
    if field.bias != 0 {
        let inputs = [value[0], Input::Immediate(field.bias as u32)];
        value[0] = decoder.word(Scalar::Integer(Integer::Sub, U32), &inputs);
    }
    decoder.inputs.extend(value);
    let access = decoder.access(address, [B8, B16, B32, B64][field.bytes.ilog2() as usize], 1, Order::Weak)?;
    decoder.op(Op::Store(Access { purpose: Purpose::TensorMap, ..access }))
}

/// `tensormap.cp_fenceproxy`, in which each lane copies one word of a map from shared to global memory.
fn publish(decoder: &mut Decoder) -> Result<()> {
    decoder.sync_aligned()?;
    for modifier in ["global", "shared::cta", "tensormap::generic", "release"] {
        decoder.require_flag(modifier)?;
    }
    let scope = decoder.require_choice(SCOPES)?;
    let to = decoder.address(Space::Global)?;
    let from = decoder.address(Space::Shared)?;
    decoder.immediate(TENSOR_MAP_BYTES as i64..=TENSOR_MAP_BYTES as i64)?;
    let bases = std::mem::take(&mut decoder.inputs);
    let [lane] = decoder.read_special(Special::Lane);
    let mut own_word = |base: &[Input]| -> [Input; 2] {
        let inputs = [lane.into(), Input::Immediate(4), base[0], base[1]];
        decoder.temporary(Scalar::Integer(Integer::Mad(ProductPart::Wide), U32), &inputs).map(Input::from)
    };
    let ([to_low, to_high], [from_low, _]) = (own_word(&bases[..2]), own_word(&bases[2..]));
    let word = decoder.function.body.new_register();
    let store = Access { purpose: Purpose::TensorMap, ..decoder.access(to, B32, 1, Order::Weak)? };
    decoder.sync_warp();
    decoder.emit(Op::Load(decoder.access(from, B32, 1, Order::Weak)?), &[word], &[from_low, Input::ZERO]);
    decoder.emit(Op::Store(store), &[], &[to_low, to_high, word.into()]);
    decoder.sync_warp();
    decoder.op(Op::Fence(Fence { scope, acquires: false, releases: true, is_restricted: false }))
}
