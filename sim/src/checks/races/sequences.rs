//! Release sequences: what the strong writes to a location pass on to a strong read of it.
//!
//! A store starts a sequence with what it releases. A read-modify-write adds to the sequence of the value that it reads,
//! so a counter passes on what all who added to it have released. Any other store ends the sequence. All of this holds
//! only between accesses that are *morally strong*: the scope of each includes the thread of the other.

use std::sync::Mutex;

use lanescope_isa::op::Scope;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::{GridClock, VectorClock};
use super::order::Released;
use crate::lock;

/// A sequence is known by the cluster that started it, and by how many that cluster had started before.
type SequenceId = (u32, u64);

/// A block of the grid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockId {
    pub(super) cluster: u32,
    pub(super) rank: u32,
}

/// The sequence of some bytes of a word.
struct Sequence {
    id: SequenceId,
    /// The mask of the word's bytes that the sequence covers.
    bytes: u8,
    /// The block of the sequence's last write. `scope` is the scope of that write.
    block: BlockId,
    scope: Scope,
    /// What has been released to other clusters.
    to_device: GridClock,
}

/// What has been released in a sequence to one block of a cluster, or without a rank to all its blocks.
struct LocalRelease {
    sequence: SequenceId,
    rank: Option<u32>,
    clock: VectorClock,
}

/// The release sequences, by the address of each word. A location has no entry as long as nothing has been released
/// through it.
#[derive(Default)]
pub(super) struct Sequences(Mutex<FxHashMap<u64, SmallVec<[Sequence; 1]>>>);

/// One lane's strong access to some bytes of a word.
#[derive(Clone, Copy)]
pub(super) struct WordAccess {
    word: u64,
    bytes: u8,
    block: BlockId,
    scope: Scope,
}

/// A cluster's own part of the sequences.
#[derive(Default)]
pub(super) struct ClusterSequences {
    /// The sequences of shared memory, which no other cluster sees.
    shared: Sequences,
    /// What the cluster's threads have released to each other, by the address of the word.
    local: FxHashMap<u64, SmallVec<[LocalRelease; 1]>>,
    has_several_blocks: bool,
    started: u64,
}

impl WordAccess {
    /// The words of an access of up to 16 bytes. A vector access counts as one scalar access for each word.
    pub(super) fn each(address: u64, bytes: usize, block: BlockId, scope: Scope) -> impl Iterator<Item = Self> {
        let mask = (((1u32 << bytes.min(4)) - 1) << (address % 4)) as u8;
        (0..bytes as u64).step_by(4).map(move |offset| Self {
            word: (address + offset) & !3,
            bytes: mask,
            block,
            scope,
        })
    }

    fn is_morally_strong_with(self, sequence: &Sequence) -> bool {
        let needed = if self.block == sequence.block {
            Scope::Block
        } else if self.block.cluster == sequence.block.cluster {
            Scope::Cluster
        } else {
            Scope::Device
        };
        self.scope.min(sequence.scope) >= needed
    }
}

/// `global` is `None` for an access to shared memory.
impl ClusterSequences {
    pub(super) fn new(has_several_blocks: bool) -> Self {
        Self { has_several_blocks, ..Self::default() }
    }

    /// Adds what a read observes to `observed`.
    pub(super) fn read(&self, global: Option<&Sequences>, access: WordAccess, observed: &mut Released) {
        let [in_block, in_cluster, in_device] = observed;
        let all = lock(&global.unwrap_or(&self.shared).0);
        for sequence in all.get(&access.word).into_iter().flatten() {
            if sequence.bytes & access.bytes == 0 || !access.is_morally_strong_with(sequence) {
                continue;
            }
            for release in
                self.local.get(&access.word).into_iter().flatten().filter(|release| release.sequence == sequence.id)
            {
                match release.rank {
                    Some(rank) if rank == access.block.rank => in_block.join(&release.clock),
                    Some(_) => {}
                    None => in_cluster.join(&release.clock),
                }
            }
            // What this cluster has released may come back by way of another.
            let cluster = sequence.to_device.get(access.block.cluster).cloned().unwrap_or_default();
            in_device.join(&VectorClock { cluster, others: sequence.to_device.clone() });
        }
    }

    /// Records a store, or with `modifies` a read-modify-write.
    pub(super) fn write(
        &mut self,
        global: Option<&Sequences>,
        access: WordAccess,
        modifies: bool,
        released: &Released,
    ) {
        let [to_block, to_cluster, to_device] = released;
        let WordAccess { word, bytes, block, scope } = access;
        let mut all = lock(&global.unwrap_or(&self.shared).0);
        if to_block.is_empty() && !all.contains_key(&word) {
            return;
        }
        let sequences = all.entry(word).or_default();
        let mut fresh = bytes;
        for sequence in sequences.iter_mut() {
            if modifies && access.is_morally_strong_with(sequence) {
                fresh &= !sequence.bytes;
            } else {
                sequence.bytes &= !bytes;
            }
        }
        sequences.retain(|sequence| sequence.bytes != 0);
        if fresh != 0 {
            self.started += 1;
            let id = (block.cluster, self.started);
            sequences.push(Sequence { id, bytes: fresh, block, scope, to_device: GridClock::default() });
        }

        let local = self.local.entry(word).or_default();
        local.retain(|release| sequences.iter().any(|sequence| sequence.id == release.sequence));
        let to_device =
            global.map(|_| to_device.others.join(&GridClock::one(block.cluster, to_device.cluster.clone())));
        let receivers = [(Some(block.rank), to_block), (None, to_cluster)];
        for sequence in sequences.iter_mut().filter(|sequence| sequence.bytes & bytes != 0) {
            sequence.block = block;
            sequence.scope = scope;
            if let Some(to_device) = &to_device {
                sequence.to_device = sequence.to_device.join(to_device);
            }
            for &(rank, clock) in &receivers[..1 + usize::from(self.has_several_blocks)] {
                match local.iter_mut().find(|release| (release.sequence, release.rank) == (sequence.id, rank)) {
                    Some(known) => known.clock.join(clock),
                    None => local.push(LocalRelease { sequence: sequence.id, rank, clock: clock.clone() }),
                }
            }
        }
    }
}
