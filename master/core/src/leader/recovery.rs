//! Making master, agents and schedulers agree again after a connection broke or a leader began.
//!
//! An agent lists all its tasks whenever it connects, and every later launch passes through here. So while
//! an agent is connected the master knows exactly what it has, and can speak for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::AgentSpec;
use tender_protocol::messages::agent::{HeldTask, ToAgent};
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::messages::views::Step;
use tender_protocol::{
    AgentId, FrameworkId, Reason, Refusal, Resources, Status, TaskId, TaskKind, TaskSpec, TaskState, Tenure,
    Version, check_note_length, codec, limits,
};

use super::seats::Seat;
use super::task::Task;
use super::{Core, Presence};

/// What an agent says of itself as it connects.
#[derive(Default)]
pub(super) struct Report {
    pub(super) incarnation: u64,
    /// The latest that both the agent and its keeper have.
    pub(super) version: Version,
    pub(super) fault: Option<String>,
    pub(super) seat: Seat,
    tasks: BTreeMap<TaskId, HeldTask>,
    bytes: usize,
}

impl Report {
    pub(super) fn add(&mut self, task: HeldTask) -> Result<(), Refusal> {
        self.bytes += codec::encoded_len(&task);
        // An agent can hold tasks that were written off, on top of those that the master counts.
        if self.tasks.len() >= 2 * limits::TASKS_PER_AGENT || self.bytes > limits::BACKLOG_BYTES {
            return Err(Refusal::Violation("the agent reports too many tasks".into()));
        }
        if matches!(task.state, TaskState::Preempted | TaskState::Unreachable) {
            return Err(Refusal::Violation(format!(
                "an agent cannot report that {} is {}",
                task.id, task.state
            )));
        }
        task.eviction.as_deref().map(Reason::check).transpose()?;
        check_note_length(task.note.len(), limits::TASK_NOTE_BYTES)?;
        if !task.resources.is_concrete() {
            return Err(Refusal::Violation(format!("the ports of {} are not named", task.id)));
        }
        self.tasks.insert(task.id, task);
        Ok(())
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &HeldTask> {
        self.tasks.values()
    }

    pub(super) fn check_against(&self, total: &Resources) -> Result<(), Refusal> {
        let mut left = total.clone();
        let mut live = self.tasks.values().filter(|task| !task.state.is_terminal());
        match live.find(|task| left.take(&task.resources.clone().with_volumes([])).is_none()) {
            None => Ok(()),
            Some(task) => Err(Refusal::Invalid(format!(
                "{} and the agent's other running tasks hold more than it now has; give it its former --resources",
                task.id
            ))),
        }
    }
}

/// Tasks that were assigned to an agent's executors while it was away. Refusing them would have schedulers
/// launch them again and again.
#[derive(Default)]
pub(super) struct Postponed {
    tasks: BTreeMap<TaskId, TaskSpec>,
    bytes: usize,
}

impl Postponed {
    pub(super) fn push(&mut self, task: TaskSpec) {
        self.bytes += codec::encoded_len(&task);
        self.tasks.insert(task.id, task);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(TaskId) -> bool) {
        self.tasks.retain(|&id, _| keep(id));
        self.bytes = self.tasks.values().map(codec::encoded_len).sum();
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes > limits::POSTPONED_BYTES
    }
}

/// Strays are charged to this id, which no framework has.
pub(super) const NOBODY: FrameworkId = FrameworkId(0);

impl Core {
    /// Starts the timeouts of all who are in the registry.
    pub(super) fn await_members(&mut self) {
        for id in self.registry.agents.keys().copied().collect::<Vec<_>>() {
            if self.is_unreachable(id) {
                self.set_agent_presence(id, Presence::Gone);
            } else {
                self.await_agent(id, Duration::ZERO);
                self.awaited.insert(id);
            }
        }
        self.allocator.set_recovering(!self.awaited.is_empty());
        let frameworks = self.registry.frameworks.iter().filter(|(_, framework)| framework.ending.is_none());
        for id in frameworks.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.await_framework(id);
        }
    }

    /// The agent has reported, or has been given up.
    pub(super) fn stop_awaiting(&mut self, agent: AgentId) {
        if self.awaited.remove(&agent) && self.awaited.is_empty() {
            self.allocator.set_recovering(false);
            self.answer_heirs();
            self.tell_watchers(&Notice::Recovered);
        }
    }

