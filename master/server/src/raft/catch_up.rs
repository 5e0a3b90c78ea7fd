//! Sending the history along with a snapshot, which takes the place of the batches that the follower has missed.
//!
//! The follower says how far its history goes, and the leader sends what has changed since. The follower installs
//! the snapshot only once it has that, so every master that a snapshot counts on has the history too.

use std::io::{self, BufReader, BufWriter};
use std::sync::Arc;

use anyhow::{Result, bail};
use tender_history::History;
use tender_net::{Control, transfer};
use tender_protocol::messages::request::Piece;
use tender_sys::blocking;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

/// The leader's part.
pub(super) async fn send(history: Arc<History>, stream: &mut Control) -> io::Result<()> {
    let after: u64 = stream.receive.read().await?;
    let (source, sink) = tokio::io::duplex(transfer::PIECE_BYTES);
    let mut sink = BufWriter::with_capacity(transfer::PIECE_BYTES, SyncIoBridge::new(sink));
    let export = blocking(move || {
        // What cannot be written is a gap for the follower, which is better than no snapshot.
        let _ = history.flush();
        history.read()?.export(after, &mut sink)
    });
    let (exported, sent) = tokio::join!(export, transfer::send(source, 0, &mut stream.send));
    sent.and(exported.map_err(io::Error::other))
}

/// The follower's part.
pub(super) async fn receive(history: Arc<History>, stream: &mut Control) -> Result<()> {
    let own = history.clone();
    let after = blocking(move || own.flush().and_then(|()| own.read())).await?.whole_up_to();
    stream.send.write(&after).await?;
    let (source, mut sink) = tokio::io::duplex(transfer::PIECE_BYTES);
    let mut source = BufReader::new(SyncIoBridge::new(source));
    let forward = async move {
        loop {
            match stream.receive.read().await? {
                Piece::Data { bytes, .. } => sink.write_all(&bytes).await?,
                Piece::End => return Ok(()),
                Piece::Failed(refusal) => bail!(refusal),
            }
        }
    };
    let (imported, forwarded) = tokio::join!(blocking(move || history.import(&mut source)), forward);
    imported.and(forwarded)
}
