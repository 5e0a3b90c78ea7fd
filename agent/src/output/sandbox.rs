//! Reading the files that a task has left in its sandbox. All of it blocks.
//!
//! The agent may be root, and the task controls what is in its sandbox. So no link may lead out of it, and each file
//! must be the task's own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat};
use rustix::io::Errno;
use tender_protocol::messages::files::{Depth, FileInfo, FileKind};
use tender_protocol::{SandboxPath, Time, limits};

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
        let (file, metadata) = self.open_beneath(path).map_err(explain)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(self.is_own(&metadata), "it is another user's");
        Ok(file)
    }

    /// Lists a path, sorted. A link to a directory is followed only if it is that path, as it may lead in a circle.
    pub(crate) fn list(&self, root: &SandboxPath, depth: Depth) -> anyhow::Result<Vec<FileInfo>> {
        self.open_beneath(root).map_err(explain)?;
        let files = self.walk(root, depth)?;
        ensure!(files.len() <= limits::LISTED_FILES, "it holds more than {} files", limits::LISTED_FILES);
        Ok(files)
    }

    /// The size of each file at or below these paths that [`Sandbox::file`] would open, by its plainest name. The
    /// search stops once it has more files than a master would take.
    pub(crate) fn files_below(&self, roots: &[SandboxPath]) -> io::Result<BTreeMap<SandboxPath, u64>> {
        let mut files = BTreeMap::new();
        for root in BTreeSet::from_iter(roots) {
            let found = self.walk(root, Depth::Tree)?;
            if found.len() > limits::LISTED_FILES {
                return Err(io::Error::other(format!(
                    "a result holds more than {} files",
                    limits::LISTED_FILES
                )));
            }
            files.extend(
                found
                    .into_iter()
                    .filter(|file| file.kind == FileKind::File)
                    .map(|file| (file.path, file.bytes)),
            );
            if files.len() > limits::ARCHIVED_FILES {
                break;
            }
        }
        Ok(files)
    }

    /// Finds what is at a path, and stops once that is more than a listing may have.
    fn walk(&self, root: &SandboxPath, depth: Depth) -> io::Result<Vec<FileInfo>> {
        let root = root.join("").map_err(io::Error::other)?;
        let Some((_, found)) = unless_unreadable(self.open_beneath(&root))? else { return Ok(Vec::new()) };
        let mut files = vec![self.describe(root, &found)];
        let mut next = 0;
        while next < files.len() && files.len() <= limits::LISTED_FILES && (next == 0 || depth == Depth::Tree)
        {
            if files[next].kind == FileKind::Directory {
                match unless_unreadable(self.children(&files[next].path))? {
                    Some(children) if depth == Depth::Children => files = children,
                    Some(children) => files.extend(children),
                    None => files[next].kind = FileKind::Unreadable,
                }
            }
            next += 1;
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(files)
    }

    /// What is directly in a directory.
    fn children(&self, path: &SandboxPath) -> io::Result<Vec<FileInfo>> {
        let (dir, _) = self.open_beneath(path)?;
        let mut children = Vec::new();
        for entry in Dir::read_from(&dir)?.take(limits::LISTED_FILES + 3) {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let itself = openat(&dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
            let Some(found) =
                unless_unreadable(itself.map_err(io::Error::from).and_then(|fd| File::from(fd).metadata()))?
            else {
                continue;
            };
            // No reader could ask for a name that is too long or is not UTF-8, but it is not passed over in silence.
            let Some(child) = name.to_str().ok().and_then(|name| path.join(name).ok()) else {
                let nearest = path.join(&name.to_string_lossy()).unwrap_or_else(|_| path.clone());
                children.push(FileInfo { kind: FileKind::Unreadable, ..self.describe(nearest, &found) });
                continue;
            };
            let target =
                if found.is_symlink() { unless_unreadable(self.open_beneath(&child))? } else { None };
            let target = target.map(|(_, target)| target).filter(Metadata::is_file);
            children.push(self.describe(child, &target.unwrap_or(found)));
        }
        Ok(children)
    }

    fn describe(&self, path: SandboxPath, found: &Metadata) -> FileInfo {
        let kind = match found.file_type() {
            kind if kind.is_symlink() => FileKind::Link,
            _ if !self.is_own(found) => FileKind::Unreadable,
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            _ => FileKind::Special,
        };
        let modified =
            u64::try_from(found.mtime()).ok().map(|seconds| Time(0) + Duration::from_secs(seconds));
        let bytes = if kind == FileKind::File { found.len() } else { 0 };
        FileInfo { path, kind, bytes, mode: found.mode() & 0o777, modified }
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

fn explain(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::CrossesDevices {
        anyhow!("it leads out of the sandbox")
    } else {
        error.into()
    }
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

    use rustix::fs::{CWD, mkfifoat};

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
    fn a_listing_says_what_each_entry_is() {
        let (_dir, sandbox) = sandbox();
        let list = |path: &str, depth| match sandbox.list(&path.parse().unwrap(), depth) {
            Ok(files) => {
                Vec::from_iter(files.iter().map(|file| format!("{}:{:?}", file.path, file.kind))).join(" ")
            }
            Err(error) => error.to_string(),
        };
        assert_eq!(list(".", Depth::Children), "latest:Link out:Directory parent:Link scratch:File");
        assert_eq!(list("./scratch", Depth::Children), "scratch:File");
        assert_eq!(list("parent", Depth::Tree), "it leads out of the sandbox");
        assert_eq!(
            list("out/", Depth::Tree),
            "out:Directory out/a:File out/caf\u{fffd}:Unreadable out/circle:Link out/dangling:Link out/deep:Directory \
             out/deep/b:File out/inside:File out/outside:Link out/pipe:Special"
        );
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
