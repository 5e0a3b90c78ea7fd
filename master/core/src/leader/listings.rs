//! What readers see. A page looks at a fixed number of rows, whatever the size of the cluster.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use tender_protocol::messages::views::{
    AgentState, AgentView, FrameworkDetail, FrameworkState, FrameworkView, Page, PoolView, ReservationView,
    TokenView,
};
use tender_protocol::{
    AgentId, FrameworkId, PoolPath, Refusal, TaskId, TokenId, Volume, VolumeId, Waiting, limits,
};

use super::Core;
use crate::state::StoredFramework;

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
            version: self.agents.get(&id).and_then(|state| state.version),
            fault: self.allocator.fault_of(id).map(Into::into),
        }
    }

    pub(super) fn list_reservations(&self, after: Option<AgentId>) -> Page<ReservationView, AgentId> {
        let of_agent = |agent, _| Some(self.registry.reservation_views(agent).map(|(view, _)| view));
        let Page { rows, next } = page(entries(&self.registry.agents, after), of_agent);
        Page { rows: rows.into_iter().flatten().collect(), next }
    }

    pub(super) fn list_volumes(&self, after: Option<VolumeId>) -> Page<(Volume, Option<TaskId>), VolumeId> {
        page(entries(&self.registry.volumes.by_id, after), |id, stored| {
            Some((self.registry.volume(id)?, self.task_with(stored.agent, id)))
        })
    }

    pub(super) fn list_frameworks(
        &mut self,
        after: Option<FrameworkId>,
        ended_too: bool,
    ) -> Page<FrameworkView, FrameworkId> {
        self.allocator.refresh_shares_for_reader(self.now);
        page(entries(&self.registry.frameworks, after), |id, framework| {
            (ended_too || framework.ending.is_none()).then(|| self.framework_view(id, framework))
        })
    }

    fn framework_view(&self, id: FrameworkId, framework: &StoredFramework) -> FrameworkView {
        let state = match (framework.ending, self.scheduler_session(id), &framework.detached) {
            (Some(ending), ..) => FrameworkState::Ended(ending),
            (None, Some(_), _) => FrameworkState::Active,
            (None, None, None) => FrameworkState::Disconnected,
            (None, None, Some(detached)) if detached.running().is_some() => FrameworkState::Starting,
            (None, None, Some(_)) => FrameworkState::Queued,
        };
        FrameworkView {
            id,
            name: framework.name.clone(),
            user: framework.user.clone(),
            pool: framework.spec().pool,
            priority: framework.spec().priority,
            state,
            submitted: framework.submitted,
            running: self.tasks.live_count(id),
            pending: if state == FrameworkState::Active { self.allocator.pending(id) } else { 0 },
            used: self.allocator.used_by(id),
            finished: self.tasks.ends_of(id).finished,
            failed: self.tasks.ends_of(id).failed,
            fair_share: self.allocator.fair_share(id),
            is_detached: framework.detached.is_some(),
            is_service: framework.is_service,
            report: self.frameworks.get(&id).map(|live| live.report.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn inspect_framework(&self, id: FrameworkId) -> Result<FrameworkDetail, Refusal> {
        let stored =
            self.registry.frameworks.get(&id).map_or_else(|| self.registry.live_framework(id), Ok)?;
        let driver_runs = stored.detached.as_ref().map(|detached| detached.runs.clone()).unwrap_or_default();
        Ok(FrameworkDetail {
            framework: self.framework_view(id, stored),
            driver_runs,
            revision: stored.detached.as_ref().map_or(0, |it| it.revision),
        })
    }

    pub(super) fn list_pools(&mut self, after: Option<&PoolPath>) -> Page<PoolView, PoolPath> {
        page(self.allocator.pools(after, self.now).map(|pool| (pool.path.clone(), pool)), |path, pool| {
            Some(PoolView {
                order: self.policy.order_name(Some(&path)).parse().ok()?,
                is_order_overridden: self.registry.orders.contains_key(&Some(path.clone())),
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

    pub fn pool_of(&self, id: FrameworkId) -> Option<PoolPath> {
        self.registry.frameworks.get(&id).map(|framework| framework.spec().pool)
    }

    pub fn why(&mut self, id: FrameworkId) -> Option<Waiting> {
        let waiting = self.allocator.why(id, self.now).map(|waiting| self.why_with_workers(id, waiting));
        self.why_with_driver(id, waiting)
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
