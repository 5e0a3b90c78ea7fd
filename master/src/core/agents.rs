//! An agent's life in the cluster: registering, disconnecting, and being given up.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::messages::agent::{Registration, ToAgent, ToMaster};
use tender_protocol::{AgentId, Name, Refusal, Resources, TaskId, limits};
use tracing::{info, warn};

use super::recovery::{Postponed, Report};
use super::sessions::{Phase, out_of_turn};
use super::{Core, Effect, Member, Presence, SessionId, Waiter};
use crate::registry::Command;

pub(super) struct Agent {
    pub(super) presence: Presence,
    /// The latest that this leader has seen.
    incarnation: u64,
    pub(super) postponed: Postponed,
    /// What is used by live tasks that it reports but that cannot be its own. They are being killed.
    pub(super) strays: BTreeMap<TaskId, Resources>,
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
            _ => Err(out_of_turn()),
        }
    }

    fn register(
        &mut self,
        session: SessionId,
        registration: Registration,
        mut report: Report,
    ) -> Result<(), Refusal> {
        let Registration { key, incarnation, forgetful, info } = registration;
        if !info.total.is_concrete() || info.sandboxes.len() > 4 * limits::PATH_BYTES {
            return Err(Refusal::Violation("an agent must name its ports, and have a real path".into()));
        }
        report.check_against(&info.total)?;
        report.incarnation = incarnation;

        let key = key.digest();
        let known = self.registry.agent_with(&key);
        self.check_name(known, &info.name)?;
        let state = known.and_then(|id| self.agents.get(&id));
        if state.is_some_and(|state| incarnation < state.incarnation) {
            return Err(Refusal::Superseded);
        }
        let is_member = state.is_some_and(|state| state.presence != Presence::Leaving);
        if let Some(id) = known.filter(|_| is_member) {
            self.supersede_agent(id);
            // Coming back unchanged is the common case, and writes nothing.
            if !forgetful && self.registry.agents[&id].info == info {
                self.connect_agent(id, session, report);
                return Ok(());
            }
            // It must not be given up while its return is being stored.
            self.await_agent(id, Duration::ZERO);
        }
        self.sessions.set_phase(session, Phase::Admitting(report));
        self.store(Command::AdmitAgent { key, info: Box::new(info), forgetful }, Waiter::Session(session));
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

    pub(super) fn agent_admitted(&mut self, id: AgentId, waiter: Waiter) {
        // A connection that was made meanwhile speaks for what was stored before.
        self.supersede_agent(id);
        self.await_agent(id, Duration::ZERO);
        if let Waiter::Session(session) = waiter
            && let Some(Phase::Admitting(report)) = self.sessions.phase_mut(session)
        {
            let report = std::mem::take(report);
            self.connect_agent(id, session, report);
        }
    }

    fn connect_agent(&mut self, id: AgentId, session: SessionId, report: Report) {
        self.sessions.set_phase(session, Phase::Agent(id));
        self.set_presence(Member::Agent(id), Presence::Connected(session));
        self.agents.entry(id).and_modify(|agent| agent.incarnation = report.incarnation);
        self.send_to_agent(id, ToAgent::Registered(self.registry.tenure(id)));
        let info = &self.registry.agents[&id].info;
        info!("agent {} ({id}) connected with {}", info.name, info.total);
        self.adopt(id, report);
        self.stop_awaiting(id);
    }

    fn supersede_agent(&mut self, id: AgentId) {
        if let Some(session) = self.agent_session(id) {
            self.close(session, Refusal::Superseded);
        }
    }

    pub(super) fn agent_disconnected(&mut self, id: AgentId, silent_for: Duration) {
        info!("agent {} ({id}) disconnected", self.registry.agents[&id].info.name);
        let rescinded = self.allocator.suspend_agent(id);
        self.rescind(rescinded);
        self.await_agent(id, silent_for);
    }

    /// Gives the agent what is left of its timeout to connect.
    pub(super) fn await_agent(&mut self, id: AgentId, silent_for: Duration) {
        let presence = Presence::Away { until: self.now + self.agent_timeout.saturating_sub(silent_for) };
        let (postponed, strays) = Default::default();
        self.agents.entry(id).or_insert(Agent { presence, incarnation: 0, postponed, strays });
        self.set_presence(Member::Agent(id), presence);
    }

    pub(super) fn give_up_agent(&mut self, id: AgentId) {
        self.set_presence(Member::Agent(id), Presence::Leaving);
        self.store(Command::LoseAgent(self.registry.tenure(id)), Waiter::Nobody);
    }

    pub(super) fn agent_lost(&mut self, id: AgentId) {
        warn!("agent {} ({id}) is unreachable; its tasks are lost", self.registry.agents[&id].info.name);
        if let Some(session) = self.agent_session(id) {
            self.close(session, Refusal::Unavailable("the master has given this agent up".into()));
        }
        self.set_presence(Member::Agent(id), Presence::Leaving);
        self.agents.remove(&id);
        self.stop_awaiting(id);
        self.allocator.remove_agent(id);
        self.review_warnings_soon();
        for task in self.tasks.open_on(id).collect::<Vec<_>>() {
            self.write_off(task);
        }
    }

    pub(super) fn agent_session(&self, id: AgentId) -> Option<SessionId> {
        self.agents.get(&id)?.presence.session()
    }

    /// What an absent agent misses is made up for when it returns.
    pub(super) fn send_to_agent(&mut self, id: AgentId, message: ToAgent) {
        self.effects.extend(self.agent_session(id).map(|session| Effect::ToAgent(session, message)));
    }
}
