//! What all clusters have stored in each tensor: which products, at which coordinates, over which k.
//!
//! While the kernel runs, each tile of results is only noted. Afterwards every allocation has a shape, declared or
//! fitted, and the tiles are read in its coordinates.

mod form;
mod formula;
mod intent;
mod lines;
mod ranges;
mod relation;

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_isa::Pc;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::form::Form;
pub(super) use self::formula::computed;
pub(super) use self::intent::Intent;
use self::lines::Lines;
pub(super) use self::ranges::Ranges;
use self::relation::Role;
use super::FragmentContext;
use super::rulings::Rulings;
use super::shapes::{Axes, Shapes};
use super::stores::StoreSite;
use super::sums::FinishedTerm;
use super::tile::{ABSENT, Nesting, Tile, present};
use crate::shadow::origins::{Marks, Position};
use crate::workers::Workers;

/// The most tiles that are noted. With more, the report has no formulas, and the tiles are not compared with each other.
const MAX_TILES: usize = 1 << 20;
/// The most different formulas that are kept apart.
const MAX_PRODUCTS: usize = 64;
/// So many tiles are read at a time.
const BATCH_TILES: usize = 1 << 13;
/// The fewest tiles that are worth a host thread.
const TILES_PER_THREAD: usize = 512;

/// The results of one sum in one allocation.
pub(super) struct StoredTile {
    pub(super) terms: SmallVec<[FinishedTerm; 1]>,
    /// The places of the results, as offsets from `base`.
    pub(super) tile: Arc<Tile>,
    pub(super) base: Position,
    pub(super) marks: Marks,
    pub(super) exit: StoreSite,
    pub(super) mma: Pc,
}

#[derive(Default)]
pub(super) struct Outputs {
    tiles: Vec<StoredTile>,
    pub(super) is_incomplete: bool,
    /// The allocations in which loaded indices say where a cluster starts. Two clusters may get the same index.
    pub(super) indexed: FxHashSet<usize>,
}

/// The k of each term of a sum, where it is known.
type TermKs = SmallVec<[Option<Ranges>; 1]>;

/// A stored tile in the coordinates of its tensor.
struct Reading {
    /// The index of the tensor's shape.
    tensor: usize,
    /// The axes of the tensor that follow the tile's rows, and its columns.
    axes: [Axes; 2],
    terms: SmallVec<[Form; 1]>,
    ks: TermKs,
}

/// One sum of products in one tensor.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    /// The index of the tensor's shape.
    tensor: usize,
    terms: Vec<Form>,
    /// For each term: the lines of its rows and of its columns, and where the k of its two factors start.
    roles: Vec<[Role; 4]>,
    /// The axes of the tensor that follow the results' rows, and their columns.
    axes: [Axes; 2],
    /// Whether the results are in an order that coordinates do not tell.
    is_irregular: bool,
    is_altered: bool,
    /// By the first element of each tile: how many it has, and the k of each term.
    tiles: FxHashMap<Position, (u64, TermKs)>,
    exit: StoreSite,
    mma: Pc,
}

impl StoredTile {
    /// The index and the first place of each row of results, or of each column.
    fn places(&self, side: usize) -> impl Iterator<Item = (usize, Position)> + Clone {
        let parts = if side == 0 { &self.tile.rows[..] } else { &self.tile.slots };
        parts
            .iter()
            .enumerate()
            .filter(|(_, part)| **part != ABSENT)
            .map(|(index, &part)| (index, self.base + part as i64))
    }
}

impl Stored {
    /// For each k that some tiles of a term have: how many elements have it.
    fn ks(&self, term: usize) -> BTreeMap<Option<&Ranges>, u64> {
        let mut all = BTreeMap::new();
        for (elements, ks) in self.tiles.values() {
            *all.entry(ks[term].as_ref()).or_default() += elements;
        }
        all
    }

