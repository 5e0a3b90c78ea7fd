//! A sandbox while it is being filled. All of it blocks.
//!
//! The user gets it only once it is complete, so cannot plant a link for the agent to follow. An archive can, so
//! shipped files come before any, and what comes after is made only where nothing is.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2};
use rustix::process::{getegid, geteuid};
use tender_protocol::{Archive, Mount, RemoteFile};
use tender_sys::cache::Entry;
use tender_sys::files;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use crate::accounts::Account;
use crate::agent::Shared;
use crate::container::{self, Container};
use crate::core::Launch;
use crate::environment::ACCESS_FILE;
use crate::images::Pulled;
use crate::unpack::{Purpose, unpack};
use crate::{Isolation, disk};

/// Unless it is kept, what it has made is removed when the last who works on it lets go.
pub(super) struct Site {
    pub(super) launch: Launch,
    account: Account,
    sandbox: PathBuf,
    is_kept: AtomicBool,
    shared: Arc<Shared>,
}

impl Site {
    pub(super) fn new(launch: Launch, account: Account, shared: Arc<Shared>) -> Self {
        Site { sandbox: shared.layout.sandbox(launch.task), launch, account, is_kept: false.into(), shared }
    }

    /// `cached` has the shipped files, in order.
    pub(super) fn create(&self, cached: &[Arc<Entry>]) -> io::Result<()> {
        fs::DirBuilder::new().mode(files::PRIVATE).create(&self.sandbox)?;
        for (file, source) in self.launch.process.files.iter().zip(cached) {
            let path = self.sandbox.join(file.path.as_str());
            files::make_dir(path.parent().unwrap_or(&self.sandbox), 0o755)?;
            // A copy and not a link, since a task may change its files.
            fs::copy(source.path(), &path)?;
            fs::set_permissions(&path, Permissions::from_mode(file.mode()))?;
        }
        if let Some(token) = self.launch.token.clone() {
            let access = self.shared.access.clone().with_noted_masters().with_token(token);
            files::write_private(&self.sandbox.join(ACCESS_FILE), access.to_toml().as_bytes())?;
        }
        Ok(())
    }

    /// An empty file to fetch into.
    pub(super) fn place_for(&self, remote: &RemoteFile) -> Result<File> {
        if remote.archive.is_some() && !remote.is_kept {
            return Ok(tempfile::tempfile_in(&self.sandbox)?);
        }
        let mut path = self.sandbox.clone();
        for part in remote.folder.iter().flat_map(|folder| Path::new(folder.as_str()).components()) {
            path.push(part);
            if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                fs::DirBuilder::new().mode(0o755).create(&path).context("cannot make its folder")?;
            }
        }
        let file =
            File::create_new(path.join(remote.name.as_str())).context("cannot create it in the sandbox")?;
        file.set_permissions(Permissions::from_mode(if remote.executable { 0o755 } else { 0o644 }))?;
        Ok(file)
    }

    /// Opens a file of this machine's, if the task's user could.
    pub(super) fn open_local(&self, path: &Path) -> Result<File> {
        // Through /proc, the user would see what the agent itself has open.
        let (flags, links) = (
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
            ResolveFlags::NO_MAGICLINKS,
        );
        let file = File::from(self.account.act(|| Ok(openat2(CWD, path, flags, Mode::empty(), links)?))?);
        ensure!(
            file.metadata()?.is_file() && fstatfs(&file)?.f_type != PROC_SUPER_MAGIC,
            "it is not a plain file"
        );
        Ok(file)
    }

    pub(super) fn extract(
        &self,
        archive: File,
        format: Archive,
        most_bytes: u64,
        cancel: &CancellationToken,
    ) -> Result<()> {
        unpack(archive, format, (&self.sandbox, Purpose::Sandbox), most_bytes, cancel)
    }

    /// `image` comes with the runtime to run it.
    pub(super) fn finish(&self, image: Option<(PathBuf, Arc<Pulled>)>) -> Result<Option<Container>> {
        for mount in &self.launch.process.mounts {
            self.attach(mount)
                .with_context(|| format!("cannot put the volume {} at {:?}", mount.volume, mount.path))?;
        }
        let container = image.map(|(runtime, image)| self.make_container(runtime, &image)).transpose()?;
        if self.account.other.is_some() {
            for entry in WalkDir::new(&self.sandbox).contents_first(true) {
                self.account.give(entry?.path()).context("cannot prepare the sandbox")?;
            }
        }
        Ok(container)
    }

    /// A volume's folder is made at its first use, and is its present user's. What is in it keeps its owners.
    fn attach(&self, mount: &Mount) -> io::Result<()> {
        let volume = self.shared.layout.volume(mount.volume);
        files::make_dir(&volume, files::PRIVATE)?;
        let (uid, gid) =
            self.account.other.as_ref().map_or((geteuid(), getegid()), |owner| (owner.uid, owner.gid));
        lchown(&volume, Some(uid.as_raw()), Some(gid.as_raw()))?;
        if self.shared.options.isolation != Isolation::None {
            disk::measure_volume(self.launch.task, mount.volume, &self.shared);
        }
        match (mount.is_in_sandbox(), &self.launch.process.image) {
            (true, None) => symlink(&volume, self.sandbox.join(&mount.path)),
            (true, Some(_)) => fs::create_dir(self.sandbox.join(&mount.path)),
            (false, _) => Ok(()),
        }
    }

    fn make_container(&self, runtime: PathBuf, image: &Pulled) -> Result<Container> {
        let (bundle, (cgroups_path, nest)) =
            (self.shared.layout.bundle(self.launch.task), self.shared.cgroups.nest_for(self.launch.task));
        let configuration = container::configuration(
            &self.launch,
            &image.defaults,
            &self.account,
            &cgroups_path,
            &self.shared,
        )?;
        let mount_options =
            container::make_bundle(&bundle, image, &configuration).context("cannot prepare the container")?;
        Ok(Container { runtime, bundle, mount_options, nest })
    }

    pub(super) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (*self.is_kept.get_mut(), Handle::try_current()) {
            let made = [self.sandbox.clone(), self.shared.layout.bundle(self.launch.task)];
            // What this misses, the collector finds.
            runtime.spawn_blocking(move || made.iter().for_each(|dir| _ = files::remove_tree(dir)));
        }
    }
}
