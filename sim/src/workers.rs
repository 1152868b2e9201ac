//! Host threads for the work that follows a run. What they compute does not depend on how many there are.

use std::sync::LazyLock;
use std::thread;

use crate::Options;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// A number of threads, the caller's among them.
#[derive(Clone, Copy)]
pub(crate) struct Workers(pub(crate) usize);

fn result_of<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Workers {
    pub(crate) fn of(options: &Options) -> Self {
        Self(options.threads.map_or(*CORES, usize::from))
    }

    /// As many as are worth starting for some items, if each should get at least `share` of them.
    pub(crate) fn for_items(self, items: usize, share: usize) -> Self {
        Self(self.0.min(items / share).max(1))
    }

    /// The function's value for each item, in order.
    pub(crate) fn map<T: Sync, U: Send>(self, items: &[T], function: impl Fn(&T) -> U + Sync) -> Vec<U> {
        let map = |part: &[T]| part.iter().map(&function).collect::<Vec<_>>();
        let mut parts = items.chunks(items.len().div_ceil(self.0).max(1));
        let first = parts.next().unwrap_or_default();
        thread::scope(|scope| {
            let threads: Vec<_> = parts.map(|part| scope.spawn(|| map(part))).collect();
            let mut values = map(first);
            values.extend(threads.into_iter().flat_map(result_of));
            values
        })
    }

    /// Does two things, at once if there is a second thread.
    pub(crate) fn both(self, first: impl FnOnce(), second: impl FnOnce() + Send) {
        if self.0 == 1 {
            first();
            return second();
        }
        thread::scope(|scope| {
            let thread = scope.spawn(second);
            first();
            result_of(thread);
        });
    }

    /// Frees a large value while the caller goes on, if there is a second thread.
    pub(crate) fn discard(self, value: impl Send + 'static) {
        if self.0 > 1 {
            thread::spawn(|| drop(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_the_order_of_their_items() {
        for (threads, count) in [(1, 5), (3, 0), (3, 2), (3, 10), (16, 100)] {
            let items: Vec<_> = (0..count).collect();
            assert!(Workers(threads).map(&items, |item| 2 * item).into_iter().eq((0..count).map(|item| 2 * item)));
        }
    }
}
