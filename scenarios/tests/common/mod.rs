//! What the tests of designs share.

use lanescope_scenarios::Design;
use lanescope_sim::{Checks, Device, Gpu, Kind, Options, Report};

/// The design with settings such as `m=64 n=32`.
pub(crate) fn with(design: Design, settings: &str) -> Design {
    let set = |design: Design, setting: &str| {
        let (name, value) = setting.split_once('=').unwrap();
        design.with(name, value).unwrap()
    };
    settings.split(' ').filter(|setting| !setting.is_empty()).fold(design, set)
}

pub(crate) fn run(design: &Design) -> Report {
    design.build().unwrap().run(&Gpu::SM_90, &Options::default()).unwrap()
}

/// Runs the design, moves one element of its `output` by `error`, and expects a mismatch of that element alone.
pub(crate) fn assert_one_wrong_element_is_noticed(design: &Design, output: &str, error: f64) {
    let mut options = Options::default();
    options.checks = Checks::NONE;
    let scenario = design.build().unwrap();
    let mut device = Device::new(&Gpu::SM_90);
    let loaded = scenario.load(&mut device).unwrap();
    let mut report = device.launch(&loaded.module, &loaded.launch, &options).unwrap();
    let values = loaded.read(&device, output).unwrap();
    loaded.write(&mut device, output, |i| values[i] + if i == 77 { error } else { 0.0 }).unwrap();
    scenario.verify(&device, &loaded, &mut report).unwrap();
    assert_eq!((kinds(&report), report.findings[0].count), (vec![Kind::Mismatch], 1), "{design:?}");
}

pub(crate) fn kinds(report: &Report) -> Vec<Kind> {
    report.findings.iter().map(|finding| finding.kind).collect()
}
