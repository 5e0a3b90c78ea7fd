//! Who may upload, fetch and read which files. Their contents never pass through the core.

use tender_protocol::messages::request::{Read, Target};
use tender_protocol::{AgentId, Blob, FrameworkId, Refusal, TaskId, TaskKind, User};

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

    // A task that runs in an executor has no sandbox or logs but the executor's.
    if let Some(TaskKind::Assigned(executor)) = view.tasks.get(read.task).map(|task| task.kind)
        && executor.framework == read.task.framework
    {
        read.task = executor;
    }
    let name =
        || view.registry.agents.get(&agent).map_or(agent.to_string(), |stored| stored.info.name.to_string());
    match view.agents.get(&agent).map(|state| state.presence()) {
        Some(Presence::Connected(session)) => Ok(RequestAction::Relay(session, read)),
        Some(Presence::Away { .. } | Presence::Leaving) => {
            Err(Refusal::Unavailable(format!("the agent {} is not connected; try again", name())))
        }
        Some(Presence::Gone) => Err(Refusal::NotFound(format!("the agent {} is unreachable", name()))),
        None if let Some(owner) = owner
            && let Some(pack) = view.registry.pack_of(agent, owner) =>
        {
            Ok(RequestAction::ReadPack(owner.clone(), pack, read))
        }
        None => Err(Refusal::NotFound(format!(
            "the agent {agent} has left the cluster for good, with its logs and files"
        ))),
    }
}

fn user_of(view: &View<'_>, id: FrameworkId) -> Result<User, Refusal> {
    let framework = view.registry.frameworks.get(&id);
    Ok(framework.ok_or_else(|| Refusal::NotFound(format!("{id} has ended")))?.user.clone())
}
