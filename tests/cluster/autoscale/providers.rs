//! Provider programs: one that can be made to misbehave, and the example.

use std::process::Command;

use super::{GATED, policy, primaries};
use crate::harness::{Process, Scratch, is_running, until};
use crate::namespaces::{Namespace, ip};
use crate::several::Masters;

/// What `start` does depends on the file `mood`.
pub(crate) const MOODY: &str = r#"#!/bin/sh
echo "$@" >> calls
mkdir -p workers
case $1 in
list) ls workers ;;
stop) kill $(cat "workers/$2/pid") 2> /dev/null; rm -rf "workers/$2" ;;
start)
    mkdir "workers/$2" || exit 0
    case $(cat mood) in
    fail) echo "out of
        quota" >&2; exit 3 ;;
    hang) sleep 600 & echo $! > hung; wait ;;
    dud) ;;
    *) (until [ -e open ]; do sleep 0.05; done; exec ./tender-agent --dir "agents/$2") & echo $! > "workers/$2/pid" ;;
    esac
esac
"#;
pub(crate) const FLAGS: &str =
    "--autoscale scale.yaml --provider ./provider --worker-resources cpus:1;mem:1024";

/// Stops the workers that a test leaves. It must outlive the masters.
pub(crate) struct Provider<'a>(&'a Scratch);

impl<'a> Provider<'a> {
    pub(crate) fn new(scratch: &'a Scratch, script: &str, policy: &str) -> Self {
        scratch.write("provider", script);
        scratch.write("scale.yaml", policy);
        scratch.install("tender-agent");
        // A copy that another process has made is not open for writing in any child of this one.
        scratch.shell("install provider copy; mv copy provider");
        Provider(scratch)
    }

    fn calls(&self, kind: &str) -> usize {
        self.0.read("calls").lines().filter(|line| line.starts_with(kind)).count()
    }
}

impl Drop for Provider<'_> {
    fn drop(&mut self) {
        for name in self.0.entries("workers") {
            let _ = with_settings(
                self.0,
                self.0.command_from(&self.0.path("provider"), &format!("provider stop {name}")),
            )
            .status();
        }
    }
}

fn with_settings(scratch: &Scratch, mut command: Command) -> Command {
    let path = format!("{}:{}", scratch.path("").display(), std::env::var("PATH").unwrap());
    command.env("WORKERS_DIR", scratch.path("workers")).env("PATH", path);
    command
}

#[test]
fn a_provider_that_fails_hangs_or_starts_a_dud_is_cleaned_up_after() {
    for (mood, flag, warning) in [
        ("fail", "", "primary` has failed: exit status: 3: out of quota"),
        ("hang", "--provider-timeout 3s", "it took longer than --provider-timeout 3s"),
        ("dud", "--boot-timeout 1s", "has not joined within --boot-timeout 1s"),
    ] {
        let scratch = Scratch::new();
        let provider = Provider::new(&scratch, MOODY, &primaries(1, 1));
        scratch.write("mood", mood);
        let master = scratch.master(&format!("{FLAGS} {flag}"));
        master.await_log(warning);
        let hung = scratch.numbers("hung");
        until(|| provider.calls("stop") > 0 && !hung.iter().any(|&pid| is_running(pid)), true);
        until(|| scratch.ok("tender autoscale").contains(warning), true);
        if mood == "fail" {
            for file in ["mood", "open"] {
                scratch.write(file, "");
            }
            scratch.ok("tender run -- true");
            assert_eq!(scratch.entries("workers"), scratch.column("agents", "name"));
        }
    }
}

#[test]
fn a_change_of_leader_neither_leaks_workers_nor_doubles_them() {
    let scratch = Scratch::new();
    let provider = Provider::new(&scratch, MOODY, &primaries(0, 0));
    let mut masters = Masters::new(&scratch, 1, FLAGS);
    for number in 1..3 {
        masters.join(number, FLAGS);
    }
    masters.await_states(&["follower", "follower", "leader"]);
    let job = scratch.gated("--count 3");
    until(|| scratch.column("frameworks", "pending"), ["3"]);
    scratch.write("more.yaml", primaries(0, 9));
    scratch.ok("tender autoscale apply more.yaml");
    until(|| scratch.entries("workers").len(), 3);
    masters.kill(masters.leader());
    until(|| scratch.ok("tender autoscale").contains("were started have yet to join"), true);
    scratch.write("open", "");
    until(|| scratch.numbers("ran"), [0, 1, 2]);
    scratch.write("gate", "");
    job.succeeds();
    until(|| scratch.entries("workers").len(), 0);
    assert_eq!((provider.calls("start"), provider.calls("stop"), scratch.listing("agents").len()), (3, 3, 0));
}

#[test]
#[ignore = "needs root"]
fn the_example_makes_each_worker_a_namespace_and_one_that_vanishes_is_replaced() {
    let scratch = Scratch::new();
    let host = Namespace::new();
    let groups = "workerConfig: {minInstances: 1, maxInstances: 1}\nsecondaryWorkerConfig: {maxInstances: 2}";
    let _provider =
        Provider::new(&scratch, include_str!("../../../examples/autoscale/netns-provider"), &policy(groups));
    ip(&format!("-n {} link set lo up", host.0));
    for program in ["tender", "tender-master"] {
        scratch.install(program);
    }
    let inside = |line: &str| {
        with_settings(
            &scratch,
            scratch
                .command_from("nsenter".as_ref(), &format!("nsenter --net=/run/netns/{} ./{line}", host.0)),
        )
    };
    let start = |line: &str| -> Process { scratch.spawn(inside(line)) };
    start("provider setup").succeeds();
    let master = start(&format!("tender-master --dir master --listen 198.18.0.1:5050 {FLAGS}"));
    master.await_log("ready; ");

    let mut job =
        inside(&format!("tender run --count 3 --retries 1 --env S={} -- sh -c", scratch.path("").display()));
    job.arg(format!("readlink /proc/self/ns/net >> $S/namespaces; {GATED}"));
    let job = scratch.spawn(job);
    until(|| scratch.numbers("ran").len(), 3);
    assert_eq!(scratch.shell("sort -u namespaces | wc -l").trim(), "3");
    let vanished = scratch.entries("workers").pop().unwrap();
    start(&format!("provider stop {vanished}")).succeeds();
    until(|| scratch.numbers("ran").len(), 4);
    master.await_log("+1 secondary: in place of one");
    scratch.write("gate", "");
    job.succeeds();
    until(|| start("provider list").succeeds().lines().count(), 1);
    assert!(!start("tender agents").succeeds().contains(&vanished));
}
