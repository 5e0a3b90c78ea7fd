//! What readers see. A page looks at a fixed number of rows, whatever the size of the cluster.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use tender_protocol::messages::views::{
    AgentState, AgentView, FrameworkState, FrameworkView, MadeBy, Page, PoolView, ReservationView, Step,
    TaskDetail, TaskView, TokenView,
};
use tender_protocol::{
    AgentId, FrameworkId, PoolPath, TaskId, TaskKind, TaskState, TokenId, Volume, VolumeId, Waiting, limits,
};

use super::Core;
use super::task_table::Task;

impl Core {
    pub(super) fn list_agents(&self, after: Option<AgentId>) -> Page<AgentView, AgentId> {
        page(entries(&self.registry.agents, after), |id, _| Some(self.agent_view(id)))
    }

    pub(super) fn agent_view(&self, id: AgentId) -> AgentView {
        let agent = &self.registry.agents[&id];
        AgentView {
            id,
            name: agent.info.name.clone(),
            host: agent.info.host.clone(),
            state: match self.agent_session(id) {
                Some(_) => AgentState::Active,
                None if agent.lost.is_some() => AgentState::Unreachable,
                None => AgentState::Reconnecting,
            },
            total: agent.info.total.quantities().clone(),
            used: self.allocator.used_on(id),
            attributes: agent.info.attributes.clone(),
            drain: self.drain_view(id),
        }
    }

    pub(super) fn list_reservations(&self, after: Option<AgentId>) -> Page<ReservationView, AgentId> {
        let Page { rows, next } = page(entries(&self.registry.agents, after), |agent, stored| {
            let fixed = stored.info.reserved.iter().map(|(pool, resources)| (pool, resources, MadeBy::Agent));
            let dynamic = stored.kept.resources.iter().map(|((pool, user), resources)| {
                (pool, resources, user.clone().map_or(MadeBy::Operator, MadeBy::User))
            });
            Some(fixed.chain(dynamic).map(move |(pool, resources, made_by)| ReservationView {
                agent,
                agent_name: stored.info.name.clone(),
                pool: pool.clone(),
                resources: resources.clone(),
                made_by,
            }))
        });
        Page { rows: rows.into_iter().flatten().collect(), next }
    }

    pub(super) fn list_volumes(&self, after: Option<VolumeId>) -> Page<(Volume, Option<TaskId>), VolumeId> {
        page(entries(&self.registry.volumes.by_id, after), |id, stored| {
            Some((self.registry.volume(id)?, self.task_with(stored.agent, id)))
        })
    }

    pub(super) fn list_frameworks(
        &self,
        after: Option<FrameworkId>,
        ended_too: bool,
    ) -> Page<FrameworkView, FrameworkId> {
        page(entries(&self.registry.frameworks, after), |id, framework| {
            (ended_too || framework.ending.is_none()).then(|| FrameworkView {
                id,
                name: framework.name.clone(),
                user: framework.user.clone(),
                pool: framework.spec().pool,
                priority: framework.spec().priority,
                state: match (framework.ending, self.scheduler_session(id)) {
                    (Some(ending), _) => FrameworkState::Ended(ending),
                    (None, Some(_)) => FrameworkState::Active,
                    (None, None) => FrameworkState::Disconnected,
                },
                submitted: framework.submitted,
                running: self.tasks.live_count(id),
                pending: self.allocator.pending(id),
                used: self.allocator.used_by(id),
            })
        })
    }

    pub(super) fn list_tasks(
        &self,
        after: Option<TaskId>,
        ended_too: bool,
        of: Option<FrameworkId>,
    ) -> Page<TaskView, TaskId> {
        let first = of.map(|framework| *TaskId::all_of(framework).start());
        let tasks = self.tasks.range((after.max(first).map_or(Unbounded, Excluded), Unbounded));
        let tasks = tasks.take_while(|(id, _)| of.is_none_or(|framework| id.framework == framework));
        page(tasks, |id, task| (ended_too || task.is_live()).then(|| self.task_view(id, task)))
    }

    pub(super) fn list_pools(&mut self, after: Option<&PoolPath>) -> Page<PoolView, PoolPath> {
        page(self.allocator.pools(after, self.now).map(|pool| (pool.path.clone(), pool)), |path, pool| {
            Some(PoolView {
                order: self.policy.order_name(Some(&path)).parse().ok()?,
                path,
                weight: pool.weight,
                running: pool.running,
                queued: pool.queued,
                used: pool.held,
                demand: pool.demand,
                min: pool.min,
                max: pool.max,
                fair_share: pool.fair_share,
            })
        })
    }

    pub(super) fn list_tokens(&self, after: Option<TokenId>) -> Page<TokenView, TokenId> {
        page(entries(&self.registry.tokens, after), |id, token| {
            Some(TokenView { id, rights: token.rights.clone(), created: token.created })
        })
    }

    pub(crate) fn pool_of(&self, id: FrameworkId) -> Option<PoolPath> {
        self.registry.frameworks.get(&id).map(|framework| framework.spec().pool)
    }

    pub(crate) fn why(&mut self, id: FrameworkId) -> Option<Waiting> {
        self.allocator.why(id, self.now)
    }

    pub(super) fn inspect(&self, id: TaskId) -> Option<TaskDetail> {
        let task = self.tasks.get(id)?;
        let owner = if let TaskKind::Assigned(executor) = task.kind { executor } else { id };
        let agent = self.registry.agents.get(&task.tenure.agent);
        let launch = Step { at: task.launched, state: TaskState::Staging, reason: None };
        Some(TaskDetail {
            task: self.task_view(id, task),
            resources: task.resources.clone(),
            sandbox: agent.map(|agent| format!("{}/{owner}", agent.info.sandboxes)),
            history: [launch].into_iter().chain(task.history.iter().cloned()).collect(),
        })
    }

    fn task_view(&self, id: TaskId, task: &Task) -> TaskView {
        TaskView {
            id,
            name: task.name.clone(),
            kind: task.kind,
            framework_name: self
                .registry
                .frameworks
                .get(&id.framework)
                .map(|framework| framework.name.clone()),
            agent: task.tenure.agent,
            agent_name: self.registry.agents.get(&task.tenure.agent).map(|agent| agent.info.name.clone()),
            state: if task.is_live() && self.is_unreachable(task.tenure.agent) {
                TaskState::Unreachable
            } else {
                task.state
            },
            reason: task.reason().filter(|_| !task.is_live()).cloned(),
            resources: task.resources.quantities().clone(),
            launched: task.launched,
            usage: if task.is_live() { task.usage } else { Default::default() },
        }
    }
}

fn entries<Id: Copy + Ord, T>(map: &BTreeMap<Id, T>, after: Option<Id>) -> impl Iterator<Item = (Id, &T)> {
    map.range((after.map_or(Unbounded, Excluded), Unbounded)).map(|(&id, value)| (id, value))
}

pub(super) fn page<Id: Clone, T, Row>(
    mut entries: impl Iterator<Item = (Id, T)>,
    row: impl Fn(Id, T) -> Option<Row>,
) -> Page<Row, Id> {
    let (mut rows, mut last) = (Vec::new(), None);
    for (id, entry) in entries.by_ref().take(limits::PAGE_ROWS) {
        rows.extend(row(id.clone(), entry));
        last = Some(id);
    }
    Page { rows, next: entries.next().and(last) }
}
