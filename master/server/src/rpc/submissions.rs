//! Taking in a submission and its files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tender_core::{RequestAction, SessionId};
use tender_net::{Control, transfer};
use tender_protocol::messages::request::{Answer, Reply};
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Refusal, limits};
use tender_sys::{Space, blocking};
use tokio::sync::oneshot;

use super::{LeaderState, Shared, not_leading};
use crate::rpc::Input;

pub(super) async fn read(stream: &mut Control) -> io::Result<Submission> {
    stream.send.write(&Answer::Ok(Reply::Proceed)).await?;
    stream
        .receive
        .set_limit((limits::DRIVER_BYTES + 2 * limits::SMALL_FRAME_BYTES).max(2 * transfer::PIECE_BYTES));
    stream.receive.read().await
}

/// Takes in the files that follow it, and gives the last answer.
pub(super) async fn receive(
    submission: Submission,
    stream: &mut Control,
    session: SessionId,
    leader_state: &LeaderState,
    shared: &Arc<Shared>,
) -> Answer {
    let refusal = |error| shared.refusal_of_file(&error);
    let ask = async |are_files_safe| {
        let (sender, permit) = oneshot::channel();
        leader_state.inbox.send(Input::Submission(session, submission.clone(), are_files_safe, sender)).await;
        permit.await.map_err(|_| not_leading())?
    };
    let RequestAction::Secure(user) = ask(false).await? else { return Err(out_of_order()) };

    let (files, owner, store) = (submission.files(), user.clone(), shared.clone());
    let reserve = move || {
        let places =
            files.into_iter().map(|blob| Ok((blob, store.files.reserve(&owner, blob, store.file_quota)?)));
        places.collect::<io::Result<BTreeMap<_, _>>>()
    };
    let entries = blocking(reserve).await.map_err(refusal)?;
    // They are locked in one order, so two submissions cannot wait for each other.
    let mut missing = Vec::new();
    for (&blob, entry) in &entries {
        missing.extend(entry.vacancy().await.map(|vacancy| (blob, vacancy)));
    }
    let list = Reply::Missing(missing.iter().map(|(blob, _)| *blob).collect());
    stream.send.write(&Answer::Ok(list)).await.map_err(refusal)?;
    for (blob, _vacancy) in missing {
        transfer::receive(blob, &mut stream.receive, entries[&blob].path(), Space::is_left)
            .await
            .map_err(refusal)?;
    }
    let paths: Vec<_> = entries.values().map(|entry| entry.path().to_owned()).collect();
    blocking(move || paths.iter().try_for_each(|path| transfer::make_durable(path)))
        .await
        .map_err(refusal)?;
    shared.spread(&user, &submission.files(), None).await?;

    let RequestAction::Reply(reply) = ask(true).await? else { return Err(out_of_order()) };
    shared.kept.hold(&user, entries);
    Ok(reply)
}

fn out_of_order() -> Refusal {
    Refusal::Violation("a submission was answered out of order".into())
}
