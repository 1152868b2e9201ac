//! The origins of a cluster's shared memory.
//!
//! Nearly every 16 bytes of a tile are a *run*: bytes that were neighbours in global memory too. A run is kept as its
//! first origin, and stays one through `ldmatrix` up to the `mma`.

use lanescope_isa::{LANES, Lanes, Pc, Row};

use super::Origin;
use crate::detail::{DataPathStep, InstructionAt};
use crate::events::{MemoryAccess, Site};
use crate::machine::Grid;

pub(super) const RUN_BYTES: usize = 16;

/// The thread and the instruction that last wrote a word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writer {
    pub(crate) pc: Pc,
    pub(crate) warp: u16,
    pub(crate) lane: u8,
}

/// Each list reaches as far as it has been written. All beyond that comes from nowhere.
#[derive(Default)]
pub(crate) struct Shared {
    /// The run in each 16 bytes. Where there is none, `bytes` counts.
    runs: Vec<Origin>,
    run_writers: Vec<Option<Writer>>,
    bytes: Vec<Origin>,
    /// The writer of each word that lies in no run.
    writers: Vec<Option<Writer>>,
    /// Whether an origin that refers to something of the rules' has ever been written.
    has_indexed: bool,
}

impl Writer {
    #[inline(always)]
    pub(super) fn of(site: Site, access: &MemoryAccess, lane: usize) -> Self {
        // The lanes of a bulk copy's access are its pieces, and only one lane has issued it.
        let issuing = access.operation.map(|operation| operation.lanes).filter(|lanes| !lanes.has(lane));
        let lane = issuing.and_then(Lanes::first).unwrap_or(lane);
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
    let count = known.len().min(bytes.len());
    bytes[..count].copy_from_slice(&known[..count]);
    bytes[count..].fill(Origin::NONE);
}

/// Part of a list, which grows to have it.
#[inline(always)]
pub(super) fn grown<T: Clone + Default>(list: &mut Vec<T>, start: usize, length: usize) -> &mut [T] {
    if list.len() < start + length {
        list.resize(start + length, T::default());
    }
    &mut list[start..start + length]
}

/// Gives neighbouring bytes their origins, from that of the first.
#[inline(always)]
pub(super) fn spell(first: Origin, bytes: &mut [Origin]) {
    for (index, byte) in bytes.iter_mut().enumerate() {
        *byte = first.skip(8 * index);
    }
}

impl Shared {
    /// The origin of a byte, if it lies in a run.
    #[inline(always)]
    pub(super) fn in_run(&self, address: u32) -> Origin {
        let run = self.runs.get(address as usize / RUN_BYTES).copied().unwrap_or_default();
        run.skip(address as usize % RUN_BYTES * 8)
    }

    /// The origins of the bytes at these addresses, if all lie in runs.
    #[inline(always)]
    pub(super) fn in_runs(&self, addresses: &Row) -> Option<[Origin; LANES]> {
        let mut origins = [Origin::NONE; LANES];
        for (origin, address) in origins.iter_mut().zip(addresses.0) {
            let run = self.runs.get(address as usize / RUN_BYTES).filter(|run| !run.is_none())?;
            *origin = run.moved(i64::from(address) % RUN_BYTES as i64 * 8);
        }
        Some(origins)
    }

    /// Reads bytes that lie within one aligned 16.
    #[inline(always)]
    pub(super) fn read(&self, address: u32, bytes: &mut [Origin]) {
        match self.in_run(address) {
            Origin::NONE => read(&self.bytes, address, bytes),
            first => spell(first, bytes),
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

    /// The origins among which some may refer to something of the rules'.
    pub(super) fn indexed(&self) -> &[Origin] {
        if self.has_indexed { &self.bytes } else { &[] }
    }

    pub(crate) fn writer(&self, address: u32) -> Option<Writer> {
        match self.in_run(address) {
            Origin::NONE => self.writers.get(address as usize / 4).copied().flatten(),
            _ => self.run_writers[address as usize / RUN_BYTES],
        }
    }

    #[inline(always)]
    pub(super) fn write_run(&mut self, writer: Writer, address: u32, first: Origin) {
        let index = address as usize / RUN_BYTES;
        if self.runs.len() <= index {
            self.runs.resize(index + 1, Origin::NONE);
            self.run_writers.resize(index + 1, None);
        }
        self.runs[index] = first;
        self.run_writers[index] = Some(writer);
    }

    /// Writes bytes that lie within one aligned 16.
    pub(super) fn write(&mut self, writer: Writer, address: u32, bytes: &[Origin]) {
        let is_run = bytes.len() == RUN_BYTES
            && bytes[0].is_raw()
            && bytes.iter().enumerate().all(|(index, &byte)| byte == bytes[0].skip(8 * index));
        if is_run {
            return self.write_run(writer, address, bytes[0]);
        }
        let start = address as usize;
        let run = self.runs.get_mut(start / RUN_BYTES).map_or(Origin::NONE, std::mem::take);
        if !run.is_none() {
            spell(run, grown(&mut self.bytes, start / RUN_BYTES * RUN_BYTES, RUN_BYTES));
            let words = RUN_BYTES / 4;
            grown(&mut self.writers, start / RUN_BYTES * words, words).fill(self.run_writers[start / RUN_BYTES]);
        }
        self.has_indexed |= bytes.iter().any(|byte| byte.is_indexed());
        grown(&mut self.bytes, start, bytes.len()).copy_from_slice(bytes);
        grown(&mut self.writers, start / 4, bytes.len().div_ceil(4)).fill(Some(writer));
    }
}
