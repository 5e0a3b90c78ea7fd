//! The loop that drives the core: it stands in for the network, the store, the agents and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tender_core::state::{Command, Registry, Token};
use tender_core::{Core, Effect, Event, NewWorker, ProviderCall, Provisioning, SessionId, Timeouts};
use tender_policy::Policy;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::request::{Override, Rights};
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{
    Digest, FrameworkId, Name, Offering, PoolPath, Reason, Refusal, Status, TaskId, TaskState, Term, Time,
    Version,
};

use super::job::Job;
use super::machine::{Machine, RunningTask};
use super::meter::Meter;
use super::plan::{AgentPlan, End, Plan, Scaling, WORKER_PREFIX};
use super::workers::{Worker, Workers};
use super::{AgentOutcome, Outcome, Waits};

#[cfg(test)]
mod probes;

/// The core's timeouts. That of agents is zero, so that one that stops is lost at once.
const TIMEOUTS: Timeouts = Timeouts { agent: Duration::ZERO, offer: Duration::from_secs(10) };

/// What can happen at an instant. Events of one instant happen in this order, and all before any offer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EventKind {
    TaskEnds(usize, TaskId),
    AgentStops(usize),
    AgentStarts(usize),
    JobStarts(usize),
    JobAsks(usize),
}

/// The core and all that surrounds it. Sessions are numbered like the jobs, and then like the machines.
pub(super) struct World {
    core: Core,
    now: Time,
    end: End,
    agenda: BTreeSet<(Time, EventKind)>,
    /// The fixed agents, and then the workers.
    machines: Vec<Machine>,
    fixed_machines: usize,
    workers: Option<Workers>,
    jobs: Vec<Job>,
    job_with: BTreeMap<FrameworkId, usize>,
    /// The jobs that have neither ended nor been turned away.
    open_jobs: BTreeSet<usize>,
    waits: BTreeMap<PoolPath, Waits>,
    meter: Meter,
    /// When the core was last told of something. The meter has been read up to then.
    last_event: Time,
    /// When a task last ran to its end, or to its time limit.
    last_finish: Time,
}

/// The token of the job with this index, or with none that of the agents.
fn token_of(session: Option<usize>) -> Digest {
    Digest::of(format!("{session:?}").as_bytes())
}

/// Says that tasks have failed, if any has, since their frameworks end early and would seem to have fared well.
fn warning_of_failures(jobs: &[Job]) -> Option<String> {
    let first = &jobs.iter().find(|job| job.outcome.failed > 0)?.outcome.name;
    let failed: u64 = jobs.iter().map(|job| job.outcome.failed).sum();
    Some(format!("tasks that ran past their time limit, and failed: {failed}; see the framework {first}"))
}

impl World {
    pub(super) fn new(plan: Plan, policy: Policy) -> Result<Self> {
        let mut registry = Registry::of_new_cluster();
        let mut agenda = BTreeSet::new();
        let mut issue =
            |digest, rights| registry.apply(Command::CreateToken(Token { digest, rights, created: Time(0) }));
        issue(token_of(None), Rights::Agent)?;
        for (index, job) in plan.jobs.iter().enumerate() {
            issue(
                token_of(Some(index)),
                Rights::User { name: job.user.clone(), groups: job.groups.clone() },
            )?;
            agenda.insert((job.start, EventKind::JobStarts(index)));
        }
        let mut machines = Vec::new();
        for (index, AgentPlan { machine, start, stop }) in plan.agents.into_iter().enumerate() {
            machines.push(machine);
            agenda.insert((start, EventKind::AgentStarts(index)));
            if let Some(stop) = stop {
                agenda.insert((stop, EventKind::AgentStops(index)));
            }
        }
        for (pool, order) in plan.orders {
            registry.apply(Command::Override(Override::Order(pool, Some(order))))?;
        }
        let autoscale = plan.scaling.as_ref().map(|scaling| scaling.policy.clone());
        registry.apply(Command::SetAutoscale(autoscale, WORKER_PREFIX.into()))?;
        let policy = policy.without_own_pools();
        let mut core = Core::new(registry, policy, TIMEOUTS, tender_core::Keys::for_simulation(), Time(0));
        core.configure_for_simulation();
        let mut world = World {
            core,
            now: Time(0),
            end: plan.end,
            agenda,
            fixed_machines: machines.len(),
            machines,
            workers: None,
            open_jobs: (0..plan.jobs.len()).collect(),
            jobs: plan.jobs.into_iter().map(Job::new).collect(),
            job_with: BTreeMap::new(),
            waits: BTreeMap::new(),
            meter: Meter::default(),
            last_event: Time(0),
            last_finish: Time(0),
        };
        if let Some(scaling) = plan.scaling {
            world.start_provider(scaling);
        }
        Ok(world)
    }

