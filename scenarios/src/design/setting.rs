//! Settings as text, which is how flags and files give them.

use lanescope_sim::Type;

use super::common::Major;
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

impl Field<'_> {
    pub(super) fn set(self, text: &str) -> Result<()> {
        match self {
            Self::Count(field) => *field = count(text)?,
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
                *field = choose(text, &[&[("none", None)], &faults[..]].concat())?;
            }
        }
        Ok(())
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Count(field) => field.to_string(),
            Self::Seed(field) => field.to_string(),
            Self::Switch(field) => field.to_string(),
            Self::Shape(field, _) => field.iter().map(i64::to_string).collect::<Vec<_>>().join("x"),
            Self::Type(field) => TYPES.iter().find(|(_, ty)| ty == *field).map_or("", |(name, _)| name).into(),
            Self::Major(field, axis, _) => if **field == Major::K { "k" } else { axis }.into(),
            Self::Smem(field) => field.name().into(),
            Self::Fault(field) => field.map_or("none", |fault| fault.name).into(),
        }
    }
}
