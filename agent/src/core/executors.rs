//! Executors, and the tasks that run inside them.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tender_protocol::messages::agent::ToMaster;
use tender_protocol::messages::executor::{FromExecutor, Outcome, ToExecutor};
use tender_protocol::{Cost, FrameworkId, Quantities, Reason, TaskId, TaskState, Time, Work, codec, limits};

use super::{Core, Effect};

/// How long an executor may take to connect, at its start or after the agent's.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// What the core tracks of a live executor, beside its journaled task.
#[derive(Default)]
pub(super) struct Executor {
    presence: Presence,
    /// The executor's live tasks.
    pub(super) tasks: BTreeSet<TaskId>,
    /// The resources that the executor's live tasks hold.
    pub(super) assigned: Quantities,
    /// The messages that the executor gets when it connects.
    queue: Vec<ToExecutor>,
    queued_bytes: usize,
    throttled: bool,
}

/// The state of an executor's connection to the agent.
#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    #[default]
    NotStarted,
    Awaited {
        until: Time,
    },
    Connected,
    /// The executor has not connected in time, and is being killed whatever it does now.
    GivenUp,
}

impl Core {
    /// Hands a task to its executor, or ends it as never started.
    pub(super) fn assign(&mut self, id: TaskId, executor: TaskId, data: Bytes) {
        if let Err(reason) = self.send_to_executor(executor, ToExecutor::Launch(id, data)) {
            self.report(id, TaskState::NeverStarted, Some(reason));
        }
    }

    /// Sends a message, or queues it until the executor connects. It fails if the executor has ended or its queue is
    /// full.
    pub(super) fn send_to_executor(&mut self, id: TaskId, message: ToExecutor) -> Result<(), Reason> {
        let executor = self.executors.get_mut(&id).ok_or(Reason::ExecutorEnded)?;
        if executor.presence == Presence::Connected {
            self.effects.push(Effect::ToExecutor(id, message));
            return Ok(());
        }
        let bytes = size_of::<ToExecutor>() + codec::encoded_len(&message);
        if executor.queued_bytes + bytes > limits::POSTPONED_BYTES {
            return Err(Reason::Overloaded);
        }
        executor.queued_bytes += bytes;
        executor.queue.push(message);
        Ok(())
    }

    /// Kills a task inside an executor. One that is still queued ends at once.
    pub(super) fn kill_assigned(&mut self, id: TaskId, executor_id: TaskId) {
        let Some(executor) = self.executors.get_mut(&executor_id) else { return };
        if executor.presence == Presence::Connected {
            self.effects.push(Effect::ToExecutor(executor_id, ToExecutor::Kill(id)));
        } else if let Some(index) = executor.queue.iter().position(|queued| launched_by(queued) == Some(id)) {
            executor.queue.remove(index);
            self.report(id, TaskState::Killed, Some(Reason::KilledEarly));
        }
    }

    /// Handles an executor's message. What it says of tasks other than its own is ignored.
    pub(super) fn handle_executor(&mut self, id: TaskId, message: FromExecutor) {
        let Some(executor) = self.executors.get(&id) else { return };
        match message {
            FromExecutor::Subscribe(held) => self.executor_subscribed(id, &held.into_iter().collect()),
            FromExecutor::Started(task) => {
                if executor.tasks.contains(&task) && self.is_staging(task) {
                    self.report(task, TaskState::Running, None);
                }
            }
            FromExecutor::Ended(task, outcome) => self.update(id, task, Some(outcome), Bytes::new()),
            FromExecutor::Update(task, outcome, data) => self.update(id, task, outcome, data),
            FromExecutor::Message(data) => {
                if Work::check_data(&data).is_ok() {
                    self.send_to_master(ToMaster::Message { executor: id, data });
                }
            }
        }
    }

    /// Reports an executor's update of a task, and acknowledges it.
    fn update(&mut self, executor: TaskId, task: TaskId, outcome: Option<Outcome>, data: Bytes) {
        if self.executors.get(&executor).is_some_and(|executor| executor.tasks.contains(&task)) {
            let (state, failure, data) = match outcome {
                None => (TaskState::Running, None, data),
                Some(Outcome::Finished(result)) if result.is_empty() => (TaskState::Finished, None, data),
                Some(Outcome::Finished(result)) => (TaskState::Finished, None, result),
                Some(Outcome::Failed(why)) => (TaskState::Failed, Some(why), data),
                Some(Outcome::Killed) => (TaskState::Killed, None, data),
            };
            let reason = failure.map(Reason::text).map(Reason::Reported);
            match Work::check_data(&data) {
                Ok(()) => self.report_with(task, state, reason, data, Cost::default(), self.now),
                Err(why) => self.report(task, TaskState::Failed, Some(Reason::Reported(Reason::text(why)))),
            }
            self.throttle_if_behind(executor);
        }
        self.effects.push(Effect::ToExecutor(executor, ToExecutor::Acknowledge(task)));
    }

