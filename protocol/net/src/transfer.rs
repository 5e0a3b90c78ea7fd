//! Files as a series of [`Piece`]s.

use std::io;
use std::path::Path;

use bytes::{Bytes, BytesMut};
use tender_protocol::crypto::Hasher;
use tender_protocol::messages::request::Piece;
use tender_protocol::{Blob, Refusal};
use tender_sys::{blocking, files};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Control, FrameReader, FrameWriter, Link, LinkError};

/// The most data in one piece.
pub const PIECE_BYTES: usize = 256 << 10;

/// Sends all that `source` holds, and then the end. A failure to read is passed on to the receiver.
pub async fn send(
    mut source: impl AsyncRead + Unpin,
    mut offset: u64,
    stream: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    loop {
        let mut buffer = BytesMut::with_capacity(PIECE_BYTES);
        match source.read_buf(&mut buffer).await {
            Ok(0) => return stream.write(&Piece::End).await,
            Ok(length) => {
                stream.write(&Piece::Data { offset, bytes: buffer.freeze() }).await?;
                offset += length as u64;
            }
            Err(error) => {
                let refusal = Refusal::Invalid(format!("cannot read the file: {error}"));
                return stream.write(&Piece::Failed(refusal)).await;
            }
        }
    }
}

/// Sends what is in memory as a file, from this offset on.
pub async fn send_from(
    content: &[u8],
    offset: u64,
    stream: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    send(content.get(offset as usize..).unwrap_or_default(), offset, stream).await
}

/// Receives a blob, for as long as `has_space` says that a directory can take so many bytes. The file appears at `path`
/// only once it is whole and matches its hash.
pub async fn receive(
    blob: Blob,
    stream: &mut FrameReader<impl AsyncRead + Unpin>,
    path: &Path,
    has_space: fn(&Path, u64) -> bool,
) -> io::Result<()> {
    let mismatch = || io::Error::new(io::ErrorKind::InvalidData, "the file changed while it was being sent");
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    files::make_dir(dir, files::PRIVATE)?;
    let (file, partial) = tempfile::NamedTempFile::new_in(dir)?.into_parts();
    let (mut file, mut hasher) = (tokio::fs::File::from_std(file), Hasher::default());
    loop {
        match stream.read().await? {
            Piece::Data { bytes, .. } if hasher.size() + bytes.len() as u64 > blob.size => {
                return Err(mismatch());
            }
            // Asked for each piece, since other transfers take space meanwhile.
            Piece::Data { .. } if !has_space(dir, blob.size - hasher.size()) => {
                let why = "there is too little room on the disk";
                return Err(io::Error::new(io::ErrorKind::StorageFull, why));
            }
            Piece::Data { bytes, .. } => {
                hasher.update(&bytes);
                file.write_all(&bytes).await?;
            }
            Piece::Failed(refusal) => return Err(io::Error::new(io::ErrorKind::InvalidData, refusal)),
            Piece::End => break,
        }
    }
    if hasher.finish() != blob {
        return Err(mismatch());
    }
    file.flush().await?;
    // Otherwise a power cut could leave the name on content that does not match it.
    file.sync_data().await?;
    let path = path.to_owned();
    blocking(move || Ok(partial.persist(path)?)).await
}

/// Makes a received file's name, and that of its directory, outlast a power cut.
pub fn make_durable(path: &Path) -> io::Result<()> {
    path.ancestors().skip(1).take(2).try_for_each(|dir| std::fs::File::open(dir)?.sync_all())
}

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

    /// The offset from which another read would go on.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Gives how many bytes are missing before the next piece, and that piece, which at the end of a log may be empty.
    /// It is cancel-safe.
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
