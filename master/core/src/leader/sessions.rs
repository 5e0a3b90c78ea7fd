//! Connections: who may open one of which kind, and what happens when it ends.

use std::time::Duration;

use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::Rights;
use tender_protocol::{AgentId, Digest, FrameworkId, Refusal, Term, Version, limits};

use super::Core;
use crate::cluster::{Phase, Report, Session, SessionId, forbidden};
use crate::events::Effect;

impl Core {
    /// Welcomes a connection, if its token suits its kind of peer.
    pub(super) fn open_session(
        &mut self,
        id: SessionId,
        token: Digest,
        kind: PeerKind,
        term: Term,
        version: Version,
    ) -> Result<(), Refusal> {
        // First of all, as a deposed leader may not know the token.
        if term > self.registry.term {
            return Err(Refusal::Unavailable(
                "this master's term is older than that of a leader that has already been seen".into(),
            ));
        }
        let (token, rights) = self.registry.token_with(&token).ok_or(Refusal::UnknownToken)?;
        let phase = match (kind, rights) {
            (PeerKind::Agent, Rights::Agent) => Phase::Reporting(Report::default()),
            (PeerKind::Agent, _) => {
                return Err(Refusal::Forbidden(
                    "an agent needs an agent token; use the master's agent-access.toml".into(),
                ));
            }
            (PeerKind::Scheduler, Rights::Operator | Rights::User { .. } | Rights::Driver { .. }) => {
                Phase::Unsubscribed
            }
            (PeerKind::Scheduler, _) => return Err(forbidden(rights, "run frameworks")),
            (PeerKind::Client, Rights::Agent) => {
                return Err(forbidden(rights, "do anything but join as an agent"));
            }
            (PeerKind::Client, _) => Phase::Client,
            (PeerKind::Master, _) => return Err(forbidden(rights, "stand in for a master's certificate")),
        };
        let deadline = (kind != PeerKind::Client).then(|| self.now + limits::REGISTRATION);
        self.sessions.open(id, Session { token, rights: rights.clone(), version, phase }, deadline)?;
        self.effects.push(Effect::Welcome(id, self.registry.term));
        Ok(())
    }

    pub(super) fn close(&mut self, session: SessionId, refusal: Refusal) {
        self.end_session(session, Duration::ZERO);
        self.effects.push(Effect::Close(session, refusal));
    }

    /// Closes the agent's connection, if it has one.
    pub(super) fn close_agent(&mut self, id: AgentId, refusal: Refusal) {
        if let Some(session) = self.agents.session(id) {
            self.close(session, refusal);
        }
    }

    /// Closes the connection of the framework's scheduler, if it has one.
    pub(super) fn close_scheduler(&mut self, id: FrameworkId, refusal: Refusal) {
        if let Some(session) = self.frameworks.session(id) {
            self.close(session, refusal);
        }
    }

    pub(super) fn close_overdue_sessions(&mut self) {
        while let Some(session) = self.sessions.pop_overdue(self.now) {
            self.close(session, Refusal::Unavailable("registering took too long".into()));
        }
    }

    pub(super) fn end_session(&mut self, session: SessionId, silent_for: Duration) {
        match self.sessions.remove(session) {
            Some(Phase::Agent(id)) => self.agent_disconnected(id, silent_for),
            Some(Phase::Scheduler(id)) => self.scheduler_disconnected(id),
            _ => {}
        }
    }
}
