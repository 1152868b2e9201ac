//! What the commands that run a kernel have in common.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lanescope_sim::{Device, Error, Gpu, Launch, Location, Module, Options, Progress, Text};

use crate::Failure;
use crate::files::{Pending, Ptx, find_source};
use crate::launch_file::{Buffer, LaunchFile};

/// Runs that are over sooner show no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The launch file; `lanescope init` prints one
    #[arg(value_name = "LAUNCH.toml")]
    launch: PathBuf,
    /// The GPU to imitate, whatever the PTX's .target
    #[arg(long, default_value = Gpu::ALL[0].arch, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    arch: &'static Gpu,
    /// Fuse mul and add as ptxas does by default, or run the PTX as written
    #[arg(long, default_value = "on", value_parser = ["on", "off"])]
    fmad: String,
    /// Host threads; results do not depend on them [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Give up on a block after this many warp instructions
    #[arg(long, value_name = "N", default_value_t = Options::default().max_instructions)]
    max_instructions: u64,
}

/// A launch that is ready to run.
pub(crate) struct Prepared<'a> {
    flags: &'a Flags,
    file: LaunchFile,
    ptx: Ptx,
    module: Module,
    launch: Launch,
    pub(crate) device: Device,
    pub(crate) buffers: Vec<Buffer>,
}

pub(crate) fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| values.iter().copied().find(|&value| name(value) == given).ok_or("unknown");
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(named)
}

impl Flags {
    /// `outputs` are tried first, since a path that cannot be written should not cost the whole run.
    pub(crate) fn prepare(&self, outputs: &[&Option<PathBuf>]) -> Result<Prepared<'_>, Failure> {
        let file = LaunchFile::read(&self.launch)?;
        outputs.iter().copied().flatten().try_for_each(|path| Pending::new(path).map(drop))?;
        let (ptx, mut device) = (Ptx::read(&file.ptx)?, Device::new(self.arch));
        let module = device.load(&ptx.text).map_err(|error| ptx.explain(error))?;
        let (launch, buffers) = file.set_up(&mut device).map_err(|why| self.blame(&why))?;
        Ok(Prepared { flags: self, file, ptx, module, launch, device, buffers })
    }

    fn blame(&self, why: &str) -> Failure {
        format!("{}: {why}", self.launch.display()).into()
    }
}

impl Prepared<'_> {
    /// Calls `run` with the options that the flags give, under a progress bar.
    pub(crate) fn simulate<T>(
        &mut self,
        run: impl FnOnce(&mut Device, &Module, &Launch, Options) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        // The bar draws itself only on a terminal, and clears itself when it is dropped.
        let bar = LazyLock::new(|| {
            let style = ProgressStyle::with_template("{spinner} {wide_bar} {human_pos}/{human_len} blocks, {eta} left");
            let bar = ProgressBar::no_length()
                .with_style(style.expect("the template is valid"))
                .with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        let start = Instant::now();
        let show = |Progress { finished, blocks, .. }| {
            if start.elapsed() > PATIENCE && (bar.position() < finished || bar.length().is_none()) {
                bar.set_length(blocks);
                bar.set_position(finished);
            }
            ControlFlow::Continue(())
        };

        let (flags, mut options) = (self.flags, Options::default());
        (options.fmad, options.threads) = (flags.fmad == "on", flags.threads);
        options.max_instructions = flags.max_instructions;
        options.progress = std::io::IsTerminal::is_terminal(&std::io::stderr()).then_some(&show);
        run(&mut self.device, &self.module, &self.launch, options).map_err(|error| self.explain(error))
    }

    pub(crate) fn explain(&self, error: Error) -> Failure {
        match error {
            Error::Launch(why) => self.flags.blame(&why),
            other => self.ptx.explain(other),
        }
    }

    /// Calls `render` with a renderer that can quote the sources of these locations.
    pub(crate) fn render<'a>(
        &self,
        locations: impl Iterator<Item = &'a Location>,
        render: impl FnOnce(&Text) -> String,
    ) -> String {
        let folders: [&Path; 2] = [self.file.ptx.parent().unwrap_or(&self.file.folder), &self.file.folder];
        let files: BTreeSet<&str> = locations.filter(|at| !at.inlined).filter_map(|at| at.file.as_deref()).collect();
        let sources: Vec<_> = files.into_iter().filter_map(|file| Some((file, find_source(file, &folders)?))).collect();
        let mut text = Text::new(&self.ptx.path, &self.ptx.text);
        sources.iter().for_each(|(file, (path, source))| text.add_source(file, path, source));
        render(&text)
    }
}
