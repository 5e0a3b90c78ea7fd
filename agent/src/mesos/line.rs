//! One subscription of an executor: its stream of events, and a connection to the agent's socket in its name.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tender_mesos::executor::Event;
use tender_mesos::http::{Answer, Events, Reply};
use tender_mesos::values::Id;
use tender_protocol::io::{FrameReader, Outbox, lock, unix, write_frame};
use tender_protocol::limits;
use tender_protocol::messages::executor::{FromExecutor, Hello, Welcome};
use tender_protocol::messages::{Secret, VERSIONS};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Executor;
use super::interpreter::{Checked, Interpreter, Output};

const HEARTBEAT: Duration = Duration::from_secs(30 * 60);
/// Well within the time that clients wait for a reply.
const JOURNAL_PATIENCE: Duration = Duration::from_secs(3);

/// The present line, and the task that owns it. Replacing or dropping it ends both.
#[derive(Default)]
pub(super) struct Slot(Mutex<(Weak<Line>, JoinSet<()>)>);

struct Line {
    events: Events,
    outbox: Outbox,
    interpreter: Arc<Mutex<Interpreter>>,
    /// How many of its updates are in the agent's journal.
    journalled: watch::Sender<u64>,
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
        let (reader, writer) = connect(socket, &hello).await.map_err(Reply::unavailable)?;
        let ((events, reply), outbox) = (Events::open(), Outbox::new(limits::UPLINK_BYTES));
        events.send(welcome);
        let line = Arc::new(Line {
            events,
            outbox,
            interpreter: self.interpreter.clone(),
            journalled: watch::Sender::new(0),
        });
        line.interpret(|interpreter| interpreter.subscribe(held, updates));
        let mut slot = (Arc::downgrade(&line), JoinSet::new());
        slot.1.spawn(async move { line.run(reader, writer).await });
        *lock(&self.line.0) = slot;
        Ok(reply)
    }

    /// An executor may exit once it has the reply, and its exit must not be heard of first.
    pub(super) async fn update(&self, update: Checked) -> Answer<()> {
        let line = self.line_with_room().await?;
        let (number, mut journalled) =
            (line.interpret(|interpreter| interpreter.update(update)), line.journalled.subscribe());
        drop(line);
        let _ = timeout(JOURNAL_PATIENCE, journalled.wait_for(|&count| count >= number)).await;
        Ok(())
    }

    pub(super) async fn message(&self, data: Bytes) -> Answer<()> {
        self.line_with_room().await.map(|line| line.outbox.send(&FromExecutor::Message(data)))
    }

    async fn line_with_room(&self) -> Answer<Arc<Line>> {
        let line = || {
            lock(&self.line.0)
                .0
                .upgrade()
                .ok_or_else(|| Box::new(Reply::forbidden("the executor is not subscribed")))
        };
        let outbox = line()?.outbox.clone();
        outbox.relieved().await;
        if outbox.is_congested() {
            Err(Reply::unavailable("too much waits for the scheduler's acknowledgement; try again"))?;
        }
        line()
    }
}

async fn connect(socket: &Path, hello: &Hello) -> io::Result<(FrameReader<OwnedReadHalf>, OwnedWriteHalf)> {
    let (reader, mut writer) = unix::connect(socket).await?.into_split();
    write_frame(&mut writer, hello).await?;
    let mut reader = FrameReader::new(reader, limits::FRAME_BYTES);
    reader.read::<Welcome>().await?.map_err(io::Error::other)?;
    Ok((reader, writer))
}

impl Line {
    fn interpret<T>(&self, step: impl FnOnce(&mut Interpreter) -> T) -> T {
        let mut interpreter = lock(&self.interpreter);
        let result = step(&mut interpreter);
        for output in interpreter.take_outputs() {
            match output {
                Output::ToAgent(message) => self.outbox.send(&message),
                Output::ToExecutor(event) => self.events.send(&event),
            }
        }
        self.journalled.send_replace(interpreter.journalled());
        result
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
        tokio::select! {
            biased;
            _ = self.outbox.deliver(writer) => {}
            () = self.events.broken() => {}
            () = listen => {}
            () = beat => {}
        }
    }
}
