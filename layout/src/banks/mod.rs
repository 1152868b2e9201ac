//! The banks of shared memory: what one request costs, and what a tiled copy costs.

mod copy;
mod distributed;
mod lanes;
mod rule;

pub use copy::{Cost, SharedCopy, WorstRequest};
pub use lanes::{LANES, Lanes};
pub(crate) use rule::BANKS;
pub use rule::{Collision, Request, Service};
