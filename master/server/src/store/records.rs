//! What a master keeps on disk and sends to the other masters. These are Tender's own types, so that neither
//! format changes with the Raft library.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_core::state::{Proposal, Registry};
use tender_protocol::Version;
use tender_protocol::codec::{self, Versioned};

use super::rows::Damaged;

/// A master's id. It is drawn at random when a data directory is first used, so that a master that has lost its
/// disk is a new member.
pub(crate) type MasterId = u64;

/// A place in the log. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) term: u64,
    pub(crate) leader: MasterId,
    pub(crate) index: u64,
}

/// The master that this one has voted for, and in which of Raft's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: MasterId,
    /// Whether a majority is known to have voted the same.
    pub(crate) is_won: bool,
}

/// An entry of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) position: Position,
    pub(crate) content: Content,
}

/// What an entry of the log holds.
#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=Members)]
pub(crate) enum Content {
    /// The entry with which a new leader begins.
    Blank,
    Proposal(Proposal),
    Members(Members),
}

/// The masters of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// The voters: one set, or during a change the old and the new. A decision needs a majority of each.
    pub(crate) voters: Vec<BTreeSet<MasterId>>,
    /// The address of every member, also of one that is joining and has no vote yet.
    pub(crate) addresses: BTreeMap<MasterId, String>,
}

impl Members {
    pub(crate) fn has_vote(&self, id: MasterId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&id))
    }

    /// Whether the masters that `counts` are a majority of each set of voters.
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

/// What the log adds up to, as far as some entry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) progress: Progress,
    pub(crate) registry: EncodedRegistry,
}

/// A [`Registry`] in its cluster's version, which every master can read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EncodedRegistry {
    pub(crate) version: Version,
    pub(crate) bytes: Bytes,
}

impl EncodedRegistry {
    pub(crate) fn of(registry: &Registry) -> Result<Self> {
        let version = registry.version();
        Ok(EncodedRegistry { version, bytes: codec::encode(version, registry)?.into() })
    }

    pub(crate) fn decode(&self) -> Result<Registry> {
        let decoded = codec::decode_stored::<Registry>(self.version, &self.bytes);
        let mut registry = decoded.map_err(|error| Damaged(format!("the snapshot is a {error}")))?;
        registry.reindex();
        Ok(registry)
    }
}

impl Entry {
    /// The format that a store must have to hold this entry and what follows it.
    pub(super) fn format(&self) -> Version {
        match &self.content {
            Content::Proposal(proposal) => proposal.version(),
            Content::Blank | Content::Members(_) => Version::FIRST,
        }
    }
}
