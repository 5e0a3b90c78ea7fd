//! The agent's end of the connection to its keeper, which it starts if need be.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tender_net::{FrameReader, FrameWriter, InboxSender, Outbox};
use tender_protocol::messages::VERSIONS;
use tender_protocol::{Version, codec, limits};
use tender_sys::{files, unix};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::messages::{FRAME_BYTES, Greeting, GreetingStart, Inventory, KeeperCommand};
use super::server::{self, SOCKET};
use super::{Report, inherit};

/// After this many unanswered pings a keeper counts as frozen. Later it is woken, in case it has been stopped, and at
/// last killed. Pings are counted and not timed, so that a machine which has slept loses nothing.
const PINGS_TO_FROZEN: u32 = 5;
const PINGS_TO_WAKE: u32 = 20;
const PINGS_TO_KILL: u32 = 300;

/// Where the keeper runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeeperMode {
    /// This program is run again as the keeper, and tasks outlive the agent.
    Process,
    /// The keeper runs inside a host program that cannot be run as one. Tasks end with the agent.
    Embedded,
}

/// The agent's handle on its keeper.
pub(crate) struct Keeper {
    dir: PathBuf,
    mode: KeeperMode,
    outbox: Outbox,
    pid: Option<i32>,
    unanswered_pings: Arc<AtomicU32>,
    connection: JoinSet<()>,
    embedded: JoinSet<()>,
    /// A channel whose closing stops embedded keepers.
    stop: watch::Sender<()>,
}

impl Keeper {
    pub(crate) fn new(dir: PathBuf, mode: KeeperMode) -> Self {
        Keeper {
            dir,
            mode,
            outbox: Outbox::new(limits::UPLINK_BYTES, Version::NEWEST),
            pid: None,
            unanswered_pings: Arc::default(),
            connection: JoinSet::new(),
            embedded: JoinSet::new(),
            stop: watch::Sender::new(()),
        }
    }

