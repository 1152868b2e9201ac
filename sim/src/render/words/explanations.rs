//! The sentences that say where an output differs, and why.

use std::fmt::{self, Display, Formatter};

use super::{Words, block_name};
use crate::render::{counted, thousands};
use crate::report::detail::{
    AxisRange, Clue, Coordinates, Edit, ElementSet, Explanation, Loss, Lossy, Pattern, Relation, Suspicion, Unreached,
};

/// `3`, `0..64`, `1..64 by 2`, or `:` for the whole axis.
impl Display for AxisRange {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Self { start, end, .. } if end == start + 1 => write!(f, "{start}"),
            Self { start: 0, end, step: 1, extent } if end == extent => f.write_str(":"),
            Self { start, end, step: 1, .. } => write!(f, "{start}..{end}"),
            Self { start, end, step, .. } => write!(f, "{start}..{end} by {step}"),
        }
    }
}

fn joined(ranges: &[AxisRange]) -> String {
    ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// `K[0..6, :] and K[8, 3]`
impl Display for ElementSet {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let boxes: Vec<_> = self.boxes.iter().map(|ranges| format!("{}[{}]", self.tensor, joined(ranges))).collect();
        if self.is_complete {
            f.write_str(&boxes.join(" and "))
        } else {
            write!(f, "{}, … ({} in all)", boxes.join(", "), thousands(self.count))
        }
    }
}

impl Display for Loss {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let ty = self.ty;
        let cause = match self.cause {
            Lossy::Conversion => format!("the conversion to {ty}"),
            Lossy::Arithmetic { operation } => format!("the {operation} in {ty}"),
            Lossy::Accumulator => format!("the {ty} accumulator of the mma"),
            Lossy::Operands => format!("the mma's {ty} operands"),
            Lossy::ShortSums => format!("the short sums of the {ty} mma"),
        };
        write!(f, "most is lost in {cause} at {} ({:.0}%)", self.location.short_name(), 100.0 * self.share)
    }
}

/// Such as `odd columns` or `the last 6 rows (64..70)`.
fn coordinates(coordinates: &Coordinates, noun: &str) -> String {
    match coordinates {
        Coordinates::Periodic(ranges) => match ranges[..] {
            [AxisRange { extent: 2, start, .. }] => format!("{} {noun}s", ["even", "odd"][start as usize]),
            _ => format!("{noun}s {} of every {}", joined(ranges), ranges[0].extent),
        },
        Coordinates::Ranges(ranges) => match ranges[..] {
            [AxisRange { start, end, extent, .. }] if start + 1 == end && end == extent => {
                format!("the last {noun} ({start})")
            }
            [AxisRange { start, end, .. }] if start + 1 == end => format!("{noun} {start}"),
            [AxisRange { start: 1, end, step: 1, extent }] if end == extent => format!("every {noun} but the first"),
            [range @ AxisRange { start, end, step: 1, extent }] if end == extent => {
                format!("the last {} ({range})", counted(end - start, noun))
            }
            _ => format!("{noun}s {}", joined(ranges)),
        },
    }
}

fn pattern(pattern: &Pattern) -> String {
    match pattern {
        Pattern::Axis { axis, axes, coordinates: which } => match (axes, axes - axis) {
            (1, _) => coordinates(which, "element"),
            (_, 1) => coordinates(which, "column"),
            (_, 2) => coordinates(which, "row"),
            _ => format!("{} of axis {axis}", coordinates(which, "slice")),
        },
        Pattern::Diagonal { least, most } => match (least, most) {
            (Some(0), Some(0)) => "the diagonal".into(),
            (Some(1), None) => "the columns past the diagonal".into(),
            (None, Some(-1)) => "the rows past the diagonal".into(),
            (Some(least), None) => format!("the part where column − row ≥ {least}"),
            (None, Some(most)) => format!("the part where column − row ≤ {most}"),
            _ => format!("the band where column − row is from {} to {}", least.unwrap_or(0), most.unwrap_or(0)),
        },
        Pattern::Blocks { axis, coordinates: which } => {
            format!("{} along the grid's {}", coordinates(which, "block"), ["x", "y", "z"][*axis])
        }
        Pattern::AllBlocksBut { block } => format!("all but {}", block_name(*block)),
        Pattern::Warps { warps } => warps.as_warps(),
    }
}

