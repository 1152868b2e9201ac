//! The library behind each of lanescope's front ends: the command, `exec` and Python. It may change at any time.
//!
//! ```text
//! options ─▶ Config ─▶ Session ─ prepares ─▶ Prepared ─ simulate ─▶ Report ─ apply_policy ─▶ text and files
//! ```
#![expect(missing_docs, reason = "only lanescope's own front ends use it, and most names say enough")]

pub mod ci;
pub mod config;
mod error;
pub mod expect;
pub mod files;
pub mod host;
pub mod launch_file;
pub mod limits;
pub mod nvcc;
pub mod prepared;
pub mod progress;
mod ptxas;
pub mod reference;
mod session;
pub mod tensor;
pub mod tensor_map;
pub mod toolkit;

pub use config::Config;
pub use error::Failure;
pub use session::{LaunchSettings, Session};
