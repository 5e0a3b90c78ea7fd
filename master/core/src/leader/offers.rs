//! Sending offers, and launching the tasks of those that are accepted.

use tender_allocator::Offer;
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::scheduler::{self, Accept, Notice};
use tender_protocol::{
    AgentId, Filter, FrameworkId, Reason, Refusal, Resources, Status, TaskId, TaskKind, TaskSpec, TaskState,
    TooNew, codec, limits,
};

use super::Core;
use super::frameworks::own;
use super::task::Task;

/// How long an agent is not offered to a framework that ran into a limit there, or found the agent too old.
const UNSUITED_FILTER: Filter = Filter::For(std::time::Duration::from_secs(1));

/// The end of a task that is not launched.
pub(super) type Rejection = (TaskState, Reason);

pub(super) fn invalid(why: impl std::fmt::Display) -> Rejection {
    (TaskState::Invalid, Reason::Invalid(Reason::text(why)))
}

/// The tasks that a scheduler has sent ahead of its next accept.
#[derive(Default)]
pub(super) struct Preloaded {
    tasks: Vec<TaskSpec>,
    bytes: usize,
}

impl Core {
    pub(super) fn make_offers(&mut self) {
        self.expire_gangs();
        let expired = self.allocator.expire(self.now);
        self.meters.expired_offers.inc_by(expired.len() as u64);
        self.rescind(expired);
        for offer in self.allocator.allocate(self.now) {
            self.meters.offered(&offer);
            let Offer { id, framework, agent, resources, cut, .. } = offer;
            if self.take_for_driver(framework, agent, id) {
                continue;
            }
            let info = &self.registry.agents[&agent].info;
            let offer = scheduler::Offer {
                id,
                tenure: self.registry.tenure(agent),
                agent_name: info.name.clone(),
                host: info.host.clone(),
                attributes: info.attributes.clone(),
                resources,
                cut,
                background: self.background(framework, agent),
            };
            self.notify(framework, Notice::Offer(offer));
        }
        self.preempt();
        for (framework, surplus) in self.allocator.review_shares(self.now) {
            self.notify(framework, Notice::OverShare(surplus));
        }
    }

    pub(super) fn rescind(&mut self, offers: Vec<Offer>) {
        offers.into_iter().for_each(|offer| self.notify(offer.framework, Notice::Rescind(offer.id)));
    }

    pub(super) fn preload(&mut self, framework: FrameworkId, task: TaskSpec) -> Result<(), Refusal> {
        let Preloaded { tasks, bytes } = self.preloaded(framework);
        *bytes += codec::encoded_len(&task);
        if *bytes > limits::PRELOADED_BYTES || tasks.len() == limits::TASKS_PER_CALL {
            return Err(Refusal::Violation("too much was sent ahead of one call".into()));
        }
        tasks.push(task);
        Ok(())
    }

    fn preloaded(&mut self, framework: FrameworkId) -> &mut Preloaded {
        &mut self.frameworks.get_mut(&framework).expect("a subscribed framework is live").preloaded
    }

