//! The errors that cross a connection.

use crate::Invalid;
use crate::codec::Versioned;

/// Why the master or an agent turned down a request or closed a connection.
// A connection may be closed before a version is agreed, so each new variant needs an `instead`.
#[derive(Clone, Debug, PartialEq, Eq, Versioned, thiserror::Error)]
#[original(..=AgentGone)]
#[non_exhaustive]
pub enum Refusal {
    /// The peers share no version of the protocol.
    #[error("the other side speaks only protocol versions {oldest} to {newest}; upgrade the older side")]
    Version {
        /// The oldest version that the refusing side speaks.
        oldest: u32,
        /// The newest version that the refusing side speaks.
        newest: u32,
    },
    /// The token is wrong or was revoked.
    #[error("the master does not know this token, or it was revoked; ask an operator for a new access file")]
    UnknownToken,
    /// The token does not give the right to do this.
    #[error("{0}")]
    Forbidden(String),
    /// Something that was named does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request breaks a rule or a limit.
    #[error("{0}")]
    Invalid(String),
    /// The request cannot be met at present, and may be later.
    #[error("{0}")]
    Unavailable(String),
    /// A message was malformed, too large or out of turn.
    #[error("the connection broke the protocol: {0}")]
    Violation(String),
    /// The framework finished, was killed, or stayed away past its failover timeout.
    #[error("{0}")]
    FrameworkEnded(String),
    /// A newer instance of this agent or scheduler has connected.
    #[error("a newer instance of this scheduler or agent has connected, and replaced this one")]
    Superseded,
    /// An operator has marked this agent gone, or the autoscaler has removed it.
    #[error(
        "this agent has been permanently marked gone, by an operator or the autoscaler; to use its machine again, give it a new --dir"
    )]
    AgentGone,
}

impl Refusal {
    /// Whether trying again unchanged is of no use.
    pub fn is_final(&self) -> bool {
        !matches!(self, Refusal::Unavailable(_))
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Refusal::Invalid(invalid.to_string())
    }
}
