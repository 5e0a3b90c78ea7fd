//! Messages on a stream, each after its length, in the version that the two ends have agreed on.
//!
//! Until they have, that is [`Version::FIRST`], which is why greetings never change.

use std::io;

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_protocol::{TooNew, Version, codec};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_stream::StreamExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

/// Reads messages. One that is too long or malformed is an [`io::ErrorKind::InvalidData`].
///
/// Every method is cancel-safe.
pub struct FrameReader<R> {
    frames: FramedRead<R, LengthDelimitedCodec>,
    version: Version,
}

/// Writes messages, one at a time. A stream that carries many has an [`Outbox`](super::Outbox).
pub struct FrameWriter<W> {
    stream: W,
    version: Version,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// Reads messages of at most `limit` bytes.
    pub fn new(stream: R, limit: usize, version: Version) -> Self {
        let codec = LengthDelimitedCodec::builder().max_frame_length(limit).new_codec();
        FrameReader { frames: FramedRead::with_capacity(stream, codec, 1024), version }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.frames.decoder_mut().set_max_frame_length(limit);
    }

    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// The next message. The end of the stream is an error.
    pub async fn read<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.frame().await?;
        self.decode(&frame)
    }

    /// The next message, as it was sent.
    pub async fn frame(&mut self) -> io::Result<BytesMut> {
        self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
    }

    /// Decodes what [`FrameReader::frame`] gave.
    pub fn decode<T: DeserializeOwned>(&self, frame: &[u8]) -> io::Result<T> {
        Ok(codec::decode(self.version, frame)?)
    }
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    pub fn new(stream: W, version: Version) -> Self {
        FrameWriter { stream, version }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// Writes one message. It is not cancel-safe. Of a message that is [`too_new`] for the peer, nothing is written.
    pub async fn write(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut frame = Vec::new();
        codec::append_frame(self.version, message, &mut frame)?;
        self.stream.write_all(&frame).await
    }

    pub fn stream(&mut self) -> &mut W {
        &mut self.stream
    }
}

/// Passes messages on from one stream to another, each in its own version, until either fails or the first ends.
pub async fn relay<T: Serialize + DeserializeOwned>(
    from: &mut FrameReader<impl AsyncRead + Unpin>,
    to: &mut FrameWriter<impl AsyncWrite + Unpin>,
    mut on_each: impl FnMut(),
) -> io::Result<()> {
    while let Some(frame) = from.frames.next().await {
        let frame = frame?;
        if from.version == to.version {
            // Decoding and encoding would copy bulk data twice more, to no end.
            let length = (frame.len() as u32).to_be_bytes();
            to.stream.write_all_buf(&mut Buf::chain(&length[..], frame)).await?;
        } else {
            to.write(&from.decode::<T>(&frame)?).await?;
        }
        on_each();
    }
    Ok(())
}

/// What a message needed, if a write has failed because the peer's version lacks that.
pub fn too_new(error: &io::Error) -> Option<TooNew> {
    error.get_ref()?.downcast_ref().copied()
}
