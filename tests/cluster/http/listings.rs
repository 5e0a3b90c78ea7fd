//! Reading: the same as the command line, with pages and filters.

use serde_json::{Value, json};

use super::Http;
use crate::harness::{Scratch, until};

#[test]
fn each_listing_is_that_of_the_command_line() {
    let scratch = Scratch::new();
    // Without cgroups nothing is measured, so two readings are the same.
    let _daemons = [scratch.master(""), scratch.agent("a1", "--isolation none --attributes rack:r1")];
    let http = Http::new(&scratch);
    let _job = scratch.sleepers("job", "--count 5 --pool a/b");
    scratch.ok("tender reserve a1 mem:1 --pool a");
    scratch.ok("tender volume create data --agent a1 --size 1 --pool a");
    until(|| scratch.column("tasks", "state"), ["running"; 4]);
    for (path, command) in [
        ("agents", "agents"),
        ("frameworks", "frameworks"),
        ("tasks", "tasks"),
        ("pools", "pools"),
        ("masters", "masters"),
        ("reservations", "reservations"),
        ("volumes", "volume list"),
        ("tokens", "token list"),
        ("services/job/addresses", "addresses job"),
    ] {
        assert!(!scratch.listing(command).is_empty(), "{command}");
        until(|| http.get(path) == Value::from(scratch.listing(command)), true);
    }
    let why = &http.get("frameworks/job")["why"];
    let cause = why["cause"].as_str().unwrap();
    assert_eq!(scratch.ok("tender why job").lines().next(), Some(cause));
    assert!(why["reason"].as_str().unwrap().starts_with(cause), "{why}");
    let summary = http.get("summary");
    let figures = ["/total/cpus", "/used/cpus", "/running", "/pending", "/waiting", "/agents/active"];
    assert_eq!(figures.map(|it| summary.pointer(it).unwrap().as_u64().unwrap()), [4, 4, 4, 1, 1, 1]);
    until(|| http.column("history", "pools").pop().unwrap()["a/b"]["cpus"].clone(), 4);
    let last = http.column("history", "at").pop().unwrap();
    let later = http.column(&format!("history?after={}", last.as_str().unwrap()), "at");
    assert!(later.iter().all(|at| at.as_str() > last.as_str()), "{later:?}");
}

#[test]
fn pages_and_filters_give_each_row_once() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let http = Http::new(&scratch);
    let _swarm = scratch.swarm("300 cpus:2;mem:512");
    scratch.ok("tender run --quiet --name over --count 3 -- true");
    let _small = scratch.start("tender run --quiet --name small --pool b --count 10 -- sleep");
    until(|| http.get("summary")["running"].clone(), 10);
    let _large = scratch.start("tender run --quiet --name Large --pool a/x --count 700 -- sleep");
    until(|| http.get("summary")["running"].clone(), 600);

    let agents = scratch.column("agents", "id");
    let mut tasks = scratch.column("tasks", "id");
    until(|| http.all_ids("agents?limit=100"), agents.clone());
    assert_eq!(http.all_ids("agents?sort=name&limit=70").len(), 300);
    assert_eq!(http.all_ids("tasks?limit=256"), tasks);
    tasks.reverse();
    assert_eq!(http.all_ids("tasks?limit=90&sort=newest"), tasks);
    assert_eq!(http.send("GET agents?search=SWARM-29&limit=2", "").header("x-total-count"), Some("11"));
    assert_eq!(http.get("heat-map")["ids"], json!(agents));
    until(|| http.get("heat-map?resource=mem")["percents"].clone(), json!(vec![50; 300]));
    for (path, rows) in [
        ("tasks?framework=small&limit=4", 10),
        ("tasks?agent=swarm-7", 2),
        ("tasks?state=finished", 3),
        ("tasks?all=true", 603),
        ("tasks?framework=Large&name=58", 16),
        ("agents?state=draining", 0),
    ] {
        assert_eq!(http.all_ids(path).len(), rows, "{path}");
    }
    for (query, names) in [
        ("", &["small", "Large"][..]),
        ("all=true&sort=finished&limit=1", &["over"]),
        ("state=finished", &["over"]),
        ("sort=share", &["Large", "small"]),
        ("pool=a", &["Large"]),
        ("waiting=false", &["small"]),
        ("search=lar", &["Large"]),
    ] {
        assert_eq!(http.column(&format!("frameworks?{query}"), "name"), names, "{query}");
    }
    assert_eq!(http.column("frameworks?all=true", "finished"), [3, 0, 0]);
    assert_eq!(http.get("frameworks/Large")["fair_share"]["cpus"], 590);
}

