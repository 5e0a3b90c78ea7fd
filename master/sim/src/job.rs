//! A simulated framework. It asks for tasks when its plan says, takes all that it is offered, and asks again for what
//! it loses, but not for what has run past its time limit.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::messages::scheduler::{
    Accept, Call, FrameworkInfo, Instance, Notice, Offer, Subscription,
};
use tender_protocol::{AgentId, DemandId, Filter, Reason, Status, TaskId, TaskSpec, TaskState, Time};

use super::demands::{Demands, Pending, Task};
use super::plan::{JobPlan, Role};
use super::{FrameworkOutcome, Waits};

/// A framework of the plan, as it runs.
pub(super) struct Job {
    plan: JobPlan,
    pub(super) instance: Option<Instance>,
    pub(super) outcome: FrameworkOutcome,
    has_ended: bool,
    /// How many of the plan's batches have been asked for.
    asked: usize,
    demands: Demands,
    /// The offers so far for the gang that is being served.
    offers: Vec<Offer>,
    /// The running tasks, each with its gang.
    live: BTreeMap<TaskId, (Task, Option<DemandId>)>,
    gangs: BTreeMap<DemandId, RunningGang>,
    next_number: u64,
    launches: u64,
    /// The sum over time of how many tasks were pending, in microseconds, up to `counted_until`.
    waited: u128,
    counted_until: Time,
}

/// A gang that has been launched. It starts over if a member is lost, unless another has run past its time limit.
#[derive(Default)]
struct RunningGang {
    members: usize,
    ended: Vec<Task>,
    finished: usize,
    has_failed: bool,
}

impl Job {
    pub(super) fn new(plan: JobPlan) -> Self {
        let outcome = FrameworkOutcome {
            name: plan.name.clone(),
            pool: None,
            tasks: plan.tasks(),
            running: 0,
            pending: 0,
            finished: 0,
            failed: 0,
            preempted: 0,
            start: plan.start.since(Time(0)),
            first_start: None,
            end: None,
            mean_wait: None,
            waiting: None,
            error: None,
        };
        Job {
            plan,
            instance: None,
            outcome,
            has_ended: false,
            asked: 0,
            demands: Demands::default(),
            offers: Vec::new(),
            live: BTreeMap::new(),
            gangs: BTreeMap::new(),
            next_number: 0,
            launches: 0,
            waited: 0,
            counted_until: Time(0),
        }
    }

    pub(super) fn subscription(&self, key: u64) -> Call {
        Call::Subscribe(Subscription::New(FrameworkInfo {
            key,
            is_service: false,
            agent_wait: Duration::ZERO,
            name: self.plan.name.clone(),
            pool: self.plan.pool.clone(),
            user: None,
            login: self.plan.user.clone(),
            failover_timeout: Duration::ZERO,
            priority: self.plan.priority,
            labels: self.plan.labels.clone(),
            alias: None,
        }))
    }

    /// When the job next wants more tasks.
    pub(super) fn next_ask(&self) -> Option<Time> {
        self.plan.batches.get(self.asked).map(|batch| batch.wanted)
    }

    /// Asks for the tasks that are wanted by now.
    pub(super) fn ask(&mut self, now: Time) -> Vec<Call> {
        self.count_wait(now);
        while self.next_ask().is_some_and(|wanted| wanted <= now) {
            let (batches, first) = (&self.plan.batches, self.asked);
            self.asked += 1 + batches[first + 1..].iter().take_while(|it| it.role == Role::GangRest).count();
            let pending =
                (first..self.asked).map(|batch| Pending::New { batch, count: batches[batch].count });
            let is_gang = batches[first].role == Role::GangHead;
            self.enqueue(pending.collect(), is_gang);
        }
        let mut calls = Vec::new();
        self.go_on(now, &mut calls);
        calls
    }

