//! Builds a kernel from layouts, as CuTe does, and gives PTX.
//!
//! A [`Kernel`] hands out [`Tensor`]s in global memory, shared memory and registers. Tiles and partitions of them are
//! views. The kernel's methods emit instructions, whose line information points at the Rust line that called them, so
//! findings do too. Here one warp computes `C = A · Bᵀ` straight from global memory:
//!
//! ```
//! use lanescope_layout::atom::MmaAtom;
//! use lanescope_layout::{Layout, Operand, TiledMma};
//! use lanescope_scenarios::builder::Kernel;
//! use lanescope_sim::{Device, Gpu, Options, Type};
//!
//! let mma = TiledMma::new(&MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?, &Layout::column_major((1, 1))?, ..)?;
//! let mut k = Kernel::new("tiny", [1], 32)?;
//! let a = k.global("A", Type::F16, [16, 32])?;
//! let ra = k.fragment("a", Type::F16, &mma, Operand::A, [16, 32])?;
//! let b = k.global("B", Type::F16, [8, 32])?;
//! let rb = k.fragment("b", Type::F16, &mma, Operand::B, [8, 32])?;
//! let c = k.global("C", Type::F32, [16, 8])?;
//! let rc = k.fragment("c", Type::F32, &mma, Operand::C, [16, 8])?;
//! k.copy(&a.partition(&mma, Operand::A)?, &ra)?;
//! k.copy(&b.partition(&mma, Operand::B)?, &rb)?;
//! k.assign(&rc, 0.0)?;
//! k.gemm(&rc, &ra, &rb)?;
//! k.copy(&rc, &c.partition(&mma, Operand::C)?)?;
//!
//! let mut device = Device::new(&Gpu::SM_90);
//! let loaded = k.finish().load(&mut device)?;
//! loaded.write(&mut device, "A", |index| (index / 32) as f64)?;
//! loaded.write(&mut device, "B", |_| 0.5)?;
//! let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
//! assert_eq!(report.computed[0].formulas[0].text, "C[m, n] = Σ A[m, k] · B[n, k] over k in 0..32");
//! assert_eq!(loaded.read(&device, "C")?[3 * 8], 48.0);
//! # Ok::<(), lanescope_scenarios::Error>(())
//! ```
//!
//! Elements are `F32`, `Tf32`, `F16`, `Bf16`, `E4m3`, `E5m2`, `S32`, `S8` or `U8`. All extents are known when the
//! kernel is built.
//!
//! A kernel from [`Kernel::for_hopper`] also has [tensor copies](Kernel::load_tile), [`wgmma`](Kernel::wgmma),
//! [pipelines](Pipeline), [roles](Kernel::role) and clusters.

mod code;
mod copy;
mod elementwise;
mod gemm;
mod int;
mod mbarrier;
mod pipeline;
mod program;
mod quantized;
mod registers;
mod roles;
mod shared_tile;
mod tensor;
mod tensor_copy;
mod value;
mod wgmma;

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

pub use elementwise::Reduction;
pub use int::Int;
pub(crate) use int::{gcd, round_up};
use lanescope_layout::{self as layout, Layout, Operand, SwizzledLayout, TiledMma};
use lanescope_sim::{TENSOR_MAP_BYTES, Type};
pub use mbarrier::{Mbarrier, Mbarriers};
pub use pipeline::Pipeline;
pub use program::{Buffer, BufferMap, Loaded, Program};
pub(crate) use roles::{BLOCK_REGISTERS, WARP_THREADS, WARPGROUP_THREADS, entry_registers};
pub use tensor::Tensor;
pub use value::{Condition, Value};
pub(crate) use wgmma::DescriptorSlip;

use self::code::{Code, Guard, RegisterClass};
use self::int::TermKind;
use self::roles::Threads;
use self::tensor::{StateSpace, Storage, require_whole_tiles};
use crate::{Result, refuse};

const TYPES: [Type; 9] =
    [Type::F32, Type::Tf32, Type::F16, Type::Bf16, Type::E4m3, Type::E5m2, Type::S32, Type::S8, Type::U8];