    /// Connects, and passes reports to the inbox until the connection breaks, which it passes as no report.
    ///
    /// A keeper that has no task ends as its agent leaves it, so attaching again replaces an idle one.
    pub(crate) async fn attach<Input: From<Option<Report>> + Send + 'static>(
        &mut self,
        inbox: InboxSender<Input>,
    ) -> Result<(Version, Inventory)> {
        self.connection.shutdown().await;
        let log = self.dir.join("log");
        let (mut reports, write, greeting) = timeout(limits::HANDSHAKE, self.connect())
            .await
            .with_context(|| format!("the keeper does not answer; see {}", log.display()))??;
        let (version, inventory) =
            greeting.context("the running keeper is from another release of Tender")?;

        self.pid = write.as_ref().peer_cred()?.pid();
        self.outbox = Outbox::new(limits::UPLINK_BYTES, version);
        self.unanswered_pings = Arc::default();
        let (outbox, unanswered) = (self.outbox.clone(), self.unanswered_pings.clone());
        self.connection.spawn(async move {
            tokio::select! {
                _ = forward_reports(&mut reports, &unanswered, &inbox) => {}
                _ = outbox.deliver(write) => {}
            }
            drop(reports);
            inbox.send(None.into()).await;
        });
        Ok((version, inventory))
    }

    /// Whether the keeper is of an earlier release than this agent, and so cannot run all that the agent could.
    pub(crate) fn is_outdated(&self) -> bool {
        self.outbox.version() < Version::NEWEST
    }

    pub(crate) fn send(&self, command: &KeeperCommand) {
        self.outbox.send(command);
    }

    /// Pings the keeper, and returns whether it is frozen. Call it once a second.
    ///
    /// A keeper that may only be waiting for the disk is not killed.
    pub(crate) fn ping(&self, is_disk_sound: bool) -> bool {
        if self.is_outdated() {
            return false;
        }
        self.send(&KeeperCommand::Ping);
        let unanswered = self.unanswered_pings.fetch_add(1, Ordering::Relaxed);
        match unanswered {
            PINGS_TO_WAKE => self.signal(self.pid, Signal::CONT),
            PINGS_TO_WAKE.. if !is_disk_sound => {
                self.unanswered_pings.store(PINGS_TO_WAKE, Ordering::Relaxed);
            }
            PINGS_TO_KILL => self.signal(self.pid, Signal::KILL),
            _ => {}
        }
        unanswered >= PINGS_TO_FROZEN
    }

    /// Has a keeper process kill its tasks and end.
    pub(crate) fn terminate(&self) {
        self.signal(self.pid, Signal::TERM);
    }

    /// Signals a keeper process. An embedded keeper has the agent's own id, and gets no signals.
    fn signal(&self, pid: Option<i32>, signal: Signal) {
        if let (KeeperMode::Process, Some(pid)) = (self.mode, pid.and_then(Pid::from_raw)) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Leaves a keeper process to go on. An embedded one kills its tasks, and this waits for that.
    pub(crate) async fn detach(self, live_tasks: usize) {
        if let (KeeperMode::Process, 1.., Some(pid)) = (self.mode, live_tasks, self.pid) {
            warn!(
                "{live_tasks} tasks keep running while this agent is stopped; to end them now, run: kill {pid}"
            );
        }
        drop((self.connection, self.stop));
        self.embedded.join_all().await;
    }

    /// Greets the running keeper, or starts one and greets that.
    async fn connect(&mut self) -> Result<Greeted> {
        const PAUSE: Duration = Duration::from_millis(1);
        // A keeper that was just leaving can turn away both this agent and a new keeper, so start again.
        const ATTEMPTS_PER_START: usize = 500;
        loop {
            for attempt in 0..ATTEMPTS_PER_START {
                match self.greet().await {
                    Ok(greeted) => return Ok(greeted),
                    Err(_) if attempt == 0 => self.start().context("cannot start the keeper")?,
                    Err(_) => sleep(PAUSE).await,
                }
            }
        }
    }

    /// Connects to the keeper's socket, and exchanges versions.
    async fn greet(&self) -> io::Result<Greeted> {
        let (read, mut write) = UnixStream::into_split(unix::connect(&self.dir.join(SOCKET)).await?);
        // One that has been stopped would keep this agent from starting.
        self.signal(write.as_ref().peer_cred()?.pid(), Signal::CONT);
        FrameWriter::new(&mut write, Version::FIRST).write(&VERSIONS).await?;
        let mut reader = FrameReader::new(read, FRAME_BYTES, Version::FIRST);
        let frame = reader.frame().await?;
        reader.set_version(codec::fixed::decode_start::<GreetingStart>(&frame)?.unwrap_or_default());
        let greeting = reader.decode(&frame)?;
        Ok((reader, write, greeting))
    }

    /// Starts a keeper, as a process or inside this one.
    fn start(&mut self) -> io::Result<()> {
        files::make_dir(&self.dir, files::PRIVATE)?;
        if self.mode == KeeperMode::Embedded {
            let (dir, mut stop) = (self.dir.clone(), self.stop.subscribe());
            self.embedded.spawn(async move {
                if let Err(error) = server::serve(&dir, stop.changed()).await {
                    warn!("the keeper has failed: {error}");
                }
            });
            return Ok(());
        }
        // This path names the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tender-keeper").arg("--keeper").arg(&self.dir).current_dir("/").env_clear();
        let log = File::options().append(true).create(true).open(self.dir.join("log"))?;
        inherit::make_clean(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log));
        let mut keeper = command.spawn()?;
        std::thread::Builder::new().spawn(move || keeper.wait()).map(drop)
    }
}

/// A new connection to a keeper, and the keeper's greeting on it.
type Greeted = (FrameReader<OwnedReadHalf>, OwnedWriteHalf, Greeting);

/// Passes the keeper's reports to the inbox. Any frame counts as an answer to the pings.
async fn forward_reports<Input: From<Option<Report>>>(
    reports: &mut FrameReader<OwnedReadHalf>,
    unanswered_pings: &AtomicU32,
    inbox: &InboxSender<Input>,
) -> io::Result<Infallible> {
    loop {
        let frame = reports.frame().await?;
        unanswered_pings.store(0, Ordering::Relaxed);
        if !frame.is_empty() {
            inbox.send(Some(reports.decode(&frame)?).into()).await;
        }
    }
}
