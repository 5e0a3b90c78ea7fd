//! The main process of a task: it runs the program as one rank, and the MPI's own process if the task has one.

use std::fs;
use std::future::pending;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tender_framework_base::{say, shell_status};
use tender_sdk::program::{self, blocking};
use tender_sdk::stop_signal;
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::family::{self, Mpirun};
use super::launcher::{self, Launcher, PROGRAM_VARIABLE};
use super::progress::{Cause, Progress};
use super::stand_in::{CONNECTION_VARIABLE, Door, StandIn};
use super::{HELP, PROGRAM, Plan, coordinator};

/// The status with which a shell says that it cannot find or run a program.
const NOT_FOUND: u8 = 127;
/// How long task 0 waits for the others before it says so.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn sandbox() -> PathBuf {
    std::env::var_os("TENDER_SANDBOX").unwrap_or_default().into()
}

/// Runs the task, and gives the status to exit with. It does not return if the job has failed through another task.
pub(super) async fn run(plan: &Plan, words: &[String]) -> Result<u8> {
    let rank: usize = std::env::var("TENDER_TASK_INDEX")?.parse()?;
    let (door, stop) = (Door::open(plan, rank)?, stop_signal()?);
    let progress = if rank == 0 { Some(coordinator::serve(plan).await?) } else { None };
    let (mut program, mut launcher) = (None, None);
    let ((daemon, on_daemon), (is_up, on_up)) = (oneshot::channel(), oneshot::channel());

    let as_rank = async {
        let _ = daemon.send(coordinator::join(plan, rank).await);
        let stand_in = blocking(|| door.admit()).await?;
        let _ = is_up.send(());
        be_rank(plan, rank, stand_in, words, &mut program).await
    };
    let as_host = async {
        match &progress {
            Some(progress) => host_mpirun(plan, progress, &mut launcher).await,
            None => host_daemon(plan, rank, on_daemon.await.ok().flatten(), on_up, &mut launcher).await,
        }
    };
    let outcome = tokio::select! {
        outcome = async { tokio::try_join!(as_rank, as_host) } => outcome.map(drop),
        signal = stop => {
            launcher::mute();
            // The program has had the same signal, and has the task's grace period to act on it.
            Err(match &mut program {
                Some(program) => Failure::Exit(shell_status(program.wait().await?)),
                None => Failure::Exit(128 + signal),
            })
        }
    };
    if let Some(launcher) = launcher {
        launcher.stop().await;
    }
    Ok(match outcome {
        Ok(()) => 0,
        Err(Failure::Exit(status)) => status,
        Err(Failure::CannotStart(error)) => {
            let _ = program::fail(error, NOT_FOUND);
            NOT_FOUND
        }
    })
}

/// Why a task ends before its job has succeeded.
enum Failure {
    Exit(u8),
    CannotStart(anyhow::Error),
}

impl Failure {
    /// Waits to be killed, unless this is the cause of the job's failure.
    async fn if_cause(self, plan: &Plan, rank: usize) -> Self {
        let status = if let Failure::Exit(status) = self { status } else { NOT_FOUND };
        if coordinator::report_end(plan, rank, status).await { self } else { pending().await }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure::CannotStart(error.into())
    }
}

/// Runs the program in the stand-in's place.
async fn be_rank(
    plan: &Plan,
    rank: usize,
    mut stand_in: StandIn,
    words: &[String],
    program: &mut Option<Child>,
) -> Result<(), Failure> {
    coordinator::report_daemon(plan, rank).await;
    let failure = match start(words, &stand_in, rank) {
        Ok(child) => match shell_status(program.insert(child).wait().await?) {
            // `mpirun` has given the job up already, and its status says why.
            _ if stand_in.is_gone() => pending().await,
            0 => {
                coordinator::report_end(plan, rank, 0).await;
                stand_in.succeed();
                return Ok(());
            }
            status => Failure::Exit(status),
        },
        Err(error) => Failure::CannotStart(error),
    };
    let failure = failure.if_cause(plan, rank).await;
    launcher::mute();
    Err(failure)
}

