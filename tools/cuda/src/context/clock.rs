//! The order of commands, as vector clocks.

use std::collections::BTreeMap;

/// Identifies a command: a kernel launch, a copy, a memset, an event record or a host function in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CommandId {
    /// Commands are numbered from 1, across all streams of a process.
    pub(super) number: u64,
    pub(super) stream: u64,
}

/// A set of commands that is closed under happens-before: with each command, it contains all that happen before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct VectorClock {
    /// The set contains all commands up to this number, so that streams that finished long ago need no entry.
    floor: u64,
    /// The number of each stream's latest command, if that is above the floor.
    latest: BTreeMap<u64, u64>,
}

impl VectorClock {
    /// The number up to which the set contains a stream's commands.
    pub(super) fn latest_in_stream(&self, stream: u64) -> u64 {
        self.latest.get(&stream).copied().unwrap_or(self.floor)
    }

    pub(super) fn contains(&self, id: CommandId) -> bool {
        id.number <= self.latest_in_stream(id.stream)
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.floor <= self.floor
            && other.latest.iter().all(|(&stream, &number)| self.contains(CommandId { number, stream }))
    }

    pub(super) fn add(&mut self, id: CommandId) {
        if !self.contains(id) {
            self.latest.insert(id.stream, id.number);
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.add_all_up_to(other.floor);
        for (&stream, &number) in &other.latest {
            self.add(CommandId { number, stream });
        }
    }

    pub(super) fn add_all_up_to(&mut self, number: u64) {
        if number > self.floor {
            self.floor = number;
            self.latest.retain(|_, latest| *latest > number);
        }
    }
}
