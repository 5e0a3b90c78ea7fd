//! A framework's life: its scheduler's calls, its absences, and its end.

use std::time::Duration;

use tender_protocol::messages::history::FrameworkChange;
use tender_protocol::messages::scheduler::{Call, Claim, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{Attributes, FrameworkId, Refusal, TaskId, User, Version, codec};
use tracing::info;

use super::offers::Preloaded;
use super::sessions::{Phase, out_of_turn};
use super::{Core, Effect, Presence, SessionId, Waiter};
use crate::state::{Command, ended};

/// A scheduler cannot connect while nobody leads, so a new leader waits at least this long for it.
const TIME_TO_RETURN: Duration = Duration::from_secs(10);
/// A gateway's clients keep no connection to the next leader, and pause for long between attempts.
const TIME_TO_RETURN_BY_GATEWAY: Duration = Duration::from_secs(600);

pub(super) struct Framework {
    user: User,
    pub(super) report: Attributes,
    pub(super) presence: Presence,
    /// Ids only rise, so a launch at or below this one is a repeat.
    pub(super) last_launch: Option<TaskId>,
    /// Its scheduler has asked to end it, and that is being stored.
    finishing: bool,
    /// The session whose checkpoint is being stored.
    pub(super) checkpointing: Option<SessionId>,
    /// The session that was last sent a page of its inheritance, and where the next page starts.
    pub(super) bequeathed: (Option<SessionId>, Option<TaskId>),
    /// The last on which its present scheduler subscribed.
    pub(super) latest: Option<SessionId>,
    /// Whether the last that was sent to the store says that its scheduler is away.
    is_noted_away: bool,
    pub(super) preloaded: Preloaded,
    /// If this leader has seen every launch since its checkpoint, how many unheard ends it had dropped by then.
    pub(super) vouched_since: Option<u64>,
}

impl Core {
    pub(super) fn handle_call(&mut self, session: SessionId, call: Call) -> Result<(), Refusal> {
        // Tasks are checked one by one, as each can be rejected without the others.
        if !matches!(call, Call::Accept(_) | Call::AcceptGang { .. } | Call::Preload(_)) {
            self.check_cluster_version(&call)?;
        }
        match (self.sessions.phase(session), call) {
            (None, _) => Ok(()),
            (Some(Phase::Unsubscribed), Call::Subscribe(Subscription::New(info))) => {
                self.subscribe(session, info)
            }
            (Some(Phase::Unsubscribed), Call::Subscribe(Subscription::Resume(instance))) => {
                self.resume(session, instance)
            }
            (Some(Phase::Unsubscribed), Call::Subscribe(Subscription::TakeOver { framework, key })) => {
                self.take_over(session, framework, key)
            }
            (Some(&Phase::Scheduler(id)), call) => self.serve_call(id, session, call),
            _ => Err(out_of_turn()),
        }
    }

    fn serve_call(&mut self, id: FrameworkId, session: SessionId, call: Call) -> Result<(), Refusal> {
        match call {
            Call::Subscribe(_) => return Err(out_of_turn()),
            Call::Declare(demand_id, demand) => self.allocator.declare(id, demand_id, demand, self.now)?,
            Call::SetLevel(level) => self.allocator.set_level(id, level, self.now),
            Call::Withdraw(demand) => self.allocator.withdraw(id, demand),
            Call::Open => self.allocator.open(id, self.now),
            Call::Accept(accept) => self.accept(id, accept)?,
            Call::Decline { offer, filter } => self.allocator.decline(id, offer, filter, self.now),
            Call::Suppress => self.allocator.suppress(id),
            Call::Revive => self.allocator.revive(id),
            Call::Kill(task) => self.kill(own(id, task)?),
            Call::Acknowledge { task, agent, sequence } => self.acknowledge(own(id, task)?, agent, sequence),
            Call::Reconcile(Claim { task, kind, tenure, gang }) => {
                self.reconcile(own(id, task)?, kind, tenure)?;
                self.recall_gang(task, gang);
            }
            Call::Message { executor, data } => self.pass_to_executor(own(id, executor)?, data)?,
            Call::Finish(_) if self.registry.detached(id).is_some() => return Err(self.finish_driver(id)),
            Call::Finish(Ending::TimedOut | Ending::Failed(0)) => {
                return Err(Refusal::Violation("no scheduler can end its framework so".into()));
            }
            Call::Finish(ending) => self.finish(id, ending),
            Call::Publish(report) => {
                report.check_report()?;
                self.frameworks.modify(id, |framework| framework.report = report);
            }
            Call::DeclareGang(gang) => self.declare_gang(id, gang)?,
            Call::AcceptGang { gang, members, offers } => self.accept_gang(id, gang, members, &offers)?,
            Call::Checkpoint(checkpoint, is_current) => {
                self.store_checkpoint(id, session, &checkpoint, is_current)?;
            }
            Call::Inherit { after } => self.bequeath(id, after)?,
            Call::ConfirmDrain(agent) => self.tell_of_drain(id, agent),
            Call::Watch => self.watch(id),
            Call::Preload(task) => self.preload(id, *task)?,
            Call::SetGrace(task, grace) => self.set_grace(own(id, task)?, grace),
        }
        Ok(())
    }

    /// An older scheduler has nothing to gain from the news, and could not read it.
    pub(super) fn tell_of_version(&mut self, version: Version) {
        let notice = Notice::VersionRaised(version);
        let can_read = |session: &SessionId| codec::check(self.sessions.version(*session), &notice).is_ok();
        let sessions = self.registry.frameworks.keys().filter_map(|&id| self.scheduler_session(id));
        let readers: Vec<_> = sessions.filter(can_read).collect();
        self.effects.extend(readers.into_iter().map(|session| Effect::Notice(session, notice.clone())));
    }

    pub(super) fn scheduler_disconnected(&mut self, id: FrameworkId) {
        self.allocator.reset_framework(id);
        self.watchers.remove(&id);
        self.frameworks.modify(id, |framework| (framework.report, framework.preloaded) = Default::default());
        if let Ok(stored) = self.registry.live_framework(id) {
            self.set_framework_presence(id, Presence::Away { until: self.now + stored.failover_timeout });
            self.note_presence(id);
            self.record_framework(id, FrameworkChange::Disconnected);
        }
    }

    /// Takes up a stored framework, and gives its scheduler what is left of its failover timeout to connect.
    pub(super) fn await_framework(&mut self, id: FrameworkId) {
        let stored = &self.registry.frameworks[&id];
        self.allocator.add_framework(id, stored.spec());
        self.frameworks_per_user.add(stored.user.clone());
        let since = stored.away_since.map_or(self.now, |since| since.min(self.now));
        let is_from_before = stored.alias.is_some() && self.now == self.elected;
        let least = if is_from_before { TIME_TO_RETURN_BY_GATEWAY } else { TIME_TO_RETURN };
        let until = (since + stored.failover_timeout).max(self.now + least);
        let (report, last_launch, finishing, checkpointing, bequeathed, latest) = Default::default();
        let (user, presence, is_noted_away) =
            (stored.user.clone(), Presence::Gone, stored.away_since.is_some());
        self.frameworks.insert(
            id,
            Framework {
                user,
                report,
                presence,
                last_launch,
                finishing,
                checkpointing,
                bequeathed,
                latest,
                is_noted_away,
                preloaded: Preloaded::default(),
                vouched_since: None,
            },
        );
        self.set_framework_presence(id, Presence::Away { until });
        self.await_driver(id);
    }

    /// Stores whether the failover timeout is running, so that the next leader does not start it anew.
    pub(super) fn note_presence(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        let is_away = framework.presence.session().is_none();
        if std::mem::replace(&mut framework.is_noted_away, is_away) != is_away {
            self.store(Command::SetAway(id, is_away.then_some(self.now)), Waiter::Nobody);
        }
    }

    /// The only way in which that changes, so that the failovers stay in step.
    pub(super) fn set_framework_presence(&mut self, id: FrameworkId, presence: Presence) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        if let Presence::Away { until } = std::mem::replace(&mut framework.presence, presence) {
            self.failovers.remove(&(until, id));
        }
        if let Presence::Away { until } = presence {
            self.failovers.insert((until, id));
        }
    }

    pub(super) fn give_up_overdue_frameworks(&mut self) {
        while let Some(&(_, id)) = self.failovers.first().filter(|&&(until, _)| until <= self.now) {
            self.set_framework_presence(id, Presence::Leaving);
            self.store(Command::EndFramework(id, Ending::TimedOut), Waiter::Nobody);
        }
    }

    fn finish(&mut self, id: FrameworkId, ending: Ending) {
        if let Some(framework) = self.frameworks.get_mut(&id)
            && !std::mem::replace(&mut framework.finishing, true)
        {
            self.allocator.reset_framework(id);
            self.store(Command::EndFramework(id, ending), Waiter::Nobody);
        }
    }

    /// The framework ends only with its driver, whose exit status is yet to come. Gives what to tell the scheduler.
    fn finish_driver(&mut self, id: FrameworkId) -> Refusal {
        let tasks = self.tasks.open_of(id).map(|(task, _)| task).filter(|task| !task.is_driver());
        tasks.collect::<Vec<_>>().into_iter().for_each(|task| self.kill(task));
        ended(id, Ending::Finished)
    }

    pub(super) fn framework_ended(&mut self, id: FrameworkId, ending: Ending) {
        let refusal = ended(id, ending);
        info!("{refusal}");
        if let Some(session) = self.scheduler_session(id) {
            self.close(session, refusal);
        }
        self.set_framework_presence(id, Presence::Gone);
        self.frameworks
            .remove(&id)
            .into_iter()
            .for_each(|framework| self.frameworks_per_user.remove(framework.user));
        self.drivers.forget(id);
        self.tasks.forget_ends(&self.registry.frameworks);
        self.allocator.remove_framework(id);
        for (task, tenure) in self.tasks.open_of(id).map(|(id, task)| (id, task.tenure)).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
            if self.is_unreachable(tenure.agent) {
                self.write_off(task);
            }
        }
    }

    pub(super) fn scheduler_session(&self, id: FrameworkId) -> Option<SessionId> {
        self.frameworks.get(&id)?.presence.session()
    }

    /// What an absent scheduler misses is made up for when it returns.
    pub(super) fn notify(&mut self, id: FrameworkId, notice: Notice) {
        match notice {
            Notice::Status { agent, status } if status.task.is_driver() => {
                self.drivers.statuses.push_back((agent, status));
            }
            _ => {
                self.effects
                    .extend(self.scheduler_session(id).map(|session| Effect::Notice(session, notice)));
            }
        }
    }
}

pub(super) fn own(framework: FrameworkId, task: TaskId) -> Result<TaskId, Refusal> {
    if task.framework != framework || task.is_driver() {
        return Err(Refusal::Violation(format!("{task} is a driver, or another framework's task")));
    }
    Ok(task)
}
