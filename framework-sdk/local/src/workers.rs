//! The provider of a local cluster: its workers are agents on the cluster's own thread.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tender_agent::{Agent, Options};
use tender_core::ProviderCall;
use tender_net::Access;
use tender_policy::autoscale::Declaration;
use tender_protocol::{Name, codec};
use tender_server::provider::Call;
use tender_sys::{blocking, files};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::warn;

/// In a worker's folder: the format, and its [`Declaration`].
const DECLARATION: &str = "declaration";
const FORMAT: u8 = 1;
/// Each costs this process descriptors and memory.
const MOST_WORKERS: usize = 256;

pub(crate) struct Workers {
    dir: PathBuf,
    access: Access,
    options: Options,
    running: BTreeMap<Name, Running>,
}

struct Running {
    /// Dropping it stops the agent.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Workers {
    /// Those of an earlier run are started again, since they may have volumes.
    pub(crate) fn resume(dir: PathBuf, access: Access, options: Options) -> Result<Self> {
        let folders = if dir.exists() { dir.read_dir()?.collect::<Result<_, _>>()? } else { Vec::new() };
        let mut workers = Workers { dir, access, options, running: BTreeMap::new() };
        for folder in folders.iter().map(std::fs::DirEntry::path).filter(|it| it.join(DECLARATION).exists()) {
            let mut resume = || {
                let stored = std::fs::read(folder.join(DECLARATION))?;
                ensure!(stored.first() == Some(&FORMAT), "a later release has written it");
                let name = folder.file_name().unwrap_or_default().to_string_lossy().parse()?;
                workers.start(&name, &codec::fixed::decode::<(u8, _)>(&stored)?.1)
            };
            resume().with_context(|| format!("cannot start the worker in {}", folder.display()))?;
        }
        Ok(workers)
    }

    pub(crate) async fn serve(mut self, mut calls: mpsc::Receiver<Call>, stop: impl Future<Output = ()>) {
        let serve = async {
            while let Some((order, answer)) = calls.recv().await {
                let _ = answer.send(self.carry_out(order).await.map_err(|error| format!("{error:#}")));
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

    async fn carry_out(&mut self, order: ProviderCall) -> Result<Vec<Name>> {
        match order {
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
                return Ok(self
                    .running
                    .iter()
                    .filter(|(_, it)| !it.task.is_finished())
                    .map(|(name, _)| name.clone())
                    .collect());
            }
        }
        Ok(Vec::new())
    }

    fn start(&mut self, name: &Name, declaration: &Declaration) -> Result<()> {
        ensure!(self.running.len() < MOST_WORKERS, "a local cluster can have at most {MOST_WORKERS} workers");
        let (dir, mut options) = (self.dir.join(name.as_str()), self.options.clone());
        (options.name, options.attributes) = (Some(name.clone()), declaration.attributes.clone());
        options.resources = Some(declaration.resources.clone());
        let agent = Agent::open(&dir, self.access.clone(), options)?;
        files::write_private(&dir.join(DECLARATION), &codec::fixed::encode(&(FORMAT, declaration)))?;
        let (stop, stopped) = oneshot::channel();
        let run = async move {
            // The master marks a worker gone before it has it stopped.
            if let Some(error) = agent.run(stopped).await.err().filter(|error| !tender_agent::is_gone(error))
            {
                warn!("the worker in {} has failed: {error:#}", dir.display());
            }
        };
        self.running.insert(name.clone(), Running { stop, task: tokio::task::spawn_local(run) });
        Ok(())
    }
}
