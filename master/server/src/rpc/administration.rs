//! Operators' requests about the masters themselves.

use std::io;
use std::sync::Arc;

use tender_net::{Control, transfer};
use tender_protocol::crypto::Hasher;
use tender_protocol::messages::request::{Answer, MastersRequest, Reply};
use tender_sys::blocking;
use tokio_util::io::SyncIoBridge;

use super::Shared;
use crate::backup::Backup;

/// The core has checked the right to it. A backup gets no answer here, but from [`send_backup`].
pub(super) async fn answer(request: MastersRequest, shared: &Arc<Shared>) -> Option<Answer> {
    Some(match request {
        MastersRequest::List => Ok(Reply::Masters(shared.consensus.list())),
        MastersRequest::Authority => Ok(Reply::Authority(shared.authority.to_toml())),
        MastersRequest::Add { id, address } => shared.consensus.add(id, address).await.map(|()| Reply::Done),
        MastersRequest::Remove { address } => {
            let remove = async |address| {
                shared.spread_before_removing(address).await?;
                shared.consensus.remove(address).await
            };
            remove(address.trim()).await.map(|()| Reply::Done)
        }
        MastersRequest::Backup => return None,
    })
}

pub(super) async fn send_backup(stream: &mut Control, shared: Arc<Shared>) -> io::Result<()> {
    let prepare = move || {
        let registry = shared.consensus.with_registry(Clone::clone);
        let (backup, mut hasher) =
            (Backup::new(&shared.authority, &registry, &shared.files)?, Hasher::default());
        io::copy(&mut backup.clone(), &mut hasher).map(|_| (backup, hasher.finish()))
    };
    let (mut backup, blob) = blocking(prepare).await?;
    stream.send.write(&Answer::Ok(Reply::Blob(blob))).await?;
    let (source, sink) = tokio::io::duplex(transfer::PIECE_BYTES);
    let mut sink = SyncIoBridge::new(sink);
    let (_, sent) = tokio::join!(
        blocking(move || io::copy(&mut backup, &mut sink)),
        transfer::send(source, 0, &mut stream.send)
    );
    sent
}
