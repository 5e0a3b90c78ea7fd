//! Offers, filters and roles.

use serde_json::json;

use super::*;

#[test]
fn an_offer_describes_its_agent_and_a_filter_hides_only_what_was_refused() {
    let (scratch, _daemons) = cluster("--attributes rack:r1;level:3");
    let mut scheduler = Scheduler::new(&scratch, json!({}));
    let offer = scheduler.offer();
    let expected = with(scalar("cpus", 4.0), json!({"role": "*", "allocation_info": {"role": "*"}}));
    assert_eq!(
        (&offer["resources"][0], &offer["url"]["scheme"], &offer["framework_id"]),
        (&expected, &json!("http"), &scheduler.id)
    );
    let attributes = json!([scalar("level", 3.0), {"name": "rack", "type": "TEXT", "text": {"value": "r1"}}]);
    assert_eq!(offer["attributes"], attributes);

    let operations = [launch(&[command("t", "sleep 600")])];
    scheduler.call(
        "ACCEPT",
        json!({"offer_ids": offer["id"], "operations": operations, "filters": {"refuse_seconds": "1e99"}}),
    );
    scheduler.expect("t", &STARTS);
    scratch.ok("tender run --cpus 3 -- true");
    scheduler.call("KILL", json!({"task_id": id("t")}));
    let offer = scheduler.offer();
    assert_eq!(cpus(&offer), 4.0);

    scheduler.decline(&offer, 3600.0);
    scratch.ok("tender run --cpus 4 -- true");
    scheduler.call("REVIVE", Value::Null);
    let offer = scheduler.offer();
    scheduler.call("SUPPRESS", Value::Null);
    scheduler.decline(&offer, 0.0);
    scratch.ok("tender run --cpus 4 -- sleep 1");
    scheduler.catch_up();
    assert_eq!(scheduler.events.passed_over("OFFERS"), 0);
}

#[test]
fn an_offer_is_rescinded_when_it_expires() {
    let scratch = Scratch::new();
    let _daemons = [master(&scratch, "--offer-timeout 200ms"), scratch.agent("a1", "")];
    let mut scheduler = Scheduler::new(&scratch, json!({"capabilities": capabilities(&["PARTITION_AWARE"])}));
    let offer = scheduler.offer();
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], offer["id"]);
    scheduler.accept(&offer, &[launch(&[command("t", "true")])]);
    assert!(scheduler.expect("t", &["DROPPED INVALID_OFFERS"])["uuid"].is_null());
}

#[test]
fn each_role_is_a_pool_and_roles_can_change() {
    let (scratch, _daemons) = cluster("");
    let info = |roles: &[&str]| json!({"id": id("f"), "roles": roles, "capabilities": capabilities(&["MULTI_ROLE"])});
    let mut asked = subscription(info(&["a", "b/c"]));
    asked["subscribe"]["suppressed_roles"] = json!(["a"]);
    let mut scheduler = Scheduler::at(&scratch.spare_address(), "", &asked);
    assert_eq!(
        scratch.column("frameworks", "pool"),
        ["a", "b/c"].map(|role| format!("{}/{role}", login_name()))
    );
    scheduler.launch(&[command("t", "sleep 600")]);
    scheduler.expect("t", &STARTS);
    let offer = scheduler.offer();
    assert_eq!(offer["allocation_info"]["role"], "b/c");

    scheduler.send("UPDATE_FRAMEWORK", subscription(info(&["d"]))["subscribe"].take()).is(200, "");
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], offer["id"]);
    assert_eq!(scheduler.offer()["allocation_info"]["role"], "d");
    let changed = subscription(with(info(&["d"]), json!({"principal": "p"})))["subscribe"].take();
    scheduler.send("UPDATE_FRAMEWORK", changed).is(400, "cannot change");

    // With no failover timeout, and tasks in a role that it has left.
    let mut heir = Scheduler::new(&scratch, info(&[]));
    heir.call("KILL", json!({"task_id": id("t")}));
    heir.expect("t", &["KILLED"]);
}

#[test]
fn an_agent_with_gpus_and_a_small_offer_go_only_to_those_who_want_them() {
    let (scratch, _daemons) = cluster("--resources cpus:4;mem:4096;gpus:1");
    let _others = [scratch.agent("a2", "--resources cpus:1;mem:4096"), scratch.agent("a3", "")];
    let minimum =
        json!({"*": {"min_allocatable_resources": {"quantities": [{"quantities": {"cpus": {"value": 2}}}]}}});
    let mut choosy = Scheduler::new(&scratch, json!({"offer_filters": minimum}));
    assert_eq!(choosy.offer()["agent_id"], id("ag-3"));
    let mut eager = Scheduler::new(&scratch, json!({"capabilities": capabilities(&["GPU_RESOURCES"])}));
    assert_eq!(
        [eager.offer(), eager.offer()].iter().map(|offer| amount(offer, "gpus", |_| true)).sum::<f64>(),
        1.0
    );
}

#[test]
fn a_new_policy_rescinds_offers() {
    let (scratch, _daemons) = cluster("");
    let mut scheduler = Scheduler::new(&scratch, json!({"role": "a"}));
    let offer = scheduler.offer();
    scratch.write("policy.toml", "[pools.'*']\nmax = 'cpus:1'");
    scratch.ok("tender policy apply policy.toml");
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], offer["id"]);
    assert_eq!(cpus(&scheduler.offer()), 1.0);
}