    /// Replaces what the master believed of an agent with what the agent reports.
    pub(super) fn adopt(&mut self, agent: AgentId, report: Report) {
        let Some(state) = self.agents.get_mut(&agent) else { return };
        (state.is_in_ledger, state.version) = (true, Some(report.version));
        state.strays.clear();
        state.resending.clear();
        let mut postponed = std::mem::take(&mut state.postponed).tasks;
        postponed.retain(|&id, _| {
            let is_wanted = self
                .tasks
                .get(id)
                .is_some_and(|task| !task.kill_requested && self.registry.stands(task.tenure, id.framework));
            is_wanted && !report.tasks.contains_key(&id)
        });
        let missing = self
            .tasks
            .open_on(agent)
            .filter(|id| !report.tasks.contains_key(id) && !postponed.contains_key(id));
        for id in missing.collect::<Vec<_>>() {
            self.write_off(id);
        }

        let info = self.registry.agents[&agent].info.clone();
        self.allocator.remove_agent(agent);
        let spec = AgentSpec {
            name: info.name,
            total: info.total,
            attributes: info.attributes,
            only_user: info.only_user,
            version: report.version,
            reservations: self.reservations_on(agent),
        };
        self.allocator.add_agent(agent, spec);
        self.set_fault(agent, report.fault);
        self.note_version_of_worker(agent, report.version);
        self.review_warnings_soon();
        for held in report.tasks.into_values() {
            let is_elsewhere = self.tasks.get(held.id).is_some_and(|task| task.tenure.agent != agent);
            if is_elsewhere || !self.registry.has_issued(held.id.framework) {
                self.adopt_stray(agent, held);
            } else {
                self.adopt_task(agent, held);
            }
        }
        postponed.into_values().for_each(|task| self.send_launch(agent, task));
        for task in self.registry.to_be_killed_on(agent).collect::<Vec<_>>() {
            self.forget_kill_if_done(agent, task);
        }
    }

    /// An agent speaks only for itself, so this task gets no record. Nor is the agent refused over it: a
    /// scheduler that used an id twice may be the one at fault.
    fn adopt_stray(&mut self, agent: AgentId, held: HeldTask) {
        if !held.state.is_terminal() {
            self.allocator.charge(NOBODY, agent, &held.resources).expect("the report was checked");
            self.agents.modify(agent, |state| _ = state.strays.insert(held.id, held.resources));
            self.send_to_agent(agent, ToAgent::Kill(held.id, None));
        }
    }

    /// Settles a status of a task that is not open on this agent: a stray's, or one that was sent again and
    /// crossed its acknowledgement.
    pub(super) fn dismiss_status(&mut self, agent: AgentId, status: &Status) {
        self.send_to_agent(agent, ToAgent::Acknowledge { task: status.task, sequence: status.sequence });
        if status.state.is_terminal()
            && let Some(resources) =
                self.agents.get_mut(&agent).and_then(|state| state.strays.remove(&status.task))
        {
            self.allocator.release(NOBODY, agent, &resources);
        }
    }

    fn adopt_task(&mut self, agent: AgentId, held: HeldTask) {
        let (id, tenure) = (held.id, self.registry.tenure(agent));
        if !held.state.is_terminal() {
            self.allocator.charge(id.framework, agent, &held.resources).expect("the report was checked");
            self.allocator.exempt(id.framework, agent, held.unreserved.as_deref(), true);
        }
        if self.tasks.get(id).is_none() {
            self.tasks.insert(id, Task::new(held.kind, tenure, held.launched));
        }
        let is_kill_stored = self.registry.is_to_be_killed(agent, id);
        let order = self.tasks.update(id, |task| {
            (task.name, task.kind, task.resources) = (held.name, held.kind, held.resources);
            (task.launched, task.state, task.sequence) = (held.launched, held.state, held.sequence);
            (task.tenure, task.retired, task.is_unheard) = (tenure, false, false);
            (task.reported_health, task.note, task.unreserved) = (held.health, held.note, held.unreserved);
            if is_kill_stored {
                (task.kill_requested, task.eviction) = (true, None);
            } else if !task.kill_requested {
                (task.kill_requested, task.eviction) = (held.eviction.is_some(), held.eviction);
            }
            if task.state == TaskState::Killed && task.eviction.is_some() {
                task.state = TaskState::Preempted;
            }
            task.kill_requested.then(|| task.eviction.as_deref().cloned())
        });
        self.tell_of_find(id);
        if !self.frameworks.contains_key(&id.framework) || (id.is_driver() && !self.registry.is_driving(id)) {
            self.kill(id);
        } else if let Some(eviction) = order.flatten() {
            self.order_kill(id, eviction);
        }
    }

