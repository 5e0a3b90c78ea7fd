//! One request on its own stream, and the transfer that the core may permit.

use std::io;
use std::sync::Arc;

use tender_protocol::io::{Control, blocking, lock, transfer, write_frame};
use tender_protocol::messages::request::{Answer, Read, Reply};
use tender_protocol::{Blob, Refusal, User, limits};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::debug;

use super::peers::Peer;
use super::{Reign, Shared, administration, connection, deposits};
use crate::core::{Permit, SessionId};
use crate::driver::Input;

pub(super) async fn serve(
    mut stream: Control,
    session: SessionId,
    peer: Arc<Peer>,
    reign: Arc<Reign>,
    shared: Arc<Shared>,
) {
    let request = match timeout(limits::HANDSHAKE, stream.receive.read()).await {
        Ok(Ok(request)) => request,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            return connection::close(&peer.connection, &error);
        }
        Ok(Err(_)) | Err(_) => return,
    };
    let (sender, permit) = oneshot::channel();
    reign.inbox.send(Input::Request(session, request, sender)).await;
    let outcome = match permit.await {
        Err(_) => return,
        Ok(Err(refusal)) => answer(&mut stream, Err(refusal)).await,
        Ok(Ok(Permit::Reply(reply))) => answer(&mut stream, Ok(reply)).await,
        Ok(Ok(Permit::Receive(user, blob))) => {
            let outcome = receive_file(&mut stream, user, blob, &peer, shared).await;
            answer(&mut stream, outcome.map(|()| Reply::Done)).await
        }
        Ok(Ok(Permit::Masters(request))) => administration::answer(&mut stream, request, shared).await,
        Ok(Ok(Permit::ReceivePolicy)) => receive_policy(&mut stream, session, &reign).await,
        Ok(Ok(Permit::ReceiveDeposit | Permit::Secure(_))) => {
            let outcome = deposits::receive(&mut stream, session, &reign, &shared).await;
            answer(&mut stream, outcome).await
        }
        Ok(Ok(Permit::Send(user, blob))) => send_file(&mut stream, &user, blob, &shared).await,
        Ok(Ok(Permit::Relay(agent, read))) => relay(&mut stream, reign.peers.get(agent), &read).await,
    };
    if let Err(error) = outcome {
        debug!("a request from {} was cut short: {error}", peer.connection.remote_address());
    }
}

async fn answer(stream: &mut Control, answer: Answer) -> io::Result<()> {
    write_frame(&mut stream.send, &answer).await
}

async fn receive_policy(stream: &mut Control, session: SessionId, reign: &Reign) -> io::Result<()> {
    answer(stream, Ok(Reply::Proceed)).await?;
    stream.receive.set_limit(limits::POLICY_BYTES + size_of::<u64>());
    let (sender, permit) = oneshot::channel();
    reign.inbox.send(Input::Policy(session, stream.receive.read().await?, sender)).await;
    answer(stream, permit.await.map_err(io::Error::other)?.map(|_| Reply::Done)).await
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
    let mut filled = entry.filled.lock().await;
    if !*filled {
        answer(stream, Ok(Reply::Proceed)).await.map_err(refusal)?;
        stream.receive.set_limit(2 * transfer::PIECE_BYTES);
        transfer::receive(blob, &mut stream.receive, entry.path()).await.map_err(refusal)?;
        *filled = true;
    }
    lock(&peer.shipped).insert(blob, entry.clone());
    Ok(())
}

async fn send_file(stream: &mut Control, user: &User, blob: Blob, shared: &Shared) -> io::Result<()> {
    if let Some(entry) = shared.files.find(user, blob) {
        // It may be on its way.
        drop(entry.filled.lock().await);
    }
    // A scheduler ships its files again whenever it connects, so the agent tries for a while.
    let Some(file) = shared.open_file(user, blob).await else {
        return answer(stream, Err(Refusal::Unavailable("the master does not have the file".into()))).await;
    };
    answer(stream, Ok(Reply::Proceed)).await?;
    transfer::send(file, 0, &mut stream.send).await
}

/// The agent's answer and pieces pass through undecoded, at the pace of the reader.
async fn relay(stream: &mut Control, agent: Option<Arc<Peer>>, read: &Read) -> io::Result<()> {
    let open = async { timeout(limits::HANDSHAKE, agent?.connection.open_bi()).await.ok()?.ok() };
    let Some((mut to_agent, mut from_agent)) = open.await else {
        return answer(stream, Err(Refusal::Unavailable("the agent is not answering; try again".into())))
            .await;
    };
    write_frame(&mut to_agent, read).await?;
    let reader_left = stream.send.stopped();
    let copy = async {
        while let Some(chunk) = from_agent.read_chunk(usize::MAX, true).await? {
            stream.send.write_chunk(chunk.bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = copy => outcome,
        _ = reader_left => Ok(()),
    }
}
