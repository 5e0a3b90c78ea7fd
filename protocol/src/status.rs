//! The states of a task, and the reasons for moving between them.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::compat::Finding;
use crate::{Amount, Invalid, PoolPath, TaskId, Time, Version, VolumeId, Work, invalid, limits};

/// A step in a task's life.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Status {
    /// The task that has taken the step.
    pub task: TaskId,
    /// The status's place among those of its task. The agent numbers a task's statuses from 1, and keeps each until it
    /// or a later one is acknowledged. A status that does not come from the agent has 0.
    pub sequence: u32,
    /// The state that the task is in after this step.
    pub state: TaskState,
    /// What caused the step, such as an exit code.
    pub reason: Option<Reason>,
    /// When the step was taken.
    pub at: Time,
    /// An executor's result.
    pub data: Bytes,
    /// What the task has really used. It comes with the end of a process.
    #[since(2, optional)]
    pub cost: Cost,
}

/// What a process and its children have used in all. What was not measured is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// The CPU time, in seconds.
    pub cpu_seconds: Option<Amount>,
    /// The most memory that was in use at once, in MiB.
    pub peak_mem: Option<Amount>,
}

impl Status {
    /// A step that the master or the SDK decided, and no agent reported.
    pub fn verdict(task: TaskId, state: TaskState, reason: Reason, at: Time) -> Self {
        Status {
            task,
            sequence: 0,
            state,
            reason: Some(reason),
            at,
            data: Bytes::new(),
            cost: Cost::default(),
        }
    }

    /// Checks the sizes of the explanation and of the result.
    pub fn check(&self) -> Result<(), Invalid> {
        self.reason.iter().try_for_each(Reason::check)?;
        Work::check_data(&self.data)
    }
}

/// Where a task is in its life. It ends in exactly one of the terminal states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Versioned)]
#[original(..=Unreachable)]
#[non_exhaustive]
pub enum TaskState {
    /// Launched, and not yet running.
    Staging,
    /// The task's process has started, or its executor has taken it.
    Running,
    /// Terminal: it succeeded.
    Finished,
    /// Terminal: it failed, or its program could not be started.
    Failed,
    /// Terminal: it was killed on request.
    Killed,
    /// Terminal: the launch broke a rule, and would again.
    Invalid,
    /// Terminal: it is certain not to have run, through no fault of its own. Launch it again.
    NeverStarted,
    /// Terminal: its outcome is unknown, and it may have run. It is killed if it turns up.
    Lost,
    /// Terminal: it was killed to make room for another pool or to drain its agent, through no fault of its own.
    /// Launch it again.
    Preempted,
    /// The task's agent is unreachable, and its framework has chosen to wait. The task runs on if the agent returns in
    /// time, and is lost otherwise.
    Unreachable,
}

impl TaskState {
    #[doc(hidden)]
    pub const ALL: [TaskState; 10] = {
        use TaskState::*;
        [Staging, Running, Finished, Failed, Killed, Invalid, NeverStarted, Lost, Preempted, Unreachable]
    };

    /// Whether the task has ended.
    pub fn is_terminal(self) -> bool {
        !matches!(self, TaskState::Staging | TaskState::Running | TaskState::Unreachable)
    }
}

impl std::str::FromStr for TaskState {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let states = Self::ALL.map(|state| state.to_string()).join(", ");
            invalid!("there is no state {text:?}; choose one of {states}")
        })
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            TaskState::Staging => "staging",
            TaskState::Running => "running",
            TaskState::Finished => "finished",
            TaskState::Failed => "failed",
            TaskState::Killed => "killed",
            TaskState::Invalid => "invalid",
            TaskState::NeverStarted => "never-started",
            TaskState::Lost => "lost",
            TaskState::Preempted => "preempted",
            TaskState::Unreachable => "unreachable",
        })
    }
}

/// What caused a status.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Versioned)]
#[original(..=Found)]
#[non_exhaustive]
pub enum Reason {
    /// The process exited with this code.
    Exited(i32),
    /// This signal ended the process.
    Signalled(i32),
    /// The sandbox or the process could not be set up.
    CannotStart(String),
    /// The rule that the launch broke.
    Invalid(String),
    /// What the executor said of a failure.
    Reported(String),
    /// The task began to write to this stream.
    Wrote(Output),
    /// The task was killed before it had a process.
    KilledEarly,
    /// The offer had expired or been rescinded.
    OfferGone,
    /// A connection broke while the launch was on its way.
    NotDelivered,
    /// A limit on tasks or bytes in flight was reached. Let others end before launching it again.
    Overloaded,
    /// The agent was unreachable for too long, or its machine restarted.
    AgentLost,
    /// The process that watches the agent's tasks died or was stopped.
    KeeperLost,
    /// The task's executor ended.
    ExecutorEnded,
    /// The executor did not connect to its agent in time.
    ExecutorSilent,
    /// This pool was starved, and took the task's resources.
    RoomNeeded(PoolPath),
    /// Another member of its gang could not be launched.
    GangBroken,
    /// The task ran out of memory. This is its limit, in MiB.
    MemoryLimit(Amount),
    /// The task's sandbox grew past this many MiB.
    DiskLimit(Amount),
    /// This volume grew past its size, which is this many MiB.
    VolumeLimit(VolumeId, Amount),
    /// The task's agent was being drained, and the deadline came.
    Drained,
    /// The task's health check has passed, for the first time or after a failure.
    Healthy,
    /// Why its health check has failed. It comes with the first failure in a row that counts, and with the task's
    /// end if there are too many.
    Unhealthy(String),
    /// The task has been told to end, and its stop delay has begun.
    Stopping,
    /// The task ran for longer than this, its maximum.
    TimeLimit(Duration),
    /// A plain check has a new result. Only the Mesos gateway asks for such checks.
    #[doc(hidden)]
    Found(Finding),
    /// The task needs an agent of this version, and was launched on an older one.
    #[since(2, instead = Reason::Reported(self.to_string()))]
    AgentTooOld(Version),
    /// Why its agent cannot start any task at present.
    #[since(2, instead = Reason::CannotStart(Reason::text(self)))]
    AgentFault(String),
    /// The task has no disk limit, and was filling its agent's disk with this many MiB.
    #[since(2, instead = Reason::Reported(self.to_string()))]
    DiskFull(Amount),
    /// The task has an image, and was launched on an agent that cannot run any, for this reason.
    #[since(2, instead = Reason::CannotStart(Reason::text(self)))]
    NoContainers(String),
}

