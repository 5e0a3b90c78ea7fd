//! Who may borrow held room, and what that costs its holder.

use super::*;

const FOR_AN_HOUR: &str = "tasks = 1, duration = '1h', max_time = '1h'";
const GANG: &str = "tasks = 8, gang = true, duration = '10m', start = '1s'";
const SHORT: &str = "duration = '50s', max_time = '1m', start = '10s'";

/// One task, `in_the_way`, keeps a holder of all eight CPUs waiting.
fn held(in_the_way: &str, holder: &str) -> Sim {
    Sim::new("", "cpus:8").job("long", in_the_way).job("holder", holder)
}

/// Three agents of four CPUs, each with one task, which ends after 20, 10 and 30 minutes.
fn three_agents() -> Sim {
    let mut sim = Sim::default();
    for (agent, minutes) in [(1, 20), (2, 10), (3, 30)] {
        let task = format!("tasks = 1, duration = '{minutes}m', max_time = '{minutes}m'");
        sim = sim.agents("cpus:4", "").job("long", &format!("{task}, constraints = ['name=n{agent}']"));
    }
    sim
}

#[test]
fn a_gang_or_a_large_task_starts_just_when_it_would_have_without_lending() {
    for holder in [GANG, "tasks = 1, resources = 'cpus:8', start = '1s'"] {
        let alone = held(FOR_AN_HOUR, holder);
        let outcome = alone.clone().job("short", SHORT).at("61m");
        assert_eq!([alone.at("61m").first_starts()[1], outcome.first_starts()[1]], [Some(3600); 2]);
        // Seven CPUs have 71 rounds, of which the last begins at 3,510 s.
        assert_eq!((outcome.frameworks[2].finished, outcome.frameworks[2].failed), (7 * 71, 0), "{holder}");
    }
}

#[test]
fn only_tasks_that_are_sure_to_end_before_the_holder_starts_borrow() {
    for (limit, borrowed) in [("max_time = '59m'", 7), ("max_time = '1h'", 0), ("", 0)] {
        let sim = held(FOR_AN_HOUR, GANG).job("other", &format!("duration = '55m', start = '10s', {limit}"));
        assert_eq!(sim.at("50m").running(), [1, 0, borrowed], "{limit}");
        assert_eq!(sim.at("61m").first_starts()[1], Some(3600), "{limit}");
    }
}

#[test]
fn a_borrower_that_would_never_end_is_ended_before_the_holder_starts() {
    let sim = held(FOR_AN_HOUR, GANG).job("endless", "tasks = 7, max_time = '30m', start = '10s'");
    let outcome = sim.at_rest();
    assert_eq!(
        (outcome.first_starts(), outcome.frameworks[2].failed),
        (vec![Some(0), Some(3600), Some(10)], 7)
    );
}

#[test]
fn while_the_start_is_unknown_only_tasks_of_five_minutes_borrow() {
    for (limit, borrowed) in [("300s", 7), ("301s", 0)] {
        let sim = held("tasks = 1", GANG).job("other", &format!("max_time = '{limit}', start = '10s'"));
        assert_eq!(sim.at("100s").running(), [1, 0, borrowed], "{limit}");
    }
}

#[test]
fn a_holder_whose_start_was_unknown_starts_at_most_five_minutes_late() {
    for free_at in [11, 100, 180] {
        for borrowers in ["duration = '5m', max_time = '5m'", "duration = '70s', max_time = '5m'"] {
            let sim = held(&format!("tasks = 1, duration = '{free_at}s'"), GANG)
                .job("other", &format!("{borrowers}, start = '10s'"));
            let starts = sim.at("20m").first_starts();
            assert_eq!(starts[2], Some(10));
            assert!(
                starts[1].is_some_and(|start| start <= free_at + 300),
                "{free_at}, {borrowers}: {starts:?}"
            );
        }
    }
}

