//! What has decided which values a step moves, and whether it runs: its addresses, its masks, and the branches around it.

use std::collections::VecDeque;

use lanescope_isa::op::{DataFlow, Op};
use lanescope_isa::{Compute, Exchange, Pc, Space, ValueFlow};
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Data;
use super::{At, Cell, History};

/// The most registers that one search for the makers of an address or a condition visits.
const MAX_VISITED: usize = 20_000;
/// The most branches whose regions are worked out.
const MAX_BRANCHES: usize = 2048;

pub(crate) struct Control<'a> {
    history: &'a History<'a>,
    branches: Vec<Branch>,
    /// The executions of each branch, by the trace, the warp and the instruction.
    executions: FxHashMap<(u16, u32, Pc), Vec<At>>,
}

pub(crate) struct Branch {
    pub(crate) pc: Pc,
    /// Whether each instruction can run after it and before its paths join.
    region: Vec<bool>,
    size: usize,
}

impl Branch {
    pub(crate) fn is_around(&self, pc: Pc) -> bool {
        self.region[pc.0 as usize]
    }

    pub(crate) fn is_loop(&self) -> bool {
        self.is_around(self.pc)
    }
}

impl<'a> Control<'a> {
    pub(crate) fn of(history: &'a History<'a>) -> Self {
        let program = history.program;
        let is_branch = |pc: Pc| matches!(program[pc].op, Op::Branch { .. } | Op::Exit) && program[pc].guard.is_some();
        let mut executions = FxHashMap::<_, Vec<_>>::default();
        for (at, step) in history.steps().filter(|(_, step)| is_branch(step.pc)) {
            executions.entry((at.trace, step.warp, step.pc)).or_default().push(at);
        }
        let successors = |pc: Pc| {
            let (targets, falls_through): (&[Pc], _) = match &program[pc].op {
                Op::Branch { targets, .. } => (targets, false),
                op => (&[], !matches!(op, Op::Exit | Op::Return | Op::Trap)),
            };
            let next = Some(pc.next()).filter(|_| falls_through || program[pc].guard.is_some());
            targets.iter().copied().chain(next).filter(|next| (next.0 as usize) < program.code.len())
        };
        let branch = |pc: Pc| {
            let join = if let Op::Branch { join, .. } = program[pc].op { join } else { None };
            let mut region = vec![false; program.code.len()];
            let mut stack: Vec<_> = successors(pc).collect();
            while let Some(next) = stack.pop() {
                if Some(next) != join && !std::mem::replace(&mut region[next.0 as usize], true) {
                    stack.extend(successors(next));
                }
            }
            Branch { pc, size: region.iter().filter(|&&is_inside| is_inside).count(), region }
        };
        // A loop that only waits for an `mbarrier` decides nothing.
        let is_wait = |at: At| {
            let producer = history.guard(at).and_then(|guard| history.producer(guard).ok());
            producer.is_some_and(|(at, _)| matches!(history.instruction(at).op, Op::Mbarrier(..)))
        };
        let mut pcs: Vec<_> = executions.iter().filter(|(_, all)| !is_wait(all[0])).map(|(key, _)| key.2).collect();
        pcs.sort_unstable();
        pcs.dedup();
        let mut branches: Vec<_> = pcs.into_iter().take(MAX_BRANCHES).map(branch).collect();
        branches.sort_by_key(|branch| branch.size);
        Self { history, branches, executions }
    }

    /// The branches that decide whether an instruction runs and how often, the innermost first.
    pub(crate) fn branches_around(&self, pc: Pc) -> impl Iterator<Item = &Branch> {
        self.branches.iter().filter(move |branch| branch.is_around(pc))
    }

    /// The executions of a branch by the warp of a step, with that step's lane if it was there.
    pub(crate) fn executions(&self, branch: &Branch, at: At) -> impl DoubleEndedIterator<Item = At> {
        let all = self.executions.get(&(at.trace, self.history.step(at).warp, branch.pc));
        let own = move |other: &At| At { lane: at.lane, ..*other };
        all.into_iter().flatten().filter(move |&&it| self.history.step(it).arrived.has(at.lane.into())).map(own)
    }

    /// Whether some threads or turns have taken a branch, and others have not.
    pub(crate) fn goes_both_ways(&self, branch: &Branch) -> bool {
        let all = self.executions.iter().filter(|(key, _)| key.2 == branch.pc).flat_map(|(_, all)| all);
        let steps = all.map(|&at| self.history.step(at));
        steps.clone().any(|step| !step.active.is_empty()) && steps.clone().any(|step| step.active != step.arrived)
    }

