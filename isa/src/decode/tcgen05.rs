//! `tcgen05`.

use lanescope_layout::atom::{TmemCopyShape, TmemShape};

use super::Decoder;
use crate::error::{Problem, Result};
use crate::ir::{Action, Input};
use crate::lanes::Row;
use crate::limits::RAISE_PTX_BYTES;
use crate::matrix::ProductKind;
use crate::op::{Address, Mbarrier, Op, Order, Special, Tcgen05, TensorMove, TensorOperation, TensorProduct};
use crate::scalar::Scalar;
use crate::scalar::compare::Compare;
use crate::scalar::integer::Integer;
use crate::scalar::moves::Move;
use crate::syntax::Operand;
use crate::types::Space;
use crate::types::Type::*;

pub(super) const CTA_GROUPS: &[(&str, bool)] = &[("cta_group::1", false), ("cta_group::2", true)];

pub(super) fn decode(decoder: &mut Decoder) -> Result<()> {
    let decode = decoder.require_choice::<fn(&mut Decoder) -> Result<()>>(&[
        ("alloc", allocate),
        ("dealloc", free),
        ("relinquish_alloc_permit", |decoder| {
            decoder.cta_group()?;
            aligned(decoder, Tcgen05::Relinquish)
        }),
        ("ld", |decoder| load_or_store(decoder, false)),
        ("st", |decoder| load_or_store(decoder, true)),
        ("wait::ld", |decoder| aligned(decoder, Tcgen05::WaitForLoads)),
        ("wait::st", |decoder| aligned(decoder, Tcgen05::WaitForStores)),
        ("fence::before_thread_sync", |decoder| decoder.op(Op::Tcgen05(Tcgen05::FenceBefore))),
        ("fence::after_thread_sync", |decoder| decoder.op(Op::Tcgen05(Tcgen05::FenceAfter))),
        ("mma", product),
        ("cp", copy),
        ("shift", |decoder| {
            decoder.require_flag("down")?;
            let address = decoder.tensor_address()?;
            issue(decoder, TensorOperation::Shift, &[address])
        }),
        ("commit", commit),
    ])?;
    decode(decoder)
}

impl Decoder<'_, '_> {
    /// Takes `.cta_group`, and says whether it is that of a pair.
    fn cta_group(&mut self) -> Result<bool> {
        let is_pair = self.require_choice(CTA_GROUPS)?;
        if *self.context.uses_pairs.get_or_insert(is_pair) != is_pair {
            return self.problem("all `tcgen05` instructions of a kernel need the same `.cta_group`");
        }
        Ok(is_pair)
    }

    /// Takes an address in tensor memory, as one row.
    fn tensor_address(&mut self) -> Result<Input> {
        let Address { offset, .. } = self.address(Space::Tensor)?;
        let base = std::mem::take(&mut self.inputs)[0];
        let inputs = [base, Input::Immediate(offset as u32)];
        Ok(if offset == 0 { base } else { self.word(Scalar::Integer(Integer::Add, U32), &inputs) })
    }
}

fn aligned(decoder: &mut Decoder, operation: Tcgen05) -> Result<()> {
    decoder.sync_aligned()?;
    decoder.op(Op::Tcgen05(operation))
}

/// `tcgen05.alloc`. The first lane stores the address, and then the whole warp can read it.
fn allocate(decoder: &mut Decoder) -> Result<()> {
    let is_pair = decoder.cta_group()?;
    decoder.sync_aligned()?;
    decoder.ty(&[B32])?;
    let space = decoder.space();
    let to = decoder.address(space)?;
    let mut stored = std::mem::take(&mut decoder.inputs);
    let columns = decoder.input(B32)?;
    let address = decoder.function.body.new_register();
    decoder.emit(Op::Tcgen05(Tcgen05::Allocate { is_pair }), &[address], &columns);
    decoder.sync_warp();
    let [lane] = decoder.read_special(Special::Lane);
    let is_other = decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[lane.into(), Input::ZERO]);
    let runs = decoder.guard_value();
    let [stores] = decoder.temporary(Scalar::Move(Move::Select), &[Input::ZERO, runs, is_other]);
    stored.push(address.into());
    let mut store = decoder.instruction(Action::Op(Op::Store(decoder.access(to, B32, 1, Order::Weak)?)), &[], &stored);
    store.guard = Some((stores, false));
    decoder.function.body.instructions.push(store);
    decoder.sync_warp();
    Ok(())
}

