use serde_json::json;

use super::*;
use crate::limits::MESOS_CALL_VALUES;
use crate::scheduler::{Call, Capability, Event, Head};

fn call(body: &Value) -> Result<Call, String> {
    read_call::<Head, Call>(body.to_string().as_bytes()).map(|(_, call)| call)
}

#[test]
fn every_liberty_that_mesos_allows_gives_the_same_call() {
    let subscribe = |info| match call(&json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": info}})) {
        Ok(Call::Subscribe(subscription)) => subscription.framework_info,
        other => panic!("{other:?}"),
    };
    let strict = subscribe(json!({
        "user": "ana", "name": "f", "failover_timeout": 5.0, "checkpoint": true, "roles": ["a"],
        "capabilities": [{"type": "MULTI_ROLE"}],
    }));
    let mut loose = subscribe(json!({
        "user": "ana", "name": "f", "failover_timeout": "5", "checkpoint": "true", "roles": "a", "id": null, "new": [1],
        "capabilities": [{"type": "MULTI_ROLE"}, {"type": "TELEPATHY"}, {}],
    }));
    assert!(loose.can(Capability::MultiRole) && !loose.can(Capability::PartitionAware));
    loose.capabilities.truncate(1);
    assert_eq!(write(&loose), write(&strict));
}

#[test]
fn an_error_names_the_field() {
    let cases = [
        (json!([]), "not a JSON object"),
        (json!({"kill": {}}), "no `type`"),
        (json!({"type": "teardown"}), "capitals"),
        (json!({"type": "DANCE"}), "none of SUBSCRIBE, "),
        (json!({"type": "KILL"}), "kill: it is missing"),
        (json!({"type": "KILL", "kill": {"task_id": null}}), "missing field `task_id`"),
        (json!({"type": "KILL", "kill": {"task_id": "t"}}), "kill.task_id: invalid type"),
        (json!({"type": "KILL", "kill": {"task_id": ["t"]}}), "kill.task_id: invalid type"),
        (json!({"type": "DECLINE", "decline": {"filters": {"refuse_seconds": "soon"}}}), "refuse_seconds"),
        (json!({"type": "REVIVE", "revive": {"roles": vec![""; MESOS_CALL_VALUES]}}), "at most"),
    ];
    for (body, naming) in cases {
        let error = call(&body).unwrap_err();
        assert!(error.contains(naming), "{error}");
    }
    assert!(read_call::<Head, Call>(format!(r#"{{"a":{}"#, "[".repeat(100_000)).as_bytes()).is_err());
}

#[test]
fn some_calls_need_no_payload() {
    for kind in ["TEARDOWN", "REVIVE", "SUPPRESS"] {
        call(&json!({"type": kind})).unwrap();
    }
}

#[test]
fn an_event_has_its_type_and_nothing_that_is_unset() {
    assert_eq!(write_event(&Event::Heartbeat), json!({"type": "HEARTBEAT"}));
    let failure = Event::Failure { agent_id: "a".into(), executor_id: None, status: None };
    assert_eq!(write_event(&failure), json!({"type": "FAILURE", "failure": {"agent_id": {"value": "a"}}}));
    assert_eq!(write_event(&Event::Offers { offers: Vec::new() }), json!({"type": "OFFERS", "offers": {}}));
}
