//! Jobs and services. Their drivers are the `tender` program, so it is that program that checks and submits them.
//!
//! It runs with the caller's token, in an empty folder and with no environment. What the caller wrote reaches it only
//! as the values of fixed flags or as a file, and neither can name a file of this machine. It reads the flags from its
//! standard input, since any user of the machine can see a command line.

use std::io;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_net::Access;
use tender_protocol::Refusal;
use tender_protocol::messages::request::{Request, Rights};
use tender_sys::{files, program};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::job::Job;
use super::{Body, Routes};
use crate::caller::Caller;
use crate::problem::Problem;

const AT_ONCE: usize = 4;
/// With the wait for a turn, and the time that the program takes to reach most masters.
const PATIENCE: Duration = Duration::from_secs(120);
const SERVICE_FILE: &str = "service.toml";

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(submit_job)).routes(routes!(submit_service))
}

pub(crate) struct Submitter {
    program: PathBuf,
    turns: Semaphore,
}

#[derive(Deserialize, IntoParams)]
struct Placing {
    /// What its driver holds.
    #[param(default = "cpus:0.05;mem:64")]
    driver_resources: Option<String>,
    /// On the agents that may run its driver.
    driver_constraint: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Submitted {
    /// Of its framework.
    id: String,
}

/// Hand a job to the cluster, as `tender run --detach` does
#[utoipa::path(post, path = "/api/v1/jobs", tag = "frameworks", params(Placing), request_body = Job, responses((status = ACCEPTED, body = Submitted)))]
async fn submit_job(
    caller: Caller,
    Query(placing): Query<Placing>,
    Body(job): Body<Job>,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    submit(&caller, "run", placing, job.arguments()?, None).await
}

#[derive(Deserialize, IntoParams)]
struct Retry {
    /// Try the file again although it was rolled back.
    #[serde(default)]
    retry: bool,
}

/// Start a service, or change it to match its file, as `tender service --detach` does
#[utoipa::path(
    post, path = "/api/v1/services", tag = "services", params(Placing, Retry),
    request_body(content = String, content_type = "text/plain", description = "A service file, without `files` and `registry_auth`"),
    responses((status = ACCEPTED, body = Submitted)),
)]
async fn submit_service(
    caller: Caller,
    Query(placing): Query<Placing>,
    Query(Retry { retry }): Query<Retry>,
    file: Bytes,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    let arguments = [SERVICE_FILE].into_iter().chain(retry.then_some("--retry")).map(String::from);
    submit(&caller, "service", placing, arguments.collect(), Some(&file)).await
}

async fn submit(
    caller: &Caller,
    command: &str,
    placing: Placing,
    rest: Vec<String>,
    file: Option<&[u8]>,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    if !matches!(caller.stored.rights, Rights::Operator | Rights::User { .. }) {
        // The leader is to refuse it, and audit that.
        caller.change(Request::Deposit).await?;
    }
    caller.connect().await?;
    let gateway = &caller.gateway;
    let access = gateway
        .template
        .clone()
        .with_masters(vec![gateway.links.own_address().into()])
        .with_token(caller.token.clone());
    let mut arguments = Vec::from([command, "--detach"].map(String::from));
    arguments.extend(placing.driver_resources.map(|it| format!("--driver-resources={it}")));
    arguments.extend(placing.driver_constraint.map(|it| format!("--driver-constraint={it}")));
    arguments.extend(rest);

    let outcome = timeout(PATIENCE, gateway.submitter.run(&access, &arguments, file)).await;
    let late = |_| Refusal::Unavailable("submitting takes too long; it may or may not have been done".into());
    let output = outcome.map_err(late)?.map_err(|error| gateway.submitter.explain(&error))?;
    if !output.status.success() {
        return Err(complaint(&output));
    }
    gateway.snapshots.outdate_after(&Request::Deposit);
    Ok((StatusCode::ACCEPTED, Json(Submitted { id: String::from_utf8_lossy(&output.stdout).trim().into() })))
}

fn complaint(output: &Output) -> Problem {
    let printed = String::from_utf8_lossy(&output.stderr);
    // What follows an empty line is advice for the command line.
    let message =
        printed.split("\n\n").next().unwrap_or_default().trim().trim_start_matches("error: ").to_owned();
    Problem::from(match output.status.code().and_then(|code| u8::try_from(code).ok()) {
        Some(program::FORBIDDEN) => Refusal::Forbidden(message),
        Some(program::UNAVAILABLE) => Refusal::Unavailable(message),
        Some(_) => Refusal::Invalid(message),
        None => Refusal::Unavailable(format!(
            "submitting was cut short ({}); it may or may not have been done",
            output.status
        )),
    })
}

impl Submitter {
    pub(crate) fn new(program: Option<PathBuf>) -> Self {
        let beside = || std::env::current_exe().unwrap_or_default().with_file_name("tender");
        let program = program.unwrap_or_else(beside);
        Submitter {
            program: std::path::absolute(&program).unwrap_or(program),
            turns: Semaphore::new(AT_ONCE),
        }
    }

    async fn run(&self, access: &Access, arguments: &[String], service: Option<&[u8]>) -> io::Result<Output> {
        let _turn = self.turns.acquire().await;
        let folder = tempfile::TempDir::with_prefix("tender-")?;
        let access_file = folder.path().join("access.toml");
        files::write_private(&access_file, access.to_toml().as_bytes())?;
        service.map(|file| files::write_private(&folder.path().join(SERVICE_FILE), file)).transpose()?;
        let mut command = Command::new(&self.program);
        command.arg(program::FOREIGN).current_dir(&folder).kill_on_drop(true);
        command.env_clear().env("HOME", folder.path()).env(Access::VARIABLE, access_file);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            // If the program does not read them, its status says why.
            let _ = input.write_all(&serde_json::to_vec(arguments)?).await;
        }
        child.wait_with_output().await
    }

    fn explain(&self, error: &io::Error) -> Problem {
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("the master cannot run {}: {error}; see its --cli", self.program.display()),
        )
    }
}
