//! Addresses, and the accesses that instructions make to them.

use smallvec::SmallVec;

use super::Order;
use crate::types::Space;

/// The constant part of an address: a state space and an offset, to which the base in registers is added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The state space. Outside the global and the generic space, addresses have 32 bits and wrap.
    pub space: Space,
    /// The offset from the base.
    pub offset: i64,
    /// The [variables](crate::Program::variables) that the address may be derived from.
    pub variables: Roots,
    /// The 8-byte words of the kernel's parameters that the address may be derived from.
    pub parameters: Roots,
    /// Whether the address may lie in the shared memory of another block of the cluster.
    pub spans_cluster: bool,
}

/// The variables or parameters that a pointer may be derived from, as a set of their indices modulo 64. The empty set
/// means that they are unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roots(pub u64);

/// A load, a store or an atomic.
#[derive(Clone, Debug)]
pub struct Access {
    /// The state space, the offset and the roots of the address.
    pub address: Address,
    /// The size of one element.
    pub element_bytes: u8,
    /// The size of all elements, which is also the alignment that they need.
    pub bytes: u8,
    /// How many bytes it moves, if fewer: for the first half of an access of 32 bytes, and for a load that `nvcc` has
    /// widened, perhaps past its variable's end.
    pub used_bytes: Option<u8>,
    /// The memory order.
    pub order: Order,
    /// The accesses of the machine code: none if `ptxas` removes this access or merges it into another, and several if
    /// `ptxas` splits it.
    pub pieces: SmallVec<[Piece; 2]>,
    /// What the code does with the value of a load.
    pub role: Role,
    /// What the access is for.
    pub purpose: Purpose,
}

/// What a load's value is for, which decides whether the load is meant to observe other threads' writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The thread computes with the value.
    Data,
    /// The load is volatile, and the thread waits on the value or only branches on it.
    Flag,
    /// The value is the expected operand of a compare-and-swap, which fails if the value is out of date.
    Expected,
}

/// What matters to the speed of an access or to its order, and not to its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// An ordinary access.
    Plain,
    /// `ld.global.nc`, which may pass any store.
    ReadOnly,
    /// An argument or a result of a call, which the machine code passes in registers.
    Argument,
    /// A write to a tensor map, which a copy sees only after a proxy fence.
    TensorMap,
}

/// One access of the machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The offset from the PTX instruction's address.
    pub offset: i8,
    /// The bytes that each lane accesses.
    pub bytes: u8,
    /// Whether the lanes of an atomic that are on one word count as one.
    pub combined: bool,
}

/// A `cp.async`.
#[derive(Clone, Copy, Debug)]
pub struct AsyncCopy {
    /// The destination, in shared memory.
    pub to: Address,
    /// The source, in global memory.
    pub from: Address,
    /// The bytes that each lane copies: 4, 8 or 16.
    pub bytes: u8,
    /// `.cg`
    pub bypasses_l1: bool,
}

impl Roots {
    /// The set of one index.
    pub fn only(index: usize) -> Self {
        Self(1 << (index % 64))
    }

    /// Whether the analysis could not tell what the pointer is derived from.
    pub fn is_unknown(self) -> bool {
        self.0 == 0
    }
}

impl Address {
    /// An address whose roots are unknown.
    pub fn new(space: Space, offset: i64) -> Self {
        Self { space, offset, variables: Roots::default(), parameters: Roots::default(), spans_cluster: false }
    }
}

impl Access {
    /// The bytes that each data row carries.
    pub fn row_bytes(&self) -> usize {
        self.element_bytes.min(4).into()
    }
}
