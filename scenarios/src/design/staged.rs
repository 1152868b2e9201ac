//! An operand's way: from global memory into stages of shared memory, and from there into fragments.

use lanescope_layout::atom::{CopyAtom, CopyOp};
use lanescope_layout::{Layout, Operand, Side, TiledCopy, TiledMma, zipped_divide};

use super::common::{Common, Major};
use super::fault::{self, Plant};
use super::smem::{CHUNK_BYTES, Reader, Tile};
use crate::Result;
use crate::builder::{Int, Kernel, Tensor, gcd};

#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub(super) common: &'a Common,
    pub(super) mma: &'a TiledMma,
    pub(super) plant: &'a Plant,
    pub(super) stages: i64,
}

pub(super) struct Staged<'a> {
    staging: Staging<'a>,
    operand: Operand,
    major: Major,
    /// M or N, and K.
    tile: [i64; 2],
    /// The operand as it lies in memory: rows, and columns that are contiguous.
    global: Tensor,
    /// The tile in shared memory: rows, contiguous columns, and stages.
    shared: Tensor,
    copy: TiledCopy,
    reader: Reader,
}

impl<'a> Staging<'a> {
    pub(super) fn operand(
        self,
        k: &mut Kernel,
        operand: Operand,
        global: &Tensor,
        major: Major,
        tile: [i64; 2],
    ) -> Result<Staged<'a>> {
        let (ty, [rows, columns]) = (global.ty(), major.in_memory(tile));
        let bytes = i64::from(ty.bits() / 8);
        // `ldmatrix` can transpose only 16-bit elements.
        let reader = if major == Major::K || bytes == 2 { Reader::Matrices } else { Reader::Elements };
        let stage = Tile { rows, columns, bytes, reader };
        let shared = k.shared(&format!("s{}", global.name()), ty, self.common.smem.layout(stage, self.stages)?)?;

        // The rows of a ragged matrix are less aligned, so the vectors shrink. `cp.async` ends at 4 bytes.
        let vector = gcd(CHUNK_BYTES / bytes, global.extents()[1]);
        let bits = (8 * bytes * vector) as u32;
        let op = if bits < 32 { CopyOp::Universal { bits } } else { CopyOp::Async { bits, bypasses_l1: bits == 128 } };
        self.plant.note_copy(op);
        let threads = self.mma.thread_layout().size();
        let across = gcd(threads, stage.band() / vector);
        let (threads, values) = (Layout::row_major((threads / across, across))?, Layout::row_major((1, vector))?);
        let copy = TiledCopy::new(CopyAtom::new(op, ty.bits())?, &threads, &values)?;
        Ok(Staged { staging: self, operand, major, tile, global: global.clone(), shared, copy, reader })
    }
}

impl Staged<'_> {
    /// Begins to copy the tile with that index in M or N and in K.
    #[track_caller]
    pub(super) fn fill(&self, k: &mut Kernel, index: [&Int; 2], stage: &Int) -> Result<()> {
        let tile = self.global.tile(self.major.in_memory(self.tile), self.major.in_memory(index).map(Int::clone))?;
        let to = self.shared.at(2, stage)?.partition_destination(&self.copy)?;
        k.copy_with(self.copy.atom(), &tile.partition_source(&self.copy)?, &to)
    }

    /// How many times the tiled MMA fits into the tile along K.
    pub(super) fn slices(&self) -> i64 {
        self.tile[1] / self.staging.mma.tile_shape()[2]
    }

    /// Loads the fragment of one of those slices.
    #[track_caller]
    pub(super) fn read(&self, k: &mut Kernel, stage: &Int, slice: i64) -> Result<Tensor> {
        let (Staging { mma, plant, .. }, ty, is_a) = (self.staging, self.shared.ty(), self.operand == Operand::A);
        let (extents, transposed) = ([self.tile[0], mma.tile_shape()[2]], self.major == Major::Mn);
        let mut tile = self.shared.at(2, stage)?;
        if let Some(plain) = tile.without_swizzle().filter(|_| is_a && plant.wants(&fault::SWIZZLE_MISMATCH)) {
            tile = plain;
        }
        let tile = if transposed { tile.transposed()? } else { tile }.tile(extents, [0, slice].map(Int::from))?;
        let fragment = k.fragment(&format!("r{}", self.global.name()), ty, mma, self.operand, extents)?;

        if self.reader == Reader::Elements {
            k.copy(&tile.partition(mma, self.operand)?, &fragment)?;
        } else {
            let values = mma.layout_tv(self.operand)?.extents()[1];
            let matrices = (values * i64::from(ty.bits()) / 32).min(4) as usize;
            let ldmatrix = |transposed| CopyAtom::new(CopyOp::LoadMatrix { matrices, transposed }, ty.bits());
            let copy = TiledCopy::for_operand(ldmatrix(transposed)?, mma, self.operand)?;
            let atom = ldmatrix(transposed && !plant.wants(&fault::MISSING_TRANS))?;
            let registers = match !is_a && fragment.extents()[1] % 2 == 0 && plant.wants(&fault::DIRECT_GROUPING) {
                true => fragment.view(|fragment| zipped_divide(fragment, values))?,
                false => fragment.retile(&copy)?,
            };
            if is_a && plant.wants(&fault::SOURCE_TV_AS_REFERENCE) {
                let wrong = TiledCopy::from_tv(atom.clone(), copy.layout_tv(Side::Source)?, copy.tile_shape())?;
                k.load_matrices_unchecked(&atom, &tile.partition_source(&wrong)?, &registers)?;
            } else {
                k.copy_with(&atom, &tile.partition_source(&copy)?, &registers)?;
            }
        }
        if is_a && plant.wants(&fault::SWAPPED_REGISTERS) { fault::swap_a1_and_a2(&fragment) } else { Ok(fragment) }
    }
}
