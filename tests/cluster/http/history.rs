//! What only the history has, through the API and the command line alike.

use serde_json::{Value, json};
use tender_sdk::{Command, Framework, Task};

use super::Http;
use crate::harness::{Process, Scratch, until};
use crate::sdk::Driven;

/// Starts the master again once all that has ended is recorded, so that only the history knows its tasks.
fn restart(scratch: &Scratch, master: Process) -> Process {
    until(|| scratch.listing("frameworks --all").iter().all(|row| row["ended"].is_string()), true);
    drop(master);
    let master = scratch.master("");
    until(|| scratch.column("agents", "connected").iter().all(|connected| connected == "true"), true);
    master
}

fn inspect(scratch: &Scratch, target: &str) -> Value {
    serde_json::from_str(&scratch.ok(&format!("tender inspect {target} --json"))).unwrap()
}

/// The cell of a table's first row under this header.
fn cell(table: &str, header: &str) -> String {
    let lines = Vec::from_iter(table.lines());
    let rest: String = lines[1].chars().skip(lines[0].find(header).unwrap()).collect();
    rest.split("  ").next().unwrap().into()
}

#[test]
fn a_sweep_is_listed_filtered_inspected_and_read_after_a_restart() {
    let scratch = Scratch::new();
    let (master, _agent) = (scratch.master(""), scratch.agent("a1", ""));
    let script = "echo row $TENDER_TASK_INDEX | tee out; test $TENDER_TASK_INDEX != 1";
    scratch.spawn(scratch.script("--name sweep --count 3 --quiet", script)).fails("exit code 1");
    let _master = restart(&scratch, master);
    let http = Http::new(&scratch);

    let user = &scratch.column("frameworks --all", "user")[0];
    for (listing, query, flags, rows) in [
        ("tasks", "", "", 0),
        ("tasks", "all=true", "--all", 3),
        ("tasks", "state=failed", "--state FAILED", 1),
        ("tasks", "since=1h", "--since 1h", 3),
        ("tasks", "since=now", "--since now", 0),
        ("tasks", &format!("all=true&user={user}"), &format!("--all --user {user}"), 3),
        ("tasks", "all=true&user=other", "--all --user other", 0),
        ("tasks", "all=true&agent=a1&name=2", "--all --agent a1 --name 2", 1),
        ("tasks", "all=true&agent=ag-9", "--all --agent ag-9", 0),
        ("frameworks", "since=yesterday", "--since yesterday", 1),
        ("frameworks", "since=now", "--since now", 0),
        ("frameworks", "all=true&user=other", "--all --user other", 0),
    ] {
        let printed = scratch.listing(&format!("{listing} {flags}"));
        assert_eq!(printed.len(), rows, "{listing} {flags}");
        assert_eq!(http.get(&format!("{listing}?{query}")), Value::from(printed), "{listing}?{query}");
    }

    let id = &scratch.column("tasks --state failed", "id")[0];
    let task = http.get(&format!("tasks/{id}"));
    assert_eq!(task, inspect(&scratch, id));
    assert_eq!([&task["user"], &task["command"]], [&json!(user), &json!(["sh", "-c", script])]);
    assert!(task["ended"].as_str() >= task["launched"].as_str(), "{task}");
    let sweep = http.get("frameworks/sweep");
    assert_eq!(sweep, inspect(&scratch, "sweep"));
    assert_eq!(["finished", "failed", "unlisted"].map(|key| sweep[key].clone()), [2, 1, 0]);
    assert_eq!(sweep["command"], task["command"]);
    let read = |what| http.send(&format!("GET tasks/{id}/{what}"), "").body;
    assert_eq!(["logs", "file?path=out"].map(read), ["row 1\n"; 2]);
    assert_eq!(http.get("summary").get("history_fault"), Some(&Value::Null));

    let frameworks = scratch.ok("tender frameworks --all");
    assert_eq!(["FINISHED", "FAILED"].map(|header| cell(&frameworks, header)), ["2", "1"]);
    let tasks = scratch.ok("tender tasks --state failed");
    assert_eq!(cell(&tasks, "COMMAND"), "sh -c 'echo row $TENDER_TASK_INDEX | te…");
    assert_eq!(cell(&tasks, "REASON"), "exit code 1");
    assert!(cell(&tasks, "RAN").ends_with('s'), "{tasks}");
    for target in [id.as_str(), "sweep"] {
        assert!(scratch.ok(&format!("tender inspect {target}")).contains(script), "{target}");
    }
    scratch.start("tender tasks --framework sweep").await_log("has ended; add --all");
}

