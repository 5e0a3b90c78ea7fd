//! Checks that the parts of the core agree with each other.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{AgentId, FrameworkId, Quantities};

use super::sessions::Phase;
use super::{Core, Member, Presence};

impl Core {
    /// Says what is wrong. Call it after [`Core::advance`].
    pub(crate) fn audit(&self) -> Result<(), String> {
        self.allocator.audit()?;
        self.audit_tasks()?;
        self.audit_members()
    }

    fn audit_tasks(&self) -> Result<(), String> {
        let mut used = BTreeMap::<AgentId, Quantities>::new();
        let mut live = BTreeMap::<FrameworkId, u64>::new();
        let agents = self.registry.agents.keys();
        let open: BTreeSet<_> =
            agents.flat_map(|&agent| self.tasks.open_on(agent).map(move |id| (agent, id))).collect();
        for (id, task) in self.tasks.range(..) {
            let agent = task.tenure.agent;
            if task.retired == open.contains(&(agent, id)) {
                return Err(format!("{id} is misfiled"));
            }
            if !task.retired && !self.agents.contains_key(&agent) {
                return Err(format!("{id} is open on {agent}, which is lost"));
            }
            if task.is_live() {
                if task.retired || !(task.kill_requested || self.frameworks.contains_key(&id.framework)) {
                    return Err(format!("{id} is live, and nobody looks after it"));
                }
                *used.entry(agent).or_default() += task.resources.quantities();
                *live.entry(id.framework).or_default() += 1;
            }
        }
        for (&id, agent) in &self.agents {
            agent.strays.values().for_each(|stray| *used.entry(id).or_default() += stray.quantities());
        }
        for &agent in self.registry.agents.keys() {
            let (by_tasks, by_ledger) =
                (used.remove(&agent).unwrap_or_default(), self.allocator.used_on(agent));
            if by_tasks != by_ledger {
                return Err(format!(
                    "the tasks on {agent} use {by_tasks:?}, but the ledger says {by_ledger:?}"
                ));
            }
        }
        let is_miscounted =
            |id: &&FrameworkId| self.tasks.live_count(**id) != live.get(id).copied().unwrap_or(0);
        match self.registry.frameworks.keys().find(is_miscounted) {
            Some(id) => Err(format!("the live tasks of {id} are miscounted")),
            None => Ok(()),
        }
    }

    fn audit_members(&self) -> Result<(), String> {
        let agents = self.agents.iter().map(|(&id, agent)| (Member::Agent(id), agent.presence));
        let frameworks =
            self.frameworks.iter().map(|(&id, framework)| (Member::Framework(id), framework.presence));
        for (member, presence) in agents.chain(frameworks) {
            let is_consistent = match presence {
                Presence::Connected(session) => match self.sessions.phase(session) {
                    Some(&Phase::Agent(id)) => member == Member::Agent(id),
                    Some(&Phase::Scheduler(id)) => member == Member::Framework(id),
                    _ => false,
                },
                Presence::Away { until } => self.absences.contains(&(until, member)),
                Presence::Leaving => true,
            };
            if !is_consistent {
                return Err(format!("{member:?} is {presence:?}, which nothing else reflects"));
            }
        }
        let stored_agents = self.registry.agents.iter().filter(|(_, agent)| !agent.lost).map(|(id, _)| id);
        let stored_frameworks =
            self.registry.frameworks.iter().filter(|(_, f)| f.ending.is_none()).map(|(id, _)| id);
        if !(stored_agents.eq(self.agents.keys()) && stored_frameworks.eq(self.frameworks.keys())) {
            return Err("the members differ from the registry's".into());
        }
        Ok(())
    }
}
