//! Making a task's sandbox and starting its process. All of it blocks.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Gid, Uid, geteuid};
use tender_protocol::User;
use tender_protocol::io::{files, login_name};
use uzers::os::unix::UserExt;
use walkdir::WalkDir;

use super::Spawn;
use super::inherit::{Credentials, switch_user};

#[derive(Clone)]
struct Account {
    name: User,
    home: PathBuf,
    /// Set if it is not the keeper's own.
    other: Option<Credentials>,
}

static OWN_ACCOUNT: LazyLock<Account> = LazyLock::new(|| {
    let home =
        uzers::get_user_by_uid(geteuid().as_raw()).map_or("/".into(), |user| user.home_dir().to_owned());
    Account { name: login_name(), home, other: None }
});

/// The process leads a group of its own, and writes to pipes.
pub(super) fn start(spawn: &Spawn) -> Result<Child> {
    let account = account_for(&spawn.user)?;
    make_sandbox(spawn, account.other.as_ref()).context("cannot prepare the sandbox")?;

    let path = find_program(spawn)?;
    let mut command = Command::new(&path);
    command.arg0(&spawn.program).args(&spawn.args).current_dir(&spawn.sandbox).process_group(0);
    command
        .env_clear()
        .env("HOME", &account.home)
        .envs(["USER", "LOGNAME"].map(|name| (name, account.name.as_str())));
    command.envs(spawn.env.iter().map(|(name, value)| (name, value)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some(credentials) = account.other {
        switch_user(&mut command, credentials);
    }
    run(&mut command).map_err(|error| explain(&error, spawn, &path))
}

/// A keeper that is not root runs every task as itself. The master sends it others' tasks only by consent.
fn account_for(user: &User) -> Result<Account> {
    if *user == OWN_ACCOUNT.name || !geteuid().is_root() {
        return Ok(OWN_ACCOUNT.clone());
    }
    let entry = uzers::get_user_by_name(user.as_str())
        .with_context(|| format!("the agent's machine has no user {user}"))?;
    let groups = entry.groups().unwrap_or_default();
    let credentials = Credentials {
        uid: Uid::from_raw(entry.uid()),
        gid: Gid::from_raw(entry.primary_group_id()),
        groups: groups.iter().map(|group| Gid::from_raw(group.gid())).collect(),
    };
    Ok(Account { name: user.clone(), home: entry.home_dir().to_owned(), other: Some(credentials) })
}

/// The user gets the sandbox only once it is complete, so cannot plant a link for the keeper to follow.
fn make_sandbox(spawn: &Spawn, owner: Option<&Credentials>) -> io::Result<()> {
    fs::DirBuilder::new().mode(files::PRIVATE).create(&spawn.sandbox)?;
    for file in &spawn.files {
        let path = spawn.sandbox.join(file.path.as_str());
        fs::create_dir_all(path.parent().unwrap_or(&spawn.sandbox))?;
        // A copy and not a link, since a task may change its files.
        fs::copy(&file.source, &path)?;
        fs::set_permissions(&path, Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))?;
    }
    if let Some(owner) = owner {
        for entry in WalkDir::new(&spawn.sandbox).contents_first(true) {
            lchown(entry?.path(), Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
        }
    }
    Ok(())
}

/// Looks in the sandbox, and then on the task's `PATH`. Leaving the search to the standard library would make
/// it fork, which costs several times as much.
fn find_program(spawn: &Spawn) -> Result<PathBuf> {
    let program = &spawn.program;
    if program.contains('/') {
        return Ok(program.into());
    }
    let search_path = spawn.env.iter().rfind(|(name, _)| name == "PATH").map_or("", |(_, value)| value);
    let is_program = |path: &PathBuf| {
        spawn
            .sandbox
            .join(path)
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let shipped = Path::new(".").join(program);
    let on_path =
        search_path.split(':').filter(|dir| !dir.is_empty()).map(|dir| Path::new(dir).join(program));
    let found = [shipped.clone()].into_iter().chain(on_path).find(is_program);
    // Running a shipped file that is not executable gives the better error.
    found.or_else(|| spawn.sandbox.join(&shipped).is_file().then_some(shipped)).with_context(|| {
        format!("the program {program:?} is neither in the sandbox nor on the task's PATH, {search_path}")
    })
}

fn explain(error: &io::Error, spawn: &Spawn, path: &Path) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => "; is it executable?",
        io::ErrorKind::NotFound if spawn.sandbox.join(path).exists() => {
            "; the interpreter that it names is missing, or its #! line ends in CRLF"
        }
        io::ErrorKind::NotFound => "; it must be on the agent's machine, or be shipped as a file",
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => "; a script needs a #! line",
        _ => "",
    };
    anyhow!("cannot run {:?}: {error}{hint}", spawn.program)
}

fn run(command: &mut Command) -> io::Result<Child> {
    // A child that was forked while the program was being copied holds it open until that child has started.
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    command.spawn()
}