    fn add(&mut self, shapes: &Shapes, stored: &StoredTile, Reading { ks, axes, .. }: &Reading) {
        let tile = &stored.tile;
        let lowest =
            stored.base + [&tile.rows[..], &tile.slots].map(|it| present(it, 0).min().unwrap_or(0)).iter().sum::<i64>();
        let (elements, known) = self.tiles.entry(lowest).or_insert_with(|| (0, ks.clone()));
        *elements = (tile.count as u64).max(*elements);
        // The parts of a split k meet here.
        for (own, new) in known.iter_mut().zip(ks) {
            *own = own.as_ref().zip(new.as_ref()).and_then(|(own, new)| own.union(new));
        }
        self.is_altered |= stored.marks.has(Marks::ALTERED);
        self.is_irregular |= tile.nesting == Nesting::Jagged || axes[0] & axes[1] != 0;
        let destination = &shapes.0[self.tensor];
        for ((frame, _), roles) in stored.terms.iter().zip(&mut self.roles) {
            for (side, factor) in frame.factors.iter().enumerate() {
                self.axes[side] |= axes[side];
                let Some(factor) = factor else { continue };
                roles[side].see(
                    shapes,
                    destination,
                    stored.places(side).filter_map(|(index, place)| Some((factor.line(index)?, place))),
                );
                roles[2 + side].see(shapes, destination, [(factor.k_start(), stored.base)].into_iter());
            }
        }
    }
}

impl Outputs {
    pub(super) fn add(&mut self, tile: StoredTile) {
        self.absorb(Self { tiles: vec![tile], ..Self::default() });
    }

    pub(super) fn absorb(&mut self, mut cluster: Self) {
        self.indexed.extend(cluster.indexed);
        self.tiles.append(&mut cluster.tiles);
        self.is_incomplete |= cluster.is_incomplete || self.tiles.len() > MAX_TILES;
        if self.is_incomplete {
            self.tiles = Vec::new();
        }
    }

    /// Reads the tiles in the coordinates of these shapes, and judges where their lines have gone. `is_partly_unread`
    /// says of a position whether much of its allocation was never read.
    pub(super) fn products(
        mut self,
        context: &FragmentContext,
        workers: Workers,
        shapes: &Shapes,
        is_partly_unread: impl Fn(Position) -> bool,
        rulings: &mut Rulings,
    ) -> Vec<Stored> {
        self.tiles.sort_by_key(|tile| tile.exit.cluster);
        let mut products = Vec::new();
        let mut lines = Lines::new(context, shapes, &self.indexed);
        for batch in self.tiles.chunks(BATCH_TILES) {
            let workers = workers.for_items(batch.len(), TILES_PER_THREAD);
            let readings = workers.map(batch, |stored| Reading::of(shapes, stored));
            let tiles =
                || batch.iter().zip(&readings).filter_map(|(stored, reading)| Some((stored, reading.as_ref()?)));
            let judge_lines = || {
                for (stored, reading) in tiles() {
                    lines.add(stored, &reading.terms[0], (reading.tensor, reading.axes), &is_partly_unread, rulings);
                }
            };
            let find_formulas = || {
                // A formula that leaves out some of what went into a result would be wrong.
                for (stored, reading) in tiles().filter(|(stored, _)| !stored.marks.has(Marks::BLENDED | Marks::MIXED))
                {
                    if let Some(product) = reading.product_among(&mut products, stored) {
                        product.add(shapes, stored, reading);
                    }
                }
            };
            workers.both(judge_lines, find_formulas);
        }
        workers.for_items(self.tiles.len(), TILES_PER_THREAD).discard(self.tiles);
        products
    }
}

impl Reading {
    fn of(shapes: &Shapes, stored: &StoredTile) -> Option<Self> {
        let tensor = shapes.index_of(stored.base)?;
        let axes = [0, 1].map(|side| shapes.0[tensor].differing(stored.base, stored.places(side).map(|it| it.1)));
        let counted = [0, 1].map(|side| stored.places(side).map(|(index, _)| 1 << index).sum());
        let (terms, ks) =
            stored.terms.iter().map(|(frame, runs)| Form::new(shapes, frame, runs.as_deref(), counted)).unzip();
        Some(Self { tensor, axes, terms, ks })
    }

    /// The product that the tile belongs to. A new one is added, if there is room.
    fn product_among<'a>(&self, products: &'a mut Vec<Stored>, stored: &StoredTile) -> Option<&'a mut Stored> {
        let known = products.iter().position(|known| known.tensor == self.tensor && known.terms == self.terms[..]);
        let position = known.unwrap_or(products.len());
        if known.is_none() && position < MAX_PRODUCTS {
            products.push(Stored {
                tensor: self.tensor,
                roles: vec![Default::default(); self.terms.len()],
                terms: self.terms.to_vec(),
                axes: [0; 2],
                is_irregular: false,
                is_altered: false,
                tiles: FxHashMap::default(),
                exit: stored.exit,
                mma: stored.mma,
            });
        }
        products.get_mut(position)
    }
}
