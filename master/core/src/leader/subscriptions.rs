//! How a connection becomes a framework's scheduler, and what that inherits from the one before it.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Included};

use tender_allocator::Tally;
use tender_protocol::compat::check_note_length;
use tender_protocol::messages::history::FrameworkChange;
use tender_protocol::messages::request::{Reply, Rights};
use tender_protocol::messages::scheduler::{FrameworkInfo, Instance, Notice};
use tender_protocol::messages::submission::{Receipt, Submitted};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal, TaskId, User, codec, limits};
use tracing::info;

use super::Core;
use super::frameworks::own;
use crate::admission;
use crate::cluster::{Phase, Presence, SessionId, out_of_turn, outdated};
use crate::events::{Effect, Waiter};
use crate::query::page;
use crate::state::{Command, StoredFramework, ended};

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
    pub(super) fn subscribe(&mut self, session: SessionId, mut info: FrameworkInfo) -> Result<(), Refusal> {
        if let &Rights::Driver { framework, .. } = self.sessions.rights(session)? {
            return self.take_over(session, framework, info.key);
        }
        let alias = info.alias.take().map(Box::new);
        check_note_length(codec::encoded_len(&alias), limits::NOTE_BYTES)?;
        let framework =
            StoredFramework { alias, ..admission::new_framework(&mut self.view(), session, info)? };
        self.sessions.set_phase(session, Phase::Subscribing);
        self.store(Command::AddFramework(framework), Waiter::Session(session));
        Ok(())
    }

    pub(super) fn framework_added(&mut self, id: FrameworkId, waiter: Waiter) {
        let StoredFramework { name, user, pool, .. } = &self.registry.frameworks[&id];
        info!("framework {name} ({id}) of {user} joined the pool {pool}");
        self.await_framework(id);
        self.track_launches(id);
        self.connect_waiter(id, waiter);
    }

    /// Proposes that the session take over a framework. The registry checks that, since a deposed leader may not know
    /// the framework.
    pub(super) fn take_over(
        &mut self,
        session: SessionId,
        framework: FrameworkId,
        key: u64,
    ) -> Result<(), Refusal> {
        let by = match self.sessions.rights(session)? {
            Rights::User { name, .. } => Some(name.clone()),
            Rights::Driver { .. } => {
                admission::check_owner(&self.view(), session, framework)?;
                None
            }
            _ => None,
        };
        if self.registry.live_framework(framework).is_ok() && !self.may_schedule(session, framework) {
            return Err(Refusal::Forbidden(format!(
                "{framework} is detached, so only its driver can be its scheduler"
            )));
        }
        self.sessions.set_phase(session, Phase::Subscribing);
        self.store(Command::TakeOver { framework, key, by }, Waiter::Session(session));
        Ok(())
    }

    /// Whether the session may be the framework's scheduler, as only its driver may if it is detached.
    fn may_schedule(&self, session: SessionId, id: FrameworkId) -> bool {
        self.registry.detached(id).is_none()
            || matches!(self.sessions.rights(session), Ok(Rights::Driver { framework, .. }) if *framework == id)
    }

    pub(super) fn framework_taken_over(&mut self, id: FrameworkId, waiter: Waiter) {
        let StoredFramework { name, incarnation, .. } = &self.registry.frameworks[&id];
        if *incarnation > 1 {
            info!("another scheduler has taken over framework {name} ({id})");
        }
        self.close_scheduler(id, Refusal::Superseded);
        self.frameworks.modify(id, |framework| framework.latest = None);
        self.connect_waiter(id, waiter);
    }

    /// Connects the scheduler that has waited for its framework to be stored, if it is still there.
    pub(super) fn connect_waiter(&mut self, id: FrameworkId, waiter: Waiter) {
        match waiter {
            Waiter::Session(session) if self.sessions.phase(session).is_some() => {
                if let Err(refusal) = self.connect_scheduler(id, session) {
                    self.close(session, refusal);
                }
            }
            _ => self.note_presence(id),
        }
    }

    pub(super) fn resume(&mut self, session: SessionId, instance: Instance) -> Result<(), Refusal> {
        let id = instance.framework;
        let incarnation = self.registry.live_framework(id)?.incarnation;
        admission::check_owner(&self.view(), session, id)?;
        if instance.incarnation != incarnation {
            return Err(Refusal::Superseded);
        }
        self.connect_scheduler(id, session)?;
        self.ask_for_statuses(id);
        Ok(())
    }

    fn connect_scheduler(&mut self, id: FrameworkId, session: SessionId) -> Result<(), Refusal> {
        if !self.may_schedule(session, id) {
            return Err(Refusal::Superseded);
        }
        let framework = self.frameworks.live_mut(id);
        if framework.presence() == Presence::Leaving {
            // Not final, as the decision may yet fail to be stored.
            return Err(Refusal::Unavailable(ended(id, Ending::TimedOut).to_string()));
        }
        if Some(session) < framework.latest {
            return Err(outdated());
        }
        framework.latest = Some(session);
        self.close_scheduler(id, outdated());
        self.sessions.set_phase(session, Phase::Scheduler(id));
        self.frameworks.set_presence(id, Presence::Connected(session));
        self.note_presence(id);
        let incarnation = self.registry.frameworks[&id].incarnation;
        self.notify(id, Notice::Subscribed(Instance { framework: id, incarnation }, self.registry.version()));
        self.record_framework(id, FrameworkChange::Connected);
        Ok(())
    }

    pub(super) fn store_checkpoint(
        &mut self,
        id: FrameworkId,
        session: SessionId,
        checkpoint: &[u8],
        is_current: bool,
    ) -> Result<(), Refusal> {
        let framework = self.frameworks.live_mut(id);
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

    /// Tells a scheduler what became of its checkpoint. A refusal does not cost it its connection, and so its tasks.
    pub(super) fn checkpoint_applied(
        &mut self,
        id: FrameworkId,
        is_current: bool,
        waiter: Waiter,
        outcome: Result<(), Refusal>,
    ) {
        self.pending_checkpoints.pop();
        if is_current && outcome.is_ok() {
            self.track_launches(id);
        }
        if let (Waiter::Session(session), Some(framework)) = (waiter, self.frameworks.get_mut(&id))
            && framework.checkpointing.take_if(|sender| *sender == session).is_some()
        {
            self.effects.push(Effect::Notice(session, Notice::Checkpointed(outcome)));
        }
    }

    /// Notes that from here on this leader sees every launch that the framework's checkpoint lacks.
    fn track_launches(&mut self, id: FrameworkId) {
        let dropped = self.tasks.dropped_unheard();
        self.frameworks.modify(id, |framework| framework.tracked_since = Some(dropped));
    }

    /// Whether none of the framework's tasks can be missing. A task that was launched after the checkpoint is known
    /// only to its agent and to the leader of that time.
    fn knows_all_tasks_of(&self, id: FrameworkId) -> bool {
        self.frameworks[&id].tracked_since == Some(self.tasks.dropped_unheard())
            || self.registry.agents_remember_all_of(id)
    }

    /// Sends a page of the tasks whose end no scheduler has acknowledged, once every agent has told its own.
    pub(super) fn send_recovered_tasks(
        &mut self,
        id: FrameworkId,
        after: Option<TaskId>,
    ) -> Result<(), Refusal> {
        let last = *TaskId::all_of(id).end();
        let start = Excluded(after.map_or(Ok(TaskId::of_driver(id, u64::MAX)), |after| own(id, after))?);
        if self.agents.is_recovering() && !self.watchers.contains(id) {
            if let Some(session) = self.frameworks.session(id) {
                self.awaiting_recovery.insert(id, session);
            }
            return Ok(());
        }
        let tasks = page(self.tasks.range((start, Included(last))), |id, task| {
            (!task.retired || task.is_unheard).then(|| task.recovered_task(id))
        });
        // Each page is given once on a connection, as a small call makes much work.
        let session = self.frameworks.session(id);
        let framework = self.frameworks.live_mut(id);
        let (last_session, next) = std::mem::replace(&mut framework.recovery_page, (session, tasks.next));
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

    /// Sends their recovered tasks to the schedulers that have waited for every agent's report.
    pub(super) fn answer_after_recovery(&mut self) {
        for (id, session) in std::mem::take(&mut self.awaiting_recovery) {
            if self.frameworks.session(id) == Some(session) {
                let _ = self.send_recovered_tasks(id, None);
            }
        }
    }

    pub(super) fn receipt(&self, id: FrameworkId, submitted: Submitted) -> Reply {
        let revision = self.registry.detached(id).map_or(0, |detached| detached.revision);
        Reply::Submitted(Receipt::new(id, submitted, revision))
    }
}
