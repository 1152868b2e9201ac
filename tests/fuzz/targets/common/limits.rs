//! Limits under which any input has to be quick and small.

use std::num::NonZero;
use std::ops::ControlFlow;

use lanescope_sim::{Limits, Options, Progress};

const MAX_BLOCKS: u64 = 8;

pub fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.registers, limits.stack_bytes, limits.buffer_bytes) = (1 << 17, 4 << 10, 1 << 20);
    limits
}

/// A large grid is no fault, and is cut short.
#[allow(dead_code)]
pub fn options() -> Options<'static> {
    let mut options = Options::default();
    (options.max_instructions, options.patience, options.threads) = (3000, None, NonZero::new(1));
    options.progress = Some(&|Progress { finished, .. }| match finished > MAX_BLOCKS {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    options
}
