use std::io;

use bytes::BytesMut;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_stream::StreamExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::codec;

/// Reads length-prefixed messages. One that is too long or malformed is an [`io::ErrorKind::InvalidData`].
///
/// Every method is cancel-safe.
pub struct FrameReader<R> {
    frames: FramedRead<R, LengthDelimitedCodec>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(stream: R, limit: usize) -> Self {
        let codec = LengthDelimitedCodec::builder().max_frame_length(limit).new_codec();
        FrameReader { frames: FramedRead::with_capacity(stream, codec, 1024) }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.frames.decoder_mut().set_max_frame_length(limit);
    }

    /// The next message. The end of the stream is an error.
    pub async fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        decode(&self.frame().await?)
    }

    /// The next message, as it was sent.
    pub async fn frame(&mut self) -> io::Result<BytesMut> {
        self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
    }
}

pub(super) fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    codec::decode(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Writes one message. It is not cancel-safe; a stream that carries many has an [`Outbox`](super::Outbox).
pub async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut frame = Vec::new();
    codec::append_frame(message, &mut frame);
    stream.write_all(&frame).await
}
