//! The stored frameworks.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use tender_allocator::FrameworkSpec;
use tender_protocol::codec::Versioned;
use tender_protocol::compat::Alias;
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::views::Ending;
use tender_protocol::{Blob, FrameworkId, Name, PoolPath, Priority, Refusal, ScheduleId, TaskId, Time, User};

use super::{Change, Detached, Registry};

/// A framework as the registry has it, while it is live and for a while after it has ended.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct StoredFramework {
    pub name: Name,
    pub user: User,
    pub pool: PoolPath,
    pub failover_timeout: Duration,
    /// How long the framework waits for an unreachable agent before its tasks there are lost.
    pub agent_wait: Duration,
    pub submitted: Time,
    pub incarnation: u32,
    /// The number by which the present scheduler identifies itself, so that it can safely repeat a subscription.
    pub key: u64,
    /// When the failover timeout began, if it is running.
    pub away_since: Option<Time>,
    pub checkpoint: Option<Bytes>,
    pub ending: Option<Ending>,
    pub priority: Priority,
    /// The pool that an operator has chosen in place of `pool`.
    pub moved_to: Option<PoolPath>,
    /// The priority that an operator has chosen in place of `priority`.
    pub reprioritised: Option<Priority>,
    pub is_service: bool,
    pub detached: Option<Box<Detached>>,
    /// The files that every master keeps for the framework, beside those of its driver.
    pub kept_files: BTreeSet<Blob>,
    pub alias: Option<Box<Alias>>,
    /// The registry's count of losses when none of the framework's launches was newer than its checkpoint.
    #[since(2)]
    pub losses_reflected: u64,
    /// Whether the framework's end is in the history.
    #[since(2)]
    pub is_recorded: bool,
    /// When the framework has ended, unless that was under version 1.
    #[since(2)]
    pub ended: Option<Time>,
    /// The schedule whose run it is.
    #[since(2)]
    pub schedule: Option<ScheduleId>,
}

impl Registry {
    pub(super) fn reindex_frameworks(&mut self) {
        self.services.clear();
        self.frameworks_by_alias.clear();
        self.checkpoint_bytes.clear();
        self.submitted_bytes.clear();
        for (&id, framework) in &self.frameworks {
            let StoredFramework { user, name, alias, .. } = framework;
            if let Some(alias) = alias {
                self.frameworks_by_alias.insert((alias.name.clone(), id));
            }
            if framework.is_service && framework.ending.is_none() {
                self.services.insert((user.clone(), name.clone()), id);
            }
            if let bytes @ 1.. = framework.checkpoint_bytes() {
                *self.checkpoint_bytes.entry(user.clone()).or_default() += bytes;
            }
            if let bytes @ 1.. = framework.submitted_bytes(self.version) {
                *self.submitted_bytes.entry(user.clone()).or_default() += bytes;
            }
        }
    }

    /// Whether there is, or ever was, such a framework.
    pub(crate) fn has_issued(&self, id: FrameworkId) -> bool {
        (1..=self.last_framework).contains(&id.0)
    }

    /// Whether a scheduler may know the task only from a restored checkpoint, which lacks ends that were acknowledged.
    pub(crate) fn is_inherited_from_backup(&self, task: TaskId) -> bool {
        let present = self.frameworks.get(&task.framework).map_or(0, |framework| framework.incarnation);
        task.incarnation < present.min(self.least_count)
    }

    pub(crate) fn live_frameworks(&self) -> impl Iterator<Item = FrameworkId> {
        self.frameworks.iter().filter(|(_, framework)| framework.ending.is_none()).map(|(&id, _)| id)
    }

    pub(crate) fn pool_of(&self, id: FrameworkId) -> Option<PoolPath> {
        self.frameworks.get(&id).map(|framework| framework.spec().pool)
    }

    /// How long the framework waits for an unreachable agent. One that has ended does not wait.
    pub(crate) fn agent_wait_of(&self, id: FrameworkId) -> Duration {
        self.live_framework(id).map_or(Duration::ZERO, |framework| framework.agent_wait)
    }

    /// The framework if it is live, and otherwise the refusal that says why not.
    pub(crate) fn live_framework(&self, id: FrameworkId) -> Result<&StoredFramework, Refusal> {
        match self.frameworks.get(&id) {
            Some(StoredFramework { ending: Some(ending), .. }) => Err(ended(id, *ending)),
            Some(live) => Ok(live),
            None if self.has_issued(id) => Err(Refusal::FrameworkEnded(format!("framework {id} has ended"))),
            None => Err(Refusal::NotFound(format!("there is no framework {id}; see `tender frameworks`"))),
        }
    }

    /// The live framework of a scheduler, unless another scheduler has taken it over.
    pub(super) fn framework_of(&self, instance: Instance) -> Result<&StoredFramework, Refusal> {
        let framework = self.live_framework(instance.framework)?;
        if framework.incarnation == instance.incarnation { Ok(framework) } else { Err(Refusal::Superseded) }
    }

