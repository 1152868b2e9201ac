//! `lanescope._native`: see `lanescope/_native.pyi`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use lanescope::host;
use lanescope_layout::{picture, with_max_leaves};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

/// How often a run looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(50);
/// As that of a main thread. Demangling and parsing recurse.
const STACK_BYTES: usize = 8 << 20;

pyo3::create_exception!(lanescope, Error, PyException, "Input that cannot be run.");

/// Python handles signals only on its main thread, so the work goes to another.
#[pyfunction]
fn run(
    py: Python,
    job: String,
    flags: Vec<String>,
    memory: Vec<PyBackedBytes>,
) -> PyResult<(String, String, Vec<Vec<u8>>)> {
    let (memory, cancelled) = (memory.iter().map(|bytes| bytes.to_vec()).collect(), Arc::new(AtomicBool::new(false)));
    let ((sender, receiver), flag) = (mpsc::channel(), cancelled.clone());
    thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(host::run(&job, &flags, memory, flag)).is_ok())?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(PATIENCE) {
                Ok(outcome) => return outcome.map(|it| (it.json, it.text, it.memory)).map_err(Error::new_err),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    Python::attach(|py| py.check_signals())
                        .inspect_err(|_| cancelled.store(true, Ordering::Relaxed))?;
                }
                Err(_) => return Err(PyRuntimeError::new_err("lanescope panicked, which is a bug of its own")),
            }
        }
    })
}

#[pyfunction]
fn evaluate(expression: &str, max_leaves: usize) -> PyResult<(String, Vec<String>)> {
    with_max_leaves(max_leaves, || host::evaluate(expression))
        .map(|(value, warnings)| (value.to_string(), warnings))
        .map_err(Error::new_err)
}

#[pyfunction]
fn svg(expression: &str, max_leaves: usize) -> PyResult<String> {
    with_max_leaves(max_leaves, || {
        let (value, _) = host::evaluate(expression).map_err(Error::new_err)?;
        value.picture(&picture::Options::default()).map_err(|error| Error::new_err(error.to_string()))
    })
}

#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| lanescope::main(arguments))
}

#[pymodule]
#[pyo3(name = "_native")]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    let interpreter: Option<PathBuf> = module.py().import("sys")?.getattr("executable")?.extract()?;
    interpreter.into_iter().for_each(host::set_python);
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run, module)?)?;
    module.add_function(wrap_pyfunction!(evaluate, module)?)?;
    module.add_function(wrap_pyfunction!(svg, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
