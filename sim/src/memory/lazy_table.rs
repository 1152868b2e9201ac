//! A table whose entries are created when any thread first needs them, so that unused entries cost almost nothing.

use std::sync::OnceLock;

const CHUNK_ENTRIES: usize = 128;

type Chunk<T> = Box<[OnceLock<Box<T>>; CHUNK_ENTRIES]>;

pub(super) struct LazyTable<T>(Box<[OnceLock<Chunk<T>>]>);

impl<T> LazyTable<T> {
    pub(super) fn new(length: usize) -> Self {
        Self((0..length.div_ceil(CHUNK_ENTRIES)).map(|_| OnceLock::new()).collect())
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index / CHUNK_ENTRIES)?.get()?[index % CHUNK_ENTRIES].get().map(Box::as_ref)
    }

    #[inline(always)]
    pub(super) fn get_or_insert(&self, index: usize, create: impl FnOnce() -> T) -> &T {
        let chunk = self.0[index / CHUNK_ENTRIES].get_or_init(|| Box::new([const { OnceLock::new() }; CHUNK_ENTRIES]));
        chunk[index % CHUNK_ENTRIES].get_or_init(|| Box::new(create()))
    }

    /// The entries that have been made, in order, with their indices.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let chunks =
            self.0.iter().enumerate().filter_map(|(number, chunk)| Some((number * CHUNK_ENTRIES, chunk.get()?)));
        chunks.flat_map(|(first, chunk)| {
            (first..).zip(&chunk[..]).filter_map(|(index, entry)| Some((index, &**entry.get()?)))
        })
    }
}
