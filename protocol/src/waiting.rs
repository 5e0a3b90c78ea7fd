//! Why a framework waits, and the words in which `tender why` says so.

use std::fmt;
use std::time::Duration;

use crate::codec::Versioned;
use crate::{
    Amount, Constraint, FrameworkId, Kind, Name, PoolPath, Quantities, Resources, User, Version, VolumeId,
};

/// Why a framework is not being offered anything.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=ForItsTurn)]
#[non_exhaustive]
pub enum Waiting {
    /// No agent is connected.
    NoAgents,
    /// Every agent that qualifies runs only other users' tasks.
    UserNotServed(User),
    /// No agent meets all of these constraints.
    Constraints(Vec<Constraint>),
    /// No agent that qualifies has that much of one resource, even when idle.
    TooLarge {
        /// The resource.
        kind: Kind,
        /// What one task needs of it.
        needed: Amount,
        /// The most that an agent has.
        largest: Amount,
    },
    /// Each resource is on some agent, but none has them together.
    NoSuchCombination(Resources),
    /// An agent could hold a task, once other tasks end.
    Busy {
        /// What one task needs; nothing for an open framework.
        shape: Resources,
        /// Where the framework stands.
        standing: Box<Standing>,
    },
    /// The framework has declined the free resources that there are, or has reached a limit on tasks where they are.
    Declining,
    /// The framework let offers expire, and gets none for this much longer.
    BackedOff(Duration),
    /// The framework asked not to be made offers.
    Suppressed,
    /// More would take a pool past its maximum.
    AtMaximum {
        /// The framework's pool, or one above it.
        pool: PoolPath,
        /// The resource.
        kind: Kind,
        /// What the pool holds of it.
        held: Amount,
        /// What the next task or the gang needs.
        needed: Amount,
        /// The most that the pool may hold.
        maximum: Amount,
    },
    /// The framework's user holds as much of the pool as one user may.
    AtUserLimit {
        /// The pool.
        pool: PoolPath,
        /// The resource.
        kind: Kind,
        /// What the user holds of it there.
        held: Amount,
        /// What one user may hold now.
        limit: Amount,
    },
    /// A pool runs as many frameworks as it may, which is this many.
    PoolJobLimit(PoolPath, u64),
    /// The user runs as many frameworks as they may, which is this many.
    UserJobLimit(User, u64),
    /// Some members of a gang do not fit yet.
    GangIncomplete {
        /// How many members fit.
        placed: u64,
        /// How many members the gang has.
        members: u64,
        /// Where the framework stands.
        #[since(2, optional)]
        standing: Option<Box<Standing>>,
    },
    /// The agents could not hold all of a gang, even when idle.
    GangTooLarge {
        /// How many members they could hold.
        placed: u64,
        /// How many members the gang has.
        members: u64,
    },
    /// Resources are being held for a task, as others end.
    Gathering {
        /// The agent on which they are held.
        agent: Name,
        /// How much is held so far.
        held: Quantities,
        /// What the task needs.
        shape: Resources,
        /// Where the framework stands.
        #[since(2, optional)]
        standing: Option<Box<Standing>>,
    },
    /// Others are being preempted, to make room for this many of its tasks.
    Preempting(u64),
    /// A pool has been starved for its timeout, and no task may be taken for it.
    NothingToPreempt {
        /// The framework's pool, or one above it.
        pool: PoolPath,
        /// Where the framework stands.
        standing: Box<Standing>,
    },
    /// The free resources are held for a larger task or a gang that is ahead.
    HeldForAnother {
        /// One agent where this framework's task would fit.
        agent: Name,
        /// The framework that they are held for.
        framework: Name,
        /// How much is held, on all agents.
        held: Quantities,
        /// The longest time limit with which a task could run there now, if there is any.
        #[since(2, optional)]
        lends_for: Option<Duration>,
    },
    /// The framework is under a `max_running`, and a new leader does not know yet which frameworks are running.
    Recovering,
    /// Only agents that are draining or drained could hold a task, such as this one.
    Draining(Name),
    /// A task would fit on this agent, but for what is reserved there for other pools.
    Reserved(Name),
    /// A task needs this volume, which another task is using.
    VolumeInUse(VolumeId),
    /// A task needs this volume, which is gone, is another pool's, or is on an agent that is away.
    VolumeMissing(VolumeId),
    /// Drivers hold as much as they may, so its own has to wait for one to end.
    DriverLimit {
        /// The pool whose maximum the limit is a part of, or else the cluster.
        pool: Option<PoolPath>,
        /// The resource.
        kind: Kind,
        /// What drivers hold of it there.
        held: Amount,
        /// The most that they may.
        limit: Amount,
    },
    /// The framework's driver is queued behind that of this other one.
    DriverBehind(FrameworkId),
    /// The framework's driver has crashed, and is started again after this much longer.
    DriverCrashed(Duration),
    /// A task would fit only on this agent, and not beside the framework's own driver.
    DriverInTheWay(Name),
    /// No agent suits, and the autoscaler is to add workers that do.
    ForWorkers,
    /// No agent is connected, and the autoscaler could add none that would do.
    NoWorkerFits,
    /// A task would fit, and the master has yet to pass over the many frameworks ahead. That takes a fraction of a
    /// second.
    ForItsTurn,
    /// Only agents that are too old for a task could hold it.
    #[since(2, instead = Waiting::for_a_release())]
    AgentsTooOld {
        /// One of the agents that are too old.
        agent: Name,
        /// The version that the task needs.
        needed: Version,
    },
    /// The agents with free resources are too old for a task, and those that are new enough are busy.
    #[since(2, instead = Waiting::for_a_release())]
    NewerAgentsBusy {
        /// An old agent with enough free resources.
        agent: Name,
        /// The version that the task needs.
        needed: Version,
    },
    /// Only agents that cannot start tasks at present could hold one.
    #[since(2, instead = Waiting::NoAgents)]
    AgentFault {
        /// One of the agents that cannot.
        agent: Name,
        /// What is wrong with that agent.
        why: String,
    },
    /// More would take the framework's user past the maximum over all pools.
    #[since(2, instead = self.as_at_user_limit())]
    AtUserMaximum {
        /// The user.
        user: User,
        /// The framework's pool.
        pool: PoolPath,
        /// The resource.
        kind: Kind,
        /// What the user holds of it.
        held: Amount,
        /// What the next task or the gang needs.
        needed: Amount,
        /// The most that the user may hold.
        maximum: Amount,
    },
}

