//! CuTe's atoms whose threads are no warp: Volta's quad pairs and Hopper's warpgroups. Their tables follow from those
//! of a warp.

use std::fmt;

use super::{Fragment, Major, MmaAtom, Shape};
use crate::error::{Result, refuse};
use crate::leaf::Leaf;
use crate::tiled::MmaTables;
use crate::{Layout, coalesce};

/// Each name, with how A and B lie and the width of the accumulator.
fn quad_pairs() -> impl Iterator<Item = (String, [Major; 2], usize)> {
    let orders = [('T', Major::Row), ('N', Major::Col)];
    let pairs = orders.into_iter().flat_map(move |a| orders.map(|b| (a, b)));
    pairs.flat_map(|((a_letter, a), (b_letter, b))| {
        [16, 32].map(|bits| (format!("SM70_8x8x4_F{bits}F16F16F{bits}_{a_letter}{b_letter}"), [a, b], bits))
    })
}

pub(crate) fn quad_pair_names() -> impl Iterator<Item = String> {
    quad_pairs().map(|(name, ..)| name)
}

/// One of the four products of `mma.m8n8k4`, which is what CuTe takes as the atom.
pub(crate) fn quad_pair_named(name: &str) -> Option<Result<MmaTables>> {
    let (_, [a, b], bits) = quad_pairs().find(|(known, ..)| known == name)?;
    let atom = MmaAtom::quad_pairs(a, b, bits)?;
    let table = |fragment: &Fragment| {
        let mut lanes: Vec<_> = fragment.layout().mode(0)?.modes().collect();
        // The mode before the last counts the products.
        lanes.remove(lanes.len() - 2);
        Layout::from_modes([coalesce(&Layout::from_modes(lanes)?)?, fragment.layout().mode(1)?])
    };
    let tables = || Ok([table(&atom.a)?, table(&atom.b)?, table(&atom.c)?]);
    Some(tables().and_then(|tables| Ok(MmaTables { threads: Layout::new((4, 2), (1, 16))?, shape: [8, 8, 4], tables })))
}

/// Atoms of `wgmma` that differ only in their types and their suffix: the width of A and B, the type letters of D, A
/// and B, and the suffixes.
#[rustfmt::skip]
const WARPGROUP_FAMILIES: &[(usize, &[&str], &[&str])] = &[
    (16, &["F16F16F16", "F32F16F16", "F32BF16BF16"], &[""]),
    (32, &["F32TF32TF32"], &["_TN"]),
    (8, &["F16E4M3E4M3", "F16E4M3E5M2", "F16E5M2E4M3", "F16E5M2E5M2"], &["_TN"]),
    (8, &["F32E4M3E4M3", "F32E4M3E5M2", "F32E5M2E4M3", "F32E5M2E5M2"], &["_TN"]),
    (8, &["S32S8S8", "S32S8U8", "S32U8S8", "S32U8U8"], &["_TN", "_TN_SATURATE"]),
];

/// A dense `wgmma`. It prints as CuTe's name for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Warpgroup {
    n: usize,
    bits: usize,
    pub(crate) types: &'static str,
    pub(crate) a_in_registers: bool,
    suffix: &'static str,
}

impl Warpgroup {
    /// The atoms of one width. Beyond 32, those of integers exist only for multiples of 16.
    pub(crate) fn all(n: usize) -> impl Iterator<Item = Self> {
        let atoms = WARPGROUP_FAMILIES.iter().flat_map(move |&(bits, types, suffixes)| {
            let choices = types.iter().flat_map(move |types| suffixes.iter().map(move |suffix| (*types, *suffix)));
            choices.flat_map(move |(types, suffix)| {
                [false, true].map(|a_in_registers| Self { n, bits, types, a_in_registers, suffix })
            })
        });
        atoms.filter(move |atom| {
            (8..=256).contains(&n) && n.is_multiple_of(if atom.types.starts_with('S') && n > 32 { 16 } else { 8 })
        })
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let n = name.strip_prefix("SM90_64x")?.split('x').next()?.parse().ok()?;
        Self::all(n).find(|atom| name.contains(atom.types) && atom.to_string() == name)
    }

    pub(crate) fn shape(self) -> Shape {
        Shape::new(64, self.n, 256 / self.bits)
    }

    /// Whether an operand in shared memory may be MN-major.
    pub(crate) fn can_transpose(self) -> bool {
        self.bits == 16
    }

    /// Each of the four warps has 16 rows. Every thread sees all of an operand that lies in shared memory.
    pub(crate) fn tables(self) -> Result<MmaTables> {
        let Shape { m, n, k } = self.shape();
        let Some(tile) = MmaAtom::warpgroup_tile(self.shape(), self.bits, false) else {
            refuse!(Invalid, "there is no {self}")
        };
        let [m, n, k] = [m, n, k].map(|extent| extent as i64);
        let in_registers = |fragment: &Fragment, further_tiles: Option<Leaf>| {
            let taller = fragment
                .layout()
                .map_leaves(|leaf| Ok(Leaf::new(leaf.extent, leaf.stride % 16 + leaf.stride / 16 * m)))?;
            let with =
                |mode: Layout, leaf: Option<Leaf>| Layout::flat(mode.leaves().iter().copied().chain(leaf).collect());
            Layout::from_modes([with(taller.mode(0)?, Some(Leaf::new(4, 16)))?, with(taller.mode(1)?, further_tiles)?])
        };
        let in_shared = |rows: i64| Layout::new((128, (rows, k)), (0, (1, rows)));
        let a = if self.a_in_registers { in_registers(&tile.a, None)? } else { in_shared(m)? };
        let tables = [a, in_shared(n)?, in_registers(&tile.c, Some(Leaf::new(n / 8, 8 * m)))?];
        Ok(MmaTables { threads: Layout::leaf(128, 1)?, shape: [m, n, k], tables })
    }
}

impl fmt::Display for Warpgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { m, n, k } = self.shape();
        write!(f, "SM90_{m}x{n}x{k}_{}_{}S{}", self.types, if self.a_in_registers { 'R' } else { 'S' }, self.suffix)
    }
}
