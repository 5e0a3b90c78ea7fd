//! Shipped files on disk, as the master and the agents keep them: `USER/DIGEST-SIZE` under one directory.
//!
//! Users do not share entries, so knowing a hash gives no access to another user's file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tender_protocol::crypto::Hasher;
use tender_protocol::{Blob, User};
use tokio::sync::MutexGuard;
use tracing::warn;

use super::{Space, blocking, files, lock};

/// What the file system spends on even the smallest file.
const LEAST_BYTES: u64 = 4096;
/// Files below this size are erased by [`Cache::erase_if_small`].
pub const SMALL_BYTES: u64 = 2 << 20;

/// The uploaded files in one directory, with a quota for each user.
pub struct Cache {
    dir: PathBuf,
    users: Mutex<BTreeMap<User, UserCache>>,
}

/// One user's files, and what they count against the quota.
#[derive(Default)]
struct UserCache {
    bytes: u64,
    entries: BTreeMap<Blob, Arc<Entry>>,
}

/// The slot for one blob, which may yet have to be filled. It is not evicted while anyone holds it.
pub struct Entry {
    blob: Blob,
    path: PathBuf,
    last_used: Mutex<SystemTime>,
    /// When the last check that found the file sound began.
    checked: tokio::sync::Mutex<Option<Instant>>,
}

/// The right to fill an entry. Others wait while it is held, so many tasks cause one transfer.
pub struct FillGuard<'a> {
    _lock: MutexGuard<'a, Option<Instant>>,
}

