//! `wrong-scale` for the scales that an `mma` applies itself.
//!
//! Each block of an operand's row is paired with the entry of a table that it gets. A block has one entry, and only neighbours
//! share one. Any order of the table may be meant, unless its declared shape is that of rows and blocks.

use std::collections::BTreeMap;

use lanescope_isa::{Language, Mma, OperandLocation, Pc, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use super::points::halves;
use super::tile::ABSENT;
use super::{FragmentContext, Fragments};
use crate::detail::{Detail, Role, ScaleOrders, ScaleSymptom, ScaleUse, WrongScale};
use crate::events::Site;
use crate::machine::source_name;
use crate::report::finding_locations;
use crate::shadow::origins::{Marks, Origins, Position, address_of, allocation_of, position_at};
use crate::{Finding, Gap, Report, Severity};

/// The most blocks that are kept of one operand.
const MAX_BLOCKS: usize = 1 << 17;

/// An entry of a table, with its bits.
type Entry = (Position, u8);
/// A row and a block of it.
type Coordinates = [i64; 2];

/// The scales that one tensor gets from one table.
struct Pairing {
    /// The entry of each block, by the block's first element.
    entries: FxHashMap<Position, Entry>,
    /// The first block that has got two entries with different values.
    conflict: Option<(Position, [Position; 2])>,
    /// The least distances between rows, and between the blocks of a row.
    strides: [i64; 2],
    /// The `mma`, and the load of the scales.
    places: (Pc, Option<Pc>),
}

#[derive(Default)]
pub(super) struct BlockScales {
    /// By the allocations of the tensor and of the table.
    pairings: BTreeMap<[usize; 2], Pairing>,
    /// The tiles that have been seen, by their first element and their first scale.
    seen: FxHashSet<[Position; 2]>,
    is_incomplete: bool,
}

impl Pairing {
    fn add(&mut self, element: Position, entry: Entry) -> bool {
        let has_room = self.entries.len() < MAX_BLOCKS;
        match self.entries.get(&element) {
            Some(known) if known.0 != entry.0 && known.1 != entry.1 => {
                _ = self.conflict.get_or_insert((element, [known.0, entry.0]))
            }
            Some(_) => {}
            None if has_room => _ = self.entries.insert(element, entry),
            None => return false,
        }
        true
    }

    fn narrow(&mut self, strides: [i64; 2]) {
        self.strides = [0, 1].map(|axis| self.strides[axis].min(strides[axis]));
    }
}

impl BlockScales {
    pub(super) fn absorb(&mut self, cluster: Self) {
        self.is_incomplete |= cluster.is_incomplete;
        for (key, pairing) in cluster.pairings {
            let known =
                self.pairings.entry(key).or_insert_with(|| Pairing { entries: FxHashMap::default(), ..pairing });
            known.narrow(pairing.strides);
            known.conflict = known.conflict.or(pairing.conflict);
            for (element, entry) in pairing.entries {
                self.is_incomplete |= !known.add(element, entry);
            }
        }
    }

    /// Adds a finding for each pairing that is wrong, and for each other a note with its order.
    pub(super) fn report(self, context: &FragmentContext, report: &mut Report) {
        for (&allocations, pairing) in &self.pairings {
            let Some(table) = Table::new(context, allocations, pairing) else { continue };
            match table.finding(self.is_incomplete) {
                Some(finding) => report.findings.push(finding),
                None => report.notes.push(table.note()),
            }
        }
        if self.is_incomplete {
            report.leave_unchecked(Gap::Other {
                reason: "block-scales",
                message: "some block scales of its `mma`s".into(),
            });
        }
    }
}

impl Fragments<'_> {
    /// Pairs the operands that have just been read with their scales.
    pub(super) fn pair_scales(&mut self, origins: &Origins, site: Site, mma: &Mma, registers: &Registers) {
        let inputs = &site.instruction.inputs;
        let blocks = mma.form().scaling.map_or(1, |scaling| scaling.blocks);
        for (side, OperandLocation::Registers(slots)) in mma.locations(inputs).into_iter().take(2).enumerate() {
            let matrix = mma.matrices()[side];
            let operand = self.reader.operand(side, slots);
            let length = matrix.columns / blocks;
            let scale = |row: usize, block: usize| {
                let field =
                    mma.scale_of(side, row * matrix.columns + block * length, |row| registers[inputs[row]][0])?;
                let start = field.mask.trailing_zeros();
                let (source, _) = origins.register(site.warp, inputs[field.row]).number(start as u8, 8);
                Some((
                    origins.get(source, field.lane),
                    (registers[inputs[field.row]][field.lane] >> start) as u8,
                    source,
                ))
            };
            let Some((first, _, source)) = scale(0, 0).filter(|first| !first.0.is_none()) else { continue };
            let is_plain = !(operand.marks | first.marks()).has(Marks::GATHERED | Marks::ALTERED);
            let tile = operand.tile.as_ref().filter(|tile| !tile.has_results && tile.is_nested() && is_plain);
            let (Some(tile), Some(first)) = (tile, first.position()) else {
                self.block_scales.is_incomplete |= operand.tile.is_some();
                continue;
            };
            let BlockScales { pairings, seen, is_incomplete } = &mut self.block_scales;
            let base = halves(operand.base)[0];
            if seen.len() == MAX_BLOCKS {
                seen.clear();
            }
            if !seen.insert([base, first]) {
                continue;
            }
            let gaps = [tile.row_spacing.gap, tile.slot_spacing.gap * length as i64];
            let strides = gaps.map(|gap| if gap == 0 { i64::MAX } else { gap });
            let places = (site.pc, origins.load(source));
            let new = || Pairing { entries: FxHashMap::default(), conflict: None, strides, places };
            let pairing = pairings.entry([base, first].map(allocation_of)).or_insert_with(new);
            pairing.narrow(strides);
            for (row, block) in (0..matrix.rows).flat_map(|row| (0..blocks).map(move |block| (row, block))) {
                let offset = tile.slots[block * length..][..length].iter().filter(|&&slot| slot != ABSENT).min();
                let entry = scale(row, block).and_then(|(origin, bits, _)| Some((origin.position()?, bits)));
                if let Some((offset, entry)) = offset.zip(entry).filter(|_| tile.rows[row] != ABSENT) {
                    *is_incomplete |= !pairing.add(halves(operand.base + tile.rows[row] + offset)[0], entry);
                }
            }
        }
    }
}

