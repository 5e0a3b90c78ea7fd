//! `tender workers`, as an engine in another language speaks to it.

use std::io::{PipeWriter, Write};

use serde_json::{Value, json};

use crate::harness::{Process, Scratch, until};

pub(crate) struct Engine {
    bridge: Process,
    requests: PipeWriter,
    /// How many reports have been taken.
    heard: usize,
}

impl Engine {
    /// With a framework named `engine`, whose workers have this shape and run this script.
    pub(crate) fn start(scratch: &Scratch, resources: &str, script: &str) -> Self {
        let (bridge, requests) = scratch.spawn_piped(scratch.command("tender workers"));
        let mut engine = Engine { bridge, requests, heard: 0 };
        engine.send(&json!({"type": "open", "name": "engine"}));
        assert_eq!(engine.next("opened")["framework"], scratch.listing("frameworks")[0]["id"]);
        let (command, env) = (["sh", "-c", script], json!({"S": scratch.path("")}));
        engine.send(&json!({"type": "define", "resources": resources, "command": command, "env": env}));
        engine
    }

    pub(crate) fn send(&mut self, request: &Value) {
        writeln!(self.requests, "{request}").unwrap();
    }

    /// The next report but for notes, which must be of this type.
    #[track_caller]
    fn next(&mut self, kind: &str) -> Value {
        until(|| self.reports().len() > self.heard, true);
        let report = self.reports().remove(self.heard);
        self.heard += 1;
        assert_eq!(report["type"], kind, "{report}");
        report
    }

    fn reports(&self) -> Vec<Value> {
        let output = self.bridge.stdout();
        let lines = output.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let reports = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        reports.filter(|report| report["type"] != "note").collect()
    }
}

const WORKER: &str = "echo $TENDER_WORKER >> $S/workers; exec sleep 600";

#[test]
fn a_lost_worker_is_replaced_and_a_drain_asks_for_one_back() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut engine = Engine::start(&scratch, "cpus:1;mem:64", WORKER);
    engine.send(&json!({"type": "want", "workers": 1}));
    let first = engine.next("launched");
    until(|| scratch.numbers("workers"), [0]);
    engine.send(&json!({"type": "ready", "worker": 0}));

    scratch.ok(&format!("tender kill {}", first["task"].as_str().unwrap()));
    assert_eq!(engine.next("ended")["is_own_fault"], false);
    assert_eq!(engine.next("launched")["worker"], 1);
    until(|| scratch.numbers("workers"), [0, 1]);

    scratch.ok("tender drain a1");
    let notice = engine.next("retire");
    assert!(notice["worker"] == 1 && notice["seconds"].as_f64().unwrap() > 0.0, "{notice}");
    engine.send(&json!({"type": "release", "worker": 1, "seconds": 0}));
    assert_eq!(engine.next("ended")["worker"], 1);

    engine.send(&json!({"type": "end", "status": 3}));
    assert_eq!(engine.bridge.exit_code(), 3);
    assert_eq!(scratch.column("frameworks --all", "state"), ["failed"]);
}

#[test]
fn an_engine_that_goes_without_a_word_is_killed_with_its_workers() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut engine = Engine::start(&scratch, "cpus:1;mem:64", WORKER);
    engine.send(&json!({"type": "want", "workers": 2}));
    until(|| scratch.numbers("workers"), [0, 1]);
    drop(engine.requests);
    assert_eq!(engine.bridge.exit_code(), 1);
    assert_eq!(scratch.column("frameworks --all", "state"), ["killed"]);
    assert_eq!(scratch.listing("tasks").len(), 0);
}

#[test]
fn the_engine_hears_why_no_worker_can_be_had() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut engine = Engine::start(&scratch, "cpus:64;mem:64", WORKER);
    engine.send(&json!({"type": "want", "workers": 1}));
    assert!(engine.next("no_agent_fits")["why"].as_str().unwrap().starts_with("cannot start a worker: "));
}

#[test]
fn a_bad_request_ends_the_framework_with_its_cause() {
    let (scratch, _daemons) = Scratch::with_cluster();
    for (request, cause) in [
        (json!({"type": "want", "workers": -1}), "-1"),
        (json!({"type": "want", "wokers": 1}), "wokers"),
        (json!({"type": "release", "worker": 0, "seconds": -1}), "seconds"),
        (json!({"type": "open", "name": "again"}), "only once"),
        (json!(null), "cannot read a request"),
    ] {
        let mut engine = Engine::start(&scratch, "cpus:1;mem:64", WORKER);
        engine.send(&request);
        let why = engine.next("closed")["why"].to_string();
        assert!(why.contains(cause), "{why}");
        assert_eq!(engine.bridge.exit_code(), 1);
    }
    assert_eq!(scratch.column("frameworks --all", "state"), ["failed"; 5]);
}
