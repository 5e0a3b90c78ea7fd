//! The event loop of the executor's core: it keeps up the connection to the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tender_net::Outbox;
use tender_net::executor::{Stream, greet};
use tender_protocol::limits;
use tender_protocol::messages::executor::{Hello, SECRET_VARIABLE, SOCKET_VARIABLE, TASK_VARIABLE};
use tender_protocol::messages::{Secret, VERSIONS};
use tender_sys::{lock, retry_for};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::core::Core;
use crate::Error;

/// How long an executor waits for its agent to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Owns the event loop's task. Dropping it disconnects.
pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    event_loop: JoinSet<()>,
}

/// What the event loop shares with the author's handles.
#[derive(Default)]
pub(super) struct Shared {
    locked: Mutex<Locked>,
    changed: Notify,
    ended: OnceLock<Error>,
}

/// The core and its outbox. They share a lock, so that messages leave in the order in which they were made.
#[derive(Default)]
struct Locked {
    core: Core,
    outbox: Option<Outbox>,
}

/// What the agent has told this process, if it is an executor.
pub(super) fn environment() -> Option<(PathBuf, Hello)> {
    let variable = |name| std::env::var(name).ok();
    let (executor, secret) = (variable(TASK_VARIABLE)?.parse().ok()?, Secret(variable(SECRET_VARIABLE)?));
    Some((variable(SOCKET_VARIABLE)?.into(), Hello { versions: VERSIONS, executor, secret }))
}

impl Connection {
    pub(super) async fn open(socket: PathBuf, hello: Hello) -> Result<Self, Error> {
        let shared = Arc::new(Shared::default());
        let mut session = start_session(connect(&socket, &hello).await?, shared.clone());
        let mut connection = Connection { shared: shared.clone(), event_loop: JoinSet::new() };
        connection.event_loop.spawn(async move {
            let error = loop {
                session.await;
                match connect(&socket, &hello).await {
                    Ok(stream) => session = start_session(stream, shared.clone()),
                    Err(error) => break error,
                }
            };
            let _ = shared.ended.set(error);
            shared.changed.notify_waiters();
        });
        Ok(connection)
    }
}

impl Shared {
    /// Runs `action` on the core, and sends the messages that it makes.
    pub(super) fn with_core<T>(&self, action: impl FnOnce(&mut Core) -> T) -> T {
        let Locked { core, outbox } = &mut *lock(&self.locked);
        let result = action(core);
        for message in core.take_messages() {
            if let Some(outbox) = outbox {
                outbox.send(&message);
            }
        }
        result
    }

    pub(super) fn is_congested(&self) -> bool {
        lock(&self.locked).outbox.as_ref().is_some_and(Outbox::is_congested)
    }

    /// Tries `outcome` whenever something has come from the agent.
    pub(super) async fn wait_for<T>(&self, outcome: impl Fn(&mut Core) -> Option<T>) -> Result<T, Error> {
        loop {
            // Events that are always ready must not keep the event loop from running.
            tokio::task::consume_budget().await;
            let changed = self.changed.notified();
            match (self.with_core(&outcome), self.ended.get()) {
                (Some(outcome), _) => return Ok(outcome),
                (None, Some(error)) => return Err(error.clone()),
                (None, None) => changed.await,
            }
        }
    }
}

/// Greets the agent, and tries again while that may be restarting.
async fn connect(socket: &Path, hello: &Hello) -> Result<Stream, Error> {
    let is_transient = |error: &io::Error| error.kind() != io::ErrorKind::PermissionDenied;
    match retry_for(RECONNECT_TIMEOUT, is_transient, || greet(socket, hello)).await {
        Ok(greeted) => Ok(greeted?),
        Err(error) => {
            Err(Error::Unreachable(format!("cannot reach the agent at {}: {error}", socket.display())))
        }
    }
}

/// Runs the core on a new connection. The core counts as connected as soon as this returns, and the future completes
/// when the connection breaks.
fn start_session((mut reader, write, version): Stream, shared: Arc<Shared>) -> impl Future<Output = ()> {
    let outbox = Outbox::new(limits::UPLINK_BYTES, version);
    lock(&shared.locked).outbox = Some(outbox.clone());
    shared.with_core(Core::connected);
    async move {
        let read_messages = async {
            while let Ok(message) = reader.read().await {
                shared.with_core(|core| core.handle(message));
                shared.changed.notify_waiters();
            }
        };
        tokio::select! {
            () = read_messages => {}
            _ = outbox.deliver(write) => {}
        }
        shared.with_core(Core::disconnected);
    }
}
