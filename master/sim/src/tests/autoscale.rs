//! The autoscaler. The numbered examples are of Dataproc's rule, with workers of 6 GiB.

use tender_protocol::Kind;

use super::*;

const WHOLE_WORKER: &str = "resources = 'cpus:1;mem:6GiB'";

/// A policy as it is put together.
struct Scale {
    groups: String,
    tuning: String,
}

fn scale(primary: &str) -> Scale {
    Scale { groups: format!("workerConfig: {{{primary}}}\n"), tuning: String::new() }
}

fn from_zero() -> Scale {
    scale("minInstances: 0, maxInstances: 100")
}

impl Scale {
    fn secondary(self, keys: &str) -> Self {
        Scale { groups: format!("{}secondaryWorkerConfig: {{{keys}}}\n", self.groups), ..self }
    }

    fn tuned(self, keys: &str) -> Self {
        Scale { tuning: keys.into(), ..self }
    }

    /// It decides every two minutes, and a worker boots in ten seconds.
    fn sim(self, policy: &str) -> Sim {
        let usual = [("scaleUpFactor", "1"), ("scaleDownFactor", "1"), ("gracefulDecommissionTimeout", "1h")];
        let usual = usual.iter().filter(|(key, _)| !self.tuning.contains(key));
        let usual: String = usual.map(|(key, value)| format!("{key}: {value}, ")).collect();
        Sim {
            policy: policy.into(),
            autoscale: Some(format!(
                "{}basicAlgorithm: {{yarnConfig: {{{usual}{}}}}}",
                self.groups, self.tuning
            )),
            tables: "[autoscale]\npolicy = ''\nresources = 'cpus:2;mem:6GiB'\nboot = '10s'\n".into(),
            ..Sim::default()
        }
    }

    fn with_whole_workers(self, tasks: u64) -> Sim {
        self.sim("").job("a", &format!("tasks = {tasks}, {WHOLE_WORKER}"))
    }
}

impl Outcome {
    fn workers(&self) -> [u64; 2] {
        self.workers.as_ref().unwrap().counts
    }

    /// How many workers of each group the first decision added.
    fn first_order(&self) -> [i64; 2] {
        self.workers.as_ref().unwrap().decisions[0].change
    }

    /// What the periods' decisions changed.
    fn resizes(&self) -> Vec<i64> {
        let decisions = self.workers.iter().flat_map(|it| &it.decisions).filter(|it| it.inputs.is_some());
        decisions.map(|it| it.change.iter().sum()).filter(|&change| change != 0).collect()
    }
}

#[test]
fn examples_5a_5b_5c_the_factor_scales_growth() {
    let grown = |up| {
        scale("maxInstances: 100").tuned(&format!("scaleUpFactor: {up}")).with_whole_workers(7).at("200s")
    };
    assert_eq!([1.0, 0.5, 0.05].map(|up| grown(up).resizes()), [[5], [3], [1]]);
    let outcome = grown(1.0);
    let inputs = outcome.workers.unwrap().decisions.pop().unwrap().inputs.unwrap();
    assert_eq!((inputs.workers, inputs.needed), (2, 7));
    assert_eq!([inputs.pending, inputs.used].map(|it| it.get(&Kind::Mem).milli() / 1_024_000), [30, 12]);
}

#[test]
fn examples_5d_5e_the_factor_scales_shrinking() {
    let shrunk = |down| {
        // From 130 s there are ten workers. When the first period with ten ends, five have 28 GiB in all.
        let sim = scale("maxInstances: 10").tuned(&format!("scaleDownFactor: {down}")).sim("");
        let sim = sim.job("stays", "tasks = 5, resources = 'cpus:1;mem:5734'");
        sim.job("goes", &format!("tasks = 5, start = '1s', duration = '120s', {WHOLE_WORKER}"))
            .at("400s")
            .resizes()
    };
    assert_eq!([1.0, 0.5, 0.0].map(shrunk), [vec![8, -5], vec![8, -2], vec![8]]);
}

