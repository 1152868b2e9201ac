//! Kernel launches: their validation, the thread that runs them, and how long a kernel may wait for the host.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use lanescope_sim::{
    Argument, Error, HardwareMap, Kernel, Kind, Launch, Rejection, Report, Waiting, decode_hardware_tensor_map,
    encode_tensor_map, short_name,
};

use super::clock::CommandId;
use super::history::Operation;
use super::memory::AllocationId;
use super::modules::LoadedModule;
use super::queue::Command;
use super::{Caller, Context, Description, Process, Work};
use crate::codes::{self, CallError, ErrorCode, Result, refuse};
use crate::{KernelName, LaunchRequest, Notification, Refusal};

/// The stack of a main thread, since demangling and parsing recurse.
const STACK_BYTES: usize = 8 << 20;
/// How long a stuck kernel sleeps before it polls memory again.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a kernel may wait when all of the program's threads are blocked on the device.
const TIMEOUT_ALL_THREADS_BLOCKED: Duration = Duration::from_millis(100);
/// How long a kernel may wait for another command when some of the program's threads are blocked on the device.
const TIMEOUT_SOME_THREADS_BLOCKED: Duration = Duration::from_secs(2);
/// How long a kernel may wait for a host thread that is still running.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The execution configuration of a launch, as between `<<<` and `>>>`.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaunchConfig {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) shared: u64,
    pub(crate) is_cooperative: bool,
    /// Whether the kernel may start before the one in front of it has ended.
    pub(crate) is_dependent: bool,
}

/// Where the program has put the arguments of a launch.
#[derive(Clone, Copy)]
pub(crate) enum LaunchArguments {
    /// The address of an array with a pointer to each argument.
    Pointers(u64),
    /// The address of a buffer that is laid out as the kernel's parameters are.
    Packed(u64),
}

#[derive(Clone)]
pub(crate) struct KernelLaunch {
    pub(crate) function: u64,
    pub(crate) config: LaunchConfig,
    loaded: Arc<LoadedModule>,
    launch: Launch,
    description: Description,
    /// The allocations that the arguments point into.
    allocations: Vec<AllocationId>,
}

impl KernelLaunch {
    /// Changes the attributes of a graph's node.
    pub(crate) fn configure(&mut self, change: impl FnOnce(&mut LaunchConfig)) {
        change(&mut self.config);
        self.launch.cluster = self.config.cluster.or(self.launch.cluster);
        self.launch.cooperative = Some(self.config.is_cooperative);
    }

    pub(crate) fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        argument_bytes(&self.launch)
    }
}

fn argument_bytes(launch: &Launch) -> impl Iterator<Item = &[u8]> {
    launch.arguments.iter().map(|argument| if let Argument::Bytes(bytes) = argument { &bytes[..] } else { &[] })
}

/// Each aligned word of the arguments, with the number of its argument. Any of them may be a pointer.
fn argument_words(launch: &Launch) -> impl Iterator<Item = (usize, u64)> {
    let words = |(number, bytes): (usize, &[u8])| {
        bytes.as_chunks().0.iter().map(|&word| (number, u64::from_ne_bytes(word))).collect::<Vec<_>>()
    };
    (1..).zip(argument_bytes(launch)).flat_map(words)
}

/// The sticky error that CUDA returns after a kernel has ended with this report.
fn fault(report: &Report) -> Option<ErrorCode> {
    let code = report.findings.iter().find_map(|finding| match finding.kind {
        Kind::OutOfBounds => Some(codes::ILLEGAL_ADDRESS),
        Kind::Misaligned => Some(codes::MISALIGNED),
        Kind::IllegalInstruction => Some(codes::ILLEGAL_INSTRUCTION),
        Kind::Assertion => Some(codes::ASSERTION),
        _ => None,
    });
    (!report.complete).then_some(code.unwrap_or(codes::LAUNCH_FAILURE))
}

impl Context {
    fn reject(&self, ptx: Arc<str>, launch: &Launch, reason: Rejection, why: &str) -> CallError {
        let report = Report::rejected(self.frontend.gpu(), launch, &self.frontend.options(), reason, why);
        self.frontend.notify(Notification::Rejected(ptx, Box::new(report)));
        CallError::Code(match reason {
            Rejection::Extents => codes::INVALID_CONFIGURATION,
            Rejection::Cluster => codes::INVALID_CLUSTER_SIZE,
            Rejection::Registers => codes::OUT_OF_RESOURCES,
            Rejection::CooperativeGrid => codes::COOPERATIVE_TOO_LARGE,
            Rejection::NoKernelImage => codes::NO_KERNEL_IMAGE,
            _ => codes::INVALID_VALUE,
        })
    }

