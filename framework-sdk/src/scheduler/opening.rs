//! The ways to become a framework's scheduler.

use std::sync::Arc;

use tender_protocol::io::random_number;
use tender_protocol::messages::scheduler::Subscription;

use super::connection::Connection;
use crate::{Access, Error, Events, Framework, FrameworkId, Inheritance, Scheduler};

impl Scheduler {
    /// Registers a new framework. The connection lives in a task on the present Tokio runtime.
    ///
    /// In a [driver](crate::Driver), or for a [service](Framework::service), the framework may exist already. It then
    /// starts afresh: the tasks that it has are killed, and nothing is heard of them.
    pub async fn connect(access: &Access, framework: Framework) -> Result<(Scheduler, Events), Error> {
        let (scheduler, events, inheritance) = Self::resume(access, framework).await?;
        scheduler.shared().with_core(|core| core.disown(inheritance));
        Ok((scheduler, events))
    }

    /// Like [`Scheduler::connect`], but a framework that exists already goes on, as after [`Scheduler::take_over`].
    /// A new one has nothing to inherit.
    pub async fn resume(
        access: &Access,
        framework: Framework,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        Self::open(access, Subscription::New(framework.into_info(random_number())?)).await
    }

    /// Becomes the scheduler of a framework whose own has crashed or is to be replaced, within its
    /// [failover timeout](Framework::failover_timeout). The old one is cut off with [`Refusal::Superseded`](crate::Refusal).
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

    async fn open(
        access: &Access,
        introduction: Subscription,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        let (connection, id) = Connection::open(access.clone(), introduction).await?;
        let inheritance = connection.shared.with_core(|core| core.take_inheritance()).transpose()?;
        let connection = Arc::new(connection);
        Ok((
            Scheduler { id, connection: connection.clone() },
            Events::new(connection),
            inheritance.unwrap_or_default(),
        ))
    }
}
