//! Reading a task's output or files, across broken connections.

use std::sync::Arc;

use bytes::Bytes;
use tender_net::Pieces;
use tender_protocol::messages::request::Read;
use tender_sys::Backoff;

use super::Route;
use crate::{AgentId, Error};

/// A task's output or one of its files, as it arrives. After a broken connection it goes on where it was.
#[must_use = "nothing is read until it is asked for"]
pub struct Download {
    route: Arc<dyn Route>,
    agent: AgentId,
    /// What was left to read when `pieces` began.
    read: Read,
    pieces: Option<Pieces>,
    is_complete: bool,
    skipped: u64,
}

impl Download {
    pub(super) fn new(route: Arc<dyn Route>, agent: AgentId, read: Read) -> Self {
        Download { route, agent, read, pieces: None, is_complete: false, skipped: 0 }
    }

    /// The next bytes, or nothing at the end. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut backoff = Backoff::default();
        while !self.is_complete {
            let Download { route, agent, read, pieces, .. } = self;
            let next = match pieces {
                Some(pieces) => pieces.next().await,
                None => match route.link().await?.read(*agent, read.clone()).await {
                    Ok(started) => pieces.insert(started).next().await,
                    Err(error) => Err(error),
                },
            };
            match next {
                Ok(Some((skipped, bytes))) => {
                    self.skipped = self.skipped.saturating_add(skipped);
                    if !bytes.is_empty() {
                        return Ok(Some(bytes));
                    }
                }
                Ok(None) => self.is_complete = true,
                Err(error) if !self.route.retries(&error) => return Err(Error::from_link(error)),
                Err(_) => {
                    self.read.from = self.offset();
                    self.pieces = None;
                    backoff.wait().await;
                }
            }
        }
        Ok(None)
    }

    /// All the rest, in memory. It fails if any was [skipped](Download::skipped).
    pub async fn read_to_end(mut self) -> Result<Vec<u8>, Error> {
        let (mut content, skipped_before) = (Vec::new(), self.skipped);
        while let Some(bytes) = self.next().await? {
            content.extend_from_slice(&bytes);
        }
        match self.skipped - skipped_before {
            0 => Ok(content),
            bytes => Err(Error::OutputMissing(bytes)),
        }
    }

    /// Where in the stream or the file the next bytes are.
    pub fn offset(&self) -> u64 {
        self.pieces.as_ref().map_or(self.read.from, Pieces::offset)
    }

    /// How many bytes of output have been passed over, since the agent had rotated them away or could not store them.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}
