//! From a key's hash to its place in a list.
//!
//! A lookup in a large table mostly waits for memory. Unlike a library's table, this one can say where a lookup
//! will read, so that the processor fetches for many at once.

/// Half are left empty, which keeps runs of taken slots short.
const SLOTS_PER_PLACE: usize = 2;
const FIRST_SLOTS: usize = 16;

#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    place: u32,
}

const EMPTY: Slot = Slot { hash: 0, place: u32::MAX };

pub(super) struct Index {
    /// A power of two of them. A hash is in the first that was empty, from its own on.
    slots: Vec<Slot>,
    places: usize,
}

impl Index {
    /// While it doubles, the old and the new slots are both there.
    pub(super) const BYTES_PER_PLACE: usize = 3 * SLOTS_PER_PLACE * size_of::<Slot>();
    pub(super) const MOST_PLACES: usize = u32::MAX as usize / SLOTS_PER_PLACE;

    pub(super) fn new() -> Self {
        Index { slots: vec![EMPTY; FIRST_SLOTS], places: 0 }
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        prefetch(&self.slots[self.wrap(hash as usize)]);
    }

    /// The first place with this hash that `is_wanted`.
    #[inline]
    pub(super) fn find(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let mut at = hash as usize;
        loop {
            let slot = self.slots[self.wrap(at)];
            if slot.place == EMPTY.place {
                return None;
            } else if slot.hash == hash && is_wanted(slot.place as usize) {
                return Some(slot.place as usize);
            }
            at += 1;
        }
    }

    /// Gives `hash` the next place, counting from 0.
    #[inline]
    pub(super) fn push(&mut self, hash: u32) {
        if self.places * SLOTS_PER_PLACE == self.slots.len() {
            self.double();
        }
        self.put(Slot { hash, place: self.places as u32 });
        self.places += 1;
    }

    #[cold]
    fn double(&mut self) {
        let doubled = vec![EMPTY; 2 * self.slots.len()];
        let old = std::mem::replace(&mut self.slots, doubled);
        old.into_iter().filter(|slot| slot.place != EMPTY.place).for_each(|slot| self.put(slot));
    }

    #[inline]
    fn put(&mut self, slot: Slot) {
        let mut at = self.wrap(slot.hash as usize);
        while self.slots[at].place != EMPTY.place {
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
            hashes.iter().for_each(|&hash| index.push(hash as u32));
            for (place, &hash) in hashes.iter().enumerate() {
                assert_eq!(index.find(hash as u32, |found| found == place), Some(place));
                assert_eq!(index.find(hash as u32 ^ 1 << 20, |_| true), None);
            }
        }
    }
}
