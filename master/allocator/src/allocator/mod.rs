//! The [`Allocator`]: its state, and the accounting of tasks. Each of its other jobs has a file.
//!
//! - Changes come in through `agents`, `demand`, `gangs` and `answers`.
//! - `pass` makes offers to the frameworks that `admission` and `enrolment` have put in the order.
//! - `search` finds an agent for a task, and `vacancies` and `packing` those for a gang.
//! - `holds` and `preemption` set capacity aside for those who cannot be served, and `surplus` asks for it back.
//!   `backfill` lends what is held.
//! - `query`, `explain`, `contention`, `pools` and `forecast` answer questions.

mod admission;
mod agents;
mod answers;
mod audit;
mod backfill;
mod contention;
mod demand;
mod enrolment;
mod explain;
mod forecast;
mod gangs;
mod held_capacity;
mod held_for_others;
mod holds;
mod packing;
mod pass;
mod pools;
mod preemption;
mod query;
mod relocation;
mod search;
mod surplus;
mod units;
mod vacancies;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{
    AgentId, DemandId, FrameworkId, Name, OfferId, PoolPath, Quantities, Resources, TaskId, Term, Time,
};

use crate::IdMap;
use crate::amounts::{minus, sum};
use crate::filters::Filters;
use crate::framework::Framework;
use crate::index::AgentIndex;
use crate::ledger::{Ledger, Offer, Shortfall};
use crate::pace::{Pace, ScanThrottle};
use crate::policy::{Mix, Policy};
use crate::shapes::{Requirements, Shapes};
use crate::tree::{Limiter, PastUse, Tree};
use admission::Admission;
use holds::Holds;
use pools::KnownShares;
use preemption::Preemptions;
use surplus::Reviews;

pub use agents::Availability;
pub use answers::StaleOffer;
pub use demand::DemandChange;
pub use forecast::{Fleet, Forecast, Removability, WorkerGroup};
pub use gangs::GangEnd;
pub use pools::PoolReport;
pub use preemption::{Preemption, TaskGroup};
pub use query::{FrameworkReport, Query};
pub use surplus::Surplus;

/// Keeps the ledger of a cluster and makes its offers.
///
/// Tell it of changes in any order. After those, and at [`Allocator::next_deadline`], call [`Allocator::advance`].
/// Questions go through [`Allocator::query`].
/// Calls that name an unknown framework or demand do nothing.
pub struct Allocator {
    policy: Policy,
    offer_timeout: Duration,
    next_offer: OfferId,
    ledger: Ledger,
    tree: Tree,
    frameworks: IdMap<FrameworkId, Framework>,
    admission: Admission,
    shapes: Shapes,
    mix: Mix,
    filters: Filters,
    /// The frameworks that take offers and have declared more than they were offered.
    unsatisfied: BTreeSet<FrameworkId>,
    /// The frameworks that a limit holds back, by where a change could lift it.
    limited: BTreeMap<Limiter, BTreeSet<FrameworkId>>,
    /// The frameworks at a limit that could not be served without it either, until agents or the policy change.
    unschedulable: BTreeSet<FrameworkId>,
    back_offs: BTreeSet<(Time, FrameworkId)>,
    /// When a framework will have waited long enough for capacity to be held, or counts as waiting again.
    alarms: BTreeSet<(Time, FrameworkId)>,
    gang_deadlines: BTreeSet<(Time, FrameworkId, DemandId)>,
    /// Offers that ended along with another of their gang, or with their agent's account, and have yet to be rescinded.
    orphaned: Vec<Offer>,
    /// The agents that can be offered, with the capacity that is reserved for nobody.
    index: AgentIndex,
    /// For each pool with reservations, the agents in `index` that have some, with the capacity that the pool sees.
    reserved: BTreeMap<PoolPath, AgentIndex>,
    agents_by_name: BTreeMap<Name, AgentId>,
    /// Why each of these agents cannot start tasks. They are not in the index.
    faults: BTreeMap<AgentId, String>,
    /// The version of the set of agents, which rises when one enters or leaves the index.
    agents_version: u64,
    /// The agents in the ledger, by the version at which each entered the index.
    arrivals: BTreeMap<u64, AgentId>,
    /// The agents that have gained capacity, of which the waiting frameworks have yet to hear.
    grown: BTreeSet<AgentId>,
    /// The agents that have gained capacity in the present pass, at whose end open frameworks may be asked again.
    in_round: BTreeSet<AgentId>,

