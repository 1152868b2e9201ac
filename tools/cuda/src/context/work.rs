//! What a program can put into a stream or into a graph.

use std::sync::Arc;

use super::clock::{CommandId, VectorClock};
use super::graphs::Graph;
use super::launch::KernelLaunch;
use super::queue::Task;
use super::{Caller, Gemm, Transfer};
use crate::codes::Result;

#[derive(Clone)]
pub(crate) enum Work {
    Kernel(Arc<KernelLaunch>),
    Transfer(Box<Transfer>),
    Gemm(Arc<Gemm>),
    /// A function of the program, and its three arguments.
    HostFunction([u64; 4]),
    /// Begins the life of the allocation at that address. A graph's allocation is kept while a node refers to it.
    Allocate(Arc<u64>),
    Free(u64),
    /// Records the event with that handle.
    Record(u64),
    /// Waits for the event with that handle.
    Wait(u64),
    Graph(Arc<Graph>),
    Nothing,
}

/// How a command is ordered, beyond its place in a stream.
#[derive(Clone, Default)]
pub(super) struct Order {
    /// The commands that it waits for.
    pub(super) after: VectorClock,
    /// The kernels that a dependent launch may overlap until it executes `griddepcontrol.wait`.
    pub(super) overlapped: Vec<CommandId>,
}

impl From<Transfer> for Work {
    fn from(transfer: Transfer) -> Self {
        Self::Transfer(Box::new(transfer))
    }
}

impl Work {
    pub(super) fn is_dependent_launch(&self) -> bool {
        matches!(self, Self::Kernel(kernel) if kernel.config.is_dependent)
    }
}

impl Caller<'_> {
    /// Adds work to a stream, or to the graph that the stream is captured into.
    pub(crate) fn enqueue(&mut self, stream: u64, work: Work) -> Result {
        if self.is_capturing(stream)? {
            return self.capture(stream, work);
        }
        let overlapped = self.streams.last_kernel(stream).filter(|_| work.is_dependent_launch());
        self.issue(stream, Order { overlapped: overlapped.into_iter().collect(), ..Order::default() }, work).map(drop)
    }

    /// Makes commands of the work, and returns the clock of its end.
    pub(super) fn issue(&mut self, stream: u64, mut order: Order, work: Work) -> Result<VectorClock> {
        let task = match work {
            Work::Kernel(kernel) => Task::Kernel(kernel),
            Work::Transfer(transfer) => return self.issue_transfer(stream, order, *transfer),
            Work::Gemm(gemm) => Task::new(move |context, command| context.multiply(command, &gemm)),
            Work::HostFunction(call) => return self.add_host_function(stream, order, call),
            Work::Allocate(address) => Task::new(move |context, command| context.begin_life(command, *address)),
            Work::Free(address) => Task::new(move |context, command| context.end_life(command, address)),
            Work::Record(event) => return self.issue_record(stream, order, event),
            Work::Wait(event) => {
                order.after.join(&self.before_event(event)?);
                Task::new(|_, _| {})
            }
            Work::Graph(graph) => return self.issue_graph(stream, order.after, &graph),
            Work::Nothing => Task::new(|_, _| {}),
        };
        self.submit(stream, order, task)
    }
}
