//! A kernel with all that it calls, ready to run.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::decode::{Context, decode_function};
use crate::error::{Problem, PtxLine};
use crate::gpu::Gpu;
use crate::image::{Image, function_address};
use crate::lanes::{Registers, Slot};
use crate::op::{Op, Operands};
use crate::ptxas::listing::{Disassembly, Listing, Sass, Selector};
use crate::ptxas::{Optimization, PlacedFunction, ProgramBuilder, Rewrites, trace_pointers};
use crate::reach::Reachable;
use crate::shared::SharedLayout;
use crate::source::{SourceFiles, SourceId, SourceLine, Sources};
use crate::variable::Variable;

/// The index of an instruction in a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pc(pub u32);

impl Pc {
    /// The index of the next instruction.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Where an instruction comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The line of the opcode.
    pub line: PtxLine,
    /// The last `.loc` before the instruction.
    pub source: Option<SourceId>,
}

/// An operation with its operands.
#[derive(Debug)]
pub struct Instruction {
    /// The operation.
    pub op: Op,
    /// The predicate, and whether it is negated.
    pub guard: Option<(Slot, bool)>,
    /// The rows that the instruction writes. A row is one 32-bit register in all lanes of a warp.
    pub outputs: SmallVec<[Slot; 4]>,
    /// The rows that the instruction reads.
    pub inputs: SmallVec<[Slot; 6]>,
    /// The instruction's place in the PTX and in the source.
    pub origin: Origin,
}

/// A range of bytes in a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset from the start of the frame.
    pub offset: u32,
    /// The size.
    pub bytes: u32,
}

/// A function's part of a thread's local memory.
#[derive(Debug)]
pub struct Frame {
    /// The size.
    pub bytes: u32,
    /// The alignment.
    pub align: u32,
    /// Where a call puts the arguments.
    pub parameters: Vec<Span>,
    /// Where a return finds the results.
    pub results: Vec<Span>,
}

/// A kernel or a device function.
#[derive(Debug)]
pub struct Function {
    /// The function's first instruction.
    pub entry: Pc,
    /// The function's local memory.
    pub frame: Frame,
    /// The rows of the register file that only this function uses. Only a recursive call has to save them.
    pub slots: std::ops::Range<usize>,
    /// The rows that the function may read before it writes them.
    pub unwritten: Vec<Slot>,
    address: u64,
}

/// A kernel with all that it calls, ready to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Program {
    /// The kernel's instructions, then those of the functions.
    pub code: Vec<Instruction>,
    /// The kernel, followed by the device functions.
    pub functions: Vec<Function>,
    /// A warp's registers at its start: zeros, and the immediate operands.
    pub registers: Registers,
    /// The shared variables.
    pub shared: SharedLayout,
    /// The shared, constant and local variables that the code names.
    pub variables: Vec<Variable>,
    /// What the kernel was written in.
    pub language: Language,
    /// What the model of `ptxas` changed.
    pub rewrites: Rewrites,
    /// The offsets of the 8-byte words of the parameters from which the addresses of writes to global memory are
    /// computed. They are `None` if the code loads such pointers from memory.
    pub output_pointer_offsets: Option<Vec<u64>>,
    /// The likely machine code, if it was asked for.
    pub listing: Option<Listing>,
    /// The real machine code, if it was given. The listing then keeps every branch of the PTX.
    pub sass: Option<Sass>,
    /// Whether the PTX was compiled for a debugger, so that `ptxas` would not optimise it.
    pub is_debug: bool,
    /// Whether the `.target` is one like `sm_90a`, which lifts the limit on static shared memory.
    pub is_architecture_specific: bool,
    /// Whether the PTX has `.maxntid` or `.reqntid`, so that `ptxas` makes a thread's registers fit the block.
    pub declares_block_size: bool,
    /// Whether the code can access the shared memory of other blocks, through `mapa` or a multicast. On a GPU with
    /// tensor memory any code can, since its shared addresses have ranks.
    pub reaches_peers: bool,
    /// Whether the code has `tcgen05` instructions on tensor memory.
    pub uses_tensor_memory: bool,
    /// Whether the code has `clusterlaunchcontrol.try_cancel`.
    pub cancels_clusters: bool,
    /// The most registers that the kernel's directives leave a thread at its start.
    pub register_limit: u32,
    /// What calls and `alloca` may add to a thread's stack.
    pub max_stack_bytes: u64,
    /// The source files that the kernel is written in.
    pub source_files: Arc<SourceFiles>,
    sources: Sources,
}

/// What a kernel was written in, as far as its PTX shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// CUDA C++ or another language in which the author programs threads.
    Cuda,
    /// Triton, in which the author programs blocks and the compiler maps tiles to threads.
    Triton,
}

/// The options with which a kernel is compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    /// `ptxas --fmad`
    pub fuse: bool,
    /// Whether to make a [`Listing`].
    pub listing: bool,
    /// The registers of a thread, if they are known.
    pub registers: Option<u32>,
}

