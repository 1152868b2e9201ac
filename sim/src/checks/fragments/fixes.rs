//! From the cause of a wrong operand to the changes that would mend it.

use lanescope_isa::op::Op;

use super::Fragments;
use super::causes::{Cause, Diagnosis};
use super::origins::halves;
use super::product::Product;
use super::rulings::Violation;
use crate::detail::OperandFix;

impl Fragments<'_> {
    pub(super) fn fixes(&self, product: &Product, violation: Violation, diagnosis: &Diagnosis) -> Vec<OperandFix> {
        let side = diagnosis.side;
        let operand = &product.operands[side];
        let matrix = product.mma.matrices()[side];
        let vias: Vec<_> = (0..matrix.registers()).map(|register| self.via(product, side, register)).collect();
        let load = vias[0].map(|via| &self.origins.program[via.pc].op);
        let is_ldmatrix = matches!(load, Some(Op::LoadMatrix(..)));
        // The outputs of one `ldmatrix` that the registers are.
        let outputs = vias.iter().map(|via| via.filter(|via| Some(via.pc) == vias[0].map(|first| first.pc))?.register);
        let outputs = outputs.collect::<Option<Vec<_>>>().filter(|_| is_ldmatrix);
        let transposition = match load {
            Some(Op::LoadMatrix(_, route)) if route.transposes() => OperandFix::RemoveTrans,
            Some(Op::LoadMatrix(..)) => OperandFix::AddTrans,
            _ => OperandFix::TransposeBlocks,
        };
        let Some(cause) = diagnosis.cause.clone() else {
            return vec![match violation {
                Violation::Moved(_) => OperandFix::SeparateAccumulators,
                Violation::Twice => OperandFix::StepThroughKOnce,
                Violation::Offset => OperandFix::MatchTilesOfK,
                Violation::Transposed(_) => OperandFix::TransposeTiles,
                _ if operand.sum.is_some() && vias[0].is_none_or(|via| via.shared.is_none()) => {
                    OperandFix::RepackValues
                }
                _ => OperandFix::CheckAddresses { instruction: load.map_or("load", Op::name) },
            }];
        };
        vec![match cause {
            Cause::Transposed => transposition,
            Cause::Exchanged { order, transposed } => {
                let reordering = match outputs {
                    _ if operand.sum.is_some() && !is_ldmatrix => OperandFix::Repack { order },
                    Some(outputs) if outputs.windows(2).all(|pair| pair[0] + 1 == pair[1]) => {
                        OperandFix::ReorderMatrices { order, first_output: outputs[0] }
                    }
                    _ => OperandFix::ReorderRegisters { order },
                };
                if transposed {
                    return vec![transposition, reordering];
                }
                reordering
            }
            Cause::Paired(needed) => OperandFix::UseOutputs { needed, given: outputs },
            Cause::RowAddresses(lane, other_lane) => OperandFix::ReorderRows { lane, other_lane },
            Cause::Stage(bytes) => OperandFix::MoveAddress { bytes },
            Cause::AddedLate(bytes) => OperandFix::AddBeforeSwizzle { bytes },
            Cause::Swizzles(swizzles) => {
                let tensor = self.context.tensor_table.info(halves(operand.grid().example())[0]);
                let tensor = tensor.filter(|_| operand.sum.is_none());
                let bytes = tensor.map_or(matrix.ty.bits() / 8, |tensor| tensor.element_bytes() as u32);
                let [writer, reader] = swizzles.map(|swizzle| Some(swizzle?.in_elements(bytes).to_string()));
                OperandFix::MatchSwizzles { writer, reader }
            }
            Cause::Pitches([writer, reader]) => OperandFix::MatchPitches { writer, reader },
            Cause::Stride(used, actual) => OperandFix::LeadingDimension { used, actual },
        }]
    }
}
