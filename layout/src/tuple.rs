//! Nested tuples of integers: shapes, strides and coordinates.

use std::fmt;

/// An integer, or a tuple of such. `(8)` is a tuple of one, and differs from `8`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntTuple {
    /// A leaf.
    Int(i64),
    /// Modes, leftmost first.
    Tuple(Vec<IntTuple>),
}

impl IntTuple {
    /// The top-level modes. An integer is its own only mode.
    pub fn modes(&self) -> &[IntTuple] {
        match self {
            Self::Int(_) => std::slice::from_ref(self),
            Self::Tuple(modes) => modes,
        }
    }

    /// The integers, left to right.
    pub fn leaves(&self) -> Vec<i64> {
        match self {
            Self::Int(n) => vec![*n],
            Self::Tuple(modes) => modes.iter().flat_map(Self::leaves).collect(),
        }
    }

    pub(crate) fn is_nested_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(_), Self::Int(_)) => true,
            (Self::Tuple(a), Self::Tuple(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_nested_like(b)),
            _ => false,
        }
    }
}

impl From<i64> for IntTuple {
    fn from(n: i64) -> Self {
        Self::Int(n)
    }
}

impl<T: Into<IntTuple>> FromIterator<T> for IntTuple {
    fn from_iter<I: IntoIterator<Item = T>>(modes: I) -> Self {
        Self::Tuple(modes.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for IntTuple {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(n) => write!(f, "{n}"),
            Self::Tuple(modes) => write!(f, "({})", modes.iter().map(Self::to_string).collect::<Vec<_>>().join(",")),
        }
    }
}
