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
const LAST_WORDS: Duration = Duration::from_secs(30);

/// The present line, and the task that owns it. Replacing or dropping it ends both.
#[derive(Default)]
pub(super) struct Slot(Mutex<(Weak<Line>, JoinSet<()>)>);

struct Line {
    events: Events,
    outbox: Outbox,
    interpreter: Arc<Mutex<Interpreter>>,
    /// Whether the agent has acknowledged all that it has been sent.
    is_heard: watch::Sender<bool>,
}

impl Executor {
    pub(super) async fn subscribe(
        &self,
        (socket, secret): (&Path, Secret),
        welcome: &Event,
        held: BTreeSet<Id>,
        updates: Vec<Checked>,
    ) -> Answer {
        let hello = Hello { versions: VERSIONS, executor: self.id, secret };
        let greeted = executor::greet(socket, &hello).await.map_err(Reply::unavailable)?;
        let (reader, writer, version) = greeted.map_err(Reply::unavailable)?;
        let ((events, reply), outbox) = (Events::open(), Outbox::new(limits::UPLINK_BYTES, version));
        events.send(welcome);
        let line = Arc::new(Line {
            events,
            outbox,
            interpreter: self.interpreter.clone(),
            is_heard: watch::Sender::new(true),
        });
        line.interpret(|interpreter| interpreter.subscribe(held, updates));
        let mut slot = (Arc::downgrade(&line), JoinSet::new());
        slot.1.spawn(async move { line.run(reader, writer).await });
        *lock(&self.line.0) = slot;
        Ok(reply)
    }

    pub(super) async fn update(&self, update: Checked) -> Answer<()> {
        self.line_with_room().await.map(|line| line.interpret(|interpreter| interpreter.update(update)))
    }

    /// For one that has exited. It completes once the agent has taken all that it said, and is given only once.
    pub(super) fn last_words(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (line, task) = std::mem::take(&mut *lock(&self.line.0));
        let line = line.upgrade()?;
        let mut is_heard = line.is_heard.subscribe();
        line.interpret(Interpreter::mark_end);
        Some(async move {
            let _ = timeout(LAST_WORDS, is_heard.wait_for(|&is_heard| is_heard)).await;
            drop(task);
        })
    }

    pub(super) async fn message(&self, data: Bytes) -> Answer<()> {
        self.line_with_room().await.map(|line| line.outbox.send(&FromExecutor::Message(data)))
    }

    pub(super) fn heartbeat(&self) -> Answer<()> {
        self.present_line().map(drop)
    }

    fn present_line(&self) -> Answer<Arc<Line>> {
        Ok(lock(&self.line.0)
            .0
            .upgrade()
            .ok_or_else(|| Reply::forbidden("the executor is not subscribed"))?)
    }

    async fn line_with_room(&self) -> Answer<Arc<Line>> {
        let outbox = self.present_line()?.outbox.clone();
        outbox.relieved().await;
        if outbox.is_congested() {
            Err(Reply::unavailable("too much waits for the scheduler's acknowledgement; try again"))?;
        }
        self.present_line()
    }
}

impl Line {
    fn interpret(&self, step: impl FnOnce(&mut Interpreter)) {
        let mut interpreter = lock(&self.interpreter);
        step(&mut interpreter);
        for output in interpreter.take_outputs() {
            match output {
                Output::ToAgent(message) => self.outbox.send(&message),
                Output::ToExecutor(event) => self.events.send(&event),
            }
        }
        self.is_heard.send_replace(interpreter.is_heard());
    }

    async fn run(&self, mut reader: FrameReader<OwnedReadHalf>, writer: OwnedWriteHalf) {
        let listen = async {
            while let Ok(message) = reader.read().await {
                self.interpret(|interpreter| interpreter.hear(message));
            }
        };
        let beat = async {
            loop {
                sleep(HEARTBEAT).await;
                self.events.send(&Event::Heartbeat);
            }
        };
        // What the executor was told is accepted must still get through.
        let part = async {
            self.events.broken().await;
            self.interpret(Interpreter::mark_end);
            let _ = self.is_heard.subscribe().wait_for(|&is_heard| is_heard).await;
        };
        tokio::select! {
            biased;
            _ = self.outbox.deliver(writer) => {}
            () = part => {}
            () = listen => {}
            () = beat => {}
        }
    }
}
