//! Unpacked layers on disk: `USER/DIGEST/tree` under one folder.
//!
//! Users do not share layers, so knowing a digest gives no access to another user's image.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tender_protocol::io::{files, lock, random_number};
use tender_protocol::{Archive, Digest, User, limits};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::unpack::{Purpose, unpack};

/// For what is being unpacked or removed. No user has this name.
const SCRAP: &str = ".scrap";

pub(super) struct Layers {
    dir: PathBuf,
    held: Mutex<HashMap<PathBuf, Weak<Layer>>>,
}

/// A place for one layer. It is not removed while anyone holds it.
pub(crate) struct Layer {
    /// Its time stamp says when it was last used.
    dir: PathBuf,
    scrap: PathBuf,
    /// Held while it is being filled, so that many images cause one transfer.
    pub(super) filling: tokio::sync::Mutex<()>,
}

impl Layers {
    pub(super) fn open(dir: PathBuf) -> io::Result<Self> {
        if dir.join(SCRAP).exists() {
            files::remove_tree(&dir.join(SCRAP))?;
        }
        files::make_dir(&dir.join(SCRAP), files::PRIVATE)?;
        Ok(Layers { dir, held: Mutex::default() })
    }

    pub(super) fn hold(&self, user: &User, digest: Digest) -> Arc<Layer> {
        let (dir, mut held) = (self.dir.join(user.as_str()).join(digest.to_string()), lock(&self.held));
        held.get(&dir).and_then(Weak::upgrade).unwrap_or_else(|| {
            let layer = Arc::new(Layer {
                dir: dir.clone(),
                scrap: self.dir.join(SCRAP),
                filling: Default::default(),
            });
            held.insert(dir, Arc::downgrade(&layer));
            layer
        })
    }

    /// Removes those that nobody holds, whose trees are not `mounted`, and that have not been used for this long.
    pub(super) fn remove_unused(&self, age: Duration, mounted: &HashSet<PathBuf>) {
        lock(&self.held).retain(|_, layer| layer.strong_count() > 0);
        let entries = |dir: &Path| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for dir in entries(&self.dir)
            .filter(|dir| !dir.ends_with(SCRAP))
            .flat_map(|user| entries(&user).collect::<Vec<_>>())
        {
            let (held, scrap) = (lock(&self.held), self.dir.join(SCRAP).join(random_number().to_string()));
            let unused_for = || dir.metadata().and_then(|it| it.modified()).ok()?.elapsed().ok();
            if held.contains_key(&dir) || mounted.contains(&dir.join("tree")) {
                let _ = File::open(&dir).and_then(|dir| dir.set_modified(SystemTime::now()));
            } else if unused_for().is_some_and(|unused| unused >= age) && fs::rename(&dir, &scrap).is_ok() {
                drop(held);
                files::remove_tree(&scrap)
                    .unwrap_or_else(|error| warn!("cannot remove {}: {error}", scrap.display()));
            }
        }
    }
}

impl Layer {
    pub(crate) fn tree(&self) -> PathBuf {
        self.dir.join("tree")
    }

    pub(super) fn spool_dir(&self) -> &Path {
        &self.scrap
    }

    /// The layer appears whole or not at all. It blocks.
    pub(super) fn fill(&self, archive: File, format: Archive, cancel: &CancellationToken) -> Result<()> {
        let partial = self.scrap.join(random_number().to_string());
        let fill = || {
            files::make_dir(&partial.join("tree"), 0o755)?;
            unpack(archive, format, (&partial.join("tree"), Purpose::Layer), limits::FETCHED_BYTES, cancel)?;
            // Otherwise a power cut could leave the name on files that are empty.
            rustix::fs::syncfs(File::open(&partial)?)?;
            self.dir.parent().map_or(Ok(()), |user| files::make_dir(user, files::PRIVATE))?;
            anyhow::Ok(fs::rename(&partial, &self.dir)?)
        };
        // Another may have been quicker, if this one's pull was given up and it went on.
        fill().or_else(|error| {
            let _ = files::remove_tree(&partial);
            if self.tree().exists() { Ok(()) } else { Err(error) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_stays_while_it_is_held_mounted_or_fresh() {
        let dir = tempfile::tempdir().unwrap();
        let layers = Layers::open(dir.path().into()).unwrap();
        let [held, mounted, idle] =
            [1, 2, 3].map(|byte| layers.hold(&"ana".parse().unwrap(), Digest([byte; 32])));
        let trees = [&held, &mounted, &idle].map(|layer| {
            layer.fill(tempfile::tempfile().unwrap(), Archive::Tar, &CancellationToken::new()).unwrap();
            layer.tree()
        });
        drop((mounted, idle));
        let left_after = |age| {
            layers.remove_unused(age, &[trees[1].clone()].into());
            trees.each_ref().map(|tree| tree.exists())
        };
        assert_eq!(left_after(Duration::from_secs(3600)), [true; 3]);
        assert_eq!(left_after(Duration::ZERO), [true, true, false]);
    }
}
