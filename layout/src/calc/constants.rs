//! The names that stand alone: types, orders, members of enumerations, tags of architectures, copy operations and MMA
//! atoms.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::Kind;
use super::element::Element;
use super::names::Scope;
use super::value::{FaultyTable, Traits};
use crate::atom::{CopyOp, Major, MmaAtom, OperandMajor, Warpgroup, lane_stride, quad_pair_named, quad_pair_names};
use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::tiled::MmaTables;
use crate::{Layout, Operand};

/// The members of enumerations, each with its other spellings.
const SYMBOLS: &[&str] = &[
    "Major::K OperandMajorMode::K",
    "Major::MN OperandMajorMode::MN",
    "ScaleIn::One",
    "ScaleIn::Neg",
    "Saturate::False",
    "Saturate::True",
    "TmemAllocMode::Interleaved",
    "TmemAllocMode::NonInterleaved",
    "TmemAllocMode::Duplicated",
    "TmemAllocMode::ScaleFactorDuplicated4by1",
    "TmemAllocMode::ScaleFactorDuplicated2by2",
    "OperandSource::SMEM",
    "OperandSource::RMEM",
    "LoadCacheMode::ALWAYS",
    "LoadCacheMode::GLOBAL",
    "SmemLayoutAtomKind::K_INTER",
    "SmemLayoutAtomKind::K_SW32",
    "SmemLayoutAtomKind::K_SW64",
    "SmemLayoutAtomKind::K_SW128",
    "SmemLayoutAtomKind::MN_INTER",
    "SmemLayoutAtomKind::MN_SW32",
    "SmemLayoutAtomKind::MN_SW64",
    "SmemLayoutAtomKind::MN_SW128",
    "LayoutEnum::ROW_MAJOR",
    "LayoutEnum::COL_MAJOR",
    "void",
];

const OTHERS: &[(&str, Kind)] = &[
    ("X Underscore None", Kind::Keep),
    ("true True true_type", Kind::Int(1)),
    ("false False false_type nullptr NULL", Kind::Int(0)),
    ("NumThreadsPerWarp", Kind::Int(32)),
    ("NumThreadsPerWarpGroup", Kind::Int(128)),
    ("NumWarpsPerWarpGroup", Kind::Int(4)),
    ("CU_TENSOR_MAP_SWIZZLE_NONE", Kind::Int(0)),
    ("CU_TENSOR_MAP_SWIZZLE_32B", Kind::Int(32)),
    ("CU_TENSOR_MAP_SWIZZLE_64B", Kind::Int(64)),
    ("CU_TENSOR_MAP_SWIZZLE_128B", Kind::Int(128)),
    ("CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B", Kind::Symbol("128B_atom_32B")),
    ("CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B", Kind::Symbol("128B_atom_64B")),
    ("LayoutLeft GenColMajor", Kind::Major(Major::Col)),
    ("LayoutRight GenRowMajor", Kind::Major(Major::Row)),
    ("DefaultCopy", Kind::CopyOp(CopyOp::AutoVectorizing { bits: 8 })),
    ("AutoVectorizingCopy", Kind::CopyOp(CopyOp::AutoVectorizing { bits: 128 })),
];

const TENSOR_COPIES: &[&str] = &[
    "SM90_TMA_LOAD",
    "SM90_TMA_LOAD_MULTICAST",
    "SM90_TMA_STORE",
    "SM90_TMA_REDUCE_ADD",
    "SM100_TMA_2SM_LOAD",
    "SM100_TMA_2SM_LOAD_MULTICAST",
];

/// The operations that are no templates in CUTLASS 4.2. Their types and extents follow them in `MMA_Traits<…>`.
const BARE_OPERATIONS: &[&str] = &["SM100_MMA_F8F6F4_SS", "SM100_MMA_F8F6F4_2x1SM_SS"];

fn copy_ops() -> impl Iterator<Item = CopyOp> {
    let tensor_copies = TENSOR_COPIES.iter().map(|name| CopyOp::Tensor { name, bits: 0 });
    CopyOp::matrix_ops().chain(tensor_copies).chain(CopyOp::blackwell_ops())
}

/// The types, orders, copy operations and MMA atoms that the calculator knows. Of the atoms of `wgmma` it lists those
/// with N = 64, which stand for all widths.
pub fn constant_names() -> impl Iterator<Item = String> {
    let words = OTHERS.iter().map(|(names, _)| names).chain(SYMBOLS).flat_map(|names| names.split(' '));
    let copies = copy_ops().map(|op| op.to_string());
    let atoms = quad_pair_names().chain(MmaAtom::names()).chain(Warpgroup::all(64).map(|atom| atom.to_string()));
    Element::names().chain(words).map(String::from).chain(copies).chain(atoms)
}

