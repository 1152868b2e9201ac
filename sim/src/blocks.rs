//! Which blocks of a grid to run, if not all.

use std::ops::Range;
use std::str::FromStr;

/// A part of a grid. A block of a cluster brings the rest of its cluster along.
///
/// ```
/// # use lanescope_sim::Blocks;
/// assert_eq!("sample".parse(), Ok(Blocks::SAMPLE));
/// // The first two columns of the last row, at any z.
/// let corner: Blocks = "0:2,-1".parse().unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks(pub(crate) Option<[Slice; 3]>);

/// Coordinates on one axis, as in Python. Negative ones count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slice {
    At(i64),
    Between(Option<i64>, Option<i64>),
}

impl Blocks {
    /// The corners of the grid, the middles of its edges and faces, and a block of each class that starts differently.
    pub const SAMPLE: Self = Self(None);
}

impl Slice {
    /// The coordinates on an axis with that extent. They may be none.
    pub(crate) fn within(self, extent: u32) -> Range<u32> {
        let extent = i64::from(extent);
        let from_start = |bound: i64| if bound < 0 { bound + extent } else { bound };
        let (start, end) = match self {
            Self::At(at) => (from_start(at), from_start(at).saturating_add(1)),
            Self::Between(start, end) => (start.map_or(0, from_start), end.map_or(extent, from_start)),
        };
        start.clamp(0, extent) as u32..end.clamp(0, extent) as u32
    }

    fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
        match text.split_once(':') {
            Some((start, end)) => Some(Self::Between(bound(start)?, bound(end)?)),
            None => bound(text)?.map(Self::At),
        }
    }
}

impl FromStr for Blocks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "sample" {
            return Ok(Self::SAMPLE);
        }
        let malformed = || "write `sample`, or up to three coordinates or ranges, as in `0:4,-1`".to_owned();
        let mut slices = [Slice::Between(None, None); 3];
        for (axis, part) in
            text.trim().trim_start_matches(['(', '[']).trim_end_matches([')', ']', ',']).split(',').enumerate()
        {
            *slices.get_mut(axis).ok_or_else(malformed)? = Slice::parse(part).ok_or_else(malformed)?;
        }
        Ok(Self(Some(slices)))
    }
}