/// Offsets are computed in 32 bits.
const MAX_GLOBAL_BYTES: i64 = 1 << 30;
/// This is more than any GPU has. A launch checks the real limit.
const MAX_SHARED_BYTES: i64 = 1 << 20;
const MAX_REGISTERS: i64 = 4096;
/// The greatest depth of an index or a formula, which are emitted and dropped by recursion.
const MAX_DEPTH: usize = 256;
/// One row of banks, so that each tensor starts in bank 0.
const SHARED_ALIGNMENT: i64 = 128;
/// The period of the widest swizzle of tensor maps and descriptors, which swizzle whole addresses.
const SWIZZLE_ALIGNMENT: i64 = 1024;
/// The most blocks that a cluster can have on every Hopper GPU.
pub(crate) const MAX_CLUSTER_BLOCKS: i64 = 8;

/// A kernel that is being built.
#[derive(Debug)]
pub struct Kernel {
    name: String,
    grid: [i64; 3],
    block_threads: i64,
    /// The kernel's tensors share this `Arc`, which distinguishes them from the tensors of other kernels.
    threads: Arc<Threads>,
    /// The blocks of a cluster, in a kernel for Hopper.
    cluster: Option<i64>,
    /// The warps of each role, and the registers that each of their threads asks for.
    roles: Vec<(Range<i64>, Option<i64>)>,
    tensor_maps: Vec<BufferMap>,
    /// The oldest architecture that has all its instructions.
    target: u32,
    buffers: Vec<Buffer>,
    shared_bytes: i64,
    /// The declarations of the named registers, and a comment for each tensor in shared memory.
    declarations: String,
    /// How often each register name has been reused.
    name_reuses: HashMap<String, usize>,
    code: Code,
}

fn require_name(name: &str) -> Result<()> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        refuse!("the name `{name}` must be a letter, followed by letters, digits and `_`");
    }
    Ok(())
}

/// The address of the block's shared memory.
fn shared_base() -> Int {
    Int::term(TermKind::Symbol("smem"), MAX_SHARED_BYTES)
}

impl Kernel {
    /// A kernel for a grid of up to three extents, with that many threads in each block.
    #[track_caller]
    pub fn new<const N: usize>(name: &str, grid: [i64; N], threads: i64) -> Result<Self> {
        require_name(name)?;
        if name == "smem" {
            refuse!("the name `smem` is taken by the kernel's shared memory");
        }
        let limits = [i32::MAX.into(), 65535, 65535];
        if N > 3 || grid.iter().zip(limits).any(|(extent, limit)| !(1..=limit).contains(extent)) {
            refuse!("the grid is {grid:?}, but its extents must be from 1 to {limits:?}");
        }
        if !(1..=1024).contains(&threads) {
            refuse!("a block has from 1 to 1024 threads, not {threads}");
        }
        Ok(Self {
            name: name.into(),
            grid: std::array::from_fn(|axis| grid.get(axis).copied().unwrap_or(1)),
            block_threads: threads,
            threads: Threads::of_block(threads).into(),
            cluster: None,
            roles: Vec::new(),
            tensor_maps: Vec::new(),
            target: 80,
            buffers: Vec::new(),
            shared_bytes: 0,
            declarations: String::new(),
            name_reuses: HashMap::new(),
            code: Code::new(Location::caller()),
        })
    }

    /// A kernel for `sm_90a`, in which so many neighbouring blocks along x make a cluster.
    #[track_caller]
    pub fn for_hopper<const N: usize>(name: &str, grid: [i64; N], threads: i64, cluster: i64) -> Result<Self> {
        let mut kernel = Self::new(name, grid, threads)?;
        kernel.code.avoids_divisions = true;
        if !(1..=MAX_CLUSTER_BLOCKS).contains(&cluster) || kernel.grid[0] % cluster != 0 {
            refuse!(
                "a cluster has from 1 to {MAX_CLUSTER_BLOCKS} blocks and divides the grid {grid:?}, unlike {cluster}"
            );
        }
        if threads % WARP_THREADS != 0 {
            refuse!("a kernel for Hopper has whole warps, and not {threads} threads");
        }
        Ok(Self { cluster: Some(cluster), ..kernel })
    }

    /// Returns the blocks of a cluster, or refuses `what` if the kernel is not for Hopper.
    fn require_hopper(&self, what: &str) -> Result<i64> {
        self.cluster.map_or_else(|| refuse!("{what} needs a kernel from `Kernel::for_hopper`"), Ok)
    }

