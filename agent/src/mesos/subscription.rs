//! One subscription of an executor: its stream of events, and a connection to the agent's socket in its name.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tender_mesos::executor::Event;
use tender_mesos::http::{Answer, Events, Reply};
use tender_mesos::values::Id;
use tender_net::{FrameReader, Outbox, executor};
use tender_protocol::limits;
use tender_protocol::messages::executor::{FromExecutor, Hello};
use tender_protocol::messages::{Secret, VERSIONS};
use tender_sys::lock;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Executor;
use super::interpreter::{Checked, Interpreter, Output};

const HEARTBEAT: Duration = Duration::from_secs(30 * 60);
/// How long the agent may take to catch up with an executor that has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// An executor's present subscription, and the task that owns it. Replacing or dropping the slot's content ends both.
#[derive(Default)]
pub(super) struct Slot(Mutex<(Weak<Subscription>, JoinSet<()>)>);

/// The two connections of a subscribed executor, and the interpreter between them.
struct Subscription {
    events: Events,
    outbox: Outbox,
    interpreter: Arc<Mutex<Interpreter>>,
    /// Whether the agent has acknowledged all that it has been sent.
    is_acknowledged: watch::Sender<bool>,
}

impl Executor {
    /// Connects to the agent's socket for the executor, in place of any earlier subscription, and returns its stream of
    /// events.
    pub(super) async fn subscribe(
        &self,
        socket: &Path,
        secret: Secret,
        welcome: &Event,
        held: BTreeSet<Id>,
        updates: Vec<Checked>,
    ) -> Answer {
        let hello = Hello { versions: VERSIONS, executor: self.id, secret };
        let greeted = executor::greet(socket, &hello).await.map_err(Reply::unavailable)?;
        let (reader, writer, version) = greeted.map_err(Reply::unavailable)?;
        let (events, reply) = Events::open();
        events.send(welcome);
        let subscription = Arc::new(Subscription {
            events,
            outbox: Outbox::new(limits::UPLINK_BYTES, version),
            interpreter: self.interpreter.clone(),
            is_acknowledged: watch::Sender::new(true),
        });
        subscription.interpret(|interpreter| interpreter.subscribe(held, updates));
        let (handle, mut task) = (Arc::downgrade(&subscription), JoinSet::new());
        task.spawn(async move { subscription.run(reader, writer).await });
        *lock(&self.subscription.0) = (handle, task);
        Ok(reply)
    }

    pub(super) async fn update(&self, update: Checked) -> Answer<()> {
        self.uncongested_subscription().await?.interpret(|interpreter| interpreter.update(update));
        Ok(())
    }

    /// A future that completes once the agent has taken all that an exited executor said. It is given only once.
    pub(super) fn drain(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (subscription, task) = std::mem::take(&mut *lock(&self.subscription.0));
        let subscription = subscription.upgrade()?;
        let mut is_acknowledged = subscription.is_acknowledged.subscribe();
        subscription.interpret(Interpreter::mark_end);
        Some(async move {
            let _ = timeout(DRAIN_TIMEOUT, is_acknowledged.wait_for(|&is_done| is_done)).await;
            drop(task);
        })
    }

    pub(super) async fn message(&self, data: Bytes) -> Answer<()> {
        self.uncongested_subscription().await?.outbox.send(&FromExecutor::Message(data));
        Ok(())
    }

    pub(super) fn heartbeat(&self) -> Answer<()> {
        self.current_subscription().map(drop)
    }

    fn current_subscription(&self) -> Answer<Arc<Subscription>> {
        let (subscription, _) = &*lock(&self.subscription.0);
        Ok(subscription.upgrade().ok_or_else(|| Reply::forbidden("the executor is not subscribed"))?)
    }

    /// The present subscription, once the agent has caught up with it.
    async fn uncongested_subscription(&self) -> Answer<Arc<Subscription>> {
        let outbox = self.current_subscription()?.outbox.clone();
        outbox.relieved().await;
        if outbox.is_congested() {
            Err(Reply::unavailable(
                "too many updates are waiting for the scheduler's acknowledgement; try again",
            ))?;
        }
        self.current_subscription()
    }
}

impl Subscription {
    /// Runs one step of the interpreter, and sends what that gives.
    fn interpret(&self, step: impl FnOnce(&mut Interpreter)) {
        let mut interpreter = lock(&self.interpreter);
        step(&mut interpreter);
        for output in interpreter.take_outputs() {
            match output {
                Output::ToAgent(message) => self.outbox.send(&message),
                Output::ToExecutor(event) => self.events.send(&event),
            }
        }
        self.is_acknowledged.send_replace(interpreter.is_acknowledged());
    }

    /// Carries messages until either side has gone.
    async fn run(&self, mut reader: FrameReader<OwnedReadHalf>, writer: OwnedWriteHalf) {
        let listen = async {
            while let Ok(message) = reader.read().await {
                self.interpret(|interpreter| interpreter.handle(message));
            }
        };
        let beat = async {
            loop {
                sleep(HEARTBEAT).await;
                self.events.send(&Event::Heartbeat);
            }
        };
        // What the executor was told is accepted must still get through.
        let finish = async {
            self.events.broken().await;
            self.interpret(Interpreter::mark_end);
            let _ = self.is_acknowledged.subscribe().wait_for(|&is_done| is_done).await;
        };
        tokio::select! {
            biased;
            _ = self.outbox.deliver(writer) => {}
            () = finish => {}
            () = listen => {}
            () = beat => {}
        }
    }
}
