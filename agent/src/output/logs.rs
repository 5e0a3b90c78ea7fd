//! A task's output on disk.
//!
//! A stream is a series of segments, each named by the offset at which it starts: `stdout.0`, then
//! `stdout.16777216`. Rotating deletes the oldest and renames nothing, so a reader never loses its place, and
//! knows exactly how much it missed. A task that writes nothing has no files, and a stream whose end was dropped ends
//! with an empty segment.
//!
//! The keeper writes and the agent reads. A reader that must miss nothing holds a shared lock on its segment,
//! and the writer waits for that before deleting it.

use std::collections::VecDeque;
use std::fs::{DirEntry, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tender_protocol::Output;
use tender_sys::files;
use tokio::time::{Instant, sleep};

const SEGMENTS: usize = 4;

fn segment_path(dir: &Path, output: Output, start: u64) -> PathBuf {
    dir.join(format!("{output}.{start}"))
}

/// The offsets at which a stream's segments start, in no order.
fn segment_starts(dir: &Path, output: Output) -> io::Result<Vec<u64>> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let prefix = format!("{output}.");
    let start_of = |entry: DirEntry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok();
    Ok(entries.flatten().filter_map(start_of).collect())
}

/// How many bytes a stream's segments hold, if it has any.
pub(crate) fn stored_bytes(dir: &Path, output: Output) -> io::Result<Option<u64>> {
    // A segment may be rotated away meanwhile.
    let size = |start| segment_path(dir, output, start).metadata().map_or(0, |segment| segment.len());
    Ok(segment_starts(dir, output)?.into_iter().map(size).reduce(u64::saturating_add))
}

/// Notes how long a stream was whose end could not be stored.
pub(crate) fn mark_end(dir: &Path, output: Output, length: u64) -> io::Result<()> {
    files::make_dir(dir, files::PRIVATE)?;
    File::options().append(true).create(true).open(segment_path(dir, output, length)).map(drop)
}

/// Writes one stream of a task, and rotates its segments.
pub(crate) struct LogWriter {
    dir: PathBuf,
    output: Output,
    segment_bytes: u64,
    most_segments: usize,
    /// How long after the first write nothing is deleted, unless a reader has been seen.
    head_start: Duration,
    first_write: Option<Instant>,
    offset: u64,
    /// The offsets of the segments that exist, the oldest first.
    starts: VecDeque<u64>,
    /// The last segment, until it is full.
    open: Option<File>,
}

impl LogWriter {
    /// A writer that keeps about the last `keep_bytes`.
    pub(crate) fn new(dir: PathBuf, output: Output, keep_bytes: u64, head_start: Duration) -> Self {
        LogWriter {
            dir,
            output,
            segment_bytes: keep_bytes / SEGMENTS as u64,
            most_segments: SEGMENTS,
            head_start,
            first_write: None,
            offset: 0,
            starts: VecDeque::new(),
            open: None,
        }
    }

    /// How many bytes the writer has been given, stored or not.
    pub(crate) fn length(&self) -> u64 {
        self.offset
    }

    pub(crate) fn allow_one_more_segment(&mut self) {
        self.most_segments += 1;
    }

    /// Deletes the oldest segment if the next write would start one too many. It is cancel-safe.
    pub(crate) async fn free_space(&mut self) {
        while self.open.is_none() && self.starts.len() >= self.most_segments {
            if self.starts.iter().any(|&start| self.is_being_read(start)) {
                self.head_start = Duration::ZERO;
            }
            let oldest = self.starts[0];
            let is_early = self.first_write.is_some_and(|first| first.elapsed() < self.head_start);
            if self.is_being_read(oldest) || is_early {
                sleep(Duration::from_millis(10)).await;
            } else {
                let _ = std::fs::remove_file(segment_path(&self.dir, self.output, oldest));
                self.starts.pop_front();
            }
        }
    }

    fn is_being_read(&self, start: u64) -> bool {
        let Ok(segment) = File::open(segment_path(&self.dir, self.output, start)) else { return false };
        // Closing is not enough to unlock: a child that is being spawned shares the descriptor for a moment.
        matches!(segment.try_lock().map(|()| segment.unlock()), Err(TryLockError::WouldBlock))
    }

    /// Appends to the stream. What cannot be written, on a full disk say, is dropped and leaves a gap.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.first_write.get_or_insert_with(Instant::now);
        let segment = self.open.take().map_or_else(|| self.start_segment(), Ok);
        self.offset += bytes.len() as u64;
        let mut file = segment?;
        let written = file.write_all(bytes);
        match (&written, self.starts.back()) {
            (Ok(()), Some(start)) if self.offset - start < self.segment_bytes => self.open = Some(file),
            // Otherwise segments that hold nothing would push out those that do.
            (Err(_), Some(&start)) if file.metadata().is_ok_and(|file| file.len() == 0) => {
                let _ = std::fs::remove_file(segment_path(&self.dir, self.output, start));
                self.starts.pop_back();
            }
            _ => {}
        }
        written
    }

    fn start_segment(&mut self) -> io::Result<File> {
        files::make_dir(&self.dir, files::PRIVATE)?;
        let file = File::create(segment_path(&self.dir, self.output, self.offset))?;
        self.starts.push_back(self.offset);
        Ok(file)
    }
}

