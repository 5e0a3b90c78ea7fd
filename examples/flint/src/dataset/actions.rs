//! The methods that run a job and wait for it.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Dataset;
use crate::driver::TempFileGuard;
use crate::plan::Destination;
use crate::storage::Decoder;
use crate::{Data, Error, Portable};

impl<T: 'static> Dataset<T> {
    /// How many records there are.
    pub fn count(&self) -> Result<u64, Error> {
        self.map_partitions(|records| [records.count() as u64]).run_all("count", None)?.sum()
    }

    /// Writes each record as a line of one file on this machine.
    ///
    /// The file appears, or replaces an older one, only when it is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error>
    where
        T: Display,
    {
        self.write_lines(path.as_ref()).inspect_err(|_| self.flint.set_outcome(false))
    }

    fn write_lines(&self, path: &Path) -> Result<(), Error>
    where
        T: Display,
    {
        let failure = |error: io::Error| Error(format!("cannot save to {}: {error}", path.display()));
        let (target, permissions) = target_of(path).map_err(failure)?;
        let dir = target.parent().unwrap_or(&target);
        // Better to find out before the job has run.
        tempfile::tempfile_in(dir).map_err(failure)?;

        let lines = self.map(|record| record.to_string()).run_all("save", Some(dir))?;
        let draft = tempfile::Builder::new()
            .prefix(".flint-")
            .permissions(permissions)
            .tempfile_in(dir)
            .map_err(failure)?;
        let (_litter, mut out) = (TempFileGuard::new(draft.path()), BufWriter::with_capacity(1 << 20, draft));
        for line in lines {
            writeln!(out, "{}", line?).map_err(failure)?;
        }
        let draft = out.into_inner().map_err(|error| failure(error.into_error()))?;
        draft.as_file().sync_data().map_err(failure)?;
        draft.persist(&target).map(drop).map_err(|error| failure(error.error))
    }
}

impl<T: Data> Dataset<T> {
    /// All the records, partition by partition.
    pub fn collect(&self) -> Result<Vec<T>, Error> {
        self.run_all("collect", None)?.collect()
    }

    /// Like [`collect`](Dataset::collect), for more than the driver has memory for: the records wait in its folder
    /// for temporary files.
    pub fn stream(&self) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        self.run_all("collect", None)
    }

    /// The first `count` records. It computes few more partitions than hold them.
    pub fn take(&self, count: usize) -> Result<Vec<T>, Error> {
        let (mut taken, mut done) = (Vec::new(), 0);
        while taken.len() < count && done < self.partitions() {
            // Each try begins at the start, as the partitions of two jobs need not fit together after a loss.
            done = (4 * done).clamp(1, self.partitions());
            let heads = self.map_partitions_with(count, |&count, records| records.take(count));
            taken = heads.run("take", 0..done, None)?.take(count).collect::<Result<_, _>>()?;
        }
        Ok(taken)
    }

    /// The records folded into one, in order, or nothing if there are none. `f` must be associative.
    pub fn reduce(&self, f: impl Fn(T, T) -> T + Portable) -> Result<Option<T>, Error> {
        let sums = self.map_partitions(move |records| records.reduce(f)).run_all("reduce", None)?;
        itertools::process_results(sums, |sums| sums.reduce(f))
    }

    fn run_all(
        &self,
        name: &'static str,
        dir: Option<&Path>,
    ) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        self.run(name, 0..self.partitions(), dir)
    }

    fn run(
        &self,
        name: &'static str,
        partitions: Range<usize>,
        dir: Option<&Path>,
    ) -> Result<impl Iterator<Item = Result<T, Error>> + use<T>, Error> {
        let outputs = self.flint.run(self.gather(name, Destination::Driver), partitions, dir)?;
        let chunks = outputs.into_iter().flat_map(|blocks| blocks.chunks(0));
        let mut decoder = Decoder::new(chunks.map(|chunk| Ok(chunk.read()?)));
        let records = std::iter::from_fn(move || decoder.read().map_err(Error::new).transpose());
        Ok(itertools::Itertools::take_while_inclusive(records, Result::is_ok))
    }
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
