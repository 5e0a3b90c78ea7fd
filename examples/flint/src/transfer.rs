//! Moving chunks over a direct connection, for the driver and the executors alike.
//!
//! A transfer is any number of chunks, an empty message, and then a status, without which it is incomplete.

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

/// Opens a stream with a request. The answer comes on the same stream.
pub(crate) async fn send_request(peer: &Peer, request: &Request) -> io::Result<Stream> {
    let mut stream = peer.open().await?;
    stream.send(codec::message(request)).await?;
    Ok(stream)
}

pub(crate) async fn receive_request(stream: &mut Stream) -> io::Result<Request> {
    codec::decode(&stream.receive().await?).map_err(io::Error::other)
}

/// Sends chunks as one transfer, or else the error that there was instead.
pub(crate) async fn send(stream: &mut Stream, chunks: io::Result<Vec<Chunk>>) -> io::Result<()> {
    let chunks = match chunks {
        Ok(chunks) => chunks,
        Err(error) => return finish(stream, Err(error)).await,
    };
    for chunk in chunks {
        let bytes = if chunk.is_on_disk() { blocking(move || chunk.read()).await } else { chunk.read() };
        match bytes {
            Ok(bytes) => stream.send(bytes).await?,
            Err(error) => return finish(stream, Err(error)).await,
        }
    }
    finish(stream, Ok(())).await
}

/// Sends a range of a file. It stops early at the file's end, and when the receiver drops its stream.
pub(crate) async fn send_file(stream: &mut Stream, path: PathBuf, mut range: Range<u64>) -> io::Result<()> {
    let file = match blocking(|| File::open(path)).await {
        Ok(file) => Arc::new(file),
        Err(error) => return finish(stream, Err(error)).await,
    };
    loop {
        let file = file.clone();
        let read = move || {
            let mut bytes = vec![0; range.end.saturating_sub(range.start).min(FILE_CHUNK_BYTES) as usize];
            let length = file.read_at(&mut bytes, range.start)?;
            Ok(Bytes::from(bytes).slice(..length))
        };
        match blocking(read).await {
            Ok(bytes) if !bytes.is_empty() => {
                range.start += bytes.len() as u64;
                stream.send(bytes).await?;
            }
            end => return finish(stream, end.map(drop)).await,
        }
    }
}

/// Ends a transfer, with the reason if the sender could not go on.
async fn finish(stream: &mut Stream, status: io::Result<()>) -> io::Result<()> {
    stream.send(Bytes::new()).await?;
    stream.send(codec::message(&status.map_err(|error| error.to_string()))).await
}

/// One message of a transfer.
pub(crate) enum Frame {
    Chunk(Bytes),
    /// The transfer is over, with the reason if the sender could not go on.
    End(Result<(), String>),
}

pub(crate) async fn receive(stream: &mut Stream) -> io::Result<Frame> {
    let chunk = stream.receive().await?;
    if !chunk.is_empty() {
        return Ok(Frame::Chunk(chunk));
    }
    Ok(Frame::End(codec::decode(&stream.receive().await?).map_err(io::Error::other)?))
}

/// Makes a request whose answer has no chunks, and waits until it has been carried out.
pub(crate) async fn call(peer: &Peer, request: &Request) -> io::Result<()> {
    match receive(&mut send_request(peer, request).await?).await? {
        Frame::End(status) => status.map_err(io::Error::other),
        Frame::Chunk(_) => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Does file IO on another thread, so that a slow disk does not hold up the connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
