//! `simulate`: how a scenario ends. Its JSON keys are a promise.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};
use tender_api::{Decision, by_group};
use tender_sdk::client::{Time, autoscale};
use tender_sim as simulation;
use tender_sim::{FrameworkOutcome, Outcome, SizeClass, WorkersOutcome};

use crate::autoscale::print_decisions;
use crate::print::{self, or_blank};

/// With more, the table is of their sizes.
const MOST_FRAMEWORKS_LISTED: usize = 100;
const MOST_DECISIONS_LISTED: usize = 30;

#[derive(Args)]
pub(crate) struct Options {
    /// The scenario: agents, frameworks and a policy
    scenario: PathBuf,

    /// A policy file to use in place of the scenario's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// An autoscaling policy to use in place of the scenario's
    #[arg(long, value_name = "FILE")]
    autoscale: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let outcome =
        simulation::simulate(&options.scenario, options.policy.as_deref(), options.autoscale.as_deref())?;
    outcome.warnings.iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?;
    if options.json {
        return Ok(print::json(&outcome_json(&outcome))?);
    }
    if outcome.frameworks.len() > MOST_FRAMEWORKS_LISTED {
        print_sizes(&outcome)?;
    } else {
        print_frameworks(&outcome)?;
    }
    let used: Vec<_> =
        outcome.utilisation.iter().map(|(kind, part)| format!("{kind} {:.1}%", part * 100.0)).collect();
    let used = if used.is_empty() { "there was no agent".into() } else { used.join(", ") };
    writeln!(io::stdout(), "\nUtilisation over {}: {used}", time(outcome.end))?;
    Ok(outcome.workers.iter().try_for_each(|workers| print_workers(workers, outcome.mean_wait()))?)
}

fn print_workers(workers: &WorkersOutcome, mean_wait: Option<Duration>) -> io::Result<()> {
    let WorkersOutcome { counts: [primary, secondary], most, hours, decisions } = workers;
    let (mut out, wait) = (io::stdout(), mean_wait.map_or("-".into(), time));
    writeln!(
        out,
        "Worker-hours: {:.2} ({:.2} of secondaries). Mean wait of a task: {wait}",
        hours[0] + hours[1],
        hours[1]
    )?;
    writeln!(out, "Workers: {primary} primary and {secondary} secondary at the end, and {most} at the most")?;
    if (1..=MOST_DECISIONS_LISTED).contains(&decisions.len()) {
        writeln!(out)?;
        print_decisions("AT", decisions, |decision| time(decision.at.since(Time(0))))?;
    }
    Ok(())
}

fn time(time: Duration) -> String {
    format!("{:.1}s", time.as_secs_f64()).replace(".0s", "s")
}

fn print_frameworks(outcome: &Outcome) -> io::Result<()> {
    let row = |it: &FrameworkOutcome| {
        let [running, pending, finished, preempted] =
            [it.running, it.pending, it.finished, it.preempted].map(|n| n.to_string());
        let first_wait = it.first_start.map(|first| first - it.start);
        let [first_wait, mean_wait, end] =
            [first_wait, it.mean_wait, it.end].map(|it| it.map_or("-".into(), time));
        [
            it.name.to_string(),
            or_blank(it.pool.as_ref()),
            running,
            pending,
            finished,
            preempted,
            first_wait,
            mean_wait,
            end,
        ]
    };
    let header = [
        "FRAMEWORK",
        "POOL",
        "RUNNING",
        "PENDING",
        "FINISHED",
        "PREEMPTED",
        "FIRST WAIT",
        "MEAN WAIT",
        "END",
    ];
    print::table(header, outcome.frameworks.iter().map(row))?;
    let trouble = |it: &FrameworkOutcome| match (&it.error, &it.waiting) {
        (Some(error), _) => Some(format!("\n{} was turned away: {error}.", it.name)),
        (_, waiting) => Some(format!("\n{} waits because {}.", it.name, waiting.as_ref()?)),
    };
    let troubles: String = outcome.frameworks.iter().filter_map(trouble).collect();
    write!(io::stdout(), "{troubles}{}", if troubles.is_empty() { "" } else { "\n" })
}

fn print_sizes(outcome: &Outcome) -> io::Result<()> {
    let row = |class: SizeClass| {
        let [mean, median, p95] = [class.mean, class.median, class.p95].map(time);
        [format!("{} to {}", class.tasks.0, class.tasks.1), class.frameworks.to_string(), mean, median, p95]
    };
    print::table(
        ["TASKS", "FRAMEWORKS", "MEAN RESPONSE", "MEDIAN", "95TH PERCENTILE"],
        outcome.by_size().into_iter().map(row),
    )?;
    let sum = |of: fn(&FrameworkOutcome) -> u64| outcome.frameworks.iter().map(of).sum::<u64>();
    let (ended, all) = (sum(|it| it.end.is_some().into()), outcome.frameworks.len());
    let (finished, preempted) = (sum(|it| it.finished), sum(|it| it.preempted));
    writeln!(
        io::stdout(),
        "\n{ended} of {all} frameworks ended; {finished} tasks finished and {preempted} were preempted. --json lists each."
    )
}

fn outcome_json(outcome: &Outcome) -> Value {
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let framework = |it: &FrameworkOutcome| {
        json!({
            "name": it.name,
            "pool": it.pool,
            "running": it.running,
            "pending": it.pending,
            "finished": it.finished,
            "preempted": it.preempted,
            "start": it.start.as_secs_f64(),
            "first_start": seconds(it.first_start),
            "end": seconds(it.end),
            "mean_wait": seconds(it.mean_wait),
            "waiting": it.waiting.as_ref().map(ToString::to_string),
            "error": it.error,
        })
    };
    let none = WorkersOutcome::default();
    let workers = outcome.workers.as_ref().unwrap_or(&none);
    let decision = |it: &autoscale::Decision| {
        let mut decision = json!(Decision::from(it));
        decision["at"] = json!(seconds(Some(it.at.since(Time(0)))));
        decision
    };
    json!({
        "end": outcome.end.as_secs_f64(),
        "frameworks": outcome.frameworks.iter().map(framework).collect::<Value>(),
        "agents": outcome.agents.iter().map(|it| json!({"name": it.name, "running": it.running})).collect::<Value>(),
        "workers": by_group(workers.counts),
        "worker_hours": workers.hours[0] + workers.hours[1],
        "mean_wait": seconds(outcome.mean_wait()),
        "decisions": workers.decisions.iter().map(decision).collect::<Value>(),
        "utilisation": outcome.utilisation.iter().map(|(kind, part)| (kind.to_string(), json!(part))).collect::<Map<_, _>>(),
    })
}
