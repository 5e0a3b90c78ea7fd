//! The answer to a subscription, which stays open: RecordIO, with one record in each chunk.

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use serde::Serialize;
use tender_protocol::limits;
use tokio::sync::{mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use super::{JSON, Reply};
use crate::json;

/// With this much unread, events that can wait are held back.
const CONGESTED_BYTES: usize = limits::BACKLOG_BYTES / 8;

/// The sending end of a stream of events. Dropping it ends the stream, after what has been sent.
pub struct Events {
    records: mpsc::UnboundedSender<Bytes>,
    /// The size of the records that the client has yet to read.
    unread: watch::Sender<usize>,
    /// Cancelled once an event has been dropped.
    overflow: CancellationToken,
}

impl Events {
    /// Makes a stream, and the reply whose body carries it.
    pub fn open() -> (Self, Reply) {
        let (records, queue) = mpsc::unbounded_channel::<Bytes>();
        let unread = watch::Sender::new(0);
        let events = Events { records, unread: unread.clone(), overflow: CancellationToken::new() };
        let frames = UnboundedReceiverStream::new(queue).map(move |record| {
            unread.send_modify(|bytes| *bytes -= record.len());
            Ok(Frame::data(record))
        });
        let reply = Reply(hyper::Response::new(StreamBody::new(frames).boxed_unsync()));
        (events, reply.with_header(CONTENT_TYPE.as_str(), JSON))
    }

    /// Queues an event without waiting. If the backlog is too long, the stream is [broken](Events::broken) instead.
    pub fn send(&self, event: &impl Serialize) {
        if self.overflow.is_cancelled() || *self.unread.borrow() > limits::BACKLOG_BYTES {
            self.overflow.cancel();
            return;
        }
        let text = json::write_event(event).to_string();
        let record = format!("{}\n{text}", text.len());
        self.unread.send_modify(|bytes| *bytes += record.len());
        let _ = self.records.send(record.into());
    }

    /// Whether the client is still there, and has read most of what was sent.
    pub fn has_capacity(&self) -> bool {
        *self.unread.borrow() < CONGESTED_BYTES && !self.records.is_closed()
    }

    /// Waits until the client has read most of what was sent. Whatever can wait should wait for this.
    pub async fn wait_for_capacity(&self) {
        let _ = self.unread.subscribe().wait_for(|&bytes| bytes < CONGESTED_BYTES).await;
    }

    /// Waits until the client has gone, or has fallen so far behind that an event was dropped.
    pub async fn broken(&self) {
        self.overflow.run_until_cancelled(self.records.closed()).await;
    }
}
