//! Minimums, maximums, `max_running` and held room, which work under every order.

use super::*;

const ORDERS: [&str; 5] = ["drf", "fair", "capacity", "priority", "fifo"];

#[test]
fn a_minimum_is_a_floor_and_no_bonus() {
    let sim = Sim::new("order = 'fair'\npools.a.min = 'cpus:40'", "cpus:100");
    assert_eq!(sim.jobs(&["a", "b", "c"], "").at_rest().running(), [40, 30, 30]);
}

#[test]
fn a_minimum_counts_only_as_far_as_there_is_demand() {
    let policy = "order = 'fair'\n[pools]\na.min = '50 slots'\nb.min = '10 slots'\nc.min = '25 slots'\nd.min = '15 slots'";
    let job = |sim: Sim, (name, tasks)| sim.job(name, &format!("tasks = {tasks}"));
    let sim =
        [("a", 46), ("b", 18), ("c", 28), ("d", 16)].into_iter().fold(Sim::new(policy, "cpus:100"), job);
    assert_eq!(sim.at_rest().running(), [46, 14, 25, 15]);
}

#[test]
fn minimums_beyond_the_cluster_are_scaled_down_with_a_warning() {
    for order in ORDERS {
        let policy = format!("order = '{order}'\n[pools]\na.min = 'cpus:60'\nb.min = 'cpus:30'");
        let outcome = Sim::new(&policy, "cpus:60").jobs(&["c", "b", "a"], "").at_rest();
        assert_eq!(outcome.running(), [0, 20, 40], "{order}");
        assert!(outcome.warnings[0].contains("add up to cpus:90, but the cluster has cpus:60"));
    }
}

#[test]
fn a_maximum_covers_the_pools_below_and_follows_the_cluster() {
    for order in ORDERS {
        let sim = Sim::new(&format!("order = '{order}'\npools.p.max = '50%'"), "cpus:4")
            .agents("cpus:4", "start = '5s'");
        let sim = sim.job("a", "pool = 'p/a', tasks = 1").job("b", "pool = 'p/b'");
        assert_eq!([sim.at("4s").running(), sim.at("5s").running()], [[1, 1], [1, 3]], "{order}");
        assert_eq!(
            sim.at_rest().last_trouble(),
            "the pool p is at its maximum; it starts when tasks of the pool p end, or that max is raised in the policy; \
             the pool p holds 4 CPUs of at most 4 CPUs, and it needs 1 CPU"
        );
    }
}

#[test]
fn jobs_beyond_a_limit_wait_their_turn() {
    let policy = "<allocations><pool name='p'><maxRunningJobs>3</maxRunningJobs></pool>
        <user name='m'><maxRunningJobs>1</maxRunningJobs></user></allocations>";
    let job = |sim: Sim, user| sim.job("j", &format!("pool = 'p', tasks = 1, user = '{user}'"));
    let first = Sim::new(policy, "cpus:9").job("j", "pool = 'p', tasks = 1, user = 'm', duration = '10s'");
    let sim = ["m", "a", "b", "a"].into_iter().fold(first, job);
    assert_eq!([sim.at("9s").running(), sim.at("10s").running()], [[1, 0, 1, 1, 0], [0, 1, 1, 1, 0]]);
    assert!(sim.at_rest().last_trouble().starts_with("the pool p is at its limit of 3 running frameworks;"));
}

/// Four CPUs, on which one task of ten seconds ends every two or three.
fn churning(policy: &str) -> Sim {
    let job =
        |sim: Sim, start| sim.job("first", &format!("pool = 'small', tasks = 1, duration = '{start}s'"));
    [2, 5, 7].into_iter().fold(Sim::new(policy, "cpus:4"), job).job("small", "duration = '10s'")
}

#[test]
fn room_is_held_for_a_large_task_whose_turn_it_is() {
    let start = |policy| {
        churning(policy)
            .job("big", "resources = 'cpus:4', tasks = 1, start = '21s'")
            .at("200s")
            .first_starts()[4]
    };
    assert_eq!(
        [start(""), start("hold_after = '20s'"), start("hold_after = 'never'")],
        [Some(32), Some(50), None]
    );
    assert_eq!(start("order = 'fifo'"), None, "it is not its turn");
}

#[test]
fn a_task_that_fits_no_agent_delays_nobody() {
    let finished = |sim: Sim| sim.at("200s").frameworks[3].finished;
    for more in ["resources = 'cpus:5'", "constraints = ['rack=r9']", "gang = true, tasks = 5"] {
        assert_eq!(finished(churning("").job("big", more)), finished(churning("")), "{more}");
    }
}

