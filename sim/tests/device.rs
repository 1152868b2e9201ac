//! The library's interface: what a device keeps between launches, cancelling, and damaged PTX.

use std::ops::ControlFlow;

use lanescope_sim::{Argument, Device, Error, Gpu, Launch, Options, Progress};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const COUNTER: &str = "
    .version 8.0
    .global .u32 total = 100;
    .entry count(.param .u64 out) {
        .reg .b32 %r; .reg .b64 %a;
        ld.param.u64 %a, [out];
        atom.global.add.u32 %r, [total], 1;
        red.global.max.u32 [%a], %r;
    }";

#[test]
fn module_variables_outlast_a_launch() {
    let mut device = Device::new(&Gpu::SM_90);
    let (module, out) = (device.load(COUNTER).unwrap(), device.allocate("out", 4).unwrap());
    for expected in [109u32, 119] {
        device
            .launch(&module, &Launch::new([2, 1, 1], [5, 1, 1], vec![Argument::Address(out)]), &Options::default())
            .unwrap();
        let mut bytes = [0; 4];
        device.read(out, &mut bytes).unwrap();
        assert_eq!(u32::from_le_bytes(bytes), expected);
    }
    assert!(matches!(device.write(out + 1, &[0; 4]), Err(Error::Memory(_))));
}

#[test]
fn the_progress_callback_can_cancel() {
    let mut device = Device::new(&Gpu::SM_90);
    let (module, out) = (device.load(COUNTER).unwrap(), device.allocate("out", 4).unwrap());
    let stop =
        |progress: Progress| if progress.finished < 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut options = Options::default();
    options.progress = Some(&stop);
    let endless = Launch::new([i32::MAX as u32, 65535, 65535], [1, 1, 1], vec![Argument::Address(out)]);
    assert_eq!(device.launch(&module, &endless, &options), Err(Error::Cancelled));
}

/// Real kernels with words exchanged, dropped or made extreme. Each must end in a report or an error.
#[test]
fn damaged_ptx_never_panics() {
    let kernels = [
        include_str!("../../tests/cases/kernels/barriers/kernel.ptx"),
        include_str!("../../tests/cases/kernels/calls/kernel.ptx"),
        include_str!("../../tests/cases/kernels/corners/kernel.ptx"),
        include_str!("../../tests/cases/kernels/lanes/kernel.ptx"),
        include_str!("../../tests/cases/kernels/sgemm/kernel.ptx"),
        include_str!("../../tests/cases/kernels/wmma/kernel.ptx"),
    ];
    let extremes = ["0", "-1", "33", "4294967295", "9223372036854775807", "_", "{", "}", ""];
    let (mut random, mut reports) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    let mut options = Options::default();
    options.max_instructions = 20_000;
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    for kernel in kernels.iter().cycle().take(rounds * kernels.len()) {
        let mut words: Vec<&str> = kernel.split_inclusive([' ', '\t', '\n', ',', ';', '.', '[', ']', '+']).collect();
        let original = words.clone();
        let mut replacement = String::new();
        for _ in 0..random.random_range(1..4) {
            // A word that starts and ends alike often still makes sense.
            let at = random.random_range(0..words.len());
            let ends = |word: &str| (word.chars().take(2).filter(|c| !c.is_numeric()).last(), word.chars().last());
            let alike: Vec<_> = original.iter().filter(|word| ends(word) == ends(original[at])).collect();
            words[at] = alike[random.random_range(0..alike.len())];
        }
        let numbers: Vec<_> = (0..words.len())
            .filter(|&at| words[at].starts_with(char::is_numeric) && words[at].ends_with([';', ']']))
            .collect();
        let at = numbers[random.random_range(0..numbers.len())];
        replacement.extend([extremes[random.random_range(0..extremes.len())], &words[at][words[at].len() - 1..]]);
        words[at] = &replacement;

        let mut device = Device::new(&Gpu::SM_90);
        let buffers = ["in", "out"].map(|name| Argument::Address(device.allocate(name, 1 << 15).unwrap()));
        let launch = Launch::new([1, 1, 1], [128, 1, 1], buffers.into());
        reports += usize::from(
            device.load(&words.concat()).and_then(|module| device.launch(&module, &launch, &options)).is_ok(),
        );
    }
    assert!(reports > rounds, "only {reports} kernels got as far as running");
}
