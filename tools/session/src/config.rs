//! The options of a run. Each is declared once, as a flag, here or in `limits.rs`. The commands flatten these structs
//! into their arguments, and Python takes its keywords from [`Config::keywords`].

use std::num::NonZero;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Command, FromArgMatches};
use lanescope_sim::{Blocks, Checks, Device, Gpu, Kind, Limits, Options, Waiver};

use crate::Failure;
use crate::limits::{HEADING, LimitFlags};

const CHECKS: [&str; 5] = ["all", "none", "banks", "hazards", "fragments"];

/// What to simulate, and within which limits.
#[derive(Clone, Default, Args)]
pub struct MachineOptions {
    /// The GPU to imitate, whatever the PTX's .target [default: sm_90, the one that a target such as sm_120a names, or the one that is compared with]
    #[arg(long, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    pub arch: Option<&'static Gpu>,
    /// Fuse mul and add as ptxas does by default, or run the PTX as written [default: on]
    #[arg(long, value_parser = one_of(&[true, false], on_or_off))]
    pub fmad: Option<bool>,
    /// Host threads; results do not depend on them [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZero<usize>>,
    /// Also quote kernel sources from this folder, and not only from those of the launch file and the PTX
    #[arg(long, value_name = "FOLDER")]
    pub sources: Vec<PathBuf>,
    /// Give up on a block after this many warp instructions [default: after 100000000, or 45 s, without progress]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    max_instructions: Option<u64>,
    #[command(flatten)]
    limits: LimitFlags,
}

/// What to check, and what counts as an error.
#[derive(Clone, Default, Args)]
pub struct CheckOptions {
    /// The optional checks, separated by commas
    #[arg(long, value_name = "LIST", default_value = "all", value_delimiter = ',', value_parser = CHECKS)]
    checks: Vec<String>,
    /// Estimate cycles, what bounds them, and where warps stall
    #[arg(long)]
    pub timing: bool,
    /// Time the machine code of `ptxas` if that is installed, or always a model of it [default: on]
    #[arg(long, value_parser = one_of(&[true, false], on_or_off))]
    ptxas: Option<bool>,
    /// Treat a kind of warning as an error; `unchecked` fails a run that left anything unchecked
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(Kind::ALL, Kind::name))]
    pub deny: Vec<Kind>,
    /// Accept findings: those of a kind, of a kernel or at FILE:LINE, or as in race@kernel.cu:57
    #[arg(long, value_name = "WAIVER", value_parser = waivers)]
    allow: Vec<WaiverList>,
    /// Write the report as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the report as one interactive page, with pictures of banks, fragments and waits; implies --timing
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the findings as SARIF, which code scanning shows on a pull request's lines
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,
    /// Write the findings as a JUnit test report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

/// The options that apply only to a command with a single launch. `exec` does not take them.
#[derive(Clone, Default, Args)]
pub struct SingleLaunchOptions {
    /// Run only some blocks: `sample`, or coordinates and ranges as in `0:4,-1`; it may be given several times
    #[arg(long, value_name = "PART", allow_hyphen_values = true)]
    pub blocks: Vec<Blocks>,
    /// Take shapes from the kernel's accesses, as `exec` does, and not from the buffers
    #[arg(long)]
    pub infer_shapes: bool,
    /// Write a timeline of warps, pipes and copies that Perfetto opens; implies --timing
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
    /// Write every buffer after the run, also when there are findings
    #[arg(long, value_name = "FILE.safetensors")]
    pub out: Option<PathBuf>,
    /// Let an output differ from its reference by atol + rtol × |expected| [default: by what rounding explains]
    #[arg(long, value_name = "X")]
    pub atol: Option<f64>,
    /// The relative part of that tolerance
    #[arg(long, value_name = "X")]
    pub rtol: Option<f64>,
}

/// All options.
#[derive(Clone, Default, Args)]
pub struct Config {
    #[command(flatten)]
    pub machine: MachineOptions,
    #[command(flatten)]
    pub checking: CheckOptions,
    #[command(flatten)]
    pub single_launch: SingleLaunchOptions,
}

