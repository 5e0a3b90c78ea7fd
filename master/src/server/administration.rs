//! Operators' requests about the masters themselves.

use std::io;
use std::sync::Arc;

use tender_protocol::io::{Control, blocking, transfer, write_frame};
use tender_protocol::messages::request::{Answer, MastersRequest, Reply};
use tender_protocol::{Blob, Digest};

use super::Shared;
use crate::backup;

/// The core has checked the right to it.
pub(super) async fn answer(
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
                let file = backup::encode(&shared.authority, &registry);
                let blob = Blob { digest: Digest::of(&file), size: file.len() as u64 };
                (file, blob)
            };
            let (file, blob) = blocking(encode).await;
            write_frame(&mut stream.send, &Answer::Ok(Reply::Blob(blob))).await?;
            return transfer::send(file.as_slice(), 0, &mut stream.send).await;
        }
    };
    write_frame(&mut stream.send, &answer).await
}
