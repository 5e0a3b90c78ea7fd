//! Taking a drained worker's logs and results to the masters, so that it can be stopped.
//!
//! The leader asks the agent what it has, and reads each log and file as any reader would. It makes a pack for each
//! user, has most masters fetch those, and only then stores where they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use tender_core::state::Archive;
use tender_core::{Archiving, Event};
use tender_net::{Control, transfer};
use tender_protocol::messages::agent::{AgentRequest, TaskOutput};
use tender_protocol::messages::request::{Answer, Piece, Read, Target};
use tender_protocol::{Blob, Refusal, TaskId, User, limits};
use tender_sys::cache::Entry as KeptFile;
use tender_sys::{Clock, Space, blocking};
use tokio::time::timeout;

use super::peers::Peer;
use super::{LeaderState, Shared, recall};
use crate::past::Options;
use crate::past::packs::{Entry, PackWriter};

/// Carries out the core's order, and tells it what has come of that.
pub(crate) async fn run(order: Archiving, shared: &Arc<Shared>, leader: &LeaderState, options: &Options) {
    let outcome = archive(order, shared, leader, options).await.map_err(|error| format!("{error:#}"));
    leader.send(Event::Archived(order, outcome)).await;
}

async fn archive(
    order: Archiving,
    shared: &Arc<Shared>,
    leader: &LeaderState,
    options: &Options,
) -> Result<()> {
    let agent = leader.peers.get(order.session).context("its agent is not connected")?;
    let by_user = by_owner(shared, list(&agent).await?).await?;
    let room_of = |user| {
        let used =
            shared.consensus.with_registry(|registry| registry.archived_bytes(user, Some(order.agent)));
        Room {
            user,
            dir: &shared.dir,
            bytes: options.output_quota.as_u64().saturating_sub(used),
            quota: options.output_quota,
        }
    };
    // The sizes are checked first, so that a worker which has to stay is not read again and again.
    for (user, outputs) in &by_user {
        let bytes = outputs.iter().map(|output| output.bytes).fold(0, u64::saturating_add);
        room_of(user).check(0, bytes)?;
    }
    let mut packs = Vec::new();
    for (user, outputs) in &by_user {
        let (blob, file) = pack(&agent, outputs, room_of(user), shared).await?;
        packs.push((user, blob, file));
    }
    for (user, blob, _) in &packs {
        // Other workers may have been archived meanwhile.
        room_of(user).check(blob.size, 0)?;
        shared.replicate(user, &[*blob].into(), None).await?;
    }
    let archive = Box::new(Archive {
        until: Clock::start().now() + options.output_age,
        packs: packs.iter().map(|&(user, blob, _)| (user.clone(), blob)).collect(),
    });
    leader.ask(|id| Event::Packed(id, order.agent, archive)).await?;
    for (user, blob, file) in packs {
        shared.kept.hold(user, [(blob, file)]);
    }
    Ok(())
}

/// What is left of a user's quota, and of the disk.
struct Room<'a> {
    user: &'a User,
    dir: &'a Path,
    bytes: u64,
    quota: ByteSize,
}

impl Room<'_> {
    /// Checks that `more` bytes can join those that have been written.
    fn check(&self, written: u64, more: u64) -> Result<()> {
        let Room { user, dir, quota, .. } = self;
        let bytes = written.saturating_add(more);
        ensure!(more == 0 || Space::is_left(dir, more), "the leading master's disk is too full");
        ensure!(
            bytes <= self.bytes,
            "{} of {user} would exceed the master's --output-quota of {quota}",
            ByteSize(bytes)
        );
        Ok(())
    }
}

/// The logs and results that the agent has.
async fn list(agent: &Peer) -> Result<Vec<TaskOutput>> {
    let mut stream =
        open(agent, &Read { task: *TaskId::ALL.start(), target: Target::Outputs, from: 0 }).await??;
    let mut outputs = Vec::new();
    while let Some(output) = receive(&mut stream).await? {
        ensure!(
            outputs.len() < limits::ARCHIVED_FILES,
            "it has over {} logs and files",
            limits::ARCHIVED_FILES
        );
        outputs.push(output);
    }
    Ok(outputs)
}

