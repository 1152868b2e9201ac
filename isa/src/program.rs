//! A kernel with all that it calls, ready to run.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::decode::{Context, decode_function};
use crate::error::{Problem, PtxLine};
use crate::gpu::Gpu;
use crate::image::{Image, function_address};
use crate::lanes::{Registers, Slot};
use crate::op::{Op, Operands};
use crate::ptxas::listing::{Listing, Selector};
use crate::ptxas::{Assembler, Optimization, Placed, Rewrites, find_roots};
use crate::reach::Reached;
use crate::shared::SharedLayout;
use crate::source::{SourceFiles, SourceId, SourceLine, Sources};
use crate::variable::Variable;

/// The index of an instruction in a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pc(pub u32);

impl Pc {
    /// The instruction after.
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Where an instruction comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The line of the opcode.
    pub line: PtxLine,
    /// The last `.loc` before it.
    pub source: Option<SourceId>,
}

/// An operation with its operands.
#[derive(Debug)]
pub struct Instruction {
    /// What it does.
    pub op: Op,
    /// The predicate, and whether it is negated.
    pub guard: Option<(Slot, bool)>,
    /// The rows that it writes.
    pub outputs: SmallVec<[Slot; 4]>,
    /// The rows that it reads.
    pub inputs: SmallVec<[Slot; 6]>,
    /// Where it comes from.
    pub origin: Origin,
}

/// Bytes of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its offset from the start of the frame.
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
    /// Its first instruction.
    pub entry: Pc,
    /// Its local memory.
    pub frame: Frame,
    /// The rows of the register file that are its alone. Only a recursive call has to save them.
    pub slots: std::ops::Range<usize>,
    /// Those of them that it may read before it writes them.
    pub unwritten: Vec<Slot>,
    address: u64,
}

/// A kernel with all that it calls, ready to run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Program {
    /// The kernel's instructions, then those of the functions.
    pub code: Vec<Instruction>,
    /// The kernel first.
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
    /// computed. `None` if the code does not show, because it loads pointers.
    pub written_through: Option<Vec<u64>>,
    /// The likely machine code, if it was asked for.
    pub listing: Option<Listing>,
    /// Whether `ptxas` would leave it as it is, for a debugger.
    pub is_debug: bool,
    /// Whether its `.target` is one like `sm_90a`, which lifts the limit on static shared memory.
    pub is_architecture_specific: bool,
    /// Whether the PTX limits a thread's registers, so that `ptxas` makes them fit the block.
    pub has_register_bound: bool,
    /// What calls and `alloca` may add to a thread's stack.
    pub max_stack_bytes: u64,
    /// Where its source is.
    pub source_files: Arc<SourceFiles>,
    sources: Sources,
}

/// What a kernel was written in, as far as its PTX shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Its author programs threads.
    Cuda,
    /// Its author programs blocks, and the compiler maps tiles to threads.
    Triton,
}

/// How to compile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lowering {
    /// `ptxas --fmad`
    pub fuse: bool,
    /// Whether to make a [`Listing`].
    pub listing: bool,
    /// The registers of a thread, if they are known.
    pub registers: Option<u32>,
}

impl Instruction {
    /// Its input rows, by what they are for.
    #[inline(always)]
    pub fn operands(&self) -> Operands<'_, Slot> {
        self.op.operands(&self.inputs)
    }
}

impl Program {
    /// Decodes and lowers a kernel of the image. The error lists every problem, by line.
    pub fn compile(image: &Image, kernel: &str, gpu: &Gpu, lowering: Lowering) -> Result<Self, Vec<Problem>> {
        let (module, Lowering { fuse, .. }) = (image.module(), lowering);
        let Some(&root) = module.function_index.get(kernel) else {
            return Err(vec![Problem::new(PtxLine(1), format!("there is no kernel `{kernel}`"))]);
        };
        let mut problems = Vec::new();
        let reached = Reached::by(image, root, &mut problems);
        let shared = reached.shared_layout(image, gpu).map_err(|problem| vec![problem])?;

        let mut sources = Sources::default();
        sources.files = module.files.clone();
        let mut context = Context {
            image,
            gpu,
            shared: &shared,
            sources,
            matrices: Default::default(),
            problems,
            registers: 0,
            branch_targets: 0,
            variables: Default::default(),
            function: 0,
        };
        let mut decoded = Vec::new();
        for (position, (index, items)) in reached.functions.iter().enumerate() {
            context.function = position;
            match decode_function(&mut context, *index, items) {
                Ok(function) => decoded.push((*index, function)),
                Err(problem) => context.problems.push(problem),
            }
        }
        let Context { sources, mut problems, variables, .. } = context;
        if !problems.is_empty() {
            problems.sort_by_key(|problem| problem.line);
            return Err(problems);
        }

        find_roots(&mut decoded);
        let optimization = if module.is_debug { Optimization::Off } else { Optimization::On { fuse } };
        let (mut assembler, mut functions) = (Assembler::default(), Vec::new());
        assembler.selector = lowering.listing.then(|| Selector::new(gpu.speeds));
        for (index, function) in decoded {
            let Placed { entry, slots, unwritten } =
                assembler.lower(function.body, optimization).map_err(|problem| vec![problem])?;
            functions.push(Function {
                entry,
                frame: function.frame,
                slots,
                unwritten,
                address: function_address(index),
            });
        }
        let Assembler { code, registers, rewrites, written_through, selector, .. } = assembler;
        let listing = selector.map(|selector| selector.finish(module.functions[root].allowance(lowering.registers)));
        let written_through = written_through.into_iter().collect::<Option<Vec<_>>>().map(|each| each.concat());
        Ok(Self {
            code,
            functions,
            registers,
            shared,
            variables: variables.all,
            language: module.language_of(root),
            rewrites,
            written_through,
            listing,
            is_debug: module.is_debug,
            is_architecture_specific: module.is_architecture_specific,
            has_register_bound: module.functions[root].allowance(None).threads > 1,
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
