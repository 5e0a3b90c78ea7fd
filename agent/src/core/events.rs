//! What goes into the core, and what comes out.

use std::time::Duration;

use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::{AgentInfo, Gpu, ToAgent, ToMaster};
use tender_protocol::messages::executor::{FromExecutor, ToExecutor};
use tender_protocol::{Name, Ports, Process, Reason, TaskId, Term, User, Version, VolumeId};

use super::TaskLimits;
use crate::keeper::{Inventory, Report};

/// Something that has happened, of which the event loop tells the core.
#[derive(Debug)]
pub enum Event {
    /// There is a new connection to the master. `host` is how others reach this machine.
    Connected {
        host: Name,
        term: Term,
    },
    Disconnected,
    FromMaster(ToAgent),
    /// The outcome of [`Effect::Prepare`].
    Prepared(TaskId, Result<(), String>),
    /// A task has been found to use more than its limits.
    LimitViolation(TaskId, Reason),
    /// The outcome of [`Effect::Erase`].
    Erased(VolumeId),
    /// Why no task can be started here, or that they can again.
    Fault(Option<String>),
    /// The GPUs have changed, and with them what the agent offers.
    Gpus(Box<AgentInfo>, Vec<Gpu>),
    /// The keeper has been sent this task, but is certain not to start it.
    Withdrawn(TaskId),
    /// There is a new connection to a keeper. Commands on the old one may not have arrived.
    KeeperAttached(Version, Inventory),
    FromKeeper(Report),
    FromExecutor(TaskId, FromExecutor),
    ExecutorDisconnected(TaskId),
}

/// Something that the core has the event loop do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    ToMaster(ToMaster),
    /// End the connection to the master, if there is one: what the agent has registered with is out of date.
    Reconnect,
    /// A task that has a sandbox is live from now until [`Effect::Ended`].
    Began(TaskId, TaskLimits),
    /// An executor has new limits.
    Resize(TaskId, TaskLimits),
    Ended(TaskId),
    /// Make the sandbox, with all that belongs in it, and the container.
    Prepare(Box<Launch>),
    Spawn(Box<Launch>),
    Kill(TaskId),
    KillNow(TaskId),
    SetGrace(TaskId, Duration),
    /// The keeper need not remember this task's end any longer.
    Forget(TaskId),
    /// Kill what is left of tasks whose keeper has died.
    KillOrphans(Vec<TaskId>),
    ToExecutor(TaskId, ToExecutor),
    /// Stop reading from an executor, or start again.
    Throttle(TaskId, bool),
    Erase(VolumeId),
}

/// All that it takes to prepare and start a task's process.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub task: TaskId,
    pub user: User,
    pub process: Process,
    pub ports: Ports,
    pub is_executor: bool,
    pub limits: TaskLimits,
    /// The token of a driver, which gets an access file.
    pub token: Option<Secret>,
}

impl Launch {
    /// Whether the task needs more than an empty sandbox, or has results to note.
    pub fn needs_preparing(&self) -> bool {
        let Process { files, remote_files, mounts, image, executor_api, results, .. } = &self.process;
        let has_files = !(files.is_empty() && remote_files.is_empty() && self.token.is_none());
        let has_own_api = self.is_executor && executor_api.is_some();
        has_files || has_own_api || !mounts.is_empty() || image.is_some() || !results.is_empty()
    }
}
