//! The files of which every master keeps a copy, for as long as the registry names them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tender_core::state::Registry;
use tender_net::transfer;
use tender_protocol::{Blob, Refusal, User, limits};
use tender_sys::cache::{Cache, Entry};
use tender_sys::{blocking, lock};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::Shared;

/// How often the files on disk are compared with those that the registry names.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
/// How long after its files the submission that names them may be stored. Later, they are fetched again.
const SUBMISSION_GRACE: Duration = Duration::from_secs(10);

/// This master's replicas of the kept files.
#[derive(Default)]
pub(crate) struct KeptFiles {
    /// The files that the cache must not remove.
    held: Mutex<BTreeMap<(User, Blob), Arc<Entry>>>,
    /// When each of these files is to be erased, unless the registry names it by then.
    unreferenced: Mutex<BTreeMap<(User, Blob), Instant>>,
}

impl KeptFiles {
    /// Holds those of the registry's files that the cache has.
    pub(crate) fn of(registry: &Registry, cache: &Cache) -> Self {
        let held = registry
            .kept_files()
            .filter_map(|(user, blob)| Some(((user.clone(), blob), cache.find(user, blob)?)));
        KeptFiles { held: Mutex::new(held.collect()), unreferenced: Mutex::default() }
    }

    pub(super) fn hold(&self, user: &User, files: impl IntoIterator<Item = (Blob, Arc<Entry>)>) {
        lock(&self.held).extend(files.into_iter().map(|(blob, entry)| ((user.clone(), blob), entry)));
    }

    /// Notes files that were fetched for a framework, which may begin and end between two comparisons with the
    /// registry.
    pub(super) fn expect(&self, user: &User, files: &BTreeSet<Blob>) {
        let due = Instant::now() + SUBMISSION_GRACE;
        lock(&self.unreferenced).extend(files.iter().map(|&blob| ((user.clone(), blob), due)));
    }

    fn erase_unreferenced(&self, cache: &Cache) {
        lock(&self.unreferenced)
            .retain(|(user, blob), due| *due > Instant::now() || !cache.erase_if_small(user, *blob));
    }
}

impl Shared {
    /// What the user's files may come to. Packs are among them, but have a quota of their own.
    pub(super) fn upload_quota(&self, user: &User) -> u64 {
        self.file_quota
            .saturating_add(self.consensus.with_registry(|registry| registry.archived_bytes(user, None)))
    }

    /// Opens a file for another master, if this one has a sound copy.
    pub(super) async fn open_file(&self, user: &User, blob: Blob) -> Option<tokio::fs::File> {
        let entry = self.files.find(user, blob)?;
        // It does not wait for a transfer, as two masters that lack a file would wait for each other.
        let open = move || entry.is_sound().then(|| std::fs::File::open(entry.path()).ok())?;
        blocking(open).await.map(Into::into)
    }

    /// Makes sure that this master has the file, durably. The quota only makes it remove unused ones.
    pub(super) async fn ensure_file(self: &Arc<Self>, user: &User, blob: Blob) -> io::Result<Arc<Entry>> {
        let (shared, owner) = (self.clone(), user.clone());
        let reserve = move || {
            let within = |quota| shared.files.reserve(&owner, blob, quota);
            within(shared.upload_quota(&owner)).or_else(|_| within(u64::MAX))
        };
        let entry = blocking(reserve).await?;
        if let Some(_vacancy) = entry.lock_for_fill().await {
            self.consensus.fetch_file(user, blob, entry.path()).await?;
        }
        let path = entry.path().to_owned();
        blocking(move || transfer::make_durable(&path)).await?;
        Ok(entry.clone())
    }

    /// Removes a master from the cluster, once most of those that remain have the kept files.
    pub(super) async fn remove_master(self: &Arc<Self>, address: &str) -> Result<(), Refusal> {
        let mut kept = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, blob) in lock(&self.kept.held).keys() {
            kept.entry(user.clone()).or_default().insert(*blob);
        }
        for (user, files) in kept {
            for part in Vec::from_iter(files).chunks(limits::KEPT_FILES) {
                self.replicate(&user, &part.iter().copied().collect(), Some(address)).await?;
            }
        }
        self.consensus.remove(address).await
    }

    /// Completes once most masters, not counting the one that is `leaving`, have the files, which this one has. The
    /// others go on fetching them.
    pub(super) async fn replicate(
        self: &Arc<Self>,
        user: &User,
        files: &BTreeSet<Blob>,
        leaving: Option<&str>,
    ) -> Result<(), Refusal> {
        let (mut members, raft_peers) = self.consensus.members_and_raft_peers();
        let leaving = leaving.map(|address| members.at(address)).unwrap_or_default();
        members.voters.retain_mut(|voters| {
            voters.retain(|id| !leaving.contains(id));
            !voters.is_empty()
        });
        let (sender, mut answers) = mpsc::channel(raft_peers.len().max(1));
        for (id, raft_peer) in raft_peers {
            let (sender, user, files) = (sender.clone(), user.clone(), files.clone());
            tokio::spawn(async move { sender.send((id, raft_peer.request_fetch(user, files).await)).await });
        }
        drop(sender);
        let mut holders = BTreeSet::from([self.consensus.id]);
        let mut cause = String::new();
        while !members.is_majority(|id| holders.contains(&id)) {
            let too_few = || Refusal::Unavailable(format!("too few masters could store the files: {cause}"));
            match answers.recv().await.ok_or_else(too_few)? {
                (id, Ok(())) => _ = holders.insert(id),
                (_, Err(error)) => cause = error.to_string(),
            }
        }
        Ok(())
    }

    /// Lets go of what the registry no longer names, and fetches what this master has missed or lost. It never
    /// returns.
    pub(crate) async fn keep_files<T>(self: &Arc<Self>) -> T {
        let mut missed = BTreeSet::new();
        loop {
            // Under one lock, so that a file which is stored and held in between is not let go.
            let lacking: Vec<_> = {
                let (mut held, mut unreferenced) = (lock(&self.kept.held), lock(&self.kept.unreferenced));
                let referenced: BTreeSet<_> = self.consensus.with_registry(|registry| {
                    registry.kept_files().map(|(user, blob)| (user.clone(), blob)).collect()
                });
                unreferenced.retain(|file, _| !referenced.contains(file));
                for (file, _) in held.extract_if(.., |file, _| !referenced.contains(file)) {
                    unreferenced.insert(file, Instant::now());
                }
                let is_lacking = |file: &_| held.get(file).is_none_or(|entry| !entry.path().exists());
                missed.retain(|file| referenced.contains(file));
                referenced.into_iter().filter(is_lacking).collect()
            };
            let shared = self.clone();
            blocking(move || {
                shared.kept.erase_unreferenced(&shared.files);
                shared.files.free_space(0);
            })
            .await;
            for (user, blob) in lacking {
                let digest = blob.digest;
                match self.ensure_file(&user, blob).await {
                    Ok(entry) => {
                        self.kept.hold(&user, [(blob, entry)]);
                        if missed.remove(&(user, blob)) {
                            info!("the file {digest} has been fetched");
                        }
                    }
                    Err(error) if missed.insert((user.clone(), blob)) => {
                        warn!("this master lacks the file {digest} of {user}, and keeps trying: {error}");
                    }
                    Err(_) => {}
                }
            }
            tokio::time::sleep(SYNC_INTERVAL).await;
        }
    }
}
