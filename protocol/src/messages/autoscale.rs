//! What readers see of the autoscaler.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Name, Quantities, Time};

/// A worker is an agent that the autoscaler has started. Each is in one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Versioned)]
#[original(..=Secondary)]
pub enum Group {
    Primary,
    /// Its workers may vanish at any time.
    Secondary,
}

impl Group {
    /// In the order in which arrays hold them.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AutoscaleView {
    pub mode: Mode,
    /// The policy's YAML.
    pub text: String,
    pub groups: Vec<GroupView>,
    /// The first of the workers that are not simply up.
    pub changing: Vec<(Name, Group, WorkerState)>,
    /// Nothing while a resize is under way, or a new leader waits for agents.
    pub next_decision: Option<Time>,
    /// Those of this leader, the oldest first.
    pub decisions: Vec<Decision>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=On)]
pub enum Mode {
    /// There is no policy.
    Off,
    /// It decides, and does nothing.
    DryRun,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupView {
    pub group: Group,
    pub min: u64,
    pub max: u64,
    pub weight: u64,
    /// What one more worker is expected to offer.
    pub size: Quantities,
    /// In the order of [`WorkerState::ALL`].
    pub workers: [u64; 5],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Held)]
pub enum WorkerState {
    Starting,
    Up,
    Draining,
    Stopping,
    /// An operator has drained it, or it is unreachable and kept for its volumes.
    Held,
}

impl WorkerState {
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// When it was last made. One that is made again and again is kept once.
    pub at: Time,
    /// How many workers each group gains.
    pub change: [i64; 2],
    pub why: String,
    /// For a decision that ends a cooldown period.
    pub inputs: Option<Inputs>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// Those that were up or starting.
    pub workers: u64,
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
    /// Such as `+2 primary, -1 secondary`.
    pub fn change_in_words(&self) -> String {
        let changes = Group::ALL.into_iter().zip(self.change).filter(|&(_, change)| change != 0);
        let words: Vec<_> = changes.map(|(group, change)| format!("{change:+} {group}")).collect();
        if words.is_empty() { "no change".into() } else { words.join(", ") }
    }
}
