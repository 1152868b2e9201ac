//! What becomes of each launch: it gets shapes, is captured, is run, and is added to the summary.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanescope_cuda::{Event, Host, Named, Refusal, Request};
use lanescope_session::Session;
use lanescope_session::files::Sources;
use lanescope_session::launch_file::Buffer;
use lanescope_sim::{Error, Gpu, Limits, Options, Report, Tensor};

use super::summary::Summary;
use super::{Declared, capture};

/// A program whose arguments keep changing would otherwise fill the memory with them.
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Simulator {
    pub(super) session: Session,
    pub(super) sources: Sources,
    declared: Vec<Declared>,
    capture: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    summary: Summary,
    captured: u64,
    warnings: BTreeSet<String>,
    /// The inferred shapes, by the launch and what its arguments point to, since programs repeat their launches. Each
    /// has its PTX.
    inferred: HashMap<String, (Arc<str>, Vec<Tensor>)>,
}

impl Simulator {
    pub(super) fn new(session: Session, declared: Vec<Declared>, capture: Option<PathBuf>) -> Self {
        let folders = [PathBuf::new()].into_iter().chain(session.config.machine.sources.clone()).collect();
        Self {
            sources: Sources::trusted(folders, &session.inputs),
            session,
            declared,
            capture,
            state: Mutex::default(),
        }
    }

    /// Completes the summary when the program has ended, perhaps before its time.
    pub(super) fn conclude(&self, is_cut_short: bool) -> Summary {
        let mut summary = std::mem::take(&mut self.state().summary);
        summary.conclude(&self.session, is_cut_short);
        summary
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn declaration(&self, number: u64) -> Option<&Declared> {
        self.declared.iter().rfind(|declared| declared.number == number)
    }

    fn declared(&self, named: &[Named]) -> Result<Vec<Buffer>, String> {
        named.iter().filter_map(|own| Some(self.declaration(own.number)?.buffer(own.address, own.bytes))).collect()
    }

    fn inferred(&self, request: &mut Request, options: &Options) -> Result<Vec<Tensor>, Error> {
        let Request { device, module, ptx, launch, .. } = request;
        let words = launch.arguments.iter().flat_map(capture::words);
        let key = format!("{launch:?} {:?}", words.filter_map(|(_, word)| device.find(word)).collect::<Vec<_>>());
        if let Some((_, known)) = self.state().inferred.get(&key).filter(|known| Arc::ptr_eq(&known.0, ptx)) {
            return Ok(known.clone());
        }
        let tensors = device.infer_tensors(module, launch, options)?;
        let known = &mut self.state().inferred;
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        known.insert(key, (ptx.clone(), tensors.clone()));
        Ok(tensors)
    }

    fn run(&self, mut request: Request, options: Options) -> Result<Report, Refusal> {
        let (mut options, ptx): (Options, _) = (options, request.ptx);
        (options.waiting, options.footprint) = (Some(request.waiting), options.checks.hazards);
        let declared = self.declared(request.named).map_err(Refusal::Message)?;
        let refused = |error| Refusal::Simulator(ptx.clone(), error);
        let mut inferred =
            if options.checks.fragments { self.inferred(&mut request, &options).map_err(refused)? } else { Vec::new() };
        inferred.retain(|tensor| declared.iter().all(|buffer| buffer.address != tensor.address));
        request.launch.tensors = declared.iter().map(Buffer::view).chain(inferred.iter().cloned()).collect();
        if let Some(folder) = &self.capture {
            let number = {
                let mut state = self.state();
                state.captured += 1;
                state.captured
            };
            capture::save(folder, number, &request, &self.session).map_err(Refusal::Message)?;
        }
        let mut report = request.device.launch(request.module, &request.launch, &options).map_err(refused)?;
        let shapes: Vec<_> = inferred.iter().map(|tensor| format!("`{}` {:?}", tensor.name, tensor.shape)).collect();
        if !shapes.is_empty() {
            report.notes.push(format!("shapes inferred from the accesses: {}", shapes.join(", ")));
        }
        if report.operands.is_some() && declared.is_empty() {
            let note = "`--tensor` gives an allocation its name, type and shape, so that all its fragments are checked";
            report.notes.push(note.into());
        }
        Ok(report)
    }
}

impl Host for Simulator {
    fn gpu(&self) -> &'static Gpu {
        self.session.config.machine.gpu()
    }

    fn limits(&self) -> Limits {
        self.session.config.machine.limits()
    }

    fn options(&self) -> Options<'static> {
        self.session.config.options()
    }

    fn name(&self, number: u64) -> Option<String> {
        self.declaration(number).map(|declared| declared.name.clone())
    }

    fn launch(&self, request: Request) -> Result<Report, Refusal> {
        let (ptx, cancelled) = (request.ptx, request.cancelled);
        let mut report =
            self.session.with_options(&self.sources, Some(cancelled), |options| self.run(request, options))?;
        let footprint = report.footprint.take();
        self.session.judge(&mut report, &self.sources);
        self.state().summary.add(ptx, &report);
        report.footprint = footprint;
        Ok(report)
    }

    fn hear(&self, event: Event) {
        let mut state = self.state();
        match event {
            Event::Rejected(ptx, mut report) => {
                self.session.judge(&mut report, &self.sources);
                state.summary.add(&ptx, &report);
            }
            Event::Found(mut finding, kernel) => {
                self.session.judge_finding(&mut finding, kernel.as_ref().map_or("", |it| &it.name), &self.sources);
                state.summary.add_finding(finding, kernel);
            }
            Event::Unchecked(gap) => state.summary.leave_unchecked(gap),
            Event::ResultsRead => state.summary.has_read_results = true,
            Event::Warning(warning) if state.warnings.insert(warning.clone()) => crate::warn(&warning),
            Event::Warning(_) => {}
        }
    }
}
