//! The autoscaling policy, and its file: Dataproc's YAML. The core's autoscaler sizes the cluster by it.

mod file;
mod fraction;
#[cfg(feature = "files")]
mod source;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{Attributes, Digest, codec};

pub use fraction::Fraction;
#[cfg(feature = "files")]
pub use source::{compile, load, read};

/// How large the cluster may be, and how quickly it follows demand.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The two groups of workers, in the order of [`Group::ALL`].
    pub groups: [GroupPolicy; 2],
    /// The time between two decisions.
    pub cooldown: Duration,
    pub up: ScaleRate,
    pub down: ScaleRate,
    /// How long a worker is drained before its tasks are killed.
    pub grace: Duration,
    pub removes_only_idle: bool,
}

/// The bounds of one group of workers, and its part in a change of size.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupPolicy {
    pub min: u64,
    pub max: u64,
    pub weight: u64,
    pub declaration: Declaration,
}

/// What a group's workers are told to offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    /// The resources, as an agent's `--resources` takes them.
    pub resources: String,
    /// The attributes, as an agent's `--attributes` gives them.
    pub attributes: Attributes,
}

impl Declaration {
    pub fn digest(&self) -> Digest {
        Digest::of(&codec::fixed::encode(self))
    }
}

/// How quickly the cluster grows, or shrinks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScaleRate {
    /// How much of the difference one decision makes up.
    pub factor: Fraction,
    /// The smallest change that is worth making, as a part of the workers.
    pub least: Fraction,
}

impl Policy {
    pub fn group(&self, group: Group) -> &GroupPolicy {
        &self.groups[group as usize]
    }
}

/// Says how the policy is understood, for people.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, GroupPolicy { min, max, weight, declaration }) in Group::ALL.iter().zip(&self.groups) {
            write!(f, "{group} workers: {min} to {max}, weight {weight}")?;
            match declaration.resources.as_str() {
                "" => writeln!(f)?,
                resources => writeln!(f, ", each {resources}")?,
            }
        }
        writeln!(f, "decides every {}", humantime::format_duration(self.cooldown))?;
        for (verb, what, rate) in [("adds", "lacking", self.up), ("drains", "spare", self.down)] {
            let (factor, least) = (rate.factor.percent(), rate.least.percent());
            writeln!(
                f,
                "{verb} {factor}% of the workers that are {what}, if that is at least {least}% of all"
            )?;
        }
        if self.removes_only_idle {
            writeln!(f, "removes only idle workers")
        } else {
            writeln!(f, "waits up to {} for their tasks", humantime::format_duration(self.grace))
        }
    }
}
