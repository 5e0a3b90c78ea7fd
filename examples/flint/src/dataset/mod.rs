//! Datasets, the typed API that builds the [plan](crate::plan).
//!
//! This file has the transformations that need no record from another partition. `pairs` has those that shuffle,
//! and `actions` the methods that run a job. All that is generic here is compiled anew for each of a job's
//! closures, so cold code belongs in functions that are not.

mod actions;
mod pairs;

use std::iter::{from_fn, once};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::driver::Command;
use crate::executor::TaskContext;
use crate::plan::{self, Dependency, Node};
use crate::storage::Blocks;
use crate::wire::{Destination, Failure};
use crate::{Data, Flint, Portable, Records};

/// Records of one type, in partitions that are computed side by side.
///
/// It is only a recipe. Nothing runs until an action, such as [`collect`](Dataset::collect), asks for a result,
/// and each action computes it again unless it is [cached](Dataset::cache).
#[must_use = "a dataset does nothing until an action asks for a result"]
pub struct Dataset<T> {
    flint: Flint,
    node: Arc<Node>,
    /// Whether the records are pairs, each in the partition of its key's hash.
    is_by_key: bool,
    record: PhantomData<fn() -> T>,
}

impl<T> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        Dataset { flint: self.flint.clone(), node: self.node.clone(), ..*self }
    }
}

impl<T: 'static> Dataset<T> {
    pub(crate) fn new(flint: &Flint, node: Arc<Node>) -> Self {
        Dataset { flint: flint.clone(), node, is_by_key: false, record: PhantomData }
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.node.partitions
    }

    /// What `f` makes of each record.
    pub fn map<U: 'static>(&self, f: impl Fn(T) -> U + Portable) -> Dataset<U> {
        self.map_partitions(move |records| records.map(f))
    }

    /// Like [`map`](Dataset::map), for a function that needs `with`.
    pub fn map_with<C: Data, U: 'static>(&self, with: C, f: impl Fn(&C, T) -> U + Portable) -> Dataset<U> {
        self.narrow(with, move |with, _, records| Ok(Box::new(records.map(move |record| f(&with, record)))))
    }

    /// The records for which `keep` is true.
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Portable) -> Self {
        self.map_partitions(move |records| records.filter(keep)).partitioned_like(self)
    }

    /// Like [`filter`](Dataset::filter), for a function that needs `with`.
    pub fn filter_with<C: Data>(&self, with: C, keep: impl Fn(&C, &T) -> bool + Portable) -> Self {
        self.narrow(with, move |with, _, records| {
            Ok(Box::new(records.filter(move |record| keep(&with, record))))
        })
        .partitioned_like(self)
    }

    /// All the items that `f` makes of each record.
    pub fn flat_map<I: IntoIterator + 'static>(&self, f: impl Fn(T) -> I + Portable) -> Dataset<I::Item> {
        self.map_partitions(move |records| flatten(records.map(f)))
    }

    /// Like [`flat_map`](Dataset::flat_map), for a function that needs `with`.
    pub fn flat_map_with<C: Data, I: IntoIterator + 'static>(
        &self,
        with: C,
        f: impl Fn(&C, T) -> I + Portable,
    ) -> Dataset<I::Item> {
        self.narrow(with, move |with, _, records| {
            Ok(Box::new(flatten(records.map(move |record| f(&with, record)))))
        })
    }

    /// All the items that `f` makes of each partition.
    pub fn map_partitions<I: IntoIterator + 'static>(
        &self,
        f: impl Fn(Records<T>) -> I + Portable,
    ) -> Dataset<I::Item> {
        self.map_partitions_with((), move |(), records| f(records))
    }

    /// Like [`map_partitions`](Dataset::map_partitions), for a function that needs `with`.
    pub fn map_partitions_with<C: Data, I: IntoIterator + 'static>(
        &self,
        with: C,
        f: impl Fn(&C, Records<T>) -> I + Portable,
    ) -> Dataset<I::Item> {
        self.narrow(with, move |with, _, records| Ok(Box::new(f(&with, records).into_iter())))
    }

    /// This dataset's partitions, and then those of `other`.
    ///
    /// # Panics
    /// If the two are of different [`Flint`]s.
    pub fn union(&self, other: &Self) -> Self {
        let sides = [(self.node.id, self.partitions()), (other.node.id, other.partitions())];
        let partitions = self.partitions() + other.partitions();
        let inputs = self.nodes_with(other);
        self.flint.dataset(Dependency::Union, partitions, &inputs, sides, |sides, task, part| {
            let (side, partition) = plan::locate(sides.iter().map(|(_, size)| *size), part.partition);
            task.open(sides[side].0, partition)
        })
    }

    /// The same records, which executors keep once they have computed them: in memory while they fit, and
    /// on disk beyond that. They are freed with the last dataset that was made from this one.
    pub fn cache(&self) -> Self
    where
        T: Data + Clone,
    {
        let Dataset { flint, node, .. } = self;
        let cached =
            flint.dataset(Dependency::Cache, node.partitions, &[node], node.id, |input, task, part| {
                task.cached(part, || task.open(**input, part.partition))
            });
        cached.partitioned_like(self)
    }

    /// Frees what [`cache`](Dataset::cache) kept, although datasets that were made from it live on. Call it on
    /// the very dataset that `cache` returned: on any other it does nothing.
    pub fn uncache(self) {
        if matches!(self.node.dependency, Dependency::Cache) {
            self.flint.backend.send(Command::Uncache(self.node.id));
        }
    }

    /// A dataset in which `f` makes each partition out of the same partition of this one.
    fn narrow<C: Data, U: 'static>(
        &self,
        with: C,
        f: impl Fn(Arc<C>, &TaskContext, Records<T>) -> Result<Records<U>, Failure> + Portable,
    ) -> Dataset<U> {
        self.node_after(Dependency::Narrow, &[&self.node], with, f)
    }

    /// Like [`narrow`](Dataset::narrow), for any dependency. `inputs` are this dataset's node, and then the earlier
    /// stages that `f` reads.
    fn node_after<C: Data, U: 'static>(
        &self,
        dependency: Dependency,
        inputs: &[&Arc<Node>],
        with: C,
        f: impl Fn(Arc<C>, &TaskContext, Records<T>) -> Result<Records<U>, Failure> + Portable,
    ) -> Dataset<U> {
        let captures = (self.node.id, Arc::new(with));
        self.flint.dataset(dependency, self.partitions(), inputs, captures, move |captures, task, part| {
            let (input, with) = &**captures;
            f(with.clone(), task, task.open(*input, part.partition)?)
        })
    }

    /// A stage that writes all of a partition's records to one block.
    fn gather(&self, name: &'static str, destination: Destination) -> Arc<Node>
    where
        T: Data,
    {
        self.map(|record| (0, record)).scatter(name, destination)
    }

    /// The nodes of two datasets, which must be of the same [`Flint`].
    fn nodes_with<'a, U>(&'a self, other: &'a Dataset<U>) -> [&'a Arc<Node>; 2] {
        assert!(
            Arc::ptr_eq(&self.flint.backend, &other.flint.backend),
            "the datasets belong to different instances of Flint"
        );
        [&self.node, &other.node]
    }

    /// Notes that this dataset has left every key in the partition where `input` has it.
    fn partitioned_like<U>(self, input: &Dataset<U>) -> Self {
        Dataset { is_by_key: input.is_by_key, ..self }
    }
}