/// A pairing, in the coordinates of its tensor.
struct Table<'a> {
    context: &'a FragmentContext<'a>,
    pairing: &'a Pairing,
    names: [String; 2],
    /// Where the table starts, and its bytes.
    extent: (Position, i64),
    /// The rows and the blocks that the tensor has.
    counts: Coordinates,
    /// The first element and the entry of each block.
    blocks: BTreeMap<Coordinates, [Position; 2]>,
}

impl<'a> Table<'a> {
    fn new(context: &'a FragmentContext<'a>, allocations: [usize; 2], pairing: &'a Pairing) -> Option<Self> {
        let is_own = |(_, entry): &(&Position, &Entry)| allocation_of(entry.0) == allocations[1];
        let (&element, &(entry, _)) = pairing.entries.iter().filter(is_own).min()?;
        let around = |position: Position| match context.shapes.find(position) {
            Some(shape) => Some((shape.name.clone(), shape.start, shape.elements * shape.element_bits)),
            None => {
                let allocation = context.grid.global.near(address_of(position))?;
                Some((
                    source_name(&allocation.name).into(),
                    position_at(allocation.address)?,
                    8 * allocation.bytes as i64,
                ))
            }
        };
        let [(tensor, start, bits), (table, first, table_bits)] = [around(element)?, around(entry)?];
        let strides = pairing.strides.map(|stride| stride.min(bits));
        let outer = usize::from(strides[0] < strides[1]);
        let split = |offset: i64| {
            [0, 1].map(|axis| if axis == outer { offset } else { offset % strides[outer] } / strides[axis])
        };
        let within = pairing.entries.iter().filter(is_own).filter(|it| (0..bits).contains(&(it.0 - start)));
        let mut sorted: Vec<_> = within.map(|(&element, entry)| (split(element - start), [element, entry.0])).collect();
        sorted.sort_unstable();
        let counts = split(bits - 1).map(|last| last + 1);
        Some(Self {
            context,
            pairing,
            names: [tensor, table],
            extent: (first, table_bits / 8),
            counts,
            blocks: sorted.into_iter().collect(),
        })
    }

    /// The order of the entries as a layout from (row, block) to bytes, going by the first row and the first block.
    fn order(&self) -> String {
        let Some((&corner, &[_, first])) = self.blocks.first_key_value() else { return String::new() };
        let modes = [0, 1].map(|axis| {
            let offset = |index: i64| {
                let mut at = corner;
                at[axis] += index;
                self.blocks.get(&at).map(|block| (block[1] - first) / 8)
            };
            let (mut modes, mut step) = (Vec::new(), 1);
            while let Some(stride) = offset(step) {
                let extent = (2..).find(|&index| offset(index * step) != Some(index * stride)).unwrap_or(2);
                modes.push([extent, stride]);
                step *= extent;
            }
            modes
        });
        layout_text(&modes)
    }

    fn note(&self) -> String {
        let [tensor, table] = &self.names;
        format!("`{tensor}` gets its block scales from `{table}` in the order (row, block) → {}", self.order())
    }

    /// The strides of rows and of blocks that the table may have, if it is declared with one entry for each block.
    fn declared_strides(&self) -> Vec<Coordinates> {
        let [rows, blocks] = self.counts;
        let shape =
            self.context.shapes.find(self.extent.0).filter(|it| it.element_bits == 8 && it.elements == rows * blocks);
        let last = shape.filter(|shape| !shape.is_flat()).and_then(|shape| shape.axes.last()).map(|axis| axis.extent);
        [(blocks, [blocks, 1]), (rows, [1, rows])].into_iter().filter(|it| Some(it.0) == last).map(|it| it.1).collect()
    }

