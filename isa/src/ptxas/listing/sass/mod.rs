//! The machine code that `ptxas` has really made, as a [`Listing`].
//!
//! The simulator runs PTX, so a trace says which basic blocks of the PTX a warp has visited, and what their requests
//! were. `ptxas` unrolls, merges and splits those blocks. So each block of the machine code says which *steps* of a
//! trace it performs, and how many times over:
//!
//! ```text
//! PTX             machine code              steps
//! loop: ld  a     .L1: LDG ×4, FFMA ×4      the request of `a`, 4 times
//!       fma            BRA .L1
//!       bra loop  .L2: LDG, FFMA            the request of `a`, once
//! ```
//!
//! Instructions are matched by their PTX lines, against a modelled listing that keeps every branch of the PTX.

mod lines;
mod opcodes;
mod steps;
mod text;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::lines::LineIndex;
use self::opcodes::{Class, Family, classify, filler};
use self::text::SassInstruction;
pub use self::text::{Control, Disassembly};
use super::register_banks::ReadPorts;
use super::{Kind, Listing, MachineOp, MemoryEffect, Pipe, Region, ValueList};
use crate::error::PtxLine;
use crate::gpu::{Cost, Speeds};
use crate::op::Queue;
use crate::program::{Instruction, Pc};

/// Something in a trace that a block of machine code has to perform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// A region of the modelled listing.
    pub region: u32,
    /// The number of one of its requests, or `None` for its arithmetic.
    pub request: Option<u32>,
}

/// Where a memory instruction or a barrier of the machine code gets its request from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// From the trace. `ptxas` may have split the access into several instructions, of which this is one.
    #[allow(missing_docs)]
    Traced { step: Step, part: u16, parts: u16 },
    /// It spills or reloads that many registers.
    Spill(u16),
}

/// A basic block of the machine code. Its instructions are those of the listing's region with the same index.
#[derive(Debug, Default)]
pub struct Block {
    /// The blocks that may follow.
    pub successors: SmallVec<[u32; 2]>,
    /// The source of each of its requests.
    pub sources: Vec<Source>,
    /// The steps that it performs, in order, each with the number of times.
    pub steps: Vec<(Step, u32)>,
    /// The steps without a request of their own here, each as often as it occurs: arithmetic, and merged accesses.
    pub without_request: Vec<Step>,
    /// Whether it has a request without a guard, so that no warp passes through without a sign in its trace.
    pub leaves_trace: bool,
    /// Whether it calls a routine of `ptxas`. Most of those are for rare operands.
    pub is_slow_path: bool,
    /// Whether a warp can end there.
    pub exits: bool,
}

/// A kernel's machine code.
#[derive(Debug)]
pub struct Sass {
    /// The instructions of each block. They have a [`Control`] in place of values.
    pub regions: Vec<Region>,
    /// The control flow, and how it relates to the PTX. The kernel starts at the first block.
    pub blocks: Vec<Block>,
    /// For each step that the machine code has, the blocks that perform it.
    pub performers: FxHashMap<Step, SmallVec<[u32; 2]>>,
}

/// Turns the instructions of one block after another into [`MachineOp`]s.
struct Matcher<'a> {
    speeds: &'a Speeds,
    index: &'a LineIndex<'a>,
    /// The lines on which the machine code has an instruction of a family.
    claimed: FxHashSet<(PtxLine, Family)>,
    /// The first line on which the next `wgmma` can be.
    next_product: PtxLine,
    /// How many instructions of the current block stand for each operation.
    uses: FxHashMap<Pc, u32>,
    ports: ReadPorts,
    /// For each position of an operand and each bank, the register in the reuse cache.
    reuse_cache: [[Option<u8>; 2]; 3],
    region: Region,
    block: Block,
}

