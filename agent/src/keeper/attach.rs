//! Serving those who attach to a running task: its scheduler, which feeds its standard input, and guests.
//!
//! Each comes on a connection of its own to the keeper's second socket, which begins with an exchange of versions.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tender_net::transfer::PIECE_BYTES;
use tender_net::{FrameReader, FrameWriter};
use tender_protocol::messages::VERSIONS;
use tender_protocol::messages::attach::{Attach, FromProcess, Guest, ToProcess};
use tender_protocol::messages::request::{Answer, Reply};
use tender_protocol::{Output, Reason, Refusal, TaskId, Version, limits};
use tender_sys::{random_number, unix};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::time::sleep;

use super::Spawn;
use super::guest::GuestProcess;
use super::pipe::{next_bytes, watch_readable, watch_stream};
use super::process::Leads;
use super::stdio::{Inlet, Ours};

pub(super) const SOCKET: &str = "attach";
/// How long a guest's output may be silent after its exit. Only a process that has left its group can still write.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Either end of a connection to the keeper's second socket.
pub(crate) struct Attachment {
    pub(crate) send: FrameWriter<OwnedWriteHalf>,
    pub(crate) receive: FrameReader<OwnedReadHalf>,
}

/// The way into a task, which is open while its process runs.
#[derive(Default)]
pub(super) struct Door(watch::Sender<Option<Arc<Running>>>);

/// What those who attach need of a running task.
struct Running {
    spawn: Arc<Spawn>,
    inlet: Mutex<Inlet>,
    /// A change asks whoever has the inlet to give it up.
    claims: watch::Sender<()>,
    guests: Semaphore,
}

/// Shows that somebody is inside a task. Its end is not reported, nor its cgroup used again, while any exists.
type Pass = watch::Receiver<Option<Arc<Running>>>;

impl Door {
    pub(super) fn open(&self, spawn: Arc<Spawn>, inlet: Inlet) {
        let (claims, guests) = (watch::Sender::new(()), Semaphore::new(limits::GUESTS));
        self.0.send_replace(Some(Arc::new(Running { spawn, inlet: Mutex::new(inlet), claims, guests })));
    }

    /// Has the guests killed, and waits until that is done.
    pub(super) async fn close(&self) {
        self.0.send_replace(None);
        self.0.closed().await;
    }
}

impl Attachment {
    /// Connects to the keeper that has this directory.
    pub(crate) async fn connect(keeper_dir: &Path) -> io::Result<Self> {
        Self::greet(unix::connect(&keeper_dir.join(SOCKET)).await?).await
    }

    async fn greet(stream: UnixStream) -> io::Result<Self> {
        let (read, write) = stream.into_split();
        let mut send = FrameWriter::new(write, Version::FIRST);
        let mut receive = FrameReader::new(read, 2 * PIECE_BYTES, Version::FIRST);
        send.write(&VERSIONS).await?;
        let version = VERSIONS.agree(receive.read().await?).map_err(io::Error::other)?;
        send.set_version(version);
        receive.set_version(version);
        Ok(Attachment { send, receive })
    }
}

/// Serves one connection, until its process or its task has ended, or the client has left.
pub(super) async fn serve(
    stream: UnixStream,
    door_of: impl FnOnce(TaskId) -> Option<Arc<Door>>,
) -> io::Result<()> {
    let socket = watch_readable(stream.as_fd().try_clone_to_owned()?)?;
    let Attachment { mut send, mut receive } = Attachment::greet(stream).await?;
    let Attach { task, guest } = receive.read().await?;
    let pass = door_of(task).map(|door| door.0.subscribe());
    let Some((running, mut pass)) = pass.as_ref().and_then(|pass| pass.borrow().clone()).zip(pass) else {
        return send
            .write(&Answer::Err(Refusal::Unavailable(format!("{task} is not running at present"))))
            .await;
    };

    // All goes out through a queue, so that the task's end neither cuts a message short nor waits for the client.
    let (queue, mut outgoing) = mpsc::channel(2);
    let at_end = if guest.is_some() {
        FromProcess::Ended(Reason::Reported("its task has ended".into()))
    } else {
        FromProcess::InputClosed
    };
    let visit = async move {
        let own_pass = pass.clone();
        let mut client = Client { receive, queue, is_answered: false };
        let work = async {
            match guest {
                Some(guest) => client.run(guest, &running, own_pass).await,
                None => client.feed_task(&running).await,
            }
        };
        let last = tokio::select! {
            last = work => last,
            () = async { drop(pass.wait_for(Option::is_none).await) } => Some(at_end),
            () = hung_up(&socket) => None,
        };
        drop((pass, running));
        if let Some(last) = last {
            client.answer(Ok(Reply::Attached(0))).await;
            let _ = client.queue.send(Outgoing::Message(last)).await;
        }
    };
    let deliver = async move {
        while let Some(next) = outgoing.recv().await {
            match next {
                Outgoing::Answer(answer) => send.write(&answer).await?,
                Outgoing::Message(message) => send.write(&message).await?,
            }
        }
        Ok(())
    };
    tokio::join!(visit, deliver).1
}

