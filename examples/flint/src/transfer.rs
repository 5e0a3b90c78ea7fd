//! Moving chunks over a direct connection, for the driver and the executors alike.
//!
//! A transfer is any number of chunks, an empty message, and then a verdict, without which it is incomplete.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tender_sdk::peer::{Peer, Stream};

use crate::codec;
use crate::storage::Chunk;
use crate::wire::Request;

const FILE_CHUNK_BYTES: u64 = 256 << 10;

/// Why the sender could not go on.
pub(crate) type Verdict = Result<(), String>;

pub(crate) async fn ask(peer: &Peer, request: &Request) -> io::Result<Stream> {
    let mut stream = peer.open().await?;
    stream.send(codec::message(request)).await?;
    Ok(stream)
}

pub(crate) async fn request(stream: &mut Stream) -> io::Result<Request> {
    codec::decode(&stream.receive().await?).map_err(io::Error::other)
}

pub(crate) async fn send(stream: &mut Stream, chunks: Result<Vec<Chunk>, String>) -> io::Result<()> {
    let chunks = match chunks {
        Ok(chunks) => chunks,
        Err(why) => return conclude(stream, Err(why)).await,
    };
    for chunk in chunks {
        let bytes = if chunk.is_on_disk() { blocking(move || chunk.read()).await } else { chunk.read() };
        match bytes {
            Ok(bytes) => stream.send(bytes).await?,
            Err(error) => return conclude(stream, Err(error.to_string())).await,
        }
    }
    conclude(stream, Ok(())).await
}

/// It stops early at the file's end, and when the receiver has had enough and drops its stream.
pub(crate) async fn send_file(stream: &mut Stream, path: PathBuf, mut range: Range<u64>) -> io::Result<()> {
    let file = match blocking(|| File::open(path)).await {
        Ok(file) => Arc::new(file),
        Err(error) => return conclude(stream, Err(error.to_string())).await,
    };
    loop {
        let (file, Range { start, end }) = (file.clone(), range.clone());
        let read = move || {
            let mut bytes = vec![0; end.saturating_sub(start).min(FILE_CHUNK_BYTES) as usize];
            let length = file.read_at(&mut bytes, start)?;
            Ok(Bytes::from(bytes).slice(..length))
        };
        match blocking(read).await {
            Ok(bytes) if bytes.is_empty() => return conclude(stream, Ok(())).await,
            Ok(bytes) => {
                range.start += bytes.len() as u64;
                stream.send(bytes).await?;
            }
            Err(error) => return conclude(stream, Err(error.to_string())).await,
        }
    }
}

pub(crate) async fn conclude(stream: &mut Stream, verdict: Verdict) -> io::Result<()> {
    stream.send(Bytes::new()).await?;
    stream.send(codec::message(&verdict)).await
}

pub(crate) enum Piece {
    Chunk(Bytes),
    End(Verdict),
}

pub(crate) async fn receive(stream: &mut Stream) -> io::Result<Piece> {
    let chunk = stream.receive().await?;
    if !chunk.is_empty() {
        return Ok(Piece::Chunk(chunk));
    }
    Ok(Piece::End(codec::decode(&stream.receive().await?).map_err(io::Error::other)?))
}

/// Waits for an answer that has no chunks.
pub(crate) async fn confirmation(stream: &mut Stream) -> io::Result<()> {
    match receive(stream).await? {
        Piece::End(verdict) => verdict.map_err(io::Error::other),
        Piece::Chunk(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Keeps a slow disk from holding up the connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
