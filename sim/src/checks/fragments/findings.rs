//! The facts of a finding about an `mma`: what a lane holds, what it should hold, and how it got there.

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc};

use super::Fragments;
use super::addresses::position;
use super::causes::{Cause, Diagnosis};
use super::origins::{Point, Points, Ranges, TensorTable, halves};
use super::product::Product;
use super::rulings::{PendingFinding, Violation};
use crate::detail::{
    DataPathStep, InstructionAt, MmaOperand, OperandSymptom, RegisterRow, RegisterTable, Role, RowTitle, WrongOperand,
};
use crate::report::finding_locations;
use crate::{Detail, Finding};

/// What each register of a lane holds, if the matrix holds these points. The `blank` axes are written as `:`.
pub(super) fn register_row(
    tensor_table: &TensorTable,
    title: RowTitle,
    (matrix, lane): (&Matrix, usize),
    grid: &Points,
    blank: Point,
) -> RegisterRow {
    let points: Vec<_> = (0..matrix.values()).map(|value| grid.points[matrix.element(lane, value)]).collect();
    let per_register = (32 / matrix.ty.bits() as usize).max(1);
    RegisterRow { title, registers: points.chunks(per_register).map(|run| tensor_table.name(run, blank)).collect() }
}

impl Fragments<'_> {
    pub(super) fn pending_finding(
        &mut self,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
    ) -> PendingFinding {
        let mut picture = self.context.quota.is_some().then(|| Box::new(self.picture(product)));
        let side = diagnosis.side;
        let operand = &product.operands[side];
        let matrix = product.mma.matrices()[side];
        let grid = self.context.grid;

        let repeated = self.repeated_k(product);
        let is_wrong = |element: usize| match (&diagnosis.needs, &operand.reading) {
            (Some(needs), _) => needs.points[element] != 0 && needs.points[element] != operand.grid().points[element],
            (None, Some(reading)) if violation == Violation::Twice => {
                let shift = if product.frame(0).form.leader() == 0 { 0 } else { product.k(0).0 };
                let k = reading.ks[element % matrix.columns].saturating_add(shift);
                repeated.pieces().iter().any(|piece| piece.contains(&k))
            }
            _ => operand.grid().points[element] != 0,
        };
        if let Some(picture) = &mut picture {
            self.mark(picture, product, violation, diagnosis, is_wrong);
        }
        // The example is the first wrong value of the first lane that has one.
        let mut values = (0..LANES).flat_map(|lane| (0..matrix.values()).map(move |value| (lane, value)));
        let (lane, value) = values.find(|&(lane, value)| is_wrong(matrix.element(lane, value))).unwrap_or((0, 0));
        let element = matrix.element(lane, value);
        let [given, wanted] = diagnosis.addresses.get(element).copied().unwrap_or_default();

        let is_of_accumulator = matches!(violation, Violation::Moved(_));
        let needed = diagnosis.needs.as_ref().zip(wanted).map(|(needs, address)| {
            (self.context.tensor_table.name(&[needs.points[element]], operand.blank()), grid.shared_address(address))
        });
        let detail = Detail::WrongOperand(WrongOperand {
            operand: MmaOperand::ALL[side],
            tensors: self.tensor_names(operand.grid().example()),
            other_tensors: self.tensor_names(product.operands[1 - side].grid().example()),
            symptom: self.symptom(product, violation, diagnosis),
            tables: if is_of_accumulator {
                vec![self.accumulator_table(product)]
            } else {
                self.operand_tables(product, violation, diagnosis, lane)
            },
            data_path: if is_of_accumulator { Vec::new() } else { self.data_path(product, side, (lane, value), given) },
            needed,
            may_mean_transpose: diagnosis.is_tentative,
            fixes: self.fixes(product, violation, diagnosis),
        });
        let site = product.site;
        let further = self.further_places(product, violation, side, position(matrix, value).0, given);
        let locations =
            finding_locations(grid.program, vec![(site.pc, grid.warp_role(site.cluster, site.warp))], further);
        PendingFinding {
            finding: Finding::in_language(grid.program.language, detail, locations),
            picture,
            cluster: site.cluster,
            loads: product.operands.iter().filter_map(|operand| operand.load).collect(),
            rests_on: operand.family.filter(|_| diagnosis.cause.is_none()),
            is_tentative: diagnosis.is_tentative,
        }
    }

    /// The tensor of an element, or the two of a result.
    fn tensor_names(&self, point: Point) -> Vec<String> {
        let infos = halves(point).into_iter().filter_map(|half| self.context.tensor_table.info(half));
        infos.map(|info| info.tensor.name.clone()).collect()
    }

    /// The instructions behind the wrong `register` of an operand, which was read at `address`.
    fn further_places(
        &self,
        product: &Product,
        violation: Violation,
        side: usize,
        register: usize,
        address: Option<u32>,
    ) -> Vec<(Pc, Role)> {
        let load = |side: usize, register| {
            let pc = self.via(product, side, register)?.pc;
            let operand = MmaOperand::ALL[side];
            let is_packed = matches!(self.origins.program[pc].op, Op::Compute(_));
            Some((pc, if is_packed { Role::OperandPacking { operand } } else { Role::OperandLoad { operand } }))
        };
        let is_of_accumulator = matches!(violation, Violation::Moved(_));
        let accumulator = product.start.sum.as_ref().filter(|_| is_of_accumulator);
        let writer = address.and_then(|address| self.origins.shared.writer(address)).filter(|_| !is_of_accumulator);
        let places = [
            accumulator.map(|sum| (sum.pc, Role::AccumulatorProduct)),
            load(side, register),
            product.operands[side].sum.as_ref().map(|sum| (sum.pc, Role::OperandProduct)),
            writer.map(|writer| (writer.pc, Role::OperandWrite)),
            load(1 - side, 0).filter(|_| !matches!(violation, Violation::Mixed(_) | Violation::Moved(_))),
        ];
        places.into_iter().flatten().collect()
    }

    /// The k that the accumulator has already, or else all of the product's.
    fn repeated_k(&self, product: &Product) -> Ranges {
        let new = product.k(product.frame(0).form.leader()).1.unwrap_or_default();
        let old = product.term().zip(product.start.sum.as_ref()).and_then(|(term, sum)| sum.terms[term].k.as_ref());
        old.map(|old| old.common(&new)).filter(|common| !common.pieces().is_empty()).unwrap_or(new)
    }

    fn symptom(&self, product: &Product, violation: Violation, diagnosis: &Diagnosis) -> OperandSymptom {
        let k = |side: usize| {
            product.operands[side].reading.as_ref().map(|reading| reading.k.0.pieces().to_vec()).unwrap_or_default()
        };
        match (violation, &diagnosis.cause) {
            (_, Some(Cause::Transposed)) => OperandSymptom::TransposedBlocks,
            (_, Some(Cause::Exchanged { .. } | Cause::RowAddresses(..))) => OperandSymptom::Misplaced,
            (Violation::Mixed(_), _) => OperandSymptom::WrongElements,
            (Violation::Order, _) => OperandSymptom::OrdersDiffer,
            (Violation::Offset, _) => {
                OperandSymptom::RangesDiffer { k: k(diagnosis.side), other_k: k(1 - diagnosis.side) }
            }
            (Violation::Transposed(_), _) => OperandSymptom::TransposedTiles,
            (Violation::Moved(_), _) => OperandSymptom::WrongAccumulator,
            _ => OperandSymptom::RepeatedK { k: self.repeated_k(product).pieces().to_vec() },
        }
    }

    fn operand_tables(
        &self,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
        lane: usize,
    ) -> Vec<RegisterTable> {
        let row = |title, side: usize, grid: &Points| {
            let fragment = (product.mma.matrices()[side], lane);
            register_row(&self.context.tensor_table, title, fragment, grid, product.operands[side].blank())
        };
        let side = diagnosis.side;
        let held = row(RowTitle::Held { lane: lane as u32 }, side, product.operands[side].grid());
        let needed = diagnosis.needs.as_ref().map(|needs| row(RowTitle::Needed, side, needs));
        let mut tables =
            vec![RegisterTable { operand: MmaOperand::ALL[side], rows: [held].into_iter().chain(needed).collect() }];
        if matches!(violation, Violation::Order | Violation::Offset | Violation::Transposed(_)) {
            let rows = vec![row(RowTitle::OtherOperand, 1 - side, product.operands[1 - side].grid())];
            tables.push(RegisterTable { operand: MmaOperand::ALL[1 - side], rows });
        }
        tables
    }

    fn accumulator_table(&self, product: &Product) -> RegisterTable {
        let matrix = product.mma.matrices()[2];
        let new = product.frame(0);
        let in_place =
            product.term().zip(product.start.sum.as_ref()).map(|(term, sum)| sum.terms[term].frame.points(matrix));
        let added = new.points(matrix);
        let old = product.start.rearranged.clone().or(in_place).unwrap_or_else(|| added.clone());
        let differs = |i: usize| old.points[i] != added.points[i] && old.points[i] != 0 && added.points[i] != 0;
        let lane = (0..matrix.holders.len()).filter(|&i| differs(i)).map(|i| matrix.holders[i].0).min().unwrap_or(0);
        let row = |title, grid| register_row(&self.context.tensor_table, title, (matrix, lane), grid, new.form.blank());
        let rows = vec![row(RowTitle::Held { lane: lane as u32 }, &old), row(RowTitle::Added, &added)];
        RegisterTable { operand: MmaOperand::C, rows }
    }

    /// The steps from the tensor to a lane's value, which was read at `address`.
    fn data_path(
        &self,
        product: &Product,
        side: usize,
        (lane, value): (usize, usize),
        address: Option<u32>,
    ) -> Vec<DataPathStep> {
        let operand = &product.operands[side];
        let matrix = product.mma.matrices()[side];
        let grid = self.context.grid;
        let (register, byte) = position(matrix, value);
        let point = operand.grid().points[matrix.element(lane, value)];
        let mut steps =
            vec![DataPathStep::Element { element: self.context.tensor_table.name(&[point], operand.blank()) }];
        if let Some(sum) = &operand.sum {
            steps.push(DataPathStep::Instruction(InstructionAt::new(grid.program, sum.pc)));
        }
        if let Some(address) = address {
            if let Some(writer) = self.origins.shared.writer(address) {
                steps.push(writer.step(grid, product.site.cluster));
            }
            steps.push(DataPathStep::Shared { address: grid.shared_address(address) });
        }
        if let Some(via) = self.via(product, side, register) {
            let at = InstructionAt::new(grid.program, via.pc);
            match (&grid.program[via.pc].op, via.source(grid.program, lane, byte).zip(via.register)) {
                (Op::Compute(_), _) => {}
                (Op::LoadMatrix(..), Some(((_, address_lane), output))) => {
                    steps.push(DataPathStep::MatrixLoad {
                        at,
                        address_lane: address_lane as u32,
                        output: output as u32,
                    });
                }
                _ => steps.push(DataPathStep::Instruction(at)),
            }
        }
        steps.push(DataPathStep::Register {
            operand: MmaOperand::ALL[side],
            register: register as u32,
            lane: lane as u32,
        });
        steps
    }
}
