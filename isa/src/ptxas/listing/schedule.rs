//! Orders a region's instructions as `ptxas` might: what others wait longest for comes first, as far as registers allow.
//!
//! It starts from a *frugal* order, in which loads and addresses come as late as they can. An instruction may then jump
//! the queue if its results fit beside everything that it overtakes.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lifetimes::Lifetimes;
use super::{Effect, Kind, MachineOp, Pipe, Value};
use crate::gpu::Speeds;

/// How many instructions a load may overtake, and with it what it needs.
const WINDOW: usize = 384;
/// The same for other instructions that take long.
const SLOW_WINDOW: usize = 48;
/// The same for plain arithmetic, which `ptxas` leaves close to the order of the PTX.
const NEAR_WINDOW: usize = 8;

/// A value that gives its registers back within the region.
struct Tenant {
    size: i32,
    /// The instructions that read it and are still to come, in the frugal order.
    readers: SmallVec<[usize; 2]>,
}

struct Node {
    op: MachineOp,
    /// Earlier nodes, each with the cycles that it has to be ahead.
    needs: SmallVec<[(usize, f32); 4]>,
    tenants: SmallVec<[usize; 4]>,
    /// The registers of its results.
    takes: i32,
    /// Those that it gives back in the frugal order.
    frees: i32,
}

pub(super) struct Graph {
    /// The nodes, in the frugal order.
    nodes: Vec<Node>,
    tenants: Vec<Tenant>,
    at_entry: i32,
}

/// For each instruction, the earlier ones that have to stay ahead.
fn dependences(code: &[MachineOp]) -> Vec<SmallVec<[(usize, f32); 4]>> {
    let (mut writers, mut memories) =
        (FxHashMap::<Value, usize>::default(), <[(Option<usize>, Vec<usize>); 3]>::default());
    let needs = |(index, op): (usize, &MachineOp)| {
        let producers = op.sources().filter_map(|value| writers.get(&value));
        let mut needs: SmallVec<_> = producers.map(|&writer| (writer, code[writer].cost.latency)).collect();
        for ((writer, readers), bit) in memories.iter_mut().zip([Effect::SHARED, Effect::GLOBAL, Effect::LOCAL]) {
            needs
                .extend(writer.filter(|_| (op.effect.reads | op.effect.writes) & bit != 0).map(|writer| (writer, 1.0)));
            if op.effect.writes & bit != 0 {
                needs.extend(readers.drain(..).map(|reader| (reader, 1.0)));
                *writer = Some(index);
            } else if op.effect.reads & bit != 0 {
                readers.push(index);
            }
        }
        writers.extend(op.writes.iter().filter(|_| op.kind != Kind::Rename).map(|&value| (value, index)));
        needs
    };
    code.iter().enumerate().map(needs).collect()
}

/// Whether the instruction waits in the frugal order until something needs it.
fn is_lazy(op: &MachineOp) -> bool {
    let is_integer =
        matches!(op.kind, Kind::Either | Kind::Compute(Pipe::Multiply | Pipe::Logic)) && op.reads.len() <= 2;
    op.effect.writes == 0 && (is_integer || matches!(op.kind, Kind::Load | Kind::Register | Kind::Parameter(_)))
}

/// Whether the instruction stays at the end of its region.
fn is_late(op: &MachineOp) -> bool {
    matches!(op.kind, Kind::Rename | Kind::Branch | Kind::Call)
}

fn frugal_order(code: &[MachineOp], needs: &[SmallVec<[(usize, f32); 4]>]) -> Vec<usize> {
    let all = || 0..code.len();
    let roots = all().filter(|&index| !is_lazy(&code[index]) && !is_late(&code[index]));
    let (mut order, mut is_placed) = (Vec::with_capacity(code.len()), vec![false; code.len()]);
    for root in roots.chain(all().filter(|&index| !is_late(&code[index]))).chain(all()) {
        let mut path = vec![(root, 0)];
        while let Some((index, next)) = path.pop().filter(|_| !is_placed[root]) {
            match needs[index].get(next) {
                Some(&(needed, _)) => {
                    path.extend([(index, next + 1), (needed, 0)].into_iter().filter(|it| !is_placed[it.0]))
                }
                None => {
                    is_placed[index] = true;
                    order.push(index);
                }
            }
        }
    }
    order
}

