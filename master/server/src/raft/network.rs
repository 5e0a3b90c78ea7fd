//! The calls between masters, from both ends: Raft's own, and those for kept files, which are never in the log.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::BytesMut;
use dashmap::DashMap;
use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetwork, RaftNetworkFactory};
use quinn::ClientConfig;
use tender_net::{Control, Dialled, LinkError, transfer};
use tender_protocol::messages::request::Piece;
use tender_protocol::messages::{Hello, PeerKind, Secret, VERSIONS};
use tender_protocol::{Blob, Refusal, Term, User, Version};
use tender_sys::{Space, lock};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::convert::Types;
use super::messages::{Answer, Call, Reply, Welcome};
use super::storage::Replica;
use super::{Consensus, catch_up, timing};
use crate::store::{EncodedRegistry, MasterId, Members, Snapshot, Vote};

/// A set of connections to the other masters, which are made as they are needed.
#[derive(Clone)]
pub(super) struct Network {
    config: ClientConfig,
    contacts: Arc<DashMap<MasterId, Contact>>,
    replica: Replica,
}

/// What is known of another master.
#[derive(Clone, Default)]
pub(super) struct Contact {
    connection: Option<Dialled>,
    /// When the master last answered a call.
    answered: Option<Instant>,
    pub(super) release: Option<String>,
    /// The address that the members list for it, and the one that it last gave itself.
    addresses: Option<(String, String)>,
}

impl Contact {
    /// Where to call the master, given the address that the members list for it.
    pub(super) fn address<'a>(&'a self, listed: &'a str) -> &'a str {
        self.addresses.as_ref().filter(|(then, _)| then == listed).map_or(listed, |(_, given)| given)
    }

    fn open_connection(&self) -> Option<&Dialled> {
        self.connection.as_ref().filter(|dialled| dialled.connection().close_reason().is_none())
    }

    /// The version that the master has greeted with, while it still answers. Otherwise another release may take its
    /// place.
    pub(super) fn version(&self) -> Option<Version> {
        self.open_connection().filter(|_| self.is_reachable()).map(Dialled::version)
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.answered.is_some_and(|answered| answered.elapsed() < timing::LEADER_SILENCE)
    }
}

/// A client of one other master.
pub(crate) struct RaftPeer {
    network: Network,
    id: MasterId,
    address: String,
}

impl Network {
    pub(super) fn new(config: ClientConfig, replica: Replica) -> Self {
        Network { config, contacts: Arc::default(), replica }
    }

    /// A network that shares no connection with this one.
    pub(super) fn isolated(&self) -> Self {
        Network { contacts: Arc::default(), ..self.clone() }
    }

    /// Notes that a master which the members have at `listed` says that it is at `given`.
    pub(super) fn note_address(&self, id: MasterId, listed: &str, given: &str) {
        self.contacts.entry(id).or_default().addresses = Some((listed.into(), given.into()));
    }

    pub(super) fn contact(&self, id: MasterId) -> Contact {
        self.contacts.get(&id).map(|contact| contact.clone()).unwrap_or_default()
    }

    pub(super) fn raft_peer(&self, id: MasterId, address: &str) -> RaftPeer {
        RaftPeer { network: self.clone(), id, address: address.into() }
    }
}

impl RaftPeer {
    pub(super) async fn call(&self, call: &Call, time_limit: Duration) -> Result<Reply, LinkError> {
        self.call_with(call, None, time_limit).await
    }

    /// Has the master fetch these files, and waits until it has them.
    pub(crate) async fn request_fetch(&self, user: User, files: BTreeSet<Blob>) -> Result<(), LinkError> {
        self.call(&Call::Collect(user, files), timing::FILES).await.map(drop)
    }

    async fn fetch_file(&self, user: &User, blob: Blob, to: &Path) -> io::Result<()> {
        let open = async { self.connection().await?.open(&Call::File(user.clone(), blob)).await };
        let mut stream = open.await.map_err(io::Error::other)?;
        stream.receive.read::<Answer>().await?.map_err(io::Error::other)?;
        transfer::receive(blob, &mut stream.receive, to, Space::is_left).await
    }

    /// Whether this very master answers at the address.
    pub(super) async fn is_listening(&self) -> bool {
        timeout(timing::CALL / 2, self.connection()).await.is_ok_and(|connection| connection.is_ok())
    }

    /// Makes a call, and sends the attachment after it in pieces.
    async fn call_with(
        &self,
        call: &Call,
        attachment: Option<&[u8]>,
        time_limit: Duration,
    ) -> Result<Reply, LinkError> {
        let exchange = async {
            let connection = self.connection().await?;
            let mut stream = connection.open(call).await?;
            let finish = async {
                if let Some(bytes) = attachment {
                    transfer::send(bytes, 0, &mut stream.send).await?;
                }
                if matches!(call, Call::Snapshot { version, .. } if *version > Version::FIRST) {
                    catch_up::send(self.network.replica.history.clone(), &mut stream).await?;
                }
                stream.receive.read::<Answer>().await
            };
            tokio::select! {
                answer = finish => answer.map_err(|error| connection.explain(error)),
                never = self.count_as_answering(), if attachment.is_some() => never,
            }
        };
        let answer =
            timeout(time_limit, exchange).await.unwrap_or_else(|_| Err(LinkError::silent(&self.address)));
        let mut contact = self.network.contacts.entry(self.id).or_default();
        match answer {
            Ok(_) => contact.answered = Some(Instant::now()),
            // After a partition the old connection would be slow to try again.
            Err(_) => contact.connection = None,
        }
        Ok(answer??)
    }

