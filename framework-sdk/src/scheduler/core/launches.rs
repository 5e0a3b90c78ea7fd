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

pub(super) struct Launched {
    kind: TaskKind,
    epoch: AgentEpoch,
    /// Whether its launch was ever written to a connection.
    sent: bool,
    /// The highest sequence number that has come from its agent.
    received: u32,
    /// Its terminal status has been queued.
    ended: bool,
    /// That came from the master, and not from its agent.
    is_written_off: bool,
    is_unreachable: bool,
    kill_requested: bool,
    /// The first member of its gang.
    pub(super) gang: Option<TaskId>,
}

impl Launched {
    pub(super) fn new(kind: TaskKind, epoch: AgentEpoch, sent: bool) -> Self {
        let (received, ended, is_written_off, is_unreachable, kill_requested, gang) = Default::default();
        Launched { kind, epoch, sent, received, ended, is_written_off, is_unreachable, kill_requested, gang }
    }

    pub(super) fn claim(&self, task: TaskId) -> Claim {
        Claim { task, kind: self.kind, epoch: self.epoch, gang: self.gang }
    }
}

impl Core {
    pub fn accept(&mut self, terms: &Terms, tasks: Vec<Task>, filter: Filter, now: Time) -> Vec<TaskId> {
        let is_valid = terms.parts.iter().all(|(offer, _)| self.offers.contains_key(offer));
        let (mut ids, mut specs, mut bytes) = (Vec::new(), Vec::new(), 0);
        for task in tasks {
            let (id, spec) = self.register(task, terms.first.epoch, &terms.shape, now);
            ids.push(id);
            let Some(spec) = spec else { continue };
            bytes += codec::encoded_len(&spec);
            if !is_valid {
                self.conclude(id, TaskState::NeverStarted, Reason::OfferGone, now);
            } else if specs.len() == limits::TASKS_PER_CALL || bytes > TASK_BYTES_PER_CALL {
                self.conclude(id, TaskState::NeverStarted, Reason::Overloaded, now);
            } else {
                specs.push(spec);
            }
        }

        let mut unaccounted = ids.len() as u64;
        let cuts = terms.parts.iter().filter_map(|(_, cut)| *cut);
        let lowered = cuts.filter_map(|cut| {
            let met = cut.tasks.min(unaccounted);
            unaccounted -= met;
            self.change_level(cut.demand, |level| level.saturating_sub(met))
        });
        let levels = lowered.collect();
        // Even with no tasks, this gives back the parts that are still valid.
        let offers = terms
            .parts
            .iter()
            .map(|&(offer, _)| offer)
            .filter(|offer| self.offers.remove(offer).is_some())
            .collect();
        self.call(Call::Accept(Accept {
            agent: terms.first.epoch.agent,
            offers,
            tasks: specs,
            levels,
            filter,
        }));
        ids
    }

    /// Launches a task without an offer, unless the executor is unknown.
    pub fn assign(&mut self, executor: TaskId, task: Task, now: Time) -> Option<TaskId> {
        let epoch = self.tasks.get(&executor)?.epoch;
        let (id, spec) = self.register(task, epoch, &Resources::default(), now);
        if let Some(spec) = spec {
            let (offers, levels) = Default::default();
            let accept =
                Accept { agent: epoch.agent, offers, tasks: vec![spec], levels, filter: Filter::Brief };
            if !self.call_or_keep(Call::Accept(accept)) {
                self.conclude(id, TaskState::NeverStarted, Reason::Overloaded, now);
            }
        }
        Some(id)
    }

    /// Sends a message, unless the executor is unknown.
    pub fn send(&mut self, executor: TaskId, data: Bytes) -> Option<()> {
        self.tasks.get(&executor)?;
        self.call_or_keep(Call::Message { executor, data });
        Some(())
    }

    pub fn kill(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.ended) {
            task.kill_requested = true;
            self.call(Call::Kill(id));
        }
    }

    /// Gives a task its id. One that is invalid ends here.
    pub(super) fn register(
        &mut self,
        task: Task,
        epoch: AgentEpoch,
        shape: &Resources,
        now: Time,
    ) -> (TaskId, Option<TaskSpec>) {
        let id = self.next_id();
        self.next_task += 1;
        self.tasks.insert(id, Launched::new(task.kind(), epoch, self.subscribed));
        let spec = task.into_spec(id, shape).and_then(|spec| self.check_version(&spec).map(|()| spec));
        (
            id,
            spec.map_err(|why| {
                self.conclude(id, TaskState::Invalid, Reason::Invalid(Reason::text(why)), now);
            })
            .ok(),
        )
    }

    pub(super) fn next_id(&self) -> TaskId {
        let instance = self.instance.expect("the author gets only a scheduler that has subscribed");
        TaskId { framework: instance.framework, incarnation: instance.incarnation, number: self.next_task }
    }

    /// Ends a task that the master never heard of.
    pub(super) fn conclude(&mut self, id: TaskId, state: TaskState, reason: Reason, now: Time) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.ended = true;
        let agent = task.epoch.agent;
        self.enqueue(Notice::Status { agent, status: Status::verdict(id, state, reason, now) });
    }

    /// Says whether there was room for it.
    fn call_or_keep(&mut self, call: Call) -> bool {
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

    /// Whether the author has yet to see this status.
    pub(super) fn is_news(&mut self, agent: AgentId, status: &Status) -> bool {
        let Some(task) = self.tasks.get_mut(&status.task).filter(|task| task.epoch.agent == agent) else {
            self.dismiss(agent, status);
            return false;
        };
        let is_news = match status.state {
            _ if task.ended => false,
            TaskState::Unreachable => !task.is_unreachable,
            state => state.is_terminal() || status.sequence > task.received,
        };
        task.received = task.received.max(status.sequence);
        if is_news {
            (task.ended, task.is_unreachable) =
                (status.state.is_terminal(), status.state == TaskState::Unreachable);
            task.is_written_off = task.ended && status.sequence == 0;
        }
        is_news
    }

    /// Deals with a status of a task whose end has been handled, or that no scheduler has handed down.
    fn dismiss(&mut self, agent: AgentId, status: &Status) {
        if !status.state.is_terminal() {
            // Nobody would wait for its end. Unacknowledged, the status comes again if the kill goes missing.
            self.call(Call::Kill(status.task));
        } else if let Some((task, _)) = self.checkpoints.unsettled.get_mut(&status.task) {
            task.received = task.received.max(status.sequence);
        } else {
            self.acknowledge(status.task, agent, status.sequence);
        }
    }

    pub(super) fn acknowledge_handled(&mut self) {
        let Some(status @ Status { task: id, sequence, state, .. }) = self.in_hand.take() else { return };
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

    pub(super) fn restate_tasks(&mut self) {
        let mut kills = Vec::new();
        for (&id, task) in self.tasks.iter_mut().filter(|(_, task)| !task.ended) {
            if std::mem::replace(&mut task.sent, true) {
                self.calls.push(Call::Reconcile(task.claim(id)));
            }
            kills.extend(task.kill_requested.then_some(Call::Kill(id)));
        }
        self.calls.append(&mut self.unsent);
        self.unsent_bytes = 0;
        self.calls.append(&mut kills);
    }
}
