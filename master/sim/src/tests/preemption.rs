use super::*;

/// `batch` holds the cluster when `prod` comes, after a second.
fn starved(prod: &str, cluster: &str, batch: &str, wants: &str) -> Sim {
    let sim = Sim::new(&format!("{FAIR}[pools.prod]\n{}", prod.replace(", ", "\n")), cluster);
    sim.job("batch", batch).job("prod", &format!("start = '1s', {wants}"))
}

#[test]
fn a_pool_takes_its_minimum_after_the_timeout_and_the_grace_period() {
    let sim = starved(
        "min = 'cpus:6', preempt_after = '60s', fair_preempt_after = '300s'",
        "cpus:20",
        "",
        "tasks = 20",
    );
    assert_eq!([sim.at("65s").running(), sim.at("66s").running()], [[20, 0], [14, 6]]);
    assert_eq!(sim.at("65s").frameworks[1].waiting, Some(Waiting::Preempting(6)));
    assert_eq!(sim.at_rest().preempted(), [6, 0]);
}

#[test]
fn below_half_its_share_it_then_takes_the_whole() {
    let sim = starved(
        "min = 'cpus:4', preempt_after = '60s', fair_preempt_after = '300s'",
        "cpus:20",
        "",
        "tasks = 20",
    );
    assert_eq!([sim.at("305s").running(), sim.at("306s").running()], [[16, 4], [10, 10]]);
    assert_eq!(sim.at_rest().preempted(), [10, 0]);
}

#[test]
fn nothing_is_preempted_without_a_timeout_or_from_a_protected_pool() {
    for policy in
        ["min = 'cpus:2'", "min = 'cpus:2', preempt_after = '1s', [pools.batch], preemptible = false"]
    {
        assert_eq!(starved(policy, "cpus:4", "", "").at_rest().running(), [4, 0]);
    }
}

#[test]
fn hadoops_timeouts_count_only_if_the_site_file_turns_preemption_on() {
    let policy = "<allocations><pool name='prod'><minMaps>2</minMaps><minReduces>1</minReduces>
        <minSharePreemptionTimeout>5</minSharePreemptionTimeout></pool></allocations>";
    let sim = Sim { policy: policy.into(), ..starved("", "cpus:8", "", "") };
    let site = "<configuration><property><name>mapred.fairscheduler.preemption</name><value>TRUE</value></property></configuration>";
    assert_eq!(
        [sim.at_rest().running(), Sim { site: Some(site), ..sim }.at_rest().running()],
        [[8, 0], [5, 3]]
    );
}

#[test]
fn the_newest_tasks_go() {
    let sim = Sim::new("[pools.prod]\nmin = 'cpus:2'\npreempt_after = '1s'", "cpus:6");
    let job = |sim: Sim, start| sim.job("batch", &format!("tasks = 2, start = '{start}s'"));
    assert_eq!(
        [1, 3, 2].into_iter().fold(sim, job).job("prod", "start = '4s'").at_rest().preempted(),
        [0, 2, 0, 0]
    );
}

#[test]
fn only_tasks_that_make_room_on_one_agent_go_and_as_few_as_can() {
    let sim = Sim::new("placement = 'spread'\n[pools.prod]\nmin = 'cpus:4'\npreempt_after = '1s'", "cpus:4")
        .agents("cpus:4", "count = 3");
    let wide = "resources = 'cpus:4', tasks = 1, start = '2s'";
    assert_eq!(sim.clone().job("small", "tasks = 16").job("prod", wide).at_rest().preempted(), [4, 0]);
    let mixed = sim.job("batch", "resources = 'cpus:4', tasks = 1").job("batch", "tasks = 12, start = '1s'");
    assert_eq!(mixed.job("prod", wide).at_rest().preempted(), [1, 0, 0]);
}

#[test]
fn nothing_is_killed_for_a_task_that_could_not_run() {
    for wants in ["resources = 'cpus:5'", "constraints = ['rack=r9']", "gang = true, tasks = 5"] {
        assert_eq!(
            starved("min = 'cpus:4', preempt_after = '1s'", "cpus:4", "", wants).at_rest().preempted(),
            [0, 0]
        );
    }
}

