//! Sets of k.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

/// More pieces than this are not worth keeping apart.
const MAX_PIECES: usize = 256;

/// Whole numbers, as ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ranges(SmallVec<[Range<i64>; 1]>);

impl Ranges {
    pub(crate) fn of(numbers: impl IntoIterator<Item = i64>) -> Self {
        let mut set = Self::default();
        for number in numbers {
            set.insert(number..number + 1);
        }
        set
    }

    #[inline(always)]
    fn insert(&mut self, new: Range<i64>) {
        match self.0.last_mut() {
            None => self.0.push(new),
            Some(last) if last.end == new.start => last.end = new.end,
            Some(_) => self.merge(new),
        }
    }

    fn merge(&mut self, new: Range<i64>) {
        let first = self.0.partition_point(|old| old.end < new.start);
        let end = self.0.partition_point(|old| old.start <= new.end);
        let merged = self.0.drain(first..end).fold(new, |all, old| all.start.min(old.start)..all.end.max(old.end));
        self.0.insert(first, merged);
    }

    /// `None` if it is too scattered.
    pub(crate) fn union(&self, other: &Self) -> Option<Self> {
        let mut all = self.clone();
        for range in &other.0 {
            all.insert(range.clone());
        }
        (all.0.len() <= MAX_PIECES).then_some(all)
    }

    /// `None` if it is too scattered.
    pub(crate) fn with(mut self, range: Range<i64>) -> Option<Self> {
        self.insert(range);
        (self.0.len() <= MAX_PIECES).then_some(self)
    }

    pub(crate) fn pieces(&self) -> &[Range<i64>] {
        &self.0
    }

    pub(crate) fn is_all(&self, extent: i64) -> bool {
        self.0.len() == 1 && self.0[0] == (0..extent)
    }
}

impl Ord for Ranges {
    fn cmp(&self, other: &Self) -> Ordering {
        let ends = |range: &Range<i64>| (range.start, range.end);
        self.0.iter().map(ends).cmp(other.0.iter().map(ends))
    }
}

impl PartialOrd for Ranges {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Ranges {
    /// `0..8, 16..24`, without the middle of a long list.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::render::ranges(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn ranges_are_sets() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| (0..random.random_range(0..9)).map(|_| random.random_range(0..12)).collect());
            let [x, y] = [&a, &b].map(|numbers: &Vec<i64>| Ranges::of(numbers.iter().copied()));
            let [a_set, b_set] = [&a, &b].map(|numbers| BTreeSet::from_iter(numbers.iter().copied()));
            assert_eq!(x.0.iter().flat_map(Range::clone).collect::<BTreeSet<_>>(), a_set);
            assert_eq!(x.union(&y), Some(Ranges::of(&a_set | &b_set)));
        }
    }
}
