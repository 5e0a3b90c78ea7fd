//! Logs, files and backups, which stream through from the leader.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use futures_util::stream;
use tender_protocol::io::{Link, LinkError, Pieces};
use tender_protocol::{Refusal, limits};
use tokio::sync::OwnedSemaphorePermit;

use super::caller::Caller;
use super::links::Connection;
use super::problem::Problem;

/// A place among the long-lived streams of a token's connection, which must leave room for its other requests.
pub(super) struct Transfer {
    caller: Caller,
    connection: Arc<Connection>,
    _place: OwnedSemaphorePermit,
}

impl Transfer {
    pub(super) async fn begin(caller: Caller) -> Result<Self, Problem> {
        let connection = caller.connect().await?;
        let busy = || {
            format!("this token is reading {} logs and files, which is the limit", limits::FOLLOWED_STREAMS)
        };
        let _place =
            connection.transfers.clone().try_acquire_owned().map_err(|_| Refusal::Unavailable(busy()))?;
        Ok(Transfer { caller, connection, _place })
    }

    pub(super) fn link(&self) -> Link {
        self.caller.forwarding(&self.connection)
    }

    /// What comes before a tail is left out on purpose.
    pub(super) fn text(self, pieces: Pieces, is_tail: bool) -> Response {
        ([(CONTENT_TYPE, "text/plain; charset=utf-8")], self.body(pieces, is_tail)).into_response()
    }

    /// What a browser saves, and never shows or runs.
    pub(super) fn download(self, pieces: Pieces) -> Response {
        let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
        (headers, self.body(pieces, false)).into_response()
    }

    /// A transfer that is cut short breaks the HTTP connection, so that it does not look whole.
    fn body(self, pieces: Pieces, is_tail: bool) -> Body {
        Body::from_stream(stream::try_unfold(
            (self, pieces, is_tail),
            async |(transfer, mut pieces, begins_tail)| {
                let Some((skipped, mut bytes)) = pieces.next().await? else { return Ok(None) };
                transfer.caller.check_pass().map_err(|_| Refusal::UnknownToken)?;
                if skipped > 0 && (!begins_tail || bytes.is_empty()) {
                    let note = format!("\ntender: {} of output are missing here\n", ByteSize(skipped));
                    bytes = [note.as_bytes(), &bytes].concat().into();
                }
                Ok::<_, LinkError>(Some((bytes, (transfer, pieces, false))))
            },
        ))
    }
}
