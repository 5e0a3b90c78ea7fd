//! The queue between the tasks that read connections and the event loop of a core.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tender_protocol::limits;
use tokio::io::AsyncRead;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::FrameReader;

const CAPACITY_BYTES: usize = 2 * limits::FRAME_BYTES;
/// The least that an event counts for, which bounds their number and so the length of a batch.
const SMALLEST_BYTES: usize = CAPACITY_BYTES / 16_384;

/// The events that wait for a core, bounded in bytes. Senders take turns when it is full.
pub struct Inbox<T> {
    events: mpsc::UnboundedReceiver<(T, usize)>,
    sender: InboxSender<T>,
}

/// Puts events in an [`Inbox`]. It waits while that is full, and drops the event if the core has stopped.
pub struct InboxSender<T> {
    events: mpsc::UnboundedSender<(T, usize)>,
    capacity: Arc<Semaphore>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let capacity = Arc::new(Semaphore::new(CAPACITY_BYTES));
        Inbox { events, sender: InboxSender { events: sender, capacity } }
    }
}

impl<T> Inbox<T> {
    pub fn sender(&self) -> InboxSender<T> {
        self.sender.clone()
    }

    /// Waits for an event, and takes all that there are. It is cancel-safe.
    pub async fn next_batch(&mut self) -> impl Iterator<Item = T> + use<T> {
        let mut batch = Vec::with_capacity(self.events.len());
        self.events.recv_many(&mut batch, usize::MAX).await;
        self.sender.capacity.add_permits(batch.iter().map(|(_, bytes)| bytes).sum());
        batch.into_iter().map(|(event, _)| event)
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.sender.capacity.close();
    }
}

impl<T> InboxSender<T> {
    /// Sends an event that is too small to be worth measuring.
    pub async fn send(&self, event: T) {
        if let Some(permit) = self.acquire(0).await {
            self.push(event, permit);
        }
    }

    /// Reads one message, and sends the event that `wrap` makes of it.
    ///
    /// A message can grow many times over when it is decoded, so that waits until it has a place.
    pub async fn forward<M: DeserializeOwned>(
        &self,
        reader: &mut FrameReader<impl AsyncRead + Unpin>,
        wrap: impl FnOnce(M) -> T,
    ) -> io::Result<()> {
        let frame = reader.frame().await?;
        if let Some(permit) = self.acquire(frame.len()).await {
            self.push(wrap(reader.decode(&frame)?), permit);
        }
        Ok(())
    }

    async fn acquire(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.capacity.acquire_many(bytes.clamp(SMALLEST_BYTES, CAPACITY_BYTES) as u32).await.ok()
    }

    /// Queues an event. Its permits come back when the core takes the batch.
    fn push(&self, event: T, permit: SemaphorePermit<'_>) {
        let _ = self.events.send((event, permit.num_permits()));
        permit.forget();
    }
}

impl<T> Clone for InboxSender<T> {
    fn clone(&self) -> Self {
        InboxSender { events: self.events.clone(), capacity: self.capacity.clone() }
    }
}
