//! Storing commands, following what they have changed, and recording that for readers.

use std::collections::BTreeSet;
use std::time::Duration;

use tender_policy::Policy;
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::history::{AgentChange, EventKind, FrameworkChange};
use tender_protocol::messages::request::Reply;
use tender_protocol::messages::submission::Submitted;
use tender_protocol::{AgentId, FrameworkId, Refusal, Time, codec};
use tracing::{error, info, warn};

use super::Core;
use crate::events::{Effect, RequestAction, Waiter};
use crate::query;
use crate::state::{Change, Command};

/// How long warnings about the policy wait. Agents come in bursts, and each changes whether the minimums fit.
const WARNING_DELAY: Duration = Duration::from_secs(1);

/// What is wrong with the policy.
#[derive(Default)]
pub(super) struct PolicyProblems {
    pub(super) file_error: Option<String>,
    logged: Vec<String>,
    pub(super) due: Option<Time>,
}

impl Core {
    /// Applies a command that has become durable, follows what it has changed, and answers whoever waits.
    pub(super) fn handle_stored(&mut self, command: Command, waiter: Waiter) {
        if let Command::Checkpoint(instance, _, is_current) = command {
            let outcome = self.registry.apply(command).map(drop);
            return self.checkpoint_applied(instance.framework, is_current, waiter, outcome);
        }
        if !matches!(command, Command::Record(_)) {
            self.controllers.autoscaler.review_soon();
        }
        let outcome = self.registry.apply(command).map(|change| self.follow(change, waiter));
        self.tell_waiter(waiter, outcome);
    }

    fn tell_waiter(&mut self, waiter: Waiter, outcome: Result<Reply, Refusal>) {
        match (waiter, outcome) {
            (Waiter::Request(id, _), outcome) => {
                self.effects.push(Effect::Answer(id, outcome.map(RequestAction::Reply)));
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
            Change::Recorded => self.consult(|controllers, view| controllers.recorder.stored(view)),
            Change::Several(changes) => {
                let replies = changes.into_iter().map(|change| self.follow(change, waiter));
                return replies
                    .fold(Reply::Done, |first, next| if first == Reply::Done { next } else { first });
            }
            Change::TokenCreated(id) => return Reply::Token(id),
            Change::TokenRevoked(id) => {
                for session in self.sessions.of_token(id) {
                    self.close(session, Refusal::UnknownToken);
                }
            }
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
                // A watcher's scheduler may hold its offers for long.
                for id in self.watchers.frameworks.clone() {
                    let offers = self.allocator.take_back_offers(id);
                    self.rescind(offers);
                }
            }
            Change::OrderSet => self.enforce_policy(),
            Change::DrainSet(id, old) => {
                if old.is_some() || self.registry.drain_deadline(id).is_some() {
                    self.refresh_availability(id);
                }
                self.consult(|controllers, view| controllers.drains.change(view, id, old));
            }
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
            Change::KillStored(agent, task) => {
                self.kill(task);
                self.forget_kill_if_done(agent, task);
            }
            Change::DriverStarted(task) => {
                self.consult(|controllers, view| controllers.drivers.run_stored(view, task));
            }
            Change::DriverEnded(id) => self.driver_ended(id),
            Change::DependenciesMet(id) => {
                self.consult(|controllers, view| {
                    controllers.drivers.adopt(view, &controllers.autoscaler, id);
                });
            }
            Change::Scheduled(id) => {
                self.review_schedule(id);
                let (view, controllers) = self.parts();
                return Reply::Schedule(query::schedule_view(&view, controllers, id).map(Box::new));
            }
            Change::ScheduleChanged(id) => self.review_schedule(id),
            Change::VersionRaised(version) => {
                self.tell_of_version(version);
                self.consult(|controllers, view| controllers.recorder.catch_up(view));
            }
            Change::AutoscaleSet => {
                self.consult(|controllers, view| controllers.autoscaler.follow_policy(view));
            }
            Change::Scaled(changes) => {
                self.controllers.autoscaler.steps_stored();
                return self.follow(Change::Several(changes), waiter);
            }
        }
        Reply::Done
    }

