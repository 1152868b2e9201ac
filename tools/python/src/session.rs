//! Runs with one set of options, for Python.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use lanescope_scenarios::Design;
use lanescope_session::prepared::Prepared;
use lanescope_session::reference::Channel;
use lanescope_session::tensor::parse_element;
use lanescope_session::{Config, Failure, LaunchSettings};
use lanescope_sim::detail::Remark;
use lanescope_sim::inspect::Query;
use lanescope_sim::{Detail, Report, Severity};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::Error;
use crate::launch::{Arguments, Job};

/// How often a run looks for Ctrl-C.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The stack of a main thread, since demangling and parsing recurse.
const STACK_BYTES: usize = 8 << 20;
/// The range of addresses that the host's arrays can have.
const HOST_ADDRESSES: Range<u64> = 1 << 16..1 << 48;

/// The report as JSON, and as the command prints it.
type Outcome = (String, String);

#[pyclass(frozen)]
pub(crate) struct Session(lanescope_session::Session);

/// The settings that a launch from Triton adds: see `TritonSettings` in `lanescope/_launch.py`.
#[derive(Default, FromPyObject)]
struct TritonSettings {
    fmad: bool,
    is_timed: bool,
    is_trial: bool,
    configuration: Option<String>,
}

/// What the thread of a run sends to Python's.
enum Message<T> {
    /// A question for the reference, and where its answer goes.
    Question(String, mpsc::Sender<String>),
    Done(Result<T, Failure>),
}

/// Runs `work` on another thread, since Python handles signals only on its main one. That thread has ended on return.
/// `answer` is called on this thread.
fn interruptibly<T: Send>(
    py: Python,
    answer: Option<Py<PyAny>>,
    work: impl FnOnce(LaunchSettings) -> Result<T, Failure> + Send,
) -> PyResult<T> {
    let cancelled = &AtomicBool::new(false);
    let answer = answer.as_ref();
    let wait = |receiver: mpsc::Receiver<Message<T>>| loop {
        match (receiver.recv_timeout(SIGNAL_POLL_INTERVAL), answer) {
            (Ok(Message::Done(result)), _) => return result.map_err(|failure| Error::new_err(failure.message())),
            (Ok(Message::Question(question, reply)), Some(answer)) => {
                _ = reply.send(Python::attach(|py| answer.call1(py, (question,))?.extract(py))?)
            }
            (Err(RecvTimeoutError::Timeout), _) => Python::attach(|py| py.check_signals())?,
            _ => return Err(PyRuntimeError::new_err("lanescope panicked, which is a bug of its own")),
        }
    };
    let run = move |sender: mpsc::Sender<Message<T>>| {
        let ask = |question| {
            let (reply, answer) = mpsc::channel();
            _ = sender.send(Message::Question(question, reply));
            answer.recv().map_err(|error| error.to_string())
        };
        let reference = answer.map(|_| &ask as Channel);
        _ = sender.send(Message::Done(work(LaunchSettings {
            cancelled: Some(cancelled),
            reference,
            ..Default::default()
        })));
    };
    py.detach(|| {
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || run(sender))?;
            let result = wait(receiver);
            cancelled.store(true, Ordering::Relaxed);
            _ = worker.join();
            result
        })
    })
}

fn uses_host_address(report: &Report) -> bool {
    report.findings.iter().any(|finding| {
        matches!(&finding.detail, Detail::OutOfBounds(access)
            if access.bounds.is_none() && HOST_ADDRESSES.contains(&access.address))
    })
}

fn outcome(prepared: &Prepared, report: &Report) -> Result<Outcome, Failure> {
    let json = serde_json::to_string(report).map_err(|error| error.to_string())?;
    Ok((json, anstream::adapter::strip_str(&prepared.text(report)).to_string()))
}

