//! The operands of a `wgmma` or a `tcgen05.mma` as wholes, which its descriptors lay out in shared memory.
//!
//! The other rules see one m16n8 tile at a time, and a wrong descriptor often leaves each of those a plausible view. So
//! the first time that a warp gets to such an instruction, each whole operand is read through its descriptor. If its elements
//! are not evenly spaced in their tensor, and a change of one field makes them so, that field is wrong.

use lanescope_isa::{Matrix, Pc};
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, SwizzleMode};
use rustc_hash::FxHashSet;

use super::Fragments;
use super::points::{Point, Points, family_of};
use crate::detail::DescriptorFix;
use crate::events::{DescribedOperand, Site, Time};
use crate::shadow::origins::Origins;

/// The bytes of an 8×8 matrix, of which the usual offsets are multiples.
const MATRIX_BYTES: usize = 128;
/// The largest offset that is tried.
const MAX_OFFSET: u32 = 32 << 10;
/// A move by fewer steps of k than this is no move to another matrix of a batch.
const NEAR_K: Point = 1024;

/// An operand in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Described {
    pub(super) descriptor: MatrixDescriptor,
    /// The swizzle that the tile is taken to be written with, if that is not the one of its rows' width.
    written: Option<SwizzleMode>,
    major: OperandMajor,
    rows: u32,
    /// The elements of a row.
    columns: u32,
    element_bytes: u32,
    /// Where its block's shared memory starts in the cluster's.
    block_start: u32,
    /// The start of this operand in the warp's product before.
    previous_start: Option<u32>,
    /// See [`DescribedOperand::first_row`].
    first_row: u32,
}

/// A change to an operand's descriptor, and the operand after it.
#[derive(Clone)]
pub(super) struct Mended {
    pub(super) fix: DescriptorFix,
    pub(super) operand: Described,
}

/// The product that a warp has issued last.
#[derive(Clone, Default)]
struct Issued {
    operands: [Option<Described>; 2],
    time: Time,
    /// How many tiles have been multiplied since the operands were described, the present one included.
    tiles: u32,
    /// The side whose descriptor is wrong.
    suspect: Option<usize>,
}

#[derive(Default)]
pub(super) struct Descriptors {
    warps: Vec<Issued>,
    examined: FxHashSet<(u32, Pc)>,
}

/// Gives the point at an address of shared memory.
type Memory<'a> = &'a dyn Fn(u32) -> Point;

impl Described {
    pub(super) fn address(&self, row: u32, k: u32) -> u32 {
        let MatrixDescriptor { swizzle, base_offset, .. } = self.descriptor;
        let address = self.descriptor.address_of(self.major, self.element_bytes, row, k * self.element_bytes);
        self.block_start + self.written.map_or(address, |written| written.apply(swizzle.apply(address, base_offset), 0))
    }

    fn with(&self, descriptor: MatrixDescriptor) -> Self {
        Self { descriptor, ..*self }
    }

    /// The first point, and the steps to the next row and to the next k.
    fn steps(&self, memory: Memory) -> Option<[Point; 3]> {
        let [first, below, beside] = [(0, 0), (1, 0), (0, 1)].map(|(row, k)| memory(self.address(row, k)));
        (first != 0 && below != 0 && beside != 0).then(|| [first, below - first, beside - first])
    }

    /// Whether its elements are evenly spaced, and if so how many of a sample have origins.
    fn even_count(&self, memory: Memory) -> Option<usize> {
        let [first, row_step, k_step] = self.steps(memory).filter(|steps| !steps.contains(&0))?;
        let mut count = 0;
        for (row, k) in self.sample() {
            match memory(self.address(row, k)) {
                0 => {}
                point if point == first + Point::from(row) * row_step + Point::from(k) * k_step => count += 1,
                _ => return None,
            }
        }
        Some(count)
    }

    /// Some rows at each k, and both ends of each row. No descriptor moves an element without moving one of those.
    fn sample(&self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let last = self.columns - 1;
        (0..=last).flat_map(|k| [(0, k), (7, k)]).chain((0..self.rows).flat_map(move |row| [(row, 0), (row, last)]))
    }

