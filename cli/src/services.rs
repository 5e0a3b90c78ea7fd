//! `services` and `addresses`, and following an update for `service --wait`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tender_api as json;
use tender_framework_base::say;
use tender_sdk::client::Client;
use tender_sdk::client::views::{FrameworkDetail, FrameworkView};
use tender_sdk::{Error, Name, Receipt, TaskId};
use tender_service::report::{self, Report};
use tender_sys::retry_for;

use crate::detached::{ending, failure};
use crate::print::{Column, Format, age, or_blank};

/// How long a new leader is given to hear from its agents.
const RECOVERY: Duration = Duration::from_secs(10);
/// After so many crashes of a driver that has reported nothing, `--wait` gives up.
const MAX_CRASHES: usize = 3;

/// One service in the table.
struct Row {
    listed: json::Service,
    age: String,
    note: Option<String>,
}

pub(crate) async fn services(client: &Client, format: Format) -> Result<()> {
    let mut services = client.frameworks(false).await?;
    services.retain(|framework| framework.is_service);
    let mut rows = Vec::new();
    for service in &services {
        rows.push(Row {
            listed: service.into(),
            age: age(service.submitted),
            note: whole_note(client, service).await?,
        });
    }
    let columns: &[Column<Row>] = &[
        ("ID", |row| row.listed.id.clone()),
        ("NAME", |row| row.listed.name.clone()),
        ("USER", |row| row.listed.user.clone()),
        ("POOL", |row| row.listed.pool.clone()),
        ("STATUS", |row| row.listed.status.into()),
        ("VERSION", |row| or_blank(row.listed.version.map(|number| format!("v{number}")))),
        ("HEALTHY", |row| {
            or_blank(
                row.listed
                    .healthy
                    .zip(row.listed.count)
                    .map(|(healthy, count)| format!("{healthy} / {count}")),
            )
        }),
        ("AGE", |row| row.age.clone()),
        ("NOTE", |row| or_blank(row.note.as_ref())),
    ];
    format.list(&rows, columns, |row| &row.listed)
}

/// A service's note. A scheduler can publish only a short one, so a reason for waiting is asked of the leader.
async fn whole_note(client: &Client, service: &FrameworkView) -> Result<Option<String>> {
    let note = service.report.get("note");
    let is_waiting = note.is_some_and(|note| note.starts_with(report::WAITING));
    let why = if is_waiting { client.why(service.id).await? } else { None };
    Ok(why.map(|why| format!("{}{why}", report::WAITING)).or(note.map(Into::into)))
}

pub(crate) async fn addresses(client: &Client, name: Name, format: Format) -> Result<()> {
    let framework = client.find_service(name).await?;
    let replicas = retry_for(RECOVERY, Error::is_transient, || client.addresses(framework)).await?;
    let replicas: Vec<_> = replicas.iter().map(json::Address::from).collect();
    let columns: &[Column<json::Address>] = &[
        ("ADDRESS", |replica| replica.address.clone()),
        ("PORTS", |replica| replica.ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")),
        ("TASK", |replica| replica.task.clone()),
        ("NAME", |replica| or_blank(replica.name.as_ref())),
        ("AGENT", |replica| replica.agent.clone()),
    ];
    format.list(&replicas, columns, |replica| replica)
}

/// Prints the progress of a submitted service until it is running, or fails if the update does.
///
/// It gives up once no further replica has become healthy for longer than `timeout` allows. A submission cuts off the
/// driver before it, so a report is always of the latest revision.
pub(crate) async fn await_outcome(client: &mut Client, receipt: Receipt, timeout: Duration) -> Result<()> {
    let Receipt { id, revision, .. } = receipt;
    let mut last_printed = None;
    let mut most_current = None;
    let mut progressed_at = Instant::now();
    let mut crashes = BTreeSet::new();
    let last_earlier_run = ended_runs(&*client.inspect_framework(id).await?).next_back();
    let mut is_decided = |detail: &FrameworkDetail| {
        crashes.extend(ended_runs(detail).filter(|&run| Some(run) > last_earlier_run));
        let report = Report::read(&detail.framework.report);
        if let Some(report) = report.as_ref().filter(|report| Some(report.current) > most_current) {
            most_current = Some(report.current);
            progressed_at = Instant::now();
        }
        let is_overdue = progressed_at.elapsed() > timeout + RECOVERY;
        let Some(report) = report else {
            return is_overdue || ending(detail).is_some() || crashes.len() >= MAX_CRASHES;
        };
        let is_final =
            matches!(report.state.as_str(), report::RUNNING | report::ROLLED_BACK | report::FAILING);
        if !is_final && last_printed.as_ref() != Some(&report) {
            say(last_printed.insert(report));
        }
        is_final || is_overdue
    };
    let detail = client.watch(id, |detail| detail.revision != revision || is_decided(detail)).await?;
    let name = &detail.framework.name;
    ensure!(detail.revision == revision, "another file has been applied to {name} meanwhile");
    match Report::read(&detail.framework.report) {
        Some(report) if report.state == report::RUNNING => say(report),
        Some(Report { note, state, .. }) => bail!("{}; see `tender logs {id}`", note.unwrap_or(state)),
        None if ending(&detail).is_some() => {
            bail!(failure(&detail).map_or("it has ended".into(), |(why, _)| why))
        }
        None => {
            bail!("the driver of {name} does not get going; see `tender why {id}` and `tender logs {id}`")
        }
    }
    Ok(())
}

/// The runs of a framework's driver that have ended, oldest first.
fn ended_runs(detail: &FrameworkDetail) -> impl DoubleEndedIterator<Item = TaskId> {
    detail.driver_runs.iter().filter(|run| run.end.is_some()).map(|run| run.task)
}
