//! An agent's life in the cluster: registering, disconnecting, being given up, and what is kept on it.

use std::time::Duration;

use tender_allocator::{Availability, Reservations};
use tender_protocol::messages::agent::{Registration, ToAgent, ToMaster};
use tender_protocol::messages::history::AgentChange;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{
    AgentEpoch, AgentId, FrameworkId, Name, Reason, Refusal, Resources, Status, TaskId, TaskState, Time,
    limits,
};
use tracing::{info, warn};

use super::Core;
use crate::cluster::{Claimant, NOBODY, Phase, Presence, Report, Seat, SessionId, out_of_turn, outdated};
use crate::events::{Effect, Waiter};
use crate::state::Command;

/// When the frameworks with this `agent_wait` give up their tasks on an agent that is unreachable in this epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wait {
    pub(super) until: Time,
    agent: AgentId,
    epoch: u32,
    agent_wait: Duration,
}

impl Core {
    pub(super) fn handle_agent(&mut self, session: SessionId, message: ToMaster) -> Result<(), Refusal> {
        let Some(phase) = self.sessions.phase_mut(session) else { return Ok(()) };
        match (phase, message) {
            (Phase::Reporting(report), ToMaster::Holds(task, gpus)) => report.add(task, &gpus),
            (Phase::Reporting(report), ToMaster::Register(registration)) => {
                let report = std::mem::take(report);
                self.register(session, *registration, report)
            }
            (&mut Phase::Agent(id), message) => self.serve_agent(id, message),
            _ => Err(out_of_turn()),
        }
    }

