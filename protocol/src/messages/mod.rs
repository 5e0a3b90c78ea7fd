//! Every message that crosses a process boundary.
//!
//! A peer opens a QUIC connection to a master and one stream on it, sends [`Hello`] and reads [`Greeting`]s
//! until it is welcome. That stream then carries [`agent`] or [`scheduler`] messages, and the master may open a
//! one-way stream of [`MasterList`]s. Each [`request`] has a stream of its own,
//! so that a slow transfer delays nothing else. To refuse a peer, the master closes the connection with an
//! encoded [`Refusal`] as the reason.

#[doc(hidden)]
pub mod agent;
pub mod autoscale;
#[doc(hidden)]
pub mod executor;
#[cfg(test)]
mod golden;
pub mod history;
pub mod request;
#[doc(hidden)]
pub mod scheduler;
pub mod submission;
pub mod views;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Refusal, Term, Version};

/// The versions of the protocol that this build speaks.
pub const VERSIONS: Versions = Versions { oldest: Version::FIRST, newest: Version::NEWEST };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: Version,
    pub newest: Version,
}

impl Versions {
    /// The newest version that both sides speak.
    pub fn agree(self, theirs: Versions) -> Result<Version, Refusal> {
        let version = self.newest.min(theirs.newest);
        if version < self.oldest.max(theirs.oldest) {
            return Err(Refusal::Version { oldest: self.oldest.0, newest: self.newest.0 });
        }
        Ok(version)
    }
}

/// The first message on every connection. Its layout is the same in every version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub versions: Versions,
    pub token: Secret,
    pub kind: PeerKind,
    /// The latest leader's term that the peer has seen.
    pub term: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Master)]
pub enum PeerKind {
    /// Makes only requests.
    Client,
    Agent,
    Scheduler,
    /// It shows a certificate in place of a token.
    Master,
}

/// The answer to [`Hello`]. Its layout, too, is the same in every version.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Heartbeat)]
pub enum Greeting {
    /// This master does not lead. It sends a welcome if it comes to.
    Standby(MasterList),
    Welcome {
        version: Version,
        term: Term,
        master_list: MasterList,
    },
    /// To an agent, before the others: it is to send a packet at least so often.
    Heartbeat(Duration),
}

/// The addresses of a cluster's masters. It is part of a greeting, and so has one layout in every version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterList {
    /// Rises with each change.
    pub revision: (u64, u64),
    pub addresses: Vec<String>,
}

/// Text that must not appear in a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_common_version_wins() {
        let versions = |oldest, newest| Versions { oldest: Version(oldest), newest: Version(newest) };
        let ours = versions(2, 4);
        assert_eq!(ours.agree(versions(1, 3)), Ok(Version(3)));
        assert_eq!(ours.agree(versions(4, 9)), Ok(Version(4)));
        for apart in [versions(1, 1), versions(5, 6)] {
            assert_eq!(ours.agree(apart), Err(Refusal::Version { oldest: 2, newest: 4 }));
        }
    }
}
