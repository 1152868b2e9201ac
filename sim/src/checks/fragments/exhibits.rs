//! Operands for the HTML page, cell by cell: those of each wrong `mma`, and a sample of the others.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc};
use rustc_hash::{FxHashMap, FxHashSet};

use super::diagnosis::Diagnosis;
use super::operand::element_origins;
use super::points::{Family, Point, Points, family_of, halves};
use super::product::Product;
use super::rulings::Violation;
use super::shapes::Shapes;
use super::stores::StoreSite;
use super::sums::Frame;
use super::{FragmentContext, Fragments};
use crate::Finding;
use crate::detail::MmaOperand;
use crate::events::Site;
use crate::render::counted;
use crate::report::exhibits::{self, Cell, Exhibits, Fault, Occurrence, Operand, Shared};
use crate::report::locations;
use crate::shadow::origins::Origins;

/// The cells of all samples. The source lines with an `mma` have equal shares, and one sample each at least.
const CELLS: usize = 6144;
/// The fewest shares of [`CELLS`]. Without line information all `mma`s are on one line, and only their tensors tell the
/// products of a kernel apart.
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
    taken: Vec<Sample>,
    /// The cells so far, for each source line and pair of families.
    cells: FxHashMap<(Pc, [Family; 2]), usize>,
}

struct Sample {
    pc: Pc,
    picture: exhibits::Product,
    /// For A and B: the cells of rows that come a second time, with what they would hold in a plain tile.
    repeats: [Vec<(usize, String)>; 2],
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
        let sample =
            self.taken.iter().find(|sample| is_named(sample.pc) && sample.repeats.iter().any(|it| !it.is_empty()))?;
        let mut picture = sample.picture.clone();
        for (operand, repeats) in picture.operands.iter_mut().zip(&sample.repeats) {
            for (element, needs) in repeats {
                operand.cells[*element].fault = Some(Fault { needs: Some(needs.clone()), found_at: None });
            }
        }
        Some(picture)
    }

    /// Adds the pictures to the exhibits: those of `wrong` fragments, and then the samples.
    pub(super) fn add(self, context: &FragmentContext, wrong: Vec<exhibits::Product>, exhibits: &mut Exhibits) {
        if let more @ 1.. = wrong.len().saturating_sub(MAX_WRONG) {
            exhibits.omissions.push(format!("Fragments leaves out {}", counted(more as u64, "wrong fragment")));
        }
        let (shown, all) = (self.taken.len(), mmas(context).count() as u64);
        exhibits.omissions.push(format!(
            "Fragments has one execution each of {shown} of the kernel's {}, and the wrong ones",
            counted(all, "mma instruction")
        ));
        exhibits.products =
            wrong.into_iter().take(MAX_WRONG).chain(self.taken.into_iter().map(|it| it.picture)).collect();
    }
}

/// An operand whose cells hold these points, and nothing else is known of.
fn operand(names: &Shapes, side: usize, matrix: &Matrix, points: &[Point], blank: [i64; 2]) -> Operand {
    // A point's line is all but its last axis that is not blank.
    let split = |point: Point| {
        let mut own = halves(point);
        let half = usize::from(own[1] != 0);
        let shape = names.find(own[half])?;
        let axis = shape.axes_in(!shape.along(blank[half])).next_back()?;
        let coordinate = axis.of(own[half]);
        let last = shape.name_of([own[half]; 2], axis.bit | shape.along(blank[half]));
        let name = if half == 0 { last } else { format!("{}·{last}", names.name(&[own[0].into()], blank)) };
        own[half] -= coordinate * axis.stride;
        Some(((own, name), coordinate))
    };
    let splits: Vec<_> = points.iter().map(|&point| split(point)).collect();
    let lines = Vec::from_iter(splits.iter().flatten().map(|(line, _)| line).collect::<BTreeSet<_>>());
    let each = (32 / matrix.ty.bits() as usize).max(1);
    let cell = |(element, &(lane, value)): (usize, &(usize, usize))| Cell {
        holder: [lane, value / each, value % each],
        holds: (points[element] != 0).then(|| names.name(&[points[element]], blank)),
        at: splits[element]
            .as_ref()
            .and_then(|(line, coordinate)| Some((lines.binary_search(&line).ok()?, *coordinate))),
        ..Cell::default()
    };
    Operand {
        name: MmaOperand::ALL[side].name(),
        ty: matrix.ty.name(),
        columns: matrix.columns,
        cells: matrix.holders.iter().enumerate().map(cell).collect(),
        lines: lines.iter().map(|(_, name)| name.clone()).collect(),
    }
}

