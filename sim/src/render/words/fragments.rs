//! The sentences for wrong fragments.

use std::fmt;
use std::ops::Range;

use lanescope_isa::{Lanes, Language};

use super::descriptors::{described_words, descriptor_fix, tensor_store_fix};
use super::{Words, block_name};
use crate::render::{padded, thousands};
use crate::report::detail::{
    DataPathStep, MmaOperand, OperandFix, OperandSymptom, ProductDifference, RegisterTable, RowTitle, StoreSymptom,
    VectorStore, WrongOperand, WrongProduct, WrongStore,
};

/// A table that would be wider than this has a line for each register instead.
const MAX_TABLE_WIDTH: usize = 100;

/// `0..8, 16..24`, without the middle of a long list.
pub(crate) fn ranges(ranges: &[Range<i64>]) -> String {
    let mut pieces: Vec<_> = ranges.iter().map(|range| format!("{range:?}")).collect();
    if pieces.len() > 5 {
        pieces.splice(3..pieces.len() - 1, ["…".into()]);
    }
    pieces.join(", ")
}

/// `` `A` ``, or `` `Q·K` `` for results.
fn tensors_name(tensors: &[String]) -> String {
    format!("`{}`", tensors.join("·"))
}

/// The table as one note for each row, or as one note with a line for each register.
fn table_notes(RegisterTable { operand, rows }: &RegisterTable) -> Vec<String> {
    let titles = rows.iter().map(|row| match row.title {
        RowTitle::Held { lane } => format!("lane {lane} holds"),
        RowTitle::Needed => "the mma needs".into(),
        RowTitle::OtherOperand => format!("its operand {operand} is"),
        RowTitle::Added => "the mma adds".into(),
        RowTitle::StoredIn => "which go to".into(),
        RowTitle::BelongIn => "and belong in".into(),
    });
    let titles: Vec<String> = titles.collect();
    let title_width = titles.iter().map(|title| title.chars().count()).max().unwrap_or(0);
    let cell_width = rows.iter().flat_map(|row| &row.registers).map(|cell| cell.chars().count()).max().unwrap_or(0);
    let registers = rows.first().map_or(0, |row| row.registers.len());
    let line = |first: String, rest: Vec<String>| format!("{first}  {}", rest.join("  ")).trim_end().to_owned();

    if title_width + registers * (cell_width + 5) <= MAX_TABLE_WIDTH {
        let cell = |(register, text): (usize, &String)| {
            format!("{} {}", operand.register_name(register), padded(text, cell_width))
        };
        let cells = rows.iter().map(|row| row.registers.iter().enumerate().map(cell).collect());
        return titles.iter().zip(cells).map(|(title, cells)| line(padded(title, title_width), cells)).collect();
    }
    let width = cell_width.max(title_width);
    let mut lines = vec![line("in".into(), titles.iter().map(|title| padded(title, width)).collect())];
    for register in 0..registers {
        let cells = rows.iter().map(|row| padded(&row.registers[register], width));
        lines.push(line(operand.register_name(register), cells.collect()));
    }
    vec![lines.join("\n")]
}

impl fmt::Display for DataPathStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Element { element } => f.write_str(element),
            Self::Instruction(at) => write!(f, "{at}"),
            Self::Write { at, thread } => write!(f, "{at}, by {thread}"),
            Self::Shared { address } => write!(f, "{address}"),
            Self::MatrixLoad { at, address_lane, output } => {
                write!(f, "{at}, from lane {address_lane}'s address into its register {output}")
            }
            Self::Register { operand, register, lane } => {
                write!(f, "{} of lane {lane}", operand.register_name(*register as usize))
            }
        }
    }
}

/// What an author in that language calls a matrix product.
fn product_name(language: Language, instruction: &str) -> &'static str {
    match (language, instruction) {
        (Language::Triton, _) => "a `tl.dot`",
        (_, "wgmma") => "a wgmma",
        (_, "tcgen05.mma") => "a tcgen05.mma",
        _ => "an mma",
    }
}

