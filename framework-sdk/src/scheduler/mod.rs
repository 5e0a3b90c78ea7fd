//! The scheduler's side of a framework. The logic is in `core`; `connection` drives it.

mod connection;
#[doc(hidden)]
pub(crate) mod core;
mod download;
mod events;
mod files;
mod framework;
mod gang;
mod image;
mod inheritance;
mod offer;
mod reservations;
mod task;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tender_protocol::io::random_number;
use tender_protocol::messages::request::{Follow, Reply, Request, Target};
use tender_protocol::messages::scheduler::Subscription;
use tender_protocol::{Output, Work};

use crate::{Access, DemandId, Error, FrameworkId, Refusal, TaskId, Waiting};
use connection::{Connection, Shared};

pub use download::Download;
pub use events::{Event, Events, Status};
pub use files::Files;
pub use framework::{Demand, Framework};
pub use gang::{Gang, GangOffer, Member};
pub use image::Image;
pub use inheritance::{Inheritance, InheritedTask};
pub use offer::Offer;
pub use task::{Command, Task};

/// How long [`Scheduler::finish`] waits for a master.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// A framework's voice in the cluster. Clones speak for the same framework.
///
/// The methods that are not `async` never wait, and work from any thread. While the master is away they take
/// effect when it is back.
///
/// End with [`Scheduler::finish`]. A scheduler that is only dropped, like one that crashes, leaves its tasks
/// running for the [failover timeout](Framework::failover_timeout).
#[derive(Clone)]
pub struct Scheduler {
    id: FrameworkId,
    connection: Arc<Connection>,
}

impl Scheduler {
    /// Registers a new framework. The connection lives in a task on the present Tokio runtime.
    pub async fn connect(access: &Access, framework: Framework) -> Result<(Scheduler, Events), Error> {
        Self::open(access, Subscription::New(framework.into_info(random_number())?)).await
    }

    /// Becomes the scheduler of a framework whose own has crashed or is to be replaced, within its
    /// [failover timeout](Framework::failover_timeout). The old one is cut off with [`Refusal::Superseded`].
    ///
    /// The framework keeps its settings and its tasks. Ship its files again, and [declare](Scheduler::declare) its
    /// demand before asking for an event. After a change of leader this waits until every agent has returned or
    /// been given up, as only they know their tasks.
    pub async fn take_over(
        access: &Access,
        id: FrameworkId,
    ) -> Result<(Scheduler, Events, Inheritance), Error> {
        let (scheduler, events) =
            Self::open(access, Subscription::TakeOver { framework: id, key: random_number() }).await?;
        let inheritance = scheduler.shared().with_core(|core| core.take_inheritance());
        Ok((scheduler, events, inheritance.expect("an heir is subscribed only once it has inherited")?))
    }

    async fn open(access: &Access, introduction: Subscription) -> Result<(Scheduler, Events), Error> {
        let (connection, id) = Connection::open(access.clone(), introduction).await?;
        let connection = Arc::new(connection);
        Ok((Scheduler { id, connection: connection.clone() }, Events::new(connection)))
    }

    /// The framework's id.
    pub fn id(&self) -> FrameworkId {
        self.id
    }

    /// Asks for offers that are cut to this demand. Launching tasks in them lowers it.
    ///
    /// A framework that has declared nothing when it first asks for an event is *open*: whenever its turn
    /// comes, it is offered all that is free on an agent.
    pub fn declare(&self, demand: Demand) -> Result<DemandId, Error> {
        let demand = demand.into_wire()?;
        Ok(self.shared().with_core(|core| core.declare(None, demand))?)
    }

    /// Asks for one [`Event::GangOffer`] with room for the whole gang. Returns the ids of its demands, in order;
    /// the first names the gang.
    pub fn declare_gang(&self, gang: Gang) -> Result<Vec<DemandId>, Error> {
        let demands = gang.demands.into_iter().map(Demand::into_wire).collect::<Result<_, _>>()?;
        Ok(self.shared().with_core(|core| core.declare_gang(demands, gang.timeout))?)
    }

    /// Replaces a demand, as when the preferred agents have changed.
    pub fn redeclare(&self, id: DemandId, demand: Demand) -> Result<(), Error> {
        let demand = demand.into_wire()?;
        Ok(self.shared().with_core(|core| core.declare(Some(id), demand)).map(drop)?)
    }

