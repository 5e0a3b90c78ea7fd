//! Drains: telling the frameworks on a draining agent of its deadline, and evicting what is left at that time.

use std::collections::BTreeSet;

use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{AgentId, Reason, Time};
use tracing::info;

use super::Action;
use crate::cluster::View;

/// The controller of drains.
#[derive(Default)]
pub(crate) struct Drains {
    /// The deadlines that have not been enforced yet.
    deadlines: BTreeSet<(Time, AgentId)>,
    pub(super) actions: Vec<Action>,
}

impl Drains {
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Follows a drain that has been set, moved or undone. `old` is the deadline that the agent had.
    pub(crate) fn change(&mut self, view: &View<'_>, agent: AgentId, old: Option<Time>) {
        if let Some(old) = old {
            self.deadlines.remove(&(old, agent));
        }
        let name = &view.registry.agents[&agent].info.name;
        if let Some(deadline) = view.registry.drain_deadline(agent) {
            let deadline = humantime::format_rfc3339_seconds(deadline.into());
            info!("agent {name} ({agent}) is being drained until {deadline}");
            self.follow(view, agent);
        } else if old.is_some() {
            info!("agent {name} ({agent}) is no longer being drained");
            self.announce(view, agent, None);
        }
    }

    /// Acts on the agent's drain, if it has one: when that is stored, and again whenever the agent reports.
    pub(crate) fn follow(&mut self, view: &View<'_>, agent: AgentId) {
        let Some(deadline) = view.registry.drain_deadline(agent) else { return };
        self.deadlines.insert((deadline, agent));
        self.announce(view, agent, Some(deadline));
        // Evictions come before the agent repeats the ends that an earlier leader's kills have caused.
        self.enforce(view);
    }

    /// Evicts what is left on the agents whose deadlines have come.
    pub(crate) fn enforce(&mut self, view: &View<'_>) {
        while let Some(&(_, agent)) = self.deadlines.first().filter(|&&(due, _)| due <= view.now) {
            self.deadlines.pop_first();
            for (id, task) in view.tasks.open_range_on(agent, ..) {
                // An executor's tasks end with it.
                if task.is_process() {
                    self.actions.push(Action::Evict(id, Reason::Drained));
                }
            }
        }
    }

    /// Tells the frameworks on the agent of its deadline, and has their drivers move.
    fn announce(&mut self, view: &View<'_>, agent: AgentId, deadline: Option<Time>) {
        for id in BTreeSet::from_iter(view.tasks.live_on(agent).map(|(id, _)| id.framework)) {
            self.actions.push(Action::Notify(id, Notice::Drain(agent, deadline)));
            self.actions.push(Action::MoveDriver(id));
        }
    }
}
