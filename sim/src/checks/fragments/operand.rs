//! Reads an `mma`'s operand from the origins of its registers, as a [`Tile`] and the point where that starts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use lanescope_isa::{LANES, Matrix, Pc, Slot};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::points::{Point, Points, family_of, halves};
use super::rulings::Reason;
use super::shapes::{Axis, Fits, Shapes};
use super::tile::{Nesting, Spacing, Tile, present};
use super::values::Values;
use crate::shadow::origins::{Marks, Origin, Origins, Place, Source, SourceKind, Table, allocation_of};

/// A cluster remembers so many tiles.
const MAX_TILES: usize = 1 << 11;
/// The number of operands that are remembered for each side. It is a prime, since registers tend to be evenly spaced.
const RECENT: usize = 31;

/// The factors of [`pattern`]: odd numbers that look random.
const HASH_FACTORS: [u64; 127] = {
    let mut factors = [0x9e37_79b9_7f4a_7c15_u64; 127];
    let mut index = 1;
    while index < factors.len() {
        factors[index] = (factors[index - 1] ^ factors[index - 1] >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1;
        index += 1;
    }
    factors
};

#[derive(Clone, Debug, Default)]
pub(super) struct Operand {
    /// `None` if none of its values has a place.
    pub(super) tile: Option<Arc<Tile>>,
    /// Its first point.
    pub(super) base: Point,
    pub(super) marks: Marks,
    /// If its values are results: the index of the first one's sum.
    pub(super) sum: Option<u32>,
    /// The instruction that has loaded or packed it.
    pub(super) load: Option<Pc>,
    /// The axis that k runs along, if a declared shape has one for k and others for the rows.
    pub(super) k_axis: Option<Axis>,
    /// Whether no layout in memory explains its tile.
    pub(super) is_flawed: bool,
    /// The suspicion of each row, if any row has one.
    pub(super) suspicions: Option<Arc<[u8]>>,
    /// Why it cannot be checked.
    pub(super) reason: Option<Reason>,
}

/// A tile, with what follows from it and the tensor that it lies in.
#[derive(Clone)]
struct KnownTile {
    tile: Arc<Tile>,
    k_axis: Option<Axis>,
    is_flawed: bool,
}

/// What an operand is read from.
type Known<'a> = (&'a Origins<'a>, &'a Values<'a>, &'a Shapes);

struct RecentOperand {
    /// The address of the matrix.
    form: usize,
    /// The [version](Origins::version) of each register.
    versions: SmallVec<[u64; 4]>,
    operand: Operand,
}

#[derive(Default)]
pub(super) struct OperandReader {
    /// The tiles, by a hash of their offsets.
    tiles: FxHashMap<u64, KnownTile>,
    /// The tiles again, with their marks, by a hash of the registers that they were read from.
    by_registers: FxHashMap<u64, (KnownTile, Marks)>,
    /// The operands of each side, by their first register. Most are used by several `mma`s.
    recent: Vec<[Option<RecentOperand>; 2]>,
    /// For each operand with blends: the allocation whose parts give the places, and the marks that follow from that.
    preferred: FxHashMap<(Pc, usize), (usize, Marks)>,
    pub(super) fits: Fits,
}

/// The source of one of a lane's values.
#[inline]
pub(crate) fn value_source(origins: &Origins, warp: u32, slots: &[Slot], matrix: &Matrix, value: usize) -> Source {
    let bits = matrix.ty.bits() as usize;
    let register = origins.register(warp, slots[value * bits / 32]);
    let (source, known_bits) = register.number((value * bits % 32) as u8, bits.min(32) as u8);
    source.marked(if usize::from(known_bits) < bits && known_bits <= 8 { Marks::NARROW } else { Marks::NONE })
}

/// The origin of each element of a matrix, row by row.
pub(crate) fn element_origins(origins: &Origins, warp: u32, slots: &[Slot], matrix: &Matrix) -> Vec<Origin> {
    let sources: SmallVec<[_; 8]> =
        (0..matrix.values()).map(|it| value_source(origins, warp, slots, matrix, it)).collect();
    matrix.holders.iter().map(|&(lane, value)| origins.get(sources[value], lane)).collect()
}

