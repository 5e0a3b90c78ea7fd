//! Checkpoints, and taking over from the scheduler that wrote the last one.
//!
//! A checkpoint holds the author's bytes and the tasks whose end those do not reflect. An end is acknowledged only
//! once a checkpoint that reflects it is stored. So a successor hears of exactly the ends that its checkpoint lacks.

use std::collections::BTreeMap;

use bytes::Bytes;
use tender_protocol::messages::scheduler::{Call, Checkpoint, Claim, Notice, RecoveredTask};
use tender_protocol::messages::views::Page;
use tender_protocol::{Invalid, Refusal, Status, TaskId, TaskKind, TaskState, Time, codec, limits};

use super::Core;
use super::launches::Launched;
use crate::{Inheritance, InheritedTask};

/// A checkpoint is due well before an agent would hold its executors back, or refuse tasks.
const DUE_AT_ENDS: usize = limits::TASKS_PER_AGENT / 20;
const DUE_AT_RESULT_BYTES: usize = limits::RESULT_BYTES / 2;

/// The master's answer to the last checkpoint that it has answered.
#[derive(Clone, Default)]
pub(crate) struct CheckpointAnswer {
    pub(crate) number: u64,
    pub(crate) refusal: Option<Refusal>,
}

/// The checkpoints that have been taken, and the acknowledgements that wait for them.
#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Whether the framework keeps a checkpoint, so that acknowledgements wait.
    pub(super) are_kept: bool,
    /// How many the author has taken, which is also the number of the latest.
    pub(crate) taken: u64,
    pub(crate) answer: CheckpointAnswer,
    unsaved: Unsaved,
    /// The last checkpoint until it is stored, and the id that the next task would have got when it was taken.
    latest: Option<(Bytes, TaskId)>,
    /// The number of the checkpoint that is on its way to the master.
    pub(super) sent: Option<u64>,
    /// The tasks whose end has been handled and not acknowledged, and how many checkpoints were taken before.
    pub(super) unsettled: BTreeMap<TaskId, (Launched, u64)>,
}

/// The ends that have been handled since the last checkpoint was taken.
#[derive(Default)]
struct Unsaved {
    ends: usize,
    result_bytes: usize,
    /// Whether the author has been told that a checkpoint is due.
    is_announced: bool,
}

impl Checkpoints {
    /// Keeps an end unacknowledged until a later checkpoint is stored.
    pub(super) fn hold_back(&mut self, task: Launched, end: &Status) {
        self.unsettled.insert(end.task, (task, self.taken));
        self.unsaved.ends += 1;
        self.unsaved.result_bytes += end.data.len();
    }

    /// Whether to tell the author that a checkpoint is due. It is true at most once for each checkpoint.
    pub(super) fn take_due(&mut self) -> bool {
        let is_due = self.unsaved.ends >= DUE_AT_ENDS || self.unsaved.result_bytes >= DUE_AT_RESULT_BYTES;
        is_due && !std::mem::replace(&mut self.unsaved.is_announced, true)
    }
}

impl Core {
    /// Takes a checkpoint, which must reflect every delivery so far.
    pub fn checkpoint(&mut self, data: Bytes) -> Result<(), Invalid> {
        Checkpoint::check(&data, self.tasks.len())?;
        self.checkpoints.are_kept = true;
        self.acknowledge_handled();
        self.checkpoints.taken += 1;
        self.checkpoints.unsaved = Unsaved::default();
        self.checkpoints.latest = Some((data, self.next_id()));
        self.send_checkpoint();
        Ok(())
    }

    /// Sends the latest checkpoint. One is on its way at a time, and those that are taken meanwhile replace each other.
    pub(super) fn send_checkpoint(&mut self) {
        let Checkpoints { latest, sent, taken, unsettled, .. } = &self.checkpoints;
        let Some((data, next)) = latest else { return };
        if sent.is_some() || !self.subscribed || self.ending.is_some() {
            return;
        }
        let ended_since =
            unsettled.iter().filter(|(_, (_, before))| before == taken).map(|(id, (task, _))| (id, task));
        let open = self.tasks.iter().chain(ended_since).filter(|(id, _)| *id < next);
        let open = open.map(|(&id, task)| task.claim(id)).collect();
        let encoded = codec::fixed::encode(&Checkpoint::V1 { data: data.clone(), next: *next, open });
        self.calls.push(Call::Checkpoint(encoded.into(), self.next_id() == *next));
        self.checkpoints.sent = Some(*taken);
    }

