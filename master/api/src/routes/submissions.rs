//! Jobs and services. They are read and submitted by the same code as for `tender run` and `tender service`, with the
//! caller's token. Nothing that the caller writes can name a file of this machine.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tender_framework_base::detach::Detach;
use tender_protocol::Refusal;
use tender_protocol::messages::request::{Request, Rights};
use tender_run::{Handed, Setup};
use tender_sdk::{Access, Constraint, Driver, Error, Resources};
use tender_sys::blocking;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes};
use crate::caller::Caller;
use crate::problem::Problem;

/// How many submissions are made at a time. Each hashes the program that is to drive it.
const MAX_CONCURRENT: usize = 4;
/// How long a submission may take, with the wait for a permit.
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(submit_job)).routes(routes!(submit_service))
}

/// The program that drives submitted jobs and services, and the limit on concurrent submissions.
pub(crate) struct Submitter {
    program: PathBuf,
    /// The program as it was when the master started. One that an upgrade has put in its place may not read the specs
    /// that this build writes.
    pinned: Option<File>,
    permits: Semaphore,
}

#[derive(Deserialize, IntoParams)]
struct DriverOptions {
    /// The resources of the framework's driver.
    #[param(default = "mem:64")]
    driver_resources: Option<String>,
    /// A constraint on the agents that may run the framework's driver.
    driver_constraint: Option<String>,
}

/// The keys of a job.
#[derive(Deserialize)]
struct Job(Map<String, Value>);

impl ToSchema for Job {}

impl PartialSchema for Job {
    fn schema() -> RefOr<Schema> {
        serde_json::from_value(Setup::schema()).expect("that is a schema")
    }
}

/// The receipt for a job or a service.
#[derive(Serialize, ToSchema)]
struct Submitted {
    /// The id of the framework that runs it, or of the schedule.
    id: String,
}

/// Hand a job to the cluster, as `tender run --detach` does
#[utoipa::path(post, path = "/api/v1/jobs", tag = "frameworks", params(DriverOptions), request_body = Job, responses((status = ACCEPTED, body = Submitted)))]
async fn submit_job(
    caller: Caller,
    Query(driver): Query<DriverOptions>,
    Body(job): Body<Job>,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    submit(&caller, |program, access| async move {
        let setup = blocking(|| Setup::from_json(job.0)).await?;
        Ok(match tender_run::submit(setup, &driver.detach()?, program, &access).await? {
            Handed::Job(id) => id.to_string(),
            Handed::Schedule(schedule) => schedule.id.to_string(),
        })
    })
    .await
}

#[derive(Deserialize, IntoParams)]
struct Retry {
    /// Try the file again although it was rolled back.
    #[serde(default)]
    retry: bool,
}

/// Start a service, or change it to match its file, as `tender service --detach` does
#[utoipa::path(
    post, path = "/api/v1/services", tag = "services", params(DriverOptions, Retry),
    request_body(content = String, content_type = "text/plain", description = "A service file, without `files` and `registry_auth`"),
    responses((status = ACCEPTED, body = Submitted)),
)]
async fn submit_service(
    caller: Caller,
    Query(driver): Query<DriverOptions>,
    Query(Retry { retry }): Query<Retry>,
    file: Bytes,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    let parse =
        move || tender_service::parse_self_contained(str::from_utf8(&file).context("the file is not UTF-8")?);
    submit(&caller, |program, access| async move {
        let mut service = blocking(parse).await?;
        if retry {
            service.retry();
        }
        Ok(tender_service::submit(&mut service, &[], &driver.detach()?, program, &access)
            .await?
            .id
            .to_string())
    })
    .await
}

/// Checks the caller's rights, and then runs a submission with the caller's token, which gives an id.
async fn submit<Work: Future<Output = anyhow::Result<String>>>(
    caller: &Caller,
    work: impl FnOnce(Driver, Access) -> Work,
) -> Result<(StatusCode, Json<Submitted>), Problem> {
    if !matches!(caller.stored.rights, Rights::Operator | Rights::User { .. }) {
        // The leader is to refuse it, and audit that.
        caller.change(Request::Submit).await?;
    }
    caller.connect().await?;
    let gateway = &caller.gateway;

    let access = gateway.template.clone().with_masters(vec![gateway.links.own_address.clone()]);
    let submission = async {
        let _permit = gateway.submitter.permits.acquire().await;
        work(gateway.submitter.driver(), access.with_token(caller.token.clone())).await
    };
    let late = |_| Refusal::Unavailable("submitting takes too long; it may or may not have been done".into());
    let id = timeout(SUBMIT_TIMEOUT, submission).await.map_err(late)?.map_err(explain)?;
    gateway.snapshots.outdate_after(&Request::Submit);
    Ok((StatusCode::ACCEPTED, Json(Submitted { id })))
}

/// Chooses the status for a submission that has failed.
fn explain(error: anyhow::Error) -> Problem {
    match error.downcast_ref() {
        Some(Error::Refused(refusal @ (Refusal::Forbidden(_) | Refusal::Unavailable(_)))) => {
            refusal.clone().into()
        }
        Some(Error::Unreachable(why)) => Refusal::Unavailable(why.clone()).into(),
        // The driver's program is the only file.
        Some(Error::File { .. }) => {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the master {error}; see its --cli"))
        }
        _ => Problem::bad_request(format!("{error:#}")),
    }
}

impl DriverOptions {
    fn detach(self) -> anyhow::Result<Detach> {
        let resources = self.driver_resources.map(|text| text.parse::<Resources>()).transpose();
        let constraint = self.driver_constraint.map(|text| text.parse::<Constraint>()).transpose();
        Ok(Detach {
            detach: true,
            driver_resources: resources.context("driver_resources")?,
            driver_constraints: Vec::from_iter(constraint.context("driver_constraint")?),
        })
    }
}

impl Submitter {
    pub(crate) fn new(program: Option<PathBuf>) -> Self {
        let beside = || std::env::current_exe().unwrap_or_default().with_file_name("tender");
        let program = program.unwrap_or_else(beside);
        Submitter { pinned: File::open(&program).ok(), program, permits: Semaphore::new(MAX_CONCURRENT) }
    }

    fn driver(&self) -> Driver {
        let pinned = self.pinned.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into());
        Driver::program_at(pinned.unwrap_or_else(|| self.program.clone()), &self.program)
    }
}
