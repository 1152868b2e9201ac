//! Graphs and their executable copies. A launch issues each node as a command that waits for its dependencies and for
//! nothing else, so nodes are checked for races as the commands of streams are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::discriminant;
use std::sync::Arc;

use super::clock::{CommandId, VectorClock};
use super::work::Order;
use super::{Caller, Context, Work, streams};
use crate::codes::{INVALID_VALUE, Result};

/// Graphs, nodes and executable graphs take their handles from one count.
const FIRST_HANDLE: u64 = 0x6000_0000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Edge {
    /// The node that is depended on.
    pub(crate) from: u64,
    /// Whether the dependent kernel may start early, as in a dependent launch.
    pub(crate) is_programmatic: bool,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) work: Work,
    pub(crate) edges: Vec<Edge>,
    pub(crate) is_enabled: bool,
    /// The node that this one is a clone of.
    pub(crate) original: Option<u64>,
}

#[derive(Clone, Default)]
pub(crate) struct Graph {
    /// The nodes by their handles, and so in the order in which they were added.
    pub(crate) nodes: BTreeMap<u64, Node>,
}

struct Executable {
    /// Executable graphs are numbered from 1.
    number: u64,
    /// Its nodes keep the handles that they have in the graph that it was made from.
    graph: Arc<Graph>,
    /// `cudaGraphInstantiateFlagAutoFreeOnLaunch`
    frees_on_launch: bool,
    /// The end of the last launch, which the next one waits for.
    last_launch: VectorClock,
}

#[derive(Default)]
pub(crate) struct Graphs {
    graphs: HashMap<u64, Graph>,
    /// The graph of each node.
    owners: HashMap<u64, u64>,
    executables: HashMap<u64, Executable>,
    handles: u64,
    instantiations: u64,
}

/// Why `cudaGraphExecUpdate` fails, as its `cudaGraphExecUpdateResult`.
#[derive(Clone, Copy)]
pub(crate) enum UpdateFailure {
    TopologyChanged = 2,
    NodeTypeChanged = 3,
}

impl Graph {
    /// The nodes with each after its dependencies, and otherwise in the order in which they were added. It is `None` if
    /// there is a cycle.
    fn order(&self) -> Option<Vec<u64>> {
        let mut dependents = HashMap::<u64, Vec<u64>>::new();
        let mut missing = HashMap::new();
        for (&handle, node) in &self.nodes {
            missing.insert(handle, node.edges.len());
            for edge in &node.edges {
                dependents.entry(edge.from).or_default().push(handle);
            }
        }
        let mut ready: BTreeSet<u64> =
            missing.iter().filter(|(_, count)| **count == 0).map(|(&handle, _)| handle).collect();
        let mut order = Vec::new();
        while let Some(handle) = ready.pop_first() {
            order.push(handle);
            for &dependent in dependents.get(&handle).into_iter().flatten() {
                if *missing.entry(dependent).and_modify(|count| *count -= 1).or_default() == 0 {
                    ready.insert(dependent);
                }
            }
        }
        (order.len() == self.nodes.len()).then_some(order)
    }

    /// These nodes, and all that they depend on.
    pub(super) fn with_ancestors(&self, mut nodes: Vec<u64>) -> BTreeSet<u64> {
        let mut all = BTreeSet::new();
        while let Some(handle) = nodes.pop() {
            if let Some(node) = self.nodes.get(&handle).filter(|_| all.insert(handle)) {
                nodes.extend(node.edges.iter().map(|edge| edge.from));
            }
        }
        all
    }

    /// For each node, the positions of its dependencies.
    fn topology(&self) -> Vec<Vec<usize>> {
        let handles: Vec<_> = self.nodes.keys().collect();
        let position = |edge: &Edge| handles.partition_point(|&&handle| handle < edge.from);
        self.nodes.values().map(|node| node.edges.iter().map(position).collect()).collect()
    }
}

