//! The library's interface: what a device keeps between launches, cancelling, and names.

use std::ops::ControlFlow;

use lanescope_sim::{Argument, Device, Error, Gpu, Launch, Options, Progress, Text};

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

#[test]
fn variables_are_copied_within_their_bounds() {
    let mut device = Device::new(&Gpu::SM_90);
    let (module, mut bytes) = (device.load(&format!("{COUNTER} .const .b8 table[3] = {{1, 2, 3}};")).unwrap(), [0; 3]);
    device.write_variable(&module, "table", 1, &[7]).unwrap();
    device.read_variable(&module, "table", 0, &mut bytes).unwrap();
    assert_eq!((bytes, module.variable("table")), ([1, 7, 3], Some((3, None))));
    assert!(device.write_variable(&module, "total", 2, &bytes).is_err());
}

#[test]
fn freed_memory_is_out_of_bounds_until_its_address_is_needed() {
    let mut device = Device::new(&Gpu::SM_90);
    let (module, out) = (device.load(COUNTER).unwrap(), device.allocate("out", 4).unwrap());
    device.free(out).unwrap();
    assert!(device.free(out).is_err() && device.allocate("other", 4) != Ok(out));
    let report =
        device.launch(&module, &Launch::new([1; 3], [1; 3], vec![Argument::Address(out)]), &Options::default());
    assert!(report.unwrap().findings[0].message.contains("`out (freed)`"));
    assert!((0..2000).any(|_| device.allocate("more", 4) == Ok(out)));
}

/// It would take minutes if each `free` looked through the earlier ones.
#[test]
fn a_million_buffers_can_be_freed() {
    let mut device = Device::new(&Gpu::SM_90);
    let addresses: Vec<_> = (0..1_000_000).map(|_| device.allocate("", 0).unwrap()).collect();
    assert!(addresses.iter().all(|&address| device.free(address).is_ok()));
    assert!(device.free(addresses[0]).is_err());
    assert_eq!(device.allocate("again", 4).and_then(|address| device.free(address)), Ok(()));
}

#[test]
fn kernels_have_their_demangled_names() {
    let names = ["_ZN4demo4fillILi1EEEvPi", "_ZN4demo4fillILi2EEEvPi", "_Z3addPf", "_Z3addPd", "_ZN4demo4copyEv"];
    let ptx = names.iter().fold(".version 8.0\n".to_owned(), |ptx, name| format!("{ptx}.entry {name}() {{}}"));
    let module = Device::new(&Gpu::SM_90).load(&ptx).unwrap();
    let found =
        |name| module.kernel(Some(name)).map(|kernel| names.iter().position(|&name| name == kernel.name).unwrap()).ok();
    let given = ["demo::fill<2>", "void demo::fill<(int)1>(int *)", "add(double*)", "copy", "add", "fill", "demo"];
    assert_eq!(given.map(found), [Some(1), Some(0), Some(3), Some(4), None, None, None]);
}

#[test]
fn a_table_has_room_for_any_file_name() {
    let name = "k".repeat(70_000);
    let ptx = format!(
        ".version 8.0
        .file 1 \"{name}\"
        .entry store() {{
            .shared .b32 word;
            .loc 1 7 1
            st.shared.u32 [word], 1;
        }}"
    );
    let mut device = Device::new(&Gpu::SM_90);
    let module = device.load(&ptx).unwrap();
    let report = device.launch(&module, &Launch::new([1; 3], [1; 3], Vec::new()), &Options::default()).unwrap();
    assert!(Text::new("kernel.ptx", &ptx).report(&report).contains(&format!("{name}:7  st")));
}
