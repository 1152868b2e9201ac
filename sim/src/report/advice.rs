//! Changes of layout that remove bank conflicts.

use serde::Serialize;

use super::{Location, Traffic};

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
    /// The present cost of its requests.
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Whether there were so many different requests that all counts here are of a sample.
    pub sampled: bool,
    /// What can be changed if a tensor copy or a `wgmma` uses the region, so that only their layouts are possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_layout: Option<HardwareLayout>,
    /// The best change, or two of different kinds if they are equally good. Empty if none helps.
    pub remedies: Vec<Remedy>,
}

/// What can be changed in a region that a tensor copy or a `wgmma` uses.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HardwareLayout {
    /// The swizzle that fits the rows of its tensor maps' boxes, if they have none yet. A remedy is that swizzle.
    pub map_swizzle: Option<String>,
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
    /// The new index in terms of `row` and `column`, if the rows could be made out.
    pub rows: Option<String>,
    /// What the region's requests take under it.
    pub wavefronts: u64,
    /// The shared memory that it adds.
    pub extra_bytes: u32,
    /// The shared memory that it frees.
    pub saved_bytes: u32,
}
