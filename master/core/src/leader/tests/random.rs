//! Peers that send anything at any time. Nothing may panic, and the harness audits after every event.

use fastrand::Rng;
use tender_protocol::messages::scheduler::Level;

use super::*;

const STATES: [TaskState; 5] =
    [TaskState::Staging, TaskState::Running, TaskState::Running, TaskState::Finished, TaskState::Lost];

struct World {
    rng: Rng,
    harness: Harness,
    agents: Vec<SessionId>,
    schedulers: Vec<Scheduler>,
    offers: Vec<(SessionId, Offer)>,
    launched: Vec<(SessionId, TaskId)>,
    next_task: u64,
}

/// Mostly one of the latest, which are the likeliest to be valid.
fn recent<T: Clone>(rng: &mut Rng, items: &[T]) -> Option<T> {
    let reach = if rng.u8(..8) == 0 { items.len() } else { 3 };
    rng.choice(&items[items.len().saturating_sub(reach)..]).cloned()
}

impl World {
    fn step(&mut self) -> Option<()> {
        let (rng, harness) = (&mut self.rng, &mut self.harness);
        let epoch = AgentEpoch { agent: AgentId(rng.u64(..5)), number: rng.u32(1..3) };
        let (state, sequence) = (rng.choice(STATES)?, rng.u32(..4));
        match rng.u8(..63) {
            0..4 => self.register(),
            4..8 => {
                let resumed = recent(rng, &self.schedulers)
                    .filter(|_| rng.bool())
                    .map(|old| Subscription::Resume(old.instance));
                let session = harness.connect("ana", PeerKind::Scheduler);
                harness
                    .call(session, Call::Subscribe(resumed.unwrap_or(Subscription::New(framework_info()))));
            }
            8 => harness.disconnect(recent(rng, &self.agents)?),
            9 => harness.disconnect(recent(rng, &self.schedulers)?.session),
            10 => harness.wait(Duration::from_secs(rng.u64(..100))),
            11 if rng.u8(..4) == 0 => harness.restart(),
            11 => harness.store_is_slow = rng.bool(),
            12..18 => harness.commit(),
            18..28 => self.accept()?,
            28..30 => self.assign()?,
            30..40 => {
                let (agent, task) = recent(rng, &self.launched)?;
                let sender = if rng.u8(..4) == 0 { recent(rng, &self.agents)? } else { agent };
                harness.tell(sender, status(task, state, sequence));
            }
            60 => harness.disk_is_full = rng.bool(),
            61 => harness.handle(Event::Sample),
            62 => {
                let (_, task) = recent(rng, &self.launched)?;
                let [launched, ended] = [(); 2].map(|()| Time(rng.u64(..) >> rng.u8(..64)));
                let end = TaskRecord { launched, started: Some(ended), ended, state, ..kept_end(task) };
                harness.tell(recent(rng, &self.agents)?, ToMaster::Unrecorded(end.into()));
            }
            roll => {
                let scheduler = recent(rng, &self.schedulers)?;
                let task = scheduler.task(self.next_task.saturating_sub(rng.u64(..8)));
                let demand = demand(rng.u64(..4), "cpus:1");
                let call = match roll {
                    40 => Call::Finish(Ending::Finished),
                    41 => Call::Open,
                    42..44 => Call::Kill(task),
                    44..47 => Call::Reconcile(Claim { task, kind: TaskKind::Executor, epoch, gang: None }),
                    47..53 => Call::Acknowledge { task, agent: epoch.agent, sequence },
                    _ => Call::Declare(DemandId(0), demand),
                };
                harness.call(scheduler.session, call);
            }
        }
        Some(())
    }

    fn register(&mut self) {
        let rng = &mut self.rng;
        let mut registration = registration(rng.choice(["a", "b", "c"]).unwrap());
        (registration.state_lost, registration.incarnation) = (rng.u8(..6) == 0, rng.u64(..8).min(1));
        if rng.u8(..6) == 0 {
            (registration.info.name, registration.info.total) = (of("a"), of("cpus:2"));
        }
        let claims = (0..rng.u8(..3))
            .filter_map(|_| Some(held(recent(rng, &self.launched)?.1, rng.choice(STATES)?, rng.u32(..3))));
        self.agents.push(self.harness.register(registration, claims.collect()));
    }

    fn accept(&mut self) -> Option<()> {
        let (session, offer) = self.offers.pop()?;
        let scheduler = *self.schedulers.iter().find(|scheduler| scheduler.session == session)?;
        let mut tasks = Vec::new();
        for _ in 0..self.rng.u8(..4) {
            self.next_task += 1;
            let assigned =
                Work::Assigned { executor: scheduler.task(self.next_task - 1), data: Default::default() };
            let work = self.rng.choice([Work::Command(process()), Work::Executor(process()), assigned])?;
            let needs = self.rng.choice(["cpus:1", "cpus:0.5", "cpus:1;ports:1", ""])?;
            tasks.push(TaskSpec { work, ..command(scheduler.task(self.next_task), needs) });
        }
        let levels = vec![Level { demand: DemandId(0), tasks: self.rng.u64(..3) }];
        self.harness.call(session, Call::Accept(Accept { levels, ..accept(&offer, tasks) }));
        Some(())
    }

    fn assign(&mut self) -> Option<()> {
        let (_, executor) = recent(&mut self.rng, &self.launched)?;
        let scheduler =
            *self.schedulers.iter().rfind(|scheduler| scheduler.instance.framework == executor.framework)?;
        self.next_task += 1;
        let agent = AgentId(self.rng.u64(1..4));
        self.harness.call(scheduler.session, assignment(agent, scheduler.task(self.next_task), executor));
        Some(())
    }

    fn listen(&mut self) {
        for effect in self.harness.effects.drain(..) {
            match effect {
                Effect::Notice(session, Notice::Subscribed(instance, _)) => {
                    self.schedulers.push(Scheduler { session, instance });
                }
                Effect::Notice(session, Notice::Offer(offer)) => self.offers.push((session, offer)),
                Effect::ToAgent(session, ToAgent::Launch { task, .. }) => {
                    assert!(
                        self.launched.iter().all(|&(_, id)| id != task.id),
                        "{} was launched twice",
                        task.id
                    );
                    self.launched.push((session, task.id));
                }
                _ => {}
            }
        }
    }
}

#[test]
fn no_series_of_messages_breaks_the_books() {
    let mut launched = 0;
    for seed in 0..100 {
        // It is shown only if the test fails.
        println!("seed {seed}");
        let mut world = World {
            rng: Rng::with_seed(seed),
            harness: Harness::new(),
            agents: Vec::new(),
            schedulers: Vec::new(),
            offers: Vec::new(),
            launched: Vec::new(),
            next_task: 0,
        };
        for _ in 0..500 {
            world.step();
            world.listen();
        }
        launched += world.launched.len();
    }
    assert!(launched > 500, "only {launched} tasks were launched");
}
