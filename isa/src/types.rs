//! PTX's types and state spaces.

use crate::float::{Format, Rounding, TF32_SHIFT};

/// A PTX type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
#[rustfmt::skip]
pub enum Type {
    Pred,
    B1, B8, B16, B32, B64, B128,
    U2, U4, U8, U16, U32, U64, U16x2,
    S2, S4, S8, S16, S32, S64, S16x2,
    F16, F16x2, Bf16, Bf16x2, Tf32, F32, F64,
    E4m3, E4m3x2, E5m2, E5m2x2,
    E3m2, E3m2x2, E2m3, E2m3x2, E2m1, E2m1x2,
    /// An e2m1 in bits 2 to 5 of a byte, as `mma.kind::f8f6f4` takes it. The types of 6 bits fill the low bits of
    /// theirs.
    PaddedE2m1,
    Ue8m0, Ue8m0x2, Ue4m3,
}

#[rustfmt::skip]
const NAMES: [(&str, Type); 42] = {
    use Type::*;
    [
        ("b32", B32), ("s32", S32), ("f32", F32), ("u32", U32), ("b64", B64), ("s64", S64), ("u64", U64),
        ("pred", Pred), ("b1", B1), ("b8", B8), ("b16", B16), ("b128", B128),
        ("u2", U2), ("u4", U4), ("u8", U8), ("u16", U16), ("u16x2", U16x2),
        ("s2", S2), ("s4", S4), ("s8", S8), ("s16", S16), ("s16x2", S16x2),
        ("f16", F16), ("f16x2", F16x2), ("bf16", Bf16), ("bf16x2", Bf16x2), ("tf32", Tf32), ("f64", F64),
        ("e4m3", E4m3), ("e4m3x2", E4m3x2), ("e5m2", E5m2), ("e5m2x2", E5m2x2),
        ("e3m2", E3m2), ("e3m2x2", E3m2x2), ("e2m3", E2m3), ("e2m3x2", E2m3x2),
        ("e2m1", E2m1), ("e2m1x2", E2m1x2), ("e2m1", PaddedE2m1),
        ("ue8m0", Ue8m0), ("ue8m0x2", Ue8m0x2), ("ue4m3", Ue4m3),
    ]
};

