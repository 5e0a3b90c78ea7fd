//! An agent's life in the cluster: registering, disconnecting, and being given up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::messages::agent::{Registration, ToAgent, ToMaster};
use tender_protocol::messages::history::AgentChange;
use tender_protocol::{AgentId, FrameworkId, Name, Reason, Refusal, Resources, TaskId, Version, limits};
use tracing::{info, warn};

use super::recovery::{NOBODY, Postponed, Report};
use super::seats::Seat;
use super::sessions::{Phase, out_of_turn, outdated};
use super::{Core, Effect, Presence, SessionId, Waiter};
use crate::state::Command;

pub(super) struct Agent {
    pub(super) presence: Presence,
    /// The incarnation and the session of its latest report. One that the network has delayed is out of date.
    latest: (u64, SessionId),
    /// From its report to this leader until it is given up. Only then are its tasks charged.
    pub(super) is_in_ledger: bool,
    /// The version whose work it can run, by its last report to this leader.
    pub(super) version: Option<Version>,
    pub(super) postponed: Postponed,
    /// What is used by live tasks that it reports but that cannot be its own. They are being killed.
    pub(super) strays: BTreeMap<TaskId, Resources>,
    /// The watchers whose statuses it is about to send again. Later ones must not overtake those.
    pub(super) resending: BTreeSet<FrameworkId>,
    /// Where the process that is connected, or last was, runs.
    pub(super) seat: Seat,
}

impl Core {
    pub(super) fn handle_agent(&mut self, session: SessionId, message: ToMaster) -> Result<(), Refusal> {
        let Some(phase) = self.sessions.phase_mut(session) else { return Ok(()) };
        match (phase, message) {
            (Phase::Reporting(report), ToMaster::Holds(task)) => report.add(task),
            (Phase::Reporting(report), ToMaster::Register(registration)) => {
                let report = std::mem::take(report);
                self.register(session, *registration, report)
            }
            (&mut Phase::Agent(id), ToMaster::Status(status)) => self.handle_status(id, status),
            (&mut Phase::Agent(id), ToMaster::Message { executor, data }) => {
                self.pass_to_scheduler(id, executor, data)
            }
            (&mut Phase::Agent(id), ToMaster::Usage(measured)) => {
                self.note_usage(id, measured);
                Ok(())
            }
            (&mut Phase::Agent(id), ToMaster::Erased(volume)) => {
                self.volume_erased(id, volume);
                Ok(())
            }
            (&mut Phase::Agent(id), ToMaster::Fault(fault)) => {
                self.set_fault(id, fault);
                Ok(())
            }
            (&mut Phase::Agent(id), ToMaster::Resending(NOBODY)) => {
                self.agents.modify(id, |agent| agent.seat.note_sign_of_life());
                Ok(())
            }
            (&mut Phase::Agent(id), ToMaster::Resending(framework)) => {
                self.agents.modify(id, |agent| _ = agent.resending.remove(&framework));
                Ok(())
            }
            _ => Err(out_of_turn()),
        }
    }

    fn register(
        &mut self,
        session: SessionId,
        registration: Registration,
        mut report: Report,
    ) -> Result<(), Refusal> {
        let Registration { key, incarnation, forgetful, info, keeper, fault, seat } = registration;
        let is_plain = |resources: &Resources| resources.is_concrete() && resources.volumes().is_empty();
        if !(is_plain(&info.total) && info.reserved.values().all(is_plain))
            || info.reserved.len() > limits::RESERVATIONS_PER_AGENT
            || info.sandboxes.len() > 4 * limits::PATH_BYTES
        {
            return Err(Refusal::Violation("the agent's resources or its path break the rules".into()));
        }
        report.check_against(&info.total)?;
        report.incarnation = incarnation;
        (report.fault, report.seat) = (fault, Seat::new(seat, info.host.clone()));
        report.version = keeper.min(self.sessions.version(session));

        let key = key.digest();
        let known = self.registry.agent_with(&key);
        self.check_name(known, &info.name)?;
        if let Some(id) = known {
            self.check_not_condemned(&info.name)?;
            if forgetful {
                self.check_absent_holder(id, &info.host)?;
            }
            self.accept_report(id, &report, session)?;
            if matches!(self.agents[&id].presence, Presence::Away { .. }) {
                // Coming back unchanged is the common case, and writes nothing.
                if !forgetful && self.registry.agents[&id].info == info {
                    self.connect_agent(id, session, report);
                    return Ok(());
                }
                // It must not be given up while its return is being stored.
                self.await_agent(id, Duration::ZERO);
            }
        }
        self.sessions.set_phase(session, Phase::Admitting(report));
        self.store(Command::AdmitAgent { key, info: Box::new(info), forgetful }, Waiter::Session(session));
        Ok(())
    }

    /// Unless the agent has made a later report, ends the connection that it had.
    fn accept_report(&mut self, id: AgentId, report: &Report, session: SessionId) -> Result<(), Refusal> {
        self.check_seat(id, &report.seat)?;
        let incarnation = report.incarnation;
        let agent = self.agents.get_mut(&id).expect("every stored agent has a state");
        let (earlier, (last_incarnation, _)) = (agent.presence.session(), agent.latest);
        let refusal = if incarnation == last_incarnation { outdated() } else { Refusal::Superseded };
        if (incarnation, session) < agent.latest {
            return Err(refusal);
        }
        agent.latest = (incarnation, session);
        earlier.inspect(|&earlier| self.close(earlier, refusal));
        Ok(())
    }

