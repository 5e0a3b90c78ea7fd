//! The open connections, each with its token and the phase that it is in.

use std::collections::VecDeque;

use tender_allocator::{IdMap, Tally};
use tender_protocol::messages::request::Rights;
use tender_protocol::{AgentId, FrameworkId, Refusal, Time, TokenId, Version, limits};

use super::report::Report;

#[derive(Default)]
pub(crate) struct Sessions {
    open: IdMap<SessionId, Session>,
    per_token: Tally<TokenId>,
    /// When each recent agent or scheduler must have registered, the earliest first.
    deadlines: VecDeque<(Time, SessionId)>,
}

pub(crate) struct Session {
    pub(crate) token: TokenId,
    pub(crate) rights: Rights,
    pub(crate) version: Version,
    pub(crate) phase: Phase,
}

impl Sessions {
    /// Adds a session, which is overdue unless it has registered or subscribed by the `deadline`.
    pub(crate) fn open(
        &mut self,
        id: SessionId,
        session: Session,
        deadline: Option<Time>,
    ) -> Result<(), Refusal> {
        if self.per_token.get(&session.token) >= session.rights.most_connections() {
            return Err(Refusal::Unavailable("this token has too many connections".into()));
        }
        if self.open.len() >= limits::CONNECTIONS {
            return Err(Refusal::Unavailable("the master has too many connections".into()));
        }
        if let Some(deadline) = deadline {
            self.deadlines.push_back((deadline, id));
        }
        self.per_token.add(session.token);
        self.open.insert(id, session);
        Ok(())
    }

    /// Ends a session, and gives the phase that it was in.
    pub(crate) fn remove(&mut self, id: SessionId) -> Option<Phase> {
        let session = self.open.remove(&id)?;
        self.per_token.remove(session.token);
        Some(session.phase)
    }

    pub(crate) fn pop_overdue(&mut self, now: Time) -> Option<SessionId> {
        loop {
            let (_, id) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now)?;
            if matches!(self.phase(id), Some(Phase::Reporting(_) | Phase::Unsubscribed)) {
                return Some(id);
            }
        }
    }

    pub(crate) fn of_token(&self, token: TokenId) -> Vec<SessionId> {
        let holders = self.open.iter().filter(|(_, session)| session.token == token);
        holders.take(self.per_token.get(&token)).map(|(&id, _)| id).collect()
    }

    pub(crate) fn rights(&self, id: SessionId) -> Result<&Rights, Refusal> {
        Ok(self.token(id)?.1)
    }

    pub(crate) fn token(&self, id: SessionId) -> Result<(TokenId, &Rights), Refusal> {
        let session =
            self.open.get(&id).ok_or_else(|| Refusal::Unavailable("the connection has ended".into()))?;
        Ok((session.token, &session.rights))
    }

    pub(crate) fn phase(&self, id: SessionId) -> Option<&Phase> {
        self.open.get(&id).map(|session| &session.phase)
    }

    /// The version that its peer has agreed to; the first for a session that has ended.
    pub(crate) fn version(&self, id: SessionId) -> Version {
        self.open.get(&id).map_or(Version::FIRST, |session| session.version)
    }

    pub(crate) fn phase_mut(&mut self, id: SessionId) -> Option<&mut Phase> {
        self.open.get_mut(&id).map(|session| &mut session.phase)
    }

    pub(crate) fn set_phase(&mut self, id: SessionId, phase: Phase) {
        self.open.modify(id, |session| session.phase = phase);
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.front().map(|&(deadline, _)| deadline)
    }
}

/// Decides which messages are in turn.
pub(crate) enum Phase {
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

pub(crate) fn out_of_turn() -> Refusal {
    Refusal::Violation("a message came out of turn".into())
}

/// For a peer that has two connections. It may have kept either, so it is not told to give up.
pub(crate) fn outdated() -> Refusal {
    Refusal::Unavailable("a later connection has taken this one's place".into())
}

pub(crate) fn forbidden(rights: &Rights, action: &str) -> Refusal {
    Refusal::Forbidden(format!("this {} token cannot {action}; use another access file", rights.kind()))
}

/// Names a connection. The event loop never uses one twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);
