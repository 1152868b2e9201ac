//! What all blocks have stored in each tensor: which products, at which coordinates, over which k.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use lanescope_isa::Pc;
use rustc_hash::FxHashMap;

use super::FragmentContext;
use super::lines::Lines;
use super::rulings::Rulings;
use super::stores::{StoreSite, Tile};
use crate::checks::fragments::origins::{Form, Marks, Origin, Point, Ranges, TensorTable, halves};

/// The most different formulas that are kept apart.
const MAX_PRODUCTS: usize = 64;

/// How a coordinate of a factor has followed one of the destination, in all results so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relation {
    /// The least and the most of the factor's, and of that less the destination's.
    pub(super) values: [i64; 2],
    pub(super) offsets: [i64; 2],
    /// The divisors of the destination's that give the factor's.
    pub(super) divisors: [i64; 2],
    /// Whether it is the destination's modulo the factor's extent.
    pub(super) wraps: bool,
}

/// The relations of one tensor's lines.
#[derive(Clone, Debug, Default)]
pub(super) struct Role {
    /// The axes that vary within a tile.
    pub(super) spread: u64,
    /// For each axis of the tensor, each of the destination's.
    pub(super) relations: Vec<Relation>,
}

/// One sum of products in one tensor.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub(super) tensor: usize,
    /// The terms, with B's k less A's.
    pub(super) terms: Vec<(Form, i64)>,
    /// For each term: the lines of its rows and of its columns, and the keys of its two factors.
    pub(super) roles: Vec<[Role; 4]>,
    /// The axes of the tensor that follow the results' rows, and their columns.
    pub(super) axes: [Point; 2],
    /// Whether the results are in an order that coordinates do not tell.
    pub(super) is_irregular: bool,
    pub(super) is_altered: bool,
    /// By the first element of each tile: how many it has, and the k of each term.
    pub(super) tiles: FxHashMap<Point, (u64, Vec<Option<Ranges>>)>,
    pub(super) exit: StoreSite,
    pub(super) mma: Pc,
}

#[derive(Default)]
pub(super) struct Outputs {
    pub(super) products: Vec<Stored>,
    lines: Lines,
}

impl Relation {
    /// The relation before any result.
    const OPEN: Self =
        Self { values: [i64::MAX, i64::MIN], offsets: [i64::MAX, i64::MIN], divisors: [0, i64::MAX], wraps: true };

    /// A coordinate has this `value` where the destination's is `to`. It divides only if that changes something.
    #[inline]
    fn see(&mut self, value: i64, extent: u64, to: i64) {
        let [least, most] = self.divisors;
        let divisors = [
            if least.saturating_mul(value + 1) > to { least } else { to / (value + 1) + 1 },
            if most.saturating_mul(value) <= to { most } else { to / value },
        ];
        let wraps = self.wraps && (to == value || to % extent as i64 == value);
        *self = self.join(Self { values: [value; 2], offsets: [value - to; 2], divisors, wraps });
    }

    fn join(self, other: Self) -> Self {
        let hull = |a: [i64; 2], b: [i64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        Self {
            values: hull(self.values, other.values),
            offsets: hull(self.offsets, other.offsets),
            divisors: [self.divisors[0].max(other.divisors[0]), self.divisors[1].min(other.divisors[1])],
            wraps: self.wraps && other.wraps,
        }
    }
}

impl Role {
    fn see(&mut self, tensor_table: &TensorTable, line: Origin, place: Point) {
        let (Some(own), Some(other)) = (tensor_table.info(line), tensor_table.info(halves(place)[0])) else { return };
        if self.relations.is_empty() {
            self.relations = vec![Relation::OPEN; own.axes.len() * other.axes.len()];
        }
        for (own, relations) in own.axes.iter().zip(self.relations.chunks_mut(other.axes.len().max(1))) {
            let value = own.of(line.0.into());
            relations.iter_mut().zip(&other.axes).for_each(|(it, axis)| it.see(value, own.extent, axis.of(place)));
        }
    }