    /// Sets how many tasks of a demand are yet to be launched.
    pub fn want(&self, demand: DemandId, tasks: u64) {
        self.shared().with_core(|core| core.set_level(demand, |_| tasks));
    }

    /// Adds to a demand, as when a task is to be tried again.
    pub fn want_more(&self, demand: DemandId, tasks: u64) {
        self.shared().with_core(|core| core.set_level(demand, |level| level.saturating_add(tasks)));
    }

    /// Removes a demand for good, and the rest of its gang.
    pub fn withdraw(&self, demand: DemandId) {
        self.shared().with_core(|core| core.withdraw(demand));
    }

    /// Stops new offers until [`Scheduler::revive`].
    pub fn suppress(&self) {
        self.shared().with_core(|core| core.set_suppressed(true));
    }

    /// Asks for offers again, also of the agents that were declined.
    pub fn revive(&self) {
        self.shared().with_core(|core| core.set_suppressed(false));
    }

    /// Gives an executor a task that runs within what the executor holds, and so needs no offer.
    ///
    /// The executor need not have started yet. For a task with resources of its own, see [`Task::assigned`].
    pub fn assign(&self, executor: TaskId, data: impl Into<Bytes>) -> Result<TaskId, Error> {
        let (task, now) = (Task::assigned(executor, data), self.shared().now());
        self.shared().with_core(|core| core.assign(executor, task, now)).ok_or(Error::NotLive(executor))
    }

    /// Sends an executor a message. Messages keep their order, but a broken connection can lose some.
    pub fn send(&self, executor: TaskId, data: impl Into<Bytes>) -> Result<(), Error> {
        let data = data.into();
        Work::check_data(&data)?;
        self.shared().with_core(|core| core.send(executor, data)).ok_or(Error::NotLive(executor))
    }

    /// Kills a task, unless it has ended. A process's group gets SIGTERM, and SIGKILL after the
    /// [grace period](Command::grace).
    pub fn kill(&self, task: TaskId) {
        self.shared().with_core(|core| core.kill(task));
    }

    /// Uploads a file, or all the files below a folder, for [`Command::files`].
    ///
    /// Content that the master already has is not sent again. Leave the files as they are while the framework
    /// runs: a master that has lost them gets them from here again.
    pub async fn ship(&self, path: impl AsRef<Path>) -> Result<Files, Error> {
        files::ship(self.shared(), path.as_ref()).await
    }

    /// Uploads the very build that is running, whatever has become of its file, and returns a command that runs it.
    pub async fn ship_this_program(&self) -> Result<Command, Error> {
        let program = files::ship_this_program(self.shared()).await?;
        Ok(Command::new(format!("./{}", program.name())).files(&program))
    }

    /// Reads all that a task writes to one stream, from its start until the task ends.
    ///
    /// As with a pipe, a task that gets far ahead of this reader waits for it.
    pub fn output(&self, task: &Status, output: Output) -> Download {
        Download::new(self.connection.clone(), task, Target::Log(output, Follow::Closely))
    }

    /// Reads a file from a task's sandbox.
    pub fn download(&self, task: &Status, path: &str) -> Result<Download, Error> {
        Ok(Download::new(self.connection.clone(), task, Target::File(path.parse()?)))
    }

    /// Why the framework's first unmet demand gets no offers; nothing if it has none.
    ///
    /// The answer may not yet reflect calls that were made a moment ago.
    pub async fn why(&self) -> Result<Option<Waiting>, Error> {
        match self.request(&Request::Why(self.id)).await? {
            Reply::Why(waiting) => Ok(waiting),
            _ => Err(wrong_reply()),
        }
    }

    /// Ends the framework, and has its remaining tasks killed.
    pub async fn finish(self) -> Result<(), Error> {
        self.shared().with_core(|core| core.finish());
        match tokio::time::timeout(FINISH_TIMEOUT, self.shared().ended()).await {
            Ok(Error::Refused(Refusal::FrameworkEnded(_))) => Ok(()),
            Ok(error) => Err(error),
            Err(_) => Err(Error::Unreachable(format!(
                "cannot reach the master; it will end {} after its failover timeout",
                self.id
            ))),
        }
    }

    /// It is made again until a master has answered.
    async fn request(&self, request: &Request) -> Result<Reply, Error> {
        self.shared().persist(|link| async move { link.request(request).await }).await
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.connection.shared
    }
}

fn wrong_reply() -> Error {
    Refusal::Violation("the master gave the wrong kind of reply".into()).into()
}
