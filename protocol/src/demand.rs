//! How a framework asks for offers, with demands and gangs of them, and the filters with which it declines them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::limits::{DEMAND_BYTES, DEMANDS, GANG_MEMBERS};
use crate::{
    Attributes, Constraint, DemandId, HostPath, Invalid, Name, Needs, PoolPath, Quantities, Resources,
    Version, codec, invalid,
};

/// A number of tasks of one shape, which a framework has yet to launch.
///
/// It is a level and not a request, so stating it again changes nothing. The master offers the level less
/// what its outstanding offers already cover.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Demand {
    /// How many tasks are yet to be launched.
    pub tasks: u64,
    /// What each task needs.
    pub shape: Resources,
    /// The conditions that an agent must meet, all of them.
    pub constraints: Vec<Constraint>,
    /// Agents to try first, in this order.
    pub preferred: Vec<Name>,
    /// The version that an agent must have to run the tasks.
    #[since(2)]
    pub version: Version,
    /// The longest that a task can run. It lets the tasks use room that is held for a larger one.
    #[since(2, optional)]
    pub max_time: Option<Duration>,
    /// If the tasks run in containers, the paths of the agent's machine that they bind.
    #[since(2, optional)]
    pub container: Option<BTreeSet<HostPath>>,
}

impl Demand {
    /// A demand that any agent with enough free resources can meet.
    pub fn new(tasks: u64, shape: Resources) -> Self {
        Demand {
            tasks,
            shape,
            constraints: Vec::new(),
            preferred: Vec::new(),
            version: Version::FIRST,
            max_time: None,
            container: None,
        }
    }

    /// What the tasks need of an agent, beside their shape and their constraints.
    pub fn needs(&self) -> Needs {
        Needs { version: self.version, container: self.container.clone() }
    }

    /// The same demand, for tasks that also need this.
    #[must_use]
    pub fn needing(self, more: &Needs) -> Self {
        let Needs { version, container } = self.needs().and(more);
        Demand { version, container, ..self }
    }

    /// Checks the shape, and the size of the whole demand.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.shape.quantities().is_empty() {
            Err(invalid!("a task must ask for some resource"))
        } else if codec::encoded_len(self) > DEMAND_BYTES {
            Err(invalid!(
                "a demand with its constraints, preferred agents and binds is over {DEMAND_BYTES} bytes"
            ))
        } else {
            self.shape.check_for_task()
        }
    }

    /// Checks how many demands one framework has.
    pub fn check_count(demands: usize) -> Result<(), Invalid> {
        if demands > DEMANDS {
            return Err(invalid!("a framework can have at most {DEMANDS} demands"));
        }
        Ok(())
    }
}

/// How long declined resources are kept from being offered to the framework again. Reviving lifts either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=For)]
pub enum Filter {
    /// The filter lasts for a moment, and only until the framework raises its demand.
    Brief,
    /// The filter lasts for this long. Zero is like [`Filter::Brief`], but as short as the master allows.
    For(Duration),
}

/// Demands whose tasks are offered and launched all together or not at all.
///
/// The id of its first demand names it. Launching it, or withdrawing any of its demands, removes them all.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Gang {
    /// The demands that make up the gang, by rising id.
    pub demands: Vec<(DemandId, Demand)>,
    /// How long the gang may wait. Without one, it waits for as long as it takes.
    pub timeout: Option<GangTimeout>,
    /// How the members must lie to each other.
    #[since(2)]
    pub topology: Topology,
}

/// How a gang's members must lie to each other. By default they may be anywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// An attribute of which all their agents must have the same value. The agents with one value are a *domain*.
    pub same: Option<Name>,
    /// Whether no two of them may be on one agent.
    pub one_per_agent: bool,
}

impl Topology {
    /// No rule at all.
    pub const ANY: Topology = Topology { same: None, one_per_agent: false };

    /// The domain of the agent with this name and these attributes, if it is in any. With no attribute, all are in one.
    pub fn domain_of<'a>(&self, agent: &'a Name, attributes: &'a Attributes) -> Option<&'a str> {
        self.same.as_ref().map_or(Some(""), |key| attributes.of_agent(agent, key).map(Name::as_str))
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.same, self.one_per_agent) {
            (None, false) => f.write_str("anywhere"),
            (None, true) => f.write_str("on separate agents"),
            (Some(key), false) => write!(f, "on agents with the same {key}"),
            (Some(key), true) => write!(f, "on separate agents, all with the same {key}"),
        }
    }
}

