//! Serving a task's logs and files.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use quinn::SendStream;
use tender_net::FrameWriter;
use tender_net::transfer::{self, PIECE_BYTES};
use tender_protocol::messages::agent::TaskOutput;
use tender_protocol::messages::request::{Answer, Follow, Piece, Read, Reply, Target};
use tender_protocol::{Refusal, TaskId, codec};
use tender_sys::blocking;
use tokio::io::AsyncSeekExt;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tracing::warn;

use crate::output::listing;
use crate::output::logs::LogReader;
use crate::output::sandbox::Sandbox;
use crate::storage::Disk;

/// A log that is followed is looked at again soon after it grew or its task was fed, and ever less often while it does not.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How many tasks' outputs are looked up at a time.
const LISTED_TASKS: usize = 64;

/// Sends the log, the file or the list that a read asks for, or a refusal.
pub(super) async fn answer(
    read: Read,
    stream: &mut FrameWriter<SendStream>,
    disk: &Arc<Disk>,
) -> io::Result<()> {
    let Read { task, target, from } = read;
    let live = disk.live.get(&task).map(|live| (live.end.subscribe(), live.fed.clone()));
    let layout = &disk.host.layout;
    let sandbox = layout.sandbox(task);
    if target != Target::Outputs && live.is_none() && !sandbox.exists() {
        let why = format!("{task} has no sandbox: it never started, or the agent has removed it");
        return stream.write(&Answer::Err(Refusal::NotFound(why))).await;
    }
    match target {
        Target::Outputs => send_outputs(task, stream, disk).await,
        Target::Log(output, follow) | Target::Tail(output, follow) => {
            stream.write(&Answer::Ok(Reply::Proceed)).await?;
            let at = |offset| LogReader::new(layout.logs(task), output, offset, follow == Follow::Closely);
            let length = || Ok(at(0).written()?.max(disk.lengths.of(task, output, layout)));
            let from = match target {
                Target::Tail(..) => length().map_or(0, |length: u64| length.saturating_sub(from)),
                _ => from,
            };
            send_log(at(from), length, live.filter(|_| follow != Follow::No), stream).await
        }
        Target::Listing(path, depth) => {
            let own = path.clone();
            match blocking(move || Sandbox::open(&sandbox)?.list(&own, depth)).await {
                Ok(files) => {
                    stream.write(&Answer::Ok(Reply::Proceed)).await?;
                    transfer::send_from(&codec::fixed::encode(&files), from, stream).await
                }
                Err(error) => {
                    let why = format!("cannot list {:?} of {task}: {error}", path.as_str());
                    stream.write(&Answer::Err(Refusal::NotFound(why))).await
                }
            }
        }
        Target::File(path) => {
            let own = path.clone();
            match blocking(move || Sandbox::open(&sandbox)?.file(&own)).await {
                Ok(file) => {
                    let mut file = tokio::fs::File::from_std(file);
                    file.seek(io::SeekFrom::Start(from)).await?;
                    stream.write(&Answer::Ok(Reply::Proceed)).await?;
                    transfer::send(file, from, stream).await
                }
                Err(error) => {
                    let why = format!("cannot read {:?} of {task}: {error}", path.as_str());
                    stream.write(&Answer::Err(Refusal::NotFound(why))).await
                }
            }
        }
    }
}

/// Lists the logs and results of the tasks from `first` on. A list that would lack any has no end, so the worker stays.
async fn send_outputs(
    first: TaskId,
    stream: &mut FrameWriter<SendStream>,
    disk: &Arc<Disk>,
) -> io::Result<()> {
    let own = disk.clone();
    let tasks = match blocking(move || listing::tasks_from(first, &own.host.layout)).await {
        Ok(tasks) => tasks,
        Err(error) => {
            return stream.write(&Answer::Err(Refusal::NotFound(format!("its agent {error}")))).await;
        }
    };
    stream.write(&Answer::Ok(Reply::Proceed)).await?;
    for tasks in tasks.chunks(LISTED_TASKS) {
        let (own, tasks) = (disk.clone(), tasks.to_vec());
        let list = move || -> io::Result<Vec<_>> {
            tasks.into_iter().map(|task| listing::outputs_of(task, &own.host.layout, &own.lengths)).collect()
        };
        let outputs =
            blocking(list).await.inspect_err(|error| warn!("cannot list the tasks' results: {error}"))?;
        for output in outputs.into_iter().flatten() {
            stream.write(&Some(output)).await?;
        }
    }
    stream.write(&None::<TaskOutput>).await
}

/// Follows the log until `live` closes, and then sends the rest of what there is at that moment.
async fn send_log(
    mut reader: LogReader,
    length: impl Fn() -> io::Result<u64>,
    mut live: Option<(watch::Receiver<()>, Arc<Notify>)>,
    stream: &mut FrameWriter<SendStream>,
) -> io::Result<()> {
    let mut pause = SHORTEST_PAUSE;
    let mut end = None;
    let failure = loop {
        if live.is_none() && end.is_none() {
            match length() {
                Ok(length) => end = Some(length),
                Err(error) => break error,
            }
        }
        let sent = reader.offset();
        let piece;
        (piece, reader) = blocking(move || (reader.read(PIECE_BYTES), reader)).await;
        match (piece, &mut live) {
            (Err(error), _) => break error,
            (Ok(Some((offset, bytes))), _) if end.is_none_or(|end| offset < end) => {
                stream.write(&Piece::Data { offset, bytes: bytes.into() }).await?;
                pause = SHORTEST_PAUSE;
            }
            (Ok(None), Some((task, fed))) => tokio::select! {
                _ = task.changed() => live = None,
                () = fed.notified() => pause = SHORTEST_PAUSE,
                () = sleep(pause) => pause = LONGEST_PAUSE.min(2 * pause),
            },
            _ => {
                if let Some(offset) = end.filter(|&end| sent < end) {
                    stream.write(&Piece::Data { offset, bytes: Bytes::new() }).await?;
                }
                return stream.write(&Piece::End).await;
            }
        }
    };
    let missing = match length().map(|length| length.saturating_sub(reader.offset())) {
        Ok(bytes @ 1..) => ByteSize(bytes).to_string(),
        _ => "the rest".into(),
    };
    let why = format!("the agent cannot read {missing} of it: {failure}");
    stream.write(&Piece::Failed(Refusal::NotFound(why))).await
}