#[test]
fn examples_5f_5g_small_changes_are_skipped() {
    let policy = || scale("minInstances: 20, maxInstances: 100").tuned("scaleUpMinWorkerFraction: 0.1");
    assert_eq!([21, 22].map(|tasks| policy().with_whole_workers(tasks).at_rest().workers()[0]), [20, 22]);
    let shrunk = |going: u64| {
        let sim = from_zero().tuned("scaleDownMinWorkerFraction: 0.1").with_whole_workers(20 - going);
        sim.job("b", &format!("tasks = {going}, duration = '1m', {WHOLE_WORKER}")).at_rest().workers()[0]
    };
    assert_eq!([1, 2].map(shrunk), [20, 18]);
}

#[test]
fn example_5h_room_that_is_too_scattered_does_not_count() {
    let sim = scale("maxInstances: 100").sim("").job("a", "tasks = 4, resources = 'cpus:1;mem:4GiB'");
    assert_eq!(sim.at_rest().resizes(), [2]);
}

#[test]
fn example_5i_workers_are_split_by_weight_within_bounds() {
    let split = |max| {
        let policy =
            scale(&format!("maxInstances: {max}, weight: 2")).secondary("maxInstances: 100, weight: 1");
        policy.with_whole_workers(12).at_rest().workers()
    };
    assert_eq!([100, 5].map(split), [[8, 4], [5, 7]]);
}

#[test]
fn the_factor_is_an_exact_decimal() {
    assert_eq!(from_zero().tuned("scaleUpFactor: 0.07").with_whole_workers(100).at("2m").resizes(), [7]);
}

#[test]
fn it_grows_from_zero_by_whichever_resource_is_short_and_returns_there() {
    let sim = from_zero().sim("").job("a", "tasks = 9, resources = 'cpus:1;mem:1', duration = '110s'");
    let outcome = sim.at_rest();
    assert_eq!((outcome.resizes(), outcome.first_starts()), (vec![5, -5], vec![Some(130)]));
    // Each was asked for at 120 s, drained at 370 s, and stopped after two quiet seconds.
    assert_eq!((outcome.workers.unwrap().hours[0] * 3600.0).round(), 5.0 * 252.0);
}

#[test]
fn each_group_grows_for_what_only_it_can_hold() {
    let policy = from_zero().secondary("maxInstances: 9, resources: 'cpus:8;gpus:1', attributes: 'zone:b'");
    let sim = policy.sim("").job("gpu", "tasks = 2, resources = 'gpus:1'");
    let sim = sim.job("safe", "tasks = 6, constraints = ['preemptible!=true']");
    let outcome = sim.at_rest();
    assert_eq!((outcome.workers(), outcome.running()), ([3, 2], vec![2, 6]));
}

/// Both groups have 16 CPUs, and only the secondaries a GPU.
fn with_gpu_secondaries() -> Scale {
    scale("minInstances: 0, maxInstances: 10, resources: 'cpus:16;mem:16GiB'")
        .secondary("maxInstances: 10, resources: 'cpus:16;mem:16GiB;gpus:1'")
}

const ONE_GPU_TASK: &str = "tasks = 1, resources = 'cpus:1;gpus:1'";

#[test]
fn tasks_that_any_group_suits_use_the_room_beside_those_that_need_one() {
    for plain in ["tasks = 14", "tasks = 1, resources = 'cpus:15'", "tasks = 14, gang = true"] {
        let outcome = with_gpu_secondaries().sim("").job("plain", plain).job("gpu", ONE_GPU_TASK).at_rest();
        assert_eq!((outcome.workers(), outcome.resizes()), ([0, 1], vec![1]), "{plain}");
    }
}

#[test]
fn a_gang_hurries_only_the_workers_that_it_needs() {
    let sim = with_gpu_secondaries().tuned("scaleUpFactor: 0.05").sim("");
    let sim = sim.job("gpu", "tasks = 5, resources = 'cpus:1;gpus:1'");
    let outcome = sim.job("gang", "tasks = 2, gang = true, resources = 'cpus:16'").at("125s");
    assert_eq!(outcome.first_order(), [2, 0]);
}

