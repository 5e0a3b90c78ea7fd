//! The methods that run a job and wait for it.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Dataset;
use crate::driver::TempFileGuard;
use crate::plan::Node;
use crate::storage::Decoder;
use crate::wire::Destination;
use crate::{Data, Error, Flint, Portable};

impl<T: 'static> Dataset<T> {
    /// How many records there are.
    pub fn count(&self) -> Result<u64, Error> {
        self.map_partitions(|records| [records.count() as u64]).run("count", self.partitions())?.sum()
    }

    /// Writes each record as a line of one file on this machine.
    ///
    /// The file appears, or replaces an older one, only when it is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error>
    where
        T: Display,
    {
        let stage = self.map(|record| record.to_string()).gather("save", Destination::Driver);
        write_lines(&self.flint, &stage, path.as_ref()).inspect_err(|_| self.flint.set_outcome(false))
    }
}

impl<T: Data> Dataset<T> {
    /// All the records, partition by partition.
    pub fn collect(&self) -> Result<Vec<T>, Error> {
        self.run("collect", self.partitions())?.collect()
    }

    /// Like [`collect`](Dataset::collect), for more than the driver has memory for: the records wait in its directory
    /// for temporary files.
    pub fn stream(&self) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        self.run("collect", self.partitions())
    }

    /// The first `count` records. It computes few more partitions than hold them.
    pub fn take(&self, count: usize) -> Result<Vec<T>, Error> {
        let mut taken = Vec::new();
        let mut done = 0;
        while taken.len() < count && done < self.partitions() {
            // Each try begins at the start, as the partitions of two jobs need not fit together after a loss.
            done = (4 * done).clamp(1, self.partitions());
            let heads = self.map_partitions_with(count, |&count, records| records.take(count));
            taken = heads.run("take", done)?.take(count).collect::<Result<_, _>>()?;
        }
        Ok(taken)
    }

    /// The records folded into one, in order, or nothing if there are none. `f` must be associative.
    pub fn reduce(&self, f: impl Fn(T, T) -> T + Portable) -> Result<Option<T>, Error> {
        let sums = self.map_partitions(move |records| records.reduce(f)).run("reduce", self.partitions())?;
        itertools::process_results(sums, |sums| sums.reduce(f))
    }

    /// Runs a job for the first `partitions`, and gives their records up to the first error.
    fn run(
        &self,
        name: &'static str,
        partitions: usize,
    ) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        let stage = self.gather(name, Destination::Driver);
        let mut decoder = Decoder::new(self.flint.backend.run_job(&stage, partitions, None)?);
        let records = std::iter::from_fn(move || decoder.read().map_err(Error::new).transpose());
        Ok(itertools::Itertools::take_while_inclusive(records, Result::is_ok))
    }
}

/// Runs a stage whose records are strings, and puts them in the file at `path` once all are there.
fn write_lines(flint: &Flint, stage: &Arc<Node>, path: &Path) -> Result<(), Error> {
    let failure = |error: io::Error| Error(format!("cannot save to {}: {error}", path.display()));
    let (target, permissions) = target_of(path).map_err(failure)?;
    let dir = target.parent().unwrap_or(&target);
    // Better to find out before the job has run.
    tempfile::tempfile_in(dir).map_err(failure)?;

    let mut lines = Decoder::<String, _>::new(flint.backend.run_job(stage, stage.partitions, Some(dir))?);
    let temp = tempfile::Builder::new()
        .prefix(".flint-")
        .permissions(permissions)
        .tempfile_in(dir)
        .map_err(failure)?;
    let _guard = TempFileGuard::new(temp.path());
    let mut out = BufWriter::with_capacity(1 << 20, temp);
    while let Some(line) = lines.read().map_err(Error::new)? {
        writeln!(out, "{line}").map_err(failure)?;
    }
    let temp = out.into_inner().map_err(|error| failure(error.into_error()))?;
    temp.as_file().sync_data().map_err(failure)?;
    temp.persist(&target).map(drop).map_err(|error| failure(error.error))
}

/// The file to replace, which is not a link to it, and the permissions that the new one is to have.
fn target_of(path: &Path) -> io::Result<(PathBuf, Permissions)> {
    match fs::metadata(path) {
        Ok(old) if old.is_file() => Ok((path.canonicalize()?, old.permissions())),
        Ok(_) => Err(io::Error::other("it exists, and is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok((std::path::absolute(path)?, Permissions::from_mode(0o666)))
        }
        Err(error) => Err(error),
    }
}
