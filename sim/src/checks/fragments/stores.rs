//! Where the results of each accumulator go in global memory.

use std::sync::Arc;

use lanescope_isa::{LANES, Matrix, Pc};
use lanescope_layout::atom::SwizzleMode;
use rustc_hash::FxHashMap;

use super::diagnosis::{orders, register_row};
use super::outputs::StoredTile;
use super::points::{Point, Points};
use super::rulings::{Key, PendingFinding, Violation};
use super::shapes::Shapes;
use super::sums::{Frame, Sum};
use super::tile::{ABSENT, Nesting, Spacing, Tile};
use super::{FragmentContext, Fragments, exhibits};
use crate::detail::{MmaOperand, RegisterTable, Role, RowTitle, StoreSymptom, TensorStoreFix, WrongStore};
use crate::events::{MemoryAccess, Site};
use crate::report::exhibits::Product as Picture;
use crate::report::finding_locations;
use crate::shadow::AccessBytes;
use crate::shadow::origins::{Marks, Origin, Origins, Place, allocation_of, position_at};
use crate::{Detail, Finding};

/// The instructions that results last went through.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoreSite {
    pub(super) cluster: u64,
    pub(super) warp: u32,
    pub(super) store: Pc,
    /// If they were staged in shared memory: the load, and the store before it.
    pub(super) staging: Option<(Pc, Option<Pc>)>,
}

/// The results of one sum, as far as they have been stored in one allocation.
pub(super) struct OpenTile<'a> {
    index: u32,
    pub(super) sum: Sum<'a>,
    /// For each result, where it went first.
    pub(super) places: Points,
    /// A result that went to a second place, with that place.
    again: Option<(usize, Point)>,
    marks: Marks,
    pub(super) exit: StoreSite,
    stored_box: Option<StoredBox>,
}

enum StoreRepair {
    /// Value `i` of each lane belongs where value `order[i]` goes.
    Order(Vec<usize>),
    Swizzle(TensorStoreFix),
}

/// The box from which a tensor copy has stored results.
struct StoredBox {
    start: u32,
    swizzle: SwizzleMode,
    /// For each result, its address in shared memory.
    addresses: Vec<u32>,
}

#[derive(Default)]
pub(super) struct OpenTiles<'a> {
    tiles: Vec<OpenTile<'a>>,
    /// The positions of the tiles, by the sum's index and the allocation.
    positions: FxHashMap<(u32, usize), usize>,
}

impl OpenTile<'_> {
    fn picture(
        &self,
        context: &FragmentContext,
        names: &Shapes,
        fault: impl Fn(usize) -> Option<Option<Point>>,
    ) -> Option<Box<Picture>> {
        exhibits::stored(context, names, (self.sum.matrix, self.sum.frame()), (&self.places, self.exit), fault)
    }
}

impl StoredBox {
    /// The swizzle that the threads have written the box with, if that one would put these `places` in order.
    fn repair(&self, places: &Points, frame: &Frame) -> Option<(Points, TensorStoreFix)> {
        let period = 8 * self.swizzle.row_bytes();
        let past = self.start % period;
        let other_swizzle = |written: SwizzleMode| {
            (written, 0, TensorStoreFix::Swizzle { written: written.to_string(), map: self.swizzle.to_string() })
        };
        let misaligned = (self.swizzle, past / 128, TensorStoreFix::Alignment { past, period });
        [misaligned].into_iter().chain(SwizzleMode::ALL.map(other_swizzle)).find_map(|(written, base_offset, fix)| {
            let moved = |(&place, &address): (&Point, &u32)| {
                let bytes = i64::from(written.apply(address, base_offset)) - i64::from(self.swizzle.apply(address, 0));
                if place == 0 { 0 } else { place + Point::from(8 * bytes) }
            };
            let mended = Points {
                columns: places.columns,
                points: places.points.iter().zip(&self.addresses).map(moved).collect(),
            };
            let tile = Tile::new(&mended);
            (mended != *places && tile.is_plain() && follows_lines(&tile, frame)).then_some((mended, fix))
        })
    }
}