impl Session {
    fn write_files(&self, prepared: &Prepared, report: &Report, settings: LaunchSettings) -> Result<(), Failure> {
        let files = self.0.outputs(prepared, report)?;
        if settings.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(prepared.explain(lanescope_sim::Error::Cancelled));
        }
        Ok(self.0.commit(files)?)
    }

    /// Gives the report of a launch, or else the account of an `element`.
    fn run(
        &self,
        mut prepared: Prepared,
        element: Option<String>,
        settings: LaunchSettings,
    ) -> Result<Outcome, Failure> {
        if let Some(element) = element {
            let (tensor, coordinates) = parse_element(&element).map_err(|why| format!("`{element}`: {why}"))?;
            let inspection = self.0.inspect(&mut prepared, &Query::Why { tensor, coordinates }, settings)?;
            let json = serde_json::to_string(&inspection.why).map_err(|error| error.to_string())?;
            return Ok((json, prepared.inspection_text(&inspection)));
        }
        let mut report = self.0.simulate(&mut prepared, settings)?;
        self.0.conclude(&mut report, &prepared.sources);
        self.write_files(&prepared, &report, settings)?;
        outcome(&prepared, &report)
    }

    fn launch_on(
        &self,
        job: Job,
        arguments: Arguments,
        triton: Option<TritonSettings>,
        given: LaunchSettings,
    ) -> Result<Option<Outcome>, Failure> {
        let is_first_try = !arguments.has_host_addresses;
        let is_standalone = triton.is_none();
        let needs_host_addresses = |report: &Report| is_first_try && uses_host_address(report);
        let fmad = triton.as_ref().map(|triton| triton.fmad);
        let TritonSettings { is_timed, is_trial, configuration, .. } = triton.unwrap_or_default();
        let launch_settings = LaunchSettings {
            fmad,
            timing: is_timed || is_trial,
            dry_run: is_trial,
            undo_if: Some(&needs_host_addresses),
            ..given
        };
        let mut prepared = job.into_host_launch(arguments)?.prepare(&self.0)?;
        let mut report = match self.0.simulate(&mut prepared, launch_settings) {
            Err(Failure::Rejected(reason, why)) if !is_standalone => Report::rejected(
                prepared.device.gpu(),
                prepared.origin.kernel().1,
                &self.0.config.options(),
                reason,
                &why,
            ),
            other => other?,
        };
        if needs_host_addresses(&report) {
            return Ok(None);
        }
        if let Some(settings) = &configuration {
            for finding in &mut report.findings {
                finding.add_remark(Remark::Autotuned { settings: settings.clone(), is_trial });
            }
        }
        report.configuration = configuration;
        if is_standalone {
            self.0.conclude(&mut report, &prepared.sources)
        } else {
            self.0.apply_policy(&mut report, &prepared.sources)
        }
        if !is_trial {
            self.write_files(&prepared, &report, given)?;
        }
        outcome(&prepared, &report).map(Some)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(keywords: Vec<(String, Option<String>)>) -> PyResult<Self> {
        let session = Config::from_keywords(&keywords).and_then(lanescope_session::Session::new);
        let mut session = session.map_err(|failure| Error::new_err(failure.message()))?;
        session.shows_progress = false;
        Ok(Self(session))
    }

    fn run_file(
        &self,
        py: Python,
        path: PathBuf,
        answer: Option<Py<PyAny>>,
        element: Option<String>,
    ) -> PyResult<Outcome> {
        interruptibly(py, answer, |settings| self.run(self.0.prepare_file(&path)?, element, settings))
    }

    fn run_scenario(
        &self,
        py: Python,
        kind: &str,
        choices: Vec<(String, String)>,
        element: Option<String>,
    ) -> PyResult<Outcome> {
        interruptibly(py, None, |settings| {
            let design = match kind {
                "gemm" => Design::gemm(),
                "int4_gemm" => Design::int4_gemm(),
                _ => Design::flash_attention(),
            };
            let design = choices.iter().try_fold(design, |design, (name, value)| design.with(name, value))?;
            self.run(self.0.prepare_scenario(design.build_for(self.0.config.machine.gpu())?)?, element, settings)
        })
    }

    fn launch(
        &self,
        py: Python,
        job: Job,
        arguments: Arguments,
        triton: Option<TritonSettings>,
        answer: Option<Py<PyAny>>,
    ) -> PyResult<Option<Outcome>> {
        interruptibly(py, answer, |settings| self.launch_on(job, arguments, triton, settings))
    }

    fn why(
        &self,
        py: Python,
        job: Job,
        arguments: Arguments,
        fmad: Option<bool>,
        element: String,
    ) -> PyResult<Outcome> {
        interruptibly(py, None, |settings| {
            self.run(
                job.into_host_launch(arguments)?.prepare(&self.0)?,
                Some(element),
                LaunchSettings { fmad, ..settings },
            )
        })
    }

    fn gpu(&self) -> (&'static str, u32, u32, f32, f32) {
        let gpu = self.0.config.machine.gpu();
        (gpu.arch, gpu.multiprocessors, gpu.shared_bytes, gpu.speeds.megahertz, gpu.speeds.dram)
    }

    fn unused_waivers(&self) -> Vec<(String, bool)> {
        let describe = |finding: lanescope_sim::Finding| {
            let place = finding.locations.first().and_then(|at| Some(format!("{}:{}: ", at.file.as_ref()?, at.line?)));
            (place.unwrap_or_default() + &finding.message, finding.severity == Severity::Error)
        };
        self.0.unused_waivers().into_iter().map(describe).collect()
    }
}
