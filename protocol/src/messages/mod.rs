//! Every message that crosses a process boundary.
//!
//! A peer opens a QUIC connection to a master and one stream on it, sends [`Hello`] and reads [`Greeting`]s
//! until it is welcome. That stream then carries [`agent`] or [`scheduler`] messages, and the master may open a
//! one-way stream of [`MasterList`]s. Each [`request`] has a stream of its own,
//! so that a slow transfer delays nothing else. To refuse a peer, the master closes the connection with an
//! encoded [`Refusal`] as the reason.

#[doc(hidden)]
pub mod agent;
pub mod attach;
pub mod autoscale;
#[doc(hidden)]
pub mod executor;
pub mod files;
#[cfg(test)]
mod golden;
pub mod history;
pub mod records;
pub mod request;
#[doc(hidden)]
pub mod scheduler;
pub mod schedules;
pub mod secrets;
pub mod submission;
pub mod usage;
pub mod views;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Refusal, Term, Version};

/// The versions of the protocol that this build speaks.
pub const VERSIONS: Versions = Versions { oldest: Version::FIRST, newest: Version::NEWEST };

/// The range of versions that one side speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The oldest version that it can still read and write.
    pub oldest: Version,
    /// The latest version that it has.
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
    /// The versions that the peer speaks.
    pub versions: Versions,
    /// The token from the peer's access file.
    pub token: Secret,
    /// What the peer connects as.
    pub kind: PeerKind,
    /// The latest leader's term that the peer has seen.
    pub term: Term,
}

/// What a peer connects as, which decides the messages on its first stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Master)]
pub enum PeerKind {
    /// A peer that makes only requests.
    Client,
    /// An agent, which goes on to register.
    Agent,
    /// A framework's scheduler, which goes on to subscribe.
    Scheduler,
    /// Another master, which shows a certificate in place of a token.
    Master,
}

/// The answer to [`Hello`]. Its layout, too, is the same in every version.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Heartbeat)]
pub enum Greeting {
    /// This master does not lead. It sends a welcome if it is elected.
    Standby(MasterList),
    /// This master leads, and has accepted the token.
    Welcome {
        /// The version of all further messages.
        version: Version,
        /// The leader's term.
        term: Term,
        /// The masters, as the leader knows them.
        master_list: MasterList,
    },
    /// Tells an agent to send a packet at least this often. It comes before the other greetings.
    Heartbeat(Duration),
}

/// The addresses of a cluster's masters. It is part of a greeting, and so has one layout in every version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterList {
    /// Rises with each change, so that a peer can tell which of two lists is later.
    pub revision: (u64, u64),
    /// The host and port of each master.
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
