use bytes::Bytes;
use tender_protocol::Refusal;
use tender_protocol::messages::request::Piece;

use super::{Control, Link, LinkError};

/// A log or a file as it arrives.
pub struct Pieces {
    link: Link,
    stream: Control,
    offset: u64,
}

impl Pieces {
    pub(super) fn new(link: &Link, stream: Control, offset: u64) -> Self {
        Pieces { link: link.clone(), stream, offset }
    }

    /// Where another read would go on from.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes are missing before the next ones, and those, which at the end may be none. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<(u64, Bytes)>, LinkError> {
        let cut_short = |error| match self.link.connection().close_reason() {
            Some(_) => self.link.explain(error),
            None => Refusal::Unavailable("the transfer from the agent was cut short".into()).into(),
        };
        match self.stream.receive.read().await.map_err(cut_short)? {
            Piece::Data { offset, bytes } => {
                let skipped = offset.saturating_sub(self.offset);
                self.offset = offset.saturating_add(bytes.len() as u64);
                Ok(Some((skipped, bytes)))
            }
            Piece::End => Ok(None),
            Piece::Failed(refusal) => Err(refusal.into()),
        }
    }
}
