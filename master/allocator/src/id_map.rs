//! Collections for the path of every task, where a tree of a whole cluster's ids costs a cache miss at each level.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::{Index, RangeBounds};

use foldhash::HashMap;

/// A map that finds a key by its hash, and lists its entries in the order of their keys.
pub struct IdMap<K, V> {
    values: HashMap<K, V>,
    order: BTreeSet<K>,
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        IdMap { values: HashMap::default(), order: BTreeSet::new() }
    }
}

#[expect(missing_docs, reason = "they do what those of any map do")]
impl<K: Copy + Ord + Hash, V> IdMap<K, V> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }

    /// Changes the key's value, and does nothing if the key is absent.
    pub fn modify(&mut self, key: K, change: impl FnOnce(&mut V)) {
        self.values.entry(key).and_modify(change);
    }

    pub fn get_or_insert(&mut self, key: K, value: V) -> &mut V {
        self.order.insert(key);
        self.values.entry(key).or_insert(value)
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.order.insert(key);
        self.values.insert(key, value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.order.remove(key);
        self.values.remove(key)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.order.range(keys).map(|key| (key, &self.values[key]))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.range(..)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.order.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Eq + Hash, V> Index<&K> for IdMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        &self.values[key]
    }
}

/// An ordered set for each key. It keeps nothing for an empty one.
pub struct IdSets<K, V>(HashMap<K, BTreeSet<V>>);

impl<K, V> Default for IdSets<K, V> {
    fn default() -> Self {
        IdSets(HashMap::default())
    }
}

impl<K: Eq + Hash, V: Ord> IdSets<K, V> {
    /// The key's set, which is empty for an unknown key.
    pub fn of(&self, key: K) -> impl ExactSizeIterator<Item = &V> {
        self.0.get(&key).map(BTreeSet::iter).unwrap_or_default()
    }

    /// A part of one key's set.
    pub fn range(&self, key: K, values: impl RangeBounds<V>) -> impl DoubleEndedIterator<Item = &V> {
        self.0.get(&key).map(|set| set.range(values)).unwrap_or_default()
    }

    /// How many values there are under all keys.
    pub fn count(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    /// Adds a value to the key's set.
    pub fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    /// Takes a value out of the key's set.
    pub fn remove(&mut self, key: K, value: &V) {
        if self.0.get_mut(&key).is_some_and(|set| set.remove(value) && set.is_empty()) {
            self.0.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn they_hold_what_ordered_collections_hold() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut plain_map) = (IdMap::default(), BTreeMap::new());
        let (mut sets, mut pairs) = (IdSets::default(), BTreeSet::new());
        for _ in 0..2000 {
            let (key, value) = (rng.u8(..40), rng.u8(..3));
            if rng.bool() {
                assert_eq!(map.insert(key, value), plain_map.insert(key, value));
                sets.insert(key, value);
                pairs.insert((key, value));
            } else {
                assert_eq!(map.remove(&key), plain_map.remove(&key));
                sets.remove(key, &value);
                pairs.remove(&(key, value));
            }
            assert!(map.range(key..).eq(plain_map.range(key..)) && map.len() == plain_map.len());
            assert!(sets.of(key).eq(pairs.range((key, 0)..(key + 1, 0)).map(|(_, value)| value)));
            assert!(sets.count() == pairs.len() && sets.0.values().all(|set| !set.is_empty()));
        }
    }
}
