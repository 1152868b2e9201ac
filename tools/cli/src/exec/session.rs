//! What becomes of each launch: it gets shapes, is captured, is run, and is added to the summary.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanescope_cudart::{Host, Refusal, Request};
use lanescope_sim::{Error, Gpu, Limits, Report, Tensor};

use super::summary::Summary;
use super::{Arguments, Declared, capture};
use crate::launch_file::Buffer;

/// A program whose arguments keep changing would otherwise fill the memory with them.
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Session<'a> {
    arguments: &'a Arguments,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    summary: Summary,
    launches: u64,
    warnings: BTreeSet<String>,
    /// By the PTX, the launch and the allocations, since programs repeat their launches.
    inferred: HashMap<(Arc<str>, String), Vec<Tensor>>,
}

impl<'a> Session<'a> {
    pub(super) fn new(arguments: &'a Arguments) -> Self {
        Self { arguments, state: Mutex::default() }
    }

    pub(super) fn into_summary(self) -> Summary {
        std::mem::take(&mut self.state().summary)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn declaration(&self, number: u64) -> Option<&Declared> {
        self.arguments.tensor.iter().rfind(|declared| declared.number == number)
    }

    fn declared(&self, request: &Request) -> Result<Vec<Buffer>, String> {
        let buffer = |(&address, allocation): (&u64, &lanescope_cudart::Allocation)| {
            let declared = self.declaration(allocation.number)?;
            Some(declared.buffer(address, allocation.bytes))
        };
        request.allocations.iter().filter_map(buffer).collect()
    }

    fn inferred(
        &self,
        Request { device, module, ptx, launch, allocations }: &mut Request,
    ) -> Result<Vec<Tensor>, Error> {
        let memory: Vec<_> = allocations.iter().map(|(address, it)| (address, it.number, it.bytes)).collect();
        let key = (Arc::clone(ptx), format!("{launch:?} {memory:?}"));
        if let Some(known) = self.state().inferred.get(&key) {
            return Ok(known.clone());
        }
        let tensors = self.arguments.machine.with_options(|options| device.infer_tensors(module, launch, &options))?;
        let known = &mut self.state().inferred;
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        Ok(known.entry(key).or_insert(tensors).clone())
    }
}

impl Host for Session<'_> {
    fn gpu(&self) -> &'static Gpu {
        self.arguments.machine.gpu()
    }

    fn limits(&self) -> Limits {
        self.arguments.machine.limits()
    }

    fn name(&self, number: u64) -> String {
        self.declaration(number).map_or_else(|| format!("alloc{number}"), |declared| declared.name.clone())
    }

    fn launch(&self, mut request: Request) -> Result<Report, Refusal> {
        let (Arguments { machine, checking, capture, .. }, ptx) = (self.arguments, request.ptx);
        let (declared, refused) =
            (self.declared(&request).map_err(Refusal::Message)?, |error| Refusal::Simulator(ptx.clone(), error));
        let mut inferred =
            if checking.checks().fragments { self.inferred(&mut request).map_err(refused)? } else { Vec::new() };
        inferred.retain(|tensor| declared.iter().all(|buffer| buffer.address != tensor.address));
        request.launch.tensors = declared.iter().map(Buffer::view).chain(inferred.iter().cloned()).collect();
        if let Some(folder) = capture {
            let number = {
                let mut state = self.state();
                state.launches += 1;
                state.launches
            };
            capture::save(folder, number, &request).map_err(Refusal::Message)?;
        }
        let Request { device, module, launch, .. } = request;
        let mut report =
            machine.with_options(|options| checking.launch(device, module, &launch, options)).map_err(refused)?;
        let shapes: Vec<_> = inferred.iter().map(|tensor| format!("`{}` {:?}", tensor.name, tensor.shape)).collect();
        if !shapes.is_empty() {
            report.notes.push(format!("shapes inferred from the accesses: {}", shapes.join(", ")));
        }
        if report.operands.is_some() && declared.is_empty() {
            report.notes.push(
                "`--tensor` gives an allocation its name, type and shape, so that all its fragments are checked".into(),
            );
        }
        self.state().summary.add(ptx, &report);
        Ok(report)
    }

    fn warn(&self, warning: &str) {
        if self.state().warnings.insert(warning.into()) {
            crate::warn(warning);
        }
    }
}
