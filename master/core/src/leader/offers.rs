//! Sending offers, and launching the tasks and gangs of those that are accepted.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_allocator::{Decisions, DemandChange, GangEnd, Offer};
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::records::CommandLine;
use tender_protocol::messages::scheduler::{self, Accept, Notice};
use tender_protocol::{
    AgentId, DemandId, Filter, FrameworkId, Gang, Needs, OfferId, Reason, Refusal, Resources, Status, TaskId,
    TaskKind, TaskSpec, TaskState, TooNew, Version, VolumeId, Work, codec, limits,
};

use super::Core;
use super::frameworks::own;
use crate::cluster::{Revealed, Task, TaskTable, gang_ids, groups_on};
use crate::compat;

/// How long an agent is not offered to a framework that ran into a limit there, or found the agent too old.
const UNSUITED_FILTER: Filter = Filter::For(Duration::from_secs(1));

/// The end of a task that is not launched.
pub(super) type Rejection = (TaskState, Reason);

fn invalid(why: impl std::fmt::Display) -> Rejection {
    (TaskState::Invalid, Reason::Invalid(Reason::text(why)))
}

/// The tasks of a gang, each with its agent.
type Members = Vec<(AgentId, TaskSpec)>;

/// What a task has turned out to need, if it was rejected because its agent cannot run it.
fn unmet_needs((_, reason): &Rejection) -> Needs {
    match reason {
        Reason::AgentTooOld(version) => Needs::of_version(*version),
        Reason::NoContainers(_) => Needs { container: Some([].into()), ..Needs::default() },
        _ => Needs::default(),
    }
}

impl Core {
    /// Runs the allocator, and carries out its decisions.
    pub(super) fn make_offers(&mut self) {
        let Decisions { ended_gangs, expired, offers, preemptions, surpluses } =
            self.allocator.advance(&|agent| groups_on(&self.tasks, &self.agents, agent), self.now);
        for (id, gang, end) in ended_gangs {
            match end {
                GangEnd::Failed(failure) => self.notify(id, Notice::GangFailed(gang, failure)),
                GangEnd::Dissolved => self.notify(id, Notice::GangDissolved(gang)),
            }
        }
        self.metrics.expired_offers.inc_by(expired.len() as u64);
        self.rescind(expired);
        for offer in offers {
            self.metrics.offered(&offer);
            if self.controllers.drivers.awaits_offer(offer.framework) {
                self.consult(|controllers, view| controllers.drivers.take_offer(view, &offer));
                continue;
            }
            let Offer { id, framework, agent, resources, cut, .. } = offer;
            let is_watcher = self.watchers.contains(framework);
            let background =
                if is_watcher { compat::background(&self.view(), framework, agent) } else { None };
            let info = &self.registry.agents[&agent].info;
            let offer = scheduler::Offer {
                id,
                epoch: self.registry.epoch(agent),
                agent_name: info.name.clone(),
                host: info.host.clone(),
                attributes: info.attributes.clone(),
                resources,
                cut,
                background,
            };
            self.notify(framework, Notice::Offer(offer));
        }
        self.preempt(preemptions);
        for (framework, surplus) in surpluses {
            self.notify(framework, Notice::OverShare(surplus));
        }
    }

    pub(super) fn rescind(&mut self, offers: Vec<Offer>) {
        for offer in offers {
            self.notify(offer.framework, Notice::Rescind(offer.id));
        }
    }

