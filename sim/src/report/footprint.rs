//! Which bytes a launch has touched, for a front end that looks for races between launches.

use std::ops::Range;

use super::Location;

/// What a launch has touched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The accesses, by source line and kind.
    pub accesses: Vec<Accesses>,
    /// Whether a block has executed `griddepcontrol.wait` before it let the next kernel start. The next kernel then
    /// cannot overlap the one before this.
    pub waits_first: bool,
}

/// The accesses of one kind on one source line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Accesses {
    /// Such as `load`.
    pub instruction: &'static str,
    /// The place of the first of them.
    pub locations: Vec<Location>,
    /// Whether they write.
    pub writes: bool,
    /// Whether they are strong towards all threads of the device: atomic, volatile, or with an order.
    pub is_strong: bool,
    /// Whether they are strong towards the host's threads too.
    pub reaches_host: bool,
    /// Whether they read, modify and write.
    pub is_atomic: bool,
    /// Whether they are strong and the kernel uses what they read, so that it may wait on them.
    pub observes: bool,
    /// Whether no `griddepcontrol.wait` comes before them.
    pub is_before_wait: bool,
    /// Whether their block has executed `griddepcontrol.launch_dependents` before them.
    pub is_after_trigger: bool,
    /// The device's addresses of the bytes, in order. Those of constant memory are offsets in the module's.
    pub runs: Vec<Range<u64>>,
}
