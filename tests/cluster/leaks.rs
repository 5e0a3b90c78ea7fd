//! Nothing is left behind, or shown to those whom it does not concern.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{PROGRAMS, Scratch, until};
use crate::http::Http;
use crate::web::{Server, answer};

#[test]
fn a_detached_jobs_environment_is_never_stored_in_the_clear_and_its_files_go_at_its_end() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("key", "swordfish");
    let script = "test -n \"$PASSWORD\" && rm key && touch $S/up && until test -e $S/go; do sleep 0.05; done";
    let id = scratch.detach("--env PASSWORD=hunter2 --file key", script);
    until(|| scratch.path("up").exists(), true);
    assert_eq!(scratch.files_with("master a1", "hunter2"), "");
    assert_ne!(scratch.files_with("master", "swordfish"), "");
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
    until(|| scratch.files_with("master a1", "swordfish"), "");
    assert_eq!(scratch.files_with("master a1", "hunter2"), "");

    // The history is compressed, so it is asked. It has a task's arguments, and only the program of a driver.
    let records = scratch.listing("tasks --all");
    let words: Vec<_> = records.iter().map(|task| task["command"].as_array().unwrap().len()).collect();
    assert!(words == [1, 3] && !json!(records).to_string().contains("hunter2"), "{records:?}");
}

#[test]
fn a_job_that_is_sent_over_http_is_on_no_command_line() {
    let scratch = Scratch::new();
    scratch.install("tender");
    scratch.shell(
        "printf '#!/bin/sh\\necho \"$@\" >> %s/arguments; exec %s/tender \"$@\"' $PWD $PWD > cli; chmod +x cli"
    );
    let _daemons =
        [scratch.master(&format!("--cli {}", scratch.path("cli").display())), scratch.agent("a1", "")];
    // An upgrade replaces the file, and the master goes on with the one of its own release.
    scratch.shell("rm cli; echo broken > cli");
    let job = json!({"env": {"PASSWORD": "hunter2"}, "command": ["sh", "-c", "echo $PASSWORD"]});
    Http::new(&scratch).send("POST jobs", &job.to_string()).expect(202);
    assert_eq!(scratch.ok("tender logs -f fw-1"), "hunter2\n");
    // The program has run once, as the driver, and the master has not run it to submit the job.
    assert_eq!(scratch.read("arguments"), "drive-job\n");
}

#[test]
fn a_private_file_arrives_private() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.shell("mkdir dir; touch key dir/tool open; chmod 600 key; chmod 750 dir/tool; chmod 664 open");
    let flags = "--file key --file dir --file open";
    let script = "stat -c %a key dir/tool open";
    let detached = scratch.ok(&format!("tender logs -f {}", scratch.detach(flags, script)));
    assert_eq!([scratch.spawn(scratch.script(flags, script)).succeeds(), detached], ["600\n750\n644\n"; 2]);
}

#[test]
fn a_signed_url_is_not_shown_to_the_host_that_it_redirects_to() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let echo = Server::start(|_, head| answer("200 OK", head.as_bytes()));
    let redirect = format!("302 Found\r\nlocation: http://{}/there", echo.address);
    let first = Server::start(move |_, _| answer(&redirect, b""));
    let head =
        scratch.ok(&format!("tender run --fetch http://{}/head?key=hunter2 -- cat head", first.address));
    assert!(head.starts_with("GET /there") && !head.contains("hunter2"), "{head}");
}

#[test]
fn ended_drivers_share_one_copy_of_their_program() {
    let (scratch, _daemons) = Scratch::with_cluster();
    for _ in 0..3 {
        scratch.ok(&format!("tender wait {}", scratch.detach("", "true")));
    }
    let copies = || {
        let kib: u64 = scratch.shell("du -sk a1 | cut -f 1").trim().parse().unwrap_or(u64::MAX >> 10);
        (kib << 10) / std::fs::metadata(PROGRAMS).unwrap().size()
    };
    until(copies, 1);
}

#[test]
fn a_local_run_that_is_killed_outright_leaves_nothing() {
    let scratch = Scratch::new();
    let job =
        scratch.spawn(scratch.script("--local --count 2 --cpus 0.1", "echo $$ >> $S/pids; exec sleep 600"));
    let folders = || scratch.entries("").iter().filter(|name| name.starts_with("tender-")).count();
    until(|| (scratch.alive("pids"), folders()), (2, 1));
    let cgroups = scratch.shell(&format!(
        "grep -o '[^/]*tender[^/]*/fw-' /proc/{}/cgroup || true",
        scratch.numbers("pids")[0]
    ));
    job.signal(Signal::KILL);
    until(|| (scratch.alive("pids"), folders()), (0, 0));
    if let Some((parent, _)) = cgroups.split_once('/') {
        until(|| scratch.shell(&format!("find /sys/fs/cgroup -name '{parent}' 2> /dev/null || true")), "");
    }
}
