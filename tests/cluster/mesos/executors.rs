//! Custom executors. Each is a process that only waits, and the test speaks for it.

use std::collections::BTreeMap;
use std::net::TcpStream;

use serde_json::json;

use super::*;
use crate::harness::{next_number, until};

struct Executor {
    env: BTreeMap<String, String>,
}

fn info(name: &str) -> Value {
    json!({"executor_id": id(name), "command": {"value": "env > env.new; mv env.new env; exec sleep 600"}, "data": encode("for it"), "shutdown_grace_period": {"nanoseconds": 90_000_000_000_u64}})
}

fn assigned(name: &str, rest: Value) -> Value {
    task(name, with(json!({"executor": info("e")}), rest))
}

fn status(task: &str, state: &str, rest: Value) -> Value {
    let uuid = encode(format!("{:16}", next_number()));
    with(
        json!({"task_id": id(task), "state": format!("TASK_{state}"), "source": "SOURCE_EXECUTOR", "uuid": uuid}),
        rest,
    )
}

impl Executor {
    /// The first that has been launched.
    fn find(scratch: &Scratch) -> Self {
        let read = || scratch.read("a1/sandboxes/fw-1.1.0/env");
        until(|| read().is_empty(), false);
        Executor {
            env: read()
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        }
    }

    fn address(&self) -> &str {
        &self.env["MESOS_AGENT_ENDPOINT"]
    }

    fn send(&self, kind: &str, payload: Value) -> Response {
        let [framework, executor] =
            ["MESOS_FRAMEWORK_ID", "MESOS_EXECUTOR_ID"].map(|name| id(&self.env[name]));
        let call = json!({"type": kind, "framework_id": framework, "executor_id": executor, kind.to_lowercase(): payload});
        send(self.address(), "POST /api/v1/executor", JSON, &call.to_string())
    }

    #[track_caller]
    fn update(&self, status: &Value) {
        self.send("UPDATE", json!({"status": status})).is(202, "");
    }
}

