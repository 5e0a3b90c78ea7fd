//! The operator commands' connection to the master.

use std::time::Duration;

use anyhow::Result;
use tender_net::{Access, Control, Link, LinkError, Seeker};
use tender_protocol::messages::Role;
use tender_protocol::messages::request::{Lookup, Reply, Request, wrong_reply};
use tender_protocol::messages::views::{AgentView, FrameworkDetail, TaskDetail};
use tender_protocol::{FrameworkId, Name, TaskId, Term};
use tender_sys::{Backoff, login_name};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Makes a request, and gives the content of the reply if it is of the named variant.
macro_rules! ask {
    ($client:expr, $request:expr => $variant:ident) => {
        tender_protocol::content!($client.link.request(&$request).await? => $variant, anyhow::Error)
    };
}
pub(crate) use ask;

/// Whether trying again may help.
pub(crate) fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &LinkError| !error.is_final())
}

pub(crate) fn lookup(is_for_listing: bool) -> Lookup {
    Lookup { login: Some(login_name()), is_for_listing }
}

pub(crate) struct Client {
    pub(crate) access: Access,
    pub(crate) link: Link,
    pub(crate) seeker: Seeker,
    /// The connection lasts as long as its first stream.
    _control: Control,
}

impl Client {
    pub(crate) async fn connect(access: Access) -> Result<Self> {
        let mut seeker = Seeker::start(access.clone(), Role::Client, Term::default());
        let (link, control) = seeker.leader().await?;
        Ok(Client { access, link, seeker, _control: control })
    }

    pub(crate) async fn hang_up(self) {
        self.link.hang_up().await;
    }

    pub(crate) async fn order(&self, request: Request) -> Result<()> {
        if self.link.request(&request).await? == Reply::Done { Ok(()) } else { Err(wrong_reply()) }
    }

    pub(crate) async fn find_framework(&self, name: Name) -> Result<FrameworkId> {
        ask!(self, Request::FindFramework(name, lookup(false)) => Framework)
    }

    pub(crate) async fn find_agent(&self, name: Name) -> Result<Box<AgentView>> {
        ask!(self, Request::FindAgent(name) => Agent)
    }

    pub(crate) async fn inspect(&self, task: TaskId) -> Result<Box<TaskDetail>> {
        ask!(self, Request::Inspect(task) => Task)
    }

    pub(crate) async fn inspect_framework(&self, id: FrameworkId) -> Result<Box<FrameworkDetail>> {
        ask!(self, Request::InspectFramework(id) => FrameworkDetail)
    }

    /// Looks at the framework until it meets the condition, however long the masters are away meanwhile.
    pub(crate) async fn watch(
        &mut self,
        id: FrameworkId,
        mut is_met: impl FnMut(&FrameworkDetail) -> bool,
    ) -> Result<Box<FrameworkDetail>> {
        let mut pause = LONGEST_PAUSE / 32;
        loop {
            match self.inspect_framework(id).await {
                Ok(detail) if is_met(&detail) => return Ok(detail),
                Ok(_) => tokio::time::sleep(pause).await,
                Err(error) if is_passing(&error) => self.reconnect().await?,
                Err(error) => return Err(error),
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        let mut backoff = Backoff::default();
        self.link.close();
        loop {
            backoff.wait().await;
            match self.seeker.leader().await {
                Ok(found) => {
                    (self.link, self._control) = found;
                    return Ok(());
                }
                Err(error) if error.is_final() => return Err(error.into()),
                Err(_) => {}
            }
        }
    }

    pub(crate) async fn kill(&self, target: Name) -> Result<()> {
        match target.as_str().parse() {
            Ok(task) => self.order(Request::KillTask(task)).await,
            Err(_) => self.order(Request::KillFramework(self.find_framework(target).await?)).await,
        }
    }
}
