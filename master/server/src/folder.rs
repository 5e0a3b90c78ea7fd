//! A master's folder: what is in it at the start, and making it that of a new, joined or restored cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tender_core::state::Registry;
use tender_sys::cache::Cache;
use tender_sys::files::DirLock;
use tender_sys::random_number;

use crate::raft::REMOVED;
use crate::security::Authority;
use crate::store::{self, MasterId, Store};

pub(crate) struct Folder {
    path: PathBuf,
    pub(crate) store: Store,
    _lock: DirLock,
}

pub(crate) enum FolderState {
    /// It has never been used.
    Empty,
    /// It has the cluster's key, and no vote yet.
    Joining(MasterId, Authority),
    Member(MasterId, Authority),
}

impl Folder {
    const STORE: &str = "store.redb";

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let lock = DirLock::acquire(path)?;
        Ok(Folder { path: path.into(), store: Store::open(&path.join(Self::STORE))?, _lock: lock })
    }

    pub(crate) fn is_at(path: &Path) -> bool {
        path.join(Self::STORE).exists()
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn files(&self) -> Result<Cache> {
        Ok(Cache::open(self.join("files"))?)
    }

    /// Also gives the registry as far as this master's log goes.
    pub(crate) fn inspect(&self) -> Result<(FolderState, Registry)> {
        let dir = self.path.display();
        ensure!(self.store.get(&store::REMOVED)?.is_none(), REMOVED);
        let (registry, members) =
            self.store.latest().with_context(|| format!("cannot use the store in {dir}"))?;
        let standing = match (self.store.get(&store::ID)?, Authority::load(&self.authority_file())?) {
            (Some(id), Some(authority)) if members.has_vote(id) => FolderState::Member(id, authority),
            (Some(id), Some(authority)) => FolderState::Joining(id, authority),
            // A first start that was cut short has given out nothing.
            (_, None) if registry.tokens.is_empty() => FolderState::Empty,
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
        Ok((standing, registry))
    }

    /// Makes it the folder of a cluster's only master.
    pub(crate) fn found(
        &self,
        authority: &Authority,
        address: String,
        registry: &Registry,
    ) -> Result<MasterId> {
        let id = random_number();
        self.store.found(id, address, registry)?;
        authority.save(&self.authority_file()).map(|()| id)
    }

    pub(crate) fn prepare_to_join(&self, authority: &Authority) -> Result<MasterId> {
        let id = random_number();
        self.store.put(&store::ID, &id)?;
        authority.save(&self.authority_file()).map(|()| id)
    }

    fn authority_file(&self) -> PathBuf {
        self.join("authority.toml")
    }
}
