//! Reservations and persistent volumes.

use serde_json::json;

use super::*;
use crate::harness::until;

fn operation(kind: &str, resources: &[Value]) -> Value {
    let key = if kind.ends_with("RESERVE") { "resources" } else { "volumes" };
    json!({"type": kind, kind.to_lowercase(): {key: resources}})
}

fn reserved(name: &str, value: f64, label: &str) -> Value {
    with(
        scalar(name, value),
        json!({"role": "db", "reservation": {"principal": "p", "labels": {"labels": [{"key": "k", "value": label}]}}}),
    )
}

fn labelled(offer: &Value, name: &str, label: &str) -> f64 {
    amount(offer, name, |it| {
        it["reservation"] == reserved("", 0.0, label)["reservation"] && it["disk"].is_null()
    })
}

fn start(policy: &str, resources: &str) -> (Scratch, [Process; 2]) {
    let scratch = Scratch::new();
    scratch.write("policy.toml", format!("[users.'*']\nmax_reserved = '{policy}'"));
    let daemons =
        [master(&scratch, "--policy policy.toml"), scratch.agent("a1", &format!("--resources {resources}"))];
    (scratch, daemons)
}

impl Scheduler {
    /// Gives the message of its failure, if it has failed.
    #[track_caller]
    fn operate(&mut self, offer: &Value, operation: Value) -> Option<String> {
        self.accept(offer, &[with(operation, json!({"id": id("op")}))]);
        let status = self.events.next("UPDATE_OPERATION_STATUS")["status"].take();
        self.call("ACKNOWLEDGE_OPERATION_STATUS", json!({"operation_id": id("op"), "uuid": status["uuid"]}));
        (status["state"] != "OPERATION_FINISHED").then(|| status["message"].as_str().unwrap().into())
    }
}

#[test]
fn one_call_reserves_creates_and_launches_and_the_data_outlives_framework_and_master() {
    let (scratch, [first, _agent]) = start("cpus:3;disk:100", "cpus:4;mem:4096;disk:1000");
    let mut scheduler = Scheduler::new(&scratch, json!({"role": "db"}));
    let disk = json!({"persistence": {"id": "data"}, "volume": {"container_path": "d", "mode": "RW"}});
    let volume = with(reserved("disk", 60.0, "x"), json!({"disk": disk}));
    let user = |name, script| {
        with(command(name, script), json!({"resources": [reserved("cpus", 1.0, "x"), volume]}))
    };
    let offer = scheduler.offer();
    let reserve = operation(
        "RESERVE",
        &[reserved("cpus", 1.0, "x"), reserved("cpus", 2.0, "y"), reserved("disk", 100.0, "x")],
    );
    let tasks = [user("writer", "echo kept > d/file; sleep 600"), command("unreserved", "sleep 600")];
    scheduler.accept(&offer, &[reserve, operation("CREATE", std::slice::from_ref(&volume)), launch(&tasks)]);
    scheduler.expect("writer", &STARTS);
    let offer = scheduler.offer();
    assert_eq!(
        [labelled(&offer, "cpus", "x"), labelled(&offer, "cpus", "y"), labelled(&offer, "disk", "x")],
        [0.0, 2.0, 40.0]
    );
    assert_eq!((amount(&offer, "disk", |_| true), scheduler.events.passed_over("RESCIND")), (940.0, 0));
    assert!(
        scheduler
            .operate(&offer, operation("DESTROY", std::slice::from_ref(&volume)))
            .unwrap()
            .contains("in use")
    );
    let offer = scheduler.offer();
    assert!(
        scheduler
            .operate(&offer, operation("UNRESERVE", &[reserved("cpus", 1.0, "x")]))
            .unwrap()
            .contains("only disk:40 is left")
    );
    until(|| scratch.read("a1/volumes/vol-1/file"), "kept\n");
    scheduler.call("TEARDOWN", Value::Null);
    until(|| scratch.listing("tasks").len(), 0);

    drop(first);
    let _master = master(&scratch, "--policy policy.toml");
    let mut outsider = Scheduler::new(&scratch, json!({"role": "web"}));
    let offer = outsider.offer_of(1.0);
    assert_eq!(amount(&offer, "disk", |_| true), 900.0);
    outsider.call("TEARDOWN", Value::Null);

    let mut heir = Scheduler::new(&scratch, json!({"role": "db"}));
    let offer = heir.offer_of(4.0);
    assert!(
        offer["resources"]
            .as_array()
            .unwrap()
            .contains(&with(volume.clone(), json!({"allocation_info": {"role": "db"}})))
    );
    heir.accept(&offer, &[launch(&[user("reader", "grep kept d/file")])]);
    heir.expect("reader", &SUCCEEDS);
    let offer = heir.offer_of(4.0);
    let release = operation(
        "UNRESERVE",
        &[reserved("disk", 100.0, "x"), reserved("cpus", 1.0, "x"), reserved("cpus", 0.5, "y")],
    );
    heir.accept(&offer, &[operation("DESTROY", std::slice::from_ref(&volume)), release]);
    let offer = heir.offer_of(4.0);
    assert_eq!(
        [labelled(&offer, "cpus", "y"), amount(&offer, "disk", |it| it["role"] == "*")],
        [1.5, 1000.0]
    );
    until(|| scratch.entries("a1/volumes").len(), 0);
}

