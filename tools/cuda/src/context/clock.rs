//! The order of commands, as vector clocks.

use std::collections::BTreeMap;

/// A command: its number among all of its process, counted from 1, and its stream's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(super) number: u64,
    pub(super) stream: u64,
}

/// A set of commands that has, with each one, all that happen before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    /// It has all commands up to this number, so that streams whose work is long over take no room.
    floor: u64,
    /// The number of each stream's latest command, where that is higher.
    latest: BTreeMap<u64, u64>,
}

impl Clock {
    /// The number up to which it has a stream's commands.
    pub(super) fn of_stream(&self, stream: u64) -> u64 {
        self.latest.get(&stream).copied().unwrap_or(self.floor)
    }

    pub(super) fn has(&self, stamp: Stamp) -> bool {
        stamp.number <= self.of_stream(stamp.stream)
    }

    pub(super) fn add(&mut self, stamp: Stamp) {
        if !self.has(stamp) {
            self.latest.insert(stamp.stream, stamp.number);
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.add_all_up_to(other.floor);
        other.latest.iter().for_each(|(&stream, &number)| self.add(Stamp { number, stream }));
    }

    pub(super) fn add_all_up_to(&mut self, number: u64) {
        if number > self.floor {
            self.floor = number;
            self.latest.retain(|_, latest| *latest > number);
        }
    }
}