/// Waits until the other end has closed the socket, even if what it has sent is still unread.
async fn hung_up(socket: &AsyncFd<OwnedFd>) {
    while let Ok(mut ready) = socket.readable().await
        && !ready.ready().is_read_closed()
    {
        ready.clear_ready();
    }
}

enum Outgoing {
    Answer(Box<Answer>),
    Message(FromProcess),
}

/// Whoever has attached. Its methods give the last message for it, if there is to be one.
struct Client {
    receive: FrameReader<OwnedReadHalf>,
    queue: mpsc::Sender<Outgoing>,
    is_answered: bool,
}

impl Client {
    /// Sends the answer to the request, unless there has been one.
    async fn answer(&mut self, answer: Answer) {
        if !std::mem::replace(&mut self.is_answered, true) {
            let _ = self.queue.send(Outgoing::Answer(answer.into())).await;
        }
    }

    /// Takes the task's standard input over, and feeds it until it is closed or another client takes it.
    async fn feed_task(&mut self, running: &Running) -> Option<FromProcess> {
        running.claims.send_replace(());
        let mut claims = running.claims.subscribe();
        let feed = async {
            let mut inlet = running.inlet.lock().await;
            self.answer(Ok(Reply::Attached(inlet.written()))).await;
            feed(&mut self.receive, &mut inlet).await.ok().map(|()| FromProcess::InputClosed)
        };
        tokio::select! {
            last = feed => last,
            _ = claims.changed() => None,
        }
    }

    /// Runs a guest to its end.
    async fn run(&mut self, guest: Guest, running: &Running, pass: Pass) -> Option<FromProcess> {
        let start = async {
            let too_many = |_| {
                anyhow::anyhow!(
                    "the task is already running {} programs from `tender exec`, which is the limit",
                    limits::GUESTS
                )
            };
            let permit = running.guests.try_acquire().map_err(too_many)?;
            let (name, stdin) = (format!("guest-{:x}", random_number()), guest.stdin);
            let (process, Ours { input, output: [stdout, stderr] }) =
                GuestProcess::start(running.spawn.clone(), name, guest, Leads::Session, pass).await?;
            let output =
                [watch_stream(stdout, Interest::READABLE)?, watch_stream(stderr, Interest::READABLE)?];
            anyhow::Ok((permit, process, Inlet::new(input, stdin)?, output))
        };
        let (_permit, process, mut inlet, [stdout, stderr]) = match start.await {
            Ok(started) => started,
            Err(error) => {
                self.answer(Err(Refusal::Invalid(Reason::text(format!("{error:#}"))))).await;
                return None;
            }
        };
        self.answer(Ok(Reply::Attached(0))).await;
        let (exit, has_exited) = watch::channel(false);
        let life = async {
            let reason = process.end().await;
            exit.send_replace(true);
            reason.ok().map(FromProcess::Ended)
        };
        let pump = |output, fd| pump(output, fd, &self.queue, has_exited.clone());
        let input = async {
            let _ = feed(&mut self.receive, &mut inlet).await;
            std::future::pending().await
        };
        tokio::select! {
            last = async { tokio::join!(life, pump(Output::Stdout, stdout), pump(Output::Stderr, stderr)).0 } => last,
            never = input => never,
        }
    }
}

/// Passes what the client sends to a process, until the process's input is closed.
async fn feed(from: &mut FrameReader<OwnedReadHalf>, inlet: &mut Inlet) -> io::Result<()> {
    while inlet.is_open() {
        match from.read().await? {
            ToProcess::Data(bytes) => inlet.write(&bytes).await,
            ToProcess::Resize(size) => inlet.resize(size),
            ToProcess::End => inlet.end().await,
        }
    }
    Ok(())
}

/// Passes one of a guest's output streams on, at the client's pace.
async fn pump(
    output: Output,
    fd: AsyncFd<OwnedFd>,
    to: &mpsc::Sender<Outgoing>,
    mut has_exited: watch::Receiver<bool>,
) {
    loop {
        let silence = async {
            let _ = has_exited.wait_for(|&has_exited| has_exited).await;
            sleep(DRAIN_IDLE_TIMEOUT).await;
        };
        let bytes = tokio::select! {
            biased;
            bytes = next_bytes(&fd) => bytes,
            () = silence => None,
        };
        let Some(bytes) = bytes else { return };
        let _ = to.send(Outgoing::Message(FromProcess::Data(output, bytes.into()))).await;
    }
}
