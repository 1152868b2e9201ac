//! How a finding refers to threads, addresses and instructions.

use lanescope_isa::Lanes;
use serde::{Serialize, Serializer};

use crate::report::Location;

/// Lanes of a warp, or warps of a block, as bits. JSON has a list of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexSet(pub u32);

impl From<Lanes> for IndexSet {
    fn from(lanes: Lanes) -> Self {
        Self(lanes.0)
    }
}

impl Serialize for IndexSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(Lanes(self.0).iter())
    }
}

/// A warp of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WarpId {
    /// Its block's coordinates in the grid.
    pub block: [u32; 3],
    /// Its number in that block.
    pub warp: u32,
}

/// A thread of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ThreadId {
    #[serde(flatten)]
    pub warp: WarpId,
    pub lane: u32,
    /// Its coordinates in its block.
    pub thread: [u32; 3],
}

/// A byte of memory, in the terms of the kernel's source.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NamedAddress {
    /// It belongs to an element of a tensor. The first coordinate may lie outside the shape.
    Element { tensor: String, coordinates: Vec<i64> },
    /// It lies so far from the start of a variable or a buffer.
    Offset { variable: String, offset: u64 },
    /// It lies near nothing that has a name.
    Unnamed { address: u64 },
}

impl NamedAddress {
    /// The tensor, the variable or the buffer.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Element { tensor: name, .. } | Self::Offset { variable: name, .. } => Some(name),
            Self::Unnamed { .. } => None,
        }
    }
}

/// An instruction that a finding mentions, other than at one of its places.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct InstructionAt {
    pub instruction: &'static str,
    pub locations: Vec<Location>,
}

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verb {
    Reads,
    Writes,
    /// It is an atomic whose result is used.
    Updates,
    /// It is the destination of an asynchronous copy.
    Copies,
    Allocates,
    Frees,
}
