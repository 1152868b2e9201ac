//! The cycle model. `docs/reference/timing.md` says what it has and what it leaves out.
//!
//! ```text
//! run ─ tracer ─┬─ samples: the traces of a few blocks ─┬─ replay of the busiest multiprocessor ─ estimate ─▶ Timing
//!               └─ workload: blocks on multiprocessors ─┘
//! ```
//!
//! A *replay* simulates one multiprocessor. It follows the traces through the program's
//! [`Listing`](lanescope_isa::listing::Listing), a model of its machine code, and computes only times, never values.
//!
//! Blocks are compared by their *weight*, a rough measure of their time: one for each machine instruction, each visit
//! to a region of the listing, and each wavefront.

mod block_tracer;
mod dispatcher;
mod estimate;
mod fetch;
mod issue;
mod l1;
mod l2;
mod memory;
mod occupancy;
mod profile;
mod replay;
mod samples;
mod signals;
mod source_lines;
mod timeline;
mod trace;
mod tracer;
mod walk;
mod warp;
mod workload;

pub use occupancy::Resources;
pub(crate) use signals::first_poll;
pub(crate) use tracer::Tracer;

/// About the most machine instructions of one replay. Longer work is extrapolated.
const MAX_REPLAYED_INSTRUCTIONS: u64 = 2 << 20;
