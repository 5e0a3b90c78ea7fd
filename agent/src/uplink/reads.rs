//! Serving a task's logs and files. The master has checked the reader's right to them.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use quinn::SendStream;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use tender_net::transfer::{self, PIECE_BYTES};
use tender_net::{Control, FrameWriter};
use tender_protocol::messages::request::{Answer, Follow, Piece, Read, Reply, Target};
use tender_protocol::{Refusal, SandboxPath, TaskId};
use tender_sys::blocking;
use tokio::io::AsyncSeekExt;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::host::Host;
use crate::live::LiveTasks;
use crate::output::lengths::Lengths;
use crate::output::logs::LogReader;

/// A log that is followed is looked at again soon after it grew, and ever less often while it does not.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Where tasks' logs and files are found.
pub(crate) struct Sandboxes {
    pub(crate) host: Arc<Host>,
    pub(crate) live: LiveTasks,
    pub(crate) lengths: Arc<Lengths>,
}

pub(super) async fn serve(mut stream: Control, sandboxes: Arc<Sandboxes>) {
    let Ok(read) = stream.receive.read().await else { return };
    let reader_left = stream.send.stream().stopped();
    tokio::select! {
        // If it fails, the reader sees a stream without an end.
        _ = answer(read, &mut stream.send, &sandboxes) => {}
        _ = reader_left => {}
    }
}

async fn answer(
    Read { task, target, from }: Read,
    stream: &mut FrameWriter<SendStream>,
    sandboxes: &Sandboxes,
) -> io::Result<()> {
    let live = sandboxes.live.get(&task).map(|live| live.end.subscribe());
    let sandbox = sandboxes.host.layout.sandbox(task);
    if live.is_none() && !sandbox.exists() {
        let gone = Refusal::NotFound(format!(
            "{task} has no sandbox: it never started, or the agent has removed it"
        ));
        return stream.write(&Answer::Err(gone)).await;
    }
    match target {
        Target::Log(output, follow) | Target::Tail(output, follow) => {
            stream.write(&Answer::Ok(Reply::Proceed)).await?;
            let at = |offset| {
                LogReader::new(sandboxes.host.layout.logs(task), output, offset, follow == Follow::Closely)
            };
            let length =
                || Ok(at(0).written()?.max(sandboxes.lengths.of(task, output, &sandboxes.host.layout)));
            let from = match target {
                Target::Tail(..) => length().map_or(0, |length: u64| length.saturating_sub(from)),
                _ => from,
            };
            send_log(at(from), length, live.filter(|_| follow != Follow::No), stream).await
        }
        Target::File(path) => match blocking(move || open_beneath(&sandbox, &path, task)).await {
            Ok(file) => {
                let mut file = tokio::fs::File::from_std(file);
                file.seek(io::SeekFrom::Start(from)).await?;
                stream.write(&Answer::Ok(Reply::Proceed)).await?;
                transfer::send(file, from, stream).await
            }
            Err(refusal) => stream.write(&Answer::Err(refusal)).await,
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
    let (mut pause, mut end) = (SHORTEST_PAUSE, None);
    let failure = loop {
        if live.is_none() && end.is_none() {
            match length() {
                Ok(length) => end = Some(length),
                Err(error) => break error,
            }
        }
        let (sent, piece) = (reader.offset(), blocking(move || (reader.read(PIECE_BYTES), reader)).await);
        reader = piece.1;
        match (piece.0, &mut live) {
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
    stream
        .write(&Piece::Failed(Refusal::NotFound(format!("the agent cannot read {missing} of it: {failure}"))))
        .await
}

/// The agent may be root, and the task controls what is in its sandbox. So no link may lead out of it, and
/// the file must be the task's own.
fn open_beneath(sandbox: &Path, path: &SandboxPath, task: TaskId) -> Result<File, Refusal> {
    let open = || {
        let dir = File::open(sandbox)?;
        // Without NONBLOCK, opening a named pipe would wait for ever.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat2(
            &dir,
            path.as_str(),
            flags,
            Mode::empty(),
            ResolveFlags::BENEATH,
        )?);
        io::Result::Ok((dir.metadata()?.uid(), file.metadata()?, file))
    };
    let refuse = |why: &dyn std::fmt::Display| {
        Refusal::NotFound(format!("cannot read {:?} of {task}: {why}", path.as_str()))
    };
    match open() {
        Ok((_, metadata, _)) if !metadata.is_file() => Err(refuse(&"it is not a regular file")),
        Ok((owner, metadata, _)) if owner != 0 && metadata.uid() != owner => {
            Err(refuse(&"it is another user's"))
        }
        Ok((.., file)) => Ok(file),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
            Err(refuse(&"it leads out of the sandbox"))
        }
        Err(error) => Err(refuse(&error)),
    }
}
