//! A framework that wants so many tasks to succeed, and its schedulers, one after another or at the same time.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::Role;
use tender_protocol::messages::scheduler::{Call, FrameworkInfo, Instance, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    Demand, DemandId, Filter, FrameworkId, Name, Refusal, Status, TaskId, TaskState, Tenure, Term, Time,
    Version, codec,
};
use tender_sdk::machine::{Core, Delivery, Terms};
use tender_sdk::{Command, Task};

use super::network::{Dialler, Down, Up};
use super::{Env, STORM};

const WANTED: u64 = 25;
const DEMAND: DemandId = DemandId(0);

pub(super) struct Job {
    info: FrameworkInfo,
    keeps_checkpoints: bool,
    id: Option<FrameworkId>,
    /// The last is the one that should be in charge. Others do not know yet that they have been replaced.
    schedulers: Vec<Scheduler>,
    restart_at: Time,
    is_over: bool,
}

struct Scheduler {
    core: Core,
    dialler: Dialler,
    /// That of its SDK.
    version: Version,
    /// Present once it has subscribed.
    id: Option<FrameworkId>,
    incarnation: u32,
    memory: Memory,
    executors: BTreeSet<TaskId>,
    unreachable: BTreeSet<TaskId>,
    is_finishing: bool,
}

/// What goes into a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    succeeded: u64,
    live: BTreeSet<TaskId>,
    ended: BTreeSet<TaskId>,
}

impl Job {
    pub(super) fn new(index: usize, env: &mut Env) -> Self {
        let mut seconds = |choices: [u64; 3]| Duration::from_secs(choices[env.rng.usize(..3)]);
        let info = FrameworkInfo {
            is_service: false,
            name: format!("job{index}").parse().unwrap(),
            pool: format!("p{index}").parse().ok(),
            user: None,
            login: "u".parse().unwrap(),
            failover_timeout: seconds([5, 100, 100]),
            priority: Default::default(),
            labels: Default::default(),
            patience: seconds([0, 2, 60]),
            key: 0,
            alias: None,
        };
        Job {
            info,
            keeps_checkpoints: env.rng.bool(),
            id: None,
            schedulers: Vec::new(),
            restart_at: env.later(),
            is_over: false,
        }
    }

    pub(super) fn step(&mut self, env: &mut Env) {
        if env.strikes("a scheduler crashes", 0.002) {
            self.schedulers.pop().into_iter().for_each(|mut scheduler| scheduler.dialler.hang_up(env));
            self.restart_at = env.later();
        }
        let is_needed = self.schedulers.is_empty() && self.restart_at <= env.now;
        if !self.is_over
            && (is_needed || self.id.is_some() && env.strikes("a scheduler is replaced while it runs", 0.001))
        {
            self.start_scheduler(env);
        }
        for mut scheduler in std::mem::take(&mut self.schedulers) {
            match scheduler.step(self.keeps_checkpoints, env) {
                Ok(()) => {
                    self.id = self.id.or(scheduler.id);
                    self.schedulers.push(scheduler);
                }
                Err(Refusal::Superseded) => {}
                Err(Refusal::FrameworkEnded(_)) => self.is_over = true,
                Err(refusal) => panic!("{} is refused: {refusal}", self.info.name),
            }
        }
        if self.is_over && self.id.take_if(|id| env.truth.timed_out.contains(id)).is_some() {
            assert!(self.info.failover_timeout < STORM, "{} timed out too soon", self.info.name);
            env.truth.note("timed out");
        }
    }

    fn start_scheduler(&mut self, env: &mut Env) {
        let key = env.rng.u64(..);
        let core = Core::new(match self.id {
            Some(framework) => Subscription::TakeOver { framework, key },
            None => Subscription::New(FrameworkInfo { key, ..self.info.clone() }),
        });
        let (id, incarnation, memory, executors, unreachable, is_finishing) = Default::default();
        let version = env.upgrade(Version::FIRST);
        let dialler = Dialler::new(Role::Scheduler, Term(0), version);
        self.schedulers.push(Scheduler {
            core,
            dialler,
            version,
            id,
            incarnation,
            memory,
            executors,
            unreachable,
            is_finishing,
        });
    }

    pub(super) fn unfinished(&self) -> Option<String> {
        let waits = |it: &Scheduler| {
            format!("{:?} has {} done, and waits for {:?}", it.id, it.memory.succeeded, it.memory.live)
        };
        (!self.is_over).then(|| format!("{}: {:?}", self.info.name, self.schedulers.last().map(waits)))
    }
}

