//! A daemon's directory and the small files in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub use super::remove::remove_tree;

/// The mode of a directory that others may pass through, as tasks must to reach their sandboxes, but not list.
pub const PASSABLE: u32 = 0o711;
/// The mode of a directory that only its owner may enter.
pub const PRIVATE: u32 = 0o700;

/// Makes the directory and its missing parents, with this mode whatever the umask. One that exists is left alone.
pub fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.is_dir()).collect();
    let make = |dir: &Path| match fs::DirBuilder::new().mode(mode).create(dir) {
        // Another process was quicker, or `..` in the path leads to a directory that was there all along.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && dir.is_dir() => Ok(()),
        made => made.and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(mode))),
    };
    missing.into_iter().rev().try_for_each(make).map_err(about("cannot create", path))
}

/// Holds a directory for one process, until this is dropped or the process ends.
#[derive(Debug)]
pub struct DirLock(File);

impl DirLock {
    /// Makes the directory if need be and locks it. It fails at once if another process has the lock.
    pub fn acquire(dir: &Path) -> io::Result<Self> {
        make_dir(dir, PASSABLE)?;
        let mut options = File::options();
        let file = options.append(true).create(true).mode(0o600).open(dir.join("lock"));
        let file = file.map_err(about("cannot write in", dir))?;
        match file.try_lock() {
            Ok(()) => Ok(DirLock(file)),
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                format!(
                    "{} is in use by another process; stop that process, or choose another --dir",
                    dir.display()
                ),
            )),
            Err(TryLockError::Error(error)) => Err(about("cannot lock", dir)(error)),
        }
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that is being spawned shares the descriptor for a moment.
        let _ = self.0.unlock();
    }
}

/// Replaces a file whole or not at all, durably, and readable only by its owner. Returns it, open.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<File> {
    let write = || {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let (parent, mut file) = (File::open(dir)?, tempfile::NamedTempFile::new_in(dir)?);
        file.write_all(content)?;
        file.as_file().sync_all()?;
        let file = file.persist(path)?;
        parent.sync_all().map(|()| file)
    };
    write().map_err(about("cannot write", path))
}

/// Replaces a file whole or not at all, durably, and readable by everyone.
pub fn write_public(path: &Path, content: &[u8]) -> io::Result<()> {
    write_private(path, content)?
        .set_permissions(fs::Permissions::from_mode(0o644))
        .map_err(about("cannot write", path))
}

/// The file's content, or nothing if there is no such file.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(about("cannot read", path)),
    }
}

/// Reads a file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if File::open(path)?.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit} bytes")));
    }
    Ok(content)
}

/// Reads a text file that a person wrote, of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    io::read_to_string(read_limited(path, limit)?.as_slice())
}

/// Makes an error say what was being done to which file.
pub fn about(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{action} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_is_made_gets_the_mode() {
        let scratch = tempfile::tempdir().unwrap();
        fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
        make_dir(&scratch.path().join("new/../a/b"), PASSABLE).unwrap();
        let mode = |name| scratch.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!([".", "a", "a/b"].map(mode), [0o755, PASSABLE, PASSABLE]);

        fs::write(scratch.path().join("file"), "").unwrap();
        assert!(make_dir(&scratch.path().join("file"), PASSABLE).is_err());
    }
}
