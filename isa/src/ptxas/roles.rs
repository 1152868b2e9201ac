//! Tells the loads that are meant to meet other threads' writes from those that read data: see [`Role`].
//!
//! ```text
//! while (!*flag) {}                 a flag: its value decides whether it is read again
//! if (*done) return;                a flag: the thread only branches on it
//! v[t] += v[t + 16];                data, although `v` is volatile
//! old = *p; atomicCAS(p, old, …)    an expected value
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::Flow;
use crate::ir::{Action, Body, Reg, Step};
use crate::op::{Access, Op, Order, Role};
use crate::scalar::Scalar;
use crate::types::Space;

/// The most steps that are visited for one function. The volatile loads that are left then count as flags.
const MAX_VISITS: usize = 1 << 22;

/// For each register, some of the steps that name it.
struct Index(Vec<(Reg, usize)>);

impl Index {
    fn new<I: Iterator<Item = Reg>>(body: &Body, registers: impl Fn(&Step) -> I) -> Self {
        let steps = body.steps.iter().enumerate();
        let mut pairs: Vec<_> = steps.flat_map(|(index, step)| registers(step).map(move |reg| (reg, index))).collect();
        pairs.sort_unstable();
        Self(pairs)
    }

    fn steps(&self, reg: Reg) -> impl Iterator<Item = usize> {
        let own = self.0[self.0.partition_point(|pair| pair.0 < reg)..].iter();
        own.take_while(move |pair| pair.0 == reg).map(|pair| pair.1)
    }
}

pub(super) fn assign_roles(body: &mut Body) {
    let roles: Vec<_> = flags(body).into_iter().map(|index| (index, Role::Flag)).collect();
    for (index, role) in roles.into_iter().chain(expected_values(body).into_iter().map(|it| (it, Role::Expected))) {
        if let Action::Op(Op::Load(access)) = &mut body.steps[index].action {
            access.role = role;
        }
    }
}

/// The loads whose bits become the expected value of a compare-and-swap.
fn expected_values(body: &Body) -> Vec<usize> {
    let expected = |step: &Step| match step.op() {
        Some(op @ Op::Atomic(_, atomic)) if atomic.compares() => op.operands(&step.inputs).data[0].reg(),
        _ => None,
    };
    let mut pending: Vec<Reg> = body.steps.iter().filter_map(expected).collect();
    if pending.is_empty() {
        return Vec::new();
    }
    let writers = Index::new(body, |step| step.outputs.clone().into_iter());
    let (mut seen, mut loads) = (FxHashSet::default(), Vec::new());
    while let Some(reg) = pending.pop() {
        for index in writers.steps(reg).filter(|&index| seen.insert(index)) {
            match &body.steps[index].action {
                Action::Scalar(Scalar::Move(_) | Scalar::Bits(..) | Scalar::Convert(_)) => {
                    pending.extend(body.steps[index].inputs.iter().filter_map(|input| input.reg()));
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
    /// The branches and exits that it decides.
    branches: Vec<usize>,
    /// Whether it reaches global memory or an address.
    is_data: bool,
}

struct Search<'a> {
    body: &'a Body,
    flow: Flow,
    joins: Vec<Option<usize>>,
    readers: Index,
    /// The loads that may read shared memory.
    shared_loads: Vec<(usize, &'a Access)>,
    /// For a basic block, those that run or not by the branch at its end.
    controlled: FxHashMap<usize, FxHashSet<usize>>,
    visits: usize,
}

fn strong_read(step: &Step) -> Option<Order> {
    match step.op() {
        Some(Op::Load(access) | Op::Atomic(access, _)) if !step.outputs.is_empty() => {
            Some(access.order).filter(|order| order.is_strong())
        }
        _ => None,
    }
}

/// The volatile loads that are flags.
fn flags(body: &Body) -> Vec<usize> {
    let is_volatile = |&index: &usize| strong_read(&body.steps[index]) == Some(Order::Volatile);
    let reads: Vec<_> = (0..body.steps.len()).filter(|&index| strong_read(&body.steps[index]).is_some()).collect();
    if !reads.iter().any(is_volatile) {
        return Vec::new();
    }
    let mut search = Search::new(body);
    let uses: Vec<Uses> = reads.iter().map(|&read| search.uses(read)).collect();
    let mut polls = Vec::new();
    for (&read, uses) in reads.iter().zip(&uses) {
        if search.decides_on(uses, &[read]) {
            polls.push(read);
        }
    }
    // A first look before the loop decides whether the loop's poll runs.
    let flags = reads.iter().zip(&uses).filter(|(_, uses)| !uses.is_data || search.decides_on(uses, &polls));
    flags.map(|(&read, _)| read).filter(is_volatile).collect()
}

impl<'a> Search<'a> {
    fn new(body: &'a Body) -> Self {
        let flow = Flow::of(body);
        let shared_load = |(index, step): (usize, &'a Step)| match step.op() {
            Some(Op::Load(access)) if matches!(access.address.space, Space::Shared | Space::Generic) => {
                Some((index, access))
            }
            _ => None,
        };
        let read = |step: &Step| {
            let inputs: Vec<_> = step.inputs.iter().filter_map(|input| input.reg()).collect();
            inputs.into_iter().chain(step.guard.map(|guard| guard.0))
        };
        Self {
            body,
            joins: flow.joins(body),
            flow,
            readers: Index::new(body, read),
            shared_loads: body.steps.iter().enumerate().filter_map(shared_load).collect(),
            controlled: FxHashMap::default(),
            visits: 0,
        }
    }

    /// Follows a value through registers and shared variables.
    fn uses(&mut self, load: usize) -> Uses {
        let (mut uses, mut seen, mut pending) = (Uses::default(), FxHashSet::default(), vec![load]);
        while let Some(writer) = pending.pop().filter(|_| self.visits < MAX_VISITS) {
            let outputs = self.body.steps[writer].outputs.iter().filter(|&&reg| seen.insert(reg));
            for (reg, index) in outputs.flat_map(|&reg| self.readers.steps(reg).map(move |index| (reg, index))) {
                let step = &self.body.steps[index];
                let position = step.inputs.iter().position(|input| input.reg() == Some(reg));
                self.visits += 1;
                match (&step.action, position) {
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
                            pending.extend(self.shared_loads.iter().filter(|it| may_read(it.1)).map(|it| it.0));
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

    /// Whether any of the branches decides if one of these steps runs.
    fn decides_on(&mut self, uses: &Uses, steps: &[usize]) -> bool {
        uses.branches.iter().any(|&branch| {
            let (flow, block) = (&self.flow, self.flow.block_of[branch]);
            if self.visits >= MAX_VISITS {
                return true;
            }
            let controlled = self.controlled.entry(block).or_insert_with(|| {
                let (mut reached, mut pending) = (FxHashSet::default(), vec![block]);
                while let Some(from) = pending.pop() {
                    let next = flow.blocks[from].successors.iter().filter(|&&to| Some(to) != self.joins[block]);
                    pending.extend(next.filter(|&&to| reached.insert(to)));
                }
                self.visits += reached.len();
                reached
            });
            self.visits += steps.len();
            steps.iter().any(|&step| controlled.contains(&flow.block_of[step]))
        })
    }
}
