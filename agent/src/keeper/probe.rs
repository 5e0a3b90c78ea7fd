//! One health check of a task.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use tender_protocol::compat::Finding;
use tender_protocol::{Port, Probe, Reason};
use tokio::net::TcpStream;
use tokio::net::unix::pipe::Receiver;

use super::Spawn;
use super::pipe::watch_readable;
use super::process::{Child, reason_for, with_watchdog};
use super::start::start_beside;
use crate::remote;

/// Runs the probes of one check, where the task's own process runs.
pub(super) struct Prober {
    task: Arc<Spawn>,
    /// The name that tells this check's commands from those of the task's other check.
    name: &'static str,
}

impl Prober {
    pub(super) fn new(task: &Spawn, name: &'static str) -> Self {
        Prober { task: Arc::new(Spawn { args: Vec::new(), ..task.clone() }), name }
    }

    /// Runs a health check once, and says why it has failed if it has. Dropping the future ends the check.
    pub(super) async fn probe(&self, probe: &Probe) -> Result<()> {
        match probe {
            Probe::Command(words) => {
                let reason = self.run(words.clone()).await?;
                ensure!(reason == Reason::Exited(0), "its command ended with {reason}");
            }
            Probe::Http(port, path) | Probe::Https(port, path) => {
                let status = self.get(probe, *port, path).await?;
                let has_passed = status.is_success() || status.is_redirection();
                ensure!(has_passed, "port {} answered {status}", self.number(*port)?);
            }
            Probe::Tcp(port) => self.connect(*port).await?,
        }
        Ok(())
    }

    /// Runs a plain check once, and returns what it has found without judging that.
    pub(super) async fn find(&self, probe: &Probe) -> Finding {
        match probe {
            Probe::Command(words) => {
                Finding::ExitCode(self.run(words.clone()).await.ok().map(|end| end.exit_status().into()))
            }
            Probe::Http(port, path) | Probe::Https(port, path) => {
                Finding::HttpStatus(self.get(probe, *port, path).await.ok().map(u16::from))
            }
            Probe::Tcp(port) => Finding::Connected(Some(self.connect(*port).await.is_ok())),
        }
    }

    fn number(&self, port: Port) -> Result<u16> {
        let number = match port {
            Port::Own(index) => self.task.ports.iter().nth(index.into()),
            Port::Number(number) => Some(number),
            _ => None,
        };
        number.context("the task has no such port")
    }

    async fn connect(&self, port: Port) -> Result<()> {
        let port = self.number(port)?;
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.with_context(|| format!("port {port}"))?;
        Ok(())
    }

    async fn get(&self, probe: &Probe, port: Port, path: &str) -> Result<StatusCode> {
        let scheme = if let Probe::Https(..) = probe { "https" } else { "http" };
        let port = self.number(port)?;
        let url = format!("{scheme}://{}:{port}{path}", Ipv4Addr::LOCALHOST);
        remote::status_of(url).await.with_context(|| format!("port {port}"))
    }

    /// Runs a command beside the task's process, and returns how it has ended.
    async fn run(&self, words: Vec<String>) -> Result<Reason> {
        let (task, name) = (self.task.clone(), self.name);
        // A task of its own, so that the start is watched to its end even if the check is dropped.
        let started = tokio::spawn(with_watchdog(move |child_pid| {
            let (child, output) = start_beside(&task, name, &words, child_pid)?;
            let pid_file = task.container.as_ref().map(|container| container.guest_pid_file(name));
            anyhow::Ok((ProbeProcess { child, pid_file }, output))
        }));
        let (mut running, [stdout, stderr]) = started.await??;
        let exit = watch_readable(pidfd_open(running.child.pid, PidfdFlags::empty())?)?;
        tokio::select! {
            exited = exit.readable() => drop(exited?),
            (never, _) = async { tokio::join!(discard(stdout), discard(stderr)) } => never,
        }
        let _ = kill_process_group(running.child.pid, Signal::KILL);
        Ok(reason_for(running.child.wait()?))
    }
}

/// Reads and drops a command's output, and never returns.
async fn discard(output: OwnedFd) {
    if let Ok(mut output) = Receiver::from_owned_fd(output) {
        let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
    }
    std::future::pending::<()>().await;
}

/// A check's command. Dropping it kills it, with what it has started.
struct ProbeProcess {
    child: Child,
    /// Where a container's runtime notes the command's id, which is not in the runtime's group.
    pid_file: Option<PathBuf>,
}

impl Drop for ProbeProcess {
    fn drop(&mut self) {
        let guest = self.pid_file.as_ref().and_then(|file| {
            let text = std::fs::read_to_string(file).ok()?;
            let _ = std::fs::remove_file(file);
            Pid::from_raw(text.trim().parse().ok()?)
        });
        if self.child.is_reaped() {
            return;
        }
        if let Some(guest) = guest {
            let _ = kill_process(guest, Signal::KILL);
        }
        self.child.kill_group();
        let mut child = self.child.clone();
        tokio::task::spawn_blocking(move || child.wait());
    }
}
