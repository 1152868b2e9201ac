//! The sentences for results that differ from what they are compared with.

use std::fmt;

use super::Words;
use crate::render::{counted, thousands};
use crate::report::detail::{ComparedInstructions, Difference, InstructionMismatch, Mismatch, Reference};
use crate::{Comparison, Ulps};

fn expected(Difference { element, actual, expected }: &Difference) -> String {
    format!("{element} is {actual}, expected {expected}")
}

fn here_and_there(Difference { element, actual, expected }: &Difference) -> String {
    format!("{element} is {actual} here, and {expected} there")
}

fn histogram_note(ulps: &[Ulps]) -> String {
    format!("by distance in ulps: {}", ulps.iter().map(Ulps::to_string).collect::<Vec<_>>().join(", "))
}

pub(super) fn tensor(Mismatch { tensor, reference, compared, differing, examples }: &Mismatch) -> Words {
    match reference {
        Reference::Expected { tolerance, within, worst } => {
            let how = tolerance.map(|[atol, rtol]| format!(" by more than {atol} + {rtol} × |expected|"));
            let ranges: Vec<_> = within.iter().map(|[start, end]| format!("{start}..{end}")).collect();
            let rest = format!("all lie within {tensor}[{}]; the worst: {}", ranges.join(", "), expected(worst));
            Words::new(format!(
                "{differing} of {compared} elements of `{tensor}` differ from the expected tensor{}",
                how.unwrap_or_default()
            ))
            .notes(examples.iter().map(expected))
            .notes((*differing > examples.len() as u64).then_some(rest))
        }
        Reference::F64 { bound } => Words::new(format!(
            "{differing} of {compared} elements of `{tensor}` are off the f64 reference by more than {bound}"
        ))
        .notes(examples.iter().map(expected)),
        Reference::Device { name, ulps } => {
            let [differing, compared] = [*differing, *compared].map(thousands);
            Words::new(format!("{differing} of {compared} elements of `{tensor}` differ from those of the {name}"))
                .note(histogram_note(ulps))
                .notes(examples.iter().map(here_and_there))
        }
    }
}

pub(super) fn instructions(mismatch: &InstructionMismatch) -> Words {
    let InstructionMismatch { compared_with, compared, differing, ulps, instruction, device, first, operands } =
        mismatch;
    let what = match compared_with {
        ComparedInstructions::Suite { family } => format!("results of {family} differ"),
        ComparedInstructions::Replay { backend } => format!("mma results differ from those of {backend}"),
    };
    Words::new(format!("{} of {} {what}", thousands(*differing), thousands(*compared)))
        .note(histogram_note(ulps))
        .note(format!("the first is from {instruction} on the {device}:"))
        .note(here_and_there(first))
        .notes(operands.iter().map(|(name, values)| format!("{name} = {}", values.join(" "))))
}

impl fmt::Display for Ulps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.distance, thousands(self.count))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { backend, device, driver, method, .. }, all) = (self, counted(self.compared, "element"));
        let ulps = self.ulps.iter().map(Ulps::to_string).collect::<Vec<_>>().join(", ");
        let verdict = match (self.differing, self.agrees) {
            (0, _) => format!("all {all} agree bit for bit"),
            (some, true) => format!("all {all} are within the bound, and {} differ (in ulps: {ulps})", thousands(some)),
            (some, false) => format!("{} of {all} differ", thousands(some)),
        };
        write!(f, "{backend}: {verdict}\n  on {device}, driver {driver}\n  {method}")
    }
}
