//! Starting a task's process. All of it blocks.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tender_protocol::io::files;

use super::Spawn;
use super::inherit::{enter_cgroup, mount_root, switch_user};
use crate::accounts::Account;
use crate::container::Container;
use crate::environment::{SANDBOX_VARIABLE, is_program};

/// The process leads a group of its own, and writes to pipes. With it comes its cgroup's memory alarm.
pub(super) fn start(spawn: &Spawn) -> Result<(Child, Option<OwnedFd>)> {
    let confine = || {
        io::Result::Ok((
            spawn.cgroup.create(&spawn.limits, spawn.container.is_some())?,
            spawn.cgroup.memory_alarm()?,
        ))
    };
    let (doors, alarm) = confine().context("cannot set up the task's cgroup")?;
    let set_up = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        enter_cgroup(command, doors);
    };
    let child = match &spawn.container {
        Some(container) => start_runtime(spawn, container, set_up)?,
        None => start_program(spawn, set_up)?,
    };
    Ok((child, alarm))
}

fn start_program(spawn: &Spawn, set_up: impl FnOnce(&mut Command)) -> Result<Child> {
    let account = Account::of(&spawn.user)?;
    if !spawn.is_prepared {
        let made = fs::DirBuilder::new().mode(files::PRIVATE).create(&spawn.sandbox);
        made.and_then(|()| account.give(&spawn.sandbox)).context("cannot prepare the sandbox")?;
    }
    let path = find_program(spawn)?;
    let mut command = Command::new(&path);
    set_up(command.arg0(&spawn.program).args(&spawn.args).current_dir(&spawn.sandbox));
    command
        .env_clear()
        .env("HOME", &account.home)
        .envs(["USER", "LOGNAME"].map(|name| (name, account.name.as_str())));
    command.envs(spawn.env.iter().map(|(name, value)| (name, value)));
    if let Some(credentials) = account.other {
        switch_user(&mut command, credentials);
    }
    run(&mut command).map_err(|error| explain(&error, spawn, &path))
}

/// The runtime is root, so it gets nothing of the task's environment.
fn start_runtime(spawn: &Spawn, container: &Container, set_up: impl FnOnce(&mut Command)) -> Result<Child> {
    let mut command = container.command(&spawn.task.to_string());
    set_up(command.env(SANDBOX_VARIABLE, &spawn.sandbox));
    mount_root(&mut command, container.mount_options.clone());
    command.spawn().with_context(|| {
        format!("cannot mount the image with overlayfs, or run {}", container.runtime.display())
    })
}

/// Looks in the sandbox, and then on the task's `PATH`. Leaving the search to the standard library would make
/// it fork, which costs several times as much.
fn find_program(spawn: &Spawn) -> Result<PathBuf> {
    let program = &spawn.program;
    if program.contains('/') {
        return Ok(program.into());
    }
    let search_path = spawn.env.iter().rfind(|(name, _)| name == "PATH").map_or("", |(_, value)| value);

    let shipped = Path::new(".").join(program);
    let on_path =
        search_path.split(':').filter(|dir| !dir.is_empty()).map(|dir| Path::new(dir).join(program));
    let found =
        [shipped.clone()].into_iter().chain(on_path).find(|path| is_program(&spawn.sandbox.join(path)));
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