impl Scheduler {
    /// Fails with a final refusal.
    fn step(&mut self, keeps_checkpoints: bool, env: &mut Env) -> Result<(), Refusal> {
        while let Some(message) = self.dialler.receive(env) {
            match message {
                Down::Welcome(_) => self.core.connected(),
                Down::Notice(notice) => {
                    if let Notice::Subscribed(instance, _) = notice {
                        self.incarnation = instance.incarnation;
                    }
                    self.core.handle(notice, env.now);
                }
                Down::Closed(Some(refusal)) if refusal.is_final() => return Err(refusal),
                Down::Closed(_) => self.core.disconnected(),
                Down::Agent(_) => unreachable!("that is for an agent"),
            }
            self.send_calls(env);
        }
        if self.id.is_none() && self.core.subscription().is_some() {
            self.begin(keeps_checkpoints, env);
        }
        if self.id.is_some() && !self.is_finishing {
            self.work(keeps_checkpoints, env);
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

    fn begin(&mut self, keeps_checkpoints: bool, env: &mut Env) {
        self.id = self.core.subscription();
        if let Some(inheritance) = self.core.take_inheritance().map(Result::unwrap) {
            trace!(env, "{:?} inherits {:?}", self.id, inheritance.tasks);
            self.memory =
                inheritance.checkpoint.map(|bytes| codec::fixed::decode(&bytes).unwrap()).unwrap_or_default();
            let tasks: BTreeSet<_> = inheritance.tasks.iter().map(|task| task.id).collect();
            assert!(tasks.is_superset(&self.memory.live), "a task of the checkpoint is not handed down");
            assert!(
                tasks.is_disjoint(&self.memory.ended),
                "a task that ended before the checkpoint is handed down"
            );
            tasks.iter().for_each(|_| env.truth.note("inherited"));
            let executors = inheritance.tasks.iter().filter(|task| task.is_executor);
            self.executors = executors.map(|task| task.id).collect();
            self.memory.live = tasks;
        }
        let demand = Demand::new(0, "cpus:1".parse().unwrap());
        self.core.declare(Some(DEMAND), demand).unwrap();
        if keeps_checkpoints {
            self.checkpoint();
        }
    }

    fn work(&mut self, keeps_checkpoints: bool, env: &mut Env) {
        while env.chance(0.85)
            && let Some(delivery) = self.core.next_delivery()
        {
            match delivery {
                Delivery::Offer(terms) => self.launch(&terms, env),
                Delivery::Status(_, status) => self.note(&status, env),
                _ => {}
            }
            if keeps_checkpoints && env.chance(0.3) {
                self.checkpoint();
            }
        }
        let to_do = WANTED.saturating_sub(self.memory.succeeded);
        self.core.set_level(DEMAND, |_| to_do.min(3));
        if let Some(&executor) = env.rng.choice(&self.executors) {
            if to_do == 0 || env.chance(0.005) {
                self.core.kill(executor);
            } else if self.memory.live.len() < 12 && env.chance(0.05) {
                let task = self.core.assign(executor, Task::assigned(executor, ""), env.now).unwrap();
                self.track(task, env.truth.place_of(executor), Some(executor), env);
            }
        }
        if let Some(&task) = env.rng.choice(&self.memory.live).filter(|_| env.chance(0.005)) {
            self.core.kill(task);
        }
        if to_do == 0 && self.memory.live.is_empty() && env.is_calm {
            self.finish(keeps_checkpoints, env);
        }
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
            self.executors.extend(is_executor.then_some(id));
            self.track(id, (terms.first.agent_name.clone(), terms.first.tenure), None, env);
        }
    }

    fn track(&mut self, task: TaskId, place: (Name, Tenure), executor: Option<TaskId>, env: &mut Env) {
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
    fn finish(&mut self, keeps_checkpoints: bool, env: &mut Env) {
        let id = self.id.unwrap();
        if env.truth.is_running_any_of(id).is_none() {
            let instance = Instance { framework: id, incarnation: self.incarnation };
            env.truth.check_all_announced(instance, keeps_checkpoints.then_some(&self.memory.ended));
            self.is_finishing = true;
            self.core.finish(Ending::Finished);
        }
    }
}
