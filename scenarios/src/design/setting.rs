//! Settings as text, which is how flags and files give them.

use lanescope_sim::Type;

use super::common::{Form, Major};
use super::fault::{self, Fault};
use super::smem::SmemLayout;
use crate::{Result, refuse};

/// The first name of a type is the one that is shown.
const TYPES: [(&str, Type); 9] = [
    ("f16", Type::F16),
    ("bf16", Type::Bf16),
    ("tf32", Type::Tf32),
    ("int8", Type::S8),
    ("e4m3", Type::E4m3),
    ("e5m2", Type::E5m2),
    ("fp8", Type::E4m3),
    ("i8", Type::S8),
    ("fp16", Type::F16),
];

const FORMS: [(&str, Form); 2] = [("ampere", Form::Ampere), ("hopper", Form::Hopper)];
const OVERLAPS: [(&str, bool); 2] = [(NONE, false), ("pingpong", true)];
/// The value of a setting that is not used.
const NONE: &str = "none";

/// One option of a [`Design`](super::Design).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The name, as a flag has it, without the dashes.
    pub name: &'static str,
    /// One line of help.
    pub about: &'static str,
    /// The current value, as text.
    pub value: String,
}

/// The place in a [`Design`](super::Design) that a setting reads and writes.
pub(super) enum Field<'a> {
    Count(&'a mut i64),
    /// A count, or `none`.
    Optional(&'a mut Option<i64>),
    /// Counts with `+` between them, or `none`.
    Lengths(&'a mut Vec<i64>),
    /// Two extents, or `none` for ones.
    Cluster(&'a mut [i64; 2]),
    Form(&'a mut Form),
    Overlap(&'a mut bool),
    Seed(&'a mut u64),
    Switch(&'a mut bool),
    /// A shape, with how many of the extents must be given. The others are 1.
    Shape(&'a mut [i64], usize),
    Type(&'a mut Type),
    /// An operand's order in memory. The strings are the name of its axis other than K, and the word (`row` or `col`)
    /// for the order in which K is contiguous.
    Major(&'a mut Major, &'static str, &'static str),
    Smem(&'a mut SmemLayout),
    Fault(&'a mut Option<&'static Fault>),
}

fn count(text: &str) -> Result<i64> {
    text.trim().parse().ok().filter(|&n| n > 0).map_or_else(|| refuse!("expected a positive whole number"), Ok)
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map_or_else(|| refuse!("expected one of {}", names()), |&(_, value)| Ok(value))
}

fn name_of<T: PartialEq>(value: &T, choices: &[(&str, T)]) -> String {
    choices.iter().find(|(_, choice)| choice == value).map_or("", |(name, _)| name).into()
}

fn joined(counts: &[i64], separator: &str) -> String {
    counts.iter().map(i64::to_string).collect::<Vec<_>>().join(separator)
}

impl Field<'_> {
    pub(super) fn set(self, text: &str) -> Result<()> {
        match self {
            Self::Count(field) => *field = count(text)?,
            Self::Optional(field) => *field = (text != NONE).then(|| count(text)).transpose()?,
            Self::Lengths(field) if text == NONE => field.clear(),
            Self::Lengths(field) => *field = text.split(['+', 'x']).map(count).collect::<Result<_>>()?,
            Self::Cluster(field) if text == NONE => field.fill(1),
            Self::Cluster(field) => Field::Shape(field, 1).set(text)?,
            Self::Form(field) => *field = choose(text, &FORMS)?,
            Self::Overlap(field) => *field = choose(text, &OVERLAPS)?,
            Self::Seed(field) => *field = text.parse().or_else(|_| refuse!("expected a whole number"))?,
            Self::Switch(field) => *field = choose(text, &[("true", true), ("false", false)])?,
            Self::Shape(field, least) => {
                let extents = text.split(['x', '×']).map(count).collect::<Result<Vec<_>>>().unwrap_or_default();
                if !(least..=field.len()).contains(&extents.len()) {
                    refuse!("expected extents like {}", Self::Shape(field, least).text());
                }
                field.fill(1);
                field[..extents.len()].copy_from_slice(&extents);
            }
            Self::Type(field) => *field = choose(text, &TYPES)?,
            Self::Major(field, axis, k_order) => {
                let mn_order = if k_order == "row" { "col" } else { "row" };
                *field =
                    choose(text, &[("k", Major::K), (axis, Major::Mn), (k_order, Major::K), (mn_order, Major::Mn)])?;
            }
            Self::Smem(field) => *field = SmemLayout::parse(text)?,
            Self::Fault(field) => {
                let faults = fault::ALL.map(|fault| (fault.name, Some(fault)));
                *field = choose(text, &[&[(NONE, None)], &faults[..]].concat())?;
            }
        }
        Ok(())
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Count(field) => field.to_string(),
            Self::Optional(field) => field.map_or(NONE.into(), |count| count.to_string()),
            Self::Lengths(field) if field.is_empty() => NONE.into(),
            Self::Lengths(field) => joined(field, "+"),
            Self::Cluster([1, 1]) => NONE.into(),
            Self::Cluster(field) => joined(*field, "x"),
            Self::Form(field) => name_of(*field, &FORMS),
            Self::Overlap(field) => name_of(*field, &OVERLAPS),
            Self::Seed(field) => field.to_string(),
            Self::Switch(field) => field.to_string(),
            Self::Shape(field, _) => joined(field, "x"),
            Self::Type(field) => name_of(*field, &TYPES),
            Self::Major(field, axis, _) => if **field == Major::K { "k" } else { axis }.into(),
            Self::Smem(field) => field.name().into(),
            Self::Fault(field) => field.map_or(NONE, |fault| fault.name).into(),
        }
    }
}
