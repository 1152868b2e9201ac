//! List scheduling of a region, as `ptxas` might do it: the critical path goes first, as far as registers allow.
//!
//! The scheduler starts from a [baseline](super::baseline) order with low register pressure. An instruction may move
//! ahead of its place in that order if its results fit in the budgets of registers and of predicates at every
//! instruction that it overtakes.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::baseline::{Baseline, stays_last};
use super::live_ranges::LiveRanges;
use super::pressure::Pressure;
use super::{Kind, MachineOp, MemoryEffect, Pipe, Value};
use crate::gpu::Speeds;

/// How far an instruction may move ahead of its place in the baseline order.
const WINDOW: usize = 64;
/// The predicates of a thread.
const PREDICATES: i32 = 7;

/// The instructions that one depends on, each with the latency of the dependence in cycles.
pub(super) type Predecessors = SmallVec<[(usize, f32); 4]>;

/// A value whose live range ends within the region.
struct DyingValue {
    size: Pressure,
    /// The unscheduled instructions that read the value, in the baseline order.
    readers: SmallVec<[usize; 2]>,
}

struct Node {
    op: MachineOp,
    predecessors: Predecessors,
    /// The indices of the dying values that the instruction reads.
    dying_values: SmallVec<[usize; 4]>,
    /// The registers that the instruction's results occupy.
    allocates: Pressure,
    /// The registers that the instruction frees in the baseline order.
    frees: Pressure,
}

pub(super) struct DependenceGraph {
    /// The nodes, in the baseline order.
    nodes: Vec<Node>,
    dying_values: Vec<DyingValue>,
    at_entry: Pressure,
}

/// For each instruction, the earlier instructions that it depends on, with the latency of each dependence.
fn dependences(code: &[MachineOp], speeds: &Speeds) -> Vec<Predecessors> {
    let mut writers = FxHashMap::<Value, usize>::default();
    // For each state space, its last writer and its readers since.
    let mut memories = <[(Option<usize>, Vec<usize>); 3]>::default();
    let predecessors = |(index, op): (usize, &MachineOp)| {
        let producer = |value: Value| {
            let delay = if op.guard == Some(value) { speeds.guard } else { 0.0 };
            writers.get(&value).map(|&writer| (writer, code[writer].cost.latency + delay))
        };
        let mut predecessors: SmallVec<_> = op.sources().filter_map(producer).collect();
        for ((writer, readers), bit) in
            memories.iter_mut().zip([MemoryEffect::SHARED, MemoryEffect::GLOBAL, MemoryEffect::LOCAL])
        {
            if let Some(writer) = *writer
                && (op.effect.reads | op.effect.writes) & bit != 0
            {
                predecessors.push((writer, 1.0));
            }
            if op.effect.writes & bit != 0 {
                predecessors.extend(readers.drain(..).map(|reader| (reader, 1.0)));
                *writer = Some(index);
            } else if op.effect.reads & bit != 0 {
                readers.push(index);
            }
        }
        if op.kind != Kind::Rename {
            writers.extend(op.writes.iter().map(|&value| (value, index)));
        }
        predecessors
    };
    code.iter().enumerate().map(predecessors).collect()
}

impl DependenceGraph {
    /// Starts from the baseline order that takes the fewest registers.
    pub(super) fn new(code: &[MachineOp], region: usize, live_ranges: &LiveRanges, speeds: &Speeds) -> Self {
        let predecessors = dependences(code, speeds);
        let graph = |baseline: Baseline| {
            Self::in_order(code, &predecessors, &baseline.order(code, &predecessors), region, live_ranges)
        };
        let [first, others @ ..] = Baseline::ALL.map(graph);
        others.into_iter().fold(first, |best, next| std::cmp::min_by_key(best, next, Self::peak))
    }

    fn in_order(
        code: &[MachineOp],
        predecessors: &[Predecessors],
        order: &[usize],
        region: usize,
        live_ranges: &LiveRanges,
    ) -> Self {
        let mut position = vec![0; code.len()];
        for (new, &old) in order.iter().enumerate() {
            position[old] = new;
        }

        // A register that gets a new value in this region loses its old value at the last read.
        let renamed = code.iter().filter(|op| op.kind == Kind::Rename).flat_map(|op| &op.writes);
        let mut dying_index: FxHashMap<Value, Option<usize>> = renamed.map(|&home| (home, None)).collect();
        let mut graph = Self { nodes: Vec::new(), dying_values: Vec::new(), at_entry: live_ranges.at_entry(region) };
        for &old in order {
            let op = code[old].clone();
            let index = graph.nodes.len();
            let mut node = Node {
                predecessors: predecessors[old].clone(),
                dying_values: SmallVec::new(),
                allocates: Pressure::default(),
                frees: Pressure::default(),
                op,
            };
            for (needed, _) in &mut node.predecessors {
                *needed = position[*needed];
            }
            for value in node.op.sources().filter(|_| node.op.kind != Kind::Rename) {
                if !dying_index.contains_key(&value) && live_ranges.is_live_out(value, region) {
                    continue;
                }
                let dying = *dying_index.entry(value).or_default().get_or_insert(graph.dying_values.len());
                if dying == graph.dying_values.len() {
                    graph.dying_values.push(DyingValue { size: live_ranges.size(value), readers: SmallVec::new() });
                }
                if graph.dying_values[dying].readers.last() != Some(&index) {
                    graph.dying_values[dying].readers.push(index);
                    node.dying_values.push(dying);
                }
            }
            graph.nodes.push(node);
        }
        for value in code.iter().filter(|op| op.kind == Kind::Rename).flat_map(|op| &op.reads) {
            if let Some(dying) = *dying_index.entry(*value).or_default() {
                graph.dying_values[dying].size = Pressure::default();
            }
        }
        for node in graph.nodes.iter_mut().filter(|node| node.op.kind != Kind::Rename) {
            let is_used = |value: &&Value| dying_index.contains_key(*value) || live_ranges.is_live_out(**value, region);
            node.allocates = node.op.writes.iter().filter(is_used).map(|&value| live_ranges.size(value)).sum();
        }
        for DyingValue { size, readers } in &graph.dying_values {
            if let Some(&last) = readers.last() {
                graph.nodes[last].frees += *size;
            }
        }
        graph
    }

