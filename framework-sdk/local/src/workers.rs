//! The provider of a local cluster: its workers are agents on the cluster's own thread.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tender_agent::Options;
use tender_core::ProviderCall;
use tender_net::Access;
use tender_policy::autoscale::Declaration;
use tender_protocol::{Name, codec};
use tender_server::provider::Call;
use tender_sys::{blocking, files};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::warn;

use crate::ports;

/// The file in a worker's directory that holds the format and the worker's [`Declaration`].
const DECLARATION: &str = "declaration";
const FORMAT: u8 = 1;
/// Each worker costs this process descriptors and memory.
const MAX_WORKERS: usize = 256;

/// The workers that the autoscaler has started, each with a directory under `dir`.
pub(crate) struct Workers {
    dir: PathBuf,
    access: Access,
    options: Options,
    running: BTreeMap<Name, Worker>,
}

/// An agent that runs as a task on this thread.
struct Worker {
    /// Dropping it stops the agent.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Workers {
    /// Starts the workers of an earlier run again, since they may have volumes.
    pub(crate) fn resume(dir: PathBuf, access: Access, options: Options) -> Result<Self> {
        let entries = if dir.exists() { dir.read_dir()?.collect::<Result<_, _>>()? } else { Vec::new() };
        let mut workers = Workers { dir, access, options, running: BTreeMap::new() };
        for dir in entries.iter().map(std::fs::DirEntry::path).filter(|dir| dir.join(DECLARATION).exists()) {
            let mut resume = || {
                let stored = std::fs::read(dir.join(DECLARATION))?;
                ensure!(stored.first() == Some(&FORMAT), "a later release has written it");
                let name = dir.file_name().unwrap_or_default().to_string_lossy().parse()?;
                workers.start(&name, &codec::fixed::decode::<(u8, _)>(&stored)?.1)
            };
            resume().with_context(|| format!("cannot start the worker in {}", dir.display()))?;
        }
        Ok(workers)
    }

    /// Answers the master's calls until `stop`, and then stops every worker.
    pub(crate) async fn serve(mut self, mut calls: mpsc::Receiver<Call>, stop: impl Future<Output = ()>) {
        let serve = async {
            while let Some((call, answer)) = calls.recv().await {
                let _ = answer.send(self.execute(call).await.map_err(|error| format!("{error:#}")));
            }
        };
        tokio::select! {
            () = serve => {}
            () = stop => {}
        }
        let tasks: Vec<_> = self.running.into_values().map(|running| running.task).collect();
        for task in tasks {
            let _ = task.await;
        }
    }

    /// Carries out one call. Only a listing gives any names.
    async fn execute(&mut self, call: ProviderCall) -> Result<Vec<Name>> {
        match call {
            ProviderCall::Start(worker) if self.running.contains_key(&worker.name) => {}
            ProviderCall::Start(worker) => self.start(&worker.name, &worker.declaration)?,
            ProviderCall::Stop(name) => {
                if let Some(running) = self.running.get_mut(&name) {
                    running.stop = oneshot::channel().0;
                    let _ = (&mut running.task).await;
                    self.running.remove(&name);
                }
                let dir = self.dir.join(name.as_str());
                if dir.exists() {
                    blocking(move || files::remove_tree(&dir)).await?;
                }
            }
            ProviderCall::List => {
                let live = self.running.iter().filter(|(_, worker)| !worker.task.is_finished());
                return Ok(live.map(|(name, _)| name.clone()).collect());
            }
        }
        Ok(Vec::new())
    }

    fn start(&mut self, name: &Name, declaration: &Declaration) -> Result<()> {
        ensure!(self.running.len() < MAX_WORKERS, "a local cluster can have at most {MAX_WORKERS} workers");
        let (dir, mut options) = (self.dir.join(name.as_str()), self.options.clone());
        options.name = Some(name.clone());
        options.attributes = declaration.attributes.clone();
        options.resources = Some(declaration.resources.clone());
        let (agent, claim) = ports::open_agent(&dir, self.access.clone(), options)?;
        files::write_private(&dir.join(DECLARATION), &codec::fixed::encode(&(FORMAT, declaration)))?;
        let (stop, stopped) = oneshot::channel();
        let run = async move {
            let _claim = claim;
            // The master marks a worker gone before it has it stopped.
            if let Some(error) = agent.run(stopped).await.err().filter(|error| !tender_agent::is_gone(error))
            {
                warn!("the worker in {} has failed: {error:#}", dir.display());
            }
        };
        self.running.insert(name.clone(), Worker { stop, task: tokio::task::spawn_local(run) });
        Ok(())
    }
}
