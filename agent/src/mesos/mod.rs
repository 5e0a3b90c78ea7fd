//! Mesos's executor API. To the core, each such executor is a native one: this connects to the agent's socket for it.
//!
//! One port on loopback serves them all, and is open only while there is one.

mod api;
mod interpreter;
mod port;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_mesos::executor::Head;
use tender_mesos::payloads::{ExecutorSetup, Note, Payload};
use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::{TaskId, TaskKind, TaskState, codec};
use tender_sys::{blocking, files, lock};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::warn;

use crate::core::{AgentState, Launch};
use crate::host::accounts::Account;
use crate::host::entries;
use crate::host::layout::{Layout, task_of};
use interpreter::Interpreter;
use subscription::Slot;

/// The server for Mesos's executors.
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
    /// A limit on searches for a socket. Anybody on the machine can cause one, and must not get all the threads for it.
    lookups: Semaphore,
}

/// The live executors, by Tender's id and by Mesos's name.
#[derive(Default)]
struct Executors {
    by_id: BTreeMap<TaskId, Arc<Executor>>,
    by_name: BTreeSet<(Head, TaskId)>,
}

/// A live executor that speaks Mesos's API.
struct Executor {
    id: TaskId,
    /// The only user whose processes may speak for the executor.
    uid: u32,
    /// The port that is in the executor's environment.
    port: u16,
    setup: ExecutorSetup,
    interpreter: Arc<Mutex<Interpreter>>,
    subscription: Slot,
}

/// The file of a live executor, for an agent that restarts.
#[derive(Serialize, Deserialize)]
enum Stored {
    V1 { uid: u32, port: u16, setup: Bytes },
}

impl Executor {
    fn new(id: TaskId, Stored::V1 { uid, port, setup }: Stored) -> Option<Self> {
        let interpreter = Arc::new(Mutex::new(Interpreter::new(id)));
        let setup = ExecutorSetup::unpack(&setup)?;
        Some(Executor { id, uid, port, setup, interpreter, subscription: Slot::default() })
    }

    fn name(&self) -> Head {
        let ExecutorSetup { framework, executor, .. } = &self.setup;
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

    /// The executors of this name, the latest first.
    fn named(&self, name: &Head) -> impl Iterator<Item = &Arc<Executor>> {
        let ids = (name.clone(), *TaskId::ALL.start())..=(name.clone(), *TaskId::ALL.end());
        self.by_name.range(ids).rev().map(|(_, id)| &self.by_id[id])
    }
}

impl Gateway {
    /// Takes up the executors that the journal has as live.
    pub(crate) fn open(layout: &Layout, agent: &AgentInfo, key: &Secret, state: &AgentState) -> Result<Self> {
        let dir = layout.mesos_executors();
        let mut executors = Executors::default();
        for path in entries(&dir) {
            let Some(id) = task_of(&path).filter(|&id| state.get_live(id).is_some()) else {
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
        for task in state.live().map(|task| &task.held) {
            if let TaskKind::Assigned(executor) = task.kind
                && let Some((executor, note)) = executors.by_id.get(&executor).zip(Note::unpack(&task.note))
            {
                lock(&executor.interpreter).remember(task.id, note.id, task.state == TaskState::Running);
            }
        }
        let api = Arc::new(Api {
            agent: agent.clone(),
            key: key.clone(),
            socket: layout.executor_socket(),
            executors: Mutex::new(executors),
            lookups: Semaphore::new(2),
        });
        Ok(Gateway { dir, api, server: Mutex::default() })
    }

    /// Opens the port that the executors from before know.
    pub(crate) fn resume(&self) {
        let latest = lock(&self.api.executors).by_id.values().next_back().map(|executor| executor.port);
        let Some(port) = latest else { return };
        match port::bind(port).and_then(|listener| self.serve(listener)) {
            Ok(server) => *lock(&self.server) = Some(server),
            Err(error) => {
                warn!("Mesos executors cannot subscribe again, as their port cannot be opened: {error}");
            }
        }
    }

    pub(crate) fn close(&self) {
        *lock(&self.server) = None;
        *lock(&self.api.executors) = Executors::default();
    }

    /// Gets ready for an executor that is about to start.
    pub(crate) async fn admit(&self, id: TaskId, account: &Account, setup: Bytes) -> Result<()> {
        let port = match &mut *lock(&self.server) {
            Some((address, _)) => address.port(),
            none => none.insert(self.serve(port::bind_any()?)?).0.port(),
        };
        let stored = Stored::V1 { uid: account.uid().as_raw(), port, setup };
        let (content, dir) = (codec::fixed::encode(&stored), self.dir.clone());
        let Some(executor) = Executor::new(id, stored) else {
            self.close_if_unused();
            bail!("the executor's description is from a newer release");
        };
        lock(&self.api.executors).insert(executor);
        blocking(move || {
            files::make_dir(&dir, files::PRIVATE)?;
            files::write_private(&dir.join(id.to_string()), &content)?;
            Ok(())
        })
        .await
    }

    /// A future that completes once the agent has taken all that an exited Mesos executor said. It is given only once.
    pub(crate) fn drain(&self, id: TaskId) -> Option<impl Future<Output = ()> + use<>> {
        let executor = lock(&self.api.executors).by_id.get(&id)?.clone();
        executor.drain()
    }

    /// Forgets a task that has ended, if it was a Mesos executor.
    pub(crate) fn dismiss(&self, id: TaskId) {
        let Some(executor) = lock(&self.api.executors).by_id.remove(&id) else { return };
        lock(&self.api.executors).by_name.remove(&(executor.name(), id));
        let _ = std::fs::remove_file(self.dir.join(id.to_string()));
        self.close_if_unused();
    }

    /// The variables of Mesos that only the agent knows. `sandbox` is as the task sees it.
    pub(crate) fn variables(&self, launch: &Launch, sandbox: &Path, on_host: &Path) -> Vec<(String, String)> {
        let mut all = vec![
            ("MESOS_SANDBOX".into(), sandbox.display().to_string()),
            ("MESOS_DIRECTORY".into(), on_host.display().to_string()),
        ];
        if let Some((address, _)) = lock(&self.server).as_ref().filter(|_| launch.is_executor) {
            all.push(("MESOS_AGENT_ENDPOINT".into(), address.to_string()));
            all.push(("MESOS_SLAVE_PID".into(), format!("slave(1)@{address}")));
        }
        all
    }

    fn serve(&self, listener: TcpListener) -> std::io::Result<(SocketAddr, JoinSet<()>)> {
        let address = listener.local_addr()?;
        let (api, mut server) = (self.api.clone(), JoinSet::new());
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
