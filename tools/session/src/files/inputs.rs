//! The files that a run has read, which none of its outputs may replace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::{PendingFile, cannot};

#[derive(Default)]
pub struct Inputs(Mutex<BTreeSet<PathBuf>>);

impl Inputs {
    pub fn add(&self, path: &Path) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into());
    }

    /// Refuses an output that is an input under any name.
    pub(crate) fn protect_from(&self, output: &Path) -> Result<(), String> {
        if !output.is_file() || PendingFile::is_stdout(output) {
            return Ok(());
        }
        let inputs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match inputs.iter().find(|input| input.is_file() && same_file::is_same_file(input, output).unwrap_or(false)) {
            Some(input) => {
                Err(cannot("write", output, format!("it would replace `{}`, an input of this run", input.display())))
            }
            None => Ok(()),
        }
    }
}
