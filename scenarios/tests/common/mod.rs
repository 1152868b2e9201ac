//! What the tests of designs share.

use lanescope_scenarios::Design;
use lanescope_sim::{Gpu, Kind, Options, Report};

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

pub(crate) fn kinds(report: &Report) -> Vec<Kind> {
    report.findings.iter().map(|finding| finding.kind).collect()
}