#[test]
fn the_cost_of_a_live_framework_is_said_to_be_that_of_its_ended_tasks() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run --quiet --name ended -- true");
    let _live = scratch.sleepers("live", "");
    let remarks =
        |name: &str| scratch.ok(&format!("tender inspect {name}")).matches("ended tasks only").count();
    until(|| ["ended", "live"].map(remarks), [0, 2]);
}

#[test]
fn a_listing_of_live_tasks_refuses_an_agent_that_is_not_there() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.fails("tender tasks --agent ag-999", "ag-999");
    assert_eq!(Http::new(&scratch).send("GET tasks?agent=ag-999", "").status, 404);
}

#[test]
fn a_command_reaches_only_its_owner_and_operators_whoever_has_read_before() {
    let scratch = Scratch::new();
    // An emulated agent runs tasks for any user.
    let _daemons = [scratch.master(""), scratch.swarm("1 cpus:2;mem:512")];
    scratch.ok("tender run --quiet --user ana -- true hunter2");
    let _live = scratch.start("tender run --quiet --user ana -- sleep hunter2");
    until(|| scratch.listing("tasks").len(), 1);
    until(|| inspect(&scratch, "fw-1")["command"].is_array(), true);

    let operator = Http::new(&scratch);
    let holders = [
        json!({"kind": "user", "user": "ana"}),
        json!({"kind": "user", "user": "other"}),
        json!({"kind": "viewer"}),
    ];
    let [owner, other, viewer] = holders.map(|holder| operator.become_holder_of(&holder.to_string()).0);
    let told = |path: &str| {
        [&operator, &owner, &other, &viewer].map(|reader| reader.get(path).to_string().contains("hunter2"))
    };
    for path in ["tasks", "tasks?state=finished", "tasks/fw-1.1.0", "tasks/fw-2.1.0", "frameworks/fw-1"] {
        assert_eq!(told(path), [true, true, false, false], "{path}");
    }
    for path in ["frameworks", "frameworks?all=true&sort=name", "usage", "summary"] {
        assert_eq!(told(path), [false; 4], "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn frameworks_that_the_leader_has_forgotten_are_paged_sorted_and_read() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run --quiet --name first --pool old -- echo kept");
    let later = tender_protocol::limits::Stored::NEWEST.ended_frameworks + 50;
    let access = scratch.access("access.toml");
    for _ in 0..later {
        Driven::connect_as(&access, Framework::new("later")).await.scheduler.finish().await.unwrap();
    }
    let http = Http::new(&scratch);

    let mut ids = Vec::from_iter((1..=later + 1).map(|number| format!("fw-{number}")));
    until(|| scratch.column("frameworks --all", "id"), ids.clone());
    assert_eq!(scratch.ok("tender frameworks --all").lines().count(), 1 + ids.len());
    assert_eq!(http.all_ids("frameworks?all=true&limit=300"), ids);
    ids.reverse();
    assert_eq!(http.all_ids("frameworks?all=true&sort=newest&limit=300"), ids);
    for query in ["pool=old", "search=FIRST&sort=newest", "state=finished&search=first&sort=name"] {
        assert_eq!(http.all_ids(&format!("frameworks?all=true&{query}")), ["fw-1"], "{query}");
    }
    assert_eq!(http.send("GET tasks/fw-1.1.0/logs", "").body, "kept\n");
    assert_eq!(scratch.ok("tender logs fw-1.1.0"), "kept\n");
    assert!(scratch.ok("tender why first").contains("It has ended"));
    assert_eq!(inspect(&scratch, "first")["finished"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn recorded_work_of_an_executor_has_the_sandbox_of_that_executor() {
    let scratch = Scratch::new();
    let (master, _agent) = (scratch.master(""), scratch.agent("a1", ""));
    let script = format!("echo shared | tee out; exec {}", scratch.install("puppet"));
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let executor = driven.launch(Task::executor(Command::new("sh").args(["-c", &script]))).await;
    let work = driven.scheduler.assign(executor, "pid").unwrap();
    driven.end(work).await;
    driven.scheduler.finish().await.unwrap();
    let _master = restart(&scratch, master);

    let http = Http::new(&scratch);
    let read = |what| http.send(&format!("GET tasks/{work}/{what}"), "").body;
    assert_eq!(["logs", "file?path=out"].map(read), ["shared\n"; 2]);
    let printed =
        [format!("tender logs {work}"), format!("tender get {work} out")].map(|line| scratch.ok(&line));
    assert_eq!(printed, ["shared\n"; 2]);
}