pub(super) fn wrong_operand(wrong: &WrongOperand, language: Language) -> Words {
    let operand = wrong.operand;
    let [name, other_name] = [&wrong.tensors, &wrong.other_tensors].map(|tensors| tensors_name(tensors));
    let product = product_name(language, wrong.instruction);
    let subject = format!("operand {operand} of {product}");
    let message = match &wrong.symptom {
        OperandSymptom::TransposedBlocks => format!("{subject} has each 8×8 block of {name} transposed"),
        OperandSymptom::TransposedTiles => format!("{subject} holds transposed tiles of {name}"),
        OperandSymptom::Misplaced => format!("{subject} has the right elements of {name} in the wrong places"),
        OperandSymptom::WrongElements => format!("{subject} holds the wrong elements of {name}"),
        OperandSymptom::OrdersDiffer => {
            format!("{name} and {other_name} have their k in different orders in {product}")
        }
        OperandSymptom::RangesDiffer { k, other_k } => {
            format!("{product} multiplies k = {} of {name} by k = {} of {other_name}", ranges(k), ranges(other_k))
        }
        OperandSymptom::SameElements { other_k, earlier_k } => format!(
            "{product} multiplies k = {} of {other_name} by the same elements of {name} as k = {}",
            ranges(other_k),
            ranges(earlier_k)
        ),
        OperandSymptom::WrongAccumulator => format!("{product} adds to an accumulator that belongs to other results"),
        OperandSymptom::RepeatedK { k } => format!("{product} adds k = {} to its accumulator a second time", ranges(k)),
    };
    let has_wrong_field = matches!(&wrong.fixes[..], [OperandFix::Descriptor { fix }] if fix.concerns_layout());
    if language == Language::Triton && !has_wrong_field {
        return triton_operand(Words::new(message), wrong, &name);
    }
    let line = if operand == MmaOperand::A { "row" } else { "column" };
    let end = wrong.described.as_ref().map(|it| format!("{line} {}, k {} of {operand}", it.row, it.k));
    let steps: Vec<_> = wrong.data_path.iter().map(DataPathStep::to_string).chain(end).collect();
    let fixes: Vec<_> = wrong.fixes.iter().map(|fix| operand_fix(fix, operand, &name)).collect();
    let transpose = "no second step shows which way k runs, so the kernel might also mean the transposed matrix";
    Words::new(message)
        .notes(wrong.tables.iter().flat_map(table_notes))
        .notes(wrong.described.as_ref().map(described_words))
        .notes((!steps.is_empty()).then(|| format!("the data path: {}", steps.join("\n→ "))))
        .notes(
            wrong.needed.as_ref().map(|(element, address)| format!("{element}, which belongs there, is at {address}")),
        )
        .notes(wrong.may_mean_transpose.then(|| transpose.into()))
        .help(fixes.join("; and "))
}

/// The notes and the help for a Triton author, who chooses offsets, strides and masks, and leaves the rest to the compiler.
fn triton_operand(words: Words, wrong: &WrongOperand, tensor: &str) -> Words {
    let cell = |title: fn(&RowTitle) -> bool| {
        let row = wrong.tables.iter().flat_map(|table| &table.rows).find(|row| title(&row.title))?;
        row.registers.first()
    };
    let held = cell(|title| matches!(title, RowTitle::Held { .. }));
    let example = held.zip(cell(|title| *title == RowTitle::Needed)).filter(|(held, needed)| held != needed);
    let note = example.map(|(held, needed)| format!("it has {held} where it needs {needed}"));
    let partner = held
        .zip(cell(|title| *title == RowTitle::OtherOperand))
        .map(|(own, other)| format!("it multiplies {own} by {other}"));
    let help = match (&wrong.symptom, wrong.fixes.first()) {
        (_, Some(OperandFix::LeadingDimension { used, actual })) => {
            format!(
                "the offsets take the rows of {tensor} to be {used} elements apart, and they are {actual}: check the stride"
            )
        }
        (OperandSymptom::RepeatedK { .. }, _) => {
            "go through k once: advance both pointers by a whole block in each step".into()
        }
        (OperandSymptom::TransposedTiles | OperandSymptom::WrongAccumulator, _) => {
            format!("the pointers of {tensor} advance along the wrong axis: use the stride of k")
        }
        (OperandSymptom::SameElements { .. }, _) => {
            format!("advance the pointers of {tensor} in each step by the block of k times its stride")
        }
        _ => "give both loads the same k: check their `tl.arange`, and what the loop adds to each".into(),
    };
    words.notes(note.or(partner)).help(help)
}

/// `swap a1 and a2`, or `use a2, a3, a1, a0 as a0, a1, a2, a3`.
fn reordering(operand: MmaOperand, order: &[usize]) -> String {
    let name = |register| operand.register_name(register);
    let moved = order.iter().copied().enumerate().filter(|(to, from)| to != from);
    if moved.clone().all(|(to, from)| order[from] == to) {
        let swaps = moved.filter(|(to, from)| to < from).map(|(to, from)| format!("{} and {}", name(to), name(from)));
        return format!("swap {}", swaps.collect::<Vec<_>>().join(", and "));
    }
    let given: Vec<_> = order.iter().copied().map(name).collect();
    let needed: Vec<_> = (0..order.len()).map(name).collect();
    format!("use {} as {}", given.join(", "), needed.join(", "))
}

