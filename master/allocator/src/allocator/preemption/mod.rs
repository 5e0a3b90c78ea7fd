//! Taking capacity back for a pool that has been starved for too long.
//!
//! Each review plans afresh, and keeps to the victims that have had notice. So a task is killed only if it is
//! still needed when its grace period ends. The capacity is held for the starved pool from the start.
//!
//! The order and the shares can disagree, as when tasks of unlike shapes come and go. So that the kills still stop, a
//! pool takes only the tasks that ran when its time was up, until something changes; see `starvation`.

mod devices;
mod entitlement;
mod plan;
mod starvation;
mod victims;

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::{AgentId, FrameworkId, PoolPath, Quantities, Resources, TaskId, Time};

use super::Allocator;
use super::held_capacity::HeldCapacity;
use super::pass::Pass;
use crate::ledger::Offer;
use crate::pace::Pace;
use plan::{Plan, Taken};
use starvation::Timers;
use victims::Holding;

const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// Tasks that end together if one is killed: a command, an executor with the tasks that hold resources in it,
/// or a gang.
#[derive(Clone, Debug)]
pub struct TaskGroup {
    /// The framework that the tasks belong to.
    pub framework: FrameworkId,
    /// When the first of the tasks was launched.
    pub launched: Time,
    /// The processes, with where each is and all that ending it frees.
    pub tasks: Vec<(TaskId, AgentId, Resources)>,
    /// What of the tasks is [exempt](Allocator::exempt) from reservations on the agent that was asked about.
    pub exempt: Quantities,
}

/// Gives the live tasks that have a part on an agent.
type GroupsOn<'a> = &'a dyn Fn(AgentId) -> Vec<TaskGroup>;

/// A step in preempting, for the allocator's owner to carry out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preemption {
    /// This offer has been taken back.
    Rescind(Offer),
    /// Tell the task's framework that it will be killed after this long, for this pool.
    Warn(TaskId, Duration, PoolPath),
    /// Tell the task's framework that it will not be killed after all.
    Spare(TaskId),
    /// Ask the task to end, for this pool.
    Kill(TaskId, PoolPath),
    /// End by force a task that was asked to end and has not.
    Force(TaskId),
}

/// What preemption keeps between reviews.
#[derive(Default)]
pub(super) struct Preemptions {
    /// The capacity that starved pools are waiting for, the oldest first.
    pub(super) claims: Vec<HeldCapacity>,
    victims: BTreeMap<TaskId, Victim>,
    /// Victims whose agent has gone, and whose frameworks have yet to hear that.
    spared: Vec<TaskId>,
    timers: Timers,
    pace: Pace,
    /// The next end of a timeout or a grace period.
    alarm: Option<Time>,
}

/// A task that has had notice.
struct Victim {
    agent: AgentId,
    resources: Resources,
    /// Where the task is to start again, if it is only being moved.
    moves_to: Option<AgentId>,
    stage: Stage,
}

/// How far the preemption of a victim has come, and when the next step is due.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Warned { until: Time },
    Killed { until: Time },
    Forced,
}

impl Victim {
    fn is_dying(&self) -> bool {
        !matches!(self.stage, Stage::Warned { .. })
    }

    fn deadline(&self) -> Option<Time> {
        match self.stage {
            Stage::Warned { until } | Stage::Killed { until } => Some(until),
            Stage::Forced => None,
        }
    }
}

impl Preemptions {
    pub(super) fn forget_task(&mut self, task: TaskId) {
        self.victims.remove(&task);
    }

    pub(super) fn forget_agent(&mut self, agent: AgentId) {
        let there = self.victims.extract_if(.., |_, victim| victim.agent == agent);
        self.spared.extend(there.filter(|(_, victim)| !victim.is_dying()).map(|(task, _)| task));
    }

    pub(super) fn has_no_victims(&self, pool: &PoolPath, now: Time) -> bool {
        self.timers.has_no_victims(pool, now)
    }

    /// How long it is until a starved pool may preempt; nothing if it is not starved, or may already.
    pub(super) fn due_in(&self, pool: &PoolPath, now: Time) -> Option<Duration> {
        self.timers.due_in(pool, now)
    }

    /// Notes a change of the frameworks, the shapes that they want, the agents or the policy.
    pub(super) fn note_change(&mut self) {
        self.timers.note_change();
    }
}

