//! The checks' memory grows with the bytes that a kernel touches, and not with the length of its run.

use std::num::NonZero;

use lanescope_sim::{Argument, Device, Gpu, Launch, Options};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Copies, multiplies, stores and signals, again and again in the same places.
const LOOP: &str = "
    .version 8.0
    .target sm_80
    .entry laps(.param .u64 in, .param .u64 out, .param .u32 laps) {
        .shared .align 16 .b8 tile[1024];
        .reg .pred %p; .reg .b32 %t, %n, %s, %x, %r<4>; .reg .f32 %d<4>; .reg .b64 %in, %out, %flag;
        ld.param.u64 %in, [in]; ld.param.u64 %flag, [out]; ld.param.u32 %n, [laps];
        mov.u32 %t, %tid.x; mov.u32 %s, tile; mov.u32 %x, %ctaid.x;
        mad.lo.u32 %s, %t, 16, %s; mad.wide.u32 %in, %t, 16, %in;
        mad.lo.u32 %x, %x, 64, %t; mad.wide.u32 %out, %x, 4, %flag;
        mov.f32 %d0, 0.0; mov.f32 %d1, 0.0; mov.f32 %d2, 0.0; mov.f32 %d3, 0.0;
    LAP:
        cp.async.ca.shared.global [%s], [%in], 16;
        cp.async.commit_group;
        cp.async.wait_group 0;
        bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%s];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%d0, %d1, %d2, %d3}, {%r0, %r1, %r2, %r3}, {%r0, %r2},
            {%d0, %d1, %d2, %d3};
        bar.warp.sync -1;
        st.global.f32 [%out+4], %d0;
        membar.gl;
        atom.global.add.u32 %x, [%flag], 1;
        bar.sync 0;
        add.u32 %n, %n, -1; setp.ne.u32 %p, %n, 0; setp.ne.and.u32 %p, %x, -1, %p;
        @%p bra LAP;
    }";

fn peak_heap_bytes(laps: i128) -> usize {
    let mut device = Device::new(&Gpu::SM_90);
    let module = device.load(LOOP).unwrap();
    let [input, out] = ["in", "out"].map(|name| Argument::Address(device.allocate(name, 1024).unwrap()));
    let launch = Launch::new([2, 1, 1], [64, 1, 1], vec![input, out, Argument::Integer(laps)]);
    let mut options = Options::default();
    // On several threads, the peak would depend on how their allocations overlap in time.
    options.threads = NonZero::new(1);
    HEAP.reset_peak_usage();
    assert!(device.launch(&module, &launch, &options).unwrap().complete);
    HEAP.peak_usage()
}

#[test]
fn ten_times_the_laps_take_no_more_memory() {
    let short = peak_heap_bytes(500);
    let long = peak_heap_bytes(5000);
    assert!(long < short + short / 10, "{short} bytes, then {long}");
}
