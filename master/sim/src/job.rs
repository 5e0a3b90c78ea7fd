//! A simulated framework. It takes all that it is offered, and asks again for what it loses.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use tender_protocol::messages::scheduler::{
    Accept, Call, FrameworkInfo, Instance, Level, Notice, Offer, Subscription,
};
use tender_protocol::{
    AgentId, Demand, DemandId, Filter, Gang, GangTimeout, Process, Reason, Status, TaskId, TaskSpec,
    TaskState, Time, User, Work,
};

use super::FrameworkOutcome;
use super::scenario::FrameworkTable;

const DEMAND: DemandId = DemandId(0);

/// A framework of the scenario, as it runs.
pub(super) struct Job<'a> {
    pub(super) table: &'a FrameworkTable,
    pub(super) user: User,
    pub(super) instance: Option<Instance>,
    pub(super) outcome: FrameworkOutcome,
    is_gang: bool,
    /// The offers for the job's gang so far.
    offers: Vec<Offer>,
    live: BTreeSet<TaskId>,
    launches: u64,
    /// The sum over time of how many tasks were pending, in microseconds, up to `counted_until`.
    waited: u128,
    counted_until: Time,
}

impl<'a> Job<'a> {
    pub(super) fn new(table: &'a FrameworkTable) -> Result<Self> {
        let tasks = table.tasks;
        let outcome = FrameworkOutcome {
            name: table.name.clone(),
            pool: None,
            tasks,
            running: 0,
            pending: 0,
            finished: 0,
            preempted: 0,
            start: table.start.map_or(Duration::ZERO, |span| span.0),
            first_start: None,
            end: None,
            mean_wait: None,
            waiting: None,
            error: None,
        };
        let job = Job {
            table,
            user: table.user()?,
            instance: None,
            outcome,
            is_gang: table.gang,
            offers: Vec::new(),
            live: BTreeSet::new(),
            launches: 0,
            waited: 0,
            counted_until: Time(0),
        };
        let check = if job.is_gang { job.gang(tasks).check() } else { job.demand(tasks).check() };
        check.with_context(|| format!("the framework {}", table.name))?;
        Ok(job)
    }

    pub(super) fn subscription(&self, key: u64) -> Call {
        Call::Subscribe(Subscription::New(FrameworkInfo {
            key,
            is_service: false,
            agent_wait: Duration::ZERO,
            name: self.table.name.clone(),
            pool: self.table.pool.as_ref().map(|pool| pool.0.clone()),
            user: None,
            login: self.user.clone(),
            failover_timeout: Duration::ZERO,
            priority: self.table.priority.as_ref().map(|priority| priority.0).unwrap_or_default(),
            labels: self.table.labels.as_ref().map(|labels| labels.0.clone()).unwrap_or_default(),
            alias: None,
        }))
    }

