//! The agent's [`AgentState`] on disk.
//!
//! The file is a line, `tender-journal VERSION BOOT-ID`, and then records. Each follows its length, the CRC-32 of that
//! length, which version 1 lacks, and its own CRC-32. Opening a journal rewrites it in the newest version.
//!
//! Appends are not synced, so no task waits for the disk. They survive the agent's crash but not the machine's,
//! which the boot id reveals; the tasks are gone then anyway.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::FallocateFlags;
use tender_protocol::{Version, codec};
use tender_sys::files;
use tracing::warn;

use crate::core::{AgentState, Record};

const MAGIC: &str = "tender-journal";
/// The journal is rewritten once it has doubled and grown by this much.
const SLACK_BYTES: u64 = 4 << 20;
/// How much disk space is claimed ahead of the end, so that the agent works on while a task fills the disk.
const RESERVE_BYTES: u64 = 1 << 20;

/// The open journal file, to which records are appended.
pub(crate) struct Journal {
    path: PathBuf,
    boot_id: String,
    file: File,
    length: u64,
    /// The length at which the journal is next rewritten.
    compact_at: u64,
    /// The length at which more disk space is next claimed.
    reserve_at: u64,
}

impl Journal {
    /// Replays the journal at `path`, and compacts it. `expected` says that an earlier start should have left one.
    pub(crate) fn open(path: PathBuf, boot_id: String, expected: bool) -> Result<(Self, AgentState)> {
        let mut state = AgentState::default();
        let is_complete = match files::read_if_present(&path)? {
            Some(content) => replay(&content, &boot_id, &mut state)
                .with_context(|| format!("cannot use {}", path.display()))?,
            None => !expected,
        };
        if !is_complete {
            state.apply(Record::StateLost);
        }
        Ok((Self::create(path, boot_id, &state)?, state))
    }

    /// Replaces the file with a snapshot of `state`.
    fn create(path: PathBuf, boot_id: String, state: &AgentState) -> io::Result<Self> {
        let mut content = header(Version::NEWEST, &boot_id).into_bytes();
        for record in state.snapshot() {
            encode(&record, &mut content)?;
        }
        let file = files::write_private(&path, &content)?;
        let length = content.len() as u64;
        Ok(Journal { path, boot_id, file, length, compact_at: 2 * length + SLACK_BYTES, reserve_at: 0 })
    }

    /// Writes the records that have led to `state`. After an error, the same call can be made again.
    pub(crate) fn append(&mut self, records: &[Record], state: &AgentState) -> io::Result<()> {
        if self.length >= self.compact_at {
            match Self::create(self.path.clone(), self.boot_id.clone(), state) {
                Ok(compacted) => {
                    *self = compacted;
                    return Ok(());
                }
                Err(_) => self.compact_at += RESERVE_BYTES / 8,
            }
        }
        if self.length >= self.reserve_at {
            let _ = rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, RESERVE_BYTES);
            self.reserve_at = self.length + RESERVE_BYTES / 8;
        }
        let mut content = Vec::new();
        for record in records {
            encode(record, &mut content)?;
        }
        self.file.write_all_at(&content, self.length).map_err(files::about("cannot write", &self.path))?;
        self.length += content.len() as u64;
        Ok(())
    }
}

fn header(version: Version, boot_id: &str) -> String {
    format!("{MAGIC} {version} {boot_id}\n")
}

fn encode(record: &Record, content: &mut Vec<u8>) -> io::Result<()> {
    let bytes = codec::encode(Version::NEWEST, record)?;
    let length = (bytes.len() as u32).to_be_bytes();
    content.extend(length);
    content.extend(checksum(&length));
    content.extend(checksum(&bytes));
    content.extend(bytes);
    Ok(())
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_be_bytes()
}

/// The error of a record whose checksum is wrong.
struct Damaged;

/// Takes the next record off `rest`. One that is cut short was being written when the agent died, so nothing
/// followed from it, and it counts as the end.
fn take_record<'a>(rest: &mut &'a [u8], version: Version) -> Option<Result<&'a [u8], Damaged>> {
    let length = *rest.split_off(..4)?.first_chunk()?;
    // A length that has grown would otherwise pass for a record that is cut short, and hide all after it.
    if version > Version::FIRST && rest.split_off(..4)? != checksum(&length) {
        return Some(Err(Damaged));
    }
    let expected = rest.split_off(..4)?;
    let bytes = rest.split_off(..u32::from_be_bytes(length) as usize)?;
    Some(if bytes.is_empty() || expected != checksum(bytes) { Err(Damaged) } else { Ok(bytes) })
}

