//! Checks that the parts of the core agree with each other.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{AgentId, FrameworkId, Quantities};

use super::Core;
use crate::cluster::{Phase, Presence};

impl Core {
    /// Checks that the ledger, the tables and the registry agree, and says what is wrong. Call it after
    /// [`Core::advance`].
    pub fn audit(&mut self) -> Result<(), String> {
        self.allocator.audit()?;
        self.audit_tasks()?;
        self.consult(|controllers, view| controllers.drivers.audit(view))?;
        self.audit_members()
    }

    /// Says what is left over, in a cluster that should have nothing to do.
    pub fn audit_at_rest(&self) -> Result<(), String> {
        let task =
            self.tasks.range(..).find(|(_, task)| !task.retired).map(|(id, _)| format!("{id} is open"));
        let framework = self.frameworks.keys().next().map(|id| format!("{id} is live"));
        let away = self.agents.keys().copied().find(|&id| self.agents.session(id).is_none());
        let agent =
            away.or(self.tasks.strays().next().map(|(id, _)| id)).map(|id| format!("{id} is not at rest"));
        task.or(framework).or(agent).map_or(Ok(()), Err)
    }

    fn audit_tasks(&mut self) -> Result<(), String> {
        let mut used = BTreeMap::<AgentId, Quantities>::new();
        let mut live = BTreeMap::<FrameworkId, u64>::new();
        let agents = self.registry.agents.keys();
        let open: BTreeSet<_> =
            agents.flat_map(|&agent| self.tasks.open_on(agent).map(move |id| (agent, id))).collect();
        for (id, task) in self.tasks.range(..) {
            let agent = task.epoch.agent;
            if task.retired == open.contains(&(agent, id)) {
                return Err(format!("{id} is misfiled"));
            }
            if !task.retired
                && self.registry.is_unreachable(agent)
                && !self.registry.is_epoch_valid(task.epoch, id.framework)
            {
                return Err(format!("{id} is open on {agent}, and has been given up"));
            }
            if task.is_live() {
                if task.retired || !(task.kill_requested || self.frameworks.contains_key(&id.framework)) {
                    return Err(format!("{id} is live, and nobody looks after it"));
                }
                if self.agents[&agent].is_in_ledger {
                    *used.entry(agent).or_default() += task.resources.quantities();
                }
                *live.entry(id.framework).or_default() += u64::from(!id.is_driver());
            }
        }
        for (agent, stray) in self.tasks.strays() {
            *used.entry(agent).or_default() += stray.quantities();
        }
        for &agent in self.registry.agents.keys() {
            let by_tasks = used.remove(&agent).unwrap_or_default();
            let by_ledger = self.allocator.query().used_on(agent);
            if by_tasks != by_ledger {
                return Err(format!(
                    "the tasks on {agent} use {by_tasks:?}, but the ledger says {by_ledger:?}"
                ));
            }
        }
        let is_miscounted =
            |id: &&FrameworkId| self.tasks.counts_of(**id).live != live.get(id).copied().unwrap_or(0);
        match self.registry.frameworks.keys().find(is_miscounted) {
            Some(id) => Err(format!("the live tasks of {id} are miscounted")),
            None => Ok(()),
        }
    }

    fn audit_members(&self) -> Result<(), String> {
        for (&id, agent) in self.agents.iter() {
            let is_consistent = match agent.presence() {
                Presence::Connected(session) => {
                    matches!(self.sessions.phase(session), Some(&Phase::Agent(owner)) if owner == id)
                        && agent.is_in_ledger
                }
                Presence::Away { until } => self.agents.absences.contains(id, until),
                Presence::Leaving | Presence::Gone => true,
            };
            if !is_consistent || (agent.presence() == Presence::Gone) != self.registry.is_unreachable(id) {
                return Err(format!("{id} is {:?}, which nothing else reflects", agent.presence()));
            }
        }
        for (&id, framework) in self.frameworks.iter() {
            let is_consistent = match framework.presence() {
                Presence::Connected(session) => self.sessions.framework_of(session) == Some(id),
                Presence::Away { until } => self.frameworks.fails_over_at(id, until),
                Presence::Leaving => true,
                Presence::Gone => false,
            };
            if !is_consistent {
                return Err(format!("{id} is {:?}, which nothing else reflects", framework.presence()));
            }
        }
        let live = self.registry.live_frameworks();
        if !(self.registry.agents.keys().eq(self.agents.keys()) && live.eq(self.frameworks.keys().copied())) {
            return Err("the members differ from the registry's".into());
        }
        Ok(())
    }
}
