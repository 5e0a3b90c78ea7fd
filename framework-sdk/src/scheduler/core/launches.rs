//! Launching tasks, and making sure that each ends exactly once.

use bytes::Bytes;
use tender_protocol::messages::scheduler::{Accept, Call, Claim, Notice};
use tender_protocol::{
    AgentEpoch, AgentId, Filter, Reason, Resources, Status, TaskId, TaskKind, TaskSpec, TaskState, Time,
    codec, limits,
};

use super::{Core, Terms};
use crate::Task;

/// What the tasks of one call may take of a frame. The rest is for its offers and levels.
pub(super) const TASK_BYTES_PER_CALL: usize = limits::FRAME_BYTES - 64 * limits::TASKS_PER_CALL;

/// What the scheduler knows of a task whose end the author has not handled.
pub(super) struct Launched {
    kind: TaskKind,
    epoch: AgentEpoch,
    /// The first member of its gang.
    pub(super) gang: Option<TaskId>,
    /// Whether its launch was ever written to a connection.
    sent: bool,
    /// The highest sequence number that has come from its agent.
    received: u32,
    /// Whether its terminal status has been queued.
    ended: bool,
    /// Whether its terminal status came from the master, and not from its agent.
    is_written_off: bool,
    is_unreachable: bool,
    kill_requested: bool,
}

impl Launched {
    pub(super) fn new(kind: TaskKind, epoch: AgentEpoch, sent: bool) -> Self {
        Launched {
            kind,
            epoch,
            gang: None,
            sent,
            received: 0,
            ended: false,
            is_written_off: false,
            is_unreachable: false,
            kill_requested: false,
        }
    }

    /// What to tell the master, or a successor, about the task.
    pub(super) fn claim(&self, task: TaskId) -> Claim {
        Claim { task, kind: self.kind, epoch: self.epoch, gang: self.gang }
    }
}

impl Core {
    /// Launches tasks in an offer, and lowers the demand in the same call. Those that cannot be sent end here.
    pub fn accept(&mut self, terms: &Terms, tasks: Vec<Task>, filter: Filter, now: Time) -> Vec<TaskId> {
        let is_valid = terms.parts.iter().all(|(offer, _)| self.offers.contains_key(offer));
        let (mut ids, mut specs, mut bytes) = (Vec::new(), Vec::new(), 0);
        for task in tasks {
            let (id, spec) = self.register(task, terms.first.epoch, &terms.shape, now);
            ids.push(id);
            let Some(spec) = spec else { continue };
            bytes += codec::encoded_len(&spec);
            if !is_valid {
                self.end_locally(id, TaskState::NeverStarted, Reason::OfferGone, now);
            } else if specs.len() == limits::TASKS_PER_CALL || bytes > TASK_BYTES_PER_CALL {
                self.end_locally(id, TaskState::NeverStarted, Reason::Overloaded, now);
            } else {
                specs.push(spec);
            }
        }

        let mut unaccounted = ids.len() as u64;
        let (mut offers, mut levels) = (Vec::new(), Vec::new());
        for &(offer, cut) in &terms.parts {
            if let Some(cut) = cut {
                let met = cut.tasks.min(unaccounted);
                unaccounted -= met;
                if let Some(level) = self.change_level(cut.demand, |level| level.saturating_sub(met)) {
                    levels.push(level);
                }
            }
            // Even with no tasks, the call gives back the parts that are still valid.
            if self.offers.remove(&offer).is_some() {
                offers.push(offer);
            }
        }
        let agent = terms.first.epoch.agent;
        self.call(Call::Accept(Accept { agent, offers, tasks: specs, levels, filter }));
        ids
    }

    /// Launches a task without an offer, unless the executor is unknown.
    pub fn assign(&mut self, executor: TaskId, task: Task, now: Time) -> Option<TaskId> {
        let epoch = self.tasks.get(&executor)?.epoch;
        let (id, spec) = self.register(task, epoch, &Resources::default(), now);
        if let Some(spec) = spec {
            let (agent, tasks) = (epoch.agent, vec![spec]);
            let accept = Accept { agent, offers: vec![], tasks, levels: vec![], filter: Filter::Brief };
            if !self.call_or_buffer(Call::Accept(accept)) {
                self.end_locally(id, TaskState::NeverStarted, Reason::Overloaded, now);
            }
        }
        Some(id)
    }

    /// Sends a message, unless the executor is unknown.
    pub fn send(&mut self, executor: TaskId, data: Bytes) -> Option<()> {
        self.tasks.get(&executor)?;
        self.call_or_buffer(Call::Message { executor, data });
        Some(())
    }

