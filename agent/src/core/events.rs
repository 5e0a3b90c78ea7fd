//! What goes into the core, and what comes out.

use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::executor::{FromExecutor, ToExecutor};
use tender_protocol::{Blob, Name, Ports, Process, TaskId, Term, User};

use crate::keeper::{Inventory, Report};

#[derive(Debug)]
pub enum Event {
    /// There is a new connection to the master. `host` is how others reach this machine.
    Connected {
        host: Name,
        term: Term,
    },
    Disconnected,
    FromMaster(ToAgent),
    /// The outcome of [`Effect::Fetch`].
    Fetched(TaskId, Result<(), String>),
    /// There is a new connection to a keeper. Orders on the old one may not have arrived.
    KeeperAttached(Inventory),
    FromKeeper(Report),
    FromExecutor(TaskId, FromExecutor),
    ExecutorDisconnected(TaskId),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    ToMaster(ToMaster),
    /// A task that has a sandbox is live from now until [`Effect::Ended`].
    Began(TaskId),
    Ended(TaskId),
    /// Bring the files into the cache, and keep them there until the task ends.
    Fetch(TaskId, User, Vec<Blob>),
    Spawn(Box<Launch>),
    Kill(TaskId),
    KillNow(TaskId),
    /// The keeper need not remember this task's end any longer.
    Forget(TaskId),
    /// Kill what is left of tasks whose keeper has died.
    KillOrphans(Vec<TaskId>),
    ToExecutor(TaskId, ToExecutor),
    /// Stop reading from an executor, or start again.
    Throttle(TaskId, bool),
}

#[derive(Debug, PartialEq)]
pub struct Launch {
    pub task: TaskId,
    pub user: User,
    pub process: Process,
    pub ports: Ports,
    pub is_executor: bool,
}