    /// Agents that may have tasks have yet to report, so the ledger may be short.
    is_recovering: bool,
    /// When to go on, if there is work left for another pass.
    resumes: Option<Time>,
    scan_throttle: ScanThrottle,
    /// Counts changes in holdings, demand, agents and policy.
    changes: u64,
    known_shares: KnownShares,
    holds: Holds,
    /// When held capacity is next lent.
    backfill_pace: Pace,
    preemptions: Preemptions,
    reviews: Reviews,
}

/// What the frameworks are to be told after [`Allocator::advance`], in the order of these fields.
#[must_use]
pub struct Decisions {
    /// The gangs whose time is up.
    pub ended_gangs: Vec<(FrameworkId, DemandId, GangEnd)>,
    /// The offers to rescind.
    pub expired: Vec<Offer>,
    /// The new offers. Those for one gang come in a row.
    pub offers: Vec<Offer>,
    /// The steps that take capacity back for starved pools.
    pub preemptions: Vec<Preemption>,
    /// Who should give back what. A framework that no longer has a surplus is given an empty one, once.
    pub surpluses: BTreeMap<FrameworkId, Surplus>,
}

impl Allocator {
    /// An empty cluster, whose offers carry `term` and expire after `offer_timeout`.
    pub fn new(policy: Policy, term: Term, offer_timeout: Duration) -> Self {
        let mut ledger = Ledger::default();
        ledger.set_gpu_sharing(policy.gpu_sharing);
        Allocator {
            tree: Tree::new(policy.rules.clone()),
            policy,
            offer_timeout,
            next_offer: OfferId { term, number: 0 },
            ledger,
            frameworks: IdMap::default(),
            admission: Admission::default(),
            shapes: Shapes::default(),
            mix: Mix::default(),
            filters: Filters::default(),
            unsatisfied: BTreeSet::new(),
            limited: BTreeMap::new(),
            unschedulable: BTreeSet::new(),
            back_offs: BTreeSet::new(),
            alarms: BTreeSet::new(),
            gang_deadlines: BTreeSet::new(),
            orphaned: Vec::new(),
            index: AgentIndex::default(),
            reserved: BTreeMap::new(),
            faults: BTreeMap::new(),
            agents_by_name: BTreeMap::new(),
            agents_version: 0,
            arrivals: BTreeMap::new(),
            grown: BTreeSet::new(),
            in_round: BTreeSet::new(),

            resumes: None,
            scan_throttle: ScanThrottle::default(),
            is_recovering: false,
            changes: 1,
            known_shares: KnownShares::default(),
            holds: Holds::default(),
            backfill_pace: Pace::default(),
            preemptions: Preemptions::default(),
            reviews: Reviews::default(),
        }
    }

    /// Does what is due, and offers what is free. `groups_on` gives the live tasks that have a part on an agent.
    pub fn advance(&mut self, groups_on: &dyn Fn(AgentId) -> Vec<TaskGroup>, now: Time) -> Decisions {
        // Each step works on what those before it have left.
        let ended_gangs = self.expire_gangs(now);
        let expired = self.expire(now);
        let offers = self.allocate(now);
        let preemptions = self.preempt(groups_on, now);
        Decisions { ended_gangs, expired, offers, preemptions, surpluses: self.review_shares(now) }
    }

