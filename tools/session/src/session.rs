//! One run of a front end: its options, the files that it has read, and its waivers.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanescope_scenarios::Scenario;
use lanescope_sim::detail::{Detail, Remark};
use lanescope_sim::inspect::{Inspection, Query};
use lanescope_sim::tap::Listener;
use lanescope_sim::{Expectation, Finding, Html, Kind, Options, Progress, Report, Severity, Waivers};

use crate::ci::CiReport;
use crate::expect::given_tolerance;
use crate::files::{Inputs, PendingFile, Sources};
use crate::launch_file::Buffer;
use crate::prepared::{LaunchSource, Prepared};
use crate::progress::Bar;
use crate::reference::{Channel, Function};
use crate::tensor::write_safetensors;
use crate::{Config, Failure};

pub struct Session {
    pub config: Config,
    /// No output may replace one of these.
    pub inputs: Arc<Inputs>,
    /// Whether a long launch gets a progress bar on a terminal.
    pub shows_progress: bool,
    waivers: Mutex<Waivers>,
}

/// The settings of one launch that do not come from the session's options.
#[derive(Clone, Copy, Default)]
pub struct LaunchSettings<'a> {
    /// Lets another thread stop the run.
    pub cancelled: Option<&'a AtomicBool>,
    /// Whether to fuse `mul` and `add`, unless `--fmad` was given.
    pub fmad: Option<bool>,
    pub timing: bool,
    /// Whether to undo the kernel's writes.
    pub dry_run: bool,
    /// Decides from the report whether to undo the kernel's writes to the caller's memory.
    pub undo_if: Option<&'a (dyn Fn(&Report) -> bool + Sync)>,
    /// The most blocks that a real card holds at once.
    pub resident_blocks: Option<NonZero<u64>>,
    pub tap: Option<Listener<'a>>,
    /// The channel to a function that computes what the outputs should be.
    pub reference: Option<Channel<'a>>,
}

impl Session {
    /// Checks the paths of the outputs first, so that one that cannot be written does not cost a whole run.
    pub fn new(config: Config) -> Result<Self, Failure> {
        PendingFile::check_writable(config.outputs())?;
        let waivers = Mutex::new(Waivers::new(&config.checking.waivers()));
        Ok(Self { config, inputs: Arc::default(), shows_progress: true, waivers })
    }

    fn waivers(&self) -> MutexGuard<'_, Waivers> {
        self.waivers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn prepare_file(&self, path: &Path) -> Result<Prepared, Failure> {
        let prepared = Prepared::from_file(path, self)?;
        Ok(self.protect_inputs().map(|()| prepared)?)
    }

    /// Refuses outputs that would replace an input, as far as those are known.
    pub fn protect_inputs(&self) -> Result<(), String> {
        self.config.outputs().try_for_each(|output| self.inputs.protect_from(output))
    }

    pub fn prepare_scenario(&self, scenario: Scenario) -> Result<Prepared, Failure> {
        Prepared::from_scenario(scenario.with_threads(self.config.machine.threads), self)
    }

