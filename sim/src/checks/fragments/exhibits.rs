//! Operands for the HTML page, cell by cell: those of each wrong `mma`, and a sample of the others.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc};
use rustc_hash::{FxHashMap, FxHashSet};

use super::addresses::position;
use super::causes::Diagnosis;
use super::product::Product;
use super::rulings::Violation;
use super::stores::Tile;
use super::{FragmentContext, Fragments};
use crate::Finding;
use crate::checks::fragments::origins::{Origin, Point, TensorTable, results, top_byte};
use crate::detail::MmaOperand;
use crate::events::Site;
use crate::render::counted;
use crate::report::exhibits::{self, Cell, Exhibits, Fault, Occurrence, Operand, Shared};
use crate::report::locations;

/// The source lines with an `mma` have equal shares of these, and one sample each at least.
const CELLS: usize = 6144;
/// Without line information all are on one line, and only their tensors tell the products of a kernel apart.
const LEAST_SHARES: usize = 3;
const MAX_SAMPLES: usize = 24;
const MAX_WRONG: usize = 12;

/// What the blocks of a launch agree on.
pub(super) struct Quota {
    /// Only the lowest block with an `mma` counts, so the others need not take samples.
    lowest: AtomicU64,
    cells_of_a_line: usize,
}

/// The first execution of some `mma`s in one block.
#[derive(Default)]
pub(super) struct Samples {
    cluster: u64,
    taken: Vec<(Pc, exhibits::Product)>,
    /// The cells so far, for each source line and pair of families.
    cells: FxHashMap<(Pc, [Option<usize>; 2]), usize>,
}

fn mmas<'a>(context: &'a FragmentContext) -> impl Iterator<Item = Pc> + 'a {
    (0..).map(Pc).zip(&context.grid.program.code).filter(|(_, it)| matches!(it.op, Op::Mma(_))).map(|(pc, _)| pc)
}

impl Quota {
    pub(super) fn new(context: &FragmentContext) -> Self {
        let lines: FxHashSet<_> = mmas(context).map(|pc| context.line(pc)).collect();
        Self { lowest: u64::MAX.into(), cells_of_a_line: CELLS.div_ceil(lines.len().max(LEAST_SHARES)) }
    }
}

impl Samples {
    pub(super) fn absorb(&mut self, other: Self) {
        if !other.taken.is_empty() && (self.taken.is_empty() || other.cluster < self.cluster) {
            *self = other;
        }
    }

    /// A sample from one of the lines of a finding that holds some elements twice, with those marked.
    pub(super) fn of_repeats(&self, context: &FragmentContext, finding: &Finding) -> Option<exhibits::Product> {
        let is_named = |pc: Pc| {
            let own = locations(context.grid.program, pc, None).pop();
            finding.locations.iter().any(|at| own.as_ref().is_some_and(|own| own.short_name() == at.short_name()))
        };
        let marked = |(_, sample): &(Pc, exhibits::Product)| {
            let mut sample = sample.clone();
            for operand in &mut sample.operands[..2] {
                let mut seen = FxHashSet::default();
                let repeats = operand.cells.iter_mut().filter(|cell| cell.at.is_some_and(|at| !seen.insert(at)));
                repeats.for_each(|cell| cell.fault = Some(Fault::default()));
            }
            sample
        };
        let is_marked =
            |sample: &exhibits::Product| sample.operands.iter().flat_map(|it| &it.cells).any(|it| it.fault.is_some());
        self.taken.iter().filter(|(pc, _)| is_named(*pc)).map(marked).find(is_marked)
    }

    /// The `wrong` ones come first.
    pub(super) fn add(self, context: &FragmentContext, wrong: Vec<exhibits::Product>, exhibits: &mut Exhibits) {
        if let more @ 1.. = wrong.len().saturating_sub(MAX_WRONG) {
            exhibits.omissions.push(format!("Fragments leaves out {}", counted(more as u64, "wrong fragment")));
        }
        let (shown, all) = (self.taken.len(), mmas(context).count() as u64);
        exhibits.omissions.push(format!(
            "Fragments has one execution each of {shown} of the kernel's {}, and the wrong ones",
            counted(all, "mma instruction")
        ));
        exhibits.products = wrong.into_iter().take(MAX_WRONG).chain(self.taken.into_iter().map(|it| it.1)).collect();
    }
}

