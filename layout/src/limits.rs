//! Bounds on tuples and layouts, which keep the stack and the work small.

use std::cell::Cell;

use crate::error::{Result, refuse};

/// The deepest nesting of tuples. A leaf keeps its depth in a byte, so this cannot be raised.
pub(crate) const MAX_DEPTH: usize = 64;
/// At most 62 leaves of a layout can have an extent above 1.
const DEFAULT_LEAVES: usize = 1024;
const HIGHEST_LEAVES: usize = 1 << 16;

thread_local! {
    /// The limit is thread-local, so that the operations need no extra parameter.
    static MAX_LEAVES: Cell<usize> = const { Cell::new(DEFAULT_LEAVES) };
}

/// Runs `work` with more than 1,024 leaves allowed in a tuple or a layout, up to 65,536.
///
/// ```
/// # use lanescope_layout::*;
/// let ones = || Layout::from_modes(vec![Layout::new(1, 0)?; 2000]);
/// assert!(ones().is_err() && with_max_leaves(2000, ones).is_ok());
/// ```
pub fn with_max_leaves<T>(leaves: usize, work: impl FnOnce() -> T) -> T {
    /// Puts the enclosing limit back, also after a panic.
    struct RestoreOnDrop(usize);

    impl Drop for RestoreOnDrop {
        fn drop(&mut self) {
            MAX_LEAVES.set(self.0);
        }
    }

    let _restore = RestoreOnDrop(MAX_LEAVES.replace(leaves.clamp(DEFAULT_LEAVES, HIGHEST_LEAVES)));
    work()
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        refuse!(TooLarge, "tuples are nested more than {MAX_DEPTH} deep");
    }
    Ok(())
}

#[inline]
pub(crate) fn check_count(leaves: usize) -> Result<()> {
    if leaves > DEFAULT_LEAVES && leaves > MAX_LEAVES.get() {
        refuse!(TooLarge, "a tuple has more than {} leaves; `--max-leaves` raises the limit", MAX_LEAVES.get());
    }
    Ok(())
}

/// Limits the work of one evaluation, counted in bytes of text that are read.
pub(crate) fn max_work() -> usize {
    32 * 1024 * MAX_LEAVES.get()
}

/// Limits the calculator's names, and the calls of one expression. Each of them stores a value, however short its text.
pub(crate) fn check_stored_values(count: usize, what: &str) -> Result<()> {
    let most = 8 * MAX_LEAVES.get();
    if count > most {
        refuse!(TooLarge, "there are more than {most} {what}; `--max-leaves` raises the limit");
    }
    Ok(())
}