/// Sorts outputs by their users. Those of a framework that even the history has dropped could be read by nobody.
async fn by_owner(shared: &Shared, outputs: Vec<TaskOutput>) -> Result<BTreeMap<User, Vec<TaskOutput>>> {
    let frameworks: BTreeSet<_> = outputs.iter().map(|output| output.task.framework).collect();
    let mut owners: BTreeMap<_, _> = shared.consensus.with_registry(|registry| {
        frameworks
            .into_iter()
            .map(|id| (id, registry.frameworks.get(&id).map(|stored| stored.user.clone())))
            .collect()
    });
    let sort = move |history: &tender_history::Reader| {
        for (id, owner) in owners.iter_mut().filter(|(_, owner)| owner.is_none()) {
            *owner = history.owner_of(*id)?;
        }
        let mut by_user = BTreeMap::<_, Vec<_>>::new();
        for output in outputs {
            if let Some(user) = &owners[&output.task.framework] {
                by_user.entry(user.clone()).or_default().push(output);
            }
        }
        Ok(by_user)
    };
    Ok(recall::consult(shared, sort).await?)
}

/// Reads one user's outputs into a kept file.
async fn pack(
    agent: &Peer,
    outputs: &[TaskOutput],
    room: Room<'_>,
    shared: &Arc<Shared>,
) -> Result<(Blob, Arc<KeptFile>)> {
    let mut pack = PackWriter::new(&shared.files.dir_of(room.user)?)?;
    for TaskOutput { task, target, bytes } in outputs {
        let mut entry =
            Entry { task: *task, target: target.clone(), parts: Vec::new(), length: 0, failure: None };
        if *bytes > 0 {
            entry.failure = copy(agent, &mut entry, &mut pack, &room).await?;
        }
        pack.close(entry);
    }
    let (blob, draft) = pack.finish().await?;
    let (shared, user) = (shared.clone(), room.user.clone());
    blocking(move || {
        let file = shared.files.reserve(&user, blob, u64::MAX)?;
        draft.persist(file.path())?;
        transfer::make_durable(file.path())?;
        Ok((blob, file))
    })
    .await
}

/// Copies one log or file. A file that the agent will not open, such as another user's, could not be read if the
/// worker stayed either, so that refusal is kept in its place.
async fn copy(
    agent: &Peer,
    entry: &mut Entry,
    pack: &mut PackWriter,
    room: &Room<'_>,
) -> Result<Option<Refusal>> {
    let mut stream =
        match open(agent, &Read { task: entry.task, target: entry.target.clone(), from: 0 }).await? {
            Ok(stream) => stream,
            Err(refusal) if matches!(entry.target, Target::File(_)) => return Ok(Some(refusal)),
            Err(refusal) => bail!(refusal),
        };
    loop {
        match receive(&mut stream).await? {
            Piece::Data { offset, bytes } => {
                room.check(pack.size(), bytes.len() as u64)?;
                pack.write(entry, offset, &bytes).await?;
            }
            Piece::End => return Ok(None),
            Piece::Failed(refusal) => bail!("reading from {} has failed: {refusal}", entry.task),
        }
    }
}

/// Begins a read. The inner error is the agent's refusal.
async fn open(agent: &Peer, read: &Read) -> Result<Result<Control, Refusal>> {
    let stream =
        timeout(limits::SERVER_SILENCE, agent.connection.open_bi()).await.context(SILENT)?.context(SILENT)?;
    let mut stream = Control::new(stream, 2 * transfer::PIECE_BYTES, agent.version);
    stream.send.write(&AgentRequest::Read(read.clone())).await.context(SILENT)?;
    Ok(receive::<Answer>(&mut stream).await?.map(|_| stream))
}

const SILENT: &str = "its agent does not answer";

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut Control) -> Result<T> {
    timeout(limits::SERVER_SILENCE, stream.receive.read()).await.context(SILENT)?.context(SILENT)
}
