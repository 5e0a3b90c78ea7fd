//! Statuses, access and subscriptions.

use serde_json::json;

use super::wire::{JSON, exchange, send};
use super::*;
use crate::harness::until;
use crate::several::Masters;

/// The only event of a subscription that is refused.
#[track_caller]
pub(super) fn refusal(address: &str, headers: &str, subscription: &Value) -> String {
    let mut events = send(address, CALL, &format!("{JSON}{headers}"), &subscription.to_string());
    let first = events.record().unwrap();
    let second = events.record();
    assert_eq!((events.status, &first["type"], second), (200, &json!("ERROR"), None));
    first["error"]["message"].as_str().unwrap().into()
}

pub(super) fn basic(scratch: &Scratch, kind: &str) -> String {
    let access: tender_sdk::Access = scratch.ok(&format!("tender token create {kind}")).parse().unwrap();
    format!("Authorization: Basic {}\r\n", encode(format!("whoever:{}", access.token().0)))
}

#[test]
fn each_mistake_gets_the_status_that_mesos_gives() {
    let (scratch, _daemons) = cluster("");
    let address = scratch.spare_address();
    let subscribe = subscription(json!({})).to_string();
    let post = |headers: &str, body: &str| send(&address, CALL, headers, body);
    assert_eq!(send(&address, "GET /version", "", "").json()["version"], "1.11.0");
    send(&address, "GET /api/v1/scheduler", "", "").is(405, "POST");
    send(&address, "POST /api/v1", JSON, "{}").is(404, "`tender`");
    post("", &subscribe).is(400, "Content-Type");
    post("Content-Type: application/x-protobuf\r\n", &subscribe).is(415, "protobuf");
    post(JSON, "{").is(400, "JSON");
    post(JSON, r#"{"type": "REVIVE"}"#).is(400, "framework_id");
    post(JSON, &with(subscription(json!({})), json!({"framework_id": id("other")})).to_string())
        .is(400, "differs");
    post(&format!("{JSON}Accept: text/html, application/json;q=0\r\n"), &subscribe).is(406, "json");
    post(&format!("{JSON}Mesos-Stream-Id: 1\r\n"), &subscribe).is(400, "Mesos-Stream-Id");
    post(&format!("{JSON}Origin: http://page.example\r\n"), &subscribe).is(403, "web page");
    post(JSON, r#"{"type": "REVIVE", "framework_id": {"value": "nobody's"}}"#).is(400, "no such framework");
    exchange(&address, &format!("{CALL} HTTP/1.1\r\n{JSON}Content-Length: 99999999999\r\n\r\n"))
        .is(413, "32.0 MiB");
    let large = " ".repeat(40 << 20);
    exchange(&address, &format!("{CALL} HTTP/1.1\r\n{JSON}Content-Length: {}\r\n\r\n{large}", large.len()))
        .is(413, "");

    let scheduler = Scheduler::new(&scratch, json!({"failover_timeout": 600}));
    let revive = json!({"type": "REVIVE", "framework_id": scheduler.id}).to_string();
    post(JSON, &revive).is(400, "needs the header");
    post(&format!("{JSON}Mesos-Stream-Id: 1\r\n"), &revive).is(400, "present subscription");
    let headers = scheduler.headers.to_lowercase().replace("json", "JSON; charset=utf-8");
    let chunked = format!("{:x}\r\n{revive}\r\n0\r\n\r\n", revive.len());
    exchange(
        &address,
        &format!(
            "POST /master/api/v1/scheduler HTTP/1.1\r\n{headers}transfer-encoding: chunked\r\n\r\n{chunked}"
        ),
    )
    .is(202, "");
    let acknowledgement =
        |uuid: &[u8]| json!({"agent_id": id("a"), "task_id": id("t"), "uuid": encode(uuid)});
    scheduler.send("ACKNOWLEDGE", acknowledgement(b"short")).is(400, "16 bytes");
    scheduler.call("ACKNOWLEDGE", acknowledgement(&[0; 16]));
    scheduler.call("DECLINE", json!({"offer_ids": id("stale")}));
    scheduler.call("REQUEST", json!({"requests": []}));
    scheduler.send("KILL", Value::Null).is(400, "kill");
    scheduler.send("SUPPRESS", json!({"roles": "other"})).is(400, "no role");
    scheduler.send("ACCEPT", json!({"operations": [{"type": "GROW_VOLUME"}]})).is(400, "does not support");
    let headers = scheduler.headers.clone();
    drop(scheduler);
    until(|| post(&headers, &revive).status, 403);

    let bad = [
        (json!({"role": "a b"}), "role"),
        (json!({"roles": ["a"]}), "MULTI_ROLE"),
        (json!({"role": "a", "capabilities": capabilities(&["MULTI_ROLE"])}), "MULTI_ROLE"),
        (json!({"failover_timeout": -1}), "negative"),
        (json!({"id": id("a/b")}), "slash"),
    ];
    for (info, naming) in bad {
        assert!(refusal(&address, "", &subscription(info)).contains(naming), "{naming}");
    }
}

#[test]
fn empty_credentials_are_none() {
    let (scratch, _daemons) = cluster("");
    for credentials in [":", "principal:"] {
        let header = format!("Authorization: Basic {}\r\n", encode(credentials));
        Scheduler::at(&scratch.spare_address(), &header, &subscription(json!({})))
            .call("REVIVE", Value::Null);
    }
}

#[test]
fn without_an_anonymous_user_a_token_is_needed_and_binds_its_holder() {
    let scratch = Scratch::new();
    scratch.write("policy.toml", "[pools.closed]\nsubmit = ['bo']");
    let address = scratch.spare_address();
    scratch.fails("tender-master --dir master --mesos-anonymous ana", "needs --mesos-listen");
    let _master = scratch.master(&format!("--policy policy.toml --mesos-listen {address}"));
    let [ana, bo, viewer] = ["--user ana", "--user bo", "--viewer"].map(|kind| basic(&scratch, kind));
    let as_ana = subscription(json!({"user": "ana"}));
    let post = |headers: &str| send(&address, CALL, &format!("{JSON}{headers}"), &as_ana.to_string());
    assert_eq!(post("").header("Www-Authenticate"), Some("Basic realm=\"tender\""));
    post(&format!("Authorization: Basic {}\r\n", encode("ana:wrong"))).is(401, "token");
    post(&format!("Authorization: Basic {}\r\n", encode(":"))).is(401, "--mesos-anonymous");
    post(&viewer).is(403, "viewer");
    send(&address, "GET /state", "", "").is(401, "--mesos-anonymous");
    assert!(refusal(&address, &bo, &as_ana).contains("its token's, bo"));
    assert!(
        refusal(&address, &ana, &subscription(json!({"user": "ana", "role": "closed"})))
            .contains("does not let ana")
    );

    let mut scheduler = Scheduler::at(&address, &ana, &as_ana);
    for user in ["ana", "bo", ""] {
        refusal(&address, &bo, &subscription(json!({"user": user, "id": scheduler.id})));
    }
    let teardown = json!({"type": "TEARDOWN", "framework_id": scheduler.id}).to_string();
    send(&address, CALL, &scheduler.headers.replace(&ana, &bo), &teardown).is(403, "other credentials");
    assert_eq!(send(&address, "GET /state", &viewer, "").json()["frameworks"][0]["user"], "ana");
    let token = scratch.listing("token list").into_iter().find(|token| token["user"] == "ana").unwrap();
    scratch.ok(&format!("tender token revoke {}", token["id"].as_str().unwrap()));
    assert!(scheduler.events.next("ERROR")["message"].as_str().unwrap().contains("revoked"));
}

#[test]
fn a_second_subscription_wins_and_the_failover_timeout_decides_the_rest() {
    let (scratch, _daemons) = cluster("");
    let address = scratch.spare_address();
    let info = json!({"id": id("from-before-0001"), "user": "anyone"});
    let mut first = Scheduler::new(&scratch, info.clone());
    assert_eq!(scratch.column("frameworks", "user"), [login_name().as_str()]);
    first.launch(&[command("t", "sleep 600")]);
    first.expect("t", &STARTS[..1]);
    let unacknowledged = first.peek("t");
    let stale = first.offer();

    assert!(
        refusal(&address, "", &subscription(with(info.clone(), json!({"checkpoint": true}))))
            .contains("cannot change")
    );
    let mut second =
        Scheduler::new(&scratch, with(info.clone(), json!({"name": "renamed", "failover_timeout": 600})));
    assert_eq!(first.events.next("ERROR")["message"], "Framework failed over");
    assert_eq!(first.events.record(), None);
    assert_eq!(second.expect("t", &STARTS)["uuid"], unacknowledged["uuid"]);
    second.accept(&stale, &[launch(&[command("late", "true")])]);
    second.expect("late", &["LOST INVALID_OFFERS"]);

    drop(second);
    until(|| scratch.column("frameworks", "state"), ["disconnected"]);
    assert_eq!(scratch.column("frameworks", "name"), ["renamed"]);
    let mut third = Scheduler::new(&scratch, info.clone());
    third.call("RECONCILE", json!({}));
    third.expect("t", &["RUNNING RECONCILIATION"]);
    drop(third);
    until(|| scratch.listing("tasks").len(), 0);
    assert_eq!(refusal(&address, "", &subscription(info)), "Framework has been removed");
}

#[test]
fn a_framework_ends_by_its_own_call_or_an_operators() {
    let (scratch, _daemons) = cluster("");
    let info =
        json!({"roles": ["a", "b"], "capabilities": capabilities(&["MULTI_ROLE"]), "failover_timeout": 600});
    let mut scheduler = Scheduler::new(&scratch, info.clone());
    scheduler.launch(&[command("t", "sleep 600")]);
    scheduler.expect("t", &STARTS);
    let state = send(&scratch.spare_address(), "GET /master/state", "", "").json();
    let framework = &state["frameworks"][0];
    let agent = &state["slaves"][0];
    assert_eq!((&framework["id"], &framework["roles"]), (&scheduler.id["value"], &json!(["a", "b"])));
    assert_eq!(
        [&framework["tasks"][0]["id"], &framework["tasks"][0]["state"], &agent["id"]],
        ["t", "TASK_RUNNING", "ag-1"]
    );
    assert_eq!(
        (&agent["used_resources"]["cpus"], &agent["resources"]["ports"]),
        (&json!(1.0), &json!("[31000-32000]"))
    );
    scheduler.call("TEARDOWN", Value::Null);
    scheduler.send("REVIVE", Value::Null).is(400, "no such framework");
    until(|| scratch.listing("tasks").len(), 0);

    let mut scheduler = Scheduler::new(&scratch, info);
    scratch.ok("tender kill fw-3");
    assert_eq!(scheduler.events.next("ERROR")["message"], "Framework has been removed");
    assert_eq!(scratch.listing("frameworks").len(), 0);
}

#[test]
fn a_follower_redirects_to_the_leaders_gateway() {
    let scratch = Scratch::new();
    let gateway = |number: u16| scratch.address.replace(":25050", &format!(":{}", 25040 + number));
    let flags = |number| format!("--mesos-listen {} --mesos-anonymous {}", gateway(number), login_name());
    let mut masters = Masters::new(&scratch, 1, &flags(0));
    for number in 1..3 {
        masters.join(number, &flags(number));
    }
    let ask = |number| {
        let response = send(&gateway(number), CALL, "", "");
        (response.status, response.header("Location").map(String::from))
    };
    let redirect_to = |number| (307, Some(format!("//{}/api/v1/scheduler", gateway(number))));
    let old = masters.leader();
    until(|| ask((old + 1) % 3), redirect_to(old));
    let id = Scheduler::at(&gateway(old), "", &subscription(json!({"failover_timeout": 600}))).id;

    masters.kill(old);
    let new = masters.leader();
    until(|| ask(3 - old - new), redirect_to(new));
    assert_eq!(Scheduler::at(&gateway(new), "", &subscription(json!({"id": id}))).id, id);
    assert_eq!(scratch.column("frameworks --all", "id"), ["fw-1"]);
    masters.kill(new);
    until(|| ask(3 - old - new).0, 503);
}
