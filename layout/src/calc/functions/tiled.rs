//! Tiled MMAs and tiled copies.

use std::sync::Arc;

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::atom::{CopyAtom, CopyOp, DescriptorFormat};
use crate::calc::value::Traits;
use crate::error::{Result, refuse};
use crate::explain::record_step;
use crate::tiled::MmaTables;
use crate::*;

#[rustfmt::skip]
pub(super) const MMAS: &[Function] = &[
    function("MMA_Atom MMA_Traits make_mma_atom", "atom, [argument…]",
        "the atom; SM100_MMA_F8F6F4_SS gets its arguments here", |args| match args.values {
        [Kind::Symbol(name), ..] => super::blackwell::umma(args, name, 1),
        [atom] => args.mma_atom(0).map(|_| atom.clone()),
        _ => refuse!(Invalid, "the atom takes no further arguments"),
    }),
    function("make_tiled_mma TiledMMA", "atom, [warps], [permutations]", "the atom for each warp of (m,n,k) → warp",
        make_tiled_mma),
    function("Layout{A,B,C}_TV AtomLayout{A,B,C}_TV {A,B,C}Layout", "atom",
        "the atom's table: (lane, value) → column-major index", atom_table),
    function("get_thr_layout_vmnk ThrLayoutVMNK thr_layout_vmnk", "mma", "(lane, warp m, warp n, warp k) → thread",
        |args| wrap(Ok(args.mma(0)?.thread_layout().clone()))),
    function("tile_shape Tiler_MN", "mma", "the tile of a tiled MMA or copy",
        |args| Ok(match args.values[0].whole() {
        Kind::Copy(copy) => copy.tiler().into(),
        _ => IntTuple::from(args.mma(0)?.tile_shape()).into(),
    })),
    function("get_layout{A,B,C}_TV", "mma", "(thread, value) → column-major index in the tile",
        |args| thread_values(args.mma(0)?.layout_tv(args.operand())?, &args.mma(0)?.operand_tile(args.operand()))),
    function("thrfrg_{A,B,C}", "mma, L", "L as (thread, value) for all threads",
        |args| wrap(args.mma(0)?.thrfrg(args.operand(), &args.view(1)?))),
    function("partition_{A,B,C}", "mma, L, [thread]", "one thread's part of L",
        |args| wrap(args.mma(0)?.partition(args.operand(), &args.view(1)?, args.thread(2)?))),
    function("partition_shape_{A,B,C}", "mma, shape", "the shape of a thread's part",
        |args| wrap(Ok(args.mma(0)?.partition(args.operand(), &Layout::column_major(args.ints(1)?)?, 0)?.shape()))),
    function("make_fragment_{A,B,C}", "mma, part", "registers, descriptors or tensor memory for a part or a shape",
        |args| fragment(args, &args.view_or_shape(1)?)),
    function("partition_fragment_{A,B,C}", "mma, L, [thread]",
        "the same for a thread's part of L, which may be a shape",
        |args| {
        let part = args.mma(0)?.partition(args.operand(), &args.view_or_shape(1)?, args.thread(2)?)?;
        record_step("part", format_args!("thrfrg at thread {}", args.thread(2)?), part.layout.inner())?;
        fragment(args, &part)
    }),
    function("get_slice get_thread_slice", "mma, thread", "a tiled MMA or copy that knows the thread of its partitions",
        |args| {
        let whole = |value: &Kind| Some(value.whole().clone()).filter(|it| matches!(it, Kind::Mma(..) | Kind::Copy(_)));
        Ok(Kind::Thread(Arc::new(args.get(0, "a tiled MMA or a tiled copy", whole)?), args.natural::<u32>(1)?.into()))
    }),
    function("tile_size tile_size_mnk get_tile_size", "mma, mode", "one extent of the tile",
        |args| wrap(Ok(Layout::column_major(args.mma(0)?.tile_shape())?.mode(args.natural(1)?)?.size()))),
    function("Shape_MNK AtomShape_MNK shape_mnk", "atom", "the extents of the atom",
        |args| wrap(Ok(IntTuple::from(args.mma_atom(0)?.0.shape)))),
    function("ThrID AtomThrID thr_id", "atom", "the atom's thread → the thread index",
        |args| wrap(match args.operation(0) {
        Ok(op) => Layout::column_major(op.bit_layout(Side::Source)?.mode(0)?.size()),
        Err(_) => Ok(args.mma_atom(0)?.0.threads.clone()),
    })),
    function("UniversalFMA", "D, [A], [B], [C]", "the atom of one thread and one product", |args| {
        let width = |i: usize, default: u32| if args.has(i) { args.bits(i) } else { Ok(default) };
        let a = width(1, args.bits(0)?)?;
        universal_fma([a, width(2, a)?, width(3, args.bits(0)?)?])
    }),
];

