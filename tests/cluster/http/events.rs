//! The stream of events.

use serde_json::Value;

use super::Http;
use crate::harness::{Process, Scratch, until};

pub(super) fn follow(http: &Http, query: &str) -> Process {
    let stream = http.scratch.spawn(http.command(&format!("GET events?{query}"), ""));
    until(|| told(&stream).into_iter().next(), Some("start".to_owned()));
    stream
}

/// Each event as its type and its change.
pub(super) fn told(stream: &Process) -> Vec<String> {
    let event = |line: &str| {
        let event: Value = serde_json::from_str(line.strip_prefix("data: ")?).ok()?;
        Some(
            [&event["type"], &event["change"]]
                .map(Value::as_str)
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    stream.stdout().lines().filter_map(event).collect()
}

#[test]
fn a_reader_hears_what_happens_can_resume_and_is_cut_off_with_its_token() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let http = Http::new(&scratch);
    let (viewer, id) = http.become_holder_of(r#"{"kind": "viewer"}"#);
    let all = follow(&viewer, "");
    let few = follow(&viewer, "types=agent,policy");
    let _agent = scratch.agent("a1", "");
    scratch.ok("tender run --quiet -- sleep 0.1");
    scratch.ok("tender order / fifo");
    scratch.ok("tender drain a1");
    let expected = [
        "start",
        "agent connected",
        "framework submitted",
        "framework connected",
        "task staging",
        "task running",
        "task finished",
        "framework finished",
        "policy",
        "agent draining",
        "agent drained",
    ];
    // An agent does not report a state that is already over.
    let certain =
        |events: Vec<String>| events.into_iter().filter(|it| it != "task running").collect::<Vec<_>>();
    until(|| certain(told(&all)), certain(expected.map(String::from).into()));
    until(|| told(&few), [0, 1, 8, 9, 10].map(|index| expected[index]));

    let printed = few.stdout();
    let third = printed.lines().filter_map(|line| line.strip_prefix("id: ")).nth(2).unwrap();
    let resumed = follow(&http.with_flags(&["-H", &format!("Last-Event-ID: {third}")]), "");
    until(|| told(&resumed), ["start", "agent draining", "agent drained"]);

    scratch.ok(&format!("tender token revoke {id}"));
    all.succeeds();
}