    fn start_provider(&mut self, Scaling { resources, detected, boot, .. }: Scaling) {
        self.core.set_provisioning(Provisioning {
            dry_run_reason: None,
            resources,
            detected: detected.clone(),
            most_calls: usize::MAX,
            ..Provisioning::default()
        });
        // The minimum takes no time to boot.
        self.workers = Some(Workers::new(detected));
        self.settle();
        if let Some(workers) = &mut self.workers {
            workers.boot = boot;
        }
    }

    pub(super) fn run(mut self) -> Outcome {
        while self.step() {}
        self.now = match self.end {
            End::At(end) => end,
            End::AtRest => self.last_event,
            End::WhenDone { earliest, .. } => earliest.max(self.last_event),
        };
        self.conclude()
    }

    /// The last instant that is to be played out, as things stand.
    fn horizon(&self) -> Time {
        let horizon = match self.end {
            End::At(end) => end,
            End::AtRest => Time(u64::MAX),
            End::WhenDone { earliest, .. } if self.open_jobs.is_empty() => earliest,
            End::WhenDone { earliest, patience } => earliest.max(self.last_finish) + patience,
        };
        // A timeout that is too long to add up is never.
        horizon.min(Time(u64::MAX - 1))
    }

    /// Plays out the next instant, and says whether there was one.
    pub(super) fn step(&mut self) -> bool {
        let next = self.agenda.first().map(|&(at, _)| at).into_iter().chain(self.core.next_deadline()).min();
        let Some(next) = next.filter(|&next| next <= self.horizon()) else { return false };
        self.now = self.now.max(next);
        while let Some(&(_, kind)) = self.agenda.first().filter(|&&(at, _)| at <= self.now) {
            self.agenda.pop_first();
            self.play(kind);
        }
        // A job that has ended gives up its place before anyone is offered its room.
        self.deliver();
        self.settle();
        true
    }

    /// Advances the core until it has nothing more to do at this instant.
    fn settle(&mut self) {
        loop {
            self.core.advance(self.now);
            if !self.deliver() && self.core.next_deadline().is_none_or(|next| next > self.now) {
                return;
            }
        }
    }

    fn session_of(&self, machine: usize) -> SessionId {
        SessionId((self.jobs.len() + machine) as u64)
    }

    fn play(&mut self, kind: EventKind) {
        match kind {
            EventKind::TaskEnds(machine, task) => {
                self.last_finish = self.now;
                match self.machines[machine].tasks[&task].fails_after {
                    Some(limit) => {
                        self.end_task(machine, task, TaskState::Failed, Some(Reason::TimeLimit(limit)));
                    }
                    None => self.end_task(machine, task, TaskState::Finished, None),
                }
            }
            EventKind::AgentStarts(index) => {
                let (session, registration) = (self.session_of(index), self.machines[index].registration());
                self.connect(session, token_of(None), PeerKind::Agent);
                self.meter.total += registration.info.total.quantities();
                self.tell(Event::FromAgent(session, ToMaster::Register(Box::new(registration))));
            }
            EventKind::AgentStops(index) => {
                // As if it had been silent for its whole timeout, so that its tasks are lost at once.
                let session = self.session_of(index);
                self.tell(Event::Disconnected { session, silent_for: TIMEOUTS.agent });
                self.meter.total -= self.machines[index].info.total.quantities();
                for task in Vec::from_iter(self.machines[index].tasks.keys().copied()) {
                    self.forget_task(index, task);
                }
            }
            EventKind::JobStarts(index) => {
                let session = SessionId(index as u64);
                self.connect(session, token_of(Some(index)), PeerKind::Scheduler);
                self.tell(Event::Call(session, self.jobs[index].subscription(index as u64)));
            }
            EventKind::JobAsks(index) => {
                for call in self.jobs[index].ask(self.now) {
                    self.tell(Event::Call(SessionId(index as u64), call));
                }
                if let Some(next) = self.jobs[index].next_ask() {
                    self.agenda.insert((next, EventKind::JobAsks(index)));
                }
            }
        }
    }

    fn connect(&mut self, session: SessionId, token: Digest, kind: PeerKind) {
        self.tell(Event::Connected { version: Version::NEWEST, session, token, kind, term: Term(0) });
    }

