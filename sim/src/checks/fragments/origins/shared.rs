//! The origins of a cluster's shared memory.
//!
//! Nearly every 16 bytes of a tile are a *run*: neighbouring elements of one row of a tensor, as they lie there. A run
//! is kept as its first origin, and stays one through `ldmatrix` up to the `mma`.

use lanescope_isa::Pc;

use super::{Marks, Origin, TensorTable};
use crate::detail::{DataPathStep, InstructionAt};
use crate::events::Site;
use crate::machine::Grid;

pub(super) const RUN_BYTES: usize = 16;

/// The thread and the instruction that last wrote a word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writer {
    pub(crate) pc: Pc,
    pub(crate) warp: u16,
    pub(crate) lane: u8,
}

/// Each list reaches as far as it has been written. Beyond it all is from nowhere.
pub(crate) struct Shared<'a> {
    tensor_table: &'a TensorTable<'a>,
    /// For each 16 bytes. Where it has none, `bytes` counts.
    runs: Vec<Origin>,
    pub(super) bytes: Vec<Origin>,
    writers: Vec<Option<Writer>>,
}

impl Writer {
    #[inline(always)]
    pub(super) fn at(site: Site, lane: usize) -> Self {
        Self { pc: site.pc, warp: site.warp as u16, lane: lane as u8 }
    }

    pub(crate) fn step(self, grid: &Grid, cluster: u64) -> DataPathStep {
        let thread = grid.thread_id(cluster, self.warp.into(), self.lane.into());
        DataPathStep::Write { at: InstructionAt::new(grid.program, self.pc), thread }
    }
}

/// Copies from a memory that may end sooner.
#[inline(always)]
pub(super) fn read(memory: &[Origin], address: u32, bytes: &mut [Origin]) {
    let known = memory.get(address as usize..).unwrap_or_default();
    match known.get(..bytes.len()) {
        Some(whole) => bytes.copy_from_slice(whole),
        None => (0..).zip(bytes).for_each(|(i, byte)| *byte = known.get(i).copied().unwrap_or_default()),
    }
}

/// Part of a list, which grows to have it.
#[inline(always)]
pub(super) fn room<T: Clone + Default>(list: &mut Vec<T>, start: usize, length: usize) -> &mut [T] {
    if list.len() < start + length {
        list.resize(start + length, T::default());
    }
    &mut list[start..start + length]
}

impl<'a> Shared<'a> {
    pub(super) fn new(tensor_table: &'a TensorTable<'a>) -> Self {
        Self { tensor_table, runs: Vec::new(), bytes: Vec::new(), writers: Vec::new() }
    }

    /// Of the 16 bytes that an address lies in, if they are one.
    #[inline(always)]
    pub(super) fn run(&self, address: u32) -> Origin {
        self.runs.get(address as usize / RUN_BYTES).copied().unwrap_or_default()
    }

    /// Bytes within one aligned 16.
    #[inline(always)]
    pub(crate) fn read(&self, address: u32, bytes: &mut [Origin]) {
        match self.run(address) {
            Origin::NONE => read(&self.bytes, address, bytes),
            run => self.tensor_table.spell(run, address as usize % RUN_BYTES, bytes),
        }
    }

    pub(crate) fn get(&self, address: u32) -> Origin {
        let mut byte = [Origin::NONE];
        self.read(address, &mut byte);
        byte[0]
    }

    /// Every byte, with its address.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, Origin)> {
        (0..self.bytes.len().max(self.runs.len() * RUN_BYTES) as u32).map(|address| (address, self.get(address)))
    }

    pub(crate) fn writer(&self, address: u32) -> Option<Writer> {
        self.writers.get(address as usize / 4).copied().flatten()
    }

    #[inline(always)]
    pub(super) fn write_run(&mut self, writer: Writer, address: u32, run: Origin) {
        room(&mut self.runs, address as usize / RUN_BYTES, 1)[0] = run;
        room(&mut self.writers, address as usize / 4, RUN_BYTES / 4).fill(Some(writer));
    }

    /// Bytes within one aligned 16.
    pub(super) fn write(&mut self, writer: Writer, address: u32, bytes: &[Origin]) {
        if bytes.len() == RUN_BYTES && !bytes[0].marks().has(Marks::COMPUTED) && self.tensor_table.is_run(bytes) {
            return self.write_run(writer, address, bytes[0]);
        }
        let (start, run) = (address as usize, self.run(address));
        if !run.is_none() {
            self.tensor_table.spell(run, 0, room(&mut self.bytes, start / RUN_BYTES * RUN_BYTES, RUN_BYTES));
            self.runs[start / RUN_BYTES] = Origin::NONE;
        }
        room(&mut self.bytes, start, bytes.len()).copy_from_slice(bytes);
        room(&mut self.writers, start / 4, bytes.len().div_ceil(4)).fill(Some(writer));
    }
}