    /// The thread's index in its block, or within a [role](Self::role) among the threads of that.
    pub fn thread(&self) -> Int {
        self.threads.current().thread
    }

    /// The block's index in its cluster.
    pub fn rank(&self) -> Int {
        &self.block()[0] % self.cluster.unwrap_or(1)
    }

    /// The block's index in x, y and z.
    pub fn block(&self) -> [Int; 3] {
        [0, 1, 2]
            .map(|axis| Int::term(TermKind::Symbol(["%ctaid.x", "%ctaid.y", "%ctaid.z"][axis]), self.grid[axis] - 1))
    }

    fn tensor(&self, name: &str, ty: Type, space: StateSpace, layout: SwizzledLayout) -> Result<Tensor> {
        require_name(name)?;
        if !TYPES.contains(&ty) {
            refuse!("`{name}` cannot hold {}: the types are {}", ty.name(), TYPES.map(Type::name).join(", "));
        }
        Tensor::whole(Storage { name: name.into(), ty, space, layout, threads: self.threads.clone() })
    }

    /// A dense, row-major buffer, whose address is the kernel's next parameter.
    pub fn global<const N: usize>(&mut self, name: &str, ty: Type, shape: [i64; N]) -> Result<Tensor> {
        let layout = Layout::row_major(shape)?;
        let space = StateSpace::Global(format!("{}_{name}", self.name));
        let tensor = self.tensor(name, ty, space, layout.clone().into())?;
        if layout.size() > MAX_GLOBAL_BYTES / tensor.bytes() {
            refuse!("`{name}` has the shape {shape:?}, but a tensor can take at most 1 GiB");
        }
        if self.buffers.iter().any(|buffer| buffer.name == name) {
            refuse!("there is a buffer `{name}` already");
        }
        self.buffers.push(Buffer { name: name.into(), ty, shape: shape.map(|extent| extent as u64).into() });
        Ok(tensor)
    }

    /// A tensor in shared memory, with a mode for each top-level mode of its layout. It starts in bank 0, and in a
    /// kernel for Hopper where its swizzle's pattern does.
    pub fn shared(&mut self, name: &str, ty: Type, layout: impl Into<SwizzledLayout>) -> Result<Tensor> {
        let layout = layout.into();
        let period = layout.swizzle().period().saturating_mul((ty.bits() / 8).into());
        let alignment = if self.cluster.is_some() { period.clamp(1, SWIZZLE_ALIGNMENT) } else { 1 };
        let start = round_up(self.shared_bytes, alignment);
        let tensor = self.tensor(name, ty, StateSpace::Shared(start), layout.clone())?;
        let limit = (MAX_SHARED_BYTES - start) / tensor.bytes();
        let mut sorted = if layout.inner().size() <= limit { layout.offsets()? } else { vec![limit] };
        sorted.sort_unstable();
        match sorted[..] {
            [.., last] if last >= limit => refuse!("`{name}` takes more shared memory than any GPU has"),
            [..0, ..] => refuse!("the layout {layout} of `{name}` has negative offsets"),
            _ if sorted.windows(2).any(|pair| pair[0] == pair[1]) => {
                refuse!("the layout {layout} of `{name}` puts several elements at one offset")
            }
            _ => {}
        }
        let bytes = (sorted.last().unwrap_or(&0) + 1) * tensor.bytes();
        self.shared_bytes = start + round_up(bytes, SHARED_ALIGNMENT);
        _ = writeln!(self.declarations, "    // {name}: {} at smem+{start}, {layout}", ty.name());
        Ok(tensor)
    }

    /// A prefix for register names that is unique in the kernel. It ends in `_`, which separates it from the registers'
    /// numbers.
    fn prefix(&mut self, name: &str) -> String {
        match *self.name_reuses.entry(name.into()).and_modify(|uses| *uses += 1).or_default() {
            0 => format!("%{name}_"),
            n => format!("%{name}${n}_"),
        }
    }

