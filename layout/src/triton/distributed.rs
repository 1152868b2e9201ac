//! Tensors in registers.

use std::fmt;

use super::{Bases, Bits, Encoding, MAX_BITS, format_bases, log2, span, to_cute};
use crate::SwizzledLayout;
use crate::error::{Result, refuse};

/// Which element each register of each thread holds. It prints as a `#ttg.linear`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Distributed {
    shape: Vec<i64>,
    pub(crate) registers: Bases,
    pub(crate) lanes: Bases,
    pub(crate) warps: Bases,
}

impl Distributed {
    /// The tensor's extents.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The number of threads.
    pub fn threads(&self) -> i64 {
        1 << (self.lanes.len() + self.warps.len())
    }

    /// The column-major index of the element at each `thread + threads * register`.
    pub fn indices(&self) -> Vec<i64> {
        span(&[&self.lanes[..], &self.warps, &self.registers].concat())
    }

    /// (thread, register) → the element's column-major index.
    pub fn to_cute(&self) -> Result<SwizzledLayout> {
        to_cute(&[&[&self.lanes[..], &self.warps].concat(), &self.registers])
    }
}

impl fmt::Display for Distributed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [registers, lanes, warps] =
            [&self.registers, &self.lanes, &self.warps].map(|bases| format_bases(bases, &self.shape));
        write!(f, "#ttg.linear<{{register = {registers}, lane = {lanes}, warp = {warps}, block = []}}>")
    }
}

/// The axes from the last to the first.
fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).rev().collect()
}

/// The registers and lanes of a fragment: four lanes share a line along `inner`, each with `run` neighbours, and eight
/// such lines make a tile. The tiles go along `outer` first.
fn fragment(bits: &mut Bits, [inner, outer]: [usize; 2], run: i64, tiles: [i64; 2]) -> Result<[Bases; 2]> {
    let mut registers = bits.take(inner, run)?;
    let lanes = [bits.take(inner, 4)?, bits.take(outer, 8)?].concat();
    registers.extend([bits.take(outer, tiles[1])?, bits.take(inner, tiles[0])?].concat());
    Ok([registers, lanes])
}

/// The warps along each axis in that order. Those along `k` all hold the same elements.
fn broadcast(bits: &mut Bits, counts: &[i64], order: &[usize], k: usize) -> Result<Bases> {
    let bases = |&axis: &usize| {
        if axis == k { Ok(vec![0; log2("a count", counts[k])?]) } else { bits.take(axis, counts[axis]) }
    };
    Ok(order.iter().map(bases).collect::<Result<Vec<_>>>()?.concat())
}

/// The order of the warps of an MMA. The four of a warpgroup lie along M.
fn warp_order(version: i64, rank: usize) -> Result<Vec<usize>> {
    let mut order = row_major(rank);
    match version {
        2 => {}
        3 => order.swap(0, 1),
        _ => refuse!(Invalid, "only the versions 2 and 3 of nvidia_mma are known, and not {version}"),
    }
    Ok(order)
}

impl Encoding {
    /// The layout of a tensor of that shape in registers. The encoding repeats over further registers to fill a larger
    /// tensor, and several threads hold each element of a smaller one.
    pub fn distribute(&self, shape: &[i64]) -> Result<Distributed> {
        let layout = self.bases(shape)?;
        if layout.lanes.len() != 5 {
            refuse!(Invalid, "a warp has 32 lanes, and this layout has 2^{}", layout.lanes.len());
        }
        if layout.registers.len() + layout.lanes.len() + layout.warps.len() > MAX_BITS {
            refuse!(TooLarge, "its threads hold more than 2^{MAX_BITS} values");
        }
        Ok(layout)
    }

