//! Answering the driver and other executors.

use std::io;

use itertools::Itertools;

use tender_sdk::peer::{Listener, Peer, Stream};

use super::Process;
use crate::plan::{Edition, Part};
use crate::storage::{Chunk, lock};
use crate::wire::{Address, Failure, Place, Request};
use crate::{codec, transfer};

/// Nearly all die in the queue, where nothing tells of it, so the oldest are forgotten.
const MOST_SPARED: usize = 1 << 14;

pub(super) async fn admit(process: &'static Process, mut listener: Listener) {
    loop {
        tokio::spawn(answer(process, listener.accept().await));
    }
}

/// Returns when the connection has ended.
pub(super) async fn answer(process: &'static Process, peer: Peer) {
    while let Ok(stream) = peer.accept().await {
        // If it fails, so does the asker's end, and that reports it.
        tokio::spawn(answer_one(process, stream));
    }
}

async fn answer_one(process: &'static Process, mut stream: Stream) -> io::Result<()> {
    let chunks = match transfer::request(&mut stream).await? {
        Request::Blocks { stage, partitions, block } => process.outputs.chunks(stage, &partitions, block),
        Request::Output(part) => whole_output(process, part),
        Request::Cached(part) => off_thread(move || encode_cached(process, part)).await,
        Request::Adopt(part, edition, from) => {
            off_thread(move || adopt(process, part, edition, from).map(|()| Vec::new())).await
        }
        Request::File(path, range) => return transfer::send_file(&mut stream, path.into(), range).await,
        Request::Release(steps) => {
            let release = move || {
                // A program holds the broadcasts that it captured.
                lock(&process.programs).retain(|(stage, _)| !steps.contains(stage));
                for step in steps {
                    drop((
                        process.outputs.release(step),
                        process.cache.release(step),
                        process.broadcasts.release(step),
                    ));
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
            while spared.len() > MOST_SPARED {
                spared.pop_first();
            }
            Ok(Vec::new())
        }
        Request::Program(_) | Request::Deliver(..) => Err("only the driver answers that".into()),
    };
    transfer::send(&mut stream, chunks).await
}

async fn off_thread(
    work: impl FnOnce() -> Result<Vec<Chunk>, Failure> + Send + 'static,
) -> Result<Vec<Chunk>, String> {
    transfer::blocking(|| work().map_err(io::Error::other)).await.map_err(|error| error.to_string())
}

fn encode_cached(process: &Process, part: Part) -> Result<Vec<Chunk>, Failure> {
    let kept = process
        .cache
        .get(part)
        .ok_or_else(|| Failure::Retryable("it no longer has that partition".into()))?;
    kept.encode(&process.store)
}

fn whole_output(process: &Process, part: Part) -> Result<Vec<Chunk>, String> {
    let blocks = process.outputs.get(part).ok_or("it no longer has that output")?;
    let with_number = |(block, chunk): &(usize, Chunk)| [Chunk::Memory(codec::message(block)), chunk.clone()];
    Ok(blocks.numbered_chunks().iter().flat_map(with_number).collect())
}

fn adopt(process: &Process, part: Part, edition: Edition, from: Address) -> Result<(), Failure> {
    let (mut writer, download) = (
        process.store.writer(),
        process.links.download(&Place::Executor(from), &Request::Output(part), None)?,
    );
    download.process_results(|chunks| {
        chunks.tuples().try_for_each(|(block, chunk)| {
            Ok::<_, Failure>(writer.push_chunk(codec::decode(&block)?, chunk)?)
        })
    })??;
    process.outputs.adopt(part, edition, writer.finish()?.into());
    Ok(())
}
