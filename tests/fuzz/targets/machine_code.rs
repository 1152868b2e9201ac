//! The reader of `nvdisasm`'s output, and the cycle model on what it has read. A form feed ends the PTX.
#![no_main]

#[path = "common/limits.rs"]
mod limits;
#[path = "common/words.rs"]
mod words;

use lanescope_sim::assembler::{Assembly, Source};
use lanescope_sim::{Argument, Checks, Device, Error, Gpu, Launch};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    words::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some((ptx, disassembly)) = text.split_once('\x0c') {
        _ = run(ptx, disassembly);
    }
});

fn run(ptx: &str, disassembly: &str) -> Result<(), Error> {
    let assemble = |_: Source| Ok(Assembly { registers: 32, disassembly: Ok(disassembly.into()) });
    let mut options = limits::options();
    options.checks = Checks::NONE;
    options.timing = true;
    options.assembler = Some(&assemble);
    let mut device = Device::with_limits(&Gpu::SM_90, limits::limits());
    let module = device.load(ptx)?;
    let mut launch = Launch::new([2, 1, 1], [64, 1, 1], Vec::new());
    for parameter in &module.kernel(None)?.parameters {
        launch.arguments.push(match parameter.bytes {
            8 => Argument::Address(device.allocate("data", 32 << 10)?),
            _ => Argument::Integer(21),
        });
    }
    device.launch(&module, &launch, &options).map(drop)
}
