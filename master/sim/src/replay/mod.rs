//! Replaying a cluster's past: its listings become a plan, and the outcome is set beside what really happened.
//!
//! Each task is asked for when it was wanted, whatever has become of the tasks before it, and holds its resources for
//! as long as it did. `attempts` works that out for one framework, `cluster` gives the machines, and `caveats` says
//! what could not be known.

mod attempts;
mod caveats;
mod cluster;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use tender_policy::{Modules, Policy};
use tender_protocol::messages::views::{FrameworkView, TaskView};
use tender_protocol::{FrameworkId, Name, PoolPath, Time};

use crate::plan::{End, JobPlan, Plan};
use crate::world::World;
use crate::{Outcome, Waits};
use attempts::Attempts;
use caveats::Caveats;
use cluster::Machines;

pub use cluster::Cluster;

/// How long a replay goes on without any task finishing, beyond the longest task and a worker's boot.
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What is to be different from the cluster as it is. The default changes nothing.
#[derive(Default)]
pub struct Changes {
    /// A policy in place of the one in force.
    pub policy: Option<Policy>,
    /// The YAML of an autoscaling policy in place of the one in force.
    pub autoscale: Option<String>,
    /// How long a worker takes to join, which the history does not have.
    pub boot: Duration,
}

/// A replay as it is put together. It is given the tasks one by one, and keeps 40 bytes of each.
pub struct Replay {
    period: Range<Time>,
    policy: Policy,
    orders: Vec<(Option<PoolPath>, Name)>,
    machines: Machines,
    /// The frameworks whose tasks have yet to come.
    frameworks: BTreeMap<FrameworkId, FrameworkView>,
    current: Option<Attempts>,
    jobs: Vec<JobPlan>,
    real_frameworks: Vec<RealFramework>,
    real_waits: BTreeMap<PoolPath, Waits>,
    caveats: Caveats,
}

/// A replay's outcome, and what really happened. Times count from the start of the period.
#[derive(Debug)]
pub struct Comparison {
    /// The part of the past that was replayed. The replay itself goes on until its tasks have ended.
    pub period: Range<Time>,
    /// What happened in the replay.
    pub outcome: Outcome,
    /// What really became of the outcome's frameworks, in the same order.
    pub real_frameworks: Vec<RealFramework>,
    /// The real waits of the tasks that were replayed, by pool.
    pub real_waits: BTreeMap<PoolPath, Waits>,
    /// What the replay could not know, and what it has assumed.
    pub caveats: Vec<String>,
}

/// How a framework really fared.
#[derive(Debug)]
pub struct RealFramework {
    /// The framework's id in the cluster.
    pub id: FrameworkId,
    /// When the framework's first task was launched.
    pub first_start: Option<Duration>,
    /// When the framework's last task ended; nothing if the framework is still live.
    pub end: Option<Duration>,
}

impl Replay {
    /// Begins the replay of a period, given the frameworks that were live in it.
    pub fn new(
        cluster: Cluster,
        changes: Changes,
        frameworks: Vec<FrameworkView>,
        period: Range<Time>,
    ) -> Result<Self> {
        let mut caveats = Caveats::of(&frameworks);
        let machines = Machines::new(&cluster, changes.autoscale, changes.boot, &mut caveats)?;
        if changes.policy.is_some() && !cluster.policy.orders.is_empty() {
            caveats
                .note("The orders that were set with `tender order` still take the place of the policy's.");
        }
        let in_force = || Policy::parse(&cluster.policy.text, &Modules::default());
        let policy =
            changes.policy.map_or_else(in_force, Ok).context("cannot simulate the policy in force")?;
        // Before the first framework there may have been no cluster, whose workers a replay must not pay for.
        let first = frameworks.iter().map(|framework| framework.submitted).min().unwrap_or_default();
        Ok(Replay {
            period: period.start.max(first).min(period.end)..period.end,
            policy,
            orders: cluster.policy.orders,
            machines,
            frameworks: frameworks.into_iter().map(|framework| (framework.id, framework)).collect(),
            current: None,
            jobs: Vec::new(),
            real_frameworks: Vec::new(),
            real_waits: BTreeMap::new(),
            caveats,
        })
    }

    /// The period that is replayed. It begins no earlier than its first framework.
    pub fn period(&self) -> Range<Time> {
        self.period.clone()
    }

    /// Adds a task that was live in the period. Tasks must come by rising ids.
    pub fn add(&mut self, task: &TaskView) {
        let is_outside =
            task.launched > self.period.end || task.ended.is_some_and(|at| at < self.period.start);
        // Work that an executor does within its own resources asks nothing of the cluster.
        if is_outside || task.resources.is_empty() {
            return;
        }
        if self.current.as_ref().is_none_or(|current| current.framework() != task.id.framework) {
            self.close_framework();
            let framework = self.frameworks.remove(&task.id.framework);
            self.current = framework.map(|framework| Attempts::new(framework, self.period.clone()));
        }
        let is_end_known = task.ended.is_some() || !task.state.is_terminal();
        let Some(attempts) = self.current.as_mut().filter(|_| is_end_known) else {
            self.caveats.unknown += 1;
            return;
        };
        if self.machines.can_hold(&task.resources) {
            self.caveats.note_task(task, &self.period, self.machines.has_host_of(task));
            attempts.add(task, self.real_waits.entry(attempts.pool().clone()).or_default());
        } else {
            self.caveats.unfit += 1;
        }
    }

    fn close_framework(&mut self) {
        let Some(attempts) = self.current.take() else { return };
        let waits = self.real_waits.entry(attempts.pool().clone()).or_default();
        let (job, real) = attempts.conclude(waits);
        if !job.batches.is_empty() {
            self.jobs.push(job);
            self.real_frameworks.push(real);
        }
    }

    /// Plays the tasks out.
    pub fn run(mut self) -> Result<Comparison> {
        self.close_framework();
        self.real_waits.retain(|_, waits| waits.tasks > 0);
        let pools: BTreeSet<_> = self.jobs.iter().filter_map(|job| job.pool.as_ref()).collect();
        let rules = self.policy.for_allocator().rules;
        if pools.iter().any(|&pool| rules.pool(Some(pool)).max_time.is_some()) {
            self.caveats.note(
                "The history has no time limits, so each task has its pool's max_time, and fails if it had run for longer.",
            );
        }
        for pool in pools.into_iter().filter(|pool| self.policy.check_exists(pool).is_err()) {
            self.caveats.note(format!(
                "The policy has no pool {pool}, and would refuse its frameworks; here they have a pool of that name."
            ));
        }
        let caveats = self.caveats.sentences(self.jobs.is_empty());

        let Machines { agents, scaling, .. } = self.machines;
        let longest = self.jobs.iter().flat_map(|job| &job.batches).filter_map(|batch| batch.length).max();
        let boot = scaling.as_ref().map(|scaling| scaling.boot);
        let patience = longest.into_iter().chain(boot).fold(PATIENCE, Duration::saturating_add);
        let end = End::WhenDone { earliest: Time(0) + self.period.end.since(self.period.start), patience };
        let plan = Plan { agents, jobs: self.jobs, scaling, orders: self.orders, end };
        Ok(Comparison {
            period: self.period,
            outcome: World::new(plan, self.policy.granting_requests())?.run(),
            real_frameworks: self.real_frameworks,
            real_waits: self.real_waits,
            caveats,
        })
    }
}