    /// Launches each task of an accept that is valid and fits its offers, and rejects the others.
    pub(super) fn accept(&mut self, framework: FrameworkId, accept: Accept) -> Result<(), Refusal> {
        let Accept { agent, offers, mut tasks, levels, mut filter } = accept;
        tasks.splice(..0, self.preloaded.take(framework));
        let most = limits::TASKS_PER_CALL;
        if tasks.len().max(offers.len()).max(levels.len()) > most {
            return Err(Refusal::Violation(format!("a call can have at most {most} tasks")));
        }

        let slots = self.tasks.task_slots_on(framework, agent);
        let lent_for = self.allocator.query().lent_for(&offers);
        let (mut candidates, mut unmet) = (Vec::with_capacity(tasks.len()), Needs::default());
        for mut task in tasks {
            if self.is_repeat(framework, agent, task.id)? {
                continue;
            }
            if let Err(rejection) = self.check_launch(agent, &mut task, lent_for) {
                unmet = unmet.and(&unmet_needs(&rejection));
                self.reject(task.id, agent, rejection);
            } else if candidates.len() >= slots {
                filter = UNSUITED_FILTER;
                self.reject(task.id, agent, (TaskState::NeverStarted, Reason::Overloaded));
            } else {
                candidates.push(task);
            }
        }

        if unmet != Needs::default() {
            self.allocator.change_demand(framework, DemandChange::Needs(&offers, &unmet), self.now);
            filter = UNSUITED_FILTER;
        }
        for level in levels {
            self.allocator.change_demand(framework, DemandChange::Level(level), self.now);
        }
        let requests = candidates.iter().map(|task| &task.resources);
        let Ok(grants) = self.allocator.accept((framework, agent), &offers, requests, filter, self.now)
        else {
            for task in candidates {
                self.reject(task.id, agent, (TaskState::NeverStarted, Reason::OfferGone));
            }
            return Ok(());
        };
        let mut granted = candidates.into_iter().zip(grants).peekable();
        while let Some((task, grant)) = granted.next() {
            let is_paid_for = |(next, grant): &(TaskSpec, Result<Resources, _>)| {
                next.work.kind() == TaskKind::Assigned(task.id)
                    && grant.as_ref().is_ok_and(|granted| !granted.quantities().is_empty())
            };
            match grant {
                // Without this check, processes could be started without an offer.
                Ok(resources)
                    if task.work.kind() == TaskKind::Executor
                        && resources.quantities().is_empty()
                        && !granted.peek().is_some_and(is_paid_for) =>
                {
                    let task = TaskSpec { resources, ..task };
                    TaskTable::refund(&mut self.allocator, &task, agent);
                    let rejection = invalid("an executor with no resources needs a task that has some");
                    self.reject(task.id, agent, rejection);
                }
                Ok(resources) => self.launch(agent, TaskSpec { resources, ..task }),
                Err(shortfall) => {
                    self.reject(task.id, agent, invalid(format!("it does not fit its offer: {shortfall}")));
                }
            }
        }
        Ok(())
    }

    /// Checks a task that is to be launched, and gives it its time limit. Its offers may be lent for a time.
    fn check_launch(
        &mut self,
        agent: AgentId,
        task: &mut TaskSpec,
        lent_for: Option<Duration>,
    ) -> Result<(), Rejection> {
        self.limit_time(task, lent_for).map_err(invalid)?;
        // Until every master is upgraded, no scheduler could attach to the pipe and close it.
        if let Work::Command(process) | Work::Executor(process) = &mut task.work {
            process.prefers_pipe &= self.registry.version() > Version::FIRST;
        }
        task.check().and_then(|()| self.registry.check_version(task)).map_err(invalid)?;
        if let Some(version) = self.agents.get(&agent).and_then(|state| state.version) {
            codec::check(version, task)
                .map_err(|TooNew(needed)| (TaskState::NeverStarted, Reason::AgentTooOld(needed)))?;
        }
        if task.work.process().is_some_and(|process| process.image.is_some())
            && let Some(why) = self.agents.get(&agent).and_then(|state| state.obstacle_to_containers.as_ref())
        {
            return Err((TaskState::NeverStarted, Reason::NoContainers(Reason::text(why))));
        }
        self.check_volumes(task)?;
        self.secrets_of(task).map_err(invalid)?;
        self.tasks.get(task.id).map_or(Ok(()), |_| Err(invalid("another agent has a task with this id")))
    }

    /// Whether this launch has been seen before, by this leader or by the agent. Its status will come then.
    fn is_repeat(&mut self, framework: FrameworkId, agent: AgentId, task: TaskId) -> Result<bool, Refusal> {
        if own(framework, task)?.incarnation != self.registry.frameworks[&framework].incarnation {
            return Err(Refusal::Violation(format!("{task} belongs to another instance of the scheduler")));
        }
        let last = &mut self.frameworks.live_mut(framework).last_launch;
        let is_repeat =
            Some(task) <= *last || self.tasks.get(task).is_some_and(|known| known.epoch.agent == agent);
        *last = Some(task).max(*last);
        Ok(is_repeat)
    }

