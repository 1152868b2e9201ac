//! Stream capture, which turns the work of streams into a graph. The rules are those of the programming guide, under
//! "Creating a Graph Using Stream Capture".

use std::collections::HashMap;

use super::{Caller, Context, Edge, LEGACY, Work};
use crate::Notification;
use crate::codes::{self, CallError, ErrorCode, Result};

/// The values of `cudaStreamCaptureMode`.
const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

/// The nodes of a graph that the next node of a stream depends on.
#[derive(Clone)]
pub(crate) struct Frontier {
    pub(crate) graph: u64,
    pub(crate) nodes: Vec<u64>,
}

struct Capture {
    /// The stream and the thread that began it.
    origin: u64,
    thread: u64,
    mode: u32,
    is_invalidated: bool,
}

#[derive(Default)]
pub(super) struct Captures {
    /// The captures that have not ended, by their graphs.
    active: HashMap<u64, Capture>,
    /// The streams that take part in one.
    frontiers: HashMap<u64, Frontier>,
    /// What threads have set with `cudaThreadExchangeStreamCaptureMode`.
    thread_modes: HashMap<u64, u32>,
}

impl Captures {
    pub(super) fn frontier(&self, stream: u64) -> Option<&Frontier> {
        self.frontiers.get(&stream)
    }
}

impl Context {
    /// Fails a call that a capture does not allow, and that capture with it.
    fn invalidate(&mut self, graph: u64, code: ErrorCode) -> CallError {
        self.captures.active.entry(graph).and_modify(|capture| capture.is_invalidated = true);
        self.frontend.notify(Notification::Warning(format!("a call has broken a stream capture: {}", code.string())));
        code.into()
    }

    /// A stream's `cudaStreamCaptureStatus`, and its frontier if it is being captured.
    pub(crate) fn capture_status(&self, stream: u64) -> (u32, Option<Frontier>) {
        let frontier = self.captures.frontier(stream).cloned();
        let capture = frontier.as_ref().and_then(|frontier| self.captures.active.get(&frontier.graph));
        (capture.map_or(0, |capture| 1 + u32::from(capture.is_invalidated)), frontier)
    }

    /// Whether work for a stream goes into a graph. The legacy stream cannot be used while a stream that it would wait
    /// for is being captured.
    pub(super) fn is_capturing(&mut self, stream: u64) -> Result<bool> {
        let blocking =
            self.captures.frontiers.iter().find(|(other, _)| stream == LEGACY && self.streams.is_blocking(**other));
        if let Some((_, frontier)) = blocking {
            return Err(self.invalidate(frontier.graph, codes::CAPTURE_IMPLICIT));
        }
        match self.capture_status(stream).0 {
            2 => Err(codes::CAPTURE_INVALIDATED.into()),
            status => Ok(status == 1),
        }
    }

    /// Fails if the host is about to wait for a stream that is being captured. `None` stands for all streams.
    pub(crate) fn forbid_wait_in_capture(&mut self, stream: Option<u64>) -> Result {
        let captured = self.captures.frontiers.iter().find(|(other, _)| stream.is_none_or(|stream| stream == **other));
        match captured.map(|(_, frontier)| frontier.graph) {
            Some(graph) => Err(self.invalidate(graph, codes::CAPTURE_UNSUPPORTED)),
            None => Ok(()),
        }
    }

    pub(super) fn capture(&mut self, stream: u64, work: Work) -> Result {
        let frontier = self.captures.frontiers.get_mut(&stream).ok_or(codes::ILLEGAL_STATE)?;
        let edge = |&from: &u64| Edge { from, is_programmatic: work.is_dependent_launch() };
        let edges = frontier.nodes.iter().map(edge).collect();
        frontier.nodes = vec![self.graphs.add_node(frontier.graph, edges, work)?];
        Ok(())
    }

    /// Lets a stream depend on more nodes. One that is not being captured joins their capture.
    pub(crate) fn join_capture(&mut self, stream: u64, Frontier { graph, nodes }: Frontier) -> Result {
        if !self.captures.active.contains_key(&graph) {
            return Err(codes::INVALID_VALUE.into());
        }
        if stream == LEGACY {
            return Err(self.invalidate(graph, codes::CAPTURE_IMPLICIT));
        }
        let frontier = self.captures.frontiers.entry(stream).or_insert(Frontier { graph, nodes: Vec::new() });
        if frontier.graph != graph {
            return Err(self.invalidate(graph, codes::CAPTURE_MERGE));
        }
        frontier.nodes.extend(nodes);
        frontier.nodes.sort_unstable();
        frontier.nodes.dedup();
        Ok(())
    }

