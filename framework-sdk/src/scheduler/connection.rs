//! The event loop of the scheduler's core: it keeps up the connection to the master.

use std::mem::replace;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use tender_net::{Access, Control, LeaderDiscovery, Link, LinkError, Outbox};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::scheduler::Subscription;
use tender_protocol::{FrameworkId, Term, Time, limits};
use tender_sys::{Backoff, Clock, lock};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::core::{CheckpointAnswer, Core, Delivery};
use super::files::{self, Sources};
use crate::sandbox::Route;
use crate::{Driver, Error};

/// Owns the event loop's task. Dropping it disconnects.
pub(super) struct Connection {
    pub(super) shared: Arc<Shared>,
    _event_loop: JoinSet<()>,
}

/// What the event loop shares with the author's handles.
pub(super) struct Shared {
    locked: Mutex<Locked>,
    state: watch::Sender<State>,
    has_deliveries: Notify,
    /// Wakes the event loop when the core's queue is no longer full.
    has_capacity: Notify,
    checkpointed: watch::Sender<CheckpointAnswer>,
    clock: Clock,
    /// The files to upload again on each new connection.
    pub(super) uploaded: Mutex<Sources>,
}

/// The core and its outbox. They share a lock, so that calls leave in the order in which they were made.
struct Locked {
    core: Core,
    outbox: Option<Outbox>,
}

/// Whether the framework has a leader to speak to.
#[derive(Clone)]
enum State {
    Connecting,
    Subscribed(Link, FrameworkId),
    Ended(Error),
}

impl Connection {
    pub(super) fn start(access: Access, first_subscription: Subscription) -> Self {
        let shared = Arc::new(Shared {
            locked: Mutex::new(Locked { core: Core::new(first_subscription), outbox: None }),
            state: watch::Sender::new(State::Connecting),
            has_deliveries: Notify::new(),
            has_capacity: Notify::new(),
            checkpointed: watch::Sender::default(),
            clock: Clock::start(),
            uploaded: Mutex::default(),
        });
        let mut event_loop = JoinSet::new();
        event_loop.spawn(stay_connected(access, shared.clone()));
        Connection { shared, _event_loop: event_loop }
    }
}

/// A scheduler waits for the next leader, and makes its requests again.
impl Route for Connection {
    fn link(&self) -> Pin<Box<dyn Future<Output = Result<Link, Error>> + Send + '_>> {
        Box::pin(async { Ok(self.shared.subscription().await?.0) })
    }

    fn retries(&self, error: &LinkError) -> bool {
        !error.is_final()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let State::Subscribed(link, _) = self.shared.state.send_replace(State::Connecting) {
            link.close();
        }
    }
}

impl Shared {
    pub(super) fn now(&self) -> Time {
        self.clock.now()
    }

    /// Runs `action` on the core, and sends the calls that it makes.
    pub(super) fn with_core<T>(&self, action: impl FnOnce(&mut Core) -> T) -> T {
        let Locked { core, outbox } = &mut *lock(&self.locked);
        let was_full = core.is_full();
        let result = action(core);
        for call in core.take_calls() {
            if let Some(outbox) = outbox {
                outbox.send(&call);
            }
        }
        if core.has_deliveries() {
            self.has_deliveries.notify_one();
        }
        if was_full && !core.is_full() {
            self.has_capacity.notify_one();
        }
        result
    }

    /// Waits for the author's next event, or for the framework's end.
    pub(super) async fn next_delivery(&self) -> Result<Delivery, Error> {
        loop {
            // Events that are always ready must not keep the event loop from running.
            tokio::task::consume_budget().await;
            if let Some(delivery) = self.with_core(Core::next_delivery) {
                return Ok(delivery);
            }
            tokio::select! {
                biased;
                () = self.has_deliveries.notified() => {}
                error = self.ended() => return Err(error),
            }
        }
    }

    /// Whether a master may have heard of the framework.
    pub(super) fn has_connected(&self) -> bool {
        lock(&self.locked).outbox.is_some()
    }

    /// Waits for the framework's end, and says what caused it.
    pub(super) async fn ended(&self) -> Error {
        self.wait_for(|state| if let State::Ended(error) = state { Some(error.clone()) } else { None }).await
    }

