//! The tasks that a preemption would end together: an executor with its tasks, or a whole gang.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::TaskGroup;
use tender_protocol::{AgentId, Quantities, Resources, TaskId, TaskKind};

use super::{Task, TaskTable};
use crate::cluster::agents::Agents;

/// What would end together, among the live tasks that have a part on the agent.
pub(crate) fn groups_on(tasks: &TaskTable, agents: &Agents, agent: AgentId) -> Vec<TaskGroup> {
    let mut assigned = BTreeMap::new();
    let mut freed_by =
        |id, agent| assigned.entry(agent).or_insert_with(|| assigned_on(tasks, agent)).remove(&id);
    // A driver frees little, and its framework could not give back the rest without it.
    let processes = tasks.live_on(agent).filter(|(id, task)| !id.is_driver() && task.is_process());
    let (mut gangs, mut groups) = (BTreeSet::new(), Vec::new());
    for (id, task) in processes {
        let members = match task.gang {
            Some(first) if !gangs.insert(first) => continue,
            Some(first) => tasks
                .live_members(first)
                .filter(|(_, member)| agents[&member.epoch.agent].is_in_ledger)
                .collect(),
            None => vec![(id, task)],
        };
        let (mut parts, mut exempt) = (Vec::with_capacity(members.len()), Quantities::default());
        for (id, member) in members {
            let host = member.epoch.agent;
            let inside = if member.kind == TaskKind::Executor { freed_by(id, host) } else { None };
            let mut freed = inside.unwrap_or_default();
            freed.add(member);
            if host == agent {
                exempt += &freed.exempt;
            }
            parts.push((id, host, freed.resources));
        }
        groups.push(TaskGroup { framework: id.framework, launched: task.launched, tasks: parts, exempt });
    }
    groups
}

/// What ending some tasks would free, and the part of that which is exempt from reservations.
#[derive(Default)]
struct Freed {
    resources: Resources,
    exempt: Quantities,
}

impl Freed {
    fn add(&mut self, task: &Task) {
        self.resources += &task.resources;
        if let Some(part) = &task.unreserved {
            self.exempt += part;
        }
    }
}

/// What the tasks in each executor on the agent hold, beside the executor itself.
fn assigned_on(tasks: &TaskTable, agent: AgentId) -> BTreeMap<TaskId, Freed> {
    let mut sums = BTreeMap::<_, Freed>::new();
    for (_, task) in tasks.live_on(agent) {
        if let TaskKind::Assigned(executor) = task.kind {
            sums.entry(executor).or_default().add(task);
        }
    }
    sums
}
