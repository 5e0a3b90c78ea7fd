//! The reason that a framework is given for its wait is true. A failure prints its scenario; `SEEDS=5000` tries more.

use fastrand::Rng;
use tender_protocol::{Contention, PoolPath, Precedence};

use super::*;

const POOLS: [&str; 3] = ["a", "b", "c"];
const AGENTS: [&str; 3] = ["cpus:4;mem:16", "cpus:6;mem:8", "cpus:3;mem:32;gpus:2"];
const SHAPES: [&str; 6] = ["cpus:1", "cpus:1;mem:1", "cpus:1;mem:6", "cpus:4", "cpus:1;gpus:1", "cpus:9"];
/// It has room for all that a case asks for.
const VAST_AGENT: &str = "cpus:1000;mem:1000;gpus:100";
/// When the reasons are asked for. All have arrived by then, and no task starts or ends at that very time.
const NOW: Duration = Duration::from_millis(30_500);

#[derive(Clone, Debug)]
struct Job {
    pool: &'static str,
    user: &'static str,
    shape: &'static str,
    tasks: u8,
    is_gang: bool,
    priority: &'static str,
    start: Duration,
    /// How long a task runs; with none, for ever.
    length: Option<Duration>,
    max_time: Option<Duration>,
}

/// A scenario from which causes can be taken, one at a time.
#[derive(Clone, Debug)]
struct Case {
    /// The lines of the policy, each a dotted key and its value.
    policy: Vec<(String, String)>,
    agents: Vec<&'static str>,
    jobs: Vec<Job>,
}

fn cases(count: u64) -> impl Iterator<Item = Case> {
    (0..std::env::var("SEEDS").map_or(count, |seeds| seeds.parse().unwrap())).map(Case::new)
}

fn millis(length: Duration) -> String {
    format!("{}ms", length.as_millis())
}

fn launches(outcome: &Outcome, job: usize) -> u64 {
    let framework = &outcome.frameworks[job];
    framework.running + framework.finished + framework.preempted
}

fn reasons(outcome: &Outcome) -> impl Iterator<Item = (usize, &Waiting)> {
    outcome
        .frameworks
        .iter()
        .enumerate()
        .filter_map(|(job, framework)| Some((job, framework.waiting.as_ref()?)))
}

/// What tells one reason from another, without the numbers.
fn gist(why: &Waiting) -> (String, Option<String>) {
    (
        why.explain().cause,
        why.standing().and_then(|standing| standing.occupant.as_ref()).map(ToString::to_string),
    )
}

impl Job {
    fn new(rng: &mut Rng, has_time_limits: bool) -> Self {
        let is_gang = rng.u8(..4) == 0;
        let length = (has_time_limits || rng.bool()).then(|| Duration::from_secs(rng.u64(20..200)));
        Job {
            pool: rng.choice(POOLS).unwrap(),
            user: rng.choice(["ana", "bo"]).unwrap(),
            shape: rng.choice(SHAPES).unwrap(),
            tasks: rng.u8(1..if is_gang { 5 } else { 8 }),
            is_gang,
            priority: rng.choice(["normal", "normal", "high"]).unwrap(),
            start: Duration::from_secs(rng.u64(..20)),
            length,
            max_time: length.filter(|_| has_time_limits).map(|length| length + Duration::from_secs(1)),
        }
    }

