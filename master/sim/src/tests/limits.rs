//! Time limits, and a user's maximum over all pools.

use super::*;

const AN_HOUR_AT_MOST: &str = "pools.p.max_time = '1h'";

/// The only framework's finished and failed tasks, and its end in seconds.
fn fate(sim: &Sim) -> (u64, u64, Option<u64>) {
    let job = &sim.at_rest().frameworks[0];
    (job.finished, job.failed, job.end.as_ref().map(Duration::as_secs))
}

/// Ana has a framework in each of two pools.
fn with_ana(sim: Sim, more: &str) -> Sim {
    sim.job("a", &format!("user = 'ana', pool = 'a', {more}"))
        .job("b", &format!("user = 'ana', pool = 'b', {more}"))
}

#[test]
fn a_task_fails_at_its_time_limit_and_is_not_run_again() {
    for kind in ["gang = false", "gang = true"] {
        let with = |length| {
            Sim::new("", "cpus:2").job("a", &format!("tasks = 2, max_time = '1m', {kind}, {length}"))
        };
        assert_eq!(fate(&with("duration = '60s'")), (2, 0, Some(60)));
        assert_eq!([fate(&with("duration = '61s'")), fate(&with(""))], [(0, 2, Some(60)); 2]);
        assert!(with("duration = '60s'").at_rest().warnings.is_empty());
        assert!(with("").at_rest().warnings[0].contains("time limit, and failed: 2"));
    }
}

#[test]
fn a_pools_time_limit_is_the_default_in_it_and_below_it() {
    for (keys, end) in [("pool = 'p'", 3600), ("pool = 'p/q'", 3600), ("pool = 'p', max_time = '1m'", 60)] {
        let sim = Sim::new(AN_HOUR_AT_MOST, "cpus:1").job("a", &format!("tasks = 1, {keys}"));
        assert_eq!(fate(&sim), (0, 1, Some(end)), "{keys}");
    }
}

#[test]
fn a_framework_that_asks_for_more_time_than_its_pool_allows_is_turned_away() {
    for tasks in ["tasks = 1000", "tasks = 2, gang = true"] {
        let sim = Sim::new(AN_HOUR_AT_MOST, "cpus:1").agents("cpus:1", "");
        let sim = sim.job("other", "start = '1s'").job("a", &format!("pool = 'p', max_time = '2h', {tasks}"));
        let outcome = sim.at_rest();
        assert_eq!((outcome.first_starts(), outcome.running()), (vec![Some(1), None], vec![2, 0]));
        assert_eq!(outcome.last_trouble(), "its time limit is 2h, and the max_time of its pool is 1h");
    }
}

#[test]
fn a_users_maximum_counts_over_all_pools_and_others_get_the_rest() {
    for max in ["25%", "cpus:3", "3 slots"] {
        let sim = with_ana(Sim::new(&format!("users.ana.max = '{max}'"), "cpus:12"), "");
        assert_eq!(sim.at_rest().running().iter().sum::<u64>(), 3, "{max}");
        assert_eq!(sim.job("bo", "").at_rest().running()[2], 9, "{max}");
    }
}

#[test]
fn each_user_has_the_default_maximum_unless_given_another() {
    let sim = Sim::new("users.'*'.max = '25%'\nusers.cy.max = '5 slots'", "cpus:12");
    assert_eq!(sim.jobs(&["ana", "bo", "cy"], "").at_rest().running(), [3, 3, 5]);
}

#[test]
fn a_users_percentage_follows_the_clusters_size() {
    let sim = Sim::new("users.ana.max = '50%'", "cpus:4").agents("cpus:8", "start = '1m'").job("ana", "");
    assert_eq!([sim.at("59s").running(), sim.at_rest().running()], [[2], [6]]);
}

#[test]
fn a_gang_beyond_its_users_maximum_is_refused_at_once() {
    let sim = Sim::new("users.ana.max = '75%'", "cpus:12").job("ana", "tasks = 10, gang = true");
    assert_eq!(sim.at("0s").last_trouble(), "the gang needs cpus:10, and its user's maximum is cpus:9");
}

#[test]
fn a_gang_waits_for_its_users_other_tasks_and_keeps_nobody_else_waiting() {
    let sim = Sim::new("users.ana.max = 'cpus:6'", "cpus:12")
        .job("a", "user = 'ana', pool = 'a', tasks = 4, duration = '100s'")
        .job("gang", "user = 'ana', pool = 'b', tasks = 4, gang = true, start = '1s'")
        .job("bo", "tasks = 8, start = '10s'");
    assert_eq!([sim.at("10s").running(), sim.at("100s").running()], [[4, 0, 8], [0, 4, 8]]);
}

#[test]
fn others_share_by_preemption_what_a_user_may_not_have() {
    let policy = "users.ana.max = 'cpus:2'\n[pools.'*']\nfair_preempt_after = '1s'\nfair_preempt_below = 1.0";
    let outcome =
        with_ana(Sim::new(policy, "cpus:12"), "").job("bo", "").job("cy", "start = '10s'").at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![1, 1, 5, 5], vec![0, 0, 5, 0]));
}

#[test]
fn nothing_is_preempted_for_what_a_user_may_not_have() {
    let policy = "users.ana.max = 'cpus:2'\n[pools.a]\nmin = 'cpus:4'\n[pools.b]\nmin = 'cpus:4'\n\
                  [pools.'*']\npreempt_after = '1s'";
    let outcome = with_ana(Sim::new(policy, "cpus:12").job("bo", ""), "start = '10s'").at_rest();
    assert_eq!((outcome.running()[0], outcome.preempted()), (10, vec![2, 0, 0]));
}