    /// Acknowledges the ends that a stored checkpoint reflects, and sends the next one if there is one.
    pub(super) fn checkpoint_answered(&mut self, outcome: &Result<(), Refusal>) {
        let checkpoints = &mut self.checkpoints;
        let Some(number) = checkpoints.sent.take() else { return };
        checkpoints.answer = CheckpointAnswer { number, refusal: outcome.clone().err() };
        if number == checkpoints.taken {
            checkpoints.latest = None;
        }
        if outcome.is_ok() {
            let settled = checkpoints.unsettled.extract_if(.., |_, (_, before)| *before < number);
            for (id, (task, _)) in settled.collect::<Vec<_>>() {
                self.settle(id, &task);
            }
        }
        self.send_checkpoint();
    }

    /// What a scheduler that takes over inherits, once it has learnt all of that.
    pub fn take_inheritance(&mut self) -> Option<Result<Inheritance, Invalid>> {
        self.inheritance.take()
    }

    /// Starts afresh: kills the inherited tasks, and keeps their statuses from the author.
    pub fn disown(&mut self, inheritance: Inheritance) {
        self.has_disowned = true;
        self.checkpoints.are_kept = false;
        for task in inheritance.tasks {
            self.kill(task.id);
        }
    }

    pub(super) fn is_disowned(&self, task: TaskId) -> bool {
        self.has_disowned && self.instance.is_some_and(|own| task.incarnation < own.incarnation)
    }

    /// Collects the pages of inherited tasks. Until the last, nothing else from the master matters: it is all said
    /// again.
    pub(super) fn handle_during_failover(&mut self, notice: Notice, now: Time) {
        let Some(recovered_tasks) = &mut self.recovered_tasks else { return };
        match notice {
            Notice::Subscribed(instance, _) => {
                recovered_tasks.clear();
                self.instance = Some(instance);
                self.calls.push(Call::Inherit { after: None });
            }
            Notice::Inherited { tasks: Page { mut rows, next }, checkpoint, is_complete } => {
                recovered_tasks.append(&mut rows);
                if next.is_some() {
                    return self.calls.push(Call::Inherit { after: next });
                }
                let recovered_tasks = self.recovered_tasks.take().unwrap_or_default();
                self.inheritance = Some(self.inherit(recovered_tasks, checkpoint, is_complete, now));
                self.restate();
            }
            _ => {}
        }
    }

    /// Merges the tasks that the checkpoint lists with those that the master knows.
    fn inherit(
        &mut self,
        recovered_tasks: Vec<RecoveredTask>,
        checkpoint: Option<Bytes>,
        is_complete: bool,
        now: Time,
    ) -> Result<Inheritance, Invalid> {
        let checkpoint = checkpoint.as_deref().map(Checkpoint::decode).transpose();
        // A scheduler that cannot read it must touch no task.
        let (data, next, open) = match checkpoint.inspect_err(|_| self.recovered_tasks = Some(Vec::new()))? {
            Some(Checkpoint::V1 { data, next, open }) => (Some(data), Some(next), open),
            None => (None, None, Vec::new()),
        };
        let mut tasks = BTreeMap::new();
        for claim in open {
            tasks.insert(claim.task, self.adopt(claim));
        }
        for RecoveredTask { claim, name, resources, state, health, sequence, .. } in recovered_tasks {
            let (id, agent) = (claim.task, claim.epoch.agent);
            // The checkpoint reflects its end, and only the acknowledgement went missing.
            if Some(id) < next && !tasks.contains_key(&id) {
                continue;
            }
            let task = tasks.entry(id).or_insert_with(|| self.adopt(claim));
            *task = InheritedTask { name, resources, state, health, ..*task };
            if state == TaskState::Running {
                let status = Status {
                    task: id,
                    sequence,
                    state,
                    reason: None,
                    at: now,
                    data: Bytes::new(),
                    cost: Default::default(),
                };
                self.handle(Notice::Status { agent, status }, now);
            }
        }
        self.checkpoints.are_kept = data.is_some();
        Ok(Inheritance {
            checkpoint: data,
            tasks: tasks.into_values().collect(),
            may_lack_tasks: !is_complete,
        })
    }

    /// Starts to track an earlier scheduler's task, which counts as unreachable until the master says more.
    fn adopt(&mut self, claim: Claim) -> InheritedTask {
        let mut task = Launched::new(claim.kind, claim.epoch, true);
        task.gang = claim.gang;
        self.tasks.insert(claim.task, task);
        InheritedTask {
            id: claim.task,
            agent: claim.epoch.agent,
            is_executor: claim.kind == TaskKind::Executor,
            name: None,
            resources: Default::default(),
            state: TaskState::Unreachable,
            health: Default::default(),
        }
    }
}
