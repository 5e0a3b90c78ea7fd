//! The loop that drives the core: it stands in for the network, the store, the agents and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tender_core::state::{Command, Registry, Token};
use tender_core::{Core, Effect, Event, NewWorker, ProviderCall, Provisioning, SessionId, Timeouts};
use tender_policy::Policy;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{
    Digest, FrameworkId, Kind, Name, Quantities, Refusal, Resources, Status, TaskId, TaskState, Term, Time,
    Version,
};

use super::job::Job;
use super::machine::Machine;
use super::scenario::{Scenario, Span, WORKER_PREFIX};
use super::workers::{Worker, Workers};
use super::{AgentOutcome, Outcome};

/// The core's timeouts. That of agents is zero, so that one that stops is lost at once.
const TIMEOUTS: Timeouts = Timeouts { agent: Duration::ZERO, offer: Duration::from_secs(10) };

/// What can happen at an instant. Events of one instant happen in this order, and all before any offer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EventKind {
    TaskEnds(usize, TaskId),
    AgentStops(usize),
    AgentStarts(usize),
    JobStarts(usize),
}

/// The core and all that surrounds it. Sessions are numbered like the jobs, and then like the machines.
pub(super) struct World<'a> {
    core: Core,
    now: Time,
    until: Option<Time>,
    agenda: BTreeSet<(Time, EventKind)>,
    /// The scenario's agents, and then the workers.
    machines: Vec<Machine>,
    fixed_machines: usize,
    workers: Option<Workers>,
    jobs: Vec<Job<'a>>,
    job_with: BTreeMap<FrameworkId, usize>,
    total: Meter,
    used: Meter,
    /// When the core was last told of something. The meters have been read up to then.
    last_event: Time,
}

/// A quantity, and its sum over time in unit-seconds.
#[derive(Default)]
struct Meter {
    level: Quantities,
    sums: BTreeMap<Kind, f64>,
}

impl Meter {
    fn run_for(&mut self, seconds: f64) {
        for (kind, amount) in self.level.iter() {
            *self.sums.entry(kind).or_default() += amount.as_f64() * seconds;
        }
    }
}

/// The token of the job with this index, or with none that of the agents.
fn token_of(session: Option<usize>) -> Digest {
    Digest::of(format!("{session:?}").as_bytes())
}

impl<'a> World<'a> {
    /// Sets a scenario up. `autoscale` is the text of its autoscaling policy.
    pub(super) fn new(scenario: &'a Scenario, policy: Policy, autoscale: Option<String>) -> Result<Self> {
        let jobs = scenario.frameworks.iter().map(Job::new).collect::<Result<Vec<_>>>()?;

        let mut registry = Registry::default();
        let mut agenda = BTreeSet::new();
        let mut issue =
            |digest, rights| registry.apply(Command::CreateToken(Token { digest, rights, created: Time(0) }));
        issue(token_of(None), Rights::Agent)?;
        for (index, job) in jobs.iter().enumerate() {
            let groups = job.table.groups.iter().map(|group| group.0.clone()).collect();
            issue(token_of(Some(index)), Rights::User { name: job.user.clone(), groups })?;
            agenda.insert((Time(0) + job.outcome.start, EventKind::JobStarts(index)));
        }
        let mut machines = Vec::new();
        for (index, (name, table)) in scenario.agents()?.into_iter().enumerate() {
            let attributes = table.attributes.clone().map(|text| text.0).unwrap_or_default();
            machines.push(Machine::new(name, table.resources.0.clone(), attributes));
            agenda.insert((table.start.map_or(Time(0), Span::time), EventKind::AgentStarts(index)));
            if let Some(stop) = table.stop {
                agenda.insert((stop.time(), EventKind::AgentStops(index)));
            }
        }
        registry.apply(Command::SetAutoscale(autoscale, WORKER_PREFIX.into()))?;
        let mut core = Core::new(registry, policy, TIMEOUTS, tender_core::Keys::for_simulation(), Time(0));
        core.configure_for_simulation();
        let mut world = World {
            core,
            now: Time(0),
            until: scenario.until.map(Span::time),
            agenda,
            fixed_machines: machines.len(),
            machines,
            workers: None,
            jobs,
            job_with: BTreeMap::new(),
            total: Meter::default(),
            used: Meter::default(),
            last_event: Time(0),
        };
        if let Some(table) = &scenario.autoscale {
            world.core.set_provisioning(Provisioning {
                dry_run_reason: None,
                resources: table.resources.clone().unwrap_or_default(),
                detected: Resources::default(),
                most_calls: usize::MAX,
                ..Provisioning::default()
            });
            // The minimum takes no time to boot.
            world.workers = Some(Workers::default());
            world.settle();
            if let (Some(workers), Some(boot)) = (&mut world.workers, table.boot) {
                workers.boot = boot.0;
            }
        }
        Ok(world)
    }

    pub(super) fn run(mut self) -> Outcome {
        while self.step() {}
        self.now = self.until.unwrap_or(self.last_event);
        self.conclude()
    }