#[test]
fn an_executor_is_told_all_that_mesos_tells_and_its_updates_arrive_unchanged() {
    let (scratch, _daemons) = cluster("--env PATH=/bin:/usr/bin:/elsewhere");
    let mut scheduler = Scheduler::new(&scratch, json!({}));
    let large = encode(vec![7; 5 << 20]);
    let other = json!({"executor": with(info("e"), json!({"name": "other"}))});
    scheduler.launch(&[
        assigned("a", json!({"data": large})),
        assigned("b", json!({"data": large})),
        assigned("c", other),
    ]);
    scheduler.expect("c", &["ERROR TASK_INVALID"]);
    let executor = Executor::find(&scratch);
    let variables = ["PATH", "MESOS_CHECKPOINT", "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", "MESOS_SLAVE_ID"]
        .map(|name| &executor.env[name]);
    assert_eq!(variables, ["/bin:/usr/bin:/elsewhere", "0", "90secs", "ag-1"]);
    assert!(
        executor.address().starts_with("127.0.0.1:") && executor.env["MESOS_SANDBOX"] == executor.env["PWD"]
    );
    executor.send("MESSAGE", json!({"data": ""})).is(403, "not subscribed");
    executor.send("HEARTBEAT", Value::Null).is(403, "not subscribed");
    let mut stranger = Executor { env: executor.env.clone() };
    stranger.env.insert("MESOS_EXECUTOR_ID".into(), "unknown".into());
    stranger.send("SUBSCRIBE", json!({})).is(400, "no executor");

    let mut events = executor.send("SUBSCRIBE", json!({}));
    let welcome = events.next("SUBSCRIBED");
    assert_eq!(
        (&welcome["framework_info"]["id"], &welcome["executor_info"]["data"]),
        (&scheduler.id, &json!(encode("for it")))
    );
    assert!(
        ["a", "b"].iter().all(
            |name| events.next_where("LAUNCH", |it| it["task"]["name"] == *name)["task"]["data"] == large
        )
    );
    assert_eq!(
        send(executor.address(), "GET /state", "", "").json()["frameworks"][0]["executors"][0]["tasks"][1]["id"],
        "b"
    );
    for flaw in [
        json!({"uuid": encode("short")}),
        json!({"source": "SOURCE_AGENT"}),
        json!({"state": "TASK_STAGING"}),
        json!({"data": encode(vec![0; 6 << 20])}),
    ] {
        executor.send("UPDATE", json!({"status": status("a", "RUNNING", flaw)})).is(400, "");
    }

    let details = json!({"message": "half\nway", "labels": {"labels": [{"key": "k", "value": "v"}]}, "healthy": true, "timestamp": 5.0});
    let sent = [
        status("a", "RUNNING", details),
        status("a", "RUNNING", json!({"timestamp": 6.0})),
        status("a", "FINISHED", json!({"data": large, "timestamp": 7.0})),
    ];
    for update in sent.iter().chain([&status("a", "FAILED", json!({}))]) {
        executor.update(update);
        assert_eq!(events.next("ACKNOWLEDGED")["uuid"], update["uuid"]);
    }
    for update in sent {
        let received = scheduler.peek("a");
        assert!(
            received == with(update, json!({"agent_id": id("ag-1"), "executor_id": id("e")})),
            "{:.500}",
            received.to_string()
        );
        scheduler.acknowledge(&received);
    }

    let address = json!({"agent_id": id("ag-1"), "executor_id": id("e")});
    let message = with(address.clone(), json!({"data": encode("both ways")}));
    scheduler.call("MESSAGE", message.clone());
    executor.send("MESSAGE", events.next("MESSAGE")).is(202, "");
    assert_eq!(scheduler.events.next("MESSAGE"), message);
    let kill = json!({"task_id": id("b"), "kill_policy": {"grace_period": {"nanoseconds": 9}}});
    scheduler.call("KILL", kill.clone());
    assert_eq!(events.next("KILL"), kill);

    scheduler.call("SHUTDOWN", address.clone());
    events.next("SHUTDOWN");
    let offer = scheduler.offer();
    scheduler.accept(&offer, &[launch(&[assigned("late", json!({}))])]);
    scheduler.expect("late", &["LOST EXECUTOR_TERMINATED"]);
    scratch.crash("fw-1.1.0");
    scheduler.expect("b", &["FAILED EXECUTOR_TERMINATED"]);
    let failure = scheduler.events.next("FAILURE");
    assert!(
        failure["executor_id"] == id("e")
            && failure["status"].is_i64()
            && scheduler.events.passed_over("UPDATE") == 0
    );
    while events.record().is_some() {}
    assert_eq!(scratch.entries("a1/mesos"), [""; 0]);
}

#[test]
fn an_executor_subscribes_again_after_its_agent_has_restarted() {
    let (scratch, [_master, agent]) = cluster("");
    let mut scheduler = Scheduler::new(&scratch, json!({"checkpoint": true}));
    scheduler.launch(&["running", "unacknowledged", "missed"].map(|name| assigned(name, json!({}))));
    let executor = Executor::find(&scratch);
    assert_eq!([&executor.env["MESOS_CHECKPOINT"], &executor.env["MESOS_RECOVERY_TIMEOUT"]], ["1", "15mins"]);
    let mut events = executor.send("SUBSCRIBE", json!({}));
    events.next_where("LAUNCH", |launch| launch["task"]["name"] == "missed");
    executor.update(&status("running", "RUNNING", json!({})));
    scheduler.expect("running", &["RUNNING"]);

    drop(agent);
    let _agent = scratch.agent("a1", "");
    let unsent = json!({"status": status("unacknowledged", "FINISHED", json!({}))});
    let held = json!({"unacknowledged_tasks": [assigned("unacknowledged", json!({}))], "unacknowledged_updates": [unsent]});
    let mut events = executor.send("SUBSCRIBE", held);
    scheduler.expect("unacknowledged", &["FINISHED"]);
    scheduler.expect("missed", &["LOST AGENT_DISCONNECTED"]);
    scheduler.call("KILL", json!({"task_id": id("running")}));
    assert_eq!(events.next("KILL")["task_id"], id("running"));
    executor.update(&status("running", "KILLED", json!({})));
    scheduler.expect("running", &["KILLED"]);
    let offer = scheduler.offer_of(4.0);
    assert_eq!(offer["executor_ids"], json!([id("e")]));

    let tasks = ["x", "y"].map(|name| task(name, json!({})));
    scheduler.accept(&offer, &[json!({"type": "LAUNCH_GROUP", "launch_group": {"executor": info("e"), "task_group": {"tasks": tasks}}})]);
    assert_eq!(events.next("LAUNCH_GROUP")["task_group"]["tasks"], json!(tasks));
    scratch.crash("fw-1.1.0");
    assert_eq!(scheduler.events.next("FAILURE")["status"], 9);
    until(|| TcpStream::connect(executor.address()).is_err(), true);
}

