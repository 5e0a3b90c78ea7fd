//! Answering the driver and other executors.

use std::io;

use tender_sdk::peer::{Listener, Peer, Stream};

use super::Process;
use crate::storage::{Chunk, lock};
use crate::wire::{Address, Endpoint, Failure, OutputId, PartitionId, Request};
use crate::{codec, transfer};

/// The most spared attempts that are remembered. Nearly all die in the queue, where nothing tells of it, so the
/// oldest are forgotten.
const MAX_SPARED: usize = 1 << 14;

/// Accepts the connections of other executors.
pub(super) async fn admit(process: &'static Process, mut listener: Listener) {
    loop {
        tokio::spawn(answer(process, listener.accept().await));
    }
}

/// Answers a peer's requests until its connection has ended.
pub(super) async fn answer(process: &'static Process, peer: Peer) {
    while let Ok(stream) = peer.accept().await {
        // If answering fails, so does the requester's end, and that reports it.
        tokio::spawn(answer_one(process, stream));
    }
}

async fn answer_one(process: &'static Process, mut stream: Stream) -> io::Result<()> {
    let chunks = match transfer::receive_request(&mut stream).await? {
        Request::Blocks { stage, partitions, block } => process.outputs.chunks(stage, &partitions, block),
        Request::Output(part) => process.outputs.whole_output(part),
        Request::Cached(part) => transfer::blocking(move || encode_cached(process, part)).await,
        Request::Adopt(output, from) => {
            let copy = move || adopt(process, output, from).map_err(io::Error::other);
            transfer::blocking(copy).await.map(|()| Vec::new())
        }
        Request::File(path, range) => return transfer::send_file(&mut stream, path.into(), range).await,
        Request::Release(nodes) => {
            let release = move || {
                // A program holds the broadcasts that it captured.
                lock(&process.programs).retain(|(stage, _)| !nodes.contains(stage));
                for node in nodes {
                    process.outputs.release(node);
                    process.cache.release(node);
                    process.broadcasts.release(node);
                }
                Ok(())
            };
            return transfer::blocking(release).await;
        }
        Request::Gone(executor) => {
            process.links.give_up_on(executor);
            return Ok(());
        }
        Request::Spare(attempts) => {
            let mut spared = lock(&process.spared);
            spared.extend(attempts);
            while spared.len() > MAX_SPARED {
                spared.pop_first();
            }
            Ok(Vec::new())
        }
        Request::Program(_) | Request::Deliver(..) => Err(io::Error::other("only the driver answers that")),
    };
    transfer::send(&mut stream, chunks).await
}

fn encode_cached(process: &Process, part: PartitionId) -> io::Result<Vec<Chunk>> {
    let cached =
        process.cache.get(part).ok_or_else(|| io::Error::other("it no longer has that partition"))?;
    cached.encode(&process.store).map_err(io::Error::other)
}

/// Copies an output of an executor that is leaving.
fn adopt(process: &Process, output: OutputId, from: Address) -> Result<(), Failure> {
    let mut writer = process.store.writer();
    let mut download =
        process.links.download(&Endpoint::Executor(from), &Request::Output(output.part), None)?;
    while let (Some(block), Some(chunk)) = (download.next().transpose()?, download.next().transpose()?) {
        writer.push_chunk(codec::decode(&block)?, chunk)?;
    }
    process.outputs.adopt(output, writer.finish()?.into());
    Ok(())
}