    /// A tensor in each thread's registers. Narrow elements that follow each other share a register.
    pub fn registers(&mut self, name: &str, ty: Type, layout: &Layout) -> Result<Tensor> {
        let size = layout.cosize()?;
        let prefix = self.prefix(name);
        let tensor = self.tensor(name, ty, StateSpace::Registers(prefix.clone()), Layout::new(size, 1)?.into())?;
        if size > MAX_REGISTERS * 4 / tensor.bytes() {
            refuse!("`{name}` takes more than {MAX_REGISTERS} registers");
        }
        let count = (size * tensor.bytes() + 3) / 4;
        _ = writeln!(self.declarations, "    .reg .b32 {prefix}<{count}>; // {}, {layout}", ty.name());
        Ok(tensor.with_view(layout::Tensor::counting(layout.clone())))
    }

    /// The registers for a thread's [partition](Tensor::partition) of an operand with those extents.
    pub fn fragment(
        &mut self,
        name: &str,
        ty: Type,
        mma: &TiledMma,
        operand: Operand,
        extents: [i64; 2],
    ) -> Result<Tensor> {
        require_whole_tiles(name, &extents, mma, operand)?;
        let part = mma.partition(operand, &Layout::column_major(extents)?, 0)?;
        self.registers(name, ty, &Layout::column_major(part.extents().into_iter().collect::<layout::IntTuple>())?)
    }

    /// A tensor without elements, for masks. Its views give their [coordinates](Tensor::coordinate).
    pub fn coordinates<const N: usize>(&self, shape: [i64; N]) -> Result<Tensor> {
        self.tensor("coordinates", Type::S32, StateSpace::None, Layout::row_major(shape)?.into())
    }