fn relation(relation: &Relation) -> String {
    match relation {
        Relation::NeverWritten { count } => format!("never written: {} of them", thousands(*count)),
        Relation::Constant { value } => format!("they are all {value}"),
        Relation::Factor { factor } => format!("they are the expected values times {factor}"),
        Relation::Offset { offset } => format!("they are the expected values plus {offset}"),
        Relation::Transposed => "they are the expected values, transposed".into(),
        Relation::Shifted { by } => format!("they are shifted: each has the value that is expected {by:?} further on"),
        Relation::Permuted { element, belongs_at } => {
            format!("they are expected values in other places: {element} has that of {belongs_at}")
        }
    }
}

fn edit(edit: &Edit) -> String {
    let part = |operand: Option<usize>, operation| match operand {
        Some(operand) => format!("the {} operand of the {operation}", ["first", "second", "third"][operand.min(2)]),
        None => format!("the result of the {operation}"),
    };
    match edit {
        Edit::Constant { from, to } => format!("the value {from} becomes {to}"),
        Edit::Scale { operation, operand, factor } if factor == "-1" => {
            format!("{} has the other sign", part(*operand, operation))
        }
        Edit::Scale { operation, operand, factor } => {
            format!("{} is multiplied by {factor}", part(*operand, operation))
        }
        Edit::Offset { operation, offset } => format!("{offset} is added to {}", part(None, operation)),
        Edit::Remove { operation } => format!("the {operation} is left out"),
        Edit::Replace { operation, by } => format!("the {by} takes the place of the {operation}"),
        Edit::Operand { operation, operand, value_of } => {
            format!("{} is a value of {}", part(Some(*operand), operation), value_of.short_name())
        }
        Edit::Combine { operation, by, value_of } => {
            format!("the {operation} is followed by the {by} with a value of {}", value_of.short_name())
        }
    }
}

fn clue(clue: &Clue) -> String {
    match clue {
        Clue::OnlyRounding { loss } => {
            format!("it is only rounding{}", loss.as_ref().map(|loss| format!(": {loss}")).unwrap_or_default())
        }
        Clue::Unwritten { element, reason } => match reason {
            Unreached::Masked => format!("a store has the address of {element}, and is masked off"),
            Unreached::IdleBlocks => format!("no store has the address of {element}, and some blocks store nothing"),
            Unreached::NoAddress => format!("no store of the blocks around {element} has its address"),
        },
        Clue::Dependence { element, needed, missing, is_missing_a_bound, extra, is_displaced } => {
            let some = if *is_missing_a_bound { "some of " } else { "" };
            match (needed.as_ref().filter(|_| needed != missing), missing, extra) {
                (_, Some(missing), Some(extra)) => format!("{element} uses {extra} in place of {some}{missing}"),
                (Some(needed), Some(missing), None) if *is_displaced => {
                    format!("{element} uses others of {needed} again in place of {missing}")
                }
                (Some(needed), Some(missing), None) => {
                    format!("{element} should depend on {needed}, and lacks {missing}")
                }
                (None, Some(missing), None) => format!("{element} should depend on {some}{missing}, and does not"),
                (Some(needed), None, Some(extra)) => {
                    format!("{element} should depend on {needed}, and also uses {extra}")
                }
                (None, None, Some(extra)) => format!("{element} uses {extra}, and should not"),
                (_, None, None) => format!("{element} depends on the right elements"),
            }
        }
        Clue::Terms { element, missing, repeated } => {
            let missing = missing.iter().map(|set| format!("lacks the products with {set}"));
            let repeated = repeated.iter().map(|set| format!("has the products with {set} more than once"));
            format!(
                "{element} {}, which makes the whole difference",
                missing.chain(repeated).collect::<Vec<_>>().join(" and ")
            )
        }
        Clue::Pairing { element, inputs } => {
            format!("{element} has the right factors for {inputs}, but each meets another element than it should")
        }
        Clue::Weights { element, inputs, factor } => {
            let how = factor.as_ref().map_or("not".into(), |factor| format!("{factor} times"));
            format!("the derivatives of {element} by {inputs} are {how} the reference's")
        }
        Clue::Edit { edit: change, elements } => {
            format!(
                "if {} there, the {} that we followed agree",
                edit(change),
                counted(*elements as u64, "wrong element")
            )
        }
        Clue::Parting { location, operation } => {
            format!(
                "the last values that the reference has too are those of {}, as its {operation}",
                location.short_name()
            )
        }
    }
}

