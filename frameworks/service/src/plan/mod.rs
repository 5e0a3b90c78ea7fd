//! Which replicas to start and which to stop. It has no IO, and the time is given to it.
//!
//! Each index below the count is to have one *current* replica: of the target version, on an agent that is staying. Any
//! other is *outgoing*. An outgoing replica is stopped once its successor has settled, or before if there is no capacity
//! for both and enough others are healthy. Updates and drains together replace `parallel` replicas at a time, and more only
//! when a drain's deadline is near.

mod drains;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, TaskId};

use super::spec::RolloutPolicy;
use drains::Drains;

/// The backoff after the second crash in a row. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// A crash after a run of this length is the first in a row.
const STABLE_RUN: Duration = Duration::from_secs(60);

/// A service's replicas, and the state of the rollout that brings them to the target version.
pub(super) struct Plan {
    pub(super) rollout: RolloutPolicy,
    target: Target,
    replicas: BTreeMap<TaskId, Replica>,
    drains: Drains,
    /// For each index, how often in a row its replica has crashed, and until when no other is started.
    backoffs: BTreeMap<u32, (u32, Instant)>,
    /// The indexes whose outgoing replica has been stopped before it had a successor, until that has settled.
    vacated: BTreeSet<u32>,
    /// The indexes at which a replica of the target has settled.
    settled: BTreeSet<u32>,
    /// When the target last settled at a new index or after a move, or else became the target.
    progressed_at: Instant,
    /// How often replicas of the target have crashed, or could not be made.
    crashes: u32,
}

/// The version that the plan rolls out.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) version: u32,
    /// Whether its replicas have volumes. Such a replica cannot move, or run beside a predecessor that has volumes too.
    pub(super) has_volumes: bool,
    /// How many replicas ran when the version was applied. It passes only once as many of its own have settled.
    pub(super) predecessors: u32,
}

/// One live task of a service.
#[derive(Clone, Copy)]
pub(super) struct Replica {
    pub(super) index: u32,
    pub(super) version: u32,
    pub(super) agent: AgentId,
    pub(super) has_volumes: bool,
    pub(super) launched: Instant,
    pub(super) condition: Condition,
}

/// Whether a replica serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    /// The replica is starting, or fails its checks.
    Unready,
    /// The replica has been healthy since this time.
    Healthy(Instant),
    Stopping,
}

/// What the scheduler is to do after a decision.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Actions {
    /// The tasks to kill. The plan counts them as stopping already.
    pub(super) stop: Vec<TaskId>,
    /// The indexes that are to get a replica of the target.
    pub(super) start: Vec<u32>,
}

/// How the target is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    /// Nothing is decided yet.
    Open,
    /// The target has settled, and no replica of another version is left.
    Passed,
    /// More replicas have crashed than are replaced at a time.
    Crashing,
    /// No further replica has settled within the timeout.
    Overdue,
}

/// The replicas with one index.
#[derive(Default)]
struct Slot {
    current: Option<Replica>,
    outgoing: Vec<(TaskId, Replica)>,
    has_stopping: bool,
}

impl Replica {
    pub(super) fn is_healthy(&self) -> bool {
        matches!(self.condition, Condition::Healthy(_))
    }
}

impl Plan {
    pub(super) fn new(rollout: RolloutPolicy, target: Target, now: Instant) -> Self {
        Plan {
            rollout,
            target,
            replicas: BTreeMap::new(),
            drains: Drains::default(),
            backoffs: BTreeMap::new(),
            vacated: BTreeSet::new(),
            settled: BTreeSet::new(),
            progressed_at: now,
            crashes: 0,
        }
    }

    /// Begins the rollout of another version, over the replicas that there are.
    pub(super) fn retarget(&mut self, target: Target, now: Instant) {
        let replicas = std::mem::take(&mut self.replicas);
        let drains = std::mem::take(&mut self.drains);
        *self = Plan { replicas, drains, ..Plan::new(self.rollout, target, now) };
    }

    /// Adds a replica of any version, such as one that an earlier scheduler has launched.
    pub(super) fn add(&mut self, task: TaskId, replica: Replica) {
        self.replicas.insert(task, replica);
    }

    /// Adds a replica of the target that has just been launched.
    pub(super) fn launched(&mut self, task: TaskId, index: u32, agent: AgentId, now: Instant) {
        let Target { version, has_volumes, .. } = self.target;
        let condition = Condition::Unready;
        self.add(task, Replica { index, version, agent, has_volumes, launched: now, condition });
    }

    pub(super) fn get(&self, task: TaskId) -> Option<&Replica> {
        self.replicas.get(&task)
    }

