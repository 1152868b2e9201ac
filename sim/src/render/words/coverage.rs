//! The sentences for what a launch has left out of its inputs and outputs.

use crate::render::thousands;
use crate::{Computed, Input};

/// `1,536 of the 8,192 elements of C, all within C[52..64, 0..128]`
fn part(name: &str, [count, of]: [u64; 2], in_bytes: bool, within: &[[u64; 2]]) -> String {
    let within: Vec<_> = within.iter().map(|[from, to]| format!("{from}..{to}")).collect();
    let unit = if in_bytes { "bytes" } else { "elements" };
    format!("{} of the {} {unit} of {name}, all within {name}[{}]", thousands(count), thousands(of), within.join(", "))
}

impl Computed {
    pub(crate) fn unwritten_words(&self) -> String {
        format!(
            "the kernel never wrote {}",
            part(&self.tensor, [self.unwritten, self.elements], self.in_bytes, &self.unwritten_within)
        )
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let rewritten = part(&self.tensor, [self.rewritten, self.elements], self.in_bytes, &self.rewritten_within);
        let rewritten = (self.rewritten > 0).then(|| format!("the kernel wrote more than once {rewritten}"));
        (self.unwritten > 0).then(|| self.unwritten_words()).into_iter().chain(rewritten)
    }
}

impl Input {
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let note = |lead: &str, count: u64, within| {
            (count > 0).then(|| {
                format!("the kernel {lead} {}", part(&self.tensor, [count, self.elements], self.in_bytes, within))
            })
        };
        let unused = note("read and never used", self.unused.unwrap_or(0), &self.unused_within);
        note("never read", self.unread, &self.unread_within).into_iter().chain(unused)
    }
}
