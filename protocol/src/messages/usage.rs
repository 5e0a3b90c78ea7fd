//! Accounting: what users and pools have held and used over a period.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Kind, Name, Time};

/// An hour, in the thousandths of a unit times microseconds that [`Consumption`] counts in.
const UNIT_HOUR: f64 = 1e3 * 3600e6;

/// Which usage to report. The default is all that there has been, by user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageQuery {
    /// What each row is for.
    pub by: Grouping,
    /// When the period begins, if not with the cluster.
    pub since: Option<Time>,
    /// When the period ends, if not now.
    pub until: Option<Time>,
    /// Splits the period into parts of this length, each with rows of its own. It needs `since`.
    pub step: Option<Duration>,
}

/// What usage is added up by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Pool)]
pub enum Grouping {
    /// The user whose framework launched the task.
    #[default]
    User,
    /// The pool that the framework was in when the task ended, without the pools below it.
    Pool,
}

/// The answer to a [`UsageQuery`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageReport {
    /// The rows, by the start of their period and then by name.
    pub rows: Vec<UsageRow>,
    /// The time for which the autoscaler's workers existed in the period, added up.
    pub worker_time: Duration,
    /// Why the figures may be incomplete or approximate.
    pub warnings: Vec<String>,
}

/// What one user or pool has consumed in one period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    /// The user, or the pool's path.
    pub name: Name,
    /// When the period begins, if the query says so.
    pub since: Option<Time>,
    /// What was held and used in it.
    pub consumption: Consumption,
}

/// What some tasks have held and used. It is in integers, so sums are exact in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumption {
    /// How many tasks there were, without drivers and those that never started.
    pub tasks: u64,
    /// The amount of each resource in thousandths, times the microseconds for which it was held.
    pub held: BTreeMap<Kind, u128>,
    /// The microseconds of CPU time that were measured.
    pub cpu_micros: u128,
    /// The microseconds for which processes ran whose CPU time was measured.
    pub measured_micros: u128,
    /// The microseconds for which processes ran whose CPU time is not known.
    pub unmeasured_micros: u128,
}

impl Consumption {
    /// The resource-hours for which this kind was held. Memory and disk are in MiB-hours.
    pub fn hours_held(&self, kind: &Kind) -> f64 {
        self.held.get(kind).map_or(0.0, |&held| held as f64 / UNIT_HOUR)
    }

    /// The CPU-hours that were really used; nothing if no process was measured.
    pub fn cpu_hours(&self) -> Option<f64> {
        (self.measured_micros > 0).then(|| self.cpu_micros as f64 * 1e3 / UNIT_HOUR)
    }

    /// Whether some process was not measured, so that more was used than [`Consumption::cpu_hours`] says.
    pub fn is_cpu_incomplete(&self) -> bool {
        self.unmeasured_micros > 0
    }
}
