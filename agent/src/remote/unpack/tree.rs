//! Writing entries below a directory. The kernel resolves every path within it, so no name or link leads out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail, ensure};
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, UTIME_OMIT, Uid,
    XattrFlags,
};
use rustix::io::Errno;
use tender_sys::files;

use super::stack;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// The limit on a path's depth. Making its missing directories takes time in the square of that.
const DEEPEST: usize = 128;
const UNCHANGED: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };

/// What an archive is unpacked as.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Owners and special bits are dropped, and the owner can use everything.
    Sandbox,
    /// All is kept, and whiteouts take the form that overlayfs reads.
    Layer {
        /// Who owns everything, in place of those whom the archive names.
        owner: Option<(u32, u32)>,
        /// The layers below, from the bottom up. A directory that the archive does not list is as they have it.
        lower: &'a [PathBuf],
    },
}

/// An entry of an archive, in whichever format.
pub(super) struct Entry<'a> {
    pub(super) path: PathBuf,
    pub(super) content: Content<'a>,
    pub(super) mode: u32,
    pub(super) owner: (u32, u32),
    pub(super) modified: Option<SystemTime>,
}

/// What kind of file an entry is, and what it holds.
pub(super) enum Content<'a> {
    File(&'a mut dyn Read, u64),
    Dir,
    Symlink(PathBuf),
    HardLink(PathBuf),
    Pipe,
    Nothing,
}

/// The directory that an archive is unpacked in.
pub(super) struct Tree<'a> {
    root: File,
    purpose: Purpose<'a>,
}

/// What a file has beside its name and its content.
struct Stamp {
    mode: u32,
    owner: (u32, u32),
    modified: Option<SystemTime>,
}

impl<'a> Tree<'a> {
    pub(super) fn open(dir: &Path, purpose: Purpose<'a>) -> io::Result<Self> {
        Ok(Tree { root: File::open(dir)?, purpose })
    }

    pub(super) fn is_layer(&self) -> bool {
        matches!(self.purpose, Purpose::Layer { .. })
    }

