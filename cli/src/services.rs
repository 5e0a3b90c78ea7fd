//! `services`, `addresses` and `service --wait`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tender_api as json;
use tender_sdk::client::Client;
use tender_sdk::client::views::{FrameworkDetail, FrameworkView};
use tender_sdk::{Name, Receipt};
use tender_service::report::{self, Report};
use tender_service::say;
use tender_sys::Backoff;

use crate::print::{self, age, or_blank};
use crate::wait::{ending, verdict};

/// How long a new leader is given to hear from its agents.
const RECOVERY: Duration = Duration::from_secs(10);
/// Of a driver that is waited for.
const MOST_CRASHES: usize = 3;

pub(crate) async fn services(client: &Client, as_json: bool) -> Result<()> {
    let frameworks = client.frameworks(false).await?;
    let services = frameworks.iter().filter(|it| it.is_service);
    if as_json {
        return Ok(print::json_rows(services.map(json::Service::from))?);
    }
    let row = |framework: &FrameworkView| {
        let it = json::Service::from(framework);
        [
            it.id,
            it.name,
            it.user,
            it.pool,
            it.state,
            or_blank(it.version.map(|version| format!("v{version}"))),
            or_blank(it.healthy.zip(it.count).map(|(healthy, count)| format!("{healthy} / {count}"))),
            age(framework.submitted),
            or_blank(it.note),
        ]
    };
    Ok(print::table(
        ["ID", "NAME", "USER", "POOL", "STATE", "VERSION", "HEALTHY", "AGE", "NOTE"],
        services.map(row),
    )?)
}

pub(crate) async fn addresses(client: &Client, name: Name, as_json: bool) -> Result<()> {
    let (framework, start, mut backoff) =
        (client.find_service(name).await?, Instant::now(), Backoff::default());
    let copies = loop {
        match client.addresses(framework).await {
            Err(error) if error.is_transient() && start.elapsed() < RECOVERY => backoff.wait().await,
            outcome => break outcome?,
        }
    };
    let copies = copies.iter().map(json::Address::from);
    if as_json {
        return Ok(print::json_rows(copies)?);
    }
    let row = |copy: json::Address| {
        let ports: Vec<_> = copy.ports.iter().map(u16::to_string).collect();
        [copy.address, ports.join(","), copy.task, or_blank(copy.name), copy.agent]
    };
    Ok(print::table(["ADDRESS", "PORTS", "TASK", "NAME", "AGENT"], copies.map(row))?)
}

/// A submission cuts off the driver before it, so a report is of the latest revision.
/// It gives up once no further copy has become healthy for longer than an update may take for that.
pub(crate) async fn await_outcome(
    client: &mut Client,
    Receipt { id, revision, .. }: Receipt,
    timeout: Duration,
) -> Result<()> {
    let (mut last, mut crashes, mut progress) = (None, BTreeSet::new(), (None, Instant::now()));
    let earlier = client
        .inspect_framework(id)
        .await?
        .driver_runs
        .iter()
        .rfind(|run| run.end.is_some())
        .map(|run| run.task);
    let mut is_decided = |detail: &FrameworkDetail| {
        crashes.extend(
            detail
                .driver_runs
                .iter()
                .filter(|run| run.end.is_some() && Some(run.task) > earlier)
                .map(|run| run.task),
        );
        let report = Report::read(&detail.framework.report);
        if let Some(report) = report.as_ref().filter(|report| Some(report.current) > progress.0) {
            progress = (Some(report.current), Instant::now());
        }
        let is_overdue = progress.1.elapsed() > timeout + RECOVERY;
        let Some(report) = report else {
            return is_overdue || ending(detail).is_some() || crashes.len() >= MOST_CRASHES;
        };
        let is_decided =
            [report::RUNNING, report::ROLLED_BACK, report::FAILING].contains(&report.state.as_str());
        if !is_decided && last.as_ref() != Some(&report) {
            say(format_args!("{}", last.insert(report)));
        }
        is_decided || is_overdue
    };
    let detail = client.watch(id, |detail| detail.revision != revision || is_decided(detail)).await?;
    ensure!(
        detail.revision == revision,
        "another file has been applied to {} meanwhile",
        detail.framework.name
    );
    match Report::read(&detail.framework.report) {
        Some(report) if report.state == report::RUNNING => say(format_args!("{report}")),
        Some(Report { note, state, .. }) => {
            bail!("{}; see `tender logs {id}`", note.unwrap_or(state))
        }
        None if ending(&detail).is_some() => {
            bail!(verdict(&detail).err().map_or("it has ended".into(), |(why, _)| why))
        }
        None => bail!(
            "the driver of {} does not get going; see `tender why {id}` and `tender logs {id}`",
            detail.framework.name
        ),
    }
    Ok(())
}
