//! What the Python package asks of the command's code. Options are flags, so that both say the same when they refuse.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use lanescope_layout::calc::{Answer, Calculator, Value};
use lanescope_scenarios::Design;
use lanescope_sim::{Argument, Error, Launch};
use serde::Deserialize;

use crate::files::{Pending, Ptx};
use crate::flags::Flags;
use crate::launch_file::Buffer;
use crate::prepared::{Origin, Prepared};
use crate::run::RunFlags;
use crate::tensor::DType;
use crate::{Failure, layout, nvcc};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Options {
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Job {
    File(PathBuf),
    Gemm(BTreeMap<String, String>),
    FlashAttention(BTreeMap<String, String>),
    Launch(Box<Direct>),
}

/// A launch on memory of the caller's.
#[derive(Deserialize)]
struct Direct {
    code: Code,
    kernel: Option<String>,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    registers: Option<u32>,
    intents: Vec<String>,
    /// Of the allocations.
    names: Vec<String>,
    arguments: Vec<Given>,
    views: Vec<View>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Code {
    Text { path: String, text: String },
    File { path: PathBuf, flags: Vec<String> },
}

/// An allocation's index, and an offset in it.
#[derive(Clone, Copy, Deserialize)]
struct Place(usize, u64);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Given {
    Address(Place),
    Integer(i128),
    /// The bits of an f64, since JSON has no infinity.
    Float(u64),
    Bytes(Vec<u8>),
}

#[derive(Deserialize)]
struct View {
    name: String,
    place: Place,
    dtype: DType,
    shape: Vec<u64>,
}

/// What a run leaves.
pub struct Outcome {
    /// The report.
    pub json: String,
    /// The same as the command prints it.
    pub text: String,
    /// The memory of a launch, in the order in which it was given.
    pub memory: Vec<Vec<u8>>,
}

fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

fn message(failure: Failure) -> String {
    let text = plain(&failure.text());
    text.strip_prefix("error: ").unwrap_or(&text).trim_end().into()
}

impl Direct {
    fn prepare(self, memory: Vec<Vec<u8>>, machine: &Flags) -> Result<Prepared, Failure> {
        let mut ptx = match self.code {
            Code::Text { path, text } => Ptx { path, text },
            Code::File { path, flags } if nvcc::is_source(&path) => {
                nvcc::compile("".as_ref(), &path, &flags, &[], machine.gpu())?
            }
            Code::File { path, .. } => Ptx::read(&path, machine.limits())?,
        };
        let mut device = machine.device();
        let module = ptx.load(&mut device, machine.limits(), self.kernel.as_deref())?;
        let allocate = |(name, data): (&String, Vec<u8>)| {
            let address = device.allocate(name, data.len() as u64)?;
            device.write(address, &data)?;
            Ok(Buffer { address, ..Buffer::on_host(name, DType::U8, vec![data.len() as u64]) })
        };
        let buffers = self
            .names
            .iter()
            .zip(memory)
            .map(allocate)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| ptx.explain(error))?;
        let address = |Place(index, offset)| buffers.get(index).map_or(0, |buffer| buffer.address + offset);
        let argument = |given| match given {
            Given::Address(place) => Argument::Address(address(place)),
            Given::Integer(n) => Argument::Integer(n),
            Given::Float(bits) => Argument::Float(f64::from_bits(bits)),
            Given::Bytes(bytes) => Argument::Bytes(bytes),
        };
        let tensor = |View { name, place, dtype, shape }| {
            Buffer { address: address(place), ..Buffer::on_host(&name, dtype, shape) }.view()
        };
        let mut launch = Launch::new(self.grid, self.block, self.arguments.into_iter().map(argument).collect());
        (launch.kernel, launch.shared, launch.registers) = (self.kernel, self.shared, self.registers);
        (launch.intents, launch.tensors) = (self.intents, self.views.into_iter().map(tensor).collect());
        Ok(Prepared { ptx, device, buffers, origin: Origin::Host(module, launch) })
    }
}

impl Job {
    fn prepare(self, memory: Vec<Vec<u8>>, machine: &Flags) -> Result<Prepared, Failure> {
        let (design, settings) = match self {
            Self::File(path) => return Prepared::from_file(&path, machine),
            Self::Launch(direct) => return direct.prepare(memory, machine),
            Self::Gemm(settings) => (Design::gemm(), settings),
            Self::FlashAttention(settings) => (Design::flash_attention(), settings),
        };
        let design = settings.iter().try_fold(design, |design, (name, value)| design.with(name, value))?;
        Prepared::from_scenario(design.build()?, machine.device())
    }
}

/// Runs a job, which is JSON, with the flags of `run`. It stops soon after `cancelled` is set.
pub fn run(job: &str, flags: &[String], memory: Vec<Vec<u8>>, cancelled: Arc<AtomicBool>) -> Result<Outcome, String> {
    let refused =
        |error: clap::Error| Failure::Rendered(error.to_string().split("\n\n").next().unwrap_or_default().into());
    let work = || {
        let Options { mut flags } = Options::try_parse_from(flags).map_err(refused)?;
        flags.machine.cancelled = Some(cancelled.clone());
        flags.try_outputs()?;
        let (job, count): (Job, _) = (serde_json::from_str(job).map_err(|error| error.to_string())?, memory.len());
        let mut prepared = job.prepare(memory, &flags.machine)?;
        let report = flags.simulate(&mut prepared, None, None)?;
        let files = flags.outputs(&prepared, &report)?;
        if cancelled.load(Ordering::Relaxed) {
            return Err(prepared.explain(Error::Cancelled));
        }
        Pending::commit(files)?;
        let memory =
            prepared.buffers.iter().take(count).map(|buffer| prepared.contents(buffer)).collect::<Result<_, _>>()?;
        let json = serde_json::to_string(&report).map_err(|error| error.to_string())?;
        Ok(Outcome { json, text: plain(&prepared.text(&report)), memory })
    };
    work().map_err(message)
}

/// The value of an expression of the layout algebra, and its warnings.
pub fn evaluate(text: &str) -> Result<(Value, Vec<String>), String> {
    let Answer { result, warnings, .. } = Calculator::default().evaluate(text);
    result.map(|value| (value, warnings)).map_err(|refusal| message(layout::refused(text, refusal)))
}

/// Names the interpreter whose packages may have `nvcc`.
pub fn set_python(interpreter: PathBuf) {
    nvcc::PYTHON.get_or_init(|| interpreter);
}