#[test]
fn the_workers_do_not_depend_on_the_order_of_the_frameworks() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = rng.choice(["", "pools.p.max = 'cpus:40'"]).unwrap();
        let random_job = |number| {
            let (tasks, gang) = (rng.u8(1..12), rng.u8(..5) == 0);
            let (cpus, mem) = (rng.choice([1, 2, 8, 16]).unwrap(), rng.choice([1, 2, 8, 16]).unwrap());
            let gpus = rng.choice(["", "", ";gpus:1"]).unwrap();
            let constraints = rng.choice(["", "", "'preemptible!=true'", "'preemptible=true'"]).unwrap();
            let keys = format!(
                "pool = 'p/j{number}', tasks = {tasks}, gang = {gang}, constraints = [{constraints}], \
                 resources = 'cpus:{cpus};mem:{mem}GiB{gpus}'"
            );
            (format!("j{number}"), keys)
        };
        let mut jobs: Vec<_> = (0..5).map(random_job).collect();
        let ordered_for = |jobs: &[(String, String)]| {
            let sim = with_gpu_secondaries().sim(policy);
            jobs.iter().fold(sim, |sim, (name, keys)| sim.job(name, keys)).at("125s").first_order()
        };
        let expected = ordered_for(&jobs);
        for _ in 0..3 {
            rng.shuffle(&mut jobs);
            assert_eq!(ordered_for(&jobs), expected, "seed {seed}: {jobs:?}");
        }
    }
}

#[test]
fn demand_that_no_worker_could_hold_adds_none() {
    for job in [
        "resources = 'cpus:3'",
        "resources = 'gpus:1'",
        "constraints = ['rack=a']",
        "tasks = 201, gang = true",
    ] {
        let outcome = from_zero().sim("").job("a", job).at_rest();
        assert_eq!(outcome.workers.as_ref().unwrap().most, 0, "{job}");
        assert!(outcome.workers.unwrap().decisions[0].inputs.as_ref().unwrap().unfit > 200);
    }
}

#[test]
fn a_gang_gets_all_its_workers_at_once() {
    let sim = from_zero().tuned("scaleUpFactor: 0.05").sim("");
    let outcome = sim.job("a", "tasks = 6, gang = true, resources = 'cpus:1.5'").at_rest();
    assert_eq!((outcome.resizes(), outcome.first_starts()), (vec![6], vec![Some(130)]));
}

#[test]
fn a_gang_gets_its_last_worker_however_small_a_change_that_is() {
    let sim = scale("minInstances: 20, maxInstances: 99").tuned("scaleUpMinWorkerFraction: 0.1").sim("");
    assert_eq!(sim.job("a", &format!("tasks = 21, gang = true, {WHOLE_WORKER}")).at_rest().running(), [21]);
}

#[test]
fn a_gang_that_loses_a_member_to_the_timeout_starts_again_whole() {
    let sim = from_zero().tuned("gracefulDecommissionTimeout: 1m").sim("");
    let sim = sim.job("gang", "tasks = 2, gang = true, resources = 'cpus:0.5', start = '140s'");
    let outcome = sim.job("short", "tasks = 2, resources = 'cpus:1.5', duration = '1m'").at_rest();
    assert_eq!((outcome.running(), outcome.workers()), (vec![2, 0], [1, 0]));
}

#[test]
fn a_framework_is_told_whether_workers_will_come_for_it() {
    let why = |job| from_zero().sim("").job("a", job).at("1m").frameworks[0].waiting.clone();
    assert_eq!(
        ["", "resources = 'cpus:3'"].map(why),
        [Some(Waiting::ForWorkers), Some(Waiting::NoWorkerFits)]
    );
}

#[test]
fn a_framework_that_waits_for_room_is_told_of_the_workers_that_come_or_may_not() {
    let why = |max: u64, time| {
        let sim = scale(&format!("maxInstances: {max}")).sim("").job("a", "tasks = 6");
        sim.at(time).frameworks[0].waiting.clone()
    };
    assert!(matches!(why(3, "1m"), Some(Waiting::Busy { .. })));
    assert_eq!([why(3, "125s"), why(3, "5m")], [Some(Waiting::ForWorkers), None]);
    let Some(Waiting::AtMostWorkers { workers, otherwise }) = why(2, "5m") else {
        panic!("{:?}", why(2, "5m"))
    };
    assert!(matches!((workers, *otherwise), (2, Waiting::Busy { .. })));
}

