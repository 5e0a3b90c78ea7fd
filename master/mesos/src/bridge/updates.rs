//! Making a task's updates of its statuses.

use tender_mesos::parcels::Payload;
use tender_mesos::scheduler::{Capability, Event};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::messages::scheduler::Call;
use tender_protocol::{AgentId, Health, Reason, Status, TaskId, TaskKind, TaskState, limits};

use super::checks::check_status;
use super::delivery::Deferred;
use super::retries::uuid_of;
use super::statuses::{self, Verdict, message_of, source_of, state_of, wait_status};
use super::tasks::{Queued, Task, healthy};
use super::{AgentStatus, Bridge};

/// Behind so many updates of its task, one that only says how a check went replaces the last such.
const LONG_QUEUE: usize = 16;

impl Bridge {
    pub(super) fn hear_status(&mut self, agent: AgentId, status: Status) {
        let (id, sequence) = (status.task, status.sequence);
        let Some(task) = self.tasks.get(&id) else { return self.settle(id, agent, sequence) };
        match task.kind {
            TaskKind::Executor => self.hear_of_executor(agent, status),
            _ if sequence == 0 => self.hear_verdict(agent, &status),
            // The acknowledgement has gone missing.
            _ if sequence <= task.acknowledged => self.settle(id, agent, sequence),
            _ if sequence <= task.received || task.has_ended => {}
            TaskKind::Assigned(executor)
                if status.reason == Some(Reason::ExecutorEnded) && self.tasks.contains_key(&executor) =>
            {
                self.tasks.entry(executor).and_modify(|executor| executor.casualties.push(status));
            }
            _ => self.enqueue(&status, None),
        }
    }

    fn hear_of_executor(&mut self, agent: AgentId, status: Status) {
        if status.state == TaskState::Unreachable {
            return;
        }
        self.settle(status.task, agent, status.sequence);
        let Some(executor) = status.state.is_terminal().then(|| self.forget(status.task)).flatten() else {
            return;
        };
        for casualty in &executor.casualties {
            self.enqueue(casualty, status.reason.as_ref());
        }
        if status.sequence > 0 {
            let (executor_id, status) = (Some(executor.note.id), Some(wait_status(status.reason.as_ref())));
            // Behind its results, which a framework may write off when it hears of this.
            self.deferred.push_back(Deferred::Event(Event::Failure {
                agent_id: Id::of(agent),
                executor_id,
                status,
            }));
        }
    }

    /// What the master has decided is sent once, and at once.
    fn hear_verdict(&mut self, agent: AgentId, status: &Status) {
        let (task, is_end) = (&self.tasks[&status.task], status.state.is_terminal());
        // The agent's own word of the end is better, and is on its way to the scheduler.
        if !task.has_ended {
            let verdict = match state_of(status.state, status.reason.as_ref()) {
                (State::TaskGone, _) if (self.standing)(agent) == AgentStatus::Gone => {
                    (State::TaskGoneByOperator, "AGENT_REMOVED_BY_OPERATOR")
                }
                other => other,
            };
            let update = statuses::status(&task.note.id, verdict, Source::Master, status.at);
            let update = self
                .addressed(task, TaskStatus { message: status.reason.as_ref().map(message_of), ..update });
            self.tell(Event::Update { status: Box::new(update) });
            if is_end {
                self.end_group_with(status);
                self.forget(status.task);
            }
        }
        if is_end {
            self.settle(status.task, agent, 0);
        }
    }

