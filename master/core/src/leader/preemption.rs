//! Carrying out the allocator's preemptions.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::{Preemption, TaskGroup};
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{AgentId, Quantities, Reason, Resources, TaskId, TaskKind};

use super::Core;
use super::agents::Agent;
use super::task_table::TaskTable;

impl Core {
    pub(super) fn preempt(&mut self) {
        for step in self.allocator.preempt(&|agent| groups_on(&self.tasks, &self.agents, agent), self.now) {
            match step {
                Preemption::Rescind(offer) => self.rescind(vec![offer]),
                Preemption::Warn(task, grace, pool) => {
                    self.notify(task.framework, Notice::Preempting { task, pool, grace });
                }
                Preemption::Spare(task) => self.notify(task.framework, Notice::Spared(task)),
                Preemption::Kill(id, pool) => {
                    self.meters.preemptions.inc();
                    self.evict(id, Reason::RoomNeeded(pool));
                }
                Preemption::Force(id) => {
                    if let Some(task) = self.tasks.get(id) {
                        self.send_to_agent(task.tenure.agent, ToAgent::KillNow(id));
                    }
                }
            }
        }
    }
}

/// What would end together, among the live tasks that have a part on the agent.
fn groups_on(
    tasks: &TaskTable,
    agents: &tender_allocator::IdMap<AgentId, Agent>,
    agent: AgentId,
) -> Vec<TaskGroup> {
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
                .filter(|(_, member)| agents[&member.tenure.agent].is_in_ledger)
                .collect(),
            None => vec![(id, task)],
        };
        let (here, mut exempt) = (agent, Quantities::default());
        let parts = members.into_iter().map(|(id, member)| {
            let (agent, mut resources) = (member.tenure.agent, member.resources.clone());
            let inside = (member.kind == TaskKind::Executor)
                .then(|| freed_by(id, agent))
                .flatten()
                .unwrap_or_default();
            resources += &inside.resources;
            [member.unreserved.as_deref(), Some(&inside.exempt)]
                .into_iter()
                .flatten()
                .filter(|_| agent == here)
                .for_each(|part| exempt += part);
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
            task.unreserved.iter().for_each(|part| sum.exempt += part);
        }
    }
    sums
}