impl Instruction {
    /// The input rows, grouped by what they are for.
    #[inline(always)]
    pub fn operands(&self) -> Operands<'_, Slot> {
        self.op.operands(&self.inputs)
    }
}

impl Program {
    /// An instruction, and those of its [`Routine`](crate::op::Routine) if it has one.
    pub fn with_routine(&self, pc: Pc) -> impl Iterator<Item = Pc> + use<> {
        std::iter::once(pc.0).chain((pc.0 + 2..).take(self[pc].op.routine().len())).map(Pc)
    }

    /// Decodes and lowers a kernel of the image. The error lists every problem, by line.
    pub fn compile(image: &Image, kernel: &str, gpu: &Gpu, options: CompileOptions) -> Result<Self, Vec<Problem>> {
        Self::compile_beside(image, kernel, gpu, options, None)
    }

    /// Like [`compile`](Self::compile), and matches the listing with the machine code that `ptxas` has made.
    pub fn compile_beside(
        image: &Image,
        kernel: &str,
        gpu: &Gpu,
        options: CompileOptions,
        disassembly: Option<&Disassembly>,
    ) -> Result<Self, Vec<Problem>> {
        let module = image.module();
        let Some(&root) = module.function_index.get(kernel) else {
            return Err(vec![Problem::new(PtxLine(1), format!("there is no kernel `{kernel}`"))]);
        };
        let mut problems = Vec::new();
        let reachable = Reachable::from_kernel(image, root, &mut problems);
        let shared = reachable.shared_layout(image, gpu).map_err(|problem| vec![problem])?;

        let mut sources = Sources::default();
        sources.files = module.files.clone();
        let mut context = Context {
            image,
            gpu,
            unavailable: crate::decode::Unavailable::on(gpu, module.is_architecture_specific),
            shared: &shared,
            sources,
            matrices: Default::default(),
            problems,
            registers: 0,
            branch_targets: 0,
            variables: Default::default(),
            function: 0,
            reaches_peers: gpu.has_tensor_memory(),
            uses_pairs: None,
            routine_instructions: 0,
        };
        let mut decoded = Vec::new();
        for (position, (index, items)) in reachable.functions.iter().enumerate() {
            context.function = position;
            match decode_function(&mut context, *index, items) {
                Ok(function) => decoded.push((*index, function)),
                Err(problem) => context.problems.push(problem),
            }
        }
        let Context { sources, mut problems, variables, reaches_peers, .. } = context;
        if !problems.is_empty() {
            problems.sort_by_key(|problem| problem.line);
            return Err(problems);
        }

        trace_pointers(&mut decoded);
        let optimization = if module.is_debug { Optimization::Off } else { Optimization::On { fuse: options.fuse } };
        let mut builder = ProgramBuilder::default();
        let mut functions = Vec::new();
        builder.selector = options.listing.then(|| Selector::new(gpu.speeds, disassembly.is_none()));
        for (index, function) in decoded {
            let PlacedFunction { entry, slots, unwritten } =
                builder.lower(function.body, optimization).map_err(|problem| vec![problem])?;
            functions.push(Function {
                entry,
                frame: function.frame,
                slots,
                unwritten,
                address: function_address(index),
            });
        }
        let ProgramBuilder { code, registers, rewrites, output_pointer_offsets, selector, .. } = builder;
        let listing =
            selector.map(|selector| selector.finish(module.functions[root].register_limits(options.registers)));
        let sass = disassembly.zip(listing.as_ref()).map(|(text, listing)| Sass::new(text, &code, listing, gpu.speeds));
        let output_pointer_offsets =
            output_pointer_offsets.into_iter().collect::<Option<Vec<_>>>().map(|each| each.concat());
        let has = |test: fn(&Op) -> bool| code.iter().any(|instruction| test(&instruction.op));
        Ok(Self {
            uses_tensor_memory: has(|op| matches!(op, Op::Tcgen05(_) | Op::MoveTensor(..))),
            cancels_clusters: has(|op| matches!(op, Op::CancelCluster)),
            code,
            functions,
            registers,
            shared,
            variables: variables.all,
            language: module.language_of(root),
            rewrites,
            output_pointer_offsets,
            listing,
            sass,
            is_debug: module.is_debug,
            is_architecture_specific: module.is_architecture_specific,
            declares_block_size: module.functions[root].register_limits(None).threads > 1,
            reaches_peers,
            register_limit: module.functions[root].register_limits(None).budget(gpu.speeds),
            max_stack_bytes: module.limits.stack_bytes,
            source_files: Arc::new(sources.own_files()),
            sources,
        })
    }

    /// The index of the device function that a pointer points to.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        self.functions.iter().position(|function| function.address == address).filter(|&index| index > 0)
    }

    /// An instruction's source line, then those of the calls that it was inlined through.
    pub fn source_lines(&self, origin: Origin) -> impl Iterator<Item = SourceLine<'_>> {
        self.sources.chain(origin.source)
    }
}

impl std::ops::Index<Pc> for Program {
    type Output = Instruction;

    #[inline(always)]
    fn index(&self, pc: Pc) -> &Instruction {
        &self.code[pc.0 as usize]
    }
}