    pub(super) fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.values()
    }

    /// The replicas that are to stay.
    pub(super) fn current(&self) -> impl Iterator<Item = &Replica> {
        self.replicas().filter(|replica| self.is_current(replica))
    }

    /// Whether a replica is of the target, below the count, and on an agent where it may stay.
    fn is_current(&self, replica: &Replica) -> bool {
        replica.version == self.target.version
            && replica.index < self.rollout.count
            && replica.condition != Condition::Stopping
            && (self.target.has_volumes || !self.drains.has(replica.agent))
    }

    /// Changes a replica's condition. A stopping replica stays so, and a healthy one keeps the time at which it became
    /// healthy.
    pub(super) fn set_condition(&mut self, task: TaskId, condition: Condition) {
        let Some(replica) = self.replicas.get_mut(&task) else { return };
        match (replica.condition, condition) {
            (Condition::Stopping, _) | (Condition::Healthy(_), Condition::Healthy(_)) => {}
            _ => replica.condition = condition,
        }
    }

    /// Notes when the replicas on an agent will be killed. With no deadline, they may stay.
    pub(super) fn set_drain(&mut self, agent: AgentId, deadline: Option<Instant>) {
        self.drains.set(agent, deadline);
    }

    /// Forgets a replica that has ended. `has_crashed` says that it ended through its own fault.
    pub(super) fn remove(&mut self, task: TaskId, has_crashed: bool, now: Instant) {
        let Some(replica) = self.replicas.remove(&task) else { return };
        if has_crashed && replica.version == self.target.version && replica.condition != Condition::Stopping {
            if replica.launched + STABLE_RUN <= now {
                self.backoffs.remove(&replica.index);
            }
            self.back_off(replica.index, now);
        }
        // The end of a drain is told only to those who have tasks there.
        if self.drains.has(replica.agent) && self.replicas().all(|other| other.agent != replica.agent) {
            self.drains.set(replica.agent, None);
        }
    }

    /// Backs off from an index whose replica has crashed, or could not be made.
    pub(super) fn back_off(&mut self, index: u32, now: Instant) {
        self.crashes += 1;
        let (crashes, until) = self.backoffs.entry(index).or_insert((0, now));
        let delay = match *crashes {
            0 => Duration::ZERO,
            earlier => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(earlier - 1)).min(MAX_BACKOFF),
        };
        *crashes = crashes.saturating_add(1);
        *until = now + delay;
    }

    /// Decides what to stop and to start. `lacks_capacity` says that the replicas which were last asked for could start
    /// only if others ended.
    pub(super) fn decide(&mut self, lacks_capacity: bool, now: Instant) -> Actions {
        let slots = self.slots();
        let mut actions = Actions::default();
        let counts = |replica: &&Replica| {
            if self.is_current(replica) { self.has_settled(replica, now) } else { replica.is_healthy() }
        };
        let mut healthy = self.replicas().filter(counts).count() as u32;
        let mut under_way = 0;
        let mut waiting = Vec::new();
        for (&index, slot) in &slots {
            let is_settled = slot.current.is_some_and(|replica| self.has_settled(&replica, now));
            let is_moving = slot.outgoing.iter().any(|(_, replica)| self.drains.has(replica.agent));
            if is_moving && let Some(successor) = slot.current {
                self.drains.note_move(now.saturating_duration_since(successor.launched));
            }
            if is_settled {
                self.vacated.remove(&index);
                // An update waits for the moves, which must not use up its timeout.
                if self.settled.insert(index) || is_moving {
                    self.progressed_at = now;
                }
            }
            let is_surplus = index >= self.rollout.count;
            let mut staying = None;
            for &(task, replica) in &slot.outgoing {
                if is_settled || (is_surplus && (!replica.is_healthy() || healthy > self.rollout.min_healthy))
                {
                    healthy = healthy.saturating_sub(replica.is_healthy().into());
                    actions.stop.push(task);
                } else {
                    staying = Some((task, replica));
                }
            }
            let is_vacated = self.vacated.contains(&index);
            match (slot.current, staying) {
                _ if is_surplus => {}
                (Some(_), _) => under_way += u32::from(!is_settled && (staying.is_some() || is_vacated)),
                (None, Some(outgoing)) => waiting.push(outgoing),
                (None, None) => {
                    under_way += u32::from(is_vacated);
                    let is_volume_in_use = self.target.has_volumes && slot.has_stopping;
                    if !is_volume_in_use {
                        actions.start.push(index);
                    }
                }
            }
        }
        // Capacity that is about to come free is waited for.
        let may_free_capacity =
            lacks_capacity && actions.stop.is_empty() && !slots.values().any(|slot| slot.has_stopping);
        self.replace(waiting, under_way, healthy, may_free_capacity, now, &mut actions);
        actions.start.retain(|index| self.backoffs.get(index).is_none_or(|&(_, until)| until <= now));
        for &task in &actions.stop {
            self.set_condition(task, Condition::Stopping);
        }
        actions
    }

    /// Begins to replace outgoing replicas that have no successor yet.
    fn replace(
        &mut self,
        mut waiting: Vec<(TaskId, Replica)>,
        mut under_way: u32,
        mut healthy: u32,
        may_free_capacity: bool,
        now: Instant,
        actions: &mut Actions,
    ) {
        // After a rollback the policy can be that of a file without volumes.
        let min_with_volumes = self.rollout.min_healthy.min(self.rollout.count.saturating_sub(1));
        waiting.sort_by_key(|(_, replica)| {
            let deadline = self.drains.deadline(replica.agent);
            // Draining replicas go first, unless capacity is lacking: theirs is of no use to a successor.
            let goes_later = if may_free_capacity { deadline.is_some() } else { deadline.is_none() };
            (goes_later, deadline, replica.is_healthy())
        });
        for (task, replica) in waiting {
            let must_stop_first = self.target.has_volumes && replica.has_volumes;
            let is_draining = self.drains.has(replica.agent);
            let is_pinned = must_stop_first && is_draining;
            let may_begin = under_way < self.rollout.parallel
                || self.drains.is_urgent(replica.agent, self.rollout.settle, now);
            if is_pinned || !may_begin {
                continue;
            }
            under_way += 1;
            let min_healthy = if must_stop_first { min_with_volumes } else { self.rollout.min_healthy };
            let needs_its_place = must_stop_first || (may_free_capacity && !is_draining);
            if needs_its_place && (!replica.is_healthy() || healthy > min_healthy) {
                healthy -= u32::from(replica.is_healthy());
                actions.stop.push(task);
                self.vacated.insert(replica.index);
            }
            if !must_stop_first {
                actions.start.push(replica.index);
            }
        }
    }

    /// Sorts the replicas by index. Every index below the count has a slot.
    fn slots(&self) -> BTreeMap<u32, Slot> {
        let mut slots: BTreeMap<_, _> =
            (0..self.rollout.count).map(|index| (index, Slot::default())).collect();
        for (&task, &replica) in &self.replicas {
            let slot = slots.entry(replica.index).or_default();
            if replica.condition == Condition::Stopping {
                slot.has_stopping = true;
            } else if self.is_current(&replica) && slot.current.is_none() {
                slot.current = Some(replica);
            } else {
                slot.outgoing.push((task, replica));
            }
        }
        slots
    }

    /// Whether the plan has stopped a replica whose successor has yet to settle.
    pub(super) fn has_gaps(&self) -> bool {
        !self.vacated.is_empty()
    }

    /// Whether a replica has been healthy for long enough to count on it.
    fn has_settled(&self, replica: &Replica, now: Instant) -> bool {
        matches!(replica.condition, Condition::Healthy(since) if since + self.rollout.settle <= now)
    }

    /// How the target is doing, as of the last decision.
    pub(super) fn trial(&self, now: Instant) -> Trial {
        let is_old = |replica: &Replica| {
            replica.version != self.target.version && replica.condition != Condition::Stopping
        };
        // An old replica whose volume is on a draining agent: neither version could start in its place.
        let is_pinned = |replica: &Replica| {
            is_old(replica)
                && self.target.has_volumes
                && replica.has_volumes
                && self.drains.has(replica.agent)
        };
        let is_unfinished = |replica: &Replica| {
            (self.is_current(replica) && !self.settled.contains(&replica.index))
                || (is_old(replica) && !is_pinned(replica))
        };
        let pinned = self.replicas().filter(|replica| is_pinned(replica)).count();
        let needed =
            (self.target.predecessors.min(self.rollout.count) as usize).saturating_sub(pinned).max(1);
        if self.rollout.count == 0 || (pinned == self.rollout.count as usize) {
            Trial::Open
        } else if self.settled.len() >= needed && !self.replicas().any(is_unfinished) {
            Trial::Passed
        } else if self.crashes > self.rollout.parallel {
            Trial::Crashing
        } else if self.progressed_at + self.rollout.timeout <= now {
            Trial::Overdue
        } else {
            Trial::Open
        }
    }

    /// When something may be decided otherwise, if nothing else happens.
    pub(super) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let settling = self.replicas().filter_map(|replica| match replica.condition {
            Condition::Healthy(since) => Some(since + self.rollout.settle),
            _ => None,
        });
        let backoffs = self.backoffs.values().map(|&(_, until)| until);
        settling
            .chain(backoffs)
            .chain(self.drains.next_review(now))
            .chain([self.progressed_at + self.rollout.timeout])
            .filter(|&at| at > now)
            .min()
    }
}
