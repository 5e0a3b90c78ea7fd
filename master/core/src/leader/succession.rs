//! What a scheduler leaves to one that takes over from it: its checkpoint, and its tasks.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Included};

use tender_allocator::Tally;
use tender_protocol::messages::scheduler::{Instance, Notice};
use tender_protocol::{FrameworkId, Refusal, TaskId, User, limits};

use super::frameworks::own;
use super::listings::page;
use super::sessions::out_of_turn;
use super::{Core, Effect, SessionId, Waiter};
use crate::state::Command;

/// The checkpoints on their way to the log, where everybody else's commands wait behind them.
#[derive(Default)]
pub(super) struct PendingCheckpoints {
    in_order: VecDeque<(User, usize)>,
    bytes: Tally<User>,
}

impl PendingCheckpoints {
    fn push(&mut self, user: &User, bytes: usize) -> Result<(), Refusal> {
        if self.bytes.get(user) + bytes > limits::PENDING_CHECKPOINT_BYTES {
            return Err(Refusal::Unavailable("too many of this user's checkpoints are being stored".into()));
        }
        self.bytes.add_many(user.clone(), bytes);
        self.in_order.push_back((user.clone(), bytes));
        Ok(())
    }

    fn pop(&mut self) {
        if let Some((user, bytes)) = self.in_order.pop_front() {
            self.bytes.remove_many(user, bytes);
        }
    }
}

impl Core {
    pub(super) fn store_checkpoint(
        &mut self,
        id: FrameworkId,
        session: SessionId,
        checkpoint: &[u8],
        is_current: bool,
    ) -> Result<(), Refusal> {
        let framework = self.frameworks.get_mut(&id).expect("a subscribed framework is live");
        if checkpoint.len() > limits::STORED_CHECKPOINT_BYTES
            || framework.checkpointing.replace(session) == Some(session)
        {
            return Err(Refusal::Violation(
                "a checkpoint is too large, or came before the last was stored".into(),
            ));
        }
        let stored = &self.registry.frameworks[&id];
        self.pending_checkpoints.push(&stored.user, checkpoint.len())?;
        let instance = Instance { framework: id, incarnation: stored.incarnation };
        let checkpoint = self.vault.close_checkpoint(checkpoint, self.registry.version());
        self.store(Command::Checkpoint(instance, checkpoint, is_current), Waiter::Session(session));
        Ok(())
    }

    /// A checkpoint that is refused does not cost the scheduler its connection, and so its tasks.
    pub(super) fn checkpoint_applied(
        &mut self,
        id: FrameworkId,
        is_current: bool,
        waiter: Waiter,
        outcome: Result<(), Refusal>,
    ) {
        self.pending_checkpoints.pop();
        if is_current && outcome.is_ok() {
            self.begin_to_vouch(id);
        }
        if let (Waiter::Session(session), Some(framework)) = (waiter, self.frameworks.get_mut(&id))
            && framework.checkpointing.take_if(|sender| *sender == session).is_some()
        {
            self.effects.push(Effect::Notice(session, Notice::Checkpointed(outcome)));
        }
    }

    /// From now on this leader sees every launch that the framework's checkpoint lacks.
    pub(super) fn begin_to_vouch(&mut self, id: FrameworkId) {
        let dropped = self.tasks.dropped_unheard();
        self.frameworks.modify(id, |framework| framework.vouched_since = Some(dropped));
    }

    /// A task that was launched after the checkpoint is known only to its agent and to the leader of that time.
    fn knows_all_tasks_of(&self, id: FrameworkId) -> bool {
        self.frameworks[&id].vouched_since == Some(self.tasks.dropped_unheard())
            || self.registry.agents_remember_all_of(id)
    }

    /// Sends a page of the tasks whose end no scheduler has acknowledged, once every agent has told its own.
    pub(super) fn bequeath(&mut self, id: FrameworkId, after: Option<TaskId>) -> Result<(), Refusal> {
        let last = *TaskId::all_of(id).end();
        let start = Excluded(after.map_or(Ok(TaskId::of_driver(id, u64::MAX)), |after| own(id, after))?);
        if !self.awaited.is_empty() && !self.watchers.contains(&id) {
            self.heirs.extend(self.scheduler_session(id).map(|session| (id, session)));
            return Ok(());
        }
        let tasks = page(self.tasks.range((start, Included(last))), |id, task| {
            (!task.retired || task.is_unheard).then(|| task.bequest(id))
        });
        // Each page is given once on a connection, as a small call makes much work.
        let session = self.scheduler_session(id);
        let framework = self.frameworks.get_mut(&id).expect("a subscribed framework is live");
        let (last_session, next) = std::mem::replace(&mut framework.bequeathed, (session, tasks.next));
        if last_session == session && (next.is_none() || next != after) {
            return Err(out_of_turn());
        }
        let is_last = tasks.next.is_none();
        let checkpoint = self.registry.frameworks[&id].checkpoint.as_ref().filter(|_| is_last);
        let checkpoint = checkpoint.map(|stored| self.vault.open_checkpoint(stored));
        self.notify(id, Notice::Inherited { tasks, checkpoint, is_complete: self.knows_all_tasks_of(id) });
        if is_last {
            self.ask_for_statuses(id);
        }
        Ok(())
    }

    pub(super) fn answer_heirs(&mut self) {
        for (id, session) in std::mem::take(&mut self.heirs) {
            if self.scheduler_session(id) == Some(session) {
                let _ = self.bequeath(id, None);
            }
        }
    }
}
