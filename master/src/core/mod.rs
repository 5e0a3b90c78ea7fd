//! The master's logic, as a state machine without sockets, files, clocks or randomness.
//!
//! The driver gives it [`Event`]s with [`Core::handle`], calls [`Core::advance`] after each batch and at
//! [`Core::next_deadline`], and carries out [`Core::take_effects`] in order. A change to the registry goes out
//! as [`Effect::Store`], and takes effect only when it comes back as [`Event::Stored`].

mod agents;
#[cfg(test)]
mod audit;
mod events;
mod frameworks;
mod gangs;
mod listings;
mod offers;
mod policy;
mod preemption;
mod recovery;
mod requests;
mod sessions;
mod task_table;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::{Allocator, Tally};
use tender_protocol::messages::request::Reply;
use tender_protocol::{AgentId, FrameworkId, Time, User};

use crate::policy::Policy;
use crate::registry::{Change, Command, Registry};
use agents::Agent;
use frameworks::Framework;
use policy::Complaints;
use sessions::Sessions;
use task_table::TaskTable;

pub(crate) use events::{Effect, Errand, Event, Permit, RequestId, SessionId, Waiter};

pub(crate) struct Timeouts {
    pub(crate) agent: Duration,
    pub(crate) offer: Duration,
}

pub(crate) struct Core {
    agent_timeout: Duration,
    policy: Policy,
    complaints: Complaints,
    now: Time,
    registry: Registry,
    allocator: Allocator,
    sessions: Sessions,
    /// The registry's agents that are not lost.
    agents: BTreeMap<AgentId, Agent>,
    /// The registry's frameworks that have not ended.
    frameworks: BTreeMap<FrameworkId, Framework>,
    frameworks_per_user: Tally<User>,
    tasks: TaskTable,
    /// When each of those that are [`Presence::Away`] is given up.
    absences: BTreeSet<(Time, Member)>,
    /// The agents that this leader has neither heard from nor given up.
    awaited: BTreeSet<AgentId>,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Agent(AgentId),
    Framework(FrameworkId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Connected(SessionId),
    Away {
        until: Time,
    },
    /// The decision to give it up is being stored.
    Leaving,
}

impl Presence {
    fn session(self) -> Option<SessionId> {
        match self {
            Presence::Connected(session) => Some(session),
            Presence::Away { .. } | Presence::Leaving => None,
        }
    }
}

impl Core {
    /// A leader that knows only the registry. Agents and schedulers get their full timeouts to return.
    pub(crate) fn new(registry: Registry, mut policy: Policy, timeouts: Timeouts, now: Time) -> Self {
        policy.set_overrides(&registry.orders);
        let mut core = Core {
            agent_timeout: timeouts.agent,

            now,
            allocator: Allocator::new(policy.for_allocator(), registry.term, timeouts.offer),
            policy,
            complaints: Complaints::default(),
            registry,
            sessions: Sessions::default(),
            agents: BTreeMap::new(),
            frameworks: BTreeMap::new(),
            frameworks_per_user: Tally::default(),
            tasks: TaskTable::default(),
            absences: BTreeSet::new(),
            awaited: BTreeSet::new(),
            effects: Vec::new(),
        };
        core.await_members();
        core.review_warnings_soon();
        core
    }

    /// For frameworks that would not heed [`Notice::OverShare`](tender_protocol::messages::scheduler::Notice).
    pub(crate) fn skip_share_reviews(&mut self) {
        self.allocator.skip_share_reviews();
    }

    pub(crate) fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        let (session, outcome) = match event {
            Event::Connected { session, token, role, term } => {
                (session, self.greet(session, token, role, term))
            }
            Event::FromAgent(session, message) => (session, self.handle_agent(session, message)),
            Event::Call(session, call) => (session, self.handle_call(session, call)),
            Event::Request { session, id, request } => return self.handle_request(session, id, request),
            Event::Policy { session, id, text } => return self.apply_policy(session, id, text),
            Event::Errand(id, errand) => return self.handle_errand(id, errand),
            Event::Disconnected { session, silent_for } => return self.end_session(session, silent_for),
            Event::Stored(command, waiter) => return self.handle_stored(command, waiter),
        };
        if let Err(refusal) = outcome {
            self.close(session, refusal);
        }
    }

    /// Does what is due, and makes offers.
    pub(crate) fn advance(&mut self, now: Time) {
        self.now = now;
        while let Some(&(_, member)) = self.absences.first().filter(|&&(until, _)| until <= now) {
            match member {
                Member::Agent(id) => self.give_up_agent(id),
                Member::Framework(id) => self.give_up_framework(id),
            }
        }
        self.close_overdue_sessions();
        self.make_offers();
        self.log_new_warnings();
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let absence = self.absences.first().map(|&(until, _)| until);
        [absence, self.complaints.due, self.sessions.next_deadline(), self.allocator.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(crate) fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    fn handle_stored(&mut self, command: Command, waiter: Waiter) {
        let outcome = self.registry.apply(command).map(|change| self.follow(change, waiter));
        match (waiter, outcome) {
            (Waiter::Request(id), outcome) => {
                self.effects.push(Effect::Answer(id, outcome.map(Permit::Reply)));
            }
            (Waiter::Session(session), Err(refusal)) => self.close(session, refusal),
            (Waiter::Session(_) | Waiter::Nobody, _) => {}
        }
    }

    /// Brings the rest of the state in line with the registry.
    fn follow(&mut self, change: Change, waiter: Waiter) -> Reply {
        match change {
            Change::Nothing => {}
            Change::TokenCreated(id) => return Reply::Token(id),
            Change::TokenRevoked(id) => self.close_sessions_of(id),
            Change::AgentAdmitted(id) => self.agent_admitted(id, waiter),
            Change::AgentLost(id) => self.agent_lost(id),
            Change::FrameworkAdded(id) => self.framework_added(id, waiter),
            Change::FrameworkEnded(id) => self.framework_ended(id),
            Change::FrameworkChanged(id) => self.framework_changed(id),
            Change::PolicySet => self.policy_stored(),
            Change::OrderSet => self.enforce_policy(),
        }
        Reply::Done
    }

    fn store(&mut self, command: Command, waiter: Waiter) {
        self.effects.push(Effect::Store(command, waiter));
    }

    /// The only way in which a presence changes, so that `absences` stays in step. Returns the old one.
    fn set_presence(&mut self, member: Member, presence: Presence) -> Option<Presence> {
        let slot = match member {
            Member::Agent(id) => &mut self.agents.get_mut(&id)?.presence,
            Member::Framework(id) => &mut self.frameworks.get_mut(&id)?.presence,
        };
        let old = std::mem::replace(slot, presence);
        if let Presence::Away { until } = old {
            self.absences.remove(&(until, member));
        }
        if let Presence::Away { until } = presence {
            self.absences.insert((until, member));
        }
        Some(old)
    }
}
