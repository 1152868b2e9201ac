//! The way out of a wrong fragment.

use lanescope_isa::Lanes;
use lanescope_isa::op::Op;

use super::Fragments;
use super::causes::{Cause, Diagnosis};
use super::findings::register_name;
use super::product::Product;
use super::verdicts::Breach;
use crate::checks::fragments::origins::halves;
use crate::report::name_of;
use crate::swizzle::Swizzle;

/// `swap a1 and a2`, or `pass a2, a3, a0, a1 as a0, a1, a2, a3`.
pub(super) fn reordering(side: usize, order: &[usize]) -> String {
    let name = |register| register_name(side, register);
    let moved = order.iter().copied().enumerate().filter(|(to, from)| to != from);
    if moved.clone().all(|(to, from)| order[from] == to) {
        let swaps = moved.filter(|(to, from)| to < from).map(|(to, from)| format!("{} and {}", name(to), name(from)));
        return format!("swap {}", swaps.collect::<Vec<_>>().join(", and "));
    }
    let list = |registers: &mut dyn Iterator<Item = usize>| registers.map(name).collect::<Vec<_>>().join(", ");
    format!("use {} as {}", list(&mut order.iter().copied()), list(&mut (0..order.len())))
}

impl Fragments<'_> {
    pub(super) fn help(&self, product: &Product, breach: Breach, diagnosis: &Diagnosis) -> String {
        let (side, program) = (diagnosis.side, self.origins.program);
        let (operand, matrix) = (&product.operands[side], product.mma.matrices()[side]);
        let vias: Vec<_> = (0..matrix.registers()).map(|register| self.via(product, side, register)).collect();
        let load = vias[0].map(|via| &program[via.pc].op);
        // The outputs of one `ldmatrix` that the registers are.
        let outputs = vias.iter().map(|via| via.filter(|via| Some(via.pc) == vias[0].map(|first| first.pc))?.register);
        let outputs: Option<Vec<_>> =
            outputs.collect::<Option<_>>().filter(|_| matches!(load, Some(Op::LoadMatrix(..))));
        let transposition = || match load {
            Some(Op::LoadMatrix(_, route)) if route.transposes() => {
                "remove `.trans` from the ldmatrix: this tile has k contiguous"
            }
            Some(Op::LoadMatrix(..)) => "add `.trans` to the ldmatrix: this tile does not have k contiguous",
            _ => "transpose each 8×8 block, with `movmatrix` or by exchanging the roles of `lane / 4` and `lane % 4`",
        };
        let bytes =
            self.context.tensor_table.info(halves(operand.grid().example())[0]).filter(|_| operand.sum.is_none());
        let bytes = bytes.map_or(matrix.ty.bits() / 8, |info| info.element_bytes() as u32);
        match (&diagnosis.cause, breach) {
            (Some(Cause::Transposed), _) => transposition().into(),
            (Some(Cause::Exchanged { order, transposed }), _) => {
                let swap = reordering(side, order);
                let fix = match outputs {
                    _ if operand.sum.is_some() && !matches!(load, Some(Op::LoadMatrix(..))) => {
                        format!("the accumulators are repacked in the wrong order: {swap}")
                    }
                    Some(outputs) if outputs.windows(2).all(|pair| pair[0] + 1 == pair[1]) => {
                        let lanes = |register: usize| Lanes(0xff << (8 * outputs[register]));
                        let moved = order.iter().enumerate().filter(|(to, from)| to != *from);
                        let moves =
                            moved.map(|(to, &from)| format!("{} need the addresses of {}", lanes(to), lanes(from)));
                        format!(
                            "the ldmatrix's row addresses are misordered: {}; or {swap}",
                            moves.collect::<Vec<_>>().join(", and ")
                        )
                    }
                    _ => format!("the registers are exchanged: {swap}"),
                };
                if *transposed { format!("{}; and {fix}", transposition()) } else { fix }
            }
            (Some(Cause::Paired(wanted)), _) => {
                let list = |outputs: &[usize]| outputs.iter().map(usize::to_string).collect::<Vec<_>>().join(" and ");
                let given = outputs.map(|outputs| format!(", not {}", list(&outputs))).unwrap_or_default();
                format!("the registers are exchanged: this mma needs registers {} of the ldmatrix{given}", list(wanted))
            }
            (Some(Cause::RowAddresses(own, other)), _) => format!(
                "the ldmatrix's row addresses are misordered: lane {own} needs the address that lane {other} gives; \
                 lanes 8i to 8i+7 give the eight rows of register i"
            ),
            (Some(Cause::Stage(distance)), _) => format!(
                "the stage or the step of k is off: what the mma needs lies {} bytes {} what it reads",
                distance.abs(),
                if *distance < 0 { "before" } else { "after" }
            ),
            (Some(Cause::AddedLate(step)), _) => {
                format!(
                    "a step of {step} bytes is added to a swizzled address: add it before the swizzle, or XOR it in"
                )
            }
            (Some(Cause::Swizzles(swizzles)), _) => {
                let [writer, reader] = swizzles
                    .map(|own| own.map_or("no swizzle".into(), |own: Swizzle| format!("`{}`", own.in_elements(bytes))));
                format!("the tile is written with {writer} and read with {reader}: use the same in both places")
            }
            (Some(Cause::Pitches([writer, reader])), _) => {
                format!(
                    "the tile's rows are written {writer} bytes apart and read {reader} apart: pad them alike in \
                     both places"
                )
            }
            (Some(Cause::Stride(given, own)), _) => format!(
                "the kernel takes the rows of {} to be {given} elements apart, and they are {own}: check its leading \
                 dimension, or the shape in the launch",
                self.source_name(operand.grid().example())
            ),
            (None, Breach::Moved(_)) => {
                "give each tile of results its own accumulator, the same one for every k".into()
            }
            (None, Breach::Twice) => "step through k once; where the last tile is short, fill its rest with zeros, \
                                      or it keeps the data of an earlier tile"
                .into(),
            (None, Breach::Offset) => {
                "the stage or the step of k is off: both operands must come from the same tile of k".into()
            }
            (None, Breach::Transposed(_)) => "exchange row-major and column-major where the operand is loaded".into(),
            (None, _) if operand.sum.is_some() && vias[0].is_none_or(|via| via.shared.is_none()) => {
                "the accumulators are repacked wrongly: each value must go where the operand has its row and its k"
                    .into()
            }
            (None, _) => format!(
                "check which element each lane's {} addresses; if the buffer is stored in an order of its own, \
                 declare it flat",
                load.map_or("load", name_of)
            ),
        }
    }
}