    /// Implements `cudaStreamUpdateCaptureDependencies`.
    pub(crate) fn update_frontier(&mut self, stream: u64, nodes: Vec<u64>, replaces: bool) -> Result {
        let frontier = self.captures.frontiers.get_mut(&stream).ok_or(codes::ILLEGAL_STATE)?;
        frontier.nodes.retain(|_| !replaces);
        let graph = frontier.graph;
        self.join_capture(stream, Frontier { graph, nodes })
    }

    /// A graph cannot depend on work outside it, so that work must be over.
    pub(super) fn wait_from_capture(&mut self, stream: u64, event: u64) -> Result {
        let work = self.before_event(event)?;
        match self.captures.frontier(stream).filter(|_| !self.streams.host_clock.includes(&work)) {
            Some(frontier) => Err(self.invalidate(frontier.graph, codes::CAPTURE_ISOLATION)),
            None => Ok(()),
        }
    }

    /// Implements `cudaStreamEndCapture`, and returns the graph.
    pub(crate) fn end_capture(&mut self, stream: u64) -> Result<u64> {
        let Frontier { graph, nodes } = self.captures.frontier(stream).ok_or(codes::ILLEGAL_STATE)?.clone();
        if self.captures.active.get(&graph).is_none_or(|capture| capture.origin != stream) {
            return Err(codes::CAPTURE_UNMATCHED.into());
        }
        let is_invalidated = self.captures.active.remove(&graph).is_some_and(|capture| capture.is_invalidated);
        let others: Vec<_> = self.captures.frontiers.extract_if(|_, frontier| frontier.graph == graph).collect();
        let joined = self.graphs.get(graph)?.with_ancestors(nodes);
        let is_joined = others.iter().flat_map(|(_, frontier)| &frontier.nodes).all(|node| joined.contains(node));
        if is_joined && !is_invalidated {
            return Ok(graph);
        }
        self.destroy_graph(graph)?;
        Err(if is_invalidated { codes::CAPTURE_INVALIDATED } else { codes::CAPTURE_UNJOINED }.into())
    }
}

impl Caller<'_> {
    /// Implements `cudaStreamBeginCapture`. Without a graph, it makes a new one.
    pub(crate) fn begin_capture(&mut self, stream: u64, mode: u32, graph: Option<u64>) -> Result {
        match stream {
            LEGACY => return Err(codes::CAPTURE_UNSUPPORTED.into()),
            _ if self.captures.frontier(stream).is_some() => return Err(codes::ILLEGAL_STATE.into()),
            _ if mode > RELAXED => return Err(codes::INVALID_VALUE.into()),
            _ => {}
        }
        let graph = graph.unwrap_or_else(|| self.graphs.create());
        self.graphs.get(graph)?;
        let capture = Capture { origin: stream, thread: self.thread, mode, is_invalidated: false };
        self.captures.active.insert(graph, capture);
        self.join_capture(stream, Frontier { graph, nodes: Vec::new() })
    }

    pub(crate) fn exchange_capture_mode(&mut self, mode: u32) -> u32 {
        let thread = self.thread;
        self.captures.thread_modes.insert(thread, mode).unwrap_or(GLOBAL)
    }

    /// Fails a call such as `cudaMalloc` during a capture, since a launch of the graph would not repeat it.
    pub(crate) fn forbid_unsafe_call_in_capture(&mut self) -> Result {
        let own_mode = self.captures.thread_modes.get(&self.thread).copied().unwrap_or(GLOBAL);
        let forbids = |capture: &Capture| {
            if capture.thread == self.thread {
                capture.mode != RELAXED && own_mode != RELAXED
            } else {
                capture.mode == GLOBAL && own_mode == GLOBAL
            }
        };
        match self.captures.active.iter().find(|(_, capture)| forbids(capture)) {
            Some((&graph, _)) => Err(self.invalidate(graph, codes::CAPTURE_UNSUPPORTED)),
            None => Ok(()),
        }
    }
}
