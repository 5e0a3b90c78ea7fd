//! What a gateway is told beyond the usual notices. It speaks for a scheduler that knows nothing of Tender, so it
//! can neither wait for every agent nor ask what is reserved.

use std::time::Duration;

use tender_protocol::messages::scheduler::{Background, Notice};
use tender_protocol::{AgentId, FrameworkId, Name, Refusal, TaskId, limits};

use super::sessions::{Phase, out_of_turn};
use super::{Core, SessionId};
use crate::registry::Command;

impl Core {
    pub(super) fn watch(&mut self, id: FrameworkId) {
        if self.watchers.insert(id) && self.awaited.is_empty() {
            self.notify(id, Notice::Recovered);
        }
    }

    pub(super) fn tell_watchers(&mut self, notice: &Notice) {
        self.watchers.clone().into_iter().for_each(|id| self.notify(id, notice.clone()));
    }

    pub(super) fn tell_of_find(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get(id).filter(|_| self.watchers.contains(&id.framework)) {
            self.notify(id.framework, Notice::Found(task.bequest(id)));
        }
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

    pub(super) fn background(&self, id: FrameworkId, agent: AgentId) -> Option<Box<Background>> {
        let pool = self.pool_of(*self.watchers.get(&id)?)?;
        let reservations: Vec<_> =
            self.registry.reservation_views(agent).filter(|(view, _)| pool.is_within(&view.pool)).collect();
        let neighbours = self
            .tasks
            .live_on(agent)
            .take_while(|_| !reservations.is_empty())
            .filter(|(other, task)| other.framework != id && !task.note.is_empty())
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