impl StoreSite {
    /// A finding at the store, or at the write to shared memory before it if that is `at_staging`.
    pub(super) fn pending_finding(
        self,
        context: &FragmentContext,
        detail: Detail,
        at_staging: bool,
        further: Vec<(Pc, Role)>,
    ) -> PendingFinding {
        let grid = context.grid;
        let load = self.staging.map(|staging| staging.0);
        let mut places = vec![(self.store, grid.warp_role(self.cluster, self.warp))];
        let writer = self.staging.and_then(|staging| staging.1);
        if let Some(pc) = writer {
            places.insert(usize::from(!at_staging), (pc, Role::StagingWrite));
        }
        let loads =
            further.iter().filter(|it| matches!(it.1, Role::OperandLoad { .. })).map(|it| it.0).chain(load).collect();
        let main = vec![places.remove(0)];
        let further = places.into_iter().chain(load.map(|pc| (pc, Role::StagingRead))).chain(further);
        let finding =
            Finding::in_language(grid.program.language, detail, finding_locations(grid.program, main, further));
        PendingFinding { finding, picture: None, cluster: self.cluster, loads, has_cause: false, is_tentative: false }
    }

    /// The key of a violation in a destination. It has no lines, since an epilogue has one map however many lines store it.
    pub(super) fn key(self, violation: Violation, place: Point) -> Key {
        Key { violation, lines: [None; 2], families: [Some([allocation_of(place as i64), 0]), None] }
    }
}

impl Frame {
    /// Whether its results may rightly go to several places: those of a symmetric product, or with marks that say so.
    pub(super) fn is_free(&self, marks: Marks) -> bool {
        let [a, b] = self.families();
        a.map(|it| it.0) == b.map(|it| it.0) || marks.has(Marks::GATHERED | Marks::BLENDED | Marks::MIXED)
    }
}

/// The places, if value `i` of each lane went where value `order[i]` goes.
fn reordered(matrix: &Matrix, places: &Points, order: &[usize]) -> Points {
    let points = matrix.holders.iter().map(|&(lane, value)| places.points[matrix.element(lane, order[value])]);
    Points { columns: matrix.columns, points: points.collect() }
}

/// Whether the rows and the columns of a destination come in the order of the lines that they are made of.
fn follows_lines(destination: &Tile, frame: &Frame) -> bool {
    [&destination.rows[..], &destination.slots].into_iter().enumerate().all(|(side, places)| {
        let known = places.iter().enumerate().filter(|(_, place)| **place != ABSENT);
        let mut pairs: Vec<_> = known.filter_map(|(index, &place)| Some((frame.line(side, index)?, place))).collect();
        pairs.sort_unstable();
        pairs.is_sorted_by_key(|pair| pair.1)
    })
}

impl<'a> Fragments<'a> {
    pub(super) fn store_results(
        &mut self,
        origins: &Origins,
        site: Site,
        access: &MemoryAccess,
        bytes: &AccessBytes<Origin>,
        marks: Marks,
    ) {
        let mut last = None;
        for lane_of_access in access.lanes.iter() {
            let mut previous = Origin::NONE;
            for (address, &origin) in (access.addresses[lane_of_access]..).zip(&bytes[lane_of_access][..access.bytes]) {
                if std::mem::replace(&mut previous, origin) == origin {
                    continue;
                }
                if origin.marks().suspicion() > 0 {
                    self.rulings.confirm(origin.marks());
                    continue;
                }
                let (Place::Result { index, lane, value }, Some(place)) = (origin.place(), position_at(address)) else {
                    continue;
                };
                let key = (index, allocation_of(place));
                let copied_from = access.source.map(|source| (source.addresses[lane_of_access] + address % 16) as u32);
                let position = match last {
                    Some((known, position)) if known == key => position,
                    _ => last.insert((key, self.open_tile(origins, site, key, copied_from))).1,
                };
                let tile = &mut self.open_tiles.tiles[position];
                let element = tile.sum.matrix.element(lane, value);
                if let (Some((start, swizzle)), Some(from)) = (access.source.and_then(|it| it.tensor_box), copied_from)
                {
                    let new = || StoredBox { start, swizzle, addresses: vec![0; tile.places.points.len()] };
                    tile.stored_box.get_or_insert_with(new).addresses[element] = from;
                }
                match tile.places.points[element] {
                    0 => tile.places.points[element] = place.into(),
                    known if known != place.into() => _ = tile.again.get_or_insert((element, place.into())),
                    _ => {}
                }
                tile.marks |= origin.marks() | marks;
            }
        }
    }

