//! A replay beside what really happened, as text and as JSON. The JSON keys are a promise.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tender_api::timestamp;
use tender_sdk::PoolPath;
use tender_sim::{Comparison, Waits};

use super::outcome::{self, seconds, time};
use crate::print::{self, Column, or_unknown, plain};

/// A replay that outlasts its period by less than this is not worth a remark.
const SLIGHT_OVERRUN: Duration = Duration::from_secs(1);

/// The waits of one pool.
struct Pool {
    path: PoolPath,
    real: Waits,
    replayed: Waits,
}

impl Pool {
    fn all(comparison: &Comparison) -> Vec<Pool> {
        let pool = |(path, real): (&PoolPath, &Waits)| Pool {
            path: path.clone(),
            real: real.clone(),
            replayed: comparison.outcome.waits.get(path).cloned().unwrap_or_default(),
        };
        comparison.real_waits.iter().map(pool).collect()
    }

    fn both(&self, cell: fn(&Waits) -> String) -> String {
        format!("{} -> {}", cell(&self.real), cell(&self.replayed))
    }
}

/// The cell for one figure of the waits, which is a dash if there is no task.
fn wait_text(waits: &Waits, figure: fn(&Waits) -> Option<Duration>) -> String {
    if waits.tasks == 0 { "-".into() } else { or_unknown(figure(waits).map(time)) }
}

fn hours(time: Duration) -> f64 {
    time.as_secs_f64() / 3600.0
}

/// `worker_time` is what the real workers took in the period.
pub(super) fn describe(comparison: &Comparison, worker_time: Duration) -> Result<()> {
    let mut out = io::stdout();
    if !comparison.outcome.frameworks.is_empty() {
        print_figures(comparison, worker_time)?;
        writeln!(out)?;
    }
    for caveat in &comparison.caveats {
        writeln!(out, "{}", plain(caveat))?;
    }
    Ok(())
}

fn print_figures(comparison: &Comparison, worker_time: Duration) -> Result<()> {
    let Comparison { period, outcome, .. } = comparison;
    let mut out = io::stdout();
    let [since, until] = [period.start, period.end].map(|at| humantime::format_rfc3339_seconds(at.into()));
    writeln!(out, "From {since} to {until}, as it really was -> as it is replayed:\n")?;
    let pools = Pool::all(comparison);
    let columns: &[Column<Pool>] = &[
        ("POOL", |pool| pool.path.to_string()),
        ("TASKS", |pool| pool.both(|waits| waits.tasks.to_string())),
        ("MEAN WAIT", |pool| pool.both(|waits| wait_text(waits, Waits::mean))),
        ("95TH PERCENTILE", |pool| pool.both(|waits| wait_text(waits, Waits::p95))),
        ("LONGEST", |pool| pool.both(|waits| wait_text(waits, Waits::longest))),
        ("PREEMPTED", |pool| pool.both(|waits| waits.preempted.to_string())),
    ];
    print::table(&pools, columns)?;

    let replayed = outcome.workers.as_ref().map_or(0.0, |workers| workers.hours[0] + workers.hours[1]);
    writeln!(out, "\nWorker-hours: {:.2} -> {replayed:.2}", hours(worker_time))?;
    let overrun = outcome.end.saturating_sub(period.end.since(period.start));
    if overrun >= SLIGHT_OVERRUN {
        writeln!(
            out,
            "The replay goes on for {} after the period, and its figures include that.",
            time(overrun)
        )?;
    }
    let unfinished: u64 = pools.iter().map(|pool| pool.real.tasks.saturating_sub(pool.replayed.tasks)).sum();
    if unfinished > 0 {
        writeln!(out, "Tasks that never finish in the replay, and are not in its waits: {unfinished}.")?;
    }
    outcome::print_problems(outcome)
}

/// What `--json` prints: the keys of any simulation, with what really happened added.
pub(super) fn to_json(comparison: &Comparison, worker_time: Duration) -> Value {
    let mut value = outcome::to_json(&comparison.outcome);
    for (index, real) in comparison.real_frameworks.iter().enumerate() {
        let framework = &mut value["frameworks"][index];
        framework["id"] = json!(real.id.to_string());
        framework["real"] = json!({"first_start": seconds(real.first_start), "end": seconds(real.end)});
    }
    let waits = |waits: &Waits| {
        json!({
            "tasks": waits.tasks,
            "unknown_waits": waits.unknown,
            "mean_wait": seconds(waits.mean()),
            "p95_wait": seconds(waits.p95()),
            "longest_wait": seconds(waits.longest()),
            "preempted": waits.preempted,
        })
    };
    let pool = |pool: &Pool| json!({"pool": pool.path, "real": waits(&pool.real), "replayed": waits(&pool.replayed)});
    value["pools"] = Pool::all(comparison).iter().map(pool).collect();
    value["real_worker_hours"] = json!(hours(worker_time));
    value["since"] = json!(timestamp(comparison.period.start));
    value["until"] = json!(timestamp(comparison.period.end));
    value["caveats"] = json!(comparison.caveats);
    value
}