    fn keys(&self) -> String {
        let Job { pool, user, shape, tasks, is_gang, priority, .. } = self;
        let mut keys = format!(
            "pool = '{pool}', user = '{user}', resources = '{shape}', tasks = {tasks}, gang = {is_gang}, priority = '{priority}'"
        );
        for (key, length) in
            [("start", Some(self.start)), ("duration", self.length), ("max_time", self.max_time)]
        {
            if let Some(length) = length {
                keys += &format!(", {key} = '{}'", millis(length));
            }
        }
        keys
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut policy = Vec::new();
        let mut sometimes = |one_in: u8, key: &str, values: &[&str]| {
            if rng.u8(..one_in) == 0 {
                policy.push((key.to_owned(), rng.choice(values).unwrap().to_string()));
            }
        };
        sometimes(2, "order", &["'fifo'", "'priority'"]);
        sometimes(3, "half_life", &["'1m'"]);
        sometimes(6, "users.'*'.max", &["'cpus:5'"]);
        for pool in POOLS {
            for (one_in, key, value) in [
                (8, "weight", "0"),
                (3, "min", "'cpus:3'"),
                (6, "max", "'cpus:4'"),
                (8, "max_running", "1"),
                (3, "preempt_after", "'3s'"),
                (3, "fair_preempt_after", "'5s'"),
                (3, "preemptible", "false"),
            ] {
                sometimes(one_in, &format!("pools.{pool}.{key}"), &[value]);
            }
        }
        let agents = (0..rng.u8(1..3)).map(|_| rng.choice(AGENTS).unwrap()).collect();
        let has_time_limits = rng.bool();
        Case { policy, agents, jobs: (0..rng.u8(2..6)).map(|_| Job::new(rng, has_time_limits)).collect() }
    }

    fn sim(&self) -> Sim {
        let policy = self.policy.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let sim =
            self.agents.iter().fold(Sim { policy, ..Sim::default() }, |sim, agent| sim.agents(agent, ""));
        // The core's clock moves only with events, so an agent that suits nobody joins when the reasons are asked for.
        let sim = sim.agents("ssd:1", &format!("start = '{}'", millis(NOW)));
        self.jobs.iter().enumerate().fold(sim, |sim, (index, job)| sim.job(&format!("j{index}"), &job.keys()))
    }

    fn at(&self, time: Duration) -> Outcome {
        self.sim().build(Some(&millis(time))).run()
    }

    fn fail(&self, job: usize, why: &Waiting, fault: &str) -> ! {
        let Sim { policy, tables, .. } = self.sim();
        panic!("j{job} is told \"{why}\", but {fault}\n{why:?}\n{policy}\n{tables}")
    }

    fn has_setting(&self, key: &str) -> bool {
        self.policy.iter().any(|(other, _)| other == key)
    }

    fn without_setting(&self, key: &str) -> Option<Case> {
        let mut case = self.clone();
        case.policy.retain(|(other, _)| other != key);
        self.has_setting(key).then_some(case)
    }

    /// Has another job arrive too late to matter, which keeps every job's number.
    fn without_job(&self, name: &str, waiter: usize) -> Option<Case> {
        let job = name.strip_prefix('j')?.parse().ok().filter(|&job: &usize| job != waiter)?;
        let mut case = self.clone();
        case.jobs[job].start = 2 * NOW;
        Some(case)
    }

    fn with_vast_agent(&self) -> Option<Case> {
        let mut case = self.clone();
        case.agents.push(VAST_AGENT);
        (!self.agents.contains(&VAST_AGENT)).then_some(case)
    }

    /// The case without the cause that a job has been told; nothing if it has no such cause.
    fn without(&self, why: &Waiting, job: usize) -> Option<Case> {
        let of_pool = |pool: &PoolPath, key| self.without_setting(&format!("pools.{pool}.{key}"));
        let occupant = || self.without_job(why.standing()?.occupant.as_ref()?.as_str(), job);
        match (why, why.standing().map(|standing| &standing.contention)) {
            _ if why.needs_another_agent() => self.with_vast_agent(),
            (Waiting::AtMaximum { pool, .. }, _) => of_pool(pool, "max"),
            (Waiting::AtUserMaximum { .. }, _) => self.without_setting("users.'*'.max"),
            (Waiting::PoolJobLimit(pool, _), _) => of_pool(pool, "max_running"),
            (Waiting::HeldForAnother { framework, .. }, _) => self.without_job(framework.as_str(), job),
            (_, Some(Contention::OwnTasks)) => self.with_vast_agent(),
            (Waiting::NothingToPreempt { .. } | Waiting::Gathering { .. }, _) => occupant(),
            (_, Some(Contention::Behind { name, why, .. })) => match why {
                Precedence::Minimum(pool) => of_pool(pool, "min"),
                Precedence::NoWeight(pool) => of_pool(pool, "weight"),
                Precedence::Order(_) => self.without_setting("order"),
                Precedence::PastUse => self.without_setting("half_life"),
                _ => self.without_job(name.as_str(), job),
            },
            _ => occupant(),
        }
    }

