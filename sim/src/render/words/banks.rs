//! The sentences for bank conflicts, and for the layouts that remove them.

use super::Words;
use crate::render::numbers::first_few;
use crate::render::{counted, thousands};
use crate::report::detail::{BankConflict, BankFix, Collision, WorstRequest};
use crate::{Advice, Location, Remedy, Traffic};

/// The most lanes whose addresses are spelled out.
const SHOWN_LANES: usize = 4;
/// The most source lines that advice names.
const SHOWN_LINES: usize = 6;

pub(super) fn conflict(conflict: &BankConflict) -> Words {
    let BankConflict { instruction, traffic, worst, fix } = conflict;
    let WorstRequest { warp, wavefronts, ideal, bytes_per_lane, collision } = worst;
    let message = format!(
        "this {instruction} takes {} wavefronts where {} would do ({:.1}×)",
        thousands(traffic.wavefronts),
        thousands(traffic.ideal),
        traffic.wavefronts as f64 / traffic.ideal as f64
    );
    let each = counted((*bytes_per_lane).into(), "byte");
    let help = fix.as_ref().map(|fix| match fix {
        BankFix::SpreadAtomics => {
            "no swizzle and no padding helps. Lanes on one word of an atomic go one by one: reduce \
             within the warp first, or spread the counters"
                .into()
        }
        BankFix::Layout { advice } => advice.words(),
        BankFix::SameAs(other) => format!("the change of layout for the {other} covers this line too"),
    });
    Words { help, ..Words::new(message) }
        .note(format!("the worst request, in {warp}, takes {wavefronts} wavefronts for {ideal} ({each} a lane)"))
        .notes(collision.as_ref().map(collision_note))
}

fn collision_note(Collision { lanes, first_bank, last_bank, addresses }: &Collision) -> String {
    let banks =
        if first_bank == last_bank { format!("bank {first_bank}") } else { format!("banks {first_bank}-{last_bank}") };
    let places = first_few(addresses.iter().map(ToString::to_string).collect(), SHOWN_LANES);
    format!("{} collide in {banks}, at {places}", lanes.as_lanes())
}

pub(super) fn price(cycles: u64, cycles_without: u64) -> String {
    let saved = 100.0 * (cycles - cycles_without) as f64 / cycles as f64;
    if saved < 0.5 {
        return "the cycle model gives it no price: without it alone, the kernel is under 1% faster".into();
    }
    let [with, without] = [cycles, cycles_without].map(thousands);
    format!("the kernel takes {with} cycles with it and {without} without ({saved:.0}% less)")
}

impl Advice {
    /// What to change, with one paragraph for each remedy.
    fn words(&self) -> String {
        let Traffic { wavefronts, ideal, .. } = self.traffic;
        let region = format!("the {} from {} on", counted(self.bytes.into(), "byte"), self.start);
        if self.remedies.is_empty() && self.hardware_layout.is_some() {
            return format!(
                "a tensor copy or a wgmma uses {region}, and none of their layouts was found to help: change which lanes access what"
            );
        } else if self.remedies.is_empty() {
            return format!("no swizzle and no padding of {region} was found to help: change which lanes access what");
        }
        let mut lines: Vec<String> = Vec::new();
        for own in self.locations.iter().filter(|at| !at.inlined).map(Location::short_name) {
            if !lines.contains(&own) {
                lines.push(own);
            }
        }
        let sample = if self.sampled { "a sample of its requests takes" } else { "its requests take" };
        let head = format!(
            "change the layout of {region}, at {}; {sample} {} wavefronts",
            first_few(lines, SHOWN_LINES),
            thousands(wavefronts)
        );
        let map_swizzle = self.hardware_layout.as_ref().and_then(|it| it.map_swizzle.as_deref()).unwrap_or_default();
        let remedy = |remedy: &Remedy| {
            let what = match remedy.kind {
                "swizzle" if !map_swizzle.is_empty() => {
                    format!(
                        "the {map_swizzle} swizzle in the tensor map, which is `{}` on its {}-byte elements,",
                        remedy.change, self.element_bytes
                    )
                }
                "swizzle" => format!("`{}` on its {}-byte elements", remedy.change, self.element_bytes),
                "unpadding" => {
                    format!("dropping the padding, with {} on its {}-byte elements,", remedy.change, self.element_bytes)
                }
                _ => format!("padding its {}-byte elements with {}", self.element_bytes, remedy.change),
            };
            let rest = if remedy.wavefronts == ideal {
                "the ideal".into()
            } else {
                format!("where {} is ideal", thousands(ideal))
            };
            let cost = if remedy.saved_bytes > 0 {
                format!("{} less", counted(remedy.saved_bytes.into(), "byte"))
            } else if remedy.extra_bytes == 0 {
                "no more memory".into()
            } else {
                counted(remedy.extra_bytes.into(), "more byte")
            };
            let rows = remedy.rows.as_ref().map(|rows| format!(", or `{rows}`")).unwrap_or_default();
            format!(
                "- {what} makes that {}, {rest}, for {cost}:\n  index `i` becomes `{}`{rows}",
                thousands(remedy.wavefronts),
                remedy.index
            )
        };
        [head].into_iter().chain(self.remedies.iter().map(remedy)).collect::<Vec<_>>().join("\n")
    }
}
