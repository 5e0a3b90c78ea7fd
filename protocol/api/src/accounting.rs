//! What users and pools have held and used, as JSON and as CSV.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Number;
use tender_protocol::Kind;
use tender_protocol::messages::usage::{self, Grouping, UsageQuery, UsageReport};
use utoipa::ToSchema;

use super::{spreadsheet, timestamp};

/// The resources that every row has, so that a program can rely on their keys and columns.
const ALWAYS_REPORTED: [Kind; 3] = [Kind::Cpus, Kind::Mem, Kind::Gpus];

/// What users or pools have held and used in a period, running tasks included.
#[derive(Serialize, ToSchema)]
pub struct Usage {
    /// The rows, by the start of their step and then by name. One that would be all zeros is left out.
    pub rows: Vec<UsageRow>,
    /// The hours for which the autoscaler's workers existed, added up.
    pub worker_hours: f64,
    /// Why the figures may be incomplete or approximate.
    pub warnings: Vec<String>,
}

/// What one user or pool has held and used.
#[derive(Serialize, ToSchema)]
pub struct UsageRow {
    /// The user, in a report by user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    user: Option<String>,
    /// The pool, without those below it, in a report by pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pool: Option<String>,
    /// When the row's step begins, in a report with steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, format = DateTime)]
    since: Option<String>,
    /// The number of tasks, without drivers and those that never started.
    tasks: u64,
    /// The resource-hours that were held. `mem` and `disk` are in MiB-hours. `cpus`, `mem` and `gpus` are always there.
    #[schema(value_type = BTreeMap<String, f64>, examples(json!({"cpus": 1.5, "mem": 192, "gpus": 0})))]
    held: BTreeMap<String, Number>,
    /// The CPU-hours that were really used. It is null if nothing was measured.
    cpu_hours: Option<f64>,
    /// Whether some task was not measured, so that more was used than `cpu_hours` says.
    is_cpu_incomplete: bool,
}

impl Usage {
    /// Converts the leader's answer to this query.
    pub fn new(query: &UsageQuery, report: &UsageReport) -> Self {
        let kinds = reported_kinds(report);
        let row = |row: &usage::UsageRow| {
            let held = |kind: &Kind| (kind.to_string(), hours(row.consumption.hours_held(kind)));
            UsageRow {
                user: (query.by == Grouping::User).then(|| row.name.to_string()),
                pool: (query.by == Grouping::Pool).then(|| row.name.to_string()),
                since: query.step.and(row.since).map(timestamp),
                tasks: row.consumption.tasks,
                held: kinds.iter().map(held).collect(),
                cpu_hours: row.consumption.cpu_hours(),
                is_cpu_incomplete: row.consumption.is_cpu_incomplete(),
            }
        };
        Usage {
            rows: report.rows.iter().map(row).collect(),
            worker_hours: report.worker_time.as_secs_f64() / 3600.0,
            warnings: report.warnings.clone(),
        }
    }
}

