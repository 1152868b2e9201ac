//! Matrix descriptors: where a `wgmma` or a `tcgen05.mma` finds an operand in shared memory.

use std::fmt;

use crate::{Layout, Result, Swizzle, SwizzledLayout};

/// The swizzles that descriptors and tensor maps can name. Each permutes the chunks of a row of that width. A chunk has
/// 16 bytes, except in the last two modes, which are Blackwell's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SwizzleMode {
    #[default]
    None,
    Bytes32,
    Bytes64,
    Bytes128,
    Bytes128Atom32,
    Bytes128Atom64,
}

impl SwizzleMode {
    /// The modes with chunks of 16 bytes, in the order in which a tensor map numbers them.
    pub const ALL: [Self; 4] = [Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];
    /// The modes with larger chunks.
    pub const WITH_LARGE_CHUNKS: [Self; 2] = [Self::Bytes128Atom32, Self::Bytes128Atom64];

    /// log₂ of the chunks of a row, and of the bytes of a chunk.
    #[inline(always)]
    const fn bits_and_base(self) -> (u32, u32) {
        match self {
            Self::Bytes128Atom32 => (2, 5),
            Self::Bytes128Atom64 => (1, 6),
            _ => (self as u32, 4),
        }
    }

    /// The width of a row. Without a swizzle it is one chunk.
    #[inline(always)]
    pub const fn row_bytes(self) -> u32 {
        let (bits, base) = self.bits_and_base();
        1 << (bits + base)
    }

    /// The bytes that stay together.
    pub const fn chunk_bytes(self) -> u32 {
        1 << self.bits_and_base().1
    }

    /// The lines of memory that a descriptor takes as one group.
    pub(crate) fn group_lines(self) -> u32 {
        if self == Self::Bytes128Atom32 { 4 } else { 8 }
    }

    /// The swizzle of byte addresses, as in CuTe's `Swizzle<3,4,3>`.
    pub fn swizzle(self) -> Swizzle {
        let (bits, base) = self.bits_and_base();
        Swizzle::new(bits, base, 7 - base as i32).unwrap_or(Swizzle::NONE)
    }

    /// Swizzles an address, for a pattern that starts `base_offset` × 128 bytes past a multiple of its period.
    #[inline(always)]
    pub const fn apply(self, address: u32, base_offset: u32) -> u32 {
        let (bits, base) = self.bits_and_base();
        address ^ ((address >> 7).wrapping_sub(base_offset) & ((1 << bits) - 1)) << base
    }
}

impl fmt::Display for SwizzleMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.row_bytes(), self.chunk_bytes()) {
            (16, _) => f.write_str("none"),
            (row, 16) => write!(f, "{row}B"),
            (row, chunk) => write!(f, "{row}B_atom_{chunk}B"),
        }
    }
}

/// The axis of an operand along which neighbours lie together in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperandMajor {
    /// The axis that is summed over.
    K,
    /// M for A and N for B, which is called transposed. For a `wgmma`, only elements of 16 bits can lie so.
    Mn,
}

/// The fields of a matrix descriptor, in bytes.
///
/// Here is a K-major tile with rows of 128 bytes, as a tensor copy with the 128-byte swizzle leaves it:
///
/// ```
/// use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, SwizzleMode};
///
/// let descriptor = MatrixDescriptor::from_bits(0x4000_0040_0001_0040);
/// assert_eq!((descriptor.start, descriptor.stride, descriptor.swizzle), (1024, 1024, SwizzleMode::Bytes128));
/// let layout = descriptor.layout(OperandMajor::K, 64, 32)?;
/// assert_eq!(layout.to_string(), "Sw<3,4,3> o 1024 o ((8,8),(32,1)):((128,1024),(1,16))");
/// // Row 1 starts 128 bytes on, and there the swizzle exchanges the first two chunks.
/// assert_eq!(descriptor.address(OperandMajor::K, 1, 0), 1024 + 128 + 16);
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MatrixDescriptor {
    /// The address of the first element, before the swizzle.
    pub start: u32,
    /// The leading dimension byte offset.
    pub leading: u32,
    /// The stride dimension byte offset.
    pub stride: u32,
    /// Where the swizzle's pattern starts, in units of 128 bytes.
    pub base_offset: u32,
    /// The swizzle of the addresses.
    pub swizzle: SwizzleMode,
}

