//! An executor's end of the socket to its agent.

use std::io;
use std::path::Path;

use tender_protocol::messages::executor::{Hello, Welcome};
use tender_protocol::{Refusal, Version, limits};
use tender_sys::unix;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::{FrameReader, FrameWriter};

/// Both halves of the socket, with the version that the agent has agreed to.
pub type Stream = (FrameReader<OwnedReadHalf>, OwnedWriteHalf, Version);

/// Connects, and waits for the agent's answer.
pub async fn greet(socket: &Path, hello: &Hello) -> io::Result<Result<Stream, Refusal>> {
    let (read, mut write) = unix::connect(socket).await?.into_split();
    FrameWriter::new(&mut write, Version::FIRST).write(hello).await?;
    let mut reader = FrameReader::new(read, limits::FRAME_BYTES, Version::FIRST);
    let welcome: Welcome = reader.read().await?;
    Ok(welcome.map(|version| {
        reader.set_version(version);
        (reader, write, version)
    }))
}
