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

pub struct InboxSender<T> {
    events: mpsc::UnboundedSender<(T, usize)>,
    room: Arc<Semaphore>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Inbox {
            events,
            sender: InboxSender { events: sender, room: Arc::new(Semaphore::new(CAPACITY_BYTES)) },
        }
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
        self.sender.room.add_permits(batch.iter().map(|(_, bytes)| bytes).sum());
        batch.into_iter().map(|(event, _)| event)
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.sender.room.close();
    }
}

/// Both methods wait for room. If the core has stopped, they drop the event.
impl<T> InboxSender<T> {
    pub async fn send(&self, event: T) {
        if let Some(room) = self.room_for(0).await {
            self.push(event, room);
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
        if let Some(room) = self.room_for(frame.len()).await {
            self.push(wrap(reader.decode(&frame)?), room);
        }
        Ok(())
    }

    async fn room_for(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many(bytes.clamp(SMALLEST_BYTES, CAPACITY_BYTES) as u32).await.ok()
    }

    fn push(&self, event: T, room: SemaphorePermit<'_>) {
        let _ = self.events.send((event, room.num_permits()));
        room.forget();
    }
}

impl<T> Clone for InboxSender<T> {
    fn clone(&self) -> Self {
        InboxSender { events: self.events.clone(), room: self.room.clone() }
    }
}
