//! A sandbox while it is being filled. All of it blocks.
//!
//! The user gets it only once it is complete, so cannot plant a link for the agent to follow. An archive can, so
//! uploaded files come before any, and what comes after is made only where nothing is.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use rustix::fs::{PROC_SUPER_MAGIC, fstatfs};
use rustix::process::{getegid, geteuid};
use tender_protocol::{Mount, RemoteFile, SandboxPath};
use tender_sys::cache::Entry;
use tender_sys::files;
use tokio::runtime::Handle;
use walkdir::WalkDir;

use super::Preparer;
use super::remote::Image;
use crate::core::Launch;
use crate::environment::ACCESS_FILE;
use crate::host::accounts::Account;
use crate::host::container::{self, Container};
use crate::output::results;
use crate::storage::quotas;

/// A sandbox that is being filled. Unless it is kept, what it has made is removed when it is dropped.
pub(super) struct SandboxBuilder {
    pub(super) launch: Launch,
    pub(super) account: Account,
    pub(super) sandbox: PathBuf,
    is_kept: AtomicBool,
    pub(super) preparer: Arc<Preparer>,
}

impl SandboxBuilder {
    pub(super) fn new(launch: Launch, account: Account, preparer: Arc<Preparer>) -> Self {
        let sandbox = preparer.disk.host.layout.sandbox(launch.task);
        SandboxBuilder { launch, account, sandbox, is_kept: false.into(), preparer }
    }

    /// Makes the sandbox, with a driver's access file and the uploaded files, which `cached` has in order. It
    /// also notes the task's results.
    pub(super) fn create(&self, cached: &[Arc<Entry>]) -> io::Result<()> {
        fs::DirBuilder::new().mode(files::PRIVATE).create(&self.sandbox)?;
        results::declare(&self.preparer.disk.host.layout, self.launch.task, &self.launch.process.results)?;
        for (file, source) in self.launch.process.files.iter().zip(cached) {
            let path = self.sandbox.join(file.path.as_str());
            files::make_dir(path.parent().unwrap_or(&self.sandbox), 0o755)?;
            // A copy and not a link, since a task may change its files.
            fs::copy(source.path(), &path)?;
            fs::set_permissions(&path, Permissions::from_mode(file.mode()))?;
        }
        if let Some(token) = self.launch.token.clone() {
            let access = self.preparer.access.clone().with_noted_masters().with_token(token);
            files::write_private(&self.sandbox.join(ACCESS_FILE), access.to_toml().as_bytes())?;
        }
        Ok(())
    }

    /// An empty file to fetch into.
    pub(super) fn place_for(&self, remote: &RemoteFile) -> Result<File> {
        if remote.archive.is_some() && !remote.is_kept {
            return Ok(tempfile::tempfile_in(&self.sandbox)?);
        }
        let path = self.make_folder(Path::new(remote.folder.as_ref().map_or("", SandboxPath::as_str)))?;
        let file =
            File::create_new(path.join(remote.name.as_str())).context("cannot create it in the sandbox")?;
        file.set_permissions(Permissions::from_mode(if remote.executable { 0o755 } else { 0o644 }))?;
        Ok(file)
    }

    /// Makes a directory in the sandbox, with those above it. It follows no link.
    pub(super) fn make_folder(&self, folder: &Path) -> Result<PathBuf> {
        let mut path = self.sandbox.clone();
        for part in folder.components() {
            path.push(part);
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let made = fs::DirBuilder::new().mode(0o755).create(&path);
                made.with_context(|| format!("cannot make the directory {}", folder.display()))?;
            }
        }
        Ok(path)
    }

    /// Opens a file of this machine's, if the task's user could.
    pub(super) fn open_local(&self, path: &Path) -> Result<File> {
        let file = self.account.open(path)?;
        let is_plain = file.metadata()?.is_file() && fstatfs(&file)?.f_type != PROC_SUPER_MAGIC;
        ensure!(is_plain, "it is not a plain file");
        Ok(file)
    }

    /// Mounts the volumes, makes the container if there is an image, and hands the sandbox to its user.
    pub(super) fn finish(&self, image: Option<Image>) -> Result<Option<Container>> {
        for mount in &self.launch.process.mounts {
            self.attach(mount)
                .with_context(|| format!("cannot put the volume {} at {:?}", mount.volume, mount.path))?;
        }
        let container = image.map(|image| image.make_container(self)).transpose()?;
        if self.account.other.is_some() {
            for entry in WalkDir::new(&self.sandbox).contents_first(true) {
                self.account.give(entry?.path()).context("cannot prepare the sandbox")?;
            }
        }
        Ok(container)
    }

    /// Puts a volume into the sandbox.
    ///
    /// A volume's directory is made at its first use, and is its present user's. What is in it keeps its owners.
    fn attach(&self, mount: &Mount) -> io::Result<()> {
        let volume = self.preparer.disk.host.layout.volume(mount.volume);
        files::make_dir(&volume, files::PRIVATE)?;
        let (uid, gid) =
            self.account.other.as_ref().map_or((geteuid(), getegid()), |owner| (owner.uid, owner.gid));
        lchown(&volume, Some(uid.as_raw()), Some(gid.as_raw()))?;
        if self.preparer.disk.host.is_isolated() {
            quotas::measure_volume(self.launch.task, mount.volume, &self.preparer.disk);
        }
        match (mount.is_in_sandbox(), &self.launch.process.image) {
            (true, None) => symlink(&volume, self.sandbox.join(&mount.path)),
            (true, Some(_)) => fs::create_dir(self.sandbox.join(&mount.path)),
            (false, _) => Ok(()),
        }
    }

    /// Marks the sandbox as complete, so that it outlasts the builder.
    pub(super) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }
}

impl Drop for SandboxBuilder {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (*self.is_kept.get_mut(), Handle::try_current()) {
            let (layout, task) = (&self.preparer.disk.host.layout, self.launch.task);
            let (made, bundle) = ([layout.results(task), self.sandbox.clone()], layout.bundle(task));
            // What this misses, the collector finds.
            runtime.spawn_blocking(move || {
                let _ = container::remove_bundle(&bundle);
                for path in made {
                    let _ = files::remove_tree(&path);
                }
            });
        }
    }
}
