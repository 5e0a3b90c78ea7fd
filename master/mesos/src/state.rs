//! `/state`: the agents, the frameworks and their tasks, in Mesos's shape. Native frameworks go by Tender's ids.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tender_mesos::http::{Answer, Reply};
use tender_mesos::parcels::Note;
use tender_mesos::resources::summary;
use tender_mesos::scheduler::MasterInfo;
use tender_net::{Link, LinkError};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{Request, TaskFilter};
use tender_protocol::messages::views::{
    AgentState, AgentView, FrameworkState, FrameworkView, Page, TaskView,
};
use tender_protocol::{AgentId, FrameworkId, Kind, Quantities, Resources, TaskKind, Time, content};
use tender_sys::blocking;

use super::Gateway;
use super::access::Caller;
use super::bridge::{Membership, state_of};

macro_rules! listing {
    ($link:expr, |$after:ident| $request:expr => $variant:ident) => {
        Page::all(|$after| async move { content!($link.request(&$request).await? => $variant, LinkError) }).await?
    };
}

struct Cluster {
    master: MasterInfo,
    /// With all that each has.
    agents: Vec<(AgentView, Resources)>,
    /// With the id and the role of each that is a member of a Mesos framework.
    frameworks: Vec<(FrameworkView, Option<(String, String)>)>,
    tasks: Vec<TaskView>,
}

impl Gateway {
    pub(super) async fn state(&self, caller: Caller) -> Answer {
        let _turn = self.listing.lock().await;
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
        let frameworks = listing!(link, |after| Request::Frameworks { after, ended_too: true } => Frameworks);
        let filter = &TaskFilter { ended_too: true, ..TaskFilter::default() };
        let tasks = listing!(link, |after| Request::Tasks { after, filter: filter.clone() } => Tasks);
        let consensus = &self.shared.consensus;
        let total = |id: AgentId| {
            consensus.with_registry(|registry| Some(registry.agents.get(&id)?.info.total.clone()))
        };
        let alias = |id: FrameworkId| {
            consensus.with_registry(|registry| {
                let stored = registry.frameworks.get(&id)?;
                Some((stored.alias.as_ref()?.name.clone(), Membership::of(stored)?.role))
            })
        };
        Ok(Cluster {
            master: self.master_info(),
            agents: agents
                .into_iter()
                .filter_map(|agent| total(agent.id).map(|total| (agent, total)))
                .collect(),
            frameworks: frameworks
                .into_iter()
                .map(|view| (alias(view.id), view))
                .map(|(alias, view)| (view, alias))
                .collect(),
            tasks,
        })
    }
}

fn amounts(quantities: &Quantities) -> Value {
    summary(&Resources::from(quantities.clone()).with(Kind::Ports, Default::default()))
}

fn seconds(time: Time) -> f64 {
    time.since(Time(0)).as_secs_f64()
}

impl Cluster {
    fn write(&self) -> Value {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        self.tasks.iter().for_each(|task| tasks.entry(task.id.framework).or_default().push(task));
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (view, alias) in &self.frameworks {
            let (id, role) = alias.clone().unwrap_or_else(|| (view.id.to_string(), view.pool.to_string()));
            members.entry(id).or_default().push(Member {
                view,
                role,
                tasks: tasks.remove(&view.id).unwrap_or_default(),
            });
        }
        let has_ended = |members: &[Member<'_>]| {
            members.iter().all(|it| matches!(it.view.state, FrameworkState::Ended(_)))
        };
        let frameworks = |ended: bool| {
            let chosen = members.iter().filter(move |(_, members)| has_ended(members) == ended);
            chosen.map(|(id, members)| framework(id, members)).collect::<Vec<_>>()
        };
        let (unreachable, agents): (Vec<_>, Vec<_>) =
            self.agents.iter().partition(|(it, _)| it.state == AgentState::Unreachable);
        let active = agents.iter().filter(|(it, _)| is_active(it)).count();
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
            "slaves": agents.into_iter().map(agent).collect::<Vec<_>>(),
            "frameworks": frameworks(false),
            "completed_frameworks": frameworks(true),
        })
    }
}

struct Member<'a> {
    view: &'a FrameworkView,
    role: String,
    tasks: Vec<&'a TaskView>,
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

fn framework(id: &str, members: &[Member<'_>]) -> Value {
    let (first, mut used) = (&members[0], Quantities::default());
    members.iter().for_each(|member| used += &member.view.used);
    let rows = |is_executor: bool, has_ended: bool| {
        let all = members.iter().flat_map(|member| member.tasks.iter().map(move |task| (member, task)));
        let chosen = all.filter(|(_, it)| {
            (it.kind == TaskKind::Executor, it.state.is_terminal()) == (is_executor, has_ended)
        });
        chosen.map(|(member, view)| task(id, &member.role, view)).collect::<Vec<_>>()
    };
    let is_connected = members.iter().any(|member| member.view.state == FrameworkState::Active);
    json!({
        "id": id,
        "name": first.view.name,
        "user": first.view.user,
        "role": first.role,
        "roles": members.iter().map(|member| &member.role).collect::<Vec<_>>(),
        "active": is_connected,
        "connected": is_connected,
        "registered_time": seconds(first.view.submitted),
        "resources": amounts(&used),
        "used_resources": amounts(&used),
        "tasks": rows(false, false),
        "completed_tasks": rows(false, true),
        "executors": rows(true, false),
    })
}

fn task(framework: &str, role: &str, view: &TaskView) -> Value {
    let (id, name, executor) = match Note::unpack(&view.note) {
        // In Mesos a command has no executor of its own.
        Some(Note { id, name, .. }) if view.kind == TaskKind::Command => (id.value, name, String::new()),
        Some(Note { id, name, executor, .. }) => (id.value, name, executor.value),
        None => (
            view.id.to_string(),
            view.name.as_ref().map(ToString::to_string).unwrap_or_default(),
            String::new(),
        ),
    };
    json!({
        "id": id,
        "name": name,
        "framework_id": framework,
        "executor_id": executor,
        "slave_id": view.agent.to_string(),
        "role": role,
        "state": state_of(view.state, view.reason.as_ref()).0,
        "resources": amounts(&view.resources),
    })
}
