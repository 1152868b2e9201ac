//! Which of the clusters that poll global memory get a turn.
//!
//! If every cluster that waits for a lock tried again in every epoch, n clusters would take n² tries. So a cluster
//! sleeps until a word that it polls has changed, and only a few clusters wake in one epoch. Their number doubles if
//! all that woke in the previous epoch got what they waited for, as at a grid barrier, and otherwise it falls to one.
//! Any order of turns is one that a GPU may take.

/// After this many epochs without a change in global memory, all clusters get their turns. That lets a spin loop with a
/// timeout end, and lets a deadlock be proved.
const MAX_IDLE_EPOCHS: u64 = 8;
/// All clusters get a turn at least once in this many epochs.
const FULL_EPOCH_PERIOD: u64 = 1024;

#[derive(Default)]
pub(super) struct Waker {
    /// The clusters that were woken in the last epoch, in order.
    woken: Vec<u64>,
    /// The number of clusters that may wake in this epoch.
    quota: usize,
    wakes_all: bool,
}

impl Waker {
    /// Sets the quota for an epoch. `polling` lists the clusters that are about to repeat a poll, in order, and
    /// `all_poll` says that no other cluster is resident.
    pub(super) fn start_epoch(&mut self, epoch: u64, idle_epochs: u64, polling: &[u64], all_poll: bool) {
        let has_failed = self.woken.iter().any(|cluster| polling.binary_search(cluster).is_ok());
        let is_stalled = all_poll && idle_epochs > 0;
        self.wakes_all = is_stalled && (self.woken.is_empty() || self.wakes_all)
            || idle_epochs >= MAX_IDLE_EPOCHS
            || epoch.is_multiple_of(FULL_EPOCH_PERIOD);
        self.quota = if has_failed && !all_poll { 1 } else { (2 * self.woken.len()).max(1) };
        self.woken.clear();
    }

    /// Decides whether a polling cluster gets a turn in this epoch.
    pub(super) fn wakes(&mut self, cluster: u64, has_polled_word_changed: impl FnOnce() -> bool) -> bool {
        let wakes = self.wakes_all || self.woken.len() < self.quota && has_polled_word_changed();
        if wakes {
            self.woken.push(cluster);
        }
        wakes
    }
}
