//! Reading and parsing the lines of one partition.

use std::io::{self, BufRead};
use std::ops::Range;

use super::files::InputFile;
use super::lines::Lines;
use crate::executor::Task;
use crate::wire::Failure;

pub(super) struct Reader {
    task: Task,
    rest: std::vec::IntoIter<(InputFile, Range<u64>)>,
    open: Option<(InputFile, Lines<Box<dyn BufRead>>)>,
}

impl Reader {
    /// The files are taken as one run of bytes, of which each partition has an equal part.
    pub(super) fn new(task: Task, files: &[InputFile], partition: usize, partitions: usize) -> Self {
        let total: u64 = files.iter().map(|file| file.size).sum();
        let boundary = |partition: usize| (u128::from(total) * partition as u128 / partitions as u128) as u64;
        let (mut start, mut end, mut ranges) = (boundary(partition), boundary(partition + 1), Vec::new());
        for file in files {
            ranges.extend((start < end.min(file.size)).then(|| (file.clone(), start..end.min(file.size))));
            (start, end) = (start.saturating_sub(file.size), end.saturating_sub(file.size));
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
                let Some((file, range)) = self.rest.next() else { return Ok(None) };
                let lines = open(&self.task, &file, range).map_err(|failure| about(&file, failure))?;
                self.open = Some((file, lines));
                continue;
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
                    let longest = self.task.longest_line();
                    format!("it is over {longest} bytes, a quarter of an executor's memory; raise --mem")
                }
                Err(error) => return Err(about(file, error.into())),
            };
            // Only a failure is worth reading the file from its start for.
            let before = open(&self.task, file, 0..offset).and_then(|lines| Ok(lines.count()?));
            let number = before.map_err(|failure| about(file, failure))? + 1;
            return Err(Failure::Fatal(format!("{}, line {number}: {why}", file.name)));
        }
    }
}

fn open(task: &Task, file: &InputFile, range: Range<u64>) -> Result<Lines<Box<dyn BufRead>>, Failure> {
    Lines::new(range, task.longest_line(), |offset| task.read_file(file, offset))
}

fn about(file: &InputFile, failure: Failure) -> Failure {
    match failure {
        Failure::Retryable(why) => Failure::Retryable(format!("cannot read {}: {why}", file.name)),
        other => other,
    }
}