impl Graphs {
    fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        FIRST_HANDLE + self.handles
    }

    pub(crate) fn create(&mut self) -> u64 {
        let handle = self.new_handle();
        self.graphs.insert(handle, Graph::default());
        handle
    }

    pub(crate) fn get(&self, graph: u64) -> Result<&Graph> {
        Ok(self.graphs.get(&graph).ok_or(INVALID_VALUE)?)
    }

    pub(crate) fn owner(&self, node: u64) -> Result<u64> {
        Ok(*self.owners.get(&node).ok_or(INVALID_VALUE)?)
    }

    /// A node of a graph, or its copy in an executable graph.
    pub(crate) fn node_in(&mut self, executable: Option<u64>, node: u64) -> Result<&mut Node> {
        let graph = match executable {
            Some(executable) => {
                self.executables.get_mut(&executable).map(|executable| Arc::make_mut(&mut executable.graph))
            }
            None => self.graphs.get_mut(&self.owner(node)?),
        };
        Ok(graph.and_then(|graph| graph.nodes.get_mut(&node)).ok_or(INVALID_VALUE)?)
    }

    pub(crate) fn add_node(&mut self, graph: u64, edges: Vec<Edge>, work: Work) -> Result<u64> {
        let handle = self.new_handle();
        let nodes = &mut self.graphs.get_mut(&graph).ok_or(INVALID_VALUE)?.nodes;
        if !edges.iter().all(|edge| nodes.contains_key(&edge.from)) {
            return Err(INVALID_VALUE.into());
        }
        nodes.insert(handle, Node { work, edges, is_enabled: true, original: None });
        self.owners.insert(handle, graph);
        Ok(handle)
    }

    pub(crate) fn remove_node(&mut self, node: u64) -> Result {
        let graph = self.owners.remove(&node).and_then(|graph| self.graphs.get_mut(&graph)).ok_or(INVALID_VALUE)?;
        graph.nodes.remove(&node);
        for other in graph.nodes.values_mut() {
            other.edges.retain(|edge| edge.from != node);
        }
        Ok(())
    }

    /// Adds an edge to a node, or removes it. It is an error if there is nothing to do.
    pub(crate) fn set_edge(&mut self, to: u64, edge: Edge, exists: bool) -> Result {
        let is_valid = to != edge.from && self.owner(to)? == self.owner(edge.from)?;
        let edges = &mut self.node_in(None, to)?.edges;
        match edges.iter().position(|known| known.from == edge.from) {
            None if exists && is_valid => edges.push(edge),
            Some(position) if !exists => _ = edges.remove(position),
            _ => return Err(INVALID_VALUE.into()),
        }
        Ok(())
    }

    pub(crate) fn clone_graph(&mut self, original: u64) -> Result<u64> {
        let nodes = self.get(original)?.nodes.clone();
        let graph = self.create();
        let handles: HashMap<u64, u64> = nodes.keys().map(|&old| (old, self.new_handle())).collect();
        let clone = |(old, node): (u64, Node)| {
            let edges = node.edges.iter().map(|&edge| Edge { from: handles[&edge.from], ..edge }).collect();
            (handles[&old], Node { edges, original: Some(old), ..node })
        };
        self.graphs.insert(graph, Graph { nodes: nodes.into_iter().map(clone).collect() });
        self.owners.extend(handles.values().map(|&node| (node, graph)));
        Ok(graph)
    }

    /// A copy of a graph as it is now, if it has no cycle.
    pub(crate) fn snapshot(&self, graph: u64) -> Result<Arc<Graph>> {
        let graph = self.get(graph)?;
        Ok(graph.order().map(|_| Arc::new(graph.clone())).ok_or(INVALID_VALUE)?)
    }

    pub(crate) fn instantiate(&mut self, graph: u64, frees_on_launch: bool) -> Result<u64> {
        let graph = self.snapshot(graph)?;
        let handle = self.new_handle();
        self.instantiations += 1;
        let number = self.instantiations;
        self.executables
            .insert(handle, Executable { number, graph, frees_on_launch, last_launch: VectorClock::default() });
        Ok(handle)
    }

    /// Implements `cudaGraphExecUpdate`. Nodes are paired in the order in which they were added.
    pub(crate) fn update(&mut self, executable: u64, graph: u64) -> Result<Option<UpdateFailure>> {
        let new = self.graphs.get(&graph).ok_or(INVALID_VALUE)?;
        let old = Arc::make_mut(&mut self.executables.get_mut(&executable).ok_or(INVALID_VALUE)?.graph);
        if old.topology() != new.topology() {
            return Ok(Some(UpdateFailure::TopologyChanged));
        }
        if old
            .nodes
            .values()
            .zip(new.nodes.values())
            .any(|(old, new)| discriminant(&old.work) != discriminant(&new.work))
        {
            return Ok(Some(UpdateFailure::NodeTypeChanged));
        }
        for (old, new) in old.nodes.values_mut().zip(new.nodes.values()) {
            old.work = new.work.clone();
        }
        Ok(None)
    }
}