    /// Answers a notice. `waits` are those of the job's pool.
    pub(super) fn handle(&mut self, notice: Notice, now: Time, waits: &mut Waits) -> Vec<Call> {
        if self.has_ended {
            return Vec::new();
        }
        self.count_wait(now);
        let mut calls = Vec::new();
        match notice {
            Notice::Offer(offer) => self.take_offer(offer, now, &mut calls),
            Notice::Status { agent, status } => {
                calls.push(Call::Acknowledge { task: status.task, agent, sequence: status.sequence });
                match &status.reason {
                    // Every other launch would be rejected too.
                    Some(Reason::Invalid(why)) => self.give_up(why.clone(), &mut calls),
                    _ => self.task_ended(&status, now, waits, &mut calls),
                }
            }
            Notice::GangDissolved(gang) => self.demands.dissolve(gang),
            Notice::GangFailed(_, failure) => self.give_up(failure.to_string(), &mut calls),
            Notice::Subscribed(..)
            | Notice::Rescind(_)
            | Notice::Message { .. }
            | Notice::OverShare(_)
            | Notice::Preempting { .. }
            | Notice::Spared(_)
            | Notice::Drain(..)
            | Notice::Checkpointed(_)
            | Notice::Inherited { .. }
            | Notice::Found(_)
            | Notice::Recovered
            | Notice::VersionRaised(_)
            | Notice::AgentLost(_) => {}
        }
        self.go_on(now, &mut calls);
        calls
    }

    /// Notes that a task has reached its agent, and says how long its work takes, if not for ever.
    pub(super) fn start(&mut self, id: TaskId, now: Time) -> Option<Duration> {
        let &(task, _) = self.live.get(&id)?;
        if self.is_counted(task.batch) {
            self.outcome.first_start.get_or_insert(now.since(Time(0)));
        }
        task.length
    }

    pub(super) fn conclude(mut self, now: Time) -> FrameworkOutcome {
        self.count_wait(now);
        let mean = self.waited.checked_div(u128::from(self.launches) + u128::from(self.outcome.pending));
        let mean_wait = mean.map(|micros| Duration::from_micros(micros as u64));
        FrameworkOutcome { mean_wait, ..self.outcome }
    }

    fn count_wait(&mut self, now: Time) {
        self.waited += u128::from(self.outcome.pending) * now.since(self.counted_until).as_micros();
        self.counted_until = now;
    }

    /// Whether the tasks of this batch are in the counts and the waits.
    fn is_counted(&self, batch: usize) -> bool {
        self.plan.batches[batch].role != Role::Driver
    }

    /// Declares what is new, and ends the job if it has nothing left to do.
    fn go_on(&mut self, now: Time, calls: &mut Vec<Call>) {
        self.demands.declare(&self.plan, calls);
        if !self.has_ended && self.live.is_empty() && self.next_ask().is_none() && self.demands.is_empty() {
            self.outcome.end = Some(now.since(Time(0)));
            self.finish(calls);
        }
    }

    fn give_up(&mut self, error: String, calls: &mut Vec<Call>) {
        self.outcome.error = Some(error);
        self.finish(calls);
    }

    /// Ends the framework, and frees what it no longer needs, since a replay has many.
    fn finish(&mut self, calls: &mut Vec<Call>) {
        self.has_ended = true;
        (self.outcome.pending, self.outcome.running) = (0, 0);
        (self.plan.batches, self.offers, self.live, self.gangs, self.demands) = Default::default();
        calls.push(Call::Finish(Default::default()));
    }

    fn enqueue(&mut self, pending: Vec<Pending>, is_gang: bool) {
        for (batch, count) in pending.iter().map(Pending::tasks) {
            if self.is_counted(batch) {
                self.outcome.pending += count;
            }
        }
        if is_gang {
            return self.demands.add_gang(pending, &self.plan);
        }
        for tasks in pending {
            self.demands.add(tasks, &self.plan);
        }
    }

    fn take_offer(&mut self, offer: Offer, now: Time, calls: &mut Vec<Call>) {
        let Some(demand) = offer.cut.map(|cut| cut.demand) else { return };
        if let Some(gang) = self.demands.gang_of(demand) {
            return self.gather(gang, offer, now, calls);
        }
        let tasks = self.launch(&offer, None, now).into_iter().map(|(_, task)| task).collect();
        let (offers, levels) = (vec![offer.id], vec![self.demands.level(demand)]);
        calls.push(Call::Accept(Accept {
            agent: offer.epoch.agent,
            offers,
            tasks,
            levels,
            filter: Filter::Brief,
        }));
        self.demands.withdraw_if_met(demand, calls);
    }

