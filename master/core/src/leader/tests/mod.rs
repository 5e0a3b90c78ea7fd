//! The core on virtual time, with an audit after every event.

mod absences;
mod agents;
mod archives;
mod autoscale;
mod cloud;
mod drivers;
mod failover;
mod faults;
mod gangs;
mod kills;
mod launches;
mod maintenance;
mod messages;
mod names;
mod own_pools;
mod pipelines;
mod policy;
mod random;
mod readers;
mod recording;
mod reservations;
mod rights;
mod samples;
mod schedules;
mod secrets;
mod time;
mod versions;
mod watchers;

use std::collections::VecDeque;
use std::sync::Arc;

use tender_protocol::messages::agent::{AgentInfo, HeldTask, Registration, ToAgent, ToMaster};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::request::{Reply, Request, Rights};
use tender_protocol::messages::scheduler::{
    Accept, Call, Claim, FrameworkInfo, Instance, Notice, Offer, Subscription,
};
use tender_protocol::messages::views::Ending;
use tender_protocol::messages::{PeerKind, Secret};
use tender_protocol::{
    AgentEpoch, AgentId, Demand, DemandId, Digest, Filter, Process, Reason, Refusal, Status, TaskId,
    TaskKind, TaskSpec, TaskState, Term, Version, Work,
};

use super::*;
use crate::history::Batch;
use crate::state::Token;
use crate::{LeaderRequest, RequestAction, RequestId};
use messages::{
    accept, assignment, command, demand, framework_info, held, kept_end, process, registration, status,
};

const AGENT_TIMEOUT: Duration = Duration::from_secs(60);
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(300);

fn of<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[derive(Clone, Copy)]
struct Scheduler {
    session: SessionId,
    instance: Instance,
}

impl Scheduler {
    fn task(self, number: u64) -> TaskId {
        TaskId { framework: self.instance.framework, incarnation: self.instance.incarnation, number }
    }
}

struct Harness {
    core: Core,
    now: Time,
    sessions: u64,
    /// What the next peers agree to.
    version: Version,
    /// All but those for the store.
    effects: Vec<Effect>,
    uncommitted: VecDeque<(Command, Waiter)>,
    store_is_slow: bool,
    /// Whether batches are left out of the log.
    disk_is_full: bool,
    committed: usize,
    /// The batches that have been committed.
    batches: Vec<Arc<Batch>>,
}

impl Harness {
    /// Its tokens are named `operator`, `agent`, `viewer`, `ana` and `bo`.
    fn new() -> Self {
        Self::of_version(Version::NEWEST)
    }

    fn of_version(version: Version) -> Self {
        let mut registry = Registry::default();
        registry.apply(Command::RaiseVersion(version)).unwrap();
        let user = |name| Rights::User { name: of(name), groups: Vec::new() };
        for (name, rights) in [
            ("operator", Rights::Operator),
            ("agent", Rights::Agent),
            ("viewer", Rights::Viewer),
            ("ana", user("ana")),
            ("bo", user("bo")),
        ] {
            let token = Token { digest: Digest::of(name.as_bytes()), rights, created: Time(0) };
            registry.apply(Command::CreateToken(token)).unwrap();
        }
        Harness {
            core: Self::elect(registry, Time(0)),
            now: Time(0),
            sessions: 0,
            version: Version::NEWEST,
            effects: Vec::new(),
            uncommitted: VecDeque::new(),
            store_is_slow: false,
            disk_is_full: false,
            committed: 0,
            batches: Vec::new(),
        }
    }

    fn elect(mut registry: Registry, now: Time) -> Core {
        registry.apply(Command::Elected(now)).unwrap();
        let policy = Policy::parse(&registry.policy, &Default::default()).unwrap();
        Core::new(
            registry,
            policy,
            Timeouts { agent: AGENT_TIMEOUT, offer: Duration::from_secs(10) },
            Keys::for_simulation(),
            now,
        )
    }

