//! Bounds on tuples and layouts, which keep the stack and the work small.

use std::cell::Cell;

use crate::error::{Result, refuse};

/// The most tuples that anything may lie in. A leaf keeps its depth in a byte, so this cannot be raised.
pub(crate) const MAX_DEPTH: usize = 64;
/// At most 62 leaves of a layout can have an extent above 1.
const DEFAULT_LEAVES: usize = 1024;
const HIGHEST_LEAVES: usize = 1 << 16;

thread_local! {
    /// It belongs to the thread, so that the operations keep the signatures of the algebra.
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
    struct Enclosing(usize);

    impl Drop for Enclosing {
        fn drop(&mut self) {
            MAX_LEAVES.set(self.0);
        }
    }

    let _enclosing = Enclosing(MAX_LEAVES.replace(leaves.clamp(DEFAULT_LEAVES, HIGHEST_LEAVES)));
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

/// For the calculator's names, and the calls of one expression. Each keeps a value, however short its text.
pub(crate) fn check_kept(count: usize, what: &str) -> Result<()> {
    let most = 8 * MAX_LEAVES.get();
    if count > most {
        refuse!(TooLarge, "there are more than {most} {what}; `--max-leaves` raises the limit");
    }
    Ok(())
}
