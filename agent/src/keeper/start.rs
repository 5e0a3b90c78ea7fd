//! Starting a task's process. All of it blocks.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tender_sys::files;

use super::Spawn;
use super::process::{Child, ChildPid, ExecSpec};
use super::spares::Spares;
use crate::host::accounts::Account;
use crate::host::container::Container;
use crate::host::{DEFAULT_PATH, SANDBOX_VARIABLE, is_program};

pub(super) struct Started {
    pub(super) child: Child,
    pub(super) output: [OwnedFd; 2],
    pub(super) memory_alarm: Option<OwnedFd>,
}

pub(super) fn start(spawn: &Spawn, spares: &Spares, child_pid: &ChildPid) -> Result<Started> {
    let claim = spawn.claim();
    fs::DirBuilder::new().mode(files::PRIVATE).create(claim).map_err(files::about("cannot create", claim))?;
    let confine = || {
        spares.provide(&spawn.cgroup, &spawn.limits)?;
        io::Result::Ok((spawn.cgroup.doors(spawn.container.is_some())?, spawn.cgroup.memory_alarm()?))
    };
    let (doors, memory_alarm) = confine().context("cannot set up the task's cgroup")?;
    let (child, output) = match &spawn.container {
        Some(container) => {
            let command_line = container.command_line(&spawn.task.to_string());
            start_runtime(
                spawn,
                container,
                (command_line, Some(&container.mount_options)),
                &doors,
                child_pid,
            )?
        }
        None => start_program(spawn, &doors, child_pid)?,
    };
    Ok(Started { child, output, memory_alarm })
}

/// Runs a further program where the task's own is running.
pub(super) fn start_beside(
    task: &Spawn,
    (name, words): (&str, &[String]),
    child_pid: &ChildPid,
) -> Result<(Child, [OwnedFd; 2])> {
    let doors = task.cgroup.doors(task.container.is_some())?;
    if let Some(container) = &task.container {
        let command_line = container.guest_command_line(&task.task.to_string(), name, words);
        return start_runtime(task, container, (command_line, None), &doors, child_pid);
    }
    let (program, args) = words.split_first().context("the command is empty")?;
    let spawn = Spawn {
        program: program.clone(),
        arg0: None,
        args: args.to_vec(),
        is_prepared: true,
        ..task.clone()
    };
    start_program(&spawn, &doors, child_pid)
}

fn start_program(spawn: &Spawn, doors: &[File], child_pid: &ChildPid) -> Result<(Child, [OwnedFd; 2])> {
    let account = Account::of(&spawn.user)?;
    if !spawn.is_prepared {
        account.give(&spawn.sandbox).context("cannot prepare the sandbox")?;
    }
    let (mut path, name) = (find_program(spawn)?, OsStr::new(account.name.as_str()));
    if let Some(dir) = &spawn.dir {
        // The process could not say whether its folder or its program is at fault.
        let entered = account.act(|| spawn.sandbox.join(dir).join(".").metadata());
        entered.with_context(|| format!("cannot start in the folder {dir:?}"))?;
        if spawn.sandbox.join(&path).exists() {
            path = spawn.sandbox.join(path);
        }
    }
    let of_account = [("HOME", account.home.as_os_str()), ("USER", name), ("LOGNAME", name)];
    let recipe = ExecSpec {
        path: c_text(&path)?,
        args: [spawn.arg0.as_ref().unwrap_or(&spawn.program)]
            .into_iter()
            .chain(&spawn.args)
            .map(c_text)
            .collect::<Result<_, _>>()?,
        env: variables(
            of_account
                .into_iter()
                .chain(spawn.env.iter().map(|(name, value)| (name.as_str(), value.as_ref()))),
        )?,
        dir: c_text(&spawn.sandbox)?,
        own_dir: spawn.dir.as_ref().map(c_text).transpose()?,
        doors,
        overlay: None,
        credentials: account.other.as_ref(),
    };
    run(&recipe, child_pid).map_err(|error| explain(&error, spawn, &path))
}

/// The runtime is root, so it gets nothing of the task's environment.
fn start_runtime(
    spawn: &Spawn,
    container: &Container,
    (command_line, overlay): (Vec<PathBuf>, Option<&CStr>),
    doors: &[File],
    child_pid: &ChildPid,
) -> Result<(Child, [OwnedFd; 2])> {
    let recipe = ExecSpec {
        path: c_text(&container.runtime)?,
        args: command_line.iter().map(c_text).collect::<Result<_, _>>()?,
        env: variables(
            [("PATH", DEFAULT_PATH.as_ref()), (SANDBOX_VARIABLE, spawn.sandbox.as_os_str())].into_iter(),
        )?,
        dir: c_text(&container.bundle)?,
        own_dir: None,
        doors,
        overlay,
        credentials: None,
    };
    recipe.spawn(child_pid).with_context(|| {
        format!("cannot mount the image with overlayfs, or run {}", container.runtime.display())
    })
}

fn c_text(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_encoded_bytes())?)
}

/// The last of a name wins.
fn variables<'a>(all: impl Iterator<Item = (&'a str, &'a OsStr)>) -> io::Result<Vec<CString>> {
    all.collect::<BTreeMap<_, _>>()
        .into_iter()
        .map(|(name, value)| c_text([name.as_ref(), value].join(OsStr::new("="))))
        .collect()
}

/// Looks in the sandbox, and then on the task's `PATH`.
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

fn run(recipe: &ExecSpec<'_>, child_pid: &ChildPid) -> io::Result<(Child, [OwnedFd; 2])> {
    // A child that was made while the program was being copied holds it open until that child has started.
    for _ in 0..100 {
        match recipe.spawn(child_pid) {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    recipe.spawn(child_pid)
}
