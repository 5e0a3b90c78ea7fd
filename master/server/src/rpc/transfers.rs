//! The requests that move files: uploads, downloads, submissions, backups, and reads of a stopped worker's files.

use std::collections::BTreeMap;
use std::io;

use bytesize::ByteSize;

use tender_core::{Event, RequestAction};
use tender_net::transfer;
use tender_protocol::crypto::Hasher;
use tender_protocol::messages::request::{Answer, Read, Reply};
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Blob, Refusal, User, limits};
use tender_sys::{Space, blocking, lock};

use tokio_util::io::SyncIoBridge;

use super::exchange::{Exchange, answer};

use crate::audit_log::Action;
use crate::backup::Backup;
use crate::past::packs;

impl Exchange {
    /// Receives a scheduler's upload, unless this master has the file already.
    pub(super) async fn receive_file(&mut self, user: User, blob: Blob) -> Answer {
        let refusal = |error| storage_refusal(&error, self.shared.file_quota);
        let stream = &mut self.stream;
        let shared = self.shared.clone();
        let entry = blocking(move || shared.files.reserve(&user, blob, shared.upload_quota(&user)))
            .await
            .map_err(refusal)?;
        if let Some(_vacancy) = entry.lock_for_fill().await {
            answer(stream, Ok(Reply::Proceed)).await.map_err(refusal)?;
            stream.receive.set_limit(2 * transfer::PIECE_BYTES);
            transfer::receive(blob, &mut stream.receive, entry.path(), Space::is_left)
                .await
                .map_err(refusal)?;
        }
        lock(&self.peer.uploads).insert(blob, entry.clone());
        Ok(Reply::Done)
    }

    /// Sends an uploaded file to an agent.
    pub(super) async fn send_file(&mut self, user: &User, blob: Blob) -> io::Result<()> {
        let stream = &mut self.stream;
        let missing = || Refusal::Unavailable("the master's copy of the file is missing or damaged".into());
        // A scheduler uploads its files again whenever it connects, and the agent tries for a while.
        let Some(entry) = self.shared.files.find(user, blob) else {
            return answer(stream, Err(missing())).await;
        };
        if entry.lock_for_fill().await.is_some() {
            self.leader_state.peers.refuse_uploaders_of(blob, &entry, &missing());
            return answer(stream, Err(missing())).await;
        }
        let file = tokio::fs::File::open(entry.path()).await?;
        answer(stream, Ok(Reply::Proceed)).await?;
        transfer::send(file, 0, &mut stream.send).await
    }

    /// Answers a read of what was on a worker that has been stopped.
    pub(super) async fn send_from_pack(&mut self, user: &User, pack: Blob, read: &Read) -> io::Result<()> {
        // A pack is large and is read in small parts, so one that is there is not hashed for each.
        let file = match self.shared.files.find(user, pack).filter(|file| file.path().exists()) {
            Some(file) => Ok(file),
            None => self.shared.ensure_file(user, pack).await,
        };
        match file {
            Ok(file) => packs::serve(tokio::fs::File::open(file.path()).await?, read, &mut self.stream).await,
            Err(error) => {
                let why = format!("the leading master lacks the stopped worker's logs and results: {error}");
                answer(&mut self.stream, Err(Refusal::NotFound(why))).await
            }
        }
    }

    /// Receives a submission and its files. The core sees it twice: to admit it, and once most masters have the
    /// files.
    pub(super) async fn receive_submission(&mut self) -> Answer {
        let refusal = |error| storage_refusal(&error, self.shared.file_quota);
        let stream = &mut self.stream;
        stream.send.write(&Answer::Ok(Reply::Proceed)).await.map_err(refusal)?;
        let limit = (limits::DRIVER_BYTES + 2 * limits::SMALL_FRAME_BYTES).max(2 * transfer::PIECE_BYTES);
        stream.receive.set_limit(limit);
        let submission: Submission = stream.receive.read().await.map_err(refusal)?;
        self.audited =
            self.audited.take().and_then(|(actor, _)| Some((actor, Action::submission(&submission)?)));

        let session = self.peer.session;
        let submit = |are_files_safe| {
            let submission = submission.clone();
            self.leader_state.ask(move |id| Event::Submission { session, id, submission, are_files_safe })
        };
        let out_of_order = || Refusal::Violation("a submission was answered out of order".into());
        let RequestAction::Replicate(user) = submit(false).await? else { return Err(out_of_order()) };

        let (files, owner, shared) = (submission.files(), user.clone(), self.shared.clone());
        let reserve = move || {
            let reserve = |blob| Ok((blob, shared.files.reserve(&owner, blob, shared.upload_quota(&owner))?));
            files.into_iter().map(reserve).collect::<io::Result<BTreeMap<_, _>>>()
        };
        let entries = blocking(reserve).await.map_err(refusal)?;
        // The entries are locked in one order, so two submissions cannot wait for each other.
        let mut missing = Vec::new();
        for (&blob, entry) in &entries {
            if let Some(vacancy) = entry.lock_for_fill().await {
                missing.push((blob, vacancy));
            }
        }
        let list = Reply::Missing(missing.iter().map(|(blob, _)| *blob).collect());
        stream.send.write(&Answer::Ok(list)).await.map_err(refusal)?;
        for (blob, _vacancy) in missing {
            let path = entries[&blob].path();
            transfer::receive(blob, &mut stream.receive, path, Space::is_left).await.map_err(refusal)?;
        }
        let paths: Vec<_> = entries.values().map(|entry| entry.path().to_owned()).collect();
        let make_durable = move || paths.iter().try_for_each(|path| transfer::make_durable(path));
        blocking(make_durable).await.map_err(refusal)?;
        self.shared.replicate(&user, &submission.files(), None).await?;

        let RequestAction::Reply(reply) = submit(true).await? else { return Err(out_of_order()) };
        self.shared.kept.hold(&user, entries);
        Ok(reply)
    }

    /// Sends a backup. It is read twice, since its hash goes first.
    pub(super) async fn send_backup(&mut self) -> io::Result<()> {
        let shared = self.shared.clone();
        let prepare = move || {
            let registry = shared.consensus.with_registry(Clone::clone);
            let backup = Backup::new(&shared.authority, &registry, &shared.files)?;
            let mut hasher = Hasher::default();
            // The registry is taken first, so the history has every batch that it counts.
            // If those cannot be written, the backup is still worth having, and a restore notes the gap.
            let _ = shared.history.flush();
            let history = shared.history.read()?;
            backup.clone().write_with(&history, &mut hasher)?;
            anyhow::Ok((backup, history, hasher.finish()))
        };
        let (backup, history, blob) = match blocking(prepare).await {
            Ok(prepared) => prepared,
            Err(error) => return answer(&mut self.stream, Err(Refusal::Invalid(format!("{error:#}")))).await,
        };
        self.stream.send.write(&Answer::Ok(Reply::Blob(blob))).await?;
        let (source, sink) = tokio::io::duplex(transfer::PIECE_BYTES);
        let mut sink = SyncIoBridge::new(sink);
        let read = blocking(move || backup.write_with(&history, &mut sink));
        let (_, sent) = tokio::join!(read, transfer::send(source, 0, &mut self.stream.send));
        sent
    }
}

/// Tells the peer why its file could not be stored.
fn storage_refusal(error: &io::Error, quota: u64) -> Refusal {
    Refusal::Invalid(match error.kind() {
        io::ErrorKind::QuotaExceeded => {
            format!("the user's shipped files would exceed the master's --file-quota of {}", ByteSize(quota))
        }
        _ => format!("the master could not store the file: {error}"),
    })
}