/// Starts the program with this task's variables, and those that only the stand-in has.
fn start(words: &[String], stand_in: &StandIn, rank: usize) -> Result<Child> {
    let mut command = Command::new(locate(&words[0])?);
    command.arg0(&words[0]).args(&words[1..]);
    let is_new = |(name, _): &&(_, _)| std::env::var_os(name).is_none();
    command.envs(stand_in.variables.iter().filter(is_new).cloned());
    command.env_remove(Plan::VARIABLE).env_remove(PROGRAM_VARIABLE);
    if let Some(connection) = &stand_in.connection {
        command.env(CONNECTION_VARIABLE, connection.as_raw_fd().to_string());
        // Hydra has put the node's made-up name there, and some builds of MPICH would have their peers connect to it.
        let hosts = std::env::var("TENDER_GANG_HOSTS")?;
        command.envs(hosts.split(',').nth(rank).map(|host| ("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", host)));
    }
    command.envs([family::guard(|name| stand_in.variables.iter().any(|(given, _)| given == name))]);
    command.spawn().with_context(|| format!("cannot run {:?}", words[0]))
}

/// Finds a program as the agent would have: in the sandbox first.
fn locate(program: &str) -> Result<PathBuf> {
    let shipped = sandbox().join(program);
    if program.contains('/') {
        return Ok(if shipped.exists() { shipped } else { program.into() });
    }
    let found = which::which(&shipped).or_else(|_| which::which(program)).ok();
    // Running an uploaded file that is not executable gives the better error.
    found.or_else(|| shipped.is_file().then_some(shipped)).with_context(|| {
        let path = std::env::var("PATH").unwrap_or_default();
        format!("the program {program:?} is neither in the sandbox nor on the task's PATH, {path}")
    })
}

/// Runs `mpirun` once every task is there, so that none of its timeouts runs while an agent pulls an image.
async fn host_mpirun(
    plan: &Plan,
    progress: &watch::Sender<Progress>,
    launcher: &mut Option<Launcher>,
) -> Result<(), Failure> {
    let mpirun = Mpirun::find().await?;
    let agent = sandbox().join(PROGRAM).with_file_name("launch");
    fs::write(&agent, format!("#!/bin/sh\nexec \"${PROGRAM_VARIABLE}\" {HELP} launch -- \"$@\"\n"))?;
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o700))?;
    let stand_in = format!("exec \"${PROGRAM_VARIABLE}\" {HELP} stand-in");
    let mut joins = progress.subscribe();
    if timeout(JOIN_PATIENCE, joins.wait_for(|progress| progress.absent().is_none())).await.is_err() {
        let (Plan { host, ports, .. }, rank) = (plan, progress.borrow().absent().unwrap_or_default());
        say(format_args!(
            "still waiting for rank {rank}, which has not started, or cannot reach {host} on UDP ports {ports:?}"
        ));
        joins.wait_for(|progress| progress.absent().is_none()).await?;
    }

    let command = mpirun.command(plan, &agent, &["/bin/sh", "-c", &stand_in]);
    let status = launcher.insert(Launcher::start(command)?).wait().await;
    progress.send_modify(|progress| progress.mpirun_ended(status, Instant::now()));
    match coordinator::settled_cause(progress).await {
        None => Ok(()),
        Some(Cause::Mpirun(status)) => Err(Failure::Exit(status)),
        Some(Cause::Rank(_)) => pending().await,
    }
}

/// Runs a node's daemon to its end, if the task has one. Once that is up, its failure is for `mpirun` to notice.
async fn host_daemon(
    plan: &Plan,
    rank: usize,
    daemon: Option<String>,
    mut on_up: oneshot::Receiver<()>,
    launcher: &mut Option<Launcher>,
) -> Result<(), Failure> {
    let Some(daemon) = daemon else { return Ok(()) };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &daemon]);
    match launcher.insert(Launcher::start(command)?).wait().await {
        _ if on_up.try_recv().is_ok() => Ok(()),
        status => Err(Failure::Exit(status.max(1)).if_cause(plan, rank).await),
    }
}
