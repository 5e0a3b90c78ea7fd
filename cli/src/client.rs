//! The operator commands' connection to the master.

use anyhow::{Result, anyhow};
use tender_protocol::io::{Access, Control, Link, Seeker};
use tender_protocol::messages::Role;
use tender_protocol::messages::request::{Reply, Request};
use tender_protocol::messages::views::{AgentView, Page, TaskDetail};
use tender_protocol::{FrameworkId, Name, TaskId, Term};

/// Makes a request, and gives the content of the reply if it is of the named variant.
macro_rules! ask {
    ($client:expr, $request:expr => $variant:ident) => {
        match $client.link.request(&$request).await? {
            tender_protocol::messages::request::Reply::$variant(content) => anyhow::Ok(content),
            _ => Err($crate::client::wrong_reply()),
        }
    };
}
pub(crate) use ask;

pub(crate) fn wrong_reply() -> anyhow::Error {
    anyhow!("the master gave the wrong kind of reply")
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
        ask!(self, Request::FindFramework(name) => Framework)
    }

    pub(crate) async fn find_agent(&self, name: Name) -> Result<Box<AgentView>> {
        ask!(self, Request::FindAgent(name) => Agent)
    }

    pub(crate) async fn inspect(&self, task: TaskId) -> Result<Box<TaskDetail>> {
        ask!(self, Request::Inspect(task) => Task)
    }

    pub(crate) async fn kill(&self, target: Name) -> Result<()> {
        match target.as_str().parse() {
            Ok(task) => self.order(Request::KillTask(task)).await,
            Err(_) => self.order(Request::KillFramework(self.find_framework(target).await?)).await,
        }
    }
}

/// The rows of every page of a listing.
pub(crate) async fn all_pages<Row, Id>(
    page_after: impl AsyncFn(Option<Id>) -> Result<Page<Row, Id>>,
) -> Result<Vec<Row>> {
    let mut all = page_after(None).await?;
    while let Some(after) = all.next.take() {
        let mut page = page_after(Some(after)).await?;
        all.rows.append(&mut page.rows);
        all.next = page.next;
    }
    Ok(all.rows)
}
