//! The words of a finding about an `mma`: what a lane holds, what it should hold, and how it got there.

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Matrix, Pc};

use super::Fragments;
use super::addresses::position;
use super::causes::{Cause, Diagnosis};
use super::product::Product;
use super::verdicts::{Breach, PendingFinding};
use crate::checks::fragments::origins::{Point, Points, Ranges, TensorTable, halves};
use crate::report::{instruction_name, locate, padded};
use crate::{Finding, Kind};

/// Tables that would be wider than this are turned on their side.
const WIDTH: usize = 100;
pub(crate) const OPERANDS: [&str; 4] = ["A", "B", "C", "D"];

/// `a1`
pub(crate) fn register_name(side: usize, register: usize) -> String {
    format!("{}{register}", OPERANDS[side].to_lowercase())
}

/// What each register of a lane holds.
pub(super) fn contents(
    tensor_table: &TensorTable,
    matrix: &Matrix,
    grid: &Points,
    blank: Point,
    lane: usize,
) -> Vec<String> {
    let points: Vec<_> = (0..matrix.values()).map(|value| grid.points[matrix.element(lane, value)]).collect();
    points.chunks((32 / matrix.ty.bits() as usize).max(1)).map(|run| tensor_table.name(run, blank)).collect()
}

/// A heading, and a text for each register.
type Row = (String, Vec<String>);

pub(super) fn table(side: usize, rows: &[Row]) -> Vec<String> {
    let widest = |cells: &mut dyn Iterator<Item = &String>| cells.map(|cell| cell.chars().count()).max().unwrap_or(0);
    let heading = widest(&mut rows.iter().map(|row| &row.0));
    let (cell, count) = (widest(&mut rows.iter().flat_map(|row| &row.1)), rows[0].1.len());
    let line = |parts: Vec<String>| parts.join("  ").trim_end().to_owned();
    if heading + count * (cell + 5) <= WIDTH {
        let entry =
            |(register, text): (usize, &String)| format!("{} {}", register_name(side, register), padded(text, cell));
        let row = |(name, cells): &Row| {
            line([padded(name, heading)].into_iter().chain(cells.iter().enumerate().map(entry)).collect())
        };
        return rows.iter().map(row).collect();
    }
    let cell = cell.max(heading);
    let turned = |first: String, pick: &dyn Fn(&Row) -> &String| {
        line([first].into_iter().chain(rows.iter().map(|row| padded(pick(row), cell))).collect())
    };
    let registers = (0..count).map(|register| turned(register_name(side, register), &|row| &row.1[register]));
    vec![[turned("in".into(), &|row| &row.0)].into_iter().chain(registers).collect::<Vec<_>>().join("\n")]
}

