//! The variables of a kernel in shared, constant and local memory, against whose bounds accesses are checked.

use crate::types::Space;

/// A variable that the kernel or one of its functions names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    /// The name in the PTX. An array that `nvcc` has put in a function's `__local_depot` has the depot's.
    pub name: String,
    /// The state space: shared, constant or local.
    pub space: Space,
    /// The address in the variable's space. The address of a local variable counts from the start of its function's
    /// frame.
    pub address: u32,
    /// The size, or `None` for dynamic shared memory, whose size the launch gives.
    pub bytes: Option<u32>,
    /// For a local variable, its function's index in [`Program::functions`](crate::Program::functions).
    pub function: usize,
}
