//! A keeper and its processes. An executor's process runs the SDK's real core.

use std::collections::{BTreeMap, VecDeque};

use tender_agent::machine::{Event, Inventory, Launch, Progress, Report};
use tender_protocol::messages::executor::{Outcome, ToExecutor};
use tender_protocol::{Amount, Reason, TaskId, Version, VolumeId};
use tender_sdk::machine::{ExecutorCore, ExecutorDelivery};

use super::Env;
use super::machine::CPUS;
use super::network::through_codec;

#[derive(Default)]
pub(super) struct Keeper {
    /// That of the first agent to attach, which has started it.
    version: Option<Version>,
    processes: BTreeMap<TaskId, Process>,
    /// What it and the executors have sent, and the agent has not read.
    pub(super) for_agent: VecDeque<Event>,
}

struct Process {
    end: Option<Progress>,
    is_killed: bool,
    cpus: Amount,
    volume: Option<VolumeId>,
    executor: Option<Executor>,
}

#[derive(Default)]
struct Executor {
    core: ExecutorCore,
    is_connected: bool,
    working_on: Vec<TaskId>,
}

impl Keeper {
    pub(super) fn attach(&mut self, of_agent: Version) -> (Version, Inventory) {
        self.for_agent.clear();
        for executor in self.processes.values_mut().filter_map(|process| process.executor.as_mut()) {
            executor.is_connected = false;
            executor.core.disconnected();
        }
        let reports = self.processes.iter().flat_map(|(&task, process)| {
            [Progress::Started]
                .into_iter()
                .chain(process.end.clone())
                .map(move |progress| Report { task, progress })
        });
        let inventory = Inventory {
            is_new: self.version.is_none(),
            tasks: self.processes.keys().copied().collect(),
            reports: reports.collect(),
        };
        (*self.version.get_or_insert(of_agent), inventory)
    }

    pub(super) fn is_before(&self, version: Version) -> bool {
        self.version.is_some_and(|own| own < version)
    }

    pub(super) fn running(&self) -> impl Iterator<Item = TaskId> {
        self.processes.iter().filter(|(_, process)| process.end.is_none()).map(|(&id, _)| id)
    }

    pub(super) fn uses(&self, volume: VolumeId) -> bool {
        self.running().any(|task| self.processes[&task].volume == Some(volume))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub(super) fn spawn(&mut self, launch: &Launch, env: &mut Env) {
        match &launch.token {
            Some(token) => env.drivers.start(launch.task, token.digest()),
            None => env.truth.started(launch.task, None),
        }
        let cpus = launch.limits.cpus;
        let volume = launch.limits.volumes.first().map(|&(id, _)| id);
        if let Some(volume) = volume {
            assert!(!self.uses(volume), "two tasks use {volume}");
            env.truth.note("a volume is used");
        }
        let process = through_codec(self.version.unwrap(), &launch.process);
        assert_eq!(
            process.dir.as_deref(),
            process.args.first().map(String::as_str),
            "a field has been dropped"
        );
        if process.dir.is_some() {
            env.truth.note("new work ran");
        }
        let executor = launch.is_executor.then(Executor::default);
        self.processes.insert(launch.task, Process { end: None, is_killed: false, cpus, volume, executor });
        let used = self.running().fold(Amount::ZERO, |sum, task| sum + self.processes[&task].cpus);
        assert!(used <= Amount::whole(CPUS), "{} overcommits its machine", launch.task);
        self.for_agent
            .push_back(Event::FromKeeper(Report { task: launch.task, progress: Progress::Started }));
    }

    pub(super) fn kill(&mut self, task: TaskId) {
        self.processes.entry(task).and_modify(|process| process.is_killed = true);
    }

    pub(super) fn forget(&mut self, task: TaskId) {
        self.processes.remove(&task);
    }

    pub(super) fn pass_to_executor(&mut self, id: TaskId, message: ToExecutor) {
        let executor = self.processes.get_mut(&id).and_then(|process| process.executor.as_mut());
        if let Some(executor) = executor.filter(|executor| executor.is_connected) {
            executor.core.handle(message.clone());
        }
    }

    pub(super) fn step(&mut self, env: &mut Env) {
        for (&task, process) in self.processes.iter_mut().filter(|(_, process)| process.end.is_none()) {
            let reason = match &mut process.executor {
                _ if process.is_killed && env.chance(0.3) => Reason::Signalled(15),
                Some(_) if env.strikes("an executor crashes", 0.002) => Reason::Exited(1),
                Some(executor) => {
                    executor.step(task, env);
                    self.for_agent.extend(
                        executor.core.take_messages().map(|message| Event::FromExecutor(task, message)),
                    );
                    continue;
                }
                None if task.is_driver() => match env.drivers.exit_code(task) {
                    Some(code) => Reason::Exited(code),
                    None if env.strikes("a driver crashes", 0.002) => Reason::Signalled(9),
                    None => continue,
                },
                // Its end would hide a kill that has been forgotten.
                None if env.truth.is_kill_promised(task) => continue,
                None if env.chance(0.025) => Reason::Exited(env.chance(0.1).into()),
                None => continue,
            };
            env.stopped(task, reason == Reason::Exited(0));
            let killed = reason == Reason::Signalled(15);
            let end = Progress::Ended { killed, reason, cost: Default::default(), at: Some(env.now) };
            let progress = through_codec(self.version.unwrap(), &end);
            process.end = Some(progress.clone());
            process.executor = None;
            self.for_agent.push_back(Event::FromKeeper(Report { task, progress }));
        }
    }
}

impl Executor {
    fn step(&mut self, id: TaskId, env: &mut Env) {
        if !self.is_connected && env.chance(0.3) {
            self.is_connected = true;
            self.core.connected();
        }
        if env.rng.bool()
            && let Some(ExecutorDelivery::Task(task, _)) = self.core.next_delivery()
        {
            env.truth.started(task, Some(id));
            self.working_on.push(task);
        }
        for task in self.working_on.extract_if(.., |_| env.chance(0.05)).collect::<Vec<_>>() {
            let is_killed = self.core.is_killed(task);
            env.truth.stopped(task, !is_killed);
            self.core.end(
                task,
                if is_killed { Outcome::Killed } else { Outcome::Finished(task.to_string().into()) },
            );
        }
    }
}
