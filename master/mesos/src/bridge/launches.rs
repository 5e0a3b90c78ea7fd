//! Making Tender's tasks of Mesos's. A command is a command, and a custom executor an executor with assigned tasks.

use tender_mesos::json;
use tender_mesos::parcels::{Assignment, ExecutorSetup, Note, Payload};
use tender_mesos::resources::ANY_ROLE;
use tender_mesos::scheduler::LaunchGroup;
use tender_mesos::status::State;
use tender_mesos::task::{ExecutorInfo, ExecutorType, TaskInfo};
use tender_mesos::values::Id;
use tender_protocol::{Amount, Digest, Kind, Resources, TaskId, TaskKind, TaskSpec, Work, codec, limits};

use super::Bridge;
use super::mesos_resources::MesosResources;
use super::offers::AcceptOp;
use super::process::Setting;
use super::profile::name_from;
use super::statuses::Verdict;

/// Tasks that are launched all together, or not at all.
struct Draft<'a> {
    bridge: &'a Bridge,
    deal: &'a AcceptOp,
    left: MesosResources,
    next: TaskId,
    tasks: Vec<(TaskSpec, Note)>,
}

impl Bridge {
    pub(super) fn launch(&mut self, deal: &mut AcceptOp, task: TaskInfo) {
        let names = [(task.task_id.clone(), task.agent_id.clone())];
        if self.drop_if_leaving(deal, task.executor.as_ref(), &names) {
            return;
        }
        self.launch_all(deal, &names, "TASK_INVALID", |draft| match (&task.command, task.executor.clone()) {
            (Some(_), None) => draft.add_command(&task, None, None),
            (None, Some(executor)) if executor.kind == Some(ExecutorType::Default) => {
                Err("a DEFAULT executor needs LAUNCH_GROUP".into())
            }
            (None, Some(executor)) => draft.add_assigned(vec![task], executor, false),
            _ => Err("a task has exactly one of `command` and `executor`".into()),
        });
    }

    pub(super) fn launch_group(
        &mut self,
        deal: &mut AcceptOp,
        LaunchGroup { executor, task_group }: LaunchGroup,
    ) {
        let names: Vec<_> =
            task_group.tasks.iter().map(|task| (task.task_id.clone(), task.agent_id.clone())).collect();
        if self.drop_if_leaving(deal, Some(&executor), &names) {
            return;
        }
        self.launch_all(deal, &names, "TASK_GROUP_INVALID", |draft| {
            if names.is_empty() {
                return Err("the group is empty".into());
            }
            if executor.kind != Some(ExecutorType::Default) {
                return draft.add_assigned(task_group.tasks, executor, true);
            }
            if executor.command.is_some()
                || executor.container.as_ref().is_some_and(|it| it.docker.is_some() || it.mesos.is_some())
            {
                return Err("a DEFAULT executor has no command and no image".into());
            }
            executor.container.iter().try_for_each(super::process::check_container)?;
            let first = draft.next;
            let mut new = if let Host::New(new) = draft.find(&executor)? { Some(new) } else { None };
            task_group.tasks.iter().try_for_each(|task| {
                draft.add_command(task, Some((first, &executor.executor_id)), new.take())
            })
        });
    }

    /// Says whether their executor has been told to shut down.
    fn drop_if_leaving(
        &mut self,
        deal: &AcceptOp,
        executor: Option<&ExecutorInfo>,
        names: &[(Id, Id)],
    ) -> bool {
        let running = executor.and_then(|info| self.executors.get(&(deal.agent, info.executor_id.clone())));
        let is_leaving = running.is_some_and(|id| self.tasks[id].is_shutting_down);
        for (task, agent) in names.iter().filter(|_| is_leaving) {
            self.refuse(
                task,
                agent,
                (State::TaskDropped, "EXECUTOR_TERMINATED"),
                "its executor is shutting down",
            );
        }
        is_leaving
    }

