//! How shadows move with the bytes that loads, stores, copies, matrix routes, shuffles and calls move.

use lanescope_isa::op::{Access, Packing};
use lanescope_isa::{Atomic, LANES, Lanes, Program, Route, Shuffle, Slot, Space};

use super::{AccessBytes, Domain, Read, RegisterBytes, Stack};
use crate::events::{CopySource, MemoryAccess, Part, Site, StackChange, WarpExchange};

fn blank_register<Byte: Copy + Default>() -> RegisterBytes<Byte> {
    [[Byte::default(); 4]; LANES]
}

/// One register's worth of a route's destination side, from all bytes of its source side.
#[inline(always)]
fn routed<Byte: Copy>(route: &Route, source: &[Byte], register: usize) -> RegisterBytes<Byte> {
    if route.moves_bytes() {
        return std::array::from_fn(|lane| {
            std::array::from_fn(|byte| source[route.source_byte(4 * (register * LANES + lane) + byte)])
        });
    }
    let (halves, _) = source.as_chunks::<2>();
    std::array::from_fn(|lane| {
        let first = 2 * (register * LANES + lane);
        let ([a, b], [c, d]) = (halves[route.source(first)], halves[route.source(first + 1)]);
        [a, b, c, d]
    })
}

/// Copies the first `count` bytes. Whole words are by far the commonest, and need no loop.
#[inline(always)]
fn copy_bytes<Byte: Copy>(to: &mut [Byte], from: &[Byte], count: usize) {
    match (count, to.first_chunk_mut::<4>(), from.first_chunk::<4>()) {
        (4, Some(to), Some(from)) => *to = *from,
        _ => to[..count].copy_from_slice(&from[..count]),
    }
}

#[inline(always)]
pub(super) fn load<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    packing: Packing,
    bytes: &mut AccessBytes<D::Byte>,
) {
    if domain.load_at_once(site, access, packing) {
        return;
    }
    let load = domain.read(&Read::of(site, access), bytes);
    scatter(domain, site, access, packing, load, bytes);
}

/// Gives the outputs the bytes that were read, which are blank without a `load`.
#[inline(always)]
fn scatter<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    packing: Packing,
    load: Option<D::Load>,
    bytes: &mut AccessBytes<D::Byte>,
) {
    let outputs = &site.instruction.outputs;
    match (packing, load) {
        // An `ldmatrix` fills all lanes, whichever give addresses.
        (Packing::Matrices(_), None) => domain.clear(site.warp, outputs, Lanes::ALL),
        (Packing::Matrices(route), Some(load)) => {
            for lane in (route.address_lanes() & !access.lanes).iter() {
                bytes[lane] = Default::default();
            }
            for output in 0..outputs.len() {
                domain.set_loaded(site, output, Lanes::ALL, &routed(route, bytes.as_flattened(), output), &load);
            }
        }
        (Packing::Elements(_), None) => domain.clear(site.warp, outputs, access.lanes),
        (Packing::Elements(_), Some(load)) => {
            let filled = scatter_parts(domain, site, access, packing, &load, bytes);
            domain.clear(site.warp, &outputs[filled..], access.lanes);
        }
        (Packing::Fragment, load) => {
            if access.position == 0 {
                domain.clear(site.warp, outputs, access.lanes);
            }
            if let Some(load) = load {
                scatter_parts(domain, site, access, packing, &load, bytes);
            }
        }
    }
}

/// Gives the number of outputs up to the last that it has set.
fn scatter_parts<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    packing: Packing,
    load: &D::Load,
    bytes: &AccessBytes<D::Byte>,
) -> usize {
    let outputs = &site.instruction.outputs;
    let mut filled = 0;
    for part in access.parts(packing).filter(|part| part.register < outputs.len()) {
        let mut register = match part.in_register {
            0 => blank_register(),
            _ => domain.register(site.warp, outputs[part.register], site.pc),
        };
        for (word, read) in register.iter_mut().zip(bytes) {
            copy_bytes(&mut word[part.in_register..], &read[part.in_memory..], part.bytes);
        }
        domain.set_loaded(site, part.register, access.lanes, &register, load);
        filled = part.register + 1;
    }
    filled
}

/// Takes the bytes that each lane writes from the instruction's data.
pub(super) fn gather<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    packing: Packing,
    bytes: &mut AccessBytes<D::Byte>,
) {
    let data = site.instruction.operands().data;
    let mut register =
        |index: usize| data.get(index).map_or_else(blank_register, |&slot| domain.register(site.warp, slot, site.pc));
    if let Packing::Matrices(route) = packing {
        let registers = [0, 1, 2, 3].map(register);
        for (matrix, rows) in bytes.chunks_mut(8).enumerate() {
            let routed = routed(route, registers.as_flattened().as_flattened(), matrix);
            rows.as_flattened_mut().copy_from_slice(routed.as_flattened());
        }
        return;
    }
    for Part { register: index, in_register, in_memory, bytes: count } in access.parts(packing) {
        for (written, word) in bytes.iter_mut().zip(&register(index)) {
            copy_bytes(&mut written[in_memory..], &word[in_register..], count);
        }
    }
}

