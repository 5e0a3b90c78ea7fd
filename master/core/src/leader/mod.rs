//! The [`Core`], which handles every event, and alone changes the tables, the ledger and the registry.
//!
//! Each file has the handlers for one kind of peer or event. They decide by asking `admission`, `query` and the
//! controllers, none of which can change anything.

mod actions;
mod agents;
mod audit;
mod changes;
mod frameworks;
mod offers;
mod recovery;
mod requests;
mod sessions;
mod subscriptions;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::Allocator;
use tender_policy::Policy;
use tender_protocol::messages::Secret;
use tender_protocol::messages::autoscale::AutoscaleView;
use tender_protocol::{FrameworkId, PoolPath, Time, Waiting};

use crate::admission;
use crate::cluster::{Agents, Frameworks, SessionId, Sessions, TaskTable, Vault, View};
use crate::compat::Watchers;
use crate::controllers::{Controllers, Provisioning};
use crate::events::{Effect, Event, Waiter};
use crate::metrics::Metrics;
use crate::query::{self, EventLog, History};
use crate::state::{Command, Registry};
use agents::Wait;
use changes::PolicyProblems;
use subscriptions::PendingCheckpoints;

pub struct Timeouts {
    pub agent: Duration,
    pub offer: Duration,
}

/// What the core derives secrets from.
pub struct Keys {
    /// For drivers' tokens. It must be new for each term.
    pub seed: Secret,
    /// For what is stored. It must be the same on every master.
    pub vault: Secret,
}

impl Keys {
    /// For a core that serves nobody.
    pub fn for_simulation() -> Self {
        Keys { seed: Secret(String::new()), vault: Secret(String::new()) }
    }
}

pub struct Core {
    policy: Policy,
    complaints: PolicyProblems,
    now: Time,
    elected: Time,
    registry: Registry,
    allocator: Allocator,
    sessions: Sessions,
    agents: Agents,
    frameworks: Frameworks,
    tasks: TaskTable,
    waits: BTreeSet<Wait>,
    /// The schedulers that wait for every agent's report, to learn their tasks.
    successors: BTreeMap<FrameworkId, SessionId>,
    watchers: Watchers,
    pending_checkpoints: PendingCheckpoints,
    controllers: Controllers,
    vault: Vault,

    event_log: EventLog,
    history: History,
    metrics: Metrics,
    effects: Vec<Effect>,
}

impl Core {
    /// A leader that knows only the registry.
    pub fn new(registry: Registry, mut policy: Policy, timeouts: Timeouts, keys: Keys, now: Time) -> Self {
        policy.set_overrides(&registry.orders);
        let mut core = Core {
            now,
            elected: now,
            allocator: Allocator::new(policy.for_allocator(), registry.term, timeouts.offer),
            event_log: EventLog::new(registry.term),
            history: History::default(),
            metrics: Metrics::default(),
            agents: Agents::awaiting_all(&registry, timeouts.agent, now),
            policy,
            complaints: PolicyProblems::default(),
            registry,
            sessions: Sessions::default(),
            frameworks: Frameworks::default(),
            tasks: TaskTable::default(),

            waits: BTreeSet::new(),

            successors: BTreeMap::new(),
            watchers: Watchers::default(),
            pending_checkpoints: PendingCheckpoints::default(),
            controllers: Controllers::new(keys.seed),
            vault: Vault::new(&keys.vault),

            effects: Vec::new(),
        };
        core.consult(|it, view| it.autoscaler.follow_autoscale(view));
        core.await_members();
        core.review_warnings_soon();
        core
    }

    /// For a clock that stands still while it works, and frameworks that would not heed
    /// [`Notice::OverShare`](tender_protocol::messages::scheduler::Notice).
    pub fn suit_simulation(&mut self) {
        self.allocator.suit_simulation();
    }

