//! The front end of the CUDA runtime. It gives each launch its shapes, captures it, runs it, and adds it to the
//! summary.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lanescope_cuda::{Description, Frontend, LaunchRequest, NamedAllocation, Notification, Refusal, Server};
use lanescope_session::files::Sources;
use lanescope_session::launch_file::Buffer;
use lanescope_session::progress::Bar;
use lanescope_session::{Failure, Session};
use lanescope_sim::detail::Remark;
use lanescope_sim::{Checks, Finding, Gpu, Limits, Options, Progress, Report, Severity, short_name};

use super::selection::{Selection, Selector};
use super::summary::{Summary, ptx_file};
use super::{DeclaredTensor, capture, text};
use crate::signals;

/// A program may handle Ctrl-C only when its call has returned, as Python does. So a launch is cancelled this long
/// after.
const INTERRUPT_DELAY: Duration = Duration::from_secs(1);
/// The most errors that the failure of one test shows.
const MAX_TEST_ERRORS: usize = 3;

/// What all processes of the program share.
pub(super) struct Simulator {
    pub(super) session: Session,
    pub(super) sources: Sources,
    declared: Vec<DeclaredTensor>,
    capture: Option<PathBuf>,
    state: Mutex<State>,
}

/// The front end of one process.
struct ProcessFrontend {
    simulator: Arc<Simulator>,
    test: Mutex<Test>,
}

/// The test that a process is running, and its errors so far.
#[derive(Default)]
struct Test {
    name: Option<String>,
    /// Each error's headline, by which repeats are told, and its whole text.
    errors: Vec<(String, String)>,
}

struct State {
    summary: Summary,
    selector: Selector,
    captured: u64,
    warnings: BTreeSet<String>,
}

impl Simulator {
    pub(super) fn new(
        session: Session,
        declared: Vec<DeclaredTensor>,
        capture: Option<PathBuf>,
        selection: Selection,
    ) -> Self {
        let folders = [PathBuf::new()].into_iter().chain(session.config.machine.sources.clone()).collect();
        Self {
            sources: Sources::trusted(folders, &session.inputs),
            session,
            declared,
            capture,
            state: Mutex::new(State {
                summary: Summary::default(),
                selector: Selector::new(selection),
                captured: 0,
                warnings: BTreeSet::new(),
            }),
        }
    }

    pub(super) fn server(self: &Arc<Self>) -> Server {
        let simulator = self.clone();
        Server::new(move || Arc::new(ProcessFrontend { simulator: simulator.clone(), test: Mutex::default() }))
    }

