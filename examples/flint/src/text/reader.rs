//! Reading and parsing the lines of one partition.

use std::io::{self, BufRead};
use std::ops::Range;

use super::lines::Lines;
use crate::executor::TaskContext;
use crate::files::InputFile;
use crate::wire::Failure;

/// Reads one partition, which may span several files.
pub(super) struct Reader {
    task: TaskContext,
    /// The ranges of files that have yet to be opened.
    rest: std::vec::IntoIter<(InputFile, Range<u64>)>,
    open: Option<(InputFile, Lines<Box<dyn BufRead>>)>,
}

impl Reader {
    /// The files are taken as one run of bytes, of which each partition has an equal part.
    pub(super) fn new(task: TaskContext, files: &[InputFile], partition: usize, partitions: usize) -> Self {
        let total: u64 = files.iter().map(|file| file.size).sum();
        let boundary = |partition: usize| (u128::from(total) * partition as u128 / partitions as u128) as u64;
        let mut rest = boundary(partition)..boundary(partition + 1);
        let mut ranges = Vec::new();
        for file in files {
            if rest.start < rest.end.min(file.size) {
                ranges.push((file.clone(), rest.start..rest.end.min(file.size)));
            }
            rest = rest.start.saturating_sub(file.size)..rest.end.saturating_sub(file.size);
        }
        Reader { task, rest: ranges.into_iter(), open: None }
    }

    /// The record of the next line that has one.
    pub(super) fn next<T>(
        &mut self,
        parse: impl Fn(&str) -> Result<Option<T>, String>,
    ) -> Result<Option<T>, Failure> {
        loop {
            let Some((file, lines)) = &mut self.open else {
                if self.open_next()? {
                    continue;
                }
                return Ok(None);
            };
            let offset = lines.offset();
            let why = match lines.next().map(|line| line.map(str::from_utf8)) {
                Ok(Some(Ok(line))) => match parse(line) {
                    Ok(Some(record)) => return Ok(Some(record)),
                    Ok(None) => continue,
                    Err(why) => why,
                },
                Ok(Some(Err(_))) => "it is not UTF-8 text; unpack or convert the file first".into(),
                Ok(None) => {
                    self.open = None;
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    too_long(self.task.longest_line())
                }
                Err(error) => return Err(about(file, error.into())),
            };
            return Err(malformed(&self.task, file, offset, &why));
        }
    }

    /// Opens the range of the next file, and says whether there was one.
    fn open_next(&mut self) -> Result<bool, Failure> {
        let Some((file, range)) = self.rest.next() else { return Ok(false) };
        let lines = open(&self.task, &file, range).map_err(|failure| about(&file, failure))?;
        self.open = Some((file, lines));
        Ok(true)
    }
}

fn too_long(limit: usize) -> String {
    format!("it is over {limit} bytes, a quarter of an executor's memory; raise --mem")
}

/// The failure for the line at `offset`. Only a failure is worth reading the file from its start, for the line's number.
#[cold]
fn malformed(task: &TaskContext, file: &InputFile, offset: u64, why: &str) -> Failure {
    match open(task, file, 0..offset).and_then(|lines| Ok(lines.count()?)) {
        Ok(before) => Failure::Fatal(format!("{}, line {}: {why}", file.name, before + 1)),
        Err(failure) => about(file, failure),
    }
}

fn open(task: &TaskContext, file: &InputFile, range: Range<u64>) -> Result<Lines<Box<dyn BufRead>>, Failure> {
    Lines::new(range, task.longest_line(), |offset| task.read_file(file, offset))
}

/// Adds the file's name to a failure of IO.
fn about(file: &InputFile, failure: Failure) -> Failure {
    match failure {
        Failure::Retryable(why) => Failure::Retryable(format!("cannot read {}: {why}", file.name)),
        other => other,
    }
}
