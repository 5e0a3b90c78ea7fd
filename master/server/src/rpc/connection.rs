//! One connection, from its handshake to its end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, Incoming, RecvStream, ServerConfig};
use tender_core::{Event, SessionId};
use tender_net::{Control, FrameReader, FrameWriter, quic, too_new};
use tender_protocol::messages::{Greeting, Hello, MasterList, PeerKind, VERSIONS};
use tender_protocol::{Refusal, Version, limits};
use tender_sys::lock;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::debug;

use super::peers::{Peer, refuse};
use super::permits::Permit;
use super::{LeaderState, Shared, not_leading, raft_peers, streams};
use crate::rpc::Input;

pub(super) struct Arrival {
    pub(super) incoming: Incoming,
    pub(super) place: Permit<IpAddr>,
    /// In place of the usual settings, if the master has many connections.
    pub(super) for_crowd: Option<Arc<ServerConfig>>,
}

/// A connection whose peer has introduced itself.
struct IntroducedPeer {
    connection: Connection,
    control: Control,
    hello: Hello,
    version: Version,
    is_in_crowd: bool,
    /// Held until its token or certificate is known to be good.
    place: Option<Permit<IpAddr>>,
}

pub(super) async fn serve(arrival: Box<Arrival>, session: SessionId, shared: Arc<Shared>) {
    let address = arrival.incoming.remote_address();
    // What is boxed here would otherwise take up room in the task of every connection, for as long as it lasts.
    let mut visitor = match timeout(limits::HANDSHAKE, Box::pin(introduce(*arrival, shared.silence))).await {
        Ok(Ok(visitor)) => visitor,
        Ok(Err(error)) => return debug!("no handshake with {address}: {error}"),
        Err(_) => return debug!("no handshake with {address} in time"),
    };
    let connection = visitor.connection.clone();
    if visitor.hello.kind == PeerKind::Master && connection.peer_identity().is_some() {
        drop(visitor.place);
        return Box::pin(raft_peers::serve(connection, visitor.control, visitor.version, shared)).await;
    }
    // Taken before any greeting, so that no change falls in between.
    let master_lists = shared.consensus.master_list();
    let attend = async {
        match stand_by(&mut visitor, &shared).await {
            Ok(leader_state) => serve_as_leader(visitor, session, leader_state, &shared).await,
            Err(refusal) => quic::refuse(&connection, &refusal),
        }
    };
    tokio::select! {
        () = attend => {}
        never = send_master_lists(&connection, master_lists) => never,
    }
}

/// Keeps the visitor until this master leads.
async fn stand_by(visitor: &mut IntroducedPeer, shared: &Shared) -> Result<Arc<LeaderState>, Refusal> {
    let mut leader_states = shared.leader_state.subscribe();
    let (leader_state, token) = (leader_states.borrow().clone(), visitor.hello.token.digest());
    let most =
        shared.consensus.with_registry(|registry| Some(registry.token_with(&token)?.1.most_connections()));
    // Only the true leader may call a token wrong. Any other master can lack a new one, such as a driver's.
    if let Some(leader_state) = leader_state {
        let may_judge = most.is_some() || shared.consensus.confirm_lead().await;
        return may_judge.then_some(leader_state).ok_or_else(not_leading);
    }
    let _place = most
        .and_then(|most| shared.standbys.admit(token, limits::CONNECTIONS, most))
        .ok_or_else(not_leading)?;
    visitor.place = None;
    let greeting = Greeting::Standby(shared.consensus.master_list().borrow().clone());
    visitor.control.send.write(&greeting).await.map_err(|_| not_leading())?;
    tokio::select! {
        leader_state = leader_states.wait_for(Option::is_some) => leader_state.ok().and_then(|leader_state| leader_state.clone()).ok_or_else(not_leading),
        _ = visitor.connection.closed() => Err(not_leading()),
    }
}

/// Never returns: a broken connection is noticed elsewhere.
async fn send_master_lists<T>(connection: &Connection, mut master_lists: watch::Receiver<MasterList>) -> T {
    let send = async {
        master_lists.changed().await.ok()?;
        let mut stream = FrameWriter::new(connection.open_uni().await.ok()?, Version::FIRST);
        loop {
            let master_list = master_lists.borrow_and_update().clone();
            stream.write(&master_list).await.ok()?;
            master_lists.changed().await.ok()?;
        }
    };
    let _: Option<()> = send.await;
    std::future::pending().await
}

