//! Handing a job to the cluster, which runs the same program with the same arguments.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use tempfile::NamedTempFile;
use tender_sdk::{Driver, Kind, Resources, SandboxPath};

use crate::driver::{TempFileGuard, watch_signals};
use crate::files::{self, InputFile};
use crate::pipe::Pipe;
use crate::{Options, codec};

/// The file in the driver's sandbox that holds the [`List`].
const LIST: &str = "inputs.list";
/// The most input files that go along, since the master limits a driver's files.
const MAX_FILES: usize = 1000;
/// How often a driver is restarted. A job starts over each time, and what has killed it three times will do so
/// again.
const RETRIES: u32 = 3;

/// Each pattern with its files: their names as the user knows them, and where the copies are.
type List = Vec<(OsString, Vec<(String, PathBuf)>)>;

/// Submits this program and its input files to the cluster, and prints the framework's id.
pub(crate) fn submit(options: &Options) -> Result<()> {
    let arguments = std::env::args_os().skip(1).map(OsString::into_string).collect::<Result<Vec<_>, _>>();
    let arguments = arguments
        .map_err(|argument| anyhow!("{argument:?} is not valid UTF-8, so the job cannot be detached"))?;
    let mut driver = Driver::this_program()
        .args(arguments)
        .resources(Resources::default().with(Kind::Mem, options.driver_mem))
        .retries(RETRIES)
        .keep_all_output()
        .outstay_drains();
    driver = options.results.iter().filter_map(|path| in_sandbox(path)).fold(driver, Driver::result);
    let access = options.access()?;
    let mut list = List::new();
    let mut spools = Vec::new();
    let mut count = 0;
    for pattern in files::wanted(&options.inputs) {
        let originals = if let Some(pipe) = Pipe::named(pattern.as_ref()) {
            let (file, guard) = spool(pipe, options).map_err(|error| anyhow!(pipe.explain(&error)))?;
            let original = InputFile::copy_of(&pipe.to_string(), file.path());
            spools.push((file, guard));
            original.map(|original| vec![original])
        } else {
            files::find(std::slice::from_ref(&pattern))
        };
        let mut copies = Vec::new();
        for InputFile { name, path, .. } in originals.map_err(anyhow::Error::msg)? {
            let dir = PathBuf::from(format!("inputs/{count}"));
            count += 1;
            ensure!(
                count <= MAX_FILES,
                "a detached job can upload at most {MAX_FILES} files; put them on an agent, and use --on"
            );
            copies.push((name, dir.join(Path::new(&path).file_name().unwrap_or_default())));
            driver = driver.file_in(dir, path);
        }
        list.push((pattern, copies));
    }
    let driver = driver.content(LIST, codec::encode(&list)?);
    let submit = || crate::block_on(async { Ok(driver.submit(&access, options.framework()).await?.id) });
    let id = std::thread::scope(|scope| scope.spawn(submit).join())
        .map_err(|_| anyhow!("Flint's thread has panicked"))??;
    Ok(writeln!(io::stdout(), "{id}")?)
}

/// Reads a pipe into a temporary file, which needs a name to be shipped.
fn spool(pipe: Pipe<'_>, options: &Options) -> io::Result<(NamedTempFile, TempFileGuard)> {
    if !options.leave_signals {
        watch_signals()?;
    }
    let mut file = NamedTempFile::with_prefix("flint-input-")?;
    let guard = TempFileGuard::new(file.path());
    pipe.copy_to(file.as_file_mut())?;
    Ok((file, guard))
}

/// Where in its sandbox a driver writes when it is given this path, unless that is outside.
fn in_sandbox(path: &Path) -> Option<SandboxPath> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_str()?),
            Component::CurDir => {}
            Component::ParentDir => _ = names.pop()?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    if names.is_empty() { ".".parse().ok() } else { names.join("/").parse().ok() }
}

/// Finds a detached driver's input: the copies of each pattern's files, or else what it names on this machine.
pub(crate) fn find(patterns: &[OsString]) -> Result<Vec<InputFile>, String> {
    let list = std::fs::read(LIST).map_err(|error| format!("cannot read {LIST}: {error}"))?;
    let list: List = codec::decode(&list).map_err(|why| why.to_string())?;
    let files_of = |pattern: &OsString| match list.iter().find(|(known, _)| known == pattern) {
        Some((_, copies)) => copies.iter().map(|(name, path)| InputFile::copy_of(name, path)).collect(),
        None => files::find(std::slice::from_ref(pattern)),
    };
    Ok(patterns.iter().map(files_of).collect::<Result<Vec<_>, _>>()?.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_stays_in_the_sandbox_is_a_result() {
        let result = |path: &str| in_sandbox(Path::new(path)).map(|path| path.as_str().to_owned());
        for (path, expected) in [("out", "out"), ("./a//b.txt", "a/b.txt"), ("a/../b", "b"), ("./", ".")] {
            assert_eq!(result(path).as_deref(), Some(expected));
        }
        assert_eq!(["/tmp/out", "../out", "a/../../out"].map(result), [None, None, None]);
    }
}