/// A hash that is the same for all lists whose entries differ from their first in the same way.
#[inline]
fn pattern(entries: impl Iterator<Item = Option<i64>>, first: i64) -> u64 {
    let mut hash = 0u64;
    for (index, entry) in entries.enumerate() {
        let offset = entry.map_or(1 << 62, |entry| entry - first) as u64;
        hash = hash
            .rotate_left(1)
            .wrapping_add(offset.wrapping_add(1).wrapping_mul(HASH_FACTORS[index % HASH_FACTORS.len()]));
    }
    hash
}

/// The same kind of hash as [`pattern`], for the commonest list.
#[inline]
fn pattern_of_table(table: &Table, first: i64) -> u64 {
    let mut hash = 0u64;
    for (origin, factor) in table.origins.iter().zip(&HASH_FACTORS) {
        let offset = origin.position().map_or(HASH_FACTORS[LANES], |position| (position - first) as u64);
        hash = hash.wrapping_add(offset.wrapping_mul(*factor));
    }
    hash
}

impl Operand {
    pub(super) fn points(&self, matrix: &Matrix) -> Points {
        let blank = || Points { columns: matrix.columns, points: vec![0; matrix.holders.len()] };
        self.tile.as_ref().map_or_else(blank, |tile| tile.points(self.base))
    }

    /// Whether it has a tile whose k rises from slot to slot.
    pub(super) fn has_sorted_k(&self) -> bool {
        self.tile.as_ref().is_some_and(|tile| present(&tile.slots, tile.k_half).is_sorted())
    }

    /// The coordinate of a slot on the declared axis of k.
    pub(super) fn k(&self, slot: usize) -> Option<i64> {
        let tile = self.tile.as_ref()?;
        Some(self.k_axis?.of(halves(self.base)[tile.k_half] + tile.k(slot)?))
    }
}

impl KnownTile {
    fn new(points: &Points, shapes: &Shapes) -> Self {
        let tile = Tile::new(points);
        let start = halves(points.first())[tile.k_half];
        let k_axis = shapes.find(start).filter(|_| tile.is_nested()).and_then(|shape| {
            let axes = |parts| shape.differing(start, present(parts, tile.k_half).map(|offset| start + offset));
            let axis = shape.only(axes(&tile.slots)).filter(|axis| axis.bit & axes(&tile.rows) == 0)?;
            (tile.slot_spacing.gap == axis.stride).then_some(axis)
        });
        // The edge of a narrow matrix can look like a twisted tile of a wider one. Its declared axes tell them apart.
        let is_twisted = k_axis.is_none() && tile.is_twisted();
        Self {
            is_flawed: tile.nesting == Nesting::Jagged || is_twisted || tile.is_swizzled(),
            tile: Arc::new(tile),
            k_axis,
        }
    }
}

impl OperandReader {
    /// Forgets the operands, whose sources may be given other meanings.
    pub(super) fn forget_recent(&mut self) {
        self.recent.clear();
    }

    pub(super) fn forget_tiles(&mut self) {
        *self = Self { fits: std::mem::take(&mut self.fits), ..Self::default() };
    }

    /// The operand that has last been [read](Self::read) from these registers.
    #[inline]
    pub(super) fn operand(&self, side: usize, slots: &[Slot]) -> &Operand {
        &self.recent[slots[0].0 as usize % RECENT][side].as_ref().expect("the operand has been read").operand
    }

    #[inline(always)]
    pub(super) fn read(&mut self, known: Known, (pc, warp, side): (Pc, u32, usize), matrix: &Matrix, slots: &[Slot]) {
        let is_recent = |recent: &RecentOperand| {
            recent.form == std::ptr::from_ref(matrix).addr()
                && recent.versions.iter().zip(slots).all(|(&version, &slot)| version == known.0.version(warp, slot))
        };
        if !self
            .recent
            .get(slots[0].0 as usize % RECENT)
            .is_some_and(|sides| sides[side].as_ref().is_some_and(is_recent))
        {
            self.read_anew(known, (pc, warp, side), matrix, slots);
        }
    }

