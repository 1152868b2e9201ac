//! Storage for things that origins refer to by index.

use std::ops::{Index, IndexMut};

/// A list whose free places are used again.
pub(crate) struct Slab<T> {
    items: Vec<T>,
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { items: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, item: T) -> u32 {
        if let Some(index) = self.free.pop() {
            self.items[index as usize] = item;
            return index;
        }
        self.items.push(item);
        self.items.len() as u32 - 1
    }

    /// The number of places that are in use.
    pub(crate) fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    /// Frees every place that is not `live`.
    pub(crate) fn retain(&mut self, live: &LiveSet) {
        self.free.clear();
        self.free.extend((0..self.items.len() as u32).rev().filter(|&index| !live.contains(index)));
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        &self.items[index as usize]
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.items[index as usize]
    }
}

/// The indices that are still referred to.
#[derive(Default)]
pub(crate) struct LiveSet(Vec<bool>);

impl LiveSet {
    /// Says whether the index is new.
    pub(super) fn insert(&mut self, index: u32) -> bool {
        if self.0.len() <= index as usize {
            self.0.resize(2 * index as usize + 1, false);
        }
        !std::mem::replace(&mut self.0[index as usize], true)
    }

    pub(crate) fn contains(&self, index: u32) -> bool {
        self.0.get(index as usize) == Some(&true)
    }
}
