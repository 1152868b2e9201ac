//! `--reference`: a Python process that calls the user's function.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use lanescope_session::reference::SERVER;
use lanescope_session::toolkit;

/// A function in a Python file.
#[derive(Clone)]
pub(crate) struct FunctionName {
    pub(crate) file: PathBuf,
    function: String,
}

pub(crate) struct Python(Mutex<Child>);

impl FromStr for FunctionName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = text.rsplit_once(':').filter(|(_, name)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        let (file, function) = named.unwrap_or((text, "reference"));
        if file.is_empty() || function.is_empty() {
            return Err("expected a file and a function, like reference.py:attention");
        }
        Ok(Self { file: file.trim_end_matches(':').into(), function: function.into() })
    }
}

impl Python {
    pub(crate) fn start(FunctionName { file, function }: &FunctionName) -> Result<Self, String> {
        let python = toolkit::python();
        let mut command = Command::new(python);
        command.args(["-c", SERVER]).arg(file).arg(function).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn().map_err(|error| format!("`--reference` needs `{}`: {error}", python.display()))?;
        Ok(Self(Mutex::new(child)))
    }

    pub(crate) fn ask(&self, question: &str) -> Result<String, String> {
        let child = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut answer = String::new();
        if let Some((input, output)) = child.stdin.as_mut().zip(child.stdout.as_mut()) {
            _ = writeln!(input, "{question}").and_then(|()| BufReader::new(output).read_line(&mut answer));
        }
        if answer.is_empty() { Err("the reference's process has ended without an answer".into()) } else { Ok(answer) }
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let child = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        _ = child.kill().and_then(|()| child.wait());
    }
}
