//! Element types.

use std::fmt;

use half::{bf16, f16};
use lanescope_sim::Type;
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
}

fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fp8_codes_have_their_values() {
        assert_eq!([0x01, 0x38, 0xfe].map(|code| E4m3.value(&[code])), [2f64.powi(-9), 1.0, -448.0]);
        assert_eq!([0x01, 0x3c, 0x7b].map(|code| E5m2.value(&[code])), [2f64.powi(-16), 1.0, 57344.0]);
    }
}
