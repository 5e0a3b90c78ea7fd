use std::collections::BTreeMap;

/// Counts by key, and keeps nothing for a count of zero.
pub(super) struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Tally(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
    pub(super) fn get(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    /// Follows one thing that counted or did not, and now does or does not.
    pub(super) fn change(&mut self, key: K, counted: bool, counts: bool) {
        match self.get(&key) + usize::from(counts) - usize::from(counted) {
            0 => self.0.remove(&key),
            count => self.0.insert(key, count),
        };
    }

    pub(super) fn add(&mut self, key: K) {
        self.change(key, false, true);
    }

    pub(super) fn remove(&mut self, key: K) {
        self.change(key, true, false);
    }
}
