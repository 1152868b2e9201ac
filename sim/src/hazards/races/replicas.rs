//! Reads that race and cannot matter.
//!
//! Where a tensor has fewer elements than the block has threads, Triton has several threads load each element, and lets
//! only one of them store the result. In `x += y`, that store races with the loads of the others, who throw their
//! values away. So where a load feeds nothing but one guarded store, it races with that store only in threads that
//! execute it.

use lanescope_isa::{Lanes, Pc};
use rustc_hash::FxHashMap;

use super::conflict::{Conflict, Conflicts};

#[derive(Default)]
pub(super) struct Replicas {
    /// For each guarded store and each warp, the lanes that have executed it.
    stored: FxHashMap<(Pc, u32), Lanes>,
    /// The conflicts of such pairs, by the store and the thread that loads.
    doubtful: FxHashMap<(Pc, u32, usize), Conflict>,
}

impl Replicas {
    pub(super) fn store(&mut self, pc: Pc, warp: u32, lanes: Lanes) {
        *self.stored.entry((pc, warp)).or_default() |= lanes;
    }

    /// `reader` is the party that loads, and it stands for all of `lanes`.
    pub(super) fn doubt(&mut self, mut conflict: Conflict, reader: usize, lanes: Lanes) {
        for lane in lanes.iter() {
            conflict.parties[reader].lane = lane;
            let key = (conflict.parties[1 - reader].pc, conflict.parties[reader].warp, lane);
            self.doubtful.entry(key).or_insert_with(|| conflict.clone());
        }
    }

    /// At the block's end, passes on the conflicts of the threads that did store.
    pub(super) fn settle(self, conflicts: &mut Conflicts) {
        let counts = |&(store, warp, lane): &(Pc, u32, usize)| {
            self.stored.get(&(store, warp)).is_some_and(|lanes| lanes.has(lane))
        };
        let mut real: Vec<_> = self.doubtful.iter().filter(|(key, _)| counts(key)).collect();
        real.sort_by_key(|(key, _)| *key);
        real.dedup_by_key(|((store, warp, _), _)| (store, warp));
        real.into_iter().for_each(|(_, conflict)| conflicts.add(conflict.clone()));
    }
}
