//! Pointers and tensors. No memory stands behind them, so each array starts at address 0.

use std::sync::Arc;

use super::modes::{dice, filter_zeros};
use super::tensor_memory::allocate;
use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::calc::engine::in_elements;
use crate::calc::operators::pair;
use crate::error::{Result, refuse};
use crate::view::ViewParts;
use crate::*;

#[rustfmt::skip]
pub(super) const TENSORS: &[Function] = &[
    function("make_tensor", "A, [L], [stride]",
        "a pointer with a layout or a shape; of a layout alone, a tensor of offsets, which keeps the offset of a slice",
        make_tensor),
    function("make_identity_tensor", "shape", "a tensor of coordinates", |args| {
        let Tensor { origin, layout, .. } = Tensor::identity(args.ints(0)?)?;
        wrap(Ok(Tensor { storage: Engine::Counting, origin, layout }))
    }),
    function("make_fragment_like", "A, [type]", "registers for a thread's part A",
        |args| registers(args, make_fragment_like(&args.view_or_shape(0)?)?)),
    function("make_tensor_like make_layout_like make_rmem_tensor_like", "A, [type]",
        "compact, in the order of the strides of A", |args| {
        let a = args.view(0)?.layout.layout;
        a.reject_coordinate_strides()?;
        registers(args, Layout::new(a.shape(), Layout::ordered(filter_zeros(&a)?.shape(), a.stride())?.stride())?)
    }),
    function("make_{g,s,r,t}mem_ptr", "pointer, [type]", "a pointer to that memory, also from a type alone",
        make_pointer),
    function("make_inttuple_iter", "item…", "the start of a tensor of coordinates", |args| {
        let origin = if args.has(1) { (0..args.values.len()).map(|i| args.ints(i)).collect() } else { args.ints(0) };
        Ok(Kind::Pointer(Engine::Counting, origin?))
    }),
    function("ArrayEngine array array_aligned array_subbyte vector host_vector device_vector",
        "type, [size], [alignment]", "the start of an array",
        |args| args.bits(0).map(Kind::raw_pointer)),
    function("smem_ptr_flag_bits", "bits", "in a ComposedLayout, says that the swizzle is one of bytes",
        |args| Ok(Kind::Pointer(Engine::Typed(args.natural(0)?), 0.into()))),
    function("data begin iterator raw_pointer_cast", "A", "where a tensor starts",
        |args| pointer(args, 0).map(|(engine, origin)| Kind::Pointer(engine, origin))),
    function("recast_ptr", "pointer, type", "the same address, for another type", |args| {
        let (engine, origin) = pointer(args, 0)?;
        Ok(Kind::Pointer(engine.recast(&origin, args.bits(1)?)?, 0.into()))
    }),
    function("domain_offset", "c, A", "the tensor that starts at c", |args| {
        let view = args.view(1)?;
        wrap(Ok(Tensor { origin: view.coordinate(args.ints(0)?)?, ..view }))
    }),
    function("local_tile", "A, T, c, [projection]",
        "the tile at c; a projection drops the modes of T and c where it has X", |args| {
        let not_a = |what: &str| Error::Invalid(format!("the projection leaves no {what}"));
        args.tiler(1).and(args.coord(2))?;
        let tiler = projected(args, 1)?.tiler().ok_or_else(|| not_a("tiler"))?;
        wrap(local_tile(&args.view(0)?, tiler, projected(args, 2)?.coord().ok_or_else(|| not_a("coordinate"))?))
    }),
    function("local_partition", "A, threads, thread, [projection]", "one thread's element of every tile", |args| {
        let threads = args.plain(1).and_then(|_| projected(args, 1))?;
        wrap(local_partition(&args.view(0)?, threads.plain().unwrap_or(args.plain(1)?), args.int(2)?))
    }),
    function("recast recast_layout recast_tensor", "A, [from], to", "A in another type; a pointer knows its own",
        recast_view),
    function("as_position_independent_swizzle_tensor as_position_independent_swizzle_layout", "A",
        "A with its swizzle of bytes as one of elements", |args| {
        let view = args.view(0)?;
        let Engine::Swizzling { swizzle, bits, address } = view.storage else { return wrap(Ok(view)) };
        let pointer = |address| Engine::Pointer { name: "smem_ptr".into(), bits, address };
        let storage = address.map_or(Engine::Typed(bits), pointer);
        let layout = SwizzledLayout::new(in_elements(swizzle, bits)?, 0, view.layout.layout);
        wrap(Ok(Tensor { storage, origin: view.origin, layout }))
    }),
];

/// A pointer, or the start of a tensor.
fn pointer(args: &Arguments, i: usize) -> Result<(Engine, IntTuple)> {
    match &args.values[i] {
        Kind::Pointer(engine, origin) => Ok((engine.clone(), origin.clone())),
        _ => args
            .get(i, "a pointer or a tensor", Kind::view)
            .map(Tensor::for_algebra)
            .map(|view| (view.storage, view.origin)),
    }
}