/// What a framework and its pool hold, beside their fair shares.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[non_exhaustive]
pub struct Standing {
    /// The framework's pool.
    pub pool: PoolPath,
    /// What the pool holds.
    pub pool_held: Quantities,
    /// The pool's fair share.
    pub pool_share: Quantities,
    /// What the framework holds.
    pub held: Quantities,
    /// The framework's part of the pool's share.
    pub share: Quantities,
    /// Who else is in its way.
    #[since(2, optional)]
    pub contention: Contention,
    /// The longest that it will wait, if the time limits of the tasks in its way say so.
    #[since(2, optional)]
    pub starts_in: Option<Duration>,
    /// How long it is until its pool may preempt, if that is starved and has a timeout.
    #[since(2, optional)]
    pub preempts_in: Option<Duration>,
}

/// Who is in the way of a framework that waits for tasks to end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Behind)]
#[non_exhaustive]
pub enum Contention {
    /// It is not known, as of an open framework, or from a master of release 0.1.0.
    #[default]
    Unknown,
    /// Only its own tasks have what it needs.
    OwnTasks,
    /// Other frameworks' tasks have what it needs, and nobody who wants that is ahead of it.
    Next,
    /// This framework wants the same, and goes first.
    Behind {
        /// The framework that is ahead.
        framework: FrameworkId,
        /// That framework's name.
        name: Name,
        /// That framework's user.
        user: User,
        /// The lowest pool that both are in, whose order decides; with none, the root's does.
        within: Option<PoolPath>,
        /// What puts that framework ahead.
        why: Precedence,
    },
}

impl Contention {
    /// Whether the next room that suits the framework is its own.
    pub fn is_first(&self) -> bool {
        matches!(self, Self::OwnTasks | Self::Next)
    }
}

