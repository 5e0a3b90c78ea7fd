//! What a scheduler hears.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::connection::Connection;
use super::core::Delivery;
use crate::{
    AgentId, Cost, DemandId, Error, GangFailure, GangOffer, Offer, OfferId, PoolPath, Quantities, Reason,
    Refusal, TaskId, TaskState,
};

/// Something that has happened to a framework.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Resources on an agent. Dropping it declines it.
    Offer(Offer),
    /// An offer that is still held has become void. Tasks launched in it would end as never started.
    Rescinded(OfferId),
    /// A task has moved on. Each status comes once, and those of one task come in order.
    Status(Status),
    /// An executor has sent a message.
    #[non_exhaustive]
    Message {
        /// The executor that sent the message.
        executor: TaskId,
        /// The content of the message.
        data: Bytes,
    },
    /// The framework holds more than its share while others wait, and should give back this much on these
    /// agents when it can. Nothing is taken without an [`Event::Preempting`].
    ///
    /// It allows for every end of a task that was reported before it, and replaces the last one. An empty one
    /// says that nobody waits any more.
    OverShare(BTreeMap<AgentId, Quantities>),
    /// Resources for a whole gang. Dropping it declines it.
    GangOffer(GangOffer),
    /// The gang with this first demand has been given up, and its demands are gone.
    GangFailed(DemandId, GangFailure),
    /// The soft timeout of the gang with this first demand has passed. Its demands now get ordinary offers.
    GangDissolved(DemandId),
    /// A command or an executor will be killed to make room, and end as [`TaskState::Preempted`]. This is the
    /// time to save its work, or to end it or something else that frees as much.
    #[non_exhaustive]
    Preempting {
        /// The task that is to be preempted.
        task: TaskId,
        /// The pool that needs the resources.
        pool: PoolPath,
        /// How long it has until SIGTERM.
        grace: Duration,
    },
    /// This task will not be preempted after all.
    Spared(TaskId),
    /// So many ends or results wait for a [checkpoint](Events::checkpoint) that agents will soon hold work back.
    /// Take one now. It comes only to a framework that has one.
    CheckpointDue,
    /// A checkpoint was not stored, as the user's checkpoints take too much space. Ends wait until a later one is.
    CheckpointRefused(Refusal),
    /// An agent on which the framework has tasks is no longer offered. Those that still run at the deadline are
    /// killed, and end as [`TaskState::Preempted`]. It comes again if the deadline is moved.
    #[non_exhaustive]
    Draining {
        /// The agent that is being drained.
        agent: AgentId,
        /// When the tasks are killed, by the master's clock.
        deadline: SystemTime,
    },
    /// This agent is no longer being drained, and the tasks there may stay. It is sure to come only while there are
    /// some.
    DrainUndone(AgentId),
}

/// A step in a task's life.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The task whose state this is.
    pub task: TaskId,
    /// The agent on which the task was launched.
    pub agent: AgentId,
    /// The state that the task is in after this step.
    pub state: TaskState,
    /// What caused this, such as the exit code.
    pub reason: Option<Reason>,
    /// When the step was taken.
    pub at: SystemTime,
    /// The result that an executor finished the task with.
    pub data: Bytes,
    /// What the task's processes have really used. It comes with the end of a command or of an executor, which
    /// includes that of its tasks. What was not measured, as by an agent of release 0.1.0, is absent.
    pub cost: Cost,
}

impl fmt::Display for Status {
    /// As in `fw-7.1.0 failed: exit code 3`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.task, self.state)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// A framework's events, in order.
pub struct Events(pub(super) Arc<Connection>);

impl Events {
    /// Waits for the next event. Calling it also says that the last one has been handled: until then, the
    /// agent keeps that status.
    ///
    /// It fails only when the framework has ended or may no longer connect. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let shared = &self.0.shared;
        Ok(match shared.next_delivery().await? {
            Delivery::Offer(terms) => Event::Offer(Offer::new(terms, shared.clone())),
            Delivery::Rescinded(offer) => Event::Rescinded(offer),
            Delivery::Status(agent, tender_protocol::Status { task, state, reason, at, data, cost, .. }) => {
                Event::Status(Status { task, agent, state, reason, at: at.into(), data, cost })
            }
            Delivery::Message(executor, data) => Event::Message { executor, data },
            Delivery::OverShare(surplus) => Event::OverShare(surplus),
            Delivery::GangOffer(terms) => Event::GangOffer(GangOffer::new(terms, shared.clone())),
            Delivery::GangFailed(gang, failure) => Event::GangFailed(gang, failure),
            Delivery::GangDissolved(gang) => Event::GangDissolved(gang),
            Delivery::Preempting(task, pool, grace) => Event::Preempting { task, pool, grace },
            Delivery::Spared(task) => Event::Spared(task),
            Delivery::Drain(agent, Some(deadline)) => Event::Draining { agent, deadline: deadline.into() },
            Delivery::Drain(agent, None) => Event::DrainUndone(agent),
            Delivery::CheckpointDue => Event::CheckpointDue,
            Delivery::CheckpointRefused(refusal) => Event::CheckpointRefused(refusal),
        })
    }

    /// Leaves up to 1 MiB with the masters, for a scheduler that [takes over](crate::Scheduler::take_over). It must
    /// reflect every event that [`Events::next`] has returned.
    ///
    /// From the first call on, agents keep a task's end until a checkpoint that reflects it is stored. So a
    /// successor hears of exactly the ends that its checkpoint lacks, and [`Event::CheckpointDue`] must be heeded.
    /// This never waits, and may be called after every event: of those that pile up, the last is stored.
    pub fn checkpoint(&mut self, data: impl Into<Bytes>) -> Result<(), Error> {
        let data = data.into();
        Ok(self.0.shared.with_core(|core| core.checkpoint(data))?)
    }

    /// Completes once the checkpoint that has been taken last by now is stored.
    pub fn checkpointed(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (connection, number) = (self.0.clone(), self.0.shared.with_core(|core| core.checkpoints.taken));
        async move { connection.shared.checkpointed(number).await }
    }
}
