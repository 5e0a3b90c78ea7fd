//! `services`, `addresses` and `service --wait`. Their JSON keys are a promise: add some, but remove none.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tender_protocol::Name;
use tender_protocol::io::Backoff;
use tender_protocol::messages::deposit::Receipt;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{AddressView, FrameworkDetail, FrameworkView};

use super::report::{self, Report};
use super::say;
use crate::client::{Client, all_pages, ask, is_passing};
use crate::listings::framework_state;
use crate::print::{self, age, or_blank};
use crate::wait::{ending, verdict};

/// How long a new leader is given to hear from its agents.
const RECOVERY: Duration = Duration::from_secs(10);
/// Of a driver that is waited for.
const MOST_CRASHES: usize = 3;

pub(crate) async fn services(client: &Client, as_json: bool) -> Result<()> {
    let frameworks =
        all_pages(async |after| ask!(client, Request::Frameworks { after, ended_too: false } => Frameworks))
            .await?;
    let services = frameworks.iter().filter(|it| it.is_service).map(|it| (it, Report::read(&it.report)));
    let state = |framework: &FrameworkView, report: Option<&Report>| {
        report.map_or(framework_state(framework.state).into(), |report| report.state.clone())
    };
    if as_json {
        let object = |(framework, report): (&FrameworkView, Option<Report>)| {
            let report = report.as_ref();
            json!({
                "id": framework.id.to_string(),
                "name": framework.name,
                "user": framework.user,
                "pool": framework.pool,
                "detached": framework.is_detached,
                "state": state(framework, report),
                "version": report.map(|it| it.version),
                "count": report.map(|it| it.count),
                "healthy": report.map(|it| it.healthy),
                "current": report.map(|it| it.current),
                "note": report.and_then(|it| it.note.as_ref()),
            })
        };
        return Ok(print::json(services.map(object).collect::<Value>())?);
    }
    let row = |(framework, report): (&FrameworkView, Option<Report>)| {
        let report = report.as_ref();
        [
            framework.id.to_string(),
            framework.name.to_string(),
            framework.user.to_string(),
            framework.pool.to_string(),
            state(framework, report),
            or_blank(report.map(|it| format!("v{}", it.version))),
            or_blank(report.map(|it| format!("{} / {}", it.healthy, it.count))),
            age(framework.submitted),
            or_blank(report.and_then(|it| it.note.as_ref())),
        ]
    };
    Ok(print::table(
        ["ID", "NAME", "USER", "POOL", "STATE", "VERSION", "HEALTHY", "AGE", "NOTE"],
        services.map(row),
    )?)
}

pub(crate) async fn addresses(client: &Client, name: Name, as_json: bool) -> Result<()> {
    let (framework, start, mut backoff) =
        (ask!(client, Request::FindService(name) => Framework)?, Instant::now(), Backoff::default());
    let copies = loop {
        match all_pages(async |after| ask!(client, Request::Addresses { framework, after } => Addresses))
            .await
        {
            Err(error) if is_passing(&error) && start.elapsed() < RECOVERY => backoff.wait().await,
            outcome => break outcome?,
        }
    };
    if as_json {
        let object = |copy: &AddressView| {
            json!({
                "address": address(copy),
                "host": copy.host,
                "ports": copy.ports.iter().collect::<Value>(),
                "task": copy.task.to_string(),
                "name": copy.name,
                "agent": copy.agent_name,
            })
        };
        return Ok(print::json(copies.iter().map(object).collect::<Value>())?);
    }
    let row = |copy: &AddressView| {
        let ports: Vec<_> = copy.ports.iter().map(|port| port.to_string()).collect();
        [
            address(copy),
            ports.join(","),
            copy.task.to_string(),
            or_blank(copy.name.as_ref()),
            copy.agent_name.to_string(),
        ]
    };
    Ok(print::table(["ADDRESS", "PORTS", "TASK", "NAME", "AGENT"], copies.iter().map(row))?)
}

/// With its first port, if it has one.
fn address(copy: &AddressView) -> String {
    match (copy.host.as_str(), copy.ports.iter().next()) {
        (host, None) => host.into(),
        (host, Some(port)) if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{port}"),
        (host, Some(port)) => format!("{host}:{port}"),
    }
}

/// A submission cuts off the driver before it, so a report is of the latest revision.
/// It gives up once no further copy has become healthy for longer than an update may take for that.
pub(super) async fn await_outcome(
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
