//! Why a design cannot be built, and the search for the nearest one that can.

use std::collections::VecDeque;

use super::Design;
use crate::Error;

/// The search tries this many designs breadth first. If none of them works, it tries as many depth first.
const ATTEMPTS: usize = 200;

pub(super) type Checked<T> = Result<T, Refusal>;

/// An error, with the changes that may each remove it, the smallest first.
pub(super) struct Refusal {
    pub(super) error: Error,
    pub(super) remedies: Vec<Change>,
}

/// A change of one setting. It does nothing to a design that lacks the setting.
pub(super) enum Change {
    Set(&'static str, String),
    /// An extent of the setting that is the first number becomes a neighbouring multiple of the second.
    Round(&'static str, i64, i64),
    /// An extent of the setting that is the first number becomes the second.
    Cap(&'static str, i64, i64),
    /// One of the setting's extents is halved.
    Halve(&'static str),
}

/// Returns a [`Refusal`] with a list of remedies and a formatted text.
macro_rules! refuse_with {
    ($remedies:expr, $($text:tt)+) => {
        return Err($crate::design::refusal::Refusal {
            error: $crate::Error::Invalid(format!($($text)+)),
            remedies: $remedies.into_iter().collect(),
        })
    };
}
pub(super) use refuse_with;

/// The scenarios check all else themselves, so what the builder refuses is the layout of a tile.
impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self { error: error.into(), remedies: vec![Change::set("smem", "swizzled")] }
    }
}

impl Change {
    pub(super) fn set(name: &'static str, value: impl ToString) -> Self {
        Self::Set(name, value.to_string())
    }

    fn apply(&self, design: &Design) -> Vec<Design> {
        let (Self::Set(name, _) | Self::Round(name, ..) | Self::Cap(name, ..) | Self::Halve(name)) = self;
        let Some(setting) = design.settings().into_iter().find(|setting| setting.name == *name) else {
            return Vec::new();
        };
        let extents: Vec<i64> = setting.value.split('x').filter_map(|extent| extent.parse().ok()).collect();
        let mut axes: Vec<_> = (0..extents.len()).collect();
        axes.sort_by_key(|&axis| -extents[axis]);
        let replaced = |axis: usize, new: i64| {
            let each = extents.iter().enumerate().map(|(other, &old)| if other == axis { new } else { old });
            each.map(|extent| extent.to_string()).collect::<Vec<_>>().join("x")
        };
        let values = match *self {
            Self::Set(_, ref value) => vec![value.clone()],
            Self::Round(_, extent, unit) => {
                let below = extent / unit * unit;
                let above = below.saturating_add(unit);
                let nearest_first = if extent - below < above - extent { [below, above] } else { [above, below] };
                axes.retain(|&axis| extents[axis] == extent);
                nearest_first.iter().flat_map(|&new| axes.iter().map(move |&axis| replaced(axis, new))).collect()
            }
            Self::Cap(_, extent, most) => {
                axes.iter().filter(|&&axis| extents[axis] == extent).map(|&axis| replaced(axis, most)).collect()
            }
            Self::Halve(_) => axes.iter().map(|&axis| replaced(axis, extents[axis] / 2)).collect(),
        };
        values.iter().filter_map(|value| design.clone().with(name, value).ok()).collect()
    }
}

impl Refusal {
    /// The error, followed by the settings of the design that `build` accepts after few remedies.
    pub(super) fn explain<T>(self, design: &Design, build: impl Fn(&Design) -> Checked<T>) -> Error {
        let next = |design: &Design, remedies: &[Change]| -> Vec<_> {
            remedies.iter().flat_map(|remedy| remedy.apply(design)).collect()
        };
        let mut pending = VecDeque::from(next(design, &self.remedies));
        let mut tried = vec![design.clone()];
        while let Some(candidate) = pending.pop_front().filter(|_| tried.len() <= 2 * ATTEMPTS) {
            if tried.contains(&candidate) {
                continue;
            }
            let Err(refusal) = build(&candidate) else {
                let flags = candidate.changes_from(design).join(" ");
                return Error::Invalid(format!("{}; the nearest that works is `{flags}`", self.error));
            };
            let further = next(&candidate, &refusal.remedies);
            let count = further.len();
            pending.extend(further);
            if tried.len() > ATTEMPTS {
                pending.rotate_right(count);
            }
            tried.push(candidate);
        }
        self.error
    }
}
