//! Free disk space, and the reserve that a daemon keeps of it.

use std::io;
use std::path::Path;

/// The most that a daemon keeps free for its own work. On a small disk it is an eighth.
const RESERVE: Space = Space { bytes: 512 << 20, files: 10_000 };
/// The reserve divided by this is the part that nothing large may touch.
const LAST_PART: u64 = 8;

/// The reserve divided by this is what a daemon needs to store its own state.
const VITAL_PART: u64 = 32;

/// An amount of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Space {
    pub bytes: u64,
    pub files: u64,
}

impl Space {
    /// What any user may yet take of the file system that holds `dir`, and how much of it users must leave.
    ///
    /// Where a file system does not count bytes or files, both figures are zero.
    pub fn free_and_reserved(dir: &Path) -> io::Result<(Space, Space)> {
        let disk = rustix::fs::statvfs(dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        let reserved = Space {
            bytes: RESERVE.bytes.min(bytes(disk.f_blocks) / 8),
            files: RESERVE.files.min(disk.f_files / 8),
        };
        Ok((Space { bytes: bytes(disk.f_bavail), files: disk.f_favail }, reserved))
    }

    /// Whether so many bytes can be added there without touching the reserve. A write will tell of any error.
    pub fn is_left(dir: &Path, bytes: u64) -> bool {
        Self::is_left_beside(dir, bytes, 1)
    }

    /// Whether so many bytes can be added there without touching the last part of the reserve, beyond which the disk
    /// counts as full.
    pub fn is_left_in_reserve(dir: &Path, bytes: u64) -> bool {
        Self::is_left_beside(dir, bytes, LAST_PART)
    }

    /// Whether so many bytes can be added there, and leave what a daemon needs to store its own state.
    pub fn is_any_left(dir: &Path, bytes: u64) -> bool {
        Self::is_left_beside(dir, bytes, VITAL_PART)
    }

    fn is_left_beside(dir: &Path, bytes: u64, part: u64) -> bool {
        Self::free_and_reserved(dir).ok().is_none_or(|(free, reserved)| {
            let needed =
                Space { bytes: (reserved.bytes / part).saturating_add(bytes), files: reserved.files / part };
            reserved.bytes == 0 || free.covers(needed)
        })
    }

    fn covers(self, other: Space) -> bool {
        self.bytes >= other.bytes && self.files >= other.files
    }
}

impl std::ops::Add for Space {
    type Output = Space;

    fn add(self, other: Space) -> Space {
        Space { bytes: self.bytes.saturating_add(other.bytes), files: self.files.saturating_add(other.files) }
    }
}
