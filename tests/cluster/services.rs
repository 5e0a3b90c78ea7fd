//! `tender service`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::sorted;
use rustix::process::Signal;

use crate::harness::{Process, Scratch, until};

const QUICK: &str = "[update]\nsettle = '200ms'\n";

fn get(address: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    let mut answer = String::new();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    Ok(answer.rsplit('\n').next().unwrap_or_default().into())
}

impl Scratch {
    fn apply(&self, file: &str) -> Process {
        self.write("web.toml", format!("name = 'web'\n{file}"));
        self.start("tender service web.toml --detach --wait")
    }

    fn web(&self, arguments: &str, more: &str) -> String {
        let program = self.install("web-copy");
        format!(
            "command = ['{program}', {arguments}]\ncount = 3\nresources = 'cpus:1'\nports = 1\nstop_delay = '5s'
            health = {{ http = '/', interval = '100ms', grace = '10m' }}\n{QUICK}{more}"
        )
    }

    fn replicas(&self, key: &str) -> Vec<String> {
        sorted(self.tasks(false).iter().map(|task| task[key].as_str().unwrap().to_owned())).collect()
    }

    /// Asks every listed copy again and again while `change` is made. Gives the fewest listed, and all their answers.
    fn under_load(&self, change: impl FnOnce()) -> (usize, BTreeSet<String>) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let is_done = AtomicBool::new(false);
        let client = || {
            let mut fewest = usize::MAX;
            let mut answers = BTreeSet::new();
            loop {
                let is_last = is_done.load(Ordering::Relaxed);
                let addresses = self.column("addresses web", "address");
                fewest = fewest.min(addresses.len());
                answers.extend(
                    addresses.iter().map(|address| get(address).unwrap_or_else(|error| error.to_string())),
                );
                if is_last {
                    return (fewest, answers);
                }
            }
        };
        std::thread::scope(|scope| {
            let client = scope.spawn(client);
            let stop = Stop(&is_done);
            change();
            drop(stop);
            client.join().unwrap()
        })
    }
}

fn set<const N: usize>(answers: [&str; N]) -> BTreeSet<String> {
    answers.map(String::from).into()
}

#[test]
fn an_update_keeps_the_promised_copies_healthy_with_room_and_without() {
    for (cpus, promised) in [("6.5", 3), ("3.5", 2)] {
        let scratch = Scratch::new();
        let _daemons = (scratch.master(""), scratch.agent("a1", &scratch.resources_with_ports(cpus)));
        let minimum = format!("min_healthy = {promised}");
        let id = scratch.apply(&scratch.web("'old'", &minimum)).succeeds();
        let seen = scratch
            .under_load(|| assert_eq!(scratch.apply(&scratch.web("'new', 300", &minimum)).succeeds(), id));
        assert_eq!(seen, (promised, set(["new", "old"])));
        assert_eq!(scratch.under_load(|| {}), (3, set(["new"])));
    }
}

#[test]
fn a_version_that_never_becomes_healthy_is_rolled_back_and_not_tried_again() {
    let scratch = Scratch::new();
    let _daemons = (scratch.master(""), scratch.agent("a1", &scratch.resources_with_ports("8")));
    scratch.apply(&scratch.web("'old'", "")).succeeds();
    let replicas = scratch.replicas("id");
    let seen = scratch.under_load(|| {
        let broken = scratch.web("'broken'", "timeout = '2s'");
        scratch.apply(&broken).fails("v2 was rolled back: no new replica became healthy in 2s");
        scratch.crash_driver();
        scratch.apply(&broken).fails("v2 was rolled back");
    });
    assert_eq!(seen, (3, set(["old"])));
    until(|| scratch.replicas("id"), replicas);
    scratch.fails("tender service web.toml --detach --wait --retry", "v3 was rolled back");
}

#[test]
fn a_rollback_restores_the_old_files_and_the_same_file_or_a_bad_one_changes_nothing() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let log = scratch.path("log");
    let file =
        format!("command = ['sh', 'run.sh']\nfiles = ['run.sh']\nenv = {{ LOG = '{}' }}\n", log.display());
    let file =
        file + "health = { command = ['test', '-e', 'ready'], interval = '100ms', grace = '10m' }\n" + QUICK;
    scratch.write("run.sh", "echo old >> $LOG; touch ready; exec sleep 600");
    scratch.apply(&file).succeeds();
    let tasks = scratch.column("tasks", "id");
    let mut again = scratch.apply(&file);
    assert!(again.exit_code() == 0 && again.stderr().contains("web is unchanged"));
    scratch.apply(&format!("count = 'two'\n{file}")).fails("line 2, `count`");
    assert_eq!(scratch.column("tasks", "id"), tasks);

    scratch.write("run.sh", "exit 3");
    scratch.apply(&file).fails("exit code 3");
    drop(master);
    let _master = scratch.master("");
    scratch.crash(&tasks[1]);
    until(|| scratch.read("log"), "old\nold\n");
}