#[test]
fn the_maximum_of_workers_is_not_blamed_for_what_no_worker_would_help() {
    let at_maximum = |policy| scale("maxInstances: 2").sim(policy);
    let limited = at_maximum("pools.a.max = 'cpus:4'").job("a", "").at_rest();
    assert!(matches!(limited.frameworks[0].waiting, Some(Waiting::AtMaximum { .. })));
    let large = at_maximum("").agents("cpus:4", "").job("a", "tasks = 2, resources = 'cpus:4'").at_rest();
    assert!(matches!(large.frameworks[0].waiting, Some(Waiting::Busy { .. })));
}

#[test]
fn a_pools_maximum_is_its_budget_of_machines() {
    let workers =
        |max| from_zero().sim(&format!("pools.a.max = '{max}'")).job("a", "").at_rest().workers()[0];
    assert_eq!(["cpus:10", "10%"].map(workers), [5, 10]);
    let nested = from_zero().sim("pools.p.max = 'cpus:10'").job("a", "pool = 'p/a'").job("b", "pool = 'p/b'");
    assert_eq!(nested.at_rest().resizes(), [5]);
}

#[test]
fn a_job_that_a_limit_holds_back_adds_none() {
    let sim = from_zero().sim("pools.p.max_running = 1").jobs(&["a", "b"], "tasks = 4, pool = 'p'");
    assert_eq!(sim.at_rest().resizes(), [2]);
}

#[test]
fn a_users_limit_counts_unless_it_would_rise_with_the_cluster() {
    let resizes = |min| {
        from_zero()
            .sim(&format!("pools.a = {{ min = '{min}', user_limit_factor = 1 }}"))
            .job("a", "tasks = 40")
            .at_rest()
            .resizes()
    };
    assert_eq!(["cpus:4", "50%"].map(resizes), [[2], [20]]);
}

#[test]
fn a_gang_gets_no_workers_while_other_tasks_leave_it_too_little_room() {
    let sim = from_zero().sim("").job("a", &format!("tasks = 30, duration = '1h', {WHOLE_WORKER}"));
    let outcome =
        sim.job("gang", &format!("tasks = 80, gang = true, start = '10m', {WHOLE_WORKER}")).at_rest();
    assert_eq!((outcome.resizes(), outcome.running()), (vec![30, 50], vec![0, 80]));
}

#[test]
fn demand_for_a_full_group_does_not_swell_the_others_mean() {
    let sim = from_zero()
        .secondary("maxInstances: 1, resources: 'gpus:1'")
        .sim("")
        .job("gpu", "tasks = 60, resources = 'gpus:1'");
    let sim = sim.job("late", &format!("tasks = 50, start = '369s', {WHOLE_WORKER}"));
    assert_eq!(sim.at("371s").resizes(), [1, 1]);
}

#[test]
fn secondaries_go_first_and_fixed_agents_never() {
    let policy =
        scale("minInstances: 0, maxInstances: 2").secondary("maxInstances: 2").tuned("scaleDownFactor: 0.5");
    let sim = policy
        .sim("")
        .agents("cpus:1;mem:6GiB", "")
        .job("a", &format!("tasks = 5, duration = '120s', {WHOLE_WORKER}"));
    assert_eq!([sim.at("300s").workers(), sim.at("400s").workers()], [[2, 2], [2, 0]]);
    assert_eq!(sim.at_rest().agents[0].name.as_str(), "n1");
}

/// From 190 s each of two workers has only a small task that takes half an hour. At 370 s one is drained.
fn scattered(tuning: &str) -> Sim {
    let sim = from_zero().tuned(tuning).sim("");
    sim.job("long", "tasks = 2, resources = 'cpus:0.5', start = '140s', duration = '30m'")
        .job("short", "tasks = 2, resources = 'cpus:1.5', duration = '1m'")
}

#[test]
fn a_busy_worker_is_waited_for_until_the_timeout() {
    let last_end = |sim: &Sim| sim.at_rest().frameworks.iter().filter_map(|it| it.end).max();
    let patient = scattered("");
    assert_eq!((patient.at("31m").resizes(), patient.at("31m").workers()), (vec![2, -1], [2, 0]));
    assert_eq!(last_end(&patient), Some(Duration::from_secs(140 + 1800)));
    let hasty = scattered("gracefulDecommissionTimeout: 10m");
    assert_eq!(last_end(&hasty), Some(Duration::from_secs(370 + 600 + 1800)));
    assert_eq!(scattered("removeOnlyIdleWorkers: true").at("31m").resizes(), [2]);
}

