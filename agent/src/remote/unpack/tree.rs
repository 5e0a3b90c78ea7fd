//! Writing entries below a directory. The kernel resolves every path within it, so no name or link leads out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::Errno;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// The limit on a path's depth. Making its missing directories takes time in the square of that.
const DEEPEST: usize = 128;

/// What an archive is unpacked as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Owners and special bits are dropped, and the owner can use everything.
    Sandbox,
    /// All is kept, and whiteouts take the form that overlayfs reads.
    Layer,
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
    Nothing,
}

/// The directory that an archive is unpacked in.
pub(super) struct Tree {
    root: File,
    purpose: Purpose,
}

impl Tree {
    pub(super) fn open(dir: &Path, purpose: Purpose) -> io::Result<Self> {
        Ok(Tree { root: File::open(dir)?, purpose })
    }

    pub(super) fn add(&self, entry: Entry<'_>) -> Result<()> {
        let path = self.relative(&entry.path)?;
        // An entry for the top would change the directory itself.
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let dir = self.make_dirs(parent)?;
        if let (Purpose::Layer, Some(hidden)) = (self.purpose, name.as_bytes().strip_prefix(WHITEOUT)) {
            return white_out(&dir, hidden);
        }
        let owner = (Uid::from_raw(entry.owner.0), Gid::from_raw(entry.owner.1));
        match entry.content {
            Content::Nothing => {}
            Content::Dir => self.set_rights(&make_dir(&dir, name)?, owner, entry.mode, 0o700)?,
            Content::File(content, size) => {
                clear(&dir, name)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(&dir, name, flags, Mode::RUSR)?);
                let written = io::copy(&mut content.take(size + 1), &mut file)?;
                ensure!(written == size, "it is cut short, or is longer than it says");
                if let Some(time) = entry.modified {
                    file.set_modified(time)?;
                }
                self.set_rights(&file.into(), owner, entry.mode, 0o600)?;
            }
            Content::Symlink(target) => {
                clear(&dir, name)?;
                fs::symlinkat(target, &dir, name)?;
            }
            // GNU tar writes that for a file that it is given twice.
            Content::HardLink(target) if self.relative(&target)? == path => {}
            Content::HardLink(target) => {
                let target = self.relative(&target)?;
                let (target_dir, target_name) = target.parent().zip(target.file_name()).ok_or(Errno::PERM)?;
                clear(&dir, name)?;
                let target_dir = self.open_dir(target_dir).map_err(explain)?;
                fs::linkat(target_dir, target_name, &dir, name, AtFlags::empty())?;
            }
        }
        Ok(())
    }

    /// An entry's path below the root. One that could lead out is refused.
    fn relative(&self, path: &Path) -> Result<PathBuf> {
        ensure!(path.components().count() <= DEEPEST, "it is more than {DEEPEST} folders deep");
        let mut relative = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => relative.push(name),
                Component::CurDir => {}
                Component::RootDir if self.purpose == Purpose::Layer => {}
                _ => return Err(explain(Errno::XDEV)),
            }
        }
        Ok(relative)
    }

    fn open_dir(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let resolve =
            if self.purpose == Purpose::Layer { ResolveFlags::IN_ROOT } else { ResolveFlags::BENEATH };
        let path = Path::new(".").join(path);
        let open =
            || fs::openat2(&self.root, &path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve);
        // The kernel gives up on `..` if anything on the machine is renamed meanwhile.
        let mut attempts = std::iter::repeat_with(open).take(100);
        attempts.find(|outcome| !matches!(outcome, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }

    fn make_dirs(&self, path: &Path) -> Result<OwnedFd> {
        match (self.open_dir(path), path.parent().zip(path.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) => {
                let made = make_dir(&self.make_dirs(parent)?, name)?;
                fs::fchmod(&made, Mode::from_raw_mode(0o755))?;
                Ok(made)
            }
            // A whiteout of this layer may be where its directory goes.
            (Err(Errno::NOTDIR), Some((parent, name))) if self.purpose == Purpose::Layer => {
                Ok(make_dir(&self.make_dirs(parent)?, name)?)
            }
            (outcome, _) => outcome.map_err(explain),
        }
    }

    /// Sets a file's mode, and in a layer its owner. In a sandbox the `needed` bits are added.
    fn set_rights(
        &self,
        file: &OwnedFd,
        (uid, gid): (Uid, Gid),
        mode: u32,
        needed: u32,
    ) -> Result<(), Errno> {
        if self.purpose == Purpose::Sandbox {
            return fs::fchmod(file, Mode::from_raw_mode(mode & 0o777 | needed));
        }
        // In this order, as a change of owner clears the special bits.
        fs::fchown(file, Some(uid), Some(gid))?;
        fs::fchmod(file, Mode::from_raw_mode(mode & 0o7777))
    }
}

fn explain(error: Errno) -> anyhow::Error {
    match error {
        Errno::XDEV => anyhow!("it leads out of the folder that it is unpacked in"),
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
        (b"" | b"." | b"..", _) => bail!("it is a whiteout of nothing"),
        (_, Some(FileType::Directory)) => hide_lower_layers(&make_dir(dir, name)?)?,
        (_, Some(_)) => {}
        (_, None) => fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)?,
    }
    Ok(())
}

fn hide_lower_layers(dir: &OwnedFd) -> Result<(), Errno> {
    fs::fsetxattr(dir, "trusted.overlay.opaque", b"y", XattrFlags::empty())
}