    fn launch_all(
        &mut self,
        deal: &mut AcceptOp,
        names: &[(Id, Id)],
        reason: &'static str,
        plan: impl FnOnce(&mut Draft<'_>) -> Result<(), String>,
    ) {
        const TOO_MUCH: (Verdict, &str) = (
            (State::TaskDropped, ""),
            "one ACCEPT launches at most 1024 tasks and executors, of 32 MiB together",
        );
        let refuse = |bridge: &mut Bridge, (end, why): (Verdict, &str)| {
            names.iter().for_each(|(task, agent)| bridge.refuse(task, agent, end, why));
        };
        deal.tried += names.len();
        if deal.tried > limits::TASKS_PER_CALL {
            return refuse(self, TOO_MUCH);
        }
        let next = self.members[&deal.member].next_task;
        let mut draft = Draft { bridge: self, deal, left: deal.basket.clone(), next, tasks: Vec::new() };
        let planned = plan(&mut draft);
        let Draft { left, next, tasks, .. } = draft;
        let bytes = deal.bytes + tasks.iter().map(|(task, _)| codec::encoded_len(task)).sum::<usize>();
        if let Err(why) = planned {
            return refuse(self, ((State::TaskError, reason), &why));
        } else if bytes > limits::PRELOADED_BYTES || deal.tasks.len() + tasks.len() > limits::TASKS_PER_CALL {
            return refuse(self, TOO_MUCH);
        }
        self.members.entry(deal.member).and_modify(|member| member.next_task = next);
        (deal.basket, deal.bytes) = (left, bytes);
        for (task, note) in tasks {
            self.track(task.id, task.work.kind(), deal.agent, note, true);
            deal.tasks.push(task);
        }
    }
}

/// The executor that a task is for.
enum Host {
    Running(TaskId),
    New(Newcomer),
}

/// An executor that has yet to be started.
struct Newcomer {
    holding: MesosResources,
    fingerprint: u64,
}

impl Draft<'_> {
    /// `group` has the first task, and the executor's id.
    fn add_command(
        &mut self,
        task: &TaskInfo,
        group: Option<(TaskId, &Id)>,
        executor: Option<Newcomer>,
    ) -> Result<(), String> {
        let (mut holding, executor_id) =
            (self.admit(task)?, group.map_or(&task.task_id, |(_, executor)| executor));
        let fingerprint = executor.as_ref().map(|executor| executor.fingerprint);
        executor.into_iter().for_each(|executor| holding.merge(executor.holding));
        let process = self.setting(executor_id, &holding).command(task)?;
        let note = Note {
            fingerprint,
            group: group.map(|(first, _)| first),
            ..note_of(&task.task_id, &task.name, executor_id, &holding)
        };
        self.push(&holding, Work::Command(process), note)
    }

    fn add_assigned(
        &mut self,
        tasks: Vec<TaskInfo>,
        mut info: ExecutorInfo,
        is_group: bool,
    ) -> Result<(), String> {
        let (found, executor_id) = (self.find(&info)?, info.executor_id.clone());
        let mut holdings: Vec<_> = tasks.iter().map(|task| self.admit(task)).collect::<Result<_, _>>()?;
        // They are given to a process as it starts.
        let mut fixtures = MesosResources::default();
        holdings.iter_mut().for_each(|holding| fixtures.merge(take_fixtures(holding)));
        let executor = match found {
            Host::Running(_) if fixtures != MesosResources::default() => {
                return Err(
                    "in Tender, only the tasks that start an executor can bring it volumes or GPUs".into()
                );
            }
            Host::Running(id) => id,
            Host::New(Newcomer { mut holding, fingerprint }) => {
                holding.merge(fixtures);
                info.framework_id = Some(self.bridge.profile.id());
                let name = info.name.clone().unwrap_or_default();
                let (framework, agent_id, hostname) =
                    (self.bridge.profile.info.clone(), Id::of(self.deal.agent), self.deal.host.to_string());
                let process = self.setting(&executor_id, &holding).executor(ExecutorSetup {
                    executor: info,
                    framework,
                    agent_id,
                    hostname,
                })?;
                let (id, note) = (
                    self.next,
                    Note {
                        fingerprint: Some(fingerprint),
                        ..note_of(&executor_id, &name, &executor_id, &holding)
                    },
                );
                self.push(&holding, Work::Executor(process), note)?;
                id
            }
        };
        let group = is_group.then_some((self.next, tasks.len()));
        for (task, holding) in tasks.into_iter().zip(holdings) {
            let note = Note {
                group: group.map(|(first, _)| first),
                ..note_of(&task.task_id, &task.name, &executor_id, &holding)
            };
            self.push(&holding, Work::Assigned { executor, data: Assignment { task, group }.pack() }, note)?;
        }
        Ok(())
    }

