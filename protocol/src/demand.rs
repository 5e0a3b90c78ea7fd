use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Amount, Constraint, Invalid, Kind, Name, Resources, User, codec, invalid, limits};

/// So many tasks of one shape, which a framework has yet to launch.
///
/// It is a level and not a request, so stating it again changes nothing. The master offers the level less
/// what its outstanding offers already cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub tasks: u64,
    pub shape: Resources,
    pub constraints: Vec<Constraint>,
    /// Agents to try first, in this order.
    pub preferred: Vec<Name>,
}

impl Demand {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.shape.is_empty() {
            Err(invalid!("a task must ask for some resource"))
        } else if codec::encoded_len(self) > limits::DEMAND_BYTES {
            Err(invalid!(
                "a demand with its constraints and preferred agents is over {} bytes",
                limits::DEMAND_BYTES
            ))
        } else {
            self.shape.check()
        }
    }

    /// Checks how many demands one framework has.
    pub fn check_count(demands: usize) -> Result<(), Invalid> {
        if demands > limits::DEMANDS {
            return Err(invalid!("a framework can have at most {} demands", limits::DEMANDS));
        }
        Ok(())
    }
}

/// For how long what a framework declined is not offered to it again. Reviving lifts either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// A moment, and only until the framework raises its demand.
    Brief,
    /// With no length, it is like a brief one but as short as the master allows.
    For(Duration),
}

/// Why a framework is not being offered anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// An agent could hold this shape, once other tasks end.
    Busy(Resources),
    /// The framework has declined the room that there is, or has reached a limit on tasks there.
    Declining,
    /// The framework let offers expire, and gets none for this much longer.
    BackedOff(Duration),
    /// The framework asked not to be made offers.
    Suppressed,
}

impl Waiting {
    /// Whether the wait can end only if another agent joins.
    pub fn needs_another_agent(&self) -> bool {
        !matches!(self, Self::Busy(_) | Self::Declining | Self::BackedOff(_) | Self::Suppressed)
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
            Self::NoSuchCombination(shape) => write!(f, "no agent has all of {shape}"),
            Self::Busy(shape) if shape.is_empty() => write!(f, "the cluster is full"),
            Self::Busy(shape) => write!(f, "no agent has {shape} free until other tasks end"),
            Self::Declining => {
                write!(f, "the agents with room were just declined, or hold as many of its tasks as they may")
            }
            Self::BackedOff(left) => {
                write!(f, "the framework let offers expire, and gets none for {}s", left.as_secs() + 1)
            }
            Self::Suppressed => write!(f, "the framework has suppressed offers"),
        }
    }
}