/// How long a gang may wait, counted from when one of its members first fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Soft)]
pub enum GangTimeout {
    /// After this long the gang fails.
    Hard(Duration),
    /// After this long the gang's demands become ordinary ones.
    Soft(Duration),
}

/// Why the master has given a gang up. Its demands are gone.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=OverUserLimit)]
#[non_exhaustive]
pub enum GangFailure {
    /// The gang's hard timeout, of this length, has passed.
    TimedOut(Duration),
    /// The gang can never fit under a pool's maximum.
    OverMaximum {
        /// The framework's pool, or one above it.
        pool: PoolPath,
        /// What the gang needs of the resource that is short.
        needed: Quantities,
        /// The most that the pool may hold of it.
        maximum: Quantities,
    },
    /// The gang is more than one user may ever hold of its pool.
    OverUserLimit {
        /// The framework's pool.
        pool: PoolPath,
        /// What the gang needs of the resource that is short.
        needed: Quantities,
        /// The most that one user may hold of it.
        limit: Quantities,
    },
    /// The gang is more than its user may ever hold, over all pools.
    #[since(2, instead = self.as_over_user_limit())]
    OverUserMaximum {
        /// The framework's pool.
        pool: PoolPath,
        /// What the gang needs of the resource that is short.
        needed: Quantities,
        /// The most that the user may hold of it.
        maximum: Quantities,
    },
}

impl GangFailure {
    /// The nearest that release 0.1.0 can say.
    fn as_over_user_limit(&self) -> Self {
        match self.clone() {
            Self::OverUserMaximum { pool, needed, maximum } => {
                Self::OverUserLimit { pool, needed, limit: maximum }
            }
            other => other,
        }
    }
}

impl Gang {
    /// How many tasks the gang has, in all its demands.
    pub fn members(&self) -> u64 {
        self.demands.iter().fold(0, |sum, (_, demand)| sum.saturating_add(demand.tasks))
    }

    /// Checks the gang's size, the order of its demands, and each demand.
    pub fn check(&self) -> Result<(), Invalid> {
        Demand::check_count(self.demands.len())?;
        if self.demands.is_empty() || self.demands.iter().any(|(_, demand)| demand.tasks == 0) {
            return Err(invalid!("a gang, and each of its demands, needs at least one member"));
        }
        if self.topology.same.as_ref().is_some_and(|key| key.as_str().contains([':', '='])) {
            return Err(invalid!(
                "a gang stays within one value of an attribute, so give only the attribute's name, as in rack"
            ));
        }
        if self.members() > GANG_MEMBERS as u64 {
            return Err(invalid!("a gang can have at most {GANG_MEMBERS} members"));
        }
        if !self.demands.is_sorted_by(|earlier, later| earlier.0 < later.0) {
            return Err(invalid!("the ids of a gang's demands must rise"));
        }
        self.demands.iter().try_for_each(|(_, demand)| demand.check())
    }
}

impl GangTimeout {
    /// The length of the timeout, whether it is hard or soft.
    pub fn duration(self) -> Duration {
        let (GangTimeout::Hard(duration) | GangTimeout::Soft(duration)) = self;
        duration
    }
}

impl fmt::Display for GangFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut(timeout) => {
                write!(f, "the gang timed out: there was no room for all of it within {timeout:?}")
            }
            Self::OverMaximum { pool, needed, maximum } if maximum.is_empty() => {
                write!(f, "the gang needs {needed}, and the maximum of the pool {pool} allows none")
            }
            Self::OverUserMaximum { needed, maximum, .. } if maximum.is_empty() => {
                write!(f, "the gang needs {needed}, and its user's maximum allows none")
            }
            Self::OverUserMaximum { needed, maximum, .. } => {
                write!(f, "the gang needs {needed}, and its user's maximum is {maximum}")
            }
            Self::OverUserLimit { pool, needed, limit } => write!(
                f,
                "the gang needs {needed}, and the maximum for one user in the pool {pool} is {limit}"
            ),
            Self::OverMaximum { pool, needed, maximum } => {
                write!(f, "the gang needs {needed}, and the maximum of the pool {pool} is {maximum}")
            }
        }
    }
}