impl Fragments<'_> {
    /// `` `A` ``, or `` `Q`·`K` `` for results.
    pub(super) fn source_name(&self, point: Point) -> String {
        let infos = halves(point).into_iter().filter_map(|half| self.context.tensor_table.info(half));
        format!("`{}`", infos.map(|info| info.tensor.name.as_str()).collect::<Vec<_>>().join("·"))
    }

    pub(super) fn pending_finding(
        &mut self,
        product: &Product,
        breach: Breach,
        diagnosis: &Diagnosis,
    ) -> PendingFinding {
        let mut picture = self.context.quota.is_some().then(|| Box::new(self.picture(product)));
        let (&Diagnosis { side, .. }, site, grid) = (diagnosis, product.site, self.context.grid);
        let (operand, matrix, tensor_table) =
            (&product.operands[side], product.mma.matrices()[side], &self.context.tensor_table);
        let mut finding = Finding::new(Kind::WrongFragment, self.headline(product, breach, diagnosis));

        // The first value of the first lane that is not as it should be.
        let repeated = self.repeated_k(product);
        let is_wrong = |element: usize| match (&diagnosis.needs, &operand.reading) {
            (Some(needs), _) => needs.points[element] != 0 && needs.points[element] != operand.grid().points[element],
            (None, Some(reading)) if breach == Breach::Twice => {
                let shift = if product.frame(0).form.leader() == 0 { 0 } else { product.k(0).0 };
                let k = reading.ks[element % matrix.columns].saturating_add(shift);
                repeated.pieces().iter().any(|piece| piece.contains(&k))
            }
            _ => operand.grid().points[element] != 0,
        };
        if let Some(picture) = &mut picture {
            self.mark(picture, product, breach, diagnosis, is_wrong);
        }
        let mut values = (0..LANES).flat_map(|lane| (0..matrix.values()).map(move |value| (lane, value)));
        let (lane, value) = values.find(|&(lane, value)| is_wrong(matrix.element(lane, value))).unwrap_or((0, 0));
        let (element, register) = (matrix.element(lane, value), position(matrix, value).0);

        let of = |grid: &Points| contents(tensor_table, matrix, grid, operand.blank(), lane);
        match breach {
            Breach::Moved(_) => finding.notes.extend(self.accumulator_table(product)),
            _ => {
                let needs = diagnosis.needs.iter().map(|needs| ("the mma needs".to_owned(), of(needs)));
                let rows: Vec<_> =
                    [(format!("lane {lane} holds"), of(operand.grid()))].into_iter().chain(needs).collect();
                finding.notes.extend(table(side, &rows));
            }
        }
        let [given, wanted] = diagnosis.addresses.get(element).copied().unwrap_or_default();
        if matches!(breach, Breach::Order | Breach::Offset | Breach::Transposed(_)) {
            let (other, matrix) = (&product.operands[1 - side], product.mma.matrices()[1 - side]);
            let cells = contents(tensor_table, matrix, other.grid(), other.blank(), lane);
            finding.notes.extend(table(1 - side, &[(format!("its operand {} is", OPERANDS[1 - side]), cells)]));
        }
        if !matches!(breach, Breach::Moved(_)) {
            finding.notes.push(self.way(product, side, (lane, value), given));
        }
        if let Some((needs, address)) = diagnosis.needs.as_ref().zip(wanted) {
            let name = tensor_table.name(&[needs.points[element]], operand.blank());
            finding.notes.push(format!("{name}, which belongs there, is at {}", grid.shared_name(address)));
        }
        if diagnosis.is_tentative {
            finding.notes.push(
                "only tiles on the diagonal were seen, so the kernel might also mean the transposed matrix".into(),
            );
        }
        finding.help = Some(self.help(product, breach, diagnosis));

        let (mut further, load) = (Vec::new(), |side, register| self.via(product, side, register).map(|via| via.pc));
        let verb = |pc: Pc| if matches!(grid.program[pc].op, Op::Compute(_)) { "packed" } else { "loaded" };
        let loaded = |side: usize, pc: Pc| (pc, format!("operand {} is {} here", OPERANDS[side], verb(pc)));
        if let Breach::Moved(_) = breach {
            further.extend(product.start.sum.as_ref().map(|sum| (sum.pc, "the accumulator comes from here".into())));
        }
        further.extend(load(side, register).map(|pc| loaded(side, pc)));
        further.extend(operand.sum.as_ref().map(|sum| (sum.pc, "and computed here".into())));
        let writer = given
            .and_then(|address| self.origins.shared.writer(address))
            .filter(|_| !matches!(breach, Breach::Moved(_)));
        further.extend(writer.map(|writer| (writer.pc, "from what is written here".into())));
        if !matches!(breach, Breach::Mixed(_) | Breach::Moved(_)) {
            further.extend(load(1 - side, 0).map(|pc| loaded(1 - side, pc)));
        }
        locate(grid.program, &mut finding, vec![(site.pc, grid.warp_name(site.block, site.warp))], further);
        let loads = product.operands.iter().filter_map(|operand| operand.load).collect();
        let rests_on = operand.family.filter(|_| diagnosis.cause.is_none());
        PendingFinding { finding, picture, block: site.block, loads, rests_on, is_tentative: diagnosis.is_tentative }
    }

    /// The k that the accumulator has already, or else all of the product's.
    fn repeated_k(&self, product: &Product) -> Ranges {
        let new = product.k(product.frame(0).form.leader()).1.unwrap_or_default();
        let old = product.term().zip(product.start.sum.as_ref()).and_then(|(term, sum)| sum.terms[term].k.as_ref());
        old.map(|old| old.common(&new)).filter(|common| !common.pieces().is_empty()).unwrap_or(new)
    }

    fn headline(&self, product: &Product, breach: Breach, diagnosis: &Diagnosis) -> String {
        let [own, other] = [diagnosis.side, 1 - diagnosis.side].map(|side| &product.operands[side]);
        let [name, other_name] = [own, other].map(|operand| self.source_name(operand.grid().example()));
        let (operand, k) = (OPERANDS[diagnosis.side], |operand: &crate::checks::fragments::origins::Operand| {
            operand.reading.as_ref().map(|reading| reading.k.0.to_string()).unwrap_or_default()
        });
        match (breach, &diagnosis.cause) {
            (_, Some(Cause::Transposed)) => {
                format!("this mma's operand {operand} has each 8×8 block of {name} transposed")
            }
            (_, Some(Cause::Exchanged { .. } | Cause::RowAddresses(..))) => {
                format!("this mma's operand {operand} has the right elements of {name} in the wrong places")
            }
            (Breach::Mixed(_), _) => format!("this mma's operand {operand} holds the wrong elements of {name}"),
            (Breach::Order, _) => {
                format!("this mma's operands have their k in different orders: {name} is not as {other_name}")
            }
            (Breach::Offset, _) => {
                format!("this mma multiplies k = {} of {name} by k = {} of {other_name}", k(own), k(other))
            }
            (Breach::Transposed(_), _) => format!("this mma's operand {operand} holds transposed tiles of {name}"),
            (Breach::Moved(_), _) => "this mma adds to an accumulator that belongs to other results".into(),
            _ => format!("this mma adds k = {} to its accumulator a second time", self.repeated_k(product)),
        }
    }

    fn accumulator_table(&self, product: &Product) -> Vec<String> {
        let (matrix, new) = (product.mma.matrices()[2], product.frame(0));
        let in_place =
            product.term().zip(product.start.sum.as_ref()).map(|(term, sum)| sum.terms[term].frame.points(matrix));
        let added = new.points(matrix);
        let old = product.start.rearranged.clone().or(in_place).unwrap_or_else(|| added.clone());
        let differs = |i: usize| old.points[i] != added.points[i] && old.points[i] != 0 && added.points[i] != 0;
        let lane = (0..matrix.holders.len()).filter(|&i| differs(i)).map(|i| matrix.holders[i].0).min().unwrap_or(0);
        let of = |grid: &Points| contents(&self.context.tensor_table, matrix, grid, new.form.blank(), lane);
        table(2, &[(format!("lane {lane} holds"), of(&old)), ("the mma adds".into(), of(&added))])
    }

    /// The data path from the tensor to a lane's value, which was read at `address`.
    fn way(&self, product: &Product, side: usize, (lane, value): (usize, usize), address: Option<u32>) -> String {
        let (operand, matrix, grid) = (&product.operands[side], product.mma.matrices()[side], self.context.grid);
        let (register, byte) = position(matrix, value);
        let mut steps = vec![
            self.context.tensor_table.name(&[operand.grid().points[matrix.element(lane, value)]], operand.blank()),
        ];
        steps.extend(operand.sum.as_ref().map(|sum| instruction_name(grid.program, sum.pc)));
        if let Some(address) = address {
            steps.extend(self.origins.shared.writer(address).map(|writer| writer.name(grid)));
            steps.push(grid.shared_name(address));
        }
        if let Some(via) =
            self.via(product, side, register).filter(|via| !matches!(grid.program[via.pc].op, Op::Compute(_)))
        {
            let giver =
                via.source(grid.program, lane, byte).filter(|_| matches!(grid.program[via.pc].op, Op::LoadMatrix(..)));
            let detail = giver
                .zip(via.register)
                .map(|((_, giver), output)| format!(", from lane {giver}'s address into its register {output}"));
            steps.push(instruction_name(grid.program, via.pc) + &detail.unwrap_or_default());
        }
        steps.push(format!("{} of lane {lane}", register_name(side, register)));
        format!("the way there: {}", steps.join("\n→ "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_room_for_any_name() {
        let name = "A".repeat(70_000);
        assert!(table(0, &[("lane 0 holds".into(), vec![name.clone()])])[0].ends_with(&name));
    }
}