    /// Whether its rows are some layout of different rows, as where two matrices are interleaved on purpose.
    fn has_layout_of_rows(&self, memory: Memory, other_point: Point) -> bool {
        let Some([first, row_step, k_step]) = self.steps(memory) else { return true };
        let offset = |row: u32| Some(memory(self.address(row, 0))).filter(|&point| point != 0).map(|it| it - first);
        let is_move_of_rows = |step: Point| match family_of(first + step) == family_of(first) {
            true if row_step.abs() > k_step.abs() => step % row_step == 0,
            true => step % k_step != 0 || (step / k_step).abs() >= NEAR_K,
            false => family_of(first + step) != family_of(other_point),
        };
        let mut seen = FxHashSet::default();
        (1..self.rows).all(|row| {
            let Some(own) = offset(row) else { return true };
            let high = 1 << row.ilog2();
            let is_sum = offset(high).zip(offset(row - high)).is_none_or(|(high, low)| own == high + low);
            own != 0 && seen.insert(own) && is_sum && (row != high || is_move_of_rows(own))
        })
    }

    /// The changes that are tried, the likeliest first.
    fn changes(&self) -> impl Iterator<Item = Mended> + '_ {
        let own @ MatrixDescriptor { start, leading, stride, swizzle, .. } = self.descriptor;
        let mended = move |fix, descriptor| Mended { fix, operand: self.with(descriptor) };
        let exchanged = MatrixDescriptor { leading: stride, stride: leading, ..own };
        let other_swizzles = SwizzleMode::ALL.into_iter().filter(move |&mode| mode != swizzle);
        let swizzles = |keeps_stride: bool| {
            other_swizzles.clone().map(move |needed| {
                let needed_stride = if keeps_stride { stride } else { 8 * needed.row_bytes() };
                let fix = DescriptorFix::Swizzle {
                    given: swizzle.to_string(),
                    needed: needed.to_string(),
                    stride: (needed_stride != stride).then_some(needed_stride),
                };
                mended(fix, MatrixDescriptor { swizzle: needed, stride: needed_stride, ..own })
            })
        };
        let period = 8 * swizzle.row_bytes();
        let base_offsets = [0, start % period / 128].into_iter().chain(1..period / 128).map(move |needed| {
            let fix = match own.base_offset {
                0 => DescriptorFix::Alignment { past: 128 * needed, period },
                given => DescriptorFix::BaseOffset { given, needed },
            };
            mended(fix, MatrixDescriptor { base_offset: needed, ..own })
        });
        let is_k_major = self.major == OperandMajor::K;
        let major = if is_k_major { OperandMajor::Mn } else { OperandMajor::K };
        let transposed = (self.element_bytes == 2)
            .then_some(Mended { fix: DescriptorFix::Major { is_k_major }, operand: Self { major, ..*self } });
        let offsets = |given: u32| [given / 16, given * 16].into_iter().chain((0..=MAX_OFFSET).step_by(MATRIX_BYTES));
        let strides = offsets(stride).map(move |needed| {
            mended(DescriptorFix::Stride { given: stride, needed }, MatrixDescriptor { stride: needed, ..own })
        });
        let leadings = offsets(leading).map(move |needed| {
            mended(DescriptorFix::Leading { given: leading, needed }, MatrixDescriptor { leading: needed, ..own })
        });
        let exchange = mended(DescriptorFix::ExchangeOffsets { leading, stride }, exchanged);
        let writers = other_swizzles.clone().map(move |written| Mended {
            fix: DescriptorFix::WriterSwizzle { written: written.to_string(), needed: swizzle.to_string() },
            operand: Self { written: Some(written), ..*self },
        });
        let of_one_field = swizzles(true).chain(writers).chain([exchange]).chain(base_offsets).chain(transposed);
        of_one_field.chain(strides).chain(leadings).chain(swizzles(false))
    }

    /// The change that makes an uneven operand even. `other_point` is one of the other operand.
    fn mended(&self, memory: Memory, other_point: Point) -> Option<Mended> {
        if self.steps(memory).is_none() || self.even_count(memory).is_some() {
            return None;
        }
        let known = self.sample().filter(|&(row, k)| memory(self.address(row, k)) != 0).count();
        let mended = self.changes().find(|it| it.operand.even_count(memory).is_some_and(|count| count >= known))?;
        let keeps_first_row = (0..self.columns).all(|k| self.address(0, k) == mended.operand.address(0, k));
        let moves_only_rows =
            keeps_first_row && matches!(mended.fix, DescriptorFix::Stride { .. } | DescriptorFix::Leading { .. });
        (!moves_only_rows || !self.has_layout_of_rows(memory, other_point)).then_some(mended)
    }

    /// The operand moved so that what it now reads at `given` is read at `wanted`.
    pub(super) fn moved(&self, given: u32, wanted: u32) -> Option<Mended> {
        let MatrixDescriptor { start, swizzle, base_offset, .. } = self.descriptor;
        let plain = |address: u32| swizzle.apply(address.wrapping_sub(self.block_start), base_offset);
        let needed = start.checked_add(plain(wanted))?.checked_sub(plain(given))?;
        let step = |start: u32| self.previous_start.map(|previous| i64::from(start) - i64::from(previous));
        let fix = DescriptorFix::Start { given: start, needed, steps: step(start).zip(step(needed)).map(Into::into) };
        needed
            .is_multiple_of(16)
            .then(|| Mended { fix, operand: self.with(MatrixDescriptor { start: needed, ..self.descriptor }) })
    }
}

