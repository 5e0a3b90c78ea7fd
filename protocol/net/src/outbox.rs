//! The queue between a core, which must never wait, and the task that writes to one peer.

use std::io;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tender_protocol::{Version, codec};
use tender_sys::lock;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, timeout_at};

const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The capacity that a batch starts with, which is enough for a few usual messages.
const FIRST_BYTES: usize = 512;

/// Messages on their way to one peer. Sending never waits, and those that pile up leave in one write.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    limit: usize,
    version: Version,
    queue: Mutex<Queue>,
    filled: Notify,
    failed: Notify,
    drained: Notify,
}

/// The encoded messages that wait, and whether the peer has been given up.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// Bytes that were taken for a write that has not returned.
    writing: usize,
    broken: bool,
    /// Why the queue is broken, until [`Outbox::deliver`] has said so.
    failure: Option<io::Error>,
}

impl Outbox {
    /// Once more than `limit` bytes wait, the peer is given up: [`Outbox::deliver`] fails.
    pub fn new(limit: usize, version: Version) -> Self {
        Outbox(Arc::new(Shared { limit, version, ..Shared::default() }))
    }

    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Queues a message. One that is too new for the peer ends the delivery, since those after it may depend on it.
    pub fn send(&self, message: &impl Serialize) {
        let mut queue = lock(&self.0.queue);
        if queue.broken {
            return;
        }
        let is_first = queue.bytes.is_empty();
        if is_first {
            queue.bytes.reserve(FIRST_BYTES);
        }
        if let Err(too_new) = codec::append_frame(self.0.version, message, &mut queue.bytes) {
            self.fail(&mut queue, too_new.into());
        } else if queue.bytes.len() + queue.writing > self.0.limit {
            let overflow =
                io::Error::new(io::ErrorKind::QuotaExceeded, "the peer does not read its messages");
            self.fail(&mut queue, overflow);
        } else if is_first {
            self.0.filled.notify_one();
        }
    }

    /// Drops what waits, and makes [`Outbox::deliver`] fail with this error.
    pub fn abandon(&self, why: io::Error) {
        self.fail(&mut lock(&self.0.queue), why);
    }

    fn fail(&self, queue: &mut Queue, why: io::Error) {
        *queue = Queue { broken: true, failure: Some(why), ..Queue::default() };
        self.0.failed.notify_one();
    }

    /// Whether so much waits that whoever causes the messages should pause.
    pub fn is_congested(&self) -> bool {
        let queue = lock(&self.0.queue);
        queue.bytes.len() + queue.writing > self.0.limit / 8
    }

    /// Waits until the outbox is no longer congested, but not for long: its peer may never read again.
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
            () = self.0.failed.notified() => {
                lock(&self.0.queue).failure.take().unwrap_or(io::ErrorKind::BrokenPipe.into())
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
    use tender_protocol::{Demand, TooNew};

    use super::*;
    use crate::{FrameReader, too_new};

    #[tokio::test]
    async fn messages_arrive_in_order() {
        let (near, far) = tokio::io::duplex(16);
        let (outbox, mut reader) =
            (Outbox::new(1 << 20, Version::NEWEST), FrameReader::new(far, 16, Version::NEWEST));
        for number in 0..1000u32 {
            outbox.send(&number);
        }
        tokio::spawn(async move { outbox.deliver(near).await });
        for number in 0..1000u32 {
            assert_eq!(reader.read::<u32>().await.unwrap(), number);
        }
    }

    #[tokio::test]
    async fn nothing_is_sent_from_a_message_on_that_the_peer_could_not_read() {
        let (near, far) = tokio::io::duplex(1024);
        let outbox = Outbox::new(1024, Version::FIRST);
        outbox.send(&Demand { version: Version(2), ..Demand::new(1, Default::default()) });
        outbox.send(&1u32);
        assert_eq!(too_new(&outbox.deliver(near).await), Some(TooNew(Version(2))));
        assert!(FrameReader::new(far, 1024, Version::FIRST).frame().await.is_err());
    }

    #[tokio::test]
    async fn a_peer_that_does_not_read_is_given_up() {
        let (near, _far) = tokio::io::duplex(16);
        let outbox = Outbox::new(100, Version::NEWEST);
        let flood = async {
            for number in 0..100u32 {
                outbox.send(&number);
                tokio::task::yield_now().await;
            }
        };
        assert_eq!(tokio::join!(outbox.deliver(near), flood).0.kind(), io::ErrorKind::QuotaExceeded);
    }
}
