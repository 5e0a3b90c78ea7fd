//! Executors: long-lived processes that run many tasks.
//!
//! A scheduler launches one with [`Task::executor`](crate::Task::executor), and gives it work with
//! [`Scheduler::assign`](crate::Scheduler::assign). This one answers each task with its data in capitals:
//!
//! ```no_run
//! use tender_sdk::executor::{Event, Executor};
//!
//! # async fn run() -> Result<(), tender_sdk::Error> {
//! let (_executor, mut events) = Executor::connect().await?;
//! loop {
//!     if let Event::Task(task) = events.next().await? {
//!         let result = task.data().to_ascii_uppercase();
//!         task.finish(result);
//!     }
//! }
//! # }
//! ```
//!
//! An executor is killed like any other process, with SIGTERM and then SIGKILL, and its live tasks end with it.
//! It rides out a restart of its agent.

mod connection;
#[doc(hidden)]
pub(crate) mod core;

use std::sync::Arc;

use bytes::Bytes;
use tender_protocol::messages::executor::Outcome;
use tender_protocol::{Reason, Work};

use crate::{Error, Refusal, TaskId};
use connection::{Connection, Shared};
use core::Delivery;

/// The handle through which an executor speaks. Clones speak for the same executor.
#[derive(Clone)]
pub struct Executor {
    id: TaskId,
    connection: Arc<Connection>,
}

impl Executor {
    /// Whether an agent started this process as an executor. With it, one program can be both sides of a framework.
    pub fn is_this_process() -> bool {
        connection::environment().is_some()
    }

    /// Connects to the agent that started this process. The connection lives in a task on the present Tokio
    /// runtime, so do long computations on other threads.
    pub async fn connect() -> Result<(Executor, Events), Error> {
        let (socket, hello) = connection::environment().ok_or(Error::NotAnExecutor)?;
        let id = hello.executor;
        let connection = Arc::new(Connection::open(socket, hello).await?);
        Ok((Executor { id, connection: connection.clone() }, Events(connection)))
    }

    /// The id by which its scheduler knows it.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// Sends the scheduler a message. Messages keep their order, but a broken connection can lose some.
    ///
    /// It fails with [`Refusal::Unavailable`] while too many earlier ones have yet to leave.
    pub fn send(&self, data: impl Into<Bytes>) -> Result<(), Error> {
        let data = data.into();
        Work::check_data(&data)?;
        if self.connection.shared.is_congested() {
            return Err(Refusal::Unavailable("too many messages are waiting for the agent".into()).into());
        }
        self.connection.shared.with_core(|core| core.send(data));
        Ok(())
    }

    /// Waits until the agent has recorded the end of every task that was ended. Call it before exiting.
    pub async fn flush(&self) -> Result<(), Error> {
        self.connection.shared.wait_for(|core| core.is_flushed().then_some(())).await
    }
}

/// Something that has happened to an executor.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A task to run. The scheduler sees it as running from now on.
    Task(Assignment),
    /// The scheduler has sent a message.
    Message(Bytes),
}

/// An executor's events, in order. Tasks wait here until they are asked for; beyond 256 MiB of them,
/// further tasks fail and further messages are dropped.
pub struct Events(Arc<Connection>);

impl Events {
    /// Waits for the next event. It fails only when the agent is gone for good. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let shared = &self.0.shared;
        Ok(match shared.wait_for(core::Core::next_delivery).await? {
            Delivery::Task(id, data) => Event::Task(Assignment { id, data, shared: shared.clone() }),
            Delivery::Message(data) => Event::Message(data),
        })
    }
}

/// A task that an executor has been given. Ending it consumes it.
///
/// One that is dropped, by a panic for instance, has failed; or it was killed, if that had been asked for.
pub struct Assignment {
    id: TaskId,
    data: Bytes,
    shared: Arc<Shared>,
}

impl Assignment {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// What the scheduler launched the task with.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Whether the scheduler wants the task killed. If so, stop the work and drop the assignment.
    pub fn is_killed(&self) -> bool {
        self.shared.with_core(|core| core.is_killed(self.id))
    }

    /// Waits until the scheduler wants the task killed, or the agent is gone for good.
    pub async fn killed(&self) {
        let _ = self.shared.wait_for(|core| core.is_killed(self.id).then_some(())).await;
    }

    /// Ends the task with a result, which arrives in [`Status::data`](crate::Status::data). A result over the limit of
    /// 6 MiB fails the task.
    pub fn finish(self, result: impl Into<Bytes>) {
        let result = result.into();
        match Work::check_data(&result) {
            Ok(()) => self.end(Outcome::Finished(result)),
            Err(why) => self.fail(why),
        }
    }

    /// Ends the task as failed, with an explanation for the scheduler.
    pub fn fail(self, why: impl std::fmt::Display) {
        self.end(Outcome::Failed(Reason::text(why)));
    }

    fn end(&self, outcome: Outcome) {
        self.shared.with_core(|core| core.end(self.id, outcome));
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.shared.with_core(|core| core.abandon(self.id));
    }
}

impl std::fmt::Debug for Assignment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Assignment").field("id", &self.id).finish_non_exhaustive()
    }
}
