//! The socket to which executors connect.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tender_net::{FrameReader, FrameWriter, InboxSender, Outbox};
use tender_protocol::messages::executor::{FromExecutor, Hello, Welcome};
use tender_protocol::messages::{Secret, VERSIONS};
use tender_protocol::{Refusal, TaskId, Version, limits};
use tender_sys::unix;
use tokio::net::UnixListener;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use crate::host::Host;
use crate::host::layout::{EXECUTOR_SOCKET, Layout};
use crate::input::{ConnectionId, CurrentUplink, ExecutorLink, Input};
use crate::live::LiveTasks;

/// Any process on the machine can connect, so those that have not shown a secret are few.
const STRANGERS: usize = 128;
/// After this long without a connection, a socket that has been removed is made again.
const SOCKET_CHECK: Duration = Duration::from_secs(2);

/// What it takes to let executors in, and to pass on what they say.
pub(crate) struct Acceptor {
    pub(crate) host: Arc<Host>,
    pub(crate) key: Secret,
    pub(crate) live: LiveTasks,
    pub(crate) uplink: CurrentUplink,
    pub(crate) inbox: InboxSender<Input>,
}

/// An executor's secret. It is derived and not stored, so it holds across restarts.
pub(crate) fn secret(agent_key: &Secret, executor: TaskId) -> Secret {
    agent_key.derive(&format!("executor {executor}"))
}

/// Executors run as any user. Each shows a secret of its own.
pub(crate) fn listen(layout: &Layout) -> io::Result<UnixListener> {
    unix::listen(&layout.executors().join(EXECUTOR_SOCKET), 0o666)
}

pub(crate) async fn accept(mut listener: UnixListener, acceptor: &Arc<Acceptor>) {
    let strangers = Arc::new(Semaphore::new(STRANGERS));
    let mut connections = 0;
    while let Ok(place) = strangers.clone().acquire_owned().await {
        let Ok(stream) = timeout(SOCKET_CHECK, unix::accept(&listener)).await else {
            if !acceptor.host.layout.executors().join(EXECUTOR_SOCKET).exists() {
                listener = listen(&acceptor.host.layout).unwrap_or(listener);
            }
            continue;
        };
        let (read, write) = stream.into_split();
        connections += 1;
        let reader = FrameReader::new(read, limits::SMALL_FRAME_BYTES, Version::FIRST);
        tokio::spawn(serve(reader, write, ConnectionId(connections), place, acceptor.clone()));
    }
}

async fn serve(
    mut reader: FrameReader<OwnedReadHalf>,
    mut write: OwnedWriteHalf,
    id: ConnectionId,
    place: OwnedSemaphorePermit,
    acceptor: Arc<Acceptor>,
) {
    let Ok(Ok((executor, version, subscribe))) =
        timeout(limits::HANDSHAKE, introduce(&mut reader, &mut write, &acceptor)).await
    else {
        return;
    };
    drop(place);

    let (outbox, (throttled, mut is_throttled)) =
        (Outbox::new(limits::BACKLOG_BYTES, version), watch::channel(false));
    let mut dropped = throttled.subscribe();
    let link = ExecutorLink::new(id, outbox.clone(), throttled);
    acceptor.inbox.send(Input::ExecutorConnected(executor, link, subscribe)).await;

    let read_messages = async {
        while is_throttled.wait_for(|throttled| !throttled).await.is_ok() {
            // An executor that sends much must not cost the agent its connection to the master.
            let uplink = acceptor.uplink.borrow().as_ref().map(|uplink| uplink.outbox.clone());
            if let Some(outbox) = uplink {
                outbox.relieved().await;
            }
            if acceptor
                .inbox
                .forward(&mut reader, |message| Input::FromExecutor(executor, id, message))
                .await
                .is_err()
            {
                break;
            }
        }
    };
    tokio::select! {
        () = read_messages => {}
        _ = outbox.deliver(write) => {}
        () = async { while dropped.changed().await.is_ok() {} } => {}
    }
    acceptor.inbox.send(Input::ExecutorDisconnected(executor, id)).await;
}

async fn introduce(
    reader: &mut FrameReader<OwnedReadHalf>,
    write: &mut OwnedWriteHalf,
    acceptor: &Acceptor,
) -> io::Result<(TaskId, Version, FromExecutor)> {
    let Hello { versions, executor, secret } = reader.read().await?;
    // Hashes are compared, so that the time taken tells nothing of the secret.
    let welcome: Welcome = if secret.digest() != self::secret(&acceptor.key, executor).digest() {
        Err(Refusal::Forbidden("the executor's secret is wrong".into()))
    } else if !acceptor.live.contains_key(&executor) {
        Err(Refusal::NotFound(format!("the executor {executor} has ended")))
    } else {
        VERSIONS.agree(versions)
    };
    FrameWriter::new(write, Version::FIRST).write(&welcome).await?;
    let version = welcome.map_err(io::Error::other)?;

    reader.set_version(version);
    reader.set_limit(limits::FRAME_BYTES);
    match reader.read().await? {
        subscribe @ FromExecutor::Subscribe(_) => Ok((executor, version, subscribe)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
