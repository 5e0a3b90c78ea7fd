//! What readers see of the autoscaler.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Name, Quantities, Time};

/// The group that a worker is in. A worker is an agent that the autoscaler has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Versioned)]
#[original(..=Secondary)]
pub enum Group {
    /// The workers that are expected to stay until they are removed.
    Primary,
    /// The workers that may vanish at any time.
    Secondary,
}

impl Group {
    /// Both groups, in the order in which arrays hold them.
    pub const ALL: [Group; 2] = [Group::Primary, Group::Secondary];
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Group::Primary => "primary",
            Group::Secondary => "secondary",
        })
    }
}

/// The autoscaler's policy, workers and decisions.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct AutoscaleView {
    /// Whether the autoscaler decides and acts.
    pub mode: Mode,
    /// The policy's YAML.
    pub text: String,
    /// The bounds and the workers of each group.
    pub groups: Vec<GroupView>,
    /// The first of the workers that are not simply up.
    pub changing: Vec<(Name, Group, WorkerState)>,
    /// When the next decision is due. It is absent while a resize is under way, or a new leader waits for agents.
    pub next_decision: Option<Time>,
    /// The decisions of this leader, the oldest first.
    pub decisions: Vec<Decision>,
    /// What an operator should know about the policy or its effect.
    pub warnings: Vec<String>,
    /// What each worker's name has in front of its number. It is absent until there has been a policy.
    #[since(2, optional)]
    pub worker_prefix: Option<String>,
}

/// Whether the autoscaler decides and acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=On)]
pub enum Mode {
    /// There is no policy.
    Off,
    /// The autoscaler records its decisions, and does not act on them.
    DryRun,
    /// The autoscaler starts and stops workers.
    On,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mode::Off => "off",
            Mode::DryRun => "dry-run",
            Mode::On => "on",
        })
    }
}

/// The bounds and the workers of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupView {
    /// Which group this is.
    pub group: Group,
    /// The fewest workers that the policy allows.
    pub min: u64,
    /// The most workers that the policy allows.
    pub max: u64,
    /// The group's part of the workers, relative to the other's weight.
    pub weight: u64,
    /// What one more worker is expected to offer.
    pub size: Quantities,
    /// How many workers are in each state, in the order of [`WorkerState::ALL`].
    pub workers: [u64; 5],
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Held)]
pub enum WorkerState {
    /// The worker has been asked for, and its agent has yet to join.
    Starting,
    /// The worker's agent has joined.
    Up,
    /// The worker is to be removed, and is being drained first.
    Draining,
    /// The provider is to stop the worker.
    Stopping,
    /// An operator has drained the worker, or it is unreachable and kept for its volumes.
    Held,
}

impl WorkerState {
    /// Every state, in the order in which arrays hold them.
    pub const ALL: [WorkerState; 5] = [Self::Starting, Self::Up, Self::Draining, Self::Stopping, Self::Held];
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Up => "up",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
            Self::Held => "held",
        })
    }
}

/// One decision to resize the cluster, or to leave it as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// When the decision was last made. One that is made again and again is kept once.
    pub at: Time,
    /// How many workers each group gains.
    pub change: [i64; 2],
    /// The reason, in words.
    pub why: String,
    /// The figures behind a decision that ends a cooldown period.
    pub inputs: Option<Inputs>,
}

/// What the autoscaler measured during one cooldown period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// The workers that were up or starting.
    pub workers: u64,
    /// How many workers the load called for.
    pub needed: u64,
    /// The mean over the period of the demand that counts.
    pub pending: Quantities,
    /// The mean of what tasks used, on all agents.
    pub used: Quantities,
    /// Tasks that a limit held back at the end.
    pub blocked: u64,
    /// Tasks that no worker could hold.
    pub unfit: u64,
}

impl Decision {
    /// The change as people read it, such as `+2 primary, -1 secondary`.
    pub fn change_in_words(&self) -> String {
        let changes = Group::ALL.into_iter().zip(self.change).filter(|&(_, change)| change != 0);
        let words: Vec<_> = changes.map(|(group, change)| format!("{change:+} {group}")).collect();
        if words.is_empty() { "no change".into() } else { words.join(", ") }
    }
}