    /// Sends a task, for which the ledger has been charged, to its agent.
    pub(super) fn launch(&mut self, agent: AgentId, task: TaskSpec) {
        if let Err(rejection) = self.check_destination(agent, &task) {
            TaskTable::refund(&mut self.allocator, &task, agent);
            return self.reject(task.id, agent, rejection);
        }
        // An executor that is being waited for is of an earlier epoch, and its tasks share its fate.
        let executor =
            if let TaskKind::Assigned(executor) = task.work.kind() { self.tasks.get(executor) } else { None };
        let epoch = executor.map_or_else(|| self.registry.epoch(agent), |executor| executor.epoch);
        let id = task.id;
        let mut launched = Task::launched(&task, epoch, self.now);
        self.frameworks.modify(id.framework, |framework| {
            launched.command = CommandLine::of(&task, framework.last_command.as_ref());
            framework.last_command.clone_from(&launched.command);
            if !id.is_driver() && !task.resources.is_empty() {
                launched.wanted = framework.arrivals.take();
            }
        });
        self.tasks.launch(&mut self.allocator, &task, launched);
        self.expect_end(id, task.work.max_time());
        self.metrics.launches.inc();

        match self.agents.get_mut(&agent).filter(|state| state.presence().session().is_none()) {
            Some(away) => {
                away.postponed.push(task);
                self.wait_for(id);
            }
            None => self.send_launch(agent, task),
        }
    }

    /// The values of the secrets that a task asks for, which are those of its framework's user.
    fn secrets_of(&self, task: &TaskSpec) -> Result<Revealed, Refusal> {
        match &task.work {
            Work::Command(process) | Work::Executor(process) if process.all_secrets().next().is_some() => {
                self.vault.reveal(&self.registry, &self.registry.frameworks[&task.id.framework].user, process)
            }
            _ => Ok(Revealed::default()),
        }
    }

    pub(super) fn send_launch(&mut self, agent: AgentId, mut task: TaskSpec) {
        // Only work for an executor is ever postponed, so nothing has changed since the launch was checked.
        let Revealed { variables: secrets, login } = self.secrets_of(&task).unwrap_or_default();
        if let Work::Command(process) | Work::Executor(process) = &mut task.work
            && let Some(image) = process.image.as_mut().filter(|_| login.is_some())
        {
            image.login = login;
        }
        let user = self.registry.frameworks[&task.id.framework].user.clone();
        let with_size = |id: &VolumeId| Some((*id, self.registry.volumes.by_id.get(id)?.size));
        let volumes = task.resources.volumes().iter().filter_map(with_size).collect();
        let token = task.id.is_driver().then(|| self.controllers.drivers.token_of(task.id));
        let gpus = task.resources.gpus().map(|(number, _)| number).collect();
        self.send_to_agent(
            agent,
            ToAgent::Launch { user, task: Box::new(task), volumes, token, secrets, gpus },
        );
    }

    /// Checks that the executor to which a task is assigned can take it. Its agent may be away, unlike that of a
    /// process, which comes with an offer.
    fn check_destination(&self, agent: AgentId, task: &TaskSpec) -> Result<(), Rejection> {
        let TaskKind::Assigned(id) = task.work.kind() else { return Ok(()) };
        let not_an_executor = || invalid(format!("{id} is not an executor of this framework on {agent}"));
        match self.tasks.get(id) {
            _ if id.framework != task.id.framework => Err(not_an_executor()),
            Some(executor) if executor.kind != TaskKind::Executor || executor.epoch.agent != agent => {
                Err(not_an_executor())
            }
            Some(executor) if executor.is_live() && self.agents[&agent].postponed.is_full() => {
                Err((TaskState::NeverStarted, Reason::Overloaded))
            }
            Some(executor) if executor.is_live() => Ok(()),
            _ => Err((TaskState::NeverStarted, Reason::ExecutorEnded)),
        }
    }

    /// Tells a scheduler of the end of a task that gets no record here.
    pub(super) fn reject(&mut self, task: TaskId, agent: AgentId, (state, reason): Rejection) {
        self.metrics.task_ended(state);
        let status = Status::verdict(task, state, reason, self.now);
        self.notify(task.framework, Notice::Status { agent, status });
    }

    pub(super) fn declare_gang(&mut self, id: FrameworkId, gang: Gang) -> Result<(), Refusal> {
        let first = gang.demands.first().map(|&(demand, _)| demand);
        let is_whole = self.agents.absences.is_empty();
        let failure = self.allocator.declare_gang(id, gang, is_whole, self.now)?;
        if let Some((first, failure)) = first.zip(failure) {
            self.notify(id, Notice::GangFailed(first, failure));
        }
        Ok(())
    }