impl<'a> Matcher<'a> {
    /// The modelled instruction that a memory instruction or a barrier stands for.
    fn counterpart(&self, line: PtxLine, family: Family) -> Option<&'a MachineOp> {
        let index = self.index;
        let is_alike = |op: &&MachineOp| index.family(op) == Some(family);
        let uses = |op: &MachineOp| self.uses.get(&op.pc).copied().unwrap_or(0);
        let on_line = index.on(line).iter().copied().filter(is_alike).min_by_key(|op| uses(op));
        on_line.or_else(|| match family {
            // The first try of a wait is peeled off its loop, and gets the line before.
            Family::Test => index.from(line).find(is_alike),
            // A merged access has the line of any of its parts.
            _ => (index.in_region(index.region_of(index.pc(line))).iter().filter(is_alike))
                .filter(|op| !self.claimed.contains(&(index.line(op), family)))
                .min_by_key(|op| (uses(op), index.line(op).0.abs_diff(line.0))),
        })
    }

    /// Gives a memory instruction or a barrier its request.
    fn add_request(&mut self, instruction: &SassInstruction, family: Family, op: &mut MachineOp) {
        let is_local = matches!(instruction.opcode(), "LDL" | "STL");
        let counterpart = self.counterpart(instruction.line, family);
        let source = match counterpart.filter(|counterpart| !is_local || self.index.may_be_local(counterpart)) {
            Some(counterpart) => {
                (op.pc, op.kind) = (counterpart.pc, counterpart.kind);
                *self.uses.entry(op.pc).or_default() += 1;
                self.block.leaves_trace |= instruction.guard.is_none();
                let step = Step { region: self.index.region_of(op.pc), request: counterpart.request };
                // The further slots of a modelled copy are dummy loads, and no parts of it.
                let parts = if family == Family::Copy { 1 } else { counterpart.instructions().clamp(1, 64) };
                Source::Traced { step, part: 0, parts: parts as u16 }
            }
            None if is_local => {
                op.kind = if family == Family::Load { Kind::Load } else { Kind::Store };
                Source::Spill(if instruction.has("128") { 4 } else { 1 + u16::from(instruction.has("64")) })
            }
            // `ptxas` makes an exchange of the store that publishes a tensor map.
            None if instruction.opcode() == "ATOMG" => return op.cost.latency = self.speeds.atomic_latency,
            None => return op.cost.latency = self.speeds.shared_latency,
        };
        self.block.sources.push(source);
        op.request = Some(self.region.requests);
        self.region.requests += 1;
    }

    /// How many operands an instruction reads from each bank of the register file.
    fn reads_of(&mut self, instruction: &SassInstruction) -> [f32; 2] {
        let mut reads = [0.0; 2];
        for (operand, cache) in instruction.source_registers().zip(&mut self.reuse_cache) {
            let Some((register, is_kept)) = operand else { continue };
            let bank = usize::from(register % 2);
            let cached = std::mem::replace(&mut cache[bank], is_kept.then_some(register));
            reads[bank] += f32::from(cached != Some(register));
        }
        reads
    }

    fn add(&mut self, instruction: &SassInstruction) {
        let index = self.index;
        let (kind, cost) = filler(self.speeds);
        let mut op = MachineOp {
            pc: index.pc(instruction.line),
            kind,
            cost,
            guard: None,
            reads: ValueList::new(),
            writes: ValueList::new(),
            request: None,
            control: Some(instruction.control),
            stall: 0.0,
            address: instruction.address,
            effect: MemoryEffect::default(),
        };
        let is_at_cluster_barrier = self.claimed.contains(&(instruction.line, Family::ClusterArrive));
        match classify(instruction, is_at_cluster_barrier, self.speeds) {
            Class::Plain(kind, cost) => (op.kind, op.cost) = (kind, cost),
            Class::Request(family) => self.add_request(instruction, family, &mut op),
            Class::Selected(is_alike) => {
                if let Some(selected) = index.on(instruction.line).iter().find(|op| is_alike(op.kind)) {
                    (op.kind, op.cost) = (selected.kind, selected.cost);
                } else if is_alike(Kind::Compute(Pipe::Tensor)) {
                    (op.kind, op.cost) = (Kind::Compute(Pipe::Tensor), self.speeds.mma);
                }
            }
            Class::Product => {
                if let Some(product) = index.from(self.next_product).find(|op| op.kind == Kind::Product) {
                    (op.pc, op.kind, op.cost) = (product.pc, product.kind, product.cost);
                    self.next_product = PtxLine(index.line(product).0 + 1);
                }
            }
        }
        let reads = self.reads_of(instruction);
        self.ports.charge(&mut op, reads);
        if instruction.name == "WARPGROUP.ARRIVE" {
            self.next_product = instruction.line;
        }
        self.block.is_slow_path |= instruction.routine().is_some();
        self.block.exits |= instruction.opcode() == "EXIT";
        self.region.instructions += 1;
        let commit = (op.kind == Kind::Product && instruction.operands.contains("gsb")).then(|| MachineOp {
            kind: Kind::Commit(Queue::Products),
            cost: Cost::FREE,
            control: Some(Control::NONE),
            ..op.clone()
        });
        self.region.code.extend([op].into_iter().chain(commit));
    }
}

