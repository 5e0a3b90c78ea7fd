//! Finding an agent for one task: the first in the placement's order, or the best of the first few.

use smallvec::SmallVec;
use tender_protocol::{AgentId, DemandId, FrameworkId, Resources};

use super::Allocator;
use crate::account::Account;
use crate::framework::DeclaredDemand;
use crate::index::{AgentIndex, Step};
use crate::policy::Room;
use crate::shapes::{Requirements, Shape, ShapeId};

/// How many ranks are weighed for one task. A bound keeps the cost of a decision from growing with the cluster.
const RANKS_WEIGHED: usize = 16;
/// How many agents that do not suit are passed for the sake of weighing more, once one does.
const MOST_PASSED: usize = 32;

impl Allocator {
    /// Where the framework's next task of this kind should go, and what it would hold there.
    pub(super) fn agent_for(
        &self,
        id: FrameworkId,
        demand: Option<DemandId>,
        declared: &DeclaredDemand,
    ) -> Option<(AgentId, Resources)> {
        let shape = self.shapes.get(declared.shape);
        let requirements = &shape.requirements;
        let suitable = |agent| {
            let account = self.account_if_fits(agent, requirements)?;
            self.may_offer((id, demand, agent), requirements, account).then_some(account)
        };
        let best = || {
            self.indexes_for(requirements.scope.as_ref())
                .find_map(|index| self.best_in(index, shape, suitable))
        };
        let agent = self.preferred(declared).find(|&agent| suitable(agent).is_some()).or_else(best)?;
        Some((agent, self.request(id, requirements, self.ledger.account(agent)?)?.into_owned()))
    }

    pub(super) fn preferred(&self, declared: &DeclaredDemand) -> impl Iterator<Item = AgentId> {
        declared.preferred.iter().filter_map(|name| self.agents_by_name.get(name).copied())
    }

    /// Of the first suitable agents in the index, the one on which a task takes the least worth.
    fn best_in<'a>(
        &self,
        index: &AgentIndex,
        shape: &Shape,
        suitable: impl Fn(AgentId) -> Option<&'a Account>,
    ) -> Option<AgentId> {
        let (mut best, mut weighed, mut passed) = (None::<(AgentId, u64)>, 0, 0);
        self.walk(index, shape, |agent| {
            let Some(account) = suitable(agent) else {
                passed += usize::from(best.is_some());
                return if passed < MOST_PASSED { Step::NextAgent } else { Step::Stop };
            };
            let Some(loss) = shape.requirements.task.as_ref().and_then(|task| self.loss(account, task))
            else {
                best.get_or_insert((agent, 0));
                return Step::Stop;
            };
            if best.is_none_or(|(_, least)| loss < least) {
                best = Some((agent, loss));
            }
            weighed += 1;
            if loss == 0 || weighed == RANKS_WEIGHED { Step::Stop } else { Step::NextRank }
        });
        best.map(|(agent, _)| agent)
    }

    /// How much of an agent's worth a task would take, if the placement gives it any.
    fn loss(&self, account: &Account, task: &Resources) -> Option<u64> {
        let worth =
            |free: &Resources| self.policy.placement.worth(&Room::new(&account.spec.total, free), &self.mix);
        let before = worth(&account.free)?;
        let mut left = account.free.clone();
        left.take(task)?;
        Some(before.saturating_sub(worth(&left)?))
    }

    /// Visits, in the index's order, the agents on which the shape might fit.
    pub(super) fn walk(&self, index: &AgentIndex, shape: &Shape, mut visit: impl FnMut(AgentId) -> Step) {
        let holder = shape.requirements.volumes().next().map(|volume| self.ledger.agent_with(volume));
        let Some(few) = holder.as_ref().map(Option::as_slice).or(shape.candidates.as_deref()) else {
            return shape.requirements.walk(index, visit);
        };
        let mut ranked: SmallVec<[_; 16]> =
            few.iter().filter_map(|&agent| Some((index.rank(agent)?, agent))).collect();
        ranked.sort_unstable();
        let mut passed = None;
        for (rank, agent) in ranked {
            match if passed == Some(rank) { Step::NextAgent } else { visit(agent) } {
                Step::NextAgent => {}
                Step::NextRank => passed = Some(rank),
                Step::Stop => break,
            }
        }
    }

    /// Whether the shape fits now on some agent that is `allowed`.
    pub(super) fn has_agent(&self, shape: &Shape, allowed: impl Fn(AgentId, &Account) -> bool) -> bool {
        let mut is_found = false;
        self.indexes_for(shape.requirements.scope.as_ref()).any(|index| {
            self.walk(index, shape, |agent| {
                is_found = self
                    .account_if_fits(agent, &shape.requirements)
                    .is_some_and(|account| allowed(agent, account));
                if is_found { Step::Stop } else { Step::NextAgent }
            });
            is_found
        })
    }

    /// Whether some agent that serves the framework's user has capacity for the shape now.
    pub(super) fn has_agent_for(&self, id: FrameworkId, shape: ShapeId) -> bool {
        let user = &self.frameworks[&id].spec.user;
        self.has_agent(self.shapes.get(shape), |_, account| account.spec.serves(user))
    }

    /// The agent's account, if the agent can be offered and has capacity for the requirements.
    pub(super) fn account_if_fits(&self, agent: AgentId, requirements: &Requirements) -> Option<&Account> {
        self.index.rank(agent).and(self.ledger.account(agent)).filter(|account| requirements.fits(account))
    }
}