    pub(super) fn add(&self, Entry { path, content, mode, owner, modified }: Entry<'_>) -> Result<()> {
        // An entry for the top, such as the `/` of Dropbox's zip files, would change the directory itself.
        if matches!(content, Content::Nothing) || path == Path::new("/") {
            return Ok(());
        }
        let path = self.relative(&path)?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let dir = self.make_dirs(parent)?;
        keeping_time(&dir, || match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(hidden) if self.is_layer() => white_out(&dir, hidden),
            _ => self.create((&dir, name), &path, content, &Stamp { mode, owner, modified }),
        })
    }

    fn create(
        &self,
        (dir, name): (&OwnedFd, &OsStr),
        path: &Path,
        content: Content<'_>,
        stamp: &Stamp,
    ) -> Result<()> {
        match content {
            Content::Nothing => return Ok(()),
            Content::Dir => drop(make_dir(dir, name)?),
            Content::File(content, size) => {
                self.vacate(dir, name)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(dir, name, flags, Mode::RUSR)?);
                let written = io::copy(&mut content.take(size + 1), &mut file)?;
                ensure!(written == size, "it is cut short, or is longer than it says");
            }
            Content::Symlink(target) => {
                self.vacate(dir, name)?;
                fs::symlinkat(target, dir, name)?;
            }
            Content::Pipe => {
                self.vacate(dir, name)?;
                fs::mknodat(dir, name, FileType::Fifo, Mode::RUSR, 0)?;
            }
            // GNU tar writes that for a file that it is given twice.
            Content::HardLink(target) if self.relative(&target)? == path => return Ok(()),
            Content::HardLink(target) => {
                let target = self.relative(&target)?;
                let (target_dir, target_name) = target.parent().zip(target.file_name()).ok_or(Errno::PERM)?;
                self.vacate(dir, name)?;
                let target_dir = self.open_dir(target_dir).map_err(explain)?;
                return Ok(fs::linkat(target_dir, target_name, dir, name, AtFlags::empty())?);
            }
        }
        self.apply(stamp, dir, name)
    }

    /// Removes what has the name. Only in a layer may that be a directory.
    fn vacate(&self, dir: &OwnedFd, name: &OsStr) -> io::Result<()> {
        match clear(dir, name) {
            Err(Errno::ISDIR) if self.is_layer() => {
                files::remove_tree(&Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))
            }
            outcome => Ok(outcome?),
        }
    }

    /// An entry's path below the root. One that could lead out is refused.
    fn relative(&self, path: &Path) -> Result<PathBuf> {
        ensure!(path.components().count() <= DEEPEST, "it is more than {DEEPEST} directories deep");
        let mut relative = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => relative.push(name),
                Component::CurDir => {}
                Component::RootDir if self.is_layer() => {}
                _ => return Err(explain(Errno::XDEV)),
            }
        }
        Ok(relative)
    }

    fn open_dir(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let resolve = if self.is_layer() { ResolveFlags::IN_ROOT } else { ResolveFlags::BENEATH };
        let path = Path::new(".").join(path);
        let open =
            || fs::openat2(&self.root, &path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve);
        // The kernel gives up on `..` if anything on the machine is renamed meanwhile.
        let mut attempts = std::iter::repeat_with(open).take(100);
        attempts.find(|outcome| !matches!(outcome, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }

    fn make_dirs(&self, path: &Path) -> Result<OwnedFd> {
        let (parent, name) = match (self.open_dir(path), path.parent().zip(path.file_name())) {
            (Err(Errno::NOENT), Some(parts)) => parts,
            // A whiteout of this layer may be where its directory goes.
            (Err(Errno::NOTDIR), Some(parts)) if self.is_layer() => parts,
            (outcome, _) => return outcome.map_err(explain),
        };
        let parent = self.make_dirs(parent)?;
        let made = keeping_time(&parent, || Ok(make_dir(&parent, name)?))?;
        self.apply(&self.stamp_of_unlisted(path), &parent, name).map(|()| made)
    }

    fn stamp_of_unlisted(&self, dir: &Path) -> Stamp {
        if let Purpose::Layer { lower, .. } = self.purpose
            && let Some((_, below)) = stack::find(lower, dir).filter(|(_, below)| below.is_dir())
        {
            return Stamp {
                mode: below.mode(),
                owner: (below.uid(), below.gid()),
                modified: below.modified().ok(),
            };
        }
        Stamp { mode: 0o755, owner: (0, 0), modified: None }
    }

    /// Sets a file's mode and time, and in a layer its owner.
    fn apply(&self, stamp: &Stamp, dir: &OwnedFd, name: &OsStr) -> Result<()> {
        let kind = kind_of(dir, name).ok_or(Errno::NOENT)?;
        let mode = match self.purpose {
            Purpose::Sandbox => stamp.mode & 0o777 | if kind == FileType::Directory { 0o700 } else { 0o600 },
            Purpose::Layer { owner, .. } => {
                // This comes first, as a change of owner clears the special bits.
                let (uid, gid) = owner.unwrap_or(stamp.owner);
                fs::chownat(
                    dir,
                    name,
                    Some(Uid::from_raw(uid)),
                    Some(Gid::from_raw(gid)),
                    AtFlags::SYMLINK_NOFOLLOW,
                )?;
                stamp.mode & 0o7777
            }
        };
        // A link has no mode, and this would follow it.
        if kind != FileType::Symlink {
            fs::chmodat(dir, name, Mode::from_raw_mode(mode), AtFlags::empty())?;
        }
        if let Some(time) = stamp.modified {
            fs::utimensat(dir, name, &modified_at(time), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}

/// Changes what is in a directory but not its time, which the archive may have set already.
fn keeping_time<T>(dir: &OwnedFd, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = fs::fstat(dir)?;
    let outcome = change()?;
    let last_modification = Timespec { tv_sec: before.st_mtime as _, tv_nsec: before.st_mtime_nsec as _ };
    fs::futimens(dir, &Timestamps { last_access: UNCHANGED, last_modification })?;
    Ok(outcome)
}

fn modified_at(time: SystemTime) -> Timestamps {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Timestamps { last_access: UNCHANGED, last_modification: since_epoch.try_into().unwrap_or(UNCHANGED) }
}

fn explain(error: Errno) -> anyhow::Error {
    match error {
        Errno::XDEV => anyhow!("it leads out of the directory that it is unpacked in"),
        _ => error.into(),
    }
}

/// Removes what has the name, unless it is a directory.
fn clear(dir: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    fs::unlinkat(dir, name, AtFlags::empty())
        .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })
}

fn kind_of(dir: &OwnedFd, name: &OsStr) -> Option<FileType> {
    fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// Makes and opens a directory, in place of anything else of that name.
fn make_dir(dir: &OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    let old = kind_of(dir, name);
    if old != Some(FileType::Directory) {
        clear(dir, name)?;
        fs::mkdirat(dir, name, Mode::from_raw_mode(0o755))?;
    }
    let made = fs::openat(dir, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if old == Some(FileType::CharacterDevice) {
        hide_lower_layers(&made)?;
    }
    Ok(made)
}

/// Applies a whiteout. It hides only what the layers below have, whether it comes before this layer's own entry or
/// after.
fn white_out(dir: &OwnedFd, hidden: &[u8]) -> Result<()> {
    let name = OsStr::from_bytes(hidden);
    match (hidden, kind_of(dir, name)) {
        (OPAQUE, _) => hide_lower_layers(dir)?,
        (b"" | b"." | b"..", _) => bail!("it is a whiteout that names no file"),
        (_, Some(FileType::Directory)) => hide_lower_layers(&make_dir(dir, name)?)?,
        (_, Some(_)) => {}
        (_, None) => fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)?,
    }
    Ok(())
}

fn hide_lower_layers(dir: &OwnedFd) -> Result<(), Errno> {
    fs::fsetxattr(dir, stack::OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())
}
