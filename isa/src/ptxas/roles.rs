//! Distinguishes loads that are meant to observe other threads' writes from loads of plain data: see [`Role`].
//!
//! ```text
//! while (!*flag) {}                 a flag: its value decides whether it is read again
//! if (*done) return;                a flag: the thread only branches on it
//! v[t] += v[t + 16];                data, although `v` is volatile
//! old = *p; atomicCAS(p, old, …)    an expected value
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::control_flow::ControlFlowGraph;
use super::register_index::RegisterIndex;
use crate::ir::{Action, Body, IrInstruction, Reg};
use crate::op::{Access, Op, Order, Role};
use crate::scalar::Scalar;
use crate::types::Space;

/// The most instructions that are visited for one function. Volatile loads that are still unclassified at the limit
/// count as flags.
const MAX_VISITS: usize = 1 << 22;

pub(super) fn assign_roles(body: &mut Body) {
    let flags = flags(body).into_iter().map(|index| (index, Role::Flag));
    let expected = expected_values(body).into_iter().map(|index| (index, Role::Expected));
    for (index, role) in flags.chain(expected) {
        if let Action::Op(Op::Load(access)) = &mut body.instructions[index].action {
            access.role = role;
        }
    }
}

/// The loads whose bits become the expected value of a compare-and-swap.
fn expected_values(body: &Body) -> Vec<usize> {
    let expected = |instruction: &IrInstruction| match instruction.op() {
        Some(op @ Op::Atomic(_, atomic)) if atomic.compares() => op.operands(&instruction.inputs).data[0].reg(),
        _ => None,
    };
    let mut pending: Vec<Reg> = body.instructions.iter().filter_map(expected).collect();
    if pending.is_empty() {
        return Vec::new();
    }
    let writers = RegisterIndex::writers(body);
    let mut seen = FxHashSet::default();
    let mut loads = Vec::new();
    while let Some(reg) = pending.pop() {
        for index in writers.instructions(reg).filter(|&index| seen.insert(index)) {
            match &body.instructions[index].action {
                Action::Scalar(Scalar::Move(_) | Scalar::Bits(..) | Scalar::Convert(_)) => {
                    pending.extend(body.instructions[index].inputs.iter().filter_map(|input| input.reg()));
                }
                Action::Op(Op::Load(_)) => loads.push(index),
                _ => {}
            }
        }
    }
    loads
}

/// Where the value of a load can go.
#[derive(Default)]
struct Uses {
    /// The branches and exits that depend on the value.
    branches: Vec<usize>,
    /// Whether the value reaches global memory or an address.
    is_data: bool,
}

struct Search<'a> {
    body: &'a Body,
    cfg: ControlFlowGraph,
    reconvergence_points: Vec<Option<usize>>,
    readers: RegisterIndex,
    /// The loads that may read shared memory.
    shared_loads: Vec<(usize, &'a Access)>,
    /// For a basic block, the blocks that are control dependent on the branch at its end.
    controlled: FxHashMap<usize, FxHashSet<usize>>,
    visits: usize,
}

fn strong_read(instruction: &IrInstruction) -> Option<Order> {
    match instruction.op() {
        Some(Op::Load(access) | Op::Atomic(access, _)) if !instruction.outputs.is_empty() => {
            Some(access.order).filter(|order| order.is_strong())
        }
        _ => None,
    }
}

/// The volatile loads that are flags.
fn flags(body: &Body) -> Vec<usize> {
    let is_volatile = |&index: &usize| strong_read(&body.instructions[index]) == Some(Order::Volatile);
    let reads: Vec<_> =
        (0..body.instructions.len()).filter(|&index| strong_read(&body.instructions[index]).is_some()).collect();
    if !reads.iter().any(is_volatile) {
        return Vec::new();
    }
    let mut search = Search::new(body);
    let uses: Vec<Uses> = reads.iter().map(|&read| search.uses(read)).collect();
    let mut polls = Vec::new();
    for (&read, uses) in reads.iter().zip(&uses) {
        if search.controls_any(uses, &[read]) {
            polls.push(read);
        }
    }
    // A read ahead of a polling loop is a flag too, if it decides whether the loop's own read runs.
    let flags = reads.iter().zip(&uses).filter(|(_, uses)| !uses.is_data || search.controls_any(uses, &polls));
    flags.map(|(&read, _)| read).filter(is_volatile).collect()
}

