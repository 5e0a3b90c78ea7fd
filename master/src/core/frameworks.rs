//! A framework's life: subscribing, disconnecting, and ending.

use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::{Call, FrameworkInfo, Instance, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal, TaskId, User, limits};
use tracing::info;

use super::sessions::{Phase, forbidden, out_of_turn};
use super::{Core, Effect, Member, Presence, SessionId, Waiter};
use crate::policy::Applicant;
use crate::registry::{Command, StoredFramework};

pub(super) struct Framework {
    pub(super) presence: Presence,
    /// Ids only rise, so a launch at or below this one is a repeat.
    pub(super) last_launch: Option<TaskId>,
    /// Its scheduler has asked to end it, and that is being stored.
    finishing: bool,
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
            (Some(&Phase::Scheduler(id)), call) => self.serve_call(id, call),
            _ => Err(out_of_turn()),
        }
    }

    fn serve_call(&mut self, id: FrameworkId, call: Call) -> Result<(), Refusal> {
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
            Call::Reconcile { task, kind, tenure, gang } => {
                self.reconcile(own(id, task)?, kind, tenure)?;
                self.recall_gang(task, gang);
            }
            Call::Message { executor, data } => self.pass_to_executor(own(id, executor)?, data)?,
            Call::Finish => self.finish(id),
            Call::DeclareGang(gang) => self.declare_gang(id, gang)?,
            Call::AcceptGang { gang, members, offers } => self.accept_gang(id, gang, members, &offers)?,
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
            incarnation: 1,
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
        if let Waiter::Session(session) = waiter
            && self.sessions.phase(session).is_some()
        {
            self.connect_scheduler(id, session);
        }
    }

    fn resume(&mut self, session: SessionId, instance: Instance) -> Result<(), Refusal> {
        let id = instance.framework;
        let stored = self.registry.frameworks.get(&id).ok_or_else(|| ended(id, None))?;
        self.check_owner(session, id)?;
        if instance.incarnation != stored.incarnation {
            return Err(Refusal::Superseded);
        }
        match self.frameworks.get(&id).map(|framework| framework.presence) {
            None => return Err(ended(id, stored.ending)),
            Some(Presence::Leaving) => return Err(ended(id, Some(Ending::TimedOut))),
            Some(Presence::Connected(earlier)) => self.close(earlier, Refusal::Superseded),
            Some(Presence::Away { .. }) => {}
        }
        self.connect_scheduler(id, session);
        self.ask_for_statuses(id);
        Ok(())
    }

    fn connect_scheduler(&mut self, id: FrameworkId, session: SessionId) {
        self.sessions.set_phase(session, Phase::Scheduler(id));
        self.set_presence(Member::Framework(id), Presence::Connected(session));
        let incarnation = self.registry.frameworks[&id].incarnation;
        self.notify(id, Notice::Subscribed(Instance { framework: id, incarnation }));
    }

    pub(super) fn scheduler_disconnected(&mut self, id: FrameworkId) {
        self.allocator.reset_framework(id);
        self.await_framework(id);
    }

    /// Gives the framework's scheduler its failover timeout to connect.
    pub(super) fn await_framework(&mut self, id: FrameworkId) {
        let stored = &self.registry.frameworks[&id];
        let presence = Presence::Away { until: self.now + stored.failover_timeout };
        self.frameworks.entry(id).or_insert_with(|| {
            self.allocator.add_framework(id, stored.spec());
            self.frameworks_per_user.add(stored.user.clone());
            Framework { presence, last_launch: None, finishing: false }
        });
        self.set_presence(Member::Framework(id), presence);
    }

    pub(super) fn give_up_framework(&mut self, id: FrameworkId) {
        self.set_presence(Member::Framework(id), Presence::Leaving);
        self.store(Command::EndFramework(id, Ending::TimedOut), Waiter::Nobody);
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
        let refusal = ended(id, self.registry.frameworks[&id].ending);
        info!("{refusal}");
        if let Some(session) = self.scheduler_session(id) {
            self.close(session, refusal);
        }
        self.set_presence(Member::Framework(id), Presence::Leaving);
        self.frameworks.remove(&id);
        self.frameworks_per_user.remove(self.registry.frameworks[&id].user.clone());
        self.allocator.remove_framework(id);
        for task in self.tasks.open_of(id).map(|(task, _)| task).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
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

fn ended(id: FrameworkId, ending: Option<Ending>) -> Refusal {
    Refusal::FrameworkEnded(match ending {
        Some(Ending::Finished) => format!("framework {id} has finished"),
        Some(Ending::Killed) => format!("framework {id} was killed"),
        Some(Ending::TimedOut) => {
            format!("framework {id} was disconnected for longer than its failover timeout")
        }
        None => format!("framework {id} has ended"),
    })
}
