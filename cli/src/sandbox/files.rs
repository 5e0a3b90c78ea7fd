//! `ls` and `get`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use futures_util::{StreamExt, stream};
use tender_api as json;
use tender_framework_base::say;
use tender_run::collector;
use tender_sdk::client::views::TaskView;
use tender_sdk::client::{Client, TaskFilter};
use tender_sdk::{FrameworkId, Name, SandboxPath, TaskId, TaskState};
use tokio::io::{AsyncWriteExt, stdout};

use super::sandbox_of;
use crate::print::{Column, Format, or_blank};

/// The arguments of `tender ls`.
#[derive(Args)]
pub(crate) struct List {
    /// A task's id. A detached framework's name or id means the task that runs its driver
    #[arg(value_name = "TASK")]
    target: Name,
    /// The directory to list, relative to the sandbox
    #[arg(default_value = ".")]
    path: SandboxPath,
    #[command(flatten)]
    format: Format,
}

/// The arguments of `tender get`.
#[derive(Args)]
pub(crate) struct Get {
    /// A task's id, or a framework's name or id
    #[arg(value_name = "FRAMEWORK-OR-TASK")]
    target: Name,
    /// The file, or with --into also a directory, relative to the sandbox
    path: SandboxPath,
    /// Copy the file or directory to DIR/PATH, or from each task of a job to DIR/INDEX/PATH
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

pub(crate) async fn list(client: &Client, List { target, path, format }: List) -> Result<()> {
    let files = sandbox_of(client, target).await?.list(path).await?;
    let columns: &[Column<json::File>] = &[
        ("KIND", |file| file.kind.into()),
        ("MODE", |file| file.mode.clone()),
        ("SIZE", |file| or_blank(file.bytes.map(ByteSize))),
        ("MODIFIED", |file| or_blank(file.modified.as_ref())),
        ("PATH", |file| file.path.clone()),
    ];
    format.list(&Vec::from_iter(files.iter().map(json::File::from)), columns, |file| file)
}

pub(crate) async fn get(client: &Client, Get { target, path, into }: Get) -> Result<()> {
    let Some(into) = into else {
        let (mut file, mut to) = (sandbox_of(client, target).await?.file(path), stdout());
        while let Some(bytes) = file.next().await? {
            to.write_all(&bytes).await?;
        }
        return Ok(to.flush().await?);
    };
    if target.as_str().parse::<TaskId>().is_err() {
        let tasks = last_attempts(client, client.find_framework(target.clone()).await?).await?;
        if !tasks.is_empty() {
            return copy_from_each(client, tasks, &path, &into).await;
        }
    }
    let outcome = collector::copy(&sandbox_of(client, target).await?, &[path], &into, true).await;
    ensure!(!outcome.is_incomplete, "{}", crate::print::plain(&outcome.notes.join("; ")));
    for note in outcome.notes {
        say(note);
    }
    Ok(())
}

/// The last task that has run for each of a job's indexes. A framework of another kind has none.
async fn last_attempts(client: &Client, job: FrameworkId) -> Result<BTreeMap<u64, TaskView>> {
    let filter = TaskFilter { ended_too: true, framework: Some(job), ..TaskFilter::default() };
    let has_run = |task: &TaskView| collector::has_run(task.state, task.reason.as_ref());
    let indexed = |task: TaskView| Some((tender_run::index_of(task.name.as_ref()?.as_str())?, task));
    // The listing is by rising ids, so a later attempt replaces an earlier one.
    Ok(client.tasks(&filter).await?.into_iter().filter(has_run).filter_map(indexed).collect())
}

/// Copies a path from each task. As for `--collect`, only those that have succeeded must have it.
async fn copy_from_each(
    client: &Client,
    tasks: BTreeMap<u64, TaskView>,
    path: &SandboxPath,
    into: &Path,
) -> Result<()> {
    let live = tasks.values().filter(|task| !task.state.is_terminal()).count();
    let copy = async |(index, task): (u64, TaskView)| {
        let (sandbox, dir) = (client.sandbox(task.id, task.agent), into.join(index.to_string()));
        collector::copy(&sandbox, std::slice::from_ref(path), &dir, task.state == TaskState::Finished).await
    };
    let mut outcomes = stream::iter(tasks).map(copy).buffer_unordered(collector::CONCURRENT_TASKS);
    let (mut incomplete, mut has_found_any) = (0, false);
    while let Some(outcome) = outcomes.next().await {
        for note in outcome.notes {
            say(note);
        }
        incomplete += u64::from(outcome.is_incomplete);
        has_found_any |= outcome.has_found_any;
    }
    if live > 0 {
        say(format_args!("{live} of the job's tasks are still running, so their files may be unfinished"));
    }
    ensure!(has_found_any, "{:?} could not be copied from any of the job's tasks", path.as_str());
    ensure!(incomplete == 0, "the files of {incomplete} tasks could not all be copied");
    Ok(())
}
