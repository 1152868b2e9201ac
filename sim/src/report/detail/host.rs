//! One side of a race between streams, or between a stream and the host, as `lanescope exec` finds them.

use serde::Serialize;

use super::Verb;

/// An access of a kernel, or of a call such as `cudaMemcpyAsync`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StreamAccess {
    /// The name of the kernel or of the call.
    pub command: String,
    /// Such as `stream 1`.
    pub stream: String,
    pub verb: Verb,
}

/// What would order two commands that race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StreamRemedy {
    /// An event between their streams.
    Event,
    /// An edge between their nodes of a graph.
    GraphEdge,
    /// `griddepcontrol.wait` before the later kernel's access.
    GridDependencyWait,
    /// PyTorch's `wait_stream`.
    WaitStream,
    /// PyTorch's `record_stream`, which keeps a freed tensor's memory from being used again too early.
    RecordStream,
}