    /// A holder that is only away may yet be given up, so the claimant is told to wait.
    fn check_name(&self, claimant: Option<AgentId>, name: &Name) -> Result<(), Refusal> {
        let holder = self.registry.agent_named(name).filter(|&holder| Some(holder) != claimant);
        if holder.is_some_and(|holder| self.agent_session(holder).is_some()) {
            return Err(Refusal::Invalid(format!(
                "an agent named {name} is connected already; give another --name"
            )));
        }
        self.registry.agent_in_the_way(claimant, name)?;
        Ok(())
    }

    pub(super) fn agent_admitted(&mut self, id: AgentId, replaced: Option<AgentId>, waiter: Waiter) {
        if let Some(replaced) = replaced {
            self.agents.remove(&replaced);
            self.write_off_tasks_given_up(replaced);
        }
        // A connection that was made meanwhile speaks for what was stored before.
        self.agent_session(id).inspect(|&session| self.close(session, outdated()));
        self.await_agent(id, Duration::ZERO);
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
        self.agents.modify(id, |agent| agent.seat = std::mem::take(&mut report.seat));
        self.sessions.set_phase(session, Phase::Agent(id));
        self.set_agent_presence(id, Presence::Connected(session));
        let tenure = self.registry.tenure(id);
        let kept = report.tasks().filter(|task| {
            task.tenure.agent == id
                && task.tenure != tenure
                && self.registry.stands(task.tenure, task.id.framework)
        });
        self.effects.extend(kept.map(|task| Effect::ToAgent(session, ToAgent::Keep(task.id))));
        self.send_to_agent(id, ToAgent::Registered(tenure));
        let info = &self.registry.agents[&id].info;
        info!("agent {} ({id}) connected with {}", info.name, info.total);
        self.record_agent(id, AgentChange::Connected);
        self.autoscaler.is_stale = true;
        self.adopt(id, report);
        self.follow_drain(id);
        self.order_erasures(id);
        self.stop_awaiting(id);
    }

    /// Whether its admission is being stored, after which it will be offered again.
    pub(super) fn is_returning(&self, id: AgentId) -> bool {
        matches!(self.sessions.phase(self.agents[&id].latest.1), Some(Phase::Admitting(_)))
    }

    /// Stops offering an agent that cannot start tasks, or begins again. Those that it runs are not affected.
    pub(super) fn set_fault(&mut self, id: AgentId, fault: Option<String>) {
        let (name, fault) = (&self.registry.agents[&id].info.name, fault.map(Reason::text));
        match &fault {
            same if same.as_deref() == self.allocator.fault_of(id) => return,
            Some(fault) => warn!("agent {name} ({id}) cannot start tasks: {fault:?}"),
            None => info!("agent {name} ({id}) can start tasks again"),
        }
        let rescinded = self.allocator.set_fault(id, fault);
        self.rescind(rescinded);
        if self.drain_deadline(id).is_none() {
            self.allocator.resume_agent(id);
        }
        self.autoscaler.is_stale = true;
    }

    pub(super) fn agent_disconnected(&mut self, id: AgentId, silent_for: Duration) {
        self.registry.agents.get(&id).inspect(|agent| info!("agent {} ({id}) disconnected", agent.info.name));
        if self.registry.agents.get(&id).is_some_and(|agent| agent.lost.is_none()) {
            self.record_agent(id, AgentChange::Disconnected);
        }
        if self.registry.worker_on(id).is_some() {
            self.list_workers_soon();
        }
        let rescinded = self.allocator.suspend_agent(id);
        self.rescind(rescinded);
        let was_in_doubt = self.absences.are_most();
        self.await_agent(id, silent_for);
        if self.absences.are_most() && !was_in_doubt {
            warn!("most agents are away, which may be this master's fault; it will be slow to give them up");
        }
    }

    /// Gives the agent what is left of its timeout to connect.
    pub(super) fn await_agent(&mut self, id: AgentId, silent_for: Duration) {
        let until = self.now + self.absences.timeout.saturating_sub(silent_for);
        self.set_agent_presence(id, Presence::Away { until });
    }

    /// The only way in which that changes, so that the absences stay in step.
    pub(super) fn set_agent_presence(&mut self, id: AgentId, presence: Presence) {
        let (is_in_ledger, postponed, strays, resending, seat) = Default::default();
        let new = Agent {
            presence: Presence::Gone,
            latest: (0, SessionId(0)),
            is_in_ledger,
            version: None,
            postponed,
            strays,
            resending,
            seat,
        };
        let old = std::mem::replace(&mut self.agents.get_or_insert(id, new).presence, presence);
        self.absences.follow(id, old, presence, self.now);
    }

    pub(super) fn agent_session(&self, id: AgentId) -> Option<SessionId> {
        self.agents.get(&id)?.presence.session()
    }

    /// What an absent agent misses is made up for when it returns.
    pub(super) fn send_to_agent(&mut self, id: AgentId, message: ToAgent) {
        self.effects.extend(self.agent_session(id).map(|session| Effect::ToAgent(session, message)));
    }
}