#[inline(always)]
fn has_shadowed_data(domain: &impl Domain, site: Site, lanes: Lanes) -> bool {
    !(domain.shadowed_lanes(site.warp, site.instruction.operands().data) & lanes).is_empty()
}

#[inline(always)]
pub(super) fn store<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    packing: Packing,
    bytes: &mut AccessBytes<D::Byte>,
) {
    // An `stmatrix` takes data from all lanes, whichever give addresses.
    let lanes = if matches!(packing, Packing::Matrices(_)) { Lanes::ALL } else { access.lanes };
    if !has_shadowed_data(domain, site, lanes) {
        return domain.write(site, access, None);
    }
    if !domain.store_at_once(site, access, packing) {
        gather(domain, site, access, packing, bytes);
        domain.write(site, access, Some(bytes));
    }
}

pub(super) fn read_modify_write<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    elements: &Access,
    atomic: Atomic,
    [old, new]: [&mut AccessBytes<D::Byte>; 2],
) {
    let packing = Packing::Elements(elements);
    let load = domain.read(&Read::of(site, access), old);
    if load.is_some() || has_shadowed_data(domain, site, access.lanes) {
        gather(domain, site, access, packing, new);
        domain.modify(site, access, atomic, load.as_ref().map(|_| &*old), new);
        domain.write(site, access, Some(new));
    } else {
        domain.write(site, access, None);
    }
    scatter(domain, site, access, packing, load, old);
}

#[inline(always)]
pub(super) fn copy<D: Domain>(
    domain: &mut D,
    site: Site,
    access: &MemoryAccess,
    source: &CopySource,
    [old, bytes]: [&mut AccessBytes<D::Byte>; 2],
) {
    let is_plain_load = source.space == Space::Global && !access.is_atomic();
    let lanes = access.lanes & !if is_plain_load { domain.copy_at_once(site, access, source) } else { Lanes::NONE };
    if lanes.is_empty() {
        return;
    }
    let access = &MemoryAccess { lanes, ..*access };
    let has_shadows = domain.read(&Read::of_source(site, access, source), bytes).is_some();
    let has_old_shadows = access.is_atomic() && domain.read(&Read::of(site, access), old).is_some();
    if !has_shadows && !has_old_shadows {
        return domain.write(site, access, None);
    }
    for lane in lanes.iter() {
        bytes[lane][if has_shadows { source.bytes[lane] as usize } else { 0 }..].fill(Default::default());
        for (byte, &old) in bytes[lane].iter_mut().zip(&old[lane]).filter(|_| has_old_shadows) {
            *byte = domain.accumulate(access.space, old, *byte);
        }
    }
    domain.write(site, access, Some(bytes));
}

pub(super) fn permute(domain: &mut impl Domain, site: Site, route: &Route) {
    if !has_shadowed_data(domain, site, Lanes::ALL) {
        return domain.clear(site.warp, &site.instruction.outputs, Lanes::ALL);
    }
    let given = domain.register(site.warp, site.instruction.operands().data[0], site.pc);
    domain.set_permuted(site, &routed(route, given.as_flattened(), 0));
}

pub(super) fn shuffle<D: Domain>(
    domain: &mut D,
    program: &Program,
    site: Site,
    mode: Shuffle,
    exchange: &WarpExchange,
) {
    let [_, lane_operands, clamps] = exchange.operands;
    let source_of = |lane: usize| mode.source(lane, lane_operands[lane], clamps[lane]).unwrap_or(lane);
    if exchange.places == [(site.pc, Lanes::ALL)] && domain.shuffle_at_once(site, source_of) {
        return;
    }
    let mut given = blank_register();
    for &(pc, lanes) in exchange.places {
        let register = domain.register(site.warp, program[pc].operands().data[0], pc);
        lanes.iter().for_each(|lane| given[lane] = register[lane]);
    }
    let members = exchange.members();
    let mut moved = blank_register();
    for (pc, lane) in exchange.lanes() {
        let source = source_of(lane);
        moved[lane] = if members.has(source) { given[source] } else { [D::absent_lane(pc, source); 4] };
    }
    domain.set_shuffled(site, exchange, &moved);
}

pub(super) fn change_stack(domain: &mut impl Domain, program: &Program, warp: u32, lane: usize, change: StackChange) {
    match change {
        StackChange::Grown { top } => domain.stack(warp, lane).forget_from(top),
        StackChange::Entered { top, function } => {
            domain.stack(warp, lane).forget_from(top);
            domain.enter_function(warp, lane, function);
        }
        StackChange::Written { to } => {
            let stack = domain.stack(warp, lane);
            (to..to + 4).for_each(|address| stack.set_byte(address, Default::default()));
        }
        StackChange::Copied { from, to, bytes } => {
            let stack = domain.stack(warp, lane);
            (0..bytes).for_each(|i| stack.set_byte(to + i, stack.byte(from + i)));
        }
        // The shadows from before a recursive call are not kept. Blanks can hide a fault, but not invent one.
        StackChange::Restored { function } => {
            for slot in program.functions[function].slots.clone() {
                domain.clear(warp, &[Slot(slot as u32)], Lanes::only(lane));
            }
        }
    }
}