#[test]
fn what_an_executor_says_before_it_exits_arrives_however_far_behind_its_scheduler_is() {
    let (scratch, _daemons) = cluster("");
    let mut scheduler = Scheduler::new(&scratch, json!({}));
    let names = ["a", "b", "c", "d"];
    scheduler.launch(&names.map(|name| assigned(name, json!({}))));
    let executor = Executor::find(&scratch);
    let mut events = executor.send("SUBSCRIBE", json!({}));
    events.next_where("LAUNCH", |launch| launch["task"]["name"] == "d");
    let large = json!({"data": encode(vec![7; 5_900_000])});
    for name in &names[..3] {
        executor.update(&status(name, "FINISHED", large.clone()));
    }
    for _ in &names[..3] {
        events.next("ACKNOWLEDGED");
    }
    for _ in 0..3 {
        executor.update(&status("d", "RUNNING", json!({})));
    }
    executor.update(&status("d", "FINISHED", json!({})));
    executor.send("MESSAGE", json!({"data": encode("bye")})).is(202, "");
    drop(events);
    scratch.crash("fw-1.1.0");
    scheduler.expect("d", &["RUNNING", "RUNNING", "RUNNING", "FINISHED"]);
    assert_eq!(scheduler.events.next("MESSAGE")["data"], encode("bye"));
}

#[test]
fn the_tasks_of_an_executor_that_cannot_start_say_why() {
    let (scratch, _daemons) = cluster("");
    let mut scheduler = Scheduler::new(&scratch, json!({}));
    let executor = |name, command| json!({"executor": {"executor_id": id(name), "command": command, "resources": [scalar("cpus", 0.5)]}});
    let unfetchable = executor("u", json!({"value": "true", "uris": {"value": "/no/such/file"}}));
    scheduler.launch(&[
        task("t", unfetchable),
        task("exits", executor("x", json!({"value": "sleep 0.2; exit 7"}))),
    ]);
    assert!(
        scheduler.expect("t", &["FAILED CONTAINER_LAUNCH_FAILED"])["message"]
            .as_str()
            .unwrap()
            .contains("cannot fetch file")
    );
    scheduler.expect("exits", &["FAILED EXECUTOR_TERMINATED"]);
    assert_eq!(scheduler.events.next_where("FAILURE", |it| it["executor_id"] == id("x"))["status"], 7 << 8);
    scheduler.offer_of(4.0);
}

#[test]
#[ignore = "needs root"]
fn another_user_can_neither_speak_for_an_executor_nor_fetch_what_is_closed_to_them() {
    let (scratch, _daemons) = cluster("");
    let credentials = super::calls::basic(&scratch, "--user nobody");
    let mut scheduler =
        Scheduler::at(&scratch.spare_address(), &credentials, &subscription(json!({"user": "nobody"})));
    let theft = json!({"command": {"value": "true", "uris": {"value": scratch.path("master/access.toml")}}});
    scheduler.launch(&[assigned("t", json!({})), task("theft", theft)]);
    assert!(
        scheduler.expect("theft", &["FAILED CONTAINER_LAUNCH_FAILED"])["message"]
            .as_str()
            .unwrap()
            .contains("denied")
    );
    let executor = Executor::find(&scratch);
    executor.send("SUBSCRIBE", json!({})).is(403, "another user's");
    send(executor.address(), "GET /state", "", "").is(403, "no executor");
    let own = scratch
        .shell(&format!("setpriv --reuid nobody curl -qs --noproxy '*' http://{}/state", executor.address()));
    assert!(own.contains("fw-1.1.0") && executor.address().rsplit(':').next().unwrap().len() == 3, "{own}");
}
