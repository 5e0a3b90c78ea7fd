//! What a scheduler leaves to one that takes over from it: its checkpoint, and its tasks.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use tender_allocator::Tally;
use tender_protocol::messages::scheduler::{Instance, Notice};
use tender_protocol::{FrameworkId, Refusal, TaskId, User, limits};

use super::frameworks::own;
use super::listings::page;
use super::sessions::out_of_turn;
use super::{Core, Effect, SessionId, Waiter};
use crate::registry::Command;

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
        checkpoint: Bytes,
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

        // A copy, or it would keep the whole buffer of its connection alive.
        self.store(
            Command::Checkpoint(instance, Bytes::copy_from_slice(&checkpoint)),
            Waiter::Session(session),
        );
        Ok(())
    }

    /// A checkpoint that is refused does not cost the scheduler its connection, and so its tasks.
    pub(super) fn checkpoint_applied(
        &mut self,
        id: FrameworkId,
        waiter: Waiter,
        outcome: Result<(), Refusal>,
    ) {
        self.pending_checkpoints.pop();
        if let (Waiter::Session(session), Some(framework)) = (waiter, self.frameworks.get_mut(&id))
            && framework.checkpointing.take_if(|sender| *sender == session).is_some()
        {
            self.effects.push(Effect::Notice(session, Notice::Checkpointed(outcome)));
        }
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
        let checkpoint = self.registry.frameworks[&id].checkpoint.clone().filter(|_| is_last);
        self.notify(id, Notice::Inherited { tasks, checkpoint });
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