    /// Asks for a task to be killed, on this connection and on each later one until it has ended.
    pub fn kill(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.ended) {
            task.kill_requested = true;
            self.call(Call::Kill(id));
        }
    }

    /// Gives a task its id, and its spec if it is valid. One that is invalid ends here.
    pub(super) fn register(
        &mut self,
        task: Task,
        epoch: AgentEpoch,
        shape: &Resources,
        now: Time,
    ) -> (TaskId, Option<TaskSpec>) {
        let id = self.next_id();
        self.next_task += 1;
        self.tasks.insert(id, Launched::new(task.work.kind(), epoch, self.subscribed));
        let spec = task.into_spec(id, shape).and_then(|spec| self.check_version(&spec).map(|()| spec));
        if let Err(why) = &spec {
            self.end_locally(id, TaskState::Invalid, Reason::Invalid(Reason::text(why)), now);
        }
        (id, spec.ok())
    }

    pub(super) fn next_id(&self) -> TaskId {
        let instance = self.instance.expect("the author gets only a scheduler that has subscribed");
        TaskId { framework: instance.framework, incarnation: instance.incarnation, number: self.next_task }
    }

    /// Ends a task that the master never heard of.
    pub(super) fn end_locally(&mut self, id: TaskId, state: TaskState, reason: Reason, now: Time) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.ended = true;
        let agent = task.epoch.agent;
        self.enqueue(Notice::Status { agent, status: Status::verdict(id, state, reason, now) });
    }

    /// Makes a call, or keeps it for the next connection. Says whether it was within the limit for those.
    fn call_or_buffer(&mut self, call: Call) -> bool {
        if self.subscribed {
            self.calls.push(call);
            return true;
        }
        let bytes = self.unsent_bytes + size_of::<Call>() + codec::encoded_len(&call);
        if bytes > limits::BACKLOG_BYTES {
            return false;
        }
        self.unsent_bytes = bytes;
        self.unsent.push(call);
        true
    }

    pub(super) fn is_live(&self, id: TaskId) -> bool {
        self.tasks.get(&id).is_some_and(|task| !task.ended)
    }

    /// Records a status, and says whether the author has yet to see it.
    pub(super) fn is_new(&mut self, agent: AgentId, status: &Status) -> bool {
        let Some(task) = self.tasks.get_mut(&status.task).filter(|task| task.epoch.agent == agent) else {
            self.handle_unknown_status(agent, status);
            return false;
        };
        let is_new = match status.state {
            _ if task.ended => false,
            TaskState::Unreachable => !task.is_unreachable,
            state => state.is_terminal() || status.sequence > task.received,
        };
        task.received = task.received.max(status.sequence);
        if is_new {
            task.ended = status.state.is_terminal();
            task.is_unreachable = status.state == TaskState::Unreachable;
            task.is_written_off = task.ended && status.sequence == 0;
        }
        is_new
    }

    /// Deals with a status of a task whose end has been handled, or that no scheduler has handed down.
    fn handle_unknown_status(&mut self, agent: AgentId, status: &Status) {
        if !status.state.is_terminal() {
            // Nobody would wait for its end. Unacknowledged, the status comes again if the kill goes missing.
            self.call(Call::Kill(status.task));
        } else if let Some((task, _)) = self.checkpoints.unsettled.get_mut(&status.task) {
            task.received = task.received.max(status.sequence);
        } else {
            self.acknowledge(status.task, agent, status.sequence);
        }
    }

    /// Acknowledges the status that the author was last given, unless that must wait for a checkpoint.
    pub(super) fn acknowledge_handled(&mut self) {
        let Some(status @ Status { task: id, sequence, state, .. }) = self.unhandled_status.take() else {
            return;
        };
        if !state.is_terminal() {
            // The acknowledgement of a later status that is waiting will cover this one.
            if let Some(task) = self.tasks.get(&id).filter(|task| sequence > 0 && sequence == task.received) {
                self.acknowledge(id, task.epoch.agent, sequence);
            }
        } else if let Some(task) = self.tasks.remove(&id) {
            if self.checkpoints.are_kept {
                self.checkpoints.hold_back(task, &status);
            } else {
                self.settle(id, &task);
            }
        }
    }

    /// Lets the agent and the master forget a task that has ended.
    pub(super) fn settle(&mut self, id: TaskId, task: &Launched) {
        if task.received > 0 {
            self.acknowledge(id, task.epoch.agent, task.received);
        }
        if task.is_written_off {
            self.acknowledge(id, task.epoch.agent, 0);
        }
    }

    fn acknowledge(&mut self, task: TaskId, agent: AgentId, sequence: u32) {
        self.call(Call::Acknowledge { task, agent, sequence });
    }

    /// On a new connection, asks about the launches that may have been sent, sends the others, and repeats kills.
    pub(super) fn restate_tasks(&mut self) {
        let mut kills = Vec::new();
        for (&id, task) in self.tasks.iter_mut().filter(|(_, task)| !task.ended) {
            if std::mem::replace(&mut task.sent, true) {
                self.calls.push(Call::Reconcile(task.claim(id)));
            }
            if task.kill_requested {
                kills.push(Call::Kill(id));
            }
        }
        self.calls.append(&mut self.unsent);
        self.unsent_bytes = 0;
        self.calls.append(&mut kills);
    }
}
