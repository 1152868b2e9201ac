//! The origins of a cluster's tensor memory.
//!
//! It is kept in *pieces* of eight lanes and eight columns. That is what two registers of an accumulator hold, so between one
//! `tcgen05.mma` and the next a piece is just the sources of those two.

use lanescope_isa::{LANES, Lanes, Row};

use super::shared::{grown, spell};
use super::{Field, Origin, Origins, Source};
use crate::events::{MemoryAccess, Site};

const PIECE_BYTES: usize = 8 * LANES;

#[derive(Clone, Default)]
pub(super) enum Piece {
    #[default]
    Blank,
    /// Each thread has eight bytes: its word of the first source, and then that of the second.
    Registers([Source; 2]),
    Bytes(Box<[Origin; PIECE_BYTES]>),
}

/// The index of the piece that an access covers, if it does so as two registers of an accumulator would.
#[inline(always)]
fn whole_piece(access: &MemoryAccess) -> Option<usize> {
    let first = access.short_address(0);
    let is_whole = (access.bytes, access.lanes) == (8, Lanes::ALL)
        && (first as usize).is_multiple_of(PIECE_BYTES)
        && Row::from_fn(|lane| access.short_address(lane)) == Row::from_fn(|lane| first + 8 * lane as u32);
    is_whole.then_some(first as usize / PIECE_BYTES)
}

impl Origins<'_> {
    /// Reads bytes that lie within one aligned 16.
    pub(crate) fn read_tensor(&self, address: u32, bytes: &mut [Origin]) {
        let start = address as usize % PIECE_BYTES;
        match self.tensor.get(address as usize / PIECE_BYTES) {
            None | Some(Piece::Blank) => bytes.fill(Origin::NONE),
            Some(Piece::Bytes(all)) => bytes.copy_from_slice(&all[start..][..bytes.len()]),
            Some(Piece::Registers(sources)) => {
                for (word, bytes) in (start / 4..).zip(bytes.chunks_mut(4)) {
                    spell(self.get(sources[word % 2], word / 2).skip(start % 4 * 8), bytes);
                }
            }
        }
    }

    pub(super) fn write_tensor(&mut self, address: u32, bytes: &[Origin]) {
        let index = address as usize / PIECE_BYTES;
        let start = address as usize % PIECE_BYTES;
        match &mut grown(&mut self.tensor, index, 1)[0] {
            Piece::Bytes(all) => all[start..][..bytes.len()].copy_from_slice(bytes),
            Piece::Blank if bytes.iter().all(|byte| byte.is_none()) => {}
            _ => {
                let mut all = Box::new([Origin::NONE; PIECE_BYTES]);
                self.read_tensor(address - start as u32, &mut all[..]);
                all[start..][..bytes.len()].copy_from_slice(bytes);
                self.tensor[index] = Piece::Bytes(all);
            }
        }
    }

    /// Follows a load of a whole piece that two registers have left, and says whether it is one.
    #[inline]
    pub(super) fn load_piece(&mut self, site: Site, access: &MemoryAccess) -> bool {
        let Some(&Piece::Registers(sources)) = whole_piece(access).and_then(|index| self.tensor.get(index)) else {
            return false;
        };
        let outputs = &site.instruction.outputs[access.position / 4..];
        if access.position == 0 {
            self.clear(site.warp, &outputs[2..], Lanes::ALL);
        }
        for (&slot, source) in outputs.iter().zip(sources) {
            self.set_number(site.warp, slot, Lanes::ALL, source, 32);
        }
        true
    }

    /// Follows a store of two whole numbers in each thread that fill a piece, and says whether it is one.
    #[inline]
    pub(super) fn store_piece(&mut self, site: Site, access: &MemoryAccess) -> bool {
        let Some(index) = whole_piece(access) else { return false };
        let source = |register: usize| match self
            .register(site.warp, site.instruction.operands().data[access.position / 4 + register])
            .fields()
        {
            &[Field { source, start: 0, width: 32 }] => Some(source),
            _ => None,
        };
        let Some(sources) = source(0).zip(source(1)) else { return false };
        grown(&mut self.tensor, index, 1)[0] = Piece::Registers(sources.into());
        true
    }
}

impl Piece {
    pub(super) fn sources(&self) -> &[Source] {
        if let Self::Registers(sources) = self { sources } else { &[] }
    }

    pub(super) fn bytes(&self) -> &[Origin] {
        if let Self::Bytes(bytes) = self { &bytes[..] } else { &[] }
    }
}