    /// The last execution of a branch by any warp.
    pub(crate) fn last_execution(&self, branch: &Branch) -> Option<At> {
        self.executions.iter().filter(|(key, _)| key.2 == branch.pc).filter_map(|(_, all)| all.last().copied()).max()
    }
}

impl History<'_> {
    /// The registers that choose which data a step moves: its addresses, a shuffle's lane, or the amount of a shift.
    pub(crate) fn address_cells(&self, at: At) -> Vec<Cell> {
        let operands = self.operands(at);
        let rows = match self.instruction(at).op.data_flow() {
            DataFlow::Exchange(Exchange::Shuffle(_)) => vec![operands.data[1]],
            DataFlow::Compute(&Compute { value_flow: ValueFlow::Bits(rows, _), .. }) => {
                operands.data.get(rows..).unwrap_or_default().to_vec()
            }
            _ => [operands.source, operands.address, operands.stride].concat(),
        };
        rows.into_iter().map(|version| at.cell(version)).collect()
    }

    /// The registers that mask a step: its guard, a select's condition, or the size of a copy.
    pub(crate) fn mask_cells(&self, at: At) -> Vec<Cell> {
        let operands = self.operands(at);
        let rows = match self.instruction(at).op.data_flow() {
            DataFlow::Compute(Compute { value_flow: ValueFlow::Select, .. }) => {
                &operands.data[operands.data.len() - 1..]
            }
            DataFlow::Copy(_) => operands.source_bytes,
            _ => &[],
        };
        let cells = rows.iter().map(|&version| at.cell(version)).chain(self.guard(at));
        cells.filter(|&cell| self.producer(cell).is_ok()).collect()
    }

    /// The steps that have computed these registers, the nearest first, and one for each instruction. Moves and the loads
    /// of arguments are left out, since compilers give them any line.
    pub(crate) fn makers(&self, cells: impl IntoIterator<Item = Cell>) -> Vec<At> {
        let mut queue: VecDeque<_> = cells.into_iter().collect();
        let mut visited = FxHashSet::default();
        let mut instructions = FxHashSet::default();
        let mut makers = Vec::new();
        while let Some(cell) = queue.pop_front().filter(|_| visited.len() < MAX_VISITED) {
            let Ok((at, output)) = self.producer(cell) else { continue };
            if !visited.insert((at.trace, at.step, output)) {
                continue;
            }
            if !self.is_active(at) {
                let version = self.output(at, output).version;
                queue.push_front(at.cell(self.trace(at.trace).versions[version as usize].previous));
                continue;
            }
            let op = &self.instruction(at).op;
            let loaded = self.loaded_byte(at, output, 0);
            match op {
                Op::Compute(Compute { value_flow: ValueFlow::Copy, .. }) => {
                    if let Some(&version) = self.inputs(at).get(output) {
                        queue.push_front(at.cell(version));
                    }
                    continue;
                }
                Op::Mma(_) | Op::Mbarrier(..) => continue,
                _ if loaded.is_some_and(|byte| byte.space == Space::Param) => continue,
                _ => queue.extend(self.inputs(at).iter().map(|&version| at.cell(version))),
            }
            let stored = loaded.and_then(|byte| self.written_byte(self.last_write(byte)?, byte.address));
            if let Some(Data::Register(cell, _)) = stored {
                queue.push_back(cell);
            }
            if instructions.insert(self.step(at).pc) {
                makers.push(at);
            }
        }
        makers
    }

    /// The steps that take the registers of these steps, directly or not, in order and one for each instruction.
    pub(crate) fn users(&self, is_source: impl Fn(At) -> bool) -> Vec<At> {
        let mut marked = FxHashSet::default();
        let mut instructions = FxHashSet::default();
        let mut users = Vec::new();
        for (at, step) in self.steps() {
            let is_user = self.inputs(at).iter().any(|&version| marked.contains(&(at.trace, version)));
            if is_user || is_source(at) {
                let outputs = 0..self.instruction(at).outputs.len();
                marked.extend(outputs.map(|output| (at.trace, self.output(at, output).version)));
                users.extend((is_user && instructions.insert(step.pc)).then_some(at));
            }
        }
        users
    }
}