    fn restart(&mut self) {
        self.core = Self::elect(self.core.registry.clone(), self.now);
        self.effects.clear();
        self.uncommitted.clear();
    }

    fn handle(&mut self, event: Event) {
        self.core.handle(event, self.now);
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.core.advance(self.now);
        self.core.audit().unwrap();
        for effect in self.core.take_effects() {
            match effect {
                Effect::Store(command, waiter) => self.uncommitted.push_back((command, waiter)),
                other => self.effects.push(other),
            }
        }
        if !self.store_is_slow {
            self.commit();
        }
    }

    /// Commits the oldest command with the batches and the tick that share its write, and unless the store is slow all others.
    fn commit(&mut self) {
        while let Some((command, waiter)) = self.uncommitted.pop_front() {
            if matches!(command, Command::Tick(_)) && !self.uncommitted.is_empty() {
                self.core.handle(Event::Stored(command, waiter), self.now);
                continue;
            }
            let Command::Record(batch) = &command else { return self.store(command, waiter) };
            if self.disk_is_full {
                self.handle(Event::NotRecorded("the disk is full".into()));
            } else {
                self.batches.push(batch.clone());
                self.store(command, waiter);
            }
        }
    }

    fn store(&mut self, command: Command, waiter: Waiter) {
        self.committed += 1;
        self.handle(Event::Stored(command, waiter));
        let mut reindexed = self.core.registry.clone();
        reindexed.reindex();
        assert_eq!(reindexed, self.core.registry, "a snapshot would come back changed");
    }

    fn connect(&mut self, token: &str, kind: PeerKind) -> SessionId {
        self.sessions += 1;
        let session = SessionId(self.sessions);
        let token = Digest::of(token.as_bytes());
        self.handle(Event::Connected { session, token, kind, term: Term(0), version: self.version });
        session
    }

    fn disconnect(&mut self, session: SessionId) {
        self.handle(Event::Disconnected { session, silent_for: Duration::ZERO });
    }

    fn register(&mut self, registration: Registration, tasks: Vec<HeldTask>) -> SessionId {
        let session = self.connect("agent", PeerKind::Agent);
        for task in tasks {
            self.tell(session, ToMaster::Holds(task, vec![]));
        }
        self.tell(session, ToMaster::Register(Box::new(registration)));
        session
    }

    #[track_caller]
    fn agent(&mut self, name: &str, tasks: Vec<HeldTask>) -> (SessionId, AgentEpoch) {
        let session = self.register(registration(name), tasks);
        let epoch = self.take(|effect| match effect {
            Effect::ToAgent(to, ToAgent::Registered(epoch)) if *to == session => Some(*epoch),
            _ => None,
        });
        (session, epoch[0])
    }

    fn subscribe(&mut self, token: &str, subscription: Subscription) -> Result<Scheduler, Refusal> {
        let session = self.connect(token, PeerKind::Scheduler);
        self.call(session, Call::Subscribe(subscription));
        let instance = self.take(|effect| match effect {
            Effect::Notice(to, Notice::Subscribed(instance, _)) if *to == session => Some(*instance),
            _ => None,
        });
        instance
            .first()
            .map(|&instance| Scheduler { session, instance })
            .ok_or_else(|| self.refusal(session).unwrap())
    }

    fn scheduler(&mut self, token: &str) -> Scheduler {
        self.subscribe(token, Subscription::New(framework_info())).unwrap()
    }

    fn resume(&mut self, scheduler: Scheduler) -> Scheduler {
        self.subscribe("ana", Subscription::Resume(scheduler.instance)).unwrap()
    }

    fn call(&mut self, session: SessionId, call: Call) {
        self.handle(Event::Call(session, call));
    }

    fn tell(&mut self, session: SessionId, message: ToMaster) {
        self.handle(Event::FromAgent(session, message));
    }

