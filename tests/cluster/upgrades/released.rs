//! The programs of release 0.1.0, running beside this release's. `.ci/slow released` builds them and runs these.

use std::path::Path;

use serde_json::json;
use tender_sdk::{Command, Task};

use crate::harness::{Process, Scratch, until};
use crate::sdk::{Driven, demand, shell};
use crate::several::Masters;
use crate::terminal::Terminal;

const RESOURCES: &str = "--resources cpus:4;mem:4096;disk:1024";
const RAISED: &str = "the cluster now has version";

impl Scratch {
    /// Like [`Scratch::command`], for a program of the old release.
    fn old_command(&self, line: &str) -> std::process::Command {
        let program = line.split(' ').next().unwrap();
        self.command_from(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("released").join(program), line)
    }

    fn old(&self, line: &str) -> Process {
        self.spawn(self.old_command(line))
    }

    fn old_script(&self, flags: &str, script: &str) -> Process {
        let mut command =
            self.old_command(&format!("tender run {flags} --env S={}", self.path("").display()));
        command.args(["--", "sh", "-c", script]);
        self.spawn(command)
    }

    fn old_master(&self) -> Process {
        let master = self.old(&format!("tender-master --dir master --listen {}", self.address));
        master.await_log("ready; ");
        master
    }

    fn old_agent(&self, name: &str) -> Process {
        let access = "--access master/agent-access.toml";
        let agent = self.old(&format!("tender-agent --dir {name} --name {name} {access} {RESOURCES}"));
        agent.await_log("joined the cluster");
        agent
    }
}

/// Stops a master, starts it again with one release or the other, and waits until it takes part.
fn restart(scratch: &Scratch, masters: &mut Masters, number: u16, release: &str) {
    masters.running.remove(&number);
    let line = masters.command(number, "");
    let master = if release == "0.1.0" { scratch.old(&line) } else { scratch.start(&line) };
    master.await_log("ready; ");
    masters.running.insert(number, master);
    let its_release = || {
        let listed = scratch.listing("masters");
        listed.iter().find(|master| master["address"] == masters.address(number)).unwrap()["release"].clone()
    };
    until(its_release, release);
    masters.await_states(&["follower", "follower", "leader"]);
}

#[test]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
fn three_masters_are_upgraded_under_their_work_and_can_go_back_until_the_last_one_is() {
    let scratch = Scratch::new();
    let mut masters = Masters::of(&scratch, scratch.old_master());
    for number in [1, 2] {
        let master = scratch.old(&masters.command(number, "--join master/access.toml"));
        master.await_log("ready; ");
        masters.running.insert(number, master);
    }
    let agent = scratch.old_agent("a1");
    let gated = |name: &str, flags: &str| {
        let script =
            format!("echo $TENDER_TASK_INDEX >> $S/{name}; until [ -e $S/gate ]; do sleep 0.1; done");
        scratch.old_script(&format!("--name {name} --count 6 {flags}"), &script)
    };
    gated("detached", "--detach --cpus 0.5").succeeds();
    until(|| scratch.numbers("detached").len(), 6);
    // Five of its tasks wait, and none fits the room of the other job's driver.
    let attached = gated("attached", "--cpus 0.6");
    until(|| scratch.numbers("attached").is_empty(), false);

    let new = env!("CARGO_PKG_VERSION");
    let steps = [(2, new), (1, new), (2, "0.1.0"), (0, new), (1, "0.1.0"), (1, new), (2, new)];
    for (number, release) in steps {
        assert!(!masters.running.values().any(|master| master.stderr().contains(RAISED)));
        restart(&scratch, &mut masters, number, release);
        scratch.ok("tender token create --viewer");
    }
    until(|| masters.running.values().any(|master| master.stderr().contains(RAISED)), true);
    let leader = masters.leader();
    masters.kill(leader);
    scratch.old(&masters.command(leader, "")).fails("format 2");
    restart(&scratch, &mut masters, leader, new);

    drop(agent);
    let _agent = scratch.agent("a1", RESOURCES);
    // The driver that takes its place is the stored copy of the old program.
    scratch.crash_driver();
    scratch.write("gate", "");
    attached.succeeds();
    scratch.ok("tender wait detached");
    assert_eq!([scratch.numbers("attached"), scratch.numbers("detached")], [[0, 1, 2, 3, 4, 5]; 2]);
    assert_eq!(
        scratch.column("token list", "kind").iter().filter(|kind| *kind == "viewer").count(),
        steps.len()
    );
}