/// What puts one framework ahead of another.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Tie)]
#[non_exhaustive]
pub enum Precedence {
    /// It is in this pool, which is below its minimum, or further below.
    Minimum(PoolPath),
    /// The other is in this pool, which has no weight.
    NoWeight(PoolPath),
    /// The strict order of this name, such as `fifo` or `priority`, ranks it first whatever it holds.
    Order(String),
    /// It holds less for its weight.
    Share,
    /// It holds no less, but has used less lately.
    PastUse,
    /// It holds as much, and has waited longer.
    Tie,
}

impl Standing {
    #[doc(hidden)]
    pub fn new(pool: PoolPath, of_pool: (Quantities, Quantities), own: (Quantities, Quantities)) -> Self {
        let (contention, starts_in, preempts_in) = Default::default();
        Standing {
            pool,
            pool_held: of_pool.0,
            pool_share: of_pool.1,
            held: own.0,
            share: own.1,
            contention,
            starts_in,
            preempts_in,
        }
    }
}

impl Waiting {
    /// The nearest that release 0.1.0 can say: "no agent meets the constraint release=newer".
    fn for_a_release() -> Self {
        Self::Constraints(vec!["release=newer".parse().expect("that is a constraint")])
    }

    /// The nearest that release 0.1.0 can say of a user's maximum.
    fn as_at_user_limit(&self) -> Self {
        match self.clone() {
            Self::AtUserMaximum { pool, kind, held, maximum, .. } => {
                Self::AtUserLimit { pool, kind, held, limit: maximum }
            }
            other => other,
        }
    }

    /// Whether the wait can end only if another agent joins.
    pub fn needs_another_agent(&self) -> bool {
        matches!(
            self,
            Self::NoAgents
                | Self::NoWorkerFits
                | Self::UserNotServed(_)
                | Self::Constraints(_)
                | Self::TooLarge { .. }
                | Self::NoSuchCombination(_)
                | Self::GangTooLarge { .. }
                | Self::AgentsTooOld { .. }
        )
    }
}

