//! One connection, from its handshake to its end.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, Incoming, RecvStream, ServerConfig};
use tender_core::{Event, SessionId};
use tender_net::{Control, FrameReader, FrameWriter, quic, too_new};
use tender_protocol::messages::{Greeting, Hello, Role, Roster, VERSIONS};
use tender_protocol::{Refusal, Version, limits};
use tender_sys::lock;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::debug;

use super::peers::{Peer, refuse};
use super::places::Place;
use super::{Reign, Shared, colleagues, not_leading, streams};
use crate::rpc::Input;

pub(super) struct Arrival {
    pub(super) incoming: Incoming,
    pub(super) place: Place<IpAddr>,
    /// In place of the usual settings, if the master has many connections.
    pub(super) for_crowd: Option<Arc<ServerConfig>>,
}

/// A connection whose peer has introduced itself.
struct Visitor {
    connection: Connection,
    control: Control,
    hello: Hello,
    version: Version,
    is_in_crowd: bool,
    /// Held until its token or certificate is known to be good.
    place: Option<Place<IpAddr>>,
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
    if visitor.hello.role == Role::Master && connection.peer_identity().is_some() {
        drop(visitor.place);
        return Box::pin(colleagues::serve(connection, visitor.control, visitor.version, shared)).await;
    }
    // Taken before any greeting, so that no change falls in between.
    let rosters = shared.consensus.roster();
    let attend = async {
        match stand_by(&mut visitor, &shared).await {
            Ok(reign) => serve_as_leader(visitor, session, reign, &shared).await,
            Err(refusal) => quic::refuse(&connection, &refusal),
        }
    };
    tokio::select! {
        () = attend => {}
        never = send_rosters(&connection, rosters) => never,
    }
}

/// Keeps the visitor until this master leads.
async fn stand_by(visitor: &mut Visitor, shared: &Shared) -> Result<Arc<Reign>, Refusal> {
    let mut reigns = shared.reign.subscribe();
    let (reign, token) = (reigns.borrow().clone(), visitor.hello.token.digest());
    let most =
        shared.consensus.with_registry(|registry| Some(registry.token_with(&token)?.1.most_connections()));
    // Only the true leader may call a token wrong. Any other master can lack a new one, such as a driver's.
    if let Some(reign) = reign {
        let may_judge = most.is_some() || shared.consensus.confirm_lead().await;
        return may_judge.then_some(reign).ok_or_else(not_leading);
    }
    let _place = most
        .and_then(|most| shared.standbys.admit(token, limits::CONNECTIONS, most))
        .ok_or_else(not_leading)?;
    visitor.place = None;
    let greeting = Greeting::Standby(shared.consensus.roster().borrow().clone());
    visitor.control.send.write(&greeting).await.map_err(|_| not_leading())?;
    tokio::select! {
        reign = reigns.wait_for(Option::is_some) => reign.ok().and_then(|reign| reign.clone()).ok_or_else(not_leading),
        _ = visitor.connection.closed() => Err(not_leading()),
    }
}

/// Never returns: a broken connection is noticed elsewhere.
async fn send_rosters<T>(connection: &Connection, mut rosters: watch::Receiver<Roster>) -> T {
    let send = async {
        rosters.changed().await.ok()?;
        let mut stream = FrameWriter::new(connection.open_uni().await.ok()?, Version::FIRST);
        loop {
            let roster = rosters.borrow_and_update().clone();
            stream.write(&roster).await.ok()?;
            rosters.changed().await.ok()?;
        }
    };
    let _: Option<()> = send.await;
    std::future::pending().await
}

async fn serve_as_leader(visitor: Visitor, session: SessionId, reign: Arc<Reign>, shared: &Arc<Shared>) {
    let Visitor { connection, control: Control { mut send, receive }, hello, version, is_in_crowd, place } =
        visitor;
    let is_agent = hello.role == Role::Agent;
    let peer = reign.peers.add(session, connection, hello.token.digest(), version);
    let connected =
        Event::Connected { session, token: peer.token, role: hello.role, term: hello.term, version };
    reign.inbox.send(Input::Event(connected)).await;

    let converse = async {
        peer.welcomed.notified().await;
        drop(place);
        quic::trust(&peer.connection, if is_agent { limits::AGENT_STREAMS } else { limits::STREAMS });
        tokio::select! {
            error = peer.outbox.deliver(send.stream()) => error,
            error = read_messages(receive, hello.role, session, &peer, &reign) => error,
            error = accept_requests(session, &peer, &reign, shared) => error,
        }
    };
    let mut reigns = shared.reign.subscribe();
    let deposed =
        async { drop(reigns.wait_for(|now| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, &reign))).await) };
    tokio::select! {
        error = converse => close(&peer.connection, &error),
        _ = peer.connection.closed() => {}
        () = deposed => quic::refuse(&peer.connection, &Refusal::Unavailable("the master has lost the lead".into())),
    }

    let timed_out = peer.connection.close_reason() == Some(ConnectionError::TimedOut);
    let silence = if is_agent && is_in_crowd { shared.longest_silence } else { shared.silence };
    let silent_for = if timed_out { silence } else { Duration::ZERO };
    reign.peers.remove(session);
    reign.inbox.send(Input::Event(Event::Disconnected { session, silent_for })).await;
}

async fn introduce(
    Arrival { incoming, place, for_crowd }: Arrival,
    silence: Duration,
) -> io::Result<Visitor> {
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
    if hello.role == Role::Agent && !is_in_crowd {
        control.send.write(&Greeting::Pulse(silence / 4)).await?;
    }
    Ok(Visitor { connection, control, hello, version, is_in_crowd, place: Some(place) })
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
    role: Role,
    session: SessionId,
    peer: &Peer,
    reign: &Reign,
) -> io::Error {
    if role != Role::Client {
        receive.set_limit(limits::FRAME_BYTES);
    }
    loop {
        let forwarded = match role {
            Role::Agent => {
                reign
                    .inbox
                    .forward(&mut receive, |message| Input::Event(Event::FromAgent(session, message)))
                    .await
            }
            // A client has no call that is in turn, which the core will tell it.
            Role::Scheduler | Role::Client | Role::Master => {
                reign.inbox.forward(&mut receive, |call| Input::Event(Event::Call(session, call))).await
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
    reign: &Arc<Reign>,
    shared: &Arc<Shared>,
) -> io::Error {
    loop {
        match peer.connection.accept_bi().await {
            Ok(stream) => {
                let stream = Control::new(stream, limits::SMALL_FRAME_BYTES, peer.version);
                tokio::spawn(streams::serve(stream, session, peer.clone(), reign.clone(), shared.clone()));
            }
            Err(error) => return error.into(),
        }
    }
}
