//! Passing a read to an agent, and its answer back at the pace of the reader.

use std::io;
use std::sync::Arc;

use quinn::{RecvStream, SendStream};
use tender_net::{Control, FrameReader, FrameWriter, transfer};
use tender_protocol::messages::request::{Answer, Piece, Read};
use tender_protocol::{Refusal, Version, codec, limits};
use tokio::time::timeout;

use super::exchange::answer;
use super::peers::Peer;

/// Sends `read` to the agent, and relays its answer until that ends or the reader leaves.
pub(super) async fn pass_on(reader: &mut Control, agent: Option<Arc<Peer>>, read: &Read) -> io::Result<()> {
    let not_answering = || Err(Refusal::Unavailable("the agent is not answering; try again".into()));
    let Some(agent) = agent else { return answer(reader, not_answering()).await };
    if let Err(too_new) = codec::check(agent.version, read) {
        return answer(reader, Err(Refusal::Invalid(format!("{too_new} on the task's agent")))).await;
    }
    let Ok(Ok((to_agent, from_agent))) = timeout(limits::HANDSHAKE, agent.connection.open_bi()).await else {
        return answer(reader, not_answering()).await;
    };
    let mut to_agent = FrameWriter::new(to_agent, agent.version);
    to_agent.write(read).await?;
    let reader_left = reader.send.stream().stopped();
    let version = agent.version;
    drop(agent);
    let relay = async {
        if version == reader.send.version() {
            copy(from_agent, reader.send.stream()).await
        } else {
            translate(from_agent, version, reader).await
        }
    };
    tokio::select! {
        outcome = relay => outcome,
        _ = reader_left => Ok(()),
    }
}

async fn copy(mut from_agent: RecvStream, to_reader: &mut SendStream) -> io::Result<()> {
    while let Some(chunk) = from_agent.read_chunk(usize::MAX, true).await? {
        to_reader.write_chunk(chunk.bytes).await?;
    }
    Ok(())
}

/// Relays an answer between an agent and a reader that have agreed on different versions with this master.
async fn translate(from_agent: RecvStream, version: Version, reader: &mut Control) -> io::Result<()> {
    let mut from_agent = FrameReader::new(from_agent, 2 * transfer::PIECE_BYTES, version);
    let first: Answer = from_agent.read().await?;
    let mut has_more = first.is_ok();
    answer(reader, first).await?;
    while has_more {
        let piece: Piece = from_agent.read().await?;
        has_more = matches!(piece, Piece::Data { .. });
        reader.send.write(&piece).await?;
    }
    Ok(())
}