    pub(super) fn live_framework_mut(&mut self, id: FrameworkId) -> Result<&mut StoredFramework, Refusal> {
        self.live_framework(id)?;
        Ok(self.frameworks.get_mut(&id).expect("it is live"))
    }

    pub(super) fn change_framework(
        &mut self,
        id: FrameworkId,
        change: impl FnOnce(&mut StoredFramework),
    ) -> Result<Change, Refusal> {
        change(self.live_framework_mut(id)?);
        Ok(Change::FrameworkChanged(id))
    }

    /// Adds a framework. A scheduler that missed the answer asks again, and gets the same framework.
    pub(super) fn add_framework(&mut self, framework: StoredFramework) -> Result<Change, Refusal> {
        let key = (framework.user.clone(), framework.key);
        if let Some(&id) = self.frameworks_by_key.get(&key) {
            return Ok(Change::FrameworkClaimed(id));
        }
        if let Some(id) = self.service_replaced_by(&framework) {
            return self.replace_service(id, &framework);
        }
        self.check_framework_limit()?;
        self.check_alias(&framework)?;
        let id = self.insert_framework(framework);
        self.frameworks_by_key.insert(key, id);
        Ok(Change::FrameworkAdded(id))
    }

    /// The frameworks with this alias, ended ones too.
    pub fn aliased(&self, name: &str) -> impl Iterator<Item = (FrameworkId, &StoredFramework)> + use<'_> {
        let ids = (name.to_owned(), FrameworkId(0))..=(name.to_owned(), FrameworkId(u64::MAX));
        self.frameworks_by_alias.range(ids).map(|&(_, id)| (id, &self.frameworks[&id]))
    }

    fn check_alias(&self, new: &StoredFramework) -> Result<(), Refusal> {
        match &new.alias {
            Some(alias) if self.aliased(&alias.name).any(|(_, other)| other.user != new.user) => {
                Err(Refusal::Forbidden(format!("the framework {} belongs to another user", alias.name)))
            }
            _ => Ok(()),
        }
    }

    /// The live service whose place the framework would take.
    pub(crate) fn service_replaced_by(&self, framework: &StoredFramework) -> Option<FrameworkId> {
        self.service_named(&framework.user, &framework.name).filter(|_| framework.is_service)
    }

    pub(crate) fn service_named(&self, user: &User, name: &Name) -> Option<FrameworkId> {
        self.services.get(&(user.clone(), name.clone())).copied()
    }

    fn replace_service(&mut self, id: FrameworkId, new: &StoredFramework) -> Result<Change, Refusal> {
        if self.detached(id).is_some() {
            return Err(Refusal::Invalid(format!(
                "the service {} ({id}) is detached; change it with --detach, or kill it first",
                new.name
            )));
        }
        let taken_over = self.take_over(id, new.key, None)?;
        Ok(Change::Several(vec![taken_over, self.change_framework(id, |old| old.take_settings_of(new))?]))
    }

    pub(super) fn check_framework_limit(&self) -> Result<(), Refusal> {
        let most = self.limits().frameworks;
        if self.frameworks.len() - self.ended.len() - self.ended_detached.len() >= most {
            return Err(Refusal::Invalid(format!("a cluster can have at most {most} frameworks")));
        }
        Ok(())
    }

    pub(super) fn insert_framework(&mut self, mut framework: StoredFramework) -> FrameworkId {
        framework.losses_reflected = self.losses;
        self.last_framework += 1;
        let id = FrameworkId(self.last_framework);
        if framework.is_service {
            self.services.insert((framework.user.clone(), framework.name.clone()), id);
        }
        if let Some(alias) = &framework.alias {
            self.frameworks_by_alias.insert((alias.name.clone(), id));
        }
        self.frameworks.insert(id, framework);
        id
    }

    /// Gives the framework to the scheduler with this key, in a new incarnation. `by` is the user who asks, unless an
    /// operator or a driver does.
    pub(super) fn take_over(
        &mut self,
        id: FrameworkId,
        key: u64,
        by: Option<User>,
    ) -> Result<Change, Refusal> {
        let old = self.live_framework(id)?;
        if by.is_some_and(|user| user != old.user) {
            return Err(Refusal::Forbidden(format!(
                "this user token cannot take over {id}, which is another user's"
            )));
        }
        if old.key == key && old.incarnation > 0 {
            return Ok(Change::FrameworkClaimed(id));
        }
        let (old_key, incarnation) = ((old.user.clone(), old.key), self.count_after(old.incarnation));
        self.forget_key(old_key, id);
        self.change_framework(id, |framework| (framework.key, framework.incarnation) = (key, incarnation))?;
        Ok(Change::FrameworkTakenOver(id))
    }

    fn forget_key(&mut self, key: (User, u64), id: FrameworkId) {
        if self.frameworks_by_key.get(&key) == Some(&id) {
            self.frameworks_by_key.remove(&key);
        }
    }

    pub(super) fn set_checkpoint(
        &mut self,
        instance: Instance,
        checkpoint: Bytes,
        is_current: bool,
    ) -> Result<Change, Refusal> {
        let framework = self.framework_of(instance)?;
        let user = framework.user.clone();
        let others = self.checkpoint_bytes.get(&user).unwrap_or(&0) - framework.checkpoint_bytes();
        if others + checkpoint.len() > self.limits().checkpoint_bytes_per_user {
            let limit = ByteSize(self.limits().checkpoint_bytes_per_user as u64);
            return Err(Refusal::Invalid(format!(
                "the checkpoints of {user} would exceed the limit of {limit}"
            )));
        }
        self.checkpoint_bytes.insert(user, others + checkpoint.len());
        let losses = self.losses;
        let framework = self.live_framework_mut(instance.framework)?;
        framework.checkpoint = Some(checkpoint);
        if is_current {
            framework.losses_reflected = losses;
        }
        Ok(Change::Nothing)
    }

    /// Marks a live framework as ended, and drops its checkpoint, its files and its driver.
    pub(super) fn retire_framework(&mut self, id: FrameworkId, ending: Ending) -> Change {
        let (version, now) = (self.version, self.last_tick);
        let Ok(framework) = self.live_framework_mut(id) else { return Change::Nothing };
        let (user, name, key) = (framework.user.clone(), framework.name.clone(), framework.key);
        let (freed, submitted) = (framework.checkpoint_bytes(), framework.submitted_bytes(version));
        framework.ending = Some(ending);
        framework.ended = now;
        framework.checkpoint = None;
        framework.kept_files.clear();
        if let Some(detached) = &mut framework.detached {
            detached.driver = None;
            detached.secrets = None;
        }
        if framework.is_service {
            self.services.remove(&(user.clone(), name));
        }
        if let Some(left @ 1..) = self.checkpoint_bytes.remove(&user).map(|bytes| bytes - freed) {
            self.checkpoint_bytes.insert(user.clone(), left);
        }
        self.charge_submission(&user, submitted, 0).expect("less is always allowed");
        self.forget_key((user, key), id);
        let revoked = self.revoke_driver_token(id);
        self.remember_ended(id);
        Change::Several(vec![Change::FrameworkEnded(id, ending), revoked])
    }

    /// Keeps an ended framework for readers, and forgets the oldest. Detached frameworks have a list of their own,
    /// since someone may yet ask for their exit statuses.
    fn remember_ended(&mut self, id: FrameworkId) {
        let limits = self.limits();
        let (ended, most) = match self.detached(id) {
            Some(_) => (&mut self.ended_detached, limits.ended_detached),
            None => (&mut self.ended, limits.ended_frameworks),
        };
        ended.push_back(id);
        if ended.len() > most
            && let Some((id, oldest)) = ended.pop_front().and_then(|id| self.frameworks.remove_entry(&id))
        {
            if let Some(alias) = oldest.alias {
                self.frameworks_by_alias.remove(&(alias.name, id));
            }
            if let Some(detached) = oldest.detached {
                self.submissions.remove(&(oldest.user, detached.key));
            }
        }
    }
}

