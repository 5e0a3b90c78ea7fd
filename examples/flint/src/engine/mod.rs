//! The algorithms that need more than one record at a time. Each goes on with the disk when its memory runs out.
//!
//! The operators of [`Dataset`](crate::Dataset) call them on an executor. They know nothing of the cluster: a
//! [`Workspace`] is all that they get.

mod aggregate;
mod index;
mod join;
mod sort;
mod table;

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use foldhash::quality::FixedState;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::Records;
use crate::storage::{Budget, Chunk, Chunks, Decoder, Store, read_chunks};
use crate::wire::Failure;

pub(crate) use aggregate::{aggregate, combine};
pub(crate) use join::join;
pub(crate) use sort::{bounds, sample, sort};

/// Into how many buckets a table that has outgrown its memory is split.
const FAN_OUT: usize = 32;

/// A task's memory and disk, and its way to fail from inside an iterator.
///
/// Records are plain values, so that users' functions see no errors. An iterator that fails notes it here and
/// ends. Whoever is about to keep what it has read must therefore call [`Workspace::check`] first.
#[derive(Clone)]
pub(crate) struct Workspace {
    pub(crate) memory: Budget,
    pub(crate) store: Store,
    /// The channel whose sender is dropped to stop the task.
    pub(crate) alive: watch::Receiver<()>,
    failure: Rc<RefCell<Option<Failure>>>,
}

impl Workspace {
    pub(crate) fn new(memory: Budget, store: Store, alive: watch::Receiver<()>) -> Self {
        Workspace { memory, store, alive, failure: Rc::default() }
    }

    /// Fails if any of the task's iterators has ended early.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// The items that `next` gives until it ends or fails, or the task is stopped.
    pub(crate) fn guard<T, F: FnMut() -> Result<Option<T>, Failure>>(
        &self,
        mut next: F,
    ) -> impl Iterator<Item = T> + use<T, F> {
        let alive = self.alive.clone();
        let first_failure = self.failure.clone();
        let guarded = move || {
            let item = if alive.has_changed().is_ok() { next() } else { Err(Failure::Stopped) };
            item.unwrap_or_else(|failure| {
                first_failure.borrow_mut().get_or_insert(failure);
                None
            })
        };
        std::iter::from_fn(guarded).fuse()
    }

    /// The records in these chunks.
    pub(crate) fn decode<T: DeserializeOwned + 'static>(&self, chunks: Chunks) -> Records<T> {
        let mut decoder = Decoder::new(chunks);
        Box::new(self.guard(move || decoder.read()))
    }

    /// The records in these chunks of the executor's own.
    pub(crate) fn read<T: DeserializeOwned + 'static>(&self, chunks: Vec<Chunk>) -> Records<T> {
        self.decode(Box::new(read_chunks(chunks)))
    }
}

/// Which of `count` partitions or buckets a key belongs to, the same in every executor. Each `level` divides keys
/// anew.
#[inline]
pub(crate) fn hash_partition(key: &impl Hash, level: u64, count: usize) -> usize {
    let seed = FixedState::with_seed(0).hash_one(level);
    ((u128::from(FixedState::with_seed(seed).hash_one(key)) * count as u128) >> 64) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// A workspace whose memory holds only a few records, so that everything spills, and spills again.
    fn cramped(bytes: usize) -> (Workspace, watch::Sender<()>) {
        let (running, alive) = watch::channel(());
        (Workspace::new(Budget::for_tasks(bytes, 1), Store::new(std::env::temp_dir(), 0), alive), running)
    }

    fn pairs() -> impl Strategy<Value = Vec<(u16, u8)>> {
        (1..300u16).prop_flat_map(|keys| prop::collection::vec((0..keys, any::<u8>()), 0..400))
    }

    fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
        itertools::sorted(items).collect()
    }

    fn push<V>(group: Option<Vec<V>>, value: V) -> Vec<V> {
        let mut group = group.unwrap_or_default();
        group.push(value);
        group
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn groups_are_whole_in_any_memory(pairs in pairs(), bytes in 0..20_000usize) {
            let (space, _running) = cramped(bytes);
            let mut expected = BTreeMap::<_, Vec<_>>::new();
            for (key, value) in sorted(pairs.clone()) {
                expected.entry(key).or_default().push(value);
            }
            let pieces = combine(&space, Box::new(pairs.into_iter()), push);
            let merge = |all: Option<Vec<u8>>, more| [all.unwrap_or_default(), more].concat();
            let groups = aggregate(&space, pieces, merge, merge).unwrap();
            assert_eq!(sorted(groups.map(|(key, values)| (key, sorted(values)))), Vec::from_iter(expected));
            space.check().unwrap();
        }

        #[test]
        fn a_join_finds_every_match_in_any_memory(left in pairs(), right in pairs(), bytes in 0..20_000usize) {
            let (space, _running) = cramped(bytes);
            let matches = itertools::iproduct!(left.clone(), right.clone()).filter(|(left, right)| left.0 == right.0);
            let expected = sorted(matches.map(|((key, left), (_, right))| (key, (left, right))));
            let joined = join(&space, Box::new(right.into_iter()), || Ok(Box::new(left.into_iter())));
            assert_eq!(sorted(joined.unwrap()), expected);
            space.check().unwrap();
        }

        #[test]
        fn a_sort_is_complete_in_any_memory(pairs in pairs(), bytes in 0..5_000usize) {
            let (space, _running) = cramped(bytes);
            let result: Vec<_> = sort(&space, Box::new(pairs.clone().into_iter())).unwrap().collect();
            assert!(result.is_sorted_by_key(|(key, _)| *key));
            assert_eq!(sorted(result), sorted(pairs));
        }
    }

    #[test]
    fn values_that_do_not_grow_cause_no_spill() {
        let (space, _running) = cramped(10_000);
        let texts = (0..10_000).map(|number| (number % 3, number.to_string()));
        assert_eq!(combine(&space, Box::new(texts), |_, last: String| last).count(), 3);
    }

    #[test]
    fn a_stopped_task_reads_no_further() {
        let (space, running) = cramped(0);
        let mut endless = space.guard(|| Ok(Some(())));
        assert!(endless.next().is_some() && space.check().is_ok());
        drop(running);
        assert!(endless.next().is_none() && matches!(space.check(), Err(Failure::Stopped)));
    }

    #[test]
    fn a_sample_of_large_keys_is_small() {
        let sizes = [0, 10_000, usize::MAX]
            .map(|bytes| sample((0..1000).map(|_| "x".repeat(3000)), 100, bytes).len());
        assert_eq!(sizes, [1, 3, 100]);
    }

    #[test]
    fn bounds_divide_unequal_partitions_evenly() {
        let samples =
            sample(0..90_000, 200, usize::MAX).into_iter().chain(sample(90_000..100_000, 200, usize::MAX));
        let bounds = bounds(samples.collect(), 4);
        let is_near = |(bound, ideal): (&i32, i32)| bound.abs_diff(ideal) < 10_000;
        assert!(bounds.len() == 3 && bounds.iter().zip([25_000, 50_000, 75_000]).all(is_near), "{bounds:?}");
    }
}
