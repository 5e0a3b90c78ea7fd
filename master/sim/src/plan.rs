//! What a simulation is to play out, whether a scenario has made it up or a cluster has been through it.

use std::time::Duration;

use tender_protocol::{
    Attributes, Constraint, Demand, DemandId, Gang, GangTimeout, Name, PoolPath, Priority, Process,
    Resources, Supervision, Time, Topology, User, Work,
};

use super::machine::Machine;

/// How the names of simulated workers begin.
pub(super) const WORKER_PREFIX: &str = "worker-auto-";

/// Whether the name is this prefix and a number, as an autoscaler makes them.
pub(super) fn is_numbered_after(name: &Name, prefix: &str) -> bool {
    name.as_str().strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok())
}

/// A cluster and its work. Times count from the start of the simulation.
pub(super) struct Plan {
    pub(super) agents: Vec<AgentPlan>,
    pub(super) jobs: Vec<JobPlan>,
    pub(super) scaling: Option<Scaling>,
    /// The orders that operators have set in place of the policy's.
    pub(super) orders: Vec<(Option<PoolPath>, Name)>,
    pub(super) end: End,
}

/// When a simulation ends.
#[derive(Clone, Copy)]
pub(super) enum End {
    At(Time),
    /// When nothing more can happen.
    AtRest,
    /// When every job has ended, but not before `earliest`. After that time the jobs are given up if no task finishes
    /// for as long as `patience`, since a policy may keep evicting one.
    WhenDone {
        earliest: Time,
        patience: Duration,
    },
}

/// An agent that is none of the autoscaler's.
pub(super) struct AgentPlan {
    pub(super) machine: Machine,
    pub(super) start: Time,
    pub(super) stop: Option<Time>,
}

/// The autoscaler, and its provider.
pub(super) struct Scaling {
    /// The autoscaling policy, as YAML.
    pub(super) policy: String,
    /// The resources of a worker whose group declares none.
    pub(super) resources: String,
    /// What a worker has where its declaration is silent.
    pub(super) detected: Resources,
    pub(super) boot: Duration,
}

/// A framework, and all that it will ask for.
pub(super) struct JobPlan {
    pub(super) name: Name,
    pub(super) user: User,
    pub(super) groups: Vec<User>,
    pub(super) pool: Option<PoolPath>,
    pub(super) priority: Priority,
    pub(super) labels: Attributes,
    pub(super) constraints: Vec<Constraint>,
    pub(super) gang_timeout: Option<GangTimeout>,
    pub(super) topology: Topology,
    /// The time limit that the job states for each task.
    pub(super) max_time: Option<Duration>,
    pub(super) start: Time,
    pub(super) shapes: Vec<Resources>,
    /// The work, in the order in which it is wanted.
    pub(super) batches: Vec<Batch>,
}

/// Equal tasks that are wanted at once. A replay has one for each task, so it is small.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub(super) wanted: Time,
    pub(super) count: u64,
    /// How long each task holds its resources, if not for ever.
    pub(super) length: Option<Duration>,
    /// An index into the job's shapes.
    pub(super) shape: u32,
    pub(super) role: Role,
    /// Whether an interrupted task goes on with the time that it had left, as a replica does, and not from the start.
    pub(super) is_resumable: bool,
}

/// What the tasks of a batch are to their framework.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Single,
    /// The scheduler of a detached framework. It holds resources, and is in no count or wait.
    Driver,
    /// The first members of a gang.
    GangHead,
    /// Further members of the gang of the batch before.
    GangRest,
}

impl JobPlan {
    /// How many tasks the job has, without its driver.
    pub(super) fn tasks(&self) -> u64 {
        self.batches.iter().filter(|batch| batch.role != Role::Driver).map(|batch| batch.count).sum()
    }

    pub(super) fn demand(&self, shape: u32, tasks: u64) -> Demand {
        let shape = self.shapes[shape as usize].clone();
        Demand { constraints: self.constraints.clone(), max_time: self.max_time, ..Demand::new(tasks, shape) }
    }

    pub(super) fn work(&self) -> Work {
        let supervision = Supervision { max_time: self.max_time, ..Supervision::default() };
        Work::Command(Process { program: "task".into(), supervision, ..Process::default() })
    }

    pub(super) fn gang(&self, demands: Vec<(DemandId, Demand)>) -> Gang {
        Gang { demands, timeout: self.gang_timeout, topology: self.topology.clone() }
    }
}
