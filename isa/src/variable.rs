//! The variables of a kernel in shared, constant and local memory, whose bounds accesses have to keep.

use crate::types::Space;

/// A variable that the kernel or one of its functions names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    /// The name in the PTX. An array that `nvcc` has put in a function's `__local_depot` has the depot's.
    pub name: String,
    /// Shared, constant or local.
    pub space: Space,
    /// Its address in that space. A local variable's counts from the start of its function's frame.
    pub address: u32,
    /// Its size, or `None` for dynamic shared memory, whose size the launch gives.
    pub bytes: Option<u32>,
    /// For a local variable, its function's index in [`Program::functions`](crate::Program::functions).
    pub function: usize,
}
