//! One request on a stream of its own: the core decides on it, and the audit log records it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tender_core::{Event, RequestAction};
use tender_net::Control;
use tender_protocol::messages::request::{Answer, MastersRequest, Reply, Request};
use tender_protocol::{Refusal, TooNew, codec, limits};
use tokio::time::timeout;
use tracing::debug;

use super::peers::Peer;
use super::{CoreAnswer, LeaderState, Shared, connection, recall};
use crate::audit_log::{Action, Actor};

/// One request of a peer, from its first message to its last answer.
pub(super) struct Exchange {
    pub(super) stream: Control,
    pub(super) peer: Arc<Peer>,
    pub(super) leader_state: Arc<LeaderState>,
    pub(super) shared: Arc<Shared>,
    /// What is to go into the audit log, once the outcome is known.
    pub(super) audited: Option<(Actor, Action)>,
}

impl Exchange {
    /// Reads the request, and answers it.
    pub(super) async fn serve(mut self) {
        let (request, http_client) = match timeout(limits::HANDSHAKE, self.read_request()).await {
            Ok(Ok(request)) => request,
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                return connection::close(&self.peer.connection, &error);
            }
            Ok(Err(_)) | Err(_) => return,
        };
        // Names are looked up now, since the request may revoke the token, or make a name be forgotten.
        let consensus = &self.shared.consensus;
        if let Some(action) = Action::of(&request, consensus) {
            let from = self.peer.connection.remote_address();
            let actor =
                consensus.with_registry(|registry| Actor::new(registry, &self.peer.token, from, http_client));
            self.audited = Some((actor, action));
        }
        if let Err(error) = self.run(request).await {
            debug!("a request from {} was cut short: {error}", self.peer.connection.remote_address());
        }
    }

    /// Reads the request, and the address of the HTTP client for which a gateway makes it.
    async fn read_request(&mut self) -> io::Result<(Request, Option<SocketAddr>)> {
        Ok(match self.stream.receive.read().await? {
            Request::Forwarded(client) => (self.stream.receive.read().await?, Some(client)),
            request => (request, None),
        })
    }

    /// Puts the request to the core, which checks the peer's rights, and does what the core answers.
    async fn run(&mut self, request: Request) -> io::Result<()> {
        let action = self.decide(request).await;
        let consensus = &self.shared.consensus;
        let last = match action {
            Err(refusal) => Err(refusal),
            Ok(RequestAction::Reply(reply)) => Ok(reply),
            Ok(RequestAction::Receive(user, blob)) => self.receive_file(user, blob).await,
            Ok(RequestAction::ReportUsage(query, unrecorded)) => {
                recall::report_usage(&self.shared, query, unrecorded).await
            }
            Ok(RequestAction::ReadPack(user, pack, read)) => {
                return self.send_from_pack(&user, pack, &read).await;
            }
            Ok(RequestAction::ReceivePolicy) => self.receive_policy().await?,
            Ok(RequestAction::ReceiveSubmission | RequestAction::Replicate(_)) => {
                self.receive_submission().await
            }
            Ok(RequestAction::Send(user, blob)) => return self.send_file(&user, blob).await,
            Ok(RequestAction::Masters(request)) => match request {
                MastersRequest::List => Ok(Reply::Masters(consensus.list())),
                MastersRequest::Authority => Ok(Reply::Authority(self.shared.authority.to_toml())),
                MastersRequest::Add { id, address } => consensus.add(id, address).await.map(|()| Reply::Done),
                MastersRequest::Remove { address } => {
                    self.shared.remove_master(address.trim()).await.map(|()| Reply::Done)
                }
                MastersRequest::Backup => {
                    self.audit(&Ok(Reply::Done)).await;
                    return self.send_backup().await;
                }
            },
            Ok(RequestAction::SignIn(token)) if token.digest() != self.peer.token => {
                Err(Refusal::UnknownToken)
            }
            Ok(RequestAction::SignIn(token)) => {
                Ok(Reply::Link(self.shared.authority.passes().link(&self.shared.url, &token)))
            }
            Ok(RequestAction::Relay(agent, request)) => {
                let outcome = self.relay(self.leader_state.peers.get(agent), &request).await;
                self.leader_state.send(Event::ReadEnded(agent)).await;
                return outcome;
            }
        };
        self.audit(&last).await;
        answer(&mut self.stream, last).await
    }

    /// What the core says to a request, together with what the history knows of it.
    async fn decide(&self, request: Request) -> CoreAnswer {
        let Exchange { peer, leader_state, shared, .. } = self;
        let session = peer.session;
        if let Request::Read { agent, read } = &request
            && let Some(owner) = recall::forgotten_owner(shared, read.task.framework).await?
        {
            let (agent, read) = (*agent, Box::new(read.clone()));
            return leader_state.ask(|id| Event::PastRead { session, id, owner, agent, read }).await;
        }
        let repeated = recall::concerns(&request).then(|| request.clone());
        let action = leader_state.ask(|id| Event::Request { session, id, request }).await;
        let Some(request) = repeated else { return action };
        let answer = match action {
            Ok(RequestAction::Reply(reply)) => Ok(reply),
            Ok(other) => return Ok(other),
            Err(refusal) => Err(refusal),
        };
        let rights =
            shared.consensus.with_registry(|registry| Some(registry.token_with(&peer.token)?.1.clone()));
        let rights = rights.ok_or(Refusal::UnknownToken)?;
        recall::complete(shared, request, answer, rights).await.map(RequestAction::Reply)
    }

    pub(super) async fn audit(&mut self, answer: &Answer) {
        if let Some((actor, action)) = self.audited.take() {
            self.shared.audit_log.record(actor, action, answer).await;
        }
    }

    async fn receive_policy(&mut self) -> io::Result<Answer> {
        answer(&mut self.stream, Ok(Reply::Proceed)).await?;
        self.stream.receive.set_limit(limits::POLICY_BYTES + size_of::<u64>());
        let text: String = self.stream.receive.read().await?;
        if let Some((_, action)) = &mut self.audited {
            *action = Action::policy(&text);
        }
        let session = self.peer.session;
        Ok(self.leader_state.ask(|id| Event::Policy { session, id, text }).await.map(|_| Reply::Done))
    }
}

/// Writes an answer, or a refusal if the peer's version cannot express that answer.
pub(super) async fn answer(stream: &mut Control, answer: Answer) -> io::Result<()> {
    let answer = codec::check(stream.send.version(), &answer).map_err(TooNew::for_peer).and(answer);
    stream.send.write(&answer).await
}
