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

const REVIEW_INTERVAL: Duration = Duration::from_secs(2);
/// How long after its files the submission that names them may be stored. Later, they are fetched again.
const SUBMISSION: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct KeptFiles {
    /// The cache removes no file that is held here.
    held: Mutex<BTreeMap<(User, Blob), Arc<Entry>>>,
    /// When each is to be erased, unless the registry names it.
    unnamed: Mutex<BTreeMap<(User, Blob), Instant>>,
}

impl KeptFiles {
    pub(crate) fn of(registry: &Registry, cache: &Cache) -> Self {
        let held = registry
            .kept_files()
            .filter_map(|(user, blob)| Some(((user.clone(), blob), cache.find(user, blob)?)));
        KeptFiles { held: Mutex::new(held.collect()), unnamed: Mutex::default() }
    }

    pub(super) fn hold(&self, user: &User, files: impl IntoIterator<Item = (Blob, Arc<Entry>)>) {
        lock(&self.held).extend(files.into_iter().map(|(blob, entry)| ((user.clone(), blob), entry)));
    }

    /// These have been fetched for a framework that may begin and end between two reviews.
    pub(super) fn expect(&self, user: &User, files: &BTreeSet<Blob>) {
        let due = Instant::now() + SUBMISSION;
        lock(&self.unnamed).extend(files.iter().map(|&blob| ((user.clone(), blob), due)));
    }

    fn erase_unnamed(&self, cache: &Cache) {
        lock(&self.unnamed)
            .retain(|(user, blob), due| *due > Instant::now() || !cache.erase_if_small(user, *blob));
    }
}

impl Shared {
    /// Nothing unless this master has a sound copy.
    pub(super) async fn open_file(&self, user: &User, blob: Blob) -> Option<tokio::fs::File> {
        let entry = self.files.find(user, blob)?;
        // It does not wait for a transfer, as two masters that lack a file would wait for each other.
        blocking(move || entry.is_sound().then(|| std::fs::File::open(entry.path()).ok())?)
            .await
            .map(Into::into)
    }

    /// Makes sure that this master has the file, durably. The quota only makes it remove unused ones.
    pub(super) async fn collect(self: &Arc<Self>, user: &User, blob: Blob) -> io::Result<Arc<Entry>> {
        let (shared, owner) = (self.clone(), user.clone());
        let reserve = move || {
            let within = |quota| shared.files.reserve(&owner, blob, quota);
            within(shared.file_quota).or_else(|_| within(u64::MAX))
        };
        let entry = blocking(reserve).await?;
        if let Some(_vacancy) = entry.vacancy().await {
            self.consensus.fetch_file(user, blob, entry.path()).await?;
        }
        let path = entry.path().to_owned();
        blocking(move || transfer::make_durable(&path)).await?;
        Ok(entry.clone())
    }

    /// Sees that the kept files do not leave the cluster with this master.
    pub(super) async fn spread_before_removing(self: &Arc<Self>, address: &str) -> Result<(), Refusal> {
        let mut kept = BTreeMap::<_, BTreeSet<_>>::new();
        lock(&self.kept.held)
            .keys()
            .for_each(|(user, blob)| _ = kept.entry(user.clone()).or_default().insert(*blob));
        for (user, files) in kept {
            for part in Vec::from_iter(files).chunks(limits::KEPT_FILES) {
                self.spread(&user, &part.iter().copied().collect(), Some(address)).await?;
            }
        }
        Ok(())
    }

    /// Completes once most masters have the files, which this one has. The others go on fetching them.
    pub(super) async fn spread(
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
            tokio::spawn(async move { sender.send((id, raft_peer.have_collect(user, files).await)).await });
        }
        drop(sender);
        let (mut holders, mut cause) = (BTreeSet::from([self.consensus.id()]), String::new());
        while !members.is_majority(|id| holders.contains(&id)) {
            match answers.recv().await {
                Some((id, Ok(()))) => _ = holders.insert(id),
                Some((_, Err(error))) => cause = error.to_string(),
                None => {
                    return Err(Refusal::Unavailable(format!(
                        "too few masters could store the files: {cause}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Lets go of what the registry no longer names, and fetches what this master has missed or lost. Never returns.
    pub(crate) async fn keep_files<T>(self: &Arc<Self>) -> T {
        let mut missed = BTreeSet::new();
        loop {
            // Under one lock, so that a file which is stored and held in between is not let go.
            let wanted: Vec<_> = {
                let (mut held, mut unnamed) = (lock(&self.kept.held), lock(&self.kept.unnamed));
                let named: BTreeSet<_> = self.consensus.with_registry(|registry| {
                    registry.kept_files().map(|(user, blob)| (user.clone(), blob)).collect()
                });
                unnamed.retain(|file, _| !named.contains(file));
                unnamed.extend(
                    held.extract_if(.., |file, _| !named.contains(file))
                        .map(|(file, _)| (file, Instant::now())),
                );
                let is_lacking = |file: &_| held.get(file).is_none_or(|entry| !entry.path().exists());
                missed.retain(|file| named.contains(file));
                named.into_iter().filter(is_lacking).collect()
            };
            let shared = self.clone();
            blocking(move || {
                shared.kept.erase_unnamed(&shared.files);
                shared.files.make_room(0);
            })
            .await;
            for (user, blob) in wanted {
                match self.collect(&user, blob).await {
                    Ok(entry) => {
                        self.kept.hold(&user, [(blob, entry)]);
                        missed
                            .take(&(user, blob))
                            .inspect(|_| info!("the file {} has been fetched", blob.digest));
                    }
                    Err(error) if missed.insert((user.clone(), blob)) => {
                        warn!(
                            "this master lacks the file {} of {user}, and keeps trying: {error}",
                            blob.digest
                        );
                    }
                    Err(_) => {}
                }
            }
            tokio::time::sleep(REVIEW_INTERVAL).await;
        }
    }
}