fn or_nothing(amounts: &Quantities) -> String {
    if amounts.is_empty() { "nothing".into() } else { amounts.to_string() }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [held, share, pool_held, pool_share] =
            [&self.held, &self.share, &self.pool_held, &self.pool_share].map(or_nothing);
        write!(f, "it holds {held}, and its fair share is {share}")?;
        if (&held, &share) != (&pool_held, &pool_share) {
            write!(f, "; its pool {} holds {pool_held}, with a fair share of {pool_share}", self.pool)?;
        }
        Ok(())
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAgents => write!(f, "no agent is connected"),
            Self::UserNotServed(user) => {
                write!(
                    f,
                    "no suitable agent runs tasks for the user {user}; one that is not root needs --any-user"
                )
            }
            Self::Constraints(constraints) => {
                let list: Vec<_> = constraints.iter().map(Constraint::to_string).collect();
                write!(f, "no agent meets the constraint {}", list.join(" and "))
            }
            Self::TooLarge { kind, needed, largest } => {
                write!(f, "a task needs {kind}:{needed}, and the largest agent has {kind}:{largest}")
            }
            Self::NoSuchCombination(shape) => write!(f, "no agent is large enough for all of {shape}"),
            Self::Busy { shape, standing } if shape.is_empty() => {
                write!(f, "the cluster is full; {standing}")
            }
            Self::Busy { shape, standing } => {
                let mut after = standing.held.clone();
                after += shape.quantities();
                let turn = if standing.share.is_empty() {
                    "it has no share while those ahead of it, by order, minimum or weight, want all there is"
                } else if shape.quantities().iter().any(|(k, _)| after.get(&k) <= standing.share.get(&k)) {
                    "it is below its share, so its turn comes as they do"
                } else {
                    "one more would be beyond its share, so it is behind those that are below theirs"
                };
                write!(f, "no agent has {shape} free until other tasks end; {turn}: {standing}")
            }
            Self::Declining => write!(
                f,
                "the framework is declining the agents with room, or they hold as many of its tasks as they may"
            ),
            Self::BackedOff(left) => {
                write!(f, "the framework let offers expire, and gets none for {}s", left.as_secs() + 1)
            }
            Self::Suppressed => write!(f, "the framework has suppressed offers"),
            Self::AtMaximum { pool, kind, needed, maximum, .. } if needed > maximum => {
                write!(f, "it needs {kind}:{needed}, and the maximum of the pool {pool} is {kind}:{maximum}")
            }
            Self::AtMaximum { pool, kind, held, needed, maximum } => write!(
                f,
                "the pool {pool} holds {kind}:{held}, and {needed} more would pass its maximum of {kind}:{maximum}"
            ),
            Self::AtUserLimit { pool, kind, held, limit } => write!(
                f,
                "its user holds {kind}:{held} in the pool {pool}, where the limit for one user is now {kind}:{limit}"
            ),
            Self::AtUserMaximum { user, kind, held, needed, maximum, .. } => write!(
                f,
                "the user {user} holds {kind}:{held}, and {needed} more would pass their maximum of {kind}:{maximum}"
            ),
            Self::PoolJobLimit(pool, limit) => {
                write!(f, "the pool {pool} is at its limit of {}", counted(*limit, "running framework"))
            }
            Self::UserJobLimit(user, limit) => {
                write!(f, "the user {user} is at their limit of {}", counted(*limit, "running framework"))
            }
            Self::GangIncomplete { placed, members, .. } => {
                write!(f, "the gang is incomplete: there is room for {placed} of its {members} members")
            }
            Self::GangTooLarge { placed, members } => {
                write!(
                    f,
                    "even when idle, the agents have room for only {placed} of the gang's {members} members"
                )
            }
            Self::Gathering { agent, held, shape, .. } => {
                let held = or_nothing(held);
                write!(f, "room is held for it on {agent} as tasks end: {held} so far, of {shape}")
            }
            Self::NothingToPreempt { pool, standing } => write!(
                f,
                "the pool {pool} is starved, but no task may be preempted for it: the others are protected, or would fall below their own fair share; {standing}"
            ),
            Self::HeldForAnother { agent, framework, held, .. } => write!(
                f,
                "the room on {agent} is held for {framework}, which is ahead of it and has gathered {held} so far"
            ),
            Self::Recovering => write!(
                f,
                "max_running applies to it, and a new master is waiting for agents to say what is running"
            ),
            Self::Draining(agent) => {
                write!(f, "every agent that could hold a task is being drained, such as {agent}")
            }
            Self::Reserved(agent) => {
                write!(f, "the room on {agent} is reserved for other pools; see `tender reservations`")
            }
            Self::VolumeInUse(volume) => write!(f, "another task is using the volume {volume}"),
            Self::VolumeMissing(volume) => {
                write!(f, "no connected agent has the volume {volume} for its pool; see `tender volume list`")
            }
            Self::DriverLimit { pool, kind, held, limit } => {
                let place = pool.as_ref().map(|pool| format!(" in the pool {pool}")).unwrap_or_default();
                write!(
                    f,
                    "its driver is queued: drivers{place} hold {kind}:{held}, and the policy's max_drivers allows {kind}:{limit}"
                )
            }
            Self::ForWorkers => f.write_str("the cluster has yet to grow; see `tender autoscale`"),
            Self::NoWorkerFits => f.write_str(
                "no agent is connected, and the autoscaler's workers could not hold it; \
                 see their size and maximum in `tender autoscale`",
            ),
            Self::ForItsTurn => f.write_str("there is room, and its turn is about to come"),
            Self::AgentsTooOld { agent, needed } => write!(
                f,
                "it needs an agent of {}, and those that could hold it are older, such as {agent}; \
                 an agent that is upgraded while it runs tasks counts as older until it has been idle",
                needed.releases()
            ),
            Self::NewerAgentsBusy { agent, needed } => write!(
                f,
                "it needs an agent of {}, and those are busy; {agent} has room, but is older",
                needed.releases()
            ),
            Self::AgentFault { agent, why } => {
                write!(f, "no agent that could hold a task can start one at present; on {agent}: {why}")
            }
            Self::DriverBehind(other) => write!(f, "its driver is queued behind that of {other}"),
            Self::DriverCrashed(left) => {
                write!(f, "its driver has crashed, and starts again in {}s", left.as_secs() + 1)
            }
            Self::DriverInTheWay(agent) => write!(
                f,
                "a task would fit only on {agent}, where its own driver is in the way; ask for less for either"
            ),
            Self::Preempting(tasks) => {
                write!(f, "others are being preempted to make room for {}", counted(*tasks, "task"))
            }
        }
    }
}
