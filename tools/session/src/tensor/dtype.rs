//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use lanescope_sim::Type;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[rustfmt::skip]
pub enum DType {
    F64, F32, F16, Bf16, E4m3, E5m2, I8, U8, I16, U16, I32, U32, I64, U64,
    /// Two e2m1 in a byte, the first in its low half. Such a byte is compared and shown as a `u8`.
    E2m1x2,
    /// These two have the low six bits of a byte.
    E2m3, E3m2,
    Ue8m0, Ue4m3,
}

use DType::*;

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The names that NumPy, PyTorch, Triton, PTX, CUDA and CUTLASS have, without their prefixes and a final `_t`.
const ALIASES: [(DType, &[&str]); 19] = [
    (F64, &["float64", "fp64", "double"]),
    (F32, &["float32", "fp32", "float", "single"]),
    (F16, &["float16", "fp16", "half"]),
    (Bf16, &["bfloat16"]),
    (E4m3, &["float8_e4m3fn", "fp8_e4m3", "float_e4m3", "fp8e4nv", "float8e4nv", "f8_e4m3"]),
    (E5m2, &["float8_e5m2", "fp8_e5m2", "float_e5m2", "fp8e5", "float8e5", "f8_e5m2"]),
    (I8, &["int8", "s8", "char", "signed char"]),
    (U8, &["uint8", "unsigned char", "uchar", "bool"]),
    (I16, &["int16", "s16", "short"]),
    (U16, &["uint16", "unsigned short", "ushort"]),
    (I32, &["int32", "s32", "int"]),
    (U32, &["uint32", "unsigned", "unsigned int"]),
    (I64, &["int64", "s64", "long", "long long"]),
    (U64, &["uint64", "unsigned long", "unsigned long long", "size"]),
    (E2m1x2, &["float4_e2m1fn_x2", "fp4x2_e2m1"]),
    (E2m3, &["float6_e2m3fn", "fp6_e2m3", "float_e2m3"]),
    (E3m2, &["float6_e3m2fn", "fp6_e3m2", "float_e3m2"]),
    (Ue8m0, &["e8m0", "float8_e8m0fnu", "fp8_e8m0", "float_ue8m0", "f8_e8m0"]),
    (Ue4m3, &["float_ue4m3"]),
];

impl FromStr for DType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (prefix, name) = lower.rsplit_once(['.', ':']).unwrap_or(("", &lower));
        let name = name.trim_start_matches('_').trim_start_matches("nv_").trim_end_matches("_t");
        // These are 32 bits wide in C and in PyTorch, and 64 in NumPy.
        if matches!((prefix, name), ("np" | "numpy", "float" | "int")) {
            return Err(format!("`{text}` does not say its width; write `{name}32` or `{name}64`"));
        }
        let found = ALIASES.iter().find(|(dtype, names)| dtype.to_string() == name || names.contains(&name));
        found.map(|&(dtype, _)| dtype).ok_or_else(|| {
            let names = Self::ALL.map(|dtype| dtype.to_string()).join(", ");
            format!("unknown type `{text}`, expected one of {names}, or its name in NumPy, PyTorch or CUDA")
        })
    }
}

impl TryFrom<String> for DType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl DType {
    pub(super) const ALL: [Self; 19] =
        [F64, F32, F16, Bf16, E4m3, E5m2, I8, U8, I16, U16, I32, U32, I64, U64, E2m1x2, E2m3, E3m2, Ue8m0, Ue4m3];

    pub fn bytes(self) -> usize {
        match self {
            E4m3 | E5m2 | I8 | U8 | E2m1x2 | E2m3 | E3m2 | Ue8m0 | Ue4m3 => 1,
            F16 | Bf16 | I16 | U16 => 2,
            F32 | I32 | U32 => 4,
            F64 | I64 | U64 => 8,
        }
    }

