//! Executes one block: its warps, their paths through the code, its barriers and its memory.

mod access;
mod barrier;
mod block;
mod bounds;
mod calls;
mod fault;
mod matrix;
mod mbarrier;
mod paths;
mod printf;
mod regions;
mod rendezvous;
mod special;
mod stray;
mod warp;

use lanescope_isa::{Gpu, LANES, Program, SharedVariable};

pub(crate) use barrier::BARRIERS;
pub(crate) use block::{Block, EndedBlock};
pub(crate) use bounds::Bounds;
pub(crate) use fault::Fault;
pub(crate) use printf::MAX_OUTPUT_BYTES;

use crate::memory::{Allocation, GlobalMemory, Journal, Word};
use crate::{Launch, Tensor};

/// What all blocks of a launch share.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) program: &'a Program,
    pub(crate) launch: &'a Launch,
    pub(crate) global: &'a GlobalMemory,
    pub(crate) journal: &'a Journal,
    pub(crate) bounds: &'a Bounds<'a>,
    /// The blocks that run, in order, if not all do.
    pub(crate) selected: Option<&'a [u64]>,
    pub(crate) constants: &'a Allocation,
    pub(crate) parameters: &'a Allocation,
    /// The shared memory of each block, static and dynamic.
    pub(crate) shared_bytes: u32,
    pub(crate) workspace: u64,
    /// `%gridid`
    pub(crate) id: u64,
}

/// A pointer among the kernel's arguments.
pub(crate) struct Pointer {
    pub(crate) address: u64,
    /// Whether the address of any write is computed from it. `None` if the code does not show.
    pub(crate) is_written: Option<bool>,
}

/// The coordinates of a linear index, with x fastest.
fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

impl Grid<'_> {
    pub(crate) fn warps(&self) -> u32 {
        self.launch.threads().div_ceil(LANES as u64) as u32
    }

    /// The bytes of shared memory that a block may touch.
    fn shared_extent(&self) -> u32 {
        self.program.shared.dynamic - self.program.shared.base + self.launch.shared
    }

    /// About how much host memory a running block takes.
    pub(crate) fn block_bytes(&self) -> u64 {
        let thread = 4 * self.program.registers.0.len() as u64 + u64::from(self.program.functions[0].frame.bytes) + 64;
        u64::from(self.shared_bytes) + u64::from(self.warps()) * LANES as u64 * thread
    }

    /// The most blocks that the GPU could hold at once, if registers were no limit.
    pub(crate) fn resident_blocks(&self) -> u64 {
        let gpu = self.gpu;
        let each =
            gpu.resident_blocks.min(gpu.resident_warps / self.warps()).min(gpu.shared_bytes / self.shared_bytes.max(1));
        u64::from(each * gpu.multiprocessors)
    }

    /// The 8 aligned bytes around a global address, as far as its allocation has them.
    pub(crate) fn word_at(&self, address: u64) -> Option<u64> {
        let allocation = self.global.near(address)?;
        let words = allocation.words().get(address.checked_sub(allocation.origin())? as usize / 8 * 2..)?;
        Some(words.iter().take(2).rfold(0, |value, word| value << 32 | u64::from(word.get())))
    }

    /// Runs `work` on the same launch, and then undoes what it wrote.
    pub(crate) fn try_out<T>(&self, work: impl FnOnce(&Grid) -> T) -> T {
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
            is_written: self.program.written_through.as_ref().map(|offsets| offsets.contains(&offset)),
        });
        pointers.filter(|pointer| self.global.near(pointer.address).is_some())
    }

    pub(crate) fn block_coordinates(&self, block: u64) -> [u32; 3] {
        coordinates(block, self.launch.grid)
    }

    /// `block (1,0,0)`
    pub(crate) fn block_name(&self, block: u64) -> String {
        let [x, y, z] = self.block_coordinates(block);
        format!("block ({x},{y},{z})")
    }

    /// `block (1,0,0), warp 3`
    pub(crate) fn warp_name(&self, block: u64, warp: u32) -> String {
        format!("{}, warp {warp}", self.block_name(block))
    }

    /// `thread (5,0,0)`
    pub(crate) fn thread_name(&self, warp: u32, lane: usize) -> String {
        let [x, y, z] = coordinates(u64::from(warp) * LANES as u64 + lane as u64, self.launch.block);
        format!("thread ({x},{y},{z})")
    }

    /// The first tensor that holds an address.
    pub(crate) fn tensor_at(&self, address: u64) -> Option<&Tensor> {
        self.launch.tensors.iter().find(|tensor| {
            let bytes = tensor.shape.iter().fold(tensor.element_bytes, |bytes, &extent| bytes.saturating_mul(extent));
            address.wrapping_sub(tensor.address) < bytes
        })
    }

    /// A global address as `C[52, 0]`, or else as `counter+0x4`.
    pub(crate) fn global_name(&self, address: u64) -> String {
        let element = self.tensor_at(address).and_then(|tensor| tensor.element_at(address));
        element.unwrap_or_else(|| match self.global.near(address) {
            Some(buffer) => format!("{}+{:#x}", plain_name(&buffer.name), address.wrapping_sub(buffer.address)),
            None => format!("{address:#x}"),
        })
    }

    pub(crate) fn shared_variable(&self, address: u32) -> Option<&SharedVariable> {
        self.program.shared.variables.iter().rfind(|variable| variable.address <= address)
    }

    /// A shared address as `tile+0x40`.
    pub(crate) fn shared_name(&self, address: u32) -> String {
        match self.shared_variable(address) {
            Some(variable) => format!("{}+{:#x}", plain_name(&variable.name), address - variable.address),
            None => format!("{address:#x}"),
        }
    }
}

/// The source's name of a variable inside a C++ function, which is mangled as `_ZZ…E4tile`.
pub(crate) fn plain_name(name: &str) -> &str {
    let after_scope = |(at, _): (usize, &str)| {
        let rest = &name[at + 1..];
        let plain = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        (rest[..rest.len() - plain.len()].parse() == Ok(plain.len())).then_some(plain)
    };
    name.match_indices('E').find_map(after_scope).filter(|_| name.starts_with("_ZZ")).unwrap_or(name)
}
