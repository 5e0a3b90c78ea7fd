//! A master's data directory: what is in it at the start, and making it that of a new, joined or restored cluster.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tender_core::state::Registry;
use tender_history::{History, Retention};
use tender_sys::cache::Cache;
use tender_sys::files::DirLock;
use tender_sys::random_number;

use crate::raft::REMOVED;
use crate::security::Authority;
use crate::store::{self, MasterId, Store};

/// An open data directory, which is locked against other processes.
pub(crate) struct DataDir {
    pub(crate) path: PathBuf,
    pub(crate) store: Store,
    _lock: DirLock,
}

/// How far a data directory has got towards being that of a voting master.
pub(crate) enum DirState {
    /// The directory has never been used.
    Empty,
    /// The master has the cluster's key, and no vote yet.
    Joining(MasterId, Authority),
    /// The master has a vote.
    Member(MasterId, Authority),
}

impl DataDir {
    const STORE: &str = "store.redb";
    const HISTORY: &str = "history.redb";

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let lock = DirLock::acquire(path)?;
        Ok(DataDir { path: path.into(), store: Store::open(&path.join(Self::STORE))?, _lock: lock })
    }

    /// Whether `path` is a data directory.
    pub(crate) fn is_at(path: &Path) -> bool {
        path.join(Self::STORE).exists()
    }

    /// Removes what an empty directory still has of another cluster's history, whose ids would pass for this one's.
    pub(crate) fn discard_history(&self) -> io::Result<()> {
        let path = self.path.join(Self::HISTORY);
        if path.try_exists()? { std::fs::remove_file(path) } else { Ok(()) }
    }

    /// Opens the history, or begins one.
    pub(crate) fn history(&self, retention: Retention) -> Result<History> {
        History::open(&self.path.join(Self::HISTORY), retention).context(
            "cannot open the history; if the other masters are up, move this master's directory aside and start it with --join, or else --restore a backup; to start without the history, remove its file",
        )
    }

    /// Opens the cache of uploaded files.
    pub(crate) fn files(&self) -> Result<Cache> {
        Ok(Cache::open(self.path.join("files"))?)
    }

    /// Gives the directory's state, and the registry as far as this master's log goes.
    pub(crate) fn inspect(&self) -> Result<(DirState, Registry)> {
        let dir = self.path.display();
        ensure!(self.store.get(&store::REMOVED)?.is_none(), REMOVED);
        let (registry, members) =
            self.store.latest(|_, _| {}).with_context(|| format!("cannot use the store in {dir}"))?;
        let state = match (self.store.get(&store::ID)?, Authority::load(&self.authority_file())?) {
            (Some(id), Some(authority)) if members.has_vote(id) => DirState::Member(id, authority),
            (Some(id), Some(authority)) => DirState::Joining(id, authority),
            // A first start that was cut short has given out nothing.
            (_, None) if registry.tokens.is_empty() => DirState::Empty,
            (_, None) => {
                bail!("{dir} has lost authority.toml; copy it from another master, or --restore a backup")
            }
            (None, Some(_)) => {
                bail!(
                    "{dir} has lost {}; empty it, and --join the other masters or --restore a backup",
                    Self::STORE
                )
            }
        };
        Ok((state, registry))
    }

    /// Makes this the directory of a cluster's only master.
    pub(crate) fn bootstrap(
        &self,
        authority: &Authority,
        address: String,
        registry: &Registry,
    ) -> Result<MasterId> {
        let id = random_number();
        self.store.bootstrap(id, address, registry)?;
        authority.save(&self.authority_file()).map(|()| id)
    }

    /// Stores a new id and the cluster's key, with which this master can ask for a vote.
    pub(crate) fn prepare_to_join(&self, authority: &Authority) -> Result<MasterId> {
        let id = random_number();
        self.store.put(&store::ID, &id)?;
        authority.save(&self.authority_file()).map(|()| id)
    }

    fn authority_file(&self) -> PathBuf {
        self.path.join("authority.toml")
    }
}
