//! `/state`: the agents, the frameworks and their tasks, in Mesos's shape. Native frameworks go by Tender's ids.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tender_mesos::http::{Answer, Reply};
use tender_mesos::payloads::Note;
use tender_mesos::resources::summary;
use tender_mesos::scheduler::MasterInfo;
use tender_mesos::values::Id;
use tender_net::{Link, LinkError};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{Request, TaskFilter};
use tender_protocol::messages::views::{
    AgentState, AgentView, FrameworkState, FrameworkView, Page, TaskView,
};
use tender_protocol::{Kind, Quantities, Resources, TaskKind, Time, content};
use tender_sys::blocking;

use super::Gateway;
use super::access::Caller;
use super::bridge::{Membership, state_of};

/// Gives the rows of every page of a listing.
macro_rules! listing {
    ($link:expr, |$after:ident| $request:expr => $variant:ident) => {
        Page::all(|$after| async move { content!($link.request(&$request).await? => $variant, LinkError) }).await?
    };
}

/// All that `/state` shows, as it was read from the leader.
struct Cluster {
    master: MasterInfo,
    /// Each agent, with its total resources.
    agents: Vec<(AgentView, Resources)>,
    members: Vec<Member>,
    tasks: Vec<TaskView>,
}

impl Gateway {
    pub(super) async fn state(&self, caller: Caller) -> Answer {
        let _guard = self.state_lock.lock().await;
        let read = async {
            let (link, _control) = self.dial().await?.greet(PeerKind::Client, caller.token).await?;
            self.read(&link).await
        };
        match read.await {
            Ok(cluster) => Ok(blocking(move || Reply::json(&cluster.write())).await),
            Err(error) if error.is_final() => Err(Reply::forbidden(error))?,
            Err(error) => Err(Reply::unavailable(error))?,
        }
    }

    async fn read(&self, link: &Link) -> Result<Cluster, LinkError> {
        let agents = listing!(link, |after| Request::Agents { after } => Agents);
        let frameworks = listing!(link, |after| Request::Frameworks { after, ended_too: true, filter: Default::default(), is_recent_only: true } => Frameworks);
        let filter = &TaskFilter { ended_too: true, is_recent_only: true, ..TaskFilter::default() };
        let tasks = listing!(link, |after| Request::Tasks { after, filter: filter.clone() } => Tasks);
        let consensus = &self.shared.consensus;
        let with_total = |agent: AgentView| {
            let total = consensus
                .with_registry(|registry| Some(registry.agents.get(&agent.id)?.info.total.clone()))?;
            Some((agent, total))
        };
        let member = |view: FrameworkView| {
            let alias = consensus.with_registry(|registry| {
                let stored = registry.frameworks.get(&view.id)?;
                Some((stored.alias.as_ref()?.name.clone(), Membership::of(stored)?.role))
            });
            let (framework_id, role) = alias.unwrap_or_else(|| (view.id.to_string(), view.pool.to_string()));
            Member { view, framework_id, role, tasks: Vec::new() }
        };
        Ok(Cluster {
            master: self.master_info(),
            agents: agents.into_iter().filter_map(with_total).collect(),
            members: frameworks.into_iter().map(member).collect(),
            tasks,
        })
    }
}

/// Writes quantities for `/state`, without the ports, whose numbers they lack.
fn amounts(quantities: &Quantities) -> Value {
    summary(&Resources::from(quantities.clone()).with(Kind::Ports, Default::default()))
}

impl Cluster {
    fn write(self) -> Value {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for task in self.tasks {
            tasks.entry(task.id.framework).or_default().push(task);
        }
        let mut by_framework = BTreeMap::<_, Vec<_>>::new();
        for mut member in self.members {
            member.tasks = tasks.remove(&member.view.id).unwrap_or_default();
            by_framework.entry(member.framework_id.clone()).or_default().push(member);
        }
        let has_ended = |member: &Member| matches!(member.view.state, FrameworkState::Ended(_));
        let (completed, live): (Vec<_>, Vec<_>) =
            by_framework.into_values().partition(|members| members.iter().all(has_ended));
        let (unreachable, agents): (Vec<_>, Vec<_>) =
            self.agents.iter().partition(|(view, _)| view.state == AgentState::Unreachable);
        let active = agents.iter().filter(|(view, _)| is_active(view)).count();
        let MasterInfo { id, pid, hostname, version, .. } = &self.master;
        json!({
            "version": version,
            "id": id,
            "pid": pid,
            "hostname": hostname,
            "leader": pid,
            "leader_info": tender_mesos::json::write(&self.master),
            "activated_slaves": active,
            "deactivated_slaves": agents.len() - active,
            "unreachable_slaves": unreachable.len(),
            "slaves": agents.into_iter().map(agent).collect::<Value>(),
            "frameworks": live.iter().map(|members| framework(members)).collect::<Value>(),
            "completed_frameworks": completed.iter().map(|members| framework(members)).collect::<Value>(),
        })
    }
}

/// One of Tender's frameworks, as a part of one of Mesos's. A native framework is its own only member, with its pool
/// as its role.
struct Member {
    view: FrameworkView,
    framework_id: String,
    role: String,
    tasks: Vec<TaskView>,
}

fn is_active(agent: &AgentView) -> bool {
    agent.state == AgentState::Active && agent.drain.is_none()
}

fn agent((view, total): &(AgentView, Resources)) -> Value {
    json!({
        "id": view.id.to_string(),
        "hostname": view.host,
        "active": is_active(view),
        "attributes": view.attributes,
        "resources": summary(total),
        "used_resources": amounts(&view.used),
    })
}

fn framework(members: &[Member]) -> Value {
    let first = &members[0];
    let mut used = Quantities::default();
    for member in members {
        used += &member.view.used;
    }
    let rows = |is_executor: bool, has_ended: bool| {
        let is_chosen = |view: &TaskView| {
            (view.kind == TaskKind::Executor) == is_executor && view.state.is_terminal() == has_ended
        };
        let all = members.iter().flat_map(|member| member.tasks.iter().map(move |view| (member, view)));
        all.filter(|(_, view)| is_chosen(view)).map(|(member, view)| task(member, view)).collect::<Value>()
    };
    let is_connected = members.iter().any(|member| member.view.state == FrameworkState::Active);
    json!({
        "id": first.framework_id,
        "name": first.view.name,
        "user": first.view.user,
        "role": first.role,
        "roles": members.iter().map(|member| &member.role).collect::<Vec<_>>(),
        "active": is_connected,
        "connected": is_connected,
        "registered_time": first.view.submitted.since(Time(0)).as_secs_f64(),
        "resources": amounts(&used),
        "used_resources": amounts(&used),
        "tasks": rows(false, false),
        "completed_tasks": rows(false, true),
        "executors": rows(true, false),
    })
}

fn task(member: &Member, view: &TaskView) -> Value {
    let note = Note::unpack(&view.note).unwrap_or_else(|| {
        let name = view.name.as_ref().map(ToString::to_string).unwrap_or_default();
        Note { id: Id::of(view.id), name, ..Note::default() }
    });
    json!({
        "id": note.id.value,
        "name": note.name,
        "framework_id": member.framework_id,
        // In Mesos a command has no executor of its own.
        "executor_id": if view.kind == TaskKind::Command { "" } else { &note.executor.value },
        "slave_id": view.agent.to_string(),
        "role": member.role,
        "state": state_of(view.state, view.reason.as_ref()).0,
        "resources": amounts(&view.resources),
    })
}
