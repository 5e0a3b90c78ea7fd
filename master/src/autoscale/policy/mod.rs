//! The autoscaling policy, and its file: Dataproc's YAML.

mod file;
mod fraction;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tender_protocol::io::files;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{Attributes, Digest, codec, limits};

pub(crate) use fraction::Fraction;

/// How large the cluster may be, and how quickly it follows demand.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// In the order of [`Group::ALL`].
    pub(crate) groups: [GroupPolicy; 2],
    pub(crate) cooldown: Duration,
    pub(crate) up: Pace,
    pub(crate) down: Pace,
    /// How long a worker is drained before its tasks are killed.
    pub(crate) grace: Duration,
    pub(crate) removes_only_idle: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupPolicy {
    pub(crate) min: u64,
    pub(crate) max: u64,
    pub(crate) weight: u64,
    pub(crate) declaration: Declaration,
}

/// What a group's workers are told to offer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    /// As an agent's `--resources` takes them.
    pub resources: String,
    /// Likewise.
    pub attributes: Attributes,
}

impl Declaration {
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&codec::fixed::encode(self))
    }
}

/// For one direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pace {
    /// How much of the difference one decision makes up.
    pub(crate) factor: Fraction,
    /// The smallest change that is worth making, as a part of the workers.
    pub(crate) least: Fraction,
}

/// Reads a policy file. Gives its text too.
pub fn load(path: &Path) -> Result<(String, Policy)> {
    let text = read(path)?;
    compile(&text, path).map(|policy| (text, policy))
}

pub(crate) fn read(path: &Path) -> Result<String> {
    files::read_text(path, limits::AUTOSCALE_BYTES as u64).with_context(|| unusable(path))
}

pub(crate) fn compile(text: &str, path: &Path) -> Result<Policy> {
    Policy::parse(text).with_context(|| unusable(path))
}

fn unusable(path: &Path) -> String {
    format!("cannot use the autoscaling policy {}", path.display())
}

impl Policy {
    pub(crate) fn group(&self, group: Group) -> &GroupPolicy {
        &self.groups[group as usize]
    }
}

/// How it is understood, for people.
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
        for (verb, what, Pace { factor, least }) in
            [("adds", "lacking", self.up), ("drains", "spare", self.down)]
        {
            writeln!(
                f,
                "{verb} {}% of the workers that are {what}, if that is at least {}% of all",
                factor.percent(),
                least.percent()
            )?;
        }
        match self.removes_only_idle {
            true => writeln!(f, "removes only idle workers"),
            false => writeln!(f, "waits up to {} for their tasks", humantime::format_duration(self.grace)),
        }
    }
}