    /// Retires a task that its agent will never report on again. The agent's account is about to be closed,
    /// or has been, so nothing is released.
    pub(super) fn write_off(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(id) else { return };
        let verdict = match task.state {
            TaskState::Staging
                if task.kill_requested
                    && task.eviction.is_none()
                    && self.registry.stands(task.tenure, id.framework) =>
            {
                Some((TaskState::Killed, Reason::KilledEarly))
            }
            TaskState::Staging => Some(self.fate_of_unknown(id, task.tenure)),
            TaskState::Running => Some((TaskState::Lost, Reason::AgentLost)),
            _ => None,
        };
        let at = self.now;
        self.tasks.update(id, |task| {
            (task.retired, task.is_unheard) = (true, true);
            if let Some((state, reason)) = verdict {
                task.state = state;
                task.record(Step { at, state, reason: Some(reason) });
            }
        });
        self.announce_end(id);
    }

    /// What became of a task that was sent to an agent in this tenure, and that the agent does not have.
    fn fate_of_unknown(&self, id: TaskId, tenure: Tenure) -> (TaskState, Reason) {
        if self.registry.stands(tenure, id.framework) && !self.registry.is_inherited_from_backup(id) {
            (TaskState::NeverStarted, Reason::NotDelivered)
        } else {
            (TaskState::Lost, Reason::AgentLost)
        }
    }

    /// Tells the scheduler how a retired task ended, as far as the master knows.
    fn announce_end(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(id) else { return };
        let may_lack_result = task.has_result || task.recorded < task.sequence;
        let (state, reason) = match (task.kind, task.state) {
            (TaskKind::Assigned(_), TaskState::Finished) if may_lack_result => {
                (TaskState::Lost, Some(Reason::AgentLost))
            }
            _ => (task.state, task.reason().cloned()),
        };
        let status = Status { task: id, sequence: 0, state, reason, at: self.now, data: Default::default() };
        self.notify(id.framework, Notice::Status { agent: task.tenure.agent, status });
    }

    /// Has the statuses and the drains that a returning scheduler may have missed sent again.
    pub(super) fn ask_for_statuses(&mut self, framework: FrameworkId) {
        let agents: BTreeSet<_> = self.tasks.open_of(framework).map(|(_, task)| task.tenure.agent).collect();
        for agent in agents {
            self.send_to_agent(agent, ToAgent::Resend(framework));
            if let Some(state) = self.agents.get_mut(&agent).filter(|_| self.watchers.contains(&framework)) {
                state.resending.insert(framework);
            }
            if self.drain_deadline(agent).is_some() {
                self.tell_of_drain(framework, agent);
            }
        }
    }

    /// Makes sure that the scheduler will hear the end of a task that it believes to be live.
    pub(super) fn reconcile(&mut self, id: TaskId, kind: TaskKind, tenure: Tenure) -> Result<(), Refusal> {
        match self.tasks.get(id) {
            Some(task) if task.tenure.agent != tenure.agent => {
                self.reject(id, tenure.agent, (TaskState::Lost, Reason::AgentLost));
            }
            Some(task) if task.retired => self.announce_end(id),
            Some(_) => self.wait_for(id),
            None if self.registry.stands(tenure, id.framework)
                && self.agent_session(tenure.agent).is_none() =>
            {
                if self.tasks.room_of(id.framework) == 0 {
                    return Err(Refusal::Violation("the scheduler claims too many tasks".into()));
                }
                // Only the agent knows. Its return or its loss settles this, as for any other task.
                let mut task = Task::new(kind, tenure, self.now);
                task.kill_requested = self.registry.is_to_be_killed(tenure.agent, id);
                self.tasks.insert(id, task);
                self.wait_for(id);
            }
            None => {
                let fate = match self.fate_of_unknown(id, tenure) {
                    (TaskState::NeverStarted, _) if self.registry.is_to_be_killed(tenure.agent, id) => {
                        (TaskState::Killed, Reason::KilledEarly)
                    }
                    fate => fate,
                };
                self.reject(id, tenure.agent, fate);
            }
        }
        Ok(())
    }
}
