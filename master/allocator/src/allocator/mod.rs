//! The allocator's state, and the agents and tasks in it. Its other jobs have a file each.

mod answers;
mod audit;
mod demand;
mod explain;
mod pass;
mod surplus;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, FrameworkId, Name, OfferId, Quantities, Resources, Term, Time};

use crate::filters::Filters;
use crate::framework::Framework;
use crate::index::AgentIndex;
use crate::ledger::{AgentSpec, Ledger, Offer, Shortfall};
use crate::policy::{Policy, Room};
use crate::shapes::Shapes;
use crate::tree::Tree;
use surplus::Reviews;

pub use answers::StaleOffer;
pub use surplus::Surplus;

/// Keeps the books of a cluster and makes its offers.
///
/// After any changes, and at [`Allocator::next_deadline`], call [`Allocator::expire`],
/// [`Allocator::allocate`] and [`Allocator::review_shares`]. Calls that name an unknown framework or demand
/// do nothing.
pub struct Allocator {
    policy: Policy,
    offer_timeout: Duration,
    next_offer: OfferId,
    ledger: Ledger,
    tree: Tree,
    frameworks: BTreeMap<FrameworkId, Framework>,
    shapes: Shapes,
    filters: Filters,
    back_offs: BTreeSet<(Time, FrameworkId)>,
    /// The agents that can be offered.
    index: AgentIndex,
    agents_by_name: BTreeMap<Name, AgentId>,
    /// Rises when an agent enters or leaves the index.
    agents_version: u64,
    /// Agents that have gained room since the last pass began.
    grown: BTreeSet<AgentId>,
    /// Those that had, and whose round of asking open frameworks may end with the present pass.
    in_round: BTreeSet<AgentId>,
    /// Whether the last pass stopped with work left.
    interrupted: bool,
    reviews: Reviews,
}

impl Allocator {
    /// An empty cluster, whose offers carry `term` and expire after `offer_timeout`.
    pub fn new(policy: Policy, term: Term, offer_timeout: Duration) -> Self {
        Allocator {
            tree: Tree::new(&policy),
            policy,
            offer_timeout,
            next_offer: OfferId { term, number: 0 },
            ledger: Ledger::default(),
            frameworks: BTreeMap::new(),
            shapes: Shapes::default(),
            filters: Filters::default(),
            back_offs: BTreeSet::new(),
            index: AgentIndex::default(),
            agents_by_name: BTreeMap::new(),
            agents_version: 0,
            grown: BTreeSet::new(),
            in_round: BTreeSet::new(),
            interrupted: false,
            reviews: Reviews::default(),
        }
    }

    /// Adds an idle agent. [`Allocator::charge`] accounts for the tasks that it already runs.
    ///
    /// # Panics
    /// If the agent is present.
    pub fn add_agent(&mut self, agent: AgentId, spec: AgentSpec) {
        self.agents_by_name.insert(spec.name.clone(), agent);
        self.ledger.open_account(agent, spec);
        self.place(agent);
        self.grown.insert(agent);
        self.agents_version += 1;
    }

    /// Stops offering an agent and returns the offers to rescind. Its tasks still count.
    pub fn suspend_agent(&mut self, agent: AgentId) -> Vec<Offer> {
        self.index.remove(agent);
        self.reviews.is_needed = true;
        self.agents_version += 1;
        self.filters.new_round(agent);
        let offers: Vec<_> =
            self.ledger.account(agent).into_iter().flat_map(|account| account.offers()).collect();
        offers.into_iter().filter_map(|offer| self.close_offer(offer)).collect()
    }

    /// Forgets an agent and what its tasks use, and returns the offers to rescind.
    pub fn remove_agent(&mut self, agent: AgentId) -> Vec<Offer> {
        let rescinded = self.suspend_agent(agent);
        if let Some(account) = self.ledger.close_account(agent) {
            if self.agents_by_name.get(&account.spec.name) == Some(&agent) {
                self.agents_by_name.remove(&account.spec.name);
            }
            for (framework, used) in account.used() {
                self.subtract_held(framework, used.quantities());
            }
        }
        rescinded
    }

    /// Accounts for resources that are in use, such as by a task that ran before its agent was added.
    ///
    /// # Panics
    /// If the agent is absent.
    pub fn charge(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<(), Box<Shortfall>> {
        if resources.is_empty() {
            return Ok(());
        }
        self.ledger.charge(framework, agent, resources)?;
        if let Some(framework) = self.frameworks.get(&framework) {
            self.tree.add_held(framework.node, resources.quantities());
        }
        self.reindex(agent);
        Ok(())
    }

    /// Frees what an ended task used.
    ///
    /// # Panics
    /// If that is not what [`Allocator::accept`] or [`Allocator::charge`] accounted for.
    pub fn release(&mut self, framework: FrameworkId, agent: AgentId, resources: &Resources) {
        if !resources.is_empty() {
            self.ledger.refund(framework, agent, resources);
            self.subtract_held(framework, resources.quantities());
            self.reindex(agent);
            self.grown.insert(agent);
        }
    }

    /// What tasks use on an agent.
    pub fn used_on(&self, agent: AgentId) -> Quantities {
        let mut sum = Quantities::default();
        let used = self.ledger.account(agent).into_iter().flat_map(|account| account.used());
        used.for_each(|(_, resources)| sum += resources.quantities());
        sum
    }

    /// What a framework's tasks use.
    pub fn used_by(&self, framework: FrameworkId) -> Quantities {
        let held = self.frameworks.get(&framework).map(|framework| self.tree.held(framework.node).clone());
        let mut used = held.unwrap_or_default();
        self.ledger.offers_to(framework).for_each(|offer| used -= offer.resources.quantities());
        used
    }

    /// When there is next something to do without any change.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.interrupted.then_some(Time(0)),
            self.ledger.offers().next().map(|oldest| oldest.expires),
            self.filters.next_deadline(),
            self.reviews.next_deadline(),
            self.back_offs.first().map(|&(until, _)| until),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn subtract_held(&mut self, id: FrameworkId, amounts: &Quantities) {
        if let Some(framework) = self.frameworks.get(&id) {
            self.tree.subtract(framework.node, amounts);
            self.forget_if_gone(id);
        }
    }

    /// Follows a change in what is free on an agent.
    fn reindex(&mut self, agent: AgentId) {
        if self.index.rank(agent).is_some() {
            self.place(agent);
        }
    }

    fn place(&mut self, agent: AgentId) {
        self.reviews.is_needed = true;
        if let Some(account) = self.ledger.account(agent) {
            let room = Room { total: account.spec.total.quantities(), free: account.free().quantities() };
            self.index.insert(agent, self.policy.placement.rank(&room), room.free.clone());
        }
    }
}
