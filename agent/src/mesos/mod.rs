//! Mesos's executor API. To the core, each such executor is a native one: this connects to the agent's socket for it.
//!
//! One port on loopback serves them all, and is open only while there is one.

mod api;
mod interpreter;
mod line;
mod port;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_mesos::executor::Head;
use tender_mesos::parcels::{ExecutorSetup, Note, Payload};
use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::{TaskId, TaskKind, TaskState, codec};
use tender_sys::{blocking, files, lock};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::warn;

use crate::core::{AgentState, Launch};
use crate::host::accounts::Account;
use crate::host::layout::{EXECUTOR_SOCKET, Layout};
use interpreter::Interpreter;
use line::Slot;

pub(crate) struct Gateway {
    dir: PathBuf,
    api: Arc<Api>,
    server: Mutex<Option<(SocketAddr, JoinSet<()>)>>,
}

/// What the requests share.
struct Api {
    agent: AgentInfo,
    key: Secret,
    socket: PathBuf,
    executors: Mutex<Executors>,
    /// Anybody on the machine can cause a search for a socket, and must not get all the threads for it.
    lookups: Semaphore,
}

#[derive(Default)]
struct Executors {
    by_id: BTreeMap<TaskId, Arc<Executor>>,
    by_name: BTreeSet<(Head, TaskId)>,
}

struct Executor {
    id: TaskId,
    /// Only this user's processes may speak for it.
    uid: u32,
    /// The one in its environment.
    port: u16,
    briefing: ExecutorSetup,
    interpreter: Arc<Mutex<Interpreter>>,
    line: Slot,
}

/// The file of a live executor, for an agent that restarts.
#[derive(Serialize, Deserialize)]
enum Stored {
    V1 { uid: u32, port: u16, briefing: Bytes },
}

impl Executor {
    fn new(id: TaskId, Stored::V1 { uid, port, briefing }: Stored) -> Option<Self> {
        let interpreter = Arc::new(Mutex::new(Interpreter::new(id)));
        Some(Executor {
            id,
            uid,
            port,
            briefing: ExecutorSetup::unpack(&briefing)?,
            interpreter,
            line: Slot::default(),
        })
    }

    fn name(&self) -> Head {
        let ExecutorSetup { framework, executor, .. } = &self.briefing;
        Head {
            framework_id: framework.id.clone().unwrap_or_default(),
            executor_id: executor.executor_id.clone(),
        }
    }
}

impl Executors {
    fn insert(&mut self, executor: Executor) {
        self.by_name.insert((executor.name(), executor.id));
        self.by_id.insert(executor.id, Arc::new(executor));
    }

    /// The latest first.
    fn named(&self, name: &Head) -> impl Iterator<Item = &Arc<Executor>> {
        let ids = (name.clone(), *TaskId::ALL.start())..=(name.clone(), *TaskId::ALL.end());
        self.by_name.range(ids).rev().map(|(_, id)| &self.by_id[id])
    }
}

