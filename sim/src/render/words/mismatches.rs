//! The sentences for results that differ from what they are compared with.

use std::fmt;

use super::Words;
use crate::render::{counted, decimal, thousands};
use crate::report::detail::{ComparedInstructions, Difference, InstructionMismatch, Mismatch, Reference};
use crate::{Agreement, Comparison, Ulps};

fn expected(Difference { element, actual, expected }: &Difference) -> String {
    format!("{element} is {actual}, expected {expected}")
}

fn source_name(is_function: bool) -> &'static str {
    if is_function { "reference" } else { "expected tensor" }
}

fn here_and_there(Difference { element, actual, expected }: &Difference) -> String {
    format!("{element} is {actual} here, and {expected} there")
}

fn histogram(ulps: &[Ulps]) -> String {
    ulps.iter().map(Ulps::to_string).collect::<Vec<_>>().join(", ")
}

fn histogram_note(ulps: &[Ulps]) -> String {
    format!("by distance in ulps: {}", histogram(ulps))
}

pub(super) fn tensor(Mismatch { tensor, reference, compared, differing, examples }: &Mismatch) -> Words {
    match reference {
        Reference::Expected { is_function, tolerance, derived_tolerance, within, worst, explanation } => {
            let how = tolerance.map(|[atol, rtol]| format!(" by more than {atol} + {rtol} × |expected|"));
            let ranges: Vec<_> = within.iter().map(|[start, end]| format!("{start}..{end}")).collect();
            let rounding = derived_tolerance.as_ref().map(|it| format!(", and rounding explains at most {it}"));
            let worst = format!("the worst: {}{}", expected(worst), rounding.unwrap_or_default());
            let listed = if *is_function { &[] } else { &examples[..] };
            let rest =
                if *is_function { worst } else { format!("all lie within {tensor}[{}]; {worst}", ranges.join(", ")) };
            let words = Words::new(format!(
                "{} of {} elements of `{tensor}` differ from the {}{}",
                thousands(*differing),
                thousands(*compared),
                source_name(*is_function),
                how.unwrap_or_default()
            ))
            .notes(listed.iter().map(expected))
            .notes((*differing > listed.len() as u64).then_some(rest));
            super::explanations::add(words, explanation)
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
        let Self { backend, device, driver, method, .. } = self;
        let all = counted(self.compared, "element");
        let ulps = histogram(&self.ulps);
        let verdict = match (self.differing, self.agrees) {
            (0, _) => format!("all {all} agree bit for bit"),
            (some, true) => format!("all {all} are within the bound, and {} differ (in ulps: {ulps})", thousands(some)),
            (some, false) => format!("{} of {all} differ", thousands(some)),
        };
        write!(f, "{backend}: {verdict}\n  on {device}, driver {driver}\n  {method}")
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` matches the {}", self.tensor, source_name(self.is_function))?;
        if self.rounded > 0 {
            let largest = decimal(self.largest);
            let followed = counted(self.followed as u64, "element");
            write!(f, " but for rounding, by at most {largest}, as judged on the {followed} farthest off")?;
        }
        if let Some(loss) = &self.loss {
            write!(f, "; {loss}")?;
        }
        Ok(())
    }
}
