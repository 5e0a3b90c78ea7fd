use std::io;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, timeout_at};

use super::lock;
use crate::codec;

const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Room for a few usual messages.
const FIRST_BYTES: usize = 512;

/// Messages on their way to one peer. Sending never waits, and those that pile up leave in one write.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    limit: usize,
    queue: Mutex<Queue>,
    filled: Notify,
    overflowed: Notify,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// Bytes that were taken for a write that has not returned.
    writing: usize,
    broken: bool,
}

impl Outbox {
    /// Once more than `limit` bytes wait, the peer is given up: [`Outbox::deliver`] fails.
    pub fn new(limit: usize) -> Self {
        let (filled, overflowed, drained) = Default::default();
        Outbox(Arc::new(Shared { limit, queue: Mutex::default(), filled, overflowed, drained }))
    }

    pub fn send(&self, message: &impl Serialize) {
        let mut queue = lock(&self.0.queue);
        if queue.broken {
            return;
        }
        let is_first = queue.bytes.is_empty();
        queue.bytes.reserve(if is_first { FIRST_BYTES } else { 0 });
        codec::append_frame(message, &mut queue.bytes);
        if queue.bytes.len() + queue.writing > self.0.limit {
            *queue = Queue { broken: true, ..Queue::default() };
            self.0.overflowed.notify_one();
        } else if is_first {
            self.0.filled.notify_one();
        }
    }

    /// Whether it is so full that whoever causes the messages should wait.
    pub fn is_congested(&self) -> bool {
        let queue = lock(&self.0.queue);
        queue.bytes.len() + queue.writing > self.0.limit / 8
    }

    /// Waits until it is no longer congested, but not for long: its peer may never read again.
    pub async fn relieved(&self) {
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let drained = self.0.drained.notified();
            if !self.is_congested() || timeout_at(deadline, drained).await.is_err() {
                return;
            }
        }
    }

    /// Writes messages to the stream until that fails, or until the limit is passed, which is an
    /// [`io::ErrorKind::QuotaExceeded`].
    pub async fn deliver(&self, stream: impl AsyncWrite + Unpin) -> io::Error {
        tokio::select! {
            error = self.write_forever(stream) => error,
            () = self.0.overflowed.notified() => {
                io::Error::new(io::ErrorKind::QuotaExceeded, "the peer does not read its messages")
            }
        }
    }

    async fn write_forever(&self, mut stream: impl AsyncWrite + Unpin) -> io::Error {
        loop {
            self.0.filled.notified().await;
            let batch = {
                let mut queue = lock(&self.0.queue);
                queue.writing = queue.bytes.len();
                std::mem::take(&mut queue.bytes)
            };
            if let Err(error) = stream.write_all(&batch).await {
                return error;
            }
            lock(&self.0.queue).writing = 0;
            self.0.drained.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::FrameReader;

    #[tokio::test]
    async fn messages_arrive_in_order() {
        let (near, far) = tokio::io::duplex(16);
        let (outbox, mut reader) = (Outbox::new(1 << 20), FrameReader::new(far, 16));
        (0..1000u32).for_each(|number| outbox.send(&number));
        tokio::spawn(async move { outbox.deliver(near).await });
        for number in 0..1000u32 {
            assert_eq!(reader.read::<u32>().await.unwrap(), number);
        }
    }

    #[tokio::test]
    async fn a_peer_that_does_not_read_is_given_up() {
        let (near, _far) = tokio::io::duplex(16);
        let outbox = Outbox::new(100);
        let flood = async {
            for number in 0..100u32 {
                outbox.send(&number);
                tokio::task::yield_now().await;
            }
        };
        assert_eq!(tokio::join!(outbox.deliver(near), flood).0.kind(), io::ErrorKind::QuotaExceeded);
    }
}