    fn join(&mut self, relations: impl Iterator<Item = Relation>) {
        match self.relations.is_empty() {
            true => self.relations.extend(relations),
            false => self.relations.iter_mut().zip(relations).for_each(|(own, other)| *own = own.join(other)),
        }
    }
}

impl Stored {
    fn cover(&mut self, first: Point, (elements, ks): (u64, Vec<Option<Ranges>>)) {
        match self.tiles.entry(first) {
            // The parts of a split k meet here.
            Entry::Occupied(mut known) => {
                let known = known.get_mut();
                known.0 = known.0.max(elements);
                known
                    .1
                    .iter_mut()
                    .zip(ks)
                    .for_each(|(own, new)| *own = own.as_ref().zip(new).and_then(|(own, new)| own.union(&new)));
            }
            Entry::Vacant(entry) => _ = entry.insert((elements, ks)),
        }
    }

    /// For each k that some tiles of a term have: how many elements have it.
    pub(super) fn ks(&self, term: usize) -> BTreeMap<Option<&Ranges>, u64> {
        let mut all = BTreeMap::new();
        self.tiles.values().for_each(|(elements, ks)| *all.entry(ks[term].as_ref()).or_default() += elements);
        all
    }
}

impl Outputs {
    /// `layout` has the first place of each row and each column, and the axes that follow each, if those are apart.
    pub(super) fn add(
        &mut self,
        context: &FragmentContext,
        tile: &Tile,
        layout: Option<([Vec<Point>; 2], [Point; 2])>,
        rulings: &mut Rulings,
    ) {
        let (tensor_table, terms) = (&context.tensor_table, &tile.sum.terms);
        let is_same = |stored: &Stored| {
            (stored.tensor, stored.terms.len()) == (tile.tensor, terms.len())
                && stored
                    .terms
                    .iter()
                    .zip(terms)
                    .all(|(own, term)| own.0 == term.frame.form && own.1 == term.frame.shift())
        };
        let position = self.products.iter().position(is_same).unwrap_or(self.products.len());
        if position == self.products.len() && position < MAX_PRODUCTS {
            self.products.push(Stored {
                tensor: tile.tensor,
                terms: terms.iter().map(|term| (term.frame.form.clone(), term.frame.shift())).collect(),
                roles: vec![Default::default(); terms.len()],
                axes: [0; 2],
                is_irregular: false,
                is_altered: false,
                tiles: FxHashMap::default(),
                exit: tile.exit,
                mma: tile.sum.pc,
            });
        }
        let Some(stored) = self.products.get_mut(position) else { return };
        let (first, ks) = (tile.places.known().min().unwrap_or(0), terms.iter().map(|term| term.k.clone()));
        stored.cover(first, (tile.places.known().count() as u64, ks.collect()));
        stored.is_altered |= tile.marks.has(Marks::ALTERED);
        stored.is_irregular |= layout.is_none();
        let Some((places, axes)) = layout else { return };
        for (term, roles) in terms.iter().zip(&mut stored.roles) {
            for side in 0..2 {
                stored.axes[side] |= axes[side];
                roles[side].spread |= term.frame.spreads[side];
                for (index, &place) in places[side].iter().enumerate().filter(|(_, place)| **place != 0) {
                    term.frame
                        .line(side, index)
                        .into_iter()
                        .for_each(|line| roles[side].see(tensor_table, line, place));
                }
                roles[2 + side].see(tensor_table, term.frame.keys[side], first);
            }
        }
        for side in (0..2).filter(|_| !tile.is_free()) {
            self.lines.add(context, tile, side, (&places[side], axes[side]), rulings);
        }
    }

    pub(super) fn absorb(&mut self, cluster: Self, context: &FragmentContext, rulings: &mut Rulings) {
        self.lines.absorb(cluster.lines, context, rulings);
        for new in cluster.products {
            let count = self.products.len();
            match self.products.iter_mut().find(|known| known.tensor == new.tensor && known.terms == new.terms) {
                Some(known) => {
                    for (own, other) in known.roles.iter_mut().flatten().zip(new.roles.into_iter().flatten()) {
                        own.spread |= other.spread;
                        own.join(other.relations.into_iter());
                    }
                    known.axes = [0, 1].map(|side| known.axes[side] | new.axes[side]);
                    known.is_irregular |= new.is_irregular;
                    known.is_altered |= new.is_altered;
                    new.tiles.into_iter().for_each(|(first, tile)| known.cover(first, tile));
                }
                None if count < MAX_PRODUCTS => self.products.push(new),
                None => {}
            }
        }
    }
}
