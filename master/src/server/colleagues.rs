//! What concerns the masters themselves: their calls to each other, and operators' requests about them.

use std::io;
use std::sync::Arc;

use quinn::Connection;
use tender_protocol::io::{Control, FrameReader, Hasher, blocking, quic, transfer, write_frame};
use tender_protocol::messages::request::{Answer, MastersRequest, Reply};
use tender_protocol::{Refusal, limits};
use tracing::debug;

use super::{Shared, not_leading};
use crate::backup;
use crate::consensus::messages::{self, Call};

/// Serves a master that has shown its certificate.
pub(super) async fn serve(connection: Connection, mut control: Control, version: u32, shared: Arc<Shared>) {
    quic::trust(&connection);
    if write_frame(&mut control.send, &shared.consensus.welcome(version)).await.is_err() {
        return;
    }
    while let Ok((send, receive)) = connection.accept_bi().await {
        let stream = Control { send, receive: FrameReader::new(receive, limits::FRAME_BYTES) };
        let shared = shared.clone();
        tokio::spawn(async move {
            if let Err(error) = answer_call(stream, &shared).await {
                debug!("a call from another master was cut short: {error}");
            }
        });
    }
}

async fn answer_call(mut stream: Control, shared: &Shared) -> io::Result<()> {
    let answer: messages::Answer = match stream.receive.read().await? {
        Call::Errand(errand) => {
            let reign = shared.reign.borrow().clone();
            async { reign.ok_or_else(not_leading)?.run_errand(errand).await.map(|()| messages::Reply::Done) }
                .await
        }
        call => {
            let reply = shared.consensus.answer(call, &mut stream.receive).await;
            reply.map_err(|error| Refusal::Unavailable(error.to_string()))
        }
    };
    write_frame(&mut stream.send, &answer).await
}

/// The core has checked the right to it.
pub(super) async fn answer_request(
    stream: &mut Control,
    request: MastersRequest,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let answer: Answer = match request {
        MastersRequest::List => Ok(Reply::Masters(shared.consensus.list())),
        MastersRequest::Authority => Ok(Reply::Authority(shared.authority.to_toml())),
        MastersRequest::Add { id, address } => shared.consensus.add(id, address).await.map(|()| Reply::Done),
        MastersRequest::Remove { address } => {
            shared.consensus.remove(address.trim()).await.map(|()| Reply::Done)
        }
        MastersRequest::Backup => {
            let encode = move || {
                let registry = shared.consensus.with_registry(Clone::clone);
                let (file, mut hasher) = (backup::encode(&shared.authority, &registry), Hasher::default());
                hasher.update(&file);
                (file, hasher.finish())
            };
            let (file, blob) = blocking(encode).await;
            write_frame(&mut stream.send, &Answer::Ok(Reply::Blob(blob))).await?;
            return transfer::send(file.as_slice(), 0, &mut stream.send).await;
        }
    };
    write_frame(&mut stream.send, &answer).await
}