    /// Takes away one stated cause after another, until the job has no more to wait for.
    fn follow_reasons(mut self, job: usize) {
        let mut before = self.at(NOW);
        while let Some(why) = &before.frameworks[job].waiting
            && !matches!(why, Waiting::Preempting(_))
        {
            let next =
                self.without(why, job).unwrap_or_else(|| self.fail(job, why, "there is no such cause"));
            let after = next.at(NOW);
            let is_same = after.frameworks[job].waiting.as_ref().map(gist) == Some(gist(why));
            if is_same && launches(&after, job) <= launches(&before, job) {
                self.fail(job, why, "without that cause nothing changes");
            }
            (self, before) = (next, after);
        }
    }
}

#[test]
fn without_the_stated_cause_the_reason_changes_or_a_task_starts() {
    let mut waits = 0;
    for case in cases(40) {
        for (job, _) in reasons(&case.at(NOW)) {
            case.clone().follow_reasons(job);
            waits += 1;
        }
    }
    assert!(waits > 20, "only {waits} frameworks have waited");
}

#[test]
fn a_stated_start_is_kept_if_nobody_else_arrives() {
    let mut promises = 0;
    for case in cases(150) {
        let before = case.at(NOW);
        for (job, why) in reasons(&before) {
            let Some(wait) = why.standing().and_then(|standing| standing.starts_in) else { continue };
            if launches(&case.at(NOW + wait), job) == launches(&before, job) {
                case.fail(job, why, "it has not started by then");
            }
            promises += 1;
        }
    }
    assert!(promises > 0, "no start has been stated");
}

#[test]
fn with_the_suggested_max_time_the_same_job_starts_at_once() {
    let mut suggestions = 0;
    for case in cases(150) {
        for (job, why) in reasons(&case.at(NOW)) {
            let Waiting::HeldForAnother { lends_for: limit @ Some(_), .. } = *why else { continue };
            // A second job would count against that limit, where the first would make way for it.
            if case.has_setting(&format!("pools.{}.max_running", case.jobs[job].pool)) {
                continue;
            }
            let mut again = case.clone();
            again.jobs.push(Job { start: NOW, max_time: limit, ..case.jobs[job].clone() });
            if launches(&again.at(NOW), case.jobs.len()) == 0 {
                again.fail(job, why, "the last job, which has that limit, does not start");
            }
            suggestions += 1;
        }
    }
    assert!(suggestions > 0, "no time limit has been suggested");
}

#[test]
fn a_pool_at_its_share_is_not_told_that_it_is_owed_more() {
    for case in cases(150) {
        for (job, why) in reasons(&case.at(NOW)) {
            let is_at_share =
                why.standing().is_some_and(|standing| standing.pool_held.contains(&standing.pool_share));
            if is_at_share
                && (matches!(why, Waiting::NothingToPreempt { .. }) || why.to_string().contains("starved"))
            {
                case.fail(job, why, "its pool has its share");
            }
        }
    }
}

fn last_cause(outcome: &Outcome) -> String {
    outcome.frameworks.last().unwrap().waiting.as_ref().unwrap().explain().cause
}

#[test]
fn a_framework_that_is_alone_blames_nobody() {
    let alone = Sim::new("", "cpus:4").job("a", "");
    assert_eq!(last_cause(&alone.at_rest()), "its own tasks fill the agents that suit it");
    let beside_gpus = Sim::new("", "cpus:4;gpus:1").job("gpu", "resources = 'gpus:1'").job("a", "");
    assert_eq!(last_cause(&beside_gpus.at_rest()), "its own tasks fill the agents that suit it");
}

