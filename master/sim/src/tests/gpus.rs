//! Parts of GPUs, and the placement that avoids fragments. A job's user is its name unless one is given.

use fastrand::Rng;

use super::*;

const SHARED: &str = "gpu_sharing = 'all'\n";
const GUARANTEED: &str = "pools.prod = { min = '100%', preempt_after = '1s' }\n";

fn gpus(amount: &str, tasks: u64) -> String {
    format!("resources = 'gpus:{amount}', tasks = {tasks}")
}

#[test]
fn a_part_never_straddles_two_devices() {
    let running = |amount| Sim::new("", "gpus:2").job("a", &gpus(amount, 99)).at("9s").running()[0];
    assert_eq!(["0.6", "0.5", "0.3", "1", "2"].map(running), [2, 4, 6, 2, 1]);
}

#[test]
fn only_one_users_tasks_share_a_device_unless_the_policy_says_otherwise() {
    let sim = |policy| {
        let first = Sim::new(policy, "gpus:1").job("ana", &format!("{}, duration = '60s'", gpus("0.25", 1)));
        first
            .job("more", &format!("{}, user = 'ana', duration = '9s'", gpus("0.25", 1)))
            .job("bo", &format!("{}, start = '1s'", gpus("0.25", 1)))
    };
    assert_eq!(["", SHARED].map(|policy| sim(policy).at_rest().first_starts()[2]), [Some(60), Some(1)]);
    // A hold has begun by the later time.
    for time in ["2s", "20s"] {
        assert!(sim("").at(time).last_trouble().contains("another user's tasks, as on n1"));
    }
}

#[test]
fn shares_maximums_and_reservations_count_parts() {
    let two = |policy: &str, agent| Sim::new(&format!("{SHARED}{policy}"), agent).job("a", &gpus("0.25", 99));
    assert_eq!(two("", "gpus:2").job("b", &gpus("0.5", 99)).at("9s").running(), [4, 2]);
    assert_eq!(two("pools.a.max = 'gpus:0.8'", "gpus:2").at("9s").running(), [3]);
    let reserved = two("", "gpus:1.5;gpus(b):0.5").job("b", &format!("{}, start = '5s'", gpus("0.5", 9)));
    assert_eq!([reserved.at("4s").running(), reserved.at("9s").running()], [[6, 0], [6, 1]]);
}

#[test]
fn a_reserved_gpu_stays_whole_beside_others_parts() {
    let sim = Sim::new("", "gpus:1;gpus(prod):1").job("batch", &gpus("0.3", 99));
    assert_eq!(sim.job("prod", &format!("{}, start = '5s'", gpus("1", 1))).at("9s").running(), [3, 1]);
}

#[test]
fn a_hold_drains_one_device_for_a_whole_task_among_short_parts() {
    let short =
        |sim: Sim, seconds| sim.job("parts", &format!("{}, duration = '{seconds}s'", gpus("0.25", 200)));
    let sim = [5, 7]
        .into_iter()
        .fold(Sim::new("", "gpus:2"), short)
        .job("whole", &format!("{}, start = '1s'", gpus("1", 1)));
    assert!(sim.at("20s").first_starts()[2].is_some());
}

#[test]
fn room_is_not_gathered_only_on_a_device_that_never_empties() {
    let sim = |policy: &str, duration: &str| {
        let sim = Sim::new(&format!("pools.service.preemptible = false\n{policy}"), "gpus:2")
            .job("service", &gpus("0.25", 1));
        let staggered = |sim: Sim, start| {
            sim.job("batch", &format!("{}, start = '{start}s', {duration}", gpus("0.25", 3)))
        };
        [1, 2]
            .into_iter()
            .fold(sim, staggered)
            .job("prod", &format!("{}, start = '3s'", gpus("1", 1)))
            .at("30s")
    };
    let held = sim("", "duration = '10s'");
    assert_eq!(held.first_starts()[3], Some(12));
    let preempting = sim(GUARANTEED, "");
    assert_eq!((preempting.running()[3], preempting.preempted().iter().sum::<u64>()), (1, 4));
}

#[test]
fn the_rest_of_a_reserved_gpu_is_kept_on_the_device_that_its_pool_uses() {
    let sim = Sim::new("", "gpus:1;gpus(prod):1").job("prod", &gpus("0.25", 1));
    assert_eq!(sim.job("other", &format!("{}, start = '1s'", gpus("0.25", 9))).at("9s").running(), [1, 4]);
}

#[test]
fn one_pools_reserved_gpu_is_not_kept_on_the_device_of_another() {
    let sim = Sim::new(SHARED, "gpus:0.75;gpus(p):0.25;gpus(q):1").job("p", &gpus("0.25", 1));
    let sim = sim.job("other", &format!("{}, start = '1s'", gpus("0.5", 1)));
    assert_eq!(sim.job("q", &format!("{}, start = '2s'", gpus("1", 1))).at("3s").running(), [1, 1, 1]);
}

#[test]
fn a_hold_keeps_only_the_device_that_is_sure_to_be_free_first() {
    let limited = |sim: Sim, time| {
        sim.job("ana", &format!("{}, duration = '{time}s', max_time = '{time}s'", gpus("0.6", 1)))
    };
    let sim = [900, 1800].into_iter().fold(Sim::new(SHARED, "gpus:2"), limited);
    let sim = sim.job("whole", &format!("{}, start = '1s'", gpus("1", 1)));
    let sim = sim.job("ana", &format!("{}, start = '9s'", gpus("0.4", 2)));
    assert_eq!((sim.at("10s").running()[3], sim.at("999s").first_starts()[2]), (1, Some(900)));
}

