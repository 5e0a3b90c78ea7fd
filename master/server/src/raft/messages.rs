//! The messages between masters.
//!
//! The caller shows its certificate, sends a [`Hello`](tender_protocol::messages::Hello) and reads a
//! [`Welcome`]. Each [`Call`] then has a stream of its own, and gets one [`Answer`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tender_core::LeaderRequest;
use tender_protocol::codec::Versioned;
use tender_protocol::{Blob, Refusal, User, Version};

use crate::store::{Entry, MasterId, Position, Progress, Vote};

/// A master's answer to another's greeting. Its layout is the same in every version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// The latest version that both masters have.
    pub(crate) version: Version,
    /// The id of the master that answers. An address can pass to another master, so the caller checks this.
    pub(crate) id: MasterId,
    pub(crate) release: String,
}

/// What one master asks of another.
#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=File)]
pub(crate) enum Call {
    /// Raft's AppendEntries.
    Append { vote: Vote, previous: Option<Position>, entries: Vec<Entry>, committed: Option<Position> },
    /// Raft's RequestVote.
    Elect { vote: Vote, last: Option<Position> },
    /// Raft's InstallSnapshot. The encoded registry follows, in pieces, and from version 2 on the
    /// [history](super::catch_up).
    Snapshot {
        vote: Vote,
        progress: Progress,
        /// The version in which the registry is encoded.
        #[since(2)]
        version: Version,
    },
    /// The caller hears no leader, and asks whether it would be elected.
    PreVote { id: MasterId, address: String, last: Option<Position> },
    /// A request that only the leader can carry out.
    LeaderRequest(LeaderRequest),
    /// A request to fetch these files from the other masters, which is answered once that is done.
    Collect(User, BTreeSet<Blob>),
    /// A request for a kept file, whose pieces follow the answer.
    File(User, Blob),
}

pub(crate) type Answer = Result<Reply, Refusal>;

/// What a master says to a [`Call`] that it has not refused.
#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=Removed)]
pub(crate) enum Reply {
    Done,
    /// Only the entries up to this one were appended.
    AppendedUpTo(Option<Position>),
    /// The log has another entry, or none, at the previous position.
    Conflict,
    /// The vote that the master holds now.
    Holds(Vote),
    /// The answer to [`Call::Elect`].
    Ballot {
        vote: Vote,
        is_granted: bool,
        last: Option<Position>,
    },
    /// The answer to [`Call::PreVote`].
    Supports(bool),
    /// The leader's news that the caller is no longer a member.
    Removed,
}