impl Entry {
    /// Gives the right to fill the entry, unless the file is there and matches its hash. Callers that wait together
    /// share one check.
    pub async fn lock_for_fill(self: &Arc<Self>) -> Option<FillGuard<'_>> {
        let requested = Instant::now();
        let mut checked = self.checked.lock().await;
        if checked.is_some_and(|began| began > requested) {
            return None;
        }
        let (began, entry) = (Instant::now(), self.clone());
        *checked = blocking(move || entry.is_sound()).await.then_some(began);
        checked.is_none().then_some(FillGuard { _lock: checked })
    }

    /// Whether the file is there and matches its hash. One that does not is removed. It blocks.
    pub fn is_sound(&self) -> bool {
        let mut hasher = Hasher::default();
        // One that has grown is not read to its end, however far off that is.
        let Ok(file) = File::open(&self.path) else { return false };
        let mut content = BufReader::with_capacity(256 << 10, file.take(self.blob.size + 1));
        if io::copy(&mut content, &mut hasher).is_err() {
            return false;
        }
        let is_sound = hasher.finish() == self.blob;
        if !is_sound {
            warn!("{} is damaged, and has been removed", self.path.display());
            let _ = std::fs::remove_file(&self.path);
        }
        is_sound
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Cache {
    /// Takes stock of the directory, and removes what interrupted transfers left in it.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        files::make_dir(&dir, files::PRIVATE)?;
        let mut users = BTreeMap::new();
        for user_dir in dir.read_dir()? {
            let user_dir = user_dir?;
            if let Ok(user) = user_dir.file_name().to_string_lossy().parse() {
                let cache = UserCache::read(&user_dir.path()).map_err(files::about("cannot read", &dir))?;
                users.insert(user, cache);
            }
        }
        Ok(Cache { dir, users: users.into() })
    }

    /// The entry for a blob, if it has one.
    pub fn find(&self, user: &User, blob: Blob) -> Option<Arc<Entry>> {
        let entry = lock(&self.users).get(user)?.entries.get(&blob)?.clone();
        *lock(&entry.last_used) = SystemTime::now();
        Some(entry)
    }

    /// Finds or makes the entry for a blob. To stay within the user's quota it removes the files that nobody
    /// holds, the longest unused first; if that is not enough it fails with [`io::ErrorKind::QuotaExceeded`].
    pub fn reserve(&self, user: &User, blob: Blob, quota: u64) -> io::Result<Arc<Entry>> {
        if let Some(entry) = self.find(user, blob) {
            return Ok(entry);
        }
        let dir = self.dir_of(user)?;
        self.free_space(blob.size);
        let mut users = lock(&self.users);
        let cache = users.entry(user.clone()).or_default();
        if !cache.entries.contains_key(&blob) {
            let most_bytes = quota.checked_sub(cost(blob)).ok_or(io::ErrorKind::QuotaExceeded)?;
            cache.evict(|cache, _| cache.bytes > most_bytes);
            if cache.bytes > most_bytes {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            cache.insert(blob, dir.join(file_name(blob)), SystemTime::now());
        }
        Ok(cache.entries[&blob].clone())
    }

    /// Makes the user's directory. A draft that is left there is removed at the next start.
    pub fn dir_of(&self, user: &User) -> io::Result<PathBuf> {
        let dir = self.dir.join(user.as_str());
        files::make_dir(&dir, files::PRIVATE).map(|()| dir)
    }

    /// Removes files that nobody holds, for as long as the disk has no space for so many more bytes.
    pub fn free_space(&self, bytes: u64) {
        if !Space::is_left(&self.dir, bytes) {
            for cache in lock(&self.users).values_mut() {
                cache.evict(|_, _| !Space::is_left(&self.dir, bytes));
            }
        }
    }

    /// Removes a file now, unless somebody holds it or it is large. A small one may hold a secret, and costs little
    /// to send again. Says whether there is no point in trying again.
    pub fn erase_if_small(&self, user: &User, blob: Blob) -> bool {
        let mut users = lock(&self.users);
        let Some(cache) = users.get_mut(user).filter(|_| blob.size < SMALL_BYTES) else { return true };
        let holders = cache.entries.get(&blob).map(|entry| Arc::strong_count(entry) - 1);
        if holders == Some(0) {
            cache.remove(blob);
        }
        holders.unwrap_or(0) == 0
    }

    /// Removes the files that nobody holds and that have not been used for this long.
    pub fn remove_unused(&self, age: Duration) {
        for cache in lock(&self.users).values_mut() {
            cache.evict(|_, last_used| last_used.elapsed().unwrap_or_default() >= age);
        }
    }
}

impl UserCache {
    /// Lists a user's directory, and removes each file that is not a whole blob.
    fn read(dir: &Path) -> io::Result<Self> {
        let mut cache = UserCache::default();
        for file in dir.read_dir()? {
            let file = file?;
            let metadata = file.metadata()?;
            let blob = file.file_name().to_str().and_then(parse_file_name);
            if let Some(blob) = blob.filter(|blob| blob.size == metadata.len()) {
                cache.insert(blob, file.path(), metadata.modified()?);
            } else {
                std::fs::remove_file(file.path())?;
            }
        }
        Ok(cache)
    }

    fn insert(&mut self, blob: Blob, path: PathBuf, last_used: SystemTime) {
        let entry = Entry { blob, path, last_used: last_used.into(), checked: None.into() };
        self.entries.insert(blob, Arc::new(entry));
        self.bytes += cost(blob);
    }

    /// Removes entries that nobody holds, the longest unused first, while `should_evict` says so.
    fn evict(&mut self, should_evict: impl Fn(&UserCache, SystemTime) -> bool) {
        if !should_evict(self, SystemTime::UNIX_EPOCH) {
            return;
        }
        let mut idle = Vec::new();
        for (&blob, entry) in &self.entries {
            match Arc::strong_count(entry) {
                1 => idle.push((*lock(&entry.last_used), blob)),
                _ => *lock(&entry.last_used) = SystemTime::now(),
            }
        }
        idle.sort_unstable();
        for (last_used, blob) in idle {
            if !should_evict(self, last_used) {
                break;
            }
            self.remove(blob);
        }
    }

    fn remove(&mut self, blob: Blob) {
        if let Some(entry) = self.entries.remove(&blob) {
            // A reserved place may never have been filled.
            let _ = std::fs::remove_file(&entry.path);
            self.bytes -= cost(blob);
        }
    }
}

fn file_name(blob: Blob) -> String {
    format!("{}-{}", blob.digest, blob.size)
}

fn parse_file_name(name: &str) -> Option<Blob> {
    let (digest, size) = name.split_once('-')?;
    Some(Blob { digest: digest.parse().ok()?, size: size.parse().ok()? })
}

fn cost(blob: Blob) -> u64 {
    blob.size.max(LEAST_BYTES)
}

#[cfg(test)]
mod tests {
    use tender_protocol::Digest;

    use super::*;

    fn store(cache: &Cache, user: &User, byte: u8) -> io::Result<(Blob, Arc<Entry>)> {
        let content = [byte; 5000];
        let blob = Blob { digest: Digest::of(&content), size: 5000 };
        let entry = cache.reserve(user, blob, 10_000)?;
        std::fs::write(entry.path(), content)?;
        Ok((blob, entry))
    }

    #[test]
    fn the_quota_evicts_only_what_nobody_holds() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path().to_owned()).unwrap();
        let (ana, bo) = ("ana".parse().unwrap(), "bo".parse().unwrap());
        let (first, _held) = store(&cache, &ana, 1).unwrap();
        let (second, released) = store(&cache, &ana, 2).unwrap();
        assert_eq!(store(&cache, &ana, 3).err().map(|e| e.kind()), Some(io::ErrorKind::QuotaExceeded));
        assert!(cache.find(&bo, first).is_none());
        store(&cache, &bo, 3).unwrap();

        let path = released.path().to_owned();
        drop(released);
        store(&cache, &ana, 3).unwrap();
        assert!(cache.find(&ana, first).is_some() && cache.find(&ana, second).is_none() && !path.exists());
    }

    #[tokio::test]
    async fn a_file_that_is_changed_cut_or_missing_is_to_be_filled_again() {
        let dir = tempfile::tempdir().unwrap();
        let (cache, ana) = (Cache::open(dir.path().to_owned()).unwrap(), "ana".parse().unwrap());
        for damaged in [&[2; 5000][..], &[1; 4999], &[]] {
            let (_, entry) = store(&cache, &ana, 1).unwrap();
            assert!(entry.lock_for_fill().await.is_none());
            std::fs::write(entry.path(), damaged).unwrap();
            assert!(entry.lock_for_fill().await.is_some() && !entry.path().exists());
            assert!(entry.lock_for_fill().await.is_some());
        }
    }

    #[test]
    fn a_restart_keeps_whole_files_until_they_are_old() {
        let dir = tempfile::tempdir().unwrap();
        let ana = "ana".parse().unwrap();
        let (blob, entry) = store(&Cache::open(dir.path().to_owned()).unwrap(), &ana, 1).unwrap();
        let partial = entry.path().with_file_name(".tmp1234");
        std::fs::write(&partial, "half").unwrap();

        let cache = Cache::open(dir.path().to_owned()).unwrap();
        cache.remove_unused(Duration::from_secs(3600));
        assert!(cache.find(&ana, blob).is_some() && !partial.exists());
        cache.remove_unused(Duration::ZERO);
        assert!(cache.find(&ana, blob).is_none() && !entry.path().exists());
    }
}