    /// `copied_from` is the shared address of the first result, if a bulk copy stores it.
    fn open_tile(&mut self, origins: &Origins, site: Site, key: (u32, usize), copied_from: Option<u32>) -> usize {
        let OpenTiles { tiles, positions } = &mut self.open_tiles;
        *positions.entry(key).or_insert_with(|| {
            let fields =
                site.instruction.operands().data.iter().flat_map(|&slot| origins.register(site.warp, slot).fields());
            let staging = fields.map(|field| field.source).find_map(|source| {
                let read = (0..LANES).find_map(|lane| {
                    origins.shared_read(source, lane).filter(|_| !origins.get(source, lane).is_none())
                })?;
                Some((origins.load(source)?, origins.shared.writer(read.address).map(|writer| writer.pc)))
            });
            let copied = copied_from.map(|address| (site.pc, origins.shared.writer(address).map(|writer| writer.pc)));
            let staging = staging.or(copied);
            let exit = StoreSite { cluster: site.cluster, warp: site.warp, store: site.pc, staging };
            let sum = self.values.sums[key.0].clone();
            let places = Points { columns: sum.matrix.columns, points: vec![0; sum.matrix.holders.len()] };
            tiles.push(OpenTile { index: key.0, sum, places, again: None, marks: Marks::NONE, exit, stored_box: None });
            tiles.len() - 1
        })
    }

    /// Judges the tiles of the sums that will not be stored any more.
    pub(super) fn settle(&mut self, is_over: impl Fn(u32) -> bool) {
        for tile in self.open_tiles.tiles.extract_if(.., |tile| is_over(tile.index)).collect::<Vec<_>>() {
            self.judge_destination(tile);
        }
        let key = |tile: &OpenTile| (tile.index, allocation_of(tile.places.first() as i64));
        self.open_tiles.positions = self.open_tiles.tiles.iter().map(key).zip(0..).collect();
    }

    fn judge_destination(&mut self, open: OpenTile) {
        let context = self.context;
        let destination = self.reader.of_points(&context.shapes, &open.places, Marks::NONE);
        let Some(tile) = destination.tile else { return };
        // A Triton author may permute the axes of a result at will, which leaves its places a sum of rows and columns.
        let may_be_slip = !self.is_triton() || tile.nesting == Nesting::Jagged && !open.marks.has(Marks::MIXED);
        if may_be_slip && self.finds_fault(&open, &tile, destination.is_flawed) {
            return;
        }
        let terms = open.sum.terms.iter().map(|term| (term.frame.clone(), term.step.runs().cloned())).collect();
        let OpenTile { marks, exit, .. } = open;
        self.outputs.add(StoredTile { terms, tile, base: destination.base as i64, marks, exit, mma: open.sum.pc });
    }

    fn finds_fault(&mut self, open: &OpenTile, tile: &Arc<Tile>, is_flawed: bool) -> bool {
        let context = self.context;
        let frame = open.sum.frame();
        let matrix = open.sum.matrix;
        let first = open.places.first();
        let marks = open.marks | open.sum.terms[0].step.marks[0] | open.sum.terms[0].step.marks[1];
        if let Some((element, again)) = open.again.filter(|_| !frame.is_free(marks) && !is_flawed) {
            // The second place is that of another row or column of the same tile.
            let distance = (again - open.places.points[element]).abs();
            let is_within = |spacing: Spacing, count: usize| {
                let gap = Point::from(spacing.gap);
                gap > 0 && distance % gap == 0 && distance / gap < count as Point
            };
            if is_within(tile.row_spacing, matrix.rows) || is_within(tile.slot_spacing, matrix.columns) {
                let names = self.names(None);
                self.rulings.add_certain(open.exit.key(Violation::Repeated, first), || {
                    stored_twice(context, &names, open, element, again)
                });
                return true;
            }
        }
        let key = open.exit.key(Violation::Scattered, first);
        let may_be_permuted = marks.has(Marks::GATHERED | Marks::MIXED | Marks::NARROW);
        if !is_flawed && (may_be_permuted || tile.nesting == Nesting::Interleaved || follows_lines(tile, frame))
            || self.rulings.get(key).is_some()
        {
            return false;
        }
        let repairs = (matrix.values() == 4).then(|| orders(4)).into_iter().flatten().filter_map(|order| {
            let places = reordered(matrix, &open.places, &order);
            let mended = Tile::new(&places);
            let is_in_order = follows_lines(&mended, frame);
            (mended.is_plain() && (is_flawed || is_in_order))
                .then(|| ((!is_in_order, mended.complexity()), places, order))
        });
        let of_box = open.stored_box.as_ref().and_then(|it| it.repair(&open.places, frame));
        let repair = of_box.map(|(places, fix)| (places, StoreRepair::Swizzle(fix)));
        let repair =
            repair.or(repairs.min_by_key(|it| it.0).map(|(_, places, order)| (places, StoreRepair::Order(order))));
        let shape = context.shapes.index_of(first as i64);
        let has_intent = context.intents.iter().any(|intent| Some(intent.output()) == shape);
        let is_fault = match repair {
            Some(_) => has_intent || tile.nesting == Nesting::Jagged || !tile.is_packed(),
            None if tile.is_swizzled() && open.exit.staging.is_none() => false,
            None => is_flawed && (has_intent || !tile.is_packed() && !frame.is_free(open.marks)),
        };
        if !is_fault {
            self.rulings.excuse(key);
            return false;
        }
        let fit = repair.as_ref().map_or(tile.box_fit(), |it| Tile::new(&it.0).fit());
        let names = self.names(Some((first, fit)));
        self.rulings.add_certain(key, || scattered(context, &names, open, tile, repair));
        true
    }
}