    /// Keeps an offer for a gang, and accepts them all once they hold every member.
    fn gather(&mut self, gang: DemandId, offer: Offer, now: Time, calls: &mut Vec<Call>) {
        self.offers.push(offer);
        let offered: u64 = self.offers.iter().filter_map(|offer| offer.cut).map(|cut| cut.tasks).sum();
        if offered == self.demands.members_of(gang) {
            let offers = std::mem::take(&mut self.offers);
            let members: Vec<_> =
                offers.iter().flat_map(|offer| self.launch(offer, Some(gang), now)).collect();
            self.demands.remove_gang(gang);
            self.gangs.insert(gang, RunningGang { members: members.len(), ..RunningGang::default() });
            let offers = offers.iter().map(|offer| offer.id).collect();
            calls.push(Call::AcceptGang { gang, members, offers });
        }
    }

    fn launch(&mut self, offer: &Offer, gang: Option<DemandId>, now: Time) -> Vec<(AgentId, TaskSpec)> {
        let Some((Instance { framework, incarnation }, cut)) = self.instance.zip(offer.cut) else {
            return Vec::new();
        };
        let mut launched = Vec::new();
        for task in self.demands.take(cut, &self.plan) {
            if self.is_counted(task.batch) {
                self.outcome.pending -= 1;
                self.outcome.running += 1;
                self.launches += 1;
            }
            let id = TaskId { framework, incarnation, number: self.next_number };
            self.next_number += 1;
            let waited = task.waited + now.since(task.since);
            self.live.insert(id, (Task { since: now, waited, ..task }, gang));
            let work = self.plan.work();
            let resources = self.plan.shapes[self.plan.batches[task.batch].shape as usize].clone();
            let spec =
                TaskSpec { id, name: None, resources, work, note: Default::default(), unreserved: None };
            launched.push((offer.epoch.agent, spec));
        }
        launched
    }

    fn task_ended(&mut self, status: &Status, now: Time, waits: &mut Waits, calls: &mut Vec<Call>) {
        let Some((mut task, gang)) = self.live.remove(&status.task) else { return };
        let is_counted = self.is_counted(task.batch);
        let (has_finished, has_failed) =
            (status.state == TaskState::Finished, status.state == TaskState::Failed);
        if is_counted {
            let preempted = u64::from(status.state == TaskState::Preempted);
            self.outcome.running -= 1;
            self.outcome.finished += u64::from(has_finished);
            self.outcome.failed += u64::from(has_failed);
            self.outcome.preempted += preempted;
            waits.preempted += preempted;
        }
        if self.plan.batches[task.batch].is_resumable {
            task.length = task.length.map(|length| length.saturating_sub(now.since(task.since)));
        }
        if let Some(gang) = gang {
            if status.state == TaskState::Lost || status.reason == Some(Reason::Drained) {
                let others = self.live.iter().filter(|(_, (_, its_gang))| *its_gang == Some(gang));
                calls.extend(others.map(|(&id, _)| Call::Kill(id)));
            }
            self.member_ended(gang, task, status.state, now, waits);
        } else if !(has_finished || has_failed) {
            self.enqueue(vec![retry(task, now)], false);
        } else if is_counted {
            waits.add(task.waited);
        }
    }

    fn member_ended(&mut self, id: DemandId, member: Task, state: TaskState, now: Time, waits: &mut Waits) {
        let Some(mut gang) = self.gangs.remove(&id) else { return };
        gang.ended.push(member);
        gang.finished += usize::from(state == TaskState::Finished);
        gang.has_failed |= state == TaskState::Failed;
        if gang.ended.len() < gang.members {
            self.gangs.insert(id, gang);
        } else if gang.finished < gang.members && !gang.has_failed {
            self.outcome.finished -= gang.finished as u64;
            self.enqueue(gang.ended.into_iter().map(|task| retry(task, now)).collect(), true);
        } else {
            for task in gang.ended {
                waits.add(task.waited);
            }
        }
    }
}

fn retry(task: Task, now: Time) -> Pending {
    Pending::Retry(Box::new(Task { since: now, ..task }))
}
