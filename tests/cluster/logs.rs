//! Status 0 means that the output is whole, and there once.

use crate::harness::{Scratch, until};
use crate::http::Http;

#[test]
fn output_that_is_on_its_way_through_another_process_arrives() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut job = scratch.command("tender run -- bash -c");
    // The reader begins only when the task's own process has gone.
    job.arg("exec > >(while grep -qsv ') Z ' /proc/$$/stat; do sleep 0.01; done; cat); echo last words");
    assert_eq!(scratch.spawn(job).succeeds(), "last words\n");
}

#[test]
fn a_log_that_has_lost_its_start_or_its_end_is_printed_and_fails() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let agent = scratch.agent("a1", "--keep-output 256KiB");
    let numbers: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    scratch.ok("tender run --quiet -- seq 500000");
    let mut logs = scratch.start("tender logs fw-1.1.0");
    assert_eq!(logs.exit_code(), 1);
    assert!(numbers.ends_with(&logs.stdout()) && (150_000..600_000).contains(&logs.stdout().len()));
    logs.fails("MiB of the stdout are missing");
    let http = Http::new(&scratch);
    assert!(http.send("GET tasks/fw-1.1.0/logs?follow=true", "").body.contains("missing"));
    assert_ne!(scratch.spawn(http.command("GET tasks/fw-1.1.0/logs", "")).exit_code(), 0);

    scratch.ok("tender run --quiet -- echo 123456789");
    scratch.write("a1/logs/fw-2.1.0/stdout.0", "1234");
    scratch.fails("tender logs fw-2.1.0", "6 B of the stdout are missing");
    std::fs::remove_dir_all(scratch.path("a1/logs/fw-2.1.0")).unwrap();
    drop(agent);
    let _agent = scratch.agent("a1", "");
    scratch.fails("tender logs fw-2.1.0", "10 B of the stdout are missing");
}

#[test]
fn a_detached_jobs_lines_are_there_once_however_often_its_driver_dies() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "for step in 1 2 3; do echo step $step; until test -e $S/go$step; do sleep 0.05; done; done";
    let id = scratch.detach("", script);
    let follower = scratch.start(&format!("tender logs -f {id}"));
    for step in 1..=3 {
        until(|| follower.stdout().lines().count(), step);
        scratch.crash_driver();
        scratch.write(&format!("go{step}"), "");
    }
    let whole = "step 1\nstep 2\nstep 3\n";
    assert_eq!([follower.succeeds(), scratch.ok(&format!("tender logs {id}"))], [whole; 2]);
    assert_eq!(Http::new(&scratch).send(&format!("GET tasks/{id}/logs"), "").body, whole);
}

#[test]
fn a_detached_flint_jobs_result_is_not_rotated_away() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--keep-output 256KiB")];
    let line = |number| format!("{number:06}{}\n", "x".repeat(93));
    scratch.write("lines", (0..50_000).rev().map(line).collect::<String>());
    let id = scratch.ok("flint --detach --access master/access.toml sort lines").trim().to_owned();
    scratch.ok(&format!("tender wait {id}"));
    assert!(scratch.ok(&format!("tender logs {id}")) == (0..50_000).map(line).collect::<String>());
}

#[test]
fn a_job_is_listed_as_finished_only_if_it_succeeded() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run -- true");
    scratch.fails("tender run -- false", "exit code 1");
    let mut interrupted = scratch.sleepers("job", "");
    interrupted.signal(rustix::process::Signal::INT);
    assert_eq!(interrupted.exit_code(), 130);
    scratch.write("edges", "not a number\n");
    scratch.fails("flint --access master/access.toml logistic edges", "edges");
    let mut unprinted = scratch.command("flint --access master/access.toml wordcount edges");
    let full = std::fs::File::create("/dev/full").unwrap();
    assert!(!unprinted.stdout(full).stderr(std::process::Stdio::null()).status().unwrap().success());
    scratch.ok("flint --access master/access.toml wordcount --top 0 edges");
    let states = ["finished", "failed", "killed", "failed", "failed", "finished"];
    until(|| scratch.column("frameworks --all", "state"), states);
}
