//! Connections: who may open one in which role, and what happens when it ends.

use std::collections::VecDeque;
use std::time::Duration;

use tender_allocator::{IdMap, Tally};
use tender_protocol::messages::Role;
use tender_protocol::messages::request::Rights;
use tender_protocol::{AgentId, Digest, FrameworkId, Refusal, Term, Time, TokenId, Version, limits};

use super::recovery::Report;
use super::{Core, Effect, SessionId};

#[derive(Default)]
pub(super) struct Sessions {
    open: IdMap<SessionId, Session>,
    per_token: Tally<TokenId>,
    /// When each recent agent or scheduler must have registered, the earliest first.
    deadlines: VecDeque<(Time, SessionId)>,
}

struct Session {
    token: TokenId,
    version: Version,
    phase: Phase,
}

impl Sessions {
    pub(super) fn phase(&self, id: SessionId) -> Option<&Phase> {
        self.open.get(&id).map(|session| &session.phase)
    }

    /// The version that its peer has agreed to; the first for a session that has ended.
    pub(super) fn version(&self, id: SessionId) -> Version {
        self.open.get(&id).map_or(Version::FIRST, |session| session.version)
    }

    pub(super) fn phase_mut(&mut self, id: SessionId) -> Option<&mut Phase> {
        self.open.get_mut(&id).map(|session| &mut session.phase)
    }

    pub(super) fn set_phase(&mut self, id: SessionId, phase: Phase) {
        self.open.modify(id, |session| session.phase = phase);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.front().map(|&(deadline, _)| deadline)
    }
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

/// For a peer that has two connections. It may have kept either, so it is not told to give up.
pub(super) fn outdated() -> Refusal {
    Refusal::Unavailable("a later connection has taken this one's place".into())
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
        version: Version,
    ) -> Result<(), Refusal> {
        // First of all, as a deposed leader may not know the token.
        if term > self.registry.term {
            return Err(Refusal::Unavailable("this master is older than a leader that came before".into()));
        }
        let (token, rights) = self.registry.token_with(&token).ok_or(Refusal::UnknownToken)?;
        let phase = match (role, rights) {
            (Role::Agent, Rights::Agent) => Phase::Reporting(Report::default()),
            (Role::Agent, _) => {
                return Err(Refusal::Forbidden(
                    "an agent needs an agent token; use the master's agent-access.toml".into(),
                ));
            }
            (Role::Scheduler, Rights::Operator | Rights::User { .. } | Rights::Driver { .. }) => {
                Phase::Unsubscribed
            }
            (Role::Scheduler, _) => return Err(forbidden(rights, "run frameworks")),
            (Role::Client, Rights::Agent) => {
                return Err(forbidden(rights, "do anything but join as an agent"));
            }
            (Role::Client, _) => Phase::Client,
            (Role::Master, _) => return Err(forbidden(rights, "stand in for a master's certificate")),
        };
        if self.sessions.per_token.get(&token) >= rights.most_connections() {
            return Err(Refusal::Unavailable("this token has too many connections".into()));
        }
        if self.sessions.open.len() >= limits::CONNECTIONS {
            return Err(Refusal::Unavailable("the master has too many connections".into()));
        }
        self.sessions.deadlines.extend((role != Role::Client).then(|| (self.now + limits::REGISTRATION, id)));
        self.sessions.per_token.add(token);
        self.sessions.open.insert(id, Session { token, version, phase });
        self.effects.push(Effect::Welcome(id, self.registry.term));
        Ok(())
    }

    pub(super) fn rights(&self, session: SessionId) -> Result<&Rights, Refusal> {
        Ok(self.token(session)?.1)
    }

    pub(super) fn token(&self, session: SessionId) -> Result<(TokenId, &Rights), Refusal> {
        let session = self
            .sessions
            .open
            .get(&session)
            .ok_or_else(|| Refusal::Unavailable("the connection has ended".into()))?;
        Ok((session.token, &self.registry.tokens[&session.token].rights))
    }

    pub(super) fn close(&mut self, session: SessionId, refusal: Refusal) {
        self.end_session(session, Duration::ZERO);
        self.effects.push(Effect::Close(session, refusal));
    }

    pub(super) fn close_sessions_of(&mut self, token: TokenId) {
        let holders = self.sessions.open.iter().filter(|(_, session)| session.token == token);
        for session in
            holders.take(self.sessions.per_token.get(&token)).map(|(&id, _)| id).collect::<Vec<_>>()
        {
            self.close(session, Refusal::UnknownToken);
        }
    }

    pub(super) fn close_overdue_sessions(&mut self) {
        while let Some((_, session)) =
            self.sessions.deadlines.pop_front_if(|(deadline, _)| *deadline <= self.now)
        {
            if matches!(self.sessions.phase(session), Some(Phase::Reporting(_) | Phase::Unsubscribed)) {
                self.close(session, Refusal::Unavailable("registering took too long".into()));
            }
        }
    }

    pub(super) fn end_session(&mut self, session: SessionId, silent_for: Duration) {
        let Some(Session { token, phase, .. }) = self.sessions.open.remove(&session) else { return };
        self.sessions.per_token.remove(token);
        match phase {
            Phase::Agent(id) => self.agent_disconnected(id, silent_for),
            Phase::Scheduler(id) => self.scheduler_disconnected(id),
            _ => {}
        }
    }
}
