//! From the bytes of a PTX file to decoded kernels, or to the text of the refusal. Form feeds separate files to link.
#![no_main]

#[path = "common/limits.rs"]
mod limits;

use lanescope_session::files;
use lanescope_sim::{Device, Gpu, demangled};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut text = files::decode(bytes);
    if text.contains('\x0c') {
        text = lanescope_isa::link(&Vec::from_iter(text.split('\x0c')));
    }
    let mut ptx = files::Ptx { path: "kernel.ptx".into(), text: text.into() };
    lanescope_isa::significant_tokens(&ptx.text).for_each(drop);
    lanescope_isa::with_explicit_rounding(&ptx.text);
    let mut device = Device::with_limits(&Gpu::SM_90, limits::limits());
    let Ok(module) = ptx.load(&mut device, limits::limits(), None) else { return };
    for kernel in module.kernels().iter().take(2) {
        _ = module.kernel(Some(&demangled(&kernel.name)));
        _ = device.resources(&module, Some(&kernel.name)).map_err(|error| ptx.explain(error));
    }
});