    /// A block that contradicts the declared shape, with the strides of that.
    fn misplaced(&self) -> Option<([Position; 2], Position, Coordinates)> {
        let first_wrong = |strides: Coordinates| {
            let needed = |at: &Coordinates| self.extent.0 + 8 * (at[0] * strides[0] + at[1] * strides[1]);
            let (at, &block) = self.blocks.iter().find(|(at, block)| block[1] != needed(at))?;
            Some((block, needed(at), strides))
        };
        self.declared_strides().into_iter().map(first_wrong).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Blocks that share an entry as no index would make them: two with another between them, or neighbours whose own entries
    /// the table has and nothing uses.
    fn badly_shared(&self, is_incomplete: bool) -> Option<(ScaleSymptom, Vec<[Position; 2]>)> {
        let mut sharing = BTreeMap::<Position, Vec<Coordinates>>::new();
        for (&at, block) in &self.blocks {
            sharing.entry(block[1]).or_default().push(at);
        }
        for (entry, all) in &sharing {
            let [first, last] = [all[0], all[all.len() - 1]];
            let toward = [[first[0] + 1, first[1]], [first[0], first[1] + (last[1] - first[1]).signum()]];
            let mut between = toward.iter().skip(usize::from(first[0] == last[0])).filter_map(|at| self.blocks.get(at));
            if let Some(&other) = between.find(|block| block[1] != *entry) {
                return Some((ScaleSymptom::ScatteredGroup, vec![self.blocks[&first], other, self.blocks[&last]]));
            }
        }
        let has_bytes = self.context.shapes.find(self.extent.0).is_none_or(|shape| shape.element_bits == 8);
        let leaps = |(entry, all): (&Position, &Vec<_>)| all.len() > 1 && !sharing.contains_key(&(entry + 8));
        let has_own_entries = has_bytes && self.extent.1 >= self.counts[0] * self.counts[1];
        let first =
            sharing.values().next().filter(|_| has_own_entries && !is_incomplete && sharing.iter().all(leaps))?;
        Some((ScaleSymptom::Leap { length: first.len() }, first[..2].iter().map(|at| self.blocks[at]).collect()))
    }

    fn finding(&self, is_incomplete: bool) -> Option<Finding> {
        let grid = self.context.grid;
        let name = |position| grid.global_address(address_of(position));
        let conflict = self
            .pairing
            .conflict
            .map(|(element, entries)| (ScaleSymptom::TwoEntries, entries.map(|it| [element, it]).into()));
        let misplaced = self.misplaced();
        let (symptom, uses) = conflict
            .or_else(|| self.badly_shared(is_incomplete))
            .or(misplaced.map(|it| (ScaleSymptom::Order, vec![it.0])))?;
        let orders = ScaleOrders {
            taken: self.order(),
            declared: misplaced
                .map(|(.., strides)| layout_text(&[0, 1].map(|axis| vec![[self.counts[axis], strides[axis]]]))),
            declared_entry: misplaced.filter(|_| symptom == ScaleSymptom::Order).map(|it| name(it.1)),
        };
        let uses =
            uses.iter().map(|&[element, entry]| ScaleUse { entry: name(entry), scaled: vec![name(element)] }).collect();
        let detail =
            Detail::WrongScale(WrongScale { table: self.names[1].clone(), symptom, uses, orders: Some(orders) });
        let (mma, load) = self.pairing.places;
        let load =
            load.filter(|&load| self.context.line(load) != self.context.line(mma)).map(|pc| (pc, Role::ScaleLoad));
        let locations = finding_locations(grid.program, load.into_iter().chain([(mma, Role::Scaling)]).collect(), []);
        let finding = Finding::in_language(grid.program.language, detail, locations);
        // An array's shape says less than a declared one: libraries keep rearranged scales in arrays of the plain shape.
        let is_array = grid.program.language == Language::Triton || !grid.launch.views.is_empty();
        Some(if symptom == ScaleSymptom::Order && is_array {
            Finding { severity: Severity::Warning, ..finding }
        } else {
            finding
        })
    }
}

/// A layout of two modes in CuTe's notation, from the extents and the strides of their parts.
fn layout_text(modes: &[Vec<[i64; 2]>; 2]) -> String {
    let [shape, stride] = [0, 1].map(|field| {
        let mode = |parts: &Vec<[i64; 2]>| match Vec::from_iter(parts.iter().map(|part| part[field].to_string())) {
            numbers if numbers.len() > 1 => format!("({})", numbers.join(",")),
            numbers => numbers.into_iter().next().unwrap_or((1 - field).to_string()),
        };
        modes.each_ref().map(mode).join(",")
    });
    format!("({shape}):({stride})")
}