    /// Launches all the members of a gang, or none.
    pub(super) fn accept_gang(
        &mut self,
        id: FrameworkId,
        gang: DemandId,
        mut members: Members,
        offers: &[OfferId],
    ) -> Result<(), Refusal> {
        let first = members.first().map(|(_, task)| task.id);
        for (agent, task) in &members {
            if self.is_repeat(id, *agent, task.id)? || !first.is_some_and(|first| may_lead(first, task.id)) {
                let most = limits::GANG_MEMBERS;
                return Err(Refusal::Violation(format!(
                    "a gang must be at most {most} new tasks with consecutive ids"
                )));
            }
        }
        match self.admit_gang(id, gang, &mut members, offers) {
            Ok(grants) => {
                for ((agent, task), resources) in members.into_iter().zip(grants) {
                    let member = task.id;
                    self.launch(agent, TaskSpec { resources, ..task });
                    self.tasks.update(member, |task| task.gang = first);
                }
            }
            Err((culprit, rejection)) => {
                let unmet = unmet_needs(&rejection);
                if unmet != Needs::default() {
                    self.allocator.change_demand(id, DemandChange::Needs(offers, &unmet), self.now);
                }
                self.allocator.change_demand(id, DemandChange::Withdraw(gang), self.now);
                for (agent, task) in members {
                    let is_to_blame = culprit.is_none_or(|culprit| culprit == task.id);
                    let bystander = (TaskState::NeverStarted, Reason::GangBroken);
                    self.reject(task.id, agent, if is_to_blame { rejection.clone() } else { bystander });
                }
            }
        }
        Ok(())
    }

    /// Charges the ledger for every member; or says what stands in the way, and which member if only one does.
    fn admit_gang(
        &mut self,
        id: FrameworkId,
        gang: DemandId,
        members: &mut Members,
        offers: &[OfferId],
    ) -> Result<Vec<Resources>, (Option<TaskId>, Rejection)> {
        let lent_for = self.allocator.query().lent_for(offers);
        let mut counts = BTreeMap::<_, usize>::new();
        for (agent, task) in &mut *members {
            self.check_launch(*agent, task, lent_for).map_err(|rejection| (Some(task.id), rejection))?;
            if matches!(task.work.kind(), TaskKind::Assigned(_)) {
                return Err((Some(task.id), invalid("a gang's members must be commands or executors")));
            }
            *counts.entry(*agent).or_default() += 1;
        }
        if members.len() > self.tasks.task_slots(id)
            || counts.iter().any(|(&agent, &count)| count > self.tasks.task_slots_on(id, agent))
        {
            return Err((None, (TaskState::NeverStarted, Reason::Overloaded)));
        }
        let requests = members.iter().map(|(agent, task)| (*agent, &task.resources));
        match self.allocator.accept_gang((id, gang), offers, requests) {
            Ok(grants) => grants.map_err(|shortfall| {
                (None, invalid(format!("the gang does not fit its offers: {shortfall}")))
            }),
            Err(_) => Err((None, (TaskState::NeverStarted, Reason::OfferGone))),
        }
    }

    /// Notes a task's gang. Agents do not know of gangs, so a new leader learns of them from their schedulers.
    pub(super) fn recall_gang(&mut self, member: TaskId, first: Option<TaskId>) {
        if first.is_some_and(|first| may_lead(first, member)) {
            self.tasks.update(member, |task| task.gang = first);
        }
    }

    /// Checks that a task uses no other user's volume. Anybody may be able to join a pool, so that alone gives no right
    /// to a user's data.
    fn check_volumes(&self, task: &TaskSpec) -> Result<(), Rejection> {
        let user = || &self.registry.frameworks[&task.id.framework].user;
        for id in task.resources.volumes() {
            let owner = self.registry.volumes.by_id.get(id).and_then(|volume| volume.user.as_ref());
            if let Some(owner) = owner.filter(|&owner| owner != user()) {
                return Err(invalid(format!("the volume {id} belongs to the user {owner}")));
            }
        }
        Ok(())
    }
}

/// Whether these two ids can be of one gang's first member and of another of its members.
fn may_lead(first: TaskId, member: TaskId) -> bool {
    gang_ids(first).contains(&member)
}
