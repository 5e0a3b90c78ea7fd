//! Making Mesos's status updates from Tender's statuses.

use tender_mesos::payloads::Payload;
use tender_mesos::scheduler::{Capability, Event};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::messages::scheduler::Call;
use tender_protocol::{AgentId, Health, Reason, Status, TaskId, TaskKind, TaskState, limits};

use super::delivery::{Deferred, uuid_of};
use super::statuses::{self, StateReason, check_status, message_of, source_of, state_of, wait_status};
use super::tasks::{Queued, Task, healthy};
use super::{AgentStatus, Bridge, Effect};

/// Once a task has more updates queued than this, a check's result replaces the last such result.
const LONG_QUEUE: usize = 16;

impl Bridge {
    /// Handles a status from an agent, or with sequence number 0 from the master.
    pub(super) fn handle_status(&mut self, agent: AgentId, status: Status) {
        let Status { task: id, sequence, .. } = status;
        let Some(task) = self.tasks.get(&id) else { return self.acknowledge_to_agent(id, agent, sequence) };
        match task.kind {
            TaskKind::Executor => self.handle_executor_status(agent, status),
            _ if sequence == 0 => self.handle_verdict(agent, &status),
            // The acknowledgement has gone missing.
            _ if sequence <= task.acknowledged => self.acknowledge_to_agent(id, agent, sequence),
            _ if sequence <= task.received || task.has_ended => {}
            TaskKind::Assigned(executor)
                if status.reason == Some(Reason::ExecutorEnded) && self.tasks.contains_key(&executor) =>
            {
                self.tasks.entry(executor).and_modify(|executor| executor.task_ends.push(status));
            }
            _ => self.enqueue(&status, None),
        }
    }

    /// Handles an executor's status. Mesos reports only its end, as a `FAILURE`.
    fn handle_executor_status(&mut self, agent: AgentId, status: Status) {
        if status.state == TaskState::Unreachable {
            return;
        }
        self.acknowledge_to_agent(status.task, agent, status.sequence);
        let Some(executor) = status.state.is_terminal().then(|| self.forget(status.task)).flatten() else {
            return;
        };
        for end in &executor.task_ends {
            self.enqueue(end, status.reason.as_ref());
        }
        if status.sequence > 0 {
            // The event waits behind the executor's results, which a framework may write off when it hears of it.
            self.deferred.push_back(Deferred::Event(Event::Failure {
                agent_id: Id::of(agent),
                executor_id: Some(executor.note.id),
                status: Some(wait_status(status.reason.as_ref())),
            }));
        }
    }

    /// Passes on a status that the master has decided. It is sent at once, and never again.
    fn handle_verdict(&mut self, agent: AgentId, status: &Status) {
        let task = &self.tasks[&status.task];
        let is_end = status.state.is_terminal();
        // The agent's own word of the end is better, and is on its way to the scheduler.
        if !task.has_ended {
            let verdict = match state_of(status.state, status.reason.as_ref()) {
                (State::TaskGone, _) if (self.agent_status)(agent) == AgentStatus::Gone => {
                    (State::TaskGoneByOperator, "AGENT_REMOVED_BY_OPERATOR")
                }
                other => other,
            };
            let mut update = statuses::status(&task.note.id, verdict, Source::Master, status.at);
            update.message = status.reason.as_ref().map(message_of);
            self.send_update(self.addressed(task, update));
            if is_end {
                self.end_group_with(status);
                self.forget(status.task);
            }
        }
        if is_end {
            self.acknowledge_to_agent(status.task, agent, 0);
        }
    }

    /// Queues the updates for a status from an agent. `cause` is why the task's executor has ended, if it has.
    fn enqueue(&mut self, status: &Status, cause: Option<&Reason>) {
        let Status { task: id, sequence, .. } = *status;
        let Some(task) = self.tasks.get(&id).filter(|task| sequence > task.received) else { return };
        let updates = self.updates_for(task, status, cause).into_iter();
        let updates: Vec<_> = updates.map(|update| self.addressed(task, update)).collect();
        if status.state.is_terminal() {
            self.end_group_with(status);
            self.release(id);
        }
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.received = sequence;
        task.has_ended = status.state.is_terminal();
        if task.queue.len() > LONG_QUEUE
            && status.data.is_empty()
            && let [new] = &updates[..]
        {
            task.queue.pop_back_if(|last| {
                last.bytes == 0
                    && new.state == State::TaskRunning
                    && (last.update.state, &last.update.reason) == (new.state, &new.reason)
            });
        }
        let was_idle = task.queue.is_empty();
        let last = updates.len();
        for (update, number) in updates.into_iter().zip(1..) {
            let (sequence, bytes) = if number == last { (sequence, status.data.len()) } else { (0, 0) };
            self.queued_bytes += bytes;
            task.queue.push_back(Queued { update, sequence, bytes });
        }
        if was_idle {
            self.send_first(id);
        }
    }

