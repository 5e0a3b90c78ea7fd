//! `usage`: what users and pools have held and used.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use tender_api::when::{TimeZone, When};
use tender_api::{Usage, usage_csv};
use tender_sdk::Kind;
use tender_sdk::client::Client;
use tender_sdk::client::usage::{Consumption, Grouping, UsageQuery, UsageRow};
use tender_sys::Clock;

use crate::print::{self, Column, Format, or_unknown, plain};

const MIB_PER_GIB: f64 = 1024.0;

/// The flags of `tender usage`.
#[derive(Args)]
pub(crate) struct Options {
    /// Whether each row is a user or a pool. A pool's row excludes the pools inside it
    #[arg(long, value_enum, ignore_case = true, default_value = "user")]
    by: By,

    /// When the period begins: 2027-01, 2027-01-05, "2027-01-05 14:30", 14:30, yesterday or 7d, in local time
    /// [default: when the cluster was created]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<When>,

    /// When the period ends. A day or a month without a time includes all of that day or month [default: now]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<When>,

    #[command(flatten)]
    format: Format,

    /// Print CSV. An apostrophe is put before any name that a spreadsheet would not treat as text
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    User,
    Pool,
}

pub(crate) async fn run(client: &Client, options: Options) -> Result<()> {
    let (now, zone) = (Clock::start().now(), TimeZone::system());
    let query = UsageQuery {
        by: match options.by {
            By::User => Grouping::User,
            By::Pool => Grouping::Pool,
        },
        since: options.since.map(|since| since.start(now, &zone)),
        until: options.until.map(|until| until.end(now, &zone)),
        step: None,
    };
    let report = client.usage(query.clone()).await?;
    let usage = Usage::new(&query, &report);
    if options.csv {
        io::stdout().write_all(&usage_csv(&query, &report))?;
    } else if options.format.json {
        print::json(&usage.rows)?;
    } else {
        print::table(&report.rows, &columns(query.by))?;
        if usage.worker_hours > 0.0 {
            writeln!(
                io::stdout(),
                "\nThe autoscaler's workers took {} worker-hours.",
                hours(usage.worker_hours)
            )?;
        }
    }
    print::warnings(io::stderr(), report.warnings.iter().map(|warning| plain(warning)))
}

fn columns(by: Grouping) -> [Column<UsageRow>; 7] {
    [
        (if by == Grouping::User { "USER" } else { "POOL" }, |row| row.name.to_string()),
        ("TASKS", |row| row.consumption.tasks.to_string()),
        ("CPU-HOURS HELD", |row| hours(row.consumption.hours_held(&Kind::Cpus))),
        ("CPU-HOURS USED", |row| cpu_used(&row.consumption)),
        ("MEM GIB-HOURS", |row| hours(row.consumption.hours_held(&Kind::Mem) / MIB_PER_GIB)),
        ("GPU-HOURS", |row| hours(row.consumption.hours_held(&Kind::Gpus))),
        ("OTHER HOURS", |row| custom_held(&row.consumption)),
    ]
}

fn cpu_used(consumption: &Consumption) -> String {
    match consumption.cpu_hours() {
        Some(used) if consumption.is_cpu_incomplete() => or_unknown(lower_bound(used)),
        used => or_unknown(used.map(hours)),
    }
}

/// A bound is rounded down, so that it stays true. One of zero says nothing.
fn lower_bound(hours: f64) -> Option<String> {
    let bound = (hours * 1000.0).floor() / 1000.0;
    (bound > 0.0).then(|| format!("at least {bound:.3}"))
}

/// The hours of the custom resources, which have no column of their own.
fn custom_held(consumption: &Consumption) -> String {
    let custom = consumption.held.keys().filter(|kind| matches!(kind, Kind::Custom(_)));
    Vec::from_iter(custom.map(|kind| format!("{kind} {}", hours(consumption.hours_held(kind))))).join(", ")
}

/// Hours to within a few seconds. A little is not rounded to nothing.
fn hours(hours: f64) -> String {
    if hours == 0.0 {
        "0".into()
    } else if hours < 0.001 {
        "<0.001".into()
    } else {
        format!("{hours:.3}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_zero_only_if_it_was_measured_as_that() {
        for (cpu_micros, measured_micros, unmeasured_micros, expected) in [
            (0, 0, 1, "unknown"),
            (0, 1, 0, "0"),
            (1, 1, 0, "<0.001"),
            (5_400_000_000, 1, 0, "1.500"),
            (5_400_000_000, 1, 1, "at least 1.500"),
            (7_000_000, 1, 1, "at least 0.001"),
            (1, 1, 1, "unknown"),
            (0, 1, 1, "unknown"),
        ] {
            let used =
                Consumption { cpu_micros, measured_micros, unmeasured_micros, ..Consumption::default() };
            assert_eq!(cpu_used(&used), expected);
        }
    }
}
