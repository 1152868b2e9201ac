//! The state of one process's runtime, and the loop that serves it.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::net::UnixStream;

use lanescope_sim::Device;

use crate::codes::{Code, Result, SUCCESS, Stop};
use crate::kernels::Registry;
use crate::program::{Call, Program};
use crate::protocol::Verb;
use crate::{Allocation, Host, Refusal};

pub(crate) struct Runtime<'a> {
    pub(crate) host: &'a dyn Host,
    pub(crate) program: Program,
    pub(crate) device: Device,
    pub(crate) registry: Registry,
    pub(crate) allocations: BTreeMap<u64, Allocation>,
    /// How many there have been.
    pub(crate) allocated: u64,
    /// For each event, when it was recorded.
    pub(crate) events: Vec<Option<f64>>,
    pub(crate) streams: u64,
    /// The milliseconds of all launches so far.
    pub(crate) clock: f64,
    /// What a kernel's fault makes every later call return.
    pub(crate) fault: Option<Code>,
    /// By `cudaLimit`.
    pub(crate) limits: HashMap<u32, u64>,
    threads: HashMap<u64, Thread>,
    /// Those that the program has.
    texts: HashMap<&'static str, u64>,
}

#[derive(Default)]
struct Thread {
    error: Option<Code>,
    /// What stands between `<<<` and `>>>`.
    configurations: Vec<[u64; 6]>,
}

/// Answers one process until it ends, or has to be ended.
pub fn serve(stream: UnixStream, host: &dyn Host) -> std::result::Result<(), Refusal> {
    let mut runtime = Runtime {
        host,
        program: Program(stream),
        device: Device::with_limits(host.gpu(), host.limits()),
        registry: Registry::default(),
        allocations: BTreeMap::new(),
        allocated: 0,
        events: Vec::new(),
        streams: 0,
        clock: 0.0,
        fault: None,
        limits: [(0, 1 << 10), (1, 1 << 20), (2, 8 << 20)].into(),
        threads: HashMap::new(),
        texts: HashMap::new(),
    };
    loop {
        let answered = runtime.program.next_call().and_then(|call| runtime.answer(&call));
        match answered.and_then(|result| runtime.program.order(Verb::Return, &[result])) {
            Ok(()) => {}
            Err(Stop::Refused(refusal)) => {
                _ = runtime.program.order(Verb::Exit, &[2]);
                return Err(refusal);
            }
            Err(_) => return Ok(()),
        }
    }
}

impl Runtime<'_> {
    /// The calls that work after a fault too. [`Self::call`] has the others.
    fn answer(&mut self, call: &Call) -> Result<u64> {
        let name = ["_ptsz", "_ptds", "_v2"].iter().fold(&call.name[..], |name, suffix| name.trim_end_matches(suffix));
        let (thread, [a, b, c, d, e, f, ..]) = (self.threads.entry(call.thread).or_default(), call.arguments);
        let outcome = match name {
            "cudaGetLastError" => return Ok(thread.error.take().or(self.fault).unwrap_or(SUCCESS).0.into()),
            "cudaPeekAtLastError" => return Ok(thread.error.or(self.fault).unwrap_or(SUCCESS).0.into()),
            "cudaGetErrorName" => return self.text(Code::of(a as u32).1),
            "cudaGetErrorString" => return self.text(Code::of(a as u32).2),
            "__cudaRegisterFatBinary" => return self.register_binary(a),
            "__cudaRegisterFunction" | "__cudaRegisterVar" => self.register_symbol(a, b, d),
            "__cudaRegisterFatBinaryEnd" | "__cudaUnregisterFatBinary" => Ok(()),
            "__cudaPushCallConfiguration" => {
                thread.configurations.push([a, b, c, d, e, f]);
                Ok(())
            }
            "__cudaPopCallConfiguration" => {
                let words = thread.configurations.pop().unwrap_or_default().map(u64::to_ne_bytes);
                let parts = [(a, 0, 12), (b, 16, 12), (c, 32, 8), (d, 40, 8)];
                parts
                    .into_iter()
                    .try_for_each(|(to, from, bytes)| self.program.write(to, &words.as_flattened()[from..][..bytes]))
            }
            // A kernel's handle is the address of its stub.
            "__cudaGetKernel" | "cudaGetKernel" => self.program.put_word(a, b),
            "cudaDeviceReset" | "cudaThreadExit" => {
                (self.fault, thread.error) = (None, None);
                self.registry.unload();
                self.allocations
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .try_for_each(|address| self.free(address))
            }
            _ => self.fault.map_or_else(|| self.call(name, call), |fault| Err(fault.into())),
        };
        match outcome {
            Err(Stop::Code(code)) => Ok(self.threads.entry(call.thread).or_default().error.insert(code).0.into()),
            other => other.map(|()| 0),
        }
    }

    fn text(&mut self, text: &'static str) -> Result<u64> {
        let address = self.texts.get(text).copied().map_or_else(|| self.program.keep(text), Ok)?;
        Ok(*self.texts.entry(text).or_insert(address))
    }
}
