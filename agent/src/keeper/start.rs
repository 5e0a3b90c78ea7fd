//! Starting a task's process. All of it blocks.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tender_protocol::messages::attach::Guest;
use tender_sys::files;
use tracing::warn;

use super::Spawn;
use super::cost::Meter;
use super::process::{ChildPid, ExecSpec, Leads, Mounts, Spawned};
use super::spares::Spares;
use crate::host::accounts::Account;
use crate::host::container::{self, Container};
use crate::host::{DEFAULT_PATH, SANDBOX_VARIABLE, is_program, low_ports};

/// A task whose process has started.
pub(super) struct Started {
    pub(super) spawned: Spawned,
    /// The cgroup's memory alarm, if it has one.
    pub(super) memory_alarm: Option<OwnedFd>,
    pub(super) meter: Meter,
}

/// Makes the task's claim and cgroup, and starts its process.
pub(super) fn start(spawn: &Spawn, spares: &Spares, child_pid: &ChildPid) -> Result<Started> {
    let claim = spawn.claim();
    fs::DirBuilder::new().mode(files::PRIVATE).create(claim).map_err(files::about("cannot create", claim))?;
    let confine = || {
        let counters = spares.cgroups.provide(&spawn.cgroup, &spawn.limits)?;
        let entry_files = spawn.cgroup.entry_files(spawn.container.is_some())?;
        io::Result::Ok((counters, entry_files, spawn.cgroup.memory_alarm()?))
    };
    let (counters, entry_files, memory_alarm) = confine().context("cannot set up the task's cgroup")?;
    let spawned = match &spawn.container {
        Some(container) => {
            // The machine may well let anybody listen there, so the task can still succeed.
            if let Err(error) = low_ports::grant(&spawn.ports, &container.nest) {
                warn!("cannot let {} listen on its ports below 1024: {error}", spawn.task);
            }
            start_runtime(spawn, container, None, &entry_files, child_pid)?
        }
        None => {
            let account = Account::of(&spawn.user)?;
            make_dirs(spawn, &account, spares)?;
            start_program(spawn, &account, Leads::Group, &entry_files, child_pid)?
        }
    };
    Ok(Started { spawned, memory_alarm, meter: Meter::new(counters) })
}

/// Runs a further program where the task's own is running.
pub(super) fn start_beside(
    task: &Spawn,
    name: &str,
    guest: &Guest,
    leads: Leads,
    child_pid: &ChildPid,
) -> Result<Spawned> {
    let entry_files = task.cgroup.entry_files(task.container.is_some())?;
    if let Some(container) = &task.container {
        return start_runtime(task, container, Some((name, guest)), &entry_files, child_pid);
    }
    let (program, args) = guest.words.split_first().context("the command is empty")?;
    let (program, args) = (program.clone(), args.to_vec());
    let mut spawn = Spawn { program, arg0: None, args, stdin: guest.stdin, ..task.clone() };
    spawn.env.extend(guest.term.clone().map(|term| ("TERM".into(), term)));
    start_program(&spawn, &Account::of(&task.user)?, leads, &entry_files, child_pid)
}

/// Gives the task's user the sandbox, unless the agent has, and a temporary directory.
fn make_dirs(spawn: &Spawn, account: &Account, spares: &Spares) -> Result<()> {
    if !spawn.is_prepared {
        account.give(&spawn.sandbox).context("cannot prepare the sandbox")?;
    }
    let Some(dir) = &spawn.tmp_dir else { return Ok(()) };
    let made = spares.tmp_dirs.provide(dir, account);
    made.with_context(|| format!("cannot make {} for its TMPDIR; see the agent's --tmp-dir", dir.display()))
}

/// Starts a program that is not in a container, as the task's user.
fn start_program(
    spawn: &Spawn,
    account: &Account,
    leads: Leads,
    entry_files: &[File],
    child_pid: &ChildPid,
) -> Result<Spawned> {
    let path = find_program(spawn, account)?;
    let name = OsStr::new(account.name.as_str());
    let of_account = [("HOME", account.home.as_os_str()), ("USER", name), ("LOGNAME", name)];
    let tmp_dir = spawn.tmp_dir.as_ref().map(|dir| ("TMPDIR", dir.as_os_str()));
    let of_task = spawn.env.iter().map(|(name, value)| (name.as_str(), value.as_ref()));
    let arg0 = spawn.arg0.as_ref().unwrap_or(&spawn.program);
    let spec = ExecSpec {
        path: c_text(&path)?,
        leads,
        args: [arg0].into_iter().chain(&spawn.args).map(c_text).collect::<Result<_, _>>()?,
        env: variables(of_account.into_iter().chain(tmp_dir).chain(of_task))?,
        stdin: spawn.stdin,
        dir: c_text(&spawn.sandbox)?,
        own_dir: spawn.dir.as_ref().map(c_text).transpose()?,
        entry_files,
        mounts: None,
        credentials: account.other.as_ref(),
    };
    run(&spec, child_pid).map_err(|error| explain(&error, spawn, &path))
}