pub(super) fn find(name: &str) -> Option<Result<Kind>> {
    if name.starts_with("SM") || name.starts_with("MMA_") {
        static COPIES: LazyLock<HashMap<String, CopyOp>> =
            LazyLock::new(|| copy_ops().map(|op| (op.to_string(), op)).collect());
        let bare = || BARE_OPERATIONS.iter().find(|known| **known == name).map(|name| Kind::Symbol(name));
        return COPIES.get(name).map(|op| Kind::CopyOp(*op)).or_else(bare).map(Ok).or_else(|| mma_atom(name));
    }
    if name == "DP_b" {
        return Some(Ok(lane_stride(1).into()));
    }
    if let Some(capability @ ("70" | "75" | "80" | "86" | "89" | "90" | "100" | "120")) = name.strip_prefix("Sm") {
        let members = [("kMinComputeCapability".into(), Ok(Kind::Int(capability.parse().ok()?)))];
        return Some(Scope::new(name, members.into()).map(|tag| Kind::Struct(Arc::new(tag))));
    }
    let has = |names: &str| names.split(' ').any(|known| known == name);
    let other = || OTHERS.iter().find(|(names, _)| has(names)).map(|(_, value)| value.clone());
    let symbol = || SYMBOLS.iter().find(|names| has(names))?.split(' ').next().map(Kind::Symbol);
    Element::named(name).map(Kind::Type).or_else(other).or_else(symbol).map(Ok)
}

pub(super) fn mma_atom(name: &str) -> Option<Result<Kind>> {
    // Within its namespace `SM90`, CuTe starts these names with `MMA`.
    let name = name.strip_prefix("MMA_").map_or_else(|| name.into(), |rest| format!("SM90_{rest}"));
    let traits = Traits { bits: widths(&name), ..Traits::default() };
    if let Some(atom) = Warpgroup::named(&name) {
        let majors = [!atom.can_transpose() || atom.a_in_registers, !atom.can_transpose()];
        let majors = majors.map(|is_fixed| is_fixed.then_some(OperandMajor::K));
        let traits = Traits { in_shared: [!atom.a_in_registers, true], majors, ..traits };
        return Some(atom.tables().map(|tables| Kind::MmaAtom(Arc::new(tables), traits)));
    }
    if let Some(tables) = quad_pair_named(&name) {
        return Some(tables.map(|tables| Kind::MmaAtom(Arc::new(tables), traits)));
    }
    MmaAtom::named(&name).ok().map(|atom| as_in_cute(&atom, &name))
}

/// The widths of A, B and C, from the letters in the name of an atom, which start with those of D.
fn widths(name: &str) -> Option<[u32; 3]> {
    let letters = name.split('_').nth(2)?.replace("E4M3", "F8").replace("E5M2", "F8").replace("C64", "F128");
    let mut numbers = letters.split(char::is_alphabetic).filter_map(|digits| digits.parse().ok());
    let d = numbers.next()?;
    Some([numbers.next()?, numbers.next()?, d])
}

pub(super) fn major(value: &Kind) -> Option<OperandMajor> {
    match value {
        Kind::Symbol("Major::K") => Some(OperandMajor::K),
        Kind::Symbol("Major::MN") => Some(OperandMajor::Mn),
        _ => None,
    }
}

/// A constant with its template arguments. Only an atom of `wgmma` has any: how A and B lie, and their signs.
pub(super) fn with_templates(constant: Kind, templates: &[Kind]) -> Result<Kind> {
    let Kind::MmaAtom(tables, mut traits) = constant else { return Ok(constant) };
    let mut rest = templates;
    if let ([a, b, others @ ..], None, true) = (templates, traits.majors[1], traits.in_shared[1]) {
        traits.majors = [major(a), major(b)];
        if traits.majors.contains(&None) || !traits.in_shared[0] && traits.majors[0] != Some(OperandMajor::K) {
            refuse!(
                Invalid,
                "the atom takes `GMMA::Major::K` or `MN` for A and for B, and an A in registers is K-major"
            );
        }
        rest = others;
    }
    let is_sign = |value: &Kind| matches!(value, Kind::Symbol("ScaleIn::One" | "ScaleIn::Neg")) && traits.in_shared[1];
    if let Some(extra) = rest.iter().find(|value| !is_sign(value)) {
        refuse!(Invalid, "the atom takes no template argument `{extra}`");
    }
    Ok(Kind::MmaAtom(tables, traits))
}

/// The atom with the faults of CuTe 4.2.0, so that the calculator shows what a kernel built on that really does.
fn as_in_cute(atom: &MmaAtom, name: &str) -> Result<Kind> {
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
    Ok(Kind::MmaAtom(Arc::new(tables), Traits { fault, bits: widths(name), ..Traits::default() }))
}
