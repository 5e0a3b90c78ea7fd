//! Which copies to start and which to stop. It has no IO, and the time is given to it.
//!
//! Each index below the count is to have one *current* copy: of the target version, on an agent that is staying. Any
//! other is *outgoing*. That is stopped once its successor has settled, or before if there is no room for both and
//! enough others are healthy.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, TaskId};

use super::spec::Terms;

/// After the second crash in a row. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A crash after a run of this length is the first in a row.
const GOOD_RUN: Duration = Duration::from_secs(60);

pub(super) struct Plan {
    terms: Terms,
    target: Target,
    copies: BTreeMap<TaskId, Copy>,
    draining: BTreeSet<AgentId>,
    /// By index: how often in a row it has crashed, and until when it rests.
    rests: BTreeMap<u32, (u32, Instant)>,
    /// The indexes whose outgoing copy has been stopped before it had a successor, until that has settled.
    vacated: BTreeSet<u32>,
    /// The indexes at which the target has settled, and when it last did at a new one.
    progress: (BTreeSet<u32>, Instant),
    crashes: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) version: u32,
    /// A copy then cannot move, or run beside a predecessor that has volumes too.
    pub(super) has_volumes: bool,
    /// How many copies ran when it came. It has passed only once as many of its own have settled.
    pub(super) predecessors: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Copy {
    pub(super) index: u32,
    pub(super) version: u32,
    pub(super) agent: AgentId,
    pub(super) has_volumes: bool,
    pub(super) launched: Instant,
    pub(super) condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    /// It is starting, or fails its checks.
    Unready,
    Healthy(Instant),
    Stopping,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Steps {
    /// The plan counts these as stopping already.
    pub(super) stop: Vec<TaskId>,
    /// The indexes that are to get a copy of the target.
    pub(super) start: Vec<u32>,
}

/// How the target is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    Open,
    /// It has settled, and no copy of another version is left.
    Passed,
    Crashing,
    Overdue,
}

/// The copies with one index.
#[derive(Default)]
struct Slot {
    current: Option<Copy>,
    outgoing: Vec<(TaskId, Copy)>,
    has_stopping: bool,
}

impl Copy {
    pub(super) fn is_healthy(&self) -> bool {
        matches!(self.condition, Condition::Healthy(_))
    }
}

impl Plan {
    pub(super) fn new(terms: Terms, target: Target, now: Instant) -> Self {
        let (copies, draining, rests, vacated) = Default::default();
        Plan { terms, target, copies, draining, rests, vacated, progress: (BTreeSet::new(), now), crashes: 0 }
    }

    pub(super) fn retarget(&mut self, target: Target, now: Instant) {
        let (copies, draining) = (std::mem::take(&mut self.copies), std::mem::take(&mut self.draining));
        *self = Plan { copies, draining, ..Plan::new(self.terms, target, now) };
    }

    pub(super) fn add(&mut self, task: TaskId, copy: Copy) {
        self.copies.insert(task, copy);
    }

    pub(super) fn get(&self, task: TaskId) -> Option<&Copy> {
        self.copies.get(&task)
    }

    pub(super) fn copies(&self) -> impl Iterator<Item = &Copy> {
        self.copies.values()
    }

    pub(super) fn is_current(&self, copy: &Copy) -> bool {
        copy.version == self.target.version
            && copy.index < self.terms.count
            && copy.condition != Condition::Stopping
            && (self.target.has_volumes || !self.draining.contains(&copy.agent))
    }

    pub(super) fn set_condition(&mut self, task: TaskId, condition: Condition) {
        let Some(copy) = self.copies.get_mut(&task) else { return };
        match (copy.condition, condition) {
            (Condition::Stopping, _) | (Condition::Healthy(_), Condition::Healthy(_)) => {}
            _ => copy.condition = condition,
        }
    }

    pub(super) fn set_draining(&mut self, agent: AgentId, is_draining: bool) {
        self.draining.remove(&agent);
        self.draining.extend(is_draining.then_some(agent));
    }

    /// `has_crashed` says that it ended through its own fault.
    pub(super) fn remove(&mut self, task: TaskId, has_crashed: bool, now: Instant) {
        let Some(copy) = self.copies.remove(&task) else { return };
        if has_crashed && copy.version == self.target.version && copy.condition != Condition::Stopping {
            if copy.launched + GOOD_RUN <= now {
                self.rests.remove(&copy.index);
            }
            self.rest(copy.index, now);
        }
        // The end of a drain is told only to those who have tasks there.
        if self.draining.contains(&copy.agent) && self.copies().all(|other| other.agent != copy.agent) {
            self.draining.remove(&copy.agent);
        }
    }

    /// Backs off from an index whose copy has crashed, or could not be made.
    pub(super) fn rest(&mut self, index: u32, now: Instant) {
        self.crashes += 1;
        let (crashes, until) = self.rests.entry(index).or_insert((0, now));
        let rest =
            crashes.checked_sub(1).map(|doublings| FIRST_REST.saturating_mul(2u32.saturating_pow(doublings)));
        (*crashes, *until) = (crashes.saturating_add(1), now + rest.unwrap_or_default().min(LONGEST_REST));
    }