    /// Lends the allocator to a caller that only has questions.
    pub fn query(&mut self) -> Query<'_> {
        Query(self)
    }

    /// Replaces the policy. Tasks and offers stay, even where they are beyond a new limit.
    pub fn set_policy(&mut self, policy: Policy) {
        self.drop_held(|_| true);
        self.tree.set_rules(policy.rules.clone());
        if std::mem::replace(&mut self.policy, policy).gpu_sharing != self.policy.gpu_sharing {
            self.follow_gpu_sharing();
        }
        self.preemptions.note_change();
        self.admission.is_stale = true;
        self.known_shares = KnownShares::default();
        self.changes += 1;
        for agent in self.arrivals.values().copied().collect::<Vec<_>>() {
            self.reindex(agent);
        }
        self.wake_all_limited();
    }

    fn follow_gpu_sharing(&mut self) {
        self.ledger.set_gpu_sharing(self.policy.gpu_sharing);
        for id in Vec::from_iter(self.frameworks.keys().copied()) {
            let tenant = self.ledger.tenant(id);
            self.revise_requirements(id, |_, requirements| {
                let task = requirements.task.clone().filter(Resources::has_gpu_parts)?;
                Some(Requirements { task: Some(task.for_tenant(&tenant)), ..requirements.clone() })
            });
        }
    }

    /// Makes the maximums that are percentages be of the cluster as large as it can grow. Of the cluster as it is,
    /// they would fall whenever it shrank, and a full cluster would seem to be held back by them.
    pub fn set_potential(&mut self, potential: Quantities) {
        if self.tree.set_potential(potential) {
            self.changes += 1;
            self.wake_all_limited();
        }
    }

    /// Takes up the past use that an earlier leader has measured.
    pub fn resume_past_use(&mut self, past: &PastUse) {
        self.tree.resume_past_use(past);
    }

    /// A counter that rises with every change in holdings, demand, agents or policy.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Says whether a new leader is waiting for agents. Meanwhile nothing is preempted, and nobody is let in under a
    /// `max_running`.
    pub fn set_recovering(&mut self, is_recovering: bool) {
        self.is_recovering = is_recovering;
        self.admission.is_stale = true;
        self.changes += 1;
    }

    /// Accounts for resources that are in use on an agent that has an account.
    fn charge(
        &mut self,
        id: FrameworkId,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<(), Box<Shortfall>> {
        if resources.is_empty() {
            return Ok(());
        }
        self.ledger.charge(id, agent, resources)?;
        if let Some(node) = self.frameworks.get(&id).map(|framework| framework.node) {
            self.tree.add_held(node, resources.quantities());
            self.wake_limited(node, 1);
            // A new leader learns only from its tasks that a framework was let in.
            self.admit(id);
        }
        self.changes += 1;
        self.reindex(agent);
        Ok(())
    }

    /// Has a part of what a task uses not count against its pool's reservations. Only Mesos's tasks have such a part.
    pub fn exempt(&mut self, framework: FrameworkId, agent: AgentId, part: &Quantities) {
        self.update_exempt(framework, agent, |exempt| *exempt += part);
    }

    fn update_exempt(&mut self, framework: FrameworkId, agent: AgentId, update: impl Fn(&mut Quantities)) {
        if self.ledger.account(agent).is_some() {
            self.ledger.update_exempt(framework, agent, update);
            self.changes += 1;
            self.reindex(agent);
        }
    }

    /// Frees what an ended task used, with the part of that which was [exempt](Allocator::exempt).
    ///
    /// # Panics
    /// If that is not what [`Allocator::accept`] or [`Allocator::add_agent`] accounted for.
    pub fn release(
        &mut self,
        task: TaskId,
        agent: AgentId,
        resources: &Resources,
        exempt: Option<&Quantities>,
    ) {
        let framework = task.framework;
        self.preemptions.forget_task(task);
        if let Some(part) = exempt {
            self.update_exempt(framework, agent, |sum| *sum -= part);
        }
        if !resources.is_empty() {
            self.ledger.refund(task, agent, resources);
            self.subtract_held(framework, resources.quantities());
            self.reindex(agent);
            self.grown.insert(agent);
        }
    }

    /// What a framework's tasks use.
    pub(crate) fn used_by(&self, id: FrameworkId) -> Quantities {
        let Some(framework) = self.frameworks.get(&id) else { return Quantities::default() };
        let offered = sum(self.ledger.offers_to(id).map(|offer| offer.resources.quantities()));
        minus(self.tree.held(framework.node), &offered)
    }

    /// When there is next something to do without any change.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.resumes,
            (!self.orphaned.is_empty()).then_some(Time(0)),
            self.ledger.offers().next().map(|oldest| oldest.expires),
            self.filters.next_deadline(),
            self.back_offs.first().map(|&(until, _)| until),
            self.alarms.first().map(|&(at, _)| at),
            self.gang_deadlines.first().map(|&(at, ..)| at),
            self.holds.deadline(self.changes),
            // These wait for a pass to come to its end.
            self.backfill_deadline().filter(|_| self.resumes.is_none()),
            self.preemption_deadline().filter(|_| self.resumes.is_none()),
            self.review_deadline().filter(|_| self.resumes.is_none()),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn subtract_held(&mut self, id: FrameworkId, amounts: &Quantities) {
        self.changes += 1;
        if let Some(node) = self.frameworks.get(&id).map(|framework| framework.node) {
            self.tree.subtract(node, amounts);
            self.wake_limited(node, usize::MAX);
            self.forget_if_gone(id);
        }
    }
}
