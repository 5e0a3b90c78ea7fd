//! What readers see of tasks.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use tender_protocol::messages::request::{TaskFilter, has_part};
use tender_protocol::messages::views::{AddressView, Page, Step, TaskDetail, TaskView};
use tender_protocol::{FrameworkId, Refusal, TaskId, TaskState, User, limits};

use super::listings::page;
use crate::cluster::{Task, View, no_task, recovering};

/// How long after an election the agents that are up have reported.
const TIME_TO_REPORT: Duration = Duration::from_secs(5);

/// A page of the tasks that pass the filter. The search is bounded, so a short page need not be the last.
pub(crate) fn list_tasks(
    view: &View<'_>,
    after: Option<TaskId>,
    filter: &TaskFilter,
) -> Page<TaskView, TaskId> {
    let (first, last) = filter.framework.map_or(TaskId::ALL, TaskId::all_of).into_inner();
    let ids = match (after, filter.is_reversed) {
        (Some(after), false) if after >= first => (Excluded(after.min(last)), Included(last)),
        (Some(after), true) if after <= last => (Included(first), Excluded(after.max(first))),
        _ => (Included(first), Included(last)),
    };
    let ended_too = filter.admits_ended();
    let mut tasks: Box<dyn DoubleEndedIterator<Item = (TaskId, &Task)>> = match filter.agent {
        Some(agent) if !ended_too => Box::new(view.tasks.open_range_on(agent, ids)),
        _ => Box::new(view.tasks.range(ids)),
    };
    let suits = |id: TaskId, task: &Task| {
        (ended_too || task.is_live())
            && filter.agent.is_none_or(|agent| agent == task.epoch.agent)
            && filter.state.is_none_or(|state| state == state_of(view, task))
            && has_part(task.name.as_ref(), filter.name.as_ref())
            && filter.user.as_ref().is_none_or(|user| user_of(view, id) == Some(user))
            && filter.since.is_none_or(|since| task.is_live() || task.ended >= Some(since))
    };
    let mut tasks = std::iter::from_fn(|| if filter.is_reversed { tasks.next_back() } else { tasks.next() });
    let (mut rows, mut last) = (Vec::new(), None);
    for (id, task) in tasks.by_ref().take(limits::SEARCHED_TASKS) {
        if suits(id, task) {
            rows.push(task_view(view, id, task));
        }
        last = Some(id);
        if rows.len() == limits::PAGE_ROWS {
            break;
        }
    }
    Page { rows, next: tasks.next().and(last) }
}

/// A page of the addresses of a framework's healthy tasks.
pub(crate) fn list_addresses(
    view: &View<'_>,
    id: FrameworkId,
    after: Option<TaskId>,
) -> Result<Page<AddressView, TaskId>, Refusal> {
    view.registry.live_framework(id)?;
    // An empty list would have a load balancer turn everybody away.
    if view.agents.is_recovering() && view.now < view.elected + TIME_TO_REPORT {
        return Err(recovering());
    }
    let start = after.unwrap_or(TaskId::of_driver(id, 0)).max(TaskId::of_driver(id, u64::MAX));
    let tasks = view.tasks.range((Excluded(start), Unbounded)).take_while(|(task, _)| task.framework == id);
    Ok(page(tasks, |id, task| {
        let agent = view.registry.agents.get(&task.epoch.agent).filter(|agent| agent.lost.is_none())?;
        (task.state() == TaskState::Running && task.health().is_good()).then(|| AddressView {
            task: id,
            name: task.name.clone(),
            agent_name: agent.info.name.clone(),
            host: agent.info.host.clone(),
            ports: task.resources.ports().clone(),
        })
    }))
}

pub(crate) fn inspect(view: &View<'_>, id: TaskId) -> Result<TaskDetail, Refusal> {
    let task = view.tasks.get(id).ok_or_else(|| no_task(id))?;
    let listed = task_view(view, id, task);
    let launch = Step { at: task.launched, state: TaskState::Staging, reason: None };
    Ok(TaskDetail {
        sandbox: view.registry.sandbox_of(&listed),
        task: listed,
        resources: task.resources.clone(),
        history: [launch].into_iter().chain(task.history.iter().cloned()).collect(),
    })
}

fn task_view(view: &View<'_>, id: TaskId, task: &Task) -> TaskView {
    TaskView {
        id,
        name: task.name.clone(),
        kind: task.kind,
        framework_name: view.registry.frameworks.get(&id.framework).map(|framework| framework.name.clone()),
        agent: task.epoch.agent,
        agent_name: view.registry.agents.get(&task.epoch.agent).map(|agent| agent.info.name.clone()),
        state: state_of(view, task),
        is_unconfirmed: is_unconfirmed(view, task),
        health: task.is_live().then(|| task.health()),
        reason: task.reason().filter(|_| !task.is_live()).cloned(),
        resources: task.resources.quantities().clone(),
        launched: task.launched,
        usage: if task.is_live() { task.usage } else { Default::default() },
        note: task.note.clone(),
        user: user_of(view, id).cloned(),
        command: task.command.clone(),
        gang: task.gang,
        wanted: task.wanted,
        ended: task.ended,
        cost: task.cost,
    }
}

fn user_of<'a>(view: &View<'a>, id: TaskId) -> Option<&'a User> {
    view.registry.frameworks.get(&id.framework).map(|framework| &framework.user)
}

/// How many of a framework's tasks, but for its driver, are on agents that are reconnecting.
pub(super) fn unconfirmed_tasks(view: &View<'_>, framework: FrameworkId) -> u64 {
    let (first, last) = TaskId::all_of(framework).into_inner();
    let tasks = view.tasks.range((Included(first), Included(last)));
    tasks.filter(|(id, task)| !id.is_driver() && is_unconfirmed(view, task)).count() as u64
}

fn is_unconfirmed(view: &View<'_>, task: &Task) -> bool {
    let agent = task.epoch.agent;
    task.is_live() && view.agents.session(agent).is_none() && !view.registry.is_unreachable(agent)
}

/// The state that readers see, in which a live task on an unreachable agent is `Unreachable`.
fn state_of(view: &View<'_>, task: &Task) -> TaskState {
    if task.is_live() && view.registry.is_unreachable(task.epoch.agent) {
        TaskState::Unreachable
    } else {
        task.state()
    }
}
