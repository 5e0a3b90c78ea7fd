//! The real cores of master, agent, scheduler and executor, driven through seeded faults in virtual time.
//!
//! `SEEDS=10000` tries more than the usual batch, from `FIRST_SEED`, and `SEED=17` replays one and prints what happens in it.
//! Raft is not in it: the log is one registry that takes proposals late, out of turn or not at all.
//!
//! In half of the runs, masters, agents, keepers and schedulers begin with version 1 and are upgraded one by one, and
//! some work needs a later one. All that is sent or stored goes through the codec, in the version that is in force.
//!
//! The log's batches go into a real history, which `accounts` compares with what ran.

/// Prints only in a replay.
macro_rules! trace {
    ($env:expr, $($message:tt)*) => {
        if $env.is_traced {
            eprintln!("{:8.3} {}", $env.now.since(tender_protocol::Time(0)).as_secs_f64(), format_args!($($message)*));
        }
    };
}

mod accounts;
mod client;
mod drivers;
mod job;
mod keeper;
mod machine;
mod masters;
mod network;
mod operator;
mod provider;
mod scheduler;
mod truth;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::time::Duration;

use tender_protocol::{TaskId, Time, Version, VolumeId};

use drivers::Drivers;
use job::Job;
use machine::Machine;
use masters::Masters;
use network::Network;
use operator::Operator;
use provider::{Calls, Provider};
use truth::Truth;

const USUAL_SEEDS: u64 = 60;
const FAILURES_SHOWN: usize = 8;
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);
const STORM: Duration = Duration::from_secs(30);
/// Long enough for every timeout to pass, and all the work to be done after that.
const TIME_TO_CONVERGE: Duration = Duration::from_secs(300);
/// How long the cluster must stay at rest, which is longer than an end waits for its batch.
const TIME_TO_SETTLE: Duration = Duration::from_secs(1);

/// What all the parts share.
struct Env {
    rng: fastrand::Rng,
    now: Time,
    /// No more faults happen.
    is_calm: bool,
    is_traced: bool,
    /// Whether it begins as a cluster of the first release.
    is_mixed: bool,
    network: Network,
    calls: Calls,
    drivers: Drivers,
    /// The last that the operator has made, for the first job to use.
    volume: Option<VolumeId>,
    truth: Truth,
    /// Each kind of fault has its own rate in each run, so that some runs have much of one and none of another.
    rates: BTreeMap<&'static str, f64>,
}

impl Env {
    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    /// Whether a fault of this kind strikes now.
    fn strikes(&mut self, fault: &'static str, probability: f64) -> bool {
        let rate = *self.rates.entry(fault).or_insert_with(|| [0.0, 0.3, 1.0, 3.0][self.rng.usize(..4)]);
        let strikes = !self.is_calm && self.chance(probability * rate);
        if strikes {
            trace!(self, "FAULT: {fault}");
            self.truth.note(fault);
        }
        strikes
    }

    /// The version of a program that starts now, in place of one that had `former`.
    fn upgrade(&mut self, former: Version) -> Version {
        if !self.is_mixed || self.is_calm || self.chance(0.3) { Version::NEWEST } else { former }
    }

    /// A task's process, or its work in an executor, has ended.
    fn stopped(&mut self, task: TaskId, has_succeeded: bool) {
        if task.is_driver() {
            self.drivers.end(task);
            self.truth.accounts.stopped(task, has_succeeded);
        } else {
            self.truth.stopped(task, has_succeeded);
        }
    }

    /// Mostly soon, and sometimes after the agent timeout.
    fn later(&mut self) -> Time {
        let longest = [100, 1000, 4000, 9000][self.rng.usize(..4)];
        self.now + Duration::from_millis(self.rng.u64(..longest))
    }
}

struct World {
    env: Env,
    masters: Masters,
    machines: Vec<Machine>,
    provider: Provider,
    operator: Operator,
    jobs: Vec<Job>,
}

