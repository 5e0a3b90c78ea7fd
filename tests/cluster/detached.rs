//! Cluster mode.

use serde_json::Value;

use crate::harness::{Scratch, until};

/// Each task notes its start and prints, and the odd ones then wait for the file `go`.
const STEPS: &str = "echo $TENDER_TASK_INDEX >> $S/started; echo out $TENDER_TASK_INDEX
    test $((TENDER_TASK_INDEX % 2)) = 0 || until test -e $S/go; do sleep 0.05; done";

impl Scratch {
    /// Gives the framework's id.
    pub(crate) fn detach(&self, flags: &str, script: &str) -> String {
        self.spawn(self.script(&format!("--detach {flags}"), script)).succeeds().trim().into()
    }

    /// The one that is running.
    pub(crate) fn driver(&self) -> Value {
        let running = || self.tasks(true).into_iter().rfind(|task| task["state"] == "running");
        let mut found = None;
        until(|| running().map(|task| found = Some(task)).is_some(), true);
        found.unwrap()
    }

    /// Returns once another has taken its place.
    pub(crate) fn crash_driver(&self) {
        let old = self.driver();
        self.crash(old["id"].as_str().unwrap());
        until(|| self.driver()["id"] != old["id"], true);
    }
}

#[test]
fn a_detached_job_has_its_files_its_logs_and_an_exit_status_that_outlasts_the_master() {
    let scratch = Scratch::new();
    let master = scratch.master("");
    scratch.write("data/words", "hello\n");
    let id = scratch.detach("--name job --file data", "cat data/words; echo oops >&2; exit 7");
    std::fs::remove_dir_all(scratch.path("data")).unwrap();
    assert!(scratch.ok("tender why job").contains("Its driver waits because no agent is connected"));
    let follower = scratch.start("tender logs -f job");
    let waiter = scratch.start(&format!("tender wait {id}"));
    let _agent = scratch.agent("a1", "");
    assert_eq!(waiter.fails("exit status 7"), 7);
    assert_eq!(follower.succeeds(), "hello\n");

    drop(master);
    let _master = scratch.master("");
    assert_eq!(scratch.start("tender wait job").fails("exit status 7"), 7);
    until(|| scratch.column("agents", "connected"), ["true"]);
    let mut logs = scratch.start("tender logs job");
    assert!(logs.exit_code() == 0 && logs.stderr().starts_with("oops\n"));
    assert_eq!(scratch.column("frameworks --all", "exit_status"), ["7"]);
    assert_eq!(scratch.column("token list", "kind"), ["operator", "agent"]);
}

#[test]
fn what_cannot_work_is_refused_before_it_is_handed_over() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.fails("tender run --detach --file absent -- true", "absent");
    scratch.fails("tender run --detach --cpus 0 --mem 0 -- true", "some resource");
    scratch.fails("tender run --detach --local -- true", "--local");
    assert_eq!(scratch.listing("frameworks --all").len(), 0);

    let _attached = scratch.sleepers("attached", "");
    scratch.fails("tender wait attached", "is not detached");
    scratch.fails("tender logs attached", "is not detached");
    let id = scratch.detach("", "sleep 600");
    until(|| scratch.tasks(false).len(), 2);
    scratch.ok(&format!("tender kill {id}"));
    scratch.fails(&format!("tender wait {id}"), "was killed");
    until(|| scratch.listing("tasks").len(), 1);
}

#[test]
fn a_job_repeats_no_task_however_often_its_driver_and_the_master_die() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let id = scratch.detach("--count 20", STEPS);
    until(|| scratch.numbers("started").len(), 8);
    scratch.crash_driver();
    drop(master);
    let _master = scratch.master("");
    scratch.crash_driver();
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
    assert_eq!(scratch.numbers("started"), Vec::from_iter(0..20));
    let logs = scratch.ok(&format!("tender logs {id}"));
    assert!((0..20).all(|index| logs.contains(&format!("out {index}\n"))), "{logs}");
}

#[test]
fn a_gang_goes_on_under_a_driver_on_another_agent() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 3s");
    let first = scratch.agent("first", "--resources cpus:0.5;mem:256");
    let id = scratch.detach("--count 4 --gang --cpus 0.75", STEPS);
    assert_eq!(scratch.driver()["agent"], "first");
    let _second = scratch.agent("second", "");
    until(|| scratch.numbers("started").len(), 4);

    // Its driver lives on, and must have no say once it is replaced.
    drop(first);
    until(|| scratch.driver()["agent"] == "second", true);
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
    assert_eq!(scratch.numbers("started"), [0, 1, 2, 3]);
}

#[test]
fn drivers_beyond_a_tenth_queue() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let ids = [(); 3].map(|()| {
        scratch.detach("--driver-resources cpus:0.2;mem:64", "until test -e $S/go; do sleep 0.05; done")
    });
    until(|| scratch.column("frameworks", "state"), ["active", "active", "queued"]);
    assert!(scratch.ok(&format!("tender why {}", ids[2])).contains("max_drivers allows 0.4 CPUs"));
    scratch.write("go", "");
    for id in &ids {
        scratch.ok(&format!("tender wait {id}"));
    }
}

#[test]
fn a_backup_holds_a_detached_jobs_files() {
    let scratch = Scratch::new();
    let master = scratch.master("");
    scratch.write("words", "hello\n");
    let id = scratch.detach("--file words", "cat words");
    scratch.ok("tender backup saved");
    drop(master);
    std::fs::remove_dir_all(scratch.path("master")).unwrap();
    scratch.ok(&format!("tender-master --dir master --listen {} --restore saved", scratch.address));
    let _daemons = (scratch.master(""), scratch.agent("a1", ""));
    assert_eq!(scratch.ok(&format!("tender logs -f {id}")), "hello\n");
}

#[test]
fn a_flint_job_takes_its_input_along_and_starts_over_with_its_driver() {
    let scratch = Scratch::new();
    let _daemons = (scratch.master(""), scratch.agent("small", "--resources cpus:0.5;mem:512"));
    scratch.write("books/a.txt", "to be or\n");
    scratch.write("books/b.txt", "not to be\n");
    let id =
        scratch.ok("flint --detach --access master/access.toml wordcount --top 2 books/*.txt -o out/top");
    std::fs::remove_dir_all(scratch.path("books")).unwrap();
    until(|| scratch.column("frameworks", "pending"), ["1"]);
    scratch.crash_driver();
    let _large = scratch.agent("large", "");
    scratch.ok(&format!("tender wait {id}"));
    assert_eq!(scratch.ok(&format!("tender get {id} out/top")), "be\t2\nto\t2\n");
}