fn free(decoder: &mut Decoder) -> Result<()> {
    decoder.cta_group()?;
    decoder.ty(&[B32])?;
    decoder.push_input(B32)?;
    decoder.push_input(B32)?;
    aligned(decoder, Tcgen05::Free)
}

fn load_or_store(decoder: &mut Decoder, writes: bool) -> Result<()> {
    decoder.sync_aligned()?;
    if decoder.has("red") {
        return decoder.problem(format!("`{}` does not exist on sm_100: it needs sm_103", decoder.name()));
    }
    let shape = decoder.require_choice(&TmemShape::ALL)?;
    let repeats = decoder.take(|modifier| modifier.strip_prefix('x')?.parse().ok());
    let Some(fragment) = repeats.and_then(|repeats| shape.fragment(repeats)) else {
        return decoder.missing("a count from `.x1` to `.x128`, which makes at most 128 registers");
    };
    let is_packed = decoder.flag(if writes { "unpack::16b" } else { "pack::16b" });
    decoder.ty(&[B32])?;
    if !writes {
        decoder.push_outputs(fragment.values(), B32)?;
    }
    let address = decoder.address(Space::Tensor)?;
    let place = |thread, register| {
        let (lane, column) = fragment.element(thread, register);
        (lane as u32, (column as u32) << u32::from(is_packed))
    };
    let mut threads = [Row::from_fn(|thread| place(thread, 0).0), Row::from_fn(|thread| place(thread, 0).1)];
    let width = ((32 * fragment.values() / shape.lanes()) as u32) << u32::from(is_packed);
    let mut columns = [0..width, 0..0];
    if shape == TmemShape::Lanes16x32Twice {
        let second = decoder.immediate(0..=0xffff)? as u32;
        threads[1].0[16..].fill(second);
        columns = [0..width / 2, second..second + width / 2];
    }
    if writes {
        decoder.push_inputs(fragment.values(), B32)?;
    }
    let registers = (0..fragment.values()).map(|register| place(0, register)).collect();
    let moved = TensorMove { writes, lanes: shape.lanes() as u32, is_packed, threads, registers, columns };
    decoder.op(Op::MoveTensor(address, Box::new(moved)))
}

fn issue(decoder: &mut Decoder, operation: TensorOperation, inputs: &[Input]) -> Result<()> {
    let is_pair = decoder.cta_group()?;
    let routine = decoder.routine(operation)?;
    decoder.context.routine_instructions += routine.code.len();
    if decoder.context.routine_instructions > decoder.function.body.limits.items() {
        let problem = Problem::new(decoder.statement.line, "the kernel has too many `tcgen05` instructions");
        return Err(problem.with_help(RAISE_PTX_BYTES));
    }
    decoder.emit(Op::Tcgen05(Tcgen05::Issue { operation, is_pair, routine }), &[], inputs);
    Ok(())
}

fn copy(decoder: &mut Decoder) -> Result<()> {
    use TmemCopyShape::*;
    let whole = [("128x256b", Rows128x256), ("128x128b", Rows128x128), ("4x256b", Rows4x256)];
    let shape = if decoder.flag("64x128b") {
        decoder.require_choice(&[
            ("warpx2::02_13", Rows64ToAlternateQuarters),
            ("warpx2::01_23", Rows64ToAdjacentQuarters),
        ])?
    } else if decoder.flag("32x128b") {
        decoder.require_choice(&[("warpx4", Rows32ToAllQuarters)])?
    } else {
        decoder.require_choice(&whole)?
    };
    let packed_bits = if decoder.flag("b8x16") { Some(decoder.packed_bits()?) } else { None };
    let address = decoder.tensor_address()?;
    let descriptor = decoder.input(B64)?;
    issue(decoder, TensorOperation::Copy { shape, packed_bits }, &[address, descriptor[0], descriptor[1]])
}

