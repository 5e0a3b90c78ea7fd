//! A second record of how many commits the store has had.
//!
//! After a crash, redb takes damage to the last commit for a commit that was cut short, and undoes it. A master that
//! forgot a vote or an entry in that way would break Raft's promises. The file is the count and its CRC-32. It is not
//! synced, as it does harm only if it is ahead.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use super::rows::Damaged;

/// The file beside the store that counts its commits.
pub(super) struct CommitCounter {
    path: PathBuf,
    file: File,
}

impl CommitCounter {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        Ok(CommitCounter { path, file })
    }

    pub(super) fn note(&self, commits: u64) -> io::Result<()> {
        self.file.write_all_at(&record(commits), 0)
    }

    /// Refuses a store that has had more commits than it says.
    pub(super) fn check(&self, commits: u64) -> Result<(), Damaged> {
        match self.count() {
            // Release 0.1.0 counts nothing. A copy of its store has been put back, since redb undoes one commit at most.
            Some(2..) if commits == 0 => Ok(()),
            Some(counted) if counted > commits => Err(Damaged(format!(
                "its last change is missing, which is expected only if you have put an older copy here; in that case \
                 delete {}",
                self.path.display()
            ))),
            _ => Ok(()),
        }
    }

    /// The count in the file, or nothing if the file is new or is itself damaged.
    fn count(&self) -> Option<u64> {
        let mut found = record(0);
        self.file.read_exact_at(&mut found, 0).ok()?;
        let commits = u64::from_be_bytes(*found.first_chunk()?);
        (found == record(commits)).then_some(commits)
    }
}

fn record(commits: u64) -> Vec<u8> {
    let count = commits.to_be_bytes();
    [&count[..], &crc32fast::hash(&count).to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_counter_that_is_ahead_refuses_a_store() {
        let dir = tempfile::tempdir().unwrap();
        let counter = CommitCounter::open(dir.path().join("store.commits")).unwrap();
        assert!(counter.check(0).is_ok());
        counter.note(1).unwrap();
        assert!(counter.check(0).is_err());
        counter.note(7).unwrap();
        assert_eq!([0, 6, 7, 8].map(|commits| counter.check(commits).is_ok()), [true, false, true, true]);
        assert!(counter.check(6).unwrap_err().to_string().contains("store.commits"));

        for bit in 0..8 * record(7).len() {
            let mut damaged = record(7);
            damaged[bit / 8] ^= 1 << (bit % 8);
            counter.file.write_all_at(&damaged, 0).unwrap();
            assert!(counter.check(7).is_ok(), "bit {bit}");
        }
    }
}
