//! The store and this master's copy of the registry, as openraft wants them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

use openraft::storage::{LogFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{
    AnyError, LogId, LogState, RaftLogReader, RaftSnapshotBuilder, SnapshotMeta, StorageError,
    StorageIOError, StoredMembership,
};
use tender_core::state::Registry;
use tender_protocol::messages::MasterList;
use tender_protocol::{Version, codec};
use tender_sys::{blocking, lock};
use tokio::sync::watch;

use super::BATCH_BYTES;
use super::convert::Types;
use crate::store::{self, Content, EncodedRegistry, Entry, MasterId, Position, Progress, Snapshot, Store};

/// A snapshot is due once the log has grown by this much, or by the size of the last one if that is more.
const LOG_BYTES: usize = 1 << 20;

type Stored<T> = Result<T, StorageError<MasterId>>;

fn failure(error: anyhow::Error) -> StorageError<MasterId> {
    StorageIOError::write(AnyError::error(format!("{error:#}"))).into()
}

impl Store {
    #[expect(clippy::result_large_err, reason = "it is the error that openraft asks for")]
    fn raft_entries(
        &self,
        indexes: impl RangeBounds<u64>,
        bytes: usize,
    ) -> Stored<Vec<openraft::Entry<Types>>> {
        Ok(self.entries(indexes, bytes).map_err(failure)?.into_iter().map(Into::into).collect())
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Stored<T> {
        let store = self.clone();
        blocking(move || work(store)).await.map_err(failure)
    }
}

impl RaftLogReader<Types> for Replica {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        indexes: R,
    ) -> Stored<Vec<openraft::Entry<Types>>> {
        self.store.raft_entries(indexes, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Stored<Vec<openraft::Entry<Types>>> {
        self.store.raft_entries(start..end, BATCH_BYTES)
    }
}

impl RaftLogStorage<Types> for Replica {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.store.get(&store::PURGED).map_err(failure)?.map(Into::into),
            last_log_id: self.store.last_position().map_err(failure)?.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &openraft::Vote<MasterId>) -> Stored<()> {
        self.store.off_thread(move |store| store.put(&store::VOTE, &vote.into())).await
    }

    async fn read_vote(&mut self) -> Stored<Option<openraft::Vote<MasterId>>> {
        Ok(self.store.get(&store::VOTE).map_err(failure)?.map(Into::into))
    }

    async fn append<I: IntoIterator<Item = openraft::Entry<Types>> + Send>(
        &mut self,
        entries: I,
        flushed: LogFlushed<Types>,
    ) -> Stored<()> {
        let entries: Vec<Entry> = entries.into_iter().map(Into::into).collect();
        self.store.off_thread(move |store| store.append(&entries)).await?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, first: LogId<MasterId>) -> Stored<()> {
        self.store.off_thread(move |store| store.truncate(first.index)).await
    }

    async fn purge(&mut self, last: LogId<MasterId>) -> Stored<()> {
        // openraft purges what a snapshot from the leader replaces, and does not wait for that to be saved.
        let snapshot = lock(&self.arriving).get(&Some(last.into())).cloned();
        let purge = move |store: Store| {
            snapshot.map(|snapshot| store.save_snapshot(&snapshot)).transpose()?;
            store.purge(last.into())
        };
        self.store.off_thread(purge).await
    }
}

/// What the agreed part of the log adds up to. It is in memory, and a start builds it from the snapshot.
#[derive(Clone)]
pub(super) struct Replica {
    store: Store,
    state: Arc<Mutex<State>>,
    pub(super) master_list: watch::Sender<MasterList>,
    /// The snapshots from a leader that Raft is considering, by their last entries.
    pub(super) arriving: Arc<Mutex<BTreeMap<Option<Position>, Snapshot>>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) registry: Registry,
    pub(super) progress: Progress,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    /// The last entry that may have dropped secrets, until those are erased from the disk.
    erasure_due: Option<u64>,
}

impl Replica {
    pub(super) fn open(store: Store) -> anyhow::Result<Self> {
        let replica = Replica {
            store,
            state: Arc::default(),
            master_list: watch::Sender::default(),
            arriving: Arc::default(),
        };
        replica.store.snapshot()?.map(|snapshot| replica.load(snapshot)).transpose()?;
        Ok(replica)
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&lock(&self.state))
    }

    pub(super) fn cluster_version(&self) -> Version {
        self.read(|state| state.registry.version())
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.read(|state| state.bytes_since_snapshot > LOG_BYTES.max(state.snapshot_bytes))
    }

    pub(super) fn erasure_due(&self) -> Option<u64> {
        self.read(|state| state.erasure_due)
    }

    pub(super) fn note_erasure(&self, index: u64) {
        lock(&self.state).erasure_due.take_if(|due| *due <= index);
    }

    fn load(&self, snapshot: Snapshot) -> anyhow::Result<()> {
        let (registry, snapshot_bytes) = (snapshot.registry.decode()?, snapshot.registry.bytes.len());
        self.announce(&snapshot.progress);
        // This master may have missed those ends, or stopped before it had erased them.
        let erasure_due =
            snapshot.progress.applied.filter(|_| registry.has_ended_detached()).map(|it| it.index);
        *lock(&self.state) = State {
            registry,
            progress: snapshot.progress,
            snapshot_bytes,
            bytes_since_snapshot: 0,
            erasure_due,
        };
        Ok(())
    }

    fn announce(&self, Progress { members, members_since, .. }: &Progress) {
        let voters = members.addresses.iter().filter(|&(&id, _)| members.has_vote(id));
        let mut addresses: Vec<_> = voters.map(|(_, address)| address.clone()).collect();
        addresses.sort();
        addresses.dedup();
        let revision = members_since.map_or((0, 0), |since| (since.term, since.index));
        self.master_list.send_replace(MasterList { revision, addresses });
    }
}

