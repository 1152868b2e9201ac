//! `lanescope env`

use std::fs;
use std::path::PathBuf;

use lanescope_cuda::{install_libraries, nvcc_flags, shell_word};
use lanescope_session::Failure;
use lanescope_session::config::one_of;
use lanescope_session::files::{cache_folder, cannot};
use lanescope_sim::Gpu;

#[derive(clap::Args)]
#[command(
    after_help = "Use it as in `eval \"$(lanescope env)\"`, then build, and run the result under `lanescope exec`."
)]
pub(crate) struct Arguments {
    /// The GPU that `exec` will imitate [default: sm_90]
    #[arg(long, value_parser = one_of(Gpu::ALL, |gpu| gpu.arch))]
    arch: Option<&'static Gpu>,
}

/// A folder with `libcuda.so` and `libcudart.so` for the linker, which takes them only if the machine has none.
fn link_folder() -> Result<PathBuf, String> {
    let cache = cache_folder().ok_or("there is no folder for caches; set XDG_CACHE_HOME")?;
    let folder = cache.join(concat!("libraries-", env!("CARGO_PKG_VERSION")));
    if !folder.exists() {
        let pending = folder.with_extension(std::process::id().to_string());
        fs::create_dir_all(&pending)
            .and_then(|()| install_libraries(&pending))
            .map_err(|error| cannot("write to", &cache, error))?;
        // Another process may have been quicker.
        _ = fs::rename(&pending, &folder).or_else(|_| fs::remove_dir_all(&pending));
    }
    Ok(folder)
}

pub(crate) fn env(arguments: &Arguments) -> Result<(), Failure> {
    let flags = nvcc_flags(arguments.arch.unwrap_or(Gpu::ALL[0]));
    let folder = link_folder()?.display().to_string();
    let export = |(name, separator, value): (&str, char, String)| {
        format!("export {name}=\"${{{name}:+${name}{separator}}}\"{}\n", shell_word(&value))
    };
    crate::print(&[("NVCC_APPEND_FLAGS", ' ', flags), ("LIBRARY_PATH", ':', folder)].map(export).concat())
}
