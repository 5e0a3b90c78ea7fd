//! The commands that read the past, under a leader that has not seen it.

use serde_json::{Value, json};

use crate::harness::{Scratch, until};
use crate::http::Http;
use crate::several::Masters;

const SWEEP: &str = "echo row $TENDER_TASK_INDEX | tee out; test $TENDER_TASK_INDEX != 7";

/// Reads, in every way that there is, of the job `sweep` and of the detached job `later`.
fn check_sweep(scratch: &Scratch) {
    until(|| scratch.column("agents", "connected"), ["true"]);
    let frameworks = scratch.columns("frameworks --all", &["name", "state", "finished", "failed"]);
    assert_eq!(frameworks, [json!(["sweep", "failed", 39, 1]), json!(["later", "failed", 0, 1])]);
    assert_eq!(scratch.cells("frameworks --all", "FAILED"), ["1", "1"]);

    let [task] = scratch.listing("tasks --all --framework sweep --state failed").try_into().unwrap();
    assert_eq!((&task["exit_code"], &task["command"]), (&json!(1), &json!(["sh", "-c", SWEEP])));
    assert!(task["ended"].is_string(), "{task}");
    let id = task["id"].as_str().unwrap();
    let steps = scratch.inspect(id)["history"].as_array().unwrap().clone();
    assert_eq!(
        Value::from_iter(steps.iter().map(|step| step["state"].clone())),
        json!(["staging", "running", "failed"])
    );
    assert_eq!(scratch.inspect("sweep")["command"], task["command"]);
    assert_eq!(
        [format!("logs {id}"), format!("get {id} out")].map(|it| scratch.ok(&format!("tender {it}"))),
        ["row 7\n"; 2]
    );
    assert_eq!(scratch.start("tender wait later").fails("exit status 7"), 7);
    assert_eq!(scratch.ok("tender logs later"), "last words\n");

    let (user, between) =
        (task["user"].as_str().unwrap(), scratch.column("frameworks --all", "submitted").remove(1));
    // The detached job has a task and a driver.
    for (filter, frameworks, tasks) in [
        (format!("--user {user}"), 2, 42),
        ("--user somebody-else".into(), 0, 0),
        ("--since 1h".into(), 2, 42),
        (format!("--since {between}"), 1, 2),
    ] {
        let rows =
            ["frameworks", "tasks"].map(|what| scratch.listing(&format!("{what} --all {filter}")).len());
        assert_eq!(rows, [frameworks, tasks], "{filter}");
    }
}

#[test]
fn a_sweep_is_there_after_an_election_and_after_a_restart_of_every_master() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    scratch.spawn(scratch.script("--name sweep --count 40 --quiet", SWEEP)).fails("1 of 40 tasks");
    scratch.detach("--name later", "echo last words; exit 7");
    scratch.fails("tender wait later", "exit status 7");
    until(|| scratch.listing("tasks").len(), 0);
    check_sweep(&scratch);
    let past = scratch.past();

    masters.replace_leader("");
    until(|| scratch.past(), &past[..]);
    check_sweep(&scratch);

    masters.running.clear();
    for number in 0..3 {
        masters.start(number, "");
    }
    masters.running[&0].await_log("ready; ");
    until(|| scratch.past(), &past[..]);
    check_sweep(&scratch);
}

#[test]
fn the_charts_keep_their_samples_through_an_election_and_show_no_fall() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let _job = scratch.sleepers("job", "--count 2");
    let http = Http::new(&scratch);
    let since_start = || -> Vec<Value> {
        let samples: Vec<Value> = serde_json::from_value(http.get("history")).unwrap();
        samples.into_iter().skip_while(|sample| sample["running"] != 2).collect()
    };
    // The first is stored well before the second is taken, and so ahead of this change.
    until(|| since_start().len() >= 2, true);
    scratch.ok("tender token create --viewer");
    let first = since_start().remove(0);

    masters.replace_leader("");
    until(|| http.send("GET history", "").status, 200);
    let inherited = since_start().len();
    until(|| since_start().len() > inherited, true);
    let samples = since_start();
    assert_eq!(samples[0], first);
    let is_level = |sample: &Value| ["running", "used", "total"].iter().all(|&key| sample[key] == first[key]);
    assert!(samples.iter().all(is_level), "{samples:?}");
}
