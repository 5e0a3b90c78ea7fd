//! Random trees, demands and turnover. A failure prints its seed and its scenario; `SEEDS=5000` tries more.

use fastrand::Rng;
use tender_protocol::{Amount, Kind, Resources};

use super::*;

const POOLS: [&str; 7] = ["a", "a/x", "a/y", "b", "b/x", "b/x/deep", "c"];
const AGENTS: [&str; 3] = ["cpus:4;mem:16", "cpus:8;mem:8", "cpus:3;mem:32;gpus:2"];
const SHAPES: [&str; 6] =
    ["cpus:1", "cpus:1;mem:1", "cpus:0.5;mem:4", "cpus:3;mem:2", "cpus:1;gpus:1", "cpus:9"];

#[derive(Clone, Copy, PartialEq)]
enum Work {
    /// Tasks that never end.
    Lasting,
    /// A few tasks that do.
    Finite,
    /// No end of tasks that do.
    Endless,
}

struct Case {
    seed: u64,
    sim: Sim,
    /// In CPUs.
    maximums: Vec<(&'static str, u64)>,
    jobs: Vec<(&'static str, Resources)>,
}

fn cases(work: Work) -> impl Iterator<Item = Case> {
    (0..std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap()))
        .map(move |seed| Case::new(seed, work))
}

fn sometimes(rng: &mut Rng, one_in: u8, lines: &[&str]) -> String {
    if rng.u8(..one_in) == 0 { format!("{}\n", rng.choice(lines).unwrap()) } else { String::new() }
}

impl Case {
    fn new(seed: u64, work: Work) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let orders =
            ["order = 'drf'", "order = 'fair'", "order = 'capacity'", "order = 'priority'", "order = 'fifo'"];

        let mut policy = sometimes(rng, 1, &orders)
            + &sometimes(rng, 2, &["placement = 'spread'", "placement = 'least-free'"]);
        policy += &sometimes(rng, 4, &["half_life = '1m'"]);
        policy += &sometimes(rng, 6, &["users.ana.max = 'cpus:5'"]);
        let mut maximums = Vec::new();
        for pool in POOLS {
            policy += &format!("[pools.'{pool}']\nweight = {}\npriority = {}\n", rng.u8(..4), rng.u8(..2));
            policy += &sometimes(rng, 3, &orders);
            policy +=
                &sometimes(rng, 2, &["min = 'cpus:2'", "min = 'cpus:6;mem:6'", "min = '30%'", "min = '60%'"]);
            policy += &sometimes(rng, 2, &["preempt_after = '3s'"]);
            policy += &sometimes(rng, 2, &["fair_preempt_after = '7s'"]);
            policy +=
                &sometimes(rng, 8, &["max_running = 1", "user_limit_percent = 25", "preemptible = false"]);
            if rng.u8(..4) == 0 {
                maximums.push((pool, rng.u64(1..10)));
                policy += &format!("max = 'cpus:{}'\n", maximums[maximums.len() - 1].1);
            }
        }
        let mut sim = Sim::new(&policy, AGENTS[0]);
        for _ in 0..rng.u8(..4) {
            let life = sometimes(rng, 3, &["start = '9s'", "stop = '25s'"]);
            sim = sim.agents(rng.choice(AGENTS).unwrap(), &life);
        }
        let mut jobs = Vec::new();
        for _ in 0..rng.u8(2..8) {
            let (pool, shape, is_gang) =
                (rng.choice(POOLS).unwrap(), rng.choice(SHAPES).unwrap(), rng.u8(..5) == 0);

            let tasks = if is_gang {
                rng.u32(1..5)
            } else {
                rng.u32(1..25) + if work == Work::Endless { 1 << 20 } else { 0 }
            };
            let mut more = format!(
                "pool = '{pool}', resources = '{shape}', tasks = {tasks}, gang = {is_gang}, start = '{}s', ",
                rng.u8(..20)
            );
            more += &sometimes(rng, 3, &["priority = 'high'", "priority = 'low'"]);
            more += &if work != Work::Lasting {
                format!("duration = '{}s'", rng.u8(1..40))
            } else {
                String::new()
            };
            if work != Work::Lasting {
                more += &sometimes(rng, 2, &[", max_time = '40s'"]);
            }
            sim = sim.job(rng.choice(["ana", "bo"]).unwrap(), &more);
            jobs.push((pool, shape.parse().unwrap()));
        }
        Case { seed, sim, maximums, jobs }
    }

    /// Checks every instant, until nothing more happens.
    fn play(&self) -> Outcome {
        let mut world = self.sim.build(None);
        for _ in 0..5000 {
            if !world.step() {
                return world.run();
            }
            world.audit().and_then(|rows| self.check(&rows)).unwrap_or_else(|fault| self.fail(&fault));
        }
        self.fail("it does not come to rest")
    }

    fn kills_until(&self, time: &str) -> u64 {
        self.sim.build(Some(time)).run().preempted().iter().sum()
    }

    fn check(&self, rows: &[(u64, u64, Option<Waiting>)]) -> Result<(), String> {
        for &(limited, maximum) in &self.maximums {
            let within = self.jobs.iter().zip(rows).filter(|((pool, _), _)| pool.starts_with(limited));
            let used: u64 =
                within.map(|((_, shape), (running, ..))| running * shape.get(&Kind::Cpus).milli()).sum();
            if used > Amount::whole(maximum).milli() {
                return Err(format!("{limited} is beyond its maximum"));
            }
        }
        // These frameworks decline nothing.
        match rows
            .iter()
            .position(|(_, pending, why)| *pending > 0 && matches!(why, None | Some(Waiting::Declining)))
        {
            Some(job) => Err(format!("job {job} waits for no reason")),
            None => Ok(()),
        }
    }

    fn fail(&self, fault: &str) -> ! {
        panic!("seed {}: {fault}\n{}\n{}", self.seed, self.sim.policy, self.sim.tables)
    }
}

#[test]
fn with_steady_demand_the_kills_stop() {
    let mut kills = 0;
    for case in cases(Work::Lasting) {
        let preempted: u64 = case.play().preempted().iter().sum();
        if preempted > case.kills_until("2h") {
            case.fail("the kills go on");
        }
        kills += preempted;
    }
    assert!(kills > 20, "only {kills} tasks were preempted");
}

#[test]
fn under_turnover_limits_hold_and_all_that_can_run_does() {
    for case in cases(Work::Finite) {
        let is_hopeless = |why: &Waiting| match why {
            Waiting::AtMaximum { needed, maximum, .. } | Waiting::AtUserMaximum { needed, maximum, .. } => {
                needed > maximum
            }
            // It is behind one that is hopeless.
            Waiting::PoolJobLimit(..) => true,
            _ => why.needs_another_agent(),
        };
        if let Some(stuck) =
            case.play().frameworks.iter().find(|it| it.waiting.as_ref().is_some_and(|why| !is_hopeless(why)))
        {
            case.fail(&format!("{stuck:?} is left waiting on an idle cluster"));
        }
    }
}

#[test]
fn under_endless_turnover_the_kills_stop() {
    for case in cases(Work::Endless) {
        if case.kills_until("3m") != case.kills_until("5m") {
            case.fail("the kills go on");
        }
    }
}
