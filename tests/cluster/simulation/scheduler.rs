//! A scheduler that wants so many tasks to succeed. It runs the SDK's real core.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::scheduler::{Call, Instance, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentEpoch, Demand, DemandId, Digest, Filter, FrameworkId, GangTimeout, Name, OfferId, Refusal,
    Resources, Status, TaskId, TaskState, Term, Version, VolumeId, codec,
};
use tender_sdk::machine::{Core, Delivery, GangTerms, Terms};
use tender_sdk::{Command, Task};

use super::Env;
use super::network::{Dialler, Down, Up};

const WANTED: u64 = 25;
const DEMAND: DemandId = DemandId(0);

/// What all the schedulers of a job have in common.
#[derive(Clone, Copy)]
pub(super) struct Habits {
    pub(super) keeps_checkpoints: bool,
    pub(super) runs_gangs: bool,
    /// Whether it may use what the operator reserves.
    pub(super) is_entitled: bool,
}

pub(super) struct Scheduler {
    core: Core,
    dialler: Dialler,
    habits: Habits,
    /// That of its SDK.
    version: Version,
    /// Present once it has subscribed.
    id: Option<FrameworkId>,
    incarnation: u32,
    memory: Memory,
    executors: BTreeSet<TaskId>,
    unreachable: BTreeSet<TaskId>,
    /// Where each offer is from.
    places: BTreeMap<OfferId, (Name, AgentEpoch)>,
    gang: Option<DemandId>,
    for_volume: Option<(VolumeId, DemandId)>,
    is_finishing: bool,
}

/// What goes into a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    succeeded: u64,
    live: BTreeSet<TaskId>,
    ended: BTreeSet<TaskId>,
}

fn one_cpu() -> Resources {
    "cpus:1".parse().unwrap()
}

impl Scheduler {
    /// A driver has a token of its own.
    pub(super) fn new(
        subscription: Subscription,
        token: Option<Digest>,
        habits: Habits,
        env: &mut Env,
    ) -> Self {
        let version = env.upgrade(Version::FIRST);
        let dialler =
            token.into_iter().fold(Dialler::new(PeerKind::Scheduler, Term(0), version), Dialler::with_token);
        let core = Core::new(subscription);
        Scheduler {
            core,
            dialler,
            habits,
            version,
            id: None,
            incarnation: 0,
            memory: Memory::default(),
            executors: BTreeSet::new(),
            unreachable: BTreeSet::new(),
            places: BTreeMap::new(),
            gang: None,
            for_volume: None,
            is_finishing: false,
        }
    }

    pub(super) fn id(&self) -> Option<FrameworkId> {
        self.id
    }

    pub(super) fn progress(&self) -> String {
        format!("{:?} has {} done, and waits for {:?}", self.id, self.memory.succeeded, self.memory.live)
    }

    pub(super) fn crash(mut self, env: &mut Env) {
        self.dialler.hang_up(env);
    }

    /// Fails with a final refusal.
    pub(super) fn step(&mut self, env: &mut Env) -> Result<(), Refusal> {
        while let Some(message) = self.dialler.receive(env) {
            match message {
                Down::Welcome(_) => self.core.connected(),
                Down::Notice(notice) => {
                    match &notice {
                        Notice::Subscribed(instance, _) => self.incarnation = instance.incarnation,
                        Notice::Offer(offer) => {
                            _ = self.places.insert(offer.id, (offer.agent_name.clone(), offer.epoch));
                        }
                        _ => {}
                    }
                    self.core.handle(notice, env.now);
                }
                Down::Closed(Some(refusal)) if refusal.is_final() => return Err(refusal),
                Down::Closed(_) => self.core.disconnected(),
                Down::Agent(_) | Down::Answer(_) => unreachable!("that is not for a scheduler"),
            }
            self.send_calls(env);
        }
        if self.id.is_none() && self.core.subscription().is_some() {
            self.begin(env);
        }
        if self.id.is_some() && !self.is_finishing {
            self.work(env);
            self.send_calls(env);
        }
        Ok(())
    }

