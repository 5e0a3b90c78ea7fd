//! One connection, from its handshake to its end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, Incoming, RecvStream};
use tender_core::{Event, SessionId};
use tender_net::{Control, FrameReader, FrameWriter, InboxSender, quic, too_new};
use tender_protocol::messages::{Greeting, Hello, MasterList, PeerKind, VERSIONS};
use tender_protocol::{Refusal, Version, limits};
use tender_sys::lock;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::debug;

use super::exchange::Exchange;
use super::peers::{Peer, refuse};
use super::permits::Permit;
use super::{Input, LeaderState, Shared, not_leading, raft_peers};

/// A connection whose handshake has not begun.
pub(super) struct Arrival {
    pub(super) incoming: Incoming,
    pub(super) permit: Permit<IpAddr>,
    /// Whether the connection gets the relaxed settings, because the master has many connections.
    pub(super) is_relaxed: bool,
}

/// A connection whose peer has introduced itself.
struct IntroducedPeer {
    connection: Connection,
    control: Control,
    hello: Hello,
    version: Version,
    is_relaxed: bool,
    /// The handshake permit, which is held until the peer's token or certificate is known to be good.
    permit: Option<Permit<IpAddr>>,
}

/// Serves a connection until it ends.
pub(super) async fn serve(arrival: Box<Arrival>, session: SessionId, shared: Arc<Shared>) {
    let address = arrival.incoming.remote_address();
    // What is boxed here would otherwise take up memory in the task of every connection, for as long as it lasts.
    let mut introduced = match timeout(limits::HANDSHAKE, Box::pin(handshake(*arrival, &shared))).await {
        Ok(Ok(introduced)) => introduced,
        Ok(Err(error)) => return debug!("no handshake with {address}: {error}"),
        Err(_) => return debug!("no handshake with {address} in time"),
    };
    let connection = introduced.connection.clone();
    if introduced.hello.kind == PeerKind::Master && connection.peer_identity().is_some() {
        drop(introduced.permit);
        return Box::pin(raft_peers::serve(connection, introduced.control, introduced.version, shared)).await;
    }
    // Taken before any greeting, so that no change falls in between.
    let master_lists = shared.consensus.master_list();
    let serve_peer = async {
        match stand_by(&mut introduced, &shared).await {
            Ok(leader_state) => serve_as_leader(introduced, session, leader_state, &shared).await,
            Err(refusal) => quic::refuse(&connection, &refusal),
        }
    };
    tokio::select! {
        () = serve_peer => {}
        never = send_master_lists(&connection, master_lists) => never,
    }
}

/// Keeps the peer waiting until this master leads.
async fn stand_by(introduced: &mut IntroducedPeer, shared: &Shared) -> Result<Arc<LeaderState>, Refusal> {
    let mut leader_states = shared.leader_state.subscribe();
    let leader_state = leader_states.borrow().clone();
    let token = introduced.hello.token.digest();
    let limit =
        shared.consensus.with_registry(|registry| Some(registry.token_with(&token)?.1.most_connections()));
    // Only the true leader may call a token wrong. Any other master can lack a new one, such as a driver's.
    if let Some(leader_state) = leader_state {
        let may_judge = limit.is_some() || shared.consensus.confirm_lead().await;
        return may_judge.then_some(leader_state).ok_or_else(not_leading);
    }
    let _permit = limit
        .and_then(|limit| shared.standbys.admit(token, limits::CONNECTIONS, limit))
        .ok_or_else(not_leading)?;
    introduced.permit = None;
    let greeting = Greeting::Standby(shared.consensus.master_list().borrow().clone());
    introduced.control.send.write(&greeting).await.map_err(|_| not_leading())?;
    tokio::select! {
        state = leader_states.wait_for(Option::is_some) => {
            state.ok().and_then(|state| state.clone()).ok_or_else(not_leading)
        }
        _ = introduced.connection.closed() => Err(not_leading()),
    }
}

/// Tells the peer of each change of masters. It never returns: a broken connection is noticed elsewhere.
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

