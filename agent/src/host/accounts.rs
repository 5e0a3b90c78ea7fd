//! The Unix accounts that tasks run as. Looking one up blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, ResolveFlags};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tender_protocol::User;
use tender_sys::login_name;
use uzers::os::unix::UserExt;

use super::open_untrusted;

/// The account that a task runs as.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) name: User,
    pub(crate) home: PathBuf,
    /// The credentials to assume, unless the account is this process's own.
    pub(crate) other: Option<Credentials>,
}

/// The ids of a Unix account.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    pub(crate) groups: Vec<Gid>,
}

static OWN_ACCOUNT: LazyLock<Account> = LazyLock::new(|| {
    let home =
        uzers::get_user_by_uid(geteuid().as_raw()).map_or("/".into(), |user| user.home_dir().to_owned());
    Account { name: login_name(), home, other: None }
});

impl Account {
    /// The account for a user's task.
    ///
    /// An agent that is not root runs every task as itself. The master sends it others' tasks only by consent.
    pub(crate) fn of(user: &User) -> Result<Self> {
        if *user == OWN_ACCOUNT.name || !geteuid().is_root() {
            return Ok(OWN_ACCOUNT.clone());
        }
        let entry = uzers::get_user_by_name(user.as_str())
            .with_context(|| format!("the agent's machine has no user {user}"))?;
        // The master knows root only by that name.
        ensure!(
            entry.uid() != 0,
            "on the agent's machine {user} is root, and only operators may run tasks as root"
        );
        let groups = entry.groups().unwrap_or_default();
        let credentials = Credentials {
            uid: Uid::from_raw(entry.uid()),
            gid: Gid::from_raw(entry.primary_group_id()),
            groups: groups.iter().map(|group| Gid::from_raw(group.gid())).collect(),
        };
        Ok(Account { name: user.clone(), home: entry.home_dir().to_owned(), other: Some(credentials) })
    }

    pub(crate) fn uid(&self) -> Uid {
        self.other.as_ref().map_or_else(geteuid, |other| other.uid)
    }

    /// Makes the account the owner of something that this process owns. It follows no link at the end of the path.
    pub(crate) fn give(&self, path: &Path) -> io::Result<()> {
        let Some(owner) = &self.other else { return Ok(()) };
        lchown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))
    }

    /// Opens a file of this machine for reading, if the account could.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        // Through /proc, the user would see what the agent itself has open.
        self.act(|| open_untrusted(CWD, path, ResolveFlags::NO_MAGICLINKS))
    }

    /// Does the work with no more rights than the account has.
    pub(crate) fn act<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Some(credentials) = &self.other else { return work() };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .spawn_scoped(scope, || credentials.assume_for_files().and_then(|()| work()))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

impl Credentials {
    /// Gives this thread these credentials for good. It makes only system calls.
    pub(crate) fn assume(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }

    /// Sets only this thread's effective ids. Were the real user changed too, that user could send the thread signals,
    /// and so kill the process.
    fn assume_for_files(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid, None)?;
        Ok(set_thread_res_uid(None, self.uid, None)?)
    }
}
