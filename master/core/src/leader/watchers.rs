//! What a gateway is told beyond the usual notices. It speaks for a scheduler that knows nothing of Tender, so it
//! can neither wait for every agent nor ask what is reserved.

use tender_protocol::messages::scheduler::{Background, Notice};
use tender_protocol::{AgentId, FrameworkId, TaskId, limits};

use super::Core;

impl Core {
    pub(super) fn watch(&mut self, id: FrameworkId) {
        if self.watchers.insert(id) && self.awaited.is_empty() {
            self.notify(id, Notice::Recovered);
        }
    }

    pub(super) fn tell_watchers(&mut self, notice: &Notice) {
        self.watchers.clone().into_iter().for_each(|id| self.notify(id, notice.clone()));
    }

    /// For a new policy. Their schedulers may hold offers for long.
    pub(super) fn rescind_watchers_offers(&mut self) {
        let offers = self.watchers.iter().flat_map(|&id| self.allocator.take_back_offers(id)).collect();
        self.rescind(offers);
    }

    pub(super) fn tell_of_find(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get(id).filter(|_| self.watchers.contains(&id.framework)) {
            self.notify(id.framework, Notice::Found(task.bequest(id)));
        }
    }

    pub(super) fn background(&self, id: FrameworkId, agent: AgentId) -> Option<Box<Background>> {
        let pool = self.pool_of(*self.watchers.get(&id)?)?;
        let reservations: Vec<_> =
            self.registry.reservation_views(agent).filter(|(view, _)| pool.is_within(&view.pool)).collect();
        let shares_one = |other| {
            self.pool_of(other)
                .is_some_and(|its| reservations.iter().any(|(view, _)| its.is_within(&view.pool)))
        };
        let neighbours = self
            .tasks
            .live_on(agent)
            .take_while(|_| !reservations.is_empty())
            .filter(|(other, task)| {
                other.framework != id && !task.note.is_empty() && shares_one(other.framework)
            })
            .map(|(_, task)| task.note.clone());
        Some(Box::new(Background {
            total: self.registry.agents[&agent].info.total.quantities().clone(),
            volumes: self
                .registry
                .volumes_on(agent)
                .filter(|(volume, _)| pool.is_within(&volume.pool))
                .collect(),
            neighbours: neighbours.take(limits::NEIGHBOURS).collect(),
            reservations,
            pool,
        }))
    }
}
