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

use super::inherit;
use super::messages::{FRAME_BYTES, Greeting, Inventory, KeeperCommand, Progress, Report, Spawn};
use super::spares::Spares;
use super::supervise::{Kill, supervise};

pub(super) const SOCKET: &str = "socket";

#[derive(Default)]
struct Keeper {
    state: Mutex<State>,
    progressed: Notify,
    spares: Arc<Spares>,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<TaskId, Kept>,
    agent: Option<Outbox>,
    has_had_agent: bool,
}

#[derive(Default)]
struct Kept {
    progress: Vec<Progress>,
    kill: Arc<Kill>,
}

impl Kept {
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
    inherit::keep_exit_codes();
    let keeper = Arc::new(Keeper::default());
    let outcome = tokio::select! {
        outcome = keeper.serve_agents(listener) => outcome,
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

    async fn serve_agent(self: &Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let (read, write) = stream.into_split();
        let mut orders = FrameReader::new(read, FRAME_BYTES, Version::FIRST);
        let agreed = VERSIONS.agree(orders.read().await?);
        let version = agreed.clone().unwrap_or_default();
        orders.set_version(version);
        let outbox = Outbox::new(limits::UPLINK_BYTES, version);
        let greeting: Greeting = agreed.map(|version| (version, self.attach(&outbox)));
        outbox.send(&greeting);
        let mut delivery = pin!(outbox.deliver(write));
        loop {
            tokio::select! {
                error = &mut delivery => return Err(error),
                order = orders.read() => self.obey(order?),
            }
        }
    }

    fn attach(&self, outbox: &Outbox) -> Inventory {
        let mut state = lock(&self.state);
        state.agent = Some(outbox.clone());
        let reports = state.tasks.iter().flat_map(|(&task, kept)| {
            kept.progress.iter().map(move |progress| Report { task, progress: progress.clone() })
        });
        Inventory {
            reports: reports.collect(),
            tasks: state.tasks.keys().copied().collect(),
            is_new: !std::mem::replace(&mut state.has_had_agent, true),
        }
    }

    fn obey(self: &Arc<Self>, order: KeeperCommand) {
        let mut state = lock(&self.state);
        match order {
            KeeperCommand::Spawn(spawn) => {
                state.tasks.entry(spawn.task).or_insert_with(|| self.start(*spawn));
            }
            KeeperCommand::Kill(task) => {
                if let Some(kept) = state.tasks.get(&task) {
                    kept.kill.gently.notify_one();
                }
            }
            KeeperCommand::KillNow(task) => {
                if let Some(kept) = state.tasks.get(&task) {
                    kept.kill.now.notify_one();
                }
            }
            KeeperCommand::SetGrace(task, grace) => {
                state.tasks.get(&task).iter().for_each(|kept| _ = kept.kill.grace.send_replace(Some(grace)));
            }
            KeeperCommand::Ping => state.agent.iter().for_each(|agent| agent.send(&())),
            KeeperCommand::Forget(task) => {
                if state.tasks.get(&task).is_some_and(Kept::has_ended) {
                    state.tasks.remove(&task);
                }
            }
        }
    }

    fn start(self: &Arc<Self>, spawn: Spawn) -> Kept {
        let kept = Kept::default();
        let (keeper, kill, task) = (self.clone(), kept.kill.clone(), spawn.task);
        tokio::spawn(async move {
            supervise(spawn, &kill, &keeper.spares, |progress| keeper.report(task, progress)).await;
        });
        kept
    }

    fn report(&self, task: TaskId, progress: Progress) {
        let mut state = lock(&self.state);
        if let Some(agent) = &state.agent {
            agent.send(&Report { task, progress: progress.clone() });
        }
        let kept = &mut state.tasks.entry(task).or_default().progress;
        match progress {
            Progress::StillUnhealthy(_) => return,
            Progress::Health(_) | Progress::Found(_) => {
                kept.retain(|earlier| discriminant(earlier) != discriminant(&progress));
            }
            Progress::Counted { output, .. } => {
                kept.retain(
                    |earlier| !matches!(earlier, Progress::Counted { output: its, .. } if *its == output),
                );
            }
            _ => {}
        }
        kept.push(progress);
        self.progressed.notify_waiters();
    }

    async fn kill_all(&self) {
        // The agent is to report these as lost, which they are through no choice of their frameworks.
        lock(&self.state).agent = None;
        lock(&self.state).tasks.values().for_each(|kept| kept.kill.gently.notify_one());
        loop {
            let progressed = self.progressed.notified();
            if lock(&self.state).tasks.values().all(Kept::has_ended) {
                return;
            }
            progressed.await;
        }
    }
}
