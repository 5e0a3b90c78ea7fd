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
mod time_limits;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::Allocator;
use tender_policy::Policy;
use tender_protocol::messages::Secret;
use tender_protocol::messages::autoscale::AutoscaleView;
use tender_protocol::{FrameworkId, PoolPath, Time, Waiting};

use crate::admission;
use crate::cluster::{Agents, Frameworks, SessionId, Sessions, TaskTable, Vault, View};
use crate::compat::{Preloaded, Watchers};
use crate::controllers::{Controllers, Provisioning};
use crate::events::{Effect, Event, Waiter};
use crate::history::Samples;
use crate::metrics::Metrics;
use crate::query::{self, EventLog};
use crate::state::{Command, Registry};
use agents::Wait;
use changes::PolicyProblems;
use subscriptions::PendingCheckpoints;

/// How long the leader waits for an absent agent, and for the answer to an offer.
pub struct Timeouts {
    pub agent: Duration,
    pub offer: Duration,
}

/// What the core derives secrets from.
pub struct Keys {
    /// The source of drivers' tokens. It must be new for each term.
    pub seed: Secret,
    /// The key that seals stored secrets. It must be the same on every master.
    pub vault: Secret,
}

impl Keys {
    /// Empty keys, for a core that serves nobody.
    pub fn for_simulation() -> Self {
        Keys { seed: Secret(String::new()), vault: Secret(String::new()) }
    }
}

