//! What sentences call threads, addresses, places and instructions.

use std::fmt::{self, Display, Formatter};

use lanescope_isa::Lanes;

use crate::Location;
use crate::report::detail::{IndexSet, InstructionAt, MmaOperand, NamedAddress, StreamAccess, ThreadId, Verb, WarpId};

/// `block (1,0,0)`
pub(crate) fn block_name([x, y, z]: [u32; 3]) -> String {
    format!("block ({x},{y},{z})")
}

impl IndexSet {
    /// `lane 3`, or `lanes 0-15`.
    pub(super) fn as_lanes(self) -> String {
        Lanes(self.0).to_string()
    }

    /// `warp 3`, or `warps 0-1`.
    pub(crate) fn as_warps(self) -> String {
        self.as_lanes().replace("lane", "warp")
    }
}

/// `block (1,0,0), warp 3`
impl Display for WarpId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}, warp {}", block_name(self.block), self.warp)
    }
}

/// `thread (5,0,0)`
impl Display for ThreadId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let [x, y, z] = self.thread;
        write!(f, "thread ({x},{y},{z})")
    }
}

/// `C[52, 0]`, or `tile+0x40`.
impl Display for NamedAddress {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Element { tensor, coordinates } => write!(f, "{tensor}{coordinates:?}"),
            Self::Offset { variable, offset } => write!(f, "{variable}+{offset:#x}"),
            Self::Unnamed { address } => write!(f, "{address:#x}"),
        }
    }
}

impl Location {
    /// `kernel.cu:57`, or `PTX line 412`.
    #[doc(hidden)]
    pub fn short_name(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or(file)),
            _ => format!("PTX line {}", self.ptx_line),
        }
    }
}

impl InstructionAt {
    /// The short name of the instruction's outermost frame, which is the author's own line.
    pub(super) fn place(&self) -> String {
        self.locations.last().map(Location::short_name).unwrap_or_default()
    }
}

/// `ldmatrix at kernel.cu:57`, or `ldmatrix at kernel.cu:20, called at kernel.cu:57` in a helper of the same file.
impl Display for InstructionAt {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let outermost = self.locations.last();
        let innermost = self.locations.iter().find(|frame| outermost.is_some_and(|last| last.file == frame.file));
        let mut places: Vec<_> = innermost.into_iter().chain(outermost).map(Location::short_name).collect();
        places.dedup();
        write!(f, "{} at {}", self.instruction, places.join(", called at "))
    }
}

impl Display for Verb {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Updates => "updates",
            Self::Copies => "copies",
            Self::Allocates => "allocates",
            Self::Frees => "frees",
        })
    }
}

/// `` `fill` in stream 1 writes ``
impl Display for StreamAccess {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "`{}` in {} {}", self.command, self.stream, self.verb)
    }
}

impl MmaOperand {
    pub(crate) fn name(self) -> &'static str {
        ["A", "B", "C", "D"][self as usize]
    }

    /// `a1`
    pub(crate) fn register_name(self, register: usize) -> String {
        format!("{}{register}", self.name().to_lowercase())
    }
}

impl Display for MmaOperand {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