/// An operand whose cells hold these points, and nothing else is known of.
fn operand(tensor_table: &TensorTable, side: usize, matrix: &Matrix, points: &[Point], blank: Point) -> Operand {
    let last_axis = |point: Point| tensor_table.axes(point).filter(|axis| axis.mask & blank == 0).last();
    let line = |point: Point| last_axis(point).map(|axis| (point & !axis.mask, axis.mask));
    let lines = Vec::from_iter(points.iter().filter_map(|&point| line(point)).collect::<BTreeSet<_>>());
    let each = (32 / matrix.ty.bits() as usize).max(1);
    let cell = |(&point, &(lane, value)): (&Point, &(usize, usize))| Cell {
        holder: [lane, value / each, value % each],
        holds: (point != 0).then(|| tensor_table.name(&[point], blank)),
        at: line(point).and_then(|line| lines.binary_search(&line).ok()).zip(last_axis(point).map(|it| it.of(point))),
        ..Cell::default()
    };
    Operand {
        name: MmaOperand::ALL[side].name(),
        ty: matrix.ty.name(),
        columns: matrix.columns,
        cells: points.iter().zip(&matrix.holders).map(cell).collect(),
        lines: lines.iter().map(|&(line, along)| tensor_table.name(&[line], blank | along)).collect(),
    }
}

/// Where a tile of results is stored. `fault` is of each of its elements.
pub(super) fn stored(
    context: &FragmentContext,
    tile: &Tile,
    fault: impl Fn(usize) -> Option<Option<Point>>,
) -> Option<Box<exhibits::Product>> {
    context.quota.as_ref()?;
    let (FragmentContext { grid, tensor_table, .. }, frame) = (context, tile.sum.frame());
    let (matrix, name) =
        (results(grid.program, &tile.sum), |point: Point| (point != 0).then(|| tensor_table.name(&[point], 0)));
    let mut operand = operand(tensor_table, 3, matrix, &tile.places.points, 0);
    for (element, cell) in operand.cells.iter_mut().enumerate() {
        let result =
            tensor_table.name(&[frame.point(element / matrix.columns, element % matrix.columns)], frame.form.blank());
        cell.target = cell.holds.replace(result);
        cell.fault = fault(element).map(|needs| Fault { needs: needs.and_then(name), found_at: None });
    }
    let (ptx_line, who) =
        (grid.program[tile.exit.store].origin.line.0, grid.warp_id(tile.exit.cluster, tile.exit.warp).to_string());
    Some(Box::new(exhibits::Product {
        occurrence: Occurrence { ptx_line, who, finding: None },
        operands: vec![operand],
    }))
}