    fn read_anew(&mut self, known: Known, (pc, warp, side): (Pc, u32, usize), matrix: &Matrix, slots: &[Slot]) {
        let (origins, values, _) = known;
        let preferred = self.preferred.get(&(pc, side)).copied();
        let mut operand = self.read_fields(known, warp, matrix, slots, preferred).unwrap_or_else(|| {
            let all = element_origins(origins, warp, slots, matrix);
            let preferred = preferred.or_else(|| {
                let choice = preferred_part(origins, values, &all)?;
                Some(*self.preferred.entry((pc, side)).or_insert(choice))
            });
            self.read_origins(known, matrix, &all, preferred)
        });
        let first = value_source(origins, warp, slots, matrix, 0);
        let load = values.load(origins, first, allocation_of(halves(operand.base)[0]));
        operand.load = load.or(origins.register(warp, slots[0]).packed_by);
        let mut versions = SmallVec::new();
        for &slot in slots {
            versions.push(origins.version(warp, slot));
        }
        if self.recent.is_empty() {
            self.recent.resize_with(RECENT, Default::default);
        }
        self.recent[slots[0].0 as usize % RECENT][side] =
            Some(RecentOperand { form: std::ptr::from_ref(matrix).addr(), versions, operand });
    }

    /// Reads an operand without a look at each lane, if its values are elements or whole registers of results.
    #[inline]
    fn read_fields(
        &mut self,
        (origins, values, shapes): Known,
        warp: u32,
        matrix: &Matrix,
        slots: &[Slot],
        preferred: Option<(usize, Marks)>,
    ) -> Option<Operand> {
        let source_of =
            |value| values.part_source(origins, value_source(origins, warp, slots, matrix, value), preferred);
        let first = source_of(0)?;
        let base = Some(values.point(origins.get(first, 0))).filter(|&base| base != 0)?;
        let mut hasher = FxBuildHasher.build_hasher();
        hasher.write_usize(std::ptr::from_ref(matrix).addr());
        let mut last = Source::NONE;
        for (position, &slot) in slots.iter().enumerate() {
            for field in origins.register(warp, slot).fields() {
                let source = values.part_source(origins, field.source, preferred)?;
                let is_new = (source.index, source.kind) != (last.index, last.kind);
                match origins.table(source) {
                    Some(table) if !table.has_only_elements => return None,
                    Some(table) if is_new => {
                        hasher.write_u64(pattern_of_table(table, base as i64));
                        table.marks.hash(&mut hasher);
                    }
                    None if source.kind == SourceKind::Result && is_new => {
                        let sum = &values.sums[source.index];
                        for (side, count) in [sum.matrix.rows, sum.matrix.columns].into_iter().enumerate() {
                            hasher.write_u64(pattern(
                                (0..count).map(|it| sum.frame().line(side, it)),
                                halves(base)[side],
                            ));
                        }
                    }
                    _ => {}
                }
                let kinds = [field.source.kind as u8, source.kind as u8];
                let place =
                    [position as u8, field.start, field.width, source.part, kinds[0], kinds[1], is_new.into(), 0];
                (u64::from_le_bytes(place), source.marks).hash(&mut hasher);
                last = source;
            }
        }
        let key = tile_key(hasher, base, shapes);
        let (known, marks) = match self.by_registers.get(&key) {
            Some(known) => known.clone(),
            None => {
                let sources: SmallVec<[Source; 16]> = (0..matrix.values()).map(source_of).collect::<Option<_>>()?;
                let marks = sources.iter().fold(Marks::NONE, |marks, &source| marks | origins.marks(source));
                if marks.suspicion() > 0 {
                    return None;
                }
                let points =
                    matrix.holders.iter().map(|&(lane, value)| values.point(origins.get(sources[value], lane)));
                // Other registers may have given the same offsets, and steps are compared by their tiles' addresses.
                let known =
                    self.known_tile(shapes, &one_family(Points { columns: matrix.columns, points: points.collect() }));
                self.by_registers.entry(key).or_insert((known, marks)).clone()
            }
        };
        Some(Operand { sum: (first.kind == SourceKind::Result).then_some(first.index), ..operand(known, base, marks) })
    }

    fn read_origins(
        &mut self,
        (origins, values, shapes): Known,
        matrix: &Matrix,
        all: &[Origin],
        preferred: Option<(usize, Marks)>,
    ) -> Operand {
        let mut marks = Marks::NONE;
        let mut sum = None;
        let mut points = Vec::with_capacity(all.len());
        for &origin in all {
            let origin = values.part(origins, origin, preferred);
            let point = values.point(origin);
            marks |= origin.marks();
            if let Place::Result { index, .. } = origin.place()
                && point != 0
            {
                sum.get_or_insert(index);
            }
            points.push(point);
        }
        let row_suspicion = |row: &[Origin]| row.iter().map(|origin| origin.marks().suspicion()).max().unwrap_or(0);
        let suspicions = (marks.suspicion() > 0).then(|| all.chunks(matrix.columns).map(row_suspicion).collect());
        let mut operand =
            self.of_points(shapes, &one_family(Points { columns: matrix.columns, points }), marks.without_suspicion());
        if all.iter().all(|origin| origin.is_none()) {
            operand.reason = Some(Reason::Constant);
        }
        Operand { sum: sum.filter(|_| halves(operand.base)[1] != 0), suspicions, ..operand }
    }

