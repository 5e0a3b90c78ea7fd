//! `capacity-scheduler.xml`.

use super::*;

/// A later property takes the place of an earlier one. The first of `more` is on line 8.
fn teams(more: &[(&str, &str)]) -> String {
    let queues = [
        ("root.queues", "a, default"),
        ("root.a.capacity", "40"),
        ("root.default.capacity\n", " 60.0 "),
        ("root.a.queues", "x"),
        ("root.a.x.capacity", "100"),
    ];
    configuration("yarn.scheduler.capacity.", &[&queues, more].concat())
}

#[test]
fn capacities_are_percentages_of_the_parent_and_a_lone_user_does_not_borrow() {
    let read = read(&teams(&[
        ("root.a.maximum-capacity", "70"),
        ("root.a.x.user-limit-factor", "-1"),
        ("root.a.x.minimum-user-limit-percent", "25"),
        ("root.a.x.ordering-policy", "fair"),
        ("node-locality-delay", "40"),
    ]));
    assert_eq!(
        ["/", "a", "a/x", "default"].map(|pool| read.facts(pool)),
        [
            "order capacity, fair_by mem, placement fragment-aware",
            "order capacity, weight 1, min 40%, max 70%",
            "order fair, weight 1, min 100%, user_limit_percent 25",
            "order capacity, weight 1, min 60%, user_limit_percent 100, user_limit_factor 1",
        ]
    );
    assert!(read.notes().ends_with("line 12: yarn.scheduler.capacity.node-locality-delay is ignored"));
}

#[test]
fn absolute_capacities_and_the_dominant_calculator_carry_over() {
    let read = read(&teams(&[
        ("root.a.capacity", "[memory=10240,vcores=12]"),
        ("resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"),
    ]));
    assert!(
        read.facts("a").ends_with("min cpus:12;mem:10240") && read.facts("/").contains("fair_by dominant")
    );
}

#[test]
fn mappings_yield_to_a_request_unless_told_otherwise() {
    let mappings = ("queue-mappings", "u:bo:default, g:web:x, u:%user:%primary_group");
    let read_plain = read(&teams(&[mappings]));
    let placed = ["bo web", "ana ops web", "ana a", "ana ops"].map(|who| read_plain.place(who, None, ""));
    assert_eq!(placed, ["default", "a/x", "a", "default"]);
    let overriding = read(&teams(&[mappings, ("queue-mappings-override.enable", "true")]));
    assert_eq!([read_plain, overriding].map(|read| read.place("bo", Some("a/x"), "")), ["a/x", "default"]);
}

#[test]
fn unknown_and_stopped_queues_take_nobody() {
    let read = read(&teams(&[("root.a.state", "STOPPED")]));
    assert_eq!(["default", "a/x", "b"].map(|pool| read.admits("ana", pool)), [true, false, false]);
}

#[test]
fn the_site_files_monitor_turns_preemption_on() {
    let site = [("yarn.resourcemanager.scheduler.monitor.enable", "true")];
    let read = read_with_site(&teams(&[("root.a.disable_preemption", "true")]), &site);
    assert!(read.facts("a/x").ends_with("preempt_after 3s, preemptible false"));
    assert_eq!(read.policy.for_allocator().preempt_grace.as_secs(), 15);
}

#[test]
fn mr1s_flat_queues_fall_back_on_its_defaults() {
    let properties = [
        ("queue.a.guaranteed-capacity", "30"),
        ("queue.a.reclaim-time-limit", "300"),
        ("queue.b.capacity", "70"),
        ("default-minimum-user-limit-percent", "50"),
    ];
    assert_eq!(
        read(&configuration("mapred.capacity-scheduler.", &properties)).facts("a"),
        "order capacity, weight 1, min 30%, user_limit_percent 50, user_limit_factor 1, preempt_after 5m"
    );
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    assert_refused(&teams(&[("root.a.capacity", "50")]), &["line 2", "add up to 110.00"]);
    assert_refused(&teams(&[("root.a.maximum-capacity", "30")]), &["line 8", "below the queue's capacity"]);
    assert_refused(&teams(&[("root.a.queues", "x,y")]), &["line 8", "root.a.y.capacity is not set"]);
    assert_refused(&teams(&[("queue-mappings", "ana:a")]), &["line 8", "neither u:USER:QUEUE"]);
    assert_refused(&configuration("", &[("fs.name", "x")]), &["a site file goes with --hadoop-site"]);
}
