//! Getting ready all that a task needs beyond an empty sandbox: its image, files, URLs and volumes.

#[cfg_attr(not(feature = "remote"), path = "remote/absent.rs")]
mod remote;
mod sandbox;
mod shipped;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use tender_net::Access;
use tender_protocol::{ExecutorApi, TaskId};
use tender_sys::blocking;
use tender_sys::cache::Cache;
use tokio::task::JoinSet;

use crate::core::Launch;
use crate::environment::Environment;
use crate::host::accounts::Account;
use crate::host::container::Container;
use crate::input::{CurrentUplink, Input};
use crate::remote::Remote;
use crate::storage::{Disk, checkup};
use sandbox::SandboxBuilder;

/// Where all that goes into a sandbox comes from.
pub(crate) struct Preparer {
    pub(crate) disk: Arc<Disk>,
    pub(crate) environment: Arc<Environment>,
    /// The agent's own, from which drivers' access files are made.
    pub(crate) access: Access,
    pub(crate) uplink: CurrentUplink,
    pub(crate) cache: Arc<Cache>,
    pub(crate) remote: Arc<Remote>,
}

/// The preparations that are under way. Dropping one ends it, and removes what it has made.
#[derive(Default)]
pub(crate) struct Preparations(HashMap<TaskId, JoinSet<()>>);

impl Preparations {
    pub(crate) fn start(&mut self, launch: Launch, preparer: Arc<Preparer>) {
        let task = launch.task;
        self.0.entry(task).or_default().spawn(async move {
            let outcome = prepare(launch, &preparer).await.map_err(|error| format!("{error:#}"));
            if outcome.is_err() {
                checkup::examine(&preparer.disk).await;
            }
            preparer.disk.inbox.send(Input::Prepared(task, outcome)).await;
        });
    }

    pub(crate) fn end(&mut self, task: TaskId) {
        self.0.remove(&task);
    }
}

async fn prepare(launch: Launch, preparer: &Arc<Preparer>) -> Result<Option<Container>> {
    let (task, user) = (launch.task, launch.user.clone());
    let account = blocking(move || Account::of(&user)).await?;
    if let Some(ExecutorApi::Mesos(briefing)) =
        launch.process.executor_api.as_ref().filter(|_| launch.is_executor)
    {
        preparer
            .environment
            .mesos
            .admit(task, &account, briefing.clone())
            .await
            .context("cannot serve Mesos's executor API")?;
    }
    let mut image = None;
    if let Some(wanted) = &launch.process.image {
        image = Some(remote::Image::pull(wanted, task.framework, &account, preparer).await?);
    }
    let blobs = launch.process.files.iter().map(|file| file.blob).collect();
    let cached = shipped::fetch_all(task, launch.user.clone(), blobs, preparer)
        .await
        .context("cannot fetch the task's files")?;

    let site = Arc::new(SandboxBuilder::new(launch, account, preparer.clone()));
    let own = site.clone();
    blocking(move || own.create(&cached)).await.context("cannot prepare the sandbox")?;
    for file in &site.launch.process.remote_files {
        remote::fetch(file, &site).await.with_context(|| format!("cannot fetch {file}"))?;
    }
    let own = site.clone();
    let container = blocking(move || own.finish(image)).await?;
    site.keep();
    Ok(container)
}
