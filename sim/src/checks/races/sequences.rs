//! Release sequences: what the strong writes to a location pass on to a strong read of it.
//!
//! A store starts a sequence with what it releases. A read-modify-write adds to the sequence of the value that it reads,
//! so a counter passes on what all who added to it have released. Any other store ends the sequence. All of this holds
//! only between accesses that are *morally strong*: the scope of each includes the thread of the other.

use std::sync::Mutex;

use lanescope_isa::op::Scope;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::{Blocks, VectorClock};
use super::order::Released;
use crate::lock;

/// The identity of a sequence, and what one block has released in it.
type BlockRelease = ((u32, u64), VectorClock);

/// The sequence of some bytes of a word.
struct Sequence {
    /// The bytes of the word that it covers, as bits.
    bytes: u8,
    /// The block and the count of the write that started it.
    id: (u32, u64),
    /// The block and the scope of its last write.
    block: u32,
    scope: Scope,
    /// What has been released to other blocks.
    to_device: Blocks,
}

/// The release sequences, by the address of each word. A location has no entry as long as nothing has been released
/// through it.
#[derive(Default)]
pub(super) struct Sequences(Mutex<FxHashMap<u64, SmallVec<[Sequence; 1]>>>);

/// One lane's strong access to some bytes of a word.
#[derive(Clone, Copy)]
pub(super) struct WordAccess {
    pub(super) word: u64,
    pub(super) bytes: u8,
    pub(super) block: u32,
    pub(super) scope: Scope,
}

/// A block's own part of the sequences.
#[derive(Default)]
pub(super) struct BlockSequences {
    /// Those of shared memory, which no other block sees.
    shared: Sequences,
    /// For each word: what the block's threads have released to each other in each of its sequences.
    to_block: FxHashMap<u64, SmallVec<[BlockRelease; 1]>>,
    started: u64,
}

impl WordAccess {
    /// The words of an access of up to 16 bytes. A vector is so many scalar accesses.
    pub(super) fn each(address: u64, bytes: usize, block: u32, scope: Scope) -> impl Iterator<Item = Self> {
        let own = (((1u32 << bytes.min(4)) - 1) << (address % 4)) as u8;
        (0..bytes as u64).step_by(4).map(move |offset| Self { word: (address + offset) & !3, bytes: own, block, scope })
    }

    fn is_morally_strong_with(self, sequence: &Sequence) -> bool {
        self.block == sequence.block || self.scope != Scope::Block && sequence.scope != Scope::Block
    }
}

/// `global` is `None` for an access to shared memory.
impl BlockSequences {
    /// Adds what a read gets to `got`.
    pub(super) fn read(&self, global: Option<&Sequences>, access: WordAccess, got: &mut Released) {
        let all = lock(&global.unwrap_or(&self.shared).0);
        let sequences = all.get(&access.word).into_iter().flatten();
        for sequence in sequences.filter(|it| it.bytes & access.bytes != 0 && access.is_morally_strong_with(it)) {
            let mut own = self.to_block.get(&access.word).into_iter().flatten();
            if let Some((_, released)) = own.find(|(id, _)| *id == sequence.id) {
                got[0].join(released);
            }
            // What this block has released may come back by way of another.
            let block = sequence.to_device.get(access.block).cloned().unwrap_or_default();
            got[1].join(&VectorClock { block, others: sequence.to_device.clone() });
        }
    }

    /// A store, or with `modifies` a read-modify-write.
    pub(super) fn write(
        &mut self,
        global: Option<&Sequences>,
        access: WordAccess,
        modifies: bool,
        released: &Released,
    ) {
        let mut all = lock(&global.unwrap_or(&self.shared).0);
        if released[0].is_empty() && !all.contains_key(&access.word) {
            return;
        }
        let sequences = all.entry(access.word).or_default();
        let mut fresh = access.bytes;
        for sequence in sequences.iter_mut() {
            if modifies && access.is_morally_strong_with(sequence) {
                fresh &= !sequence.bytes;
            } else {
                sequence.bytes &= !access.bytes;
            }
        }
        sequences.retain(|sequence| sequence.bytes != 0);
        if fresh != 0 {
            self.started += 1;
            let (WordAccess { block, scope, .. }, to_device) = (access, Blocks::default());
            sequences.push(Sequence { bytes: fresh, id: (block, self.started), block, scope, to_device });
        }

        let own = self.to_block.entry(access.word).or_default();
        own.retain(|(id, _)| sequences.iter().any(|sequence| sequence.id == *id));
        let to_device = global.map(|_| released[1].others.join(&Blocks::one(access.block, released[1].block.clone())));
        for sequence in sequences.iter_mut().filter(|sequence| sequence.bytes & access.bytes != 0) {
            (sequence.block, sequence.scope) = (access.block, access.scope);
            sequence.to_device = sequence.to_device.join(to_device.as_ref().unwrap_or(&Blocks::default()));
            match own.iter_mut().find(|(id, _)| *id == sequence.id) {
                Some((_, known)) => known.join(&released[0]),
                None => own.push((sequence.id, released[0].clone())),
            }
        }
    }
}
