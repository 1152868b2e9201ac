//! Bulk copies, with a tensor map or without.
//!
//! A copy is a list of pieces of 16 bytes, or of fewer where shared memory has gaps between elements of 4 or 6 bits. It moves
//! them 32 at a time, as a `cp.async` of a whole warp would.

use std::sync::Arc;

use lanescope_isa::op::{Address, BulkCopy, Queue, TensorMode};
use lanescope_isa::{Atomic, LANES, Lanes, PeerAddress, Row, Space, TENSOR_MAP_BYTES, decode_tensor_map, vectorized};
use lanescope_layout::atom::{BoxPiece, MapElement, SwizzleMode, TensorMap};

use super::access::spaces;
use super::fault::{Execution, Fault};
use super::mbarrier::{Transaction, require_same_block};
use super::regions::{Region, Request};
use super::warp::RunningWarp;
use super::window::AddressRows;
use crate::detail::{IllegalOperand, Remark};
use crate::events::{AsyncOperation, CopySource, Observer, Proxy, Site};
use crate::memory;

const PIECE_BYTES: usize = 16;
/// The most bytes of a copy without a map. No shared memory is as large, so a longer one faults within these.
const MAX_BYTES: u32 = 1 << 20;
/// How many decoded tensor maps a cluster keeps.
const MAX_KNOWN_MAPS: usize = 16;
/// The word with which a map that asks for NaNs fills, in every type.
const NAN_FILL: u32 = 0x7ff7_7ff7;

/// Tensor maps that have been decoded, with their bytes.
pub(super) type KnownMaps = Vec<([u8; TENSOR_MAP_BYTES], Arc<TensorMap>)>;

#[derive(Clone, Copy)]
struct Piece {
    to: u64,
    from: u64,
    /// How many bytes are read. The rest is filled.
    bytes: u32,
}

/// One lane's copy.
struct Transfer {
    to: Address,
    from: Address,
    pieces: Vec<Piece>,
    piece_bytes: usize,
    /// Whether it is a store that takes elements of 6 bits from a byte each.
    packs: bool,
    stored_box: Option<(u32, SwizzleMode)>,
    fill: u32,
    rounds_to_tf32: bool,
    /// The reduction, and whether it flushes subnormals.
    reduction: Option<(Atomic, bool)>,
}

/// Packs the low six bits of each of sixteen bytes.
fn packed_to_six_bits(bytes: u128) -> u128 {
    (0..16).fold(0, |packed, index| packed | (bytes >> (8 * index) & 0x3f) << (6 * index))
}

