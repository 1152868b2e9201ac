//! What all blocks have stored in each tensor: which products, at which coordinates, over which k.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use lanescope_isa::Pc;
use rustc_hash::FxHashMap;

use super::Survey;
use super::stores::{Exit, Tile};
use super::verdicts::{Breach, Charge, Verdicts};
use crate::origins::{Atlas, Axis, Form, Marks, Origin, Point, Ranges};
use crate::{Finding, Kind};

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
    /// With B's k less A's.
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
    pub(super) exit: Exit,
    pub(super) mma: Pc,
}

/// A line of results, with all else that tells its product from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Line {
    tensor: usize,
    side: usize,
    line: Origin,
    /// The other side's line, less the axes that vary within a tile.
    context: (u64, i64),
}

/// Where a line went.
#[derive(Clone, Copy, Debug)]
struct Spot {
    place: Point,
    axis: Axis,
    blank: u64,
    exit: Exit,
    mma: Pc,
    load: Option<Pc>,
    /// Its position among the lines of its `mma`.
    index: usize,
}

#[derive(Default)]
pub(super) struct Outputs {
    pub(super) products: Vec<Stored>,
    spots: FxHashMap<Line, Spot>,
}

impl Relation {
    fn new(own: Axis, line: Point, to: i64) -> Self {
        let value = own.of(line);
        let divisors = [to / (value + 1) + 1, if value == 0 { i64::MAX } else { to / value }];
        Self { values: [value; 2], offsets: [value - to; 2], divisors, wraps: to % own.extent as i64 == value }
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
    fn see(&mut self, atlas: &Atlas, line: Origin, place: Point) {
        let pairs = atlas.axes(line.0.into()).flat_map(|own| atlas.axes(place).map(move |axis| (own, axis)));
        self.join(pairs.map(|(own, axis)| Relation::new(own, line.0.into(), axis.of(place))));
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
    pub(super) fn ks(&self, term: usize) -> BTreeMap<Option<Vec<[i64; 2]>>, (Option<&Ranges>, u64)> {
        let mut all = BTreeMap::new();
        for (elements, ks) in self.tiles.values() {
            let key = ks[term].as_ref().map(|k| k.pieces().iter().map(|piece| [piece.start, piece.end]).collect());
            all.entry(key).or_insert((ks[term].as_ref(), 0)).1 += elements;
        }
        all
    }
}

impl Outputs {
    /// `layout` has the first place of each row and each column, and the axes that follow each, if those are apart.
    pub(super) fn add(
        &mut self,
        survey: &Survey,
        tile: &Tile,
        layout: Option<([Vec<Point>; 2], [Point; 2])>,
        verdicts: &mut Verdicts,
    ) {
        let (atlas, terms) = (&survey.atlas, &tile.sum.terms);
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
                    term.frame.line(side, index).into_iter().for_each(|line| roles[side].see(atlas, line, place));
                }
                roles[2 + side].see(atlas, term.frame.keys[side], first);
            }
        }
        for side in (0..2).filter(|_| !tile.is_free()) {
            self.place_lines(survey, tile, side, (&places[side], axes[side]), verdicts);
        }
    }

    fn place_lines(
        &mut self,
        survey: &Survey,
        tile: &Tile,
        side: usize,
        (places, axes): (&[Point], Point),
        verdicts: &mut Verdicts,
    ) {
        let (atlas, frame) = (&survey.atlas, tile.sum.frame());
        let mut axes = atlas.axes_in(tile.places.example(), axes);
        let (Some(axis), None, false) = (axes.next(), axes.next(), frame.form.is_loose) else { return };
        let other = (0..LINES).find_map(|index| frame.line(1 - side, index));
        let Some(other) = other.map(|line| line.0 & !frame.spreads[1 - side]) else { return };
        let blank = frame.form.factors[side].blank();
        for (index, &place) in places.iter().enumerate().filter(|(_, place)| **place != 0) {
            let Some(line) = frame.line(side, index) else { continue };
            // A longer axis has room for copies.
            if atlas.axes_in(line.0.into(), (!blank).into()).any(|own| own.extent == axis.extent) {
                let spot = Spot { place, axis, blank, exit: tile.exit, mma: frame.pc, load: frame.loads[side], index };
                self.place(
                    survey,
                    Line { tensor: tile.tensor, side, line, context: (other, frame.offset) },
                    spot,
                    verdicts,
                );
            }
        }
    }

    fn place(&mut self, survey: &Survey, line: Line, spot: Spot, verdicts: &mut Verdicts) {
        let known = *self.spots.entry(line).or_insert(spot);
        if known.axis != spot.axis || (known.place ^ spot.place) & spot.axis.mask != 0 {
            let key = spot.exit.key(survey, Breach::Repeated, line.tensor);
            verdicts.convict(key, || two_places(survey, line, [known, spot]));
        }
    }

    pub(super) fn absorb(&mut self, block: Self, survey: &Survey, verdicts: &mut Verdicts) {
        block.spots.into_iter().for_each(|(line, spot)| self.place(survey, line, spot, verdicts));
        for new in block.products {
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

/// The most lines that an operand has.
const LINES: usize = 32;

fn two_places(survey: &Survey, Line { tensor, side, line, .. }: Line, spots: [Spot; 2]) -> Charge {
    let (atlas, program, [first, second]) = (&survey.atlas, survey.grid.program, spots);
    let (name, line) = (&atlas.charts[tensor].tensor.name, atlas.name(&[line.0.into()], first.blank.into()));
    let [a, b] = spots.map(|spot| atlas.name(&[spot.place], atlas.widen(spot.place, !spot.axis.mask)));
    let mut finding =
        Finding::new(Kind::WrongFragment, format!("the results of {line} are stored in two places of `{name}`"));
    let (operand, mut further) = (super::findings::OPERANDS[side], vec![(second.mma, "computed here".to_owned())]);
    let noun = ["row", "column"][side];
    let origin = |spot: Spot| format!("{noun} {} of an mma in {}", spot.index, survey.grid.block_name(spot.exit.block));
    finding
        .notes
        .extend([(a, first), (b, second)].map(|(place, spot)| format!("{place} gets them from {}", origin(spot))));
    further.extend(second.load.map(|pc| (pc, format!("operand {operand} is loaded here"))));
    let is_ldmatrix = second.load.is_some_and(|pc| matches!(program[pc].op, lanescope_isa::op::Op::LoadMatrix(..)));
    finding.help = Some(match (first.exit.block == second.exit.block, first.index == second.index) {
        (true, false) if is_ldmatrix => format!(
            "the ldmatrix's row addresses are misordered: {noun}s {} and {} of operand {operand} have the same address",
            first.index, second.index
        ),
        (true, false) => format!("{noun}s {} and {} of operand {operand} are loaded from the same place", first.index, second.index),
        (true, true) => "the epilogue's map is wrong, or two tiles load the same operand: give the load and the store the same offsets".into(),
        (false, _) => "two blocks compute the same results: give the load and the store the same offset for the block".into(),
    });
    second.exit.charge(survey, finding, further, second.load.into_iter().collect())
}
