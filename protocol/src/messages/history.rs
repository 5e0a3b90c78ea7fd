//! The recent past: how full the cluster was, and what happened in it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::views::Ending;
use crate::codec::Versioned;
use crate::{AgentId, FrameworkId, Name, PoolPath, Quantities, TaskId, TaskState, Term, Time};

/// How full the cluster is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// What the agents have, but for those that are drained or unreachable.
    pub total: Quantities,
    /// What tasks and executors hold.
    pub used: Quantities,
    /// Tasks that are launched and have not ended, without drivers.
    pub running: u64,
}

/// How full the cluster was at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// When the sample was taken.
    pub at: Time,
    /// The figures for the whole cluster.
    pub totals: Totals,
    /// The pools that held most, with what each held.
    pub pools: Vec<(PoolPath, Quantities)>,
}

/// How far back samples go. A longer span has them further apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Day)]
pub enum Span {
    /// The last five minutes.
    FiveMinutes,
    /// The last hour.
    Hour,
    /// The last 24 hours.
    Day,
}

impl Span {
    /// Every span, the shortest first.
    pub const ALL: [Span; 3] = [Span::FiveMinutes, Span::Hour, Span::Day];

    /// How far back the span goes.
    pub const fn length(self) -> Duration {
        match self {
            Span::FiveMinutes => Duration::from_secs(5 * 60),
            Span::Hour => Duration::from_secs(3600),
            Span::Day => Duration::from_secs(24 * 3600),
        }
    }
}

/// A position in the log of events. Each leader numbers its events from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventId {
    /// The term of the leader that recorded the event.
    pub term: Term,
    /// The event's number within that term.
    pub number: u64,
}

/// A run of events, and where to go on from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Events {
    /// Whether some events before these are forgotten, or were another leader's.
    pub follow_gap: bool,
    /// The events, the oldest first.
    pub events: Vec<Event>,
    /// The position after which to ask for more.
    pub next: EventId,
}

/// Something that has happened in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The event's number within its leader's term.
    pub number: u64,
    /// When it happened.
    pub at: Time,
    /// What happened, and to whom.
    pub what: EventKind,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Policy)]
pub enum EventKind {
    /// An agent has changed. It has no name once it is gone.
    Agent(AgentId, Option<Name>, AgentChange),
    /// A framework has changed.
    Framework(FrameworkId, Name, FrameworkChange),
    /// A task on this agent has entered this state.
    Task(TaskId, AgentId, TaskState),
    /// The policy in force, or the order of a pool, has changed.
    Policy,
}

/// What has happened to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Gone)]
pub enum AgentChange {
    /// The agent has registered with the leader.
    Connected,
    /// The agent has lost its connection.
    Disconnected,
    /// The agent has been away for longer than the agent timeout.
    Unreachable,
    /// A drain of the agent has begun.
    Draining,
    /// The draining agent runs nothing any more.
    Drained,
    /// The agent's drain has been undone.
    Undrained,
    /// The agent's reservations or volumes have changed.
    Reserved,
    /// The agent has been given up for good.
    Gone,
}

/// What has happened to a framework.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Ended)]
pub enum FrameworkChange {
    /// The framework has been added to the cluster.
    Submitted,
    /// The framework's scheduler has subscribed.
    Connected,
    /// The framework's scheduler has lost its connection.
    Disconnected,
    /// The framework has another pool, priority or driver.
    Changed,
    /// The framework has ended in this way.
    Ended(Ending),
}
