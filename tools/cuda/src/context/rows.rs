//! The bytes that one side of a copy covers.

use std::ops::Range;

/// Rows of `width` bytes, as in `cudaMemcpy2D`, with any number of dimensions.
#[derive(Clone)]
pub(crate) struct Rows {
    pub(crate) start: u64,
    width: u64,
    /// The count and the pitch of each further dimension, the innermost first.
    outer: Vec<(u64, u64)>,
    /// Whether a pitch is smaller than what it steps over.
    pub(super) overlap: bool,
}

impl Rows {
    pub(crate) fn one(start: u64, width: u64) -> Self {
        Self { start, width, outer: Vec::new(), overlap: false }
    }

    /// `count` copies of these rows, which start `pitch` bytes apart.
    pub(crate) fn repeated(mut self, count: u64, pitch: u64) -> Self {
        self.overlap |= count > 1 && pitch < self.span();
        match count {
            0 => self.width = 0,
            1 => {}
            _ if self.outer.is_empty() && pitch == self.width => self.width = pitch.saturating_mul(count),
            _ => self.outer.push((count, pitch)),
        }
        self
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.outer.iter().fold(self.width, |bytes, &(count, _)| bytes.saturating_mul(count))
    }

    /// The distance from the first byte to the end of the last.
    pub(super) fn span(&self) -> u64 {
        let steps = self.outer.iter().map(|&(count, pitch)| pitch.saturating_mul(count - 1));
        if self.width == 0 { 0 } else { steps.fold(self.width, u64::saturating_add) }
    }

    /// The addresses of some of the bytes, which are counted through the rows in order.
    pub(super) fn runs(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let rows = if bytes.is_empty() { 0..0 } else { bytes.start / self.width..bytes.end.div_ceil(self.width) };
        rows.map(move |row| {
            let step =
                |(start, rest): (u64, u64), &(count, pitch): &(u64, u64)| (start + rest % count * pitch, rest / count);
            let (start, _) = self.outer.iter().fold((self.start, row), step);
            let first = row * self.width;
            start + bytes.start.saturating_sub(first)..start + self.width.min(bytes.end - first)
        })
    }

    /// The addresses of all bytes, for rows that start at `start` instead.
    pub(super) fn runs_from(&self, start: u64) -> Vec<Range<u64>> {
        Self { start, ..self.clone() }.runs(0..self.bytes()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_without_gaps_are_one_run() {
        let rows = Rows::one(100, 4).repeated(2, 4).repeated(2, 10).repeated(2, 50);
        assert_eq!((rows.bytes(), rows.span(), rows.overlap), (32, 68, false));
        assert_eq!(rows.runs(6..18).collect::<Vec<_>>(), [106..108, 110..118, 150..152]);
        assert!(Rows::one(0, 4).repeated(2, 3).overlap);
    }
}
