//! From a key's hash to its position in a list.
//!
//! A lookup in a large table mostly waits for memory. Unlike a library's table, this one can say where a lookup
//! will read, so that the processor fetches for many at once.

/// Half of the slots are left empty, which keeps runs of taken ones short.
const SLOTS_PER_ENTRY: usize = 2;
const FIRST_SLOTS: usize = 16;

/// An entry's hash and its position in the list.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    position: u32,
}

const EMPTY: Slot = Slot { hash: 0, position: u32::MAX };

/// A hash table with linear probing, which holds no keys.
pub(super) struct Index {
    /// The slots, whose number is a power of two. A hash is in the first that was empty, from its own on.
    slots: Vec<Slot>,
    len: usize,
}

impl Index {
    /// The most memory for each entry. While the index doubles, the old and the new slots are both there.
    pub(super) const BYTES_PER_ENTRY: usize = 3 * SLOTS_PER_ENTRY * size_of::<Slot>();
    pub(super) const MAX_ENTRIES: usize = u32::MAX as usize / SLOTS_PER_ENTRY;

    pub(super) fn new() -> Self {
        Index { slots: vec![EMPTY; FIRST_SLOTS], len: 0 }
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        prefetch(&self.slots[self.wrap(hash as usize)]);
    }

    /// The first position with this hash that `is_wanted`.
    #[inline]
    pub(super) fn find(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let mut at = hash as usize;
        loop {
            let slot = self.slots[self.wrap(at)];
            if slot.position == EMPTY.position {
                return None;
            } else if slot.hash == hash && is_wanted(slot.position as usize) {
                return Some(slot.position as usize);
            }
            at += 1;
        }
    }

    /// Gives `hash` the next position, counting from 0.
    #[inline]
    pub(super) fn push(&mut self, hash: u32) {
        if self.len * SLOTS_PER_ENTRY == self.slots.len() {
            self.double();
        }
        self.put(Slot { hash, position: self.len as u32 });
        self.len += 1;
    }

    #[cold]
    fn double(&mut self) {
        let doubled = vec![EMPTY; 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, doubled) {
            if slot.position != EMPTY.position {
                self.put(slot);
            }
        }
    }

    #[inline]
    fn put(&mut self, slot: Slot) {
        let mut at = self.wrap(slot.hash as usize);
        while self.slots[at].position != EMPTY.position {
            at = self.wrap(at + 1);
        }
        self.slots[at] = slot;
    }

    #[inline]
    fn wrap(&self, at: usize) -> usize {
        at & (self.slots.len() - 1)
    }
}

/// Starts to bring the first and last bytes of `value` into the processor's cache, and does not wait for them.
#[inline]
pub(super) fn prefetch<T>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<u8>();
    branches::prefetch_read_data::<_, 0>(first);
    if size_of::<T>() > size_of::<Slot>() {
        branches::prefetch_read_data::<_, 0>(first.wrapping_add(size_of::<T>() - 1));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The hashes are few and at both ends, so that they repeat, and their runs wrap around.
        #[test]
        fn every_place_is_found_under_its_hash_alone(hashes in prop::collection::vec(-20..20i32, 0..200)) {
            let mut index = Index::new();
            for &hash in &hashes {
                index.push(hash as u32);
            }
            for (position, &hash) in hashes.iter().enumerate() {
                assert_eq!(index.find(hash as u32, |found| found == position), Some(position));
                assert_eq!(index.find(hash as u32 ^ 1 << 20, |_| true), None);
            }
        }
    }
}
