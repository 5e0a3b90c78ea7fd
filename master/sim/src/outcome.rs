//! How a simulation ended.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::messages::autoscale::Decision;
use tender_protocol::{Kind, Name, PoolPath, Waiting};

use super::Waits;

/// The result of a simulation. Times count from its start.
#[derive(Debug)]
pub struct Outcome {
    /// The scenario's `until`, or else when the last thing happened.
    pub end: Duration,
    /// The frameworks, in the scenario's order.
    pub frameworks: Vec<FrameworkOutcome>,
    /// The waits of the tasks that have finished or failed, by pool.
    pub waits: BTreeMap<PoolPath, Waits>,
    /// The scenario's agents in its order, and then the workers that are up.
    pub agents: Vec<AgentOutcome>,
    /// What the autoscaler has done, if the scenario has one.
    pub workers: Option<WorkersOutcome>,
    /// The fraction of each resource that tasks used, over the whole time.
    pub utilisation: Vec<(Kind, f64)>,
    /// Warnings about the policy, and of tasks that have failed.
    pub warnings: Vec<String>,
}

/// How one framework has fared. A driver is none of its tasks here.
#[derive(Debug)]
pub struct FrameworkOutcome {
    /// The framework's name.
    pub name: Name,
    /// The framework's pool; nothing if it has not joined.
    pub pool: Option<PoolPath>,
    /// How many tasks the framework has to run.
    pub tasks: u64,
    /// How many tasks run at the end.
    pub running: u64,
    /// How many tasks are pending at the end.
    pub pending: u64,
    /// How many tasks have run to their end.
    pub finished: u64,
    /// How many tasks have failed, by running past their time limit.
    pub failed: u64,
    /// How many times a task was preempted.
    pub preempted: u64,
    /// When the framework arrives.
    pub start: Duration,
    /// When the framework's first task was launched.
    pub first_start: Option<Duration>,
    /// When the framework's last task finished or failed.
    pub end: Option<Duration>,
    /// For each launch, how long a task was pending.
    pub mean_wait: Option<Duration>,
    /// Why the framework waits at the end.
    pub waiting: Option<Waiting>,
    /// Why the framework was refused or given up.
    pub error: Option<String>,
}

/// One agent at the end.
#[derive(Debug)]
pub struct AgentOutcome {
    /// The agent's name.
    pub name: Name,
    /// How many tasks the agent runs.
    pub running: u64,
}

/// What the autoscaler has done. A worker counts from when it is asked for until it is stopped.
#[derive(Debug, Default)]
pub struct WorkersOutcome {
    /// The primaries and the secondaries at the end.
    pub counts: [u64; 2],
    /// The most workers that there were at once.
    pub most: u64,
    /// The worker-hours of each group.
    pub hours: [f64; 2],
    /// The autoscaler's last decisions.
    pub decisions: Vec<Decision>,
}

/// The response times, from arrival to end, of the finished frameworks whose sizes have as many digits.
#[derive(Debug, PartialEq)]
pub struct SizeClass {
    /// The fewest and the most tasks that a framework of the class can have.
    pub tasks: (u64, u64),
    /// How many frameworks are in the class.
    pub frameworks: usize,
    /// The mean response time.
    pub mean: Duration,
    /// The median response time.
    pub median: Duration,
    /// The 95th percentile of the response times.
    pub p95: Duration,
}

impl Outcome {
    /// The mean time for which a task was pending, over all frameworks.
    pub fn mean_wait(&self) -> Option<Duration> {
        let waits =
            self.frameworks.iter().filter_map(|job| Some((job.mean_wait?.as_secs_f64(), job.tasks as f64)));
        let (sum, tasks) =
            waits.fold((0.0, 0.0), |(sum, all), (wait, tasks)| (sum + wait * tasks, all + tasks));
        Duration::try_from_secs_f64(sum / tasks).ok()
    }

    /// The response times by the size of the frameworks, the smallest first.
    pub fn by_size(&self) -> Vec<SizeClass> {
        let response = |job: &FrameworkOutcome| Some((job.tasks.checked_ilog10()?, job.end? - job.start));
        let mut responses: Vec<_> = self.frameworks.iter().filter_map(response).collect();
        responses.sort_unstable();
        let class = |class: &[(u32, Duration)]| {
            let least = 10u64.pow(class[0].0);
            let percentile = |percent: usize| class[(class.len() * percent).div_ceil(100) - 1].1;
            SizeClass {
                tasks: (least, least.saturating_mul(10) - 1),
                frameworks: class.len(),
                mean: class.iter().map(|&(_, time)| time).sum::<Duration>() / class.len() as u32,
                median: percentile(50),
                p95: percentile(95),
            }
        };
        responses.chunk_by(|one, other| one.0 == other.0).map(class).collect()
    }
}