    /// `lacks_room` says that the copies which it last asked for could start only if others ended.
    pub(super) fn decide(&mut self, lacks_room: bool, now: Instant) -> Steps {
        let (slots, mut steps) = (self.slots(), Steps::default());
        let counts = |copy: &&Copy| {
            if self.is_current(copy) { self.has_settled(copy, now) } else { copy.is_healthy() }
        };
        let mut healthy = self.copies().filter(counts).count() as u32;
        let (mut under_way, mut waiting) = (0, Vec::new());
        for (&index, slot) in &slots {
            let is_settled = slot.current.is_some_and(|copy| self.has_settled(&copy, now));
            if is_settled && self.progress.0.insert(index) {
                self.progress.1 = now;
            }
            if is_settled {
                self.vacated.remove(&index);
            }
            let is_surplus = index >= self.terms.count;
            let mut staying = None;
            for &(task, copy) in &slot.outgoing {
                if is_settled || (is_surplus && (!copy.is_healthy() || healthy > self.terms.min_healthy)) {
                    healthy = healthy.saturating_sub(copy.is_healthy().into());
                    steps.stop.push(task);
                } else {
                    staying = Some((task, copy));
                }
            }
            match (slot.current, staying) {
                _ if is_surplus => {}
                (Some(_), _) => {
                    under_way +=
                        u32::from(!is_settled && (staying.is_some() || self.vacated.contains(&index)));
                }
                (None, Some(outgoing)) => waiting.push(outgoing),
                (None, None) => {
                    under_way += u32::from(self.vacated.contains(&index));
                    let holds_volume = self.target.has_volumes && slot.has_stopping;
                    steps.start.extend((!holds_volume).then_some(index));
                }
            }
        }
        // Room that is about to come free is waited for.
        let may_make_room =
            lacks_room && steps.stop.is_empty() && !slots.values().any(|slot| slot.has_stopping);
        self.replace(waiting, (under_way, healthy), may_make_room, &mut steps);
        steps.start.retain(|index| self.rests.get(index).is_none_or(|&(_, until)| until <= now));
        steps.stop.iter().for_each(|&task| self.set_condition(task, Condition::Stopping));
        steps
    }

    /// Begins to replace outgoing copies that have no successor yet.
    fn replace(
        &mut self,
        mut waiting: Vec<(TaskId, Copy)>,
        (mut under_way, mut healthy): (u32, u32),
        may_make_room: bool,
        steps: &mut Steps,
    ) {
        // After a rollback the terms can be those of a file without volumes.
        let most_with_volumes = self.terms.min_healthy.min(self.terms.count.saturating_sub(1));
        waiting.sort_by_key(|(_, copy)| copy.is_healthy());
        for (task, copy) in waiting {
            let must_stop_first = self.target.has_volumes && copy.has_volumes;
            let min_healthy = if must_stop_first { most_with_volumes } else { self.terms.min_healthy };
            if self.draining.contains(&copy.agent) {
                // It has a deadline, and the room that it holds is of no use to its successor.
                steps.start.extend((!must_stop_first).then_some(copy.index));
            } else if under_way < self.terms.parallel {
                under_way += 1;
                if (must_stop_first || may_make_room) && (!copy.is_healthy() || healthy > min_healthy) {
                    healthy -= u32::from(copy.is_healthy());
                    steps.stop.push(task);
                    self.vacated.insert(copy.index);
                }
                steps.start.extend((!must_stop_first).then_some(copy.index));
            }
        }
    }

    fn slots(&self) -> BTreeMap<u32, Slot> {
        let mut slots: BTreeMap<_, _> = (0..self.terms.count).map(|index| (index, Slot::default())).collect();
        for (&task, &copy) in &self.copies {
            let slot = slots.entry(copy.index).or_default();
            if copy.condition == Condition::Stopping {
                slot.has_stopping = true;
            } else if self.is_current(&copy) && slot.current.is_none() {
                slot.current = Some(copy);
            } else {
                slot.outgoing.push((task, copy));
            }
        }
        slots
    }

    /// Whether it has stopped a copy whose successor has yet to settle.
    pub(super) fn has_gaps(&self) -> bool {
        !self.vacated.is_empty()
    }

    fn has_settled(&self, copy: &Copy, now: Instant) -> bool {
        matches!(copy.condition, Condition::Healthy(since) if since + self.terms.settle <= now)
    }

    /// As of the last decision.
    pub(super) fn trial(&self, now: Instant) -> Trial {
        let is_old =
            |copy: &Copy| copy.version != self.target.version && copy.condition != Condition::Stopping;
        // Neither version could start in its place.
        let is_stuck = |copy: &Copy| {
            is_old(copy) && self.target.has_volumes && copy.has_volumes && self.draining.contains(&copy.agent)
        };
        let is_unfinished = |copy: &Copy| {
            (self.is_current(copy) && !self.progress.0.contains(&copy.index))
                || (is_old(copy) && !is_stuck(copy))
        };
        let stuck = self.copies().filter(|copy| is_stuck(copy)).count();
        let needed = (self.target.predecessors.min(self.terms.count) as usize).saturating_sub(stuck).max(1);
        if self.terms.count == 0 || (stuck == self.terms.count as usize) {
            Trial::Open
        } else if self.progress.0.len() >= needed && !self.copies().any(is_unfinished) {
            Trial::Passed
        } else if self.crashes > self.terms.parallel {
            Trial::Crashing
        } else if self.progress.1 + self.terms.timeout <= now {
            Trial::Overdue
        } else {
            Trial::Open
        }
    }

    /// When something may be decided otherwise, if nothing else happens.
    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let settling = self.copies().filter_map(|copy| match copy.condition {
            Condition::Healthy(since) => Some(since + self.terms.settle),
            _ => None,
        });
        let rests = self.rests.values().map(|&(_, until)| until);
        settling.chain(rests).chain([self.progress.1 + self.terms.timeout]).filter(|&at| at > now).min()
    }
}
