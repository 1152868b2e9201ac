//! Control flow: basic blocks, dominators, and which registers are live where.

use std::ops::Range;

use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, Walker};

use crate::error::{Problem, Result};
use crate::ir::{Action, Body, IrInstruction, Label, Reg};
use crate::limits::RAISE_REGISTERS;
use crate::op::Op;

pub(super) struct BasicBlock {
    pub(super) instructions: Range<usize>,
    pub(super) successors: Vec<usize>,
    pub(super) predecessors: Vec<usize>,
}

/// A function's control-flow graph. A guarded `exit` or `trap` only removes lanes, so it does not end a basic block.
pub(super) struct ControlFlowGraph {
    pub(super) blocks: Vec<BasicBlock>,
    /// For each instruction, the index of its basic block.
    pub(super) block_of: Vec<usize>,
    /// The reachable blocks in reverse postorder, which puts each block after those that dominate it.
    pub(super) reverse_postorder: Vec<usize>,
    graph: DiGraph<(), ()>,
    /// For each label, the block that it starts.
    labels: Vec<usize>,
}

fn falls_through(instruction: &IrInstruction) -> bool {
    instruction.guard.is_some()
        || !matches!(instruction.action, Action::Branch(_) | Action::Op(Op::Exit | Op::Return | Op::Trap))
}

fn is_exit(instruction: &IrInstruction) -> bool {
    instruction.guard.is_none() && matches!(instruction.op(), Some(Op::Exit))
}

fn graph_of(nodes: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    for _ in 0..nodes {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.into_iter().map(|(from, to)| (from as u32, to as u32)));
    graph
}

impl ControlFlowGraph {
    pub(super) fn of(body: &Body) -> Self {
        let mut blocks = Vec::<BasicBlock>::new();
        let mut block_of = Vec::with_capacity(body.instructions.len());
        let mut labels = vec![0; body.labels as usize];
        let mut block_has_ended = true;
        for (index, instruction) in body.instructions.iter().enumerate() {
            match blocks.last_mut() {
                Some(block) if !block_has_ended && !matches!(instruction.action, Action::Label(_)) => {
                    block.instructions.end += 1
                }
                _ => blocks.push(BasicBlock {
                    instructions: index..index + 1,
                    successors: Vec::new(),
                    predecessors: Vec::new(),
                }),
            }
            block_of.push(blocks.len() - 1);
            if let Action::Label(label) = instruction.action {
                labels[label.0 as usize] = blocks.len() - 1;
            }
            block_has_ended = matches!(instruction.action, Action::Branch(_)) || !falls_through(instruction);
        }
        for (index, block) in blocks.iter_mut().enumerate() {
            let last = &body.instructions[block.instructions.end - 1];
            if let Action::Branch(targets) = &last.action {
                block.successors.extend(targets.iter().map(|label| labels[label.0 as usize]));
            }
            block.successors.extend(falls_through(last).then_some(index + 1));
            block.successors.sort_unstable();
            block.successors.dedup();
        }
        let edges: Vec<_> = blocks
            .iter()
            .enumerate()
            .flat_map(|(from, block)| block.successors.iter().map(move |&to| (from, to)))
            .collect();
        for &(from, to) in &edges {
            blocks[to].predecessors.push(from);
        }
        let graph = graph_of(blocks.len(), edges);
        let mut reverse_postorder: Vec<_> =
            DfsPostOrder::new(&graph, 0.into()).iter(&graph).map(NodeIndex::index).collect();
        reverse_postorder.reverse();
        Self { blocks, block_of, reverse_postorder, graph, labels }
    }

    pub(super) fn block_at(&self, label: Label) -> usize {
        self.labels[label.0 as usize]
    }

    pub(super) fn dominators(&self) -> Dominators<NodeIndex> {
        simple_fast(&self.graph, 0.into())
    }

    /// For each block, where lanes that diverge at its end reconverge: its immediate post-dominator.
    ///
    /// Paths that end in a `trap` do not count. A loop whose only exit is a guarded `exit` is treated as if its last
    /// block left the function.
    pub(super) fn reconvergence_points(&self, body: &Body) -> Vec<Option<usize>> {
        let end = self.blocks.len();
        let mut reversed =
            graph_of(end + 1, self.graph.raw_edges().iter().map(|edge| (edge.target().index(), edge.source().index())));
        let mut search = Dfs::empty(&reversed);
        let last = |block: usize| &body.instructions[self.blocks[block].instructions.end - 1];
        let leaves_function =
            |&block: &usize| last(block).guard.is_none() && matches!(last(block).op(), Some(Op::Exit | Op::Return));
        let has_back_edge = |&block: &usize| self.blocks[block].successors.iter().any(|&to| to <= block);
        for block in (0..end).filter(leaves_function).chain((0..end).rev().filter(has_back_edge)) {
            if !search.discovered.contains(block) {
                reversed.add_edge(NodeIndex::new(end), NodeIndex::new(block), ());
                search.move_to(NodeIndex::new(block));
                while search.next(&reversed).is_some() {}
            }
        }
        let dominators = simple_fast(&reversed, NodeIndex::new(end));
        let only_exits = |block: usize| {
            body.instructions[self.blocks[block].instructions.start..]
                .iter()
                .find(|instruction| !matches!(instruction.action, Action::Label(_)))
                .is_none_or(is_exit)
        };
        let join = |block| dominators.immediate_dominator(NodeIndex::new(block)).map(NodeIndex::index);
        (0..end).map(|block| join(block).filter(|&join| join != end && !only_exits(join))).collect()
    }

