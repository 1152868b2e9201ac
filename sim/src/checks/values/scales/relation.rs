//! How the entries of a table follow the two coordinates of what they scale, and which patterns no index gives.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::shadow::origins::Position;

/// A row whose entries stray from the first row's in more ways than this is a function of both coordinates by design.
const MAX_DEVIATIONS: usize = 4;

/// One use of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Use {
    pub(super) entry: Position,
    /// The element that it scales, or the first elements of a result's row and column.
    pub(super) scaled: [Position; 2],
}

/// The entry at each pair of coordinates. Only the order and the spacing of coordinates matter.
#[derive(Default)]
pub(super) struct Relation {
    pub(super) uses: FxHashMap<[i64; 2], Use>,
    /// Whether one place has got different entries, so that the coordinates say nothing.
    pub(super) is_ambiguous: bool,
    pub(super) entry_bits: i64,
}

/// What is wrong with a relation, and the uses that show it.
pub(super) enum Flaw {
    /// Groups of this length share an entry, and the index leaps over those of the other members.
    Leap(usize, [Use; 2]),
    /// Neighbouring groups have these different lengths.
    UnevenGroups([usize; 2], [Use; 2]),
    /// An entry comes again after another, and not because the index wraps.
    ScatteredGroup([Use; 3]),
    /// The first two have another distance between their entries than the others in their rows or columns.
    Crossed([Use; 2]),
}

/// The first use of each group that shares an entry, and the group's length.
type Groups = Vec<(Use, usize)>;

/// The groups along a coordinate, for each stretch in which it is evenly spaced.
fn stretches(line: &BTreeMap<i64, Use>) -> Vec<Groups> {
    let uses: Vec<_> = line.iter().collect();
    let gap = uses.windows(2).map(|pair| pair[1].0 - pair[0].0).min().unwrap_or(0);
    let groups = |stretch: &[(&i64, &Use)]| {
        stretch.chunk_by(|a, b| a.1.entry == b.1.entry).map(|it| (*it[0].1, it.len())).collect()
    };
    uses.chunk_by(|a, b| b.0 - a.0 == gap).map(groups).collect()
}

/// The distance at which the first entry that comes again does so.
fn period(groups: &Groups) -> Option<(usize, usize)> {
    let mut seen = FxHashMap::default();
    groups.iter().enumerate().find_map(|(index, group)| Some((seen.insert(group.0.entry, index)?, index)))
}

impl Relation {
    pub(super) fn add(&mut self, at: [i64; 2], own: Use) {
        self.is_ambiguous |= self.uses.entry(at).or_insert(own).entry != own.entry;
    }

    /// The uses along a coordinate, for each value of the other.
    fn lines(&self, along: usize) -> Vec<BTreeMap<i64, Use>> {
        let mut lines = BTreeMap::<i64, BTreeMap<i64, Use>>::new();
        for (at, &own) in &self.uses {
            lines.entry(at[1 - along]).or_default().insert(at[along], own);
        }
        lines.into_values().collect()
    }

    /// `is_read` says whether the launch has read an entry. If the relation `is_linear`, its one coordinate runs through
    /// all rows of a tensor, whose ends are not known.
    pub(super) fn flaw(&self, is_linear: bool, is_read: impl Fn(Position) -> bool) -> Option<Flaw> {
        let entries: FxHashSet<_> = self.uses.values().map(|it| it.entry).collect();
        if self.is_ambiguous || entries.len() < 2 || 2 * entries.len() > self.uses.len() {
            return None;
        }
        let lines = [0, 1].map(|along| self.lines(along));
        let stretches = lines.each_ref().map(|lines| lines.iter().flat_map(stretches).collect::<Vec<_>>());
        let leap = (0..2).find_map(|along| {
            stretches[along].iter().find_map(|groups| self.leap(groups, &stretches[1 - along], &is_read))
        });
        if is_linear || leap.is_some() || self.follows_memory() {
            return leap;
        }
        let all = || stretches.iter().flatten();
        all().find_map(scattered).or_else(|| all().find_map(uneven)).or_else(|| crossed(&lines[1]))
    }

    /// Whether the entries go up with the elements' addresses, as when groups run on from one row into the next.
    fn follows_memory(&self) -> bool {
        let mut uses: Vec<_> = self.uses.values().map(|it| (it.scaled, it.entry)).collect();
        uses.sort_unstable();
        let lengths: FxHashSet<_> = uses.chunk_by(|a, b| a.1 == b.1).skip(1).map(<[_]>::len).collect();
        uses.iter().all(|it| it.0[1] == 0) && uses.is_sorted_by_key(|it| it.1) && lengths.len() <= 2
    }

