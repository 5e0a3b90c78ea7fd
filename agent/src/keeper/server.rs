//! The keeper's main loop.

use std::collections::BTreeMap;
use std::io;
use std::mem::discriminant;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use tender_net::{FrameReader, Outbox};
use tender_protocol::messages::VERSIONS;
use tender_protocol::{TaskId, Version, limits};
use tender_sys::files::{self, DirLock};
use tender_sys::{lock, unix};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::attach::{self, Door};
use super::inherit;
use super::messages::{FRAME_BYTES, Greeting, Inventory, KeeperCommand, Progress, Report, Spawn};
use super::spares::Spares;
use super::supervise::{Kill, supervise};

pub(super) const SOCKET: &str = "socket";

/// What the keeper's main loop shares with the supervisors of its tasks.
#[derive(Default)]
struct Keeper {
    state: Mutex<State>,
    progressed: Notify,
    spares: Arc<Spares>,
}

/// The keeper's tasks, and the agent that is attached.
#[derive(Default)]
struct State {
    tasks: BTreeMap<TaskId, TaskEntry>,
    agent: Option<Outbox>,
    has_had_agent: bool,
}

/// A task that the keeper has not been told to forget.
#[derive(Default)]
struct TaskEntry {
    /// The reports to repeat to an agent that attaches.
    progress: Vec<Progress>,
    kill: Arc<Kill>,
    door: Arc<Door>,
}

impl TaskEntry {
    fn has_ended(&self) -> bool {
        matches!(self.progress.last(), Some(Progress::Ended { .. }))
    }
}

/// Serves one agent after another, until there is neither an agent nor a task.
///
/// If `stop` completes first, it kills the tasks: nobody would be left to collect their output or their ends.
pub(crate) async fn serve(dir: &Path, stop: impl Future) -> io::Result<()> {
    files::make_dir(dir, files::PRIVATE)?;
    let _lock = DirLock::acquire(dir)?;
    let listener = unix::listen(&dir.join(SOCKET), 0o600)?;
    let attachments = unix::listen(&dir.join(attach::SOCKET), 0o600)?;
    inherit::keep_exit_codes();
    let keeper = Arc::new(Keeper::default());
    let outcome = tokio::select! {
        outcome = keeper.serve_agents(listener) => outcome,
        never = keeper.serve_attachments(attachments) => never,
        _ = stop => Ok(()),
    };
    keeper.kill_all().await;
    keeper.spares.destroy_all();
    outcome
}

impl Keeper {
    async fn serve_agents(self: &Arc<Self>, listener: UnixListener) -> io::Result<()> {
        let mut agent = timeout(limits::HANDSHAKE, listener.accept()).await??.0;
        loop {
            let _ = self.serve_agent(agent).await;
            lock(&self.state).agent = None;
            if lock(&self.state).tasks.is_empty() {
                return Ok(());
            }
            agent = unix::accept(&listener).await;
        }
    }

    async fn serve_attachments<Never>(self: &Arc<Self>, listener: UnixListener) -> Never {
        loop {
            let (stream, keeper) = (unix::accept(&listener).await, self.clone());
            let door_of = move |task| lock(&keeper.state).tasks.get(&task).map(|entry| entry.door.clone());
            tokio::spawn(attach::serve(stream, door_of));
        }
    }

    /// Greets one agent, and does as it says until the connection breaks.
    async fn serve_agent(self: &Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let (read, write) = stream.into_split();
        let mut commands = FrameReader::new(read, FRAME_BYTES, Version::FIRST);
        let agreed = VERSIONS.agree(commands.read().await?);
        let version = agreed.clone().unwrap_or_default();
        commands.set_version(version);
        let outbox = Outbox::new(limits::UPLINK_BYTES, version);
        let greeting: Greeting = agreed.map(|version| (version, self.attach(&outbox)));
        outbox.send(&greeting);
        let mut delivery = pin!(outbox.deliver(write));
        loop {
            tokio::select! {
                error = &mut delivery => return Err(error),
                command = commands.read() => self.handle(command?),
            }
        }
    }

    /// Sends further reports to `outbox`, and returns those so far.
    fn attach(&self, outbox: &Outbox) -> Inventory {
        let mut state = lock(&self.state);
        state.agent = Some(outbox.clone());
        let reports = state.tasks.iter().flat_map(|(&task, entry)| {
            entry.progress.iter().map(move |progress| Report { task, progress: progress.clone() })
        });
        Inventory {
            reports: reports.collect(),
            tasks: state.tasks.keys().copied().collect(),
            is_new: !std::mem::replace(&mut state.has_had_agent, true),
        }
    }

    fn handle(self: &Arc<Self>, command: KeeperCommand) {
        let mut state = lock(&self.state);
        match command {
            KeeperCommand::Spawn(spawn) => {
                state.tasks.entry(spawn.task).or_insert_with(|| self.start(*spawn));
            }
            KeeperCommand::Kill(task) => {
                if let Some(entry) = state.tasks.get(&task) {
                    entry.kill.gently.notify_one();
                }
            }
            KeeperCommand::KillNow(task) => {
                if let Some(entry) = state.tasks.get(&task) {
                    entry.kill.now.notify_one();
                }
            }
            KeeperCommand::SetGrace(task, grace) => {
                if let Some(entry) = state.tasks.get(&task) {
                    entry.kill.grace.send_replace(Some(grace));
                }
            }
            KeeperCommand::Ping => {
                if let Some(agent) = &state.agent {
                    agent.send(&());
                }
            }
            KeeperCommand::Forget(task) => {
                if state.tasks.get(&task).is_some_and(TaskEntry::has_ended) {
                    state.tasks.remove(&task);
                }
            }
        }
    }

    fn start(self: &Arc<Self>, spawn: Spawn) -> TaskEntry {
        let entry = TaskEntry::default();
        let (keeper, kill, door, task) = (self.clone(), entry.kill.clone(), entry.door.clone(), spawn.task);
        tokio::spawn(async move {
            supervise(spawn, &kill, &door, &keeper.spares, |progress| keeper.report(task, progress)).await;
        });
        entry
    }

    /// Tells the agent of a task's progress, and remembers it for the next agent.
    fn report(&self, task: TaskId, progress: Progress) {
        let mut state = lock(&self.state);
        if let Some(agent) = &state.agent {
            agent.send(&Report { task, progress: progress.clone() });
        }
        let history = &mut state.tasks.entry(task).or_default().progress;
        match progress {
            Progress::StillUnhealthy(_) => return,
            Progress::Health(_) | Progress::Found(_) => {
                history.retain(|old| discriminant(old) != discriminant(&progress));
            }
            Progress::Counted { output: stream, .. } => {
                history.retain(|old| !matches!(old, Progress::Counted { output, .. } if *output == stream));
            }
            _ => {}
        }
        history.push(progress);
        self.progressed.notify_waiters();
    }

    /// Kills every task, and waits until all have ended.
    async fn kill_all(&self) {
        // The agent is to report these as lost, which they are through no choice of their frameworks.
        lock(&self.state).agent = None;
        for entry in lock(&self.state).tasks.values() {
            entry.kill.gently.notify_one();
        }
        loop {
            let progressed = self.progressed.notified();
            if lock(&self.state).tasks.values().all(TaskEntry::has_ended) {
                return;
            }
            progressed.await;
        }
    }
}
