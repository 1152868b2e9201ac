//! The A of a `wgmma`, which all of its tiles share, so that it is decoded once.

use std::arch::x86_64::__m256i;

use bytemuck::Zeroable;

use super::slab::Slab;

pub(in crate::matrix) struct DecodedA {
    pub(in crate::matrix) is_filled: bool,
    /// For each eight rows, the slabs of the tile's one step.
    pub(super) slabs: [[Slab; 8]; 2],
    /// The largest magnitudes among them.
    pub(super) peak: __m256i,
}

impl Default for DecodedA {
    fn default() -> Self {
        let slabs = [[Slab { values: Zeroable::zeroed(), exponents: Zeroable::zeroed() }; 8]; 2];
        Self { is_filled: false, slabs, peak: Zeroable::zeroed() }
    }
}
