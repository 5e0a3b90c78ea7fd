use super::*;

#[test]
fn two_gangs_that_each_need_everything_take_turns() {
    let sim = Sim::new("", "cpus:1")
        .agents("cpus:1", "count = 3")
        .jobs(&["a", "b"], "tasks = 4, gang = true, duration = '10s'");
    assert_eq!(sim.at_rest().first_starts(), [Some(0), Some(10)]);
}

#[test]
fn gangs_that_gather_room_together_do_not_deadlock() {
    let job = |sim: Sim, seconds| sim.job("small", &format!("tasks = 1, duration = '{seconds}s'"));
    let sim = [5, 10, 15, 20].into_iter().fold(Sim::new("", "cpus:1").agents("cpus:1", "count = 3"), job);
    let sim = sim.jobs(&["a", "b"], "tasks = 3, gang = true, duration = '10s', start = '1s'");
    assert_eq!(sim.at_rest().first_starts()[4..], [Some(15), Some(25)]);
}

#[test]
fn the_timeout_runs_from_the_first_room_for_a_member() {
    let with = |timeout| {
        let sim =
            Sim::new("", "cpus:4").job("stays", "tasks = 1").job("leaves", "tasks = 3, duration = '10s'");
        sim.job("gang", &format!("tasks = 4, gang = true, start = '1s', {timeout} = '60s'"))
            .job("next", "tasks = 3, start = '20s', pool = 'stays'")
    };
    let (hard, soft) = (with("gang_timeout"), with("soft_gang_timeout"));
    assert_eq!([hard.at("69s").running(), soft.at("69s").running()], [[1, 0, 0, 0]; 2]);
    assert_eq!([hard.at("70s").running(), soft.at("70s").running()], [[1, 0, 0, 3], [1, 0, 2, 1]]);
    assert!(hard.at("70s").frameworks[2].error.as_ref().unwrap().contains("timed out"));
}

#[test]
fn a_gang_beyond_a_maximum_is_refused_at_once() {
    for max in ["cpus:3", "50%"] {
        let sim = Sim::new(&format!("pools.p.max = '{max}'"), "cpus:6")
            .job("gang", "pool = 'p/q', tasks = 4, gang = true");
        assert_eq!(
            sim.at("0s").last_trouble(),
            "the gang needs cpus:4, and the maximum of the pool p is cpus:3"
        );
    }
}

#[test]
fn a_gang_that_loses_a_member_starts_over() {
    let sim = Sim::new("", "cpus:1").agents("cpus:1", "stop = '5s'").agents("cpus:1", "start = '8s'");
    let sim = sim.job("gang", "tasks = 2, gang = true, duration = '10s'");
    assert_eq!((sim.at("7s").running(), sim.at_rest().end.as_secs()), (vec![0], 18));
}
