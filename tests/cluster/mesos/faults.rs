//! Agents that go silent or are drained, and masters that restart.

use rustix::process::Signal;
use serde_json::json;

use super::*;

fn ask(scheduler: &Scheduler, task: &str, agent: Option<&str>) {
    scheduler.call("RECONCILE", json!({"tasks": [{"task_id": id(task), "agent_id": agent.map(id)}]}));
}

#[test]
fn a_task_outlives_its_agents_silence_whatever_its_framework_is_told() {
    let scratch = Scratch::new();
    let _master = master(&scratch, "--agent-timeout 4s");
    let agent = scratch.agent("a1", "");
    let mut both = [&["PARTITION_AWARE"][..], &[]].map(|kinds| {
        let mut scheduler = Scheduler::new(&scratch, json!({"capabilities": capabilities(kinds)}));
        let offer = scheduler.offer();
        scheduler.call("SUPPRESS", Value::Null);
        scheduler.accept(&offer, &[launch(&[command("t", "sleep 600")])]);
        scheduler.expect("t", &STARTS);
        (!kinds.is_empty(), scheduler)
    });
    let mut each_hears = |task, state: &str, reason: &str, prompt: &dyn Fn(&Scheduler)| {
        for (is_aware, scheduler) in &mut both {
            prompt(scheduler);
            let state = if *is_aware || state == "RUNNING" { state } else { "LOST" };
            assert!(scheduler.expect(task, &[&format!("{state} {reason}")])["uuid"].is_null());
        }
    };
    each_hears("x", "GONE", "RECONCILIATION", &|it| ask(it, "x", Some("ag-1")));
    each_hears("x", "UNKNOWN", "RECONCILIATION", &|it| ask(it, "x", Some("ag-9")));
    each_hears("x", "UNKNOWN", "RECONCILIATION", &|it| ask(it, "x", None));

    agent.signal(Signal::STOP);
    each_hears("t", "UNREACHABLE", "AGENT_REMOVED", &|_| ());
    each_hears("t", "UNREACHABLE", "RECONCILIATION", &|it| ask(it, "t", None));
    each_hears("x", "UNREACHABLE", "RECONCILIATION", &|it| ask(it, "x", Some("ag-1")));
    agent.signal(Signal::CONT);
    each_hears("t", "RUNNING", "AGENT_REREGISTERED", &|_| ());

    drop(agent);
    each_hears("t", "UNREACHABLE", "AGENT_REMOVED", &|_| ());
    scratch.ok("tender gone a1");
    each_hears("t", "GONE_BY_OPERATOR", "AGENT_REMOVED_BY_OPERATOR", &|_| ());
    each_hears("t", "GONE_BY_OPERATOR", "RECONCILIATION", &|it| ask(it, "t", Some("ag-1")));
    assert_eq!(both[0].1.events.next("FAILURE"), json!({"agent_id": id("ag-1")}));
}

#[test]
fn a_new_leader_serves_a_framework_at_once_and_denies_no_task_before_its_agent_is_back() {
    let (scratch, [first, agent]) = cluster("");
    let info = json!({"id": id("f"), "failover_timeout": 600});
    let mut scheduler = Scheduler::new(&scratch, info.clone());
    let long = "x".repeat(255);
    scheduler.launch(&[command(&long, "sleep 600"), command("ends", "true")]);
    scheduler.expect(&long, &STARTS);
    let end = (scheduler.expect("ends", &STARTS), scheduler.peek("ends")).1;

    drop((first, agent));
    let _master = master(&scratch, "");
    let mut scheduler = Scheduler::new(&scratch, info);
    ask(&scheduler, &long, None);
    ask(&scheduler, &long, Some("ag-1"));
    scheduler.catch_up();
    assert_eq!(scheduler.events.passed_over("UPDATE"), 0);

    let _agent = scratch.agent("a1", "");
    // Acknowledgements may have been lost with the daemons, and the updates then come again.
    loop {
        let status = scheduler.peek("ends");
        scheduler.acknowledge(&status);
        if status == end {
            break;
        }
    }
    scheduler.launch(&[command(&long, "true")]);
    scheduler.events.next_where("UPDATE", |update| update["status"]["state"] == "TASK_ERROR");
    ask(&scheduler, "x", None);
    scheduler.expect("x", &["LOST RECONCILIATION"]);
}

#[test]
fn a_drain_is_an_inverse_offer_and_kills_at_its_deadline() {
    let (scratch, _daemons) = cluster("");
    let mut scheduler = Scheduler::new(&scratch, json!({}));
    scheduler.launch(&[command("t", "sleep 600")]);
    scheduler.expect("t", &STARTS);
    let _drain = scratch.start("tender drain a1 --deadline 1h");
    let inverse = scheduler.events.next("INVERSE_OFFERS")["inverse_offers"][0].take();
    assert!(inverse["agent_id"] == id("ag-1") && inverse["unavailability"]["start"]["nanoseconds"].is_i64());
    scheduler.call("ACCEPT_INVERSE_OFFERS", json!({"inverse_offer_ids": [inverse["id"]]}));
    scratch.ok("tender drain a1 --deadline 0s");
    assert_eq!(scheduler.events.next("RESCIND_INVERSE_OFFER")["inverse_offer_id"], inverse["id"]);
    scheduler.expect("t", &["KILLED AGENT_DRAINING"]);
}
