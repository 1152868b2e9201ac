//! What a program's commands do to memory under `exec`.

use serde::Serialize;

use super::Verb;

/// An access of a kernel, or of a call such as `cudaMemcpyAsync`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StreamAccess {
    pub command: String,
    /// Such as `stream 1`.
    pub stream: String,
    pub verb: Verb,
}