impl Graph {
    pub(super) fn new(code: Vec<MachineOp>, region: usize, lifetimes: &Lifetimes) -> Self {
        let needs = dependences(&code);
        let order = frugal_order(&code, &needs);
        let mut position = vec![0; code.len()];
        order.iter().enumerate().for_each(|(new, &old)| position[old] = new);

        // A register that gets a new value here loses its old one at the last read.
        let renamed = code.iter().filter(|op| op.kind == Kind::Rename).flat_map(|op| &op.writes);
        let mut tenant_of: FxHashMap<Value, Option<usize>> = renamed.map(|&home| (home, None)).collect();
        let mut graph = Self { nodes: Vec::new(), tenants: Vec::new(), at_entry: lifetimes.at_entry(region) };
        for &old in &order {
            let (op, index) = (code[old].clone(), graph.nodes.len());
            let mut node = Node { needs: needs[old].clone(), tenants: SmallVec::new(), takes: 0, frees: 0, op };
            node.needs.iter_mut().for_each(|need| need.0 = position[need.0]);
            for value in node.op.sources().filter(|_| node.op.kind != Kind::Rename) {
                if !tenant_of.contains_key(&value) && lifetimes.outlives(value, region) {
                    continue;
                }
                let tenant = *tenant_of.entry(value).or_default().get_or_insert(graph.tenants.len());
                if tenant == graph.tenants.len() {
                    graph.tenants.push(Tenant { size: lifetimes.size(value), readers: SmallVec::new() });
                }
                if graph.tenants[tenant].readers.last() != Some(&index) {
                    graph.tenants[tenant].readers.push(index);
                    node.tenants.push(tenant);
                }
            }
            graph.nodes.push(node);
        }
        for value in code.iter().filter(|op| op.kind == Kind::Rename).flat_map(|op| &op.reads) {
            tenant_of.entry(*value).or_default().iter().for_each(|&tenant| graph.tenants[tenant].size = 0);
        }
        for op in code.iter().filter(|op| op.kind == Kind::Rename) {
            let is_unread = |home: &&Value| tenant_of[*home].is_none() && lifetimes.enters(**home, region);
            graph.at_entry -= op.writes.iter().filter(is_unread).map(|&home| lifetimes.size(home)).sum::<i32>();
        }
        for node in graph.nodes.iter_mut().filter(|node| node.op.kind != Kind::Rename) {
            let is_used = |value: &&Value| tenant_of.contains_key(*value) || lifetimes.outlives(**value, region);
            node.takes = node.op.writes.iter().filter(is_used).map(|&value| lifetimes.size(value)).sum();
        }
        for Tenant { size, readers } in &graph.tenants {
            readers.last().into_iter().for_each(|&last| graph.nodes[last].frees += size);
        }
        graph
    }

    /// The registers that the frugal order needs.
    pub(super) fn peak(&self) -> u32 {
        let level = |(live, peak): (i32, i32), node: &Node| (live + node.takes - node.frees, peak.max(live));
        let (last, peak) = self.nodes.iter().fold((self.at_entry, 0), level);
        peak.max(last).max(0) as u32
    }

    /// For each node, the longest chain from it to the end.
    fn heights(&self) -> Vec<f32> {
        let mut heights = vec![0f32; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            heights[index] = heights[index].max(node.op.cost.latency);
            node.needs
                .iter()
                .for_each(|&(needed, ahead)| heights[needed] = heights[needed].max(heights[index] + ahead));
        }
        heights
    }

    /// For each node, its window.
    fn reaches(&self) -> Vec<usize> {
        let mut reaches = vec![NEAR_WINDOW; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            reaches[index] = reaches[index].max(match node.op.kind {
                Kind::Load | Kind::Register | Kind::Parameter(_) => WINDOW,
                Kind::Compute(Pipe::Tensor | Pipe::Special) | Kind::Shuffle => SLOW_WINDOW,
                _ => NEAR_WINDOW,
            });
            for &(needed, _) in &node.needs {
                if reaches[index] == WINDOW && !self.nodes[needed].op.kind.is_queued() {
                    reaches[needed] = WINDOW;
                }
            }
        }
        reaches
    }

