//! How a simulation has ended, as text and as JSON. The JSON keys are a promise.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tender_api::{Decision, by_group};
use tender_sdk::client::{Time, autoscale};
use tender_sim::{FrameworkOutcome, Outcome, SizeClass, WorkersOutcome};

use crate::autoscale::print_decisions;
use crate::print::{self, Column, or_blank, plain};

/// With more frameworks than this, the table has a row for each class of size instead.
const MAX_FRAMEWORKS_LISTED: usize = 100;
const MAX_DECISIONS_LISTED: usize = 30;

pub(super) fn describe(outcome: &Outcome) -> Result<()> {
    if outcome.frameworks.len() > MAX_FRAMEWORKS_LISTED {
        print_sizes(outcome)?;
    } else {
        print_frameworks(outcome)?;
    }
    let used: Vec<_> =
        outcome.utilisation.iter().map(|(kind, part)| format!("{kind} {:.1}%", part * 100.0)).collect();
    let used = if used.is_empty() { "there was no agent".into() } else { used.join(", ") };
    writeln!(io::stdout(), "\nUtilisation over {}: {used}", time(outcome.end))?;
    if let Some(workers) = &outcome.workers {
        print_workers(workers, outcome.mean_wait())?;
    }
    Ok(())
}

fn print_workers(workers: &WorkersOutcome, mean_wait: Option<Duration>) -> Result<()> {
    let WorkersOutcome { counts: [primary, secondary], most, hours, decisions } = workers;
    let [primary_hours, secondary_hours] = hours;
    let hours = primary_hours + secondary_hours;
    let wait = time_or_dash(mean_wait);
    let mut out = io::stdout();
    writeln!(
        out,
        "Worker-hours: {hours:.2} ({secondary_hours:.2} of secondaries). Mean wait of a task: {wait}"
    )?;
    writeln!(out, "Workers: {primary} primary and {secondary} secondary at the end, and {most} at the most")?;
    if (1..=MAX_DECISIONS_LISTED).contains(&decisions.len()) {
        writeln!(out)?;
        print_decisions(decisions, ("AT", |decision| time(decision.at.since(Time(0)))))?;
    }
    Ok(())
}

/// A span of virtual time in seconds, as in `2.5s` or `3s`.
pub(super) fn time(time: Duration) -> String {
    format!("{:.1}s", time.as_secs_f64()).replace(".0s", "s")
}

fn time_or_dash(duration: Option<Duration>) -> String {
    duration.map_or("-".into(), time)
}

fn print_frameworks(outcome: &Outcome) -> Result<()> {
    let columns: &[Column<FrameworkOutcome>] = &[
        ("FRAMEWORK", |framework| framework.name.to_string()),
        ("POOL", |framework| or_blank(framework.pool.as_ref())),
        ("RUNNING", |framework| framework.running.to_string()),
        ("PENDING", |framework| framework.pending.to_string()),
        ("FINISHED", |framework| framework.finished.to_string()),
        ("FAILED", |framework| framework.failed.to_string()),
        ("PREEMPTED", |framework| framework.preempted.to_string()),
        ("FIRST WAIT", |framework| time_or_dash(framework.first_start.map(|first| first - framework.start))),
        ("MEAN WAIT", |framework| time_or_dash(framework.mean_wait)),
        ("END", |framework| time_or_dash(framework.end)),
    ];
    print::table(&outcome.frameworks, columns)?;
    print_problems(outcome)
}

/// Says why frameworks were turned away, or still wait.
pub(super) fn print_problems(outcome: &Outcome) -> Result<()> {
    let problem = |framework: &FrameworkOutcome| match (&framework.error, &framework.waiting) {
        (Some(error), _) => Some(format!("{} was refused: {error}.", framework.name)),
        (_, waiting) => Some(format!("{} waits because {}.", framework.name, waiting.as_ref()?)),
    };
    let problems: Vec<_> = outcome.frameworks.iter().filter_map(problem).collect();
    let mut out = io::stdout();
    if !problems.is_empty() {
        writeln!(out)?;
    }
    for problem in problems.iter().take(MAX_FRAMEWORKS_LISTED) {
        writeln!(out, "{}", plain(problem))?;
    }
    if problems.len() > MAX_FRAMEWORKS_LISTED {
        writeln!(out, "In all, {} frameworks have not run to their end. --json lists each.", problems.len())?;
    }
    Ok(())
}

/// Prints the response times of the frameworks, grouped by how many tasks they have.
fn print_sizes(outcome: &Outcome) -> Result<()> {
    let columns: &[Column<SizeClass>] = &[
        ("TASKS", |class| format!("{} to {}", class.tasks.0, class.tasks.1)),
        ("FRAMEWORKS", |class| class.frameworks.to_string()),
        ("MEAN RESPONSE", |class| time(class.mean)),
        ("MEDIAN", |class| time(class.median)),
        ("95TH PERCENTILE", |class| time(class.p95)),
    ];
    print::table(&outcome.by_size(), columns)?;
    let all = outcome.frameworks.len();
    let ended = outcome.frameworks.iter().filter(|framework| framework.end.is_some()).count();
    let finished: u64 = outcome.frameworks.iter().map(|framework| framework.finished).sum();
    let preempted: u64 = outcome.frameworks.iter().map(|framework| framework.preempted).sum();
    Ok(writeln!(
        io::stdout(),
        "\n{ended} of {all} frameworks ended; {finished} tasks finished and {preempted} were preempted. --json lists each."
    )?)
}

pub(super) fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}

/// What `--json` prints. Times are in seconds from the start of the simulation.
pub(super) fn to_json(outcome: &Outcome) -> Value {
    let framework = |framework: &FrameworkOutcome| {
        json!({
            "name": framework.name,
            "pool": framework.pool,
            "running": framework.running,
            "pending": framework.pending,
            "finished": framework.finished,
        "failed": framework.failed,
            "preempted": framework.preempted,
            "start": framework.start.as_secs_f64(),
            "first_start": seconds(framework.first_start),
            "end": seconds(framework.end),
            "mean_wait": seconds(framework.mean_wait),
            "waiting": framework.waiting.as_ref().map(ToString::to_string),
            "error": framework.error,
        })
    };
    let none = WorkersOutcome::default();
    let workers = outcome.workers.as_ref().unwrap_or(&none);
    let decision = |decision: &autoscale::Decision| {
        let mut value = json!(Decision::from(decision));
        value["at"] = json!(decision.at.since(Time(0)).as_secs_f64());
        value
    };
    json!({
        "end": outcome.end.as_secs_f64(),
        "frameworks": outcome.frameworks.iter().map(framework).collect::<Value>(),
        "agents": outcome.agents.iter().map(|agent| json!({"name": agent.name, "running": agent.running})).collect::<Value>(),
        "workers": by_group(workers.counts),
        "worker_hours": workers.hours[0] + workers.hours[1],
        "mean_wait": seconds(outcome.mean_wait()),
        "decisions": workers.decisions.iter().map(decision).collect::<Value>(),
        "utilisation": outcome.utilisation.iter().map(|(kind, part)| (kind.to_string(), json!(part))).collect::<Map<_, _>>(),
    })
}
