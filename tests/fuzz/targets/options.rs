//! What users type. Each line is an option such as `allow=race@kernel.cu:5`, flags for `nvcc`, an element, and a line of
//! the kernel's source, which may have a waiver.
#![no_main]

#[path = "common/limits.rs"]
mod limits;
#[path = "common/words.rs"]
mod words;

use std::path::Path;

use lanescope_session::files::Inputs;
use lanescope_session::nvcc::Flags;
use lanescope_session::{Config, tensor};
use lanescope_sim::{Argument, Device, Error, Launch, Text, Waivers};

/// It reads a word that nothing has written, so that there is a finding to waive.
const PTX: &str = r#".version 8.0 .target sm_80 .address_size 64 .file 1 "kernel.cu"
.entry _Z4copyIiEvPT_(.param .u64 out) { .reg .b32 %r; .reg .b64 %a; .shared .b32 word;
.loc 1 1 1
ld.param.u64 %a, [out]; ld.shared.b32 %r, [word];
.loc 1 2 1
st.global.b32 [%a], %r; }"#;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    words::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for line in text.lines() {
        _ = tensor::parse_element(line);
        _ = line.parse::<tensor::DType>();
        // No file of options outside this folder is to be read.
        if !line.contains(['/', '\\']) {
            _ = Flags::untrusted(Path::new("corpus"), line.split(' ').map(Into::into).collect(), &Inputs::default());
        }
    }
    let keyword = |line: &str| line.split_once('=').map(|(name, value)| (name.into(), Some(value.into())));
    if let Ok(config) = Config::from_keywords(&Vec::from_iter(text.lines().filter_map(keyword))) {
        _ = run(&config, text);
    }
});

fn run(config: &Config, source: &str) -> Result<(), Error> {
    let mut options = limits::options();
    options.blocks = &config.single_launch.blocks;
    let mut device = Device::with_limits(config.machine.gpu(), limits::limits());
    let module = device.load(PTX)?;
    let launch = Launch::new([3, 2, 1], [1, 1, 1], vec![Argument::Address(device.allocate("out", 4)?)]);
    let mut report = device.launch(&module, &launch, &options)?;
    let given = source.lines().filter_map(|line| line.strip_prefix("allow=")?.parse().ok());
    let mut waivers = Waivers::new(&Vec::from_iter(given));
    waivers.apply(&mut report, &|_| Some(source.into()));
    report.findings.extend(waivers.unused());
    Text::new("kernel.ptx", PTX).report(&report);
    Ok(())
}