/// Applies a journal's records to `state`. Returns whether that is certain to have all that was ever acted on.
fn replay(content: &[u8], boot_id: &str, state: &mut AgentState) -> Result<bool> {
    let first_line = content.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut rest = &content[first_line.len()..];
    let first_line = String::from_utf8_lossy(first_line);
    let mut words = first_line.split_whitespace();
    let format =
        words.next().filter(|&magic| magic == MAGIC).and(words.next()).and_then(|word| word.parse().ok());
    let Some(version) = format.map(Version::of_stored).transpose()? else {
        warn!("the journal is empty or damaged; the tasks that it listed are lost");
        return Ok(false);
    };

    while let Some(record) = take_record(&mut rest, version) {
        let Ok(bytes) = record else {
            warn!("the journal is damaged; tasks that it no longer lists are lost");
            return Ok(false);
        };
        state.apply(codec::decode_stored(version, bytes).context("it holds a record from a newer release")?);
    }
    Ok(first_line == header(version, boot_id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{every_record, later_records};

    fn open(dir: &tempfile::TempDir, boot_id: &str) -> Result<(Journal, AgentState)> {
        Journal::open(dir.path().join("journal"), boot_id.into(), false)
    }

    fn write(dir: &tempfile::TempDir, records: impl IntoIterator<Item = Record>) -> AgentState {
        let (mut journal, mut state) = open(dir, "boot").unwrap();
        for record in records {
            state.apply(record.clone());
            journal.append(&[record], &state).unwrap();
        }
        state
    }

    fn edit(dir: &tempfile::TempDir, change: impl FnOnce(&mut Vec<u8>)) {
        let mut content = std::fs::read(dir.path().join("journal")).unwrap();
        change(&mut content);
        std::fs::write(dir.path().join("journal"), content).unwrap();
    }

    #[test]
    fn the_stored_format_is_unchanged_and_every_version_opens() {
        let dir = tempfile::tempdir().unwrap();
        // Version 1 leaves out a task's command.
        let in_version_1 = |record: Record| -> Record {
            codec::decode_stored(Version::FIRST, &codec::encode(Version::FIRST, &record).unwrap()).unwrap()
        };
        let of_version_1 = write(&tempfile::tempdir().unwrap(), every_record().into_iter().map(in_version_1));
        let states = [of_version_1, write(&dir, every_record().into_iter().chain(later_records()))];
        let written = hex::encode(std::fs::read(dir.path().join("journal")).unwrap());
        let golden = [include_str!("../golden/journal-1.hex"), include_str!("../golden/journal-2.hex")];
        assert_eq!(written, golden[Version::NEWEST.0 as usize - 1].trim_end());
        for (journal, state) in golden.into_iter().zip(states) {
            edit(&dir, |content| *content = hex::decode(journal.trim_end()).unwrap());
            // The second opening reads what the first has rewritten.
            for _ in 0..2 {
                assert_eq!(open(&dir, "boot").unwrap().1, state);
            }
        }
    }

    #[test]
    fn no_flipped_bit_goes_unnoticed() {
        let dir = tempfile::tempdir().unwrap();
        write(&dir, every_record());
        let whole = std::fs::read(dir.path().join("journal")).unwrap();
        for bit in 0..8 * whole.len() {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!replay(&damaged, "boot", &mut AgentState::default()).unwrap_or(false), "bit {bit}");
        }
    }

    #[test]
    fn a_torn_tail_loses_only_the_last_record() {
        let records = every_record();
        let expected = write(&tempfile::tempdir().unwrap(), records[..records.len() - 1].to_vec());
        for cut in 1..=17 {
            let dir = tempfile::tempdir().unwrap();
            write(&dir, records.clone());
            edit(&dir, |content| content.truncate(content.len() - cut));
            assert_eq!(open(&dir, "boot").unwrap().1, expected);
        }
    }

    #[test]
    fn damage_a_reboot_or_a_missing_file_ends_the_epoch() {
        let dir = tempfile::tempdir().unwrap();
        assert!(!write(&dir, every_record()).has_lost_state());
        assert!(open(&dir, "next-boot").unwrap().1.has_lost_state());
        assert!(open(&dir, "next-boot").unwrap().1.has_lost_state(), "until the master has heard of it");

        write(&dir, every_record());
        edit(&dir, |content| *content.last_mut().unwrap() ^= 1);
        assert!(open(&dir, "boot").unwrap().1.has_lost_state());
        for left in [&b""[..], b"tender-jour", &[0; 4096]] {
            edit(&dir, |content| *content = left.into());
            assert!(open(&dir, "boot").unwrap().1.has_lost_state());
        }
        assert!(Journal::open(dir.path().join("absent"), "boot".into(), true).unwrap().1.has_lost_state());
    }

    #[test]
    fn it_does_not_grow_without_end() {
        let dir = tempfile::tempdir().unwrap();
        let state = write(&dir, std::iter::repeat_n(every_record().remove(1), 2 * SLACK_BYTES as usize / 15));
        assert!(dir.path().join("journal").metadata().unwrap().len() < SLACK_BYTES + 1024);
        assert_eq!(open(&dir, "boot").unwrap().1, state);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("journal"), "tender-journal 99 boot\n").unwrap();
        assert!(
            format!("{:#}", open(&dir, "boot").err().unwrap()).contains("format 99, from a newer release")
        );
    }
}
