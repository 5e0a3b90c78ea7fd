//! What a worker group tells its engine.

use std::time::Instant;

use crate::{AgentId, Name, Status, TaskId, Waiting};

/// One of a group's processes, and where it runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Worker {
    /// The id of its task.
    pub id: TaskId,
    /// How many workers the group had launched before it.
    pub number: u64,
    /// The id of its agent.
    pub agent: AgentId,
    /// The name of its agent.
    pub agent_name: Name,
    /// How other machines reach its machine.
    pub host: String,
}

/// Something that has happened to a group.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A worker has been launched. Say when it is [ready](super::WorkerGroup::ready).
    Launched(Worker),
    /// A worker should be given no more work, and be [released](super::WorkerGroup::release) once it has finished or
    /// handed over what it has. It comes again if the terms change.
    Retire(TaskId, Retirement),
    /// A worker that was to retire may stay.
    Spared(TaskId),
    /// A worker has ended. If the group is now short of one, it asks for another.
    #[non_exhaustive]
    Ended {
        /// The worker that has ended.
        worker: Worker,
        /// Whose doing that was.
        fault: Fault,
        /// How it ended.
        status: Status,
    },
    /// Workers start elsewhere, but have failed to on this one's agent. The group keeps off it for a minute.
    #[non_exhaustive]
    Excluded {
        /// The last worker that failed to start there.
        worker: Worker,
        /// How it ended.
        status: Status,
    },
    /// The group has no worker, for another kind of reason than it last gave.
    Waiting(Waiting),
    /// The group has no worker, and no master says why. It goes on trying.
    NoMaster,
    /// The group can get no worker, and wants none until it is [asked](super::WorkerGroup::want) again.
    Failed(Failure),
    /// Any status but a worker's end, such as that of a task which was assigned to one.
    Status(Status),
}

/// Why and by when a worker is to go.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Retirement {
    /// Why its resources are wanted.
    pub cause: Cause,
    /// When it is killed. Without a deadline, it is left to the engine to give way.
    pub deadline: Option<Instant>,
}

/// Why a worker's resources are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The framework holds more than its share while others wait.
    OverShare,
    /// The policy takes them for another pool.
    Preemption,
    /// Its agent is being drained.
    Drain,
}

/// Whose doing a worker's end was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nobody's: the engine had released it.
    None,
    /// The cluster's: it was lost, preempted or killed by a user, so what it ran is not to blame.
    Outside,
    /// Its own: it exited, crashed or broke a limit, or the engine had given it up.
    Own,
}

/// Why a group can get no worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Failure {
    /// No agent could hold one, even when idle.
    NoAgentFits(Waiting),
    /// They end before they are ready, on every agent that could hold one.
    #[non_exhaustive]
    CannotStart {
        /// The last of those workers.
        worker: Worker,
        /// How it ended. Its standard error may say more.
        status: Status,
    },
}
