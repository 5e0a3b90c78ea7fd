//! Where records wait: in memory while a budget lasts, and then on disk.

mod blocks;
mod chunk;
mod disk;
mod memory;
mod weight;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::plan::{Part, StepId};

pub(crate) use blocks::{Blocks, Store, Writer};
pub(crate) use chunk::{Chunk, Decoder, FULL_BYTES};
pub(crate) use memory::{Budget, Lease};
pub(crate) use weight::heap_bytes;

/// What a process keeps of some steps' partitions, until the driver releases those steps.
pub(crate) struct Shelf<T: ?Sized>(Mutex<BTreeMap<Part, Arc<T>>>);

impl<T: ?Sized> Default for Shelf<T> {
    fn default() -> Self {
        Shelf(Mutex::default())
    }
}

impl<T: ?Sized> Shelf<T> {
    /// The first copy stays, since somebody may already have read it.
    pub(crate) fn put(&self, part: Part, content: Arc<T>) {
        lock(&self.0).entry(part).or_insert(content);
    }

    pub(crate) fn get(&self, part: Part) -> Option<Arc<T>> {
        lock(&self.0).get(&part).cloned()
    }

    pub(crate) fn get_or_default(&self, part: Part) -> Arc<T>
    where
        T: Default,
    {
        lock(&self.0).entry(part).or_default().clone()
    }

    pub(crate) fn release(&self, step: StepId) -> Vec<Arc<T>> {
        lock(&self.0).extract_if(step.parts(), |_, _| true).map(|(_, content)| content).collect()
    }
}

impl Shelf<Blocks> {
    /// One block from the output of each of a stage's `partitions`.
    pub(crate) fn chunks(
        &self,
        stage: StepId,
        partitions: &[usize],
        block: usize,
    ) -> Result<Vec<Chunk>, String> {
        let (shelf, mut chunks) = (lock(&self.0), Vec::new());
        for &partition in partitions {
            let blocks = shelf.get(&stage.part(partition)).ok_or("it no longer has that output")?;
            chunks.extend(blocks.chunks(block));
        }
        Ok(chunks)
    }
}

/// No holder of Flint's locks leaves their content broken when it panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
