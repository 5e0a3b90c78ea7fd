//! Tasks' logs and files, which stream from their agents.

use axum::extract::{Path, Query};
use axum::response::Response;
use serde::Deserialize;
use tender_api::File;
use tender_protocol::messages::files::Depth;
use tender_protocol::messages::request::{Follow, Read, Request, Target};
use tender_protocol::messages::views::{DriverRun, TaskView};
use tender_protocol::{AgentId, Name, Output, SandboxPath, TaskId};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, query};
use crate::log_parts::{self, LogPart, LogReader};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;
use crate::transfers::Transfer;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_log)).routes(routes!(read_file)).routes(routes!(list_files))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("task"))]
struct Owner(
    /// A task's id; or the name or id of a detached framework, for the latest run of its driver. A framework's whole
    /// standard output is that of all its runs.
    #[param(value_type = String)]
    Name,
);

#[derive(Deserialize, IntoParams)]
struct LogQuery {
    #[serde(default)]
    #[param(inline)]
    stream: Stream,
    /// Go on until the task ends.
    #[serde(default)]
    follow: bool,
    /// Start this many bytes before the end.
    tail: Option<u64>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Stream {
    #[default]
    Stdout,
    Stderr,
}

/// Read what is kept of a task's output
#[utoipa::path(get, path = "/api/v1/tasks/{task}/logs", tag = "tasks", params(Owner, LogQuery), responses((status = OK, body = String, content_type = "text/plain")))]
async fn read_log(
    caller: Caller,
    Path(Owner(owner)): Path<Owner>,
    Query(query): Query<LogQuery>,
) -> Result<Response, Problem> {
    let output = match query.stream {
        Stream::Stdout => Output::Stdout,
        Stream::Stderr => Output::Stderr,
    };
    let follow = if query.follow { Follow::Yes } else { Follow::No };
    let target =
        if query.tail.is_some() { Target::Tail(output, follow) } else { Target::Log(output, follow) };
    let Sandbox { task, agent, runs } = locate(&caller, owner).await?;
    let parts = if runs.is_empty() || !matches!(target, Target::Log(Output::Stdout, _)) {
        let read = Read { task, target, from: query.tail.unwrap_or(0) };
        vec![LogPart { agent, read, start: None, limit: u64::MAX }]
    } else {
        log_parts::of_runs(&runs, follow)
    };
    let transfer = Transfer::begin(caller).await?;
    let text = LogReader::open(transfer.link(), parts).await?;
    Ok(transfer.text(text))
}

#[derive(Deserialize, IntoParams)]
struct FileQuery {
    /// The file's path, relative to the sandbox.
    #[param(value_type = String)]
    path: SandboxPath,
}

/// Read a file from a task's sandbox
#[utoipa::path(get, path = "/api/v1/tasks/{task}/file", tag = "tasks", params(Owner, FileQuery), responses((status = OK, content_type = "application/octet-stream")))]
async fn read_file(
    caller: Caller,
    Path(Owner(owner)): Path<Owner>,
    Query(query): Query<FileQuery>,
) -> Result<Response, Problem> {
    let Sandbox { task, agent, .. } = locate(&caller, owner).await?;
    let transfer = Transfer::begin(caller).await?;
    let read = Read { task, target: Target::File(query.path), from: 0 };
    let pieces = transfer.link().read(agent, read).await?;
    Ok(transfer.download(pieces))
}

#[derive(Deserialize, IntoParams)]
struct ListingQuery {
    /// A directory or a file, relative to the sandbox. The default is the sandbox itself.
    #[param(value_type = Option<String>)]
    path: Option<SandboxPath>,
}

/// List a directory of a task's sandbox
#[utoipa::path(get, path = "/api/v1/tasks/{task}/files", tag = "tasks", params(Owner, ListingQuery, Paging), responses((status = OK, body = [File])))]
async fn list_files(
    caller: Caller,
    Path(Owner(owner)): Path<Owner>,
    Query(query): Query<ListingQuery>,
    paging: Paging,
) -> Result<Listing<File>, Problem> {
    let Sandbox { task, agent, .. } = locate(&caller, owner).await?;
    let transfer = Transfer::begin(caller).await?;
    let target = Target::Listing(query.path.unwrap_or_else(SandboxPath::top), Depth::Children);
    let files = transfer.list(transfer.link().read(agent, Read { task, target, from: 0 }).await?).await?;
    Ok(paging.by_position(files)?.map(|file| File::from(&file)))
}

/// Where a task's logs and files are.
struct Sandbox {
    task: TaskId,
    agent: AgentId,
    /// The runs of the driver, if a framework was named.
    runs: Vec<DriverRun>,
}

/// Finds the sandbox of a task, or that of a framework's latest driver.
async fn locate(caller: &Caller, owner: Name) -> Result<Sandbox, Problem> {
    let (wanted, framework) = match owner.as_str().parse::<TaskId>() {
        Ok(id) => match inspect(caller, id).await {
            Ok(task) => {
                return Ok(Sandbox { task: task.sandbox_owner(), agent: task.agent, runs: Vec::new() });
            }
            // A framework remembers its driver's runs even where their own records are gone.
            Err(_) if id.is_driver() => {
                (Some(id), query!(caller, Request::InspectFramework(id.framework) => FrameworkDetail)?)
            }
            Err(problem) => return Err(problem),
        },
        Err(_) => (None, caller.inspect_framework(owner.clone()).await?),
    };
    let run = framework.driver_runs.iter().rfind(|run| wanted.is_none_or(|task| task == run.task));
    let missing = || Problem::not_found(format!("{owner} names no task, and no driver that has run lately"));
    let (task, agent) = run.map(|run| (run.task, run.epoch.agent)).ok_or_else(missing)?;
    Ok(Sandbox { task, agent, runs: if wanted.is_none() { framework.driver_runs } else { Vec::new() } })
}

async fn inspect(caller: &Caller, id: TaskId) -> Result<TaskView, Problem> {
    Ok(query!(caller, Request::Inspect(id) => Task)?.task)
}