    /// Handles a message of an agent that has registered.
    fn serve_agent(&mut self, id: AgentId, message: ToMaster) -> Result<(), Refusal> {
        match message {
            ToMaster::Status(status) => self.handle_status(id, status)?,
            ToMaster::Message { executor, data } => self.pass_to_scheduler(id, executor, data)?,
            ToMaster::Unrecorded(task) => {
                self.controllers.recorder.note_repeat(id);
                self.record_reported(id, *task)?;
            }
            ToMaster::Usage(measured) => self.note_usage(id, measured),
            ToMaster::Erased(volume) => {
                if self.registry.agents[&id].reserved.to_erase.contains(&volume) {
                    self.store(Command::Erased(id, volume), Waiter::Nobody);
                }
            }
            ToMaster::Fault(fault) => {
                self.set_fault(id, fault);
                self.refresh_availability(id);
            }
            ToMaster::Resending(NOBODY) => self.agents.modify(id, |agent| agent.seat.note_sign_of_life()),
            ToMaster::Resending(framework) => self.watchers.resume(id, Some(framework)),
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// Takes an agent's registration. One that is new or has changed is stored before it is connected.
    fn register(
        &mut self,
        session: SessionId,
        registration: Registration,
        mut report: Report,
    ) -> Result<(), Refusal> {
        let Registration { key, incarnation, state_lost, info, keeper, fault, seat, gpus, containers } =
            registration;
        let is_plain = |resources: &Resources| resources.is_concrete() && resources.volumes().is_empty();
        if !(is_plain(&info.total) && info.reserved.values().all(is_plain))
            || info.reserved.len() > limits::RESERVATIONS_PER_AGENT
            || info.sandboxes.len() > 4 * limits::PATH_BYTES
        {
            return Err(Refusal::Violation(
                "the agent's resources or its directory's path are not valid".into(),
            ));
        }
        report.set_gpus(gpus, &info.total)?;
        report.fit_within(&info.total)?;
        containers.check()?;
        report.containers = containers;
        report.incarnation = incarnation;
        report.fault = fault;
        report.seat = Seat::new(seat, info.host.clone());
        report.version = keeper.min(self.sessions.version(session));

        let key = key.digest();
        let known = self.registry.agent_with(&key);
        self.check_name(known, &info.name)?;
        if let Some(id) = known {
            self.controllers.autoscaler.check_not_stopping(&info.name)?;
            if state_lost {
                self.check_absent_holder(id, &info.host)?;
            }
            self.accept_report(id, &report, session)?;
            if matches!(self.agents[&id].presence(), Presence::Away { .. }) {
                // Coming back unchanged is the common case, and writes nothing.
                if !state_lost && self.registry.agents[&id].info == info {
                    self.connect_agent(id, session, report);
                    return Ok(());
                }
                // The agent must not be given up while its return is being stored.
                self.agents.await_return(id, Duration::ZERO, self.now);
            }
        }
        self.sessions.set_phase(session, Phase::Admitting(report));
        self.store(Command::AdmitAgent { key, info: Box::new(info), state_lost }, Waiter::Session(session));
        Ok(())
    }

    /// Unless the agent has made a later report, ends the connection that it had.
    fn accept_report(&mut self, id: AgentId, report: &Report, session: SessionId) -> Result<(), Refusal> {
        self.check_seat(id, &report.seat)?;
        let (reported, latest) = ((report.incarnation, session), self.agents[&id].latest);
        let refusal = if report.incarnation == latest.0 { outdated() } else { Refusal::Superseded };
        if reported < latest {
            return Err(refusal);
        }
        self.agents.modify(id, |agent| agent.latest = reported);
        self.close_agent(id, refusal);
        Ok(())
    }

    /// Checks that an agent may have this name. A holder that is only away may yet be given up, so the claimant is told
    /// to wait.
    fn check_name(&self, claimant: Option<AgentId>, name: &Name) -> Result<(), Refusal> {
        let holder = self.registry.agent_named(name).filter(|&holder| Some(holder) != claimant);
        if holder.is_some_and(|holder| self.agents.session(holder).is_some()) {
            return Err(Refusal::Invalid(format!(
                "an agent named {name} is connected already; give another --name"
            )));
        }
        self.registry.agent_in_the_way(claimant, name)?;
        Ok(())
    }

    /// Follows a stored registration, and connects the agent that has waited for it.
    pub(super) fn agent_admitted(&mut self, id: AgentId, replaced: Option<AgentId>, waiter: Waiter) {
        if let Some(replaced) = replaced {
            self.agents.remove(&replaced);
            self.write_off_tasks_given_up(replaced);
        }
        // A connection that was made meanwhile speaks for what was stored before.
        self.close_agent(id, outdated());
        self.agents.await_return(id, Duration::ZERO, self.now);
        if let Waiter::Session(session) = waiter
            && let Some(Phase::Admitting(report)) = self.sessions.phase_mut(session)
        {
            let report = std::mem::take(report);
            match self.accept_report(id, &report, session) {
                Ok(()) => self.connect_agent(id, session, report),
                Err(refusal) => self.close(session, refusal),
            }
        }
    }

    fn connect_agent(&mut self, id: AgentId, session: SessionId, mut report: Report) {
        self.controllers.recorder.expect_repeats(id);
        self.agents.modify(id, |agent| agent.seat = std::mem::take(&mut report.seat));
        self.sessions.set_phase(session, Phase::Agent(id));
        self.agents.set_presence(id, Presence::Connected(session), self.now);
        let epoch = self.registry.epoch(id);
        for task in report.tasks.values().filter(|task| task.epoch.agent == id && task.epoch != epoch) {
            if self.registry.is_epoch_valid(task.epoch, task.id.framework) {
                self.send_to_agent(id, ToAgent::Keep(task.id));
            }
        }
        self.send_to_agent(id, ToAgent::Registered(epoch));
        let info = &self.registry.agents[&id].info;
        info!("agent {} ({id}) connected with {}", info.name, info.total);
        self.record_agent(id, AgentChange::Connected);
        self.controllers.autoscaler.review_soon();
        self.adopt(id, report);
        self.refresh_availability(id);
        self.consult(|controllers, view| controllers.drains.follow(view, id));
        for volume in self.registry.agents[&id].reserved.to_erase.clone() {
            self.send_to_agent(id, ToAgent::Erase(volume));
        }
        self.stop_awaiting(id);
    }

    /// Notes why an agent cannot start tasks, or that it can again. The tasks that it runs are not affected.
    pub(super) fn set_fault(&mut self, id: AgentId, fault: Option<String>) {
        let name = &self.registry.agents[&id].info.name;
        let fault = fault.map(Reason::text);
        match &fault {
            same if *same == self.agents[&id].fault => return,
            Some(fault) => warn!("agent {name} ({id}) cannot start tasks: {fault:?}"),
            None => info!("agent {name} ({id}) can start tasks again"),
        }
        self.agents.modify(id, |agent| agent.fault = fault);
        self.controllers.autoscaler.review_soon();
    }

    pub(super) fn agent_disconnected(&mut self, id: AgentId, silent_for: Duration) {
        if let Some(agent) = self.registry.agents.get(&id) {
            info!("agent {} ({id}) disconnected", agent.info.name);
            if agent.lost.is_none() {
                self.record_agent(id, AgentChange::Disconnected);
            }
        }
        if self.registry.worker_on(id).is_some() {
            self.controllers.autoscaler.list_workers_soon(self.now);
        }

        let were_most_away = self.agents.absences.are_most_away();
        self.agents.await_return(id, silent_for, self.now);
        self.refresh_availability(id);
        if self.agents.absences.are_most_away() && !were_most_away {
            warn!(
                "most agents are disconnected, which may be this master's fault, so it will wait longer before it marks them unreachable"
            );
        }
    }

    /// Sends a message to a connected agent. What an absent one misses is made up for when it returns.
    pub(super) fn send_to_agent(&mut self, id: AgentId, message: ToAgent) {
        if let Some(session) = self.agents.session(id) {
            self.effects.push(Effect::ToAgent(session, message));
        }
    }

    /// Stores the loss of the agents whose timeouts are over, and the end of frameworks' waits for them.
    pub(super) fn give_up_overdue_agents(&mut self) {
        while let Some((_, id)) = self.agents.absences.next_loss().filter(|&(due, _)| due <= self.now) {
            self.agents.set_presence(id, Presence::Leaving, self.now);
            self.store(Command::LoseAgent(self.registry.epoch(id), self.now), Waiter::Nobody);
        }
        while let Some(&wait) = self.waits.first().filter(|wait| wait.until <= self.now) {
            self.waits.pop_first();
            let epoch = AgentEpoch { agent: wait.agent, number: wait.epoch };
            if self.registry.is_unreachable(wait.agent) && self.registry.epoch(wait.agent) == epoch {
                self.store(Command::StopWaiting(epoch, wait.agent_wait), Waiter::Nobody);
            }
        }
    }

    pub(super) fn agent_lost(&mut self, id: AgentId) {
        warn!("agent {} ({id}) is unreachable", self.registry.agents[&id].info.name);
        self.close_agent(id, Refusal::Unavailable("the master has marked this agent unreachable".into()));
        self.give_up_agent(id);
    }

    /// Takes an agent out of the ledger, and writes off its tasks or has them waited for.
    pub(super) fn give_up_agent(&mut self, id: AgentId) {
        self.agents.set_presence(id, Presence::Gone, self.now);
        self.agents.modify(id, |agent| {
            agent.is_in_ledger = false;
            agent.fault = None;
        });
        self.tasks.close_account(&mut self.allocator, id);
        self.watchers.resume(id, None);
        self.review_warnings_soon();
        self.write_off_tasks_given_up(id);
        for task in self.tasks.open_on(id).collect::<Vec<_>>() {
            self.wait_for(task);
        }
        self.tell_watchers(&Notice::AgentLost(id));
        self.stop_awaiting(id);
    }

    /// Writes off the tasks that nobody waits for, on an agent that is unreachable or no longer in the registry.
    pub(super) fn write_off_tasks_given_up(&mut self, agent: AgentId) {
        let is_given_up = |&id: &TaskId| {
            self.tasks.get(id).is_some_and(|task| !self.registry.is_epoch_valid(task.epoch, id.framework))
        };
        for task in self.tasks.open_on(agent).filter(is_given_up).collect::<Vec<_>>() {
            self.write_off(task);
        }
        if let Some(state) = self.agents.get_mut(&agent) {
            state.postponed.retain(|id| self.tasks.get(id).is_some_and(|task| !task.retired));
        }
    }

    /// If an open task's agent is unreachable, tells its scheduler so and sees that the wait will end.
    pub(super) fn wait_for(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(id) else { return };
        let (agent, is_live) = (task.epoch.agent, task.is_live());
        let Some(lost) = self.registry.agents[&agent].lost else { return };
        let agent_wait = self.registry.agent_wait_of(id.framework);
        // The agent may have come back while there was no leader to come back to.
        let until = (lost + agent_wait).max(self.elected + self.agents.absences.timeout);
        self.waits.insert(Wait { until, agent, epoch: self.registry.epoch(agent).number, agent_wait });
        if is_live {
            let status = Status::verdict(id, TaskState::Unreachable, Reason::AgentLost, self.now);
            self.notify(id.framework, Notice::Status { agent, status });
        }
    }

    /// Has a process without state wait while the agent is away on another host. A clone may start while the original
    /// is away, as at an election, and has no tasks to lose by waiting.
    fn check_absent_holder(&self, id: AgentId, host: &Name) -> Result<(), Refusal> {
        let own_host = &self.registry.agents[&id].info.host;
        if matches!(self.agents[&id].presence(), Presence::Away { .. }) && own_host != host {
            return Err(Refusal::Unavailable(format!(
                "the agent {id} was last on {own_host}, and may still reconnect from there"
            )));
        }
        Ok(())
    }

    /// Has a process that may be a clone wait, while the connected one is asked for a sign of life.
    fn check_seat(&mut self, id: AgentId, claimed: &Seat) -> Result<(), Refusal> {
        let connected = self.agents.get_mut(&id).filter(|agent| agent.presence().session().is_some());
        match connected.map(|agent| agent.seat.judge(claimed)) {
            None | Some(Claimant::Successor) => Ok(()),
            Some(Claimant::Clone) => Err(Refusal::Superseded),
            Some(Claimant::Undecided) => {
                // The agent answers this at once, and has nothing to send.
                self.send_to_agent(id, ToAgent::Resend(NOBODY));
                Err(Refusal::Unavailable(format!(
                    "the agent {id} is still connected from another directory, or from before a reboot"
                )))
            }
        }
    }

    /// Tells the allocator whether the agent can be offered, after any change that bears on that.
    pub(super) fn refresh_availability(&mut self, id: AgentId) {
        let availability = Availability {
            is_connected: self.agents.session(id).is_some(),
            is_draining: self.registry.drain_deadline(id).is_some(),
            fault: self.agents.get(&id).and_then(|agent| agent.fault.clone()),
        };
        let rescinded = self.allocator.set_availability(id, availability);
        self.rescind(rescinded);
    }

    pub(super) fn tell_of_drain(&mut self, framework: FrameworkId, agent: AgentId) {
        self.notify(framework, Notice::Drain(agent, self.registry.drain_deadline(agent)));
    }

    /// Forgets an agent that has been removed from the registry.
    pub(super) fn agent_gone(&mut self, id: AgentId) {
        info!("agent {id} is gone, and cannot join again");
        self.close_agent(id, Refusal::AgentGone);
        self.give_up_agent(id);
        self.agents.remove(&id);
    }

    pub(super) fn reservations_on(&self, agent: AgentId) -> Reservations {
        let stored = &self.registry.agents[&agent];
        self.registry.reservations(&stored.info, &stored.reserved)
    }

    /// Tells the allocator of a connected agent's reservations. One that is away may have been stored with another
    /// total, so its reservations wait for its report.
    pub(super) fn follow_reservations(&mut self, agent: AgentId, waiter: Waiter) {
        if self.agents.session(agent).is_some() {
            let author = if let Waiter::Request(_, author) = waiter { author } else { None };
            let rescinded = self.allocator.set_reservations(agent, self.reservations_on(agent), author);
            self.rescind(rescinded);
        }
    }
}