impl Type {
    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    /// The name without its dot.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|entry| entry.1 == self).map_or("", |entry| entry.0)
    }

    /// The width of a value.
    #[inline]
    pub const fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred | B1 => 1,
            U2 | S2 => 2,
            U4 | S4 | E2m1 => 4,
            B8 | U8 | S8 | E4m3 | E5m2 | E3m2 | E2m3 | E2m1x2 | PaddedE2m1 | Ue8m0 | Ue4m3 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 | E3m2x2 | E2m3x2 | Ue8m0x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
            B128 => 128,
        }
    }

    pub(crate) const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// The number of register rows that a value takes.
    pub(crate) const fn rows(self) -> usize {
        self.bits().div_ceil(32) as usize
    }

    /// The type of one half of a packed type. Any other type is its own element.
    #[doc(hidden)]
    pub const fn element(self) -> Self {
        use Type::*;
        match self {
            U16x2 => U16,
            S16x2 => S16,
            F16x2 => F16,
            Bf16x2 => Bf16,
            E4m3x2 => E4m3,
            E5m2x2 => E5m2,
            E3m2x2 => E3m2,
            E2m3x2 => E2m3,
            E2m1x2 => E2m1,
            Ue8m0x2 => Ue8m0,
            _ => self,
        }
    }

    /// Whether the type holds two elements.
    #[doc(hidden)]
    pub const fn is_packed(self) -> bool {
        self.element().bits() != self.bits()
    }

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self.element(), Self::S2 | Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether this is a floating-point type, packed or not.
    pub const fn is_float(self) -> bool {
        self.format().is_some()
    }

    pub(crate) const fn format(self) -> Option<Format> {
        Some(match self.element() {
            Self::F16 => Format::F16,
            Self::Bf16 => Format::BF16,
            Self::Tf32 => Format::TF32,
            Self::F32 => Format::F32,
            Self::F64 => Format::F64,
            Self::E4m3 | Self::Ue4m3 => Format::E4M3,
            Self::E3m2 => Format::E3M2,
            Self::E2m3 => Format::E2M3,
            Self::E2m1 | Self::PaddedE2m1 => Format::E2M1,
            Self::Ue8m0 => Format::UE8M0,
            Self::E5m2 => Format::E5M2,
            _ => return None,
        })
    }

    /// The width that an element which has a byte of its own in registers has in memory, if that is less.
    pub const fn packed_bits(self) -> Option<u32> {
        match self {
            Self::PaddedE2m1 => Some(4),
            Self::E2m3 | Self::E3m2 => Some(6),
            _ => None,
        }
    }

    /// The bits below a float's encoding, which count for nothing.
    pub(crate) const fn padding(self) -> u32 {
        match self {
            Self::Tf32 => TF32_SHIFT,
            Self::PaddedE2m1 => 2,
            _ => 0,
        }
    }

    /// The encoding of a float in its [format](Self::format), from the low bits of `bits`.
    pub(crate) const fn encoding(self, bits: u64) -> u64 {
        let unused = 64 - self.bits() + matches!(self, Self::Ue4m3) as u32;
        bits << unused >> unused >> self.padding()
    }

    /// The integer in the low bits of `bits`.
    #[inline(always)]
    pub(crate) const fn integer(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused) as i128 } else { (bits << unused >> unused) as i128 }
    }

    /// The number in the low bits of `bits`, unless this is an untyped `.b` type. A tf32 lies in the high bits of 32.
    #[doc(hidden)]
    pub fn number(self, bits: u64) -> Option<f64> {
        use Type::*;
        match (self.element(), self.format()) {
            (B8 | B16 | B32 | B64 | B128, _) => None,
            (ty, None) => Some(ty.integer(bits) as f64),
            (ty, Some(format)) => {
                Some(f64::from_bits(Format::F64.encode(format.decode(ty.encoding(bits)), Rounding::Nearest)))
            }
        }
    }

    /// The distance between neighbouring numbers of this type around `x`. It is 0 for integers, which are not rounded.
    #[doc(hidden)]
    pub fn spacing(self, x: f64) -> f64 {
        let Some(format) = self.format().filter(|_| x.is_finite()) else { return 0.0 };
        let exponent = ((x.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(format.min_exponent());
        f64::from_bits(((exponent - format.fraction_bits as i32 + 1023).max(1) as u64) << 52)
    }

    /// The bits of the nearest number that one element can be, as [`number`](Self::number) reads them. Ties go to even.
    #[doc(hidden)]
    pub fn nearest(self, x: f64) -> Option<u64> {
        use Type::*;
        match (self.element(), self.format()) {
            (Pred | B1 | B8 | B16 | B32 | B64 | B128, _) => None,
            (ty, None) => Some(ty.saturate(x.round_ties_even() as i128) as u64 & u64::MAX >> (64 - ty.bits())),
            (ty, Some(format)) => {
                Some(format.encode(Format::F64.decode(x.to_bits()), Rounding::Nearest) << ty.padding())
            }
        }
    }

    /// The nearest integer that the type holds.
    #[inline(always)]
    pub(crate) fn saturate(self, value: i128) -> i128 {
        if self.is_signed() {
            value.clamp(-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1)
        } else {
            value.clamp(0, (1 << self.bits()) - 1)
        }
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The generic space, in which the address decides which memory is meant.
    Generic,
    /// Buffers and `.global` variables.
    Global,
    /// A block's shared memory.
    Shared,
    /// A thread's stack, which also holds the parameters of device functions.
    Local,
    /// A module's `.const` variables.
    Const,
    /// The kernel's parameters.
    Param,
    /// A block's tensor memory, which only `tcgen05` reaches.
    Tensor,
}

impl Space {
    /// The spaces that appear in the generic address space as a window of 2<sup>32</sup> bytes.
    pub(crate) const WINDOWED: [Self; 4] = [Self::Shared, Self::Local, Self::Const, Self::Param];

    /// The generic address of this space's address 0.
    pub const fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Tensor => 0,
            Self::Shared => 0x0f01 << 32,
            Self::Local => 0x0f03 << 32,
            Self::Const => 0x0f05 << 32,
            Self::Param => 0x0f07 << 32,
        }
    }

    /// The space that a generic address lies in.
    #[inline(always)]
    pub fn of(generic: u64) -> Self {
        Self::WINDOWED.into_iter().find(|space| space.window() >> 32 == generic >> 32).unwrap_or(Self::Global)
    }

    /// The name without its dot.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Const => "const",
            Self::Param => "param",
            Self::Tensor => "tensor",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Type::*;

    #[test]
    fn the_narrowest_floats_saturate_and_have_no_nan() {
        let values = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 7].map(|bits| E2m1.number(bits).unwrap()), values);
        assert_eq!(
            [0.25, 0.75, 5.0, -1e9, f64::INFINITY, f64::NAN].map(|x| E2m1.nearest(x).unwrap()),
            [0, 2, 6, 15, 7, 7]
        );
        assert_eq!([PaddedE2m1.number(0x3c), E2m3.number(0x1f), E3m2.number(0x3f)], [-6.0, 7.5, -28.0].map(Some));
    }

    #[test]
    fn scales_have_no_sign() {
        assert_eq!([0, 127, 254].map(|bits| Ue8m0.number(bits).unwrap()), [2f64.powi(-127), 1.0, 2f64.powi(127)]);
        assert!(Ue8m0.number(255).unwrap().is_nan());
        assert_eq!([0.0, -4.0, 1e300].map(|x| Ue8m0.nearest(x).unwrap()), [0, 129, 255]);
        assert_eq!(Ue4m3.number(0xb8), Some(1.0));
    }
}