impl Context {
    pub(crate) fn destroy_graph(&mut self, graph: u64) -> Result {
        for (node, _) in self.graphs.graphs.remove(&graph).ok_or(INVALID_VALUE)?.nodes {
            self.graphs.owners.remove(&node);
        }
        self.remove_orphans();
        Ok(())
    }

    pub(crate) fn destroy_executable(&mut self, executable: u64) -> Result {
        let number = self.graphs.executables.remove(&executable).ok_or(INVALID_VALUE)?.number;
        self.streams.remove_lanes(number);
        self.remove_orphans();
        Ok(())
    }
}

impl Caller<'_> {
    /// Implements `cudaGraphLaunch`.
    pub(crate) fn launch_graph(&mut self, handle: u64, stream: u64) -> Result {
        let is_capturing = self.is_capturing(stream)?;
        let executable = self.graphs.executables.get(&handle).ok_or(INVALID_VALUE)?;
        let graph = executable.graph.clone();
        if is_capturing {
            return self.capture(stream, Work::Graph(graph));
        }
        // An allocation that the last launch has left must have been freed since.
        let is_left = |node: &Node| matches!(&node.work, Work::Allocate(address) if self.memory.is_alive(**address));
        if !executable.frees_on_launch && self.queue.is_empty() && graph.nodes.values().any(is_left) {
            return Err(INVALID_VALUE.into());
        }
        let lane = streams::first_lane(executable.number);
        let start =
            self.issue(stream, Order { after: executable.last_launch.clone(), ..Order::default() }, Work::Nothing)?;
        let after = self.issue_graph(lane, start, &graph)?;
        let end = self.issue(stream, Order { after, ..Order::default() }, Work::Nothing)?;
        self.graphs.executables.entry(handle).and_modify(|executable| executable.last_launch = end);
        Ok(())
    }

    /// Issues the nodes in the lanes beside `lane`, and returns the clock of their end.
    pub(super) fn issue_graph(&mut self, lane: u64, start: VectorClock, graph: &Graph) -> Result<VectorClock> {
        // For each node, the clock of its end, and its command if it is a kernel.
        let mut issued = HashMap::<u64, (VectorClock, Option<CommandId>)>::new();
        let mut end = start.clone();
        for handle in graph.order().ok_or(INVALID_VALUE)? {
            let node = &graph.nodes[&handle];
            let mut order = Order { after: start.clone(), overlapped: Vec::new() };
            for edge in &node.edges {
                let (clock, kernel) = &issued[&edge.from];
                order.after.join(clock);
                let is_awaited = |kernel| {
                    node.edges.iter().any(|other| !other.is_programmatic && issued[&other.from].0.contains(kernel))
                };
                order.overlapped.extend(kernel.filter(|&kernel| edge.is_programmatic && !is_awaited(kernel)));
            }
            let lane = self.streams.free_lane(lane, &order.after);
            let work = if node.is_enabled { node.work.clone() } else { Work::Nothing };
            let is_kernel = matches!(work, Work::Kernel(_));
            let clock = self.issue(lane, order, work)?;
            end.join(&clock);
            issued.insert(handle, (clock, self.streams.last_kernel(lane).filter(|_| is_kernel)));
        }
        Ok(end)
    }
}
