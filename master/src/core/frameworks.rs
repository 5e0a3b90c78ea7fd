//! A framework's life: subscribing, disconnecting, and ending.

use std::time::Duration;

use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::{Call, Claim, FrameworkInfo, Instance, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal, TaskId, User, limits};
use tracing::info;

use super::sessions::{Phase, forbidden, out_of_turn, outdated};
use super::{Core, Effect, Presence, SessionId, Waiter};
use crate::policy::Applicant;
use crate::registry::{Command, StoredFramework, ended};

/// A scheduler cannot connect while nobody leads, so a new leader waits at least this long for it.
const TIME_TO_RETURN: Duration = Duration::from_secs(10);

pub(super) struct Framework {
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
    latest: Option<SessionId>,
    /// Whether the last that was sent to the store says that its scheduler is away.
    is_noted_away: bool,
}

impl Core {
    pub(super) fn handle_call(&mut self, session: SessionId, call: Call) -> Result<(), Refusal> {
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
            Call::Finish => self.finish(id),
            Call::DeclareGang(gang) => self.declare_gang(id, gang)?,
            Call::AcceptGang { gang, members, offers } => self.accept_gang(id, gang, members, &offers)?,
            Call::Checkpoint(checkpoint) => self.store_checkpoint(id, session, checkpoint)?,
            Call::Inherit { after } => self.bequeath(id, after)?,
            Call::ConfirmDrain(agent) => self.tell_of_drain(id, agent),
        }
        Ok(())
    }

    fn subscribe(&mut self, session: SessionId, info: FrameworkInfo) -> Result<(), Refusal> {
        let rights = self.rights(session)?;
        let user = acting_user(rights, &info)?;
        if self.frameworks_per_user.get(&user) >= limits::FRAMEWORKS_PER_USER {
            return Err(Refusal::Invalid(format!(
                "{user} has {} frameworks, which is the limit",
                limits::FRAMEWORKS_PER_USER
            )));
        }
        let pool = self.policy.pool_for(&Applicant {
            user: &user,
            groups: if let Rights::User { groups, .. } = rights { groups } else { &[] },
            is_operator: *rights == Rights::Operator,
            requested: info.pool.as_ref(),
            labels: &info.labels,
        })?;
        let framework = StoredFramework {
            name: info.name,
            pool,
            user,
            failover_timeout: info.failover_timeout.min(limits::LONGEST_WAIT),
            submitted: self.now,
            patience: info.patience.min(limits::LONGEST_WAIT),
            incarnation: 1,
            key: info.key,
            away_since: None,
            checkpoint: None,
            ending: None,
            priority: info.priority,
            moved_to: None,
            reprioritised: None,
        };
        self.sessions.set_phase(session, Phase::Subscribing);
        self.store(Command::AddFramework(framework), Waiter::Session(session));
        Ok(())
    }

    pub(super) fn framework_added(&mut self, id: FrameworkId, waiter: Waiter) {
        let StoredFramework { name, user, pool, .. } = &self.registry.frameworks[&id];
        info!("framework {name} ({id}) of {user} joined the pool {pool}");
        self.await_framework(id);
        self.connect_waiter(id, waiter);
    }

    /// The registry checks it, since a deposed leader may not know the framework.
    fn take_over(&mut self, session: SessionId, framework: FrameworkId, key: u64) -> Result<(), Refusal> {
        let by =
            if let Rights::User { name, .. } = self.rights(session)? { Some(name.clone()) } else { None };
        self.sessions.set_phase(session, Phase::Subscribing);
        self.store(Command::TakeOver { framework, key, by }, Waiter::Session(session));
        Ok(())
    }

    pub(super) fn framework_taken_over(&mut self, id: FrameworkId, waiter: Waiter) {
        info!("another scheduler has taken over framework {} ({id})", self.registry.frameworks[&id].name);
        self.scheduler_session(id).inspect(|&session| self.close(session, Refusal::Superseded));
        self.frameworks.entry(id).and_modify(|framework| framework.latest = None);
        self.connect_waiter(id, waiter);
    }

    pub(super) fn connect_waiter(&mut self, id: FrameworkId, waiter: Waiter) {
        match waiter {
            Waiter::Session(session) if self.sessions.phase(session).is_some() => {
                self.connect_scheduler(id, session).unwrap_or_else(|refusal| self.close(session, refusal));
            }
            _ => self.note_presence(id),
        }
    }

    fn resume(&mut self, session: SessionId, instance: Instance) -> Result<(), Refusal> {
        let id = instance.framework;
        let incarnation = self.registry.live_framework(id)?.incarnation;
        self.check_owner(session, id)?;
        if instance.incarnation != incarnation {
            return Err(Refusal::Superseded);
        }
        self.connect_scheduler(id, session)?;
        self.ask_for_statuses(id);
        Ok(())
    }

    fn connect_scheduler(&mut self, id: FrameworkId, session: SessionId) -> Result<(), Refusal> {
        let framework = self.frameworks.get_mut(&id).expect("it is live");
        if framework.presence == Presence::Leaving {
            // Not final, as the decision may yet fail to be stored.
            return Err(Refusal::Unavailable(ended(id, Ending::TimedOut).to_string()));
        }
        if Some(session) < framework.latest {
            return Err(outdated());
        }
        framework.latest = Some(session);
        self.scheduler_session(id).inspect(|&earlier| self.close(earlier, outdated()));
        self.sessions.set_phase(session, Phase::Scheduler(id));
        self.set_framework_presence(id, Presence::Connected(session));
        self.note_presence(id);
        let incarnation = self.registry.frameworks[&id].incarnation;
        self.notify(id, Notice::Subscribed(Instance { framework: id, incarnation }));
        Ok(())
    }

    pub(super) fn scheduler_disconnected(&mut self, id: FrameworkId) {
        self.allocator.reset_framework(id);
        if let Ok(stored) = self.registry.live_framework(id) {
            self.set_framework_presence(id, Presence::Away { until: self.now + stored.failover_timeout });
            self.note_presence(id);
        }
    }

    /// Takes up a stored framework, and gives its scheduler what is left of its failover timeout to connect.
    pub(super) fn await_framework(&mut self, id: FrameworkId) {
        let stored = &self.registry.frameworks[&id];
        self.allocator.add_framework(id, stored.spec());
        self.frameworks_per_user.add(stored.user.clone());
        let since = stored.away_since.map_or(self.now, |since| since.min(self.now));
        let until = (since + stored.failover_timeout).max(self.now + TIME_TO_RETURN);
        let (last_launch, finishing, checkpointing, bequeathed, latest) = Default::default();
        let (presence, is_noted_away) = (Presence::Gone, stored.away_since.is_some());
        self.frameworks.insert(
            id,
            Framework { presence, last_launch, finishing, checkpointing, bequeathed, latest, is_noted_away },
        );
        self.set_framework_presence(id, Presence::Away { until });
    }

    /// Stores whether the failover timeout is running, so that the next leader does not start it anew.
    fn note_presence(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        let is_away = framework.presence.session().is_none();
        if std::mem::replace(&mut framework.is_noted_away, is_away) != is_away {
            self.store(Command::SetAway(id, is_away.then_some(self.now)), Waiter::Nobody);
        }
    }

    /// The only way in which that changes, so that the failovers stay in step.
    fn set_framework_presence(&mut self, id: FrameworkId, presence: Presence) {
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

    fn finish(&mut self, id: FrameworkId) {
        if let Some(framework) = self.frameworks.get_mut(&id)
            && !std::mem::replace(&mut framework.finishing, true)
        {
            self.allocator.reset_framework(id);
            self.store(Command::EndFramework(id, Ending::Finished), Waiter::Nobody);
        }
    }

    pub(super) fn framework_ended(&mut self, id: FrameworkId) {
        let Err(refusal) = self.registry.live_framework(id) else { return };
        info!("{refusal}");
        if let Some(session) = self.scheduler_session(id) {
            self.close(session, refusal);
        }
        self.set_framework_presence(id, Presence::Gone);
        self.frameworks.remove(&id);
        self.frameworks_per_user.remove(self.registry.frameworks[&id].user.clone());
        self.allocator.remove_framework(id);
        for (task, tenure) in self.tasks.open_of(id).map(|(id, task)| (id, task.tenure)).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
            if self.is_unreachable(tenure.agent) {
                self.write_off(task);
            }
        }
    }

    /// Operators act on any framework, and users on their own.
    pub(super) fn check_owner(&self, session: SessionId, id: FrameworkId) -> Result<(), Refusal> {
        let owner = self.registry.frameworks.get(&id).map(|framework| &framework.user);
        match self.rights(session)? {
            Rights::Operator => Ok(()),
            Rights::User { name, .. } if Some(name) == owner => Ok(()),
            rights @ Rights::User { .. } => {
                Err(forbidden(rights, &format!("act on {id}, which is another user's")))
            }
            rights => Err(forbidden(rights, "kill frameworks or tasks, or read their files")),
        }
    }

    pub(super) fn scheduler_session(&self, id: FrameworkId) -> Option<SessionId> {
        self.frameworks.get(&id)?.presence.session()
    }

    /// What an absent scheduler misses is made up for when it returns.
    pub(super) fn notify(&mut self, id: FrameworkId, notice: Notice) {
        self.effects.extend(self.scheduler_session(id).map(|session| Effect::Notice(session, notice)));
    }
}

pub(super) fn own(framework: FrameworkId, task: TaskId) -> Result<TaskId, Refusal> {
    if task.framework != framework {
        return Err(Refusal::Violation(format!("{task} is another framework's task")));
    }
    Ok(task)
}

fn acting_user(rights: &Rights, info: &FrameworkInfo) -> Result<User, Refusal> {
    match (rights, &info.user) {
        (Rights::User { name, .. }, Some(other)) if other != name => {
            Err(forbidden(rights, &format!("act as {other}")))
        }

        (Rights::User { name, .. }, _) => Ok(name.clone()),
        (_, named) => Ok(named.as_ref().unwrap_or(&info.login).clone()),
    }
}
