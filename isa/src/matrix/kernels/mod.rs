//! The host code that computes a matrix product: the scalar definition, and vector code that gives the same bits.

pub(super) mod doubles;
pub(super) mod plan;
pub(super) mod scalar;
pub(super) mod vector;
