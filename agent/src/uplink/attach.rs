//! Joining a client that attaches to a task to the keeper, which has the task's process.

use std::io;

use tender_net::Control;
use tender_net::transfer::PIECE_BYTES;
use tender_protocol::Refusal;
use tender_protocol::messages::attach::{Attach, FromProcess, ToProcess};
use tender_protocol::messages::request::Answer;

use crate::keeper::Attachment;
use crate::storage::Disk;

/// Relays between the client and the keeper until that has no more to say, which may be after it has stopped listening.
pub(super) async fn relay(request: Attach, client: &mut Control, disk: &Disk) -> io::Result<()> {
    let Some(fed) = disk.live.get(&request.task).map(|live| live.fed.clone()) else {
        let why = format!("{} is not running", request.task);
        return client.send.write(&Answer::Err(Refusal::NotFound(why))).await;
    };
    let mut keeper = Attachment::connect(&disk.host.layout.keeper()).await?;
    keeper.send.write(&request).await?;
    client.send.write(&keeper.receive.read::<Answer>().await?).await?;

    client.receive.set_limit(2 * PIECE_BYTES);
    let input = async {
        let _ =
            tender_net::relay::<ToProcess>(&mut client.receive, &mut keeper.send, || fed.notify_waiters())
                .await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = tender_net::relay::<FromProcess>(&mut keeper.receive, &mut client.send, || ()) => outcome,
        never = input => never,
    }
}
