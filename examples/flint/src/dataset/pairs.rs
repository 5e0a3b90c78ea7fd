//! The transformations that bring records together by key.

use super::Dataset;
use crate::engine::{self, hash_partition};
use crate::plan::Dependency;
use crate::wire::Destination;
use crate::{Data, Key, Portable};

/// Samples for each partition of a sort. With so many, few are more than a quarter off an equal share.
const SAMPLES_PER_PARTITION: usize = 100;

impl<T: Key> Dataset<T> {
    /// Each record once.
    pub fn distinct(&self) -> Self {
        self.map(|record| (record, ())).reduce_as("distinct", |(), ()| ()).map(|(record, ())| record)
    }
}

impl<K: 'static, V: 'static> Dataset<(K, V)> {
    /// What `f` makes of each value. Unlike after [`map`](Dataset::map), a later transformation by key needs no
    /// shuffle.
    pub fn map_values<W: 'static>(&self, f: impl Fn(V) -> W + Portable) -> Dataset<(K, W)> {
        self.map(move |(key, value)| (key, f(value))).partitioned_like(self)
    }
}

impl<K: Key, V: Data> Dataset<(K, V)> {
    /// Each key with its values folded into one. `f` must be associative and commutative.
    pub fn reduce_by_key(&self, f: impl Fn(V, V) -> V + Portable) -> Self {
        self.reduce_as("reduce_by_key", f)
    }

    /// Each key with all its values, in no particular order. The values of one key must fit in memory.
    pub fn group_by_key(&self) -> Dataset<(K, Vec<V>)> {
        let partitioned = self.hash_partitioned("group_by_key", self.partitions());
        let groups = partitioned.narrow((), |_, task, records| {
            let push = |group: Option<Vec<V>>, value| extended(group, [value]);
            engine::aggregate(task.space(), records, push, extended)
        });
        groups.partitioned_like(&partitioned)
    }

    /// Every pairing of a value here with one of the same key in `other`, which should be the smaller side.
    ///
    /// A side that is already partitioned by key, as after [`group_by_key`](Dataset::group_by_key), stays put.
    ///
    /// # Panics
    /// If the two are of different [`Flint`](crate::Flint)s.
    pub fn join<W: Data + Clone>(&self, other: &Dataset<(K, W)>) -> Dataset<(K, (V, W))>
    where
        K: Clone,
        V: Clone,
    {
        let sizes = [(self.is_by_key, self.partitions()), (other.is_by_key, other.partitions())];
        let largest = self.partitions().max(other.partitions());
        // Keeping a side's partitions saves its shuffle, but must not squeeze a large input into a few.
        let kept =
            sizes.iter().filter(|(is_by_key, size)| *is_by_key && size * 10 > largest).map(|(_, size)| *size);
        let partitions = kept.max().unwrap_or(largest);

        let left = self.hash_partitioned("join", partitions);
        let right = other.hash_partitioned("join", partitions);
        let inputs = left.nodes_with(&right);
        let sides = (left.node.id, right.node.id);
        let joined =
            self.flint.dataset(Dependency::Narrow, partitions, &inputs, sides, |sides, task, part| {
                let right = task.open(sides.1, part.partition)?;
                engine::join(task.space(), right, || task.open(sides.0, part.partition))
            });
        joined.partitioned_like(&left)
    }

    /// The same records in so many partitions, with those of a key together.
    pub fn partition_by_key(&self, partitions: usize) -> Self {
        self.hash_partitioned("partition_by_key", partitions)
    }

    /// Reduces by key, combining before the shuffle, whose stage goes by `name`.
    fn reduce_as(&self, name: &'static str, f: impl Fn(V, V) -> V + Portable) -> Self {
        let fold = move |sum: Option<V>, value| match sum {
            Some(sum) => f(sum, value),
            None => value,
        };
        let partitions = self.partitions();
        let partitioned = if self.is_partitioned(partitions) {
            self.clone()
        } else {
            self.narrow((), move |_, task, records| Ok(engine::combine(task.space(), records, fold)))
                .hash_partitioned(name, partitions)
        };
        let sums = partitioned
            .narrow((), move |_, task, records| engine::aggregate(task.space(), records, fold, fold));
        sums.partitioned_like(&partitioned)
    }

    /// Whether the records are already in so many partitions by key. Otherwise even a single partition is shuffled,
    /// so that a task reads at most one source, and a loop is cut into stages.
    fn is_partitioned(&self, partitions: usize) -> bool {
        self.partitions() == partitions && self.is_by_key
    }

    /// The same records in so many partitions by key, shuffled only if they are not yet.
    fn hash_partitioned(&self, name: &'static str, partitions: usize) -> Self {
        if self.is_partitioned(partitions) {
            return self.clone();
        }
        let routed =
            self.map_with(partitions, |&count, record| (hash_partition(&record.0, 0, count), record));
        Dataset { is_by_key: true, ..routed.shuffle(name, partitions) }
    }
}

impl<K: Data + Ord, V: Data> Dataset<(K, V)> {
    /// The records in rising order of their keys, across the partitions; those of equal keys in any order.
    ///
    /// It reads its input twice, first for a sample, so [`cache`](Dataset::cache) one that is costly.
    pub fn sort_by_key(&self) -> Self {
        let ranged = if self.partitions() > 1 { self.partition_by_range() } else { self.clone() };
        ranged.narrow((), |_, task, records| engine::sort(task.space(), records))
    }

    /// Shuffles the records into ranges of keys, whose bounds come from a sample.
    fn partition_by_range(&self) -> Self {
        // One task holds all the samples.
        let bytes = self.flint.backend.env.options.memory_bytes() / 8 / self.partitions();
        let samples = self.map_partitions_with(bytes, |&bytes, records| {
            engine::sample(records.map(|(key, _)| key), SAMPLES_PER_PARTITION, bytes)
        });
        let samples = self.flint.read_blocks(&samples.gather("sample", Destination::Executor), 1);
        // The driver keeps the bounds. If they could be lost, a second sample might give other ones, and the outputs
        // from before and after would not fit together.
        let bounds = samples
            .map_partitions_with(self.partitions(), |&partitions, samples| {
                engine::bounds::<K>(samples.collect(), partitions)
            })
            .gather("bounds", Destination::Driver);
        let inputs = [&self.node, &bounds];
        let routed = self.node_after(Dependency::Narrow, &inputs, bounds.id, |bounds, task, records| {
            let bounds: Vec<K> = task.read_blocks(*bounds, 0).collect();
            let route = move |record: (K, V)| (bounds.partition_point(|bound| *bound < record.0), record);
            Ok(Box::new(records.map(route)))
        });
        routed.shuffle("sort_by_key", self.partitions())
    }
}

/// Adds values to a group, which they begin if there is none.
fn extended<V>(group: Option<Vec<V>>, more: impl IntoIterator<Item = V>) -> Vec<V> {
    let Some(mut group) = group else { return Vec::from_iter(more) };
    group.extend(more);
    group
}
