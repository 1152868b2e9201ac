//! Control flow: basic blocks, dominators, and which registers are live where.

use std::ops::Range;

use petgraph::algo::dominators::{Dominators, simple_fast};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, Walker};

use crate::error::{Problem, Result};
use crate::ir::{Action, Body, Label, Reg, Step};
use crate::limits::RAISE_REGISTERS;
use crate::op::Op;

pub(super) struct Block {
    pub(super) steps: Range<usize>,
    pub(super) successors: Vec<usize>,
    pub(super) predecessors: Vec<usize>,
}

/// A guarded `exit` or `trap` only takes lanes away, so it does not end a block.
pub(super) struct Flow {
    pub(super) blocks: Vec<Block>,
    /// For each step.
    pub(super) block_of: Vec<usize>,
    /// The reachable blocks, each after those that dominate it.
    pub(super) order: Vec<usize>,
    graph: DiGraph<(), ()>,
    labels: Vec<usize>,
}

fn falls_through(step: &Step) -> bool {
    step.guard.is_some() || !matches!(step.action, Action::Branch(_) | Action::Op(Op::Exit | Op::Return | Op::Trap))
}

fn is_exit(step: &Step) -> bool {
    step.guard.is_none() && matches!(step.op(), Some(Op::Exit))
}

fn graph_of(nodes: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    (0..nodes).for_each(|_| _ = graph.add_node(()));
    graph.extend_with_edges(edges.into_iter().map(|(from, to)| (from as u32, to as u32)));
    graph
}

impl Flow {
    pub(super) fn of(body: &Body) -> Self {
        let (mut blocks, mut block_of) = (Vec::<Block>::new(), Vec::with_capacity(body.steps.len()));
        let (mut labels, mut ended) = (vec![0; body.labels as usize], true);
        for (index, step) in body.steps.iter().enumerate() {
            match blocks.last_mut() {
                Some(block) if !ended && !matches!(step.action, Action::Label(_)) => block.steps.end += 1,
                _ => blocks.push(Block { steps: index..index + 1, successors: Vec::new(), predecessors: Vec::new() }),
            }
            block_of.push(blocks.len() - 1);
            if let Action::Label(label) = step.action {
                labels[label.0 as usize] = blocks.len() - 1;
            }
            ended = matches!(step.action, Action::Branch(_)) || !falls_through(step);
        }
        for (index, block) in blocks.iter_mut().enumerate() {
            let last = &body.steps[block.steps.end - 1];
            if let Action::Branch(targets) = &last.action {
                block.successors.extend(targets.iter().map(|label| labels[label.0 as usize]));
            }
            block.successors.extend(falls_through(last).then_some(index + 1));
            block.successors.sort_unstable();
            block.successors.dedup();
        }
        let edges: Vec<_> =
            blocks.iter().enumerate().flat_map(|(from, b)| b.successors.iter().map(move |&to| (from, to))).collect();
        edges.iter().for_each(|&(from, to)| blocks[to].predecessors.push(from));
        let graph = graph_of(blocks.len(), edges);
        let mut order: Vec<_> = DfsPostOrder::new(&graph, 0.into()).iter(&graph).map(NodeIndex::index).collect();
        order.reverse();
        Self { blocks, block_of, order, graph, labels }
    }

    pub(super) fn block_at(&self, label: Label) -> usize {
        self.labels[label.0 as usize]
    }

    pub(super) fn dominators(&self) -> Dominators<NodeIndex> {
        simple_fast(&self.graph, 0.into())
    }

