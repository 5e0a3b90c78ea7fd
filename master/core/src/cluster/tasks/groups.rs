//! The tasks that a preemption would end together: an executor with its tasks, or a whole gang.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::TaskGroup;
use tender_protocol::{AgentId, Quantities, Resources, TaskId, TaskKind};

use super::TaskTable;
use crate::cluster::agents::Agents;

/// What would end together, among the live tasks that have a part on the agent.
pub(crate) fn groups_on(tasks: &TaskTable, agents: &Agents, agent: AgentId) -> Vec<TaskGroup> {
    let mut assigned = BTreeMap::new();
    let mut freed_by =
        |id, agent| assigned.entry(agent).or_insert_with(|| assigned_on(tasks, agent)).remove(&id);
    // A driver frees little, and its framework could not give back the rest without it.
    let processes = tasks
        .live_on(agent)
        .filter(|(id, task)| !id.is_driver() && !matches!(task.kind, TaskKind::Assigned(_)));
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
        let (here, mut exempt) = (agent, Quantities::default());
        let parts = members.into_iter().map(|(id, member)| {
            let (agent, mut resources) = (member.epoch.agent, member.resources.clone());
            let inside = (member.kind == TaskKind::Executor)
                .then(|| freed_by(id, agent))
                .flatten()
                .unwrap_or_default();
            resources += &inside.resources;
            if agent == here {
                exempt += &inside.exempt;
                if let Some(part) = &member.unreserved {
                    exempt += part;
                }
            }
            (id, agent, resources)
        });
        let tasks = parts.collect();
        groups.push(TaskGroup { framework: id.framework, launched: task.launched, tasks, exempt });
    }
    groups
}

/// What the tasks in an executor hold beside it.
#[derive(Default)]
struct Assigned {
    resources: Resources,
    exempt: Quantities,
}

fn assigned_on(tasks: &TaskTable, agent: AgentId) -> BTreeMap<TaskId, Assigned> {
    let mut sums = BTreeMap::<_, Assigned>::new();
    for (_, task) in tasks.live_on(agent) {
        if let TaskKind::Assigned(executor) = task.kind {
            let sum = sums.entry(executor).or_default();
            sum.resources += &task.resources;
            if let Some(part) = &task.unreserved {
                sum.exempt += part;
            }
        }
    }
    sums
}
