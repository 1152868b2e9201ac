//! The facts of a finding about an `mma`: what a lane holds, what it should hold, and how it got there.

use std::ops::Range;

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc};

use super::addresses::register_of;
use super::fixes::general_fix;
use super::repairs::moved_elements;
use super::{Cause, Diagnosis};
use crate::checks::fragments::Fragments;
use crate::checks::fragments::judge::are_alike;
use crate::checks::fragments::outputs::Ranges;
use crate::checks::fragments::points::{Point, Points, halves};
use crate::checks::fragments::product::Product;
use crate::checks::fragments::rulings::{PendingFinding, Violation};
use crate::checks::fragments::shapes::Shapes;
use crate::checks::fragments::sums::Term;
use crate::checks::fragments::tile::Tile;
use crate::detail::{
    DataPathStep, DescribedElement, InstructionAt, MmaOperand, OperandSymptom, RegisterRow, RegisterTable, Role,
    RowTitle, WrongOperand,
};
use crate::report::finding_locations;
use crate::shadow::origins::Origins;
use crate::{Detail, Finding};

/// What each register of a lane holds, if the matrix holds these points.
pub(in crate::checks::fragments) fn register_row(
    names: &Shapes,
    title: RowTitle,
    (matrix, lane): (&Matrix, usize),
    points: &Points,
    blank: [i64; 2],
) -> RegisterRow {
    let points: Vec<_> = (0..matrix.values()).map(|value| points.points[matrix.element(lane, value)]).collect();
    let per_register = (32 / matrix.ty.bits() as usize).max(1);
    RegisterRow { title, registers: points.chunks(per_register).map(|run| names.name(run, blank)).collect() }
}

/// The tensor of an element, or the two of a result.
fn tensor_names(names: &Shapes, point: Point) -> Vec<String> {
    halves(point).into_iter().filter_map(|half| Some(names.find(half)?.name.clone())).collect()
}

/// The k at these offsets of one operand of a term: as its tensor counts them, or else from the term's lowest.
fn k_ranges(names: &Shapes, term: &Term, side: usize, offsets: impl Iterator<Item = i64>) -> Vec<Range<i64>> {
    let unit = term.step.units[side].max(1);
    let start = term.frame.factors[side].as_ref().map_or(0, |factor| factor.k_start());
    let axis = names
        .find(start)
        .filter(|it| it.is_declared)
        .and_then(|it| it.only(it.along(unit)))
        .filter(|it| it.stride == unit);
    let k = |offset: i64| axis.map_or((offset - term.step.bounds[side][0]) / unit, |axis| axis.of(start + offset));
    Ranges::of(offsets.map(k)).pieces().to_vec()
}

/// The symptom of a violation that a term's last step shows, with `side` to blame.
fn step_symptom(names: &Shapes, term: &Term, violation: Violation, side: usize) -> OperandSymptom {
    let pairs = term.step.addend.pairs();
    let k = |side: usize| k_ranges(names, term, side, pairs.iter().map(|pair| pair.1[side]));
    let (slots, before) = term.step.repeated;
    let repeated =
        |side: usize| pairs.iter().filter(move |pair| slots >> (pair.0 % 128) & 1 == 1).map(move |pair| pair.1[side]);
    match violation {
        Violation::Order if !term.step.addend.is_in_order() => OperandSymptom::OrdersDiffer,
        Violation::Order | Violation::Offset => OperandSymptom::RangesDiffer { k: k(side), other_k: k(1 - side) },
        Violation::Stuck(_) => {
            let back = before[1 - side] - repeated(1 - side).next().unwrap_or(0);
            let [other_k, earlier_k] =
                [0, back].map(|by| k_ranges(names, term, 1 - side, repeated(1 - side).map(|it| it + by)));
            OperandSymptom::SameElements { other_k, earlier_k }
        }
        Violation::Twice => OperandSymptom::RepeatedK { k: k_ranges(names, term, 0, repeated(0)) },
        Violation::Transposed(_) => OperandSymptom::TransposedTiles,
        Violation::Moved(_) => OperandSymptom::WrongAccumulator,
        _ => OperandSymptom::WrongElements,
    }
}

