//! Connections: who may open one in which role, and what happens when it ends.

use std::time::Duration;

use tender_protocol::messages::Role;
use tender_protocol::messages::request::Rights;
use tender_protocol::{AgentId, Digest, FrameworkId, Refusal, Term, TokenId, limits};

use super::recovery::Report;
use super::{Core, Effect, SessionId};

pub(super) struct Session {
    pub(super) token: TokenId,
    pub(super) phase: Phase,
}

/// Decides which messages are in turn.
pub(super) enum Phase {
    Client,
    /// An agent that is listing its tasks.
    Reporting(Report),
    /// An agent whose registration is being stored.
    Admitting(Report),
    Agent(AgentId),
    /// A scheduler that has yet to subscribe.
    Unsubscribed,
    /// A scheduler whose framework is being stored.
    Subscribing,
    Scheduler(FrameworkId),
}

pub(super) fn out_of_turn() -> Refusal {
    Refusal::Violation("a message came out of turn".into())
}

pub(super) fn forbidden(rights: &Rights, action: &str) -> Refusal {
    Refusal::Forbidden(format!("this {} token cannot {action}; use another access file", rights.kind()))
}

impl Core {
    pub(super) fn greet(
        &mut self,
        id: SessionId,
        token: Digest,
        role: Role,
        term: Term,
    ) -> Result<(), Refusal> {
        let (token, rights) = self.registry.token_with(&token).ok_or(Refusal::UnknownToken)?;
        let phase = match (role, rights) {
            (Role::Agent, Rights::Agent) => Phase::Reporting(Report::default()),
            (Role::Agent, _) => return Err(forbidden(rights, "join as an agent, as agent-access.toml can")),
            (Role::Scheduler, Rights::Operator | Rights::User { .. }) => Phase::Unsubscribed,
            (Role::Scheduler, _) => return Err(forbidden(rights, "run frameworks")),
            (Role::Client, Rights::Agent) => {
                return Err(forbidden(rights, "do anything but join as an agent"));
            }
            (Role::Client, _) => Phase::Client,
        };
        if term > self.registry.term {
            return Err(Refusal::Unavailable("this master is older than a leader that came before".into()));
        }
        if self.sessions.len() >= limits::CONNECTIONS {
            return Err(Refusal::Unavailable("the master has too many connections".into()));
        }
        self.sessions.insert(id, Session { token, phase });
        self.effects.push(Effect::Welcome(id, self.registry.term));
        Ok(())
    }

    pub(super) fn rights(&self, session: SessionId) -> Result<&Rights, Refusal> {
        let session = self
            .sessions
            .get(&session)
            .ok_or_else(|| Refusal::Unavailable("the connection has ended".into()))?;
        Ok(&self.registry.tokens[&session.token].rights)
    }

    pub(super) fn phase(&self, session: SessionId) -> Option<&Phase> {
        self.sessions.get(&session).map(|session| &session.phase)
    }

    /// Returns the phase that it was in.
    pub(super) fn set_phase(&mut self, session: SessionId, phase: Phase) -> Option<Phase> {
        self.sessions.get_mut(&session).map(|session| std::mem::replace(&mut session.phase, phase))
    }

    pub(super) fn close(&mut self, session: SessionId, refusal: Refusal) {
        self.end_session(session, Duration::ZERO);
        self.effects.push(Effect::Close(session, refusal));
    }

    pub(super) fn close_sessions_of(&mut self, token: TokenId) {
        let holders = self.sessions.iter().filter(|(_, session)| session.token == token);
        for session in holders.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(session, Refusal::UnknownToken);
        }
    }

    pub(super) fn end_session(&mut self, session: SessionId, silent_for: Duration) {
        match self.sessions.remove(&session).map(|session| session.phase) {
            Some(Phase::Agent(id)) => self.agent_disconnected(id, silent_for),
            Some(Phase::Scheduler(id)) => self.scheduler_disconnected(id),
            _ => {}
        }
    }
}
