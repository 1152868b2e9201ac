//! A launch file, from its text to the run of its kernel and the writing of its buffers.
#![no_main]

include!("common/command.rs");
#[path = "common/limits.rs"]
mod limits;
#[path = "common/words.rs"]
mod words;

use std::path::{Path, PathBuf};
use std::{fs, io};

use lanescope_sim::{Device, Gpu, Text};
use toml::Value;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    words::mutate(data, size, max_size, seed)
});

/// It has the files that the seeds name.
fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/launch-files")
}

fn has_separator(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(['/', '\\']),
        Value::Array(items) => items.iter().any(has_separator),
        Value::Table(table) => table.values().any(has_separator),
        _ => false,
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No file outside the folder is to be read.
    if !files::decode(bytes).parse().is_ok_and(|table| has_separator(&Value::Table(table))) {
        let path = folder().join("launch.toml");
        // Some file systems flush a file that is overwritten.
        _ = fs::remove_file(&path);
        fs::write(&path, bytes).unwrap();
        _ = run(&path);
    }
});

fn run(path: &Path) -> Result<(), Failure> {
    let (file, limits) = (launch_file::LaunchFile::read(path)?, limits::limits());
    let (mut ptx, mut device) = (file.ptx(&Gpu::SM_90, limits)?, Device::with_limits(&Gpu::SM_90, limits));
    let module = ptx.load(&mut device, limits, file.kernel.as_deref())?;
    let (launch, buffers) = file.set_up(&mut device, limits, std::num::NonZero::new(1))?;
    let mut options = limits::options();
    options.timing = launch.registers.is_some();
    let report = device.launch(&module, &launch, &options).map_err(|error| ptx.explain(error))?;
    Text::new(&ptx.path, &ptx.text).report(&report);
    let read = |buffer: &launch_file::Buffer, offset: usize, piece: &mut [u8]| {
        device.read(buffer.address + offset as u64, piece).map_err(io::Error::other)
    };
    tensor::write_safetensors(&mut io::sink(), &buffers, [].into(), read).unwrap();
    for (buffer, expected) in buffers.iter().filter_map(|buffer| Some((buffer, buffer.expected.as_ref()?))) {
        let mut data = vec![0; buffer.bytes];
        read(buffer, 0, &mut data).unwrap();
        expected.compare(&buffer.name, buffer.dtype, &data);
    }
    Ok(())
}
