//! One health check of a task.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use tender_protocol::{Finding, Port, Probe, Reason};
use tokio::net::TcpStream;
use tokio::net::unix::pipe::Receiver;

use super::Spawn;
use super::pipe::watch_readable;
use super::process::{Child, reason_for, watchfully};
use super::start::start_beside;
use crate::remote;

/// Has what it needs of the task's order.
pub(super) struct Prober {
    task: Arc<Spawn>,
    /// Tells its commands from those of the task's other check.
    name: &'static str,
}

impl Prober {
    pub(super) fn new(task: &Spawn, name: &'static str) -> Self {
        Prober { task: Arc::new(Spawn { args: Vec::new(), ..task.clone() }), name }
    }

    /// Dropping it ends the check.
    pub(super) async fn probe(&self, probe: &Probe) -> Result<(), String> {
        let judge = async {
            match probe {
                Probe::Command(words) => {
                    let reason = self.run(words.clone()).await?;
                    ensure!(reason == Reason::Exited(0), "its command ended with {reason}");
                }
                Probe::Http(port, path) | Probe::Https(port, path) => {
                    let status = self.get(probe, *port, path).await?;
                    ensure!(
                        status.is_success() || status.is_redirection(),
                        "port {} answered {status}",
                        self.number(*port)?
                    );
                }
                Probe::Tcp(port) => self.connect(*port).await?,
            }
            Ok(())
        };
        judge.await.map_err(|error| format!("{error:#}"))
    }

    /// The same, without a judgement.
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
        TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .await
            .map(drop)
            .with_context(|| format!("port {port}"))
    }

    async fn get(&self, probe: &Probe, port: Port, path: &str) -> Result<StatusCode> {
        let (scheme, port) =
            (if let Probe::Https(..) = probe { "https" } else { "http" }, self.number(port)?);
        let url = format!("{scheme}://{}:{port}{path}", Ipv4Addr::LOCALHOST);
        remote::status_of(url).await.with_context(|| format!("port {port}"))
    }

    async fn run(&self, words: Vec<String>) -> Result<Reason> {
        let (task, name) = (self.task.clone(), self.name);
        // A task of its own, so that the start is watched to its end even if the check is dropped.
        let started = tokio::spawn(watchfully(move |child_pid| {
            let (child, output) = start_beside(&task, (name, &words), child_pid)?;
            let pid_file = task.container.as_ref().map(|container| container.guest_pid_file(name));
            anyhow::Ok((Running { child, pid_file }, output))
        }));
        let (mut running, [stdout, stderr]) = started.await??;
        let exit = watch_readable(pidfd_open(running.child.pid, PidfdFlags::empty())?)?;
        tokio::select! {
            exited = exit.readable() => drop(exited?),
            (never, _) = async { tokio::join!(discard(stdout), discard(stderr)) } => never,
        }
        running.reap()
    }
}

/// Never returns.
async fn discard(output: OwnedFd) {
    if let Ok(mut output) = Receiver::from_owned_fd(output) {
        let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
    }
    std::future::pending::<()>().await;
}

/// A check's command. Dropping it kills it, with what it has started.
struct Running {
    child: Child,
    /// Where a container's runtime notes the command's id, which is not in the runtime's group.
    pid_file: Option<PathBuf>,
}

impl Running {
    /// It must have exited.
    fn reap(&mut self) -> Result<Reason> {
        let _ = kill_process_group(self.child.pid, Signal::KILL);
        Ok(reason_for(self.child.wait()?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let guest = self.pid_file.as_ref().and_then(|file| {
            let text = std::fs::read_to_string(file).ok()?;
            let _ = std::fs::remove_file(file);
            Pid::from_raw(text.trim().parse().ok()?)
        });
        if self.child.is_reaped() {
            return;
        }
        guest.map(|guest| kill_process(guest, Signal::KILL));
        let _ = kill_process_group(self.child.pid, Signal::KILL);
        self.child.kill();
        let mut child = self.child.clone();
        tokio::task::spawn_blocking(move || child.wait());
    }
}