    /// Starts an operation on these tensors, at the caller's line.
    #[track_caller]
    fn begin<'a>(&mut self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
        self.code.caller = Location::caller();
        match tensors.into_iter().find(|tensor| !Arc::ptr_eq(&tensor.storage.threads, &self.threads)) {
            Some(foreign) => refuse!("`{}` belongs to another kernel", foreign.name()),
            None => self.code.check_length(),
        }
    }

    #[track_caller]
    fn emit(&mut self, instruction: String) {
        self.code.caller = Location::caller();
        self.code.emit(instruction);
    }

    /// Waits for all threads of the block: `__syncthreads`.
    #[track_caller]
    pub fn barrier(&mut self) {
        self.emit("bar.sync 0".into());
    }

    /// Waits for all threads of the cluster.
    #[track_caller]
    pub fn cluster_barrier(&mut self) {
        if self.cluster.unwrap_or(1) == 1 {
            return self.barrier();
        }
        self.emit("barrier.cluster.arrive".into());
        self.emit("barrier.cluster.wait".into());
    }

    /// Emits an instruction here and now, and returns its result, which the caller knows to be from 0 to `max`.
    fn variable(&mut self, opcode: &str, operands: &str, max: i64) -> Int {
        let register = self.code.temporary(RegisterClass::Word);
        self.code.emit(format!("{opcode} {register}, {operands}"));
        Int::term(TermKind::Counter(register, self.code.scope()), max)
    }

    /// Makes a group of this thread's `cp.async`s since the last one.
    #[track_caller]
    pub fn commit_group(&mut self) {
        self.emit("cp.async.commit_group".into());
    }

    /// Waits until at most `pending` of this thread's groups are in flight.
    #[track_caller]
    pub fn wait_group(&mut self, pending: u32) {
        self.emit(format!("cp.async.wait_group {pending}"));
    }

    /// Opens a scope that only the threads of `guard` enter. It returns the scope's id, and the label to which the
    /// other threads branch. Nothing is hoisted out of a scope that `is_sealed`.
    fn enter(&mut self, guard: Guard, is_sealed: bool) -> (usize, Option<String>) {
        let scope = self.code.open(is_sealed);
        let Guard::When(predicate) = guard else { return (scope, None) };
        let end = format!("$END{scope}");
        self.code.emit(format!("@!{predicate} bra {end}"));
        (scope, Some(end))
    }

    fn leave(&mut self, end: Option<String>) {
        if let Some(end) = end {
            self.code.label(&end);
        }
        self.code.close();
    }

    /// A loop of the kernel, whose counter runs from 0 to below `count`. A loop of Rust around the builder is unrolled.
    #[track_caller]
    pub fn repeat(
        &mut self,
        name: &str,
        count: impl Into<Int>,
        body: impl FnOnce(&mut Self, Int) -> Result<()>,
    ) -> Result<()> {
        require_name(name).and(self.begin([]))?;
        let caller = self.code.caller;
        let count = count.into();
        let runs = self.code.is_negative(&(&count * -1))?;
        if runs == Guard::Never {
            return Ok(());
        }
        let limit = self.code.int(&count)?;
        let counter = self.prefix(name);
        _ = writeln!(self.declarations, "    .reg .b32 {counter};");
        let (scope, end) = self.enter(runs, false);
        self.code.comment(format!("for {name} in 0..{limit}"));
        self.code.emit(format!("mov.u32 {counter}, 0"));
        self.code.label(&format!("$LOOP{scope}"));
        let built = body(self, Int::term(TermKind::Counter(counter.clone(), scope), count.range().1 - 1));
        self.code.caller = caller;
        let more = self.code.temporary(RegisterClass::Predicate);
        self.code.comment(format!("next {name}"));
        self.code.emit(format!("add.s32 {counter}, {counter}, 1"));
        self.code.emit(format!("setp.lt.s32 {more}, {counter}, {limit}"));
        self.code.emit(format!("@{more} bra $LOOP{scope}"));
        self.leave(end);
        built
    }

    /// A branch for the threads where `index < limit`. `body` gets the index, now known to be in that range.
    #[track_caller]
    pub fn if_below(
        &mut self,
        index: impl Into<Int>,
        limit: impl Into<Int>,
        body: impl FnOnce(&mut Self, Int) -> Result<()>,
    ) -> Result<()> {
        self.begin([])?;
        let index = index.into();
        let limit = limit.into();
        let guard = self.code.is_negative(&(&index - &limit))?;
        let max = limit.range().1.saturating_sub(1);
        if guard == Guard::Never || index.range().0 > max {
            return Ok(());
        }
        // What only a few threads or steps need would take registers from the accumulators of a `wgmma`.
        let is_sealed = self.cluster.is_some() && guard != Guard::Always;
        let (_, end) = self.enter(guard, is_sealed);
        let built = body(self, index.narrowed(max));
        self.leave(end);
        built
    }

    /// Ends the kernel, and returns its PTX with its launch configuration.
    pub fn finish(self) -> Program {
        let Self { name, declarations, block_threads: threads, .. } = &self;
        let (code, files) = self.code.text();
        let pointers = self.buffers.iter().map(|buffer| format!("\n    .param .u64 {name}_{}", buffer.name));
        let maps = (0..self.tensor_maps.len())
            .map(|index| format!("\n    .param .align 64 .b8 {}[{TENSOR_MAP_BYTES}]", self.map_parameter(index)));
        let parameters: Vec<_> = pointers.chain(maps).collect();
        let (target, alignment) = match self.cluster {
            Some(_) => ("90a".into(), SWIZZLE_ALIGNMENT),
            None => (self.target.to_string(), SHARED_ALIGNMENT),
        };
        let mut directives = format!(".reqntid {threads}, 1, 1\n");
        if let Some(blocks @ 2..) = self.cluster {
            _ = writeln!(directives, ".reqnctapercluster {blocks}, 1, 1");
        }
        if self.roles.iter().any(|(_, registers)| registers.is_some()) {
            _ = writeln!(directives, ".maxnreg {}", entry_registers(*threads));
        }
        let mut ptx = format!(
            "// Built from layouts by lanescope.\n.version 8.4\n.target sm_{target}\n.address_size 64\n\n\
             .extern .shared .align {alignment} .b8 smem[];\n\n\
             .visible .entry {name}({}\n)\n{directives}{{\n{declarations}{code}\n    ret;\n}}\n\n",
            parameters.join(","),
        );
        for (number, file) in (1..).zip(files) {
            _ = writeln!(ptx, ".file {number} \"{}\"", file.replace('\\', "/").replace('"', "'"));
        }
        let grid = self.grid.map(|extent| extent as u32);
        let shared = self.shared_bytes as u32;
        let cluster = self.cluster.unwrap_or(1) as u32;
        let threads = *threads as u32;
        Program { ptx, grid, threads, cluster, shared, buffers: self.buffers, tensor_maps: self.tensor_maps }
    }
}
