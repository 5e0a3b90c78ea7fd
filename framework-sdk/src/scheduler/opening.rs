//! The ways to become a framework's scheduler.

use std::sync::Arc;
use std::time::Duration;

use tender_protocol::messages::scheduler::Subscription;
use tender_protocol::messages::views::Ending;
use tender_sys::random_number;
use tokio::time::timeout;

use super::connection::Connection;
use crate::{Access, Error, Events, Framework, FrameworkId, Inheritance, Scheduler};

/// A master that has just been heard answers well within this.
const FAREWELL: Duration = Duration::from_secs(5);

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

    /// Like [`Scheduler::resume`], but it gives up when `stop` completes, as on a signal. A framework that has been
    /// registered by then is [cancelled](Scheduler::cancel); only dropping the call would leave that behind.
    pub async fn resume_unless(
        access: &Access,
        framework: Framework,
        stop: impl Future,
    ) -> Result<Option<(Scheduler, Events, Inheritance)>, Error> {
        let connection =
            Connection::start(access.clone(), Subscription::New(framework.into_info(random_number())?));
        tokio::select! {
            subscription = connection.shared.subscription() => Self::begin(connection, subscription?.1).map(Some),
            _ = stop => {
                if connection.shared.has_spoken() {
                    connection.shared.with_core(|core| core.finish(Ending::Killed));
                    let _ = timeout(FAREWELL, connection.shared.ended()).await;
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

    async fn open(
        access: &Access,
        introduction: Subscription,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        let connection = Connection::start(access.clone(), introduction);
        let (_, id) = connection.shared.subscription().await?;
        Self::begin(connection, id)
    }

    fn begin(connection: Connection, id: FrameworkId) -> Result<(Scheduler, Events, Inheritance), Error> {
        let inheritance = connection.shared.with_core(|core| core.take_inheritance()).transpose()?;
        let connection = Arc::new(connection);
        Ok((
            Scheduler { id, connection: connection.clone() },
            Events::new(connection),
            inheritance.unwrap_or_default(),
        ))
    }

    fn disown((scheduler, events, inheritance): (Scheduler, Events, Inheritance)) -> (Scheduler, Events) {
        scheduler.shared().with_core(|core| core.disown(inheritance));
        (scheduler, events)
    }
}
