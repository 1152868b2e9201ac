//! The names that stand alone: types, orders, copy operations and MMA atoms.

use std::sync::Arc;

use super::Kind;
use super::value::FaultyTable;
use crate::atom::{CopyOp, Major, MmaAtom};
use crate::error::Result;
use crate::leaf::Leaf;
use crate::tiled::MmaTables;
use crate::{Layout, Operand};

/// The names of the element types, by width in bits. Nothing else about a type matters to a layout.
const TYPES: &[(u32, &str)] = &[
    (1, "u1 uint1_t"),
    (4, "i4 u4 int4_t uint4_t"),
    (8, "i8 u8 e4m3 e5m2 int8_t uint8_t float_e4m3_t float_e5m2_t"),
    (16, "f16 bf16 i16 u16 half_t bfloat16_t int16_t uint16_t"),
    (32, "f32 tf32 i32 u32 float tfloat32_t int32_t uint32_t"),
    (64, "f64 i64 u64 double int64_t uint64_t"),
    (128, "u128 uint128_t"),
];

fn non_mma_constants() -> impl Iterator<Item = (String, Kind)> {
    let types = TYPES.iter().flat_map(|&(bits, names)| names.split(' ').map(move |name| (name, Kind::Type(bits))));
    let others = [
        ("X", Kind::Keep),
        ("LayoutLeft", Kind::Major(Major::Col)),
        ("GenColMajor", Kind::Major(Major::Col)),
        ("LayoutRight", Kind::Major(Major::Row)),
        ("GenRowMajor", Kind::Major(Major::Row)),
        ("DefaultCopy", Kind::CopyOp(CopyOp::AutoVectorizing { bits: 8 })),
        ("AutoVectorizingCopy", Kind::CopyOp(CopyOp::AutoVectorizing { bits: 128 })),
    ];
    let named = types.chain(others).map(|(name, value)| (name.into(), value));
    named.chain(CopyOp::matrix_ops().map(|op| (op.to_string(), Kind::CopyOp(op))))
}

/// The types, orders, copy operations and MMA atoms that the calculator knows.
pub fn constant_names() -> impl Iterator<Item = String> {
    non_mma_constants().map(|(name, _)| name).chain(MmaAtom::names())
}

pub(super) fn find(name: &str) -> Option<Result<Kind>> {
    let non_mma_constants = non_mma_constants().find(|(known, _)| known == name).map(|(_, value)| Ok(value));
    non_mma_constants.or_else(|| MmaAtom::named(name).ok().map(|atom| as_in_cute(&atom)))
}

/// The atom with the faults of CuTe 4.2.0, so that the calculator shows what a kernel built on that really does.
fn as_in_cute(atom: &MmaAtom) -> Result<Kind> {
    let mut tables = MmaTables::new(atom)?;
    let fault = match (tables.shape, atom.b.layout().leaves()[0].stride) {
        // Only in the 4-bit atoms of this shape are the lanes of a quad 8 columns of B apart.
        ([16, 8, 32], 64) => {
            let b = &tables.tables[Operand::B as usize];
            let lanes = Layout::flat([Leaf::new(4, 32), b.leaves()[1]].into_iter().collect())?;
            tables.tables[Operand::B as usize] = Layout::from_modes([lanes, b.mode(1)?])?;
            let warning = "this is CuTe 4.2.0's B table of the 4-bit 16x8x32 atoms, which is faulty: its lane stride \
                           is 32 where the hardware's is 64, so that lanes overlap";
            Some(FaultyTable { operand: Operand::B, warning })
        }
        ([16, 8, 128], _) => {
            let warning = "CuTe 4.2.0's A table of the 16x8x128 atoms does not compile, so this is the hardware's";
            Some(FaultyTable { operand: Operand::A, warning })
        }
        _ => None,
    };
    Ok(Kind::MmaAtom(Arc::new(tables), fault))
}