    fn send_calls(&mut self, env: &mut Env) {
        for call in self.core.take_calls() {
            if let Call::Kill(task) = call {
                env.truth.kill_asked(task);
            }
            self.dialler.send(env, Up::Call(call));
        }
    }

    fn begin(&mut self, env: &mut Env) {
        self.id = self.core.subscription();
        if let Some(id) = self.id
            && self.habits.is_entitled
        {
            env.truth.entitled.insert(id);
        }
        if let Some(inheritance) = self.core.take_inheritance().map(Result::unwrap) {
            trace!(env, "{:?} inherits {:?}", self.id, inheritance.tasks);
            if let Some(id) = self.id
                && inheritance.may_lack_tasks
            {
                env.truth.warned.insert(id);
            }
            if self.dialler.is_of_driver() && !inheritance.tasks.is_empty() {
                env.truth.note("a driver takes over");
            }
            self.memory =
                inheritance.checkpoint.map(|bytes| codec::fixed::decode(&bytes).unwrap()).unwrap_or_default();
            let tasks: BTreeSet<_> = inheritance.tasks.iter().map(|task| task.id).collect();
            assert!(tasks.is_superset(&self.memory.live), "a task of the checkpoint is not handed down");
            assert!(
                tasks.is_disjoint(&self.memory.ended),
                "a task that ended before the checkpoint is handed down"
            );
            for _ in tasks.iter() {
                env.truth.note("inherited");
            }
            let executors = inheritance.tasks.iter().filter(|task| task.is_executor);
            self.executors = executors.map(|task| task.id).collect();
            self.memory.live = tasks;
        }
        // Those that run no gangs borrow what others' gangs hold.
        let max_time = (!self.habits.runs_gangs).then_some(Duration::from_secs(300));
        assert_eq!(self.core.declare(None, Demand { max_time, ..Demand::new(0, one_cpu()) }), Ok(DEMAND));
        if self.habits.keeps_checkpoints {
            self.checkpoint();
        }
    }

    fn work(&mut self, env: &mut Env) {
        while env.chance(0.85)
            && let Some(delivery) = self.core.next_delivery()
        {
            match delivery {
                Delivery::Offer(terms) => self.launch(&terms, env),
                Delivery::GangOffer(terms) => self.launch_gang(&terms, env),
                Delivery::GangFailed(gang, _) | Delivery::GangDissolved(gang) => {
                    self.gang.take_if(|own| *own == gang);
                    self.core.withdraw(gang);
                }
                Delivery::Status(_, status) => self.note(&status, env),
                _ => {}
            }
            if self.habits.keeps_checkpoints && env.chance(0.3) {
                self.checkpoint();
            }
        }
        let to_do = WANTED.saturating_sub(self.memory.succeeded);
        self.core.set_level(DEMAND, |_| to_do.min(3));
        self.ask_for_gang(to_do > 0, env);
        self.ask_for_volume(env.volume.filter(|_| self.habits.is_entitled && !env.is_calm));
        if let Some(&executor) = env.rng.choice(&self.executors) {
            if to_do == 0 || env.chance(0.005) {
                self.core.kill(executor);
            } else if self.memory.live.len() < 12 && env.chance(0.05) {
                let task = self.core.assign(executor, Task::assigned(executor, ""), env.now).unwrap();
                self.track(task, env.truth.place_of(executor), Some(executor), env);
            }
        }
        if let Some(&task) = env
            .rng
            .choice(&self.memory.live)
            .filter(|&&task| !env.truth.is_kill_promised(task) && env.chance(0.005))
        {
            self.core.kill(task);
        }
        if to_do == 0 && self.memory.live.is_empty() && env.is_calm {
            self.finish(env);
        }
    }