/// Has the runtime start a container, or run a `guest`, given as its name and its command, in one that is running.
///
/// The runtime is root, so it gets nothing of the task's environment.
fn start_runtime(
    spawn: &Spawn,
    container: &Container,
    guest: Option<(&str, &Guest)>,
    entry_files: &[File],
    child_pid: &ChildPid,
) -> Result<Spawned> {
    let name = spawn.task.to_string();
    let (command_line, mounts, stdin) = match guest {
        Some((label, guest)) => (container.prepare_guest(&name, label, guest)?, None, guest.stdin),
        None => (container.command_line(&name), Some(mounts_for(spawn, container)?), spawn.stdin),
    };
    let spec = ExecSpec {
        path: c_text(&container.runtime)?,
        leads: Leads::Group,
        args: command_line.iter().map(c_text).collect::<Result<_, _>>()?,
        env: variables([("PATH", DEFAULT_PATH.as_ref()), (SANDBOX_VARIABLE, spawn.sandbox.as_os_str())])?,
        stdin,
        dir: c_text(&container.bundle)?,
        own_dir: None,
        entry_files,
        mounts,
        credentials: None,
    };
    spec.spawn(child_pid).with_context(|| {
        format!("cannot mount the image with overlayfs, or run {}", container.runtime.display())
    })
}

/// Opens the sources of a container's binds, and makes a point in its bundle for each.
fn mounts_for<'a>(spawn: &Spawn, container: &'a Container) -> Result<Mounts<'a>> {
    let mut binds = Vec::new();
    for (number, source) in container.binds.iter().enumerate() {
        let tree = File::from(source.detach(&Account::of(&spawn.user)?)?);
        let point = container::bind_point(&container.bundle, number);
        if tree.metadata()?.is_dir() { fs::create_dir(&point) } else { fs::write(&point, "") }?;
        binds.push((tree.into(), c_text(point)?));
    }
    Ok(Mounts { overlay: &container.mount_options, binds })
}

fn c_text(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_encoded_bytes())?)
}

/// Formats variables for `exec`. The last of a name wins.
fn variables<'a>(all: impl IntoIterator<Item = (&'a str, &'a OsStr)>) -> io::Result<Vec<CString>> {
    let assignment = |(name, value): (&str, &OsStr)| c_text([name.as_ref(), value].join(OsStr::new("=")));
    BTreeMap::from_iter(all).into_iter().map(assignment).collect()
}

/// Finds the task's program, by a path that holds from the directory in which it starts.
fn find_program(spawn: &Spawn, account: &Account) -> Result<PathBuf> {
    let Some(dir) = &spawn.dir else { return search(spawn, Path::new("")) };
    // The user may see what root does not, as in a home directory on NFS.
    let found = account.act(|| {
        // The process could not say whether its directory or its program is at fault.
        spawn.sandbox.join(dir).join(".").metadata()?;
        Ok(search(spawn, &spawn.sandbox.join(dir)))
    });
    let path = found.with_context(|| format!("cannot start in the directory {dir:?}"))??;
    Ok(Some(spawn.sandbox.join(&path)).filter(|shipped| shipped.exists()).unwrap_or(path))
}

/// Looks for the task's program in the sandbox, and then on the task's `PATH`, whose relative parts begin at `start`.
fn search(spawn: &Spawn, start: &Path) -> Result<PathBuf> {
    let program = &spawn.program;
    if program.contains('/') {
        return Ok(program.into());
    }
    let search_path = spawn.env.iter().rfind(|(name, _)| name == "PATH").map_or("", |(_, value)| value);

    let in_sandbox = Path::new(".").join(program);
    let on_path =
        search_path.split(':').filter(|dir| !dir.is_empty()).map(|dir| start.join(dir).join(program));
    let found =
        [in_sandbox.clone()].into_iter().chain(on_path).find(|path| is_program(&spawn.sandbox.join(path)));
    // Running an uploaded file that is not executable gives the better error.
    found.or_else(|| spawn.sandbox.join(&in_sandbox).is_file().then_some(in_sandbox)).with_context(|| {
        format!("the program {program:?} is neither in the sandbox nor on the task's PATH, {search_path}")
    })
}

/// Adds the likely cause to a failure to start a program.
fn explain(error: &io::Error, spawn: &Spawn, path: &Path) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => "; is it executable?",
        io::ErrorKind::NotFound
            if spawn.sandbox.join(spawn.dir.as_deref().unwrap_or(".")).join(path).exists() =>
        {
            "; the interpreter that it names is missing, or its #! line ends in CRLF"
        }
        io::ErrorKind::NotFound => {
            "; it must be on the agent's machine, or be shipped with the task, as by --file"
        }
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => "; a script needs a #! line",
        _ => "",
    };
    anyhow!("cannot run {:?}: {error}{hint}", spawn.program)
}

/// Spawns a process, and tries again for a moment while its program is open for writing.
fn run(spec: &ExecSpec<'_>, child_pid: &ChildPid) -> io::Result<Spawned> {
    // A child that was made while the program was being copied holds it open until that child has started.
    for _ in 0..100 {
        match spec.spawn(child_pid) {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    spec.spawn(child_pid)
}