    /// For each block, the registers that are live at its start.
    pub(super) fn live_in(&self, body: &Body) -> Result<Vec<Vec<Reg>>> {
        let mut exposed_uses = Vec::new();
        let mut definitions = Vec::new();
        let mut last_defined_in = vec![usize::MAX; body.registers as usize];
        for (instruction, &block) in body.instructions.iter().zip(&self.block_of) {
            exposed_uses.extend(
                instruction.reads().filter(|reg| last_defined_in[reg.index()] != block).map(|reg| (reg, block)),
            );
            for &reg in &instruction.outputs {
                last_defined_in[reg.index()] = block;
                definitions.push((reg, block));
            }
        }
        exposed_uses.sort_unstable();
        definitions.sort_unstable();

        // Liveness spreads backwards from the blocks with an upward-exposed use of a register to the blocks that define
        // it.
        let mut live = vec![Vec::new(); self.blocks.len()];
        let mut live_pairs = 0;
        for uses in exposed_uses.chunk_by(|a, b| a.0 == b.0) {
            let reg = uses[0].0;
            let mut pending = uses.iter().map(|&(_, block)| block).collect::<Vec<_>>();
            while let Some(block) = pending.pop() {
                if live[block].last() != Some(&reg) {
                    live[block].push(reg);
                    let predecessors = &self.blocks[block].predecessors;
                    pending
                        .extend(predecessors.iter().filter(|&&from| definitions.binary_search(&(reg, from)).is_err()));
                    live_pairs += predecessors.len();
                }
            }
            if live_pairs > body.limits.live_pairs() {
                return Err(Problem::new(
                    body.line,
                    "this function has too many registers that are live across too many branches",
                )
                .with_help(RAISE_REGISTERS));
            }
        }
        Ok(live)
    }
}

/// Turns branches to the kernel's end into exits, and removes branches to the next instruction, unreachable code and
/// unused labels.
pub(super) fn simplify(body: &mut Body) {
    let mut label_targets = vec![0; body.labels as usize];
    // For each position, the first instruction from there on that is neither a label nor a branch to the next
    // instruction.
    let mut next_effective = vec![body.instructions.len(); body.instructions.len() + 1];
    for (index, instruction) in body.instructions.iter().enumerate().rev() {
        next_effective[index] = index;
        match &instruction.action {
            Action::Label(label) => {
                next_effective[index] = next_effective[index + 1];
                label_targets[label.0 as usize] = next_effective[index + 1];
            }
            Action::Branch(targets)
                if instruction.inputs.is_empty()
                    && label_targets[targets[0].0 as usize] == next_effective[index + 1] =>
            {
                next_effective[index] = next_effective[index + 1];
            }
            _ => {}
        }
    }
    // The pass runs backwards, so that a branch to a `ret` finds that `ret` already turned into an exit.
    for index in (0..body.instructions.len()).rev() {
        if let Action::Branch(targets) = &body.instructions[index].action
            && next_effective[index] == index
            && body.instructions[index].inputs.is_empty()
            && is_exit(&body.instructions[label_targets[targets[0].0 as usize]])
        {
            body.instructions[index].action = Action::Op(Op::Exit);
        }
    }
    let is_kept = |(index, instruction): (usize, &IrInstruction)| {
        next_effective[index] == index || matches!(instruction.action, Action::Label(_))
    };
    body.retain(&body.instructions.iter().enumerate().map(is_kept).collect::<Vec<_>>());

    let cfg = ControlFlowGraph::of(body);
    let mut reached = vec![false; cfg.blocks.len()];
    let mut is_targeted = vec![false; body.labels as usize];
    for &block in &cfg.reverse_postorder {
        reached[block] = true;
    }
    body.retain(&cfg.block_of.iter().map(|&block| reached[block]).collect::<Vec<_>>());
    for instruction in &body.instructions {
        if let Action::Branch(targets) = &instruction.action {
            for label in targets {
                is_targeted[label.0 as usize] = true;
            }
        }
    }
    body.instructions
        .retain(|instruction| !matches!(instruction.action, Action::Label(label) if !is_targeted[label.0 as usize]));
}