    /// Proposes a command. It goes into the log as the cluster's version has it, so that this leader applies just what
    /// the other masters do.
    pub(super) fn store(&mut self, command: Command, waiter: Waiter) {
        self.consult(|controllers, view| controllers.recorder.propose_early(view));
        if self.registry.needs_tick(&command) {
            self.effects.push(Effect::Store(Command::Tick(self.now), Waiter::Nobody));
        }
        match codec::reduce(self.registry.version(), command) {
            Ok(command) => self.effects.push(Effect::Store(command, waiter)),
            Err(too_new) => {
                warn!("a change cannot be stored: {}", too_new.for_masters());
                self.tell_waiter(waiter, Err(too_new.for_masters().into()));
            }
        }
    }

    fn policy_stored(&mut self) {
        match Policy::parse(&self.registry.policy, self.policy.modules()) {
            Ok(policy) => {
                info!("a new policy is in force");
                self.policy = policy;
                self.enforce_policy();
            }
            Err(why) => error!("this master cannot use the stored policy: {why:#}"),
        }
    }

    fn enforce_policy(&mut self) {
        self.policy.set_overrides(&self.registry.orders);
        self.allocator.set_policy(self.policy.for_allocator());
        self.controllers.drivers.review_queue_soon();
        self.review_warnings_soon();
    }

    pub(super) fn review_warnings_soon(&mut self) {
        self.policy_problems.due.get_or_insert(self.now + WARNING_DELAY);
    }

    pub(super) fn log_new_warnings(&mut self) {
        if self.policy_problems.due.take_if(|due| *due <= self.now).is_some() {
            let warnings = self.policy_warnings();
            for warning in warnings.iter().filter(|warning| !self.policy_problems.logged.contains(warning)) {
                warn!("{warning}");
            }
            self.policy_problems.logged = warnings;
        }
    }

    fn record(&mut self, what: EventKind) {
        // The changes of tasks that caused the event come first.
        self.observe_tasks();
        self.event_log.record(what, self.now);
    }

    pub(super) fn record_agent(&mut self, id: AgentId, change: AgentChange) {
        let name = self.registry.agents.get(&id).map(|agent| agent.info.name.clone());
        self.metrics.agent_changed(change);
        self.record(EventKind::Agent(id, name, change));
    }

    pub(super) fn record_framework(&mut self, id: FrameworkId, change: FrameworkChange) {
        if let Some(name) = self.registry.frameworks.get(&id).map(|framework| framework.name.clone()) {
            self.metrics.framework_changed(change);
            self.record(EventKind::Framework(id, name, change));
        }
    }

    fn record_change(&mut self, change: &Change) {
        match *change {
            Change::AgentLost(id) => self.record_agent(id, AgentChange::Unreachable),
            Change::AgentGone(id) | Change::AgentAdmitted { replaced: Some(id), .. } => {
                self.record_agent(id, AgentChange::Gone);
            }
            Change::DrainSet(id, _) if self.registry.drain_deadline(id).is_some() => {
                self.record_agent(id, AgentChange::Draining);
                self.record_if_drained(id);
            }
            Change::DrainSet(id, Some(_)) => self.record_agent(id, AgentChange::Undrained),
            Change::Reserved(id) | Change::VolumeDestroyed(id, _) => {
                self.record_agent(id, AgentChange::Reserved);
            }
            Change::VolumeCreated(id) => {
                self.record_agent(self.registry.volumes.by_id[&id].agent, AgentChange::Reserved);
            }
            Change::FrameworkAdded(id) | Change::Submitted(id) => {
                self.record_framework(id, FrameworkChange::Submitted);
            }
            Change::FrameworkChanged(id) | Change::Resubmitted(id, _) => {
                self.record_framework(id, FrameworkChange::Changed);
            }
            Change::FrameworkEnded(id, ending) => self.record_framework(id, FrameworkChange::Ended(ending)),
            Change::PolicySet | Change::OrderSet | Change::AutoscaleSet => self.record(EventKind::Policy),
            _ => {}
        }
    }

    /// Counts and records what has become of tasks since the last call.
    pub(super) fn observe_tasks(&mut self) {
        let mut draining = BTreeSet::new();
        for change in self.tasks.take_changes() {
            self.metrics.task_changed(&change, self.now);
            self.event_log.record(EventKind::Task(change.id, change.agent, change.state), self.now);
            if change.has_ended() && self.registry.drain_deadline(change.agent).is_some() {
                draining.insert(change.agent);
            }
        }
        for agent in draining {
            self.record_if_drained(agent);
        }
    }

    fn record_if_drained(&mut self, agent: AgentId) {
        if self.view().drain_view(agent).is_some_and(|drain| drain.is_done) {
            self.record_agent(agent, AgentChange::Drained);
        }
    }
}