impl MatrixDescriptor {
    /// Decodes the descriptor of a `wgmma`. Bits outside its fields are ignored, as by the hardware.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        const fn bytes(field: u64) -> u32 {
            (field as u32 & 0x3fff) << 4
        }
        Self {
            start: bytes(bits),
            leading: bytes(bits >> 16),
            stride: bytes(bits >> 32),
            base_offset: (bits >> 49) as u32 & 7,
            swizzle: SwizzleMode::ALL[(4 - (bits >> 62) as usize) % 4],
        }
    }

    /// Decodes the descriptor of a `tcgen05` instruction, or says what the PTX manual forbids in it.
    pub fn from_tcgen05_bits(bits: u64) -> std::result::Result<Self, &'static str> {
        let plain = Self::from_bits(bits);
        match (bits >> 46 & 7, bits >> 52 & 1, bits >> 61) {
            (0 | 2.., ..) => Err("its bits 46 to 48 must be 0b001, which those of a `wgmma` are not"),
            (_, 1, _) => Err("its leading dimension is an address, which only sm_103 allows"),
            (.., 1) => Ok(Self { swizzle: SwizzleMode::Bytes128Atom32, ..plain }),
            (.., 3 | 5 | 7) => Err("its swizzle in bits 61 to 63 must be 0, 1, 2, 4 or 6"),
            _ => Ok(plain),
        }
    }

    /// Encodes the descriptor for a `tcgen05` instruction.
    pub fn to_tcgen05_bits(self) -> u64 {
        self.to_bits() | 1 << 46 | u64::from(self.swizzle == SwizzleMode::Bytes128Atom32) << 61
    }

    /// Encodes the descriptor for a `wgmma`.
    pub fn to_bits(self) -> u64 {
        let field = |bytes: u32| u64::from(bytes >> 4 & 0x3fff);
        field(self.start)
            | field(self.leading) << 16
            | field(self.stride) << 32
            | u64::from(self.base_offset & 7) << 49
            | (4u64.saturating_sub(self.swizzle as u64) % 4) << 62
    }

    /// The distances between groups of lines of memory, and between panels as wide as the swizzle.
    #[inline(always)]
    const fn steps(self, major: OperandMajor) -> (u32, u32) {
        match (major, self.swizzle) {
            (OperandMajor::Mn, SwizzleMode::None) => (self.leading, self.stride),
            _ => (self.stride, self.leading),
        }
    }

    /// The address of an element: `row` counts along M or N, and `k_bytes` along k.
    ///
    /// Without a base offset, `address(major, row, k_bytes) == layout(major, …)(row, k_bytes)`.
    #[inline(always)]
    pub const fn address(self, major: OperandMajor, row: u32, k_bytes: u32) -> u32 {
        self.address_of(major, 2, row, k_bytes)
    }

    /// [`address`](Self::address) for elements of 1, 2 or 4 bytes, whose width matters if they are transposed.
    #[inline(always)]
    pub const fn address_of(self, major: OperandMajor, element_bytes: u32, row: u32, k_bytes: u32) -> u32 {
        let (line, byte) = match major {
            OperandMajor::K => (row, k_bytes),
            OperandMajor::Mn => {
                (k_bytes >> element_bytes.trailing_zeros(), element_bytes * row + (k_bytes & (element_bytes - 1)))
            }
        };
        let (group_step, panel_step) = self.steps(major);
        let (group, line) = match self.swizzle {
            SwizzleMode::Bytes128Atom32 => (line / 4, line % 4),
            _ => (line / 8, line % 8),
        };
        let width = self.swizzle.row_bytes();
        let panel = byte >> width.trailing_zeros();
        let offset = group * group_step + line * width + panel * panel_step + (byte & (width - 1));
        self.swizzle.apply(self.start + offset, self.base_offset)
    }

    /// (row, byte along k) → address, for an operand of that size. It leaves out the base offset.
    pub fn layout(self, major: OperandMajor, rows: u32, k_bytes: u32) -> Result<SwizzledLayout> {
        self.layout_of(major, 2, rows, k_bytes)
    }

    /// [`layout`](Self::layout) for elements of 1, 2 or 4 bytes.
    pub fn layout_of(self, major: OperandMajor, element_bytes: u32, rows: u32, k_bytes: u32) -> Result<SwizzledLayout> {
        let (group_step, panel_step) = self.steps(major);
        let [element, rows, k_bytes, group_step, panel_step, width] =
            [element_bytes, rows, k_bytes, group_step, panel_step, self.swizzle.row_bytes()].map(i64::from);
        let lines = i64::from(self.swizzle.group_lines());
        let panels = |bytes: i64| (bytes + width - 1) / width;
        let layout = match major {
            OperandMajor::K => Layout::new(
                ((lines, rows / lines), (width.min(k_bytes), panels(k_bytes))),
                ((width, group_step), (1, panel_step)),
            ),
            OperandMajor::Mn => Layout::new(
                ((rows.min(width / element), panels(element * rows)), (element, lines, k_bytes / element / lines)),
                ((element, panel_step), (1, width, group_step)),
            ),
        };
        Ok(SwizzledLayout::new(self.swizzle.swizzle(), self.start.into(), layout?))
    }
}

impl fmt::Display for MatrixDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, leading, stride, base_offset, swizzle } = self;
        write!(f, "start {start:#x}, leading offset {leading}, stride offset {stride}, swizzle {swizzle}")?;
        if *base_offset == 0 { Ok(()) } else { write!(f, ", base offset {base_offset}") }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn addresses_are_those_of_the_layout() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..200 {
            let descriptor = MatrixDescriptor { base_offset: 0, ..MatrixDescriptor::from_bits(random.random()) };
            assert_eq!(MatrixDescriptor::from_bits(descriptor.to_bits()), descriptor);
            let rows = 8 * random.random_range(1..=32);
            let k_bytes = 32 << random.random_range(0..2);
            for major in [OperandMajor::K, OperandMajor::Mn] {
                let layout = descriptor.layout(major, rows, k_bytes).unwrap();
                let (row, byte) = (random.random_range(0..rows), random.random_range(0..k_bytes));
                let expected = layout.eval((i64::from(row), i64::from(byte))).unwrap();
                assert_eq!(i64::from(descriptor.address(major, row, byte)), expected, "{descriptor}, {major:?}");
            }
        }
    }
}
