//! Getting ready all that a task needs beyond an empty sandbox: its image, files, URLs and volumes.

mod shipped;
mod site;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::Url;
use tender_protocol::{Amount, Guise, RemoteFile, TaskId, limits};
use tender_sys::blocking;
use tokio::task::JoinSet;
use tokio_util::either::Either;

use crate::accounts::Account;
use crate::agent::Shared;
use crate::container::{self, Container};
use crate::core::Launch;
use crate::driver::Input;
use crate::{checkup, images, web};
use site::Site;

/// Those that are under way. Dropping one ends it, and removes what it has made.
#[derive(Default)]
pub(crate) struct Preparations(HashMap<TaskId, JoinSet<()>>);

impl Preparations {
    pub(crate) fn start(&mut self, launch: Launch, shared: Arc<Shared>) {
        let task = launch.task;
        self.0.entry(task).or_default().spawn(async move {
            let outcome = prepare(launch, &shared).await.map_err(|error| format!("{error:#}"));
            if outcome.is_err() {
                checkup::examine(&shared).await;
            }
            shared.inbox.send(Input::Prepared(task, outcome)).await;
        });
    }

    pub(crate) fn end(&mut self, task: TaskId) {
        self.0.remove(&task);
    }
}

async fn prepare(launch: Launch, shared: &Arc<Shared>) -> Result<Option<Container>> {
    let (task, user) = (launch.task, launch.user.clone());
    let account = blocking(move || Account::of(&user)).await?;
    if let Some(Guise::Mesos(briefing)) = launch.process.guise.as_ref().filter(|_| launch.is_executor) {
        shared
            .mesos
            .admit(task, &account, briefing.clone())
            .await
            .context("cannot serve Mesos's executor API")?;
    }
    let mut image = None;
    if let Some(wanted) = &launch.process.image {
        let runtime = container::find_runtime(shared.options.runtime.as_deref())?;
        image = Some((runtime, images::pull(wanted, task.framework, &account, shared).await?));
    }
    let blobs = launch.process.files.iter().map(|file| file.blob).collect();
    let cached = shipped::fetch_all(task, launch.user.clone(), blobs, shared)
        .await
        .context("cannot fetch the task's files")?;

    let site = Arc::new(Site::new(launch, account, shared.clone()));
    let own = site.clone();
    blocking(move || own.create(&cached)).await.context("cannot prepare the sandbox")?;
    for file in &site.launch.process.remote_files {
        fetch(file, &site, shared).await.with_context(|| format!("cannot fetch {file}"))?;
    }
    let own = site.clone();
    let container = blocking(move || own.finish(image)).await?;
    site.keep();
    Ok(container)
}

async fn fetch(remote: &RemoteFile, site: &Arc<Site>, shared: &Shared) -> Result<()> {
    let disk = Some(site.launch.allowance.disk).filter(|&disk| disk > Amount::ZERO);
    let most = disk.map_or(limits::FETCHED_BYTES, |disk| disk.mib_as_bytes().min(limits::FETCHED_BYTES));
    let body = match remote.url.strip_prefix("file://").map(PathBuf::from) {
        Some(path) => {
            let own = site.clone();
            Either::Left(tokio::fs::File::from_std(blocking(move || own.open_local(&path)).await?))
        }
        None => {
            let url = Url::parse(&remote.url).context("its URL is not valid")?;
            Either::Right(web::body(web::send(shared.web.client_for(&url).await?.get(url)).await?)?)
        }
    };
    let (own, remote_file) = (site.clone(), remote.clone());
    let file =
        web::save(body, blocking(move || own.place_for(&remote_file)).await?, most, remote.sha256).await?;
    match (remote.archive, site.clone()) {
        (Some(format), own) => {
            shared
                .unpackers
                .run(&site.launch.user, move |cancel| own.extract(file, format, most, cancel))
                .await
        }
        (None, _) => Ok(()),
    }
}
