//! f16 and bf16 to and from f32, without branches, so that loops over lanes become vector code.

/// A 16-bit float format, as a type.
pub(crate) trait Half: 'static {
    /// The exact value. A NaN stays some NaN.
    fn widen(bits: u16) -> f32;
    /// Rounded to nearest even. NaN is `0x7fff`.
    fn narrow(x: f32) -> u16;
    /// Whether `x` may lie halfway between two values, where an earlier rounding to f32 could mislead `narrow`.
    fn may_tie(x: f32) -> bool;
}

pub(crate) struct F16;
pub(crate) struct Bf16;

const MAGNITUDE: u32 = 0x7fff_ffff;
const INFINITY: u32 = 0x7f80_0000;
/// The difference of the exponent biases, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
const SMALLEST_NORMAL_F16: u32 = REBIAS + (1 << 23);

/// `bits >> dropped`, rounded to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

impl Half for F16 {
    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        let magnitude = u32::from(bits & 0x7fff);
        let wide = match magnitude {
            ..0x0400 => (magnitude as i32 as f32 / 16_777_216.0).to_bits(),
            0x7c00.. => magnitude << 13 | INFINITY,
            _ => (magnitude << 13) + REBIAS,
        };
        f32::from_bits(wide | u32::from(bits & 0x8000) << 16)
    }

    #[inline(always)]
    fn narrow(x: f32) -> u16 {
        let magnitude = x.to_bits() & MAGNITUDE;
        // The last place of 0.5 is that of the subnormals, so the addition does the rounding.
        let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = round_off(magnitude.wrapping_sub(REBIAS), 13).min(0x7c00);
        let narrow = (if magnitude < SMALLEST_NORMAL_F16 { subnormal } else { normal }) | (x.to_bits() >> 16 & 0x8000);
        (if magnitude > INFINITY { 0x7fff } else { narrow }) as u16
    }

    #[inline(always)]
    fn may_tie(x: f32) -> bool {
        let magnitude = x.to_bits() & MAGNITUDE;
        let dropped = x.to_bits() & 0x1fff;
        (dropped == 0x1000) | ((dropped == 0) & (magnitude != 0) & (magnitude < SMALLEST_NORMAL_F16))
    }
}

impl Half for Bf16 {
    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn narrow(x: f32) -> u16 {
        (if x.is_nan() { 0x7fff } else { round_off(x.to_bits(), 16) }) as u16
    }

    #[inline(always)]
    fn may_tie(x: f32) -> bool {
        x.to_bits() & 0xffff == 0x8000
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_agree_with_the_half_crate() {
        for bits in 0..=u16::MAX {
            let expected = half::f16::from_bits(bits).to_f32();
            assert!(F16::widen(bits).to_bits() == expected.to_bits() || expected.is_nan() && F16::widen(bits).is_nan());
        }
        // Every rounding boundary of either format, and its two neighbours.
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]) {
            let x = f32::from_bits(bits);
            let expected = (half::f16::from_f32(x).to_bits(), half::bf16::from_f32(x).to_bits());
            assert_eq!((F16::narrow(x), Bf16::narrow(x)), if x.is_nan() { (0x7fff, 0x7fff) } else { expected });
        }
    }
}