fn help(first: &Clue) -> &'static str {
    match first {
        Clue::OnlyRounding { .. } => "use a wider type there, or leave the tolerance to be derived",
        Clue::Unwritten { reason: Unreached::Masked, .. } => "check the store's mask",
        Clue::Unwritten { reason: Unreached::IdleBlocks, .. } => {
            "check how the work is dealt out to blocks; one that has none may still have to store zeros"
        }
        Clue::Unwritten { reason: Unreached::NoAddress, .. } => {
            "check the store's index, and that the grid and the loops are rounded up"
        }
        Clue::Dependence { missing: Some(_), extra: Some(_), .. }
        | Clue::Dependence { is_displaced: true, .. }
        | Clue::Terms { repeated: Some(_), .. }
        | Clue::Pairing { .. } => "suspected: an index, or a stride or a size that the launch passes",
        Clue::Dependence { extra: Some(_), .. } => {
            "suspected: a mask or a bound that is missing, or lets too much through"
        }
        Clue::Dependence { .. } | Clue::Terms { .. } => {
            "suspected: a mask, a loop's bound or step, or a sum that is overwritten"
        }
        Clue::Edit { .. } => "make that edit, or one with the same effect",
        Clue::Weights { .. } | Clue::Parting { .. } => {
            "suspected: the arithmetic of these lines, or a step that is missing there"
        }
    }
}

pub(super) fn add(words: Words, explanation: &Explanation) -> Words {
    let is_of_tensor = |it: &&Pattern| matches!(it, Pattern::Axis { .. } | Pattern::Diagonal { .. });
    let (in_tensor, in_grid): (Vec<_>, Vec<_>) = explanation.patterns.iter().partition(is_of_tensor);
    let list = |start: &str, patterns: Vec<&Pattern>| {
        let all: Vec<_> = patterns.into_iter().map(pattern).collect();
        (!all.is_empty()).then(|| format!("{start} {}", all.join(", and ")))
    };
    let also = &explanation.also;
    let without_cause = "no cause is shown; `inspect --why` follows an element back";
    words
        .notes(list("they lie in", in_tensor))
        .notes(list("they are written by", in_grid))
        .notes(explanation.relation.iter().map(relation))
        .notes(explanation.clues.iter().map(|fact| format!("shown: {}", clue(fact))))
        .notes((!also.is_empty()).then(|| format!("also wrong, with the same suspect: `{}`", also.join("`, `"))))
        .help(explanation.clues.first().map_or(without_cause, help))
}

pub(super) fn label(suspicion: &Suspicion) -> String {
    match suspicion {
        Suspicion::Edit => "an edit here mends it".into(),
        Suspicion::OtherEdit => "so does one here".into(),
        Suspicion::Value => "the value comes from here".into(),
        Suspicion::Address { tensor } => format!("suspected: it chooses the elements of `{tensor}`"),
        Suspicion::Move { tensor } => format!("suspected: it moves the elements of `{tensor}`"),
        Suspicion::Mask => "suspected: this mask".into(),
        Suspicion::Condition => "suspected: it goes into a mask or a bound".into(),
        Suspicion::Loop => "suspected: this loop's bound".into(),
        Suspicion::Branch => "suspected: this branch".into(),
        Suspicion::OnlyWrong => "suspected: only the wrong elements come through here".into(),
        Suspicion::Parting => "suspected: the values part from the reference's here".into(),
        Suspicion::Arithmetic => "suspected: it computes a part of them".into(),
        Suspicion::Store => "stored here".into(),
    }
}
