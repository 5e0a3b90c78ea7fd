//! The open connections, each with its token and its phase, and whether an agent or a scheduler has one.

use std::collections::VecDeque;

use tender_allocator::{IdMap, Tally};
use tender_protocol::messages::request::Rights;
use tender_protocol::{AgentId, FrameworkId, Refusal, Time, TokenId, Version, limits};

use super::report::Report;

/// The table of open sessions.
#[derive(Default)]
pub(crate) struct Sessions {
    open: IdMap<SessionId, Session>,
    per_token: Tally<TokenId>,
    /// When each recent agent or scheduler must have registered, the earliest first.
    deadlines: VecDeque<(Time, SessionId)>,
}

/// A connection whose token has been accepted.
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

    /// The next session that has not registered or subscribed in time.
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

    /// The framework that the session's scheduler has subscribed to.
    pub(crate) fn framework_of(&self, id: SessionId) -> Option<FrameworkId> {
        if let &Phase::Scheduler(framework) = self.phase(id)? { Some(framework) } else { None }
    }

    /// The version that the session's peer has agreed to; the first for a session that has ended.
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

/// How far a session has come, which decides what messages are in turn.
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

/// The refusal for a peer that has two connections. It may have kept either, so it is not told to give up.
pub(crate) fn outdated() -> Refusal {
    Refusal::Unavailable("a newer connection has replaced this one".into())
}

pub(crate) fn forbidden(rights: &Rights, action: &str) -> Refusal {
    Refusal::Forbidden(format!(
        "this {} token cannot {action}; use an access file with more rights, or ask an operator",
        rights.kind()
    ))
}

/// Names a connection. The event loop never uses one twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// Whether an agent or a scheduler is connected, and how far the leader is in giving it up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected(SessionId),
    Away {
        until: Time,
    },
    /// The decision to give it up is being stored.
    Leaving,
    /// The decision to give it up has been stored.
    #[default]
    Gone,
}

impl Presence {
    pub(crate) fn session(self) -> Option<SessionId> {
        match self {
            Presence::Connected(session) => Some(session),
            Presence::Away { .. } | Presence::Leaving | Presence::Gone => None,
        }
    }
}
