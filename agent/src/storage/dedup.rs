//! The copies of uploaded files that an ended task leaves in its sandbox. All of it blocks.
//!
//! Each task gets copies of its own, since it may change them. A large one that it has not changed then becomes a link
//! to the cache's, or every run of a program would leave that program behind. A driver's small ones are erased: they
//! hold its spec, and nobody has a use for them.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, ResolveFlags, linkat, renameat, unlinkat};
use tender_net::transfer::PIECE_BYTES;
use tender_protocol::{ShippedFile, TaskId, User};
use tender_sys::cache::{Cache, SMALL_BYTES};
use tender_sys::random_number;

use crate::core::Launch;
use crate::host::layout::Layout;
use crate::host::open_untrusted;

/// The uploaded files in a task's sandbox that are worth deduplicating once it has ended.
pub(crate) struct Duplicates {
    task: TaskId,
    user: User,
    files: Vec<ShippedFile>,
}

impl Duplicates {
    /// A launch's files to deduplicate, or nothing if it has none.
    pub(crate) fn of(launch: &Launch) -> Option<Self> {
        let matters = |file: &&ShippedFile| launch.task.is_driver() || file.blob.size >= SMALL_BYTES;
        let files: Vec<_> = launch.process.files.iter().filter(matters).cloned().collect();
        (!files.is_empty()).then(|| Duplicates { task: launch.task, user: launch.user.clone(), files })
    }

    /// Links or erases each unchanged copy. One for which that fails is collected with its sandbox.
    pub(crate) fn remove(self, layout: &Layout, cache: &Cache) {
        let sandbox = layout.sandbox(self.task);
        for file in &self.files {
            if let Some(cached) = cache.find(&self.user, file.blob) {
                let _ = deduplicate(&sandbox, Path::new(file.path.as_str()), cached.path());
            }
            cache.erase_if_small(&self.user, file.blob);
        }
    }
}

/// Replaces a file that equals the cached one with a link to that, or erases it if it is small.
///
/// The task's user controls the sandbox, so no link in it is followed.
fn deduplicate(sandbox: &Path, path: &Path, cached: &Path) -> io::Result<()> {
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let name = path.file_name().ok_or(io::ErrorKind::InvalidInput)?;
    let dir = open_untrusted(File::open(sandbox)?, &Path::new(".").join(path).with_file_name(""), within)?;
    let (copy, original) = (open_untrusted(&dir, name.as_ref(), within)?, File::open(cached)?);
    let (found, owner) = (copy.metadata()?, dir.metadata()?.uid());
    if !found.is_file() || found.uid() != owner || !are_equal(&copy, &original)? {
        return Ok(());
    }
    if found.len() < SMALL_BYTES {
        return Ok(unlinkat(&dir, name, AtFlags::empty())?);
    }
    // The cache is this user's too, and what is in it is checked before each use. An edit would reach every link.
    fchown(&original, Some(found.uid()), Some(found.gid()))?;
    original.set_permissions(Permissions::from_mode(found.mode() & 0o555 | 0o400))?;
    let draft = format!(".tender-{}", random_number());
    linkat(CWD, cached, &dir, &draft, AtFlags::empty())?;
    renameat(&dir, &draft, &dir, name).inspect_err(|_| _ = unlinkat(&dir, &draft, AtFlags::empty()))?;
    Ok(())
}

fn are_equal(one: &File, other: &File) -> io::Result<bool> {
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(PIECE_BYTES, file));
    loop {
        let (ours, theirs) = (one.fill_buf()?, other.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_copy_is_shared_or_erased() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        let large = vec![7; SMALL_BYTES as usize];
        let files: [(_, &[u8]); 6] = [
            ("large", &large),
            ("small", b"orders"),
            ("box/a/same", &large),
            ("box/changed", &[&large[1..], &[8]].concat()),
            ("box/longer", &[&large[..], &[7]].concat()),
            ("box/orders", b"orders"),
        ];
        std::fs::create_dir_all(path("box/a")).unwrap();
        for (name, content) in files {
            std::fs::write(path(name), content).unwrap();
        }
        std::os::unix::fs::symlink(dir.path(), path("box/out")).unwrap();

        for name in ["a/same", "changed", "longer"] {
            deduplicate(&path("box"), name.as_ref(), &path("large")).unwrap();
        }
        deduplicate(&path("box"), "orders".as_ref(), &path("small")).unwrap();
        assert!(deduplicate(&path("box"), "out/small".as_ref(), &path("small")).is_err());
        let links = files.map(|(name, _)| path(name).metadata().map_or(0, |file| file.nlink()));
        assert_eq!(links, [2, 1, 2, 1, 1, 0]);
    }
}