#[test]
fn a_wait_is_explained_with_numbers() {
    let why = |policy, more| {
        Sim::new(policy, "cpus:4").job("a", "tasks = 3").job("b", more).at_rest().last_trouble()
    };
    assert!(
        why("", "resources = 'cpus:5'").ends_with("a task needs 5 CPUs, and the largest agent has 4 CPUs")
    );
    assert!(why("", "constraints = ['rack=r1']").starts_with("no agent meets the constraint rack=r1;"));
    assert!(
        why("users.'*'.max_running = 1", "user = 'a'")
            .starts_with("the user a is at their limit of 1 running framework;")
    );
    assert!(why("", "").ends_with("it holds 2 CPUs, and its fair share is 2 CPUs"));
    assert_eq!(
        why("", "start = '1s'"),
        "running tasks have the room that it needs; it is next in line, and starts when enough of them end, such as \
         those of a; a task needs 1 CPU; it holds 1 CPU, and its fair share is 2 CPUs"
    );
    let large = churning("").job("big", "resources = 'cpus:4', tasks = 1, start = '21s'");
    assert_eq!(
        large.at("28s").last_trouble(),
        "no agent has enough free for a task yet; room is held for it on n1 as tasks end, such as those of small; \
         it has 2 CPUs so far, and needs 4 CPUs"
    );
    assert!(why("", "start = '1s', gang = true, tasks = 2").ends_with("room for 1 of its 2 members"));
}

#[test]
fn a_hold_behind_a_task_that_never_ends_gives_the_room_up() {
    let alone = Sim::new("", "cpus:4")
        .job("service", "tasks = 1")
        .job("big", "resources = 'cpus:4', tasks = 1, start = '1s'")
        .job("small", "tasks = 3, duration = '5s', start = '10s'");
    assert_eq!(
        alone.at("1m").last_trouble(),
        "the room on n1 is held for big, which is ahead of it; with --max-time 5m or less it would run there now; \
         the hold has gathered 3 CPUs so far"
    );
    assert_eq!(alone.at("1h").first_starts(), [Some(0), None, Some(220)]);
}

#[test]
fn a_hold_outlasts_long_tasks_in_the_end() {
    let job = |sim: Sim, end| sim.job("first", &format!("pool = 'small', tasks = 1, duration = '{end}m'"));
    let sim = [15, 30, 45].into_iter().fold(Sim::new("", "cpus:4"), job).job("small", "duration = '1h'");
    assert_eq!(sim.job("big", "resources = 'cpus:4', tasks = 1, start = '1s'").at("12h").running()[4], 1);
}

#[test]
fn a_user_at_their_limit_with_an_ask_that_never_fits_stops_nobody() {
    let sim = Sim::new("order = 'fifo'\npools.p = { min = 'cpus:1', user_limit_percent = 50 }", "cpus:4")
        .job("u", "pool = 'p', tasks = 2")
        .jobs(&["u", "u"], "pool = 'p', resources = 'cpus:5', start = '1s'")
        .job("v", "pool = 'p', resources = 'cpus:3', start = '1s', tasks = 1");
    assert_eq!(sim.job("other", "tasks = 1, start = '2s'").at("1h").running(), [2, 0, 0, 0, 1]);
    let sim = Sim::new("order = 'fifo'\npools.p = { min = 'cpus:1', user_limit_factor = 1 }", "cpus:4")
        .job("u", "pool = 'p', tasks = 1")
        .jobs(&["u", "u"], "pool = 'p', resources = 'cpus:5', start = '1s'");
    assert_eq!(sim.job("v", "pool = 'p', tasks = 1, start = '2s'").at_rest().running(), [1, 0, 0, 1]);
}

#[test]
fn a_users_ceiling_holds_for_a_minimum_of_nothing_for_gangs_and_under_preemption() {
    let pool = |min| format!("pools.p = {{ min = '{min}', user_limit_factor = 0.25, preempt_after = '1s' }}");
    assert_eq!(Sim::new(&pool("0%"), "cpus:16").job("p", "").at_rest().running(), [1]);
    let sim = Sim::new(&pool("50%"), "cpus:16");
    assert_eq!(
        sim.clone().job("p", "gang = true, tasks = 3").at_rest().last_trouble(),
        "the gang needs cpus:3, and the maximum for one user in the pool p is cpus:2"
    );
    assert_eq!(sim.job("batch", "").jobs(&["p"; 4], "start = '1s'").at_rest().preempted()[0], 2);
}