#[test]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
fn the_history_begins_with_the_upgrade_and_what_an_old_agent_cannot_measure_is_unknown() {
    let scratch = Scratch::new();
    let master = scratch.old_master();
    let _agent = scratch.old_agent("a1");
    scratch.ok("tender run --count 3 -- true");
    assert_eq!(scratch.column("frameworks --all", "finished"), ["3"]);
    scratch.fails("tender usage", "release 0.2.0 or later");

    drop(master);
    let master = scratch.master("");
    master.await_log(RAISED);
    scratch.ok("tender run --name later --count 2 -- true");
    drop(master);
    let _master = scratch.master("");
    let counts = scratch.columns("frameworks --all", &["finished", "failed"]);
    assert_eq!(counts, [json!([null, null]), json!([2, 0])]);
    let tasks = scratch.columns("tasks --all --framework later", &["command", "cpu_seconds", "peak_mem"]);
    assert_eq!(tasks, vec![json!([["true"], null, null]); 2]);
    assert_eq!(scratch.columns("usage", &["cpu_hours", "is_cpu_incomplete"]), [json!([null, true])]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
async fn new_work_waits_for_an_old_agent_to_be_upgraded_and_idle() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let agent = scratch.old_agent("a1");
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let old_work = driven.launch(Task::command(shell("echo begun; exec sleep 600"))).await;
    driven.status(old_work).await;
    until(|| scratch.ok(&format!("tender logs {old_work}")), "begun\n");

    let command = Command::new("pwd").current_dir("/usr");
    driven.scheduler.declare(demand(1, "cpus:1").to_run(&command)).unwrap();
    let is_explained =
        || scratch.ok("tender why test").contains("it needs an agent of release 0.2.0 or later");
    until(is_explained, true);
    assert!(scratch.old("tender why test").succeeds().contains("release=newer"));

    drop(agent);
    let _agent = scratch.agent("a1", RESOURCES);
    until(is_explained, true);
    assert_eq!(scratch.column("agents", "version"), ["1"]);
    assert_eq!(scratch.old(&format!("tender logs {old_work}")).succeeds(), "begun\n");

    driven.scheduler.kill(old_work);
    let new_work = driven.offer().await.accept([Task::command(command)])[0];
    assert_eq!(driven.fate(new_work).await, "finished: exit code 0");
    assert_eq!(scratch.ok(&format!("tender logs {new_work}")), "/usr\n");
}

#[test]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
fn an_old_agent_runs_a_plain_job_without_the_extras_and_piped_input_waits_for_a_new_one() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.old_agent("a1")];
    assert_eq!(
        scratch.spawn(scratch.script("", "echo ${TMPDIR-none} $TENDER_ATTEMPT")).succeeds(),
        "none 0\n"
    );
    Terminal::open(&scratch).enter("tender run -- wc -l; echo status=$?", "0\r\nstatus=0");
    let _host = scratch.sleepers("host", "");
    scratch.fails(&format!("tender exec {} -- true", scratch.running_task()), "release 0.2.0 or later");

    let piped = scratch.feed(scratch.command("tender run -- wc -l"), "a\nb\n");
    piped.await_log("it needs an agent of release 0.2.0");
    let _new = scratch.agent("a2", "");
    assert_eq!(piped.succeeds(), "2\n");
}

#[test]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
fn an_agent_goes_back_without_its_journal_and_keeps_its_volumes() {
    let scratch = Scratch::new();
    let _master = scratch.old_master();
    let agent = scratch.agent("a1", RESOURCES);
    scratch.ok("tender volume create db --agent a1 --size 64");
    scratch.spawn(scratch.script("--volume db", "echo kept > db/note")).succeeds();
    drop(agent);
    scratch.old("tender-agent --dir a1 --name a1 --access master/agent-access.toml").fails("format 2");
    std::fs::remove_file(scratch.path("a1/journal")).unwrap();
    let _agent = scratch.old_agent("a1");
    assert_eq!(scratch.ok("tender run --volume db -- cat db/note"), "kept\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
async fn an_old_master_serves_new_programs_and_they_name_the_release_for_what_it_lacks() {
    let scratch = Scratch::new();
    let _daemons = [scratch.old_master(), scratch.agent("a1", "")];
    assert_eq!(scratch.ok("tender run -- echo attached"), "attached\n");
    scratch.detach("--name job", "echo detached");
    assert_eq!(scratch.ok("tender logs -f job"), "detached\n");

    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let command = Command::new("pwd").current_dir("/usr");
    let needed = "release 0.2.0 or later on every master";
    let refusal = driven.scheduler.declare(demand(1, "cpus:1").to_run(&command)).unwrap_err();
    assert!(refusal.to_string().contains(needed), "{refusal}");
    let task = driven.launch(Task::command(command)).await;
    let fate = driven.fate(task).await;
    assert!(fate.starts_with("invalid") && fate.contains(needed), "{fate}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
async fn a_scheduler_outlasts_asking_a_new_leader_too_soon_and_hears_when_it_may() {
    let scratch = Scratch::new();
    let mut masters = Masters::of(&scratch, scratch.old_master());
    masters.join(1, "");
    masters.join(2, "");
    // It holds the cluster's version back while it is away, and a new master leads.
    masters.kill(0);
    let _agent = scratch.agent("a1", "");
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let command = Command::new("true").current_dir("/");
    let declare = || driven.scheduler.declare(demand(1, "cpus:1").to_run(&command)).is_ok();
    assert!(!declare());

    masters.start(0, "");
    until(declare, true);
    let task = driven.offer().await.accept([Task::command(command)])[0];
    assert_eq!(driven.fate(task).await, "finished: exit code 0");
}

#[test]
#[ignore = "needs release 0.1.0 as tests/install-released leaves it"]
fn a_new_cluster_serves_old_frameworks_and_commands_but_takes_no_old_master() {
    let (scratch, _daemons) = Scratch::with_cluster();
    assert_eq!(scratch.old("hello").succeeds().matches("hello from a1").count(), 10);
    assert_eq!(scratch.old("primes").succeeds(), scratch.ok("primes"));
    assert_eq!(scratch.old_script("", "exit 3").fails("exit code 3"), 3);
    for listing in ["agents", "frameworks --all", "tasks --all", "pools", "masters", "token list"] {
        let rows: Vec<serde_json::Value> =
            serde_json::from_str(&scratch.old(&format!("tender {listing} --json")).succeeds()).unwrap();
        assert_eq!(rows.len(), scratch.listing(listing).len(), "{listing}");
    }

    let join =
        format!("tender-master --dir m1 --listen {} --join master/access.toml", scratch.spare_address());
    scratch.old(&join).fails("masters must run release 0.2.0 or later");
    assert_eq!(scratch.column("masters", "state"), ["leader"]);
}