    /// Whether the scheduler has left so much unacknowledged that the agents had better keep it.
    pub(crate) fn is_overfull(&self) -> bool {
        self.queued_bytes > limits::MESOS_QUEUED_BYTES
    }

    /// The updates that Mesos would send for one status: none, one or two.
    fn updates_for(&self, task: &Task, status: &Status, cause: Option<&Reason>) -> Vec<TaskStatus> {
        let update_from = |verdict: StateReason, source| TaskStatus {
            uuid: Some(uuid_of(&(status.task, status.sequence, verdict.0))),
            ..statuses::status(&task.note.id, verdict, source, status.at)
        };
        let verdict = state_of(status.state, status.reason.as_ref());
        if let Some(mut own) = TaskStatus::unpack(&status.data) {
            let TaskStatus { reason, timestamp, .. } = update_from(verdict, Source::Executor);
            own.reason = reason.filter(|_| status.state == TaskState::Preempted).or(own.reason);
            own.timestamp = own.timestamp.or(timestamp);
            return vec![own];
        }
        match (verdict.0, &status.reason, cause) {
            (State::TaskRunning, None, _) if status.sequence == 1 => {
                vec![
                    update_from((State::TaskStarting, ""), Source::Executor),
                    update_from(verdict, Source::Executor),
                ]
            }
            (State::TaskRunning, None, _) => {
                let update = update_from((State::TaskRunning, "AGENT_REREGISTERED"), Source::Master);
                vec![TaskStatus { uuid: None, ..update }]
            }
            (State::TaskKilling, ..) if !self.profile.info.can(Capability::TaskKillingState) => Vec::new(),
            (State::TaskFailed, _, Some(cause)) => {
                let own =
                    Some(state_of(TaskState::Failed, Some(cause))).filter(|(_, reason)| !reason.is_empty());
                let message = Some(format!("its executor has failed: {cause}"));
                vec![TaskStatus { message, ..update_from(own.unwrap_or(verdict), Source::Agent) }]
            }
            (_, reason, _) => vec![TaskStatus {
                message: reason.as_ref().map(message_of),
                healthy: reason.as_ref().and_then(Health::after).and_then(healthy),
                check_status: reason.as_ref().and_then(check_status),
                ..update_from(verdict, source_of(reason.as_ref()))
            }],
        }
    }

    /// Completes an update with its task's agent and executor, and with a state that the framework knows.
    pub(super) fn addressed(&self, task: &Task, update: TaskStatus) -> TaskStatus {
        let agent_id = Some(Id::of(task.agent));
        let executor_id = Some(task.note.executor.clone());
        TaskStatus { state: self.visible_state(update.state), agent_id, executor_id, ..update }
    }

    /// The state as this framework is told it, which depends on `PARTITION_AWARE`.
    pub(super) fn visible_state(&self, state: State) -> State {
        if self.profile.info.can(Capability::PartitionAware) { state } else { state.unaware() }
    }

    /// Tells the scheduler that a task has not been launched.
    pub(super) fn refuse(&mut self, task: &Id, agent: &Id, (state, reason): StateReason, why: &str) {
        let update = statuses::status(task, (self.visible_state(state), reason), Source::Master, self.now);
        self.send_update(TaskStatus {
            agent_id: Some(agent.clone()),
            message: Some(Reason::text(why)),
            ..update
        });
    }

    pub(super) fn send_update(&mut self, update: TaskStatus) {
        self.emit(Event::Update { status: Box::new(update) });
    }

    pub(super) fn acknowledge_to_agent(&mut self, task: TaskId, agent: AgentId, sequence: u32) {
        self.call(task.framework, Call::Acknowledge { task, agent, sequence });
    }

    /// Kills the rest of an ended task's group, unless the task has succeeded, or a custom executor has ended it and
    /// so sees to that.
    fn end_group_with(&mut self, end: &Status) {
        let Some(first) = self.tasks[&end.task].note.group else { return };
        if end.state == TaskState::Finished || !end.data.is_empty() {
            return;
        }
        for (&id, task) in
            self.tasks.range_mut(first..).take_while(|(_, task)| task.note.group == Some(first))
        {
            // The group is dissolved, so that the ends of its other tasks do not repeat this.
            task.note.group = None;
            if id != end.task {
                self.effects.push(Effect::Call(id.framework, Call::Kill(id)));
            }
        }
    }
}