impl Fragments<'_> {
    pub(in crate::checks::fragments) fn pending_finding(
        &self,
        origins: &Origins,
        product: &Product,
        term: Option<&Term>,
        violation: Violation,
        diagnosis: &Diagnosis,
    ) -> PendingFinding {
        let side = diagnosis.side;
        let operand = &product.operands[side];
        let matrix = product.matrix(side);
        let grid = self.context.grid;
        let held = product.points(side);
        let fit = operand.tile.as_ref().filter(|tile| !tile.has_results).map(|tile| match &diagnosis.needs {
            Some(needs) => Tile::new(needs).fit(),
            None => tile.box_fit(),
        });
        let names = &self.names(fit.map(|fit| (operand.base, fit)));

        let repeated = term.map(|term| term.step.repeated.0).filter(|&slots| slots != 0).unwrap_or(!0);
        let moved = match &diagnosis.cause {
            Some(Cause::Registers { order, is_transposed, swapped_halves }) => {
                moved_elements(matrix, (order, *is_transposed, *swapped_halves))
            }
            _ => Vec::new(),
        };
        let is_wrong = |element: usize| match &diagnosis.needs {
            _ if !moved.is_empty() => moved[element],
            Some(needs) => needs.points[element] != 0 && needs.points[element] != held.points[element],
            None => held.points[element] != 0 && repeated >> (element % matrix.columns % 128) & 1 == 1,
        };
        let mut picture = self.context.quota.is_some().then(|| Box::new(self.picture(origins, names, product)));
        if let Some(picture) = &mut picture {
            self.mark(picture, names, product, violation, diagnosis, is_wrong);
        }
        // The example is the first wrong value of the first lane that has one.
        let mut values = (0..LANES).flat_map(|lane| (0..matrix.values()).map(move |value| (lane, value)));
        let (lane, value) = values
            .find(|&(lane, value)| {
                is_wrong(matrix.element(lane, value)) && held.points[matrix.element(lane, value)] != 0
            })
            .unwrap_or((0, 0));
        let element = matrix.element(lane, value);
        let [given, wanted] = diagnosis.addresses.get(element).copied().unwrap_or_default();

        let symptom = match (&diagnosis.cause, term) {
            (Some(Cause::Registers { order, is_transposed: true, .. }), _) if order.is_sorted() => {
                OperandSymptom::TransposedBlocks
            }
            (Some(Cause::Registers { .. } | Cause::RowAddresses(..)), _) => OperandSymptom::Misplaced,
            (Some(Cause::Descriptor(fix)), _)
                if fix.concerns_layout() || matches!(violation, Violation::Transposed(_)) =>
            {
                OperandSymptom::WrongElements
            }
            (_, Some(term)) => step_symptom(names, term, violation, side),
            _ if violation == Violation::Moved(side) => OperandSymptom::WrongAccumulator,
            _ => OperandSymptom::WrongElements,
        };
        let is_of_accumulator = symptom == OperandSymptom::WrongAccumulator;
        let needed = diagnosis.needs.as_ref().zip(wanted).map(|(needs, address)| {
            (names.name(&[needs.points[element]], self.blank(operand)), grid.shared_address(address))
        });
        let described =
            self.described_operand(product, side).filter(|_| !is_of_accumulator).map(|it| DescribedElement {
                start: grid.shared_address(it.descriptor.start),
                leading: it.descriptor.leading,
                stride: it.descriptor.stride,
                swizzle: it.descriptor.swizzle.to_string(),
                row: self.first_row(product.site.warp, side) + (element / matrix.columns) as u32,
                k: (element % matrix.columns) as u32,
            });
        let detail = Detail::WrongOperand(WrongOperand {
            instruction: product.site.instruction.op.name(),
            operand: MmaOperand::ALL[side],
            tensors: tensor_names(names, operand.base),
            other_tensors: tensor_names(names, product.operands[1 - side].base),
            symptom,
            tables: if is_of_accumulator {
                vec![self.accumulator_table(names, product)]
            } else if described.is_some() {
                Vec::new()
            } else {
                self.operand_tables(names, product, violation, diagnosis, lane)
            },
            data_path: if is_of_accumulator {
                Vec::new()
            } else {
                self.data_path(origins, names, product, side, element, given)
            },
            needed,
            described,
            may_mean_transpose: diagnosis.is_tentative,
            fixes: self.fixes(origins, product, violation, diagnosis),
        });
        // Such a descriptor often strays into another stage, and then the race is its doing.
        let has_wrong_field = matches!(&diagnosis.cause, Some(Cause::Descriptor(fix)) if fix.concerns_layout());
        let mut places = self.places(origins, product, violation, diagnosis, element);
        let locations = finding_locations(grid.program, vec![places.remove(0)], places);
        PendingFinding {
            finding: Finding::in_language(grid.program.language, detail, locations),
            picture,
            cluster: product.site.cluster,
            loads: product.operands.iter().filter_map(|operand| operand.load).filter(|_| !has_wrong_field).collect(),
            has_cause: diagnosis.cause.is_some(),
            is_tentative: diagnosis.is_tentative,
        }
    }

    /// The finding for a step that partial sums bring into their total. Its registers are gone by then.
    pub(in crate::checks::fragments) fn pending_finding_of_total(
        &self,
        term: &Term,
        violation: Violation,
        side: usize,
    ) -> PendingFinding {
        let program = self.context.grid.program;
        let names = &self.names(None);
        let factors = &term.frame.factors;
        let [tensors, other_tensors] =
            [side, 1 - side].map(|side| tensor_names(names, factors[side].as_ref().map_or(0, |it| it.base)));
        let operand = MmaOperand::ALL[side];
        let detail = Detail::WrongOperand(WrongOperand {
            instruction: program[term.frame.pc].op.name(),
            operand,
            tensors,
            other_tensors,
            symptom: step_symptom(names, term, violation, side),
            tables: Vec::new(),
            data_path: Vec::new(),
            needed: None,
            described: None,
            may_mean_transpose: false,
            fixes: general_fix(violation).into_iter().collect(),
        });
        let load = factors[side].as_ref().and_then(|factor| factor.load).map(|pc| (pc, Role::OperandLoad { operand }));
        let mut places: Vec<_> = load.into_iter().chain([(term.frame.pc, Role::Product)]).collect();
        let locations = finding_locations(program, vec![places.remove(0)], places);
        PendingFinding {
            finding: Finding::in_language(program.language, detail, locations),
            picture: None,
            cluster: self.cluster,
            loads: factors.iter().flatten().filter_map(|factor| factor.load).collect(),
            has_cause: false,
            is_tentative: false,
        }
    }

    /// The instructions behind a wrong `element` of an operand, with the one to edit first.
    fn places(
        &self,
        origins: &Origins,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
        element: usize,
    ) -> Vec<(Pc, Role)> {
        let side = diagnosis.side;
        let site = product.site;
        let load = |side: usize, element| {
            let pc = self.last_load(origins, product, side, element)?.pc;
            let operand = MmaOperand::ALL[side];
            let is_packed = matches!(origins.program[pc].op, Op::Compute(_));
            Some((pc, if is_packed { Role::OperandPacking { operand } } else { Role::OperandLoad { operand } }))
        };
        let mma = Some((site.pc, self.context.grid.warp_role(site.cluster, site.warp)));
        let address = diagnosis.addresses.get(element).and_then(|pair| pair[0]);
        let writer =
            address.and_then(|address| origins.shared.writer(address)).map(|writer| (writer.pc, Role::OperandWrite));
        let inner = product.operands[side].sum.map(|index| (self.values.sums[index].pc, Role::OperandProduct));
        let other_load = load(1 - side, 0).filter(|_| violation.side().is_none());
        // Where shared memory is read as it was written, the wrong elements were brought there.
        let is_within_tile = matches!(violation, Violation::Jumbled(_) | Violation::StrayRows(_))
            || violation == Violation::Order && are_alike(product);
        let is_misread = diagnosis.cause.as_ref().map_or(is_within_tile, |cause| !matches!(cause, Cause::Stride(..)));
        let places = match violation {
            Violation::Moved(_) => [
                mma,
                product.start.sum.map(|it| (self.values.sums[it].pc, Role::AccumulatorProduct)),
                load(side, 0),
                None,
                None,
            ],
            _ if is_misread || inner.is_some() => [load(side, element), mma, writer, inner, other_load],
            _ => [writer, load(side, element), mma, inner, other_load],
        };
        places.into_iter().flatten().collect()
    }

    fn operand_tables(
        &self,
        names: &Shapes,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
        lane: usize,
    ) -> Vec<RegisterTable> {
        let row = |title, side: usize, points: &Points| {
            register_row(names, title, (product.matrix(side), lane), points, self.blank(&product.operands[side]))
        };
        let side = diagnosis.side;
        let held = row(RowTitle::Held { lane: lane as u32 }, side, &product.points(side));
        let needed = diagnosis.needs.as_ref().map(|needs| row(RowTitle::Needed, side, needs));
        let mut tables =
            vec![RegisterTable { operand: MmaOperand::ALL[side], rows: [held].into_iter().chain(needed).collect() }];
        if matches!(violation, Violation::Order | Violation::Offset | Violation::Stuck(_) | Violation::Transposed(_)) {
            let rows = vec![row(RowTitle::OtherOperand, 1 - side, &product.points(1 - side))];
            tables.push(RegisterTable { operand: MmaOperand::ALL[1 - side], rows });
        }
        tables
    }

    fn accumulator_table(&self, names: &Shapes, product: &Product) -> RegisterTable {
        let matrix = product.matrix(2);
        let new = self.frame(product);
        let added = new.points(matrix);
        let in_place = self.earlier_term(product).map(|term| term.frame.points(matrix));
        let old = product.start.rearranged.clone().or(in_place).unwrap_or_else(|| added.clone());
        let name = |points: &Points, element: usize| names.name(&[points.points[element]], new.blank());
        let differs = |&element: &usize| {
            old.points[element] != 0 && added.points[element] != 0 && name(&old, element) != name(&added, element)
        };
        let lane =
            (0..matrix.holders.len()).filter(differs).map(|element| matrix.holders[element].0).min().unwrap_or(0);
        let row = |title, points| register_row(names, title, (matrix, lane), points, new.blank());
        let rows = vec![row(RowTitle::Held { lane: lane as u32 }, &old), row(RowTitle::Added, &added)];
        RegisterTable { operand: MmaOperand::C, rows }
    }

    /// The steps from the tensor to an element of an operand, which was read at `address`.
    fn data_path(
        &self,
        origins: &Origins,
        names: &Shapes,
        product: &Product,
        side: usize,
        element: usize,
        address: Option<u32>,
    ) -> Vec<DataPathStep> {
        let operand = &product.operands[side];
        let matrix = product.matrix(side);
        let grid = self.context.grid;
        let (lane, value) = matrix.holders[element];
        let mut steps = vec![DataPathStep::Element {
            element: names.name(&[product.points(side).points[element]], self.blank(operand)),
        }];
        if let Some(index) = operand.sum {
            steps.push(DataPathStep::Instruction(InstructionAt::new(grid.program, self.values.sums[index].pc)));
        }
        if let Some(address) = address {
            steps.extend(origins.shared.writer(address).map(|writer| writer.step(grid, product.site.cluster)));
            steps.push(DataPathStep::Shared { address: grid.shared_address(address) });
        }
        let load = self.last_load(origins, product, side, element);
        if let Some(load) = load.filter(|load| !matches!(grid.program[load.pc].op, Op::Compute(_))) {
            let at = InstructionAt::new(grid.program, load.pc);
            steps.push(match load.route {
                Some([address_lane, output]) => {
                    DataPathStep::MatrixLoad { at, address_lane: address_lane as u32, output: output as u32 }
                }
                None => DataPathStep::Instruction(at),
            });
        }
        if self.described_operand(product, side).is_none() {
            let register = register_of(matrix, value) as u32;
            steps.push(DataPathStep::Register { operand: MmaOperand::ALL[side], register, lane: lane as u32 });
        }
        steps
    }
}
