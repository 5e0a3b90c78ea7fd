//! Datasets, and the steps that need no record from another partition.

mod actions;
mod pairs;

use std::iter::{from_fn, once};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::driver::Command;
use crate::executor::Task;
use crate::plan::{self, Destination, Input, Role, Step};
use crate::storage::Blocks;
use crate::wire::Failure;
use crate::{Data, Flint, Portable, Records};

/// Records of one type, in partitions that are computed side by side.
///
/// It is only a recipe. Nothing runs until an action, such as [`collect`](Dataset::collect), asks for a result,
/// and each action computes it again unless it is [cached](Dataset::cache).
#[must_use = "a dataset does nothing until an action asks for a result"]
pub struct Dataset<T> {
    flint: Flint,
    step: Arc<Step>,
    /// Its records are pairs, and each is in the partition of its key's hash.
    is_by_key: bool,
    record: PhantomData<fn() -> T>,
}

impl<T> Clone for Dataset<T> {
    fn clone(&self) -> Self {
        Dataset { flint: self.flint.clone(), step: self.step.clone(), ..*self }
    }
}

impl<T: 'static> Dataset<T> {
    pub(crate) fn new(flint: Flint, step: Arc<Step>) -> Self {
        Dataset { flint, step, is_by_key: false, record: PhantomData }
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> usize {
        self.step.partitions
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
        self.map_partitions(move |records| records.filter(keep)).placed_like(self)
    }

    /// Like [`filter`](Dataset::filter), for a function that needs `with`.
    pub fn filter_with<C: Data>(&self, with: C, keep: impl Fn(&C, &T) -> bool + Portable) -> Self {
        self.narrow(with, move |with, _, records| {
            Ok(Box::new(records.filter(move |record| keep(&with, record))))
        })
        .placed_like(self)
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
        let sides = [(self.input(), self.partitions()), (other.input(), other.partitions())];
        let partitions = self.partitions() + other.partitions();
        self.flint.dataset(Role::Union, partitions, self.steps_with(other), sides, |sides, task, part| {
            let (side, partition) = plan::locate(sides.iter().map(|(_, size)| *size), part.partition);
            task.open(&sides[side].0, partition)
        })
    }

    /// The same records, which executors keep once they have computed them: in memory while there is room, and
    /// on disk beyond that. They are freed with the last dataset that was made from this one.
    pub fn cache(&self) -> Self
    where
        T: Data + Clone,
    {
        let inputs = vec![self.step.clone()];
        let cached =
            self.flint.dataset(Role::Cache, self.partitions(), inputs, self.input(), |input, task, part| {
                task.cached(part, || task.open(input, part.partition))
            });
        cached.placed_like(self)
    }

    /// Frees what [`cache`](Dataset::cache) kept, although datasets that were made from it live on. Call it on
    /// the very dataset that `cache` returned: on any other it does nothing.
    pub fn uncache(self) {
        if matches!(self.step.role, Role::Cache) {
            self.flint.driver.tell(Command::Uncache(self.step.id));
        }
    }

    fn narrow<C: Data, U: 'static>(
        &self,
        with: C,
        f: impl Fn(Arc<C>, &Task, Records<T>) -> Result<Records<U>, Failure> + Portable,
    ) -> Dataset<U> {
        self.step_after(Role::Narrow, [], with, f)
    }

    /// `also` are earlier stages that `f` reads.
    fn step_after<C: Data, U: 'static>(
        &self,
        role: Role,
        also: impl IntoIterator<Item = Arc<Step>>,
        with: C,
        f: impl Fn(Arc<C>, &Task, Records<T>) -> Result<Records<U>, Failure> + Portable,
    ) -> Dataset<U> {
        let (inputs, captures) =
            (once(self.step.clone()).chain(also).collect(), (self.input(), Arc::new(with)));
        self.flint.dataset(role, self.partitions(), inputs, captures, move |captures, task, part| {
            let (input, with) = &**captures;
            f(with.clone(), task, task.open(input, part.partition)?)
        })
    }

    /// A stage that writes all of a partition's records to one block.
    fn gather(&self, name: &'static str, destination: Destination) -> Arc<Step>
    where
        T: Data,
    {
        self.map(|record| (0, record)).scatter(name, destination)
    }

    fn input(&self) -> Input<T> {
        Input::new(self.step.id)
    }

    fn steps_with<U>(&self, other: &Dataset<U>) -> Vec<Arc<Step>> {
        assert!(Arc::ptr_eq(&self.flint.driver, &other.flint.driver), "the datasets are of different Flints");
        vec![self.step.clone(), other.step.clone()]
    }

    /// For a step that has left every key where it was.
    fn placed_like<U>(self, input: &Dataset<U>) -> Self {
        Dataset { is_by_key: input.is_by_key, ..self }
    }
}

impl<T: Data> Dataset<(usize, T)> {
    /// A stage that writes each record to the block whose number it comes with.
    fn scatter(&self, name: &'static str, destination: Destination) -> Arc<Step> {
        let stage: Dataset<Blocks> =
            self.step_after(Role::Stage(name, destination), [], (), |_, task, mut records| {
                let (space, mut writer) = (task.space(), task.space().store.writer());
                space
                    .guard(|| Ok(records.next()))
                    .try_for_each(|(block, record)| writer.push(block, &record))?;
                space.check()?;
                Ok(Box::new(once(writer.finish()?)))
            });
        stage.step
    }

    fn shuffle(&self, name: &'static str, partitions: usize) -> Dataset<T> {
        self.flint.read_blocks(self.scatter(name, Destination::Executor), partitions)
    }
}

/// The standard one also runs backwards, and so is too large to be inlined with what it calls.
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