/// Rounds an f32 to the nearest tf32, with ties to even.
fn rounded_to_tf32(bits: u32) -> u32 {
    if f32::from_bits(bits).is_nan() { 0x7fff_e000 } else { (bits + 0xfff + (bits >> 13 & 1)) & !0x1fff }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn copy_bulk(&mut self, site: Site, copy: &BulkCopy, active: Lanes) -> Execution<()> {
        // CUTLASS lets all lanes of a warp issue the same store. The copies would all write the same bytes.
        let first = active.first().unwrap_or(0);
        let rows = site.instruction.inputs.iter().map(|&slot| &self.warp.registers[slot]);
        let is_repeat = |lane: usize| lane > first && rows.clone().all(|row| row[lane] == row[first]);
        let repeats =
            if copy.is_store() && copy.reduction.is_none() { Lanes::such_that(is_repeat) } else { Lanes::NONE };
        for lane in (active & !repeats).iter() {
            let mut remark = None;
            self.copy_for_lane(site, copy, lane, &mut remark)
                .map_err(|fault| fault.of_whole(Lanes::only(lane), remark))?;
        }
        Ok(())
    }

    fn copy_for_lane(
        &mut self,
        site: Site,
        copy: &BulkCopy,
        lane: usize,
        remark: &mut Option<Remark>,
    ) -> Execution<()> {
        let operands = site.instruction.operands();
        let to = self.warp.addresses(self.grid, operands.address, copy.to)[lane];
        let from = self.warp.addresses(self.grid, operands.source, copy.from)[lane];
        let Some(mode) = copy.tensor else {
            let transfer = self.plain_transfer(site, copy, lane, [to, from])?;
            return self.deliver(site, copy, lane, transfer);
        };
        let (via, address, shared, rows) = if copy.is_store() {
            (copy.to, to, from, operands.address)
        } else {
            (copy.from, from, to, operands.source)
        };
        let map = self.read_tensor_map(site, via, address, lane)?;
        let numbers: Vec<u32> = rows[2..].iter().map(|&slot| self.warp.registers[slot][lane]).collect();
        let start: Vec<i32> = numbers[..mode.rank].iter().map(|&number| number as i32).collect();
        self.cluster.observer.tensor_copy(site, &map, &start);
        let transfer = self.tensor_transfer(site, copy, (&map, mode), shared, (&start, &numbers[mode.rank..]));
        let copied = transfer.and_then(|transfer| self.deliver(site, copy, lane, transfer));
        copied.inspect_err(|_| *remark = Some(Remark::TensorMap { fields: map.to_string(), start }))
    }

    fn plain_transfer(&self, site: Site, copy: &BulkCopy, lane: usize, [to, from]: [u64; 2]) -> Execution<Transfer> {
        let bytes = self.warp.registers[site.instruction.operands().source_bytes[0]][lane];
        if !(bytes as usize).is_multiple_of(PIECE_BYTES) {
            return Err(Fault::illegal(site, IllegalOperand::CopySize { bytes }));
        }
        let piece = |offset: u64| Piece { to: to.wrapping_add(offset), from: from.wrapping_add(offset), bytes: 16 };
        Ok(Transfer {
            to: copy.to,
            from: copy.from,
            pieces: (0..bytes.min(MAX_BYTES).into()).step_by(PIECE_BYTES).map(piece).collect(),
            piece_bytes: PIECE_BYTES,
            packs: false,
            stored_box: None,
            fill: 0,
            rounds_to_tf32: false,
            reduction: copy.reduction.and_then(|reduction| Some((reduction.on(None)?, false))),
        })
    }

    fn read_tensor_map(&mut self, site: Site, via: Address, address: u64, lane: usize) -> Execution<Arc<TensorMap>> {
        let spaces = spaces!(self);
        let request = Request::reading(via, PIECE_BYTES);
        let first = spaces.region_of_lane(site, Request { align: 64, ..request }, address, lane)?;
        if matches!(first.space, Space::Shared | Space::Local) {
            return Err(Fault::illegal(site, IllegalOperand::TensorMapSpace { space: first.space.name() }));
        }
        let addresses = AddressRows::from_fn(|piece| address.wrapping_add((piece * PIECE_BYTES) as u64));
        let pieces = Lanes::below(TENSOR_MAP_BYTES / PIECE_BYTES);
        let mut words = [[0; 4]; LANES];
        spaces.for_each_window(site, request, &addresses, pieces, &mut (), |window| {
            window.read_quads(PIECE_BYTES, &mut words)
        })?;
        self.cluster.observer.tensor_map(site, lane, &spaces.event(request, &first, pieces, &addresses.joined()));
        let encoded = std::array::from_fn(|byte| words.as_flattened()[byte / 4].to_le_bytes()[byte % 4]);
        let known = &mut self.cluster.tensor_maps;
        if let Some((_, map)) = known.iter().find(|known| known.0 == encoded) {
            return Ok(map.clone());
        }
        let map = Arc::new(
            decode_tensor_map(&encoded).map_err(|why| Fault::illegal(site, IllegalOperand::TensorMap { why }))?,
        );
        known.truncate(MAX_KNOWN_MAPS - 1);
        known.insert(0, (encoded, map.clone()));
        Ok(map)
    }

    fn tensor_transfer(
        &self,
        site: Site,
        copy: &BulkCopy,
        (map, mode): (&TensorMap, TensorMode),
        shared: u64,
        (start, offsets): (&[i32], &[u32]),
    ) -> Execution<Transfer> {
        let is_store = copy.is_store();
        let pieces = match mode.has_four_rows {
            true => map.check_rows(start[0], &start[1..], is_store).map(|()| map.pieces_of_rows(start[0], &start[1..])),
            false => map.check_copy(start, mode.is_im2col, is_store).map(|()| map.pieces(start, offsets)),
        };
        let mut pieces =
            pieces.map_err(|error| Fault::illegal(site, IllegalOperand::Coordinates { why: error.to_string() }))?;
        let in_shared = if is_store { copy.from } else { copy.to };
        spaces!(self).region_of_lane(site, Request { align: 128, ..Request::reading(in_shared, 1) }, shared, 0)?;
        let flushes = matches!(map.element, MapElement::F32Ftz | MapElement::Tf32Ftz);
        let reduction = copy.reduction.map(|reduction| {
            let atomic = reduction.on(Some(map.element));
            atomic.ok_or_else(|| Fault::illegal(site, IllegalOperand::ReductionType { element: map.element.name() }))
        });
        let tensor = self.grid.global.translate(map.address);
        // A store leaves out the pieces outside the tensor, and writes the others whole.
        let filled_bytes = map.element.piece_bytes();
        let piece_bytes = 1 << filled_bytes.trailing_zeros();
        let swizzle = map.swizzle;
        let part = move |piece: &BoxPiece, skip: u32| {
            let in_box = swizzle.apply((shared as u32).wrapping_add(piece.in_box + skip), 0).into();
            let in_tensor = tensor.wrapping_add(piece.in_tensor).wrapping_add(skip.into());
            match is_store {
                true => Piece { to: in_tensor, from: in_box, bytes: piece_bytes },
                false => {
                    Piece { to: in_box, from: in_tensor, bytes: piece.bytes.saturating_sub(skip).min(piece_bytes) }
                }
            }
        };
        if is_store {
            pieces.retain(|piece| piece.bytes > 0);
        }
        let parts = if piece_bytes == filled_bytes {
            pieces.iter().map(move |piece| part(piece, 0)).collect()
        } else {
            let skips = (0..filled_bytes).step_by(piece_bytes as usize);
            pieces.iter().flat_map(|piece| skips.clone().map(|skip| part(piece, skip))).collect()
        };
        let global = Address::new(Space::Global, 0);
        let [to, from] = if is_store { [global, in_shared] } else { [in_shared, global] };
        Ok(Transfer {
            to,
            from,
            pieces: parts,
            piece_bytes: piece_bytes as usize,
            packs: is_store && map.element == MapElement::U6Padded,
            stored_box: is_store.then_some((shared as u32, map.swizzle)),
            fill: if map.fills_nan { NAN_FILL } else { 0 },
            rounds_to_tf32: !is_store && matches!(map.element, MapElement::Tf32 | MapElement::Tf32Ftz),
            reduction: reduction.transpose()?.map(|atomic| (atomic, flushes)),
        })
    }

    /// Makes the copy as one operation, or as one for each block that it goes to.
    fn deliver(&mut self, site: Site, copy: &BulkCopy, lane: usize, mut transfer: Transfer) -> Execution<()> {
        let lanes = Lanes::only(lane);
        let Some(via) = copy.barrier else {
            let operation = self.issue_in_group(site, lanes, Queue::Bulk);
            return self.move_pieces(site, &transfer, &operation);
        };
        let operands = site.instruction.operands();
        let address = self.warp.addresses(self.grid, operands.barrier, via)[lane];
        let bytes = (transfer.pieces.len() * transfer.piece_bytes) as u32;
        let mut copy_to = |this: &mut Self, rank: Option<usize>| {
            let own = this.warp.rank;
            let mapped = |address: u64, rank: u32| PeerAddress::map(address as u32, rank, own).into();
            let mut address = address;
            if let Some(rank) = rank.map(|rank| rank as u32) {
                transfer.pieces.iter_mut().for_each(|piece| piece.to = mapped(piece.to, rank));
                // Within each pair, the barrier's own address says which of the two blocks is signalled.
                address = mapped(address, if copy.is_pair { rank & !1 | this.warp.rank_of(address) & 1 } else { rank });
            }
            let destination = transfer.pieces.first().map_or(address, |piece| piece.to);
            if !copy.is_pair || this.warp.rank_of(destination) ^ this.warp.rank_of(address) != 1 {
                require_same_block(site, destination, address)?;
            }
            let transaction = Transaction { via, address, lanes, bytes };
            this.transact(site, Proxy::Async, transaction, |this, operation| {
                this.move_pieces(site, &transfer, operation)
            })
        };
        match operands.control {
            &[mask] => {
                Lanes(self.warp.registers[mask][lane] & 0xffff).iter().try_for_each(|rank| copy_to(self, Some(rank)))
            }
            _ => copy_to(self, None),
        }
    }

    fn move_pieces(&mut self, site: Site, transfer: &Transfer, operation: &AsyncOperation) -> Execution<()> {
        let moved = transfer.pieces.chunks(LANES).try_for_each(|pieces| {
            vectorized(
                #[inline(always)]
                || self.move_batch(site, transfer, pieces, operation),
            )
        });
        self.wrote_to(transfer.to.space);
        moved
    }

    #[inline(always)]
    fn move_batch(
        &mut self,
        site: Site,
        transfer: &Transfer,
        pieces: &[Piece],
        operation: &AsyncOperation,
    ) -> Execution<()> {
        let all = Lanes::below(pieces.len());
        let padded;
        let pieces = match pieces.first_chunk::<LANES>() {
            Some(whole) => whole,
            None => {
                padded = std::array::from_fn(|index| pieces[index.min(pieces.len() - 1)]);
                &padded
            }
        };
        let to = AddressRows::from_fn(|index| pieces[index].to);
        let from = AddressRows::from_fn(|index| pieces[index].from);
        let bytes = Row::from_fn(|index| pieces[index].bytes);
        let request = |address| Request::reading(address, transfer.piece_bytes).by(Some(operation));
        let spaces = spaces!(self);
        let observer = &mut self.cluster.observer;
        let space = transfer.from.space;
        let block = if space == Space::Shared { spaces.shared_offset.into() } else { 0 };
        let source = O::IS_OBSERVING.then(
            #[inline(always)]
            || {
                let mut addresses = from.joined();
                addresses.iter_mut().for_each(|address| *address = address.wrapping_add(block));
                CopySource { space, addresses, bytes, tensor_box: transfer.stored_box }
            },
        );
        let write = Request { source: source.as_ref(), ..request(transfer.to).writing() };
        if transfer.reduction.is_none()
            && !transfer.rounds_to_tf32
            && bytes.is_all(PIECE_BYTES as u32)
            && spaces.copy_at_once(site, [request(transfer.from), write], [&from, &to], all, observer)
        {
            return Ok(());
        }

        let mut data = [[transfer.fill; 4]; LANES];
        let mut rest = all & bytes.true_lanes();
        while let Some(first) = rest.first() {
            let alike = rest & bytes.lanes_with(bytes[first]);
            let request = Request { bytes: bytes[first] as usize, ..request(transfer.from) };
            spaces.for_each_window(site, request, &from, alike, observer, |window| match transfer.packs {
                true => window.in_lane_order(|index| {
                    let packed = packed_to_six_bits(window.quad_around(index));
                    data[index][0] = (packed >> (8 * (window.offset(index) % 16))) as u32;
                }),
                false => window.read_quads(request.bytes, &mut data),
            })?;
            rest &= !alike;
        }
        for (words, piece) in data.iter_mut().zip(pieces).filter(|_| transfer.rounds_to_tf32) {
            for word in &mut words[..piece.bytes as usize / 4] {
                *word = rounded_to_tf32(*word);
            }
        }

        let copied = |index: usize| memory::joined(data[index]);
        let bytes = transfer.piece_bytes;
        match transfer.reduction {
            Some(reduction) => spaces.for_each_region(site, write, &to.joined(), all, observer, |region, lanes| {
                lanes.iter().for_each(|index| reduce(region, to.of(index), bytes, reduction, copied(index)))
            }),
            None => spaces.for_each_window(site, write.storing(&copied), &to, all, observer, |window| match bytes {
                PIECE_BYTES => window.in_lane_order(|index| window.write_quad(index, PIECE_BYTES, data[index])),
                _ => window.in_lane_order(|index| window.write_quad(index, bytes, data[index])),
            }),
        }
    }
}

fn reduce(region: Region, address: u64, piece_bytes: usize, (atomic, flushes): (Atomic, bool), operands: u128) {
    let bytes = atomic.bytes();
    for offset in (0..piece_bytes).step_by(bytes) {
        let address = address + offset as u64;
        region.set(address, bytes, atomic.reduce(flushes, region.get(address, bytes), operands >> (8 * offset)));
    }
}
