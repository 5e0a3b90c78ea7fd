//! One health check of a task.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use tender_protocol::compat::Finding;
use tender_protocol::messages::attach::Guest;
use tender_protocol::{Port, Probe, Reason, Stdin};
use tokio::net::TcpStream;
use tokio::net::unix::pipe::Receiver;

use super::Spawn;
use super::guest::GuestProcess;
use super::process::Leads;
use crate::remote;

/// Runs the probes of one check, where the task's own process runs.
pub(super) struct Prober {
    task: Arc<Spawn>,
    /// The name that tells this check's commands from those of the task's other check.
    name: &'static str,
}

impl Prober {
    pub(super) fn new(task: Arc<Spawn>, name: &'static str) -> Self {
        Prober { task, name }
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
        let guest = Guest { words, stdin: Stdin::Null, term: None };
        let (process, streams) =
            GuestProcess::start(self.task.clone(), self.name.into(), guest, Leads::Group, ()).await?;
        let [stdout, stderr] = streams.output;
        tokio::select! {
            reason = process.end() => Ok(reason?),
            (never, _) = async { tokio::join!(discard(stdout), discard(stderr)) } => match never {},
        }
    }
}

/// Reads and drops a command's output, and never returns.
async fn discard(output: OwnedFd) -> Infallible {
    if let Ok(mut output) = Receiver::from_owned_fd(output) {
        let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
    }
    std::future::pending().await
}