impl<T: Data> Dataset<(usize, T)> {
    /// A stage that writes each record to the block whose number it comes with.
    fn scatter(&self, name: &'static str, destination: Destination) -> Arc<Node> {
        let end = Dependency::Stage(name, destination);
        let stage: Dataset<Blocks> = self.node_after(end, &[&self.node], (), |_, task, mut records| {
            let space = task.space();
            let mut writer = space.store.writer();
            space.guard(|| Ok(records.next())).try_for_each(|(block, record)| writer.push(block, &record))?;
            space.check()?;
            Ok(Box::new(once(writer.finish()?)))
        });
        stage.node
    }

    /// Moves each record to the partition whose number it comes with.
    fn shuffle(&self, name: &'static str, partitions: usize) -> Dataset<T> {
        self.flint.read_blocks(&self.scatter(name, Destination::Executor), partitions)
    }
}

/// Like [`Iterator::flatten`], which also runs backwards, and so is too large to be inlined with what it calls.
fn flatten<I: IntoIterator>(mut lists: impl Iterator<Item = I>) -> impl Iterator<Item = I::Item> {
    let mut items: Option<I::IntoIter> = None;
    from_fn(move || {
        loop {
            if let item @ Some(_) = items.as_mut().and_then(Iterator::next) {
                return item;
            }
            // A list may be large, so it goes before the next is made.
            items = None;
            items = Some(lists.next()?.into_iter());
        }
    })
}
