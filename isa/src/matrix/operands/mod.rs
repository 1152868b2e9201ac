//! Where the elements of a matrix instruction's operands lie, and how they move between registers and memory.

pub(super) mod fragment;
pub(super) mod route;
pub(super) mod scales;
pub(super) mod sparse;
pub(super) mod tile;