    /// A new one takes its resources from the offer.
    fn find(&mut self, info: &ExecutorInfo) -> Result<Host, String> {
        info.executor_id.check("an executor")?;
        if info.framework_id.as_ref().is_some_and(|id| *id != self.bridge.profile.id()) {
            return Err("the executor names another framework".into());
        }
        let wanted = MesosResources::read(&info.resources, &self.deal.role)?;
        let kind = info.kind.filter(|&kind| kind == ExecutorType::Default);
        let plain = ExecutorInfo {
            kind,
            framework_id: None,
            resources: wanted.write(&self.deal.role, true),
            ..info.clone()
        };
        let fingerprint = Digest::of(json::write(&plain).to_string().as_bytes()).number();
        match self.bridge.executors.get(&(self.deal.agent, info.executor_id.clone())) {
            Some(&id)
                if id.framework == self.deal.member
                    && self.bridge.tasks[&id].note.fingerprint == Some(fingerprint) =>
            {
                Ok(Host::Running(id))
            }
            Some(_) => Err(format!(
                "an executor {} is running there with another ExecutorInfo, or in another role",
                info.executor_id
            )),
            None => Ok(Host::New(Newcomer { holding: self.left.take(wanted)?, fingerprint })),
        }
    }

    /// Gives what the task takes of the offer.
    fn admit(&mut self, task: &TaskInfo) -> Result<MesosResources, String> {
        task.task_id.check("a task")?;
        if task.agent_id != Id::of(self.deal.agent) {
            return Err(format!("the task names another agent than the offer's, {}", self.deal.agent));
        }
        let wanted = MesosResources::read(&task.resources, &self.deal.role)?;
        if wanted.parts.is_empty() {
            return Err("the task uses no resources".into());
        }
        self.left.take(wanted)
    }

    fn setting<'a>(&'a self, executor: &'a Id, holding: &'a MesosResources) -> Setting<'a> {
        Setting { profile: &self.bridge.profile, agent: self.deal.agent, executor, volumes: &holding.volumes }
    }

    fn push(&mut self, holding: &MesosResources, work: Work, note: Note) -> Result<(), String> {
        let is_task = |work: &Work| work.kind() != TaskKind::Executor;
        let is_namesake = |(other, its): &(TaskSpec, Note)| is_task(&other.work) && its.id == note.id;
        if is_task(&work)
            && (self.bridge.by_name.contains_key(&note.id) || self.tasks.iter().any(is_namesake))
        {
            return Err(format!("the framework has a task {} already", note.id));
        }
        // The role * cannot tell what its pool has reserved.
        let unreserved = holding
            .parts
            .get(&None)
            .filter(|_| self.deal.role != ANY_ROLE)
            .map(|part| Box::new(part.quantities().clone()));
        let (id, name, resources) = (self.next, name_from(&note.id.value), holding.total());
        let task = TaskSpec { id, name, resources, work, note: note.clone().pack(), unreserved };
        task.check().map_err(|why| why.to_string())?;
        self.next.number += 1;
        self.tasks.push((task, note));
        Ok(())
    }
}

fn note_of(id: &Id, name: &str, executor: &Id, holding: &MesosResources) -> Note {
    let name = name_from(name).map(|name| name.to_string()).unwrap_or_default();
    Note {
        id: id.clone(),
        name,
        executor: executor.clone(),
        fingerprint: None,
        group: None,
        reserved: holding.reserved(),
    }
}

/// Removes the volumes and the GPUs.
fn take_fixtures(holding: &mut MesosResources) -> MesosResources {
    let mut fixtures =
        MesosResources { volumes: std::mem::take(&mut holding.volumes), ..MesosResources::default() };
    for (lot, part) in &mut holding.parts {
        fixtures.add(lot.clone(), &Resources::default().with(Kind::Gpus, part.get(&Kind::Gpus)));
        *part = std::mem::take(part).with(Kind::Gpus, Amount::ZERO);
    }
    fixtures
}