    /// Carries out effects until there are no more, and says whether there were any.
    fn deliver(&mut self) -> bool {
        let mut any = false;
        loop {
            let effects: Vec<_> = self.core.take_effects().collect();
            if effects.is_empty() {
                return any;
            }
            any = true;
            for effect in effects {
                self.carry_out(effect);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Store(command, waiter) => self.tell(Event::Stored(command, waiter)),
            Effect::ToAgent(session, ToAgent::Launch { task, .. }) => {
                let machine = session.0 as usize - self.jobs.len();
                let length = self.jobs[self.job_with[&task.id.framework]].start(task.id, self.now);
                let running = RunningTask::start(&task, length, self.now);
                if let Some(end) = running.end {
                    self.agenda.insert((end, EventKind::TaskEnds(machine, task.id)));
                }
                self.machines[machine].tasks.insert(task.id, running);
                self.meter.used += task.resources.quantities();
            }
            Effect::ToAgent(session, ToAgent::Kill(task, _)) => {
                self.end_task(session.0 as usize - self.jobs.len(), task, TaskState::Killed, None);
            }
            Effect::Notice(session, notice) => self.notify(session.0 as usize, notice),
            Effect::Close(session, refusal) => {
                let index = session.0 as usize;
                self.open_jobs.remove(&index);
                if let Some(job) = self.jobs.get_mut(index)
                    && !matches!(refusal, Refusal::FrameworkEnded(_))
                {
                    job.outcome.error = Some(refusal.to_string());
                }
            }
            Effect::Provide(call) => {
                let names = self.provide(&call);
                // The provider's rounds are nothing that happens.
                self.core.handle(Event::Provided(call, Ok(names.unwrap_or_default())), self.now);
            }
            Effect::ToAgent(..) | Effect::Welcome(..) | Effect::Answer(..) | Effect::Archive(_) => {}
        }
    }

    fn notify(&mut self, index: usize, notice: Notice) {
        let job = &mut self.jobs[index];
        if let Notice::Subscribed(instance, _) = notice {
            self.job_with.insert(instance.framework, index);
            job.instance = Some(instance);
            job.outcome.pool = self.core.pool_of(instance.framework);
            return self.play(EventKind::JobAsks(index));
        }
        let Some(pool) = job.outcome.pool.clone() else { return };
        for call in job.handle(notice, self.now, self.waits.entry(pool).or_default()) {
            self.tell(Event::Call(SessionId(index as u64), call));
        }
    }

    /// Carries out a call to the provider. Only a listing has an answer.
    fn provide(&mut self, call: &ProviderCall) -> Option<Vec<Name>> {
        let workers = self.workers.as_mut()?;
        match call {
            ProviderCall::List => return Some(workers.names()),
            ProviderCall::Start(NewWorker { name, group, declaration }) => {
                let machine = self.machines.len();
                let joins = self.now + workers.boot;
                workers.start(name.clone(), Worker { machine, group: *group, ordered: self.now, joins });
                let offering = Offering::new(workers.detected.clone(), &declaration.resources).ok()?;
                self.machines.push(Machine::new(name.clone(), offering, declaration.attributes.clone()));
                if joins == self.now {
                    self.play(EventKind::AgentStarts(machine));
                } else {
                    self.agenda.insert((joins, EventKind::AgentStarts(machine)));
                }
            }
            ProviderCall::Stop(name) => {
                let Worker { machine, joins, .. } = workers.stop(name, self.now)?;
                if !self.agenda.remove(&(joins, EventKind::AgentStarts(machine))) {
                    self.play(EventKind::AgentStops(machine));
                }
            }
        }
        None
    }

    fn end_task(&mut self, machine: usize, task: TaskId, state: TaskState, reason: Option<Reason>) {
        self.read_meter();
        if self.forget_task(machine, task) {
            let status = Status {
                task,
                sequence: 1,
                state,
                reason,
                at: self.now,
                data: Default::default(),
                cost: Default::default(),
            };
            self.tell(Event::FromAgent(self.session_of(machine), ToMaster::Status(status)));
        }
    }

    /// Takes a task off its machine, and says whether it was running.
    fn forget_task(&mut self, machine: usize, task: TaskId) -> bool {
        let Some(RunningTask { held, end, .. }) = self.machines[machine].tasks.remove(&task) else {
            return false;
        };
        if let Some(end) = end {
            self.agenda.remove(&(end, EventKind::TaskEnds(machine, task)));
        }
        self.meter.used -= &held;
        true
    }

    fn tell(&mut self, event: Event) {
        self.read_meter();
        self.core.handle(event, self.now);
    }

    fn read_meter(&mut self) {
        self.meter.run_for(self.now.since(std::mem::replace(&mut self.last_event, self.now)));
    }

    fn conclude(mut self) -> Outcome {
        self.read_meter();
        let mut warnings = self.core.policy_warnings();
        warnings.extend(warning_of_failures(&self.jobs));
        let framework = |mut job: Job| {
            job.outcome.waiting = job.instance.and_then(|instance| self.core.why(instance.framework));
            job.conclude(self.now)
        };
        let agent = |(index, Machine { info, tasks }): (usize, Machine)| {
            let is_listed = index < self.fixed_machines || self.workers.as_ref()?.is_up(&info.name, self.now);
            is_listed.then_some(AgentOutcome { name: info.name, running: tasks.len() as u64 })
        };
        Outcome {
            end: self.now.since(Time(0)),
            frameworks: self.jobs.into_iter().map(framework).collect(),
            agents: self.machines.into_iter().enumerate().filter_map(agent).collect(),
            workers: self
                .workers
                .map(|workers| workers.conclude(self.core.autoscale_view().decisions, self.now)),
            utilisation: self.meter.utilisation(),
            waits: self.waits,
            warnings,
        }
    }
}