impl<'a> Search<'a> {
    fn new(body: &'a Body) -> Self {
        let cfg = ControlFlowGraph::of(body);
        let shared_load = |(index, instruction): (usize, &'a IrInstruction)| match instruction.op() {
            Some(Op::Load(access)) if matches!(access.address.space, Space::Shared | Space::Generic) => {
                Some((index, access))
            }
            _ => None,
        };
        Self {
            body,
            reconvergence_points: cfg.reconvergence_points(body),
            cfg,
            readers: RegisterIndex::readers(body),
            shared_loads: body.instructions.iter().enumerate().filter_map(shared_load).collect(),
            controlled: FxHashMap::default(),
            visits: 0,
        }
    }

    /// Follows a value through registers and shared variables.
    fn uses(&mut self, load: usize) -> Uses {
        let mut uses = Uses::default();
        let mut seen = FxHashSet::default();
        let mut pending = vec![load];
        while let Some(writer) = pending.pop().filter(|_| self.visits < MAX_VISITS) {
            let outputs = self.body.instructions[writer].outputs.iter().filter(|&&reg| seen.insert(reg));
            for (reg, index) in outputs.flat_map(|&reg| self.readers.instructions(reg).map(move |index| (reg, index))) {
                let instruction = &self.body.instructions[index];
                let position = instruction.inputs.iter().position(|input| input.reg() == Some(reg));
                self.visits += 1;
                match (&instruction.action, position) {
                    (Action::Branch(_) | Action::Op(Op::Exit), _) => uses.branches.push(index),
                    (Action::Scalar(_) | Action::Op(Op::Exchange(_) | Op::Barrier(_) | Op::Mma(_)), _) => {
                        pending.push(index);
                    }
                    (_, None) => {}
                    (Action::Op(Op::Atomic(_, atomic)), Some(2..)) if atomic.compares() => {}
                    (Action::Op(Op::Store(Access { address, .. })), Some(2..)) => match address.space {
                        Space::Shared => {
                            let roots = address.variables;
                            let may_read = |other: &Access| {
                                let other = other.address.variables;
                                roots.is_unknown() || other.is_unknown() || roots.0 & other.0 != 0
                            };
                            let readers = self.shared_loads.iter().filter(|(_, access)| may_read(access));
                            pending.extend(readers.map(|&(index, _)| index));
                            self.visits += self.shared_loads.len();
                        }
                        // A caller may wait on what a function returns.
                        Space::Local => {}
                        _ => uses.is_data = true,
                    },
                    _ => uses.is_data = true,
                }
            }
        }
        uses
    }

    /// Whether one of `instructions` is control dependent on a branch among `uses`.
    fn controls_any(&mut self, uses: &Uses, instructions: &[usize]) -> bool {
        uses.branches.iter().any(|&branch| {
            let cfg = &self.cfg;
            let block = cfg.block_of[branch];
            if self.visits >= MAX_VISITS {
                return true;
            }
            let controlled = self.controlled.entry(block).or_insert_with(|| {
                let mut reached = FxHashSet::default();
                let mut pending = vec![block];
                while let Some(from) = pending.pop() {
                    let next =
                        cfg.blocks[from].successors.iter().filter(|&&to| Some(to) != self.reconvergence_points[block]);
                    pending.extend(next.filter(|&&to| reached.insert(to)));
                }
                self.visits += reached.len();
                reached
            });
            self.visits += instructions.len();
            instructions.iter().any(|&instruction| controlled.contains(&cfg.block_of[instruction]))
        })
    }
}