    /// Waits for the answer to the checkpoint of this number, or to a later one.
    pub(super) async fn checkpointed(&self, number: u64) -> Result<(), Error> {
        let mut answers = self.checkpointed.subscribe();
        let answer = async { Some(answers.wait_for(|answer| answer.number >= number).await.ok()?.clone()) };
        tokio::select! {
            biased;
            Some(answer) = answer => answer.refusal.map_or(Ok(()), |refusal| Err(refusal.into())),
            error = self.ended() => Err(error),
        }
    }

    /// Repeats a request, across any number of connections, until it has a final outcome.
    pub(super) async fn with_retries<T, F>(&self, request: impl Fn(Link) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, LinkError>>,
    {
        let mut backoff = Backoff::default();
        loop {
            match request(self.subscription().await?.0).await {
                Err(error) if !error.is_final() => backoff.wait().await,
                outcome => return outcome.map_err(Error::from_link),
            }
        }
    }

    /// Waits until a leader has accepted the subscription, and gives the link to it.
    pub(super) async fn subscription(&self) -> Result<(Link, FrameworkId), Error> {
        let settled = |state: &State| match state {
            State::Connecting => None,
            State::Subscribed(link, id) => Some(Ok((link.clone(), *id))),
            State::Ended(error) => Some(Err(error.clone())),
        };
        self.wait_for(settled).await
    }

    async fn wait_for<T>(&self, outcome: impl Fn(&State) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        loop {
            if let Some(outcome) = outcome(&state.borrow_and_update()) {
                return outcome;
            }
            let _ = state.changed().await;
        }
    }
}

/// Subscribes with each leader in turn. To find none at first is an error, but for a driver. Once there has been one,
/// only a refusal is.
async fn stay_connected(access: Access, shared: Arc<Shared>) {
    let mut discovery = LeaderDiscovery::start(access, PeerKind::Scheduler, Term::default());
    let mut has_subscribed = false;
    let error = loop {
        let (link, control) = match discovery.leader().await {
            Ok(found) => found,
            Err(error) if error.is_final() || !(has_subscribed || Driver::is_this_process()) => break error,
            Err(error) => {
                debug!("{error}");
                continue;
            }
        };
        let error = link.explain(run_session(&link, control, has_subscribed, &shared).await);
        link.close();
        shared.with_core(Core::disconnected);
        if error.is_final() {
            break error;
        }
        if matches!(*shared.state.borrow(), State::Subscribed(..)) {
            warn!("{error}; trying to reconnect");
            shared.state.send_replace(State::Connecting);
            has_subscribed = true;
        }
    };
    shared.state.send_replace(State::Ended(Error::from_link(error)));
}

/// Runs the core on one connection, and says why that has ended.
async fn run_session(
    link: &Link,
    control: Control,
    is_reconnection: bool,
    shared: &Arc<Shared>,
) -> std::io::Error {
    let outbox = Outbox::new(limits::UPLINK_BYTES, link.version());
    lock(&shared.locked).outbox = Some(outbox.clone());
    shared.with_core(Core::connected);

    let Control { mut send, mut receive } = control;
    let mut uploads = JoinSet::new();
    let read_notices = async {
        loop {
            let notice = match receive.read().await {
                Ok(notice) => notice,
                Err(error) => return error,
            };
            let (before, after, answer) = shared.with_core(|core| {
                let before = core.subscription();
                core.handle(notice, shared.now());
                (before, core.subscription(), core.checkpoints.answer.clone())
            });
            shared.checkpointed.send_if_modified(|known| replace(known, answer).number != known.number);
            if let (None, Some(id)) = (before, after) {
                shared.state.send_replace(State::Subscribed(link.clone(), id));
                if is_reconnection {
                    info!("reconnected to the master");
                    uploads.spawn(files::upload_again(shared.clone(), link.clone()));
                }
            }
            while shared.with_core(|core| core.is_full()) {
                shared.has_capacity.notified().await;
            }
        }
    };
    tokio::select! {
        biased;
        error = read_notices => error,
        error = outbox.deliver(send.stream()) => error,
        error = link.connection().closed() => error.into(),
    }
}
