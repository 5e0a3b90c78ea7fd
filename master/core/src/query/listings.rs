//! What readers see. A page looks at a fixed number of rows, whatever the size of the cluster.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use tender_allocator::FrameworkSpec;
use tender_protocol::messages::agent::Gpu;
use tender_protocol::messages::request::FrameworkFilter;
use tender_protocol::messages::views::{
    AgentState, AgentView, FrameworkDetail, FrameworkState, FrameworkView, GpuHolder, GpuView, Page,
    PolicyView, PoolView, ReservationView, TokenView,
};
use tender_protocol::{
    AgentId, Amount, Cost, FrameworkId, PoolPath, Refusal, TaskId, TokenId, Volume, VolumeId, Waiting, limits,
};

use super::tasks::unconfirmed_tasks;
use crate::cluster::View;
use crate::controllers::Controllers;
use crate::state::StoredFramework;

pub(crate) fn list_agents(view: &View<'_>, after: Option<AgentId>) -> Page<AgentView, AgentId> {
    page(entries(&view.registry.agents, after), |id, _| Some(agent_view(view, id)))
}

pub(crate) fn agent_view(view: &View<'_>, id: AgentId) -> AgentView {
    let agent = &view.registry.agents[&id];
    AgentView {
        id,
        name: agent.info.name.clone(),
        host: agent.info.host.clone(),
        state: match view.agents.session(id) {
            Some(_) => AgentState::Active,
            None if agent.lost.is_some() => AgentState::Unreachable,
            None => AgentState::Reconnecting,
        },
        total: agent.info.total.quantities().clone(),
        used: view.allocator.used_on(id),
        attributes: agent.info.attributes.clone(),
        drain: view.drain_view(id),
        version: view.agents.get(&id).and_then(|state| state.version),
        fault: view.agents.get(&id).and_then(|state| state.fault.clone()),
        gpus: gpu_views(view, id),
    }
}

fn gpu_views(view: &View<'_>, agent: AgentId) -> Vec<GpuView> {
    let gpus = view.agents.get(&agent).map_or(&[][..], |state| &state.gpus);
    let gpus = &gpus[..gpus.len().min(limits::GPUS_LISTED)];
    let unused = |gpu: &Gpu| GpuView { gpu: gpu.clone(), used: Amount::ZERO, holders: Vec::new() };
    let mut views = Vec::from_iter(gpus.iter().map(unused));
    for (number, framework, amount) in view.allocator.gpus_used_on(agent) {
        let Ok(index) = gpus.binary_search_by_key(&number, |gpu| gpu.number) else { continue };
        let GpuView { used, holders, .. } = &mut views[index];
        *used = *used + amount;
        if let Some(stored) = view.registry.frameworks.get(&framework)
            && holders.len() < limits::GPU_HOLDERS_LISTED / gpus.len()
        {
            let FrameworkSpec { name, user, .. } = stored.spec();
            holders.push(GpuHolder { framework, name, user, amount });
        }
    }
    views
}

pub(crate) fn list_reservations(view: &View<'_>, after: Option<AgentId>) -> Page<ReservationView, AgentId> {
    let of_agent = |agent, _| Some(view.registry.reservation_views(agent).map(|(view, _)| view));
    let Page { rows, next } = page(entries(&view.registry.agents, after), of_agent);
    Page { rows: rows.into_iter().flatten().collect(), next }
}

pub(crate) fn list_volumes(
    view: &View<'_>,
    after: Option<VolumeId>,
) -> Page<(Volume, Option<TaskId>), VolumeId> {
    page(entries(&view.registry.volumes.by_id, after), |id, stored| {
        Some((view.registry.volume(id)?, view.tasks.using_volume(stored.agent, id)))
    })
}

pub(crate) fn list_frameworks(
    view: &mut View<'_>,
    after: Option<FrameworkId>,
    ended_too: bool,
    filter: &FrameworkFilter,
) -> Page<FrameworkView, FrameworkId> {
    let all = &view.registry.frameworks;
    let frameworks: Box<dyn Iterator<Item = _>> = if filter.is_reversed {
        Box::new(
            all.range((Unbounded, after.map_or(Unbounded, Excluded))).rev().map(|(&id, stored)| (id, stored)),
        )
    } else {
        Box::new(entries(all, after))
    };
    page(frameworks, |id, stored| {
        let is_late_enough = Some(stored.ended.unwrap_or(stored.submitted)) >= filter.since;
        let is_listed =
            filter.admits(&stored.user) && (stored.ending.is_none() || (ended_too && is_late_enough));
        is_listed.then(|| framework_view(view, id, stored))
    })
}

