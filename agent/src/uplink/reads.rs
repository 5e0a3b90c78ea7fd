//! Serving a task's logs and files. The master has checked the reader's right to them.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use quinn::SendStream;
use rustix::fs::ResolveFlags;
use tender_net::transfer::{self, PIECE_BYTES};
use tender_net::{Control, FrameWriter};
use tender_protocol::messages::request::{Answer, Follow, Piece, Read, Reply, Target};
use tender_protocol::{Refusal, SandboxPath};
use tender_sys::blocking;
use tokio::io::AsyncSeekExt;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::host::open_untrusted;
use crate::output::logs::LogReader;
use crate::storage::Disk;

/// A log that is followed is looked at again soon after it grew, and ever less often while it does not.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Answers the one read that a stream carries.
pub(super) async fn serve(mut stream: Control, disk: Arc<Disk>) {
    let Ok(read) = stream.receive.read().await else { return };
    let reader_left = stream.send.stream().stopped();
    tokio::select! {
        // If it fails, the reader sees a stream without an end.
        _ = answer(read, &mut stream.send, &disk) => {}
        _ = reader_left => {}
    }
}

/// Sends the log or the file that a read asks for, or a refusal.
async fn answer(read: Read, stream: &mut FrameWriter<SendStream>, disk: &Disk) -> io::Result<()> {
    let Read { task, target, from } = read;
    let live = disk.live.get(&task).map(|live| live.end.subscribe());
    let layout = &disk.host.layout;
    let sandbox = layout.sandbox(task);
    if live.is_none() && !sandbox.exists() {
        let why = format!("{task} has no sandbox: it never started, or the agent has removed it");
        return stream.write(&Answer::Err(Refusal::NotFound(why))).await;
    }
    match target {
        Target::Outputs => stream.write(&Answer::Err(Refusal::Invalid("not yet".into()))).await,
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
        Target::File(path) => match blocking(move || (open_beneath(&sandbox, &path), path)).await {
            (Ok(file), _) => {
                let mut file = tokio::fs::File::from_std(file);
                file.seek(io::SeekFrom::Start(from)).await?;
                stream.write(&Answer::Ok(Reply::Proceed)).await?;
                transfer::send(file, from, stream).await
            }
            (Err(error), path) => {
                let why = format!("cannot read {:?} of {task}: {error}", path.as_str());
                stream.write(&Answer::Err(Refusal::NotFound(why))).await
            }
        },
    }
}

/// Follows the log until `live` closes, and then sends the rest of what there is at that moment.
async fn send_log(
    mut reader: LogReader,
    length: impl Fn() -> io::Result<u64>,
    mut live: Option<watch::Receiver<()>>,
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
            (Ok(None), Some(task)) => match timeout(pause, task.changed()).await {
                Ok(_) => live = None,
                Err(_) => pause = LONGEST_PAUSE.min(2 * pause),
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

/// Opens a file in a sandbox.
///
/// The agent may be root, and the task controls what is in its sandbox. So no link may lead out of it, and the file
/// must be the task's own.
fn open_beneath(sandbox: &Path, path: &SandboxPath) -> anyhow::Result<File> {
    let dir = File::open(sandbox)?;
    let file = match open_untrusted(&dir, path.as_str().as_ref(), ResolveFlags::BENEATH) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => bail!("it leads out of the sandbox"),
        file => file?,
    };
    let (owner, metadata) = (dir.metadata()?.uid(), file.metadata()?);
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(owner == 0 || metadata.uid() == owner, "it is another user's");
    Ok(file)
}
