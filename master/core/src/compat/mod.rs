//! What only the gateway for Mesos needs of the core.
//!
//! The gateway speaks for a scheduler that knows nothing of Tender, and so can neither wait for every agent nor ask
//! what is reserved. It makes each of its frameworks a *watcher*, which is told more than the usual notices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::compat::OfferContext;
use tender_protocol::{AgentId, FrameworkId, Name, PoolPath, Refusal, TaskSpec, codec, limits};

use crate::cluster::{SessionId, View, out_of_turn};
use crate::state::Command;

/// How long a new leader waits for a gateway's frameworks. Their schedulers keep no connection to the next leader, and
/// pause for long between attempts.
pub(crate) const TIME_TO_RETURN_BY_GATEWAY: Duration = Duration::from_secs(600);

/// The frameworks whose present schedulers have called `Watch`.
#[derive(Default)]
pub(crate) struct Watchers {
    pub(crate) frameworks: BTreeSet<FrameworkId>,
    /// Whose statuses each agent is about to send again. Later statuses must not overtake those.
    resending: BTreeSet<(AgentId, FrameworkId)>,
}

impl Watchers {
    pub(crate) fn contains(&self, id: FrameworkId) -> bool {
        self.frameworks.contains(&id)
    }

    /// Holds back a watcher's statuses from this agent, until [`Watchers::resume`].
    pub(crate) fn hold_back(&mut self, agent: AgentId, id: FrameworkId) {
        if self.contains(id) {
            self.resending.insert((agent, id));
        }
    }

    pub(crate) fn is_held_back(&self, agent: AgentId, id: FrameworkId) -> bool {
        self.resending.contains(&(agent, id))
    }

    /// Notes that the agent has begun to send again the statuses of one framework, or else of all.
    pub(crate) fn resume(&mut self, agent: AgentId, id: Option<FrameworkId>) {
        let (first, last) = (id.unwrap_or(FrameworkId(0)), id.unwrap_or(FrameworkId(u64::MAX)));
        while let Some(&entry) = self.resending.range((agent, first)..=(agent, last)).next() {
            self.resending.remove(&entry);
        }
    }
}

/// The tasks that each scheduler has sent ahead of its next accept, and their size. One of Mesos's calls can hold more
/// than fits in a message.
#[derive(Default)]
pub(crate) struct Preloaded(BTreeMap<FrameworkId, (Vec<TaskSpec>, usize)>);

impl Preloaded {
    pub(crate) fn push(&mut self, id: FrameworkId, task: TaskSpec) -> Result<(), Refusal> {
        let (tasks, bytes) = self.0.entry(id).or_default();
        *bytes += codec::encoded_len(&task);
        if *bytes > limits::PRELOADED_BYTES || tasks.len() == limits::TASKS_PER_CALL {
            return Err(Refusal::Violation("too much was sent ahead of one call".into()));
        }
        tasks.push(task);
        Ok(())
    }

    pub(crate) fn take(&mut self, id: FrameworkId) -> Vec<TaskSpec> {
        self.0.remove(&id).unwrap_or_default().0
    }
}

/// What a watcher is told with each offer: the reservations and volumes that its pool has on the agent.
pub(crate) fn background(view: &View<'_>, id: FrameworkId, agent: AgentId) -> Option<Box<OfferContext>> {
    let pool = view.registry.pool_of(id)?;
    let reservations: Vec<_> =
        view.registry.reservation_views(agent).filter(|(view, _)| pool.is_within(&view.pool)).collect();
    let is_reserved_for = |its: PoolPath| reservations.iter().any(|(view, _)| its.is_within(&view.pool));
    let shares_one = |other| view.registry.pool_of(other).is_some_and(is_reserved_for);
    let neighbours = view
        .tasks
        .live_on(agent)
        .take_while(|_| !reservations.is_empty())
        .filter(|(other, task)| other.framework != id && !task.note.is_empty() && shares_one(other.framework))
        .map(|(_, task)| task.note.clone());
    Some(Box::new(OfferContext {
        total: view.registry.agents[&agent].info.total.quantities().clone(),
        volumes: view.registry.volumes_on(agent).filter(|(volume, _)| pool.is_within(&volume.pool)).collect(),
        neighbours: neighbours.take(limits::NEIGHBOURS).collect(),
        reservations,
        pool,
    }))
}

/// Gives a gateway's framework another name and failover timeout.
pub(crate) fn amend(
    view: &View<'_>,
    session: SessionId,
    name: Name,
    timeout: Duration,
) -> Result<Command, Refusal> {
    match view.sessions.framework_of(session) {
        // A service's name stands for it.
        Some(id) if !view.registry.live_framework(id)?.is_service => {
            Ok(Command::Amend(id, name, timeout.min(limits::LONGEST_WAIT)))
        }
        _ => Err(out_of_turn()),
    }
}
