//! What the `banks` check finds.

use serde::Serialize;

use super::{IndexSet, InstructionAt, NamedAddress, WarpId};
use crate::report::{Advice, Traffic};

/// The requests of one source line take more wavefronts than they need.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BankConflict {
    pub instruction: &'static str,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub worst: WorstRequest,
    pub fix: Option<BankFix>,
}

/// The request with the most wavefronts beyond its ideal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorstRequest {
    #[serde(flatten)]
    pub warp: WarpId,
    pub wavefronts: u32,
    pub ideal: u32,
    pub bytes_per_lane: u32,
    pub collision: Option<Collision>,
}

/// The lanes that meet in a request's fullest banks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Collision {
    pub lanes: IndexSet,
    pub first_bank: u32,
    pub last_bank: u32,
    /// The address of each of the lanes.
    pub addresses: Vec<NamedAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum BankFix {
    /// The lanes of an atomic meet on one word, which no layout can prevent.
    SpreadAtomics,
    /// The result of the search for a better layout of the region.
    Layout { advice: Advice },
    /// The change of layout that another finding gives covers this one too.
    SameAs(InstructionAt),
}