impl Fragments<'_> {
    #[inline]
    pub(super) fn wants_sample(&self, site: Site) -> bool {
        self.context.quota.as_ref().is_some_and(|quota| site.cluster <= quota.lowest.load(Relaxed))
    }

    /// Keeps this `mma`, if there is room for it.
    pub(super) fn sample(&mut self, product: &Product) {
        let (context, site, taken) = (self.context, product.site, &self.samples.taken);
        let Some(quota) = context.quota.as_ref().filter(|_| self.wants_sample(site)) else { return };
        let share = (context.line(site.pc), product.operands.each_ref().map(|operand| operand.family));
        let has_room = self.samples.cells.get(&share).is_none_or(|&cells| cells < quota.cells_of_a_line);
        if has_room && taken.len() < MAX_SAMPLES && taken.iter().all(|(pc, _)| *pc != site.pc) {
            quota.lowest.fetch_min(site.cluster, Relaxed);
            let picture = self.picture(product);
            *self.samples.cells.entry(share).or_default() +=
                picture.operands.iter().map(|it| it.cells.len()).sum::<usize>();
            self.samples.cluster = site.cluster;
            self.samples.taken.push((site.pc, picture));
        }
    }

    /// The registers as they are before the `mma`.
    pub(super) fn picture(&mut self, product: &Product) -> exhibits::Product {
        let (grid, site, frame) = (self.context.grid, product.site, product.frame(0));
        let mut operands: Vec<_> = (0..3).map(|side| self.ways(product, side)).collect();
        let columns = operands[2].columns;
        let is_known = frame.lines.iter().all(Option::is_some);
        for (element, cell) in operands[2].cells.iter_mut().enumerate().filter(|_| is_known) {
            let point = Some(frame.point(element / columns, element % columns)).filter(|&point| point != 0);
            cell.target = point.map(|point| self.context.tensor_table.name(&[point], frame.form.blank()));
        }
        let (ptx_line, who) = (site.instruction.origin.line.0, grid.warp_id(site.cluster, site.warp).to_string());
        exhibits::Product { occurrence: Occurrence { ptx_line, who, finding: None }, operands }
    }

    /// Gives the wrong cells their faults. `is_wrong` is of the elements of the operand that is to blame.
    pub(super) fn mark(
        &self,
        picture: &mut exhibits::Product,
        product: &Product,
        violation: Violation,
        Diagnosis { side, needs, addresses, .. }: &Diagnosis,
        is_wrong: impl Fn(usize) -> bool,
    ) {
        if let Violation::Moved(_) = violation {
            for cell in picture.operands[2].cells.iter_mut().filter(|cell| cell.at.is_some()) {
                let needs = cell.target.clone().filter(|target| Some(target) != cell.holds.as_ref());
                cell.fault = needs.is_some().then_some(Fault { needs, found_at: None });
            }
            return;
        }
        let (FragmentContext { grid, tensor_table, .. }, blank) = (self.context, product.operands[*side].blank());
        for (element, cell) in picture.operands[*side].cells.iter_mut().enumerate().filter(|(i, _)| is_wrong(*i)) {
            cell.fault = Some(Fault {
                needs: needs.as_ref().map(|needs| tensor_table.name(&[needs.points[element]], blank)),
                found_at: addresses
                    .get(element)
                    .and_then(|[_, wanted]| *wanted)
                    .map(|at| grid.shared_address(at).to_string()),
            });
        }
    }

    fn ways(&mut self, product: &Product, side: usize) -> Operand {
        let (matrix, slots, warp) = (product.mma.matrices()[side], product.slots[side], product.site.warp);
        let rows: Vec<_> = slots.iter().map(|&slot| self.origins.bytes(warp, slot)).collect();
        let (origins, grid, bits) = (&self.origins, self.context.grid, matrix.ty.bits() as usize);
        let held: Vec<Origin> = matrix.holders.iter().map(|&holder| top_byte(&rows, bits, holder)).collect();
        let points: Vec<_> = held.iter().map(|&origin| origins.sums.point(origin)).collect();
        let blank = held.iter().map(|&origin| origins.sums.blank(origin)).find(|&blank| blank != 0).unwrap_or(0);

        let mut operand = operand(origins.tensor_table, side, matrix, &points, blank);
        for ((cell, &(lane, value)), origin) in operand.cells.iter_mut().zip(&matrix.holders).zip(held) {
            let own = matrix.bits(product.values, slots, lane, value);
            cell.value = Some(matrix.ty.number(own).map_or_else(|| format!("{own:#x}"), short));
            cell.holds = cell.holds.take().or_else(|| origins.describe(&[origin]));
            let (register, byte) = position(matrix, value);
            let Some(via) = self.via(product, side, register) else { continue };
            cell.load = Some(grid.program[via.pc].origin.line.0);
            let Some((address, giver)) = via.source(grid.program, lane, byte) else { continue };
            let writer = origins.shared.writer(address).filter(|_| origins.shared.get(address).bare() == origin.bare());
            let writer = writer.map(|it| {
                (
                    grid.program[it.pc].origin.line.0,
                    (u32::from(it.warp) % grid.block_warps()) as usize * LANES + usize::from(it.lane),
                )
            });
            cell.shared = Some(Shared { address, name: grid.shared_address(address).to_string(), writer });
            let output = via.register.filter(|_| matches!(grid.program[via.pc].op, Op::LoadMatrix(..)));
            cell.route = output.map(|output| [giver, output]);
        }
        operand
    }
}

/// A number with the fewest digits that tell it from other numbers of its type.
fn short(number: f64) -> String {
    match number as f32 {
        _ if number.fract() == 0.0 && number.abs() < 1e15 => number.to_string(),
        single if f64::from(single) == number => format!("{single:?}"),
        _ => format!("{number:?}"),
    }
}