impl Allocator {
    /// Preempts for the pools that are due.
    pub(crate) fn preempt(&mut self, groups_on: GroupsOn<'_>, now: Time) -> Vec<Preemption> {
        let mut steps: Vec<_> = self.preemptions.spared.drain(..).map(Preemption::Spare).collect();
        if self.resumes.is_some() || self.preemption_deadline().is_none_or(|due| due > now) {
            return steps;
        }
        let claims = std::mem::take(&mut self.preemptions.claims);
        let mut timers = std::mem::take(&mut self.preemptions.timers);
        let shares = self.shares(now);
        let starved = timers.update(self, &shares, now);
        if !(starved.is_empty() && claims.is_empty()) {
            for mut claim in claims {
                self.loosen(&mut claim);
            }
            self.loosen_holds();
            self.resumes = Some(Time(0));
        }

        let mut plan = Plan::new(self, groups_on, shares, now);
        for pool in &starved {
            let was_spent = plan.is_spent();
            let is_claiming = plan.claim_for(pool);
            timers.note_outcome(pool, is_claiming, plan.is_spent() && !was_spent);
        }
        let (claims, taken, next_victim) = plan.finish();
        steps.extend(self.carry_out(taken, now));
        for mut claim in claims {
            self.activate(&mut claim);
            self.grown.extend(claim.agents());
            self.preemptions.claims.push(claim);
        }

        let deadlines = self.preemptions.victims.values().filter_map(Victim::deadline);
        let retry = timers.has_reordered(&starved).then_some(now + REVIEW_INTERVAL);
        self.preemptions.alarm =
            deadlines.chain(timers.next_deadline(now)).chain(retry).chain(next_victim).min();
        self.preemptions.timers = timers;
        self.preemptions.pace.rest(self.changes, now, REVIEW_INTERVAL, self.tree.len());
        steps
    }

    pub(super) fn preemption_deadline(&self) -> Option<Time> {
        let Preemptions { claims, victims, timers, pace, alarm, .. } = &self.preemptions;
        let may_starve = self.tree.has_timeouts() && !self.unsatisfied.is_empty();
        let is_busy = may_starve || !(claims.is_empty() && victims.is_empty() && timers.is_empty());
        let deadline = pace.deadline(self.changes).into_iter().chain(*alarm).min();
        deadline.filter(|_| is_busy && !self.is_recovering)
    }

    /// Moves each victim that the plan still needs on to its next stage, and spares the others.
    fn carry_out(&mut self, taken: Vec<Taken>, now: Time) -> Vec<Preemption> {
        let mut steps = Vec::new();
        let grace = self.policy.preempt_grace;
        let mut warned: BTreeMap<_, _> =
            self.preemptions.victims.extract_if(.., |_, victim| !victim.is_dying()).collect();
        for (&task, victim) in &mut self.preemptions.victims {
            if victim.deadline().is_some_and(|until| until <= now) {
                victim.stage = Stage::Forced;
                steps.push(Preemption::Force(task));
            }
        }
        for Taken { holding, pool, moves_to } in taken {
            let tasks = match holding {
                Holding::Offer(offer) => {
                    if let Some(offer) = self.close_with_gang(offer) {
                        steps.push(Preemption::Rescind(offer));
                    }
                    continue;
                }
                Holding::Tasks(group) => group.tasks,
            };
            for (task, agent, resources) in tasks {
                let until = warned.remove(&task).and_then(|victim| victim.deadline()).unwrap_or_else(|| {
                    steps.push(Preemption::Warn(task, grace, pool.clone()));
                    now + grace
                });
                let stage = if until <= now {
                    steps.push(Preemption::Kill(task, pool.clone()));
                    // With no notice at all, a task still gets a moment to handle its signal.
                    Stage::Killed { until: now + grace.max(Duration::from_secs(1)) }
                } else {
                    Stage::Warned { until }
                };
                self.preemptions.victims.insert(task, Victim { agent, resources, moves_to, stage });
            }
        }
        steps.extend(warned.into_keys().map(Preemption::Spare));
        steps
    }

    /// Gives the claims first pick of new capacity, and offers those that are complete.
    pub(super) fn fill_claims(&mut self, pass: &mut Pass) {
        let mut index = 0;
        while index < self.preemptions.claims.len() {
            let mut places = std::mem::take(&mut self.preemptions.claims[index].places);
            for place in places.iter_mut().filter(|place| !place.is_complete()) {
                if self.grown.contains(&place.agent) {
                    self.gather(self.preemptions.claims[index].framework, place);
                }
            }
            let claim = &mut self.preemptions.claims[index];
            claim.places = places;
            let (id, total) = (claim.framework, claim.total());
            let held = |pool, kind: &_| Some(self.tree.held(pool).get(kind));
            let node = self.frameworks[&id].node;
            if !claim.is_complete()
                || self.tree.maximum_in_the_way(node, &total, held).is_some()
                || self.tree.user_limit_in_the_way(node, &total).is_some()
            {
                index += 1;
                continue;
            }
            let mut claim = self.preemptions.claims.remove(index);
            self.loosen(&mut claim);
            if self.offer_places(id, &claim.places, pass) {
                self.note_favoured(id);
            }
            // Meeting a demand drops its other claims, wherever they are in the list.
            index = 0;
        }
    }
}