#[test]
fn a_descendant_sees_static_reservations_and_a_refusal_says_why() {
    let (scratch, _daemons) = start("cpus:1", "cpus:2;cpus(db):2;mem:4096");
    let mut scheduler = Scheduler::new(
        &scratch,
        json!({"role": "db/x", "capabilities": capabilities(&["RESERVATION_REFINEMENT"])}),
    );
    let fixed = json!({"type": "STATIC", "role": "db"});
    let dynamic = json!({"type": "DYNAMIC", "role": "db/x"});
    let stacked = |value, stack: &[&Value]| with(scalar("cpus", value), json!({"reservations": stack}));
    let cases = [
        (operation("UNRESERVE", &[stacked(1.0, &[&fixed])]), "dynamic"),
        (operation("RESERVE", &[stacked(1.0, &[&fixed, &dynamic])]), "refined"),
        (operation("RESERVE", &[stacked(3.0, &[&dynamic])]), "left in the offer"),
        (operation("RESERVE", &[stacked(2.0, &[&dynamic])]), "max_reserved"),
        (json!({"type": "CREATE_DISK"}), "does not support"),
    ];
    for (operation, naming) in cases {
        let offer = scheduler.offer_of(4.0);
        let why = scheduler.operate(&offer, operation).unwrap();
        assert!(why.contains(naming), "{why}");
    }
    let offer = scheduler.offer_of(4.0);
    assert_eq!(scheduler.operate(&offer, operation("RESERVE", &[stacked(1.0, &[&dynamic])])), None);
    let offer = scheduler.offer_of(4.0);
    let of = |stack: Value| amount(&offer, "cpus", |it| it["reservations"] == stack && it["role"].is_null());
    assert_eq!([of(json!([fixed])), of(json!([dynamic])), of(Value::Null)], [2.0, 1.0, 1.0]);
    scheduler.call("RECONCILE_OPERATIONS", json!({"operations": [{"operation_id": id("op")}]}));
    assert_eq!(scheduler.events.next("UPDATE_OPERATION_STATUS")["status"]["state"], "OPERATION_UNKNOWN");

    // Another framework of the role is not told that what this one uses is free.
    scheduler.call("SUPPRESS", Value::Null);
    scheduler.accept(
        &offer,
        &[launch(&[with(command("t", "sleep 600"), json!({"resources": [stacked(2.0, &[&fixed])]}))])],
    );
    let offer = Scheduler::new(&scratch, json!({"role": "db/x"})).offer_of(2.0);
    assert_eq!(
        ["db", "db/x", "*"].map(|role| amount(&offer, "cpus", |it| it["role"] == role)),
        [0.0, 1.0, 1.0]
    );
}

#[test]
fn a_roles_unreserved_task_leaves_its_reservation_whole_under_the_next_leader_too() {
    let (scratch, [first, _agent]) = start("0%", "cpus:2;cpus(db):2;mem:4096");
    let mut owner = Scheduler::new(&scratch, json!({"role": "db", "failover_timeout": 600}));
    let offer = owner.offer();
    owner.call("SUPPRESS", Value::Null);
    owner.accept(&offer, &[launch(&[command("t", "sleep 600")])]);
    owner.expect("t", &STARTS);
    assert_eq!(cpus(&Scheduler::new(&scratch, json!({"role": "web"})).offer()), 1.0);
    drop(first);
    let _master = master(&scratch, "");
    let mut outsider = Scheduler::new(&scratch, json!({"role": "web"}));
    assert_eq!(cpus(&outsider.offer()), 1.0);
    scratch.ok("tender kill fw-1");
    assert_eq!(cpus(&outsider.offer()), 1.0);
}

#[test]
fn a_role_beneath_its_users_pool_is_told_of_no_pool_by_its_name() {
    let (scratch, _daemons) = start("100%", "cpus:4;mem:4096");
    let user = login_name();
    for pool in [user.to_string(), format!("{user}/db"), format!("{user}/db/x")] {
        scratch.ok(&format!("tender reserve a1 cpus:1 --pool {pool}"));
    }
    let info = json!({"id": id("f"), "role": "db/x", "failover_timeout": 600});
    let by_role =
        |offer: &Value| ["db", "db/x", "*"].map(|role| amount(offer, "cpus", |it| it["role"] == role));
    let mut scheduler = Scheduler::new(&scratch, info.clone());
    assert_eq!(by_role(&scheduler.offer_of(4.0)), [1.0, 2.0, 1.0]);

    let offer = Scheduler::new(&scratch, info).offer_of(4.0);
    assert_eq!(by_role(&offer), [1.0, 2.0, 1.0]);
    assert_eq!(offer["allocation_info"]["role"], "db/x");
    assert_eq!(scratch.column("frameworks", "pool"), [format!("{user}/db/x")]);
    let state = send(&scratch.spare_address(), "GET /master/state", "", "").json();
    assert_eq!(state["frameworks"][0]["role"], "db/x");
}
