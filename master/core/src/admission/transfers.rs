//! Who may upload, fetch and read which files, and attach to which tasks. The data never passes through the core.

use tender_protocol::messages::agent::AgentRequest;
use tender_protocol::messages::attach::Attach;
use tender_protocol::messages::request::{Read, Target};
use tender_protocol::{AgentId, Blob, FrameworkId, Refusal, TaskId, TaskKind, User, codec};

use crate::cluster::{Phase, Presence, SessionId, View};
use crate::events::RequestAction;

pub(crate) fn permit_upload(
    view: &View<'_>,
    session: SessionId,
    blob: Blob,
) -> Result<RequestAction, Refusal> {
    Blob::check_size(blob.size)?;
    match view.sessions.phase(session) {
        Some(&Phase::Scheduler(id)) => Ok(RequestAction::Receive(user_of(view, id)?, blob)),
        _ => Err(Refusal::Forbidden("only a subscribed scheduler can ship files".into())),
    }
}

pub(crate) fn permit_fetch(
    view: &View<'_>,
    session: SessionId,
    id: TaskId,
    blob: Blob,
) -> Result<RequestAction, Refusal> {
    match (view.sessions.phase(session), view.tasks.get(id)) {
        (Some(&Phase::Agent(agent)), Some(task)) if task.epoch.agent == agent && task.is_live() => {
            Ok(RequestAction::Send(user_of(view, id.framework)?, blob))
        }
        _ => Err(Refusal::Forbidden("an agent can fetch only the files of its live tasks".into())),
    }
}

/// Has a read of a task's logs or files relayed to its agent, if that is connected. Of a worker that has been stopped,
/// the masters have them.
pub(crate) fn permit_read(
    view: &View<'_>,
    owner: Option<&User>,
    agent: AgentId,
    mut read: Read,
) -> Result<RequestAction, Refusal> {
    if read.target == Target::Outputs {
        return Err(Refusal::Forbidden("only a master can list an agent's output".into()));
    }

    read.task = sandbox_owner(view, read.task);
    let pack = owner.zip(owner.and_then(|owner| view.registry.pack_of(agent, owner)));
    match pack.filter(|_| view.agents.get(&agent).is_none()) {
        Some((owner, pack)) => Ok(RequestAction::ReadPack(owner.clone(), pack, read)),
        None => Ok(RequestAction::Relay(session_of(view, agent)?, AgentRequest::Read(read))),
    }
}

/// Has a request to attach to a task relayed to its agent. Its owner may start a guest, but only its scheduler may feed
/// it, as that alone is not audited.
pub(crate) fn permit_attach(
    view: &View<'_>,
    session: SessionId,
    agent: AgentId,
    mut attach: Attach,
) -> Result<RequestAction, Refusal> {
    match &attach.guest {
        Some(guest) => guest.check()?,
        None if view.sessions.framework_of(session) == Some(attach.task.framework) => {}
        None => return Err(Refusal::Forbidden("only a task's scheduler can feed its standard input".into())),
    }
    let to_agent = session_of(view, agent)?;
    attach.task = sandbox_owner(view, attach.task);
    let request = AgentRequest::Attach(attach);
    // An agent's version is also that of its keeper, which does the work.
    let version = view.agents.get(&agent).and_then(|state| state.version).unwrap_or_default();
    codec::check(version, &request)
        .map_err(|too_new| Refusal::Invalid(format!("{too_new} on the task's agent")))?;
    Ok(RequestAction::Relay(to_agent, request))
}

/// The task whose process, sandbox and logs are this one's. One that runs in an executor has none of its own.
fn sandbox_owner(view: &View<'_>, id: TaskId) -> TaskId {
    match view.tasks.get(id).map(|task| task.kind) {
        Some(TaskKind::Assigned(executor)) if executor.framework == id.framework => executor,
        _ => id,
    }
}

/// An agent's session, or why it has none.
fn session_of(view: &View<'_>, agent: AgentId) -> Result<SessionId, Refusal> {
    let name =
        || view.registry.agents.get(&agent).map_or(agent.to_string(), |stored| stored.info.name.to_string());
    match view.agents.get(&agent).map(|state| state.presence()) {
        Some(Presence::Connected(session)) => Ok(session),
        Some(Presence::Away { .. } | Presence::Leaving) => {
            Err(Refusal::Unavailable(format!("the agent {} is not connected; try again", name())))
        }
        Some(Presence::Gone) => Err(Refusal::NotFound(format!("the agent {} is unreachable", name()))),
        None => Err(Refusal::NotFound(format!(
            "the agent {agent} has left the cluster permanently, with its logs and files"
        ))),
    }
}

fn user_of(view: &View<'_>, id: FrameworkId) -> Result<User, Refusal> {
    let framework = view.registry.frameworks.get(&id);
    Ok(framework.ok_or_else(|| Refusal::NotFound(format!("{id} has ended")))?.user.clone())
}