/// Reads one stream of a task across its segments. All of its methods block.
pub(crate) struct LogReader {
    dir: PathBuf,
    output: Output,
    holds_back_writer: bool,
    offset: u64,
    segment: Option<(u64, File)>,
}

impl LogReader {
    pub(crate) fn new(dir: PathBuf, output: Output, offset: u64, holds_back_writer: bool) -> Self {
        LogReader { dir, output, holds_back_writer, offset, segment: None }
    }

    /// The offset at which what has been read ends.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// The offset up to which the stream has been written.
    pub(crate) fn written(&self) -> io::Result<u64> {
        let Some(last) = segment_starts(&self.dir, self.output)?.into_iter().max() else { return Ok(0) };
        Ok(last + segment_path(&self.dir, self.output, last).metadata()?.len())
    }

    /// Reads up to `most` further bytes, and returns them with their offset, or nothing if the reader has caught up.
    pub(crate) fn read(&mut self, most: usize) -> io::Result<Option<(u64, Vec<u8>)>> {
        loop {
            // Looking before reading: once a later segment exists, the present one can no longer grow.
            let next = self.next_segment()?;
            if let Some((start, file)) = &self.segment {
                let offset = self.offset.max(*start);
                let within = offset - start;
                let mut bytes =
                    vec![0; file.metadata()?.len().saturating_sub(within).min(most as u64) as usize];
                if !bytes.is_empty() {
                    file.read_exact_at(&mut bytes, within)?;
                    self.offset = offset + bytes.len() as u64;
                    return Ok(Some((offset, bytes)));
                }
            }
            let Some(start) = next else { return Ok(None) };
            let file = match File::open(segment_path(&self.dir, self.output, start)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            if self.holds_back_writer {
                file.lock_shared()?;
            }
            self.segment = Some((start, file));
        }
    }

    /// The start of the segment to read after the present one, or of the first to read.
    fn next_segment(&self) -> io::Result<Option<u64>> {
        let starts = segment_starts(&self.dir, self.output)?.into_iter();
        Ok(match self.segment {
            Some((present, _)) => starts.filter(|&start| start > present).min(),
            None => starts.clone().filter(|&start| start <= self.offset).max().or(starts.min()),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    /// Writes the digits two at a time, into segments of two bytes.
    async fn write(writer: &mut LogWriter, digits: &str) {
        for pair in digits.as_bytes().chunks(2) {
            writer.free_space().await;
            writer.write(pair).unwrap();
        }
    }

    fn read_all(reader: &mut LogReader) -> (Option<u64>, String) {
        let pieces: Vec<_> = std::iter::from_fn(|| reader.read(1).unwrap()).collect();
        (pieces.first().map(|piece| piece.0), pieces.iter().map(|piece| char::from(piece.1[0])).collect())
    }

    #[tokio::test]
    async fn the_newest_output_is_kept_and_a_reader_learns_what_it_missed() {
        let dir = tempfile::tempdir().unwrap();
        let logs = dir.path().join("task");
        let reader = |output, from| LogReader::new(logs.clone(), output, from, false);
        let (mut writer, mut follower) =
            (LogWriter::new(logs.clone(), Output::Stdout, 8, Duration::ZERO), reader(Output::Stdout, 0));
        assert_eq!(read_all(&mut follower), (None, String::new()));

        write(&mut writer, "0123").await;
        assert_eq!(read_all(&mut follower), (Some(0), "0123".into()));
        write(&mut writer, "45678").await;
        assert_eq!(read_all(&mut follower), (Some(4), "45678".into()));
        assert_eq!(read_all(&mut reader(Output::Stdout, 0)), (Some(2), "2345678".into()));
        assert_eq!(read_all(&mut reader(Output::Stdout, 5)), (Some(5), "5678".into()));
        assert_eq!(read_all(&mut reader(Output::Stderr, 0)), (None, String::new()));
        assert_eq!((follower.written().unwrap(), logs.read_dir().unwrap().count()), (9, SEGMENTS));
    }

    #[tokio::test]
    async fn the_writer_waits_for_a_reader_that_must_miss_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = LogWriter::new(dir.path().to_owned(), Output::Stdout, 8, Duration::ZERO);
        let mut reader = LogReader::new(dir.path().to_owned(), Output::Stdout, 0, true);
        write(&mut writer, "01234567").await;
        reader.read(1).unwrap();
        assert!(pin!(writer.free_space()).poll(&mut Context::from_waker(Waker::noop())).is_pending());

        assert_eq!(read_all(&mut reader), (Some(1), "1234567".into()));
        write(&mut writer, "89").await;
        assert_eq!(read_all(&mut reader), (Some(8), "89".into()));
    }
}