    /// Audits the core, and gives each job's running and pending tasks, and why it waits.
    #[cfg(test)]
    pub(super) fn audit(&mut self) -> Result<Vec<(u64, u64, Option<tender_protocol::Waiting>)>, String> {
        self.core.audit().map_err(|fault| format!("at {:?}: {fault}", self.now))?;
        let row = |job: &Job<'_>| {
            let why = job.instance.and_then(|instance| self.core.why(instance.framework));
            (job.running(), job.outcome.pending, why)
        };
        Ok(self.jobs.iter().map(row).collect())
    }

    /// Plays out the next instant, and says whether there was one.
    pub(super) fn step(&mut self) -> bool {
        let next = self.agenda.first().map(|&(at, _)| at).into_iter().chain(self.core.next_deadline()).min();
        // A timeout that is too long to add up is never.
        let Some(next) = next.filter(|&next| next <= self.until.unwrap_or(Time(u64::MAX - 1))) else {
            return false;
        };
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
            EventKind::TaskEnds(machine, task) => self.end_task(machine, task, TaskState::Finished),
            EventKind::AgentStarts(index) => {
                let (session, registration) = (self.session_of(index), self.machines[index].registration());
                self.connect(session, token_of(None), PeerKind::Agent);
                self.total.level += registration.info.total.quantities();
                self.tell(Event::FromAgent(session, ToMaster::Register(Box::new(registration))));
            }
            EventKind::AgentStops(index) => {
                // As if it had been silent for its whole timeout, so that its tasks are lost at once.
                let session = self.session_of(index);
                self.tell(Event::Disconnected { session, silent_for: TIMEOUTS.agent });
                self.total.level -= self.machines[index].info.total.quantities();
                for task in self.machines[index].tasks.clone().into_keys() {
                    self.forget_task(index, task);
                }
            }
            EventKind::JobStarts(index) => {
                let session = SessionId(index as u64);
                self.connect(session, token_of(Some(index)), PeerKind::Scheduler);
                self.tell(Event::Call(session, self.jobs[index].subscription(index as u64)));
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
                let job = self.job_with[&task.id.framework];
                let end = self.jobs[job].table.duration.map(|span| self.now + span.0);
                if let Some(end) = end {
                    self.agenda.insert((end, EventKind::TaskEnds(machine, task.id)));
                }
                self.machines[machine].tasks.insert(task.id, (job, end));
                self.used.level += task.resources.quantities();
            }
            Effect::ToAgent(session, ToAgent::Kill(task, _)) => {
                self.end_task(session.0 as usize - self.jobs.len(), task, TaskState::Killed);
            }
            Effect::Notice(session, notice) => {
                let index = session.0 as usize;
                let mut calls = Vec::new();
                if let Notice::Subscribed(instance, _) = notice {
                    self.job_with.insert(instance.framework, index);
                    self.jobs[index].outcome.pool = self.core.pool_of(instance.framework);
                }
                self.jobs[index].handle(notice, self.now, &mut calls);
                for call in calls {
                    self.tell(Event::Call(session, call));
                }
            }
            Effect::Close(session, refusal) if !matches!(refusal, Refusal::FrameworkEnded(_)) => {
                if let Some(job) = self.jobs.get_mut(session.0 as usize) {
                    job.outcome.error = Some(refusal.to_string());
                }
            }
            Effect::Provide(call) => {
                let names = self.provide(&call);
                // The provider's rounds are nothing that happens.
                self.core.handle(Event::Provided(call, Ok(names.unwrap_or_default())), self.now);
            }
            Effect::Close(..)
            | Effect::ToAgent(..)
            | Effect::Welcome(..)
            | Effect::Answer(..)
            | Effect::Archive(_) => {}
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
                let offering = declaration.resources.parse().ok()?;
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

    fn end_task(&mut self, machine: usize, task: TaskId, state: TaskState) {
        self.read_meters();
        if self.forget_task(machine, task) {
            let status = Status {
                task,
                sequence: 1,
                state,
                reason: None,
                at: self.now,
                data: Default::default(),
                cost: Default::default(),
            };
            self.tell(Event::FromAgent(self.session_of(machine), ToMaster::Status(status)));
        }
    }

    /// Takes a task off its machine, and says whether it was running.
    fn forget_task(&mut self, machine: usize, task: TaskId) -> bool {
        let Some((job, end)) = self.machines[machine].tasks.remove(&task) else { return false };
        if let Some(end) = end {
            self.agenda.remove(&(end, EventKind::TaskEnds(machine, task)));
        }
        self.used.level -= self.jobs[job].table.resources.0.quantities();
        true
    }

    fn tell(&mut self, event: Event) {
        self.read_meters();
        self.core.handle(event, self.now);
    }

    fn read_meters(&mut self) {
        let seconds = self.now.since(std::mem::replace(&mut self.last_event, self.now)).as_secs_f64();
        if seconds > 0.0 {
            self.total.run_for(seconds);
            self.used.run_for(seconds);
        }
    }

    fn conclude(mut self) -> Outcome {
        self.read_meters();
        // If no time has passed, it is the state at the start that counts.
        if self.total.sums.is_empty() {
            self.total.run_for(1.0);
            self.used.run_for(1.0);
        }
        let fraction =
            |(kind, total): (Kind, f64)| (kind.clone(), self.used.sums.get(&kind).unwrap_or(&0.0) / total);
        let utilisation = self.total.sums.into_iter().map(fraction).collect();
        let framework = |mut job: Job<'_>| {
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
            utilisation,
            warnings: self.core.policy_warnings(),
        }
    }
}
