//! How checks see a run. The machine is generic over its observer, so a run without checks pays nothing for them.

use lanescope_isa::{Instruction, LANES, Lanes, Pc, Space, Tile};

/// A warp at an instruction.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) block: u64,
    pub(crate) warp: u32,
    pub(crate) pc: Pc,
    pub(crate) instruction: &'a Instruction,
}

/// Lanes that touch one piece of memory, within its bounds.
pub(crate) struct Touch<'a> {
    /// Never the generic space.
    pub(crate) space: Space,
    pub(crate) lanes: Lanes,
    /// In that space, or generic; the low 32 bits are the same either way.
    pub(crate) addresses: &'a [u64; LANES],
}

/// Each block gets an observer of its own, which is absorbed when the block has ended.
pub(crate) trait Observer: Send + Sync + Sized {
    /// An observer that has seen nothing.
    fn fork(&self) -> Self;

    fn absorb(&mut self, block: Self);

    /// A load, a store or an atomic; either side of a `cp.async`; the rows of an `ldmatrix` or `stmatrix`.
    fn access(&mut self, _: Site, _: &Touch) {}

    /// A `wmma.load` or `wmma.store`, with the addresses at which the tile starts.
    fn tile(&mut self, _: Site, _: &Touch, _: &Tile, _strides: &[u32; LANES]) {}
}

impl Observer for () {
    fn fork(&self) {}

    fn absorb(&mut self, (): ()) {}
}
