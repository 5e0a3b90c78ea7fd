use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use crate::limits;

const CAPACITY_BYTES: usize = 2 * limits::FRAME_BYTES;
/// The least that an event counts for, which bounds their number and so the length of a batch.
const SMALLEST_BYTES: usize = CAPACITY_BYTES / 1024;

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
        let mut batch = Vec::new();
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

impl<T> InboxSender<T> {
    pub async fn send(&self, event: T) {
        self.send_sized(event, 0).await;
    }

    /// Waits for room for an event of about this size. If the core has stopped, the event is dropped.
    pub async fn send_sized(&self, event: T, bytes: usize) {
        let bytes = bytes.clamp(SMALLEST_BYTES, CAPACITY_BYTES);
        if let Ok(room) = self.room.acquire_many(bytes as u32).await {
            room.forget();
            let _ = self.events.send((event, bytes));
        }
    }
}

impl<T> Clone for InboxSender<T> {
    fn clone(&self) -> Self {
        InboxSender { events: self.events.clone(), room: self.room.clone() }
    }
}
