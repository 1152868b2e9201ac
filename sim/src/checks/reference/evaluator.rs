//! Works an element out again after a change to its computation, visiting only the nodes that the change reaches.

use crate::history::{Computation, NodeId};

const STALE: u8 = 1;
const EDITED: u8 = 2;

pub(super) struct Evaluator<'a> {
    graph: &'a Computation,
    values: Vec<f64>,
    /// Each node's place in the order, and the places of the nodes that take it.
    places: Vec<u32>,
    first_users: Vec<u32>,
    users: Vec<u32>,
    /// For each place: whether an operand has changed, and whether the node is edited.
    flags: Vec<u8>,
    changed: Vec<NodeId>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(graph: &'a Computation) -> Self {
        let count = graph.nodes.len();
        let mut places = vec![0; count];
        let mut first_users = vec![0; count + 1];
        for (place, &id) in (0..).zip(&graph.order) {
            places[id as usize] = place;
            graph.operands(id).iter().for_each(|&operand| first_users[operand as usize] += 1);
        }
        for id in 1..=count {
            first_users[id] += first_users[id - 1];
        }
        let mut users = vec![0; first_users[count] as usize];
        for (place, &id) in (0..).zip(&graph.order) {
            for &operand in graph.operands(id) {
                first_users[operand as usize] -= 1;
                users[first_users[operand as usize] as usize] = place;
            }
        }
        let values = graph.nodes.iter().map(|node| node.value).collect();
        Self { graph, values, places, first_users, users, flags: vec![0; count], changed: Vec::new() }
    }

    /// The element's value if `edit` gives those of these nodes, from the values so far. The others keep their rounding
    /// errors. `work` counts the operands that are visited.
    pub(super) fn evaluate(&mut self, nodes: &[NodeId], work: &mut u64, edit: impl Fn(NodeId, &[f64]) -> f64) -> f64 {
        let graph = self.graph;
        nodes.iter().for_each(|&id| self.flags[self.places[id as usize] as usize] = EDITED);
        let mut place = 0;
        while let Some(skipped) = self.flags[place..].iter().position(|&flag| flag != 0) {
            place += skipped;
            let id = graph.order[place];
            let operands = graph.operands(id);
            let value = match std::mem::take(&mut self.flags[place]) {
                STALE => {
                    graph[id].exact(|position| self.values[operands[position] as usize]) + graph.rounding_error(id)
                }
                _ => edit(id, &self.values),
            };
            *work += 8 + 2 * operands.len() as u64;
            if value != graph[id].value {
                self.values[id as usize] = value;
                self.changed.push(id);
                for &user in
                    &self.users[self.first_users[id as usize] as usize..self.first_users[id as usize + 1] as usize]
                {
                    self.flags[user as usize] |= STALE;
                }
            }
        }
        *work += self.flags.len() as u64 / 4;
        let result = self.values[0];
        self.changed.drain(..).for_each(|id| self.values[id as usize] = graph[id].value);
        result
    }
}
