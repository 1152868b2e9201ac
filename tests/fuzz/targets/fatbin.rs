//! The reader of the fat binaries that `exec` finds in a program.
#![no_main]

#[path = "../../../tools/cuda/src/fatbin.rs"]
mod fatbin;

const MAX_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = fatbin::size(bytes.get(..fatbin::HEADER_BYTES as usize).unwrap_or(bytes));
    if let Ok(fatbin::Contents::Ptx(image)) = fatbin::contents(bytes, 90, MAX_BYTES) {
        assert!(image.ptx.chars().count() as u64 <= MAX_BYTES);
    }
});