/// For each block, those that may follow it. A return may go to the block after any call.
fn successors(blocks: &[&[SassInstruction]]) -> Vec<SmallVec<[u32; 2]>> {
    let numbered = || (0u32..).zip(blocks);
    let labels: FxHashMap<_, _> =
        numbered().flat_map(|(index, block)| block[0].labels.iter().map(move |&label| (label, index))).collect();
    let ends_in_call = |block: &'_ [SassInstruction]| block[block.len() - 1].opcode() == "CALL";
    let returns: SmallVec<_> =
        numbered().filter(|(_, block)| ends_in_call(block)).map(|(index, _)| index + 1).collect();
    let follow = |(index, block): (u32, &&[SassInstruction])| {
        let end = &block[block.len() - 1];
        let mut successors = match end.opcode() {
            "RET" => returns.clone(),
            _ if end.ends_block() => end.targets().filter_map(|target| labels.get(target).copied()).collect(),
            _ => SmallVec::new(),
        };
        successors.extend(end.may_go_on().then_some(index + 1));
        successors.retain(|successor| (*successor as usize) < blocks.len());
        successors
    };
    numbered().map(follow).collect()
}

impl Sass {
    /// Matches the machine code with a program, and with a listing for it that keeps every branch.
    pub(crate) fn new(disassembly: &Disassembly, code: &[Instruction], modelled: &Listing, speeds: &Speeds) -> Self {
        let instructions = &disassembly.0;
        let family = |instruction: &SassInstruction| match classify(instruction, false, speeds) {
            Class::Request(family) => Some((instruction.line, family)),
            _ => None,
        };
        let index = LineIndex::new(code, modelled);
        let mut matcher = Matcher {
            speeds,
            index: &index,
            claimed: instructions.iter().filter_map(family).collect(),
            next_product: PtxLine(0),
            uses: FxHashMap::default(),
            ports: ReadPorts::default(),
            reuse_cache: Default::default(),
            region: Region::default(),
            block: Block::default(),
        };
        let spans: Vec<_> = instructions.chunk_by(|one, next| !one.ends_block() && next.labels.is_empty()).collect();
        let mut sass = Self { regions: Vec::new(), blocks: Vec::new(), performers: FxHashMap::default() };
        for (span, successors) in spans.iter().zip(successors(&spans)) {
            for instruction in *span {
                matcher.add(instruction);
            }
            matcher.uses.clear();
            sass.regions.push(std::mem::take(&mut matcher.region));
            sass.blocks.push(Block { successors, ..std::mem::take(&mut matcher.block) });
        }
        steps::assign(&mut sass, &index, modelled.regions.len());
        sass
    }
}
