//! The sentences for wrong scales, wrong softmaxes, NaNs and infinities.

use lanescope_isa::Language;

use super::Words;
use crate::report::detail::{
    FloatException, NamedAddress, NonFinite, NumberOperand, NumberSource, ScaleSymptom, SoftmaxSymptom, WrongScale,
    WrongSoftmax,
};

/// An element, or a result by the elements that its row and its column start with.
fn value_name(elements: &[NamedAddress]) -> Option<String> {
    match elements {
        [] => None,
        [element] => Some(element.to_string()),
        [row, column, ..] => Some(format!("the result that starts with {row}·{column}")),
    }
}

pub(super) fn wrong_scale(WrongScale { table, symptom, uses, orders }: &WrongScale, language: Language) -> Words {
    let own_index = match language {
        _ if orders.is_some() && language != Language::Triton => {
            "give each row and each step of k its own scales: check their stage, their address, and the selectors or ids of their bytes".into()
        }
        Language::Triton => {
            format!("index `{table}` with the same `tl.arange` and program id as the values that it scales")
        }
        _ => format!("index `{table}` with the row or the column that each value has in its own fragment"),
    };
    let (message, help) = match symptom {
        ScaleSymptom::Leap { length } => {
            (format!("{length} neighbours share an entry of `{table}`, and the index leaps over their own"), own_index)
        }
        ScaleSymptom::UnevenGroups { lengths: [long, short] } => (
            format!("one entry of `{table}` scales {long} neighbours, and another {short}"),
            "divide the whole coordinate by the group's size, with the tile's offset added first".into(),
        ),
        ScaleSymptom::ScatteredGroup => {
            (format!("the values that share an entry of `{table}` are not neighbours"), own_index)
        }
        ScaleSymptom::Crossed => {
            (format!("the index into `{table}` mixes the rows and the columns of what it scales"), own_index)
        }
        ScaleSymptom::ScaledAgain => (
            format!("terms that are scaled already are scaled again, by the entries of `{table}` for another k"),
            "scale only the product of the current group of k, and then add it to the total".into(),
        ),
        ScaleSymptom::Unpaired => (
            format!("the scales of `{table}` and their offsets do not belong to the same groups"),
            "index the scales and the offsets with the same group".into(),
        ),
        ScaleSymptom::TwoEntries => (format!("one block of values gets two different entries of `{table}`"), own_index),
        ScaleSymptom::Order => (
            format!("this product needs the scales of `{table}` in another order than its shape gives"),
            "store them in the order that it needs, or rearrange them on their way; if they are stored so, give the table a shape \
             that says it, such as [tiles, 32, 4, 4]"
                .into(),
        ),
    };
    let notes = uses.iter().filter_map(|it| Some(format!("{} gets {}", value_name(&it.scaled)?, it.entry)));
    let of_orders = orders.iter().flat_map(|orders| {
        [
            orders.declared_entry.as_ref().map(|entry| format!("by the shape it should get {entry}")),
            Some(format!("the product takes (row, block) from the byte {}", orders.taken)),
            orders.declared.as_ref().map(|declared| format!("the shape of `{table}` has it at {declared}")),
        ]
    });
    Words::new(message).notes(notes).notes(of_orders.flatten()).help(help)
}

pub(super) fn wrong_softmax(WrongSoftmax { symptom, score }: &WrongSoftmax, language: Language) -> Words {
    let is_triton = language == Language::Triton;
    let example = |lead: &str| value_name(score).map(|name| format!("{lead} {name}"));
    match *symptom {
        SoftmaxSymptom::MixedBases { bases: [low, high] } => {
            Words::new("this sum adds weights that are relative to different maxima")
                .note(format!("some are 2^(score - {low:.3}), and others 2^(score - {high:.3})"))
                .notes(example("one of the scores is"))
                .help(if is_triton {
                    "subtract the row's running maximum, and rescale both the sum and the accumulator whenever it grows"
                } else {
                    "subtract one maximum in all lanes that hold a row, and rescale that row's sums whenever it changes"
                })
        }
        SoftmaxSymptom::DivisorOnOtherBase { difference } => {
            Words::new("these weights and their sum are relative to different maxima")
                .note(format!("the quotient is {:.4} times what it should be", (-difference).exp2()))
                .help("rescale the sum and the weights by the same factors")
        }
        SoftmaxSymptom::MissingScores { missing, of, in_divisor } => {
            Words::new("weights are divided by a sum that lacks their scores")
                .note(format!("the divisor has {in_divisor} scores, and lacks {missing} of the dividend's {of}"))
                .notes(example("one of those is"))
                .help(if is_triton {
                    "sum along the axis of the keys, and broadcast the sum back along that axis"
                } else {
                    "sum over exactly the lanes that hold a row, and divide each value by the sum of its own row"
                })
        }
        SoftmaxSymptom::RepeatedScore => Words::new("a score is counted twice in this softmax")
            .notes(example("it is"))
            .help("go through the scores once, and add each partial sum once"),
        SoftmaxSymptom::ForeignScores { foreign, of } => Words::new("the sum of a softmax has scores of another row")
            .note(format!("{foreign} of its {of} scores are in none of its own dividends"))
            .notes(example("one of those is"))
            .help(if is_triton {
                "mask what lies past the row's end, with `other=-float(\"inf\")`"
            } else {
                "sum only over the row's own scores, and give those past its end the value `-INFINITY`"
            }),
    }
}

fn operand_note(NumberOperand { value, source }: &NumberOperand) -> String {
    match source {
        NumberSource::Constant => format!("an operand is the constant {value}"),
        NumberSource::Element { address } => format!("an operand is {value}, from {address}"),
        NumberSource::Instruction(at) => format!("an operand is {value}, computed at {}", at.place()),
        NumberSource::Unknown => format!("an operand is {value}"),
    }
}

pub(super) fn non_finite(
    NonFinite { exception, operation, ty, result, operands, output, .. }: &NonFinite,
    language: Language,
) -> Words {
    let select = if language == Language::Triton { "`tl.where`" } else { "a select" };
    let (message, help) = match exception {
        FloatException::Invalid
            if operands.iter().all(|operand| operand.value.ends_with("inf")) || *operation == "subtraction" =>
        {
            (
                format!("this {operation} of infinities makes a NaN"),
                format!(
                    "where a whole row is masked its maximum is -inf: replace that by 0 with {select} before it is subtracted"
                ),
            )
        }
        FloatException::Invalid => (
            format!("this {operation} makes a NaN"),
            format!("keep these operands from it with {select}; a factor of zero removes no NaN"),
        ),
        FloatException::Overflow => (
            format!("this {operation} overflows {ty} to {result}"),
            "scale its operands down first, or use a wider type".into(),
        ),
        FloatException::DivisionByZero => {
            (format!("this division by zero makes {result}"), format!("replace a divisor of zero with {select}"))
        }
        FloatException::NanTimesZero => (
            format!("this {operation} multiplies a loaded NaN by zero, which leaves a NaN"),
            "mask the load as well, so that it gives zeros where the data is not valid".into(),
        ),
    };
    Words::new(message).notes(operands.iter().map(operand_note)).note(format!("it reaches {output}")).help(help)
}
