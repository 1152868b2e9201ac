//! Floating point, exactly: one description of all the formats, arithmetic in every rounding, and the special
//! function unit.

mod exact;
mod format;
pub(crate) mod mufu;
pub(crate) mod narrow;

pub(crate) use exact::{Number, NumberClass};
pub(crate) use format::{Format, Rounding, TF32_SHIFT};
