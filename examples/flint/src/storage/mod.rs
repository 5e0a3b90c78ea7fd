//! Where records wait: in memory while a budget lasts, and then on disk.

mod blocks;
mod chunk;
mod disk;
mod memory;
mod weight;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::codec;
use crate::plan::{Edition, Part, StepId};

pub(crate) use blocks::{Blocks, Store, Writer};
pub(crate) use chunk::{Chunk, Decoder, FULL_BYTES};
pub(crate) use memory::{Budget, Lease};
pub(crate) use weight::heap_bytes;

/// What a process keeps of some steps' partitions, until the driver releases those steps.
pub(crate) struct BlockStore<T: ?Sized>(Mutex<BTreeMap<Part, (Edition, Arc<T>)>>);

impl<T: ?Sized> Default for BlockStore<T> {
    fn default() -> Self {
        BlockStore(Mutex::default())
    }
}

impl<T: ?Sized> BlockStore<T> {
    /// The first copy of the latest edition stays, since somebody may already have read it. Gives the one that does.
    pub(crate) fn put(&self, part: Part, edition: Edition, content: Arc<T>) -> Arc<T> {
        self.put_unless(part, (edition, content), |present| present >= edition)
    }

    /// For the copy that others have read elsewhere, which so replaces one of the same edition too.
    pub(crate) fn adopt(&self, part: Part, edition: Edition, content: Arc<T>) {
        self.put_unless(part, (edition, content), |present| present > edition);
    }

    fn put_unless(&self, part: Part, new: (Edition, Arc<T>), stays: impl Fn(Edition) -> bool) -> Arc<T> {
        let mut shelf = lock(&self.0);
        let kept = shelf.remove(&part).filter(|&(present, _)| stays(present)).unwrap_or(new);
        shelf.entry(part).or_insert(kept).1.clone()
    }

    pub(crate) fn get(&self, part: Part) -> Option<Arc<T>> {
        lock(&self.0).get(&part).map(|(_, content)| content.clone())
    }

    pub(crate) fn get_edition(&self, part: Part, edition: Edition) -> Option<Arc<T>> {
        lock(&self.0)
            .get(&part)
            .filter(|(present, _)| *present == edition)
            .map(|(_, content)| content.clone())
    }

    pub(crate) fn get_or_default(&self, part: Part) -> Arc<T>
    where
        T: Default,
    {
        lock(&self.0).entry(part).or_default().1.clone()
    }

    pub(crate) fn release(&self, step: StepId) -> Vec<Arc<T>> {
        lock(&self.0).extract_if(step.parts(), |_, _| true).map(|(_, (_, content))| content).collect()
    }
}

impl BlockStore<Blocks> {
    /// The answer to [`Request::Blocks`](crate::wire::Request).
    pub(crate) fn chunks(
        &self,
        stage: StepId,
        partitions: &[usize],
        block: usize,
    ) -> Result<Vec<Chunk>, String> {
        let (shelf, mut chunks) = (lock(&self.0), Vec::new());
        for &partition in partitions {
            let (_, blocks) = shelf.get(&stage.part(partition)).ok_or("it no longer has that output")?;
            chunks.push(blocks.chunks(block));
        }
        let counts: Vec<_> = chunks.iter().map(Vec::len).collect();
        Ok([Chunk::Memory(codec::message(&counts))].into_iter().chain(chunks.into_iter().flatten()).collect())
    }
}

/// No holder of Flint's locks leaves their content broken when it panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
