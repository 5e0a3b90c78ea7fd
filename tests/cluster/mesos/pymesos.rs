//! The real pymesos, which `tests/install-pymesos` installs.

use std::path::Path;

use super::*;
use crate::harness::until;

const SCRIPT: &str = include_str!("../../pymesos_framework.py");

/// It prints a line for each thing that it hears, and does what is appended to the file `orders`.
fn framework(scratch: &Scratch, flags: &str) -> Process {
    scratch.write("framework.py", SCRIPT);
    scratch.write("orders", "");
    let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pymesos/bin/python");
    scratch.spawn(scratch.command_from(
        &python,
        &format!("{} framework.py {} {flags}", python.display(), scratch.spare_address()),
    ))
}

fn order(scratch: &Scratch, line: &str) {
    scratch.shell(&format!("echo {line} >> orders"));
}

#[track_caller]
fn hears(framework: &Process, line: &str, times: usize) {
    until(
        || Some(framework.stdout()).filter(|all| all.lines().filter(|seen| *seen == line).count() < times),
        None,
    );
}

#[test]
#[ignore = "needs pymesos"]
fn its_executor_and_tasks_outlive_a_scheduler_a_master_and_an_agent() {
    let (scratch, [first_master, agent]) = cluster("");
    let first = framework(&scratch, "--tasks 2 --executor");
    for task in ["0", "1"] {
        hears(&first, &format!("{task} TASK_RUNNING - 1000000"), 1);
    }
    order(&scratch, "message ping");
    hears(&first, "message ping", 1);
    order(&scratch, "kill 0");
    hears(&first, "0 TASK_KILLED - 0", 1);

    let id =
        first.stdout().lines().find_map(|line| line.strip_prefix("subscribed ").map(String::from)).unwrap();
    drop(first);
    let second = framework(&scratch, &format!("--id {id}"));
    hears(&second, "subscribed again", 1);
    order(&scratch, "reconcile");
    hears(&second, "1 TASK_RUNNING REASON_RECONCILIATION 0", 1);

    drop(first_master);
    let _master = master(&scratch, "");
    hears(&second, "subscribed again", 2);
    until(|| scratch.column("agents", "state"), ["active"]);
    drop(agent);
    let _agent = scratch.agent("a1", "");
    hears(&second, "message subscribed again", 1);
    order(&scratch, "kill 1");
    hears(&second, "1 TASK_KILLED - 0", 1);
    order(&scratch, "stop");
    second.succeeds();
    until(|| scratch.listing("tasks").len(), 0);
}

#[test]
#[ignore = "needs pymesos"]
fn it_splits_a_cluster_with_a_native_framework_by_dominant_shares() {
    let scratch = Scratch::new();
    let _master = master(&scratch, "");
    let mesos = framework(&scratch, "--role m --tasks 100 --cpus 1 --mem 4096");
    until(|| mesos.stdout().contains("subscribed"), true);
    let _native = scratch.sleepers("native", "--pool n --count 100 --cpus 3 --mem 1024");
    let _agent = scratch.agent("a1", "--resources cpus:9;mem:18432");
    until(|| scratch.column("frameworks", "running"), ["3", "2"]);
}
