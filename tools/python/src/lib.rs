//! `lanescope._native`: see `lanescope/_native.pyi`.

mod launch;
mod memory;
mod session;

use std::ffi::{CString, OsString};
use std::path::PathBuf;

use lanescope_layout::{picture, with_max_leaves};
use lanescope_session::{Config, reference, toolkit};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

pyo3::create_exception!(lanescope, Error, PyException, "Input that cannot be run.");

#[pyfunction]
fn evaluate(sources: Vec<(String, String)>, expression: &str, max_leaves: usize) -> PyResult<(String, Vec<String>)> {
    with_max_leaves(max_leaves, || lanescope::evaluate_after(&sources, expression))
        .map(|(value, warnings)| (value.to_string(), warnings))
        .map_err(Error::new_err)
}

#[pyfunction]
fn svg(sources: Vec<(String, String)>, expression: &str, max_leaves: usize) -> PyResult<String> {
    with_max_leaves(max_leaves, || {
        let (value, _) = lanescope::evaluate_after(&sources, expression).map_err(Error::new_err)?;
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
    if let Some(interpreter) = interpreter {
        toolkit::PYTHON.get_or_init(|| interpreter);
    }
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("KEYWORDS", Config::keywords().into_py_dict(module.py())?)?;
    let server = CString::new(reference::SERVER)?;
    let server = PyModule::from_code(module.py(), &server, c"<lanescope>", c"lanescope._reference")?;
    module.add("Reference", server.getattr("Reference")?)?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(evaluate, module)?)?;
    module.add_function(wrap_pyfunction!(svg, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
