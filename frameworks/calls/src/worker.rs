//! A worker's side. Its connections live on the Tokio runtime, and another thread runs the calls.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tender_sdk::executor::{Event, Events, Executor};
use tender_sdk::peer::{Key, Listener, Peer, Stream};
use tender_sdk::program::lock;
use tender_sdk::{Bytes, encoding};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use crate::wire::{self, CUT_OFF, CallId, FromWorker, FunctionId, Invitation, ToWorker, Value};

/// How long a worker waits to hear from its caller at first.
const CALLER_TIMEOUT: Duration = Duration::from_secs(60);
/// The calls behind one that has run for this long are handed back, for other workers to run.
const PATIENCE: Duration = Duration::from_millis(50);

/// A call to run.
pub struct Job {
    pub call: CallId,
    pub function: FunctionId,
    pub code: Value,
    pub arguments: Arguments,
    /// The functions that need no longer be kept.
    pub forgotten: Vec<FunctionId>,
}

/// A call's arguments. Large ones can be unpacked while they arrive, which saves both time and memory.
pub enum Arguments {
    Whole(Value),
    Arriving(mpsc::Receiver<Bytes>),
}

/// The handle of the thread that runs the calls. Its methods block.
///
/// If the caller is lost, the process exits at once: nobody is left to take a result.
pub struct Worker {
    shared: Arc<Shared>,
    /// The lock is held from a question to its answer.
    answers: Mutex<mpsc::Receiver<Value>>,
}

struct Shared {
    inbox: Mutex<Inbox>,
    /// Both tell of a change to the inbox, the one to the thread and the other to the runtime.
    has_news: Condvar,
    has_jobs: Notify,
    outbox: UnboundedSender<(FromWorker, Value)>,
}

#[derive(Default)]
struct Inbox {
    jobs: VecDeque<Job>,
    forgotten: Vec<FunctionId>,
    /// When the present call began.
    busy_since: Option<Instant>,
    is_stopped: bool,
}

impl Worker {
    /// Waits for the caller that has launched this process, and gives its [setup](crate::Settings::setup).
    pub async fn connect() -> Result<(Worker, Value)> {
        let (executor, mut events) = Executor::connect().await?;
        let greeting = async {
            let caller = meet_caller(&mut events).await?;
            let mut incoming = caller.accept().await?;
            let (_, setup) = wire::receive::<ToWorker>(&mut incoming).await?;
            anyhow::Ok((incoming, caller.open().await?, setup))
        };
        let (incoming, outgoing, setup) =
            timeout(CALLER_TIMEOUT, greeting).await.context("the caller did not connect")??;

        let ((outbox, messages), (answer, answers)) = (unbounded_channel(), mpsc::channel());
        let shared = Arc::new(Shared {
            inbox: Mutex::default(),
            has_news: Condvar::new(),
            has_jobs: Notify::new(),
            outbox,
        });
        let worker = Worker { shared: shared.clone(), answers: Mutex::new(answers) };
        tokio::spawn(async move {
            let _agent = (executor, events);
            let Err(error) = tokio::select! {
                outcome = shared.read(incoming, answer) => outcome,
                outcome = write(outgoing, messages) => outcome,
                never = shared.hand_back_stuck_jobs() => match never {},
            };
            if !lock(&shared.inbox).is_stopped {
                tender_framework_base::say(format_args!("this worker has lost its caller: {error}"));
                std::process::exit(CUT_OFF);
            }
        });
        Ok((worker, setup))
    }

    /// Says that the setup is done, and calls can come.
    pub fn ready(&self) {
        self.shared.send(FromWorker::Ready, Value::default());
    }

    /// Waits for the next call. There is none once the worker has been released.
    pub fn next(&self) -> Option<Job> {
        let is_empty = |inbox: &mut Inbox| inbox.jobs.is_empty() && !inbox.is_stopped;
        let inbox = self.shared.has_news.wait_while(lock(&self.shared.inbox), is_empty);
        let mut inbox = inbox.unwrap_or_else(PoisonError::into_inner);
        let job = inbox.jobs.pop_front()?;
        inbox.busy_since = Some(Instant::now());
        Some(Job { forgotten: std::mem::take(&mut inbox.forgotten), ..job })
    }

