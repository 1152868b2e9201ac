//! The nested arguments of the algebra: tuples of integers, coordinates with gaps, and tilers.
//!
//! Each converts from Rust's own tuples, with `..` for CuTe's `_`.

use std::fmt;
use std::ops::RangeFull;

use crate::Layout;
use crate::limits::MAX_DEPTH;

/// An integer, or a tuple of such: a shape, a stride or a coordinate. `(8,)` is a tuple of one, and differs from `8`.
///
/// ```
/// use lanescope_layout::IntTuple;
///
/// assert_eq!(IntTuple::from((2, (3, 4))).to_string(), "(2,(3,4))");
/// assert_eq!("(_2, (_3, 4))".parse(), Ok(IntTuple::from((2, (3, 4)))));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntTuple {
    /// A leaf.
    Int(i64),
    /// Modes, leftmost first.
    Tuple(Vec<IntTuple>),
}

/// A coordinate that may leave modes open, as in `(1, ..)`. See [`slice()`](crate::slice).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Coord {
    /// The whole mode: `..` in Rust, `_` in CuTe.
    Keep,
    /// One position in the mode.
    Int(i64),
    /// A coordinate for each mode.
    Tuple(Vec<Coord>),
}

/// What a layout is composed with, divided by or multiplied by, as in `(&tile, .., 8)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tiler {
    /// Leaves the mode as it is: `..` in Rust, `_` in CuTe.
    Keep,
    /// The first `n` elements, for the integer `n`.
    Int(i64),
    /// The elements at this layout's offsets.
    Layout(Layout),
    /// A tiler for each of the first modes.
    Tuple(Vec<Tiler>),
}

/// Implements what [`IntTuple`], [`Coord`] and [`Tiler`] have in common.
macro_rules! nested {
    ($name:ident, $($leaf:pat => $text:expr),+) => {
        impl $name {
            /// The top-level modes. A value that is not a tuple has one mode: itself.
            pub fn modes(&self) -> &[Self] {
                match self {
                    Self::Tuple(modes) => modes,
                    _ => std::slice::from_ref(self),
                }
            }

            fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
                match self {
                    $($leaf => write!(f, "{}", $text),)+
                    Self::Tuple(_) if depth > MAX_DEPTH => f.write_str("…"),
                    Self::Tuple(modes) => {
                        f.write_str("(")?;
                        for (i, mode) in modes.iter().enumerate() {
                            f.write_str(if i > 0 { "," } else { "" })?;
                            mode.write(f, depth + 1)?;
                        }
                        f.write_str(")")
                    }
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.write(f, 0)
            }
        }

        impl From<i64> for $name {
            fn from(n: i64) -> Self {
                Self::Int(n)
            }
        }

        impl From<&$name> for $name {
            fn from(other: &Self) -> Self {
                other.clone()
            }
        }

        impl<T: Into<$name>> FromIterator<T> for $name {
            fn from_iter<I: IntoIterator<Item = T>>(modes: I) -> Self {
                Self::Tuple(modes.into_iter().map(Into::into).collect())
            }
        }

        impl<T: Into<$name>, const N: usize> From<[T; N]> for $name {
            fn from(modes: [T; N]) -> Self {
                modes.into_iter().collect()
            }
        }

        from_tuples!($name: (A 0), (A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3), (A 0, B 1, C 2, D 3, E 4));
    };
}

macro_rules! from_tuples {
    ($name:ident: $(($($type:ident $index:tt),+)),+) => {$(
        impl<$($type: Into<$name>),+> From<($($type,)+)> for $name {
            fn from(modes: ($($type,)+)) -> Self {
                Self::Tuple(vec![$(modes.$index.into()),+])
            }
        }
    )+};
}

nested!(IntTuple, Self::Int(n) => n);
nested!(Coord, Self::Keep => "_", Self::Int(n) => n);
nested!(Tiler, Self::Keep => "_", Self::Int(n) => n, Self::Layout(layout) => layout);

impl IntTuple {
    /// The integers, left to right.
    pub fn leaves(&self) -> Vec<i64> {
        let mut leaves = Vec::new();
        let mut pending = vec![self];
        while let Some(next) = pending.pop() {
            match next {
                Self::Int(n) => leaves.push(*n),
                Self::Tuple(modes) => pending.extend(modes.iter().rev()),
            }
        }
        leaves
    }
}

impl Coord {
    /// A coordinate with a `_` for each of `rank` modes. Like CuTe's `repeat`, it makes no tuple of one.
    pub(crate) fn keep_each(rank: usize) -> Self {
        if rank == 1 { Self::Keep } else { Self::Tuple(vec![Self::Keep; rank]) }
    }

    /// This coordinate for the first modes, and the others up to `rank` kept.
    pub(crate) fn padded(self, rank: usize) -> Self {
        let mut modes = match self {
            Self::Tuple(modes) => modes,
            single if rank == 1 => return single,
            single => vec![single],
        };
        modes.resize(rank.max(modes.len()), Self::Keep);
        Self::Tuple(modes)
    }
}

impl From<RangeFull> for Coord {
    fn from(_: RangeFull) -> Self {
        Self::Keep
    }
}

impl From<RangeFull> for Tiler {
    fn from(_: RangeFull) -> Self {
        Self::Keep
    }
}

impl From<Layout> for Tiler {
    fn from(layout: Layout) -> Self {
        Self::Layout(layout)
    }
}

impl From<&Layout> for Tiler {
    fn from(layout: &Layout) -> Self {
        Self::Layout(layout.clone())
    }
}