fn framework_view(view: &mut View<'_>, id: FrameworkId, framework: &StoredFramework) -> FrameworkView {
    let state = match (framework.ending, view.frameworks.session(id), &framework.detached) {
        (Some(ending), ..) => FrameworkState::Ended(ending),
        (None, Some(_), _) => FrameworkState::Active,
        (None, None, None) => FrameworkState::Disconnected,
        (None, None, Some(detached)) if detached.running().is_some() => FrameworkState::Starting,
        (None, None, Some(_)) => FrameworkState::Queued,
    };
    let report = view.allocator.framework(id, view.now);
    let (spec, counts) = (framework.spec(), view.tasks.counts_of(id));
    let original_pool = (framework.pool != spec.pool).then(|| framework.pool.clone());
    let original_priority = (framework.priority != spec.priority).then_some(framework.priority);
    FrameworkView {
        id,
        name: spec.name,
        user: spec.user,
        pool: spec.pool,
        priority: spec.priority,
        state,
        submitted: framework.submitted,
        running: counts.live,
        pending: if state == FrameworkState::Active { report.pending } else { 0 },
        used: report.used,
        finished: counts.ended.finished,
        failed: counts.ended.failed,
        fair_share: report.fair_share,
        is_detached: framework.detached.is_some(),
        is_service: framework.is_service,
        report: view.frameworks.get(&id).map(|live| live.report.clone()).unwrap_or_default(),
        ended: framework.ended,
        are_counts_partial: !view.tasks.has_seen_all_of(id),
        unlisted: 0,
        original_pool,
        original_priority,
        unconfirmed_replicas: if framework.is_service { unconfirmed_tasks(view, id) } else { 0 },
    }
}

pub(crate) fn inspect_framework(view: &mut View<'_>, id: FrameworkId) -> Result<FrameworkDetail, Refusal> {
    let stored = view.registry.frameworks.get(&id).map_or_else(|| view.registry.live_framework(id), Ok)?;
    let driver_runs = stored.detached.as_ref().map(|detached| detached.runs.clone()).unwrap_or_default();
    let revision = stored.detached.as_ref().map_or(0, |detached| detached.revision);
    Ok(FrameworkDetail {
        framework: framework_view(view, id, stored),
        driver_runs,
        revision,
        command: None,
        cost: Cost::default(),
    })
}

pub(crate) fn list_pools(view: &mut View<'_>, after: Option<&PoolPath>) -> Page<PoolView, PoolPath> {
    page(view.allocator.pools(after, view.now).map(|pool| (pool.path.clone(), pool)), |path, pool| {
        Some(PoolView {
            order: view.policy.order_name(Some(&path)).parse().ok()?,
            is_order_overridden: view.registry.orders.contains_key(&Some(path.clone())),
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

pub(crate) fn list_tokens(view: &View<'_>, after: Option<TokenId>) -> Page<TokenView, TokenId> {
    page(entries(&view.registry.tokens, after), |id, token| {
        Some(TokenView { id, rights: token.rights.clone(), created: token.created })
    })
}

fn entries<Id: Copy + Ord, T>(map: &BTreeMap<Id, T>, after: Option<Id>) -> impl Iterator<Item = (Id, &T)> {
    map.range((after.map_or(Unbounded, Excluded), Unbounded)).map(|(&id, value)| (id, value))
}

/// Makes a page from a fixed number of entries. `row` may leave some of them out.
pub(crate) fn page<Id: Clone, T, Row>(
    mut entries: impl Iterator<Item = (Id, T)>,
    mut row: impl FnMut(Id, T) -> Option<Row>,
) -> Page<Row, Id> {
    let (mut rows, mut last) = (Vec::new(), None);
    for (id, entry) in entries.by_ref().take(limits::PAGE_ROWS) {
        if let Some(row) = row(id.clone(), entry) {
            rows.push(row);
        }
        last = Some(id);
    }
    Page { rows, next: entries.next().and(last) }
}

/// Why a framework waits: what the allocator says, in the light of the workers to come and of its driver.
pub(crate) fn why(view: &mut View<'_>, controllers: &Controllers, id: FrameworkId) -> Option<Waiting> {
    let waiting = view.allocator.why(id, view.now).map(|why| controllers.autoscaler.explain(id, why));
    controllers.drivers.explain(view, id, waiting)
}

/// The policy in force. `file_error` is why a watched file is not.
pub(crate) fn policy_view(view: &mut View<'_>, file_error: Option<String>) -> PolicyView {
    PolicyView {
        text: view.registry.policy.clone(),
        order: view.policy.order_name(None).into(),
        orders: view.registry.orders.clone().into_iter().collect(),
        warnings: policy_warnings(view),
        file_error,
    }
}

pub(crate) fn policy_warnings(view: &mut View<'_>) -> Vec<String> {
    const MOST: usize = 100;
    view.allocator.warnings().into_iter().chain(view.policy.warnings()).take(MOST).collect()
}
