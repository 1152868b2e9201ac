//! A library that replaces one of NVIDIA's. Each of its functions hands its name and its arguments to the shim.
//!
//! The lists in `calls` have the names that CUDA 12 and 13 export, so that a call which we lack can be named.
#![cfg(target_os = "linux")]
#![no_std]
#![expect(unsafe_code, reason = "it defines and calls C functions")]

unsafe extern "C" {
    safe fn lanescope_forward(name: *const u8, length: usize, major: u64, arguments: &[u64; 24]) -> u64;
}

/// All arguments of the calls that we have are integers, pointers or structs of them. On x86-64 and AArch64 those lie
/// in the same registers and stack slots as words do, and the words that a caller did not pass are just unused bits.
macro_rules! calls {
    ($major:literal; $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64, l: u64,
            m: u64, n: u64, o: u64, p: u64, q: u64, r: u64, s: u64, t: u64, u: u64, v: u64, w: u64, x: u64,
        ) -> u64 {
            let arguments = [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x];
            lanescope_forward(stringify!($name).as_ptr(), stringify!($name).len(), $major, &arguments)
        }
    )+};
}

include!(concat!(env!("OUT_DIR"), "/calls.rs"));