fn operand_fix(fix: &OperandFix, operand: MmaOperand, tensor: &str) -> String {
    match fix {
        OperandFix::AddTrans => "add `.trans` to the ldmatrix: this tile does not have k contiguous".into(),
        OperandFix::RemoveTrans => "remove `.trans` from the ldmatrix: this tile has k contiguous".into(),
        OperandFix::TransposeBlocks => {
            "transpose each 8×8 block, with `movmatrix` or by exchanging the roles of `lane / 4` and `lane % 4`".into()
        }
        OperandFix::TransposeTiles => "exchange row-major and column-major where the operand is loaded".into(),
        OperandFix::Repack { order } => {
            format!("the accumulators are repacked in the wrong order: {}", reordering(operand, order))
        }
        OperandFix::RepackValues => {
            "the accumulators are repacked wrongly: each value must go where the operand has its row and its k".into()
        }
        OperandFix::ReorderMatrices { order, first_output } => {
            let lanes = |register: usize| Lanes(0xff << (8 * (first_output + register)));
            let moved = order.iter().enumerate().filter(|(to, from)| to != *from);
            let moves: Vec<_> =
                moved.map(|(to, &from)| format!("{} need the addresses of {}", lanes(to), lanes(from))).collect();
            format!(
                "the ldmatrix's row addresses are misordered: {}; or {}",
                moves.join(", and "),
                reordering(operand, order)
            )
        }
        OperandFix::ReorderRegisters { order } => {
            format!("the registers are exchanged: {}", reordering(operand, order))
        }
        OperandFix::SwapHalves { registers } => {
            let names: Vec<_> = registers.iter().map(|&register| operand.register_name(register)).collect();
            format!("swap the two values that are packed into {}: the lower k goes in the low half", names.join(", "))
        }
        OperandFix::AdvanceAlongK => format!(
            "the address in {tensor} does not advance with k: add the step's k to it, or read the stage that has it"
        ),
        OperandFix::UseOutputs { needed, given } => {
            let list = |outputs: &[usize]| outputs.iter().map(usize::to_string).collect::<Vec<_>>().join(" and ");
            let given = given.as_ref().map(|given| format!(", not {}", list(given))).unwrap_or_default();
            format!("the registers are exchanged: this mma needs registers {} of the ldmatrix{given}", list(needed))
        }
        OperandFix::ReorderRows { lane, other_lane } => format!(
            "the ldmatrix's row addresses are misordered: lane {lane} needs the address that lane {other_lane} gives; \
             lanes 8i to 8i+7 give the eight rows of register i"
        ),
        OperandFix::MoveAddress { bytes } => format!(
            "the stage or the step of k is off: what the mma needs lies {} bytes {} what it reads",
            bytes.abs(),
            if *bytes < 0 { "before" } else { "after" }
        ),
        OperandFix::AddBeforeSwizzle { bytes } => {
            format!("a step of {bytes} bytes is added to a swizzled address: add it before the swizzle, or XOR it in")
        }
        OperandFix::MatchSwizzles { writer, reader } => {
            let [writer, reader] = [writer, reader]
                .map(|swizzle| swizzle.as_ref().map_or("no swizzle".into(), |name| format!("`{name}`")));
            format!("the tile is written with {writer} and read with {reader}: use the same in both places")
        }
        OperandFix::MatchPitches { writer, reader } => format!(
            "the tile's rows are written {writer} bytes apart and read {reader} apart: pad them alike in both places"
        ),
        OperandFix::LeadingDimension { used, actual } => format!(
            "the kernel takes the rows of {tensor} to be {used} elements apart, and they are {actual}: check its leading \
             dimension, or the shape in the launch"
        ),
        OperandFix::Descriptor { fix } => descriptor_fix(fix, operand),
        OperandFix::CheckDescriptor => {
            format!(
                "the descriptor of {operand} must give the layout that its tile is written in: check the swizzle and both offsets"
            )
        }
        OperandFix::SeparateAccumulators => {
            "give each tile of results its own accumulator, the same one for every k".into()
        }
        OperandFix::StepThroughKOnce => {
            "step through k once; where the last tile is short, fill its rest with zeros, or \
             it keeps the data of an earlier tile"
                .into()
        }
        OperandFix::MatchTilesOfK => {
            "the stage or the step of k is off: both operands must come from the same tile of k".into()
        }
        OperandFix::CheckAddresses { instruction } => {
            format!("check which element each lane's {instruction} addresses")
        }
    }
}

