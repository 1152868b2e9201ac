//! Element types.

use std::fmt;

use half::{bf16, f16};
use lanescope_sim::Type;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[rustfmt::skip]
pub(crate) enum DType { F64, F32, F16, Bf16, E4m3, E5m2, I8, U8, I16, U16, I32, U32, I64, U64 }

use DType::*;

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl DType {
    pub(super) const ALL: [Self; 14] = [F64, F32, F16, Bf16, E4m3, E5m2, I8, U8, I16, U16, I32, U32, I64, U64];

    pub(crate) fn bytes(self) -> usize {
        match self {
            E4m3 | E5m2 | I8 | U8 => 1,
            F16 | Bf16 | I16 | U16 => 2,
            F32 | I32 | U32 => 4,
            F64 | I64 | U64 => 8,
        }
    }

    pub(crate) fn in_ptx(self) -> Type {
        use Type as T;
        [
            T::F64,
            T::F32,
            T::F16,
            T::Bf16,
            T::E4m3,
            T::E5m2,
            T::S8,
            T::U8,
            T::S16,
            T::U16,
            T::S32,
            T::U32,
            T::S64,
            T::U64,
        ][self as usize]
    }

    /// A tf32 is stored as an f32.
    pub(crate) fn of(ty: Type) -> Self {
        Self::ALL.into_iter().find(|dtype| dtype.in_ptx() == ty).unwrap_or(F32)
    }

    pub(crate) fn unsigned(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.is_unsigned() && dtype.bytes() == bytes)
    }

    pub(super) fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// NumPy has no bf16 or fp8, so people store their bits as unsigned integers.
    pub(crate) fn holds_bits_of(self, other: Self) -> bool {
        self == other || self.is_unsigned() && self.bytes() == other.bytes()
    }

    /// The value of an integer element.
    pub(crate) fn integer(self, element: &[u8]) -> Option<i128> {
        let (bits, unused) = (bits_of(element), 64 - 8 * element.len());
        let signed = self.is_signed().then_some(((bits << unused) as i64 >> unused).into());
        signed.or(self.is_unsigned().then_some(bits.into()))
    }

    pub(crate) fn value(self, element: &[u8]) -> f64 {
        let (bits, half) = (bits_of(element), |bits: u64| f16::from_bits(bits as u16).to_f64());
        match self {
            F64 => f64::from_bits(bits),
            F32 => f32::from_bits(bits as u32).into(),
            F16 => half(bits),
            Bf16 => bf16::from_bits(bits as u16).to_f64(),
            E5m2 => half(bits << 8),
            E4m3 if bits & 0x7f == 0x7f => f64::NAN,
            E4m3 => 256.0 * half((bits & 0x80) << 8 | (bits & 0x7f) << 7),
            _ => self.integer(element).unwrap_or_default() as f64,
        }
    }

    /// The bits of the value nearest to a moderate `x`. Unsigned types take its magnitude.
    fn nearest(self, x: f32) -> u64 {
        match self {
            F64 => f64::from(x).to_bits(),
            F32 => x.to_bits().into(),
            F16 => f16::from_f32(x).to_bits().into(),
            Bf16 => bf16::from_f32(x).to_bits().into(),
            E4m3 | E5m2 => {
                // A search for the last code whose lower midpoint is not above `x`.
                let reaches = |code: u8| self.value(&[code - 1]) + self.value(&[code]) <= 2.0 * f64::from(x.abs());
                let code =
                    (0..7).rev().fold(0, |code, bit| if reaches(code | 1 << bit) { code | 1 << bit } else { code });
                u64::from(code) | u64::from(x < 0.0) << 7
            }
            _ if self.is_signed() => x.round() as i64 as u64,
            _ => x.abs().round() as u64,
        }
    }

    /// Hands over `bytes` bytes of standard normal values, piece by piece with their offsets.
    pub(crate) fn fill_normal<E>(
        self,
        bytes: usize,
        seed: u64,
        mut write: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        const PIECE: usize = 1 << 16;
        let (mut random, mut piece) = (Xoshiro256PlusPlus::seed_from_u64(seed), vec![0; PIECE + 8]);
        (0..bytes).step_by(PIECE).try_for_each(|offset| {
            let length = PIECE.min(bytes - offset);
            // Each element's spare bytes are overwritten by the next.
            for at in (0..length).step_by(self.bytes()) {
                piece[at..at + 8].copy_from_slice(&self.nearest(random.sample(StandardNormal)).to_le_bytes());
            }
            write(offset, &piece[..length])
        })
    }
}

fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_fills_have_mean_0_and_variance_1() {
        for dtype in [F64, F32, F16, Bf16, E4m3, E5m2] {
            let mut data = Vec::new();
            dtype
                .fill_normal(70_000 * dtype.bytes(), 1, |_, piece| std::io::Write::write_all(&mut data, piece))
                .unwrap();
            let moment = |power| {
                data.chunks(dtype.bytes()).map(|element| dtype.value(element).powi(power)).sum::<f64>() / 70_000.0
            };
            assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.03, "{dtype}: {} {}", moment(1), moment(2));
        }
    }

    #[test]
    fn fp8_codes_have_their_values() {
        assert_eq!([0x01, 0x38, 0xfe].map(|code| E4m3.value(&[code])), [2f64.powi(-9), 1.0, -448.0]);
        assert_eq!([0x01, 0x3c, 0x7b].map(|code| E5m2.value(&[code])), [2f64.powi(-16), 1.0, 57344.0]);
        assert_eq!([1.06, 1.07, -3.0].map(|x| E4m3.nearest(x)), [0x38, 0x39, 0xc4]);
    }
}