impl Descriptors {
    /// Counts a tile of a warp's product. Gives the side whose descriptor is known to be wrong.
    #[inline]
    pub(super) fn next_tile(&mut self, warp: u32) -> Option<usize> {
        let issued = self.warps.get_mut(warp as usize)?;
        issued.tiles += 1;
        issued.suspect
    }
}

impl Fragments<'_> {
    fn shared_point(&self, origins: &Origins, address: u32) -> Point {
        self.values.point(origins.shared.get(address))
    }

    pub(super) fn see_descriptors(&mut self, origins: &Origins, site: Site, operands: &[Option<DescribedOperand>; 2]) {
        let warps = &mut self.descriptors.warps;
        warps.resize(warps.len().max(site.warp as usize + 1), Issued::default());
        let before = std::mem::take(&mut warps[site.warp as usize]);
        let goes_on = before.time == site.time;
        let described = |side: usize| {
            let operand = operands[side].filter(|it| it.ty.bits() >= 8 && it.ty.packed_bits().is_none())?;
            let DescribedOperand { descriptor, major, rows, first_row, .. } = operand;
            let element_bytes = operand.ty.bits() / 8;
            Some(Described {
                descriptor,
                written: None,
                major,
                rows,
                columns: operand.k_bytes / element_bytes,
                element_bytes,
                block_start: operand.rank * self.context.grid.shared_stride(),
                previous_start: before.operands[side]
                    .and_then(|it| if goes_on { it.previous_start } else { Some(it.descriptor.start) }),
                first_row,
            })
        };
        let suspect = before.suspect.filter(|_| goes_on);
        warps[site.warp as usize] = Issued { operands: [0, 1].map(described), time: site.time, tiles: 0, suspect };
        let starts_at_top = operands[0].is_none_or(|a| a.first_row == 0);
        if starts_at_top && self.descriptors.examined.insert((site.warp, site.pc)) {
            let suspect = (0..2).find(|&side| self.mended_descriptor(origins, site.warp, side).is_some());
            self.descriptors.warps[site.warp as usize].suspect = suspect;
        }
    }

    /// An operand of the product that a warp has issued last, if it lies in shared memory.
    pub(super) fn described(&self, warp: u32, side: usize) -> Option<Described> {
        self.descriptors.warps.get(warp as usize)?.operands[side]
    }

    pub(super) fn is_even(&self, origins: &Origins, operand: &Described) -> bool {
        operand.even_count(&|address| self.shared_point(origins, address)).is_some()
    }

    pub(super) fn mended_descriptor(&self, origins: &Origins, warp: u32, side: usize) -> Option<Mended> {
        let memory = |address| self.shared_point(origins, address);
        let other_point = self.described(warp, 1 - side).map_or(0, |other| memory(other.address(0, 0)));
        self.described(warp, side)?.mended(&memory, other_point)
    }

    /// The row of the whole operand at which the present tile starts.
    pub(super) fn first_row(&self, warp: u32, side: usize) -> u32 {
        let Issued { operands, tiles, .. } = &self.descriptors.warps[warp as usize];
        operands[side].map_or(0, |operand| operand.first_row) + if side == 0 { 0 } else { tiles.saturating_sub(1) * 8 }
    }

    /// The addresses of the present tile of an operand, and what they hold.
    pub(super) fn read_tile(
        &self,
        origins: &Origins,
        (warp, side): (u32, usize),
        matrix: &Matrix,
        operand: &Described,
    ) -> (Vec<u32>, Points) {
        let first_row = self.first_row(warp, side);
        let columns = matrix.columns as u32;
        let address = |element: u32| operand.address(first_row + element / columns, element % columns);
        let addresses: Vec<_> = (0..matrix.holders.len() as u32).map(address).collect();
        let points = addresses.iter().map(|&address| self.shared_point(origins, address)).collect();
        (addresses, Points { columns: matrix.columns, points })
    }
}
