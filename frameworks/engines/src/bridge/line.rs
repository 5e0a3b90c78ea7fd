//! Reading requests from an engine, and writing reports to it.

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_stream::StreamExt;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::messages::{Report, Request};

/// Enough for the largest command, however it is escaped.
const LINE_BYTES: usize = 8 << 20;

pub(super) struct Line {
    input: FramedRead<Box<dyn AsyncRead + Send + Unpin>, LinesCodec>,
    output: Box<dyn AsyncWrite + Send + Unpin>,
}

impl Line {
    pub(super) fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Line {
            input: FramedRead::new(Box::new(input), LinesCodec::new_with_max_length(LINE_BYTES)),
            output: Box::new(output),
        }
    }

    /// The next request; nothing once the engine has gone. It is cancel-safe.
    pub(super) async fn request(&mut self) -> Result<Option<Request>> {
        while let Some(line) = self.input.next().await {
            let line = line.context("cannot read a request")?;
            if !line.trim().is_empty() {
                return serde_json::from_str(&line).map(Some).context("cannot read a request");
            }
        }
        Ok(None)
    }

    /// Tells the engine something. If that has gone, the end of its requests will say so.
    pub(super) async fn report(&mut self, report: Report) {
        let line = serde_json::to_string(&report).expect("a report has only text and numbers") + "\n";
        let _ = self.output.write_all(line.as_bytes()).await.and(self.output.flush().await);
    }
}