/// Gives the peer a session in the core, which lasts until the connection or the term ends.
async fn serve_as_leader(
    introduced: IntroducedPeer,
    session: SessionId,
    leader_state: Arc<LeaderState>,
    shared: &Arc<Shared>,
) {
    let IntroducedPeer { connection, control, hello, version, is_relaxed, permit } = introduced;
    let Control { mut send, receive } = control;
    let is_agent = hello.kind == PeerKind::Agent;
    let peer = leader_state.peers.add(session, connection, hello.token.digest(), version);
    let connected =
        Event::Connected { session, token: peer.token, kind: hello.kind, term: hello.term, version };
    leader_state.send(connected).await;

    let traffic = async {
        peer.welcomed.notified().await;
        drop(permit);
        quic::trust(&peer.connection, if is_agent { limits::AGENT_STREAMS } else { limits::STREAMS });
        tokio::select! {
            error = peer.outbox.deliver(send.stream()) => error,
            error = read_messages(receive, hello.kind, &peer, &leader_state.inbox) => error,
            error = accept_requests(&peer, &leader_state, shared) => error,
        }
    };
    let mut leader_states = shared.leader_state.subscribe();
    let deposed = async {
        let is_over = |now: &Option<_>| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, &leader_state));
        drop(leader_states.wait_for(is_over).await);
    };
    tokio::select! {
        error = traffic => close(&peer.connection, &error),
        _ = peer.connection.closed() => {}
        () = deposed => quic::refuse(&peer.connection, &Refusal::Unavailable("the master is no longer the leader".into())),
    }

    let timed_out = peer.connection.close_reason() == Some(ConnectionError::TimedOut);
    let idle_timeout = if is_agent && is_relaxed { shared.relaxed_idle_timeout } else { shared.idle_timeout };
    let silent_for = if timed_out { idle_timeout } else { Duration::ZERO };
    leader_state.peers.remove(session);
    leader_state.send(Event::Disconnected { session, silent_for }).await;
}

/// Completes QUIC's handshake, reads the peer's [`Hello`], and agrees on a version.
async fn handshake(arrival: Arrival, shared: &Shared) -> io::Result<IntroducedPeer> {
    let Arrival { incoming, permit, is_relaxed } = arrival;
    let connecting =
        if is_relaxed { incoming.accept_with(shared.relaxed_config.clone()) } else { incoming.accept() };
    let connection = connecting?.await?;
    let mut control = Control::new(connection.accept_bi().await?, limits::SMALL_FRAME_BYTES, Version::FIRST);
    let hello: Hello = control.receive.read().await.inspect_err(|error| close(&connection, error))?;
    let version = VERSIONS.agree(hello.versions).inspect_err(|refusal| refuse(&connection, refusal));
    let version = version.map_err(io::Error::other)?;
    control.set_version(version);
    if hello.kind == PeerKind::Agent && !is_relaxed {
        control.send.write(&Greeting::Heartbeat(shared.idle_timeout / 4)).await?;
    }
    Ok(IntroducedPeer { connection, control, hello, version, is_relaxed, permit: Some(permit) })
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

/// Passes the peer's messages to the core, and pauses while an agent that they have congested catches up.
async fn read_messages(
    mut receive: FrameReader<RecvStream>,
    kind: PeerKind,
    peer: &Peer,
    inbox: &InboxSender<Input>,
) -> io::Error {
    if kind != PeerKind::Client {
        receive.set_limit(limits::FRAME_BYTES);
    }
    let session = peer.session;
    loop {
        let forwarded = if kind == PeerKind::Agent {
            inbox.forward(&mut receive, |message| Input::Event(Event::FromAgent(session, message))).await
        } else {
            // No call is valid from a client, which the core will tell it.
            inbox.forward(&mut receive, |call| Input::Event(Event::Call(session, call))).await
        };
        if let Err(error) = forwarded {
            return error;
        }
        let congested = lock(&peer.backpressure).take();
        if let Some(outbox) = congested {
            outbox.relieved().await;
        }
    }
}

/// Serves each stream that the peer opens, in a task of its own.
async fn accept_requests(peer: &Arc<Peer>, state: &Arc<LeaderState>, shared: &Arc<Shared>) -> io::Error {
    loop {
        let stream = match peer.connection.accept_bi().await {
            Ok(stream) => Control::new(stream, limits::SMALL_FRAME_BYTES, peer.version),
            Err(error) => return error.into(),
        };
        let (peer, leader_state, shared) = (peer.clone(), state.clone(), shared.clone());
        tokio::spawn(Exchange { stream, peer, leader_state, shared, audited: None }.serve());
    }
}