    /// What a node would give back if it came next.
    fn frees_now(&self, node: &Node) -> i32 {
        let tenants = node.tenants.iter().map(|&tenant| &self.tenants[tenant]);
        tenants.filter(|tenant| tenant.readers.len() == 1).map(|tenant| tenant.size).sum()
    }

    /// Gives the registers that the node really frees. Those that others still need are now for them to free.
    fn retire(&mut self, index: usize) -> i32 {
        let freed = self.frees_now(&self.nodes[index]);
        for tenant in std::mem::take(&mut self.nodes[index].tenants) {
            let Tenant { size, readers } = &mut self.tenants[tenant];
            let was_last = readers.last() == Some(&index);
            readers.binary_search(&index).into_iter().for_each(|at| _ = readers.remove(at));
            readers.last().filter(|_| was_last).into_iter().for_each(|&last| self.nodes[last].frees += *size);
        }
        freed
    }

    /// The order of issue within a budget of registers, and the most that it uses.
    pub(super) fn schedule(mut self, speeds: &Speeds, budget: u32) -> (Vec<MachineOp>, u32) {
        let (heights, reaches, count) = (self.heights(), self.reaches(), self.nodes.len());

        let body = count - self.nodes.iter().rev().take_while(|node| is_late(&node.op)).count();
        let mut followers = vec![SmallVec::<[(usize, f32); 2]>::new(); count];
        for (index, node) in self.nodes.iter().enumerate() {
            node.needs.iter().for_each(|&(needed, ahead)| followers[needed].push((index, ahead)));
        }
        // For each node: how many it still waits for, and when those that have gone let it start.
        let mut waits: Vec<_> = self.nodes.iter().map(|node| (node.needs.len(), 0f32)).collect();
        let (mut queue, mut window, mut order) = (0..body, Vec::new(), Vec::with_capacity(count));
        let (mut now, mut free_at, mut live, mut peak) = (0f32, [0f32; UNITS], self.at_entry, self.at_entry);
        while order.len() < body {
            window.extend(queue.by_ref().take(WINDOW - window.len()));
            let (mut level, mut highest, mut best) = (live, live, (f32::MAX, 0.0, 0));
            for (position, &index) in window.iter().enumerate() {
                let node = &self.nodes[index];
                if waits[index].0 == 0 && position < reaches[index] {
                    let start = now.max(waits[index].1).max(unit(&node.op).map_or(0.0, |unit| free_at[unit]));
                    let fits =
                        || position == 0 || node.takes - self.frees_now(node) <= (budget as i32 - highest).max(0);
                    if (start, -heights[index]) < (best.0, best.1) && fits() {
                        best = (start, -heights[index], position);
                    }
                }
                level += node.takes - node.frees;
                highest = highest.max(level);
            }
            let (start, index) = (best.0, window.remove(best.2));
            live += self.nodes[index].takes - self.retire(index);
            let op = &self.nodes[index].op;
            unit(op).into_iter().for_each(|unit| free_at[unit] = start + op.cost.interval);
            let holds = matches!(op.kind, Kind::Routine(_) | Kind::Barrier { waits: true, .. });
            (now, peak) =
                (start + if holds { op.cost.latency.max(speeds.barrier) } else { op.cost.slots }, peak.max(live));
            for &(follower, ahead) in &followers[index] {
                waits[follower] = (waits[follower].0 - 1, waits[follower].1.max(start + ahead));
            }
            order.push(index);
        }
        (order.into_iter().chain(body..count).map(|index| self.nodes[index].op.clone()).collect(), peak.max(0) as u32)
    }
}

/// The pipes, and the way to memory.
const UNITS: usize = Pipe::Double as usize + 2;

fn unit(op: &MachineOp) -> Option<usize> {
    match op.kind {
        Kind::Compute(pipe) => Some(pipe as usize),
        kind if kind.is_queued() => Some(UNITS - 1),
        _ => None,
    }
}
