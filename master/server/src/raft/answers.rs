//! Answering the other masters.

use anyhow::{Result, bail};
use bytes::BytesMut;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest};
use quinn::RecvStream;
use tender_net::FrameReader;
use tender_protocol::Version;
use tender_protocol::messages::request::Piece;
use tender_sys::lock;

use super::Consensus;
use super::messages::{Call, Reply, Welcome};
use crate::store::{EncodedRegistry, Snapshot, Vote};

impl Consensus {
    pub(crate) fn welcome(&self, version: Version) -> Welcome {
        Welcome { version, id: self.id, release: super::RELEASE.into() }
    }

    /// Answers one of Raft's calls. `rest` is the stream on which it came.
    pub(crate) async fn answer(&self, call: Call, rest: &mut FrameReader<RecvStream>) -> Result<Reply> {
        match call {
            Call::Append { vote, previous, entries, committed } => {
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries.into_iter().map(Into::into).collect(),
                    leader_commit: committed.map(Into::into),
                };
                let reply = match self.raft.append_entries(request).await? {
                    AppendEntriesResponse::Success => Reply::Done,
                    AppendEntriesResponse::PartialSuccess(last) => Reply::AppendedUpTo(last.map(Into::into)),
                    AppendEntriesResponse::Conflict => Reply::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => return Ok(Reply::Holds(vote.into())),
                };
                self.note_leader();
                Ok(reply)
            }
            Call::Elect { vote, last } => {
                let ballot = self.raft.vote(VoteRequest::new(vote.into(), last.map(Into::into))).await?;
                if ballot.vote_granted {
                    // The candidate is given time to win.
                    self.note_leader();
                }
                let last = ballot.last_log_id.map(Into::into);
                Ok(Reply::Ballot { vote: ballot.vote.into(), is_granted: ballot.vote_granted, last })
            }
            Call::Snapshot { vote, progress, version } => {
                let mut registry = BytesMut::new();
                loop {
                    match rest.read().await? {
                        Piece::Data { bytes, .. } => registry.extend_from_slice(&bytes),
                        Piece::End => break,
                        Piece::Failed(refusal) => bail!(refusal),
                    }
                }
                let snapshot =
                    Snapshot { progress, registry: EncodedRegistry { version, bytes: registry.freeze() } };
                let last = snapshot.progress.applied;
                lock(&self.replica.arriving).insert(last, snapshot.clone());
                let installed = self.raft.install_full_snapshot(vote.into(), snapshot.into()).await;
                lock(&self.replica.arriving).remove(&last);
                Ok(Reply::Holds(Vote::from(installed?.vote)))
            }
            Call::PreVote { id, address, last } => self.answer_pre_vote(id, address, last).await,
            Call::LeaderRequest(_) | Call::Collect(..) | Call::File(..) => bail!("that call is not for Raft"),
        }
    }
}