#[rustfmt::skip]
pub(super) const COPIES: &[Function] = &[
    function("UniversalCopy", "type, [type]", "one thread moves one such",
        |args| Ok(Kind::CopyOp(CopyOp::Universal { bits: args.bits(0)? }))),
    function("SM80_CP_ASYNC_CACHEALWAYS SM80_CP_ASYNC_CACHEALWAYS_ZFILL", "type, [type]", "cp.async.ca",
        |args| Ok(Kind::CopyOp(CopyOp::Async { bits: args.bits(0)?, bypasses_l1: false }))),
    function("SM80_CP_ASYNC_CACHEGLOBAL SM80_CP_ASYNC_CACHEGLOBAL_ZFILL", "type, [type]", "cp.async.cg",
        |args| Ok(Kind::CopyOp(CopyOp::Async { bits: args.bits(0)?, bypasses_l1: true }))),
    function("AutoVectorizingCopyWithAssumedAlignment", "bits", "one thread moves one element",
        |args| Ok(Kind::CopyOp(CopyOp::AutoVectorizing { bits: args.natural(0)? }))),
    function("Copy_Traits", "operation", "the operation", |args| args.copy_op(0).map(Kind::CopyOp)),
    function("Copy_Atom", "operation, type", "a copy atom", |args| {
        CopyAtom::new(args.copy_op(0)?, args.bits(1)?).map(|atom| Kind::CopyAtom(Arc::new(atom)))
    }),
    function("{Src,Dst,Ref}Layout BitLayout{Src,Dst,Ref}", "operation", "the operation's (thread, bit) → bit", |args| {
        let op = args.operation(0)?;
        wrap(op.bit_layout(if args.letter == 'R' { op.reference_side() } else { args.side() }))
    }),
    function("ValLayout{Src,Dst,Ref}", "atom", "the atom's (thread, value) → element", |args| {
        let atom = args.copy_atom(0)?;
        wrap(Ok(if args.letter == 'R' { atom.reference() } else { atom.layout(args.side()) }.clone()))
    }),
    function("make_tiled_copy make_tiled_copy_tv", "atom, threads, [values]", "from (m,n) → thread and (m,n) → value",
        |args| {
        let values = if args.has(2) { args.plain(2)? } else { &Layout::column_major(1)? };
        wrap(TiledCopy::new(args.copy_atom(0)?, args.plain(1)?, values))
    }),
    function("make_tiled_copy_{A,B,C}", "atom, mma", "the copy that matches an MMA operand",
        |args| wrap(TiledCopy::for_operand(args.copy_atom(0)?, args.mma(1)?, args.operand()))),
    function("make_tiled_copy_impl TiledCopy", "atom, TV, tile", "from (thread, value) → index in the tile",
        |args| wrap(TiledCopy::with_tiler(args.copy_atom(0)?, args.plain(1)?.clone(), args.tiler(2)?))),
    function("make_cotiled_copy", "atom, TV, L", "from (thread, value) → offset in a tensor with the layout L",
        |args| wrap(TiledCopy::cotiled(args.copy_atom(0)?, args.plain(1)?, args.plain(2)?))),
    function("TiledLayout_TV layout_tv_tiled", "copy", "the (thread, value) → index that it was made from",
        |args| thread_values(args.copy(0)?.reference_tv().clone(), args.copy(0)?.tile_shape())),
    function("get_layout{S,D}_TV", "copy", "(thread, value) → column-major index in the tile",
        |args| thread_values(args.copy(0)?.layout_tv(args.side())?, args.copy(0)?.tile_shape())),
    function("tidfrg_{S,D}", "copy, L", "L as (thread, values, rests) for all threads",
        |args| wrap(args.copy(0)?.tidfrg(args.side(), &args.view(1)?))),
    function("partition_{S,D}", "copy, L, [thread]", "one thread's part of L",
        |args| wrap(args.copy(0)?.partition(args.side(), &args.view(1)?, args.thread(2)?))),
    function("retile_{S,D} retile", "copy, F", "the registers F, regrouped for the copy",
        |args| wrap(args.copy(0)?.retile(&args.view(1)?))),
    function("make_tiled_copy_{S,D}", "atom, copy", "the copy that matches one side of another",
        |args| {
        let other = args.copy(1)?;
        wrap(TiledCopy::with_tiler(args.copy_atom(0)?, other.layout_tv(args.side())?, other.tiler().clone()))
    }),
    function("NumVal{Src,Dst}", "atom", "the values that a thread moves at once",
        |args| wrap(Ok(args.copy_atom(0)?.layout(args.side()).mode(1)?.size()))),
    function("TiledNumThr", "copy", "the number of threads", |args| wrap(Ok(args.copy(0)?.threads()))),
    function("TiledNumVal", "copy", "the values of a thread",
        |args| wrap(Ok(args.copy(0)?.reference_tv().mode(1)?.size()))),
];

