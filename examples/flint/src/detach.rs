//! Handing a job to the cluster, which runs the same program with the same arguments.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use tender_sdk::{Amount, Driver, Kind, Resources};

use crate::text::{self, InputFile};
use crate::{Options, codec};

/// In the driver's sandbox.
const LIST: &str = "inputs.list";
/// A driver can have only so many files.
const MOST_FILES: usize = 1000;
/// A job starts over each time, and what has killed it three times will do so again.
const RETRIES: u32 = 3;
const DRIVER_CPUS: Amount = Amount::from_milli(50);

/// Each pattern with its files: their names as the user knows them, and where the copies are.
type List = Vec<(OsString, Vec<(String, PathBuf)>)>;

/// Prints the framework's id.
pub(crate) fn submit(options: &Options) -> Result<()> {
    let arguments = std::env::args_os().skip(1).map(OsString::into_string).collect::<Result<Vec<_>, _>>();
    let mut driver =
        Driver::this_program()
            .args(arguments.map_err(|argument| {
                anyhow!("{argument:?} is not valid UTF-8, so the job cannot be detached")
            })?)
            .resources(Resources::default().with(Kind::Cpus, DRIVER_CPUS).with(Kind::Mem, options.driver_mem))
            .retries(RETRIES)
            .keep_all_output()
            .outstay_drains();
    let (mut list, mut count) = (List::new(), 0);
    for pattern in &options.inputs {
        let mut copies = Vec::new();
        for InputFile { name, path, .. } in text::find(&[pattern.into()]).map_err(anyhow::Error::msg)? {
            let folder = PathBuf::from(format!("inputs/{count}"));
            count += 1;
            ensure!(
                count <= MOST_FILES,
                "a detached job can take along at most {MOST_FILES} files; put them on an agent, and use --on"
            );
            copies.push((name, folder.join(Path::new(&path).file_name().unwrap_or_default())));
            driver = driver.file_in(folder, path);
        }
        list.push((pattern.into(), copies));
    }
    let (driver, access) =
        (driver.content(LIST, codec::encode(&list).map_err(|why| anyhow!("{why}"))?), options.access()?);
    // The program may have a runtime of its own on this thread.
    let submit = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        anyhow::Ok(runtime.block_on(driver.submit(&access, options.framework()))?.id)
    };
    let id = std::thread::scope(|scope| scope.spawn(submit).join())
        .map_err(|_| anyhow!("Flint's thread has panicked"))??;
    Ok(writeln!(io::stdout(), "{id}")?)
}

/// In the driver: the copies of a pattern's files, or else what it names on this machine.
pub(crate) fn find(patterns: &[OsString]) -> Result<Vec<InputFile>, String> {
    let list = std::fs::read(LIST).map_err(|error| format!("cannot read {LIST}: {error}"))?;
    let list: List = codec::decode(&list).map_err(|why| why.to_string())?;
    let files_of = |pattern: &OsStr| match list.iter().find(|(known, _)| known == pattern) {
        Some((_, copies)) => copies.iter().map(|(name, path)| InputFile::copy_of(name, path)).collect(),
        None => text::find(&[pattern.into()]),
    };
    Ok(patterns.iter().map(|pattern| files_of(pattern)).collect::<Result<Vec<_>, _>>()?.concat())
}
