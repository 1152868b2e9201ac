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
