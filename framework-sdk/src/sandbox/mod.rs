//! Reaching into a task: its files, its standard input, and guests beside it.

mod download;
mod guest;
mod input;
mod save;

use std::pin::Pin;
use std::sync::Arc;

use tender_net::{Control, Link, LinkError};
use tender_protocol::messages::attach::{Attach, Guest};
use tender_protocol::messages::files::{Depth, FileInfo};
use tender_protocol::messages::request::{Read, Reply, Request, Target, wrong_reply};
use tender_protocol::{Refusal, codec};

use crate::{AgentId, Error, SandboxPath, TaskId};

pub use download::Download;
pub use guest::{GuestEvent, GuestSession};
pub use input::Input;
pub use save::Saved;

/// The way to the leader.
pub(crate) trait Route: Send + Sync {
    /// The present link, which it may wait for.
    fn link(&self) -> Pin<Box<dyn Future<Output = Result<Link, Error>> + Send + '_>>;

    /// Whether a request that has failed so is to be made again.
    fn retries(&self, error: &LinkError) -> bool;
}

/// A client has one link, and makes each request once.
impl Route for Link {
    fn link(&self) -> Pin<Box<dyn Future<Output = Result<Link, Error>> + Send + '_>> {
        Box::pin(async { Ok(self.clone()) })
    }

    fn retries(&self, _: &LinkError) -> bool {
        false
    }
}

/// A task's sandbox, and its process while that runs. All but [`Sandbox::file`] need an agent of release 0.2.0.
///
/// One from [`Scheduler::sandbox`](crate::Scheduler::sandbox) goes on through changes of leader and restarts of the
/// agent. One from [`Client::sandbox`](crate::client::Client::sandbox) fails then.
#[derive(Clone)]
pub struct Sandbox {
    route: Arc<dyn Route>,
    task: TaskId,
    agent: AgentId,
}

impl Sandbox {
    pub(crate) fn new(route: Arc<dyn Route>, task: TaskId, agent: AgentId) -> Self {
        Sandbox { route, task, agent }
    }

    /// The task whose sandbox it is.
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// Reads a file.
    pub fn file(&self, path: SandboxPath) -> Download {
        self.read(Target::File(path), 0)
    }

    /// Lists what is directly in a directory, or else the file itself.
    pub async fn list(&self, path: SandboxPath) -> Result<Vec<FileInfo>, Error> {
        self.listing(path, Depth::Children).await
    }

    pub(crate) fn read(&self, target: Target, from: u64) -> Download {
        Download::new(self.route.clone(), self.agent, Read { task: self.task, target, from })
    }

    async fn listing(&self, path: SandboxPath, depth: Depth) -> Result<Vec<FileInfo>, Error> {
        let bytes = self.read(Target::Listing(path, depth), 0).read_to_end().await?;
        // Only a read that was broken off and taken up again can be garbled.
        let garbled =
            |_| Refusal::Unavailable(format!("the sandbox of {} changed while it was listed", self.task));
        Ok(codec::fixed::decode(&bytes).map_err(garbled)?)
    }

    /// Attaches to the task or to a new guest, and gives how much input that has had.
    async fn attach(&self, link: &Link, guest: Option<Guest>) -> Result<(u64, Control), LinkError> {
        match link.begin(&Request::Attach(self.agent, Attach { task: self.task, guest })).await? {
            (Reply::Attached(offset), stream) => Ok((offset, stream)),
            _ => Err(wrong_reply()),
        }
    }
}
