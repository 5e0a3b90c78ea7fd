//! The master's logic, as a state machine without sockets, files, clocks or randomness.
//!
//! The driver gives it [`Event`]s with [`Core::handle`], calls [`Core::advance`] after each batch and at
//! [`Core::next_deadline`], and carries out [`Core::take_effects`] in order. A change to the registry goes out
//! as [`Effect::Store`], and takes effect only when it comes back as [`Event::Stored`].

mod absences;
mod agents;
mod audit;
mod autoscale;

mod chronicle;
mod deposits;
mod drivers;
mod events;
mod frameworks;
mod gangs;
mod history;
mod kills;
mod listings;
mod maintenance;
mod meters;
mod names;
mod offers;
mod policy;
mod preemption;
mod recovery;
mod requests;
mod reservations;
mod rights;
mod seats;
mod sessions;
mod subscriptions;
mod succession;
mod task;
mod task_listings;
mod task_table;
mod tasks;
#[cfg(test)]
mod tests;
mod unreachable;
mod vault;
mod watchers;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use tender_allocator::{Allocator, IdMap, Tally};
use tender_policy::Policy;
use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::deposit::Submitted;
use tender_protocol::messages::request::Reply;
use tender_protocol::{AgentId, FrameworkId, Invalid, Refusal, Time, TooNew, User, codec};
use tracing::warn;

use crate::state::{Change, Command, Registry};
use absences::Absences;
use agents::Agent;
use autoscale::Autoscaler;
use chronicle::Chronicle;
use drivers::Drivers;
use frameworks::Framework;
use history::History;
use meters::Meters;
use policy::Complaints;
use sessions::Sessions;
use succession::PendingCheckpoints;
use task_table::TaskTable;
use unreachable::Wait;
use vault::Vault;

pub use autoscale::{NewWorker, Order, Outcome, Provisioning};
pub use events::{Effect, Errand, Event, Permit, RequestId, SessionId, Waiter};
pub use history::SAMPLE_INTERVAL;
pub use meters::register;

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
    complaints: Complaints,
    now: Time,
    elected: Time,
    registry: Registry,
    allocator: Allocator,
    sessions: Sessions,
    /// The registry's agents.
    agents: IdMap<AgentId, Agent>,
    /// The registry's frameworks that have not ended.
    frameworks: IdMap<FrameworkId, Framework>,
    frameworks_per_user: Tally<User>,
    tasks: TaskTable,
    absences: Absences,
    waits: BTreeSet<Wait>,
    /// Those that have not been acted on.
    drain_deadlines: BTreeSet<(Time, AgentId)>,
    /// When each framework that is [`Presence::Away`] is given up.
    failovers: BTreeSet<(Time, FrameworkId)>,
    /// The agents that this leader has neither heard from nor given up.
    awaited: BTreeSet<AgentId>,
    /// The schedulers that wait for those, to learn their tasks.
    heirs: BTreeMap<FrameworkId, SessionId>,
    /// The frameworks whose present schedulers have called for more than the usual notices.
    watchers: BTreeSet<FrameworkId>,
    pending_checkpoints: PendingCheckpoints,
    drivers: Drivers,
    vault: Vault,
    autoscaler: Autoscaler,
    chronicle: Chronicle,
    history: History,
    meters: Meters,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Connected(SessionId),
    Away {
        until: Time,
    },
    /// The decision to give it up is being stored.
    Leaving,
    /// That is stored.
    Gone,
}

impl Presence {
    fn session(self) -> Option<SessionId> {
        match self {
            Presence::Connected(session) => Some(session),
            Presence::Away { .. } | Presence::Leaving | Presence::Gone => None,
        }
    }
}