#[test]
fn a_task_is_spared_if_room_comes_during_its_grace_period() {
    let sim = starved("min = 'cpus:2', preempt_after = '1s'", "cpus:4", "", "tasks = 2")
        .agents("cpus:2", "start = '4s'");
    let outcome = sim.at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![4, 2], vec![0, 0]));
}

#[test]
fn a_gang_preempts_and_is_preempted_as_a_whole() {
    let policy = "min = 'cpus:3', preempt_after = '1s'";
    assert_eq!(starved(policy, "cpus:8", "", "gang = true, tasks = 3").at_rest().running(), [5, 3]);
    let sim = starved(policy, "cpus:8", "gang = true, tasks = 4", "tasks = 3, resources = 'cpus:1'");
    let outcome = sim.job("batch", "gang = true, tasks = 4, start = '500ms'").at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![4, 3, 0], vec![0, 0, 4]));
    let outcome = starved("min = 'cpus:4', preempt_after = '1s'", "cpus:8", "gang = true, tasks = 4", "")
        .job("batch", "gang = true, tasks = 4, start = '500ms'")
        .at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![4, 4, 0], vec![0, 0, 4]));
}

#[test]
fn a_pool_takes_from_its_sibling_under_a_parent_that_is_at_its_maximum() {
    let policy = "[pools]\np.max = 'cpus:4'\n'p/a' = { min = 'cpus:2', preempt_after = '1s' }";
    let sim = Sim::new(policy, "cpus:16")
        .job("b", "pool = 'p/b'")
        .job("other", "tasks = 4")
        .job("a", "pool = 'p/a', start = '1s'");
    let outcome = sim.at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![2, 4, 2], vec![2, 0, 0]));
}

#[test]
fn a_pool_does_not_kill_its_own_tasks_to_reach_its_minimum() {
    let policy = "[pools]\np = { min = 'cpus:4', preempt_after = '1s' }\n'p/a'.preempt_after = 'never'\nq.preemptible = false";
    let sim = Sim::new(policy, "cpus:4").job("q", "tasks = 2").job("b", "pool = 'p/b', start = '1s'");
    assert_eq!(sim.job("a", "pool = 'p/a', start = '2s'").at_rest().preempted(), [0, 0, 0]);
}

#[test]
fn a_pool_that_could_preempt_keeps_the_room_that_its_tasks_free() {
    let sim = Sim::new("[pools.prod]\nmin = 'cpus:3'\npreempt_after = '3s'", "cpus:6")
        .job("batch", "duration = '7s'");
    let sim = sim.job("prod", "start = '1s', resources = 'cpus:3', duration = '2s'");
    assert_eq!(sim.at("10m").preempted(), sim.at("1m").preempted());
}

#[test]
fn a_task_within_its_pools_reservation_is_not_preempted_for_another_pool() {
    let preempted = |cluster| {
        starved("min = 'cpus:6', preempt_after = '1s'", cluster, "", "tasks = 6").at_rest().preempted()
    };
    assert_eq!([preempted("cpus(batch):2;cpus:10"), preempted("cpus(batch):10;cpus:2")], [[6, 0], [2, 0]]);
}

#[test]
fn a_task_that_is_partly_beyond_its_pools_reservation_can_be_preempted_for_that_part() {
    let sim = starved(
        "min = 'cpus:8', preempt_after = '1s'",
        "cpus(batch):9;cpus:7",
        "resources = 'cpus:8', tasks = 2",
        "tasks = 8",
    );
    assert_eq!(sim.at_rest().running(), [1, 7]);
}

