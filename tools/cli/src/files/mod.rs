//! Reading the PTX and the sources, and writing results without putting existing files at risk.

mod dump;
pub(crate) mod litter;
mod pending;
mod ptx;
mod recognise;
mod text;

use std::path::Path;

pub(crate) use pending::Pending;
pub(crate) use ptx::Ptx;
pub(crate) use text::{decode, find_source, read_text, read_toml};

pub(crate) fn cannot(verb: &str, path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot {verb} `{}`: {error}", path.display())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