#[test]
fn preemption_ends_the_fewest_parts_and_all_on_one_device() {
    let preempted = |policy: &str, wanted| {
        // The newest tasks are on both devices.
        let sim = Sim::new(&format!("{policy}{GUARANTEED}"), "gpus:2").job("batch", &gpus("0.6", 2));
        let sim = sim.job("batch", &format!("{}, start = '1s'", gpus("0.2", 4)));
        let outcome = sim.job("prod", &format!("{}, start = '5s'", gpus(wanted, 1))).at("60s");
        assert_eq!(outcome.running()[2], 1);
        outcome.preempted()[..2].to_vec()
    };
    assert_eq!(preempted(SHARED, "1"), [1, 2]);
    assert_eq!(preempted(SHARED, "0.2").iter().sum::<u64>(), 1);
    assert_eq!(preempted(SHARED, "0.8"), [1, 1]);
    assert_eq!(preempted("", "0.2"), [1, 2]);
}

#[test]
fn work_without_gpus_keeps_off_their_agents_while_others_have_room() {
    let sim = |tasks| {
        Sim::new("", "cpus:8;gpus:4")
            .agents("cpus:8", "")
            .job("a", &format!("tasks = {tasks}"))
            .at("1s")
            .by_agent()
    };
    assert_eq!([sim(8), sim(9)], [[0, 8], [1, 8]]);
}

#[test]
fn a_task_goes_where_it_strands_no_gpu_that_is_commonly_asked_for() {
    let sim = |policy| {
        let sim = Sim::new(policy, "cpus:8;gpus:2").agents("cpus:32;gpus:2", "");
        let sim = sim.job("earlier", "resources = 'cpus:4;gpus:1', tasks = 20, duration = '1s'");
        let sim = sim.job("wide", "resources = 'cpus:8;gpus:1', tasks = 1, start = '10s'");
        sim.job("usual", "resources = 'cpus:4;gpus:1', tasks = 3, start = '20s'").at("30s").running()[2]
    };
    assert_eq!([sim(""), sim("placement = 'binpack'")], [3, 2]);
}

/// Up to eight jobs of random shapes, on up to five agents.
fn random_sim(rng: &mut Rng, policy: &str, agents: &[&str], shapes: &[&str], more: &[&str]) -> Sim {
    let mut sim = Sim::new(policy, agents[0]);
    for _ in 0..rng.u8(1..5) {
        sim = sim.agents(rng.choice(agents).unwrap(), &format!("attributes = 'rack:{}'", rng.u8(..2)));
    }
    for _ in 0..rng.u8(2..9) {
        let (shape, pool) = (rng.choice(shapes).unwrap(), rng.choice(["prod", "a", "b"]).unwrap());
        let times = format!("start = '{}s', duration = '{}s'", rng.u8(..20), rng.u8(1..40));
        let keys = format!(
            "pool = '{pool}', resources = '{shape}', tasks = {}, {times}, {}",
            rng.u8(1..7),
            rng.choice(more).unwrap()
        );
        sim = sim.job(rng.choice(["ana", "bo"]).unwrap(), &keys);
    }
    sim
}

fn seeds() -> impl Iterator<Item = u64> {
    0..std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap())
}

mod random {
    use super::*;

    #[test]
    fn without_gpus_the_default_placement_is_binpack() {
        for seed in seeds().take(20) {
            let play = |policy| {
                let agents = ["cpus:4;mem:8", "cpus:8;mem:8", "cpus:3;mem:16"];
                let outcome = random_sim(
                    &mut Rng::with_seed(seed),
                    policy,
                    &agents,
                    &["cpus:1;mem:1", "cpus:2", "mem:3"],
                    &[""],
                )
                .at("20s");
                (outcome.by_agent(), outcome.first_starts())
            };
            assert_eq!(play(""), play("placement = 'binpack'"));
        }
    }

    #[test]
    fn all_that_could_ever_fit_gets_to_finish() {
        let agents = [
            "cpus:8;gpus:2",
            "cpus:4;gpus:1",
            "cpus:8;gpus:3;gpus(a):1",
            "cpus:8;gpus:1.5;gpus(b):0.5",
            "cpus:4",
        ];
        let shapes =
            ["cpus:1;gpus:0.25", "cpus:1;gpus:0.6", "gpus:0.4", "cpus:2;gpus:1", "cpus:1;gpus:2", "cpus:2"];
        let more = [
            "",
            "",
            "max_time = '40s'",
            "gang = true",
            "gang = true, same = 'rack'",
            "gang = true, one_per_agent = true",
            "gang = true, same = 'name', max_time = '40s'",
        ];
        // In the last, two holds would displace each other for ever.
        for seed in seeds().chain([312]) {
            let mut rng = Rng::with_seed(seed);
            let policy = [SHARED, GUARANTEED].map(|line| if rng.bool() { line } else { "" }).concat();
            let sim = random_sim(&mut rng, &policy, &agents, &shapes, &more);
            for job in sim.at_rest().frameworks {
                let is_hopeless = job
                    .waiting
                    .as_ref()
                    .is_some_and(|why| why.needs_another_agent() || matches!(why, Waiting::Reserved(_)));
                assert!(
                    job.finished == job.tasks || is_hopeless,
                    "seed {seed}: {:?}\n{policy}{}",
                    job.waiting,
                    sim.tables
                );
            }
        }
    }
}