#[test]
fn copies_are_spread_scaled_and_replaced_before_a_drain_stops_them() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let agent = |name, rack| {
        scratch.agent(name, &format!("--attributes rack:{rack} {}", scratch.resources_with_ports("4")))
    };
    let _agents = [agent("a1", "a"), agent("a2", "a"), agent("b1", "b")];
    scratch.apply(&scratch.web("'up'", "")).succeeds();
    assert_eq!(scratch.replicas("agent"), ["a1", "a2", "b1"]);

    let kept = scratch.replicas("id");
    let drained = scratch.driver()["agent"].as_str().unwrap().to_owned();
    let by_rack = format!("spread = 'rack'\n{}", scratch.web("'up'", "").replace("count = 3", "count = 4"));
    scratch.apply(&by_rack).succeeds();
    assert_eq!(
        (&scratch.replicas("id")[..3], &scratch.replicas("agent")[2..]),
        (&kept[..], &["b1", "b1"].map(String::from)[..])
    );

    let seen = scratch.under_load(|| {
        scratch.ok(&format!("tender drain {drained}"));
        until(|| scratch.column("tasks", "agent").contains(&drained), false);
    });
    assert_eq!(seen, (4, set(["up"])));
}

#[test]
fn each_copy_keeps_its_volume_through_an_update() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let _agents = ["a1", "a2"].map(|name| scratch.agent(name, "--resources cpus:4;mem:4096;disk:1000"));
    let file = |word| {
        let script = format!(
            "echo {word} $TENDER_TASK_INDEX >> data/log; cp data/log {}-$TENDER_TASK_INDEX; exec sleep 600",
            scratch.path(word).display()
        );
        format!(
            "command = ['sh', '-c', '{script}']\ncount = 2\nvolumes = [{{ name = 'data', size = 10 }}]\n{QUICK}"
        )
    };
    scratch.apply(&file("old")).succeeds();
    until(|| scratch.read("old-0") + &scratch.read("old-1"), "old 0\nold 1\n");
    scratch.apply(&file("new")).succeeds();
    until(|| scratch.read("new-0") + &scratch.read("new-1"), "old 0\nnew 0\nold 1\nnew 1\n");
    assert_eq!(scratch.replicas("agent"), ["a1", "a2"]);
}

#[test]
fn an_attached_service_is_taken_over_by_the_next_command_and_ends_with_ctrl_c() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let start = |count| {
        scratch
            .write("web.toml", format!("name = 'web'\ncommand = ['sleep', '600']\ncount = {count}\n{QUICK}"));
        let service = scratch.start("tender service web.toml");
        service.await_log(&format!("running: {count} of {count}"));
        service
    };
    let first = start(2);
    let replicas = scratch.replicas("id");
    let mut second = start(1);
    first.succeeds();
    until(|| scratch.replicas("id"), &replicas[..1]);
    until(|| scratch.column("services", "state"), ["running"]);
    second.signal(Signal::INT);
    assert_eq!(second.exit_code(), 130);
    until(|| scratch.listing("tasks").len(), 0);
}

#[test]
fn a_first_version_that_crashes_is_reported_and_kept_trying() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let flag = scratch.path("flag");
    let file = format!("command = ['sh', '-c', 'test -e {} && exec sleep 600']\n", flag.display());
    scratch.apply(&file).fails("exit code 1");
    scratch.write("flag", "");
    until(|| scratch.column("services", "state"), ["running"]);
}

#[test]
fn a_missing_volume_costs_no_copy_and_an_update_that_is_overtaken_has_not_succeeded() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let file = |more| format!("command = ['sleep', '600']\n{more}\n{QUICK}");
    scratch.apply(&file("")).succeeds();
    let replicas = scratch.replicas("id");
    scratch.apply(&file("volumes = [{ name = 'absent' }]")).fails("has no volume absent");

    let never_healthy = scratch.apply(&file("health = { command = ['false'], grace = '10m' }"));
    never_healthy.await_log("updating");
    scratch.apply(&file("")).succeeds();
    never_healthy.fails("another file has been applied");
    until(|| scratch.replicas("id"), replicas);

    let _namesake = scratch.sleepers("web", "");
    until(|| scratch.alive("web"), 1);
    assert_eq!(scratch.column("addresses web", "name"), ["0@v1"]);
}

#[test]
fn copies_avoid_an_agent_that_cannot_start_them() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _unable = scratch.agent("a2", "--env PATH=/nowhere");
    scratch.apply(&format!("command = ['sleep', '600']\ncount = 3\n{QUICK}")).succeeds();
    scratch.apply(&format!("command = ['sleep', '601']\ncount = 3\n{QUICK}")).succeeds();
    until(|| scratch.replicas("agent"), ["a1"; 3]);
}
