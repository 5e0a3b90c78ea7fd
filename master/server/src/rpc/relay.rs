//! Passing a request on to an agent, and joining the client's stream to the agent's.

use std::io;
use std::sync::Arc;

use quinn::{RecvStream, SendStream};
use tender_net::{Control, FrameReader, FrameWriter, transfer};
use tender_protocol::messages::agent::AgentRequest;
use tender_protocol::messages::attach::{FromProcess, ToProcess};
use tender_protocol::messages::request::{Answer, Piece, Reply};
use tender_protocol::{Refusal, codec, limits};
use tokio::time::timeout;

use super::exchange::{Exchange, answer};
use super::peers::Peer;

const FRAME_BYTES: usize = 2 * transfer::PIECE_BYTES;

impl Exchange {
    /// Sends the request to the agent, and relays what follows at the client's pace, until that ends or the client
    /// leaves.
    pub(super) async fn relay(&mut self, agent: Option<Arc<Peer>>, request: &AgentRequest) -> io::Result<()> {
        // Before the agent hears of it, so that no client can have a guest run and leave unrecorded.
        self.audit(&Ok(Reply::Done)).await;
        let (to_agent, from_agent) = match open(agent, request).await {
            Ok(stream) => stream,
            Err(refusal) => return answer(&mut self.stream, Err(refusal)).await,
        };
        let version = to_agent.version();
        let client_left = self.stream.send.stream().stopped();
        let forward = async {
            let mut from_agent = match request {
                AgentRequest::Read(_) if version == self.stream.send.version() => {
                    return copy(from_agent, self.stream.send.stream()).await;
                }
                _ => FrameReader::new(from_agent, FRAME_BYTES, version),
            };
            let first: Answer = from_agent.read().await?;
            answer(&mut self.stream, first).await?;
            match request {
                AgentRequest::Read(_) => {
                    tender_net::relay::<Piece>(&mut from_agent, &mut self.stream.send, || ()).await
                }
                AgentRequest::Attach(_) => {
                    join(&mut self.stream, &mut Control { send: to_agent, receive: from_agent }).await
                }
            }
        };
        tokio::select! {
            outcome = forward => outcome,
            _ = client_left => Ok(()),
        }
    }
}

/// Opens a stream to the agent, and sends the request.
async fn open(
    agent: Option<Arc<Peer>>,
    request: &AgentRequest,
) -> Result<(FrameWriter<SendStream>, RecvStream), Refusal> {
    let not_answering = || Refusal::Unavailable("the agent is not answering; try again".into());
    let agent = agent.ok_or_else(not_answering)?;
    codec::check(agent.version, request)
        .map_err(|too_new| Refusal::Invalid(format!("{too_new} on the task's agent")))?;
    let Ok(Ok((send, receive))) = timeout(limits::HANDSHAKE, agent.connection.open_bi()).await else {
        return Err(not_answering());
    };
    let mut send = FrameWriter::new(send, agent.version);
    send.write(request).await.map_err(|_| not_answering())?;
    Ok((send, receive))
}

async fn copy(mut from_agent: RecvStream, to_client: &mut SendStream) -> io::Result<()> {
    while let Some(chunk) = from_agent.read_chunk(usize::MAX, true).await? {
        to_client.write_chunk(chunk.bytes).await?;
    }
    Ok(())
}

/// Relays between a client and a process until the agent has no more to say, which may be after it has stopped listening.
async fn join(client: &mut Control, agent: &mut Control) -> io::Result<()> {
    client.receive.set_limit(FRAME_BYTES);
    let input = async {
        let _ = tender_net::relay::<ToProcess>(&mut client.receive, &mut agent.send, || ()).await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = tender_net::relay::<FromProcess>(&mut agent.receive, &mut client.send, || ()) => outcome,
        never = input => never,
    }
}
