//! CuTe's names for the `mma.sync` atoms.

use super::{Fragment, MmaAtom, Shape};
use crate::error::{Result, refuse};
use crate::{Layout, group};

/// Atoms that differ only in their types and their suffix: the architecture, the shapes, the width of A and B, the type
/// letters of D, A, B and C, and the suffixes.
type Family = (&'static str, &'static [(usize, usize)], usize, &'static [&'static str], &'static [&'static str]);

const SATURATE: &[&str] = &["", "_SATURATE"];

/// Each shape is given as (m, k), since n is always 8.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    ("SM75", &[(16, 8)], 16, &["F32F16F16F32"], &[""]),
    ("SM75", &[(8, 16)], 8, &["S32S8S8S32"], &[""]),
    ("SM80", &[(16, 8), (16, 16)], 16, &["F16F16F16F16", "F32F16F16F32", "F32BF16BF16F32"], &[""]),
    ("SM80", &[(16, 4), (16, 8)], 32, &["F32TF32TF32F32"], &[""]),
    ("SM80", &[(8, 4)], 64, &["F64F64F64F64", "C64C64C64C64", "GC64C64C64GC64"], &[""]),
    ("SM80", &[(8, 16), (16, 16), (16, 32)], 8, &["S32S8S8S32", "S32S8U8S32", "S32U8S8S32", "S32U8U8S32"], SATURATE),
    ("SM80", &[(8, 32), (16, 32), (16, 64)], 4, &["S32S4S4S32", "S32S4U4S32", "S32U4S4S32", "S32U4U4S32"], SATURATE),
    ("SM80", &[(8, 128), (16, 128), (16, 256)], 1, &["S32U1U1S32"], &["_XORPOPC", "_ANDPOPC"]),
    ("SM89", &[(16, 32)], 8, &["F32E4M3E4M3F32", "F32E4M3E5M2F32", "F32E5M2E4M3F32", "F32E5M2E5M2F32"], &[""]),
    ("SM89", &[(16, 32)], 8, &["F16E4M3E4M3F16", "F16E4M3E5M2F16", "F16E5M2E4M3F16", "F16E5M2E5M2F16"], &[""]),
    ("SM90", &[(16, 4), (16, 8), (16, 16)], 64, &["F64F64F64F64", "C64C64C64C64"], &[""]),
];

/// Each name, with its shape and the width of A and B.
fn all() -> impl Iterator<Item = (String, Shape, usize)> {
    FAMILIES.iter().flat_map(|&(arch, shapes, bits, types, suffixes)| {
        let choices = shapes.iter().flat_map(move |shape| types.iter().map(move |types| (shape, types)));
        choices.flat_map(move |(&(m, k), types)| {
            suffixes
                .iter()
                .map(move |suffix| (format!("{arch}_{m}x8x{k}_{types}_TN{suffix}"), Shape::new(m, 8, k), bits))
        })
    })
}

impl MmaAtom {
    /// The names that [`MmaAtom::named`] knows.
    pub fn names() -> impl Iterator<Item = String> {
        all().map(|(name, ..)| name)
    }

    /// The atom that CuTe calls `name`, as the hardware has it. That differs from CuTe 4.2.0 in two tables, which are
    /// faulty there.
    pub fn named(name: &str) -> Result<Self> {
        let found = all().find(|(known, ..)| known == name);
        let Some((mut atom, bits)) = found.and_then(|(_, shape, bits)| Some((Self::dense(shape, bits)?, bits))) else {
            refuse!(Invalid, "there is no MMA atom `{name}`")
        };
        if bits == 4 {
            atom.a.bracket_lone_values()?;
            atom.b.bracket_lone_values()?;
        }
        Ok(atom)
    }
}

impl Fragment {
    /// CuTe writes the value mode of a single register of 4-bit values as the tuple `(8)`. The brackets show in every
    /// layout that is derived from it.
    fn bracket_lone_values(&mut self) -> Result<()> {
        if !self.layout.mode(1)?.is_tuple() {
            self.layout = group::<Layout>(&self.layout, 1..2)?;
        }
        Ok(())
    }
}