    /// Ends the present call with what it has returned or raised.
    pub fn finish(&self, call: CallId, has_raised: bool, value: Value) {
        let took = lock(&self.shared.inbox).busy_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        self.shared.send(FromWorker::Done { call, has_raised, took }, value);
    }

    /// Puts a [question](crate::Report::Question) to the caller. There is no answer once that has gone.
    pub fn ask(&self, question: Value) -> Option<Value> {
        let answers = lock(&self.answers);
        self.shared.send(FromWorker::Question, question);
        answers.recv().ok()
    }
}

/// Opens a port, as the first task says, and waits for the caller to connect to it.
async fn meet_caller(events: &mut Events) -> Result<Peer> {
    let first = loop {
        if let Event::Task(task) = events.next().await? {
            break task;
        }
    };
    let Invitation { key, host } = encoding::decode(first.data())?;
    let port = std::env::var("PORT0").map_or(Ok(0), |port| port.parse())?;
    let mut listener =
        Listener::bind(&host, port, &Key::from_bytes(key)).await.context("cannot open a UDP port")?;
    first.finish(encoding::encode(&listener.port())?);
    Ok(listener.accept().await)
}

async fn write(
    mut stream: Stream,
    mut messages: UnboundedReceiver<(FromWorker, Value)>,
) -> Result<Infallible> {
    loop {
        let (message, value) = messages.recv().await.context("the worker has gone")?;
        wire::send(&mut stream, &message, value).await?;
    }
}

impl Shared {
    fn send(&self, message: FromWorker, value: Value) {
        // Without a connection, the process is on its way out.
        let _ = self.outbox.send((message, value));
    }

    async fn read(&self, mut stream: Stream, answers: mpsc::Sender<Value>) -> Result<Infallible> {
        let mut functions = HashMap::new();
        loop {
            let (message, pieces) = wire::receive_head(&mut stream).await?;
            match message {
                ToWorker::Setup => anyhow::bail!("it was set up twice"),
                ToWorker::Learn(function) => {
                    functions.insert(function, wire::receive_value(&mut stream, pieces).await?);
                }
                ToWorker::Forget(function) => {
                    functions.remove(&function);
                    lock(&self.inbox).forgotten.push(function);
                }
                ToWorker::Call(call, function) => {
                    let code = functions.get(&function).context("a call names an unknown function")?.clone();
                    let job = |arguments| Job { call, function, code, arguments, forgotten: Vec::new() };
                    self.take_call(job, &mut stream, pieces).await?;
                }
                ToWorker::Answer => drop(answers.send(wire::receive_value(&mut stream, pieces).await?)),
                ToWorker::Stop => {
                    lock(&self.inbox).is_stopped = true;
                    self.has_news.notify_one();
                }
            }
        }
    }

    async fn take_call(
        &self,
        job: impl FnOnce(Arguments) -> Job,
        stream: &mut Stream,
        pieces: usize,
    ) -> Result<()> {
        if pieces <= 1 {
            self.add(job(Arguments::Whole(wire::receive_value(stream, pieces).await?)));
            return Ok(());
        }
        let (sender, arriving) = mpsc::channel();
        self.add(job(Arguments::Arriving(arriving)));
        for _ in 0..pieces {
            // A call that has failed or been handed back meanwhile does not need the rest.
            let _ = sender.send(stream.receive().await?);
        }
        Ok(())
    }

    fn add(&self, job: Job) {
        lock(&self.inbox).jobs.push_back(job);
        self.has_news.notify_one();
        self.has_jobs.notify_one();
    }

    async fn hand_back_stuck_jobs(&self) -> Infallible {
        loop {
            if lock(&self.inbox).jobs.is_empty() {
                self.has_jobs.notified().await;
            }
            sleep(PATIENCE).await;
            let mut inbox = lock(&self.inbox);
            if !inbox.jobs.is_empty() && inbox.busy_since.is_some_and(|since| since.elapsed() >= PATIENCE) {
                let calls = inbox.jobs.drain(..).map(|job| job.call).collect();
                self.send(FromWorker::HandedBack(calls), Value::default());
            }
        }
    }
}