    /// The registers that the baseline order needs.
    pub(super) fn peak(&self) -> u32 {
        let pressure =
            |(live, peak): (i32, i32), node: &Node| (live + (node.allocates - node.frees).registers, peak.max(live));
        let (last, peak) = self.nodes.iter().fold((self.at_entry.registers, 0), pressure);
        peak.max(last).max(0) as u32
    }

    /// For each node, the length in cycles of the critical path from the node to the region's end.
    fn heights(&self) -> Vec<f32> {
        let mut heights = vec![0f32; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            heights[index] = heights[index].max(node.op.cost.latency);
            for &(needed, latency) in &node.predecessors {
                heights[needed] = heights[needed].max(heights[index] + latency);
            }
        }
        heights
    }

    /// The registers that a node would free if it were scheduled next.
    fn frees_now(&self, node: &Node) -> Pressure {
        let dying_values = node.dying_values.iter().map(|&dying| &self.dying_values[dying]);
        dying_values.filter(|dying| dying.readers.len() == 1).map(|dying| dying.size).sum()
    }

    /// Marks a node as scheduled, and returns the registers that it frees. A value that still has readers is freed by
    /// the last of them instead.
    fn mark_scheduled(&mut self, index: usize) -> Pressure {
        let freed = self.frees_now(&self.nodes[index]);
        for dying in std::mem::take(&mut self.nodes[index].dying_values) {
            let DyingValue { size, readers } = &mut self.dying_values[dying];
            let was_last = readers.last() == Some(&index);
            if let Ok(at) = readers.binary_search(&index) {
                readers.remove(at);
            }
            if was_last && let Some(&last) = readers.last() {
                self.nodes[last].frees += *size;
            }
        }
        freed
    }

    /// Returns the order of issue within a budget of registers, and the peak register pressure of that order.
    pub(super) fn schedule(mut self, speeds: &Speeds, budget: u32) -> (Vec<MachineOp>, u32) {
        let budget = Pressure { registers: budget as i32, predicates: PREDICATES };
        let heights = self.heights();
        let count = self.nodes.len();

        let movable = count - self.nodes.iter().rev().take_while(|node| stays_last(&node.op)).count();
        let mut successors = vec![SmallVec::<[(usize, f32); 2]>::new(); count];
        for (index, node) in self.nodes.iter().enumerate() {
            for &(needed, latency) in &node.predecessors {
                successors[needed].push((index, latency));
            }
        }
        // For each node: the number of its unscheduled predecessors, and the earliest start that the scheduled ones
        // allow.
        let mut readiness: Vec<_> = self.nodes.iter().map(|node| (node.predecessors.len(), 0f32)).collect();
        let mut queue = 0..movable;
        let mut window = Vec::new();
        let mut order = Vec::with_capacity(count);
        let mut now = 0f32;
        let mut free_at = [0f32; UNITS];
        let mut live = self.at_entry;
        let mut peak = self.at_entry;
        while order.len() < movable {
            window.extend(queue.by_ref().take(WINDOW - window.len()));
            // `pressure` and `highest` are the register pressure and its peak over the instructions that are overtaken.
            let mut pressure = live;
            let mut highest = live;
            // The earliest start wins, and among equal starts the longest critical path.
            let mut best_priority = (f32::MAX, 0.0);
            let mut best_position = 0;
            for (position, &index) in window.iter().enumerate() {
                let node = &self.nodes[index];
                if readiness[index].0 == 0 {
                    let start = now.max(readiness[index].1).max(unit(&node.op).map_or(0.0, |unit| free_at[unit]));
                    let fits = || position == 0 || (node.allocates - self.frees_now(node)).fits(budget - highest);
                    let priority = (start, -heights[index]);
                    if priority < best_priority && fits() {
                        best_priority = priority;
                        best_position = position;
                    }
                }
                pressure += node.allocates - node.frees;
                highest = highest.max(pressure);
            }
            let (start, _) = best_priority;
            let index = window.remove(best_position);
            live += self.nodes[index].allocates - self.mark_scheduled(index);
            let op = &self.nodes[index].op;
            if let Some(unit) = unit(op) {
                free_at[unit] = start + op.cost.interval;
            }
            let stalls_warp = matches!(op.kind, Kind::Routine(_) | Kind::Barrier { waits: true, .. });
            now = start + if stalls_warp { op.cost.latency.max(speeds.barrier) } else { op.cost.slots };
            peak = peak.max(live);
            for &(successor, latency) in &successors[index] {
                readiness[successor] = (readiness[successor].0 - 1, readiness[successor].1.max(start + latency));
            }
            order.push(index);
        }
        let code = order.into_iter().chain(movable..count).map(|index| self.nodes[index].op.clone()).collect();
        (code, peak.registers.max(0) as u32)
    }
}

/// The number of functional units: the arithmetic pipes and the queue to memory.
const UNITS: usize = Pipe::COUNT + 1;

fn unit(op: &MachineOp) -> Option<usize> {
    match op.kind {
        Kind::Compute(pipe) => Some(pipe as usize),
        kind if kind.is_queued() => Some(UNITS - 1),
        _ => None,
    }
}