fn thread_values(layout: Layout, tile: &[i64]) -> Result<Kind> {
    Ok(Tensor::new(Engine::ThreadValue(tile.into()), 0, layout).into())
}

fn atom_table(args: &Arguments) -> Result<Kind> {
    let (atom, _) = args.mma_atom(0)?;
    thread_values(atom.tables[args.operand() as usize].clone(), &args.operand().mnk_indices().map(|i| atom.shape[i]))
}

fn make_tiled_mma(args: &Arguments) -> Result<Kind> {
    let (atom, traits) = args.mma_atom(0)?;
    let warps = match args.values.get(1).filter(|_| args.has(1)) {
        None => Layout::column_major((1, 1, 1))?,
        Some(Kind::Tuple(_)) => Layout::column_major(args.ints(1)?)?,
        Some(_) => args.plain(1)?.clone(),
    };
    let permutations = if args.has(2) { args.tiler(2)? } else { Tiler::Keep };
    TiledMma::over_warps(atom.clone(), &warps, &permutations).map(|mma| Kind::Mma(Arc::new(mma), traits))
}

pub(super) fn universal_fma(bits: [u32; 3]) -> Result<Kind> {
    let one = Layout::column_major((1, 1))?;
    let tables =
        MmaTables { threads: Layout::column_major(1)?, shape: [1; 3], tables: [one.clone(), one.clone(), one] };
    Ok(Kind::MmaAtom(Arc::new(tables), Traits { bits: Some(bits), ..Traits::default() }))
}

/// What the instruction takes for a thread's part of an operand: registers, tensor memory or descriptors.
fn fragment(args: &Arguments, part: &Tensor<Engine>) -> Result<Kind> {
    let (atom, traits) = args.mma_atom(0)?;
    let operand = args.operand() as usize;
    let values = atom.tables[operand].mode(1)?.size();
    if traits.umma.is_some() && (part.layout.inner().rank() < 3 || part.layout.inner().mode(0)?.size() != values) {
        refuse!(Invalid, "{} is no part of the operand, which is ({values} values, rows, columns…)", part.shape());
    }
    if let Some(fragment) = traits.in_tensor_memory(args.operand()) {
        return super::tensor_memory::allocate(fragment, &part.shape());
    }
    if traits.in_shared.get(operand) == Some(&true) {
        let (format, bits) = match traits.umma {
            Some(umma) => (DescriptorFormat::Tcgen05, umma.kind.storage_bits()),
            None => (DescriptorFormat::Wgmma, traits.bits.map_or(16, |bits| bits[operand])),
        };
        if let Some(own) = part.storage.bits().filter(|&own| own != bits) {
            refuse!(Invalid, "the elements of the tensor and of the atom differ in width: {own} and {bits} bits");
        }
        let k = atom.shape[2];
        return super::descriptors::fragment(format, part, [values / k, k], bits, traits.majors[operand]);
    }
    let layout =
        if args.operand() == Operand::C { Layout::column_major(part.shape()) } else { make_fragment_like(part) };
    wrap(Ok(Tensor::new(traits.bits.map_or(Engine::None, |bits| Engine::Typed(bits[operand])), 0, layout?)))
}
