//! Uploading files to the master, from which agents fetch them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_net::{Control, Link, LinkError, transfer};
use tender_protocol::crypto::Hasher;
use tender_protocol::messages::request::{Reply, Request, wrong_reply};
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Blob, Refusal, ShippedFile, limits};
use tender_sys::{blocking, lock};
use tracing::warn;

use super::connection::Shared;
use crate::Error;

/// The running program, even after its file has been replaced.
pub(super) const THIS_PROGRAM: &str = "/proc/self/exe";

/// A name, and the files that go by it with their sources.
type Scan = (String, Vec<(Source, ShippedFile)>);

/// Where the content of a file is read from, each time that it is uploaded.
#[derive(Clone)]
pub(super) enum Source {
    File(PathBuf),
    Memory(Bytes),
}

impl Source {
    fn path(&self) -> &Path {
        if let Source::File(path) = self { path } else { Path::new("a file") }
    }

    /// Sends the content. A failure to write is ignored: if the master stops reading, its answer says why.
    async fn send(&self, to: &mut Control) -> Result<(), Refusal> {
        let _ = match self {
            Source::Memory(content) => transfer::send(&content[..], 0, &mut to.send).await,
            Source::File(path) => {
                let file = tokio::fs::File::open(path).await;
                let file = file.map_err(|error| Refusal::Invalid(error.to_string()))?;
                transfer::send(file, 0, &mut to.send).await
            }
        };
        Ok(())
    }
}

/// Where the content of each blob can be read.
pub(super) type Sources = BTreeMap<Blob, Source>;

/// A file or a directory that [`Scheduler::ship`](crate::Scheduler::ship) has made available to tasks.
///
/// It can go in a checkpoint, for a successor to use if the files are [kept](crate::Scheduler::keep). A text format
/// such as JSON keeps who may read each file. After any other, only their owner may. That does not make two unequal.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Files {
    name: String,
    #[serde(with = "super::stored_files")]
    pub(super) contents: Vec<ShippedFile>,
}

impl PartialEq for Files {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other]
            .map(|files| files.contents.iter().map(|file| (&file.path, file.blob, file.executable)));
        self.name == other.name && ours.eq(theirs)
    }
}

impl Files {
    /// The name in a sandbox, which is the last part of the path. A shipped program is `./NAME` there.
    pub fn name(&self) -> &str {
        &self.name
    }
}

pub(super) async fn ship(shared: &Shared, path: &Path) -> Result<Files, Error> {
    let root = path.to_owned();
    upload_all(shared, blocking(move || scan(&root, Path::new(""))).await?).await
}

/// The file name of the running program.
pub(super) fn name_of_this_program() -> Result<String, Error> {
    let path = std::env::current_exe().map_err(|error| failure(Path::new(THIS_PROGRAM), error))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(name.strip_suffix(" (deleted)").unwrap_or(&name).to_owned())
}

pub(super) async fn ship_this_program(shared: &Shared, name: String) -> Result<Files, Error> {
    let scan = || describe(Path::new(THIS_PROGRAM), Path::new(&name)).map(|file| (name, vec![file]));
    upload_all(shared, blocking(scan).await?).await
}

async fn upload_all(shared: &Shared, (name, found): Scan) -> Result<Files, Error> {
    for (source, file) in &found {
        let outcome = shared.with_retries(|link| async move { upload(&link, file.blob, source).await }).await;
        outcome.map_err(|error| match error {
            Error::Refused(refusal @ Refusal::Invalid(_)) => {
                failure(source.path(), io::Error::other(refusal))
            }
            other => other,
        })?;
        lock(&shared.uploaded).insert(file.blob, source.clone());
    }
    Ok(Files { name, contents: found.into_iter().map(|(_, file)| file).collect() })
}

/// Uploads every file on a new connection, since the master keeps files only as long as the one that they came on.
pub(super) async fn upload_again(shared: Arc<Shared>, link: Link) {
    let sources = lock(&shared.uploaded).clone();
    for (blob, source) in sources {
        if let Err(error) = upload(&link, blob, &source).await {
            warn!("cannot ship {} again: {error}", source.path().display());
        }
    }
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::File { path: path.to_owned(), cause: Arc::new(cause) }
}

/// Finds and hashes the files at or below `root`, following links. They go in `dir` of a sandbox.
pub(super) fn scan(root: &Path, dir: &Path) -> Result<Scan, Error> {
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
        let path: PathBuf = dir.iter().chain(name).chain(below_root).collect();
        describe(&source, &path)
    };
    Ok((name.to_string_lossy().into_owned(), sources.into_iter().map(describe).collect::<Result<_, _>>()?))
}

/// Hashes one file, and pairs it with where its content is to be read from.
pub(super) fn describe(source: &Path, path_in_sandbox: &Path) -> Result<(Source, ShippedFile), Error> {
    let file = hash_file(source, path_in_sandbox).map_err(|error| failure(source, error))?;
    Ok((Source::File(source.into()), file))
}

fn hash_file(source: &Path, path_in_sandbox: &Path) -> io::Result<ShippedFile> {
    let path = path_in_sandbox.to_str().ok_or_else(|| io::Error::other("its name is not valid UTF-8"))?;
    let metadata = source.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Blob::check_size(metadata.len()).map_err(io::Error::other)?;
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(transfer::PIECE_BYTES, File::open(source)?), &mut hasher)?;
    let path = path.parse().map_err(io::Error::other)?;
    Ok(ShippedFile::new(path, hasher.finish(), metadata.permissions().mode()))
}

/// Uploads one file, unless the master has it already.
async fn upload(link: &Link, blob: Blob, source: &Source) -> Result<(), LinkError> {
    let (reply, mut stream) = link.begin(&Request::Upload(blob)).await?;
    if reply == Reply::Proceed {
        source.send(&mut stream).await?;
        link.next_reply(&mut stream).await?;
    }
    Ok(())
}

/// Sends a submission and the files that the leader lacks, and waits until it is stored.
pub(super) async fn submit(
    link: &Link,
    submission: &Submission,
    sources: &Sources,
) -> Result<Reply, LinkError> {
    let (_, mut stream) = link.begin(&Request::Submit).await?;
    stream.send.write(submission).await.map_err(|error| link.explain(error))?;
    let Reply::Missing(missing) = link.next_reply(&mut stream).await? else {
        return Err(wrong_reply());
    };
    for blob in missing {
        let Some(source) = sources.get(&blob) else {
            let why = format!("the master lacks the file {}, which was not shipped from here", blob.digest);
            return Err(Refusal::NotFound(why).into());
        };
        source.send(&mut stream).await?;
    }
    link.next_reply(&mut stream).await
}