fn make_pointer(args: &Arguments) -> Result<Kind> {
    let name = format!("{}mem_ptr", args.letter);
    let (bits, address) = match &args.values[0] {
        Kind::Type(element) => (Some(element.bits), None),
        Kind::Int(address) => (None, Some(*address as u64)),
        _ => pointer(args, 0).map(|(engine, origin)| (engine.bits(), engine.address(&origin)))?,
    };
    let bits = if args.has(1) { args.bits(1) } else { bits.map_or_else(|| args.bits(1), Ok) }?;
    let address = address.unwrap_or(0);
    let engine = match args.letter {
        't' => Engine::TensorMemory { bits, address: address as u32 },
        _ => Engine::Pointer { name, bits, address },
    };
    Ok(Kind::Pointer(engine, 0.into()))
}

/// Registers have the type that is given last, or else that of argument 0.
fn registers(args: &Arguments, layout: Layout) -> Result<Kind> {
    let own = args.values[0].view().and_then(|view| view.storage.bits());
    let bits = args.optional(args.values.len().max(2) - 1, Arguments::bits)?.or(own);
    wrap(Ok(Tensor::new(bits.map_or(Engine::None, Engine::Typed), 0, layout)))
}

/// A layout, a shape, or a shape with its strides or their order.
fn layout_from(values: &[Kind]) -> Result<Tensor<Engine>> {
    if let [only] = values
        && let Some(view) = only.view()
    {
        return Ok(view.for_algebra());
    }
    let layout = match (values, values.first().and_then(Kind::ints)) {
        ([_] | [_, Kind::Major(atom::Major::Col)], Some(shape)) => Layout::column_major(shape),
        ([_, Kind::Major(atom::Major::Row)], Some(shape)) => Layout::row_major(shape),
        ([shape, stride], _) => pair(shape, stride),
        _ => refuse!(Invalid, "it needs a layout, a shape, or a shape and a stride"),
    };
    Ok(Tensor::new(Engine::None, 0, layout?))
}

fn has_types(value: &Kind) -> bool {
    matches!(value, Kind::Type(_)) || matches!(value, Kind::Tuple(items) if items.iter().any(has_types))
}

fn with_stand_ins(value: &Kind, number: i64) -> Kind {
    match value {
        Kind::Type(_) => Kind::Int(number),
        Kind::Tuple(items) => Kind::Tuple(items.iter().map(|item| with_stand_ins(item, number)).collect()),
        other => other.clone(),
    }
}

fn make_tensor(args: &Arguments) -> Result<Kind> {
    let (storage, origin, given) = match args.values {
        [Kind::Pointer(engine, _), shape, stride] if has_types(shape) || has_types(stride) => {
            // A prime keeps any two of these strides from looking contiguous.
            let layout = pair(&with_stand_ins(shape, 1 << 10), &with_stand_ins(stride, 65537))?;
            return Ok(Kind::RunTimeTensor(Arc::new(Tensor::new(engine.clone(), 0, layout))));
        }
        [Kind::Pointer(engine, origin), rest @ ..] => (engine.clone(), origin.clone(), layout_from(rest)?),
        [rest @ .., Kind::TmemFragment(fragment)] => return allocate(*fragment, &layout_from(rest)?.shape()),
        [rest @ .., Kind::Type(element)] => (Engine::Typed(element.bits), 0.into(), layout_from(rest)?),
        [_] => return wrap(Ok(Tensor::new(Engine::Counting, 0, args.swizzled(0)?.clone()))),
        _ => refuse!(Invalid, "argument 1 must be a pointer, but is {}", args.values[0].noun()),
    };
    let Engine::Swizzling { swizzle, bits, .. } = given.storage else {
        if matches!(storage, Engine::Swizzling { .. }) && !given.outer().is_none() {
            refuse!(Invalid, "both the pointer and the layout have a swizzle");
        }
        return wrap(Ok(Tensor { storage, origin, layout: given.layout }));
    };
    let Some(address) = storage.address(&origin).filter(|_| storage.bits() == Some(bits)) else {
        refuse!(Invalid, "the layout needs a pointer to elements of {bits} bits in shared memory")
    };
    wrap(Ok(Tensor::new(Engine::swizzling(swizzle, bits, Some(address))?, 0, given.layout)))
}

/// An argument without the modes that the projection in argument 3 drops.
fn projected(args: &Arguments, i: usize) -> Result<Kind> {
    if args.has(3) { dice(&args.values[i], &args.coord(3)?) } else { Ok(args.values[i].clone()) }
}

fn recast_view(args: &Arguments) -> Result<Kind> {
    // The CuTe DSL has `recast_layout(to, from, A)`, with widths.
    if let [Kind::Int(_), Kind::Int(_), _] = args.values {
        return wrap(recast(args.swizzled(2)?, args.natural(1)?, args.natural(0)?));
    }
    let view = args.view(0)?;
    let to = args.bits(args.values.len() - 1)?;
    let Some(from) = (if args.has(2) { Some(args.bits(1)?) } else { view.storage.bits() }) else {
        refuse!(Invalid, "{} has no type of its own, so give both: recast(A, from, to)", args.values[0].noun())
    };
    wrap(view.recast_over(view.storage.recast(&0.into(), to)?, from, to))
}