impl RaftStateMachine<Types> for Replica {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<MasterId>>, StoredMembership<MasterId, String>)> {
        let meta = SnapshotMeta::from(self.read(|state| state.progress.clone()));
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<I: IntoIterator<Item = openraft::Entry<Types>> + Send>(
        &mut self,
        entries: I,
    ) -> Stored<Vec<bool>> {
        let state = &mut *lock(&self.state);
        let apply = |entry: Entry| {
            state.bytes_since_snapshot += codec::encoded_len(&entry);
            state.progress.applied = Some(entry.position);
            match entry.content {
                Content::Blank => {}
                Content::Proposal(proposal) => {
                    if proposal.commands.iter().any(|command| state.registry.may_drop_secrets(command)) {
                        state.erasure_due = Some(entry.position.index);
                    }
                    return state.registry.enact(proposal);
                }
                Content::Members(members) => {
                    (state.progress.members, state.progress.members_since) = (members, Some(entry.position));
                    self.announce(&state.progress);
                }
            }
            true
        };
        Ok(entries.into_iter().map(Into::into).map(apply).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<EncodedRegistry>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<MasterId, String>,
        registry: Box<EncodedRegistry>,
    ) -> Stored<()> {
        let (replica, snapshot) = (self.clone(), Snapshot { progress: meta.into(), registry: *registry });
        self.store
            .off_thread(move |store| store.save_snapshot(&snapshot).and_then(|()| replica.load(snapshot)))
            .await
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<openraft::Snapshot<Types>>> {
        Ok(self.store.off_thread(|store| store.snapshot()).await?.map(Into::into))
    }
}

impl RaftSnapshotBuilder<Types> for Replica {
    async fn build_snapshot(&mut self) -> Stored<openraft::Snapshot<Types>> {
        let state = self.state.clone();
        let build = move |store: Store| {
            let mut state = lock(&state);
            let snapshot = Snapshot {
                progress: state.progress.clone(),
                registry: EncodedRegistry::of(&state.registry)?,
            };
            (state.snapshot_bytes, state.bytes_since_snapshot) = (snapshot.registry.bytes.len(), 0);
            drop(state);
            store.save_snapshot(&snapshot).map(|()| snapshot.into())
        };
        self.store.off_thread(build).await
    }
}

#[cfg(test)]
mod tests {
    use openraft::testing::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct InScratchFolder;

    impl StoreBuilder<Types, Replica, Replica, TempDir> for InScratchFolder {
        async fn build(&self) -> Stored<(TempDir, Replica, Replica)> {
            let dir = tempfile::tempdir().unwrap();
            let replica = Replica::open(Store::open(&dir.path().join("store")).unwrap()).unwrap();
            Ok((dir, replica.clone(), replica))
        }
    }

    #[test]
    fn it_passes_openrafts_storage_suite() {
        Suite::test_all(InScratchFolder).unwrap();
    }

    #[tokio::test]
    async fn the_log_gives_way_to_a_leaders_snapshot_only_once_that_is_saved() {
        let (_dir, mut replica, _) = InScratchFolder.build().await.unwrap();
        let last = |index| Position { term: 1, leader: 1, index };
        let progress = Progress { applied: Some(last(9)), ..Progress::default() };
        let snapshot =
            Snapshot { progress, registry: EncodedRegistry::of(&Registry::of_new_cluster()).unwrap() };
        lock(&replica.arriving).insert(Some(last(9)), snapshot);
        replica.purge(last(9).into()).await.unwrap();
        assert!(replica.store.latest().is_ok());
        replica.purge(last(10).into()).await.unwrap();
        assert!(replica.store.latest().unwrap_err().to_string().contains("missing"));
    }
}