async fn serve_as_leader(
    visitor: IntroducedPeer,
    session: SessionId,
    leader_state: Arc<LeaderState>,
    shared: &Arc<Shared>,
) {
    let IntroducedPeer {
        connection,
        control: Control { mut send, receive },
        hello,
        version,
        is_in_crowd,
        place,
    } = visitor;
    let is_agent = hello.kind == PeerKind::Agent;
    let peer = leader_state.peers.add(session, connection, hello.token.digest(), version);
    let connected =
        Event::Connected { session, token: peer.token, kind: hello.kind, term: hello.term, version };
    leader_state.inbox.send(Input::Event(connected)).await;

    let converse = async {
        peer.welcomed.notified().await;
        drop(place);
        quic::trust(&peer.connection, if is_agent { limits::AGENT_STREAMS } else { limits::STREAMS });
        tokio::select! {
            error = peer.outbox.deliver(send.stream()) => error,
            error = read_messages(receive, hello.kind, session, &peer, &leader_state) => error,
            error = accept_requests(session, &peer, &leader_state, shared) => error,
        }
    };
    let mut leader_states = shared.leader_state.subscribe();
    let deposed = async {
        let is_over = |now: &Option<_>| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, &leader_state));
        drop(leader_states.wait_for(is_over).await);
    };
    tokio::select! {
        error = converse => close(&peer.connection, &error),
        _ = peer.connection.closed() => {}
        () = deposed => quic::refuse(&peer.connection, &Refusal::Unavailable("the master has lost the lead".into())),
    }

    let timed_out = peer.connection.close_reason() == Some(ConnectionError::TimedOut);
    let silence = if is_agent && is_in_crowd { shared.longest_silence } else { shared.silence };
    let silent_for = if timed_out { silence } else { Duration::ZERO };
    leader_state.peers.remove(session);
    leader_state.inbox.send(Input::Event(Event::Disconnected { session, silent_for })).await;
}

async fn introduce(
    Arrival { incoming, place, for_crowd }: Arrival,
    silence: Duration,
) -> io::Result<IntroducedPeer> {
    let is_in_crowd = for_crowd.is_some();
    let connection = match for_crowd {
        Some(config) => incoming.accept_with(config)?.await?,
        None => incoming.await?,
    };
    let mut control = Control::new(connection.accept_bi().await?, limits::SMALL_FRAME_BYTES, Version::FIRST);
    let hello: Hello = control.receive.read().await.inspect_err(|error| close(&connection, error))?;
    let version = VERSIONS.agree(hello.versions).inspect_err(|refusal| refuse(&connection, refusal));
    let version = version.map_err(io::Error::other)?;
    control.set_version(version);
    if hello.kind == PeerKind::Agent && !is_in_crowd {
        control.send.write(&Greeting::Heartbeat(silence / 4)).await?;
    }
    Ok(IntroducedPeer { connection, control, hello, version, is_in_crowd, place: Some(place) })
}

/// Closes the connection over a failed read or write, and tells the peer if it is at fault.
pub(super) fn close(connection: &Connection, error: &io::Error) {
    match error.kind() {
        _ if connection.close_reason().is_some() => {}
        _ if let Some(too_new) = too_new(error) => refuse(connection, &too_new.for_peer()),
        io::ErrorKind::InvalidData => refuse(connection, &Refusal::Violation(error.to_string())),
        io::ErrorKind::QuotaExceeded => refuse(connection, &Refusal::Unavailable(error.to_string())),
        _ => connection.close(0u32.into(), b""),
    }
}

async fn read_messages(
    mut receive: FrameReader<RecvStream>,
    kind: PeerKind,
    session: SessionId,
    peer: &Peer,
    leader_state: &LeaderState,
) -> io::Error {
    if kind != PeerKind::Client {
        receive.set_limit(limits::FRAME_BYTES);
    }
    loop {
        let forwarded = match kind {
            PeerKind::Agent => {
                leader_state
                    .inbox
                    .forward(&mut receive, |message| Input::Event(Event::FromAgent(session, message)))
                    .await
            }
            // A client has no call that is in turn, which the core will tell it.
            PeerKind::Scheduler | PeerKind::Client | PeerKind::Master => {
                leader_state
                    .inbox
                    .forward(&mut receive, |call| Input::Event(Event::Call(session, call)))
                    .await
            }
        };
        if let Err(error) = forwarded {
            return error;
        }
        let congested = lock(&peer.brake).take();
        if let Some(outbox) = congested {
            outbox.relieved().await;
        }
    }
}

async fn accept_requests(
    session: SessionId,
    peer: &Arc<Peer>,
    leader_state: &Arc<LeaderState>,
    shared: &Arc<Shared>,
) -> io::Error {
    loop {
        match peer.connection.accept_bi().await {
            Ok(stream) => {
                let stream = Control::new(stream, limits::SMALL_FRAME_BYTES, peer.version);
                tokio::spawn(streams::serve(
                    stream,
                    session,
                    peer.clone(),
                    leader_state.clone(),
                    shared.clone(),
                ));
            }
            Err(error) => return error.into(),
        }
    }
}