    /// Calls `run` with the simulator's options. Of the settings it takes `cancelled` and `fmad`.
    fn with_options<T>(&self, sources: &Sources, settings: LaunchSettings, run: impl FnOnce(Options) -> T) -> T {
        let LaunchSettings { cancelled, fmad, .. } = settings;
        let bar = Bar::new("blocks").filter(|_| self.shows_progress);
        let show = |Progress { finished, blocks, .. }| {
            if let Some(bar) = &bar {
                bar.show(finished, blocks);
            }
            let is_cancelled = cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed));
            if is_cancelled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let read = |file: &str| sources.text(file);
        let mut options = self.config.options();
        options.progress = (bar.is_some() || cancelled.is_some()).then_some(&show);
        options.sources = Some(&read);
        options.fmad = self.config.machine.fmad.or(fmad).unwrap_or(options.fmad);
        run(options)
    }

    /// Runs the kernel, and compares its outputs with what is expected of them.
    pub fn simulate(&self, prepared: &mut Prepared, settings: LaunchSettings) -> Result<Report, Failure> {
        let arrays = prepared.arrays();
        let function = settings.reference.map(|channel| Function::call(channel, prepared, &arrays)).transpose()?;
        let Prepared { device, origin, sources, buffers, .. } = prepared;
        let tolerance = given_tolerance(self.config.single_launch.atol, self.config.single_launch.rtol)?;
        let from_files = buffers
            .iter()
            .enumerate()
            .filter_map(|(array, it)| Some(it.expected.as_ref()?.of_array(array, tolerance, None)));
        let from_function = function.iter().flat_map(|function| {
            function.results.iter().map(move |(array, expected)| expected.of_array(*array, tolerance, Some(function)))
        });
        let expectation = Expectation { arrays, outputs: from_files.chain(from_function).collect() };
        if tolerance.is_some() && expectation.outputs.is_empty() && !matches!(origin, LaunchSource::Host(..)) {
            return Err(String::from("`--atol` and `--rtol` need a reference, or a buffer with `expect`").into());
        }
        let (module, launch) = origin.kernel();
        let result = self.with_options(sources, settings, |options| {
            // The new binding gives the options a lifetime short enough to borrow from `settings`.
            let mut options: Options = options;
            let mut launch = launch.clone();
            options.blocks = &self.config.single_launch.blocks;
            options.resident_blocks = settings.resident_blocks;
            options.tap = settings.tap;
            options.expectation = (!expectation.outputs.is_empty()).then_some(&expectation);
            options.undo_if = settings.undo_if;
            options.timing |= settings.timing;
            options.dry_run = settings.dry_run;
            if self.config.single_launch.infer_shapes {
                launch.intents = Vec::new();
                launch.tensors = Vec::new();
            }
            device.launch(module, &launch, &options)
        });
        let mut report = result.map_err(|error| prepared.explain(error))?;
        excuse_made_up_inputs(&mut report, &prepared.buffers);
        if let LaunchSource::Scenario(scenario, loaded) = &prepared.origin {
            scenario.verify(&prepared.device, loaded, &mut report)?;
        }
        Ok(report)
    }

    /// Runs the kernel to answer a query. Of the settings it takes `cancelled` and `fmad`.
    pub fn inspect(
        &self,
        prepared: &mut Prepared,
        query: &Query,
        settings: LaunchSettings,
    ) -> Result<Inspection, Failure> {
        let Prepared { device, origin, sources, .. } = prepared;
        let (module, launch) = origin.kernel();
        let inspection =
            self.with_options(sources, settings, |options| device.inspect(module, launch, &options, query));
        inspection.map_err(|error| prepared.explain(error))
    }

    /// Applies `--deny` and the waivers to a launch's findings.
    pub fn apply_policy(&self, report: &mut Report, sources: &Sources) {
        for &kind in &self.config.checking.deny {
            report.deny(kind);
        }
        self.waivers().apply(report, &|file| sources.text(file));
    }

    /// Applies `--deny` and the waivers to a finding that belongs to no single launch.
    pub fn apply_policy_to_finding(&self, finding: &mut Finding, kernel: &str, sources: &Sources) {
        self.deny(finding);
        self.waivers().apply_to(finding, kernel, &|file| sources.text(file));
    }

    fn deny(&self, finding: &mut Finding) {
        if self.denies(finding.kind) {
            finding.severity = Severity::Error;
        }
    }

    pub fn denies(&self, kind: Kind) -> bool {
        self.config.checking.deny.contains(&kind)
    }

    /// A finding for each waiver that has matched nothing in any launch so far.
    pub fn unused_waivers(&self) -> Vec<Finding> {
        let mut findings = self.waivers().unused();
        for finding in &mut findings {
            self.deny(finding);
        }
        findings
    }

    /// Applies `--deny` and the waivers to the report of a run's only launch, and adds a finding for each unused
    /// waiver.
    pub fn conclude(&self, report: &mut Report, sources: &Sources) {
        self.apply_policy(report, sources);
        report.findings.extend(self.unused_waivers());
    }

    /// Writes the files that the options ask for. They take their places on [`Self::commit`].
    pub fn outputs(&self, prepared: &Prepared, report: &Report) -> Result<Vec<PendingFile>, Failure> {
        let Config { checking, single_launch, .. } = &self.config;
        let mut files = Vec::new();
        if let Some(path) = &single_launch.out {
            files.push(
                PendingFile::new(path)?
                    .write(|to| write_safetensors(to, &prepared.buffers, [].into(), prepared.reader()))?,
            );
        }
        if let Some(path) = &checking.json {
            files.push(PendingFile::new(path)?.write_json(report)?);
        }
        if let Some((path, timing)) = single_launch.trace.as_ref().zip(report.timing.as_ref()) {
            files.push(PendingFile::new(path)?.write(|to| Ok(serde_json::to_writer(to, &timing.timeline)?))?);
        }
        if let Some(path) = &checking.html {
            let mut html = Html::default();
            prepared.ptx.add_to(&mut html, report, &prepared.sources);
            files.push(PendingFile::new(path)?.write_text(&html.page())?);
        }
        let for_ci = CiReport {
            clean_kernels: Vec::from_iter(report.findings.is_empty().then_some(&report.kernel[..])),
            findings: report.findings.iter().map(|finding| (Some(&report.kernel[..]), finding)).collect(),
            unchecked: &report.unchecked,
            failures: Vec::new(),
            sources: &prepared.sources,
            ptx: Some(&prepared.ptx.path),
        };
        files.extend(for_ci.files(checking)?);
        Ok(files)
    }

    /// Renames the written files to their targets, unless one of them would replace an input.
    pub fn commit(&self, files: impl IntoIterator<Item = PendingFile>) -> Result<(), String> {
        let files: Vec<_> = files.into_iter().collect();
        files.iter().try_for_each(|file| self.inputs.protect_from(file.path()))?;
        PendingFile::commit(files)
    }

    /// Whether an output goes to standard output, so that nothing else may.
    pub fn writes_to_stdout(&self) -> bool {
        self.config.outputs().any(|path| PendingFile::is_stdout(path))
    }
}

/// Real data may never give the NaN or the infinity that made-up data does.
fn excuse_made_up_inputs(report: &mut Report, buffers: &[Buffer]) {
    for finding in &mut report.findings {
        let Detail::NonFinite(number) = &finding.detail else { continue };
        let made_up = buffers.iter().filter(|buffer| buffer.is_made_up && number.buffers.contains(&buffer.name));
        let buffers: Vec<_> = made_up.map(|buffer| buffer.name.clone()).collect();
        if !buffers.is_empty() {
            finding.severity = Severity::Warning;
            finding.add_remark(Remark::MadeUpInputs { buffers });
        }
    }
}