    /// Completes the summary when the program has ended.
    pub(super) fn conclude(&self, is_interrupted: bool) -> Summary {
        let state = &mut *self.state();
        if state.selector.has_missed() {
            crate::warn("`--kernel` matches none of the kernels that were launched");
        }
        state.summary.conclude(&self.session, is_interrupted);
        std::mem::take(&mut state.summary)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn declaration(&self, number: u64) -> Option<&DeclaredTensor> {
        self.declared.iter().rfind(|declared| declared.number == number)
    }

    fn declared_buffers(&self, named: &[NamedAllocation]) -> Result<Vec<Buffer>, String> {
        named
            .iter()
            .filter_map(|allocation| {
                Some(self.declaration(allocation.number)?.buffer(allocation.address, allocation.bytes))
            })
            .collect()
    }

    fn selects(&self, request: &LaunchRequest) -> bool {
        let kernel = request.launch.kernel.as_deref().unwrap_or_default();
        let State { summary, selector, .. } = &mut *self.state();
        selector
            .selects(kernel, summary.position(request.ptx, kernel).map_or(0, |known| summary.kernels[known].launches))
    }

    fn run(&self, mut request: LaunchRequest, is_selected: bool) -> Result<Report, Refusal> {
        let start = Instant::now();
        let bar =
            Bar::or_lines("blocks", format!("`{}`", short_name(request.launch.kernel.as_deref().unwrap_or_default())));
        let cancelled = request.cancelled;
        let progress = |Progress { finished, blocks, .. }| {
            bar.show(finished, blocks);
            let is_interrupted =
                signals::interrupted().is_some_and(|time| time > start && time.elapsed() > INTERRUPT_DELAY);
            if is_interrupted || cancelled.load(Ordering::Relaxed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let read = |file: &str| self.sources.text(file);
        let mut options = self.session.config.options();
        options.progress = Some(&progress);
        options.sources = Some(&read);
        options.waiting = Some(request.waiting);
        options.timing |= request.description.is_timed;
        if !is_selected {
            options.checks = Checks::NONE;
        }
        options.footprint = options.checks.hazards;
        let declared = self.declared_buffers(request.named).map_err(Refusal::Message)?;
        request.launch.tensors.splice(..0, declared.iter().map(Buffer::view));
        if let Some(folder) = self.capture.as_ref().filter(|_| is_selected) {
            let number = {
                let mut state = self.state();
                state.captured += 1;
                state.captured
            };
            capture::save(folder, number, &request, &self.session).map_err(Refusal::Message)?;
        }
        let report = request.device.launch(request.module, &request.launch, &options);
        let mut report = report.map_err(|error| Refusal::Simulator(request.ptx.clone(), error))?;
        if report.operands.is_some() && request.launch.tensors.is_empty() {
            let note = "`--tensor` gives an allocation its name, type and shape, which make the checks stricter";
            report.notes.push(note.into());
        }
        if let Description { configuration: Some(settings), is_trial, .. } = request.description {
            for finding in &mut report.findings {
                finding.add_remark(Remark::Autotuned { settings: settings.clone(), is_trial: *is_trial });
            }
            report.configuration = Some(settings.clone());
        }
        Ok(report)
    }
}

impl ProcessFrontend {
    fn test(&self) -> MutexGuard<'_, Test> {
        self.test.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the errors among some findings fail the test that is running, and returns its name.
    fn blame_test(&self, findings: &[Finding], ptx: &Arc<str>) -> Option<String> {
        let mut test = self.test();
        let name = test.name.clone()?;
        for finding in findings.iter().filter(|finding| finding.severity == Severity::Error) {
            if test.errors.len() < MAX_TEST_ERRORS && test.errors.iter().all(|(message, _)| *message != finding.message)
            {
                test.errors
                    .push((finding.message.clone(), text::finding(finding, &ptx_file(ptx), &self.simulator.sources)));
            }
        }
        Some(name)
    }

    fn add_report(&self, ptx: &Arc<str>, report: &mut Report, is_selected: bool) {
        let Simulator { session, sources, .. } = &*self.simulator;
        session.apply_policy(report, sources);
        let test = self.blame_test(&report.findings, ptx);
        self.simulator.state().summary.add(ptx, report, is_selected, test);
    }
}

impl Frontend for ProcessFrontend {
    fn gpu(&self) -> &'static Gpu {
        self.simulator.session.config.machine.gpu()
    }

    fn limits(&self) -> Limits {
        self.simulator.session.config.machine.limits()
    }

    fn options(&self) -> Options<'static> {
        self.simulator.session.config.options()
    }

    fn allocation_name(&self, number: u64) -> Option<String> {
        self.simulator.declaration(number).map(|declared| declared.name.clone())
    }

    fn launch(&self, request: LaunchRequest) -> Result<Report, Refusal> {
        let ptx = request.ptx;
        let is_selected = self.simulator.selects(&request);
        let mut report = self.simulator.run(request, is_selected)?;
        let footprint = report.footprint.take();
        self.add_report(ptx, &mut report, is_selected);
        report.footprint = footprint;
        Ok(report)
    }

    fn notify(&self, notification: Notification) {
        let Simulator { session, sources, .. } = &*self.simulator;
        let state = || self.simulator.state();
        match notification {
            Notification::Rejected(ptx, mut report) => self.add_report(&ptx, &mut report, true),
            Notification::Finding(mut finding, kernel) => {
                session.apply_policy_to_finding(
                    &mut finding,
                    kernel.as_ref().map_or("", |kernel| &kernel.name),
                    sources,
                );
                let ptx = kernel.as_ref().map(|kernel| kernel.ptx.clone()).unwrap_or_default();
                let test = self.blame_test(std::slice::from_ref(&finding), &ptx);
                state().summary.add_finding(&finding, kernel.as_ref(), test);
            }
            Notification::Unchecked(gap) => state().summary.add_gap(gap),
            Notification::ResultsRead => state().summary.has_read_results = true,
            Notification::ComputedOnHost(call) => *state().summary.computed_on_host.entry(call).or_default() += 1,
            Notification::Warning(warning) if state().warnings.insert(warning.clone()) => crate::warn(&warning),
            Notification::Warning(_) => {}
        }
    }

    fn refuse(&self, refusal: Refusal) -> bool {
        let text = match refusal {
            Refusal::Message(message) => Failure::from(message).text(),
            Refusal::Simulator(ptx, error) => ptx_file(&ptx).explain(error).text(),
        };
        let mut test = self.test();
        if test.errors.iter().all(|(known, _)| *known != text) {
            test.errors.push((text.clone(), text.clone()));
        }
        let refusals = &mut self.simulator.state().summary.refusals;
        if !refusals.contains(&text) {
            refusals.push(text);
        }
        test.name.is_some()
    }

    fn set_test(&self, name: Option<String>) -> String {
        let errors = std::mem::replace(&mut *self.test(), Test { name, errors: Vec::new() }).errors;
        errors.iter().map(|(_, text)| anstream::adapter::strip_str(text).to_string()).collect()
    }
}
