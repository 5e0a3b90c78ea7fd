//! Replays. Here the past is a simulation's own, as its core lists it; in `histories` it is written out task by task.

mod histories;

use std::collections::BTreeMap;

use tender_protocol::messages::request::{Reply, Request, TaskFilter};
use tender_protocol::{PoolPath, Time};

use super::*;

const GUARANTEE: &str = "[pools.prod]\nmin = 'cpus:4'\npreempt_after = '5s'";

fn under(policy: &str) -> Changes {
    Changes { policy: Some(Policy::parse(policy, &Modules::default()).unwrap()), ..Changes::default() }
}

fn scaling(primaries: &str) -> String {
    let tuning = "{scaleUpFactor: 1, scaleDownFactor: 1, gracefulDecommissionTimeout: 1h}";
    format!("workerConfig: {{{primaries}}}\nbasicAlgorithm: {{yarnConfig: {tuning}}}")
}

impl Sim {
    /// Plays the scenario out, and then replays what its core has listed.
    fn and_its_replay(&self, changes: Changes) -> (Outcome, Comparison) {
        let mut world = self.build(None);
        while world.step() {}
        let every_framework = Request::Frameworks {
            after: None,
            ended_too: true,
            filter: Default::default(),
            is_recent_only: false,
        };
        let every_task =
            Request::Tasks { after: None, filter: TaskFilter { ended_too: true, ..Default::default() } };
        let requests = [
            Request::Agents { after: None },
            Request::Policy,
            Request::Autoscale,
            every_framework,
            every_task,
        ];
        let [
            Reply::Agents(agents),
            Reply::Policy(mut policy),
            Reply::Autoscale(autoscale),
            Reply::Frameworks(frameworks),
            Reply::Tasks(tasks),
        ] = requests.map(|request| world.request(request))
        else {
            panic!("a reply is of another kind than its request");
        };
        assert_eq!(tasks.next, None);
        policy.text.clone_from(&self.policy);
        let outcome = world.run();

        let cluster =
            Cluster { agents: agents.rows, reservations: Vec::new(), policy, autoscale: *autoscale };
        let mut replay =
            Replay::new(cluster, changes, frameworks.rows, Time(0)..Time(0) + outcome.end).unwrap();
        for task in &tasks.rows {
            replay.add(task);
        }
        (outcome, replay.run().unwrap())
    }
}

fn busy_cluster(policy: &str) -> Sim {
    Sim::new(policy, "cpus:4")
        .agents("cpus:4", "")
        .job("batch", "tasks = 40, duration = '60s'")
        .job("prod", "tasks = 8, duration = '20s', start = '10s'")
        .job("gang", "tasks = 3, gang = true, duration = '30s', start = '15s'")
        .job("wide", "tasks = 6, resources = 'cpus:2', duration = '45s', start = '100s', priority = 'high'")
}

#[track_caller]
fn assert_near(seen: &BTreeMap<PoolPath, Waits>, expected: &BTreeMap<PoolPath, Waits>) {
    assert!(seen.keys().eq(expected.keys()), "{seen:?} has other pools than {expected:?}");
    for (seen, expected) in seen.values().zip(expected.values()) {
        let [mean, expected_mean] = [seen, expected].map(|waits| waits.mean().unwrap());
        assert!(mean.abs_diff(expected_mean) <= expected_mean / 20, "{seen:?} is not near {expected:?}");
        assert_eq!((seen.tasks, seen.preempted), (expected.tasks, expected.preempted));
    }
}

#[test]
fn under_the_same_policy_the_waits_are_the_real_ones() {
    let (real, comparison) = busy_cluster(GUARANTEE).and_its_replay(Changes::default());
    assert!(real.preempted()[0] > 0 && real.waits["batch"].mean() > Some(Duration::from_secs(60)));
    assert_near(&comparison.real_waits, &real.waits);
    assert_near(&comparison.outcome.waits, &real.waits);
}

#[test]
fn under_another_policy_the_waits_are_those_that_it_would_have_given() {
    let fifo = "order = 'fifo'";
    for (old, new) in [(GUARANTEE, fifo), (fifo, GUARANTEE)] {
        let (real, comparison) = busy_cluster(old).and_its_replay(under(new));
        assert_ne!(comparison.outcome.waits["prod"].mean(), real.waits["prod"].mean());
        assert_near(&comparison.outcome.waits, &busy_cluster(new).at_rest().waits);
    }
}

#[test]
fn the_same_autoscaler_takes_the_real_worker_hours_and_a_larger_minimum_takes_more() {
    let sim = Sim {
        autoscale: Some(scaling("minInstances: 1, maxInstances: 5")),
        tables: "[autoscale]\npolicy = ''\nresources = 'cpus:2;mem:1024'\nboot = '30s'\n".into(),
        ..Sim::default()
    };
    let sim =
        sim.job("a", "tasks = 30, duration = '10m'").job("b", "tasks = 8, duration = '20m', start = '5h'");
    let hours = |outcome: &Outcome| outcome.workers.as_ref().unwrap().hours[0];
    let boot = Duration::from_secs(30);

    let (real, same) = sim.and_its_replay(Changes { boot, ..Changes::default() });
    assert_near(&same.outcome.waits, &real.waits);
    assert!((hours(&same.outcome) / hours(&real) - 1.0).abs() < 0.02, "{same:?}");

    let autoscale = Some(scaling("minInstances: 5, maxInstances: 5"));
    let (_, larger) = sim.and_its_replay(Changes { boot, autoscale, policy: None });
    assert!(hours(&larger.outcome) > 2.0 * hours(&real));
    assert_eq!(larger.outcome.waits["b"].longest(), Some(Duration::ZERO));
}

#[test]
fn only_a_policy_with_a_time_limit_brings_a_caveat_about_limits() {
    let sim = Sim::new("", "cpus:2").job("a", "tasks = 2, duration = '60s'");
    for (policy, failed) in [("", 0), ("pools.a.max_time = '30s'", 2)] {
        let (_, Comparison { outcome, caveats, .. }) = sim.and_its_replay(under(policy));
        let has_caveat = caveats.iter().any(|caveat| caveat.contains("no time limits"));
        assert_eq!((outcome.frameworks[0].failed, has_caveat), (failed, failed > 0));
    }
}
