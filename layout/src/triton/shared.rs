//! Tensors in shared memory.

use std::fmt;

use super::{Bases, Bits, Encoding, format_bases, log2, span, to_cute};
use crate::SwizzledLayout;
use crate::atom::TensorMap;
use crate::error::{Result, refuse};
use crate::explain::warn_if;

/// Which element lies at each offset. It prints as a `#ttg.shared_linear`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shared {
    shape: Vec<i64>,
    /// The element at each power of two.
    elements: Bases,
    /// The inverse: the offset for each bit of an element's column-major index.
    offsets: Bases,
}

impl Shared {
    fn new(shape: &[i64], elements: Bases) -> Result<Self> {
        let count = shape.iter().product::<i64>().ilog2() as usize;
        let refusal = || refuse!(Invalid, "its offsets do not reach each element of {shape:?} once");
        if elements.len() != count {
            return refusal();
        }
        // Gauss-Jordan elimination on pairs of an element and its offset.
        let mut pairs: Vec<_> = elements.iter().enumerate().map(|(bit, &element)| (element, 1i64 << bit)).collect();
        for bit in 0..count {
            let Some(pivot) = (bit..count).find(|&i| pairs[i].0 >> bit & 1 == 1) else { return refusal() };
            pairs.swap(bit, pivot);
            let (element, offset) = pairs[bit];
            for (_, pair) in pairs.iter_mut().enumerate().filter(|(i, pair)| *i != bit && pair.0 >> bit & 1 == 1) {
                *pair = (pair.0 ^ element, pair.1 ^ offset);
            }
        }
        Ok(Self { shape: shape.into(), elements, offsets: pairs.into_iter().map(|(_, offset)| offset).collect() })
    }

    /// The tensor's extents.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The offset of each element, in column-major order.
    pub fn offsets(&self) -> Vec<i64> {
        span(&self.offsets)
    }

    /// Coordinates → the offset.
    pub fn to_cute(&self) -> Result<SwizzledLayout> {
        let mut rest = &self.offsets[..];
        let modes = self.shape.iter().map(|extent| rest.split_off(..extent.ilog2() as usize).unwrap_or_default());
        to_cute(&modes.collect::<Vec<_>>())
    }
}

impl fmt::Display for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#ttg.shared_linear<{{offset = {}, block = []}}>", format_bases(&self.elements, &self.shape))
    }
}

/// Moves each row along its columns by its phase. `columns` and `rows` are the bases of an unswizzled tile.
fn swizzled(columns: Bases, rows: Bases, vector: i64, per_phase: i64, max_phase: i64) -> Result<Bases> {
    let [vector, per_phase, phases] =
        [log2("vec", vector)?, log2("perPhase", per_phase)?, log2("maxPhase", max_phase)?];
    let shift = |bit: usize| {
        bit.checked_sub(per_phase).filter(|&phase| phase < phases).and_then(|phase| columns.get(vector + phase))
    };
    let rows: Bases = rows.iter().enumerate().map(|(bit, row)| row ^ shift(bit).unwrap_or(&0)).collect();
    Ok([columns, rows].concat())
}

impl Encoding {
    /// The layout of a tensor of that shape in shared memory.
    pub fn in_shared(&self, shape: &[i64]) -> Result<Shared> {
        Shared::new(shape, self.elements(shape)?)
    }

    fn elements(&self, shape: &[i64]) -> Result<Bases> {
        let mut bits = Bits::new(shape)?;
        self.check(shape)?;
        let rank = shape.len();
        match *self {
            Self::SwizzledShared { vector, per_phase, max_phase, ref order } => {
                let columns = bits.fill([order[0]])?;
                let rows = bits.fill(order.get(1).copied())?;
                Ok([swizzled(columns, rows, vector, per_phase, max_phase)?, bits.fill(order.iter().copied())?].concat())
            }
            Self::MmaShared { swizzle_bytes, transposed, element_bits, .. } => {
                let boxed: Vec<_> = shape.iter().map(|&extent| extent.min(TensorMap::MAX_BOX_EXTENT)).collect();
                let mut order: Vec<_> = (0..rank).rev().collect();
                if transposed {
                    order.reverse();
                }
                if swizzle_bytes == 0 || rank == 1 {
                    let text = "this is the layout of Triton 3.9; without a swizzle, Triton 3.6 ignores `transposed`";
                    warn_if(|| (transposed && rank > 1).then(|| text.into()));
                    return Ok([bits.take_each(&boxed, &order)?, bits.fill((0..rank).rev())?].concat());
                }
                let width = 8 * swizzle_bytes / element_bits;
                let columns = bits.take(order[0], width)?;
                let rows = bits.take_each(&boxed, &order[1..])?;
                if shape[order[0]] < width || rows.len() < 3 {
                    refuse!(Invalid, "a tensor of {shape:?} is smaller than the 8 rows of {width} elements of {self}");
                }
                let tile = swizzled(columns, rows, 128 / element_bits, 128 / swizzle_bytes, swizzle_bytes / 16)?;
                Ok([tile, bits.fill(0..rank)?].concat())
            }
            Self::SharedLinear { ref offsets } => {
                Ok(offsets.iter().map(|base| (0..rank).map(|axis| bits.index(axis, base[axis])).sum()).collect())
            }
            _ => refuse!(Invalid, "{self} describes registers, and no shared memory"),
        }
    }
}
