//! What tasks have held, and what they have really used.

use std::time::Instant;

use serde_json::Value;

use super::counts;
use crate::harness::{Scratch, until};
use crate::several::Masters;

/// Holds 100 MiB, in one process, as an agent without cgroups can measure no more.
const HUNGRY: &str = "dd if=/dev/zero of=/dev/null bs=100M count=30 status=none";
/// Has a child spin until that has had a second of CPU time.
const BUSY: &str = "(until [ $((${14:-0} + ${15:-0})) -ge 100 ]; do read -r stat < /proc/self/stat; set -- $stat; done); true";

#[test]
fn cpu_time_and_the_peak_of_memory_outlast_the_task_and_the_master() {
    let (scratch, daemons) = Scratch::with_cluster();
    scratch.ok(&format!("tender run --name hungry --mem 256 -- {HUNGRY}"));
    scratch.spawn(scratch.script("--name busy --count 2", BUSY)).succeeds();
    drop(daemons);
    let _master = scratch.master("");

    let [hungry, first, second] = scratch.listing("tasks --all").try_into().unwrap();
    assert!((90.0..160.0).contains(&hungry["peak_mem"].as_f64().unwrap()), "{hungry}");
    assert_eq!(scratch.inspect("hungry")["peak_mem"], hungry["peak_mem"]);
    let seconds = |row: &Value| row["cpu_seconds"].as_f64().unwrap();
    for task in [&first, &second] {
        let is_small = task["peak_mem"].as_f64().is_none_or(|mib| mib < 50.0);
        assert!((0.9..2.0).contains(&seconds(task)) && is_small, "{task}");
    }
    let of_job = seconds(&scratch.inspect("busy"));
    assert!((of_job - seconds(&first) - seconds(&second)).abs() < 0.001, "{of_job}");

    let [row] = scratch.listing("usage").try_into().unwrap();
    let charged = 3600.0 * row["cpu_hours"].as_f64().unwrap();
    assert!(
        (charged - of_job - seconds(&hungry)).abs() < 0.001 && row["is_cpu_incomplete"] == false,
        "{row}"
    );
}

#[test]
fn a_job_that_leaves_most_of_its_memory_unused_is_told_so_in_one_line() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let remarks = |flags| {
        let mut job = scratch.start(&format!("tender run {flags} -- {HUNGRY}"));
        assert_eq!(job.exit_code(), 0);
        job.stderr().lines().filter(|line| line.contains("--mem")).map(String::from).collect::<Vec<_>>()
    };
    let [remark] = remarks("--count 2 --mem 2GiB").try_into().unwrap();
    assert!(remark.contains("of its 2048 MiB") && remark.contains("--mem 256"), "{remark}");
    assert_eq!(remarks("--mem 256"), [] as [String; 0]);
}

#[test]
fn usage_has_the_running_tasks_and_counts_each_once_through_elections() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "--any-user");
    scratch.ok("tender run --user daemon --pool lab --count 2 -- true");
    let submitted = Instant::now();
    let flags = "--user nobody --pool lab --count 4 --mem 1000";
    let job = scratch.spawn(scratch.script(flags, "until [ -e $S/go ]; do sleep 0.05; done"));
    until(|| scratch.column("tasks", "state"), ["running"; 4]);
    let running = Instant::now();
    let of_job = || scratch.listing("usage").into_iter().find(|row| row["user"] == "nobody").unwrap();
    let seconds_of_each = || 3600.0 * of_job()["held"]["mem"].as_f64().unwrap() / 4000.0;
    let assert_lasted = |least: f64| {
        let (seconds, most) = (seconds_of_each(), submitted.elapsed().as_secs_f64());
        assert!((least - 0.01..most + 0.01).contains(&seconds), "{seconds} is not from {least} to {most}");
    };
    let expected = counts([("daemon", 2), ("nobody", 4)]);
    assert_eq!(scratch.tasks_by("user"), expected);

    masters.replace_leader("");
    until(|| scratch.column("tasks", "state"), ["running"; 4]);
    assert_eq!(scratch.tasks_by("user"), expected);
    let least = running.elapsed().as_secs_f64();
    assert_lasted(least);
    scratch.write("go", "");
    job.succeeds();
    assert_lasted(least);

    // The agent has yet to hear that those ends are recorded, so it tells the next leader of them again.
    let charged = of_job();
    masters.replace_leader("");
    scratch.ok("tender run --user daemon --pool other -- true");
    assert_eq!((of_job(), scratch.tasks_by("pool")), (charged, counts([("lab", 6), ("other", 1)])));
    assert_eq!(scratch.column("frameworks --all", "finished"), ["2", "4", "1"]);
    assert_eq!(scratch.listing("usage --until 1h").len(), 0);

    let csv = scratch.ok("tender usage --since 1h --csv");
    let starts: Vec<_> = csv.lines().map(|line| line.split(',').take(2).collect::<Vec<_>>()).collect();
    assert_eq!(starts, [["user", "tasks"], ["daemon", "3"], ["nobody", "4"]]);
}