impl Gateway {
    /// Takes up the executors that the book has.
    pub(crate) fn open(layout: &Layout, agent: &AgentInfo, key: &Secret, book: &AgentState) -> Result<Self> {
        let (dir, mut executors) = (layout.mesos_executors(), Executors::default());
        for path in dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let id = path.file_name().and_then(|name| name.to_str()?.parse().ok());
            let Some(id) = id.filter(|&id| book.get(id).is_some_and(|task| task.is_live())) else {
                let _ = std::fs::remove_file(path);
                continue;
            };
            let content = std::fs::read(&path).map_err(files::about("cannot read", &path))?;
            match codec::fixed::decode(&content).ok().and_then(|stored| Executor::new(id, stored)) {
                Some(executor) => executors.insert(executor),
                None => warn!(
                    "{} is damaged or from a newer release, so {id} cannot subscribe again",
                    path.display()
                ),
            }
        }
        for task in book.live().map(|task| &task.held) {
            if let TaskKind::Assigned(executor) = task.kind
                && let Some((executor, note)) = executors.by_id.get(&executor).zip(Note::unpack(&task.note))
            {
                lock(&executor.interpreter).remember(task.id, note.id, task.state == TaskState::Running);
            }
        }
        let socket = layout.executors().join(EXECUTOR_SOCKET);
        let api = Arc::new(Api {
            agent: agent.clone(),
            key: key.clone(),
            socket,
            executors: Mutex::new(executors),
            lookups: Semaphore::new(2),
        });
        Ok(Gateway { dir, api, server: Mutex::default() })
    }

    /// Opens the port that the executors from before know.
    pub(crate) fn resume(&self) {
        let port = lock(&self.api.executors).by_id.values().next_back().map(|latest| latest.port);
        match port.map(|port| port::bind(port).and_then(|listener| self.serve(listener))) {
            Some(Ok(server)) => *lock(&self.server) = Some(server),
            Some(Err(error)) => {
                warn!("Mesos executors cannot subscribe again, as their port cannot be opened: {error}");
            }
            None => {}
        }
    }

    pub(crate) fn close(&self) {
        *lock(&self.server) = None;
        *lock(&self.api.executors) = Executors::default();
    }

    /// Gets ready for an executor that is about to start.
    pub(crate) async fn admit(&self, id: TaskId, account: &Account, briefing: Bytes) -> Result<()> {
        let port = match &mut *lock(&self.server) {
            Some((address, _)) => address.port(),
            none => none.insert(self.serve(port::bind_any()?)?).0.port(),
        };
        let stored = Stored::V1 { uid: account.uid().as_raw(), port, briefing };
        let (content, dir) = (codec::fixed::encode(&stored), self.dir.clone());
        let executor =
            Executor::new(id, stored).context("the executor's description is from a newer release");
        executor
            .map(|executor| lock(&self.api.executors).insert(executor))
            .inspect_err(|_| self.close_if_unused())?;
        let save = move || {
            files::make_dir(&dir, files::PRIVATE)
                .and_then(|()| files::write_private(&dir.join(id.to_string()), &content))
        };
        Ok(blocking(save).await.map(drop)?)
    }

    /// Nothing unless it is a Mesos executor whose exit has not been put off before.
    pub(crate) fn last_words(&self, id: TaskId) -> Option<impl Future<Output = ()> + use<>> {
        let executor = lock(&self.api.executors).by_id.get(&id)?.clone();
        executor.last_words()
    }

    /// For any task that has ended.
    pub(crate) fn dismiss(&self, id: TaskId) {
        let Some(executor) = lock(&self.api.executors).by_id.remove(&id) else { return };
        lock(&self.api.executors).by_name.remove(&(executor.name(), id));
        let _ = std::fs::remove_file(self.dir.join(id.to_string()));
        self.close_if_unused();
    }

    /// Those of Mesos's variables that only the agent knows. `sandbox` is as the task sees it.
    pub(crate) fn variables(&self, launch: &Launch, sandbox: &Path, on_host: &Path) -> Vec<(String, String)> {
        let mut all = vec![
            ("MESOS_SANDBOX", sandbox.display().to_string()),
            ("MESOS_DIRECTORY", on_host.display().to_string()),
        ];
        if let Some((address, _)) = lock(&self.server).as_ref().filter(|_| launch.is_executor) {
            all.extend([
                ("MESOS_AGENT_ENDPOINT", address.to_string()),
                ("MESOS_SLAVE_PID", format!("slave(1)@{address}")),
            ]);
        }
        all.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn serve(&self, listener: TcpListener) -> std::io::Result<(SocketAddr, JoinSet<()>)> {
        let (address, api, mut server) = (listener.local_addr()?, self.api.clone(), JoinSet::new());
        server.spawn(async move {
            let Err(error) = tender_mesos::http::serve(listener, api).await;
            warn!("cannot serve Mesos executors: {error}");
        });
        Ok((address, server))
    }

    fn close_if_unused(&self) {
        if lock(&self.api.executors).by_id.is_empty() {
            *lock(&self.server) = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executors_file_of_the_first_format_opens() {
        let json = r#"{"agent_id":{"value":"a"},"executor":{"executor_id":{"value":"e"}},"framework":{"id":{"value":"f"},"name":"n","user":"u"},"hostname":"h"}"#;
        let length = json.len() as u8;
        let file = [&[0, 7, 80, length + 3, 0, length], json.as_bytes(), &[0]].concat();
        let executor = Executor::new(*TaskId::ALL.start(), codec::fixed::decode(&file).unwrap()).unwrap();
        let name = Head { framework_id: "f".into(), executor_id: "e".into() };
        assert_eq!((executor.uid, executor.port, executor.name()), (7, 80, name));
    }
}
