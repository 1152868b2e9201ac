//! A launch that is set up to run, and how its blocks form clusters.

use lanescope_isa::{Gpu, LANES, Program};

use super::Bounds;
use crate::Launch;
use crate::memory::{Allocation, GlobalMemory, Journal, Word};
use crate::module::Lowered;

/// What all blocks of a launch share.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) program: &'a Program,
    pub(crate) lowered: &'a Lowered,
    pub(crate) launch: &'a Launch,
    pub(crate) global: &'a GlobalMemory,
    pub(crate) journal: &'a Journal,
    pub(crate) bounds: &'a Bounds<'a>,
    /// The extents of a cluster, in blocks.
    pub(crate) cluster: [u32; 3],
    /// Whether the launch or the kernel gives those extents.
    pub(crate) has_explicit_cluster: bool,
    /// The clusters that run, in order, if not all do.
    pub(crate) selected: Option<&'a [u64]>,
    pub(crate) constants: &'a Allocation,
    pub(crate) parameters: &'a Allocation,
    /// The shared memory of each block, static and dynamic.
    pub(crate) shared_bytes: u32,
    /// The address at which cooperative groups keep their grid barrier, or 0.
    pub(crate) workspace: u64,
    /// `%gridid`
    pub(crate) id: u64,
}

/// A pointer among the kernel's arguments.
pub(crate) struct Pointer {
    pub(crate) address: u64,
    /// Whether the address of any write is computed from the pointer. `None` if the code does not show that.
    pub(crate) is_written: Option<bool>,
}

/// The coordinates of a linear index, with x fastest.
pub(super) fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let x = u64::from(x);
    let y = u64::from(y);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

fn linear_index(coordinates: [u32; 3], extents: [u32; 3]) -> u64 {
    (0..3).rfold(0, |index, axis| index * u64::from(extents[axis]) + u64::from(coordinates[axis]))
}

impl Grid<'_> {
    pub(crate) fn block_warps(&self) -> u32 {
        self.launch.threads().div_ceil(LANES as u64) as u32
    }

    pub(crate) fn cluster_blocks(&self) -> u32 {
        self.cluster.iter().product()
    }

    pub(crate) fn cluster_warps(&self) -> u32 {
        self.cluster_blocks() * self.block_warps()
    }

    pub(crate) fn clusters(&self) -> u64 {
        self.launch.blocks() / u64::from(self.cluster_blocks())
    }

    /// The number of clusters that run.
    pub(crate) fn running_clusters(&self) -> u64 {
        self.selected.map_or(self.clusters(), |selected| selected.len() as u64)
    }

    /// The index of the cluster with a position among those that run.
    pub(crate) fn running_cluster(&self, position: u64) -> u64 {
        self.selected.map_or(position, |selected| selected[position as usize])
    }

    /// The distance between the shared memories of a cluster's blocks. It is a power of two, so that banks and swizzles
    /// are the same in every block.
    pub(crate) fn shared_stride(&self) -> u32 {
        (self.program.shared.dynamic + self.launch.shared).next_power_of_two()
    }

    /// The bytes of shared memory that a block may touch.
    pub(super) fn shared_extent(&self) -> u32 {
        self.program.shared.dynamic - self.program.shared.base + self.launch.shared
    }

    /// An estimate of the host memory that a running cluster takes.
    pub(crate) fn cluster_bytes(&self) -> u64 {
        let thread_bytes =
            4 * self.program.registers.0.len() as u64 + u64::from(self.program.functions[0].frame.bytes) + 64;
        let shared = (self.cluster_blocks() - 1) * self.shared_stride() + self.shared_bytes;
        u64::from(shared + self.tensor_memory_bytes()) + u64::from(self.cluster_warps()) * LANES as u64 * thread_bytes
    }

    /// The most blocks that the GPU could hold at once, if registers were no limit.
    pub(crate) fn resident_blocks(&self) -> u64 {
        let gpu = self.gpu;
        let per_multiprocessor = gpu
            .resident_blocks
            .min(gpu.resident_warps / self.block_warps())
            .min(gpu.shared_bytes / self.shared_bytes.max(1));
        u64::from(per_multiprocessor * gpu.multiprocessors)
    }

    /// The 8 aligned bytes around a global address, as far as its allocation has them.
    pub(crate) fn aligned_u64_at(&self, address: u64) -> Option<u64> {
        let allocation = self.global.near(address)?;
        let words = allocation.words().get(address.checked_sub(allocation.origin())? as usize / 8 * 2..)?;
        Some(words.iter().take(2).rfold(0, |value, word| value << 32 | u64::from(word.get())))
    }

    /// Runs `work` on the same launch, and then undoes what it wrote.
    pub(crate) fn run_and_undo<T>(&self, work: impl FnOnce(&Grid) -> T) -> T {
        let journal = Journal::new(self.global, true);
        let result = work(&Grid { journal: &journal, ..*self });
        journal.undo(self.global);
        result
    }

    /// The 8-byte words of the parameters that point into or near an allocation.
    pub(crate) fn pointers(&self) -> impl Iterator<Item = Pointer> {
        let words = self.parameters.words().as_chunks().0.iter();
        let pointers = (0..).step_by(8).zip(words).map(|(offset, [low, high])| Pointer {
            address: self.global.translate(u64::from(high.get()) << 32 | u64::from(low.get())),
            is_written: self.program.output_pointer_offsets.as_ref().map(|offsets| offsets.contains(&offset)),
        });
        pointers.filter(|pointer| self.global.near(pointer.address).is_some())
    }

    /// The coordinates of a cluster among the grid's clusters.
    pub(super) fn cluster_coordinates(&self, cluster: u64) -> [u32; 3] {
        coordinates(cluster, self.clusters_on_axes())
    }

    pub(super) fn clusters_on_axes(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.launch.grid[axis] / self.cluster[axis])
    }

    /// The coordinates in the grid of the block that has this rank in a cluster.
    pub(crate) fn block_coordinates(&self, cluster: u64, rank: u32) -> [u32; 3] {
        let corner = self.cluster_coordinates(cluster);
        let within = coordinates(rank.into(), self.cluster);
        [0, 1, 2].map(|axis| corner[axis] * self.cluster[axis] + within[axis])
    }

    /// The linear index in the grid of the block that has this rank in a cluster.
    pub(crate) fn block_index(&self, cluster: u64, rank: u32) -> u64 {
        linear_index(self.block_coordinates(cluster, rank), self.launch.grid)
    }

    /// The cluster of the block with these coordinates, and the block's rank in it.
    pub(crate) fn cluster_of(&self, block: [u32; 3]) -> (u64, u32) {
        let corner = [0, 1, 2].map(|axis| block[axis] / self.cluster[axis]);
        let within = [0, 1, 2].map(|axis| block[axis] % self.cluster[axis]);
        (linear_index(corner, self.clusters_on_axes()), linear_index(within, self.cluster) as u32)
    }
}
