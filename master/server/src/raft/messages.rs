//! Between masters.
//!
//! The caller shows its certificate, sends a [`Hello`](tender_protocol::messages::Hello) and reads a
//! [`Welcome`]. Each [`Call`] then has a stream of its own, and gets one [`Answer`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tender_core::LeaderRequest;
use tender_protocol::codec::Versioned;
use tender_protocol::{Blob, Refusal, User, Version};

use crate::store::{Entry, MasterId, Position, Progress, Vote};

/// Its layout is the same in every version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// The latest that both have.
    pub(crate) version: Version,
    /// An address can pass to another master, so the caller checks this.
    pub(crate) id: MasterId,
    pub(crate) release: String,
}

#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=File)]
pub(crate) enum Call {
    Append {
        vote: Vote,
        previous: Option<Position>,
        entries: Vec<Entry>,
        agreed: Option<Position>,
    },
    Elect {
        vote: Vote,
        last: Option<Position>,
    },
    /// The encoded registry follows, in pieces.
    Snapshot {
        vote: Vote,
        progress: Progress,
        /// That of the registry.
        #[since(2)]
        version: Version,
    },
    /// The caller hears no leader, and asks whether it would be elected.
    PreVote {
        id: MasterId,
        address: String,
        last: Option<Position>,
    },
    /// For the leader.
    LeaderRequest(LeaderRequest),
    /// It is answered once the master has fetched these files from the others.
    Collect(User, BTreeSet<Blob>),
    /// The pieces of the file follow the answer.
    File(User, Blob),
}

pub(crate) type Answer = Result<Reply, Refusal>;

#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=Removed)]
pub(crate) enum Reply {
    Done,
    AppendedUpTo(Option<Position>),
    /// The log has another entry, or none, at the previous position.
    Conflict,
    /// The vote that the master holds now.
    Holds(Vote),
    Ballot {
        vote: Vote,
        is_granted: bool,
        last: Option<Position>,
    },
    Supports(bool),
    /// From the leader: the caller is no longer a member.
    Removed,
}
