//! Reading the files that a task has left in its sandbox. All of it blocks.
//!
//! The agent may be root, and the task controls what is in its sandbox. So no link may lead out of it, and each file
//! must be the task's own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{bail, ensure};
use rustix::fs::{AtFlags, Dir, FileType, ResolveFlags, statat};
use rustix::io::Errno;
use tender_protocol::{SandboxPath, limits};

use crate::host::open_untrusted;

/// The errors that come of what the task has put at a path, and not of the agent's condition.
const UNREADABLE: [Errno; 9] = [
    Errno::ACCESS,
    Errno::LOOP,
    Errno::NAMETOOLONG,
    Errno::NODEV,
    Errno::NOENT,
    Errno::NOTDIR,
    Errno::NXIO,
    Errno::PERM,
    Errno::XDEV,
];

/// A task's sandbox, open for reading.
pub(crate) struct Sandbox {
    dir: File,
    owner: u32,
}

impl Sandbox {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let dir = File::open(path)?;
        Ok(Sandbox { owner: dir.metadata()?.uid(), dir })
    }

    /// Opens a regular file.
    pub(crate) fn file(&self, path: &SandboxPath) -> anyhow::Result<File> {
        let (file, metadata) = match self.open_beneath(path) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                bail!("it leads out of the sandbox")
            }
            opened => opened?,
        };
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(self.is_own(&metadata), "it is another user's");
        Ok(file)
    }

    /// The size of each file at or below these paths that [`Sandbox::file`] would open, by its plainest name.
    ///
    /// A link to a directory is followed only if it is one of `roots`, as it may lead in a circle. The search stops
    /// once it has more files than a master would take.
    pub(crate) fn files_below(&self, roots: &[SandboxPath]) -> io::Result<BTreeMap<SandboxPath, u64>> {
        let roots: BTreeSet<_> =
            roots.iter().map(|root| plain_path(root.as_str(), "").unwrap_or(root.clone())).collect();
        let mut pending: Vec<_> = roots.into_iter().map(|root| (root, true)).collect();
        let mut files = BTreeMap::new();
        while files.len() <= limits::ARCHIVED_FILES
            && let Some((path, may_enter)) = pending.pop()
        {
            let Some((file, metadata)) = unless_unreadable(self.open_beneath(&path))? else { continue };
            if !self.is_own(&metadata) {
                continue;
            }
            if metadata.is_file() {
                files.insert(path, metadata.len());
            } else if metadata.is_dir() && may_enter {
                pending.extend(unless_unreadable(children(&file, &path))?.unwrap_or_default());
            }
        }
        Ok(files)
    }

    fn open_beneath(&self, path: &SandboxPath) -> io::Result<(File, Metadata)> {
        let file = open_untrusted(&self.dir, path.as_str().as_ref(), ResolveFlags::BENEATH)?;
        let metadata = file.metadata()?;
        Ok((file, metadata))
    }

    fn is_own(&self, file: &Metadata) -> bool {
        self.owner == 0 || file.uid() == self.owner
    }
}

/// The paths in a directory, each with whether it is itself a directory and no link.
///
/// A name that is too long or is not UTF-8 is left out, since no reader could ask for it.
fn children(dir: &File, path: &SandboxPath) -> io::Result<Vec<(SandboxPath, bool)>> {
    let mut children = Vec::new();
    for entry in Dir::read_from(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."));
        let Some(child) = name.and_then(|name| plain_path(path.as_str(), name)) else { continue };
        // Not every file system gives the type with the name.
        let stat = statat(dir, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from);
        match unless_unreadable(stat)?.map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Some(FileType::Directory) => children.push((child, true)),
            Some(FileType::RegularFile | FileType::Symlink) => children.push((child, false)),
            _ => {}
        }
    }
    Ok(children)
}

/// Joins a directory and a name, without `.` or repeated slashes. The sandbox itself has no such path.
fn plain_path(dir: &str, name: &str) -> Option<SandboxPath> {
    let parts: Vec<_> = dir.split('/').chain([name]).filter(|part| !matches!(*part, "" | ".")).collect();
    parts.join("/").parse().ok()
}

fn unless_unreadable<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| UNREADABLE.contains(&errno)) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    /// A sandbox with a directory of results, beside a file that is not the task's.
    fn sandbox() -> (tempfile::TempDir, Sandbox) {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join("sandbox").join(name);
        fs::create_dir_all(path("out/deep")).unwrap();
        for (name, content) in
            [("out/a", "1"), ("out/deep/b", "22"), ("scratch", "333"), ("../secret", "4444")]
        {
            fs::write(path(name), content).unwrap();
        }
        fs::write(path("out").join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
        mkfifoat(CWD, path("out/pipe"), Mode::RWXU).unwrap();
        let links = [
            ("out/inside", "../scratch"),
            ("out/outside", "../../secret"),
            ("out/circle", "."),
            ("out/dangling", "nothing"),
            ("latest", "out/deep"),
            ("parent", ".."),
        ];
        for (link, target) in links {
            symlink(target, path(link)).unwrap();
        }
        let sandbox = Sandbox::open(&path("")).unwrap();
        (dir, sandbox)
    }

    fn listing(sandbox: &Sandbox, roots: &[&str]) -> String {
        let roots: Vec<_> = roots.iter().map(|root| root.parse().unwrap()).collect();
        let files = sandbox.files_below(&roots).unwrap();
        files.iter().map(|(path, size)| format!("{}:{size}", path.as_str())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_regular_file_is_listed_once_and_none_from_outside() {
        let (_dir, sandbox) = sandbox();
        assert_eq!(listing(&sandbox, &["./out/", "out/a", "absent"]), "out/a:1 out/deep/b:2 out/inside:3");
        assert_eq!(listing(&sandbox, &["."]), "out/a:1 out/deep/b:2 out/inside:3 scratch:3");
        assert_eq!(listing(&sandbox, &["latest", "parent", "parent/secret", "out/pipe"]), "latest/b:2");
    }

    #[test]
    fn only_a_regular_file_inside_is_opened() {
        let (_dir, sandbox) = sandbox();
        let read = |path: &str| match sandbox.file(&path.parse().unwrap()) {
            Ok(file) => io::read_to_string(file).unwrap(),
            Err(error) => error.to_string(),
        };
        assert_eq!(
            ["out/inside", "out/outside", "out/pipe"].map(read),
            ["333", "it leads out of the sandbox", "it is not a regular file"]
        );
    }
}
