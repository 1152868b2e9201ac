//! What differs between the descriptors of `wgmma` and those of `tcgen05.mma`: their bits and their operands.

use std::fmt;

use super::{MatrixDescriptor, OperandMajor, SwizzleMode};
use crate::Swizzle;
use crate::error::{Error, Result, refuse};
use crate::explain::warn_if;

/// The instruction that a descriptor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DescriptorFormat {
    /// Hopper's `wgmma`.
    Wgmma,
    /// Blackwell's `tcgen05.mma`.
    Tcgen05,
}

impl DescriptorFormat {
    /// Decodes a descriptor of either format. Bit 46 tells them apart.
    pub fn decode(bits: u64) -> Result<(Self, MatrixDescriptor)> {
        if bits >> 46 & 1 == 0 {
            return Ok((Self::Wgmma, MatrixDescriptor::from_bits(bits)));
        }
        let refusal = |why| Error::Invalid(format!("{bits:#018x} is no descriptor of tcgen05: {why}"));
        Ok((Self::Tcgen05, MatrixDescriptor::from_tcgen05_bits(bits).map_err(refusal)?))
    }

    /// The bits of a descriptor.
    pub fn encode(self, descriptor: MatrixDescriptor) -> u64 {
        if self == Self::Wgmma { descriptor.to_bits() } else { descriptor.to_tcgen05_bits() }
    }

    /// The swizzles that a descriptor can name.
    pub(crate) fn swizzles(self) -> impl Iterator<Item = SwizzleMode> + Clone {
        SwizzleMode::ALL.into_iter().chain((self == Self::Tcgen05).then_some(SwizzleMode::Bytes128Atom32))
    }

    /// Refuses an operand that no such instruction has.
    pub(super) fn check_operand(self, element_bits: u32, major: OperandMajor, rows: u32) -> Result<()> {
        match (self, major, element_bits) {
            (_, OperandMajor::K, 8 | 32) | (.., 16) => {}
            (Self::Tcgen05, OperandMajor::K, 4) | (Self::Tcgen05, OperandMajor::Mn, 8 | 32) => {}
            (Self::Wgmma, OperandMajor::Mn, 8 | 32) => {
                refuse!(Invalid, "it is MN-major, and wgmma can transpose only elements of 16 bits, unlike tcgen05.mma")
            }
            (Self::Tcgen05, OperandMajor::Mn, 4) => {
                refuse!(Invalid, "it is MN-major, and {self} cannot transpose elements of 4 bits")
            }
            _ => {
                let widths = if self == Self::Wgmma { "8, 16 or 32" } else { "4, 8, 16 or 32" };
                refuse!(Invalid, "an operand of {self} has elements of {widths} bits, and not of {element_bits}")
            }
        }
        if !(8..=256).contains(&rows) || !rows.is_multiple_of(8) {
            refuse!(Invalid, "{self} reads from 8 to 256 rows in groups of 8, and not {rows}");
        }
        Ok(())
    }
}

impl fmt::Display for DescriptorFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Wgmma { "wgmma" } else { "tcgen05.mma" })
    }
}

impl SwizzleMode {
    /// All modes that a tensor map can name.
    pub(crate) fn of_maps() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().chain(Self::WITH_LARGE_CHUNKS)
    }

    /// The swizzle of offsets that count elements of up to 128 bits.
    pub(crate) fn on_elements(self, element_bits: u32) -> Result<Swizzle> {
        let bytes = self.swizzle();
        Swizzle::new(bytes.bits(), (bytes.base() + 3).saturating_sub(element_bits.max(1).ilog2()), bytes.shift())
    }

    /// The one of `modes` that has this swizzle of elements.
    pub(crate) fn find(modes: impl Iterator<Item = Self>, swizzle: Swizzle, element_bits: u32) -> Result<Self> {
        if swizzle.bits() == 0 {
            return Ok(Self::None);
        }
        let mut others = Vec::new();
        for mode in modes.filter(|&mode| mode != Self::None) {
            match mode.on_elements(element_bits)? {
                own if own == swizzle => return Ok(mode),
                own => others.push(own.to_string()),
            }
        }
        let last = others.pop().unwrap_or_default();
        let others = others.join(", ");
        refuse!(
            Indivisible,
            "on elements of {element_bits} bits the hardware has {others} and {last}, and not {swizzle}"
        )
    }

    /// Refuses what CuTe refuses, and warns of what only the PTX manual does, under "Valid Combinations of Type-Size,
    /// Major-ness and Swizzling".
    pub(super) fn check_major(self, major: OperandMajor, element_bits: u32) -> Result<()> {
        let large = Self::Bytes128Atom32;
        if major == OperandMajor::K && self == large {
            refuse!(Invalid, "the swizzle {self} is only for MN-major operands");
        }
        warn_if(|| {
            let text = format!(
                "the PTX manual does not allow the swizzle {self} on transposed elements of {element_bits} bits: \
                 {large} is for those of 32 bits, and they have no other"
            );
            (major == OperandMajor::Mn && (self == large) != (element_bits == 32)).then_some(text)
        });
        Ok(())
    }
}