    /// `cause` is why the task's executor has ended, if it has.
    fn enqueue(&mut self, status: &Status, cause: Option<&Reason>) {
        let (id, sequence) = (status.task, status.sequence);
        let Some(task) = self.tasks.get(&id).filter(|task| sequence > task.received) else { return };
        let updates: Vec<_> =
            self.updates_for(task, status, cause).into_iter().map(|it| self.addressed(task, it)).collect();
        if status.state.is_terminal() {
            self.end_group_with(status);
            self.release(id);
        }
        let Some(task) = self.tasks.get_mut(&id) else { return };
        (task.received, task.has_ended) = (sequence, status.state.is_terminal());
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
        let (was_idle, last) = (task.queue.is_empty(), updates.len());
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

    fn updates_for(&self, task: &Task, status: &Status, cause: Option<&Reason>) -> Vec<TaskStatus> {
        let said = |verdict: Verdict, source| TaskStatus {
            uuid: Some(uuid_of(&(status.task, status.sequence, verdict.0))),
            ..statuses::status(&task.note.id, verdict, source, status.at)
        };
        let verdict = state_of(status.state, status.reason.as_ref());
        if let Some(own) = TaskStatus::unpack(&status.data) {
            let TaskStatus { reason, timestamp, .. } = said(verdict, Source::Executor);
            let evicted = reason.filter(|_| status.state == TaskState::Preempted);
            return vec![TaskStatus {
                reason: evicted.or(own.reason),
                timestamp: own.timestamp.or(timestamp),
                ..own
            }];
        }
        match (verdict.0, &status.reason, cause) {
            (State::TaskRunning, None, _) if status.sequence == 1 => {
                [State::TaskStarting, State::TaskRunning]
                    .map(|state| said((state, ""), Source::Executor))
                    .into()
            }
            (State::TaskRunning, None, _) => {
                vec![TaskStatus {
                    uuid: None,
                    ..said((State::TaskRunning, "AGENT_REREGISTERED"), Source::Master)
                }]
            }
            (State::TaskKilling, ..) if !self.profile.info.can(Capability::TaskKillingState) => Vec::new(),
            (State::TaskFailed, _, Some(cause)) => {
                let own =
                    Some(state_of(TaskState::Failed, Some(cause))).filter(|(_, reason)| !reason.is_empty());
                let message = Some(format!("its executor has failed: {cause}"));
                vec![TaskStatus { message, ..said(own.unwrap_or(verdict), Source::Agent) }]
            }
            (_, reason, _) => vec![TaskStatus {
                message: reason.as_ref().map(message_of),
                healthy: reason.as_ref().and_then(Health::after).and_then(healthy),
                check_status: if let Some(Reason::Found(finding)) = reason {
                    Some(check_status(*finding))
                } else {
                    None
                },
                ..said(verdict, source_of(reason.as_ref()))
            }],
        }
    }

    pub(super) fn addressed(&self, task: &Task, update: TaskStatus) -> TaskStatus {
        let (agent_id, executor_id) = (Some(Id::of(task.agent)), Some(task.note.executor.clone()));
        TaskStatus { state: self.as_told(update.state), agent_id, executor_id, ..update }
    }

    pub(super) fn as_told(&self, state: State) -> State {
        if self.profile.info.can(Capability::PartitionAware) { state } else { state.unaware() }
    }

    /// For a task that is not launched.
    pub(super) fn refuse(&mut self, task: &Id, agent: &Id, (state, reason): Verdict, why: &str) {
        let update = statuses::status(task, (self.as_told(state), reason), Source::Master, self.now);
        let update = TaskStatus { agent_id: Some(agent.clone()), message: Some(Reason::text(why)), ..update };
        self.tell(Event::Update { status: Box::new(update) });
    }

    pub(super) fn settle(&mut self, task: TaskId, agent: AgentId, sequence: u32) {
        self.call(task.framework, Call::Acknowledge { task, agent, sequence });
    }

    /// Kills the rest of the task's group unless it has succeeded, or a custom executor has ended it and so sees to that.
    fn end_group_with(&mut self, end: &Status) {
        let Some(first) = self.tasks[&end.task]
            .note
            .group
            .filter(|_| end.state != TaskState::Finished && end.data.is_empty())
        else {
            return;
        };
        let members = self.tasks.range_mut(first..).take_while(|(_, task)| task.note.group == Some(first));
        // It is then a group no more, so that their ends do not repeat this.
        let others: Vec<_> = members
            .map(|(&id, task)| (id, task.note.group.take()))
            .filter(|(id, _)| *id != end.task)
            .collect();
        others.into_iter().for_each(|(id, _)| self.call(id.framework, Call::Kill(id)));
    }
}
