//! Logs, files and backups, which stream through from the leader.
//!
//! A transfer that fails breaks the HTTP connection, so that it does not look whole.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tender_net::{Link, LinkError, Pieces};
use tender_protocol::messages::files::FileInfo;
use tender_protocol::{Refusal, codec, limits};
use tokio::sync::OwnedSemaphorePermit;

use super::caller::Caller;
use super::links::Connection;
use super::log_parts::LogReader;
use super::problem::Problem;

/// One of the long-lived streams of a token's connection. They are limited, so that its other requests get streams
/// too.
pub(super) struct Transfer {
    caller: Caller,
    connection: Arc<Connection>,
    _permit: OwnedSemaphorePermit,
}

impl Transfer {
    pub(super) async fn begin(caller: Caller) -> Result<Self, Problem> {
        let connection = caller.connect().await?;
        let limit = limits::FOLLOWED_STREAMS;
        let busy = |_| {
            Refusal::Unavailable(format!("this token is reading {limit} logs and files, which is the limit"))
        };
        let _permit = connection.transfers.clone().try_acquire_owned().map_err(busy)?;
        Ok(Transfer { caller, connection, _permit })
    }

    pub(super) fn link(&self) -> Link {
        self.caller.forwarding(&self.connection)
    }

    /// Streams a log as plain text.
    pub(super) fn text(self, text: LogReader) -> Response {
        let body = stream::try_unfold((self, text), async |(transfer, mut text)| {
            let bytes = transfer.if_signed_in(text.next().await?)?;
            Ok::<_, LinkError>(bytes.map(|bytes| (bytes, (transfer, text))))
        });
        ([(CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(body)).into_response()
    }

    /// Reads the listing of a sandbox to its end.
    pub(super) async fn list(&self, mut pieces: Pieces) -> Result<Vec<FileInfo>, LinkError> {
        let mut listing = Vec::new();
        while let Some((_, bytes)) = self.if_signed_in(pieces.next().await?)? {
            listing.extend_from_slice(&bytes);
        }
        Ok(codec::fixed::decode(&listing).map_err(|error| Refusal::Violation(error.to_string()))?)
    }

    /// Streams a file as an attachment, which a browser saves and never shows or runs.
    pub(super) fn download(self, pieces: Pieces) -> Response {
        let body = stream::try_unfold((self, pieces), async |(transfer, mut pieces)| {
            let piece = transfer.if_signed_in(pieces.next().await?)?;
            Ok::<_, LinkError>(piece.map(|(_, bytes)| (bytes, (transfer, pieces))))
        });
        let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        (headers, Body::from_stream(body)).into_response()
    }

    /// Gives the piece back, unless the caller's pass has ended during the transfer.
    fn if_signed_in<T>(&self, piece: T) -> Result<T, Refusal> {
        self.caller.check_pass().map(|_| piece).map_err(|_| Refusal::UnknownToken)
    }
}