impl World {
    fn new(seed: u64, is_traced: bool) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let is_mixed = seed % 2 == 1;
        let mut env = Env {
            rng,
            now: Time::default(),
            is_calm: false,
            is_traced,
            is_mixed,
            network: Network::default(),
            calls: Calls::default(),
            drivers: Drivers::default(),
            volume: None,
            truth: Truth::default(),
            rates: BTreeMap::new(),
        };
        let machines = (0..env.rng.usize(1..=5)).map(Machine::new).collect();
        let jobs = (0..env.rng.usize(1..=3)).map(|index| Job::new(index, &mut env)).collect();
        World {
            masters: Masters::new(&mut env),
            operator: Operator::new(&mut env),
            env,
            machines,
            provider: Provider::default(),
            jobs,
        }
    }

    fn step(&mut self) {
        let env = &mut self.env;
        env.now = env.now + Duration::from_millis(env.rng.u64(1..80));
        env.truth.accounts.now = env.now;
        self.masters.step(env);
        for machine in &mut self.machines {
            machine.step(env);
        }
        self.provider.step(env);
        self.operator.step(env);
        for job in &mut self.jobs {
            job.step(&self.masters, env);
        }
        network::disturb(env);
    }

    /// Gives how often each fault and each outcome happened.
    fn run(mut self) -> BTreeMap<String, u64> {
        while self.env.now < Time(0) + STORM {
            self.step();
        }
        self.env.is_calm = true;
        trace!(self.env, "CALM");
        let mut last_busy = self.env.now;
        loop {
            if let Some(what) = self.unfinished() {
                assert!(self.env.now < Time(0) + TIME_TO_CONVERGE, "no convergence: {what}");
                last_busy = self.env.now;
            } else if last_busy + TIME_TO_SETTLE <= self.env.now {
                break;
            }
            self.step();
        }
        self.masters.check_history(&mut self.env);
        self.env.truth.counts
    }

    fn unfinished(&mut self) -> Option<String> {
        let of_jobs = self.jobs.iter().find_map(|job| job.unfinished(&self.masters));
        of_jobs
            .or_else(|| self.machines.iter().find_map(Machine::unfinished))
            .or_else(|| self.provider.unfinished())
            .or_else(|| self.masters.unfinished(&self.env))
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

#[test]
fn every_promise_holds_through_faults_and_the_cluster_converges() {
    if let Some(seed) = setting("SEED") {
        return drop(World::new(seed, true).run());
    }
    let seeds = setting("SEEDS").unwrap_or(USUAL_SEEDS);
    let mut totals = BTreeMap::<_, u64>::new();
    let has_failed = |&seed: &u64| {
        let counts = catch_unwind(|| World::new(seed, false).run());
        for (what, count) in counts.iter().flatten() {
            *totals.entry(what.clone()).or_default() += count;
        }
        counts.inspect_err(|_| eprintln!("replay that with SEED={seed}")).is_err()
    };
    let first = setting("FIRST_SEED").unwrap_or(0);
    let failed: Vec<_> = (first..first + seeds).filter(has_failed).take(FAILURES_SHOWN).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    println!("{seeds} seeds: {totals:#?}");
    let of_faults =
        ["finished", "lost", "never-started", "killed", "unreachable", "came back", "inherited", "timed out"];
    let of_upgrades =
        ["raised", "a master goes back", "too new for the masters", "too new for the agent", "new work ran"];
    let of_sharing =
        ["preempted for room", "drained", "a gang starts", "a kill is promised", "a volume is used"];
    let of_controllers =
        ["a driver takes over", "a worker joins", "a worker is stopped", "refused for a fault"];
    let of_history = ["an end is recorded again", "an end is presumed"];
    for outcome in [&of_faults[..], &of_upgrades, &of_sharing, &of_controllers, &of_history].concat() {
        assert!(totals.contains_key(outcome), "the faults never led to this: {outcome}");
    }
}

#[test]
fn a_seed_replays() {
    for seed in 0..5 {
        assert_eq!(World::new(seed, false).run(), World::new(seed, false).run());
    }
}