    /// Sends a newly connected executor its queue, and ends the tasks that were sent to it but are not among those
    /// `held`.
    fn executor_subscribed(&mut self, id: TaskId, held: &BTreeSet<TaskId>) {
        if self.set_presence(id, Presence::Connected) == Some(Presence::GivenUp) {
            return;
        }
        let Some(executor) = self.executors.get_mut(&id) else { return };
        let queue = std::mem::take(&mut executor.queue);
        executor.queued_bytes = 0;
        executor.throttled = false;
        let queued: BTreeSet<_> = queue.iter().filter_map(launched_by).collect();
        let sent: Vec<_> = executor.tasks.difference(&queued).copied().collect();

        // Its tasks may have come or gone before it had a cgroup.
        self.resize(id);
        self.effects.extend(queue.into_iter().map(|message| Effect::ToExecutor(id, message)));
        for task in sent {
            if !held.contains(&task) {
                let state = if self.is_staging(task) { TaskState::NeverStarted } else { TaskState::Lost };
                self.report(task, state, Some(Reason::NotDelivered));
            } else if self.kills.contains(&task) {
                self.kill_assigned(task, id);
            }
        }
        self.throttle_if_behind(id);
    }

    /// Starts the clock if the process that has started is an executor.
    pub(super) fn expect_executor(&mut self, id: TaskId) {
        if self.executors.get(&id).is_some_and(|executor| executor.presence == Presence::NotStarted) {
            self.await_executor(id);
        }
    }

    pub(super) fn await_executor(&mut self, id: TaskId) {
        self.set_presence(id, Presence::Awaited { until: self.now + CONNECT_TIMEOUT });
    }

    pub(super) fn give_up_executor(&mut self, id: TaskId) {
        self.set_presence(id, Presence::GivenUp);
        self.kill(id);
    }

    /// If the process that has ended was an executor, ends its tasks. Returns the end to report for it.
    pub(super) fn executor_ended(
        &mut self,
        id: TaskId,
        state: TaskState,
        reason: Reason,
        at: Time,
    ) -> (TaskState, Reason) {
        let was_silent = self.set_presence(id, Presence::GivenUp) == Some(Presence::GivenUp);
        let Some(executor) = self.executors.remove(&id) else { return (state, reason) };
        let (state, reason) =
            if was_silent { (TaskState::Failed, Reason::ExecutorSilent) } else { (state, reason) };
        // Tasks share the fate of their executor. That holds for those that it never took, too: were they
        // called never started, a scheduler would launch a broken executor for ever.
        let fate = match state {
            TaskState::Finished => TaskState::Failed,
            _ if self.is_abandonment(id, state) => TaskState::Lost,
            _ => state,
        };
        let eviction = self.state.get(id).and_then(|executor| executor.held.eviction.as_deref().cloned());
        for task in executor.tasks {
            // The executor's own end may be acknowledged, and so forgotten, before theirs.
            if eviction.is_some() && !self.kills.contains(&task) {
                self.note_eviction(task, eviction.clone());
            }
            self.report_at(task, fate, Some(Reason::ExecutorEnded), at);
        }
        (state, reason)
    }

    /// Stops reading from an executor while its framework has too many unacknowledged results.
    fn throttle_if_behind(&mut self, id: TaskId) {
        if self.state.result_bytes(id.framework) > limits::RESULT_BYTES
            && let Some(executor) = self.executors.get_mut(&id)
        {
            executor.throttled = true;
            self.effects.push(Effect::Throttle(id, true));
        }
    }

    /// Resumes reading from a framework's executors once its scheduler has caught up.
    pub(super) fn release_executors(&mut self, framework: FrameworkId) {
        if self.state.result_bytes(framework) <= limits::RESULT_BYTES {
            for (&id, executor) in self.executors.range_mut(TaskId::all_of(framework)) {
                if std::mem::take(&mut executor.throttled) {
                    self.effects.push(Effect::Throttle(id, false));
                }
            }
        }
    }

    fn is_staging(&self, task: TaskId) -> bool {
        self.state.get(task).is_some_and(|task| task.held.state == TaskState::Staging)
    }

    /// Changes an executor's presence, keeps `executor_deadlines` in step, and returns the old presence.
    fn set_presence(&mut self, id: TaskId, presence: Presence) -> Option<Presence> {
        let slot = &mut self.executors.get_mut(&id)?.presence;
        if *slot == Presence::GivenUp {
            return Some(Presence::GivenUp);
        }
        let old = std::mem::replace(slot, presence);
        if let Presence::Awaited { until } = old {
            self.executor_deadlines.remove(&(until, id));
        }
        if let Presence::Awaited { until } = presence {
            self.executor_deadlines.insert((until, id));
        }
        Some(old)
    }
}

fn launched_by(message: &ToExecutor) -> Option<TaskId> {
    if let ToExecutor::Launch(task, _) = message { Some(*task) } else { None }
}
