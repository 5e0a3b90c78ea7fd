//! The ids of agents, frameworks, tasks and the rest, and how they are written.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, invalid};

macro_rules! numbered_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(#[doc(hidden)] pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let number = text.strip_prefix($prefix).and_then(|digits| digits.parse().ok());
                number.map(Self).ok_or_else(|| invalid!("{text:?} is not {}, such as {}", $what, Self(7)))
            }
        }
    };
}

numbered_id!(
    /// Names an agent for as long as it keeps its directory.
    AgentId, "ag-", "an agent id"
);
numbered_id!(
    /// Names a framework. A cluster never uses one twice.
    FrameworkId, "fw-", "a framework id"
);
numbered_id!(
    /// Names a token without revealing it.
    TokenId, "tk-", "a token id"
);
numbered_id!(
    /// Names a persistent volume. A cluster never uses one twice.
    VolumeId, "vol-", "a volume id"
);
numbered_id!(
    /// Names a schedule. A cluster never uses one twice.
    ScheduleId, "sc-", "a schedule id"
);

/// Names one of a framework's demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DemandId(#[doc(hidden)] pub u64);

/// Counts a cluster's leaders. A peer that has seen a term ignores any leader of an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term(pub u64);

/// Names an offer. Offers do not outlive the leader that made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OfferId {
    #[doc(hidden)]
    pub term: Term,
    #[doc(hidden)]
    pub number: u64,
}

/// One unbroken period of an agent's membership of the cluster.
///
/// The epoch rises when the master gives the agent up, and when the agent may have forgotten tasks. An
/// agent kills what is left from an earlier epoch, and only within one can it vouch that a task never ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentEpoch {
    /// The agent whose epoch this is.
    pub agent: AgentId,
    /// Rises with each of the agent's epochs.
    pub number: u32,
}

/// Names one attempt to run a task. The SDK gives each launch a new one, so a launch cannot happen twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// The framework that launched it.
    pub framework: FrameworkId,
    /// Which instance of the framework's scheduler launched it.
    #[doc(hidden)]
    pub incarnation: u32,
    /// Rises with each launch of that instance.
    #[doc(hidden)]
    pub number: u64,
}

impl TaskId {
    /// Spans every task id.
    #[doc(hidden)]
    pub const ALL: RangeInclusive<TaskId> =
        Self::first_of(FrameworkId(0))..=Self::last_of(FrameworkId(u64::MAX));

    /// Names a run of a framework's driver. No scheduler has the incarnation 0.
    #[doc(hidden)]
    pub fn of_driver(framework: FrameworkId, run: u64) -> Self {
        TaskId { framework, incarnation: 0, number: run }
    }

    /// Which run of its framework's driver the task is, counting from 1, if it is a driver.
    pub fn driver_run(self) -> Option<u64> {
        self.is_driver().then_some(self.number)
    }

    /// Whether the task runs the scheduler of a detached framework.
    pub fn is_driver(self) -> bool {
        self.incarnation == 0
    }

    /// Spans every id that `framework` can have.
    #[doc(hidden)]
    pub fn all_of(framework: FrameworkId) -> RangeInclusive<TaskId> {
        Self::first_of(framework)..=Self::last_of(framework)
    }

    const fn first_of(framework: FrameworkId) -> Self {
        TaskId { framework, incarnation: 0, number: 0 }
    }

    const fn last_of(framework: FrameworkId) -> Self {
        TaskId { framework, incarnation: u32::MAX, number: u64::MAX }
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.framework, self.incarnation, self.number)
    }
}

impl FromStr for TaskId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (framework, attempt) = text.split_once('.')?;
            let (incarnation, number) = attempt.split_once('.')?;
            Some(TaskId {
                framework: framework.parse().ok()?,
                incarnation: incarnation.parse().ok()?,
                number: number.parse().ok()?,
            })
        };
        parse().ok_or_else(|| invalid!("{text:?} is not a task id, such as fw-7.1.0"))
    }
}

/// A SHA-256 hash. It names a file by its content, and stands in for a secret that must not be stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The first 64 bits of the hash.
    pub fn number(self) -> u64 {
        self.0.first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| invalid!("{text:?} is not a SHA-256 hash, which has 64 hexadecimal digits"))?;
        Ok(Digest(bytes))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_back_as_they_print() {
        let task = TaskId { framework: FrameworkId(7), incarnation: 2, number: 41 };
        assert_eq!(task.to_string(), "fw-7.2.41");
        assert_eq!("fw-7.2.41".parse(), Ok(task));
        assert_eq!("ag-3".parse(), Ok(AgentId(3)));
    }

    #[test]
    fn one_kind_of_id_is_not_taken_for_another() {
        assert!("fw-7".parse::<TaskId>().is_err());
        assert!("fw-7.1.0".parse::<FrameworkId>().is_err());
        assert!("ag-7".parse::<FrameworkId>().is_err());
        assert!("fw-7.1.0.0".parse::<TaskId>().is_err());
    }
}