    /// Whether a kernel that has been waiting since `start` should go on.
    fn may_wait(&self, Waiting { is_stuck, on_host, idle_epochs, .. }: Waiting, start: Instant) -> bool {
        let queue = &self.queue;
        let idle = queue.last_change.map_or(start, |change| change.max(start)).elapsed();
        let threads = || fs::read_dir(format!("/proc/{}/task", self.pid)).map_or(usize::MAX, Iterator::count);
        match queue.blocked_threads {
            _ if queue.has_process_ended => false,
            0 => idle < TIMEOUT,
            // The kernel is making progress, so the usual limits apply.
            _ if !is_stuck && idle_epochs == 0 => false,
            _ if idle < TIMEOUT_ALL_THREADS_BLOCKED => true,
            blocked if blocked >= threads() => false,
            _ => idle < if on_host { TIMEOUT } else { TIMEOUT_SOME_THREADS_BLOCKED },
        }
    }
}

impl Caller<'_> {
    fn read_arguments(&self, kernel: &Kernel, arguments: LaunchArguments) -> Result<Vec<Argument>> {
        let addresses = match arguments {
            LaunchArguments::Pointers(array) => self.list(array, kernel.parameters.len() as u64)?,
            LaunchArguments::Packed(buffer) => {
                kernel.parameters.iter().map(|it| buffer.wrapping_add(it.offset)).collect()
            }
        };
        let parameters = kernel.parameters.iter().zip(addresses);
        parameters.map(|(parameter, address)| self.read(address, parameter.bytes).map(Argument::Bytes)).collect()
    }

    /// CuTe DSL encodes its tensor maps itself, as the hardware has them. They get the simulator's encoding here.
    fn recode_tensor_maps(&self, kernel: &Kernel, ptx: &str, arguments: &mut [Argument]) -> Result<()> {
        for (parameter, argument) in
            kernel.parameters.iter().zip(arguments).filter(|(parameter, _)| parameter.align >= 64)
        {
            let Argument::Bytes(bytes) = argument else { continue };
            let Ok(encoded) = <&mut [u8; _]>::try_from(&mut bytes[..]) else { continue };
            let is_map_of = |address| self.memory.at(address).is_some() && ptx.contains(".bulk.tensor");
            match decode_hardware_tensor_map(encoded) {
                HardwareMap::Tiled(map) if is_map_of(map.address) => {
                    *encoded = encode_tensor_map(&map).unwrap_or(*encoded)
                }
                HardwareMap::Unknown(address) if is_map_of(address) => {
                    return refuse(format!(
                        "`{}` is a tensor map in the hardware's encoding, with a mode that is not implemented there: im2col, \
                         padded elements, or a swizzle of large chunks",
                        parameter.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads the arguments of a launch, and checks that a GPU would take it.
    pub(crate) fn kernel_work(
        &mut self,
        function: u64,
        config: LaunchConfig,
        arguments: LaunchArguments,
    ) -> Result<Work> {
        let mut launch = Launch::new(config.grid, config.block, Vec::new());
        launch.kernel = Some(self.registry.name(function).ok_or(codes::INVALID_FUNCTION)?.into());
        launch.cluster = config.cluster.or(self.registry.clusters(function).required());
        launch.shared = config.shared.try_into().unwrap_or(u32::MAX);
        launch.cooperative = Some(config.is_cooperative);
        let (loaded, kernel) = match self.kernel(function) {
            Err(CallError::Code(codes::NO_KERNEL_IMAGE)) => {
                let why = format!(
                    "the program has no code that {} can run; `--arch` picks the GPU",
                    self.frontend.gpu().arch
                );
                return Err(self.reject("".into(), &launch, Rejection::NoKernelImage, &why));
            }
            other => other?,
        };
        launch.arguments = self.read_arguments(&kernel, arguments)?;
        self.recode_tensor_maps(&kernel, &loaded.ptx, &mut launch.arguments)?;
        match self.device.check(&loaded.module, &launch, &self.frontend.options()) {
            Err(Error::Rejected(reason, why)) => return Err(self.reject(loaded.ptx.clone(), &launch, reason, &why)),
            other => other.map_err(|error| loaded.refusal(error))?,
        }
        if config.shared > 0 && config.shared > self.max_dynamic_shared(function)?.into() {
            let why = format!("{} bytes of dynamic shared memory need `cudaFuncSetAttribute`", config.shared);
            return Err(self.reject(loaded.ptx.clone(), &launch, Rejection::SharedMemory, &why));
        }
        let blocks = launch.cluster.or(kernel.required_cluster).map_or(1, |cluster| cluster.iter().product());
        if blocks > self.registry.clusters(function).max_blocks(self.frontend.gpu()) {
            let why = format!("a cluster of {blocks} blocks needs `cudaFuncAttributeNonPortableClusterSizeAllowed`");
            return Err(self.reject(loaded.ptx.clone(), &launch, Rejection::Cluster, &why));
        }
        if let Some(binary) = loaded.binary.filter(|&binary| binary != loaded.target) {
            let target = loaded.target;
            let message = format!("the machine code for sm_{binary}, in whose place the PTX for sm_{target} has run");
            self.leave_unchecked("machine-code", message);
        }
        if let Some((_, name, ..)) = argument_words(&launch).find_map(|(_, word)| self.registry.constant_at(word)) {
            return refuse(format!(
                "a kernel is given the address of `{name}` in constant memory; let it name the variable"
            ));
        }
        let description = self.describe_launch()?;
        let pointers: Vec<_> = argument_words(&launch).filter(|&(_, word)| self.memory.at(word).is_some()).collect();
        self.apply_description(&description, &pointers, &mut launch);
        let allocations = pointers.iter().filter_map(|&(_, pointer)| self.allocation_id(pointer)).collect();
        Ok(Work::Kernel(Arc::new(KernelLaunch { function, config, loaded, launch, description, allocations })))
    }
}

impl Process {
    pub(super) fn start_kernel(self: &Arc<Self>, context: &mut Context, command: Command, kernel: Arc<KernelLaunch>) {
        let process = self.clone();
        let id = command.id;
        let run = move || {
            let result = catch_unwind(AssertUnwindSafe(|| process.run_kernel(&command, &kernel)));
            let result =
                result.unwrap_or_else(|_| Err(Refusal::Message("the simulator has failed, which is a bug".into())));
            process.end_kernel(&mut process.context.lock(), id, result.err());
        };
        context.queue.is_busy = true;
        if let Err(error) = thread::Builder::new().stack_size(STACK_BYTES).spawn(run) {
            let refusal = Refusal::Message(format!("cannot start a thread: {error}"));
            self.end_kernel(context, id, Some(refusal));
        }
    }

    fn end_kernel(self: &Arc<Self>, context: &mut Context, id: CommandId, refusal: Option<Refusal>) {
        context.flush_mirrors();
        if refusal.is_some() {
            context.fault = Some(codes::LAUNCH_FAILURE);
            context.refusal = refusal;
        }
        context.queue.is_busy = false;
        self.finish(context, id);
        self.start_ready(context);
    }

    /// Lets the host and other commands run, and returns whether the kernel should go on waiting.
    fn stall(self: &Arc<Self>, waiting: Waiting, start: Instant) -> bool {
        let mut context = self.context.lock();
        context.flush_mirrors();
        context.queue.is_busy = false;
        self.start_ready(&mut context);
        self.changed.notify_all();
        let pause = if waiting.is_stuck { POLL_INTERVAL } else { Duration::ZERO };
        parking_lot::MutexGuard::unlocked_fair(&mut context, || thread::sleep(pause));
        self.changed.wait_while(&mut context, |context| context.queue.is_busy);
        context.queue.is_busy = true;
        context.may_wait(waiting, start)
    }

    fn run_kernel(
        self: &Arc<Self>,
        command: &Command,
        KernelLaunch { loaded, launch, description, allocations, .. }: &KernelLaunch,
    ) -> std::result::Result<(), Refusal> {
        let (frontend, mut device, named, freed) = {
            let mut context = self.context.lock();
            let freed: Vec<_> = allocations.iter().filter(|it| context.memory.is_freed(it)).cloned().collect();
            (context.frontend.clone(), context.device.share(), context.memory.named(), freed)
        };
        let mut launch = launch.clone();
        if !freed.is_empty() {
            // The shapes would be those of memory that is gone.
            launch.views.clear();
            launch.tensors.clear();
        }
        let start = Instant::now();
        let has_stalled = AtomicBool::new(false);
        let last_write = parking_lot::Mutex::new(start);
        let is_last_poll = AtomicBool::new(false);
        let waiting = |waiting: Waiting| {
            if !has_stalled.swap(true, Relaxed) || waiting.idle_epochs == 0 {
                *last_write.lock() = Instant::now();
            }
            let may_wait = self.stall(waiting, *last_write.lock());
            // A host thread may have written just before it ended, so the kernel polls once more.
            !is_last_poll.swap(!may_wait, Relaxed) || may_wait
        };
        let name = KernelName { ptx: loaded.ptx.clone(), name: launch.kernel.clone().unwrap_or_default() };
        let LoadedModule { module, ptx, .. } = &**loaded;
        let cancelled = &self.cancelled;
        let request = LaunchRequest {
            device: &mut device,
            module,
            ptx,
            launch,
            description,
            named: &named,
            waiting: &waiting,
            cancelled,
        };
        let result = frontend.launch(request);
        drop(device);
        let mut context = self.context.lock();
        let report = match result {
            Err(Refusal::Simulator(_, Error::Cancelled)) => {
                let message = format!("a launch of `{}` that was cut short", short_name(&name.name));
                context.leave_unchecked("unfinished", message);
                context.fault = Some(codes::LAUNCH_FAILURE);
                return Ok(());
            }
            other => other?,
        };
        let measured = start.elapsed().as_secs_f64() * 1e3;
        context.time += report.timing.as_ref().map_or(measured, |timing| timing.microseconds / 1e3);
        context.fault = context.fault.or(fault(&report));
        context.output += &report.output;
        if !report.output.is_empty() {
            frontend.notify(Notification::ResultsRead);
        }
        let operation = Operation::Kernel { name, has_stalled: has_stalled.into_inner(), freed };
        context.check_and_record(command, operation, report.footprint.unwrap_or_default(), Some(loaded));
        Ok(())
    }
}