#[test]
fn logs_stream_as_they_are_written_and_files_are_downloads() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script =
        "echo '<p>' > page.html; echo one; echo oops >&2; until test -e $S/go; do sleep 0.02; done; echo two";
    let http = Http::new(&scratch);
    let job = scratch.spawn(scratch.script("--quiet", script));
    until(|| scratch.column("tasks", "state"), ["running"]);
    let task = format!("GET tasks/{}", scratch.column("tasks", "id")[0]);
    let follower = scratch.spawn(http.command(&format!("{task}/logs?follow=true"), ""));
    until(|| follower.stdout().ends_with("\r\n\r\none\n"), true);
    scratch.write("go", "");
    assert!(follower.succeeds().ends_with("\r\n\r\none\ntwo\n"));
    job.succeeds();

    let read = |rest: &str| http.send(&format!("{task}/{rest}"), "");
    assert_eq!(
        ["logs?tail=3", "logs?tail=99", "logs?stream=stderr"].map(|it| read(it).body),
        ["wo\n", "one\ntwo\n", "oops\n"]
    );
    let file = read("file?path=page.html");
    let headers = ["content-type", "content-disposition", "x-content-type-options"]
        .map(|name| file.header(name).unwrap());
    assert_eq!(
        (file.body.as_str(), headers),
        ("<p>\n", ["application/octet-stream", "attachment", "nosniff"])
    );
    assert_eq!(["file?path=absent", "file?path=../../identity.toml"].map(|it| read(it).status), [404, 400]);
}

#[test]
fn tasks_are_found_by_several_states_and_by_a_part_of_their_frameworks_name() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    assert_eq!(
        scratch
            .spawn(scratch.script("--name Train --count 3", "exit $((TENDER_TASK_INDEX % 2))"))
            .exit_code(),
        1
    );
    // More than the leader gives in one page.
    scratch.ok("tender run --name other --count 300 --cpus 0.1 -- true");
    let _job = scratch.sleepers("retrain", "");
    let live = scratch.running_task();

    assert_eq!(http.all_ids("tasks?state=failed,running,failed&limit=1"), ["fw-1.1.1", &live]);
    let mut expected = vec!["fw-1.1.0", "fw-1.1.1", "fw-1.1.2", &live];
    assert_eq!(http.all_ids("tasks?search=TRAIN&all=true&limit=3"), expected);
    expected.reverse();
    assert_eq!(http.all_ids("tasks?search=TRAIN&all=true&limit=3&sort=newest"), expected);
    http.refuses("GET tasks?state=failed,broken", "", 400, "broken");
}

#[test]
fn a_status_says_more_than_the_state_that_programs_rely_on() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let _job = scratch.sleepers("large", "--cpus 64");
    assert_eq!(scratch.columns("frameworks", &["state", "status"]), [json!(["active", "waiting"])]);
    agent.signal(rustix::process::Signal::TERM);
    until(|| scratch.columns("agents", &["state", "status"]), [json!(["active", "reconnecting"])]);
    assert_eq!(
        [http.column("agents?state=active", "id").len(), http.column("agents?status=active", "id").len()],
        [1, 0]
    );
    let counts = http.get("summary")["agents"].take();
    assert_eq!([&counts["active"], &counts["reconnecting"]], [0, 1]);

    scratch.start("tender move large prdo").await_log("there was no pool prdo");
    assert_eq!(
        scratch.columns("frameworks", &["pool", "original_pool"]),
        [json!(["prdo", tender_sys::login_name()])]
    );
}
