//! A multiset: how many there are of each key.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// Counts by key, and keeps nothing for a count of zero.
#[derive(PartialEq)]
pub struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Tally(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
    /// The key's count, which is zero for an unknown key.
    pub fn get(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    /// Whether every count is zero.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys whose count is above zero, in order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Raises the key's count by one.
    pub fn add(&mut self, key: K) {
        self.add_many(key, 1);
    }

    /// Raises the key's count by `many`.
    pub fn add_many(&mut self, key: K, many: usize) {
        if many > 0 {
            *self.0.entry(key).or_default() += many;
        }
    }

    /// Lowers the key's count by one.
    pub fn remove(&mut self, key: K) {
        self.remove_many(key, 1);
    }

    /// Lowers the key's count by `many`, or to zero.
    pub fn remove_many(&mut self, key: K, many: usize) {
        if let Entry::Occupied(mut count) = self.0.entry(key) {
            *count.get_mut() = count.get().saturating_sub(many);
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