/// The leader's state machine, which lasts for one term.
pub struct Core {
    policy: Policy,
    policy_problems: PolicyProblems,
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
    awaiting_recovery: BTreeMap<FrameworkId, SessionId>,
    watchers: Watchers,
    preloaded: Preloaded,
    pending_checkpoints: PendingCheckpoints,
    controllers: Controllers,
    vault: Vault,
    event_log: EventLog,
    samples: Samples,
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
            samples: registry.samples.clone(),
            metrics: Metrics::default(),
            agents: Agents::awaiting_all(&registry, timeouts.agent, now),
            tasks: TaskTable::new(registry.frameworks.keys().next_back().copied()),
            policy,
            policy_problems: PolicyProblems::default(),
            registry,
            sessions: Sessions::default(),
            frameworks: Frameworks::default(),
            waits: BTreeSet::new(),
            awaiting_recovery: BTreeMap::new(),
            watchers: Watchers::default(),
            preloaded: Preloaded::default(),
            pending_checkpoints: PendingCheckpoints::default(),
            controllers: Controllers::new(keys.seed),
            vault: Vault::new(&keys.vault),
            effects: Vec::new(),
        };
        core.consult(|controllers, view| controllers.autoscaler.follow_policy(view));
        core.allocator.resume_past_use(&core.registry.past_use);
        core.allocator.set_recovering(core.agents.is_recovering());
        for id in core.registry.live_frameworks().collect::<Vec<_>>() {
            core.await_framework(id);
        }
        for id in Vec::from_iter(core.registry.schedules.keys().copied()) {
            core.review_schedule(id);
        }
        core.consult(|controllers, view| controllers.recorder.catch_up(view));
        core.review_warnings_soon();
        core
    }

    /// Adapts the core to a clock that stands still while it works, and to frameworks that would not heed
    /// [`Notice::OverShare`](tender_protocol::messages::scheduler::Notice). Nothing is recorded.
    pub fn configure_for_simulation(&mut self) {
        self.allocator.configure_for_simulation();
        self.controllers.recorder.switch_off();
    }

    /// The core's counters, which can be read from any thread.
    pub fn metrics(&self) -> prometheus::Registry {
        self.metrics.registry.clone()
    }

    /// Takes one event. Offers are made only by [`Core::advance`].
    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        let (session, outcome) = match event {
            Event::Connected { session, token, kind, term, version } => {
                (session, self.open_session(session, token, kind, term, version))
            }
            Event::FromAgent(session, message) => (session, self.handle_agent(session, message)),
            Event::Call(session, call) => (session, self.handle_call(session, call)),
            Event::Request { session, id, request } => return self.handle_request(session, id, request),
            Event::Policy { session, id, text } => return self.apply_policy(session, id, text),
            Event::Submission { session, id, submission, are_files_safe } => {
                let (mut view, Controllers { drivers, .. }) = self.parts();
                let outcome =
                    admission::serve_submission(&mut view, drivers, session, submission, are_files_safe);
                return self.answer(id, None, outcome);
            }
            Event::LeaderRequest(id, request) => return self.handle_leader_request(id, request),
            Event::MastersHave(version) => {
                // This is the one command that the cluster's present version need not have.
                return self.effects.push(Effect::Store(Command::RaiseVersion(version), Waiter::Nobody));
            }
            Event::Sample => return self.take_sample(),
            Event::Provided(call, outcome) => {
                return self.consult(|controllers, view| {
                    controllers.autoscaler.handle_provided(view, *call, outcome);
                });
            }
            Event::NotRecorded(why) => return self.controllers.recorder.refused(why, now),
            Event::DiskFull(is_full) => return self.controllers.recorder.set_disk_full(is_full),
            Event::PastRead { session, id, owner, agent, read } => {
                let outcome =
                    admission::check_owned_by(&self.view(), session, read.task.framework, Some(&owner))
                        .and_then(|()| self.serve_read(Some(&owner), agent, *read));
                return self.answer(id, None, outcome);
            }
            Event::Packed(id, agent, archive) => {
                return self.store(Command::KeepOutput(agent, *archive), Waiter::Request(id, None));
            }
            Event::Archived(order, outcome) => {
                return self.controllers.autoscaler.archived(order, outcome, now);
            }
            Event::ReadEnded(agent) => return self.controllers.autoscaler.reads.remove(agent),
            Event::Disconnected { session, silent_for } => return self.end_session(session, silent_for),
            Event::Stored(command, waiter) => return self.handle_stored(command, waiter),
        };
        if let Err(refusal) = outcome {
            self.close(session, refusal);
        }
    }

    fn take_sample(&mut self) {
        if self.registry.is_tick_due(self.now) {
            self.store(Command::Tick(self.now), Waiter::Nobody);
        }
        // Until the agents have reported, the ledger lacks them and their tasks, which is no fall in their use.
        if !self.agents.is_recovering() {
            let sample = query::sample(&self.view());
            self.samples.add(&sample);
            self.consult(|controllers, view| controllers.recorder.note_sample(view, sample));
        }
    }

    /// Does what is due, and makes offers.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        self.give_up_overdue_agents();
        self.give_up_overdue_frameworks();
        self.close_overdue_sessions();
        self.consult(|controllers, view| controllers.drains.enforce(view));
        self.consult(|controllers, view| controllers.schedules.advance(view));
        self.consult(|controllers, view| controllers.drivers.reconcile(view, &controllers.autoscaler));
        self.make_offers();
        while self
            .consult(|controllers, view| controllers.drivers.review_queue(view, &controllers.autoscaler))
        {
            self.make_offers();
        }
        self.review_workers();
        self.consult(|controllers, view| controllers.recorder.advance(view));
        self.metrics.is_history_paused.set(self.controllers.recorder.fault().is_some().into());
        self.metrics.unstored_history.set(self.controllers.recorder.unstored_bytes() as i64);
        self.log_new_warnings();
        self.observe_tasks();
    }

    /// When to call [`Core::advance`] if no event comes before.
    pub fn next_deadline(&self) -> Option<Time> {
        let Controllers { drains, drivers, autoscaler, recorder, schedules } = &self.controllers;
        let deadlines = [
            self.agents.absences.next_loss().map(|(due, _)| due),
            self.waits.first().map(|wait| wait.until),
            self.frameworks.next_failover().map(|(until, _)| until),
            self.policy_problems.due,
            self.sessions.next_deadline(),
            drains.next_deadline(),
            drivers.next_deadline(),
            recorder.next_deadline(),
            schedules.next_deadline(),
            autoscaler.next_review(&self.registry, &self.tasks, self.allocator.changes()),
            self.allocator.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Tells the autoscaler what this master's provider can do.
    pub fn set_provisioning(&mut self, provisioning: Provisioning) {
        self.controllers.autoscaler.provisioning = provisioning;
    }

    /// Why a framework waits, if it does.
    pub fn why(&mut self, id: FrameworkId) -> Option<Waiting> {
        let (mut view, controllers) = self.parts();
        query::why(&mut view, controllers, id)
    }

    /// What readers see of the autoscaler.
    pub fn autoscale_view(&mut self) -> AutoscaleView {
        let (view, controllers) = self.parts();
        controllers.autoscaler.autoscale_view(&view)
    }

    /// What is doubtful about the policy, given the agents that there are.
    pub fn policy_warnings(&mut self) -> Vec<String> {
        query::policy_warnings(&mut self.view())
    }

    /// The pool that a framework is in.
    pub fn pool_of(&self, id: FrameworkId) -> Option<PoolPath> {
        self.registry.pool_of(id)
    }

    fn view(&mut self) -> View<'_> {
        self.parts().0
    }

    /// The view of the cluster, and the controllers that read it.
    fn parts(&mut self) -> (View<'_>, &mut Controllers) {
        let view = View {
            now: self.now,
            elected: self.elected,
            policy: &self.policy,
            registry: &self.registry,
            allocator: self.allocator.query(),
            sessions: &self.sessions,
            agents: &self.agents,
            frameworks: &self.frameworks,
            tasks: &self.tasks,
            vault: &self.vault,
        };
        (view, &mut self.controllers)
    }

    /// What the core wants done, in the order in which it must be done.
    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }
}