    pub fn in_ptx(self) -> Type {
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
            T::U8,
            T::E2m3,
            T::E3m2,
            T::Ue8m0,
            T::Ue4m3,
        ][self as usize]
    }

    /// The type that stores a type of PTX. A tf32 is stored as an f32.
    pub fn of(ty: Type) -> Self {
        Self::ALL.into_iter().find(|dtype| dtype.in_ptx() == ty).unwrap_or(F32)
    }

    /// The shape in bytes of a tensor of e2m1 that has this shape in elements.
    pub(crate) fn in_pairs(shape: &[u64]) -> Result<Vec<u64>, &'static str> {
        let (last, others) = shape
            .split_last()
            .filter(|(last, _)| last.is_multiple_of(2))
            .ok_or("needs an even last extent, since two e2m1 share a byte")?;
        Ok([others, &[last / 2]].concat())
    }

    pub fn unsigned(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.is_unsigned() && dtype.bytes() == bytes)
    }

    pub(super) fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64 | E2m1x2)
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// NumPy has no bf16 or fp8, so people store their bits as unsigned integers. PyTorch keeps ue4m3 as e4m3.
    pub(crate) fn holds_bits_of(self, other: Self) -> bool {
        self == other || (self, other) == (E4m3, Ue4m3) || self.is_unsigned() && self.bytes() == other.bytes()
    }

    /// The value of an integer element.
    pub fn integer(self, element: &[u8]) -> Option<i128> {
        let bits = bits_of(element);
        let unused = 64 - 8 * element.len();
        if self.is_signed() {
            Some(((bits << unused) as i64 >> unused).into())
        } else {
            self.is_unsigned().then_some(bits.into())
        }
    }

    pub fn value(self, element: &[u8]) -> f64 {
        let bits = bits_of(element);
        let half = |bits: u64| f16::from_bits(bits as u16).to_f64();
        match self {
            F64 => f64::from_bits(bits),
            F32 => f32::from_bits(bits as u32).into(),
            F16 => half(bits),
            Bf16 => bf16::from_bits(bits as u16).to_f64(),
            E5m2 => half(bits << 8),
            E4m3 if bits & 0x7f == 0x7f => f64::NAN,
            E4m3 => 256.0 * half((bits & 0x80) << 8 | (bits & 0x7f) << 7),
            E2m3 | E3m2 | Ue8m0 | Ue4m3 => self.in_ptx().number(bits).unwrap_or_default(),
            _ => self.integer(element).unwrap_or_default() as f64,
        }
    }

    /// The bits of the nearest element. Integers and the floats of a byte saturate. A pair of e2m1 has it twice.
    pub fn nearest(self, value: f64) -> u64 {
        let unused = 64 - 8 * self.bytes();
        match self {
            F64 => value.to_bits(),
            F32 => (value as f32).to_bits().into(),
            F16 => f16::from_f64(value).to_bits().into(),
            Bf16 => bf16::from_f64(value).to_bits().into(),
            E4m3 | E5m2 | Ue4m3 if value.is_nan() => 0x7f,
            Ue8m0 if value.is_nan() => 0xff,
            E4m3 => nearest_code(Type::E4m3, 0x7e, 0x80, value),
            E5m2 => nearest_code(Type::E5m2, 0x7b, 0x80, value),
            E2m3 | E3m2 => nearest_code(self.in_ptx(), 0x1f, 0x20, value),
            E2m1x2 => 0x11 * nearest_code(Type::E2m1, 0x7, 0x8, value),
            Ue8m0 => nearest_code(Type::Ue8m0, 0xfe, 0, value),
            Ue4m3 => nearest_code(Type::Ue4m3, 0x7e, 0, value),
            I8 | I16 | I32 | I64 => {
                (value.round_ties_even() as i64).clamp(i64::MIN >> unused, i64::MAX >> unused) as u64
            }
            U8 | U16 | U32 | U64 => (value.round_ties_even() as u64).min(u64::MAX >> unused),
        }
    }
}

/// The code nearest to `value`, in a float whose magnitudes have the codes up to `largest`, and whose negative numbers
/// have the bit `sign`.
fn nearest_code(ty: Type, largest: u64, sign: u64, value: f64) -> u64 {
    let rounds_up = |code: u64| {
        let midpoint = [code, code + 1].iter().flat_map(|&code| ty.number(code)).sum::<f64>() / 2.0;
        value.abs() > midpoint || value.abs() == midpoint && code % 2 == 1
    };
    let bits = (0..8).rev().map(|bit| 1 << bit);
    let magnitude =
        bits.fold(0, |code, bit| if code + bit <= largest && rounds_up(code + bit - 1) { code + bit } else { code });
    magnitude | if value.is_sign_negative() { sign } else { 0 }
}

/// The number in up to eight little-endian bytes.
pub(super) fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_have_the_names_of_each_library() {
        let halves =
            ["f16", "float16", "half", "__half", "torch.half", "np.float16", "tl.float16", "cutlass::half_t", "FP16"];
        assert_eq!(halves.map(str::parse), [const { Ok(F16) }; 9]);
        let others =
            ["torch.bfloat16", "__nv_bfloat16", "__nv_fp8_e4m3", "torch.float8_e5m2", "uint8_t", "unsigned int"];
        assert_eq!(others.map(str::parse), [Bf16, Bf16, E4m3, E5m2, U8, U32].map(Ok));
        assert!(["np.float", "float8_e4m3fnuz", "complex64"].iter().all(|name| name.parse::<DType>().is_err()));
    }

    #[test]
    fn values_round_to_even_and_saturate() {
        assert_eq!([1.0625, 1.1875, -1e9].map(|value| E4m3.nearest(value)), [0x38, 0x3a, 0xfe]);
        assert_eq!([0.25, 1.25, -2.6, 100.0].map(|value| E2m1x2.nearest(value)), [0x00, 0x22, 0xdd, 0x77]);
        assert_eq!([1.0, -7.6].map(|value| [E2m3, E3m2].map(|ty| ty.nearest(value))), [[0x08, 0x0c], [0x3f, 0x38]]);
        assert_eq!([0.0, 1.0, 0.26, 1e99].map(|value| Ue8m0.nearest(value)), [0, 127, 125, 254]);
        assert_eq!([2.5, -300.0, 300.0].map(|value| I8.nearest(value) as i8), [2, -128, 127]);
    }

    #[test]
    fn fp8_codes_have_their_values() {
        assert_eq!([0x01, 0x38, 0xfe].map(|code| E4m3.value(&[code])), [2f64.powi(-9), 1.0, -448.0]);
        assert_eq!([0x01, 0x3c, 0x7b].map(|code| E5m2.value(&[code])), [2f64.powi(-16), 1.0, 57344.0]);
    }
}
