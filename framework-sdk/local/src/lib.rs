//! A private Tender cluster in one call: the real master and agent, on a thread of this process.
//!
//! ```
//! use tender_local::LocalCluster;
//! use tender_sdk::{Command, Demand, Event, Framework, Scheduler, Task, TaskState};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = LocalCluster::start().await?;
//! let (scheduler, mut events) = Scheduler::connect(cluster.access(), Framework::new("test")).await?;
//! scheduler.declare(Demand::new(1, "cpus:0.1".parse()?))?;
//! let end = loop {
//!     match events.next().await? {
//!         Event::Offer(offer) => drop(offer.accept([Task::command(Command::new("true"))])),
//!         Event::Status(status) if status.state.is_terminal() => break status,
//!         _ => {}
//!     }
//! };
//! assert_eq!(end.state, TaskState::Finished);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod host;
mod ports;
mod workers;

use std::path::PathBuf;
use std::thread::JoinHandle;

use tender_net::Access;
use tokio::sync::{oneshot, watch};

pub use tender_agent::{Isolation, Options as AgentOptions};
pub use tender_server::Options as MasterOptions;

/// Why a cluster could not start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A running cluster. Dropping it kills its tasks, waits for them, and removes its temporary directory.
pub struct LocalCluster {
    access: Access,
    dir: PathBuf,
    host: HostThread,
}

/// The settings of a [`LocalCluster`].
#[must_use]
pub struct Builder {
    agents: usize,
    dir: Option<PathBuf>,
    master: MasterOptions,
    agent: AgentOptions,
}

/// The thread that runs a cluster. Dropping it stops the cluster, and waits for that.
struct HostThread {
    stop: watch::Sender<bool>,
    failure: watch::Receiver<Option<Error>>,
    thread: Option<JoinHandle<()>>,
}

impl LocalCluster {
    /// Starts a cluster with one agent that offers this machine.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Starts to describe a cluster with other settings.
    pub fn builder() -> Builder {
        let mut master = MasterOptions::default();
        master.listen.set_port(0);
        Builder { agents: 1, dir: None, master, agent: AgentOptions::default() }
    }

    /// An operator's access to the cluster.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// The file that holds that access, for other programs.
    pub fn access_file(&self) -> PathBuf {
        self.dir.join("access.toml")
    }

    /// Waits until the master or an agent fails, which stops the whole cluster.
    pub async fn failed(&self) -> Error {
        self.host.failure().await
    }
}

impl Builder {
    /// How many agents the cluster has. They are named `local-0`, `local-1` and so on.
    pub fn agents(mut self, count: usize) -> Self {
        self.agents = count;
        self
    }

    /// What each agent offers, as in `cpus:8;mem:4GiB`. What is not named is detected.
    pub fn resources(mut self, resources: impl Into<String>) -> Self {
        self.agent.resources = Some(resources.into());
        self
    }

    /// Keeps its state and access files in this directory, in place of a temporary one.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Changes the master's settings. By default it listens on a free port of loopback.
    pub fn master(mut self, change: impl FnOnce(&mut MasterOptions)) -> Self {
        change(&mut self.master);
        self
    }

    /// Changes every agent's settings, but for its name.
    pub fn agent(mut self, change: impl FnOnce(&mut AgentOptions)) -> Self {
        change(&mut self.agent);
        self
    }

    /// Starts the cluster, and returns once every agent has joined.
    pub async fn start(self) -> Result<LocalCluster, Error> {
        let (ready, is_ready) = oneshot::channel();
        let (failed, failure) = watch::channel(None);
        let stop = watch::Sender::new(false);
        let stopping = stop.clone();
        // A thread of its own keeps the cluster going whatever its host program does.
        let thread = std::thread::Builder::new().name("tender-local".into()).spawn(move || {
            if let Err(error) = host::run(self, ready, stopping) {
                failed.send_replace(Some(Error(format!("{error:#}"))));
            }
        });
        let host =
            HostThread { stop, failure, thread: Some(thread.map_err(|error| Error(error.to_string()))?) };
        match is_ready.await {
            Ok((access, dir)) => Ok(LocalCluster { access, dir, host }),
            Err(_) => Err(host.failure().await),
        }
    }
}

impl HostThread {
    async fn failure(&self) -> Error {
        let failure =
            self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        failure.unwrap_or_else(|| Error("the cluster's thread has panicked".into()))
    }
}

impl Drop for HostThread {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