impl StoredFramework {
    /// The framework as the allocator sees it, with operators' overrides applied.
    pub(crate) fn spec(&self) -> FrameworkSpec {
        FrameworkSpec {
            name: self.name.clone(),
            user: self.user.clone(),
            pool: self.present_pool().clone(),
            priority: self.reprioritised.unwrap_or(self.priority),
        }
    }

    pub(crate) fn present_pool(&self) -> &PoolPath {
        self.moved_to.as_ref().unwrap_or(&self.pool)
    }

    pub(super) fn has_settings_of(&self, other: &Self) -> bool {
        (&self.pool, self.priority) == (&other.pool, other.priority)
    }

    /// Takes the settings of a newer submission. `agent_wait` stays, or tasks that have been given up would count
    /// again.
    pub(super) fn take_settings_of(&mut self, other: &Self) {
        self.pool = other.pool.clone();
        self.priority = other.priority;
        self.failover_timeout = other.failover_timeout;
    }

    fn checkpoint_bytes(&self) -> usize {
        self.checkpoint.as_ref().map_or(0, Bytes::len)
    }
}

/// The refusal of anything that concerns a framework which has ended.
pub(crate) fn ended(id: FrameworkId, ending: Ending) -> Refusal {
    Refusal::FrameworkEnded(match ending {
        Ending::Finished => format!("framework {id} has finished"),
        Ending::Killed => format!("framework {id} was killed"),
        Ending::Failed(status) => format!("framework {id} has failed, with exit status {status}"),
        Ending::Cancelled(cause) => format!("framework {id} was cancelled, since {cause} did not succeed"),
        Ending::TimedOut => format!("framework {id} was disconnected for longer than its failover timeout"),
    })
}
