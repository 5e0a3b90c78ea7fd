//! The scheduler's side of a framework. The logic is in `core`, which has no IO, and `connection` is its event loop.
//! The other files hold what the author sees: the handles, and the builders of demands, tasks and drivers.

mod connection;
#[doc(hidden)]
pub(crate) mod core;
mod driver;
mod events;
mod files;
mod framework;
mod gang;
mod offer;
mod stored_files;
mod subscribe;
mod task;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tender_protocol::messages::request::{Follow, Holder, Reply, Request, Reserve, Target, wrong_reply};
use tender_protocol::messages::secrets::{Owner, SecretView, SecretsRequest};
use tender_protocol::messages::submission::Submission;
use tender_protocol::messages::views::Ending;
use tender_protocol::{Name, Output, Topology, Work, content};
use tender_sys::{lock, login_name};

use crate::{
    AgentId, Amount, Attributes, DemandId, Download, Error, FrameworkId, Refusal, Resources, Sandbox, TaskId,
    Volume, VolumeId, Waiting,
};
use connection::{Connection, Shared};

pub use driver::Driver;
pub use events::{Event, Events, Status};
pub use files::Files;
pub use framework::{Demand, Framework};
pub use gang::{Gang, GangOffer, Member};
pub use offer::Offer;
pub use subscribe::{Inheritance, InheritedTask};
pub use task::{Command, Image, Task};

/// How long [`Scheduler::finish`] waits for a master.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// The handle through which a framework speaks to the cluster. Clones speak for the same framework.
///
/// The methods that are not `async` never wait, and work from any thread. While the master is away they take
/// effect when it is back.
///
/// End with [`Scheduler::finish`], [`fail`](Scheduler::fail) or [`cancel`](Scheduler::cancel). A scheduler that is only
/// dropped, like one that crashes, leaves its tasks running for the [failover timeout](Framework::failover_timeout).
#[derive(Clone)]
pub struct Scheduler {
    id: FrameworkId,
    connection: Arc<Connection>,
}

impl Scheduler {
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

