//! What a launch has computed, as text.

use std::fmt::Write;

use crate::render::numbers::first_few;
use crate::render::{counted, thousands};
use crate::{Formula, Input, Location, Operands, Report, Unchecked};

/// Places that the text names for one reason.
const SHOWN_PLACES: usize = 3;

pub(super) fn text(report: &Report) -> String {
    let mut text = String::new();
    for computed in &report.computed {
        for Formula { text: formula, elements } in &computed.formulas {
            let is_all = *elements + computed.unwritten == computed.elements;
            let part = if is_all { String::new() } else { format!(", in {}", counted(*elements, "element")) };
            _ = writeln!(text, "computed: {formula}{part}");
        }
        for note in computed.notes() {
            _ = writeln!(text, "note: {note}");
        }
    }
    for note in report.inputs.iter().flat_map(Input::notes) {
        _ = writeln!(text, "note: {note}");
    }
    if let Some(Operands { count, checked, unchecked }) = &report.operands {
        _ = writeln!(text, "checked: {} of {}", thousands(*checked), counted(*count, "mma operand"));
        for Unchecked { message, count, locations, .. } in unchecked {
            let places = locations.iter().filter(|at| !at.inlined).map(Location::short_name).collect();
            _ = writeln!(text, "not checked: {} at {}: {message}", thousands(*count), first_few(places, SHOWN_PLACES));
        }
    }
    text
}