    fn bases(&self, shape: &[i64]) -> Result<Distributed> {
        let mut bits = Bits::new(shape)?;
        self.check(shape)?;
        let rank = shape.len();
        let (mut registers, lanes, warps, order) = match self {
            Self::Blocked { size_per_thread, threads_per_warp, warps, order } => {
                let registers = bits.take_each(size_per_thread, order)?;
                (registers, bits.take_each(threads_per_warp, order)?, bits.take_each(warps, order)?, order.clone())
            }
            Self::Mma { version: [version, _], warps, instruction } => {
                let extents = if *version == 3 { &instruction[..2] } else { &instruction[instruction.len() - 2..] };
                let [registers, lanes] =
                    fragment(&mut bits, [rank - 1, rank - 2], 2, [extents[1] / 8, extents[0] / 8])?;
                (registers, lanes, bits.take_each(warps, &warp_order(*version, rank)?)?, row_major(rank))
            }
            Self::DotOperand { operand, parent, k_width } => return parent.dot_operand(bits, *operand == 1, *k_width),
            Self::Slice { axis, parent } => {
                let mut whole = shape.to_vec();
                whole.insert(*axis, 1);
                let mut layout = parent.bases(&whole)?;
                layout.registers.retain(|&base| base != 0);
                return Ok(Distributed { shape: shape.into(), ..layout });
            }
            Self::Linear { registers, lanes, warps } => return linear(bits, [registers, lanes, warps]),
            _ => refuse!(Invalid, "{self} describes shared memory, and no registers"),
        };
        registers.extend(bits.fill(order)?);
        Ok(Distributed { shape: shape.into(), registers, lanes, warps })
    }

    /// An operand of the product whose accumulator has this encoding.
    fn dot_operand(&self, mut bits: Bits, is_b: bool, k_width: i64) -> Result<Distributed> {
        let shape = bits.shape;
        let rank = shape.len();
        let (k, other) = if is_b { (rank - 2, rank - 1) } else { (rank - 1, rank - 2) };
        let [registers, lanes, warps] = match self {
            Self::Mma { version: [3, _], .. } if is_b => refuse!(Invalid, "the B of a wgmma is never in registers"),
            Self::Mma { version: [version, _], warps, instruction } => {
                // Only the instruction for f64 has 8 rows, and it has a single tile along k.
                let is_small = *version == 2 && instruction[instruction.len() - 2] == 8;
                let tiles = if is_small { [1, 1] } else { [2, if is_b { 1 } else { 2 }] };
                let [mut registers, lanes] = fragment(&mut bits, [k, other], k_width, tiles)?;
                let warps = broadcast(&mut bits, warps, &warp_order(*version, rank)?, k)?;
                registers.extend(bits.fill([k, other].into_iter().chain(row_major(rank - 2)))?);
                [registers, lanes, warps]
            }
            Self::Blocked { size_per_thread, threads_per_warp, warps, order } => {
                let mut counts = size_per_thread.clone();
                counts[k] = shape[k];
                let mut registers = bits.take_each(&counts, order)?;
                let lanes = broadcast(&mut bits, threads_per_warp, order, k)?;
                let warps = broadcast(&mut bits, warps, order, k)?;
                registers.extend(bits.fill(order.iter().copied())?);
                [registers, lanes, warps]
            }
            _ => refuse!(Invalid, "the parent of a dot_op is blocked or nvidia_mma, unlike {self}"),
        };
        Ok(Distributed { shape: shape.into(), registers, lanes, warps })
    }
}

/// Bases that are given as coordinates. Registers that lie beyond the tensor are dropped, and further ones fill it.
fn linear(mut bits: Bits, given: [&Vec<Vec<i64>>; 3]) -> Result<Distributed> {
    let rank = bits.shape.len();
    let index = |base: &Vec<i64>| (0..rank).map(|axis| bits.index(axis, base[axis])).sum::<i64>();
    let kept = given[0].iter().filter(|base| index(base) != 0 || base.iter().all(|&at| at == 0));
    let mut registers: Bases = kept.map(index).collect();
    let [lanes, warps] = [given[1], given[2]].map(|bases| bases.iter().map(index).collect());
    for axis in 0..rank {
        let reached = given.iter().copied().flatten().fold(0, |all, base| all | base[axis]);
        bits.used[axis] = (i64::BITS - reached.leading_zeros()) as usize;
    }
    let along = given[0].iter().filter_map(|base| base.iter().position(|&at| at != 0));
    registers.extend(bits.fill(along.chain(row_major(rank)))?);
    Ok(Distributed { shape: bits.shape.into(), registers, lanes, warps })
}
