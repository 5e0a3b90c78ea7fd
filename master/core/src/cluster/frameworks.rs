//! The live frameworks as this leader finds them, and when each absent one is given up.

use std::collections::BTreeSet;
use std::ops::Deref;

use tender_allocator::{IdMap, Tally};
use tender_protocol::messages::records::CommandLine;
use tender_protocol::{Attributes, FrameworkId, Refusal, TaskId, Time, User, limits};

use super::arrivals::Arrivals;
use super::sessions::{Presence, SessionId};
use crate::state::StoredFramework;

/// The leader's state of the frameworks, with one entry for each of the registry's that has not ended.
#[derive(Default)]
pub(crate) struct Frameworks {
    by_id: IdMap<FrameworkId, Framework>,
    per_user: Tally<User>,
    /// When each framework that is [`Presence::Away`] is given up.
    failovers: BTreeSet<(Time, FrameworkId)>,
}

/// What the leader knows of a live framework beyond what is stored.
pub(crate) struct Framework {
    pub(crate) report: Attributes,
    user: User,
    presence: Presence,
    /// The highest id launched. Ids only rise, so a launch at or below it is a repeat.
    pub(crate) last_launch: Option<TaskId>,
    /// Whether the scheduler has asked to end the framework, and that is being stored.
    pub(crate) finishing: bool,
    /// The session whose checkpoint is being stored.
    pub(crate) checkpointing: Option<SessionId>,
    /// The session that was last sent a page of recovered tasks, and where the next page starts.
    pub(crate) recovery_page: (Option<SessionId>, Option<TaskId>),
    /// The last session on which the present scheduler subscribed.
    pub(crate) latest: Option<SessionId>,
    /// Whether the last presence that was sent to the store says that the scheduler is away.
    pub(crate) is_noted_away: bool,
    /// If this leader has seen every launch since the checkpoint, how many unheard ends it had dropped by then.
    pub(crate) tracked_since: Option<u64>,
    pub(crate) arrivals: Arrivals,
    /// The command of the last launch, which the next is likely to share.
    pub(crate) last_command: Option<CommandLine>,
}

impl Frameworks {
    /// Adds a framework whose scheduler has until that time to connect.
    pub(crate) fn add(&mut self, id: FrameworkId, stored: &StoredFramework, until: Time) {
        self.per_user.add(stored.user.clone());
        let framework = Framework {
            report: Attributes::default(),
            user: stored.user.clone(),
            presence: Presence::Gone,
            last_launch: None,
            finishing: false,
            checkpointing: None,
            recovery_page: (None, None),
            latest: None,
            is_noted_away: stored.away_since.is_some(),
            tracked_since: None,
            arrivals: Arrivals::default(),
            last_command: None,
        };
        self.by_id.insert(id, framework);
        self.set_presence(id, Presence::Away { until });
    }

    pub(crate) fn remove(&mut self, id: FrameworkId) {
        self.set_presence(id, Presence::Gone);
        if let Some(framework) = self.by_id.remove(&id) {
            self.per_user.remove(framework.user);
        }
    }

    pub(crate) fn session(&self, id: FrameworkId) -> Option<SessionId> {
        self.get(&id)?.presence.session()
    }

    /// Checks that a user may have another framework.
    pub(crate) fn check_room_for(&self, user: &User) -> Result<(), Refusal> {
        let most = limits::FRAMEWORKS_PER_USER;
        if self.per_user.get(user) >= most {
            return Err(Refusal::Invalid(format!("{user} has {most} frameworks, which is the limit")));
        }
        Ok(())
    }

    /// The absent framework that is to be given up next, and when.
    pub(crate) fn next_failover(&self) -> Option<(Time, FrameworkId)> {
        self.failovers.first().copied()
    }

    pub(crate) fn set_presence(&mut self, id: FrameworkId, presence: Presence) {
        let Some(framework) = self.by_id.get_mut(&id) else { return };
        if let Presence::Away { until } = std::mem::replace(&mut framework.presence, presence) {
            self.failovers.remove(&(until, id));
        }
        if let Presence::Away { until } = presence {
            self.failovers.insert((until, id));
        }
    }

    /// Whether the framework is to be given up at that time.
    pub(crate) fn fails_over_at(&self, id: FrameworkId, until: Time) -> bool {
        self.failovers.contains(&(until, id))
    }

    pub(crate) fn get_mut(&mut self, id: &FrameworkId) -> Option<&mut Framework> {
        self.by_id.get_mut(id)
    }

    /// The state of a framework that is known to be live, as one is whose scheduler is subscribed.
    pub(crate) fn live_mut(&mut self, id: FrameworkId) -> &mut Framework {
        self.get_mut(&id).expect("the framework is live")
    }

    pub(crate) fn modify(&mut self, id: FrameworkId, change: impl FnOnce(&mut Framework)) {
        self.by_id.modify(id, change);
    }
}

impl Deref for Frameworks {
    type Target = IdMap<FrameworkId, Framework>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl Framework {
    pub(crate) fn presence(&self) -> Presence {
        self.presence
    }
}
