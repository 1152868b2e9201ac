//! Reading the PTX and the sources, and writing results without putting existing files at risk.

mod dump;
mod inputs;
mod pending;
mod ptx;
mod recognise;
mod sources;
pub mod temporary;
mod text;

use std::path::{Path, PathBuf};

pub use inputs::Inputs;
pub use pending::PendingFile;
pub use ptx::Ptx;
pub use sources::Sources;
pub use text::{decode, read_text, read_toml};

pub fn cannot(action: &str, path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot {action} `{}`: {error}", path.display())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The folder for what is kept between runs, and can be made again.
pub fn cache_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("lanescope"))
}