    /// Keeps the master counted as reachable. Raft sends no heartbeats beside a snapshot, so the open connection
    /// must speak for it.
    async fn count_as_answering<T>(&self) -> T {
        loop {
            self.network.contacts.entry(self.id).or_default().answered = Some(Instant::now());
            sleep(timing::HEARTBEAT).await;
        }
    }

    /// The open connection to the master, or else a new one.
    async fn connection(&self) -> Result<Dialled, LinkError> {
        let contact = self.network.contact(self.id);
        if let Some(open) = contact.open_connection() {
            return Ok(open.clone());
        }
        let config = self.network.config.clone();
        let dialled = Dialled::to(contact.address(&self.address), config).await?;
        let hello =
            Hello { versions: VERSIONS, token: Secret(String::new()), kind: PeerKind::Master, term: Term(0) };
        let welcome = dialled.open(&hello).await?.receive.read().await;
        let Welcome { version, id, release } = welcome.map_err(|error| dialled.explain(error))?;
        if id != self.id {
            return Err(Refusal::Unavailable(format!("another master is at {}", self.address)).into());
        }
        let needed = self.network.replica.cluster_version();
        let mut contact = self.network.contacts.entry(id).or_default();
        let is_news = contact.release.replace(release.clone()).as_ref() != Some(&release);
        if version < needed {
            let message = format!(
                "the master at {} runs release {release}, and cannot take part in a cluster that needs {}",
                self.address,
                needed.releases()
            );
            if is_news {
                warn!("{message}");
            }
            return Err(Refusal::Unavailable(message).into());
        }
        Ok(contact.connection.insert(dialled.speaking(version)).clone())
    }
}

type RpcResult<T> = Result<T, RPCError<MasterId, String, RaftError<MasterId>>>;

/// Turns a failed call, or a reply of the wrong kind, into the error on which openraft backs off.
fn unreachable(outcome: Result<Reply, LinkError>) -> Unreachable {
    let error = outcome.err().unwrap_or_else(|| Refusal::Violation("the wrong kind of reply".into()).into());
    Unreachable::new(&error)
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftPeer;

    async fn new_client(&mut self, id: MasterId, address: &String) -> RaftPeer {
        self.raft_peer(id, address)
    }
}

impl RaftNetwork<Types> for RaftPeer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendEntriesResponse<MasterId>> {
        let call = Call::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        match self.call(&call, timing::CALL).await {
            Ok(Reply::Done) => Ok(AppendEntriesResponse::Success),
            Ok(Reply::AppendedUpTo(last)) => Ok(AppendEntriesResponse::PartialSuccess(last.map(Into::into))),
            Ok(Reply::Conflict) => Ok(AppendEntriesResponse::Conflict),
            Ok(Reply::Holds(vote)) => Ok(AppendEntriesResponse::HigherVote(vote.into())),
            other => Err(unreachable(other).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<MasterId>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<MasterId>> {
        let call = Call::Elect { vote: request.vote.into(), last: request.last_log_id.map(Into::into) };
        match self.call(&call, timing::CALL).await {
            Ok(Reply::Ballot { vote, is_granted, last }) => Ok(VoteResponse {
                vote: vote.into(),
                vote_granted: is_granted,
                last_log_id: last.map(Into::into),
            }),
            other => Err(unreachable(other).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: openraft::Vote<MasterId>,
        snapshot: openraft::Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<MasterId>, StreamingError<Types, Fatal<MasterId>>> {
        let EncodedRegistry { version, bytes } = *snapshot.snapshot;
        let call = Call::Snapshot { vote: vote.into(), progress: (&snapshot.meta).into(), version };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = self.call_with(&call, Some(&bytes), timing::SNAPSHOT) => match outcome {
                Ok(Reply::Holds(vote)) => Ok(SnapshotResponse::new(vote.into())),
                other => Err(unreachable(other).into()),
            },
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(timing::HEARTBEAT))
    }
}

impl Consensus {
    /// This master's answer to another's greeting.
    pub(crate) fn welcome(&self, version: Version) -> Welcome {
        Welcome { version, id: self.id, release: super::RELEASE.into() }
    }

    /// Answers one of Raft's calls.
    pub(crate) async fn answer(&self, call: Call, stream: &mut Control) -> Result<Reply> {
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
                    match stream.receive.read().await? {
                        Piece::Data { bytes, .. } => registry.extend_from_slice(&bytes),
                        Piece::End => break,
                        Piece::Failed(refusal) => bail!(refusal),
                    }
                }
                if version > Version::FIRST {
                    catch_up::receive(self.replica.history.clone(), stream).await?;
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

    /// The members, and a client for each of the others. The leader comes first, as it is the likeliest to have a
    /// file.
    pub(crate) fn members_and_raft_peers(&self) -> (Members, Vec<(MasterId, RaftPeer)>) {
        let members = self.members();
        let leader = self.raft.metrics().borrow().current_leader;
        let others = members.addresses.iter().filter(|&(&id, _)| id != self.id);
        let mut raft_peers: Vec<_> =
            others.map(|(&id, address)| (id, self.file_network.raft_peer(id, address))).collect();
        raft_peers.sort_by_key(|&(id, _)| Some(id) != leader);
        (members, raft_peers)
    }

    /// Fetches a file from the first other master that has it.
    pub(crate) async fn fetch_file(&self, user: &User, blob: Blob, to: &Path) -> io::Result<()> {
        let mut outcome = Err(io::Error::other("there is no other master"));
        for (_, raft_peer) in self.members_and_raft_peers().1 {
            outcome = raft_peer.fetch_file(user, blob, to).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}