    /// `across` are the stretches along the other coordinate.
    fn leap(&self, groups: &Groups, across: &[Groups], is_read: impl Fn(Position) -> bool) -> Option<Flaw> {
        let &[(first, length @ 2..), (second, next_length), ..] = &groups[..] else { return None };
        let distance = second.entry - first.entry;
        let stride =
            Some(distance / length as i64).filter(|_| distance % length as i64 == 0 && next_length == length)?;
        // The table's rows are as long as the other coordinate needs, or else this is its innermost axis.
        let other = across.iter().find(|other| other.iter().any(|it| it.0.entry == first.entry))?;
        let is_row = other.len() as i64 * self.entry_bits == stride
            && other.iter().all(|it| (0..stride).contains(&(it.0.entry - first.entry)));
        let is_skipped = !is_read(first.entry + stride);
        // Or the other coordinate has taken its place, and starts over in each tile.
        let is_taken = period(other)
            .is_some_and(|(from, to)| to - from > 1 && other[from + 1].0.entry - other[from].0.entry == stride);
        (stride == self.entry_bits && (is_skipped || is_taken) || is_row && is_skipped && length > 2)
            .then_some(Flaw::Leap(length, [first, second]))
    }
}

fn scattered(groups: &Groups) -> Option<Flaw> {
    let (from, to) = period(groups)?;
    let wraps = groups.iter().zip(&groups[to - from..]).all(|(a, b)| a.0.entry == b.0.entry);
    // An index that turns back, as a distance does, repeats nothing.
    let repeats = groups.get(to + 1).is_some_and(|next| next.0.entry == groups[from + 1].0.entry);
    (!wraps && repeats).then(|| Flaw::ScatteredGroup([groups[from].0, groups[from + 1].0, groups[to].0]))
}

/// The first and the last group of a stretch may be cut off, and so may the last before the index wraps.
fn uneven(groups: &Groups) -> Option<Flaw> {
    let longest = groups.iter().max_by_key(|group| group.1)?;
    let is_short = |window: &&[(Use, usize)]| {
        window[1].1 < longest.1 && window[0].0.entry < window[1].0.entry && window[1].0.entry < window[2].0.entry
    };
    // The last group may also have taken in the rest, where the index is clamped.
    let is_clamped = groups.last().is_some_and(|last| last.0 == longest.0)
        && groups[1..groups.len().max(2) - 1].windows(2).all(|it| it[0].1 == it[1].1);
    let short = groups.windows(3).find(is_short).filter(|_| !is_clamped)?[1];
    Some(Flaw::UnevenGroups([longest.1, short.1], [longest.0, short.0]))
}

/// Two rows must have the same distance between their entries in all columns.
fn crossed(rows: &[BTreeMap<i64, Use>]) -> Option<Flaw> {
    let mut found = None;
    for pair in rows.windows(2) {
        let common = pair[1].iter().filter_map(|(column, own)| Some((own.entry - pair[0].get(column)?.entry, *own)));
        let deviations: Vec<_> = common.collect();
        let changes = deviations.windows(2).filter(|it| it[0].0 != it[1].0);
        if deviations.iter().map(|it| it.0).collect::<FxHashSet<_>>().len() > MAX_DEVIATIONS {
            return None;
        }
        // One change is where a band or a triangle ends.
        if let Some(change) = changes.clone().next().filter(|_| changes.count() > 2) {
            found.get_or_insert(Flaw::Crossed([change[0].1, change[1].1]));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a 32×64 tensor with this index into a table has a flaw.
    fn is_flawed(index: impl Fn(i64, i64) -> i64) -> bool {
        let mut relation = Relation { entry_bits: 16, ..Relation::default() };
        for (m, n) in (0..32).flat_map(|m| (0..64).map(move |n| (m, n))) {
            relation.add([m, n], Use { entry: 16 * index(m, n), scaled: [m + 1, n + 1] });
        }
        relation.flaw(false, |entry| relation.uses.values().any(|it| it.entry == entry)).is_some()
    }

    #[test]
    fn regular_indices_pass() {
        let indices: [fn(i64, i64) -> i64; 8] = [
            |m, _| m,
            |m, n| n / 16 * 32 + m,
            |m, n| m / 4 * 4 + n / 16,
            |m, n| (m + 5) * 9 + (n + 3) / 24,
            |_, n| n % 12,
            |_, n| (n / 8).min(5),
            |_, n| n % 8 * 8 + n / 8,
            |m, n| (m - n).abs(),
        ];
        for (number, index) in indices.into_iter().enumerate() {
            assert!(!is_flawed(index), "{number}");
        }
    }

    #[test]
    fn slips_do_not() {
        let indices: [fn(i64, i64) -> i64; 5] = [
            |_, n| n / 16 * 16,
            |m, n| m / 8 * 32 + n / 16,
            |m, n| m / 16 * 16 + n % 16,
            |m, n| if n % 2 == 0 { m / 16 * 16 + m % 8 } else { m },
            |m, _| m / 16 * 16 + m % 8,
        ];
        for (number, index) in indices.into_iter().enumerate() {
            assert!(is_flawed(index), "{number}");
        }
    }
}