impl Reason {
    /// The exit status that a shell would give for a process that ended so.
    pub fn exit_status(&self) -> u8 {
        let status = match self {
            Reason::Exited(code) => *code,
            Reason::Signalled(signal) => signal.saturating_add(128),
            Reason::MemoryLimit(_) => 128 + 9,
            _ => 1,
        };
        u8::try_from(status).unwrap_or(1)
    }

    /// Whether a task that has ended for this reason had no process.
    pub fn precedes_start(&self) -> bool {
        use Reason::{
            AgentFault, AgentTooOld, CannotStart, KilledEarly, NoContainers, NotDelivered, OfferGone,
        };
        matches!(
            self,
            AgentFault(_)
                | AgentTooOld(_)
                | CannotStart(_)
                | KilledEarly
                | NoContainers(_)
                | NotDelivered
                | OfferGone
        )
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Reason::CannotStart(text)
            | Reason::Invalid(text)
            | Reason::Reported(text)
            | Reason::Unhealthy(text)
            | Reason::AgentFault(text)
            | Reason::NoContainers(text)
                if text.len() > limits::MESSAGE_BYTES =>
            {
                Err(invalid!("a status's message is longer than {} bytes", limits::MESSAGE_BYTES))
            }
            _ => Ok(()),
        }
    }

    /// An explanation, cut to the length that a status can carry.
    #[doc(hidden)]
    pub fn text(explanation: impl fmt::Display) -> String {
        let mut text = explanation.to_string();
        text.truncate(text.floor_char_boundary(limits::MESSAGE_BYTES));
        text
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit code {code}"),
            Self::Signalled(signal) => match signal_name(*signal) {
                Some(name) => write!(f, "signal {signal} ({name})"),
                None => write!(f, "signal {signal}"),
            },
            Self::CannotStart(text) | Self::Invalid(text) | Self::Reported(text) => f.write_str(text),
            Self::Wrote(output) => write!(f, "began to write to {output}"),
            Self::KilledEarly => f.write_str("it was killed before it started"),
            Self::OfferGone => f.write_str("its offer had expired or been rescinded"),
            Self::NotDelivered => f.write_str("a connection broke before the launch arrived"),
            Self::Overloaded => f.write_str("too many tasks or too much data are in flight"),
            Self::AgentLost => f.write_str("its agent was lost"),
            Self::KeeperLost => f.write_str("its agent's keeper process ended"),
            Self::ExecutorEnded => f.write_str("its executor ended"),
            Self::ExecutorSilent => f.write_str("the executor did not connect to its agent"),
            Self::RoomNeeded(pool) => write!(f, "the pool {pool} needed the resources"),
            Self::GangBroken => f.write_str("another member of its gang could not be launched"),
            Self::MemoryLimit(limit) => write!(f, "it ran out of memory; its limit is {limit} MiB"),
            Self::DiskLimit(limit) => write!(f, "its sandbox grew past its disk limit of {limit} MiB"),
            Self::VolumeLimit(volume, size) => {
                write!(f, "its volume {volume} grew past its size of {size} MiB")
            }
            Self::NoContainers(why) => write!(f, "its agent cannot run images: {why}"),
            Self::AgentTooOld(version) => write!(f, "it needs an agent of {}", version.releases()),
            Self::AgentFault(why) => write!(f, "its agent cannot start tasks: {why}"),
            Self::DiskFull(size) => {
                write!(f, "it was filling its agent's disk, with {size} MiB; ask for the disk that it needs")
            }
            Self::Drained => f.write_str("its agent was drained"),
            Self::Healthy => f.write_str("its health check passed"),
            Self::Unhealthy(why) => write!(f, "its health check failed: {why}"),
            Self::Stopping => f.write_str("it is about to be stopped"),
            Self::Found(_) => f.write_str("its check has a new result"),
            Self::TimeLimit(limit) => {
                write!(f, "it ran past its maximum run time of {}s", limit.as_secs_f64())
            }
        }
    }
}

/// The signals that end tasks and have one number on every architecture.
fn signal_name(signal: i32) -> Option<&'static str> {
    Some(match signal {
        1 => "SIGHUP",
        2 => "SIGINT",
        3 => "SIGQUIT",
        4 => "SIGILL",
        6 => "SIGABRT",
        8 => "SIGFPE",
        9 => "SIGKILL",
        11 => "SIGSEGV",
        13 => "SIGPIPE",
        15 => "SIGTERM",
        _ => return None,
    })
}

/// One of a process's two output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Versioned)]
#[original(..=Stderr)]
pub enum Output {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Output::Stdout => "stdout",
            Output::Stderr => "stderr",
        })
    }
}
