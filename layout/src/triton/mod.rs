//! Triton's layouts, for a tensor on one block.
//!
//! Triton describes them all as *linear layouts*: each bit of a register's, a lane's or a warp's number has a
//! coordinate, its *base*, and an element's coordinate is the XOR of the bases of the bits that are set. Here a
//! coordinate is kept as its column-major index, so where no two bases share a bit, they are CuTe's strides.
//!
//! ```
//! use lanescope_layout::triton::Encoding;
//!
//! // Each lane has 4 neighbours of a row, and 8 lanes share a row.
//! let blocked = Encoding::Blocked {
//!     size_per_thread: vec![1, 4],
//!     threads_per_warp: vec![4, 8],
//!     warps: vec![2, 1],
//!     order: vec![1, 0],
//! };
//! assert_eq!(blocked.distribute(&[16, 32])?.to_cute()?.to_string(), "((8,8),(4,2)):((64,1),(16,8))");
//! # Ok::<(), lanescope_layout::Error>(())
//! ```

mod distributed;
mod encoding;
mod shared;

pub use distributed::Distributed;
pub use encoding::Encoding;
pub use shared::Shared;

use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::{Layout, Swizzle, SwizzledLayout, coalesce};

/// The most elements of a tensor, and the most values of all threads together, as a power of two.
const MAX_BITS: usize = 22;

/// One base for each bit of a number, lowest first.
type Bases = Vec<i64>;

fn log2(what: &str, n: i64) -> Result<usize> {
    if n.count_ones() != 1 || !(1..=1 << MAX_BITS).contains(&n) {
        refuse!(Invalid, "{what} must be a power of two up to 2^{MAX_BITS}, and {n} is none");
    }
    Ok(n.ilog2() as usize)
}

/// The XOR of the bases for each number.
pub(crate) fn span(bases: &[i64]) -> Vec<i64> {
    let mut values = vec![0];
    for base in bases {
        values.extend_from_within(..);
        let half = values.len() / 2;
        for value in &mut values[half..] {
            *value ^= base;
        }
    }
    values
}

/// Hands out the bits of a tensor's coordinates, lowest first.
struct Bits<'a> {
    shape: &'a [i64],
    /// For each axis, how many of its bits are given away.
    used: Vec<usize>,
}

impl<'a> Bits<'a> {
    fn new(shape: &'a [i64]) -> Result<Self> {
        let bits = shape.iter().map(|&extent| log2("an extent", extent)).sum::<Result<usize>>()?;
        if !(1..=8).contains(&shape.len()) || bits > MAX_BITS {
            refuse!(TooLarge, "a tensor has from 1 to 8 axes and at most 2^{MAX_BITS} elements, unlike {shape:?}");
        }
        Ok(Self { shape, used: vec![0; shape.len()] })
    }

    /// The index of a coordinate on one axis. One beyond the tensor wraps around, which is how Triton broadcasts.
    fn index(&self, axis: usize, coordinate: i64) -> i64 {
        coordinate % self.shape[axis] * self.shape[..axis].iter().product::<i64>()
    }

    /// The bases of the next `count` positions along an axis.
    fn take(&mut self, axis: usize, count: i64) -> Result<Bases> {
        let first = self.used[axis];
        self.used[axis] += log2("a count", count)?;
        Ok((first..self.used[axis]).map(|bit| self.index(axis, 1 << bit.min(MAX_BITS))).collect())
    }

    /// The bases of the next `counts[axis]` positions along each axis, in that order.
    fn take_each(&mut self, counts: &[i64], order: &[usize]) -> Result<Bases> {
        Ok(order.iter().map(|&axis| self.take(axis, counts[axis])).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The bases that an axis still lacks to reach `extent`.
    fn fill_to(&mut self, axis: usize, extent: i64) -> Result<Bases> {
        self.take(axis, (extent >> self.used[axis].min(MAX_BITS)).max(1))
    }

    /// All bases that are left, axis by axis in that order.
    fn fill(&mut self, order: impl IntoIterator<Item = usize>) -> Result<Bases> {
        Ok(order.into_iter().map(|axis| self.fill_to(axis, self.shape[axis])).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Writes bases as Triton does, as coordinates.
fn format_bases(bases: &[i64], shape: &[i64]) -> String {
    let coordinate = |&index: &i64| {
        shape.iter().scan(index, |rest, extent| Some(std::mem::replace(rest, *rest / extent) % extent)).collect()
    };
    format!("{:?}", bases.iter().map(coordinate).collect::<Vec<Vec<_>>>())
}

/// The CuTe layout whose modes have these bases. Bases of two bits become a swizzle, if one does for all.
fn to_cute(modes: &[&[i64]]) -> Result<SwizzledLayout> {
    let all = modes.concat();
    let single = all.iter().filter(|base| base.count_ones() == 1).fold(0, |bits, base| bits | base);
    let pairs = all.iter().filter(|base| base.count_ones() > 1);
    let (source, target) =
        pairs.fold((0, 0), |(source, target), base| (source | base & !single, target | base & single));
    let swizzle = if source | target == 0 { Ok(Swizzle::NONE) } else { Swizzle::from_masks(source, target) };
    let is_layout = |swizzle: &Swizzle| {
        let strides = all.iter().map(|&base| swizzle.apply(base));
        strides.clone().all(|stride| stride.count_ones() <= 1)
            && strides.clone().sum::<i64>() == strides.fold(0, |bits, stride| bits | stride)
    };
    let Some(swizzle) = swizzle.ok().filter(is_layout) else {
        refuse!(Indivisible, "its bases overlap in a way that no layout of CuTe with one swizzle describes")
    };
    let mode = |bases: &&[i64]| {
        coalesce(&Layout::flat(bases.iter().map(|&base| Leaf::new(2, swizzle.apply(base))).collect())?)
    };
    Ok(SwizzledLayout::new(swizzle, 0, Layout::try_from_modes(modes.iter().map(mode))?))
}
