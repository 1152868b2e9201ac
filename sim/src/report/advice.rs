//! Changes of layout that remove bank conflicts.

use serde::Serialize;

use super::{Location, Traffic, counted, thousands};

/// Source lines that the words name.
const SHOWN_LINES: usize = 6;

/// A region of shared memory with conflicts, and what would remove them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// Its first byte, as `tile+0x0`. Indices count from there.
    pub start: String,
    /// Its size.
    pub bytes: u32,
    /// The size of the elements that the remedies count in.
    pub element_bytes: u32,
    /// The elements from one of its rows to the next, which is what `row` and `column` refer to in the remedies.
    pub row_elements: u32,
    /// Its writers and readers, which all have to change.
    pub locations: Vec<Location>,
    /// Their cost now.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Whether there were so many different requests that all counts here are of a sample.
    pub sampled: bool,
    /// The best change, or two of different kinds if they are equally good. Empty if none helps.
    pub remedies: Vec<Remedy>,
}

/// Another layout for a region.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// `swizzle`, `padding`, or `unpadding` for dropping one.
    pub kind: &'static str,
    /// Such as `Swizzle<3,3,3>`, or `8 more after every 64`.
    pub change: String,
    /// The new index of element `i`, in C.
    pub index: String,
    /// The same in terms of `row` and `column`, if the rows could be made out.
    pub rows: Option<String>,
    /// What the region's requests take under it.
    pub wavefronts: u64,
    /// The shared memory that it adds.
    pub extra_bytes: u32,
    /// The shared memory that it frees.
    pub saved_bytes: u32,
}

impl Advice {
    /// Several lines.
    pub(crate) fn words(&self) -> String {
        let Traffic { wavefronts, ideal, .. } = self.traffic;
        let region = format!("the {} from {} on", counted(self.bytes.into(), "byte"), self.start);
        if self.remedies.is_empty() {
            return format!("no swizzle and no padding of {region} was found to help: change which lanes access what");
        }
        let mut lines: Vec<_> = Vec::new();
        for own in self.locations.iter().filter(|at| !at.inlined).map(Location::short_name) {
            lines.extend(Some(own).filter(|own| !lines.contains(own)));
        }
        if lines.len() > SHOWN_LINES {
            lines.splice(SHOWN_LINES.., ["…".into()]);
        }
        let sample = if self.sampled { "a sample of its requests takes" } else { "its requests take" };
        let head = format!(
            "change the layout of {region}, at {}; {sample} {} wavefronts",
            lines.join(", "),
            thousands(wavefronts)
        );
        let remedy = |remedy: &Remedy| {
            let what = match remedy.kind {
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
