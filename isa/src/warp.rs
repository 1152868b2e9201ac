//! What shuffles, votes, `match` and `redux` compute.

use crate::atomic::Atomic;
use crate::lanes::{Lanes, Row};
use crate::simd::permuted;
use crate::types::Space;

/// An instruction in which the lanes of a member mask wait for each other, and then exchange values.
///
/// Lanes may meet from different instructions, if these are equal and name the same mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// `bar.warp.sync`
    Sync,
    /// `shfl`, which takes the value, the lane operand and the clamp, and gives a value and whether the source lane was
    /// in range.
    Shuffle(Shuffle),
    /// `vote`, which takes a predicate.
    Vote(Vote),
    /// `match.any`, which takes a value in two rows and gives the lanes that have the same value.
    MatchAny,
    /// `match.all`, which takes a value in two rows. Its results are the member mask if all members have the same value
    /// or else 0, and whether they do.
    MatchAll,
    /// `redux`
    Reduce(Atomic),
    /// `elect`, which gives the lowest member and whether the lane is that one.
    Elect,
}

/// How a shuffle finds its source lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// What a vote asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

impl Shuffle {
    /// The lane to read, or `None` if it is outside the lane's segment.
    #[inline(always)]
    pub fn source(self, lane: usize, b: u32, c: u32) -> Option<usize> {
        let lane = lane as i32;
        let b = b as i32 & 31;
        let segment = (c >> 8) as i32 & 31;
        let first = lane & segment;
        let bound = lane & segment | c as i32 & 31 & !segment;
        // Without branches, a loop over the lanes becomes vector code.
        let if_mode = |mode: Self, source: i32| source & -i32::from(self == mode);
        let source = if_mode(Self::Up, lane - b)
            | if_mode(Self::Down, lane + b)
            | if_mode(Self::Butterfly, lane ^ b)
            | if_mode(Self::Index, first | b & !segment);
        let excess = if_mode(Self::Up, 2 * (bound - source)) + source - bound;
        (excess <= 0).then_some(source as usize)
    }

    /// The lane that each lane reads, and whether that lies in its segment.
    #[inline(always)]
    fn sources(self, b: &Row, c: &Row) -> [Row; 2] {
        let source = |lane: usize| self.source(lane, b[lane], c[lane]);
        [Row::from_fn(|lane| source(lane).unwrap_or(lane) as u32), Row::from_fn(|lane| source(lane).is_some().into())]
    }
}

impl Exchange {
    /// The two output rows, for the lanes of `members`.
    #[inline(always)]
    pub fn apply(self, [a, b, c]: [&Row; 3], members: Lanes) -> [Row; 2] {
        let same_as = |lane: usize| Lanes::such_that(|other| (a[other], b[other]) == (a[lane], b[lane])) & members;
        let uniform = |value: u32| [Row::splat(value), Row::ZERO];
        match self {
            Self::Sync => [Row::ZERO; 2],
            Self::Elect => {
                let leader = members.first().unwrap_or(0);
                [Row::splat(leader as u32), Row::from_fn(|lane| (lane == leader).into())]
            }
            Self::Shuffle(mode) => {
                let mut present = Row::ZERO;
                present.assign(a, members);
                // The reductions that most shuffles belong to get a loop without the other modes.
                let [sources, are_in_range] =
                    if mode == Shuffle::Butterfly { Shuffle::Butterfly.sources(b, c) } else { mode.sources(b, c) };
                [permuted(&present, &sources), are_in_range]
            }
            Self::Vote(vote) => {
                let true_lanes = a.true_lanes() & members;
                uniform(match vote {
                    Vote::All => (true_lanes == members).into(),
                    Vote::Any => (!true_lanes.is_empty()).into(),
                    Vote::Uniform => (true_lanes == members || true_lanes.is_empty()).into(),
                    Vote::Ballot => true_lanes.0,
                })
            }
            Self::MatchAny => [Row::from_fn(|lane| same_as(lane).0), Row::ZERO],
            Self::MatchAll if members.first().is_some_and(|lane| same_as(lane) == members) => {
                [Row::splat(members.0), Row::splat(1)]
            }
            Self::MatchAll => [Row::ZERO; 2],
            Self::Reduce(op) => {
                let fold = |total: u32, value: u32| op.apply(Space::Shared, total.into(), value.into(), 0) as u32;
                uniform(members.iter().map(|lane| a[lane]).reduce(fold).unwrap_or_default())
            }
        }
    }
}
