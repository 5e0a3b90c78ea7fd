//! Text files as a source of records. The driver lists the files and cuts them into ranges of bytes, and `reader`
//! reads one range on an executor.

mod lines;
mod reader;

use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tender_sdk::Name;

use crate::files::{self, InputFile};
use crate::plan::{Dependency, FileHosts};
use crate::wire::Failure;
use crate::{Data, Dataset, Error, Flint, Portable};
use reader::Reader;

/// The smallest partition. A smaller one costs more to schedule and to shuffle than it gains.
const MIN_SPLIT_BYTES: u64 = 1 << 20;
/// The largest partition by default. A larger one keeps its executor from being given back, and is costly to
/// compute again.
const MAX_SPLIT_BYTES: u64 = 64 << 20;

/// Files of UTF-8 text, from [`Flint::text`] or [`Flint::text_on`].
///
/// A line ends with LF, CRLF, CR or the file, and a byte-order mark before it is dropped. Names in a directory that
/// begin with a dot are left out.
#[derive(Clone)]
#[must_use]
pub struct Text {
    flint: Flint,
    files: Arc<Vec<InputFile>>,
    /// The agents that have the files, or `None` if the driver has them.
    hosts: Option<Arc<FileHosts>>,
    partitions: usize,
}

impl Text {
    pub(crate) fn on_driver(flint: &Flint, patterns: Vec<OsString>) -> Result<Self, Error> {
        let find = if flint.backend.env.options.is_detached() { crate::detach::find } else { files::find };
        let files = find(&patterns).map_err(Error)?;
        flint.backend.env.blocks.allow_files(files.iter().map(|file| file.path.clone()));
        Ok(Text::new(flint, files, None))
    }

    /// Lists the files with a job of one task, on one of the agents.
    pub(crate) fn on_agents(
        flint: &Flint,
        agents: Vec<Name>,
        patterns: Vec<OsString>,
    ) -> Result<Self, Error> {
        if agents.is_empty() {
            return Err(Error::new("name at least one agent that has the files"));
        }
        if let Some(relative) = patterns.iter().map(Path::new).find(|path| path.is_relative()) {
            let path = relative.display();
            return Err(Error(format!("a path on an agent must be absolute, and {path} is not")));
        }
        let there = Dependency::Local(Arc::new(FileHosts { agents: agents.clone(), serve_others: false }));
        let listing = flint.dataset(there, 1, &[], patterns, |patterns, _, _| {
            Ok(Box::new(files::find(patterns).map_err(Failure::Fatal)?.into_iter()))
        });
        let files = listing
            .collect()
            .map_err(|error| Error(format!("on {}: {error}", agents.iter().join(" or "))))?;
        Ok(Text::new(flint, files, Some(Arc::new(FileHosts { agents, serve_others: true }))))
    }

    fn new(flint: &Flint, files: Vec<InputFile>, hosts: Option<Arc<FileHosts>>) -> Self {
        Text { flint: flint.clone(), files: Arc::new(files), hosts, partitions: 1 }.split_at(MAX_SPLIT_BYTES)
    }

    /// The size of all the files together.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// Splits the files into so many ranges of equal size, in place of a number that suits their size.
    pub fn partitions(self, partitions: usize) -> Self {
        Text { partitions, ..self }
    }

    /// Splits the files into ranges of at most so many bytes, in place of 64 MiB, for a job that holds much of what it
    /// reads. `--partitions` comes first.
    pub fn split_at(self, bytes: u64) -> Self {
        let options = &self.flint.backend.env.options;
        let suitable = partitions_for(self.bytes(), bytes.max(1), options.parallelism() as u64);
        Text { partitions: options.partitions.unwrap_or(suitable), ..self }
    }

    /// Every line, without its ending.
    pub fn lines(&self) -> Dataset<String> {
        self.parse(|line| Ok::<_, Infallible>(Some(line.to_owned())))
    }

    /// What `parse` makes of each line, where it makes something. Its error fails the job, with the file's name and
    /// the line's number.
    pub fn parse<T: 'static, E: Display>(
        &self,
        parse: impl Fn(&str) -> Result<Option<T>, E> + Portable,
    ) -> Dataset<T> {
        self.parse_with((), move |(), line| parse(line))
    }

    /// Like [`parse`](Text::parse), for a function that needs `with`.
    pub fn parse_with<C: Data, T: 'static, E: Display>(
        &self,
        with: C,
        parse: impl Fn(&C, &str) -> Result<Option<T>, E> + Portable,
    ) -> Dataset<T> {
        let dependency = self.hosts.clone().map_or(Dependency::Narrow, Dependency::Local);
        let captures = (self.files.clone(), self.partitions, with);
        self.flint.dataset(dependency, self.partitions, &[], captures, move |captures, task, part| {
            let (files, partitions, _) = &**captures;
            let mut reader = Reader::new(task.clone(), files, part.partition, *partitions);
            let captures = captures.clone();
            let next = move || reader.next(|line| parse(&captures.2, line).map_err(|why| why.to_string()));
            Ok(Box::new(task.space().guard(next)))
        })
    }
}

/// How many partitions suit an input: whole waves of tasks, so that no executor sits out the last one.
fn partitions_for(bytes: u64, max_each: u64, parallelism: u64) -> usize {
    let in_waves = bytes.div_ceil(max_each).next_multiple_of(parallelism);
    in_waves.min(bytes.div_ceil(MIN_SPLIT_BYTES.min(max_each))).max(1) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_follow_the_size_and_the_cluster() {
        let for_megabytes = |megabytes: u64| partitions_for(megabytes << 20, MAX_SPLIT_BYTES, 4);
        assert_eq!([0, 1, 3, 10, 256, 257].map(for_megabytes), [1, 1, 3, 4, 4, 8]);
        assert_eq!([1, 10, 1000].map(|each| partitions_for(95, each, 4)), [95, 10, 1]);
    }
}