/// The rows of the leader's answer to this query, as CSV in UTF-8 with a header. What is unknown is an empty cell.
pub fn usage_csv(query: &UsageQuery, report: &UsageReport) -> Vec<u8> {
    let kinds = reported_kinds(report);
    let mut header = vec![if query.by == Grouping::User { "user" } else { "pool" }.to_owned()];
    header.extend(query.step.map(|_| "since".into()));
    header.extend(["tasks", "cpu_hours", "is_cpu_incomplete"].map(String::from));
    // These come last, since their number varies.
    header.extend(kinds.iter().map(|kind| spreadsheet::as_text(&held_column(kind))));

    let mut records = vec![header];
    for usage::UsageRow { name, since, consumption } in &report.rows {
        let mut record = vec![spreadsheet::as_text(name.as_str())];
        record.extend(query.step.map(|_| since.map(timestamp).unwrap_or_default()));
        record.push(consumption.tasks.to_string());
        record.push(consumption.cpu_hours().map(|hours| hours.to_string()).unwrap_or_default());
        record.push(consumption.is_cpu_incomplete().to_string());
        record.extend(kinds.iter().map(|kind| consumption.hours_held(kind).to_string()));
        records.push(record);
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in records {
        writer.write_record(record).expect("each record is as long as the header");
    }
    writer.into_inner().expect("writing to memory does not fail")
}

/// The header for the hours held of a resource, which names its unit.
fn held_column(kind: &Kind) -> String {
    match kind {
        Kind::Mem | Kind::Disk => format!("held_{kind}_mib_hours"),
        _ => format!("held_{kind}_hours"),
    }
}

/// The resources that are always reported, and then any others that a row has.
fn reported_kinds(report: &UsageReport) -> Vec<Kind> {
    let held = report.rows.iter().flat_map(|row| row.consumption.held.keys());
    let others: BTreeSet<_> = held.filter(|kind| !ALWAYS_REPORTED.contains(kind)).cloned().collect();
    ALWAYS_REPORTED.into_iter().chain(others).collect()
}

/// Hours as JSON: an integer if they are whole, as amounts are.
fn hours(hours: f64) -> Number {
    let whole = hours as u64;
    Number::from_f64(hours).filter(|_| whole as f64 != hours).unwrap_or(whole.into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tender_protocol::Time;
    use tender_protocol::messages::usage::Consumption;

    use super::*;

    const HOUR_MICROS: u128 = 3_600_000_000;

    /// One row that is measured, and one that is not and has a custom resource.
    fn report() -> UsageReport {
        let measured = Consumption {
            tasks: 2,
            held: [(Kind::Cpus, 1500 * HOUR_MICROS), (Kind::Mem, 192_000 * HOUR_MICROS)].into(),
            cpu_micros: HOUR_MICROS / 2,
            measured_micros: HOUR_MICROS,
            unmeasured_micros: 0,
        };
        let unmeasured = Consumption {
            tasks: 1,
            held: [("fpgas".parse().unwrap(), 1000 * HOUR_MICROS)].into(),
            unmeasured_micros: HOUR_MICROS,
            ..Consumption::default()
        };
        let row = |(name, consumption): (&str, _)| usage::UsageRow {
            name: name.parse().unwrap(),
            since: Some(Time(0)),
            consumption,
        };
        UsageReport {
            rows: [("ana", measured), ("=1,2", unmeasured)].map(row).into(),
            worker_time: Duration::from_secs(5400),
            warnings: vec!["careful".into()],
        }
    }

    fn by_pool_in_steps() -> UsageQuery {
        UsageQuery {
            by: Grouping::Pool,
            since: Some(Time(0)),
            until: None,
            step: Some(Duration::from_secs(60)),
        }
    }

    #[test]
    fn every_row_has_the_same_resources_and_what_is_unmeasured_is_null() {
        let rows = json!([
            {
                "user": "ana", "tasks": 2, "held": {"cpus": 1.5, "mem": 192, "gpus": 0, "fpgas": 0},
                "cpu_hours": 0.5, "is_cpu_incomplete": false,
            },
            {
                "user": "=1,2", "tasks": 1, "held": {"cpus": 0, "mem": 0, "gpus": 0, "fpgas": 1},
                "cpu_hours": null, "is_cpu_incomplete": true,
            },
        ]);
        let usage = json!(Usage::new(&UsageQuery::default(), &report()));
        assert_eq!(usage, json!({"rows": rows, "worker_hours": 1.5, "warnings": ["careful"]}));

        let row = json!(Usage::new(&by_pool_in_steps(), &report()).rows[0]);
        let keys = ["user", "pool", "since"].map(|key| row.get(key).cloned());
        assert_eq!(keys, [None, Some(json!("ana")), Some(json!("1970-01-01T00:00:00.000Z"))]);
    }

    #[test]
    fn the_csv_has_a_cell_for_each_header_and_no_formula() {
        let text = |query, report| String::from_utf8(usage_csv(&query, &report)).unwrap();
        let figures = "tasks,cpu_hours,is_cpu_incomplete,held_cpus_hours,held_mem_mib_hours,held_gpus_hours";
        assert_eq!(text(UsageQuery::default(), UsageReport::default()), format!("user,{figures}\n"));
        assert_eq!(
            Vec::from_iter(text(by_pool_in_steps(), report()).lines()),
            [
                format!("pool,since,{figures},held_fpgas_hours").as_str(),
                "ana,1970-01-01T00:00:00.000Z,2,0.5,false,1.5,192,0,0",
                "\"'=1,2\",1970-01-01T00:00:00.000Z,1,,true,0,0,0,1",
            ]
        );
    }
}
