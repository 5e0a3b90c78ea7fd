//! A task is not charged for the time that its agent is down after it has ended.

use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::harness::{Process, Scratch, until};

/// A job of one task, which holds one CPU until the file `go` exists.
fn start_job(scratch: &Scratch) -> Process {
    let job = scratch.spawn(scratch.script("--cpus 1", "until [ -e $S/go ]; do sleep 0.05; done"));
    until(|| scratch.column("tasks", "state"), ["running"]);
    job
}

/// Restarts the agent once its outage is long enough to show in the usage.
fn end_outage(scratch: &Scratch, since: Instant) -> Process {
    until(|| since.elapsed() > Duration::from_millis(500), true);
    scratch.agent("a1", "")
}

fn seconds_charged(scratch: &Scratch) -> f64 {
    let [row] = scratch.listing("usage").try_into().unwrap();
    3600.0 * row["held"]["cpus"].as_f64().unwrap()
}

#[test]
fn a_task_that_ends_while_its_agent_is_down_is_charged_until_it_ended() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let submitted = Instant::now();
    let job = start_job(&scratch);
    let running = Instant::now();
    drop(agent);
    // The keeper touches the sandbox just after it has dated the end.
    let [sandbox] = scratch.entries("a1/sandboxes").try_into().unwrap();
    let touched = || scratch.path("a1/sandboxes").join(&sandbox).metadata().unwrap().modified().unwrap();
    let before = touched();
    let least = running.elapsed().as_secs_f64();
    scratch.write("go", "");
    until(|| touched() > before, true);
    let most = submitted.elapsed().as_secs_f64();

    let _agent = end_outage(&scratch, Instant::now());
    job.succeeds();
    let seconds = seconds_charged(&scratch);
    assert!((least - 0.01..most + 0.01).contains(&seconds), "{seconds} is not from {least} to {most}");
}

#[test]
fn a_task_that_is_lost_while_its_agent_is_down_is_not_charged_for_the_outage() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let submitted = Instant::now();
    let job = start_job(&scratch);
    drop(agent);
    let most = submitted.elapsed().as_secs_f64();
    kill_process(scratch.keepers()[0], Signal::KILL).unwrap();
    until(|| scratch.keepers().len(), 0);

    let _agent = end_outage(&scratch, Instant::now());
    job.fails("keeper");
    let seconds = seconds_charged(&scratch);
    assert!(seconds < most + 0.01, "{seconds} is more than {most}");
}
