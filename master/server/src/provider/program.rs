//! Calling the operator's provider. `docs/autoscaling.md` has the contract.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;
use tender_core::ProviderCall;
use tender_protocol::{Name, limits};
use tender_sys::{blocking, files};
use tokio::process::{Child, Command};

/// The version of the contract.
const CONTRACT: &str = "1";

/// The program after `--provider`.
pub(crate) struct Program {
    path: PathBuf,
    agent_access: PathBuf,
}

/// A running call. One that is given up takes with it all that it has started. One that ends does not, as that may
/// be the worker.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Program {
    pub(super) fn find(program: &Path, agent_access: PathBuf) -> Result<Self> {
        let path = which::which(program).ok().with_context(|| {
            format!("--provider {} is neither an executable file nor a program in PATH", program.display())
        })?;
        Ok(Program { path, agent_access: std::path::absolute(agent_access)? })
    }

    /// Runs the program once, and gives the workers that it lists, if that was the call.
    pub(super) async fn call(&self, call: &ProviderCall) -> Result<Vec<Name>> {
        // Pipes would stay open for as long as an agent that the call has left running.
        let (output, errors) = (NamedTempFile::new()?, tempfile::tempfile()?);
        let mut command = Command::new(&self.path);
        command.args(call.words()).process_group(0).stdin(Stdio::null());
        command.stdout(output.reopen()?).stderr(errors.try_clone()?);
        command.env("TENDER_PROVIDER_CONTRACT", CONTRACT).env_remove("NOTIFY_SOCKET");
        if let ProviderCall::Start(worker) = call {
            command
                .env("TENDER_AGENT_ACCESS", &self.agent_access)
                .env("TENDER_AGENT_NAME", worker.name.as_str())
                .env("TENDER_AGENT_RESOURCES", &worker.declaration.resources)
                .env("TENDER_AGENT_ATTRIBUTES", worker.declaration.attributes.to_string());
        }
        let mut child = KillOnDrop(command.spawn().map_err(files::about("cannot run", &self.path))?);
        let status = child.0.wait().await?;
        if !status.success() {
            bail!("{status}{}", stderr_tail(&errors)?);
        }
        if *call != ProviderCall::List {
            return Ok(Vec::new());
        }
        let read = move || {
            let listing = files::read_text(output.path(), limits::WORKER_LIST_BYTES).context("its output")?;
            // What is no name is no worker's.
            Ok(listing.split_whitespace().filter_map(|word| word.parse().ok()).collect())
        };
        blocking(read).await
    }
}

/// The end of what a call wrote to its standard error, on one line and after a colon.
fn stderr_tail(errors: &File) -> Result<String> {
    let mut tail = [0; limits::MESSAGE_BYTES];
    let start = errors.metadata()?.len().saturating_sub(tail.len() as u64);
    let length = errors.read_at(&mut tail, start)?;
    let text = String::from_utf8_lossy(&tail[..length]);
    let words: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    Ok(if words.is_empty() { String::new() } else { format!(": {}", words.join(" ")) })
}
