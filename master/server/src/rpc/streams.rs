//! One request on its own stream, and the transfer that the core may permit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tender_core::{Event, RequestAction, SessionId};
use tender_net::{Control, transfer};
use tender_protocol::messages::request::{Answer, Reply, Request};
use tender_protocol::{Blob, Refusal, TooNew, User, codec, limits};
use tender_sys::{Space, blocking, lock};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::debug;

use super::peers::Peer;
use super::{LeaderState, Shared, administration, connection, not_leading, relay, submissions};
use crate::audit_log::{Action, Actor};
use crate::rpc::Input;

pub(super) async fn serve(
    mut stream: Control,
    session: SessionId,
    peer: Arc<Peer>,
    leader_state: Arc<LeaderState>,
    shared: Arc<Shared>,
) {
    let (request, http_client) = match timeout(limits::HANDSHAKE, read_request(&mut stream)).await {
        Ok(Ok(request)) => request,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            return connection::close(&peer.connection, &error);
        }
        Ok(Err(_)) | Err(_) => return,
    };
    // Before the request can revoke the token, or make a name be forgotten.
    let actor =
        |registry: &_| Actor::new(registry, &peer.token, peer.connection.remote_address(), http_client);
    let audited =
        Action::of(&request, &shared.consensus).map(|action| (shared.consensus.with_registry(actor), action));
    let mut exchange = Exchange { stream, session, peer, leader_state, shared, audited };
    if let Err(error) = exchange.run(request).await {
        debug!("a request from {} was cut short: {error}", exchange.peer.connection.remote_address());
    }
}

async fn read_request(stream: &mut Control) -> io::Result<(Request, Option<SocketAddr>)> {
    Ok(match stream.receive.read().await? {
        Request::Forwarded(client) => (stream.receive.read().await?, Some(client)),
        request => (request, None),
    })
}

struct Exchange {
    stream: Control,
    session: SessionId,
    peer: Arc<Peer>,
    leader_state: Arc<LeaderState>,
    shared: Arc<Shared>,
    /// What is to go into the audit log, once its outcome is known.
    audited: Option<(Actor, Action)>,
}

impl Exchange {
    async fn run(&mut self, request: Request) -> io::Result<()> {
        let (sender, permit) = oneshot::channel();
        self.leader_state.inbox.send(Input::Request(self.session, request, sender)).await;
        let (stream, shared) = (&mut self.stream, &self.shared);
        let last = match permit.await.map_err(|_| not_leading()).flatten() {
            Err(refusal) => Err(refusal),
            Ok(RequestAction::Reply(reply)) => Ok(reply),
            Ok(RequestAction::Receive(user, blob)) => {
                receive_file(stream, user, blob, &self.peer, shared.clone()).await.map(|()| Reply::Done)
            }
            Ok(RequestAction::Masters(request)) => match administration::answer(request, shared).await {
                Some(last) => last,
                None => {
                    self.audit(&Ok(Reply::Done)).await;
                    return administration::send_backup(&mut self.stream, self.shared.clone()).await;
                }
            },
            Ok(RequestAction::ReceivePolicy) => self.receive_policy().await?,
            Ok(RequestAction::ReceiveSubmission | RequestAction::Secure(_)) => {
                self.receive_submission().await
            }
            Ok(RequestAction::SignIn(token)) if token.digest() != self.peer.token => {
                Err(Refusal::UnknownToken)
            }
            Ok(RequestAction::SignIn(token)) => {
                Ok(Reply::Link(shared.authority.passes().link(&shared.url, &token)))
            }
            Ok(RequestAction::Send(user, blob)) => {
                return send_file(stream, &user, blob, &self.leader_state, shared).await;
            }
            Ok(RequestAction::Relay(agent, read)) => {
                let outcome = relay::pass_on(stream, self.leader_state.peers.get(agent), &read).await;
                self.leader_state.inbox.send(Input::Event(Event::ReadEnded(agent))).await;
                return outcome;
            }
        };
        self.audit(&last).await;
        answer(&mut self.stream, last).await
    }

    async fn audit(&mut self, answer: &Answer) {
        if let Some((actor, action)) = self.audited.take() {
            self.shared.audit_log.record(actor, action, answer).await;
        }
    }

    async fn receive_submission(&mut self) -> Answer {
        let submission =
            submissions::read(&mut self.stream).await.map_err(|error| self.shared.refusal_of_file(&error))?;
        self.audited =
            self.audited.take().and_then(|(actor, _)| Some((actor, Action::submission(&submission)?)));
        submissions::receive(submission, &mut self.stream, self.session, &self.leader_state, &self.shared)
            .await
    }

    async fn receive_policy(&mut self) -> io::Result<Answer> {
        answer(&mut self.stream, Ok(Reply::Proceed)).await?;
        self.stream.receive.set_limit(limits::POLICY_BYTES + size_of::<u64>());
        let ((sender, permit), text) = (oneshot::channel(), self.stream.receive.read::<String>().await?);
        self.audited.iter_mut().for_each(|(_, action)| *action = Action::policy(&text));
        self.leader_state.inbox.send(Input::Policy(self.session, text, sender)).await;
        Ok(permit.await.map_err(|_| not_leading()).flatten().map(|_| Reply::Done))
    }
}

pub(super) async fn answer(stream: &mut Control, answer: Answer) -> io::Result<()> {
    let answer = codec::check(stream.send.version(), &answer).map_err(TooNew::for_peer).and(answer);
    stream.send.write(&answer).await
}

async fn receive_file(
    stream: &mut Control,
    user: User,
    blob: Blob,
    peer: &Peer,
    shared: Arc<Shared>,
) -> Result<(), Refusal> {
    let (store, refusal) = (shared.clone(), |error| shared.refusal_of_file(&error));
    let entry =
        blocking(move || store.files.reserve(&user, blob, store.file_quota)).await.map_err(refusal)?;
    if let Some(_vacancy) = entry.vacancy().await {
        answer(stream, Ok(Reply::Proceed)).await.map_err(refusal)?;
        stream.receive.set_limit(2 * transfer::PIECE_BYTES);
        transfer::receive(blob, &mut stream.receive, entry.path(), Space::is_left).await.map_err(refusal)?;
    }
    lock(&peer.shipped).insert(blob, entry.clone());
    Ok(())
}

async fn send_file(
    stream: &mut Control,
    user: &User,
    blob: Blob,
    leader_state: &LeaderState,
    shared: &Shared,
) -> io::Result<()> {
    let missing = || Refusal::Unavailable("the master's copy of the file is missing or damaged".into());
    // A scheduler ships its files again whenever it connects, and the agent tries for a while.
    let Some(entry) = shared.files.find(user, blob) else { return answer(stream, Err(missing())).await };
    if entry.vacancy().await.is_some() {
        leader_state.peers.refuse_shippers_of(blob, &entry, &missing());
        return answer(stream, Err(missing())).await;
    }
    let file = tokio::fs::File::open(entry.path()).await?;
    answer(stream, Ok(Reply::Proceed)).await?;
    transfer::send(file, 0, &mut stream.send).await
}