    /// The operand that has these points, which are of one family.
    pub(super) fn of_points(&mut self, shapes: &Shapes, points: &Points, marks: Marks) -> Operand {
        let base = points.first();
        if base == 0 {
            return Operand { marks, reason: Some(Reason::Derived), ..Operand::default() };
        }
        operand(self.known_tile(shapes, points), base, marks)
    }

    fn known_tile(&mut self, shapes: &Shapes, points: &Points) -> KnownTile {
        let base = points.first();
        let mut hasher = FxBuildHasher.build_hasher();
        hasher.write_usize(points.columns);
        for (half, first) in halves(base).into_iter().enumerate().filter(|(_, first)| *first != 0) {
            hasher.write_u64(pattern(points.points.iter().map(|&it| (it != 0).then(|| halves(it)[half])), first));
        }
        if self.tiles.len() + self.by_registers.len() >= MAX_TILES {
            self.tiles.clear();
            self.by_registers.clear();
        }
        let known = self.tiles.entry(tile_key(hasher, base, shapes)).or_insert_with(|| {
            let known = KnownTile::new(points, shapes);
            if !known.tile.has_results {
                known.tile.fit().add_to(&mut self.fits, family_of(base)[0]);
            }
            known
        });
        known.clone()
    }
}

/// Finishes the hash of a tile with the allocations and the tensors that it lies in.
#[inline]
fn tile_key(mut hasher: impl Hasher, base: Point, shapes: &Shapes) -> u64 {
    for position in halves(base) {
        hasher.write_usize(allocation_of(position) << 16 | shapes.index_of(position).map_or(0, |index| index + 1));
    }
    hasher.finish()
}

fn operand(KnownTile { tile, k_axis, is_flawed }: KnownTile, base: Point, marks: Marks) -> Operand {
    // What stands for a whole row or column of a computed matrix is a scale or an offset of that matrix.
    let is_vector = tile.slot_spacing.is_broadcast() || tile.row_spacing.is_broadcast() && !tile.has_results;
    if is_vector && marks.has(Marks::ALTERED) && tile.is_nested() {
        return Operand { marks, reason: Some(Reason::Derived), ..Operand::default() };
    }
    Operand { tile: Some(tile), base, marks, k_axis, is_flawed, ..Operand::default() }
}

/// Drops the points that are of another family than the first.
fn one_family(mut points: Points) -> Points {
    let family = family_of(points.first());
    for point in points.points.iter_mut().filter(|point| family_of(**point) != family) {
        *point = 0;
    }
    points
}

/// Among the parts of blends, the allocation with the most different elements. The others are scales and offsets.
fn preferred_part(origins: &Origins, values: &Values, all: &[Origin]) -> Option<(usize, Marks)> {
    let mut positions = BTreeMap::<usize, (Vec<i64>, bool)>::new();
    for &origin in all.iter().filter(|origin| matches!(origin.place(), Place::Computed { .. })) {
        let mut seen = SmallVec::<[usize; 4]>::new();
        for part in values.parts(origins, origin) {
            let Some(position) = part.position().filter(|&it| !seen.contains(&allocation_of(it))) else { continue };
            seen.push(allocation_of(position));
            let (list, is_narrow) = positions.entry(allocation_of(position)).or_default();
            list.push(position);
            *is_narrow |= part.marks().has(Marks::NARROW);
        }
    }
    let mut ranks: Vec<_> = positions
        .into_iter()
        .map(|(allocation, (list, is_narrow))| {
            ((Spacing::of(list.into_iter()).distinct, is_narrow), Reverse(allocation))
        })
        .collect();
    ranks.sort_unstable();
    let (rank, Reverse(allocation)) = ranks.pop()?;
    let is_tied = ranks.last().is_some_and(|second| second.0 == rank) || rank.0 < LANES && !ranks.is_empty();
    Some((allocation, if is_tied { Marks::BLENDED } else { Marks::NONE }))
}