#[test]
fn blocked_preemption_is_the_cause_until_the_protection_goes() {
    let at_a_minute = |preemptible| {
        let policy = format!(
            "pools.a.preemptible = {preemptible}\npools.b = {{ min = 'cpus:2', preempt_after = '1s' }}"
        );
        Sim::new(&policy, "cpus:4").job("a", "").job("b", "tasks = 2, start = '1s'").at("1m")
    };
    let blocked = at_a_minute(false);
    assert_eq!(last_cause(&blocked), "no task may be preempted for the pool b");
    assert!(blocked.last_trouble().contains("such as those of a: they are protected"));
    assert!(!blocked.last_trouble().contains("turn"));
    assert_eq!(at_a_minute(true).running(), [2, 2]);
}

#[test]
fn a_pool_at_exactly_its_share_is_not_starved() {
    let policy = "pools.b = { min = 'cpus:2', preempt_after = '1s', fair_preempt_after = '1s' }";
    let outcome = Sim::new(policy, "cpus:4").jobs(&["a", "b"], "").at("1m");
    let words = outcome.last_trouble();
    assert!(words.contains("it holds 2 CPUs, and its fair share is 2 CPUs"), "{words}");
    assert!(!words.contains("starved") && !words.contains("preempt"), "{words}");
}

#[test]
fn a_pool_that_minimums_leave_no_share_is_not_told_that_it_is_next() {
    let sim = Sim::new("pools.a.min = '50%'\npools.b.min = '50%'", "cpus:4")
        .jobs(&["a", "b", "c"], "duration = '40s'");
    let outcome = sim.at("5m");
    assert_eq!(outcome.first_starts()[2], None);
    let words = outcome.last_trouble();
    assert!(words.contains("its fair share is nothing") && !words.contains("next in line"), "{words}");
}

#[test]
fn fifo_and_priority_are_named_with_who_is_ahead() {
    let cause = |order, first| {
        let sim = Sim::new(&format!("order = '{order}'"), "cpus:4");
        last_cause(
            &sim.job("a", &format!("pool = 'p', {first}")).job("b", "pool = 'p', start = '1s'").at_rest(),
        )
    };
    let high = "priority = 'high'";
    for (order, first, named) in [
        ("fifo", "", "fifo"),
        ("capacity", "", "fifo"),
        ("fifo", high, "priority"),
        ("priority", high, "priority"),
    ] {
        let cause = cause(order, first);
        assert!(cause.starts_with("a (fw-"), "{cause}");
        assert!(cause.ends_with(&format!("is ahead of it in the pool p, by {named} order")), "{cause}");
    }
}

#[test]
fn a_hold_gives_its_holder_a_start_and_others_a_time_limit() {
    let outcome = Sim::new("", "cpus:8")
        .job("long", "tasks = 1, duration = '50m', max_time = '1h'")
        .job("gang", "tasks = 8, gang = true, start = '1s'")
        .job("small", "tasks = 2, start = '1m'")
        .at("1m");
    let of_gang = outcome.frameworks[1].waiting.as_ref().unwrap().to_string();
    assert!(of_gang.contains("it is expected to start in at most"), "{of_gang}");
    assert_eq!(last_cause(&outcome), "the room on n1 is held for gang, which is ahead of it");
    assert!(outcome.last_trouble().contains("with --max-time 58m or less"), "{}", outcome.last_trouble());
}

#[test]
fn at_the_autoscalers_maximum_that_is_the_cause_and_not_shares() {
    let at_most = |workers: u8| {
        let tuning = "scaleUpFactor: 1, scaleDownFactor: 1, gracefulDecommissionTimeout: 1h";
        let groups = format!("workerConfig: {{minInstances: 0, maxInstances: {workers}}}");
        let sim = Sim {
            autoscale: Some(format!("{groups}\nbasicAlgorithm: {{yarnConfig: {{{tuning}}}}}")),
            tables: "[autoscale]\npolicy = ''\nresources = 'cpus:2;mem:6GiB'\nboot = '10s'\n".into(),
            ..Sim::default()
        };
        sim.job("a", "tasks = 6").at("10m")
    };
    let full = at_most(2);
    assert_eq!(last_cause(&full), "the autoscaler is at its maximum of 2 workers");
    assert!(!full.last_trouble().contains("share"), "{}", full.last_trouble());
    assert_eq!(at_most(3).running(), [6]);
}