    pub(super) fn accept(&mut self, framework: FrameworkId, accept: Accept) -> Result<(), Refusal> {
        let Accept { agent, offers, mut tasks, levels, mut filter } = accept;
        tasks.splice(..0, std::mem::take(self.preloaded(framework)).tasks);
        if tasks.len().max(offers.len()).max(levels.len()) > limits::TASKS_PER_CALL {
            return Err(Refusal::Violation(format!(
                "a call can have at most {} tasks",
                limits::TASKS_PER_CALL
            )));
        }

        let room = self.tasks.room_for(framework, agent);
        let (mut candidates, mut version_lacked) = (Vec::with_capacity(tasks.len()), None);
        for task in tasks {
            if self.is_repeat(framework, agent, task.id)? {
                continue;
            }
            if let Err(rejection) = self.check_launch(agent, &task) {
                if let (_, Reason::AgentTooOld(needed)) = rejection {
                    version_lacked = version_lacked.max(Some(needed));
                }
                self.reject(task.id, agent, rejection);
            } else if candidates.len() >= room {
                filter = UNSUITED_FILTER;
                self.reject(task.id, agent, (TaskState::NeverStarted, Reason::Overloaded));
            } else {
                candidates.push(task);
            }
        }

        if let Some(needed) = version_lacked {
            self.allocator.avoid_agents_before(framework, &offers, needed);
            filter = UNSUITED_FILTER;
        }
        levels.into_iter().for_each(|level| self.allocator.set_level(framework, level, self.now));
        let requests = candidates.iter().map(|task| &task.resources);
        let Ok(grants) = self.allocator.accept((framework, agent), &offers, requests, filter, self.now)
        else {
            candidates
                .iter()
                .for_each(|task| self.reject(task.id, agent, (TaskState::NeverStarted, Reason::OfferGone)));
            return Ok(());
        };
        let mut granted = candidates.into_iter().zip(grants).peekable();
        while let Some((task, grant)) = granted.next() {
            let is_paid_for = |(next, grant): &(TaskSpec, Result<Resources, _>)| {
                next.work.kind() == TaskKind::Assigned(task.id)
                    && grant.as_ref().is_ok_and(|it| !it.quantities().is_empty())
            };
            match grant {
                // Or else processes could be started without an offer.
                Ok(resources)
                    if task.work.kind() == TaskKind::Executor
                        && resources.quantities().is_empty()
                        && !granted.peek().is_some_and(is_paid_for) =>
                {
                    self.allocator.release(framework, agent, &resources);
                    self.reject(
                        task.id,
                        agent,
                        invalid("an executor with no resources needs a task that has some"),
                    );
                }
                Ok(resources) => self.launch(agent, TaskSpec { resources, ..task }),
                Err(shortfall) => {
                    self.reject(task.id, agent, invalid(format!("it does not fit its offer: {shortfall}")));
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_launch(&self, agent: AgentId, task: &TaskSpec) -> Result<(), Rejection> {
        task.check().and_then(|()| self.check_cluster_version(task)).map_err(invalid)?;
        if let Some(version) = self.agents.get(&agent).and_then(|state| state.version) {
            codec::check(version, task)
                .map_err(|TooNew(needed)| (TaskState::NeverStarted, Reason::AgentTooOld(needed)))?;
        }
        self.check_volumes(task)?;
        self.tasks.get(task.id).map_or(Ok(()), |_| Err(invalid("another agent has a task with this id")))
    }

    /// Whether this launch has been seen before, by this leader or by the agent. Its status will come then.
    pub(super) fn is_repeat(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        task: TaskId,
    ) -> Result<bool, Refusal> {
        if own(framework, task)?.incarnation != self.registry.frameworks[&framework].incarnation {
            return Err(Refusal::Violation(format!("{task} is of another instance of the scheduler")));
        }
        let last =
            &mut self.frameworks.get_mut(&framework).expect("a subscribed framework is live").last_launch;
        let is_repeat =
            Some(task) <= *last || self.tasks.get(task).is_some_and(|known| known.tenure.agent == agent);
        *last = Some(task).max(*last);
        Ok(is_repeat)
    }

    /// Sends a task, for which the ledger has been charged, to its agent.
    pub(super) fn launch(&mut self, agent: AgentId, task: TaskSpec) {
        let framework = task.id.framework;
        if let Err(rejection) = self.check_destination(agent, &task) {
            self.allocator.release(framework, agent, &task.resources);
            return self.reject(task.id, agent, rejection);
        }
        // An executor that is being waited for is of an earlier tenure, and its tasks share its fate.
        let executor =
            if let TaskKind::Assigned(executor) = task.work.kind() { self.tasks.get(executor) } else { None };
        let (id, tenure) =
            (task.id, executor.map_or_else(|| self.registry.tenure(agent), |executor| executor.tenure));
        self.tasks.insert(id, Task::launched(&task, tenure, self.now));
        self.meters.launches.inc();
        self.allocator.exempt(framework, agent, task.unreserved.as_deref(), true);
        match self.agents.get_mut(&agent).filter(|state| state.presence.session().is_none()) {
            Some(away) => {
                away.postponed.push(task);
                self.wait_for(id);
            }
            None => self.send_launch(agent, task),
        }
    }

    pub(super) fn send_launch(&mut self, agent: AgentId, task: TaskSpec) {
        let user = self.registry.frameworks[&task.id.framework].user.clone();
        let (volumes, token) =
            (self.volume_sizes(&task), task.id.is_driver().then(|| self.drivers.token_of(task.id)));
        self.send_to_agent(agent, ToAgent::Launch { user, task: Box::new(task), volumes, token });
    }

    /// A process comes with an offer, so its agent is connected. An executor's may be away.
    fn check_destination(&self, agent: AgentId, task: &TaskSpec) -> Result<(), Rejection> {
        let TaskKind::Assigned(id) = task.work.kind() else { return Ok(()) };
        let not_an_executor = || invalid(format!("{id} is not an executor of this framework on {agent}"));
        match self.tasks.get(id) {
            _ if id.framework != task.id.framework => Err(not_an_executor()),
            Some(executor) if executor.kind != TaskKind::Executor || executor.tenure.agent != agent => {
                Err(not_an_executor())
            }
            Some(executor) if executor.is_live() && self.agents[&agent].postponed.is_full() => {
                Err((TaskState::NeverStarted, Reason::Overloaded))
            }
            Some(executor) if executor.is_live() => Ok(()),
            _ => Err((TaskState::NeverStarted, Reason::ExecutorEnded)),
        }
    }

    pub(super) fn reject(&mut self, task: TaskId, agent: AgentId, (state, reason): Rejection) {
        self.meters.task_ended(state);
        self.notify(
            task.framework,
            Notice::Status { agent, status: Status::verdict(task, state, reason, self.now) },
        );
    }
}
