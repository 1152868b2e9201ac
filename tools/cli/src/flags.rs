//! The flags of every command that runs a kernel.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use lanescope_sim::{Device, Gpu, Limits, Options, Progress};

use crate::limits::{HEADING, LimitFlags};
use crate::progress::Bar;

#[derive(Clone, clap::Args)]
pub(crate) struct Flags {
    /// The GPU to imitate, whatever the PTX's .target [default: sm_90, or the one that is compared with]
    #[arg(long, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    pub(crate) arch: Option<&'static Gpu>,
    /// Fuse mul and add as ptxas does by default, or run the PTX as written [default: on]
    #[arg(long, value_parser = one_of(&[true, false], switch))]
    pub(crate) fmad: Option<bool>,
    /// Host threads; results do not depend on them [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZero<usize>>,
    /// Give up on a block after this many warp instructions
    #[arg(long, value_name = "N", help_heading = HEADING, default_value_t = Options::default().max_instructions)]
    max_instructions: u64,
    #[command(flatten)]
    limits: LimitFlags,
    /// Lets another thread stop the run. There is no progress bar then.
    #[arg(skip)]
    pub(crate) cancelled: Option<Arc<AtomicBool>>,
}

pub(crate) fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| values.iter().copied().find(|&value| name(value) == given).ok_or("unknown");
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(named)
}

pub(crate) fn switch(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

impl Flags {
    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.arch.unwrap_or(Gpu::ALL[0])
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits.get()
    }

    pub(crate) fn device(&self) -> Device {
        Device::with_limits(self.gpu(), self.limits())
    }

    pub(crate) fn fmad(&self) -> bool {
        self.fmad.unwrap_or(true)
    }

    /// Calls `run` with the options that the flags give, under a progress bar.
    pub(crate) fn with_options<T>(&self, run: impl FnOnce(Options) -> T) -> T {
        let bar = Bar::new("blocks").filter(|_| self.cancelled.is_none());
        let show = |Progress { finished, blocks, .. }| {
            bar.iter().for_each(|bar| bar.show(finished, blocks));
            let is_cancelled = self.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
            if is_cancelled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let mut options = Options::default();
        (options.fmad, options.threads, options.max_instructions) = (self.fmad(), self.threads, self.max_instructions);
        options.progress = (bar.is_some() || self.cancelled.is_some()).then_some(&show);
        run(options)
    }
}
