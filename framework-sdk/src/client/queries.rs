//! The requests that change nothing.

use bytes::Bytes;
use tender_net::Pieces;
use tender_protocol::messages::autoscale::AutoscaleView;
use tender_protocol::messages::request::{Lookup, MastersRequest, Read, Request, TaskFilter};
use tender_protocol::messages::views::{
    AddressView, AgentView, FrameworkDetail, FrameworkView, MasterView, Page, PolicyView, PoolView,
    ReservationView, TaskDetail, TaskView, TokenView,
};
use tender_sys::login_name;

use super::Client;
use crate::{AgentId, Error, FrameworkId, Name, TaskId, Volume, Waiting};

/// A log or a file as it arrives from an agent.
pub struct Transfer(Pieces);

impl Client {
    /// Lists the agents.
    pub async fn agents(&self) -> Result<Vec<AgentView>, Error> {
        Page::all(async |after| request!(self, Request::Agents { after } => Agents)).await
    }

    /// Lists the live frameworks, and if asked those that have ended lately.
    pub async fn frameworks(&self, ended_too: bool) -> Result<Vec<FrameworkView>, Error> {
        Page::all(async |after| request!(self, Request::Frameworks { after, ended_too } => Frameworks)).await
    }

    /// Lists the tasks that pass the filter.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskView>, Error> {
        Page::all(async |after| request!(self, Request::Tasks { after, filter: filter.clone() } => Tasks))
            .await
    }

    /// Lists the pools that are declared or in use, by path.
    pub async fn pools(&self) -> Result<Vec<PoolView>, Error> {
        Page::all(async |after| request!(self, Request::Pools { after } => Pools)).await
    }

    /// Lists where a framework's healthy tasks are.
    pub async fn addresses(&self, framework: FrameworkId) -> Result<Vec<AddressView>, Error> {
        Page::all(async |after| request!(self, Request::Addresses { after, framework } => Addresses)).await
    }

    /// Lists the reservations.
    pub async fn reservations(&self) -> Result<Vec<ReservationView>, Error> {
        Page::all(async |after| request!(self, Request::Reservations { after } => Reservations)).await
    }

    /// Lists the reservations on one agent.
    pub async fn reservations_on(&self, agent: AgentId) -> Result<Vec<ReservationView>, Error> {
        let after = agent.0.checked_sub(1).map(AgentId);
        let page = request!(self, Request::Reservations { after } => Reservations)?;
        Ok(page.rows.into_iter().filter(|reservation| reservation.agent == agent).collect())
    }

    /// Lists the volumes, each with the task that is using it.
    pub async fn volumes(&self) -> Result<Vec<(Volume, Option<TaskId>)>, Error> {
        Page::all(async |after| request!(self, Request::Volumes { after } => Volumes)).await
    }

    /// Lists the tokens, without their secrets.
    pub async fn tokens(&self) -> Result<Vec<TokenView>, Error> {
        Page::all(async |after| request!(self, Request::Tokens { after } => Tokens)).await
    }

    /// Lists the masters.
    pub async fn masters(&self) -> Result<Vec<MasterView>, Error> {
        request!(self, Request::Masters(MastersRequest::List) => Masters)
    }

    /// Gives the policy in force.
    pub async fn policy(&self) -> Result<PolicyView, Error> {
        request!(self, Request::Policy => Policy)
    }

    /// Gives the autoscaler's workers and decisions.
    pub async fn autoscale(&self) -> Result<Box<AutoscaleView>, Error> {
        request!(self, Request::Autoscale => Autoscale)
    }

    /// Finds an agent by its name or id.
    pub async fn find_agent(&self, name: Name) -> Result<Box<AgentView>, Error> {
        request!(self, Request::FindAgent(name) => Agent)
    }

    /// Finds a framework to act on, by its name or id. A user's name never means another user's framework.
    pub async fn find_framework(&self, name: Name) -> Result<FrameworkId, Error> {
        request!(self, Request::FindFramework(name, lookup(false)) => Framework)
    }

    /// Finds a framework to look at, which may be another user's.
    pub async fn find_any_framework(&self, name: Name) -> Result<FrameworkId, Error> {
        request!(self, Request::FindFramework(name, lookup(true)) => Framework)
    }

    /// Finds a framework to look at, and prefers a service to others of its name.
    pub async fn find_service(&self, name: Name) -> Result<FrameworkId, Error> {
        request!(self, Request::FindService(name, lookup(true)) => Framework)
    }

    /// Gives a task with its history.
    pub async fn inspect(&self, task: TaskId) -> Result<Box<TaskDetail>, Error> {
        request!(self, Request::Inspect(task) => Task)
    }

    /// Gives a framework with the runs of its driver.
    pub async fn inspect_framework(&self, id: FrameworkId) -> Result<Box<FrameworkDetail>, Error> {
        request!(self, Request::InspectFramework(id) => FrameworkDetail)
    }

    /// Says why a framework waits, if it does.
    pub async fn why(&self, id: FrameworkId) -> Result<Option<Waiting>, Error> {
        request!(self, Request::Why(id) => Why)
    }

    /// Starts to read a log or a file of a task on this agent.
    pub async fn read(&self, agent: AgentId, read: Read) -> Result<Transfer, Error> {
        self.link.read(agent, read).await.map(Transfer).map_err(Error::from_link)
    }

    /// Makes a link that opens the dashboard, and signs in whoever has it with this client's rights.
    pub async fn dashboard_link(&self) -> Result<String, Error> {
        Ok(request!(self, Request::SignIn(self.access.token().clone()) => Link)?.0)
    }
}

impl Transfer {
    /// Gives how many bytes are missing before the next piece, and that piece, which at the end of a log may be empty.
    pub async fn next(&mut self) -> Result<Option<(u64, Bytes)>, Error> {
        self.0.next().await.map_err(Error::from_link)
    }

    /// The offset from which another read would go on.
    pub fn offset(&self) -> u64 {
        self.0.offset()
    }
}

fn lookup(is_for_listing: bool) -> Lookup {
    Lookup { login: Some(login_name()), is_for_listing }
}
