//! The front end of the CUDA runtime. It gives each launch its shapes, captures it, runs it, and adds it to the
//! summary.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lanescope_cuda::{Frontend, LaunchRequest, NamedAllocation, Notification, Refusal};
use lanescope_session::Session;
use lanescope_session::files::Sources;
use lanescope_session::launch_file::Buffer;
use lanescope_sim::{Gpu, Limits, Options, Report};

use super::summary::Summary;
use super::{DeclaredTensor, capture};

pub(super) struct Simulator {
    pub(super) session: Session,
    pub(super) sources: Sources,
    declared: Vec<DeclaredTensor>,
    capture: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    summary: Summary,
    captured: u64,
    warnings: BTreeSet<String>,
}

impl Simulator {
    pub(super) fn new(session: Session, declared: Vec<DeclaredTensor>, capture: Option<PathBuf>) -> Self {
        let folders = [PathBuf::new()].into_iter().chain(session.config.machine.sources.clone()).collect();
        Self {
            sources: Sources::trusted(folders, &session.inputs),
            session,
            declared,
            capture,
            state: Mutex::default(),
        }
    }

    /// Completes the summary when the program has ended. `is_cut_short` says that a signal or a refusal ended it.
    pub(super) fn conclude(&self, is_cut_short: bool) -> Summary {
        let mut summary = std::mem::take(&mut self.state().summary);
        summary.conclude(&self.session, is_cut_short);
        summary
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

    fn run(&self, mut request: LaunchRequest, options: Options) -> Result<Report, Refusal> {
        // The new binding gives the options a lifetime short enough to borrow from `request`.
        let mut options: Options = options;
        let ptx = request.ptx;
        options.waiting = Some(request.waiting);
        options.footprint = options.checks.hazards;
        let declared = self.declared_buffers(request.named).map_err(Refusal::Message)?;
        let refused = |error| Refusal::Simulator(ptx.clone(), error);
        request.launch.tensors = declared.iter().map(Buffer::view).collect();
        if let Some(folder) = &self.capture {
            let number = {
                let mut state = self.state();
                state.captured += 1;
                state.captured
            };
            capture::save(folder, number, &request, &self.session).map_err(Refusal::Message)?;
        }
        let mut report = request.device.launch(request.module, &request.launch, &options).map_err(refused)?;
        if report.operands.is_some() && declared.is_empty() {
            let note = "`--tensor` gives an allocation its name, type and shape, which make the checks stricter";
            report.notes.push(note.into());
        }
        Ok(report)
    }
}

impl Frontend for Simulator {
    fn gpu(&self) -> &'static Gpu {
        self.session.config.machine.gpu()
    }

    fn limits(&self) -> Limits {
        self.session.config.machine.limits()
    }

    fn options(&self) -> Options<'static> {
        self.session.config.options()
    }

    fn allocation_name(&self, number: u64) -> Option<String> {
        self.declaration(number).map(|declared| declared.name.clone())
    }

    fn launch(&self, request: LaunchRequest) -> Result<Report, Refusal> {
        let ptx = request.ptx;
        let cancelled = request.cancelled;
        let mut report =
            self.session.with_options(&self.sources, Some(cancelled), |options| self.run(request, options))?;
        let footprint = report.footprint.take();
        self.session.apply_policy(&mut report, &self.sources);
        self.state().summary.add(ptx, &report);
        report.footprint = footprint;
        Ok(report)
    }

    fn notify(&self, notification: Notification) {
        let mut state = self.state();
        match notification {
            Notification::Rejected(ptx, mut report) => {
                self.session.apply_policy(&mut report, &self.sources);
                state.summary.add(&ptx, &report);
            }
            Notification::Finding(mut finding, kernel) => {
                self.session.apply_policy_to_finding(
                    &mut finding,
                    kernel.as_ref().map_or("", |kernel| &kernel.name),
                    &self.sources,
                );
                state.summary.add_finding(*finding, kernel);
            }
            Notification::Unchecked(gap) => state.summary.leave_unchecked(gap),
            Notification::ResultsRead => state.summary.has_read_results = true,
            Notification::Warning(warning) if state.warnings.insert(warning.clone()) => crate::warn(&warning),
            Notification::Warning(_) => {}
        }
    }
}
