//! What a scheduler finds when it takes over.

use bytes::Bytes;

use crate::{AgentId, Health, Name, Resources, TaskId, TaskState};

/// What earlier schedulers have left to [`Scheduler::take_over`](crate::Scheduler::take_over) or
/// [`Scheduler::resume`](crate::Scheduler::resume).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inheritance {
    /// The last [checkpoint](crate::Events::checkpoint) that was stored.
    pub checkpoint: Option<Bytes>,
    /// The tasks whose end that does not reflect, in the order of their launches. Each ends with a terminal
    /// [`Status`](crate::Status), at once if it has ended already.
    ///
    /// Without a checkpoint they are those whose end no scheduler has handled, and perhaps the last few that one has.
    pub tasks: Vec<InheritedTask>,
    /// Whether a task that was launched after the checkpoint may be missing from those. The masters cannot rule out
    /// that one was lost with its agent. Such a task may have run, and is killed if it turns up.
    pub may_lack_tasks: bool,
}

/// A task that an earlier scheduler launched.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InheritedTask {
    /// The task.
    pub id: TaskId,
    /// Where it was launched.
    pub agent: AgentId,
    /// Whether it can be [assigned](crate::Scheduler::assign) tasks.
    pub is_executor: bool,
    /// Its [name](crate::Task::name), which is how to tell what a task that was launched after the checkpoint is
    /// for. It is absent if no agent that can be reached has the task.
    pub name: Option<Name>,
    /// What it holds, or nothing in that case.
    pub resources: Resources,
    /// Its state at the take-over; unreachable in that case.
    pub state: TaskState,
    /// Its health at the take-over. Statuses tell of later changes.
    pub health: Health,
}
