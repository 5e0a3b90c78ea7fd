//! Shipping files to the master, from which agents fetch them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tender_protocol::io::{Hasher, Link, LinkError, blocking, lock, transfer};
use tender_protocol::messages::request::{Answer, Reply, Request};
use tender_protocol::{Blob, Refusal, ShippedFile, limits};
use tracing::warn;

use super::connection::Shared;
use crate::Error;

/// The running program, even after its file has been replaced.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// A name, and the files that go by it with their sources.
type Survey = (String, Vec<(PathBuf, ShippedFile)>);

/// Where each blob that was shipped came from.
pub(super) type Shipped = Mutex<BTreeMap<Blob, PathBuf>>;

/// A file or a folder that [`Scheduler::ship`](crate::Scheduler::ship) has made available to tasks.
#[derive(Clone, Debug)]
pub struct Files {
    name: String,
    pub(super) contents: Vec<ShippedFile>,
}

impl Files {
    /// Its name in a sandbox, which is the last part of its path. A shipped program is `./NAME` there.
    pub fn name(&self) -> &str {
        &self.name
    }
}

pub(super) async fn ship(shared: &Shared, path: &Path) -> Result<Files, Error> {
    let root = path.to_owned();
    upload_all(shared, blocking(move || survey(&root)).await?).await
}

pub(super) async fn ship_this_program(shared: &Shared) -> Result<Files, Error> {
    let survey = || {
        let path = std::env::current_exe()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(" (deleted)").unwrap_or(&name).to_owned();
        let file = describe(Path::new(THIS_PROGRAM), Path::new(&name))?;
        Ok((name, vec![(THIS_PROGRAM.into(), file)]))
    };
    upload_all(shared, blocking(survey).await.map_err(|error| failure(Path::new(THIS_PROGRAM), error))?).await
}

async fn upload_all(shared: &Shared, (name, found): Survey) -> Result<Files, Error> {
    for (source, file) in &found {
        let outcome = shared.persist(|link| async move { upload(&link, file.blob, source).await }).await;
        outcome.map_err(|error| match error {
            Error::Refused(refusal @ Refusal::Invalid(_)) => failure(source, io::Error::other(refusal)),
            other => other,
        })?;
        lock(&shared.shipped).insert(file.blob, source.clone());
    }
    Ok(Files { name, contents: found.into_iter().map(|(_, file)| file).collect() })
}

/// The master keeps files for as long as the connection on which they were shipped.
pub(super) async fn ship_again(shared: Arc<Shared>, link: Link) {
    let shipped = lock(&shared.shipped).clone();
    for (blob, source) in shipped {
        if let Err(error) = upload(&link, blob, &source).await {
            warn!("cannot ship {} again: {error}", source.display());
        }
    }
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::File { path: path.to_owned(), cause: Arc::new(cause) }
}

/// Finds and hashes the files at or below `root`, following links.
fn survey(root: &Path) -> Result<Survey, Error> {
    let real_root = root.canonicalize().map_err(|error| failure(root, error))?;
    let name = Path::new(root.file_name().or(real_root.file_name()).unwrap_or_default());
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&real_root).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| failure(root, io::Error::other(error.to_string())))?;
        if !entry.file_type().is_dir() {
            sources.push(entry.into_path());
        }
        if sources.len() > limits::FILES_PER_TASK {
            let why = format!("it holds more than {} files; ship an archive", limits::FILES_PER_TASK);
            return Err(failure(root, io::Error::other(why)));
        }
    }
    let describe = |source: PathBuf| {
        let below_root = source.strip_prefix(&real_root).unwrap_or(&source);
        let path: PathBuf = name.iter().chain(below_root).collect();
        describe(&source, &path).map_err(|error| failure(&source, error)).map(|file| (source.clone(), file))
    };
    Ok((name.to_string_lossy().into_owned(), sources.into_iter().map(describe).collect::<Result<_, _>>()?))
}

fn describe(source: &Path, path_in_sandbox: &Path) -> io::Result<ShippedFile> {
    let path = path_in_sandbox.to_str().ok_or_else(|| io::Error::other("its name is not valid UTF-8"))?;
    let metadata = source.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Blob::check_size(metadata.len()).map_err(io::Error::other)?;
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(transfer::PIECE_BYTES, File::open(source)?), &mut hasher)?;
    let executable = metadata.permissions().mode() & 0o111 != 0;
    Ok(ShippedFile { path: path.parse().map_err(io::Error::other)?, blob: hasher.finish(), executable })
}

async fn upload(link: &Link, blob: Blob, source: &Path) -> Result<(), LinkError> {
    let (reply, mut stream) = link.begin(&Request::Upload(blob)).await?;
    if reply == Reply::Proceed {
        let file =
            tokio::fs::File::open(source).await.map_err(|error| Refusal::Invalid(error.to_string()))?;
        // If the master stops reading, its answer says why.
        let _ = transfer::send(file, 0, &mut stream.send).await;
        let answer: Answer = stream.receive.read().await.map_err(|error| link.explain(error))?;
        answer?;
    }
    Ok(())
}
