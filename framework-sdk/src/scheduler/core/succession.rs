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
const DUE_AT: (usize, usize) = (limits::TASKS_PER_AGENT / 20, limits::RESULT_BYTES / 2);

/// The number of the last checkpoint that the master has answered, and why it refused it if it did.
pub(crate) type Answer = (u64, Option<Refusal>);

#[derive(Default)]
pub(super) struct Checkpoints {
    /// Whether the framework keeps one, so that acknowledgements wait.
    pub(super) are_kept: bool,
    pub(super) taken: u64,
    answer: Answer,
    /// The ends that have been handled since the last was taken, and the size of their results.
    unsaved: (usize, usize),
    is_due_said: bool,
    /// The last that was taken, until it is stored, and the id that the next task would have got then.
    latest: Option<(Bytes, TaskId)>,
    /// The number of the one that is on its way.
    pub(super) sent: Option<u64>,
    /// The tasks whose end has been handled and not acknowledged, and how many checkpoints were taken before.
    pub(super) unsettled: BTreeMap<TaskId, (Launched, u64)>,
}

impl Checkpoints {
    pub(super) fn hold_back(&mut self, task: Launched, end: &Status) {
        self.unsettled.insert(end.task, (task, self.taken));
        self.unsaved = (self.unsaved.0 + 1, self.unsaved.1 + end.data.len());
    }

    /// True at most once for each checkpoint.
    pub(super) fn take_due(&mut self) -> bool {
        let is_due = self.unsaved.0 >= DUE_AT.0 || self.unsaved.1 >= DUE_AT.1;
        is_due && !std::mem::replace(&mut self.is_due_said, true)
    }
}

impl Core {
    /// It reflects every delivery so far.
    pub fn checkpoint(&mut self, data: Bytes) -> Result<(), Invalid> {
        Checkpoint::check(&data, self.tasks.len())?;
        self.checkpoints.are_kept = true;
        self.acknowledge_handled();
        self.checkpoints.taken += 1;
        (self.checkpoints.unsaved, self.checkpoints.is_due_said) = Default::default();
        self.checkpoints.latest = Some((data, self.next_id()));
        self.send_checkpoint();
        Ok(())
    }

    pub fn checkpoints_taken(&self) -> u64 {
        self.checkpoints.taken
    }

    pub fn checkpoint_answer(&self) -> &Answer {
        &self.checkpoints.answer
    }

    /// One is on its way at a time, and those that are taken meanwhile replace each other.
    pub(super) fn send_checkpoint(&mut self) {
        let next_id = self.instance.map(|_| self.next_id());
        let Checkpoints { latest: Some((data, next)), sent: sent @ None, taken, unsettled, .. } =
            &mut self.checkpoints
        else {
            return;
        };
        if self.subscribed && self.ending.is_none() {
            let ended_since =
                unsettled.iter().filter(|(_, (_, before))| before == taken).map(|(id, (task, _))| (id, task));
            let open = self.tasks.iter().chain(ended_since).filter(|(id, _)| *id < next);
            let open = open.map(|(&id, task)| task.claim(id)).collect();
            *sent = Some(*taken);
            self.calls.push(Call::Checkpoint(
                codec::fixed::encode(&Checkpoint::V1 { data: data.clone(), next: *next, open }).into(),
                next_id == Some(*next),
            ));
        }
    }

    pub(super) fn checkpoint_answered(&mut self, outcome: &Result<(), Refusal>) {
        let checkpoints = &mut self.checkpoints;
        let Some(number) = checkpoints.sent.take() else { return };
        checkpoints.answer = (number, outcome.clone().err());
        checkpoints.latest.take_if(|_| number == checkpoints.taken);
        let settled: Vec<_> = checkpoints
            .unsettled
            .extract_if(.., |_, (_, before)| outcome.is_ok() && *before < number)
            .collect();
        settled.into_iter().for_each(|(id, (task, _))| self.settle(id, &task));
        self.send_checkpoint();
    }

    /// Present once a scheduler that takes over has learnt all that it inherits.
    pub fn take_inheritance(&mut self) -> Option<Result<Inheritance, Invalid>> {
        self.inheritance.take()
    }

    /// Starts afresh.
    pub fn disown(&mut self, inheritance: Inheritance) {
        (self.has_disowned, self.checkpoints.are_kept) = (true, false);
        inheritance.tasks.iter().for_each(|task| self.kill(task.id));
    }

    pub(super) fn is_disowned(&self, task: TaskId) -> bool {
        self.has_disowned && self.instance.is_some_and(|own| task.incarnation < own.incarnation)
    }

    /// Until the last page, nothing else from the master matters: it is all said again.
    pub(super) fn handle_as_heir(&mut self, notice: Notice, now: Time) {
        let Some(recovered_tasks) = &mut self.recovered_tasks else { return };
        match notice {
            Notice::Subscribed(instance, _) => {
                recovered_tasks.clear();
                self.instance = Some(instance);
                self.calls.push(Call::Inherit { after: None });
            }
            Notice::Inherited { tasks: Page { mut rows, next }, checkpoint, is_complete } => {
                recovered_tasks.append(&mut rows);
                match next {
                    Some(_) => self.calls.push(Call::Inherit { after: next }),
                    None => {
                        let recovered_tasks = self.recovered_tasks.take().unwrap_or_default();
                        let inheritance = self.inherit(recovered_tasks, checkpoint, now);
                        self.inheritance =
                            Some(inheritance.map(|it| Inheritance { may_lack_tasks: !is_complete, ..it }));
                        self.restate();
                    }
                }
            }
            _ => {}
        }
    }

    fn inherit(
        &mut self,
        recovered_tasks: Vec<RecoveredTask>,
        checkpoint: Option<Bytes>,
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
            (task.name, task.resources, task.state, task.health) = (name, resources, state, health);
            if state == TaskState::Running {
                let status = Status { task: id, sequence, state, reason: None, at: now, data: Bytes::new() };
                self.handle(Notice::Status { agent, status }, now);
            }
        }
        self.checkpoints.are_kept = data.is_some();
        Ok(Inheritance { checkpoint: data, tasks: tasks.into_values().collect(), ..Inheritance::default() })
    }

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