    pub(super) fn handle(&mut self, notice: Notice, now: Time, calls: &mut Vec<Call>) {
        self.count_wait(now);
        match notice {
            Notice::Subscribed(instance, _) => {
                self.instance = Some(instance);
                self.outcome.pending = self.table.tasks;
                calls.push(self.declaration());
            }
            Notice::Offer(offer) if self.is_gang => self.gather(offer, now, calls),
            Notice::Offer(offer) => {
                let tasks = self.launch(&offer, now).into_iter().map(|(_, task)| task).collect();
                let (offers, levels) = (vec![offer.id], vec![self.level()]);
                let accept =
                    Accept { agent: offer.epoch.agent, offers, tasks, levels, filter: Filter::Brief };
                calls.push(Call::Accept(accept));
            }
            Notice::Status { agent, status } => self.task_ended(agent, &status, calls),
            Notice::GangDissolved(_) => self.is_gang = false,
            Notice::GangFailed(_, failure) => {
                self.outcome.pending = 0;
                self.outcome.error = Some(failure.to_string());
                calls.push(Call::Finish(Default::default()));
            }
            Notice::Rescind(_)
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
        if self.outcome.finished == self.table.tasks && self.outcome.end.is_none() {
            self.outcome.end = Some(now.since(Time(0)));
            calls.push(Call::Finish(Default::default()));
        }
    }

    pub(super) fn conclude(mut self, now: Time) -> FrameworkOutcome {
        self.count_wait(now);
        let mean = self.waited.checked_div(u128::from(self.launches) + u128::from(self.outcome.pending));
        let mean_wait = mean.map(|micros| Duration::from_micros(micros as u64));
        FrameworkOutcome { running: self.running(), mean_wait, ..self.outcome }
    }

    pub(super) fn running(&self) -> u64 {
        self.live.len() as u64
    }

    fn count_wait(&mut self, now: Time) {
        self.waited += u128::from(self.outcome.pending) * now.since(self.counted_until).as_micros();
        self.counted_until = now;
    }

    /// Keeps an offer for the gang, and accepts them all once they hold every member.
    fn gather(&mut self, offer: Offer, now: Time, calls: &mut Vec<Call>) {
        self.offers.push(offer);
        let offered: u64 = self.offers.iter().filter_map(|offer| offer.cut).map(|cut| cut.tasks).sum();
        if offered == self.outcome.pending {
            let offers = std::mem::take(&mut self.offers);
            let members = offers.iter().flat_map(|offer| self.launch(offer, now)).collect();
            let offers = offers.iter().map(|offer| offer.id).collect();
            calls.push(Call::AcceptGang { gang: DEMAND, members, offers });
        }
    }

    fn launch(&mut self, offer: &Offer, now: Time) -> Vec<(AgentId, TaskSpec)> {
        let Some((Instance { framework, incarnation }, cut)) = self.instance.zip(offer.cut) else {
            return Vec::new();
        };
        let numbers = self.launches..self.launches + cut.tasks.min(self.outcome.pending);
        self.outcome.pending -= numbers.end - numbers.start;
        self.outcome.first_start.get_or_insert(now.since(Time(0)));
        self.launches = numbers.end;
        let task = |number| {
            let id = TaskId { framework, incarnation, number };
            self.live.insert(id);
            let work = Work::Command(Process { program: "task".into(), ..Process::default() });
            let resources = self.table.resources.0.clone();
            let spec =
                TaskSpec { id, name: None, resources, work, note: Default::default(), unreserved: None };
            (offer.epoch.agent, spec)
        };
        numbers.map(task).collect()
    }

    fn task_ended(&mut self, agent: AgentId, status: &Status, calls: &mut Vec<Call>) {
        self.live.remove(&status.task);
        calls.push(Call::Acknowledge { task: status.task, agent, sequence: status.sequence });
        self.outcome.preempted += u64::from(status.state == TaskState::Preempted);
        if status.state == TaskState::Finished {
            self.outcome.finished += 1;
        } else if !self.is_gang {
            self.outcome.pending += 1;
            calls.push(Call::SetLevel(self.level()));
        } else if status.state == TaskState::Lost || status.reason == Some(Reason::Drained) {
            calls.extend(self.live.iter().copied().map(Call::Kill));
        }
        if self.is_gang && self.live.is_empty() && self.outcome.finished < self.table.tasks {
            (self.outcome.finished, self.outcome.pending) = (0, self.table.tasks);
            calls.push(self.declaration());
        }
    }

    fn declaration(&self) -> Call {
        let tasks = self.outcome.pending;
        if self.is_gang {
            Call::DeclareGang(self.gang(tasks))
        } else {
            Call::Declare(DEMAND, self.demand(tasks))
        }
    }

    fn level(&self) -> Level {
        Level { demand: DEMAND, tasks: self.outcome.pending }
    }

    fn demand(&self, tasks: u64) -> Demand {
        let constraints = self.table.constraints.iter().map(|constraint| constraint.0.clone()).collect();
        Demand { constraints, ..Demand::new(tasks, self.table.resources.0.clone()) }
    }

    fn gang(&self, members: u64) -> Gang {
        let hard = self.table.gang_timeout.map(|span| GangTimeout::Hard(span.0));
        let soft = self.table.soft_gang_timeout.map(|span| GangTimeout::Soft(span.0));
        Gang { demands: vec![(DEMAND, self.demand(members))], timeout: hard.or(soft) }
    }
}
