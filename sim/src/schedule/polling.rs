//! Which of the blocks that poll global memory get a turn.
//!
//! If every block that waits for a lock tried again in every epoch, n blocks would take n² tries. So a block sleeps
//! until a word that it polls has changed, and then only a few wake at a time: twice as many as in the epoch before if
//! those all got what they waited for, as at a grid barrier, and else one. Any order of turns is one that a GPU may take.

/// After so many epochs in which global memory has not changed, all blocks get their turns, so that a spin that gives
/// up can do so, and a deadlock can be proved.
const MAX_FRUITLESS_EPOCHS: u64 = 8;
/// All get a turn once in so many epochs in any case.
const FULL_EPOCH_PERIOD: u64 = 1024;

#[derive(Default)]
pub(super) struct Waker {
    /// The blocks that were woken in the last epoch, in order.
    woken: Vec<u64>,
    /// How many may wake in this epoch.
    quota: usize,
    wakes_all: bool,
}

impl Waker {
    /// `polling` has the blocks that are about to repeat a poll, in order. `all_poll` says that no other is running.
    pub(super) fn start_epoch(&mut self, epoch: u64, fruitless_epochs: u64, polling: &[u64], all_poll: bool) {
        let has_failed = self.woken.iter().any(|block| polling.binary_search(block).is_ok());
        let is_stalled = all_poll && fruitless_epochs > 0;
        self.wakes_all = is_stalled && (self.woken.is_empty() || self.wakes_all)
            || fruitless_epochs >= MAX_FRUITLESS_EPOCHS
            || epoch.is_multiple_of(FULL_EPOCH_PERIOD);
        self.quota = if has_failed && !all_poll { 1 } else { (2 * self.woken.len()).max(1) };
        self.woken.clear();
    }

    pub(super) fn wakes(&mut self, block: u64, has_news: impl FnOnce() -> bool) -> bool {
        let wakes = self.wakes_all || self.woken.len() < self.quota && has_news();
        self.woken.extend(wakes.then_some(block));
        wakes
    }
}