    /// For each block, where lanes that diverge at its end meet again: its immediate post-dominator.
    ///
    /// Ways that end in a `trap` do not count. A loop that is only left through a guarded `exit` counts as if its
    /// last block left it.
    pub(super) fn joins(&self, body: &Body) -> Vec<Option<usize>> {
        let end = self.blocks.len();
        let mut reversed =
            graph_of(end + 1, self.graph.raw_edges().iter().map(|edge| (edge.target().index(), edge.source().index())));
        let mut search = Dfs::empty(&reversed);
        let last = |block: usize| &body.steps[self.blocks[block].steps.end - 1];
        let leaves =
            |&block: &usize| last(block).guard.is_none() && matches!(last(block).op(), Some(Op::Exit | Op::Return));
        let loops = |&block: &usize| self.blocks[block].successors.iter().any(|&to| to <= block);
        for block in (0..end).filter(leaves).chain((0..end).rev().filter(loops)) {
            if !search.discovered.contains(block) {
                reversed.add_edge(NodeIndex::new(end), NodeIndex::new(block), ());
                search.move_to(NodeIndex::new(block));
                while search.next(&reversed).is_some() {}
            }
        }
        let dominators = simple_fast(&reversed, NodeIndex::new(end));
        let only_exits = |block: usize| {
            body.steps[self.blocks[block].steps.start..]
                .iter()
                .find(|step| !matches!(step.action, Action::Label(_)))
                .is_none_or(is_exit)
        };
        let join = |block| dominators.immediate_dominator(NodeIndex::new(block)).map(NodeIndex::index);
        (0..end).map(|block| join(block).filter(|&join| join != end && !only_exits(join))).collect()
    }

    /// For each block, the registers that are live at its start.
    pub(super) fn live_in(&self, body: &Body) -> Result<Vec<Vec<Reg>>> {
        let (mut exposed, mut written) = (Vec::new(), Vec::new());
        let mut written_in = vec![usize::MAX; body.registers as usize];
        for (step, &block) in body.steps.iter().zip(&self.block_of) {
            exposed.extend(step.reads().filter(|reg| written_in[reg.index()] != block).map(|reg| (reg, block)));
            for &reg in &step.outputs {
                written_in[reg.index()] = block;
                written.push((reg, block));
            }
        }
        exposed.sort_unstable();
        written.sort_unstable();

        // Each register spreads backwards from the blocks that read it, up to those that write it.
        let (mut live, mut pairs) = (vec![Vec::new(); self.blocks.len()], 0);
        for uses in exposed.chunk_by(|a, b| a.0 == b.0) {
            let (reg, mut pending) = (uses[0].0, uses.iter().map(|&(_, block)| block).collect::<Vec<_>>());
            while let Some(block) = pending.pop() {
                if live[block].last() != Some(&reg) {
                    live[block].push(reg);
                    let predecessors = &self.blocks[block].predecessors;
                    pending.extend(predecessors.iter().filter(|&&from| written.binary_search(&(reg, from)).is_err()));
                    pairs += predecessors.len();
                }
            }
            if pairs > body.limits.live_pairs() {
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

/// Turns branches to the kernel's end into exits, and drops branches to the next step, code that is never reached
/// and labels that nothing names.
pub(super) fn tidy(body: &mut Body) {
    let mut next_step = vec![0; body.labels as usize];
    let mut after = vec![body.steps.len(); body.steps.len() + 1];
    for (index, step) in body.steps.iter().enumerate().rev() {
        after[index] = index;
        match &step.action {
            Action::Label(label) => (after[index], next_step[label.0 as usize]) = (after[index + 1], after[index + 1]),
            Action::Branch(targets)
                if step.inputs.is_empty() && next_step[targets[0].0 as usize] == after[index + 1] =>
            {
                after[index] = after[index + 1];
            }
            _ => {}
        }
    }
    // Backwards, so that a branch to a `ret` finds it already an exit.
    for index in (0..body.steps.len()).rev() {
        if let Action::Branch(targets) = &body.steps[index].action
            && after[index] == index
            && body.steps[index].inputs.is_empty()
            && is_exit(&body.steps[next_step[targets[0].0 as usize]])
        {
            body.steps[index].action = Action::Op(Op::Exit);
        }
    }
    let is_kept = |(index, step): (usize, &Step)| after[index] == index || matches!(step.action, Action::Label(_));
    body.retain(&body.steps.iter().enumerate().map(is_kept).collect::<Vec<_>>());

    let flow = Flow::of(body);
    let (mut reached, mut named) = (vec![false; flow.blocks.len()], vec![false; body.labels as usize]);
    flow.order.iter().for_each(|&block| reached[block] = true);
    body.retain(&flow.block_of.iter().map(|&block| reached[block]).collect::<Vec<_>>());
    for step in &body.steps {
        if let Action::Branch(targets) = &step.action {
            targets.iter().for_each(|label| named[label.0 as usize] = true);
        }
    }
    body.steps.retain(|step| !matches!(step.action, Action::Label(label) if !named[label.0 as usize]));
}
