//! A launch file, from its text to the run of its kernel and the writing of its buffers.
#![no_main]

#[path = "common/limits.rs"]
mod limits;
#[path = "common/words.rs"]
mod words;

use std::path::{Path, PathBuf};
use std::{fs, io};

use lanescope_session::prepared::Prepared;
use lanescope_session::{Config, Failure, Session, files, tensor};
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
    // No file outside the folder is to be read, and `nvcc` is not to run.
    let is_unsafe = |table: toml::Table| table.contains_key("source") || has_separator(&Value::Table(table));
    if !files::decode(bytes).parse().is_ok_and(is_unsafe) {
        let path = folder().join("launch.toml");
        // Some file systems flush a file that is overwritten.
        _ = fs::remove_file(&path);
        fs::write(&path, bytes).unwrap();
        _ = run(&path);
    }
});

fn run(path: &Path) -> Result<(), Failure> {
    let limits = limits::limits();
    let keywords = [
        ("max_registers", limits.registers.to_string()),
        ("max_stack_size", limits.stack_bytes.to_string()),
        ("max_buffer_memory", limits.buffer_bytes.to_string()),
        ("threads", "1".into()),
    ];
    let session = Session::new(Config::from_keywords(&keywords.map(|(name, value)| (name.into(), Some(value))))?)?;
    let mut prepared = session.prepare_file(path)?;
    let Prepared { device, origin, .. } = &mut prepared;
    let ((module, launch), mut options) = (origin.kernel(), limits::options());
    options.timing = launch.registers.is_some();
    let report = device.launch(module, launch, &options).map_err(|error| prepared.explain(error))?;
    prepared.text(&report);
    tensor::write_safetensors(&mut io::sink(), &prepared.buffers, [].into(), prepared.reader()).unwrap();
    Ok(())
}
