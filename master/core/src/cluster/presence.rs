//! The stages between being connected and being given up, which agents and frameworks share.

use tender_protocol::Time;

use super::sessions::SessionId;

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
