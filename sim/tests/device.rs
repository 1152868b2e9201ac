//! The library's interface: what a device keeps between launches, and cancelling.

use std::ops::ControlFlow;

use lanescope_sim::{Argument, Device, Error, Gpu, Launch, Options, Progress};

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
