//! Whether a GPU would take a launch: its extents, its registers, its shared memory and its number of blocks.

use lanescope_isa::listing::MAX_REGISTERS;
use lanescope_isa::{Gpu, Kernel, Program, SharedLayout};

use crate::{Error, Gap, Launch, Rejection, Resources};

const MAX_THREADS: u64 = 1024;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// Shared memory beyond this size has to be dynamic.
const MAX_STATIC_SHARED_BYTES: u32 = 48 << 10;

fn reject<T>(reason: Rejection, message: String) -> Result<T, Error> {
    Err(Error::Rejected(reason, message))
}

/// The number of registers of a thread.
#[derive(Clone, Copy)]
pub(crate) enum Registers {
    /// A count from `ptxas`.
    Known(u32),
    /// A count from the model of `ptxas`, which can be a third off.
    Estimated(u32),
}

impl Registers {
    fn at_least(self) -> u32 {
        match self {
            Self::Known(count) => count,
            Self::Estimated(count) => count * 2 / 3,
        }
    }
}

impl Launch {
    pub(crate) fn check_extents(&self, kernel: &Kernel) -> Result<(), Error> {
        let name = &kernel.name;
        let block = self.block;
        let threads = self.threads();
        if threads > MAX_THREADS {
            let message =
                format!("the block {block:?} has {threads} threads, and a block can have at most {MAX_THREADS}");
            return reject(Rejection::Extents, message);
        }
        for (what, extents, limits) in [("grid", self.grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            if let Some(axis) = (0..3).find(|&axis| !(1..=limits[axis]).contains(&extents[axis])) {
                let limit = limits[axis];
                let axis = ["x", "y", "z"][axis];
                let message = format!("the {what} is {extents:?}, but its {axis} extent must be from 1 to {limit}");
                return reject(Rejection::Extents, message);
            }
        }
        let message = match (kernel.required_block, kernel.max_threads) {
            (Some(required), _) if required != block => {
                format!("the block is {block:?}, but `{name}` was compiled for {required:?} (`.reqntid`)")
            }
            (_, Some(maximum)) if threads > maximum.into() => {
                format!("the block has {threads} threads, but `{name}` was compiled for at most {maximum} (`.maxntid`)")
            }
            _ => return Ok(()),
        };
        reject(Rejection::LaunchBounds, message)
    }

    /// The extents of a cluster.
    pub(crate) fn cluster_extents(&self, kernel: &Kernel, gpu: &Gpu) -> Result<[u32; 3], Error> {
        let name = &kernel.name;
        let given = self.cluster.or(kernel.required_cluster);
        let cluster = given.unwrap_or([1; 3]);
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let message = match (kernel.required_cluster, kernel.max_cluster_blocks) {
            _ if given.is_none() && kernel.needs_cluster => {
                format!("`{name}` needs the extents of a cluster (`.explicitcluster`), and the launch gives none")
            }
            (Some(required), _) if required != cluster => {
                format!("the cluster is {cluster:?}, but `{name}` was compiled for {required:?} (`.reqnctapercluster`)")
            }
            (_, Some(maximum)) if blocks > maximum => format!(
                "the cluster has {blocks} blocks, but `{name}` was compiled for at most {maximum} (`.maxclusterrank`)"
            ),
            _ if !(1..=gpu.max_cluster_blocks).contains(&blocks) => {
                format!(
                    "the cluster has {blocks} blocks, and on {} it can have from 1 to {}",
                    gpu.arch, gpu.max_cluster_blocks
                )
            }
            _ if (0..3).any(|axis| !self.grid[axis].is_multiple_of(cluster[axis])) => {
                format!("the grid {:?} is no multiple of the cluster {cluster:?}", self.grid)
            }
            _ => return Ok(cluster),
        };
        reject(Rejection::Cluster, message)
    }

    /// The most registers that a thread can have, if one block of this launch is to fit a multiprocessor.
    pub(crate) fn max_registers(&self, gpu: &Gpu) -> u32 {
        let fits = |&registers: &u32| u64::from(gpu.speeds.warps_with(registers)) * 32 >= self.threads();
        (1..=MAX_REGISTERS).rfind(fits).unwrap_or(1)
    }

    pub(crate) fn check_registers(&self, gpu: &Gpu, registers: Registers) -> Result<(), Error> {
        let maximum = self.max_registers(gpu);
        let threads = self.threads();
        let message = match registers {
            Registers::Known(count) if !(1..=maximum).contains(&count) => {
                format!(
                    "a thread has {count} registers, but in a block of {threads} threads it can have from 1 to {maximum}"
                )
            }
            Registers::Estimated(count) if registers.at_least() > maximum => format!(
                "a thread needs about {count} registers, but in a block of {threads} threads it can have at most {maximum}"
            ),
            _ => return Ok(()),
        };
        reject(Rejection::Registers, message)
    }

    /// The size of a block's shared memory.
    pub(crate) fn shared_bytes(&self, program: &Program, gpu: &Gpu) -> Result<u32, Error> {
        let static_bytes = program.shared.dynamic - SharedLayout::RESERVED;
        let dynamic = self.shared;
        let limit = gpu.shared_bytes;
        let arch = gpu.arch;
        let message = match static_bytes.checked_add(dynamic).filter(|&bytes| bytes <= limit) {
            _ if static_bytes > MAX_STATIC_SHARED_BYTES && !program.is_architecture_specific => format!(
                "too much shared memory: {static_bytes} static bytes, and a kernel can have {MAX_STATIC_SHARED_BYTES}; more has \
                 to be dynamic"
            ),
            Some(bytes) => return Ok(bytes),
            None => format!(
                "too much shared memory: {dynamic} dynamic and {static_bytes} static bytes, and a block can have {limit} on {arch}"
            ),
        };
        reject(Rejection::SharedMemory, message)
    }

    /// Checks that all blocks of a cooperative launch can be resident at once. Returns a gap if the answer depends on
    /// the estimate of the registers.
    pub(crate) fn check_residency(
        &self,
        program: &Program,
        gpu: &Gpu,
        registers: Registers,
    ) -> Result<Option<Gap>, Error> {
        let capacity_with = |registers: u32| {
            let resources = Resources { registers, ..Resources::of(program) };
            u64::from(resources.resident_blocks(gpu, self.threads() as u32, self.shared) * gpu.multiprocessors)
        };
        let blocks = self.blocks();
        let maximum = capacity_with(registers.at_least());
        let arch = gpu.arch;
        if blocks > maximum {
            let message =
                format!("too many blocks in cooperative launch: {blocks}, and {arch} can hold {maximum} of them");
            return reject(Rejection::CooperativeGrid, message);
        }
        Ok(matches!(registers, Registers::Estimated(count) if blocks > capacity_with(count)).then_some(Gap::Residency))
    }
}
