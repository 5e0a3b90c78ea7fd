//! What a master keeps on disk and sends to the other masters. These are Tender's own types, so that neither
//! format changes with the Raft library.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::registry::Proposal;

/// Drawn at random when a folder is first used, so that a master that has lost its disk is a new member.
pub(crate) type MasterId = u64;

/// A place in the log. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) term: u64,
    pub(crate) leader: MasterId,
    pub(crate) index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: MasterId,
    /// Whether a majority is known to have voted the same.
    pub(crate) is_won: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) position: Position,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Blank,
    Proposal(Proposal),
    Members(Members),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or during a change the old and the new. A decision needs a majority of each.
    pub(crate) voters: Vec<BTreeSet<MasterId>>,
    /// Also of those that are joining, and have no vote yet.
    pub(crate) addresses: BTreeMap<MasterId, String>,
}

impl Members {
    pub(crate) fn has_vote(&self, id: MasterId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&id))
    }

    pub(crate) fn is_majority(&self, counts: impl Fn(MasterId) -> bool) -> bool {
        self.voters.iter().all(|voters| 2 * voters.iter().filter(|&&id| counts(id)).count() > voters.len())
    }
}

/// How far the log has been applied, and who the members were then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) applied: Option<Position>,
    pub(crate) members: Members,
    pub(crate) members_since: Option<Position>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) progress: Progress,
    /// An encoded [`Registry`](crate::registry::Registry).
    pub(crate) registry: Bytes,
}
