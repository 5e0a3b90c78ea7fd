//! Making Mesos's status updates from Tender's statuses, with Tender's states and reasons in Mesos's words.

use serde_json::{Value, json};
use tender_mesos::limits::MESOS_QUEUED_BYTES;
use tender_mesos::payloads::Payload;
use tender_mesos::scheduler::{Capability, Event};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::compat::Finding;
use tender_protocol::messages::scheduler::Call;
use tender_protocol::{AgentId, Health, Reason, Status, TaskId, TaskKind, TaskState, Time};

use super::delivery::{Deferred, uuid_of};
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
            let mut update = new_update(&task.note.id, verdict, Source::Master, status.at);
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
        self.queued_bytes > MESOS_QUEUED_BYTES
    }

    /// The updates that Mesos would send for one status: none, one or two.
    fn updates_for(&self, task: &Task, status: &Status, cause: Option<&Reason>) -> Vec<TaskStatus> {
        let update_from = |verdict: StateReason, source| TaskStatus {
            uuid: Some(uuid_of(&(status.task, status.sequence, verdict.0))),
            ..new_update(&task.note.id, verdict, source, status.at)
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
        let update = new_update(task, (self.visible_state(state), reason), Source::Master, self.now);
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

/// A state, and its reason without `REASON_`. The reason may be empty.
pub(super) type StateReason = (State, &'static str);

/// Converts a task's state and reason to Mesos's.
pub(crate) fn state_of(state: TaskState, reason: Option<&Reason>) -> StateReason {
    use State::*;
    match (state, reason) {
        (TaskState::Staging, _) => (TaskStaging, ""),
        (TaskState::Running, Some(Reason::Healthy | Reason::Unhealthy(_))) => {
            (TaskRunning, "TASK_HEALTH_CHECK_STATUS_UPDATED")
        }
        (TaskState::Running, Some(Reason::Found(_))) => (TaskRunning, "TASK_CHECK_STATUS_UPDATED"),
        (TaskState::Running, Some(Reason::Stopping)) => (TaskKilling, ""),
        (TaskState::Running, _) => (TaskRunning, ""),
        (TaskState::Unreachable, _) => (TaskUnreachable, "AGENT_REMOVED"),
        (TaskState::Finished, _) => (TaskFinished, ""),
        (TaskState::Invalid, _) => (TaskError, "TASK_INVALID"),
        (TaskState::Failed, Some(Reason::Unhealthy(_))) => (TaskKilled, ""),
        (TaskState::Failed, Some(Reason::TimeLimit(_))) => (TaskFailed, "MAX_COMPLETION_TIME_REACHED"),
        (TaskState::Failed, Some(Reason::MemoryLimit(_))) => (TaskFailed, "CONTAINER_LIMITATION_MEMORY"),
        (TaskState::Failed, Some(Reason::DiskLimit(_) | Reason::VolumeLimit(..))) => {
            (TaskFailed, "CONTAINER_LIMITATION_DISK")
        }
        (TaskState::Failed, Some(Reason::CannotStart(_))) => (TaskFailed, "CONTAINER_LAUNCH_FAILED"),
        (TaskState::Failed, Some(Reason::ExecutorSilent)) => (TaskFailed, "EXECUTOR_REGISTRATION_TIMEOUT"),
        (TaskState::Failed | TaskState::Killed, Some(Reason::ExecutorEnded)) => {
            (TaskFailed, "EXECUTOR_TERMINATED")
        }
        (TaskState::Failed, _) => (TaskFailed, ""),
        (TaskState::Killed, Some(Reason::KilledEarly)) => (TaskKilled, "TASK_KILLED_DURING_LAUNCH"),
        (TaskState::Killed, _) => (TaskKilled, ""),
        (TaskState::Preempted, Some(Reason::Drained)) => (TaskKilled, "AGENT_DRAINING"),
        (TaskState::Preempted, _) => (TaskKilled, "CONTAINER_PREEMPTED"),
        (TaskState::NeverStarted, Some(Reason::OfferGone)) => (TaskDropped, "INVALID_OFFERS"),
        (TaskState::NeverStarted, Some(Reason::ExecutorEnded)) => (TaskDropped, "EXECUTOR_TERMINATED"),
        (TaskState::NeverStarted, Some(Reason::NotDelivered)) => (TaskDropped, "AGENT_DISCONNECTED"),
        (TaskState::NeverStarted, _) => (TaskDropped, ""),
        (_, Some(Reason::AgentLost)) => (TaskGone, "AGENT_REMOVED"),
        _ => (TaskGone, "AGENT_RESTARTED"),
    }
}

/// Who would have sent an update with this reason in Mesos, where a command has an executor too.
fn source_of(reason: Option<&Reason>) -> Source {
    use Reason::*;
    match reason {
        None
        | Some(Exited(_) | Signalled(_) | Healthy | Unhealthy(_) | Found(_) | Stopping | TimeLimit(_)) => {
            Source::Executor
        }
        Some(_) => Source::Agent,
    }
}

/// Makes an update with the fields that every one has.
pub(super) fn new_update(task: &Id, (state, reason): StateReason, source: Source, at: Time) -> TaskStatus {
    TaskStatus {
        reason: (!reason.is_empty()).then(|| format!("REASON_{reason}")),
        timestamp: Some(at.since(Time(0)).as_secs_f64()),
        unreachable_time: (state == State::TaskUnreachable).then(|| at.into()),
        ..TaskStatus::new(task.clone(), state, source)
    }
}

fn message_of(reason: &Reason) -> String {
    match reason {
        // Frameworks read the code out of these very words.
        Reason::Exited(code) => format!("Command exited with status {code}"),
        Reason::Signalled(_) => format!("Command terminated with {reason}"),
        _ => reason.to_string(),
    }
}

/// The `check_status` of an update, if its reason is the result of a plain check.
fn check_status(reason: &Reason) -> Option<Value> {
    let Reason::Found(finding) = reason else { return None };
    Some(match finding {
        Finding::ExitCode(code) => json!({"type": "COMMAND", "command": {"exit_code": code}}),
        Finding::HttpStatus(status) => json!({"type": "HTTP", "http": {"status_code": status}}),
        Finding::Connected(succeeded) => json!({"type": "TCP", "tcp": {"succeeded": succeeded}}),
    })
}

/// The status that `waitpid` would give for an executor that has ended for this reason.
fn wait_status(reason: Option<&Reason>) -> i32 {
    const SIGKILL: i32 = 9;
    match reason {
        Some(Reason::Exited(code)) => (code & 0xff) << 8,
        Some(Reason::Signalled(signal)) => *signal,
        Some(Reason::CannotStart(_)) => 1 << 8,
        _ => SIGKILL,
    }
}