#[derive(Clone)]
struct WaiverList(Vec<Waiver>);

/// Commas separate waivers, except within a kernel's template arguments or parameters.
fn waivers(text: &str) -> Result<WaiverList, String> {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from("<(".contains(c)) - i32::from(">)".contains(c));
        c == ',' && depth == 0
    };
    text.split(separates).map(str::parse).collect::<Result<_, _>>().map(WaiverList)
}

pub fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| values.iter().copied().find(|&value| name(value) == given).ok_or("unknown");
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).try_map(named)
}

pub fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

impl MachineOptions {
    pub fn gpu(&self) -> &'static Gpu {
        self.arch.unwrap_or(Gpu::ALL[0])
    }

    pub fn limits(&self) -> Limits {
        self.limits.get()
    }

    pub fn device(&self) -> Device {
        Device::with_limits(self.gpu(), self.limits())
    }

    /// The device for some PTX. Without `--arch`, a `.target` that only one architecture runs picks that.
    pub fn device_for(&self, ptx: &str) -> Device {
        Device::with_limits(self.arch.or_else(|| Gpu::required_by(ptx)).unwrap_or(self.gpu()), self.limits())
    }

    pub fn fmad(&self) -> bool {
        self.fmad.unwrap_or(true)
    }
}

impl CheckOptions {
    pub fn checks(&self) -> Checks {
        let wants = |check: &str| self.checks.iter().any(|given| given == check || given == "all");
        let mut checks = Checks::NONE;
        checks.banks = wants("banks");
        checks.hazards = wants("hazards");
        checks.fragments = wants("fragments");
        checks
    }

    pub(crate) fn waivers(&self) -> Vec<Waiver> {
        self.allow.iter().flat_map(|list| list.0.clone()).collect()
    }
}

impl Config {
    fn command() -> Command {
        Self::augment_args(Command::new("lanescope").no_binary_name(true).disable_help_flag(true))
    }

    /// Each option's name as a Python keyword, with the values that it accepts if those are a fixed list.
    pub fn keywords() -> Vec<(String, Vec<String>)> {
        let keyword = |flag: &clap::Arg| {
            let choices = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            Some((flag.get_long()?.replace('-', "_"), choices))
        };
        Self::command().get_arguments().filter_map(keyword).collect()
    }

    /// Reads the options from keywords and the texts of their values. A keyword may come several times, and a switch
    /// has no value.
    pub fn from_keywords(keywords: &[(String, Option<String>)]) -> Result<Self, Failure> {
        let flag = |(name, value): &(String, Option<String>)| {
            let flag = format!("--{}", name.replace('_', "-"));
            match value {
                Some(value) => format!("{flag}={value}"),
                None => flag,
            }
        };
        let matches = Self::command().try_get_matches_from(keywords.iter().map(flag));
        let config = matches.and_then(|matches| Self::from_arg_matches(&matches));
        config.map_err(|error| Failure::Rendered(error.to_string().split("\n\n").next().unwrap_or_default().into()))
    }

    /// The simulator's options, without callbacks.
    pub fn options<'a>(&self) -> Options<'a> {
        let Self { machine, checking, single_launch } = self;
        let mut options = Options::default();
        options.fmad = machine.fmad();
        options.threads = machine.threads;
        if let Some(limit) = machine.max_instructions {
            options.max_instructions = limit;
            options.patience = None;
        }
        options.checks = checking.checks();
        options.is_exhaustive = checking.deny.contains(&Kind::Unchecked);
        options.timing = checking.timing;
        options.assembler = checking.ptxas.unwrap_or(true).then_some(&crate::ptxas::assemble);
        options.html = checking.html.is_some();
        options.timeline = single_launch.trace.is_some();
        options
    }

    /// The paths of the files that the options ask to write.
    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        let CheckOptions { json, html, sarif, junit, .. } = &self.checking;
        [&self.single_launch.out, json, &self.single_launch.trace, html, sarif, junit].into_iter().flatten()
    }
}
