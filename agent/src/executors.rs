//! The socket to which executors connect.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tender_net::{FrameReader, FrameWriter, Outbox};
use tender_protocol::messages::executor::{FromExecutor, Hello, Welcome};
use tender_protocol::messages::{Secret, VERSIONS};
use tender_protocol::{Refusal, TaskId, Version, limits};
use tender_sys::unix;
use tokio::net::UnixListener;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use crate::host::layout::Layout;
use crate::input::{ConnectionId, CurrentUplink, ExecutorLink, Input};
use crate::storage::Disk;

/// How many connections may be unauthenticated at once. Any process on the machine can connect.
const MAX_HANDSHAKES: usize = 128;
/// After this long without a connection, a socket that has been removed is made again.
const SOCKET_CHECK: Duration = Duration::from_secs(2);

/// What it takes to authenticate executors, and to pass their messages to the event loop.
pub(crate) struct Acceptor {
    pub(crate) disk: Arc<Disk>,
    pub(crate) key: Secret,
    pub(crate) uplink: CurrentUplink,
}

/// An executor's secret. It is derived and not stored, so it holds across restarts.
pub(crate) fn secret(agent_key: &Secret, executor: TaskId) -> Secret {
    agent_key.derive(&format!("executor {executor}"))
}

/// Opens the socket to every user, since executors run as any. Each shows a secret of its own.
pub(crate) fn listen(layout: &Layout) -> io::Result<UnixListener> {
    unix::listen(&layout.executor_socket(), 0o666)
}

/// Accepts executors' connections for ever, and serves each in a task of its own.
pub(crate) async fn accept(mut listener: UnixListener, acceptor: &Arc<Acceptor>) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    let mut connections = 0;
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let Ok(stream) = timeout(SOCKET_CHECK, unix::accept(&listener)).await else {
            if !acceptor.disk.host.layout.executor_socket().exists() {
                listener = listen(&acceptor.disk.host.layout).unwrap_or(listener);
            }
            continue;
        };
        let (read, write) = stream.into_split();
        connections += 1;
        let reader = FrameReader::new(read, limits::SMALL_FRAME_BYTES, Version::FIRST);
        tokio::spawn(serve(reader, write, ConnectionId(connections), permit, acceptor.clone()));
    }
}

/// Carries one connection's messages both ways, until it breaks or the event loop drops its link.
async fn serve(
    mut reader: FrameReader<OwnedReadHalf>,
    mut write: OwnedWriteHalf,
    id: ConnectionId,
    permit: OwnedSemaphorePermit,
    acceptor: Arc<Acceptor>,
) {
    let handshake = timeout(limits::HANDSHAKE, authenticate(&mut reader, &mut write, &acceptor));
    let Ok(Ok((executor, version, subscribe))) = handshake.await else { return };
    drop(permit);

    let outbox = Outbox::new(limits::BACKLOG_BYTES, version);
    let (throttled, mut is_throttled) = watch::channel(false);
    let mut dropped = throttled.subscribe();
    let link = ExecutorLink::new(id, outbox.clone(), throttled);
    acceptor.disk.inbox.send(Input::ExecutorConnected(executor, link, subscribe)).await;

    let read_messages = async {
        while is_throttled.wait_for(|throttled| !throttled).await.is_ok() {
            // An executor that sends much must not cost the agent its connection to the master.
            let uplink = acceptor.uplink.borrow().as_ref().map(|uplink| uplink.outbox.clone());
            if let Some(outbox) = uplink {
                outbox.relieved().await;
            }
            let input = |message| Input::FromExecutor(executor, id, message);
            if acceptor.disk.inbox.forward(&mut reader, input).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = read_messages => {}
        _ = outbox.deliver(write) => {}
        () = async { while dropped.changed().await.is_ok() {} } => {}
    }
    acceptor.disk.inbox.send(Input::ExecutorDisconnected(executor, id)).await;
}

/// Checks an executor's secret and agrees on a version. Returns the executor, that version and its subscription.
async fn authenticate(
    reader: &mut FrameReader<OwnedReadHalf>,
    write: &mut OwnedWriteHalf,
    acceptor: &Acceptor,
) -> io::Result<(TaskId, Version, FromExecutor)> {
    let Hello { versions, executor, secret } = reader.read().await?;
    // Hashes are compared, so that the time taken tells nothing of the secret.
    let welcome: Welcome = if secret.digest() != self::secret(&acceptor.key, executor).digest() {
        Err(Refusal::Forbidden("the executor's secret is wrong".into()))
    } else if !acceptor.disk.live.contains_key(&executor) {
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
