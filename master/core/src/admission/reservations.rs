//! Who may reserve what, and create or destroy which volume.

use tender_policy::Applicant;
use tender_protocol::compat::check_note_length;
use tender_protocol::messages::request::{Holder, Reply, Reserve, Rights};
use tender_protocol::{Amount, Attributes, Kind, Refusal, Resources, VolumeId, limits};

use super::Outcome;
use super::pools::claims;
use crate::cluster::{SessionId, View, forbidden, recovering};
use crate::state::{Command, Reserver};

/// Checks a request about reservations or volumes, and gives its answer or its command.
pub(crate) fn serve_reserve(
    view: &View<'_>,
    session: SessionId,
    holder: &Holder,
    reserve: Reserve,
) -> Result<Outcome, Refusal> {
    let reserver = || reserver(view, session, holder);
    // A limit is a part of the cluster's total, which is not yet known.
    let limited = || match reserver()? {
        Reserver { limit: Some(_), .. } if view.agents.is_recovering() => Err(recovering()),
        reserver => Ok(reserver),
    };
    Ok(Outcome::OnceStored(match reserve {
        Reserve::Set(_, resources) | Reserve::Replace { resources, .. }
            if !resources.is_concrete() || !resources.volumes().is_empty() =>
        {
            return Err(Refusal::Invalid(
                "a reservation must name its ports, as in ports:[80-81], and can hold no volume".into(),
            ));
        }
        Reserve::Set(agent, resources) => Command::Reserve(agent, limited()?, resources),
        Reserve::Replace { agent, resources, note, after } => {
            check_note_length(note.len(), limits::NOTE_BYTES)?;
            Command::ReplaceReservation { agent, reserver: limited()?, resources, note, after }
        }
        Reserve::Release(agent) => match reserver()? {
            Reserver { pool, user: None, .. } => Command::Release(agent, pool),
            own => Command::Reserve(agent, own, Resources::default()),
        },
        Reserve::CreateVolume { size: Amount::ZERO, .. } => {
            return Err(Refusal::Invalid("a volume needs a size".into()));
        }
        Reserve::CreateVolume { name, .. } if name.as_str().parse::<VolumeId>().is_ok() => {
            return Err(Refusal::Invalid(format!("{name} looks like an id; choose another name")));
        }
        Reserve::CreateVolume { agent, name, size, note } => {
            check_note_length(note.len(), limits::NOTE_BYTES)?;
            Resources::default().with(Kind::Disk, size).check()?;
            Command::CreateVolume { agent, reserver: limited()?, name, size, note }
        }
        Reserve::FindVolume(name) => {
            let Reserver { pool, user, .. } = reserver()?;
            let named = pool.lineage().filter_map(|pool| view.registry.volume_named(pool, &name));
            // Another user's does not hide one above it that this user may have.
            let volume = named.max_by_key(|volume| volume.user.is_none() || volume.user == user);
            return Ok(Reply::Volume(volume).into());
        }
        Reserve::DestroyVolume(id) => check_destroy(view, session, id)?,
        Reserve::DestroyVolumeNamed(name) => {
            let pool = reserver()?.pool;
            let Some(volume) = view.registry.volume_named(pool.clone(), &name) else {
                return Err(Refusal::NotFound(format!(
                    "the pool {pool} has no volume {name}; see `tender volume list`, or name another pool with --pool"
                )));
            };
            check_destroy(view, session, volume.id)?
        }
    }))
}

/// The pool and the user that a session reserves for. A scheduler reserves for its own framework's.
fn reserver(view: &View<'_>, session: SessionId, holder: &Holder) -> Result<Reserver, Refusal> {
    let rights = view.sessions.rights(session)?;
    let user = rights.user();
    let limit = user.map(|user| view.policy.max_reserved(user, view.allocator.total()));
    if let Some(id) = view.sessions.framework_of(session) {
        let framework = view.registry.live_framework(id)?.spec();
        return Ok(Reserver { pool: framework.pool, user: Some(framework.user), limit });
    }
    let pool = match &holder.pool {
        Some(pool) if user.is_none() => pool.clone(),
        requested => {
            let applicant = Applicant {
                user: user.unwrap_or(&holder.login),
                groups: if let Rights::User { groups, .. } = rights { groups } else { &[] },
                is_operator: user.is_none(),
                requested: requested.as_ref(),
                labels: &Attributes::default(),
            };
            view.policy.pool_for(&applicant, || claims(view.registry))?
        }
    };
    Ok(Reserver { pool, user: user.cloned(), limit })
}

/// The command that destroys a volume, if the session may and no task uses it.
fn check_destroy(view: &View<'_>, session: SessionId, id: VolumeId) -> Result<Command, Refusal> {
    let Some(volume) = view.registry.volumes.by_id.get(&id) else {
        return Ok(Command::DestroyVolume(id));
    };
    match (view.sessions.rights(session)?, view.tasks.using_volume(volume.agent, id)) {
        (rights, _) if rights.user().is_some_and(|user| volume.user.as_ref() != Some(user)) => {
            Err(forbidden(rights, &format!("destroy {id}, which it did not create")))
        }
        (_, Some(task)) => Err(Refusal::Invalid(format!("{task} is using {id}; end that task first"))),
        _ if view.agents.is_awaited(volume.agent) => Err(recovering()),
        _ => Ok(Command::DestroyVolume(id)),
    }
}
