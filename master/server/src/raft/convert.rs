//! Conversions between openraft's types and the stored ones.

use openraft::{EntryPayload, LeaderId, LogId, Membership, SnapshotMeta, StoredMembership};
use tender_core::state::Proposal;

use crate::store::{Content, EncodedRegistry, Entry, MasterId, Members, Position, Progress, Snapshot, Vote};

openraft::declare_raft_types!(
    /// Applying a proposal says whether it was enacted. A node is an address.
    pub(crate) Types: D = Proposal, R = bool, NodeId = MasterId, Node = String, SnapshotData = EncodedRegistry
);

/// An entry of the log as openraft has it. The stored form is [`Entry`].
pub(super) type RaftEntry = openraft::Entry<Types>;

impl From<LogId<MasterId>> for Position {
    fn from(id: LogId<MasterId>) -> Self {
        Position { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<Position> for LogId<MasterId> {
    fn from(position: Position) -> Self {
        LogId::new(LeaderId::new(position.term, position.leader), position.index)
    }
}

impl From<openraft::Vote<MasterId>> for Vote {
    fn from(vote: openraft::Vote<MasterId>) -> Self {
        Vote { term: vote.leader_id.term, leader: vote.leader_id.node_id, is_won: vote.committed }
    }
}

impl From<Vote> for openraft::Vote<MasterId> {
    fn from(vote: Vote) -> Self {
        Self { leader_id: LeaderId::new(vote.term, vote.leader), committed: vote.is_won }
    }
}

impl From<&Membership<MasterId, String>> for Members {
    fn from(membership: &Membership<MasterId, String>) -> Self {
        Members {
            voters: membership.get_joint_config().clone(),
            addresses: membership.nodes().map(|(&id, address)| (id, address.clone())).collect(),
        }
    }
}

impl From<Members> for Membership<MasterId, String> {
    fn from(members: Members) -> Self {
        Membership::new(members.voters, members.addresses)
    }
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Self {
        let content = match entry.payload {
            EntryPayload::Blank => Content::Blank,
            EntryPayload::Normal(proposal) => Content::Proposal(proposal),
            EntryPayload::Membership(membership) => Content::Members((&membership).into()),
        };
        Entry { position: entry.log_id.into(), content }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.content {
            Content::Blank => EntryPayload::Blank,
            Content::Proposal(proposal) => EntryPayload::Normal(proposal),
            Content::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}

impl From<&SnapshotMeta<MasterId, String>> for Progress {
    fn from(meta: &SnapshotMeta<MasterId, String>) -> Self {
        Progress {
            applied: meta.last_log_id.map(Into::into),
            members: meta.last_membership.membership().into(),
            members_since: meta.last_membership.log_id().map(Into::into),
        }
    }
}

impl From<Progress> for SnapshotMeta<MasterId, String> {
    fn from(progress: Progress) -> Self {
        SnapshotMeta {
            last_log_id: progress.applied.map(Into::into),
            last_membership: StoredMembership::new(
                progress.members_since.map(Into::into),
                progress.members.into(),
            ),
            // Equal logs give equal bytes.
            snapshot_id: progress.applied.map(|last| last.index.to_string()).unwrap_or_default(),
        }
    }
}

impl From<Snapshot> for openraft::Snapshot<Types> {
    fn from(snapshot: Snapshot) -> Self {
        Self { meta: snapshot.progress.into(), snapshot: Box::new(snapshot.registry) }
    }
}
