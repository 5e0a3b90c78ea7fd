//! Who gets what under each order, and where it goes.

use super::*;

#[test]
fn drf_evens_dominant_shares() {
    let with = |policy, cluster, a| {
        let sim = Sim::new(policy, cluster).job("a", &format!("resources = 'cpus:1;mem:4', tasks = {a}"));
        sim.job("b", "resources = 'cpus:3;mem:1'").at_rest().running()
    };
    assert_eq!(with("", "cpus:9;mem:18", 99), [3, 2]);
    assert_eq!(with("[pools.b]\nweight = 2", "cpus:45;mem:90", 99), [9, 12]);
    assert_eq!(with("", "cpus:9;mem:18", 1), [1, 2]);
}

#[test]
fn a_hierarchy_starves_nobody_after_turnover() {
    let with = |cluster, leaves: &[(&str, &str)]| {
        let job = |sim: Sim, (&(pool, kind), seconds): (&(&str, &str), u32)| {
            sim.job("f", &format!("pool = '{pool}', resources = '{kind}:1', duration = '{seconds}s'"))
        };
        leaves.iter().zip([7, 11, 13, 17, 19]).fold(Sim::new("", cluster), job).at("301s").running()
    };
    assert_eq!(with("cpus:10;gpus:10", &[("n1", "gpus"), ("n2/a", "cpus"), ("n2/b", "gpus")]), [5, 10, 5]);
    let leaves = [("n1", "cpus"), ("n2", "cpus"), ("n3/a", "cpus"), ("n3/b", "gpus"), ("n4", "gpus")];
    assert_eq!(with("cpus:12;gpus:12", &leaves), [4, 4, 4, 6, 6]);
}

#[test]
fn under_fair_each_level_of_priority_doubles() {
    let job = |sim: Sim, level: &str| sim.job(level, &format!("pool = 'p', priority = '{level}'"));
    let sim = ["very-high", "high", "normal"].into_iter().fold(Sim::new(FAIR, "cpus:70"), job);
    assert_eq!(sim.at_rest().running(), [40, 20, 10]);
}

#[test]
fn size_based_weights_favour_the_larger_job() {
    let sim = Sim::new("order = 'fair'\nsize_based = true", "cpus:30");
    assert_eq!(
        sim.job("a", "pool = 'p', tasks = 1023").job("b", "pool = 'p', tasks = 31").at_rest().running(),
        [20, 10]
    );
}

#[test]
fn fair_compares_one_resource() {
    let by = |kind| {
        let sim = Sim::new(&format!("{FAIR}fair_by = '{kind}'"), "cpus:12;mem:100");
        sim.job("a", "resources = 'cpus:1;mem:2'").job("b", "resources = 'cpus:1;mem:1'").at_rest().running()
    };
    assert_eq!([by("cpus"), by("mem")], [[6, 6], [4, 8]]);
}

#[test]
fn nested_queues_share_by_weight_among_those_with_demand() {
    let policy = "<allocations>
        <queue name='prod'><weight>3</weight>
          <queue name='etl'><weight>2</weight></queue>
          <queue name='reports'><maxResources>20480 mb, 0 vcores</maxResources></queue>
        </queue>
        <queue name='dev'/><queue name='adhoc'><weight>2</weight></queue>
      </allocations>";
    let with = |pools: &[&str]| {
        let job = |sim: Sim, pool| sim.job("f", &format!("pool = '{pool}', resources = 'cpus:1;mem:1GiB'"));
        pools.iter().fold(Sim::new(policy, "cpus:999;mem:120GiB"), job).at_rest().running()
    };
    assert_eq!(with(&["prod/etl", "prod/reports", "dev"]), [70, 20, 30]);
    assert_eq!(with(&["prod/etl", "prod/reports", "dev", "adhoc"]), [40, 20, 20, 40]);
}

#[test]
fn sparks_pools_get_their_min_shares_and_then_go_by_weight() {
    let policy = "<allocations><pool name='production'><minShare>2</minShare></pool>
        <pool name='test'><weight>2</weight><minShare>3</minShare></pool></allocations>";
    let on = |cores| {
        Sim::new(policy, cores).job("a", "pool = 'production'").job("b", "pool = 'test'").at_rest().running()
    };
    assert_eq!(["cpus:4", "cpus:5", "cpus:12"].map(on), [[2, 2], [2, 3], [4, 8]]);
}