    fn request(&mut self, session: SessionId, request: Request) -> Result<RequestAction, Refusal> {
        self.handle(Event::Request { session, id: RequestId(0), request });
        self.answer()
    }

    fn operate(&mut self, request: Request) {
        let operator = self.connect("operator", PeerKind::Client);
        self.request(operator, request).unwrap();
    }

    fn answer(&mut self) -> Result<RequestAction, Refusal> {
        let index = self.effects.iter().position(|effect| matches!(effect, Effect::Answer(..))).unwrap();
        let Effect::Answer(_, answer) = self.effects.remove(index) else { unreachable!() };
        answer
    }

    /// Gets an offer of so many CPUs, and leaves no demand.
    #[track_caller]
    fn offer(&mut self, scheduler: Scheduler, cpus: u64) -> Offer {
        self.call(scheduler.session, Call::Declare(DemandId(0), demand(cpus, "cpus:1")));
        self.call(scheduler.session, Call::Withdraw(DemandId(0)));
        let [offer] = self.offers().try_into().unwrap();
        offer
    }

    fn offers(&mut self) -> Vec<Offer> {
        self.take(|effect| {
            if let Effect::Notice(_, Notice::Offer(offer)) = effect { Some(offer.clone()) } else { None }
        })
    }

    /// Launches tasks of one CPU, and drops the messages to their agent.
    fn launch<const N: usize>(&mut self, scheduler: Scheduler) -> [TaskId; N] {
        let (offer, ids) =
            (self.offer(scheduler, N as u64), std::array::from_fn(|number| scheduler.task(number as u64)));
        self.call(
            scheduler.session,
            Call::Accept(accept(&offer, ids.map(|id| command(id, "cpus:1")).into())),
        );
        assert_eq!(self.launches().len(), N);
        ids
    }

    fn launch_executor(&mut self, scheduler: Scheduler, number: u64) -> TaskId {
        let (offer, id) = (self.offer(scheduler, 1), scheduler.task(number));
        let executor = TaskSpec { work: Work::Executor(process()), ..command(id, "cpus:1") };
        self.call(scheduler.session, Call::Accept(accept(&offer, vec![executor])));
        assert_eq!(self.launches().len(), 1);
        id
    }

    fn take<T>(&mut self, select: impl Fn(&Effect) -> Option<T>) -> Vec<T> {
        let mut taken = Vec::new();
        self.effects.retain(|effect| select(effect).map(|selected| taken.push(selected)).is_none());
        taken
    }

    fn launches(&mut self) -> Vec<TaskSpec> {
        self.take(|effect| {
            if let Effect::ToAgent(_, ToAgent::Launch { task, .. }) = effect {
                Some(*task.clone())
            } else {
                None
            }
        })
    }

    fn sent_to_agent(&mut self, session: SessionId) -> Vec<ToAgent> {
        self.take(|effect| match effect {
            Effect::ToAgent(to, message) if *to == session => Some(message.clone()),
            _ => None,
        })
    }

    /// The task's number, the state and the reason of each status that has gone to any scheduler.
    fn statuses(&mut self) -> Vec<(u64, TaskState, Option<Reason>)> {
        self.take(|effect| match effect {
            Effect::Notice(_, Notice::Status { status, .. }) => {
                Some((status.task.number, status.state, status.reason.clone()))
            }
            _ => None,
        })
    }

    fn refusal(&mut self, session: SessionId) -> Option<Refusal> {
        let mut refusals = self.take(|effect| match effect {
            Effect::Close(closed, refusal) if *closed == session => Some(refusal.clone()),
            _ => None,
        });
        refusals.pop()
    }

    fn stores(&self, text: &str) -> bool {
        let stored = tender_protocol::codec::encode(Version::NEWEST, &self.core.registry).unwrap();
        stored.windows(text.len()).any(|window| window == text.as_bytes())
    }

    fn used(&mut self, epoch: AgentEpoch) -> String {
        self.core.allocator.query().used_on(epoch.agent).to_string()
    }
}
