//! One process's device, with its modules, memory and streams. It knows nothing of how a call's arguments are passed.

mod capture;
mod clock;
mod copies;
mod gemm;
mod graphs;
mod guards;
mod history;
mod host_memory;
mod images;
mod launch;
mod memory;
mod modules;
mod pools;
mod queue;
mod rows;
mod streams;
mod tensors;
mod work;

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lanescope_sim::{Detail, Device, Finding, Gap, Severity};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) use self::copies::{MemcpyKind, Transfer};
pub(crate) use self::gemm::{Activation, Batches, Factor, Gemm, Matrix, Summed};
pub(crate) use self::graphs::Edge;
pub(crate) use self::launch::{LaunchArguments, LaunchConfig};
pub(crate) use self::memory::MemoryKind;
pub(crate) use self::modules::{Registry, Source};
pub(crate) use self::pools::DEFAULT_POOL;
pub(crate) use self::rows::Rows;
pub(crate) use self::streams::{LEGACY, PER_THREAD};
pub use self::tensors::Description;
pub(crate) use self::work::Work;
use crate::codes::{CallError, ErrorCode, Result};
use crate::program::Program;
use crate::{Frontend, Notification, Refusal};

/// What the threads that serve one process share.
pub(crate) struct Process {
    pub(crate) context: Mutex<Context>,
    /// This is signalled whenever a command ends or stalls.
    changed: Condvar,
    /// Whether the process has ended while a kernel was running for it.
    cancelled: AtomicBool,
}

pub(crate) struct Context {
    pub(crate) frontend: Arc<dyn Frontend>,
    pid: i32,
    device: Device,
    pub(crate) registry: Registry,
    memory: memory::Memory,
    pub(crate) pools: pools::Pools,
    pub(crate) tensors: tensors::Tensors,
    streams: streams::Streams,
    captures: capture::Captures,
    pub(crate) graphs: graphs::Graphs,
    queue: queue::Queue,
    history: history::AccessHistory,
    guards: guards::Guards,
    /// The milliseconds of all commands so far.
    time: f64,
    /// What kernels have printed since the last call.
    output: String,
    /// The sticky error that every call returns after a kernel has faulted.
    pub(crate) fault: Option<ErrorCode>,
    /// Why a command could not be carried out.
    refusal: Option<Refusal>,
    /// The limits, by `cudaLimit`.
    pub(crate) limits: HashMap<u32, u64>,
}

/// A process's context for the duration of one call. It is locked except while the call waits.
pub(crate) struct Caller<'a> {
    process: &'a Arc<Process>,
    context: MutexGuard<'a, Context>,
    pub(crate) program: &'a Program,
    /// The ID of the thread that makes the call.
    thread: u64,
}

impl Process {
    pub(crate) fn new(frontend: Arc<dyn Frontend>, pid: i32) -> Self {
        let context = Context {
            device: Device::with_limits(frontend.gpu(), frontend.limits()),
            frontend,
            pid,
            registry: Registry::default(),
            memory: Default::default(),
            pools: Default::default(),
            tensors: Default::default(),
            streams: Default::default(),
            captures: Default::default(),
            graphs: Default::default(),
            queue: Default::default(),
            history: Default::default(),
            guards: Default::default(),
            time: 0.0,
            output: String::new(),
            fault: None,
            refusal: None,
            // A thread's stack, the buffer of `printf`, and the heap of `malloc`.
            limits: [(0, 1 << 10), (1, 1 << 20), (2, 8 << 20)].into(),
        };
        Self { context: Mutex::new(context), changed: Condvar::new(), cancelled: AtomicBool::new(false) }
    }

    pub(crate) fn enter<'a>(self: &'a Arc<Self>, program: &'a Program, thread: u64) -> Caller<'a> {
        Caller { process: self, context: self.context.lock(), program, thread }
    }
}

impl Context {
    fn checks_hazards(&self) -> bool {
        self.frontend.options().checks.hazards
    }

    /// Reports a finding that has no place in a kernel.
    fn report(&self, detail: Detail, severity: Severity) {
        let mut finding = Finding::new(detail, Vec::new());
        finding.severity = severity;
        self.frontend.notify(Notification::Finding(Box::new(finding), None));
    }

    fn leave_unchecked(&self, reason: &'static str, message: String) {
        self.frontend.notify(Notification::Unchecked(Gap::Other { reason, message }));
    }
}

impl Caller<'_> {
    /// Ends the call: it delivers a pending refusal, page protections and the kernels' output to the program.
    pub(crate) fn finish(&mut self) -> Result {
        if let Some(refusal) = self.refusal.take() {
            return Err(CallError::Refused(refusal));
        }
        self.protect_pages()?;
        match std::mem::take(&mut self.output) {
            output if output.is_empty() => Ok(()),
            output => self.program.print(&output),
        }
    }

    /// Implements `cudaDeviceReset`.
    pub(crate) fn reset(&mut self) -> Result {
        self.synchronize_device()?;
        self.fault = None;
        self.graphs = Default::default();
        self.free_all()?;
        self.registry.unload();
        self.device = Device::with_limits(self.frontend.gpu(), self.frontend.limits());
        Ok(())
    }
}

impl Deref for Caller<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl DerefMut for Caller<'_> {
    fn deref_mut(&mut self) -> &mut Context {
        &mut self.context
    }
}
