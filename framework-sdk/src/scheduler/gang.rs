//! Tasks that start together or not at all.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tender_protocol::messages::scheduler::Offer;
use tender_protocol::{Filter, GangTimeout};

use super::connection::Shared;
use super::core::GangTerms;
use crate::{AgentId, Attributes, Demand, DemandId, OfferId, Resources, Task, TaskId};

/// Demands that are offered all at once or not at all, for [`Scheduler::declare_gang`](crate::Scheduler::declare_gang).
///
/// ```
/// # use std::time::Duration;
/// # use tender_sdk::{Demand, Gang};
/// let gang = Gang::new(Demand::new(1, "cpus:2".parse()?))
///     .and(Demand::new(8, "cpus:4;gpus:1".parse()?))
///     .same("rack")
///     .timeout(Duration::from_secs(900));
/// # Ok::<(), tender_sdk::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gang {
    pub(super) demands: Vec<Demand>,
    pub(super) timeout: Option<GangTimeout>,
    pub(super) same: Option<String>,
    pub(super) one_per_agent: bool,
}

impl Gang {
    /// A gang of these members. With no timeout, it waits for as long as it takes.
    pub fn new(members: Demand) -> Self {
        Gang { demands: vec![members], timeout: None, same: None, one_per_agent: false }
    }

    /// Adds members of another shape.
    pub fn and(mut self, members: Demand) -> Self {
        self.demands.push(members);
        self
    }

    /// Keeps the members on agents that have the same value of this attribute, such as `rack`. Of the values that have
    /// room, the one with the least is taken. With `name`, all are on one agent.
    pub fn same(mut self, attribute: impl Into<String>) -> Self {
        self.same = Some(attribute.into());
        self
    }

    /// Puts no two members on one agent.
    pub fn one_per_agent(mut self) -> Self {
        self.one_per_agent = true;
        self
    }

    /// Makes the gang [fail](crate::Event::GangFailed) this long after a part of it first fitted.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(GangTimeout::Hard(timeout));
        self
    }

    /// Like [`Gang::timeout`], but its demands then [become ordinary ones](crate::Event::GangDissolved).
    pub fn soft_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(GangTimeout::Soft(timeout));
        self
    }
}

/// Resources for every member of a gang. Dropping it declines it, and the gang waits on.
pub struct GangOffer {
    terms: GangTerms,
    filter: Filter,
    shared: Arc<Shared>,
}

/// The place of one member of a gang.
#[derive(Debug, PartialEq)]
pub struct Member {
    pub(super) demand: DemandId,
    pub(super) offer: Arc<Offer>,
    pub(super) resources: Resources,
}

impl GangOffer {
    pub(super) fn new(terms: GangTerms, shared: Arc<Shared>) -> Self {
        GangOffer { terms, filter: Filter::Brief, shared }
    }

    /// The id that [`Event::Rescinded`](crate::Event::Rescinded) would name.
    pub fn id(&self) -> OfferId {
        self.terms.offers[0]
    }

    /// The gang's first demand.
    pub fn gang(&self) -> DemandId {
        self.terms.gang
    }

    /// The members' places, in the order of the gang's demands.
    pub fn members(&self) -> &[Member] {
        &self.terms.members
    }

    /// Launches the task that `task_for` gives for each member and its index, and returns their ids in order.
    ///
    /// If the master can launch only some, it launches none. Either way each gets a terminal status, and the
    /// gang's demands are gone: to run it again, declare it again.
    pub fn accept(self, mut task_for: impl FnMut(usize, &Member) -> Task) -> Vec<TaskId> {
        let tasks =
            self.members().iter().enumerate().map(|(index, member)| task_for(index, member)).collect();
        let now = self.shared.now();
        self.shared.with_core(|core| core.accept_gang(&self.terms, tasks, now))
    }

    /// Gives the offer back. Its agents are not offered for the gang again for this long.
    pub fn decline_for(mut self, duration: Duration) {
        self.filter = Filter::For(duration);
    }
}

impl Drop for GangOffer {
    fn drop(&mut self) {
        self.shared.with_core(|core| {
            for &offer in &self.terms.offers {
                core.decline(offer, self.filter);
            }
        });
    }
}

impl fmt::Debug for GangOffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self.members().iter().map(|member| (member.agent_name(), member.resources()));
        f.debug_list().entries(members).finish()
    }
}

impl Member {
    /// The demand that this member belongs to.
    pub fn demand(&self) -> DemandId {
        self.demand
    }

    /// The agent's id.
    pub fn agent(&self) -> AgentId {
        self.offer.epoch.agent
    }

    /// The agent's name.
    pub fn agent_name(&self) -> &str {
        self.offer.agent_name.as_str()
    }

    /// How other machines reach the agent's.
    pub fn host(&self) -> &str {
        self.offer.host.as_str()
    }

    /// The agent's attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.offer.attributes
    }

    /// What its task gets by default. The ports are named, so its peers can be told of them.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }
}