fn wrong_store(context: &FragmentContext, names: &Shapes, open: &OpenTile, symptom: StoreSymptom) -> PendingFinding {
    let tensor = names.find(open.places.first() as i64).map(|shape| shape.name.clone()).unwrap_or_default();
    let at_staging = matches!(symptom, StoreSymptom::Scattered { .. });
    let detail = Detail::WrongStore(WrongStore { tensor, symptom });
    open.exit.pending_finding(context, detail, at_staging, vec![(open.sum.pc, Role::Product)])
}

fn stored_twice(
    context: &FragmentContext,
    names: &Shapes,
    open: &OpenTile,
    element: usize,
    again: Point,
) -> PendingFinding {
    let (lane, value) = open.sum.matrix.holders[element];
    let result = names.name(&[open.sum.point(lane, value)], open.sum.frame().blank());
    let elements = [open.places.points[element], again].map(|place| names.name(&[place], [0; 2]));
    let picture = open.picture(context, names, |own| (own == element).then_some(None));
    PendingFinding {
        picture,
        ..wrong_store(context, names, open, StoreSymptom::ResultTwice { result, lane, value, elements })
    }
}

fn scattered(
    context: &FragmentContext,
    names: &Shapes,
    open: &OpenTile,
    tile: &Tile,
    repair: Option<(Points, StoreRepair)>,
) -> PendingFinding {
    let frame = open.sum.frame();
    let matrix = open.sum.matrix;
    let places = &open.places.points;
    // Without a repair, the first row is taken to be in its place, and the first lane that does not fit it is shown.
    let pitch = tile
        .box_pitch()
        .or(names.find(open.places.first() as i64).and_then(|it| Some(it.axes.iter().nth_back(1)?.stride)));
    let is_stray = |element: usize| {
        let (own, top) = (places[element], places[element % matrix.columns]);
        let row = element / matrix.columns;
        let is_off = pitch.map_or(own - top != tile.rows[row], |pitch| (own - top) % Point::from(pitch) != 0);
        own != 0 && top != 0 && is_off
    };
    let picture = open.picture(context, names, |element| match &repair {
        Some((mended, _)) => (mended.points[element] != places[element]).then_some(Some(mended.points[element])),
        None => is_stray(element).then_some(None),
    });
    let has_strays = |&lane: &usize| (0..matrix.values()).any(|value| is_stray(matrix.element(lane, value)));
    let stray_lane = (0..LANES).find(has_strays).filter(|&lane| lane > 0 && repair.is_none());
    let held = frame.points(matrix);
    let table = |lane: usize| {
        let row = |title, points, blank| register_row(names, title, (matrix, lane), points, blank);
        let mut rows = vec![
            row(RowTitle::Held { lane: lane as u32 }, &held, frame.blank()),
            row(RowTitle::StoredIn, &open.places, [0; 2]),
        ];
        rows.extend(repair.as_ref().map(|(mended, _)| row(RowTitle::BelongIn, mended, [0; 2])));
        RegisterTable { operand: MmaOperand::C, rows }
    };
    let tables = [0].into_iter().chain(stray_lane).map(table).collect();
    let is_staged = repair.is_none() && open.exit.staging.is_some();
    let has_cause = repair.is_some();
    let (order, tensor_store) = match repair {
        Some((_, StoreRepair::Order(order))) if matrix.registers() == 4 => (Some(order), None),
        Some((_, StoreRepair::Swizzle(fix))) => (None, Some(fix)),
        _ => (None, None),
    };
    let instruction = context.grid.program[open.sum.pc].op.name();
    PendingFinding {
        picture,
        has_cause,
        ..wrong_store(
            context,
            names,
            open,
            StoreSymptom::Scattered { instruction, tables, order, is_staged, tensor_store },
        )
    }
}