#[test]
fn a_gang_borrows_as_a_whole_if_it_ends_in_time() {
    for (limit, start) in [("30m", 10), ("2h", 4200)] {
        let borrower =
            format!("tasks = 4, gang = true, duration = '20m', max_time = '{limit}', start = '10s'");
        let outcome = held(FOR_AN_HOUR, GANG).job("borrower", &borrower).at_rest();
        assert_eq!(outcome.first_starts(), [Some(0), Some(3600), Some(start)], "{limit}");
    }
}

#[test]
fn a_gang_lends_on_all_its_agents_until_the_last_is_free() {
    let sim = three_agents().job("holder", "tasks = 3, resources = 'cpus:4', gang = true, start = '1s'");
    let sim = sim.job("short", SHORT);
    assert_eq!(["5m", "15m", "25m"].map(|time| sim.at(time).running()[4]), [9, 10, 11]);
    assert_eq!(sim.at("31m").first_starts()[3], Some(1800));
}

#[test]
fn a_large_task_waits_for_the_agent_that_is_free_first_and_lends_that() {
    let sim =
        three_agents().job("holder", "tasks = 1, resources = 'cpus:4', start = '1s'").job("short", SHORT);
    assert_eq!(sim.at("5m").running()[4], 9);
    assert_eq!(sim.at("11m").first_starts()[3], Some(600));
}

#[test]
fn a_pools_time_limit_serves_for_tasks_that_state_none() {
    // Ten minutes are lent only if the limit of the task in the way is known too.
    let sim = Sim::new("pools.long.max_time = '1h'\npools.short.max_time = '10m'", "cpus:8")
        .job("long", "tasks = 1, duration = '1h'")
        .job("holder", GANG)
        .job("short", "duration = '10m', start = '10s'");
    let outcome = sim.at("61m");
    assert_eq!(
        (outcome.first_starts(), outcome.frameworks[2].finished),
        (vec![Some(0), Some(3600), Some(10)], 7 * 5)
    );
}

#[test]
fn borrowers_take_turns_by_the_order() {
    for (policy, shares) in [("", [4, 4]), ("pools.a.weight = 3", [6, 2]), ("order = 'fifo'", [8, 0])] {
        let sim = Sim::new(policy, "cpus:9")
            .job("long", FOR_AN_HOUR)
            .job("holder", "tasks = 9, gang = true, start = '1s'")
            .jobs(&["a", "b"], SHORT);
        assert_eq!(sim.at("5m").running()[2..], shares, "{policy}");
    }
}

#[test]
fn a_hold_that_lends_all_that_it_gains_does_not_count_as_stalled() {
    let mut sim = Sim::new("", "cpus:8");
    for step in 1..=8 {
        let task = format!("tasks = 1, pool = 'old', duration = '{}s'", step * 50);
        sim = sim.job(&format!("old{step}"), &task);
    }
    let sim = sim.job("holder", GANG).job("short", "duration = '20s', max_time = '5m', start = '10s'");
    let outcome = sim.job("endless", "pool = 'old', start = '10s'").at("20m");
    assert!(outcome.first_starts()[8].is_some_and(|start| start <= 420), "{:?}", outcome.first_starts());
}

#[test]
fn room_is_not_kept_idle_for_a_start_that_is_weeks_away() {
    let sim = held("tasks = 1, max_time = '30d'", GANG).job("other", "start = '10s'");
    assert_eq!(sim.at("10m").running(), [1, 0, 7]);
}

#[test]
fn a_hold_behind_a_task_that_never_ends_gives_the_room_up_although_it_lends() {
    for duration in ["10s", "1m", "2m"] {
        let sim = held("tasks = 4", GANG)
            .job("short", &format!("duration = '{duration}', max_time = '2m', start = '10s'"))
            .job("unlimited", "tasks = 1, duration = '1m', start = '20s'");
        let starts = sim.at("1h").first_starts();
        assert!(starts[3].is_some_and(|start| start <= 480), "{duration}: {starts:?}");
    }
}
