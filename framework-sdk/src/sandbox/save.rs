//! Copying files and directories from a sandbox to this machine.
//!
//! A task chooses the names. So each is looked up from the directory above it, no link is followed or made, and a file
//! takes its place by being renamed.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;
use tender_protocol::messages::files::{Depth, FileInfo, FileKind};
use tender_sys::{blocking, random_number};
use tokio::io::AsyncWriteExt;

use super::Sandbox;
use crate::{Error, Refusal, SandboxPath};

/// What [`Sandbox::save`] has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// How many files it has copied.
    pub files: u64,
    /// What it has left out: links that lead to no file of the sandbox, special files, and what cannot be read.
    pub skipped: Vec<FileInfo>,
}

impl Sandbox {
    /// Copies a file, or a directory with all that is below it, to the same path in `dir`.
    ///
    /// A file that is there is replaced, once its copy is whole. Nothing is written outside `dir`, whatever links that
    /// or the sandbox holds.
    pub async fn save(&self, path: &SandboxPath, dir: &Path) -> Result<Saved, Error> {
        let mut saved = Saved::default();
        for entry in self.listing(path.clone(), Depth::Tree).await? {
            if entry.path.below(path).is_none() {
                return Err(Refusal::Violation(format!(
                    "the agent has listed {:?}, which was not asked for",
                    entry.path.as_str()
                ))
                .into());
            }
            let failure = |cause| Error::Save { path: dir.join(entry.path.as_str()), cause: Arc::new(cause) };
            let (top, own) = (dir.to_owned(), entry.clone());
            match entry.kind {
                FileKind::Directory => {
                    drop(blocking(move || descend(&top, own.path.parts())).await.map_err(failure)?);
                }
                FileKind::File => {
                    let (draft, file) = blocking(move || Draft::create(top, &own)).await.map_err(failure)?;
                    let (mut file, mut download) =
                        (tokio::fs::File::from_std(file), self.file(entry.path.clone()));
                    while let Some(bytes) = download.next().await? {
                        file.write_all(&bytes).await.map_err(failure)?;
                    }
                    file.flush().await.map_err(failure)?;
                    blocking(move || draft.finish()).await.map_err(failure)?;
                    saved.files += 1;
                }
                FileKind::Link | FileKind::Special | FileKind::Unreadable => saved.skipped.push(entry),
            }
        }
        Ok(saved)
    }
}

/// Opens the directory that these names lead to from `top`, and makes those that are missing. It blocks.
fn descend<'a>(top: &Path, mut names: impl Iterator<Item = &'a str>) -> io::Result<OwnedFd> {
    std::fs::create_dir_all(top)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    names.try_fold(rustix::fs::open(top, flags, Mode::empty())?, |dir, name| {
        match mkdirat(&dir, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        openat(&dir, name, flags | OFlags::NOFOLLOW, Mode::empty()).map_err(|error| match error {
            Errno::NOTDIR | Errno::LOOP => {
                io::Error::other(format!("{name:?} is a file or a link here, and not a directory"))
            }
            error => error.into(),
        })
    })
}

/// A copy that is being written, under a name of its own. Dropping it removes it.
struct Draft {
    dir: OwnedFd,
    draft_name: String,
    name: String,
}

impl Draft {
    /// Begins the copy of a file. That is no more open to others than its original.
    fn create(top: PathBuf, file: &FileInfo) -> io::Result<(Self, File)> {
        let mut parts = Vec::from_iter(file.path.parts());
        let name = parts.pop().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
        let (dir, draft_name) =
            (descend(&top, parts.into_iter())?, format!(".tender-{:x}.part", random_number()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let fd = openat(&dir, &draft_name, flags, Mode::from_raw_mode(file.mode & 0o777 | 0o600))?;
        Ok((Draft { dir, draft_name, name }, fd.into()))
    }

    fn finish(self) -> io::Result<()> {
        Ok(renameat(&self.dir, &self.draft_name, &self.dir, &self.name)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = unlinkat(&self.dir, &self.draft_name, AtFlags::empty());
    }
}