/// The `places` in which the results of an `mma` are stored. `fault` says of each whether it is wrong, and where it belongs.
pub(super) fn stored(
    context: &FragmentContext,
    names: &Shapes,
    (matrix, frame): (&Matrix, &Frame),
    (places, exit): (&Points, StoreSite),
    fault: impl Fn(usize) -> Option<Option<Point>>,
) -> Option<Box<exhibits::Product>> {
    context.quota.as_ref()?;
    let name = |point: Point| (point != 0).then(|| names.name(&[point], [0; 2]));
    let mut operand = operand(names, 3, matrix, &places.points, [0; 2]);
    for (element, (cell, result)) in operand.cells.iter_mut().zip(frame.points(matrix).points).enumerate() {
        cell.target = cell.holds.replace(names.name(&[result], frame.blank()));
        cell.fault = fault(element).map(|needs| Fault { needs: needs.and_then(name), found_at: None });
    }
    let ptx_line = context.grid.program[exit.store].origin.line.0;
    let who = context.grid.warp_id(exit.cluster, exit.warp).to_string();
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
    pub(super) fn sample(&mut self, origins: &Origins, product: &Product) {
        let site = product.site;
        let Some(quota) = &self.context.quota else { return };
        let share = (self.context.line(site.pc), product.operands.each_ref().map(|operand| family_of(operand.base)));
        let has_room = self.samples.cells.get(&share).is_none_or(|&cells| cells < quota.cells_of_a_line);
        let taken = &self.samples.taken;
        if has_room && taken.len() < MAX_SAMPLES && taken.iter().all(|sample| sample.pc != site.pc) {
            quota.lowest.fetch_min(site.cluster, Relaxed);
            let names = &self.names(None);
            let picture = self.picture(origins, names, product);
            *self.samples.cells.entry(share).or_default() +=
                picture.operands.iter().map(|it| it.cells.len()).sum::<usize>();
            self.samples.cluster = site.cluster;
            let repeats = [0, 1].map(|side| self.repeats(names, product, side));
            self.samples.taken.push(Sample { pc: site.pc, picture, repeats });
        }
    }

    /// See [`Sample::repeats`].
    fn repeats(&self, names: &Shapes, product: &Product, side: usize) -> Vec<(usize, String)> {
        let operand = &product.operands[side];
        let Some(tile) = &operand.tile else { return Vec::new() };
        let points = product.points(side);
        let needs = |(element, &point): (usize, &Point)| {
            let row = element / points.columns;
            let first = tile.rows[..row].iter().position(|&it| it == tile.rows[row] && point != 0)?;
            let shift = Point::from((row - first) as i64 * tile.row_spacing.gap) << (64 * tile.line_half());
            Some((element, names.name(&[point + shift], self.blank(operand))))
        };
        points.points.iter().enumerate().filter_map(needs).collect()
    }

    /// The registers as they are before the `mma`.
    pub(super) fn picture(&self, origins: &Origins, names: &Shapes, product: &Product) -> exhibits::Product {
        let site = product.site;
        let frame = self.frame(product);
        let mut operands: Vec<_> = (0..3).map(|side| self.data_paths(origins, names, product, side)).collect();
        if frame.factors.iter().all(Option::is_some) {
            for (cell, point) in operands[2].cells.iter_mut().zip(frame.points(product.matrix(2)).points) {
                cell.target = (point != 0).then(|| names.name(&[point], frame.blank()));
            }
        }
        let who = self.context.grid.warp_id(site.cluster, site.warp).to_string();
        exhibits::Product {
            occurrence: Occurrence { ptx_line: site.instruction.origin.line.0, who, finding: None },
            operands,
        }
    }

    /// Gives the wrong cells their faults. `is_wrong` is of the elements of the operand that is to blame.
    pub(super) fn mark(
        &self,
        picture: &mut exhibits::Product,
        names: &Shapes,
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
        let blank = self.blank(&product.operands[*side]);
        for (element, cell) in picture.operands[*side].cells.iter_mut().enumerate().filter(|(i, _)| is_wrong(*i)) {
            let wanted = addresses.get(element).and_then(|[_, wanted]| *wanted);
            cell.fault = Some(Fault {
                needs: needs.as_ref().map(|needs| names.name(&[needs.points[element]], blank)),
                found_at: wanted.map(|at| self.context.grid.shared_address(at).to_string()),
            });
        }
    }

    /// An operand with the value of each cell, and its way there.
    fn data_paths(&self, origins: &Origins, names: &Shapes, product: &Product, side: usize) -> Operand {
        let matrix = product.matrix(side);
        let slots = product.slots[side];
        let grid = self.context.grid;
        let preferred = product.operands.get(side).map(|operand| (family_of(operand.base)[0], Default::default()));
        let held = element_origins(origins, product.site.warp, slots, matrix);
        let points: Vec<_> =
            held.iter().map(|&origin| self.values.point(self.values.part(origins, origin, preferred))).collect();
        let blank =
            held.iter().map(|&origin| self.values.blank(origin)).find(|&blank| blank != [0; 2]).unwrap_or_default();
        let mut operand = operand(names, side, matrix, &points, blank);
        for (element, cell) in operand.cells.iter_mut().enumerate() {
            let (lane, value) = matrix.holders[element];
            let bits = matrix.bits(product.registers, slots, lane, value);
            cell.value = Some(matrix.ty.number(bits).map_or_else(|| format!("{bits:#x}"), short));
            cell.holds = self.describe(origins, names, &held[element..=element]);
            let Some(load) = self.last_load(origins, product, side, element) else { continue };
            cell.load = Some(grid.program[load.pc].origin.line.0);
            cell.route = load.route;
            let Some(address) = load.address else { continue };
            let is_still_there = self.values.point(origins.shared.get(address)) == points[element];
            let writer = origins.shared.writer(address).filter(|_| is_still_there).map(|writer| {
                let warp = (u32::from(writer.warp) % grid.block_warps()) as usize;
                (grid.program[writer.pc].origin.line.0, warp * LANES + usize::from(writer.lane))
            });
            cell.shared = Some(Shared { address, name: grid.shared_address(address).to_string(), writer });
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
