//! The agent's [`Book`] on disk.
//!
//! The file is a line, `tender-journal FORMAT BOOT-ID`, and then records, each after its length and its CRC-32.
//! Appends are not synced, so no task waits for the disk. They survive the agent's crash but not the machine's,
//! which the boot id reveals; the tasks are gone then anyway.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::FallocateFlags;
use tender_protocol::codec;
use tender_protocol::io::files;
use tracing::warn;

use crate::core::{Book, Record};

/// Rises with any change to the stored types but a new variant of [`Record`].
const FORMAT: u32 = 1;
const MAGIC: &str = "tender-journal";
/// The journal is rewritten once it has doubled and grown by this much.
const SLACK_BYTES: u64 = 4 << 20;
/// How much disk space is claimed ahead of the end, so that the agent works on while a task fills the disk.
const RESERVE_BYTES: u64 = 1 << 20;

pub(crate) struct Journal {
    path: PathBuf,
    boot_id: String,
    file: File,
    length: u64,
    compact_at: u64,
    reserve_at: u64,
}

impl Journal {
    /// `expected` says that an earlier start should have left a journal.
    pub(crate) fn open(path: PathBuf, boot_id: String, expected: bool) -> Result<(Self, Book)> {
        let mut book = Book::default();
        let is_complete = match files::read_if_present(&path)? {
            Some(content) => replay(&content, &boot_id, &mut book)
                .with_context(|| format!("cannot use {}", path.display()))?,
            None => !expected,
        };
        if !is_complete {
            book.apply(Record::Forgetful);
        }
        Ok((Self::create(path, boot_id, &book)?, book))
    }

    fn create(path: PathBuf, boot_id: String, book: &Book) -> io::Result<Self> {
        let mut content = format!("{MAGIC} {FORMAT} {boot_id}\n").into_bytes();
        book.snapshot().for_each(|record| encode(&record, &mut content));
        let file = files::write_private(&path, &content)?;
        let length = content.len() as u64;
        Ok(Journal { path, boot_id, file, length, compact_at: 2 * length + SLACK_BYTES, reserve_at: 0 })
    }

    /// Writes the records that have led to `book`. After an error, the same call can be made again.
    pub(crate) fn append(&mut self, records: &[Record], book: &Book) -> io::Result<()> {
        if self.length >= self.compact_at {
            match Self::create(self.path.clone(), self.boot_id.clone(), book) {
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
        records.iter().for_each(|record| encode(record, &mut content));
        self.file.write_all_at(&content, self.length).map_err(files::about("cannot write", &self.path))?;
        self.length += content.len() as u64;
        Ok(())
    }
}

fn encode(record: &Record, content: &mut Vec<u8>) {
    let bytes = codec::encode(record);
    content.extend((bytes.len() as u32).to_be_bytes());
    content.extend(crc32fast::hash(&bytes).to_be_bytes());
    content.extend(bytes);
}

/// Returns whether the book is certain to have all that was ever acted on.
fn replay(content: &[u8], boot_id: &str, book: &mut Book) -> Result<bool> {
    let header = content.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut rest = &content[header.len()..];
    let header = String::from_utf8_lossy(header);
    let mut words = header.split_whitespace();
    let format = words
        .next()
        .filter(|&magic| magic == MAGIC)
        .and(words.next())
        .and_then(|word| word.parse::<u32>().ok());
    codec::check_format(format.context("it is not a journal")?, FORMAT)?;

    // A record that is cut short was being written when the agent died, so nothing followed from it.
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((checksum, after)) = after.split_first_chunk()
        && let Some((bytes, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        if bytes.is_empty() || crc32fast::hash(bytes) != u32::from_be_bytes(*checksum) {
            warn!("the journal is damaged; tasks that it no longer lists are lost");
            return Ok(false);
        }
        book.apply(codec::decode_stored(bytes).context("it holds a record from a newer release")?);
        rest = after;
    }
    Ok(words.next() == Some(boot_id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::every_record;

    fn open(dir: &tempfile::TempDir, boot_id: &str) -> Result<(Journal, Book)> {
        Journal::open(dir.path().join("journal"), boot_id.into(), false)
    }

    fn write(dir: &tempfile::TempDir, records: impl IntoIterator<Item = Record>) -> Book {
        let (mut journal, mut book) = open(dir, "boot").unwrap();
        for record in records {
            book.apply(record.clone());
            journal.append(&[record], &book).unwrap();
        }
        book
    }

    fn edit(dir: &tempfile::TempDir, change: impl FnOnce(&mut Vec<u8>)) {
        let mut content = std::fs::read(dir.path().join("journal")).unwrap();
        change(&mut content);
        std::fs::write(dir.path().join("journal"), content).unwrap();
    }

    #[test]
    fn the_stored_format_is_unchanged() {
        let dir = tempfile::tempdir().unwrap();
        let book = write(&dir, every_record());
        let written = hex::encode(std::fs::read(dir.path().join("journal")).unwrap());
        assert_eq!(written, include_str!("../golden/journal-1.hex").trim_end());
        // The second opening reads what the first has compacted.
        for _ in 0..2 {
            assert_eq!(open(&dir, "boot").unwrap().1, book);
        }
    }

    #[test]
    fn a_torn_tail_loses_only_the_last_record() {
        let records = every_record();
        let expected = write(&tempfile::tempdir().unwrap(), records[..records.len() - 1].to_vec());
        for cut in 1..=13 {
            let dir = tempfile::tempdir().unwrap();
            write(&dir, records.clone());
            edit(&dir, |content| content.truncate(content.len() - cut));
            assert_eq!(open(&dir, "boot").unwrap().1, expected);
        }
    }

    #[test]
    fn damage_a_reboot_or_a_missing_file_ends_the_tenure() {
        let dir = tempfile::tempdir().unwrap();
        assert!(!write(&dir, every_record()).is_forgetful());
        assert!(open(&dir, "next-boot").unwrap().1.is_forgetful());
        assert!(open(&dir, "next-boot").unwrap().1.is_forgetful(), "until the master has heard of it");

        write(&dir, every_record());
        edit(&dir, |content| *content.last_mut().unwrap() ^= 1);
        assert!(open(&dir, "boot").unwrap().1.is_forgetful());
        assert!(Journal::open(dir.path().join("absent"), "boot".into(), true).unwrap().1.is_forgetful());
    }

    #[test]
    fn it_does_not_grow_without_end() {
        let dir = tempfile::tempdir().unwrap();
        let book = write(&dir, std::iter::repeat_n(every_record().remove(1), 2 * SLACK_BYTES as usize / 11));
        assert!(dir.path().join("journal").metadata().unwrap().len() < SLACK_BYTES + 1024);
        assert_eq!(open(&dir, "boot").unwrap().1, book);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("journal"), "tender-journal 2 boot\n").unwrap();
        assert!(
            format!("{:#}", open(&dir, "boot").err().unwrap()).contains("format 2, from a newer release")
        );
    }
}
