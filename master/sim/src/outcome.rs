//! How a simulation ended.

use std::time::Duration;

use tender_protocol::messages::autoscale::Decision;
use tender_protocol::{Kind, Name, PoolPath, Waiting};

/// Times count from the start of the simulation.
#[derive(Debug)]
pub struct Outcome {
    /// The scenario's `until`, or else when the last thing happened.
    pub end: Duration,
    /// In the scenario's order.
    pub frameworks: Vec<FrameworkOutcome>,
    /// Likewise, and then the workers that are up.
    pub agents: Vec<AgentOutcome>,
    /// If the scenario has autoscaling.
    pub workers: Option<WorkersOutcome>,
    /// The fraction of each resource that tasks used, over the whole time.
    pub utilisation: Vec<(Kind, f64)>,
    /// About the policy.
    pub warnings: Vec<String>,
}

/// How one framework has fared.
#[derive(Debug)]
pub struct FrameworkOutcome {
    /// Its name.
    pub name: Name,
    /// Nothing if it has not joined.
    pub pool: Option<PoolPath>,
    /// All the tasks that it has to run.
    pub tasks: u64,
    /// Those that run at the end.
    pub running: u64,
    /// Those that it waits for then.
    pub pending: u64,
    /// Those that have run to their end.
    pub finished: u64,
    /// How many times one was preempted.
    pub preempted: u64,
    /// When it arrives.
    pub start: Duration,
    /// When its first task was launched.
    pub first_start: Option<Duration>,
    /// When its last task finished.
    pub end: Option<Duration>,
    /// For each launch, how long a task was pending.
    pub mean_wait: Option<Duration>,
    /// Why it waits at the end.
    pub waiting: Option<Waiting>,
    /// Why it was refused or given up.
    pub error: Option<String>,
}

/// One agent at the end.
#[derive(Debug)]
pub struct AgentOutcome {
    /// Its name.
    pub name: Name,
    /// Its tasks.
    pub running: u64,
}

/// What the autoscaler has done. A worker counts from when it is asked for until it is stopped.
#[derive(Debug, Default)]
pub struct WorkersOutcome {
    /// The primaries and the secondaries at the end.
    pub counts: [u64; 2],
    /// The most that there were at once.
    pub most: u64,
    /// The worker-hours of each group.
    pub hours: [f64; 2],
    /// The last ones.
    pub decisions: Vec<Decision>,
}

/// The response times, from arrival to end, of the finished frameworks whose sizes have as many digits.
#[derive(Debug, PartialEq)]
pub struct SizeClass {
    /// The fewest and the most tasks that one can have.
    pub tasks: (u64, u64),
    /// How many there are.
    pub frameworks: usize,
    /// Their mean.
    pub mean: Duration,
    /// Their median.
    pub median: Duration,
    /// Their 95th percentile.
    pub p95: Duration,
}

impl Outcome {
    /// Of all tasks.
    pub fn mean_wait(&self) -> Option<Duration> {
        let waits =
            self.frameworks.iter().filter_map(|it| Some((it.mean_wait?.as_secs_f64(), it.tasks as f64)));
        let (sum, tasks) =
            waits.fold((0.0, 0.0), |(sum, all), (wait, tasks)| (sum + wait * tasks, all + tasks));
        Duration::try_from_secs_f64(sum / tasks).ok()
    }

    /// The smallest first.
    pub fn by_size(&self) -> Vec<SizeClass> {
        let response = |it: &FrameworkOutcome| Some((it.tasks.checked_ilog10()?, it.end? - it.start));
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
