//! An offer as the author holds it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tender_protocol::{Filter, limits};

use super::connection::Shared;
use super::core::Terms;
use crate::{AgentId, Attributes, DemandId, OfferId, Resources, Task, TaskId};

/// Resources on one agent that are set aside for this framework.
///
/// Using it consumes it, and dropping it declines it. Answer soon: it counts against the framework's share,
/// and a framework that lets offers expire gets none for a while.
pub struct Offer {
    terms: Box<Terms>,
    filter: Filter,
    shared: Arc<Shared>,
}

impl Offer {
    pub(super) fn new(terms: Box<Terms>, shared: Arc<Shared>) -> Self {
        Offer { terms, filter: Filter::Brief, shared }
    }

    /// The id that [`Event::Rescinded`](crate::Event::Rescinded) would name.
    pub fn id(&self) -> OfferId {
        self.terms.first.id
    }

    /// The agent's id.
    pub fn agent(&self) -> AgentId {
        self.terms.first.epoch.agent
    }

    /// The agent's name.
    pub fn agent_name(&self) -> &str {
        self.terms.first.agent_name.as_str()
    }

    /// How other machines reach the agent's.
    pub fn host(&self) -> &str {
        self.terms.first.host.as_str()
    }

    /// The agent's attributes.
    pub fn attributes(&self) -> &Attributes {
        &self.terms.first.attributes
    }

    /// All that the offer holds.
    pub fn resources(&self) -> &Resources {
        &self.terms.first.resources
    }

    /// The demand that the offer was cut for; nothing for an open framework.
    pub fn demand(&self) -> Option<DemandId> {
        self.terms.first.cut.map(|cut| cut.demand)
    }

    /// How many of the demanded tasks to launch in it; zero for an open framework.
    pub fn tasks(&self) -> usize {
        let cuts = self.terms.parts.iter().filter_map(|(_, cut)| *cut);
        cuts.filter(|cut| Some(cut.demand) == self.demand()).map(|cut| cut.tasks as usize).sum()
    }

    /// Adds another offer of the same agent to this one, so that a task can use both. Any other comes back.
    ///
    /// The result is still for this offer's demand.
    pub fn merge(&mut self, mut other: Offer) -> Result<(), Offer> {
        let is_compatible =
            Arc::ptr_eq(&self.shared, &other.shared) && self.terms.first.epoch == other.terms.first.epoch;
        if !is_compatible || self.terms.parts.len() + other.terms.parts.len() > limits::TASKS_PER_CALL {
            return Err(other);
        }
        self.terms.first.resources += other.resources();
        self.terms.parts.append(&mut other.terms.parts);
        Ok(())
    }

    /// Launches the tasks, declines what they leave, and returns their ids in order.
    ///
    /// Each task lowers the offer's demand by one, and ends in exactly one terminal status. One that is
    /// invalid or does not fit gets a status that says why, and the others still start.
    pub fn accept(mut self, tasks: impl IntoIterator<Item = Task>) -> Vec<TaskId> {
        // The iterator is the author's code, and must not run under the lock.
        let (tasks, now) = (tasks.into_iter().collect(), self.shared.now());
        let ids = self.shared.with_core(|core| core.accept(&self.terms, tasks, self.filter, now));
        self.terms.parts.clear();
        ids
    }

    /// Gives the offer back. The same is not offered again for a second, or until the demand rises.
    pub fn decline(self) {}

    /// Gives the offer back. The same is not offered again for this long, or until
    /// [`Scheduler::revive`](crate::Scheduler::revive).
    pub fn decline_for(self, duration: Duration) {
        drop(self.filter_for(duration));
    }

    /// Makes what [`Offer::accept`] leaves be declined as by [`Offer::decline_for`].
    #[must_use]
    pub fn filter_for(mut self, duration: Duration) -> Self {
        self.filter = Filter::For(duration);
        self
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        for &(id, _) in &self.terms.parts {
            self.shared.with_core(|core| core.decline(id, self.filter));
        }
    }
}

impl fmt::Debug for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer")
            .field("agent", &self.agent_name())
            .field("resources", self.resources())
            .finish()
    }
}