    /// Its counters, which can be read from any thread.
    pub fn metrics(&self) -> prometheus::Registry {
        self.metrics.registry.clone()
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        let (session, outcome) = match event {
            Event::Connected { session, token, kind, term, version } => {
                (session, self.greet(session, token, kind, term, version))
            }
            Event::FromAgent(session, message) => (session, self.handle_agent(session, message)),
            Event::Call(session, call) => (session, self.handle_call(session, call)),
            Event::Request { session, id, request } => return self.handle_request(session, id, request),
            Event::Policy { session, id, text } => return self.apply_policy(session, id, text),
            Event::Submission { session, id, submission, are_files_safe } => {
                let (mut view, controllers) = self.parts();
                let outcome = admission::serve_submission(
                    &mut view,
                    &controllers.drivers,
                    session,
                    submission,
                    are_files_safe,
                );
                return self.answer(id, outcome);
            }
            Event::LeaderRequest(id, leader_request) => {
                return self.handle_leader_request(id, leader_request);
            }
            Event::MastersHave(version) => {
                // It is the one command that the cluster's present version need not have.
                return self.effects.push(Effect::Store(Command::RaiseVersion(version), Waiter::Nobody));
            }
            Event::Sample => {
                if self.registry.is_tick_due(now) {
                    self.store(Command::Tick(now), Waiter::Nobody);
                }
                let sample = query::sample(&self.view());
                return self.history.add(&sample);
            }
            Event::Provided(order, outcome) => {
                return self.consult(|it, view| it.autoscaler.handle_provided(view, *order, outcome));
            }
            Event::ReadEnded(agent) => return self.controllers.autoscaler.read_ended(agent),
            Event::Disconnected { session, silent_for } => return self.end_session(session, silent_for),
            Event::Stored(command, waiter) => return self.handle_stored(command, waiter),
        };
        if let Err(refusal) = outcome {
            self.close(session, refusal);
        }
    }

    /// Does what is due, and makes offers.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        self.give_up_overdue_agents();
        self.give_up_overdue_frameworks();
        self.close_overdue_sessions();
        self.consult(|it, view| it.drains.enforce(view));
        self.consult(|it, view| it.drivers.tend_drivers(view, &it.autoscaler));
        self.make_offers();
        while self.consult(|it, view| it.drivers.review_driver_queue(view, &it.autoscaler)) {
            self.make_offers();
        }
        self.review_workers();
        self.log_new_warnings();
        self.observe_tasks();
    }

    /// When to call [`Core::advance`] if no event comes before.
    pub fn next_deadline(&self) -> Option<Time> {
        let members = self.agents.len() as u32 + self.tasks.live_total() as u32;
        [
            self.agents.absences().next_loss().map(|(due, _)| due),
            self.waits.first().map(|wait| wait.until),
            self.frameworks.next_failover().map(|(until, _)| until),
            self.complaints.due,
            self.controllers.drains.next_deadline(),
            self.sessions.next_deadline(),
            self.controllers.drivers.next_deadline(),
            self.controllers.autoscaler.next_review(
                &self.registry.workers,
                members,
                self.allocator.changes(),
            ),
            self.allocator.next_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Tells the autoscaler what this master's provider can do.
    pub fn set_provisioning(&mut self, provisioning: Provisioning) {
        self.controllers.autoscaler.set_provisioning(provisioning);
    }

    /// Why a framework waits, if it does.
    pub fn why(&mut self, id: FrameworkId) -> Option<Waiting> {
        let (mut view, controllers) = self.parts();
        query::why(&mut view, controllers, id)
    }

    pub fn autoscale_view(&mut self) -> AutoscaleView {
        let (view, controllers) = self.parts();
        controllers.autoscaler.autoscale_view(&view)
    }

    pub fn policy_warnings(&mut self) -> Vec<String> {
        query::policy_warnings(&mut self.view())
    }

    pub fn pool_of(&self, id: FrameworkId) -> Option<PoolPath> {
        self.registry.pool_of(id)
    }

    fn view(&mut self) -> View<'_> {
        self.parts().0
    }

    fn parts(&mut self) -> (View<'_>, &mut Controllers) {
        let Core {
            now,
            elected,
            policy,
            registry,
            allocator,
            sessions,
            agents,
            frameworks,
            tasks,
            vault,
            ..
        } = self;
        let (now, elected, allocator) = (*now, *elected, allocator.query());
        (
            View { now, elected, policy, registry, allocator, sessions, agents, frameworks, tasks, vault },
            &mut self.controllers,
        )
    }

    /// What the core wants done, in the order in which it must be done.
    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }
}
