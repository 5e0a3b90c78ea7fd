//! The ways to become a framework's scheduler, and what one inherits from the last.

use std::sync::Arc;
use std::time::Duration;

use tender_protocol::messages::scheduler::Subscription;
use tender_protocol::messages::views::Ending;
use tender_sys::random_number;
use tokio::time::timeout;

use super::connection::Connection;
use super::events::Events;
use crate::{
    Access, AgentId, Bytes, Error, Framework, FrameworkId, Health, Name, Resources, Scheduler, TaskId,
    TaskState,
};

/// How long to wait for a cancellation. A master that has just been heard answers well within this.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// All that a scheduler gets when it has subscribed.
type Subscribed = (Scheduler, Events, Inheritance);

impl Scheduler {
    /// Registers a new framework. The connection lives in a task on the present Tokio runtime.
    ///
    /// In a [driver](crate::Driver), or for a [service](Framework::service), the framework may exist already. It then
    /// starts afresh: the tasks that it has are killed, and nothing is heard of them.
    pub async fn connect(access: &Access, framework: Framework) -> Result<(Scheduler, Events), Error> {
        Self::resume(access, framework).await.map(Self::disown)
    }

    /// Like [`Scheduler::connect`], but a framework that exists already goes on, as after [`Scheduler::take_over`].
    /// A new one has nothing to inherit.
    pub async fn resume(
        access: &Access,
        framework: Framework,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        Self::open(access, Subscription::New(framework.into_info()?)).await
    }

    /// Becomes the scheduler of a framework whose own has crashed or is to be replaced, within its
    /// [failover timeout](Framework::failover_timeout). The old one is cut off with
    /// [`Refusal::Superseded`](crate::Refusal).
    ///
    /// The framework keeps its settings and its tasks. Ship its files again, and [declare](Scheduler::declare) its
    /// demand before asking for an event. After a change of leader this waits until every agent has returned or
    /// been given up, as only they know their tasks.
    pub async fn take_over(
        access: &Access,
        id: FrameworkId,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        Self::open(access, Subscription::TakeOver { framework: id, key: random_number() }).await
    }

    /// Like [`Scheduler::resume`], but it gives up when `stop` completes, as on a signal. A framework that has been
    /// registered by then is [cancelled](Scheduler::cancel); only dropping the call would leave that behind.
    pub async fn resume_unless(
        access: &Access,
        framework: Framework,
        stop: impl Future,
    ) -> Result<Option<(Scheduler, Events, Inheritance)>, Error> {
        let connection = Connection::start(access.clone(), Subscription::New(framework.into_info()?));
        tokio::select! {
            subscription = connection.shared.subscription() => Self::begin(connection, subscription?.1).map(Some),
            _ = stop => {
                if connection.shared.has_connected() {
                    connection.shared.with_core(|core| core.finish(Ending::Killed));
                    let _ = timeout(CANCEL_TIMEOUT, connection.shared.ended()).await;
                }
                Ok(None)
            }
        }
    }

    /// Like [`Scheduler::connect`], but it gives up as [`Scheduler::resume_unless`] does.
    pub async fn connect_unless(
        access: &Access,
        framework: Framework,
        stop: impl Future,
    ) -> Result<Option<(Scheduler, Events)>, Error> {
        Ok(Self::resume_unless(access, framework, stop).await?.map(Self::disown))
    }

    async fn open(access: &Access, first_subscription: Subscription) -> Result<Subscribed, Error> {
        let connection = Connection::start(access.clone(), first_subscription);
        let (_, id) = connection.shared.subscription().await?;
        Self::begin(connection, id)
    }

    fn begin(connection: Connection, id: FrameworkId) -> Result<Subscribed, Error> {
        let inheritance = connection.shared.with_core(|core| core.take_inheritance()).transpose()?;
        let connection = Arc::new(connection);
        let events = Events(connection.clone());
        Ok((Scheduler { id, connection }, events, inheritance.unwrap_or_default()))
    }

    fn disown((scheduler, events, inheritance): Subscribed) -> (Scheduler, Events) {
        scheduler.shared().with_core(|core| core.disown(inheritance));
        (scheduler, events)
    }
}

/// What earlier schedulers have left to [`Scheduler::take_over`](crate::Scheduler::take_over) or
/// [`Scheduler::resume`](crate::Scheduler::resume).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inheritance {
    /// The last [checkpoint](crate::Events::checkpoint) that was stored.
    pub checkpoint: Option<Bytes>,
    /// The tasks whose end the checkpoint does not reflect, in the order of their launches. Each ends with a terminal
    /// [`Status`](crate::Status), at once if it has ended already.
    ///
    /// Without a checkpoint they are those whose end no scheduler has handled, and perhaps the last few that one has.
    pub tasks: Vec<InheritedTask>,
    /// Whether a task that was launched after the checkpoint may be missing from `tasks`. The masters cannot rule out
    /// that one was lost with its agent. Such a task may have run, and is killed if it turns up.
    pub may_lack_tasks: bool,
}

/// A task that an earlier scheduler launched.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InheritedTask {
    /// The task's id.
    pub id: TaskId,
    /// The agent on which the task was launched.
    pub agent: AgentId,
    /// Whether it can be [assigned](crate::Scheduler::assign) tasks.
    pub is_executor: bool,
    /// The task's [name](crate::Task::name), which is how to tell what a task that was launched after the checkpoint is
    /// for. It is absent if no agent that can be reached has the task.
    pub name: Option<Name>,
    /// What the task holds. It is empty if no agent that can be reached has the task.
    pub resources: Resources,
    /// The task's state at the take-over. It is unreachable if no agent that can be reached has the task.
    pub state: TaskState,
    /// The task's health at the take-over. Statuses tell of later changes.
    pub health: Health,
}
