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
    let module = device.load(COUNTER).unwrap();
    let out = device.allocate("out", 4).unwrap();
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
    let module = device.load(COUNTER).unwrap();
    let out = device.allocate("out", 4).unwrap();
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
    let module = device.load(&format!("{COUNTER} .const .b8 table[3] = {{1, 2, 3}};")).unwrap();
    let mut bytes = [0; 3];
    device.write_variable(&module, "table", 1, &[7]).unwrap();
    device.read_variable(&module, "table", 0, &mut bytes).unwrap();
    assert_eq!((bytes, module.variable("table")), ([1, 7, 3], Some((3, None))));
    assert!(device.write_variable(&module, "total", 2, &bytes).is_err());
}

#[test]
fn freed_memory_is_out_of_bounds_until_its_address_is_needed() {
    let mut device = Device::new(&Gpu::SM_90);
    let module = device.load(COUNTER).unwrap();
    let out = device.allocate("out", 4).unwrap();
    device.free(out).unwrap();
    assert!(device.free(out).is_err() && device.allocate("other", 4) != Ok(out));
    let report =
        device.launch(&module, &Launch::new([1; 3], [1; 3], vec![Argument::Address(out)]), &Options::default());
    assert!(report.unwrap().findings[0].message.contains("`out (freed)`"));
    assert!((0..2000).any(|_| device.allocate("more", 4) == Ok(out)));
}

/// This test would take minutes if each `free` searched through the earlier ones.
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

/// One thread writes the first `count` words, in turn, and stays on the last for `extra` more rounds.
fn persistent(count: u32, extra: u32) -> Result<u64, Error> {
    let ptx = format!(
        ".version 8.0 .entry work(.param .u64 out) {{ .reg .pred %p; .reg .b32 %i, %at; .reg .b64 %out, %a;
            ld.param.u64 %out, [out]; mov.u32 %i, 0;
        NEXT:
            min.u32 %at, %i, {count} - 1; mad.wide.u32 %a, %at, 4, %out; st.global.u32 [%a], %i;
            add.u32 %i, %i, 1; setp.lt.u32 %p, %i, {count} + {extra}; @%p bra NEXT; }}"
    );
    let mut device = Device::new(&Gpu::SM_90);
    let mut options = Options::default();
    let module = device.load(&ptx)?;
    let out = device.allocate("out", 4 * u64::from(count))?;
    options.max_instructions = 20_000;
    Ok(device.launch(&module, &Launch::new([1; 3], [1; 3], vec![Argument::Address(out)]), &options)?.warp_instructions)
}

#[test]
fn the_limit_on_instructions_counts_only_those_without_progress() {
    assert!(persistent(100_000, 0).is_ok_and(|instructions| instructions > 500_000));
    assert!(matches!(persistent(10, 100_000), Err(Error::Limit(_))));
}

#[test]
fn a_spin_lock_costs_about_its_number_of_takers() {
    let ptx = ".version 8.0 .entry take(.param .u64 data) { .reg .pred %p; .reg .b32 %r; .reg .b64 %a;
            ld.param.u64 %a, [data];
        LOCK:
            atom.acquire.gpu.global.cas.b32 %r, [%a], 0, 1; setp.ne.u32 %p, %r, 0; @%p bra LOCK;
            ld.global.u32 %r, [%a+4]; add.u32 %r, %r, 1; st.global.u32 [%a+4], %r;
            st.release.gpu.global.u32 [%a], 0; }";
    let [few, many] = [100, 1000].map(|blocks| {
        let mut device = Device::new(&Gpu::SM_90);
        let module = device.load(ptx).unwrap();
        let data = device.allocate("data", 8).unwrap();
        let launch = Launch::new([blocks, 1, 1], [1; 3], vec![Argument::Address(data)]);
        let report = device.launch(&module, &launch, &Options::default()).unwrap();
        assert_eq!(report.findings, []);
        report.warp_instructions
    });
    assert!(many < 15 * few, "{few} and {many} instructions");
}