#[test]
fn a_minimum_is_met_from_any_pool_that_keeps_its_own() {
    let policy = "min = 'cpus:2', preempt_after = '1s'";
    assert_eq!(starved(policy, "cpus:4", "resources = 'cpus:4'", "tasks = 2").at_rest().running(), [0, 2]);
    let policy = format!("{policy}, [pools.batch], min = 'cpus:1'");
    let outcome = starved(&policy, "cpus:4", "resources = 'cpus:4'", "").at_rest();
    assert_eq!(outcome.preempted(), [0, 0]);
    assert!(matches!(outcome.frameworks[1].waiting, Some(Waiting::NothingToPreempt { .. })));
}

#[test]
fn a_minimum_is_met_from_many_small_users_and_first_from_whoever_has_the_most() {
    let names = Vec::from_iter((0..6).map(|number| format!("u{number}")));
    let small = |sim: Sim, name: &String| sim.job(name, "tasks = 1");
    let sim = Sim::new("[pools.prod]\nmin = 'cpus:5'\npreempt_after = '1s'", "cpus:2")
        .agents("cpus:2", "count = 4")
        .job("large", "tasks = 4");
    let running = names.iter().fold(sim, small).job("prod", "start = '1s'").at_rest().running();
    assert_eq!((running[0], running[1..7].iter().sum::<u64>(), running[7]), (1, 4, 5), "{running:?}");
}

#[test]
fn equal_minimums_that_whole_tasks_cannot_meet_cost_no_task() {
    let policy = format!("{FAIR}[pools.'*']\nmin = '50%'\npreempt_after = '1s'");
    assert_eq!(Sim::new(&policy, "cpus:3").jobs(&["a", "b"], "").at_rest().preempted(), [0, 0]);
}

#[test]
fn for_its_share_a_pool_takes_a_task_if_it_ends_up_no_higher_than_the_victim() {
    let running =
        |batch, wants| starved("fair_preempt_after = '1s'", "cpus:12", batch, wants).at_rest().running();
    assert_eq!(running("resources = 'cpus:4'", "tasks = 1"), [2, 1]);
    assert_eq!(running("resources = 'cpus:4'", "resources = 'cpus:5'"), [3, 0]);
    assert_eq!(running("resources = 'cpus:12'", "tasks = 1"), [1, 0]);
    assert_eq!(running("", "resources = 'cpus:6'"), [6, 1]);
    assert_eq!(running("", "resources = 'cpus:7'"), [12, 0]);
}

#[test]
fn a_pool_whose_share_is_less_than_one_task_may_take_one() {
    let sim = Sim::new("[pools.'*']\nfair_preempt_after = '1s'", "cpus:8").job("a", "");
    let sim = sim.job("b", "resources = 'cpus:3', start = '1s'").job("c", "start = '1s'");
    assert_eq!(sim.at_rest().running(), [3, 1, 2]);
}

/// Batch has no more than its minimum, all on the only agent with GPUs.
fn behind_cpu_work(batch: &str) -> Sim {
    let policy = "[pools]\nbatch.min = 'cpus:8'\nprod = { min = 'gpus:4', preempt_after = '1s' }";
    let sim = Sim::new(policy, "cpus:8;gpus:4").agents("cpus:3", "start = '1s'").job("batch", batch);
    sim.job("prod", "resources = 'cpus:1;gpus:1', tasks = 4, start = '2s'")
}

#[test]
fn a_task_is_moved_if_it_can_start_elsewhere_at_once() {
    let outcome = behind_cpu_work("tasks = 8").at_rest();
    assert_eq!((outcome.running(), outcome.preempted()), (vec![8, 3], vec![3, 0]));
    for batch in
        ["tasks = 8, constraints = ['name=n1']", "tasks = 8, gang = true", "tasks = 2, resources = 'cpus:4'"]
    {
        assert_eq!(behind_cpu_work(batch).at_rest().preempted(), [0, 0], "{batch}");
    }
}

#[test]
fn a_pool_at_its_share_is_not_said_to_be_starved() {
    let outcome = starved("fair_preempt_after = '1s'", "cpus:8", "", "").at_rest();
    assert_eq!(outcome.running(), [4, 4]);
    assert!(matches!(outcome.frameworks[1].waiting, Some(Waiting::Busy { .. })));
}