    fn ask_for_gang(&mut self, is_wanted: bool, env: &mut Env) {
        if let Some(gang) = self.gang.take_if(|_| !is_wanted) {
            self.core.withdraw(gang);
        } else if is_wanted && self.gang.is_none() && self.habits.runs_gangs && env.chance(0.05) {
            let timeout = env
                .rng
                .choice([GangTimeout::Hard, GangTimeout::Soft])
                .map(|kind| kind(Duration::from_secs(2)));
            let members = Demand::new(env.rng.u64(2..=4), one_cpu());
            self.gang = Some(self.core.declare_gang(vec![members], timeout, Default::default()).unwrap()[0]);
        }
    }

    /// It asks for more than one task, although only one can have the volume at a time.
    fn ask_for_volume(&mut self, wanted: Option<VolumeId>) {
        if let Some((_, demand)) = self.for_volume.take_if(|(volume, _)| Some(*volume) != wanted) {
            self.core.withdraw(demand);
        }
        if let Some(volume) = wanted.filter(|_| self.for_volume.is_none()) {
            let demand = self.core.declare(None, Demand::new(5, one_cpu().with_volume(volume))).unwrap();
            self.for_volume = Some((volume, demand));
        }
    }

    fn launch_gang(&mut self, terms: &GangTerms, env: &mut Env) {
        self.gang.take_if(|own| *own == terms.gang);
        let tasks = vec![Task::command(Command::new("work")); terms.members.len()];
        let ids = self.core.accept_gang(terms, tasks, env.now);
        for (&id, member) in ids.iter().zip(&terms.members) {
            let mut places = terms.offers.iter().map(|offer| &self.places[offer]);
            let place = places.find(|(_, epoch)| epoch.agent == member.agent()).unwrap().clone();
            self.track(id, place, None, env);
        }
        env.truth.form_gang(&ids);
    }

    fn launch(&mut self, terms: &Terms, env: &mut Env) {
        let is_executor = self.executors.is_empty() && env.chance(0.3);
        let mut command = Command::new("work");
        if self.version > Version::FIRST && env.chance(0.2) {
            // The argument lets the keeper see that the folder has come with it.
            command = command.current_dir("there").arg("there");
        }
        let task = if is_executor { Task::executor } else { Task::command }(command);
        let count = if is_executor { 1 } else { terms.parts[0].1.unwrap().tasks };
        for id in self.core.accept(terms, vec![task; count as usize], Filter::Brief, env.now) {
            if is_executor {
                self.executors.insert(id);
            }
            self.track(id, (terms.first.agent_name.clone(), terms.first.epoch), None, env);
        }
    }

    fn track(&mut self, task: TaskId, place: (Name, AgentEpoch), executor: Option<TaskId>, env: &mut Env) {
        env.truth.launched(task, place, executor);
        self.memory.live.insert(task);
    }

    fn note(&mut self, status: &Status, env: &mut Env) {
        trace!(env, "the author hears {status:?}");
        let task = status.task;
        assert!(self.memory.live.contains(&task), "{status:?} is of a task that has ended, or is unknown");
        env.truth.told(status);
        let was_unreachable = self.unreachable.remove(&task);
        match status.state {
            TaskState::Unreachable => {
                assert!(self.unreachable.insert(task) && !was_unreachable, "{task} is unreachable twice");
            }
            TaskState::Running if was_unreachable => env.truth.note("came back"),
            state if state.is_terminal() => {
                self.executors.remove(&task);
                self.memory.live.remove(&task);
                self.memory.ended.insert(task);
                self.memory.succeeded += u64::from(state == TaskState::Finished);
            }
            _ => {}
        }
    }

    fn checkpoint(&mut self) {
        self.core.checkpoint(codec::fixed::encode(&self.memory).into()).unwrap();
    }

    /// Ending the framework would kill any ghosts, so they must be gone before.
    fn finish(&mut self, env: &mut Env) {
        let id = self.id.unwrap();
        if env.truth.is_running_any_of(id).is_none() {
            let instance = Instance { framework: id, incarnation: self.incarnation };
            env.truth
                .check_all_announced(instance, self.habits.keeps_checkpoints.then_some(&self.memory.ended));
            self.is_finishing = true;
            self.core.finish(Ending::Finished);
        }
    }
}
