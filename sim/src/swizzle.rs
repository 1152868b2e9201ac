//! Other layouts for shared memory: swizzles of byte offsets that change only the bank, and paddings.

use std::fmt;

use serde::Serialize;

/// The bits of an offset that lie within one row of banks.
const ROW_BITS: u32 = 7;
/// The number of low bits of an offset from which a swizzle may take its source bits.
const SOURCE_BITS: u32 = 13;

/// CuTe's `Swizzle<B, M, S>`: `bits` bits from bit `base + shift` on are XORed into those from `base` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Swizzle {
    pub(crate) bits: u32,
    pub(crate) base: u32,
    pub(crate) shift: u32,
}

impl Swizzle {
    /// All swizzles that keep aligned runs of `run_bytes` bytes together. Swizzles that keep longer runs together come
    /// first, and among those the simpler ones.
    pub(crate) fn all(run_bytes: u32) -> impl Iterator<Item = Self> {
        let of_base = |base| {
            let of_bits = move |bits| (bits..=SOURCE_BITS - base - bits).map(move |shift| Self { bits, base, shift });
            (1..=ROW_BITS - base).flat_map(of_bits)
        };
        (run_bytes.max(4).ilog2()..ROW_BITS).rev().flat_map(of_base)
    }

    #[inline]
    pub(crate) fn apply(self, offset: u32) -> u32 {
        offset ^ (offset >> self.shift & ((1 << self.bits) - 1) << self.base)
    }

    /// The swizzled index as a C expression.
    pub(crate) fn expression(self, index: &str) -> String {
        format!("{index} ^ (({index} >> {}) & {:#x})", self.shift, ((1u32 << self.bits) - 1) << self.base)
    }

    /// The swizzled index as a C expression in `row` and `column`, for rows of `length` elements. `None` unless the
    /// swizzle XORs bits of the row into the column.
    pub(crate) fn by_rows(self, length: u32) -> Option<String> {
        let bits = Some(length).filter(|length| length.is_power_of_two())?.ilog2();
        let skipped = (self.base + self.shift).checked_sub(bits).filter(|_| self.base + self.bits <= bits)?;
        let row = if skipped == 0 { "row".into() } else { format!("row / {}", 1 << skipped) };
        let scale = if self.base == 0 { String::new() } else { format!(" * {}", 1 << self.base) };
        Some(format!("row * {length} + (column ^ ({row} % {}{scale}))", 1 << self.bits))
    }

    /// This swizzle of byte offsets as a swizzle of the indices of elements of `bytes` bytes.
    pub(crate) fn in_elements(self, bytes: u32) -> Self {
        Self { base: self.base.saturating_sub(bytes.max(1).ilog2()), ..self }
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Swizzle<{},{},{}>", self.bits, self.base, self.shift)
    }
}

/// A change of the offsets in a region, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Relayout {
    Swizzle(Swizzle),
    /// `by` bytes are inserted after every `pitch` bytes.
    Padding {
        pitch: u32,
        by: u32,
    },
    /// Rows that are `pitch` bytes apart and `width` long lose their padding, and may then be swizzled.
    Unpadding {
        pitch: u32,
        width: u32,
        swizzle: Option<Swizzle>,
    },
}

impl Relayout {
    /// Moves an address of the region that begins at `start`.
    #[inline]
    pub(crate) fn apply(self, start: u32, address: u32) -> u32 {
        let offset = address.saturating_sub(start);
        start.wrapping_add(match self {
            Self::Swizzle(swizzle) => swizzle.apply(offset),
            Self::Padding { pitch, by } => offset.wrapping_add((offset / pitch).wrapping_mul(by)),
            Self::Unpadding { pitch, width, swizzle } => {
                let dense = offset / pitch * width + offset % pitch;
                swizzle.map_or(dense, |swizzle| swizzle.apply(dense))
            }
        })
    }
}