    /// Asks for one [`Event::GangOffer`] that holds the whole gang. Returns the ids of its demands, in order;
    /// the first names the gang.
    pub fn declare_gang(&self, gang: Gang) -> Result<Vec<DemandId>, Error> {
        let demands = gang.demands.into_iter().map(Demand::into_wire).collect::<Result<_, _>>()?;
        let topology =
            Topology { same: gang.same.map(Name::try_from).transpose()?, one_per_agent: gang.one_per_agent };
        Ok(self.shared().with_core(|core| core.declare_gang(demands, gang.timeout, topology))?)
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
    /// An open framework that has let offers expire is offered again at once.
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

    /// Uploads a file, or all the files below a directory, for [`Command::files`].
    ///
    /// Content that the master already has is not sent again. Leave the files as they are while the framework
    /// runs: a master that has lost them gets them from here again.
    pub async fn ship(&self, path: impl AsRef<Path>) -> Result<Files, Error> {
        files::ship(self.shared(), path.as_ref()).await
    }

    /// Uploads the very build that is running, whatever has become of its file, and returns a command that runs it.
    pub async fn ship_this_program(&self) -> Result<Command, Error> {
        let program = self.ship_this_program_as(&files::name_of_this_program()?).await?;
        Ok(Command::new(format!("./{}", program.name())).files(&program))
    }

    /// Like [`Scheduler::ship_this_program`], to this path in the sandboxes, for commands of your own making.
    pub async fn ship_this_program_as(&self, path: &str) -> Result<Files, Error> {
        files::ship_this_program(self.shared(), path.into()).await
    }

    /// Has every master keep these files while the framework lives, in place of those that were named before. A
    /// successor can then give them to tasks without having them.
    pub async fn keep(&self, files: impl IntoIterator<Item = &Files>) -> Result<(), Error> {
        let blobs = files.into_iter().flat_map(|files| &files.contents).map(|file| file.blob);
        let submission = &Submission::Files(blobs.collect());
        let sources = &lock(&self.shared().uploaded).clone();
        let submit = |link| async move { files::submit(&link, submission, sources).await };
        self.shared().with_retries(submit).await.map(drop)
    }

    /// Says how the framework is doing, for `tender frameworks --json`, in place of what it said before. Each name and
    /// value is one line of up to 128 bytes.
    pub fn publish(
        &self,
        facts: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<(), Error> {
        let report = framework::attributes(facts)?;
        Ok(self.shared().with_core(|core| core.publish(report))?)
    }

    /// An agent's name and attributes, as for an inherited task; nothing if it is gone.
    pub async fn agent(&self, id: AgentId) -> Result<Option<(String, Attributes)>, Error> {
        match self.request(&Request::FindAgent(id.to_string().parse()?)).await {
            Ok(Reply::Agent(agent)) => Ok(Some((agent.name.to_string(), agent.attributes))),
            Ok(_) => Err(wrong_reply()),
            Err(Error::Refused(Refusal::NotFound(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads all that a task writes to one stream, from its start until the task ends.
    ///
    /// As with a pipe, a task that gets far ahead of this reader waits for it.
    pub fn output(&self, task: &Status, output: Output) -> Download {
        self.output_from(task.task, task.agent, output, 0)
    }

    /// Like [`Scheduler::output`], from the [offset](Download::offset) at which an earlier scheduler stopped.
    pub fn output_from(&self, task: TaskId, agent: AgentId, output: Output, offset: u64) -> Download {
        self.sandbox(task, agent).read(Target::Log(output, Follow::Closely), offset)
    }

    /// Reads a file from a task's sandbox.
    pub fn download(&self, task: &Status, path: &str) -> Result<Download, Error> {
        Ok(self.sandbox(task.task, task.agent).file(path.parse()?))
    }

    /// Reaches into one of its tasks, to feed its standard input, or to list and save its files.
    pub fn sandbox(&self, task: TaskId, agent: AgentId) -> Sandbox {
        Sandbox::new(self.connection.clone(), task, agent)
    }

    /// Lists the secrets that its tasks can [have](Command::secret), without their values.
    pub async fn secrets(&self) -> Result<Vec<SecretView>, Error> {
        let request = Request::Secrets(Owner { user: None, login: login_name() }, SecretsRequest::List);
        content!(self.request(&request).await? => Secrets, Error)
    }

    /// Why the framework's first unmet demand gets no offers; nothing if it has none.
    ///
    /// The answer may not yet reflect calls that were made a moment ago.
    pub async fn why(&self) -> Result<Option<Waiting>, Error> {
        content!(self.request(&Request::Why(self.id)).await? => Why, Error)
    }

    /// For a [driver](Driver) that prints a result: says where in the framework's standard output its own begins.
    /// `tender logs` then leaves out what earlier runs have printed beyond that. Call it before printing, with 0 to
    /// start over. In any other process it does nothing.
    pub async fn resume_output(&self, offset: u64) -> Result<(), Error> {
        let request = Request::ResumeOutput(offset);
        let has_predecessor = Driver::this_run().is_some_and(|run| run.number > 1);
        if has_predecessor && self.shared().with_core(|core| core.check_version(&request)).is_ok() {
            self.request(&request).await?;
        }
        Ok(())
    }

    /// Keeps resources on an agent for the framework's pool, in place of what its user had reserved for the pool
    /// there. Reserving nothing releases them.
    ///
    /// The pool's tasks use them without asking, and nobody else is offered them. On a busy agent they gather as
    /// tasks end. The policy limits how much a user may reserve.
    pub async fn reserve(&self, agent: AgentId, resources: Resources) -> Result<(), Error> {
        resources.check()?;
        self.request_for_pool(Reserve::Set(agent, resources)).await.map(drop)
    }

    /// Makes a volume of so many MiB on an agent, for the framework's pool and user. If just that volume exists, it
    /// is returned.
    ///
    /// To use it, put it in a demand's shape with [`Resources::with_volume`], and give the command a
    /// [place for it](crate::Command::mount). Offers of the agent that were cut to a demand are rescinded.
    pub async fn create_volume(&self, agent: AgentId, name: &str, size: Amount) -> Result<Volume, Error> {
        let create = Reserve::CreateVolume { agent, name: name.parse()?, size, note: Default::default() };
        content!(self.request_for_pool(create).await? => Volume, Error)?.ok_or_else(wrong_reply)
    }

    /// The volume of this name in the framework's pool, or else in the nearest above it.
    pub async fn volume(&self, name: &str) -> Result<Option<Volume>, Error> {
        content!(self.request_for_pool(Reserve::FindVolume(name.parse()?)).await? => Volume, Error)
    }

    /// Erases a volume for good. It is refused while a task uses it.
    pub async fn destroy_volume(&self, volume: VolumeId) -> Result<(), Error> {
        self.request_for_pool(Reserve::DestroyVolume(volume)).await.map(drop)
    }

    /// Ends the framework as `finished`, and has its remaining tasks killed. A detached one ends when its driver has
    /// then exited, and as its exit status says.
    pub async fn finish(self) -> Result<(), Error> {
        self.end(Ending::Finished).await
    }

    /// Like [`Scheduler::finish`], for work that has `failed`. Listings show the status, which is 1 in place of 0.
    pub async fn fail(self, exit_status: u8) -> Result<(), Error> {
        self.end(Ending::Failed(exit_status.max(1))).await
    }

    /// Like [`Scheduler::finish`], for work that was interrupted. The framework is listed as `killed`.
    pub async fn cancel(self) -> Result<(), Error> {
        self.end(Ending::Killed).await
    }

    async fn end(self, ending: Ending) -> Result<(), Error> {
        self.shared().with_core(|core| core.finish(ending));
        match tokio::time::timeout(FINISH_TIMEOUT, self.shared().ended()).await {
            Ok(Error::Refused(Refusal::FrameworkEnded(_))) => Ok(()),
            Ok(error) => Err(error),
            Err(_) => Err(Error::Unreachable(format!(
                "cannot reach the master; it will end {} after its failover timeout",
                self.id
            ))),
        }
    }

    /// Makes a request, again and again until a master has answered.
    async fn request(&self, request: &Request) -> Result<Reply, Error> {
        self.shared().with_retries(|link| async move { link.request(request).await }).await
    }

    async fn request_for_pool(&self, what: Reserve) -> Result<Reply, Error> {
        self.request(&Request::Reserve(Holder { pool: None, login: login_name() }, what)).await
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.connection.shared
    }
}
