//! The data path of an operand: from global memory into stages of shared memory, and from there into fragments.

use lanescope_layout::atom::{CopyAtom, CopyOp};
use lanescope_layout::{Layout, Operand, Side, TiledCopy, TiledMma, zipped_divide};

use super::common::{CommonSettings, Major};
use super::fault::{self, FaultInjector};
use super::smem::{CHUNK_BYTES, FragmentLoad, Tile};
use crate::Result;
use crate::builder::{Int, Kernel, Tensor, gcd};

/// What the operands of one kernel have in common.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub(super) common: &'a CommonSettings,
    pub(super) mma: &'a TiledMma,
    pub(super) injector: &'a FaultInjector,
    pub(super) stages: i64,
}

/// An operand with its stages in shared memory, and the copy that fills them.
pub(super) struct StagedOperand<'a> {
    staging: Staging<'a>,
    operand: Operand,
    major: Major,
    /// The extents of the tile in M or N, and in K.
    tile: [i64; 2],
    /// The operand as it lies in memory: rows, and columns that are contiguous.
    global: Tensor,
    /// The tile in shared memory: rows, contiguous columns, and stages.
    shared: Tensor,
    copy: TiledCopy,
    load: FragmentLoad,
}

impl<'a> Staging<'a> {
    pub(super) fn operand(
        self,
        k: &mut Kernel,
        operand: Operand,
        global: &Tensor,
        major: Major,
        tile: [i64; 2],
    ) -> Result<StagedOperand<'a>> {
        let ty = global.ty();
        let [rows, columns] = major.in_memory(tile);
        let bytes = global.bytes();
        // `ldmatrix` can transpose only 16-bit elements.
        let load = if major == Major::K || bytes == 2 { FragmentLoad::Ldmatrix } else { FragmentLoad::Scalar };
        let stage = Tile { rows, columns, bytes, load };
        let shared = k.shared(&format!("s{}", global.name()), ty, self.common.smem.layout(stage, self.stages)?)?;

        // The rows of a ragged matrix are less aligned, so the vectors shrink. `cp.async` moves at least 4 bytes.
        let vector = gcd(CHUNK_BYTES / bytes, global.extents()[1]);
        let bits = (8 * bytes * vector) as u32;
        let op = if bits < 32 { CopyOp::Universal { bits } } else { CopyOp::Async { bits, bypasses_l1: bits == 128 } };
        self.injector.note_copy(op);
        let threads = self.mma.thread_layout().size();
        let across = gcd(threads, stage.atom_columns() / vector);
        let threads = Layout::row_major((threads / across, across))?;
        let values = Layout::row_major((1, vector))?;
        let copy = TiledCopy::new(CopyAtom::new(op, ty.bits())?, &threads, &values)?;
        Ok(StagedOperand { staging: self, operand, major, tile, global: global.clone(), shared, copy, load })
    }
}

impl StagedOperand<'_> {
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

    /// Loads the fragment of one slice along K from a stage of shared memory.
    #[track_caller]
    pub(super) fn read(&self, k: &mut Kernel, stage: &Int, slice: i64) -> Result<Tensor> {
        let Staging { mma, injector, .. } = self.staging;
        let ty = self.shared.ty();
        let is_a = self.operand == Operand::A;
        let extents = [self.tile[0], mma.tile_shape()[2]];
        let transposed = self.major == Major::Mn;
        let mut tile = self.shared.at(2, stage)?;
        if let Some(plain) = tile.without_swizzle().filter(|_| is_a && injector.injects(&fault::SWIZZLE_MISMATCH)) {
            tile = plain;
        }
        let tile = if transposed { tile.transposed()? } else { tile }.tile(extents, [0, slice].map(Int::from))?;
        let fragment = k.fragment(&format!("r{}", self.global.name()), ty, mma, self.operand, extents)?;

        if self.load == FragmentLoad::Scalar {
            k.copy(&tile.partition(mma, self.operand)?, &fragment)?;
        } else {
            let values = mma.layout_tv(self.operand)?.extents()[1];
            let matrices = (values * i64::from(ty.bits()) / 32).min(4) as usize;
            let ldmatrix = |transposed| CopyAtom::new(CopyOp::LoadMatrix { matrices, transposed }, ty.bits());
            let copy = TiledCopy::for_operand(ldmatrix(transposed)?, mma, self.operand)?;
            let atom = ldmatrix(transposed && !injector.injects(&fault::MISSING_TRANS))?;
            let registers = if !is_a && fragment.extents()[1] % 2 == 0 && injector.injects(&fault::DIRECT_GROUPING) {
                fragment.view(|fragment| zipped_divide(fragment, values))?
            } else {
                fragment.retile(&copy)?
            };
            if is_a && injector.injects(&fault::SOURCE_TV_AS_REFERENCE) {
                let wrong = TiledCopy::from_tv(atom.clone(), copy.layout_tv(Side::Source)?, copy.tile_shape())?;
                k.load_matrices_unchecked(&atom, &tile.partition_source(&wrong)?, &registers)?;
            } else {
                k.copy_with(&atom, &tile.partition_source(&copy)?, &registers)?;
            }
        }
        if is_a && injector.injects(&fault::SWAPPED_REGISTERS) {
            fault::swap_a1_and_a2(&fragment)
        } else {
            Ok(fragment)
        }
    }
}