#[test]
fn capacity_is_lent_in_proportion_up_to_a_maximum() {
    let with = |each: &str, of_b: &str| {
        let pools = format!(
            "[pools.'*']\n{each}\n[pools.a]\nmin = '50%'\n[pools.c]\nmin = '20%'\n[pools.b]\nmin = '30%'\n{of_b}"
        );
        Sim::new(&format!("order = 'capacity'\n{pools}"), "cpus:100")
            .jobs(&["b", "c"], "")
            .at_rest()
            .running()
    };
    assert_eq!(
        [with("", ""), with("", "max = '40%'"), with("user_limit_factor = 1", "")],
        [[60, 40], [40, 60], [30, 20]]
    );
}

#[test]
fn a_capacity_is_a_percentage_of_the_parents() {
    let policy =
        "order = 'capacity'\n[pools]\na.min = '40%'\nb.min = '60%'\n'a/x'.min = '25%'\n'a/y'.min = '75%'";
    let sim = Sim::new(policy, "cpus:100").job("x", "pool = 'a/x'").job("y", "pool = 'a/y'").job("b", "");
    assert_eq!(sim.at_rest().running(), [10, 30, 60]);
}

#[test]
fn users_split_a_queue_until_their_part_is_the_least_allowed() {
    let policy = "order = 'capacity'\n[pools.q]\nmin = 'cpus:60'\nmax = 'cpus:60'\nuser_limit_percent = 25";
    let with = |users| {
        Sim::new(policy, "cpus:100")
            .jobs(&["a", "b", "c", "d", "e"][..users], "pool = 'q'")
            .at_rest()
            .running()
    };
    assert_eq!([1, 2, 3, 4, 5].map(with), [&[60][..], &[30; 2], &[20; 3], &[15; 4], &[15, 15, 15, 15, 0]]);
}

#[test]
fn strict_orders_give_the_first_all_that_it_wants() {
    let with =
        |policy, more| Sim::new(policy, "cpus:10").job("a", "tasks = 8").job("b", more).at_rest().running();
    assert_eq!(with("order = 'priority'\n[pools.b]\npriority = 1", "tasks = 8"), [2, 8]);
    assert_eq!(with("order = 'priority'", "tasks = 8"), [5, 5]);
    assert_eq!(with("order = 'fifo'", "tasks = 8"), [8, 2]);
    assert_eq!(with("order = 'fifo'", "tasks = 8, priority = 'high'"), [2, 8]);
    assert_eq!(with("order = 'capacity'", "tasks = 8, pool = 'a'"), [8, 2]);
    assert_eq!(with("[pools.a]\norder = 'fifo'", "tasks = 8, pool = 'a'"), [8, 2]);
}

#[test]
fn placements_fill_or_spread() {
    let with = |placement| {
        let sim = Sim::new(&format!("placement = '{placement}'"), "cpus:4").agents("cpus:4", "count = 2");
        sim.job("a", "tasks = 4").at_rest().by_agent()
    };
    assert_eq!([with("binpack"), with("spread")], [[4, 0, 0], [2, 1, 1]]);
}

#[test]
fn least_free_compares_the_smaller_amount_first() {
    let sim = Sim::new("placement = 'least-free'", "cpus:4;mem:100000")
        .agents("cpus:10;mem:4000", "")
        .agents("cpus:10;mem:10000", "");
    let with = |tasks| {
        sim.clone().job("a", &format!("resources = 'cpus:4;mem:4000', tasks = {tasks}")).at_rest().by_agent()
    };
    assert_eq!([1, 2, 3].map(with), [[0, 1, 0], [1, 1, 0], [1, 1, 1]]);
}

#[test]
fn a_pool_gains_nothing_by_having_more_jobs() {
    for policy in ["", "order = 'fair'\npools.a.order = 'drf'"] {
        for duration in ["", "duration = '7s'"] {
            let job = format!("resources = 'cpus:1;mem:2', {duration}");
            let sim = Sim::new(policy, "cpus:10;mem:25").jobs(&["a"; 12], &job).job("b", &job);
            assert_eq!(sim.at("1m").running()[12], 5, "{policy} {duration}");
        }
    }
}
