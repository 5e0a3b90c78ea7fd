//! Dividing what a task has held and used among periods.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::usage::Consumption;
use tender_protocol::{TaskState, Time};

const HOUR_MICROS: u64 = 3_600_000_000;

/// The time from one moment up to, but without, another.
pub type Period = Range<Time>;

/// The time that two periods have in common. It is empty if there is none.
pub fn overlap(one: &Period, other: &Period) -> Period {
    one.start.max(other.start)..one.end.min(other.end)
}

fn micros(period: &Period) -> u128 {
    period.end.0.saturating_sub(period.start.0).into()
}

/// An hour, counted from the Unix epoch. Totals are kept by the hour, since a day begins at another in each time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hour(pub u64);

impl Hour {
    pub fn of(time: Time) -> Self {
        Hour(time.0 / HOUR_MICROS)
    }

    pub fn period(self) -> Period {
        Time(self.0 * HOUR_MICROS)..Time((self.0 + 1).saturating_mul(HOUR_MICROS))
    }

    /// The hours in which a task has held anything, or else the one in which it was launched.
    pub fn all_of(task: &TaskRecord) -> impl Iterator<Item = Hour> + use<> {
        let last = task.launched.max(Time(task.ended.0.saturating_sub(1)));
        (Hour::of(task.launched).0..=Hour::of(last).0).map(Hour)
    }
}

/// What some tasks have consumed within one period.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub consumption: Consumption,
    /// How many of the tasks were launched before the period, and so also count in the one before.
    carried: u64,
    /// How many of the tasks were lost before any leader had learnt what they held.
    pub unknown: u64,
}

impl Tally {
    /// Adds the part of a task that falls in the period. Its CPU time is spread evenly over its life.
    pub fn add_task(&mut self, task: &TaskRecord, period: Period) {
        let life = task.launched..task.ended;
        let part = overlap(&life, &period);
        let has_not_run = matches!(task.state, TaskState::NeverStarted | TaskState::Invalid);
        if has_not_run || (part.is_empty() && !period.contains(&task.launched)) {
            return;
        }
        let (sum, length) = (&mut self.consumption, micros(&part));
        if !task.id.is_driver() {
            sum.tasks += 1;
            self.carried += u64::from(task.launched < period.start);
            self.unknown += u64::from(task.is_only_claimed());
        }
        for (kind, amount) in task.resources.quantities().iter().filter(|_| length > 0) {
            *sum.held.entry(kind).or_default() += u128::from(amount.milli()) * length;
        }

        match task.cost.cpu_seconds {
            Some(seconds) => {
                let all = u128::from(seconds.milli()) * 1000;
                // As a difference, the parts add up to the whole however they are rounded.
                let used_by = |time| (all * micros(&(task.launched..time))).checked_div(micros(&life));
                sum.cpu_micros += used_by(part.end).unwrap_or(all) - used_by(part.start).unwrap_or(0);
                sum.measured_micros += length.max(1);
            }
            None if task.is_unmeasured() => sum.unmeasured_micros += length.max(1),
            None => {}
        }
    }

    /// Adds other tasks of the same period.
    pub fn add(&mut self, other: &Tally) {
        self.combine(other, u128::saturating_add);
    }

    /// Takes out tasks that have been added.
    pub fn subtract(&mut self, other: &Tally) {
        self.combine(other, u128::saturating_sub);
    }

    /// Adds a period that comes after the first one in this tally, and counts no task a second time.
    pub fn append(&mut self, later: &Tally) {
        self.add(later);
        self.consumption.tasks -= later.carried.min(self.consumption.tasks);
        self.carried -= later.carried;
    }

    /// An estimate of what falls in a `part` of the tally's period, for want of the tasks' records.
    #[must_use]
    pub fn prorated(&self, part: &Period, whole: &Period) -> Tally {
        let mut share = Tally::default();
        share.combine(self, |_, all| all.saturating_mul(micros(part)).div_ceil(micros(whole)));
        share
    }

    fn combine(&mut self, other: &Tally, operation: impl Fn(u128, u128) -> u128) {
        let count = |own: u64, other: u64| operation(own.into(), other.into()).try_into().unwrap_or(u64::MAX);
        self.carried = count(self.carried, other.carried);
        self.unknown = count(self.unknown, other.unknown);
        let (own, other) = (&mut self.consumption, &other.consumption);
        own.tasks = count(own.tasks, other.tasks);
        own.cpu_micros = operation(own.cpu_micros, other.cpu_micros);
        own.measured_micros = operation(own.measured_micros, other.measured_micros);
        own.unmeasured_micros = operation(own.unmeasured_micros, other.unmeasured_micros);
        for (kind, &held) in &other.held {
            let sum = own.held.entry(kind.clone()).or_default();
            *sum = operation(*sum, held);
        }
        own.held.retain(|_, held| *held > 0);
    }
}
