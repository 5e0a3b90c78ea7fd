//! One connection, from its handshake to its end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, Incoming, RecvStream};
use tender_protocol::io::{Control, FrameReader, lock, quic};
use tender_protocol::messages::{Hello, Role, VERSIONS};
use tender_protocol::{Refusal, limits};
use tokio::time::timeout;
use tracing::debug;

use super::peers::{Peer, refuse};
use super::strangers::Place;
use super::{Shared, streams};
use crate::core::{Event, SessionId};
use crate::driver::Input;

pub(super) async fn serve(incoming: Incoming, session: SessionId, place: Place, shared: Arc<Shared>) {
    let address = incoming.remote_address();
    let (connection, control, hello, version) = match timeout(limits::HANDSHAKE, introduce(incoming)).await {
        Ok(Ok(introduced)) => introduced,
        Ok(Err(error)) => return debug!("no handshake with {address}: {error}"),
        Err(_) => return debug!("no handshake with {address} in time"),
    };
    let peer = shared.peers.add(session, connection, version);
    let connected =
        Event::Connected { session, token: hello.token.digest(), role: hello.role, term: hello.term };
    shared.inbox.send(Input::Event(connected)).await;

    let Control { send, receive } = control;
    let converse = async {
        peer.welcomed.notified().await;
        drop(place);
        quic::trust(&peer.connection);
        tokio::select! {
            error = peer.outbox.deliver(send) => error,
            error = read_messages(receive, hello.role, session, &peer, &shared) => error,
            error = accept_requests(session, &peer, &shared) => error,
        }
    };
    tokio::select! {
        error = converse => close(&peer.connection, &error),
        _ = peer.connection.closed() => {}
    }

    let timed_out = peer.connection.close_reason() == Some(ConnectionError::TimedOut);
    let silent_for = if timed_out { shared.silence } else { Duration::ZERO };
    shared.peers.remove(session);
    shared.inbox.send(Input::Event(Event::Disconnected { session, silent_for })).await;
}

async fn introduce(incoming: Incoming) -> io::Result<(Connection, Control, Hello, u32)> {
    let connection = incoming.await?;
    let (send, receive) = connection.accept_bi().await?;
    let mut receive = FrameReader::new(receive, limits::SMALL_FRAME_BYTES);
    let hello: Hello = receive.read().await.inspect_err(|error| close(&connection, error))?;
    let version = VERSIONS.agree(hello.versions).inspect_err(|refusal| refuse(&connection, refusal));
    Ok((connection, Control { send, receive }, hello, version.map_err(io::Error::other)?))
}

/// Closes the connection over a failed read or write, and tells the peer if it is at fault.
pub(super) fn close(connection: &Connection, error: &io::Error) {
    match error.kind() {
        _ if connection.close_reason().is_some() => {}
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
    shared: &Shared,
) -> io::Error {
    if role != Role::Client {
        receive.set_limit(limits::FRAME_BYTES);
    }
    loop {
        let forwarded = match role {
            Role::Agent => {
                shared
                    .inbox
                    .forward(&mut receive, |message| Input::Event(Event::FromAgent(session, message)))
                    .await
            }
            // A client has no call that is in turn, which the core will tell it.
            Role::Scheduler | Role::Client => {
                shared.inbox.forward(&mut receive, |call| Input::Event(Event::Call(session, call))).await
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

async fn accept_requests(session: SessionId, peer: &Arc<Peer>, shared: &Arc<Shared>) -> io::Error {
    loop {
        match peer.connection.accept_bi().await {
            Ok((send, receive)) => {
                let stream = Control { send, receive: FrameReader::new(receive, limits::SMALL_FRAME_BYTES) };
                tokio::spawn(streams::serve(stream, session, peer.clone(), shared.clone()));
            }
            Err(error) => return error.into(),
        }
    }
}
