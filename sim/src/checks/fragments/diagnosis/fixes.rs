//! From the cause of a wrong operand to the changes that would mend it.

use lanescope_isa::op::Op;

use super::addresses::register_of;
use super::{Cause, Diagnosis};
use crate::checks::fragments::Fragments;
use crate::checks::fragments::product::Product;
use crate::checks::fragments::rulings::Violation;
use crate::detail::OperandFix;
use crate::shadow::origins::Origins;

/// What to change where no known slip explains a violation.
pub(super) fn general_fix(violation: Violation) -> Option<OperandFix> {
    match violation {
        Violation::Moved(_) => Some(OperandFix::SeparateAccumulators),
        Violation::Twice => Some(OperandFix::StepThroughKOnce),
        Violation::Offset => Some(OperandFix::MatchTilesOfK),
        Violation::Stuck(_) => Some(OperandFix::AdvanceAlongK),
        Violation::Transposed(_) => Some(OperandFix::TransposeTiles),
        _ => None,
    }
}

impl Fragments<'_> {
    pub(super) fn fixes(
        &self,
        origins: &Origins,
        product: &Product,
        violation: Violation,
        diagnosis: &Diagnosis,
    ) -> Vec<OperandFix> {
        let side = diagnosis.side;
        let operand = &product.operands[side];
        let matrix = product.matrix(side);
        let first_elements = (0..matrix.values())
            .filter(|&value| value == 0 || register_of(matrix, value - 1) != register_of(matrix, value));
        let loads: Vec<_> =
            first_elements.map(|value| self.last_load(origins, product, side, matrix.element(0, value))).collect();
        let load = loads[0].map(|load| &origins.program[load.pc].op);
        // The outputs of one `ldmatrix` that the registers are.
        let outputs =
            loads.iter().map(|load| Some(load.filter(|it| Some(it.pc) == loads[0].map(|first| first.pc))?.route?[1]));
        let outputs = outputs.collect::<Option<Vec<_>>>();
        let is_repacked = operand.sum.is_some() && loads[0].is_none_or(|load| load.address.is_none());
        let Some(cause) = diagnosis.cause.clone() else {
            let unexplained = match is_repacked {
                true => OperandFix::RepackValues,
                false if self.described_operand(product, side).is_some() => OperandFix::CheckDescriptor,
                false => OperandFix::CheckAddresses { instruction: load.map_or("load", Op::name) },
            };
            return vec![general_fix(violation).unwrap_or(unexplained)];
        };
        vec![match cause {
            Cause::Registers { swapped_halves: swapped @ 1.., .. } => OperandFix::SwapHalves {
                registers: (0..matrix.registers()).filter(|it| swapped >> it & 1 == 1).collect(),
            },
            Cause::Registers { order, is_transposed, .. } => {
                let transposition = match load {
                    Some(Op::LoadMatrix(_, route)) if route.transposes() => OperandFix::RemoveTrans,
                    Some(Op::LoadMatrix(..)) => OperandFix::AddTrans,
                    _ => OperandFix::TransposeBlocks,
                };
                let reordering = match outputs {
                    _ if order.is_sorted() => None,
                    _ if is_repacked => Some(OperandFix::Repack { order }),
                    Some(outputs) if outputs.windows(2).all(|pair| pair[0] + 1 == pair[1]) => {
                        Some(OperandFix::ReorderMatrices { order, first_output: outputs[0] })
                    }
                    _ => Some(OperandFix::ReorderRegisters { order }),
                };
                return is_transposed.then_some(transposition).into_iter().chain(reordering).collect();
            }
            Cause::Descriptor(fix) => OperandFix::Descriptor { fix },
            Cause::Paired(needed) => OperandFix::UseOutputs { needed, given: outputs },
            Cause::RowAddresses(lane, other_lane) => OperandFix::ReorderRows { lane, other_lane },
            Cause::Stage(bytes) => OperandFix::MoveAddress { bytes },
            Cause::AddedLate(bytes) => OperandFix::AddBeforeSwizzle { bytes },
            Cause::Swizzles(swizzles) => {
                let tile = operand.tile.as_ref().filter(|tile| !tile.has_results);
                let bytes = tile.map_or(matrix.ty.bits(), |tile| tile.element_bits as u32).div_ceil(8);
                let [writer, reader] = swizzles.map(|swizzle| Some(swizzle?.in_elements(bytes).to_string()));
                OperandFix::MatchSwizzles { writer, reader }
            }
            Cause::Pitches([writer, reader]) => OperandFix::MatchPitches { writer, reader },
            Cause::Stride(used, actual) => OperandFix::LeadingDimension { used, actual: actual as u64 },
        }]
    }
}
