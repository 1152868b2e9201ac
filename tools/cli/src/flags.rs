//! The flags of every command that runs a kernel.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lanescope_sim::{Gpu, Options, Progress};

/// Runs that are over sooner show no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The GPU to imitate, whatever the PTX's .target
    #[arg(long, default_value = Gpu::ALL[0].arch, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    pub(crate) arch: &'static Gpu,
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

pub(crate) fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| values.iter().copied().find(|&value| name(value) == given).ok_or("unknown");
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(named)
}

impl Flags {
    /// Calls `run` with the options that the flags give, under a progress bar.
    pub(crate) fn with_options<T>(&self, run: impl FnOnce(Options) -> T) -> T {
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

        let mut options = Options::default();
        (options.fmad, options.threads) = (self.fmad == "on", self.threads);
        options.max_instructions = self.max_instructions;
        options.progress = std::io::IsTerminal::is_terminal(&std::io::stderr()).then_some(&show);
        run(options)
    }
}