/// Takes the modifiers of the block scales, and gives the number of scales in a row.
fn blocks(decoder: &mut Decoder, kind: ProductKind) -> Result<usize> {
    if !kind.is_scaled() {
        return Ok(0);
    }
    decoder.require_flag("block_scale")?;
    match kind {
        ProductKind::Mxf8f6f4 => Ok(decoder.choice(&[("scale_vec::1X", 1), ("block32", 1)]).unwrap_or(1)),
        ProductKind::Mxf4 => Ok(decoder.choice(&[("scale_vec::2X", 2), ("block32", 2)]).unwrap_or(2)),
        _ => decoder.require_choice(&[("scale_vec::2X", 2), ("block32", 2), ("scale_vec::4X", 4), ("block16", 4)]),
    }
}

/// Takes the operands in the order of the text, and emits them in that of
/// [`ProductOperands`](crate::op::ProductOperands).
fn product(decoder: &mut Decoder) -> Result<()> {
    let kind = decoder.require_choice(&ProductKind::ALL)?;
    let blocks = blocks(decoder, kind)?;
    let is_sparse = decoder.flag("sp");
    let is_weight_stationary = blocks == 0 && decoder.has("cta_group::1") && decoder.flag("ws");
    // A collector buffer only permits the reuse of an operand, which must stay in its memory all the same.
    decoder.take(|modifier| modifier.starts_with("collector::").then_some(()));
    let d = decoder.tensor_address()?;
    let has_a_in_tensor_memory = matches!(decoder.peek(), Some(Operand::Address(..)));
    let shifts_a = has_a_in_tensor_memory && blocks == 0 && !is_weight_stationary && decoder.flag("ashift");
    let a = if has_a_in_tensor_memory {
        [decoder.tensor_address()?, Input::ZERO][..].into()
    } else {
        decoder.input(B64)?
    };
    let b = decoder.input(B64)?;
    let address_if =
        |decoder: &mut Decoder, is_there| if is_there { decoder.tensor_address() } else { Ok(Input::ZERO) };
    let metadata = address_if(decoder, is_sparse)?;
    let instruction = decoder.input(B32)?[0];
    let scales = [address_if(decoder, blocks > 0)?, address_if(decoder, blocks > 0)?];
    if blocks == 0 && !is_weight_stationary && matches!(decoder.peek(), Some(Operand::Vector(_))) {
        decoder.push_inputs(if decoder.has("cta_group::2") { 8 } else { 4 }, B32)?;
    }
    let mut disabled = std::mem::take(&mut decoder.inputs);
    disabled.resize(8, Input::ZERO);
    let accumulates = decoder.input(Pred)?[0];
    let mut halvings = 0;
    if decoder.has_operand() && is_weight_stationary {
        if decoder.input(B64)?[..] != [Input::ZERO; 2] {
            let message = format!("`{}` is not supported with a zero-column mask", decoder.name());
            let help = "the PTX manual's table and its examples give the mask's spans opposite meanings";
            return Err(Problem::new(decoder.statement.line, message).with_help(help));
        }
    } else if decoder.has_operand() && matches!(kind, ProductKind::F16 | ProductKind::Tf32) {
        halvings = decoder.immediate(0..=15)? as u32;
    }
    let product =
        TensorProduct { kind, blocks, is_sparse, is_weight_stationary, has_a_in_tensor_memory, shifts_a, halvings };
    let inputs = [&[d][..], &a, &b, &[instruction, accumulates, metadata], &scales, &disabled].concat();
    issue(decoder, TensorOperation::Multiply(product), &inputs)
}

fn commit(decoder: &mut Decoder) -> Result<()> {
    decoder.cta_group()?;
    decoder.require_flag("mbarrier::arrive::one")?;
    decoder.ty(&[B64])?;
    let multicasts = decoder.flag("multicast::cluster");
    // A generic address in the shared window and a shared one both have their offset in the low word.
    decoder.ignore_flags(&["shared::cluster"]);
    let address = Address { spans_cluster: true, ..decoder.address(Space::Shared)? };
    if multicasts {
        decoder.push_input(B16)?;
    }
    decoder.op(Op::Mbarrier(address, Mbarrier::Commit { multicasts }))
}