#[test]
fn a_draining_worker_is_taken_back_when_demand_returns() {
    let outcome = scattered("").job("late", "tasks = 2, start = '400s'").at("20m");
    assert_eq!((outcome.resizes(), outcome.running()), (vec![2, -1], vec![2, 0, 2]));
    assert_eq!(outcome.first_starts()[2], Some(400));
}

#[test]
fn a_draining_worker_is_left_to_go_if_the_new_task_would_not_fit_there() {
    let outcome = scattered("").job("late", "tasks = 1, start = '400s', resources = 'cpus:2'").at("10m");
    let taken_back =
        outcome.workers.iter().flat_map(|it| &it.decisions).filter(|it| it.inputs.is_none()).count();
    assert_eq!((outcome.resizes(), taken_back), (vec![2, -1, 1], 0));
}

#[test]
fn any_mix_of_work_gets_its_room_and_the_cluster_comes_to_rest() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy =
            scale(&format!("minInstances: {}, maxInstances: 60", rng.u8(..3))).secondary("maxInstances: 60");
        let placement = rng.choice(["binpack", "spread", "least-free"]).unwrap();
        let tuning = format!(
            "scaleUpFactor: {}, gracefulDecommissionTimeout: {}m",
            rng.choice([0.3, 1.0]).unwrap(),
            rng.u8(..9)
        );
        let mut sim = policy.tuned(&tuning).sim(&format!("placement = '{placement}'"));
        for job in 0..rng.u8(1..6) {
            let shape =
                format!("resources = 'cpus:{};mem:{}'", f64::from(rng.u8(1..=8)) / 4.0, rng.u16(1..=6144));
            let duration =
                if rng.bool() { format!(", duration = '{}s'", rng.u16(1..900)) } else { String::new() };
            let (tasks, start, gang) = (rng.u8(1..12), rng.u16(..900), rng.u8(..5) == 0);
            sim = sim.job(
                &format!("j{job}"),
                &format!("tasks = {tasks}, start = '{start}s', gang = {gang}, {shape}{duration}"),
            );
        }
        let outcome = sim.at_rest();
        assert!(outcome.frameworks.iter().all(|it| it.pending == 0), "seed {seed}: {outcome:?}");
        let idle = outcome.agents.iter().filter(|agent| agent.running == 0).count();
        assert!(idle <= 2, "seed {seed}: {outcome:?}");
    }
}

#[test]
fn workers_are_counted_by_devices_and_by_who_may_share_them() {
    let added = |policy, jobs: &[&str], amount| {
        let mut sim = from_zero().sim(policy);
        sim.tables = sim.tables.replace("cpus:2;mem:6GiB", "cpus:2;mem:6GiB;gpus:2");
        sim.jobs(jobs, &format!("resources = 'gpus:{amount}', tasks = 3")).at("900s").workers()[0]
    };
    let users = ["ana", "bo", "cy", "di"];
    assert_eq!(added("", &["ana", "ana"], "0.6"), 3);
    assert_eq!([added("", &users, "0.1"), added("gpu_sharing = 'all'", &users, "0.1")], [2, 1]);
}

#[test]
fn workers_are_added_for_a_gangs_topology_and_only_if_they_can_meet_it() {
    let outcome = |more: &str| {
        let sim = scale("minInstances: 0, maxInstances: 9, attributes: 'rack:cloud'").sim("");
        let sim = sim.agents("cpus:3", "attributes = 'rack:own'");
        let outcome = sim.job("gang", &format!("tasks = 4, gang = true, {more}")).at("900s");
        (outcome.workers()[0], outcome.running()[0])
    };
    let each = ["", "one_per_agent = true", "same = 'rack'", "same = 'name'", "same = 'zone'"];
    assert_eq!(each.map(outcome), [(1, 4), (3, 4), (2, 4), (0, 0), (0, 0)]);
}
