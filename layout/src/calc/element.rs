//! The types of elements. Only the width of one matters to a layout, but source compares them and picks atoms by them.

use std::fmt;

use super::Kind;
use super::operators::{truth, ungrouped};
use crate::error::{Result, refuse};

/// Each type with its width and its names: ours first, then those of C++, of the CuTe DSL and of Triton's IR.
const TYPES: &[(u32, &str)] = &[
    (1, "u1 uint1_t uint1b_t i1"),
    (4, "i4 int4_t int4b_t Int4"),
    (4, "u4 uint4_t uint4b_t"),
    (4, "e2m1 float_e2m1_t Float4E2M1FN f4E2M1FN"),
    (6, "e2m3 float_e2m3_t Float6E2M3FN"),
    (6, "e3m2 float_e3m2_t Float6E3M2FN"),
    (8, "bool Boolean"),
    (8, "i8 int8_t char Int8"),
    (8, "u8 uint8_t Uint8"),
    (8, "e4m3 float_e4m3_t __nv_fp8_e4m3 Float8E4M3FN f8E4M3FN"),
    (8, "e5m2 float_e5m2_t __nv_fp8_e5m2 Float8E5M2 f8E5M2"),
    (8, "ue8m0 float_ue8m0_t Float8E8M0FNU"),
    (8, "ue4m3 float_ue4m3_t"),
    (16, "f16 half_t half __half Float16"),
    (16, "bf16 bfloat16_t __nv_bfloat16 nv_bfloat16 BFloat16"),
    (16, "i16 int16_t short Int16"),
    (16, "u16 uint16_t Uint16"),
    (32, "f32 float Float32"),
    (32, "tf32 tfloat32_t TFloat32"),
    (32, "i32 int32_t int Int32"),
    (32, "u32 uint32_t unsigned Uint32"),
    (64, "f64 double Float64"),
    (64, "i64 int64_t long Int64"),
    (64, "u64 uint64_t size_t Uint64"),
    (128, "u128 uint128_t uint4 float4"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element {
    /// Our name, which is empty for an unsigned integer of an unusual width.
    pub(super) name: &'static str,
    pub(super) bits: u32,
}

impl Element {
    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        TYPES.iter().flat_map(|(_, names)| names.split(' '))
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let &(bits, names) = TYPES.iter().find(|(_, names)| names.split(' ').any(|known| known == name))?;
        Some(Self { name: names.split(' ').next()?, bits })
    }

    pub(super) fn unsigned(bits: u32) -> Self {
        Self::named(&format!("u{bits}")).unwrap_or(Self { name: "", bits })
    }

    /// The type as the name of an atom spells it.
    pub(super) fn letters(self) -> String {
        self.name.replace('i', "s").to_uppercase()
    }

    /// An integer as a value of this type. One that the type would change is refused.
    pub(super) fn convert(self, value: &Kind) -> Result<Kind> {
        if self.name == "bool" {
            return truth(value).map(Kind::from);
        }
        let letters = self.name.trim_end_matches(char::is_numeric);
        let (sign @ ("i" | "u"), Some(n)) = (letters, ungrouped(value).int()) else {
            refuse!(Invalid, "{} cannot become {self}: the calculator computes only with integers", value.noun())
        };
        let beyond = n >> (self.bits - u32::from(sign == "i")).min(63);
        if beyond != 0 && (sign == "u" || beyond != -1) {
            refuse!(Invalid, "{n} does not fit {self}");
        }
        Ok(n.into())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() { write!(f, "uint_bit_t<{}>", self.bits) } else { f.write_str(self.name) }
    }
}
