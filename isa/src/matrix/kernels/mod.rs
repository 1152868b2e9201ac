//! The host code that computes a matrix product: the scalar definition, and vector code that gives the same bits.

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod plan;
pub(super) mod scalar;
