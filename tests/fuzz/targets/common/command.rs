// The command's readers, as source at the root of a target. So they stay private, and no GPU back end is built.

#[path = "../../../../tools/cli/src/expect.rs"]
#[allow(dead_code)]
mod expect;
#[path = "../../../../tools/cli/src/failure.rs"]
#[allow(dead_code)]
mod failure;
#[path = "../../../../tools/cli/src/files/mod.rs"]
#[allow(dead_code, unused_imports)]
mod files;
#[path = "../../../../tools/cli/src/launch_file.rs"]
#[allow(dead_code)]
mod launch_file;
#[path = "../../../../tools/cli/src/tensor/mod.rs"]
#[allow(dead_code, unused_imports)]
mod tensor;

use failure::Failure;

/// A failed allocation is to count as a crash.
mod guard {
    pub(crate) fn recoverable<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}

/// Flags can make `nvcc` run any program, so it never gets fuzzed ones.
mod nvcc {
    use std::path::{Path, PathBuf};

    pub(crate) fn is_source(_: &Path) -> bool {
        false
    }

    pub(crate) fn compile(
        _: &Path,
        _: &Path,
        _: &[String],
        _: &[PathBuf],
        _: &lanescope_sim::Gpu,
    ) -> Result<crate::files::Ptx, String> {
        Err("there is no `nvcc`".into())
    }
}
