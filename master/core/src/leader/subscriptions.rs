//! How a connection becomes a framework's scheduler.

use std::time::Duration;

use tender_policy::Applicant;
use tender_protocol::messages::history::FrameworkChange;
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::{FrameworkInfo, Instance, Notice};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Name, Refusal, User, check_note_length, codec, limits};
use tracing::info;

use super::sessions::{Phase, forbidden, out_of_turn, outdated};
use super::{Core, Presence, SessionId, Waiter};
use crate::state::{Command, StoredFramework, ended};

impl Core {
    pub(super) fn subscribe(&mut self, session: SessionId, mut info: FrameworkInfo) -> Result<(), Refusal> {
        if let &Rights::Driver { framework, .. } = self.rights(session)? {
            return self.take_over(session, framework, info.key);
        }
        let alias = info.alias.take().map(Box::new);
        check_note_length(codec::encoded_len(&alias), limits::NOTE_BYTES)?;
        let framework = StoredFramework { alias, ..self.apply_for(session, info)? };
        self.sessions.set_phase(session, Phase::Subscribing);
        self.store(Command::AddFramework(framework), Waiter::Session(session));
        Ok(())
    }

    /// The framework as it would be stored, if the policy allows it.
    pub(super) fn apply_for(
        &mut self,
        session: SessionId,
        info: FrameworkInfo,
    ) -> Result<StoredFramework, Refusal> {
        let rights = self.rights(session)?;
        let user = acting_user(rights, &info)?;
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
            is_service: info.is_service,
            alias: None,
            detached: None,
            kept_files: Default::default(),
            losses_reflected: 0,
        };
        match self.registry.namesake(&framework) {
            Some(id) if self.registry.frameworks[&id].pool == framework.pool => {}
            Some(id) => self.check_move(id, &framework.pool)?,
            None if self.frameworks_per_user.get(&framework.user) >= limits::FRAMEWORKS_PER_USER => {
                return Err(Refusal::Invalid(format!(
                    "{} has {} frameworks, which is the limit",
                    framework.user,
                    limits::FRAMEWORKS_PER_USER
                )));
            }
            None => {}
        }
        Ok(framework)
    }

    pub(super) fn amend(
        &self,
        session: SessionId,
        name: Name,
        timeout: Duration,
    ) -> Result<Command, Refusal> {
        match self.sessions.phase(session) {
            // A service's name stands for it.
            Some(&Phase::Scheduler(id)) if !self.registry.live_framework(id)?.is_service => {
                Ok(Command::Amend(id, name, timeout.min(limits::LONGEST_WAIT)))
            }
            _ => Err(out_of_turn()),
        }
    }

    pub(super) fn framework_added(&mut self, id: FrameworkId, waiter: Waiter) {
        let StoredFramework { name, user, pool, .. } = &self.registry.frameworks[&id];
        info!("framework {name} ({id}) of {user} joined the pool {pool}");
        self.await_framework(id);
        self.begin_to_vouch(id);
        self.connect_waiter(id, waiter);
    }

    /// The registry checks it, since a deposed leader may not know the framework.
    pub(super) fn take_over(
        &mut self,
        session: SessionId,
        framework: FrameworkId,
        key: u64,
    ) -> Result<(), Refusal> {
        let by = match self.rights(session)? {
            Rights::User { name, .. } => Some(name.clone()),
            Rights::Driver { .. } => self.check_owner(session, framework).map(|()| None)?,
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

    fn may_schedule(&self, session: SessionId, id: FrameworkId) -> bool {
        self.registry.detached(id).is_none()
            || matches!(self.rights(session), Ok(Rights::Driver { framework, .. }) if *framework == id)
    }

    pub(super) fn framework_taken_over(&mut self, id: FrameworkId, waiter: Waiter) {
        let StoredFramework { name, incarnation, .. } = &self.registry.frameworks[&id];
        if *incarnation > 1 {
            info!("another scheduler has taken over framework {name} ({id})");
        }
        self.scheduler_session(id).inspect(|&session| self.close(session, Refusal::Superseded));
        self.frameworks.modify(id, |framework| framework.latest = None);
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

    pub(super) fn resume(&mut self, session: SessionId, instance: Instance) -> Result<(), Refusal> {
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
        if !self.may_schedule(session, id) {
            return Err(Refusal::Superseded);
        }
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
        self.notify(id, Notice::Subscribed(Instance { framework: id, incarnation }, self.registry.version()));
        self.record_framework(id, FrameworkChange::Connected);
        Ok(())
    }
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
