//! Runs with one set of options, for Python.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use lanescope_scenarios::Design;
use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, Failure, LaunchSettings};
use lanescope_sim::detail::Remark;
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

/// Runs `work` on another thread, since Python handles signals only on its main one. That thread has ended on return.
fn interruptibly<T: Send>(py: Python, work: impl FnOnce(&AtomicBool) -> Result<T, Failure> + Send) -> PyResult<T> {
    let cancelled = &AtomicBool::new(false);
    let wait = |receiver: mpsc::Receiver<Result<T, Failure>>| loop {
        match receiver.recv_timeout(SIGNAL_POLL_INTERVAL) {
            Ok(result) => return result.map_err(|failure| Error::new_err(failure.message())),
            Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
            Err(_) => return Err(PyRuntimeError::new_err("lanescope panicked, which is a bug of its own")),
        }
    };
    py.detach(|| {
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let worker = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, move || _ = sender.send(work(cancelled)))?;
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
    fn write_files(&self, prepared: &Prepared, report: &Report, cancelled: &AtomicBool) -> Result<(), Failure> {
        let files = self.0.outputs(prepared, report)?;
        if cancelled.load(Ordering::Relaxed) {
            return Err(prepared.explain(lanescope_sim::Error::Cancelled));
        }
        Ok(self.0.commit(files)?)
    }

    fn run(&self, mut prepared: Prepared, cancelled: &AtomicBool) -> Result<Outcome, Failure> {
        let mut report = self
            .0
            .simulate(&mut prepared, LaunchSettings { cancelled: Some(cancelled), ..LaunchSettings::default() })?;
        self.0.conclude(&mut report, &prepared.sources);
        self.write_files(&prepared, &report, cancelled)?;
        outcome(&prepared, &report)
    }

    fn launch_on(
        &self,
        job: Job,
        arguments: Arguments,
        triton: Option<TritonSettings>,
        cancelled: &AtomicBool,
    ) -> Result<Option<Outcome>, Failure> {
        let is_first_try = !arguments.has_host_addresses;
        let is_standalone = triton.is_none();
        let needs_host_addresses = |report: &Report| is_first_try && uses_host_address(report);
        let fmad = triton.as_ref().map(|triton| triton.fmad);
        let TritonSettings { is_timed, is_trial, configuration, .. } = triton.unwrap_or_default();
        let launch_settings = LaunchSettings {
            cancelled: Some(cancelled),
            fmad,
            timing: is_timed || is_trial,
            dry_run: is_trial,
            undo_if: Some(&needs_host_addresses),
            ..LaunchSettings::default()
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
            self.write_files(&prepared, &report, cancelled)?;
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

    fn run_file(&self, py: Python, path: PathBuf) -> PyResult<Outcome> {
        interruptibly(py, |cancelled| self.run(self.0.prepare_file(&path)?, cancelled))
    }

    fn run_scenario(&self, py: Python, kind: &str, settings: Vec<(String, String)>) -> PyResult<Outcome> {
        interruptibly(py, |cancelled| {
            let design = if kind == "gemm" { Design::gemm() } else { Design::flash_attention() };
            let design = settings.iter().try_fold(design, |design, (name, value)| design.with(name, value))?;
            self.run(self.0.prepare_scenario(design.build()?)?, cancelled)
        })
    }

    fn launch(
        &self,
        py: Python,
        job: Job,
        arguments: Arguments,
        triton: Option<TritonSettings>,
    ) -> PyResult<Option<Outcome>> {
        interruptibly(py, |cancelled| self.launch_on(job, arguments, triton, cancelled))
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
