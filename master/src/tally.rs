use std::collections::BTreeMap;

/// Counts by key, and keeps nothing for a count of zero.
pub(crate) struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Tally(BTreeMap::new())
    }
}

impl<K: Ord> Tally<K> {
    pub(crate) fn get(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Follows one thing that counted or did not, and now does or does not.
    pub(crate) fn change(&mut self, key: K, counted: bool, counts: bool) {
        match (counted, counts) {
            (false, true) => self.add(key),
            (true, false) => self.remove(key),
            _ => {}
        }
    }

    pub(crate) fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, key: K) {
        if let Some(count @ 2..) = self.0.remove(&key) {
            self.0.insert(key, count - 1);
        }
    }
}
