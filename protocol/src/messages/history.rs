//! What the leader remembers of the recent past: how full the cluster was, and what happened in it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::views::Ending;
use crate::codec::Versioned;
use crate::{AgentId, FrameworkId, Name, PoolPath, Quantities, TaskId, TaskState, Term, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Of the agents, but for those that are drained or unreachable.
    pub total: Quantities,
    /// By tasks and executors.
    pub used: Quantities,
    /// Tasks that are launched and have not ended, without drivers.
    pub running: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub totals: Totals,
    /// What the pools held that held most.
    pub pools: Vec<(PoolPath, Quantities)>,
}

/// How far back samples go. A longer span has them further apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Day)]
pub enum Span {
    FiveMinutes,
    Hour,
    Day,
}

impl Span {
    pub const ALL: [Span; 3] = [Span::FiveMinutes, Span::Hour, Span::Day];

    pub const fn length(self) -> Duration {
        match self {
            Span::FiveMinutes => Duration::from_secs(5 * 60),
            Span::Hour => Duration::from_secs(3600),
            Span::Day => Duration::from_secs(24 * 3600),
        }
    }
}

/// Each leader numbers its events from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventId {
    pub term: Term,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    /// Some that came before these are forgotten, or were another leader's.
    pub follow_gap: bool,
    pub events: Vec<Event>,
    /// Ask for what comes after this.
    pub next: EventId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    pub at: Time,
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Policy)]
pub enum EventKind {
    /// It has no name once it is gone.
    Agent(AgentId, Option<Name>, AgentChange),
    Framework(FrameworkId, Name, FrameworkChange),
    Task(TaskId, AgentId, TaskState),
    /// The policy in force, or the order of a pool, has changed.
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Gone)]
pub enum AgentChange {
    Connected,
    Disconnected,
    Unreachable,
    Draining,
    Drained,
    Undrained,
    /// Its reservations or volumes have changed.
    Reserved,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Ended)]
pub enum FrameworkChange {
    Submitted,
    Connected,
    Disconnected,
    /// It has another pool, priority or driver.
    Changed,
    Ended(Ending),
}