pub(super) fn wrong_store(WrongStore { tensor, symptom }: &WrongStore, language: Language) -> Words {
    match symptom {
        StoreSymptom::ResultTwice { result, lane, value, elements: [first, second] } => {
            Words::new(format!("one result is stored in two places of `{tensor}`"))
                .note(format!("value {value} of lane {lane}, which is {result}, goes to both {first} and {second}"))
                .help("the epilogue's indexing is wrong: store each of a lane's values once")
        }
        StoreSymptom::VectorTwice { operand, vector, needed, stores: stores @ [first, second], is_from_ldmatrix } => {
            let noun = if *operand == MmaOperand::A { "row" } else { "column" };
            let note = |VectorStore { block, index, elements }: &VectorStore| match language {
                Language::Triton => format!("{elements} gets them from the program {block:?}"),
                _ => format!("{elements} gets them from {noun} {index} of an mma in {}", block_name(*block)),
            };
            let both = format!("{noun}s {} and {} of operand {operand}", first.index, second.index);
            let help = if language == Language::Triton {
                "give the load and the store the same offsets: check the program id and the `tl.arange` in each".into()
            } else if first.block != second.block {
                "two blocks compute the same results: give the load and the store the same offset for the block".into()
            } else if first.index == second.index {
                "the epilogue's indexing is wrong, or two tiles load the same operand: give the load and the store the same \
                 offsets"
                    .into()
            } else if *is_from_ldmatrix {
                format!("the ldmatrix's row addresses are misordered: {both} have the same address")
            } else {
                format!("{both} are loaded from the same place")
            };
            Words::new(format!("the results of {vector} are stored in two places of `{tensor}`"))
                .notes(stores.iter().map(note))
                .notes(needed.as_ref().map(|needed| format!("{} needs {needed}", second.elements)))
                .help(help)
        }
        StoreSymptom::Scattered { tables, tensor_store: Some(fix), .. } => {
            Words::new(format!("results are stored in the wrong places of `{tensor}`"))
                .notes(tables.iter().flat_map(table_notes))
                .help(tensor_store_fix(fix))
        }
        StoreSymptom::Scattered { instruction, tables, order, is_staged, .. } => {
            let fix = match order {
                None if *instruction == "tcgen05.mma" => {
                    "with `.32x32b` a thread has one lane of its warp's quarter, and each register the next column; an M of 64 \
                     fills only the first 16 lanes of each quarter"
                        .into()
                }
                None if *instruction == "wgmma" => format!(
                    "accumulator 4j + i has row `lane / 4 + 8 * (i / 2)` of its warp's 16, and column \
                     `8 * j + lane % 4 * 2 + i % 2`{}",
                    if *is_staged {
                        "; and shared memory must be read in the layout that it is written in"
                    } else {
                        ""
                    }
                ),
                Some(order) => reordering(MmaOperand::C, order),
                None if *is_staged => {
                    "write the tile in shared memory and read it back with the same layout and swizzle".into()
                }
                None => "a lane has columns `lane % 4 * 2` and the next, of rows `lane / 4` and 8 more".into(),
            };
            Words::new(format!("results are stored in the wrong places of `{tensor}`"))
                .notes(tables.iter().flat_map(table_notes))
                .help(format!("the epilogue's indexing is wrong: {fix}"))
        }
    }
}

pub(super) fn wrong_product(WrongProduct { tensor, declared, computed, difference }: &WrongProduct) -> Words {
    let (note, help) = match difference {
        ProductDifference::Unwritten(output) => {
            (output.unwritten_words(), "check the grid, and the guards of the stores")
        }
        ProductDifference::OtherTensors => {
            ("it multiplies other tensors".into(), "check the order of the kernel's arguments")
        }
        ProductDifference::ShiftedK { by } => (format!("the two k differ by {by}"), "start both at the same k"),
        ProductDifference::PartialK { elements, k, extent } => {
            let subject =
                if *elements == 1 { "1 element has".into() } else { format!("{} elements have", thousands(*elements)) };
            (
                format!("{subject} only the terms for k in {}, of {extent}", ranges(k)),
                "cover all of k: round the number of tiles up, and fill the rest of the last one with zeros",
            )
        }
        ProductDifference::WrongAxis { factor, index, is_summed } => (
            format!("`{factor}` is {}summed over `{index}`", if *is_summed { "" } else { "not " }),
            "the operand is read transposed: check its strides, and `.trans`",
        ),
        ProductDifference::MovedIndex { factor, index } => (
            format!("the `{index}` of an output is not the `{index}` of the elements of `{factor}` that it is made of"),
            "the epilogue's indexing is wrong: store each result at the coordinates of its operands, undoing any permutation \
             of their loads",
        ),
    };
    Words::new(format!("`{tensor}` is not the product that the launch declares"))
        .note(format!("declared  {declared}"))
        .notes(computed.as_ref().map(|formula| format!("computed  {formula}")))
        .note(note)
        .help(help)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::detail::RegisterRow;

    #[test]
    fn a_table_has_room_for_any_name() {
        let name = "A".repeat(70_000);
        let rows = vec![RegisterRow { title: RowTitle::Held { lane: 0 }, registers: vec![name.clone()] }];
        assert!(table_notes(&RegisterTable { operand: MmaOperand::A, rows })[0].ends_with(&name));
    }
}