impl Core {
    /// A leader that knows only the registry.
    pub fn new(registry: Registry, mut policy: Policy, timeouts: Timeouts, keys: Keys, now: Time) -> Self {
        policy.set_overrides(&registry.orders);
        let mut core = Core {
            now,
            elected: now,
            allocator: Allocator::new(policy.for_allocator(), registry.term, timeouts.offer),
            chronicle: Chronicle::new(registry.term),
            history: History::default(),
            meters: Meters::default(),
            policy,
            complaints: Complaints::default(),
            registry,
            sessions: Sessions::default(),
            agents: IdMap::default(),
            frameworks: IdMap::default(),
            frameworks_per_user: Tally::default(),
            tasks: TaskTable::default(),
            absences: Absences::new(timeouts.agent),
            waits: BTreeSet::new(),
            drain_deadlines: BTreeSet::new(),
            failovers: BTreeSet::new(),
            heirs: BTreeMap::new(),
            watchers: BTreeSet::new(),
            pending_checkpoints: PendingCheckpoints::default(),
            drivers: Drivers::new(keys.seed),
            vault: Vault::new(&keys.vault),
            autoscaler: Autoscaler::default(),
            awaited: BTreeSet::new(),
            effects: Vec::new(),
        };
        core.follow_autoscale();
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
        self.meters.registry.clone()
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        let (session, outcome) = match event {
            Event::Connected { session, token, role, term, version } => {
                (session, self.greet(session, token, role, term, version))
            }
            Event::FromAgent(session, message) => (session, self.handle_agent(session, message)),
            Event::Call(session, call) => (session, self.handle_call(session, call)),
            Event::Request { session, id, request } => return self.handle_request(session, id, request),
            Event::Policy { session, id, text } => return self.apply_policy(session, id, text),
            Event::Deposit { session, id, deposit, are_files_safe } => {
                let outcome = self.serve_deposit(session, deposit, are_files_safe);
                return self.answer(id, outcome);
            }
            Event::Errand(id, errand) => return self.handle_errand(id, errand),
            Event::MastersHave(version) => {
                // It is the one command that the cluster's present version need not have.
                return self.effects.push(Effect::Store(Command::RaiseVersion(version), Waiter::Nobody));
            }
            Event::Sample => {
                if self.registry.is_tick_due(now) {
                    self.store(Command::Tick(now), Waiter::Nobody);
                }
                return self.take_sample();
            }
            Event::Provided(order, outcome) => return self.handle_provided(*order, outcome),
            Event::ReadEnded(agent) => return self.autoscaler.leaving.reads.remove(agent),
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
        self.enforce_drains();
        self.tend_drivers();
        self.make_offers();
        while self.review_driver_queue() {
            self.make_offers();
        }
        self.tend_workers();
        self.log_new_warnings();
        self.observe_tasks();
    }

    pub fn next_deadline(&self) -> Option<Time> {
        [
            self.absences.next_loss().map(|(due, _)| due),
            self.waits.first().map(|wait| wait.until),
            self.failovers.first().map(|&(until, _)| until),
            self.complaints.due,
            self.drain_deadlines.first().map(|&(deadline, _)| deadline),
            self.sessions.next_deadline(),
            self.drivers.next_deadline(),
            self.next_review(),
            self.allocator.next_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    fn handle_stored(&mut self, command: Command, waiter: Waiter) {
        if let Command::Checkpoint(instance, _, is_current) = command {
            let outcome = self.registry.apply(command).map(drop);
            return self.checkpoint_applied(instance.framework, is_current, waiter, outcome);
        }
        self.autoscaler.is_stale = true;
        let outcome = self.registry.apply(command).map(|change| self.follow(change, waiter));
        self.tell_waiter(waiter, outcome);
    }

    fn tell_waiter(&mut self, waiter: Waiter, outcome: Result<Reply, Refusal>) {
        match (waiter, outcome) {
            (Waiter::Request(id, _), outcome) => {
                self.effects.push(Effect::Answer(id, outcome.map(Permit::Reply)));
            }
            (Waiter::Session(session), Err(refusal)) => self.close(session, refusal),
            (Waiter::Session(_) | Waiter::Nobody, _) => {}
        }
    }

    /// Brings the rest of the state in line with the registry.
    fn follow(&mut self, change: Change, waiter: Waiter) -> Reply {
        self.record_change(&change);
        match change {
            Change::Nothing => {}
            Change::Several(changes) => {
                changes.into_iter().for_each(|change| _ = self.follow(change, waiter));
            }
            Change::TokenCreated(id) => return Reply::Token(id),
            Change::TokenRevoked(id) => self.close_sessions_of(id),
            Change::AgentAdmitted { id, replaced } => self.agent_admitted(id, replaced, waiter),
            Change::AgentLost(id) => self.agent_lost(id),
            Change::StoppedWaiting(id) => self.write_off_tasks_given_up(id),
            Change::FrameworkAdded(id) => self.framework_added(id, waiter),
            Change::FrameworkClaimed(id) => self.connect_waiter(id, waiter),
            Change::FrameworkTakenOver(id) => self.framework_taken_over(id, waiter),
            Change::FrameworkEnded(id, ending) => self.framework_ended(id, ending),
            Change::FrameworkChanged(id) => self.framework_changed(id),
            Change::PolicySet => {
                self.policy_stored();
                self.rescind_watchers_offers();
            }
            Change::OrderSet => self.enforce_policy(),
            Change::DrainSet(id, old) => self.drain_set(id, old),
            Change::AgentGone(id) => self.agent_gone(id),
            Change::Reserved(id) => self.follow_reservations(id, waiter),
            Change::VolumeCreated(id) => {
                self.follow_reservations(self.registry.volumes.by_id[&id].agent, waiter);
                return Reply::Volume(self.registry.volume(id));
            }
            Change::VolumeDestroyed(agent, id) => {
                self.follow_reservations(agent, waiter);
                self.send_to_agent(agent, ToAgent::Erase(id));
            }
            Change::Submitted(id) => {
                self.framework_added(id, Waiter::Nobody);
                return self.receipt(id, Submitted::New);
            }
            Change::Resubmitted(id, revoked) => {
                self.driver_replaced(id);
                self.follow(*revoked, waiter);
                return self.receipt(id, Submitted::Changed);
            }
            Change::AlreadySubmitted(id, outcome) => return self.receipt(id, outcome),
            Change::KillStored(agent, task) => self.kill_stored(agent, task),
            Change::DriverStarted(task) => self.driver_started(task),
            Change::DriverEnded(id) => self.driver_ended(id),
            Change::VersionRaised(version) => self.tell_of_version(version),
            Change::AutoscaleSet => self.follow_autoscale(),
            Change::Scaled(changes) => {
                self.steps_stored();
                return self.follow(Change::Several(changes), waiter);
            }
        }
        Reply::Done
    }

    /// The command goes into the log as the cluster's version has it, so that this leader applies just what the
    /// other masters do.
    fn store(&mut self, command: Command, waiter: Waiter) {
        match codec::reduce(self.registry.version(), command) {
            Ok(command) => self.effects.push(Effect::Store(command, waiter)),
            Err(too_new) => {
                warn!("a change cannot be stored: {}", too_new.for_masters());
                self.tell_waiter(waiter, Err(too_new.for_masters().into()));
            }
        }
    }

    /// Refuses what an older master could not carry on with, while one may yet take the lead.
    fn check_cluster_version(&self, message: &impl Serialize) -> Result<(), Invalid> {
        codec::check(self.registry.version(), message).map_err(TooNew::for_masters)
    }
}
