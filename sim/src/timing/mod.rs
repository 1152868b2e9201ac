//! The cycle model. `docs/timing.md` says what it has and what it leaves out.
//!
//! ```text
//! run ─ tracer ─┬─ samples: a few blocks' traces ──────┬─ replay of the busiest multiprocessor ─ account ─▶ Timing
//!               └─ census: all blocks, dealt out ──────┘
//! ```
//!
//! A replay follows the traces through the program's [`Listing`](lanescope_isa::listing::Listing), and computes no
//! value.

mod account;
mod block_tracer;
mod census;
mod fetch;
mod issue;
mod ledger;
mod lines;
mod memory;
mod occupancy;
mod recorder;
mod replay;
mod samples;
mod trace;
mod tracer;
mod warp;

pub use occupancy::Resources;
pub(crate) use tracer::Tracer;

/// About the most machine instructions of one replay. Longer work is extrapolated.
const MAX_REPLAYED: u64 = 2 << 20;
